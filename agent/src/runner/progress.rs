//! Tracks one bay's progress through a plan: which step the bay is in, whether it goes on, and what
//! status and notes each step's result gets. Nothing in this file touches a drive.
//!
//! A *bay* is one drive or striped volume of a run. A *note* is a warning that is attached to a
//! step's result. A *task* is a step as fitted to this bay's drive, and a step's *streams* are
//! workloads that it runs at the same time. A *round* is one repeat of the steps that a plan runs
//! until a steady state.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Event, Halt, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::ledger::LedgerRecord;
use ssdrig_model::measurement::{Measurement, Sample};
use ssdrig_model::note::Note;
use ssdrig_model::plan::{self, Plan};
use ssdrig_model::steady::SteadyStateTracker;
use ssdrig_model::task::{Task, TaskAction, replace_refused_erase};
use ssdrig_model::validity::ValidityChecker;

use super::merge::WorkerId;
use super::rate_search::{RateSearcher, TrialOutcome};
use super::{Emit, PartContext};
use crate::engine::{
    Job, JobEnd, JobResult, OverlapWindow, PowerCut, TraceReplayer, WorkerSeed, Workload,
};
use crate::ledger::Ledger;
use crate::stop::Stop;

/// One bay's place in its plan.
///
/// For each step, call [`begin_step`](Self::begin_step). Then, for each task that
/// [`current`](Self::current) lists, call [`emit_sample`](Self::emit_sample) as the task runs and
/// [`end_step`](Self::end_step) once. While the bay [`is_in_trial`](Self::is_in_trial), the current
/// task is a trial of the step's search for a rate, and goes to [`end_trial`](Self::end_trial)
/// instead. After the last step, call [`take_verdict`](Self::take_verdict).
#[derive(Debug)]
pub(super) struct BayProgress {
    /// The bay's number in the run.
    pub bay_number: u32,
    pub attempt: u32,
    /// The description of the bay's drive, or of its whole volume.
    pub drive: Drive,
    /// One task for each step of the plan.
    pub tasks: Vec<Task>,
    /// Why the bay has halted, if it has. A halted bay does no more steps.
    pub halt: Option<Halt>,
    /// Why the run cannot pass although the bay goes on. A pause of the host, such as a suspend or
    /// Ctrl-Z, may have made a step's figures invalid, or a power cut may not have happened.
    invalidated: Option<Halt>,
    /// The source of the notes that say when a step's figures should not be trusted.
    validity: ValidityChecker,
    steady_state: SteadyStateTracker,
    /// The number of the step that the bay is working on, or one number for each of its streams.
    current_steps: Vec<u32>,
    /// The current step's search for a rate, if the step has a latency target.
    search: Option<RateSearcher>,
    /// The current step's own task, while a task that has no row stands in its place.
    displaced_task: Option<Task>,
    /// Where in its span each step with `carry_on` begins, from the current step on, if that is known
    /// yet.
    carried_bytes: BTreeMap<u32, u64>,
    /// When the work before the current step ended, on the drive's clock.
    idle_since_ns: Option<u64>,
    /// When the bay's latest work ended, on the drive's clock.
    last_ended_ns: Option<u64>,
}

impl BayProgress {
    pub fn new(bay_number: u32, drive: Drive, plan: &Plan, tasks: Vec<Task>) -> Self {
        Self {
            bay_number,
            attempt: 1,
            validity: ValidityChecker::new(&drive),
            steady_state: SteadyStateTracker::new(plan),
            drive,
            tasks,
            halt: None,
            invalidated: None,
            current_steps: Vec::new(),
            search: None,
            displaced_task: None,
            carried_bytes: BTreeMap::new(),
            idle_since_ns: None,
            last_ended_ns: None,
        }
    }

    /// Records that these address ranges hold no data, as the holes of a file do, and forgets all
    /// else about the drive's contents.
    pub fn set_empty_ranges(&mut self, ranges: Vec<Range<u64>>) {
        self.validity.reset(ranges);
    }

    /// Forgets what the drive holds, because another program has written to it.
    pub fn forget_drive_contents(&mut self) {
        self.set_empty_ranges(Vec::new());
    }

    /// Records that the drive's holes have just been filled, by writes that belong to no step. The
    /// drive was not idle meanwhile.
    pub fn record_unmeasured_fill(&mut self) {
        self.set_empty_ranges(Vec::new());
        self.idle_since_ns = None;
    }

    /// Adds `note` to every step that reads or writes.
    pub fn add_note_to_io_steps(&mut self, note: &Note) {
        for task in &mut self.tasks {
            if task.load().is_some() {
                task.notes.push(note.clone());
            }
        }
    }

    /// Returns the first step, from `step` on, in which the bay has work. If it has none, returns
    /// `step`.
    pub fn first_working_step(&self, step: u32) -> u32 {
        let skipped = self.tasks[step as usize..].iter().position(|task| task.action.runs());
        step + skipped.unwrap_or(0) as u32
    }

    /// Adds `note` to the first step, from `step` on, in which the bay has work.
    pub fn add_note_from(&mut self, step: u32, note: Note) {
        let step = self.first_working_step(step);
        self.tasks[step as usize].notes.push(note);
    }

    /// Readies the bay to go on from the step of these `streams`, after the attempt that made
    /// `record`. A stream that can go on is left with only what that attempt had not done.
    pub fn resume_at(&mut self, streams: Range<u32>, record: &LedgerRecord) {
        self.steady_state.resume_at(streams.start);
        for (&step, &bytes) in record.head.carried_bytes.range(streams.start..) {
            self.carry_on_from(step, bytes);
        }
        let gap = record.ended.and_then(|ended| ended.elapsed().ok());
        let tasks = &mut self.tasks[streams.start as usize..streams.end as usize];
        // A stream that is measured needs the whole load of the others beside it.
        let all_can_resume = tasks.iter().all(|task| task.can_resume);
        for (step, task) in streams.clone().zip(tasks) {
            let resumption =
                if all_can_resume { record.resumption_of(step, &streams) } else { None };
            task.notes.push(Note::resumed(gap, resumption.is_some()));
            if let Some(resumption) = resumption {
                task.resume_after(resumption);
            }
        }
    }

    /// Keeps the run from passing, for this `reason`. The bay goes on.
    pub fn make_inconclusive(&mut self, reason: &str) {
        self.invalidated.get_or_insert_with(|| Halt::new(Outcome::Unproven, reason));
    }

    /// Returns why the run cannot pass, if a pause of the host has spoiled a step.
    pub fn pause_reason(&self) -> String {
        format!("the host was paused during a step on {}", self.drive.address())
    }

    /// Keeps the run from passing, because a cut was missed. `cause` is worded for
    /// [`Note::no_power_cut`].
    ///
    /// A hook that does nothing to this drive may be cutting the power of another. So the cuts from
    /// `next_step` on are left out, with their rounds, which would only read the same data again.
    pub fn give_up_power_cuts(&mut self, next_step: u32, cause: &str) {
        let address = self.drive.address();
        self.make_inconclusive(&format!("the power of {address} was not seen to be cut: {cause}"));

        let next_step = next_step as usize;
        for (step, task) in (0..).zip(&self.tasks).skip(next_step) {
            if task.power_cut().is_some() {
                self.steady_state.give_up_rounds_from(step);
            }
        }
        for streams in self.tasks[next_step..].chunk_by_mut(|_, next| next.runs_with_previous) {
            if streams.iter().any(|task| task.power_cut().is_some()) {
                for task in streams {
                    task.action = TaskAction::Skip;
                    task.notes = vec![Note::no_power_cut(
                        "an earlier cut was missed, so this step was left out",
                    )];
                }
            }
        }
    }

    /// Returns whether nothing so far keeps the bay from passing.
    pub fn is_passing(&self) -> bool {
        self.halt.is_none() && self.invalidated.is_none()
    }

    /// Returns whether the bay has anything to do in `step`.
    pub fn takes_part_in(&self, step: u32) -> bool {
        self.halt.is_none() && self.tasks[step as usize].action != TaskAction::NotForThisBay
    }

    /// Returns whether the bay needs the round that `step` is in. Bays that run together all do
    /// rounds until none of them needs another.
    pub fn needs_round_of(&self, step: u32) -> bool {
        self.halt.is_none() && self.steady_state.needs_step(step)
    }

    /// Returns why the bay has not passed, if it has not. Call this after the last step.
    pub fn take_verdict(&mut self) -> Option<Halt> {
        self.halt.take().or(self.invalidated.take())
    }

    /// Begins a step, unless the bay has halted. `streams` has the step's number, or one number
    /// for each of its streams. A step that takes no work gets its result at once.
    pub fn begin_step(&mut self, streams: Range<u32>, stop: &Stop, emit: Emit) {
        self.current_steps.clear();
        self.validity.begin_step();
        self.idle_since_ns = self.last_ended_ns;
        if self.halt.is_none() {
            self.halt = stop.requested().cloned();
        }
        if self.halt.is_some() {
            return;
        }

        for step in streams {
            self.steady_state.begin_step(step);
            let task = &self.tasks[step as usize];
            match task.action {
                // The plan leaves this bay idle while other bays do the step. That time must not be
                // reported as an unplanned gap before the bay's next step.
                TaskAction::NotForThisBay => self.last_ended_ns = None,
                TaskAction::Skip => {
                    let notes = task.notes.clone();
                    let result =
                        StepResult { status: StepStatus::Skipped, notes, measurement: None };
                    self.emit_result(step, result, emit);
                }
                // This step does no I/O. It only reports how the rounds before it went.
                TaskAction::Rounds => {
                    let drive_writes = self.validity.random_drive_writes();
                    let (measurement, notes) = self.steady_state.rounds_summary(drive_writes);
                    let measurement = Some(measurement);
                    let result = StepResult { status: StepStatus::Done, notes, measurement };
                    self.emit_result(step, result, emit);
                }
                _ => {
                    self.search = RateSearcher::begin(task);
                    self.announce_step(step, emit);
                    self.take_next_task_from_search();
                }
            }
        }
    }

    /// Makes `step` one of those that the bay is working on.
    pub fn announce_step(&mut self, step: u32, emit: Emit) {
        emit(Event::StepStarted(self.row_id(step)));
        self.current_steps.push(step);
    }

    /// Makes `task` the current one, in the place of `step`, until
    /// [`end_unlisted_task`](Self::end_unlisted_task). It has no row, and emits nothing.
    pub fn begin_unlisted_task(&mut self, step: u32, task: Task) {
        self.displaced_task = Some(std::mem::replace(&mut self.tasks[step as usize], task));
        self.current_steps = vec![step];
    }

    pub fn is_in_unlisted_task(&self) -> bool {
        self.displaced_task.is_some()
    }

    pub fn end_unlisted_task(&mut self) {
        if let Some((step, task)) = self.current_steps.pop().zip(self.displaced_task.take()) {
            self.tasks[step as usize] = task;
        }
    }

    /// Returns the cut of the power that ends the current step, if one does. Of several streams'
    /// cuts, that is the earliest.
    pub fn power_cut(&self) -> Option<&plan::PowerCut> {
        self.current().filter_map(|(_, task)| task.power_cut()).min_by_key(|cut| cut.after)
    }

    /// Returns whether the current task is a trial, which is a short run that helps to find the
    /// step's rate.
    pub fn is_in_trial(&self) -> bool {
        self.trial_number() != 0
    }

    fn trial_number(&self) -> u32 {
        self.search.as_ref().map_or(0, RateSearcher::trial_number)
    }

    /// Passes the `result` of a trial that ran to its end to the search, which chooses the next
    /// task.
    pub fn end_trial(&mut self, result: &JobResult, host_notes: &[Note]) {
        let search = self.search.as_mut().expect("only a search has trials");
        search.record(TrialOutcome {
            measurement: &result.measurement,
            target_misses: result.target_misses,
            is_host_bound: host_notes.iter().any(|note| note.code == Note::HOST_BOUND),
        });
        self.idle_since_ns = Some(result.ended_ns);
        self.take_next_task_from_search();
    }

    fn take_next_task_from_search(&mut self) {
        if let Some(search) = &self.search {
            self.tasks[self.current_steps[0] as usize] = search.task();
        }
    }

    /// Returns the tasks that the bay is working on, each with its step's number. There are
    /// several only in a step with streams, and then all of them read or write.
    pub fn current(&self) -> impl Iterator<Item = (u32, &Task)> {
        self.current_steps.iter().map(|step| (*step, &self.tasks[*step as usize]))
    }

    /// Returns the task that the bay is working on, or that of its first stream.
    pub fn current_task(&self) -> &Task {
        &self.tasks[self.current_steps[0] as usize]
    }

    /// Returns how many of the bay's workers read or write in the current step.
    pub fn io_worker_count(&self) -> usize {
        self.current()
            .filter(|(_, task)| task.load().is_some())
            .map(|(_, task)| task.workers())
            .sum()
    }

    /// Replaces the current task, an erase that the drive has refused, with the next way of purging
    /// (resetting the drive) that the plan allows. Fails if the plan allows no other.
    pub fn use_next_purge(&mut self, refusal: &str) -> Result<(), Halt> {
        let step = self.current_steps[0] as usize;
        replace_refused_erase(&mut self.tasks[step..], refusal)
            .map_err(|halt| Halt { reason: format!("{}: {halt}", self.drive.name), ..halt })
    }

    /// Builds an engine job for each worker of the current step. `lane_of` is given a job's index
    /// in the returned list, and returns the job's *lane*: the index by which the engine's device
    /// addresses the job's drive.
    pub fn jobs<'a>(
        &self,
        ledger: &'a Ledger,
        window: Option<&'a OverlapWindow>,
        power_cut: Option<&'a PowerCut>,
        part: &PartContext,
        lane_of: impl Fn(usize) -> usize,
    ) -> Vec<(WorkerId, Job<'a>)> {
        let mut jobs = Vec::new();
        for (step, task) in self.current() {
            // The overlap window (the time in which all the drives are working) is opened and
            // closed only by workers that read or write.
            let window = if task.load().is_some() { window } else { None };
            for index in 0..task.workers() {
                let worker = WorkerId { step, index };
                let lane = lane_of(jobs.len());
                let workload = self.workload(worker, ledger, part);
                let tracker = ledger.tracker(step, task, index);
                let mut job = Job::new(lane, workload, window, tracker, part.config.io_timeout);
                if let Some(cut) = power_cut {
                    job.end_with_power_cut(cut);
                }
                jobs.push((worker, job));
            }
        }
        jobs
    }

    fn workload(&self, worker: WorkerId, ledger: &Ledger, part: &PartContext) -> Workload {
        let task = &self.tasks[worker.step as usize];
        let worker_seed = WorkerSeed {
            seed: part.header.seed,
            bay: self.bay_number,
            step: worker.step,
            worker: worker.index as u32,
            trial: self.trial_number(),
        };
        let workload = Workload::new(&task.action, worker_seed, ledger);

        if let Some(load) = task.load()
            && let Some(replay) = &load.options.replay
        {
            let replayer = TraceReplayer::open(part.library, load, replay, self.drive.sector_bytes);
            return workload.with_replayer(replayer);
        }
        workload
    }

    pub fn emit_sample(&self, step: u32, sample: Sample, emit: Emit) {
        if !self.is_in_trial() && !self.is_in_unlisted_task() {
            emit(Event::Sampled(self.row_id(step), sample));
        }
    }

    /// Emits the result of a step, or of one stream, with `host_notes` among its notes. Halts the
    /// bay if the step did not complete. Returns what went wrong, if the drive failed.
    pub fn end_step(
        &mut self,
        step: u32,
        result: JobResult,
        host_notes: Vec<Note>,
        emit: Emit,
    ) -> Option<String> {
        let JobResult { end, mut measurement, began_ns, ended_ns, .. } = result;
        // What a trial that was cut short has measured is not the step's result.
        if self.is_in_trial() {
            measurement = Measurement::default();
        }
        let mut search_notes = Vec::new();
        if let Some(search) = self.search.take()
            && end == JobEnd::Done
        {
            search_notes = search.conclude(&mut measurement);
        }

        self.last_ended_ns = self.last_ended_ns.max(Some(ended_ns));
        // The gap is the time for which the drive was idle before this step.
        let gap_ns = began_ns.saturating_sub(self.idle_since_ns.unwrap_or(began_ns));
        measurement.gap = Some(Duration::from_nanos(gap_ns));
        // The drive's counters cannot tell one stream from another, so a step with several streams
        // reports neither counter.
        if self.current_steps.len() > 1 {
            measurement.flash_bytes = None;
            measurement.microjoules = None;
        }
        let capacity_bytes = self.tasks[step as usize].capacity_bytes;
        self.steady_state.record(step, &measurement, began_ns..ended_ns, capacity_bytes);
        self.carry_on_in_next_round(step, &measurement);

        let (status, mut notes) = self.status_and_notes(step, end, &measurement);
        let mut failure = None;
        if status == StepStatus::Failed {
            let cause = &notes[0];
            let mut task_notes = self.tasks[step as usize].notes.iter();
            let mut doubt = "";
            if task_notes.any(|note| note.code == Note::WRITTEN_FROM_OUTSIDE) {
                doubt = ", but another program had written to it, and may be the cause";
            }
            let reason = format!("drive {} failed ({}){doubt}", self.drive.address(), cause.code);
            self.halt = Some(Halt::new(Outcome::DriveFailed, reason));
            failure = Some(format!("{}: {}{doubt}", cause.code, cause.text.trim_end_matches('.')));
        }

        notes.extend(search_notes);
        notes.extend(host_notes);
        notes.extend_from_slice(&self.tasks[step as usize].notes);
        if let Some(pause) = measurement.paused {
            let invalidates = measurement.is_invalidated_by_pause();
            notes.push(Note::host_paused(pause, invalidates));
            if invalidates {
                self.invalidated = Some(Halt::new(Outcome::RigFailed, self.pause_reason()));
            }
        }

        self.emit_result(step, StepResult { status, notes, measurement: Some(measurement) }, emit);
        failure
    }

    /// Makes a sequential step with `carry_on` start its next round where this one ended.
    fn carry_on_in_next_round(&mut self, step: u32, measurement: &Measurement) {
        let task = &self.tasks[step as usize];
        let Some(load) = task.load().filter(|load| load.options.order.carries_on) else { return };
        let warmup = measurement.warmup.unwrap_or_default();
        let warmup_bytes = warmup.read_bytes + warmup.write_bytes;
        let ios_before_resuming: u64 =
            (0..load.options.workers).map(|worker| load.ios_done_earlier(worker)).sum();
        let earlier_bytes = load.earlier_bytes
            + ios_before_resuming * u64::from(load.block_bytes)
            + warmup_bytes
            + load.own_ios(measurement).bytes;

        if let Some(next_round) = task.next_round {
            self.carry_on_from(next_round as u32, earlier_bytes);
        }
        // An attempt that is resumed may run the current step again, but none before it.
        self.carried_bytes = self.carried_bytes.split_off(&self.current_steps[0]);
    }

    fn carry_on_from(&mut self, step: u32, earlier_bytes: u64) {
        if let Some(Task { action: TaskAction::Transfer(load), .. }) =
            self.tasks.get_mut(step as usize)
        {
            load.earlier_bytes = earlier_bytes;
            self.carried_bytes.insert(step, earlier_bytes);
        }
    }

    pub fn carried_bytes(&self) -> BTreeMap<u32, u64> {
        self.carried_bytes.clone()
    }

    /// Returns a step's status, and the notes that follow from `end` and `measurement`. The first
    /// note of a failed step is the cause. A step that was stopped also halts the bay.
    fn status_and_notes(
        &mut self,
        step: u32,
        end: JobEnd,
        measurement: &Measurement,
    ) -> (StepStatus, Vec<Note>) {
        let mut bad_data = measurement.verification.as_ref().map(Note::flaws).unwrap_or_default();
        match end {
            JobEnd::DriveFailed(cause) => {
                bad_data.insert(0, cause);
                (StepStatus::Failed, bad_data)
            }
            _ if !bad_data.is_empty() => (StepStatus::Failed, bad_data),
            JobEnd::Done => {
                (StepStatus::Done, self.validity.check(&self.tasks[step as usize], measurement))
            }
            JobEnd::Stopped(halt) => {
                let is_cancelled = halt.outcome == Outcome::Cancelled;
                let status =
                    if is_cancelled { StepStatus::Cancelled } else { StepStatus::Interrupted };
                let note = Note::not_completed(&halt.reason);
                // If two halts are equally bad, the earlier is kept, because it is the cause.
                if self.halt.as_ref().is_none_or(|earlier| earlier.outcome < halt.outcome) {
                    self.halt = Some(halt);
                }
                (status, vec![note])
            }
        }
    }

    fn emit_result(&self, step: u32, result: StepResult, emit: Emit) {
        emit(Event::StepEnded(self.row_id(step), Box::new(result)));
    }

    fn row_id(&self, step: u32) -> RowId {
        RowId { bay: self.bay_number, step, attempt: self.attempt }
    }
}
