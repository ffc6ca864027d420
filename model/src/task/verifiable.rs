//! Checks that whatever a plan verifies can be verified, and marks the tasks that the ledger must
//! track for that.
//!
//! The *ledger* remembers the last write to each address, so that a later read can be checked. A
//! *task* is a step as one drive will run it, and a *chain* is the steps from one purge (a step
//! that erases the drive) to the next. A step's *streams* are workloads that run at the same time.

use super::{Load, Task, TaskAction};
use crate::note::Note;
use crate::plan::{Access, Plan, RandomDistribution, WriteData};
use crate::units::Share;

/// Why the step that has this index cannot run.
pub(super) struct Unverifiable {
    pub step_index: usize,
    pub reason: String,
}

impl Load {
    /// Returns why the ledger cannot track the writes of this load. The answer is `None` if it can,
    /// or if the load changes nothing.
    pub fn obstacle_to_ledger(&self) -> Option<String> {
        let options = &self.options;
        let order = &options.order;
        // These sequences start again when a warm-up ends, and drop the I/O that was waiting.
        let restarts = options.distribution == RandomDistribution::Permutation
            || (options.rate.is_some() && options.varied_sizes.is_some());

        let cause = if !self.writes() && !self.trims() {
            return None;
        } else if options.replay.is_some() {
            "the writes of a trace cannot be verified"
        } else if options.latency_target.is_some() {
            "a step that has a latency_target cannot be verified"
        } else if options.warmup.is_some()
            && restarts
            && (order.trims_first || order.is_partly_sequential())
        {
            return Some("this step can be verified only without its `warmup`".to_owned());
        } else {
            return self.obstacle_in_data();
        };
        Some(format!("{cause}; put a purge between this step and the check"))
    }

    fn obstacle_in_data(&self) -> Option<String> {
        if matches!(self.data, WriteData::Repeated(_)) && self.data.repeated_word().is_none() {
            let reason = "repeated bytes cannot be verified unless there are 1, 2, 4 or 8 of them; \
                          use other `data`";
            return Some(reason.to_owned());
        }
        None
    }

    /// Whether two of the load's workers may write the same address.
    fn has_overlapping_workers(&self) -> bool {
        let options = &self.options;
        let has_own_blocks = options.varied_sizes.is_none()
            && !options.order.is_partly_sequential()
            && self.stride_bytes() >= self.block_bytes.into();
        options.workers > 1 && self.access == Access::Random && !has_own_blocks
    }

    /// Gives each worker a slice of the span to itself. Fails if the span is too small for that.
    fn separate_workers(&mut self) -> Result<(), String> {
        self.has_own_slices = true;
        for slice in (0..self.options.workers).filter_map(|worker| self.own_slice(worker)) {
            if slice.span_bytes() < slice.block_bytes.into()
                || slice.check_that_each_worker_has_a_block().is_err()
            {
                let reason = "its writes are verified, so each worker needs a part of the span to \
                              itself, and the span is too small for that; widen it";
                return Err(reason.to_owned());
            }
        }
        Ok(())
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.range.start < other.range.end && other.range.start < self.range.end
    }

    /// Whether this load's span holds all of the `other`'s, apart from less than a block at its end.
    fn covers(&self, other: &Self) -> bool {
        self.range.start <= other.range.start
            && other.range.end < self.range.end + u64::from(self.block_bytes)
    }

    /// Whether the load is sure to write every block of its span.
    fn writes_whole_span(&self) -> bool {
        let visits_every_block = self.writes_in_order()
            || self.precondition_writes().is_some()
            || (self.reads == Share::NONE
                && self.options.distribution == RandomDistribution::Permutation);
        let is_long_enough = self.is_fill() || self.bytes >= Some(self.span_bytes());
        visits_every_block && is_long_enough && self.duration.is_none()
    }
}

/// Marks the `tasks` of `plan` that the ledger must track, and checks that it can.
///
/// Those are the tasks whose writes a later task verifies. If the drive `outlives_run`, and the plan
/// verifies at all, they are also the rest of the last chain, which `ssdrig verify` can check.
pub(super) fn plan_verification(
    plan: &Plan,
    tasks: &mut [Task],
    outlives_run: bool,
) -> Result<(), Unverifiable> {
    if plan.checks_earlier_run {
        for task in tasks {
            task.needs_ledger = true;
        }
        return Ok(());
    }
    mark_shared_addresses(tasks);

    let mut chain_start = 0;
    for index in 0..tasks.len() {
        if tasks[index].is_purge {
            chain_start = index;
        }
        let Some(load) = tasks[index].load().filter(|load| load.options.verifies) else { continue };
        // The other streams of the step write while this one reads.
        let step_end = index
            + 1
            + tasks[index + 1..].iter().take_while(|task| task.runs_with_previous).count();
        let recording = plan_recording(&tasks[..step_end], chain_start, load)
            .map_err(|error| error.at(index))?;

        for task in &mut tasks[recording.first_index..step_end] {
            task.needs_ledger = true;
            task.is_checked_in_run = true;
        }
        if let Some(left_out) = recording.left_out_index {
            tasks[index].notes.push(Note::partly_verified(&plan.steps[left_out].name));
        }
    }

    if plan.target.is_verifiable {
        let last_index = tasks.len() - 1;
        let whole_drive = Load::zeros(0..tasks[last_index].capacity_bytes);
        plan_recording(tasks, chain_start, &whole_drive).map_err(|error| match error {
            RecordingError::NothingWritten => Unverifiable {
                step_index: last_index,
                reason: "the plan is `verifiable`, but it leaves no data to verify; add a fill"
                    .to_owned(),
            },
            other => other.at(last_index),
        })?;
    }
    if outlives_run && (plan.target.is_verifiable || tasks.iter().any(Task::is_verified)) {
        for task in &mut tasks[chain_start..] {
            // Whether a trace writes is not known until the test machine has read it.
            let can_be_tracked =
                |load: &Load| load.obstacle_to_ledger().is_none() && load.options.replay.is_none();
            task.needs_ledger |= task.load().is_none_or(can_be_tracked);
        }
    }
    check_concurrent_writes(tasks)
}

/// Marks each stream whose span overlaps that of another, unless both only read.
fn mark_shared_addresses(tasks: &mut [Task]) {
    for streams in tasks.chunk_by_mut(|_, next| next.runs_with_previous) {
        for index in 0..streams.len() {
            let task = &streams[index];
            let Some(load) = task.load() else { continue };
            let conflicts = |(other_index, other): (usize, &Task)| {
                other_index != index
                    && (task.changes_data() || other.changes_data())
                    && other.load().is_some_and(|other| other.overlaps(load))
            };
            streams[index].shares_addresses = streams.iter().enumerate().any(conflicts);
        }
    }
}

/// The tasks that the ledger must track, for one task to verify.
struct Recording {
    first_index: usize,
    /// The last task whose writes cannot be checked, if some of them may still be on the drive.
    left_out_index: Option<usize>,
}

/// Why a task cannot verify what it reads.
enum RecordingError {
    /// An earlier task's writes cannot be tracked.
    Obstacle(Unverifiable),
    OnlyReplayed,
    NothingWritten,
}

impl RecordingError {
    /// Explains the error, given the index of the task that verifies.
    fn at(self, step_index: usize) -> Unverifiable {
        let reason = match self {
            Self::Obstacle(unverifiable) => return unverifiable,
            Self::OnlyReplayed => {
                "the writes of a trace cannot be verified; put a purge and a fill between the \
                 replay and this step"
            }
            Self::NothingWritten => {
                "no step since the last purge writes its span; add a fill before it, or use \
                 `ssdrig verify` to check what an earlier run wrote"
            }
        };
        Unverifiable { step_index, reason: reason.to_owned() }
    }
}

/// Works out what the ledger must track, for the span of `verified` to be checked after `tasks`.
fn plan_recording(
    tasks: &[Task],
    chain_start: usize,
    verified: &Load,
) -> Result<Recording, RecordingError> {
    let mut is_written = false;
    let mut is_covered = false;
    let mut is_rewritten = false;
    let mut has_replay = false;
    for index in (chain_start..tasks.len()).rev() {
        let Some(load) = tasks[index].load() else { continue };
        let obstacle = load.obstacle_to_ledger();
        // Whether a trace writes is not known until the test machine has read it.
        let is_replay = load.options.replay.is_some();

        // Nothing that came before a step which rewrites all of the verified span matters.
        if is_rewritten && (obstacle.is_some() || is_replay) {
            return Ok(Recording { first_index: index + 1, left_out_index: None });
        }
        // If a later step has written to the very span that is verified, the check is of that
        // step's writes, and can do without whatever came before.
        if is_covered && obstacle.is_some() {
            return Ok(Recording { first_index: index + 1, left_out_index: Some(index) });
        }
        if let Some(reason) = obstacle {
            return Err(RecordingError::Obstacle(Unverifiable { step_index: index, reason }));
        }
        has_replay |= is_replay;
        is_written |= load.writes() && load.overlaps(verified);
        if load.writes() && load.covers(verified) && !has_replay && !tasks[index].shares_addresses {
            is_covered = true;
            is_rewritten |= load.writes_whole_span();
        }
    }

    if is_written {
        Ok(Recording { first_index: chain_start, left_out_index: None })
    } else if has_replay {
        Err(RecordingError::OnlyReplayed)
    } else {
        Err(RecordingError::NothingWritten)
    }
}

/// Keeps the workers of each verified task off each other's addresses, and checks that no other
/// stream can overwrite a worker's writes before that worker reads them back.
fn check_concurrent_writes(tasks: &mut [Task]) -> Result<(), Unverifiable> {
    let mut first_index = 0;
    for streams in tasks.chunk_by_mut(|_, next| next.runs_with_previous) {
        for index in 0..streams.len() {
            let error = |reason| Unverifiable { step_index: first_index + index, reason };
            let task = &streams[index];
            let Some(load) = task.load() else { continue };

            if load.options.order.read_back.is_some() {
                let changes_its_span = |(other_index, other): (usize, &Task)| {
                    other_index != index
                        && other.changes_data()
                        && other.load().is_some_and(|other| other.overlaps(load))
                };
                if streams.iter().enumerate().any(changes_its_span) {
                    let reason = "it reads its writes back, but another stream may overwrite them; \
                                  give each stream its own span";
                    return Err(error(reason.to_owned()));
                }
                if let Some(reason) = load.obstacle_in_data() {
                    return Err(error(reason));
                }
            }

            if task.is_verified()
                && task.changes_data()
                && load.has_overlapping_workers()
                && let TaskAction::Transfer(load) = &mut streams[index].action
            {
                load.separate_workers().map_err(error)?;
            }
        }
        first_index += streams.len();
    }
    Ok(())
}
