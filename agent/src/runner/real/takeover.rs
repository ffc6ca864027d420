//! Begins and ends one attempt at a real bay (one drive or striped volume of a run). The bay takes
//! over the data that came before it, and leaves a record from which the next attempt or run can do
//! the same. That record is the durable form of its *ledger*, which says what each address must hold.

use std::time::SystemTime;

use ssdrig_model::event::{Event, Halt, Outcome};
use ssdrig_model::ledger::Occasion;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_model::task::{Task, TaskAction};
use ssdrig_model::units::rough_size;

use super::{RealBay, workers};
use crate::config::HookEffect;
use crate::engine::{JobEnd, JobResult};
use crate::guard::{self, Claim};
use crate::ledger::{Ledger, StepEnd};
use crate::pattern::Pattern;
use crate::runner::bay::{GroupSync, StepContext};
use crate::runner::earlier::{EarlierData, Purpose, cannot_resume, cannot_verify};
use crate::runner::{PartContext, host_failure};

const WRITTEN_BY_UNKNOWN_RUN: &str =
    "the drive holds data of another run of ssdrig, which is not known to have come before";

impl RealBay {
    /// Takes over what was left on the drives, and makes the ledger durable. The bay halts if it
    /// cannot go on. Nothing is written to a drive.
    pub(super) fn begin_attempt(&mut self, first_step: u32, context: StepContext) {
        if let Some(earlier) = self.earlier.take()
            && let Err(halt) = self.take_over(earlier, first_step, context)
        {
            self.runner.progress.halt = Some(halt);
        }
        self.use_ledgers_nonce();

        let header = context.part.header;
        let is_enrolled_for_writing = matches!(self.claims()[0], Claim::Writable(_));
        if self.runner.progress.halt.is_some()
            || !is_enrolled_for_writing
            || !header.keeps_ledgers
            || header.verified_run.is_some()
        {
            return;
        }

        let attachment = guard::attachment(&self.claims());
        self.ledger.change_head(|head| {
            head.attachment = attachment;
            head.write_mark = None;
        });
        self.ledger.start_publishing(self.runner.progress.bay_number);
        self.publish(Occasion::BeforeChange, context.part);
    }

    fn take_over(
        &mut self,
        mut earlier: EarlierData,
        first_step: u32,
        context: StepContext,
    ) -> Result<(), Halt> {
        earlier.rebuild_table(context.part.stop)?;
        let EarlierData { purpose, ledger, was_written_from_outside, is_on_same_drives, .. } =
            earlier;
        let new_ledger = std::mem::replace(&mut self.ledger, ledger);
        if purpose == Purpose::Verify {
            self.is_on_other_drives = !is_on_same_drives;
            return Ok(());
        }

        let mut has_lost_nothing = false;
        if self.ledger.has_data_to_check() {
            let (step, result) = self.check_earlier_attempt(first_step, context.part)?;
            if was_written_from_outside {
                self.runner.progress.add_note_from(step, Note::written_from_outside());
            }
            has_lost_nothing = self.judge_earlier_attempt(step, result, context)?;
        }
        if purpose == Purpose::Retry {
            self.ledger = new_ledger;
            return Ok(());
        }
        if self.runner.progress.halt.is_some() {
            return Ok(());
        }
        if was_written_from_outside {
            let cause = "another program has written to the drive since";
            return Err(cannot_resume(&self.runner.progress.drive, cause));
        }
        self.go_on_with_ledger(&new_ledger, has_lost_nothing)
    }

    /// Readies the earlier attempt's ledger for the steps of this one.
    fn go_on_with_ledger(
        &mut self,
        new_ledger: &Ledger,
        has_lost_nothing: bool,
    ) -> Result<(), Halt> {
        self.ledger.change_head(|head| head.began_unix_ms = new_ledger.head().began_unix_ms);
        if !self.ledger.has_data_to_check() {
            // A step that runs again must not write the very data that it wrote before.
            self.ledger.change_head(|head| head.nonce = new_ledger.head().nonce);
            return Ok(());
        }

        // The earlier writes may still be in the drive's cache, and from now on they count as safe.
        self.flush().map_err(|why| host_failure("flush the drive", why))?;
        if has_lost_nothing {
            self.ledger.confirm_all_writes();
        }
        Ok(())
    }

    /// Reads back all that the ledger knows of. The check has no row of its own, so this also
    /// returns the step whose row must show a failure.
    fn check_earlier_attempt(
        &mut self,
        first_step: u32,
        part: &PartContext,
    ) -> Result<(u32, JobResult), Halt> {
        self.use_ledgers_nonce();
        let Self { runner, ledger, .. } = self;
        let members = ledger.head().stripe_members;
        runner.drives.set_working_count(members as usize);
        let step = runner.progress.first_working_step(first_step);
        let last_written = &runner.progress.tasks[ledger.last_step().unwrap_or(step) as usize];

        runner.progress.begin_unlisted_task(step, Task::verify_all(last_written.capacity_bytes));
        ledger.begin_step(&[step], &runner.progress.tasks, members, None);
        let streams = workers::run_io(runner, ledger, GroupSync::alone(), None, &[], part);
        ledger.end_step(StepEnd::default());
        runner.progress.end_unlisted_task();
        let mut result = streams?.remove(0).result;
        self.doubt_trimmed_data(&mut result);
        Ok((step, result))
    }

    /// Acts on the `result` of checking the earlier attempt's data. Returns whether every write
    /// was found.
    fn judge_earlier_attempt(
        &mut self,
        step: u32,
        mut result: JobResult,
        context: StepContext,
    ) -> Result<bool, Halt> {
        let progress = &mut self.runner.progress;
        if self.ledger.unknown_run_bytes() > 0 {
            // A drive that has lost its writes can look just the same, so even a retry stops here.
            return Err(cannot_resume(&progress.drive, WRITTEN_BY_UNKNOWN_RUN));
        }

        let verification = result.measurement.verification.take().unwrap_or_default();
        let note = Note::earlier_attempt_checked(&verification);
        match &result.end {
            JobEnd::Done if verification.flawed_bytes() == 0 => {
                progress.add_note_from(step, note);
                return Ok(verification.unflushed_bytes == 0);
            }
            JobEnd::Stopped(halt) if verification.flawed_bytes() == 0 => return Err(halt.clone()),
            JobEnd::Stopped(halt) => return Err(halt.after_wrong_data_in_check()),
            _ => {}
        }

        // The step never ran, so it was not resumed, and the check's speed is not its own.
        progress.tasks[step as usize].notes.retain(|note| note.code != Note::RESUMED);
        let notes = if verification.flawed_bytes() > 0 { vec![note] } else { Vec::new() };
        result.measurement =
            Measurement { verification: Some(verification), ..Measurement::default() };
        self.runner.fail_before_step(step, result, notes, context);
        Ok(false)
    }

    /// Keeps the `result` of reading all the data back from passing, if too much of it was gone. The
    /// last TRIMs of a step that crashed are not on record, so no one address can be called wrong.
    pub(super) fn doubt_trimmed_data(&self, result: &mut JobResult) {
        if let Some(bytes) = self.ledger.unexplained_trimmed_bytes()
            && result.end == JobEnd::Done
        {
            let reason = format!(
                "{} of {} reads as if it had been trimmed, which is more than the TRIMs of the \
                 interrupted step explain, so the drive may have lost data",
                rough_size(bytes),
                self.runner.progress.drive.address()
            );
            result.end = JobEnd::Stopped(Halt::new(Outcome::Unproven, reason));
        }
    }

    /// Withdraws the `result` of a run that checks an earlier one, if the data that it found is not
    /// for this drive to answer for.
    pub(super) fn excuse_foreign_data(&self, result: &mut JobResult, part: &PartContext) {
        let Some(verified) = &part.header.verified_run else { return };
        let Some(verification) = &result.measurement.verification else { return };
        let cause = if self.ledger.unknown_run_bytes() > 0 {
            WRITTEN_BY_UNKNOWN_RUN
        } else if let JobEnd::Stopped(halt) = &result.end
            && verification.flawed_bytes() > 0
        {
            result.end = JobEnd::Stopped(halt.after_wrong_data_in_check());
            result.measurement.verification = None;
            return;
        } else if result.end != JobEnd::Done || verification.intact_bytes > 0 {
            return;
        } else if self.is_on_other_drives {
            "the drive has another identity than the one that was written, and none of its data"
        } else if verification.flawed_bytes() == 0 {
            "the drive has none of that run's last writes, which the run had not made safe"
        } else {
            return;
        };
        result.measurement.verification = None;
        result.end = JobEnd::Stopped(cannot_verify(verified, &self.runner.progress.drive, cause));
    }

    /// Keeps the records that must be durable before the step that the bay has begun: that this run
    /// has written to the drives, and that a verifiable run holds them.
    pub(super) fn record_use(&mut self, part: &PartContext) -> Result<(), Halt> {
        let header = part.header;
        let mut may_write = false;
        let mut leaves_data = self.ledger.has_data_to_check();
        for (_, task) in self.runner.progress.current() {
            may_write |= task.changes_data();
            if let TaskAction::Hook(name) = &task.action {
                may_write |=
                    part.config.hook(name).is_ok_and(|hook| hook.effect == HookEffect::Uses);
            }
            leaves_data |= task.changes_data() && task.needs_ledger;
            leaves_data &= !task.is_purge;
        }

        let failed = |why| host_failure("keep a record of what the drive holds", why);
        if may_write && !self.is_listed_as_writer {
            let mark = self.ledger.data_mark(self.runner.progress.tasks.len());
            for writers in self.claims().into_iter().flat_map(Claim::writers) {
                writers.add(header, self.ledger.head(), mark).map_err(failed)?;
            }
            self.is_listed_as_writer = true;
        }
        if leaves_data && header.target.is_verifiable && header.keeps_ledgers {
            for records in self.claims().into_iter().filter_map(Claim::records) {
                records.hold(header.id, header.key).map_err(failed)?;
            }
        }
        Ok(())
    }

    /// Makes the attempt's writes safe, and completes the ledger's durable form. A run that has
    /// verified an earlier one ends that run's hold on the drives.
    pub(super) fn end_attempt(&mut self, part: &PartContext) {
        let progress = &self.runner.progress;
        if let Some(verified) = &part.header.verified_run
            && progress.is_passing()
            && checks_everything(&progress.tasks[0])
        {
            for records in self.claims().into_iter().filter_map(Claim::records) {
                if let Err(why) = records.end_hold(verified.key) {
                    tracing::warn!(why, "the drive is verified, but its hold could not be ended");
                }
            }
        }
        if !self.ledger.is_published() {
            return;
        }

        // A drive that has failed may be hung, or gone.
        let has_failed =
            progress.halt.as_ref().is_some_and(|halt| halt.outcome == Outcome::DriveFailed);
        if !has_failed && self.claims().iter().all(|claim| claim.is_open()) {
            // Writes that a failed flush leaves unsafe are simply not held against the drive.
            if self.ledger.needs_flush() && self.flush().is_ok() {
                self.ledger.flush();
            }
            let write_mark = guard::write_mark(&self.claims());
            self.ledger.change_head(|head| head.write_mark = write_mark);
        }
        self.publish(Occasion::End(SystemTime::now()), part);
    }

    pub(super) fn publish(&mut self, occasion: Occasion, part: &PartContext) {
        if let Some(update) = self.ledger.take_update(occasion) {
            (part.emit)(Event::LedgerUpdated(Box::new(update)));
        }
    }

    fn flush(&self) -> Result<(), String> {
        for claim in self.claims() {
            if let Claim::Writable(claim) = claim {
                claim.flush()?;
            }
        }
        Ok(())
    }

    /// Makes the drives write, and recognise, the data that the ledger describes.
    fn use_ledgers_nonce(&mut self) {
        for (member, drive) in self.runner.drives.all_mut().iter_mut().enumerate() {
            drive.control.pattern = Pattern::for_member(self.ledger.head().nonce, member);
        }
    }

    fn claims(&self) -> Vec<&Claim> {
        self.runner.drives.all().iter().map(|drive| &drive.control.claim).collect()
    }
}

/// Returns whether `task` reads all of its drive's data, which a user's `--set` may prevent.
fn checks_everything(task: &Task) -> bool {
    task.load().is_some_and(|load| {
        load.range == (0..task.capacity_bytes) && load.duration.is_none() && load.bytes.is_none()
    })
}
