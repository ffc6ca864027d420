//! Checks that whatever a plan verifies can be verified, and marks the tasks that the ledger must
//! record for that.
//!
//! The *ledger* remembers the last write to each address, so that a later read can be checked. A
//! *task* is a step as one drive will run it, and a *chain* is the steps from one purge (a step
//! that erases the drive) to the next.

use super::{Load, Task};
use crate::note::Note;
use crate::plan::{Access, RandomDistribution, Step, WriteData};
use crate::units::Share;

/// Why the step that has this index cannot run.
pub(super) struct Unverifiable {
    pub step_index: usize,
    pub reason: String,
}

impl Load {
    /// Returns why the ledger cannot record the writes of this load, which belongs to `step`. The
    /// answer is `None` if it can, or if the load changes nothing.
    pub fn obstacle_to_ledger(&self, step: &Step) -> Option<String> {
        let options = &self.options;
        let order = &options.order;
        let cause = if !self.writes() && !self.trims() {
            return None;
        } else if step.position.stream.is_some()
            || options.replay.is_some()
            || options.varied_sizes.is_some()
        {
            "the writes of a stream, a trace or a mix of block sizes cannot be verified"
        } else if self.trims() || options.latency_target.is_some() {
            "a step that has TRIMs or a latency_target cannot be verified"
        } else if self.precondition_writes().is_some() {
            "the writes of a precondition cannot be verified"
        } else if order.is_partly_sequential() || order.is_irregular_sequence() {
            "a step that has `random`, `random_every`, `stride`, `backwards` or `carry_on` cannot \
             be verified"
        } else if self.stride_bytes() < self.block_bytes.into() {
            return Some(
                "its writes are verified, which needs an `align` of at least its block size".into(),
            );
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
            || (self.reads == Share::NONE
                && self.options.distribution == RandomDistribution::Permutation);
        let is_long_enough = self.is_fill() || self.bytes >= Some(self.span_bytes());
        visits_every_block && is_long_enough && self.duration.is_none()
    }
}

/// Marks the tasks that the ledger must record, which are those from the start of a chain to the
/// chain's last task that verifies.
pub(super) fn mark_tasks_for_ledger(
    steps: &[Step],
    tasks: &mut [Task],
) -> Result<(), Unverifiable> {
    let mut chain_start = 0;
    for index in 0..tasks.len() {
        if tasks[index].is_purge {
            chain_start = index;
        }
        if tasks[index].load().is_some_and(|load| load.options.verifies) {
            let recording = plan_recording(steps, &tasks[..=index], chain_start)?;
            for task in &mut tasks[recording.first_index..=index] {
                task.needs_ledger = true;
            }
            if let Some(left_out) = recording.left_out_index {
                tasks[index].notes.push(Note::partly_verified(&steps[left_out].name));
            }
        }
    }
    Ok(())
}

/// The tasks that the ledger must record, for one task to verify.
struct Recording {
    first_index: usize,
    /// The last task whose writes cannot be checked, if some of them may still be on the drive.
    left_out_index: Option<usize>,
}

/// Works out what the ledger must record, for the last of `tasks` to verify.
fn plan_recording(
    steps: &[Step],
    tasks: &[Task],
    chain_start: usize,
) -> Result<Recording, Unverifiable> {
    let verified = tasks[tasks.len() - 1].load().expect("a task that verifies has a load");
    let mut is_written = false;
    let mut is_covered = false;
    let mut is_rewritten = false;
    let mut has_replay = false;
    for index in (chain_start..tasks.len()).rev() {
        let Some(load) = tasks[index].load() else { continue };
        let obstacle = load.obstacle_to_ledger(&steps[index]);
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
            return Err(Unverifiable { step_index: index, reason });
        }
        has_replay |= is_replay;
        is_written |= load.writes() && load.overlaps(verified);
        if load.writes() && load.covers(verified) && !has_replay {
            is_covered = true;
            is_rewritten |= load.writes_whole_span();
        }
    }
    if is_written {
        return Ok(Recording { first_index: chain_start, left_out_index: None });
    }

    let reason = if has_replay {
        "the writes of a trace cannot be verified; put a purge and a fill between the replay and \
         this step"
    } else {
        "no step since the last purge writes its span, and only this run's data can be checked; \
         add a fill before it"
    };
    Err(Unverifiable { step_index: tasks.len() - 1, reason: reason.to_owned() })
}

/// Checks that nothing else can overwrite a worker's writes before that worker reads them back.
pub(super) fn check_read_backs(steps: &[Step], tasks: &[Task]) -> Result<(), Unverifiable> {
    let mut first_index = 0;
    for streams in steps.chunk_by(|_, next| next.position.runs_with_previous) {
        let indices = first_index..first_index + streams.len();
        first_index = indices.end;
        for step_index in indices.clone() {
            let Some(load) = tasks[step_index].load() else { continue };
            if load.options.order.read_back.is_none() {
                continue;
            }

            let changes_its_span = |other: usize| {
                other != step_index
                    && tasks[other].changes_data()
                    && tasks[other].load().is_some_and(|other| other.overlaps(load))
            };
            let obstacle = if indices.clone().any(changes_its_span) {
                Some(
                    "it reads its writes back, but another stream may overwrite them; give each \
                     stream its own span"
                        .to_owned(),
                )
            } else if load.has_overlapping_workers() {
                Some(
                    "it reads its writes back, but its workers may overwrite each other's; give it \
                     one worker, or whole blocks of one size"
                        .to_owned(),
                )
            } else {
                load.obstacle_in_data()
            };
            if let Some(reason) = obstacle {
                return Err(Unverifiable { step_index, reason });
            }
        }
    }
    Ok(())
}
