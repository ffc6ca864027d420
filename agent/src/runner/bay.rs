//! Runs the steps of one bay (one drive or striped volume of a run), and decides what a failure
//! means for the bay's drives. This logic is the same for real and simulated drives.
//!
//! A *part* is the share of a run that one runner carries out, on one or more bays. A step's
//! *streams* are workloads that it runs at the same time. A *note* is a warning that is attached to
//! a step's result, and a *halt* is the reason why a bay stops early. A *task* is a step as fitted
//! to the bay's drive. The *working* drives are those that the current step uses, which may be only
//! some members of a volume.

use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::{Event, Halt, Outcome};
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_model::self_test::SelfTest;
use ssdrig_model::task::TaskAction;

use super::barrier::BarrierTicket;
use super::control::DriveControl;
use super::erase::EraseOutcome;
use super::health::HealthMonitor;
use super::progress::BayProgress;
use super::self_test::{BaySelfTest, test_drives};
use super::timer::StepTimer;
use super::volume::{BayDrives, MemberError, OpenDrive};
use super::{Emit, PartContext};
use crate::device::EngineKind;
use crate::engine::{JobEnd, JobResult, OverlapWindow};
use crate::guard::Quarantine;
use crate::ledger::{Ledger, StepEnd};
use crate::stop::Stop;

/// What all the bays of a part share while they run their steps.
#[derive(Clone, Copy)]
pub(super) struct StepContext<'a> {
    pub part: &'a PartContext<'a>,
    pub health: &'a HealthMonitor,
}

/// What synchronises a bay with the other bays of its part during one step.
#[derive(Clone)]
pub(super) struct GroupSync<'a> {
    /// The bay's place at the barrier from which all the bays start the step.
    pub ticket: BarrierTicket,
    /// The period of the step in which all the bays are working, if they run together.
    pub window: Option<&'a OverlapWindow>,
}

/// One bay with its drives open. It does everything in a step except the I/O.
///
/// The caller drives it in this order:
///
/// 1. [`check_health_before`](Self::check_health_before), once.
/// 2. For each step, [`BayProgress::begin_step`] on its `progress`, and then
///    [`start_step`](Self::start_step). If that returns an [`IoStep`], the caller runs the bay's
///    jobs in the engine. It passes their results to [`finish_streams`](Self::finish_streams), or
///    calls [`abort_io`](Self::abort_io) if the host could not run them. A step with a latency
///    target first has its trials: the caller does the same for each, while the bay
///    [is in one](BayProgress::is_in_trial), and then for the step, unless the bay has halted.
///    Last, the caller ends the step in the ledger.
/// 3. [`check_health_after`](Self::check_health_after), once.
///
/// Every step that was begun then has one result. The exception is a step with streams that is
/// stopped before its I/O starts, in which only the first stream gets a result.
///
/// A drive that failed is quarantined (kept from later runs until it is released), and its bay does
/// no more steps. Dropping the `BayRunner` restores each drive's write cache.
pub(super) struct BayRunner<D: DriveControl> {
    pub progress: BayProgress,
    pub drives: BayDrives<OpenDrive<D>>,
}

/// A step whose drives are ready, and whose I/O the engine has yet to do.
pub(super) struct IoStep {
    /// Whether the write cache is on in this step, if every working drive says the same.
    write_cache: Option<bool>,
    timer: StepTimer,
    /// The result that a simulated self-test will have, when the engine has let its time pass.
    self_test: Option<BaySelfTest>,
}

/// What the engine measured for one stream, with all of the stream's workers merged. A step
/// without streams counts as one stream.
pub(super) struct StreamResult {
    pub step: u32,
    pub result: JobResult,
    pub engine: EngineKind,
    /// Notes on what the host saw during the step.
    pub notes: Vec<Note>,
}

impl GroupSync<'_> {
    /// Returns the `GroupSync` of a bay that waits for no other.
    pub fn alone() -> Self {
        Self { ticket: BarrierTicket::new(), window: None }
    }
}

impl<D: DriveControl> BayRunner<D> {
    /// Checks that each drive accepts the write cache settings that the bay's tasks ask for. No
    /// data is written.
    pub fn new(progress: BayProgress, drives: BayDrives<D>) -> Result<Self, Halt> {
        let drives = drives.open(progress.bay_number, &progress.tasks)?;
        Ok(Self { progress, drives })
    }

    /// Adds the bay's drives to `health`, which takes their first readings.
    pub fn check_health_before(&self, health: &mut HealthMonitor, emit: Emit) {
        for drive in self.drives.all() {
            health.add(drive.drive_number, &drive.control, emit);
        }
    }

    /// Readies the drives for the step that the bay has begun, and does the step if it is not I/O.
    ///
    /// Returns `None` if the step is over, or the bay has no work in it. Otherwise the engine is
    /// to do the step, synchronised by the [`GroupSync`] that is returned.
    pub fn start_step<'a>(
        &mut self,
        ledger: &mut Ledger,
        sync: GroupSync<'a>,
        context: StepContext,
    ) -> Option<(IoStep, GroupSync<'a>)> {
        let (step, task) = self.progress.current().next()?;
        let action = task.action.clone();
        self.drives.set_working_count(context.part.header.working_bays(step));

        let timer = StepTimer::start(step, self.drives.now());
        let mut io_step = IoStep { write_cache: None, timer, self_test: None };
        match self.prepare_drives(ledger, context.part) {
            Ok(write_cache) => io_step.write_cache = write_cache,
            Err(error) => {
                self.finish_without_engine(io_step.timer, Err(error), context);
                return None;
            }
        }

        match action {
            TaskAction::Erase { method, timeout } => {
                // An erase does not wait for the other bays, and they do not wait for it.
                drop(sync);
                self.purge(method, timeout, io_step, ledger, context)
            }
            TaskAction::SelfTest(test) => {
                // A self-test measures no rate, so the bays need not start it together.
                drop(sync);
                self.self_test(&test, io_step, context)
            }
            TaskAction::Hook(name) => {
                sync.ticket.wait();
                let outcome = self.run_hook(&name, ledger, &mut io_step.timer, context);
                self.finish_without_engine(io_step.timer, outcome, context);
                None
            }
            TaskAction::Transfer(_)
            | TaskAction::Trim(_)
            | TaskAction::Flush
            | TaskAction::Idle(_) => Some((io_step, sync)),
            TaskAction::Rounds | TaskAction::Skip | TaskAction::NotForThisBay => {
                unreachable!("`begin_step` ends a step that takes no work")
            }
        }
    }

    /// Emits the results of `streams`, which the engine has finished. The caller may pass all of
    /// the step's streams at once, or each one as it ends.
    pub fn finish_streams(
        &mut self,
        io_step: &IoStep,
        streams: Vec<StreamResult>,
        context: StepContext,
    ) {
        if self.progress.is_in_trial() && streams[0].result.end == JobEnd::Done {
            self.progress.end_trial(&streams[0].result, &streams[0].notes);
            return;
        }

        let mut heat_note = None;
        if streams.iter().all(|stream| stream.result.end == JobEnd::Done) {
            heat_note = self.drives.heat_note(context.health);
        }

        for StreamResult { step, mut result, engine, mut notes } in streams {
            result.measurement.write_cache = io_step.write_cache;
            if let Some(self_test) = &io_step.self_test {
                self_test.apply_to(&mut result);
            }
            let moves_data = self.progress.tasks[step as usize].load().is_some();
            if moves_data {
                result.measurement.engine = Some(engine.name().to_owned());
                if let Some(note) = &heat_note {
                    notes.push(note.clone());
                }
            }
            self.finish_step(step, result, notes, context);
        }
    }

    /// Ends a step whose I/O the host could not run.
    pub fn abort_io(&mut self, io_step: &IoStep, halt: Halt, context: StepContext) {
        self.finish_without_engine(io_step.timer, Err(MemberError::stopped(halt)), context);
    }

    /// Ends the step that the bay has begun, without starting it.
    pub fn abort_step(&mut self, halt: Halt, context: StepContext) {
        let Some((step, _)) = self.progress.current().next() else { return };
        let timer = StepTimer::start(step, self.drives.now());
        self.finish_without_engine(timer, Err(MemberError::stopped(halt)), context);
    }

    /// Fails the bay in the row of `step`, which has not begun, with the `result` of a check that
    /// came before that step.
    pub fn fail_before_step(
        &mut self,
        step: u32,
        result: JobResult,
        notes: Vec<Note>,
        context: StepContext,
    ) {
        self.progress.announce_step(step, context.part.emit);
        self.finish_step(step, result, notes, context);
    }

    /// Returns why the bay must stop now, if it must.
    pub fn stop_reason(&self, stop: &Stop) -> Option<Halt> {
        if let Some(halt) = stop.requested() {
            return Some(halt.clone());
        }
        let unenrolled = self.drives.all().iter().find(|drive| drive.control.is_unenrolled())?;
        let reason = format!("drive {} was unenrolled", unenrolled.control.name());
        Some(Halt::new(Outcome::Refused, reason))
    }

    /// Takes the last reading of each drive's health. A drive whose health has worsened during
    /// the run fails the run, and is quarantined.
    pub fn check_health_after(&mut self, context: StepContext) {
        let has_already_failed =
            self.progress.halt.as_ref().is_some_and(|halt| halt.outcome == Outcome::DriveFailed);

        for member in 0..self.drives.all().len() {
            let OpenDrive { drive_number, control, .. } = &self.drives.all()[member];
            // The reading is skipped, because a health command could interrupt an erase that was
            // left running.
            if control.has_unfinished_erase() {
                continue;
            }

            let worsening = context.health.finish(*drive_number, control, context.part.emit);
            if let Some(worsening) = worsening
                && !has_already_failed
            {
                let host = &self.progress.drive.host;
                let reason = format!("drive {host}/{} failed: {worsening}", control.name());
                self.progress.halt = Some(Halt::new(Outcome::DriveFailed, reason));
                self.quarantine(member, &worsening, context);
            }
        }
    }

    /// Makes the checks that come before every step, sets the write cache, and records the step in
    /// the ledger (the record of what each address should hold). Returns whether the write cache is
    /// on, if that is known.
    fn prepare_drives(
        &mut self,
        ledger: &mut Ledger,
        part: &PartContext,
    ) -> Result<Option<bool>, MemberError> {
        if let Some(halt) = self.stop_reason(part.stop) {
            return Err(MemberError::stopped(halt));
        }
        let write_cache = self.drives.prepare_for(self.progress.current_task())?;

        let steps: Vec<u32> = self.progress.current().map(|(step, _)| step).collect();
        let members = self.drives.working().len() as u32;
        ledger.begin_step(&steps, &self.progress.tasks, members, write_cache);
        save_ledger_before_change(ledger, part)?;
        Ok(write_cache)
    }

    /// Erases the drives. If one refuses, starts the step again with the next way of purging
    /// (resetting the drive) that the plan allows, such as another erase method or a TRIM. Returns
    /// as [`start_step`](Self::start_step) does.
    fn purge<'a>(
        &mut self,
        method: EraseMethod,
        timeout: Option<Duration>,
        mut io_step: IoStep,
        ledger: &mut Ledger,
        context: StepContext,
    ) -> Option<(IoStep, GroupSync<'a>)> {
        let erased = self.drives.erase(method, timeout, context.health, |share_done| {
            io_step.timer.tick(self.drives.now(), share_done, &self.progress, context.part.emit);
            self.stop_reason(context.part.stop)
        });

        let outcome = match erased {
            Ok(EraseOutcome::Erased) => {
                Ok(Measurement { erased_by: Some(method), ..Measurement::default() })
            }
            Ok(EraseOutcome::LeftToEngine) => return Some((io_step, GroupSync::alone())),
            Ok(EraseOutcome::Refused(refusal)) => match self.progress.use_next_purge(&refusal) {
                // The other bays have begun without this one, so it neither waits for them nor
                // counts in their overlap window.
                Ok(()) => {
                    ledger.end_step(StepEnd::default());
                    return self.start_step(ledger, GroupSync::alone(), context);
                }
                Err(halt) => Err(MemberError::stopped(halt)),
            },
            Err(error) => Err(error),
        };
        self.finish_without_engine(io_step.timer, outcome, context);
        None
    }

    /// Runs the drives' self-test. Returns as [`start_step`](Self::start_step) does.
    fn self_test<'a>(
        &mut self,
        test: &SelfTest,
        mut io_step: IoStep,
        context: StepContext,
    ) -> Option<(IoStep, GroupSync<'a>)> {
        let part = context.part;
        let tested =
            test_drives(self.drives.working(), test, part.config.io_timeout, |share_done| {
                io_step.timer.tick(self.drives.now(), share_done, &self.progress, part.emit);
                self.stop_reason(part.stop)
            });
        match tested {
            Ok(tested) if tested.is_left_to_engine => {
                return Some((IoStep { self_test: Some(tested), ..io_step }, GroupSync::alone()));
            }
            Ok(tested) => {
                let IoStep { timer, .. } = io_step;
                let outcome = Ok(Measurement::default());
                let mut result =
                    timer.finish(self.drives.now(), outcome, &self.progress, context.part.emit);
                tested.apply_to(&mut result);
                self.finish_step(timer.step(), result, Vec::new(), context);
            }
            Err(error) => self.finish_without_engine(io_step.timer, Err(error), context),
        }
        None
    }

    /// Ends a step that the engine did not time.
    fn finish_without_engine(
        &mut self,
        timer: StepTimer,
        outcome: Result<Measurement, MemberError>,
        context: StepContext,
    ) {
        let step = timer.step();
        let result = timer.finish(self.drives.now(), outcome, &self.progress, context.part.emit);
        self.finish_step(step, result, Vec::new(), context);
    }

    /// Emits the result of a step, or of one stream. If the step failed, quarantines the drives
    /// that caused the failure.
    fn finish_step(
        &mut self,
        step: u32,
        result: JobResult,
        notes: Vec<Note>,
        context: StepContext,
    ) {
        let suspects = self.drives.members_to_blame(&result);
        let changed_data = self.progress.tasks[step as usize].changes_data();

        if let Some(failure) = self.progress.end_step(step, result, notes, context.part.emit) {
            for member in suspects {
                self.quarantine(member, &failure, context);
            }
        } else if changed_data {
            // Looking for signatures (the marks of file systems and the like) reads the drive, so
            // that is not done after a failure, when the drive might hang.
            for drive in self.drives.working_mut() {
                drive.control.forget_overwritten_signatures();
            }
        }
    }

    /// Quarantines one of the bay's drives for a `failure`, and adds the quarantine to the reason
    /// in the bay's halt.
    fn quarantine(&mut self, member: usize, failure: &str, context: StepContext) {
        let drive = &self.drives.all()[member].control;
        if !drive.can_be_quarantined() {
            return;
        }

        let name = drive.name();
        let reason = format!("it failed run {} ({failure})", context.part.header.id);
        // An erase that has failed may still be running, so the quarantine that replaces the
        // erase's own must still be marked `erasing`.
        let erasing = drive.has_unfinished_erase();
        tracing::info!(drive = name, reason, "quarantined");
        let addition = match drive.set_quarantine(Some(Quarantine::new(reason, erasing))) {
            Ok(()) => format!("; {name} is quarantined until `ssdrig release {name}`"),
            Err(why) => format!("; {name} could not be quarantined: {why}"),
        };

        if let Some(halt) = &mut self.progress.halt {
            halt.reason += &addition;
        }
    }
}

/// Makes the ledger durable, if a later check must know what is about to happen to the drive. Fails
/// if that could not be done.
pub(super) fn save_ledger_before_change(
    ledger: &mut Ledger,
    part: &PartContext,
) -> Result<(), MemberError> {
    if let Some(update) = ledger.take_update_before_change() {
        (part.emit)(Event::LedgerUpdated(Box::new(update)));
    }
    // A spool that cannot be written asks the run to stop.
    match part.stop.requested() {
        Some(halt) => Err(MemberError::stopped(halt.clone())),
        None => Ok(()),
    }
}
