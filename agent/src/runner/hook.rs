//! Runs a hook for a drive. A *hook* is an external program that the operator has declared, and
//! that a plan runs as a step. If the hook uses the drive or cycles its power, the drive is closed
//! first and opened again afterwards.

use std::process::Command;
use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::{Measurement, Score};
use ssdrig_model::note::Note;

use super::PartContext;
use super::bay::{BayRunner, StepContext, save_ledger_before_change};
use super::control::{DriveControl, WriteControl};
use super::timer::StepTimer;
use super::volume::MemberError;
use crate::config::{Hook, HookEffect};
use crate::engine::JobEnd;
use crate::ledger::{Ledger, StepEnd};
use crate::pause::Stopwatch;
use crate::program::{self, ProgramOutput};

/// How long the runner waits between two tries at opening the drive again.
const REOPEN_INTERVAL: Duration = Duration::from_millis(200);

/// How long the drive may stay busy after its hook has ended, as it does during an unmount.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// One run of a hook, for one drive of a bay. A bay is one drive or striped volume of a run.
struct HookCall<'a, D: DriveControl> {
    name: &'a str,
    hook: &'a Hook,
    bay: &'a mut BayRunner<D>,
    /// The index of the drive among the bay's drives.
    member: usize,
    /// The timer of the hook's own step. A hook that cuts the power during I/O has none.
    timer: Option<&'a mut StepTimer>,
    part: &'a PartContext<'a>,
}

impl<D: DriveControl> BayRunner<D> {
    /// Runs the hook called `name`, once for each working drive.
    pub(super) fn run_hook(
        &mut self,
        name: &str,
        ledger: &mut Ledger,
        timer: &mut StepTimer,
        context: StepContext,
    ) -> Result<Measurement, MemberError> {
        let part = context.part;
        let hook = part.config.hook(name).expect("the preflight checks found the hook");

        // The guard is declared outside the `match`, so that health polling stays paused until
        // every drive is back.
        let _polling_paused;
        ledger.end_step(StepEnd::default());
        match hook.effect {
            HookEffect::None => {}
            // The hook uses the drive itself, and so may write anything to it.
            HookEffect::Uses => {
                ledger.forget();
                self.progress.forget_drive_contents();
            }
            HookEffect::PowerCycle => {
                _polling_paused = context.health.pause_polling();
                ledger.cut_power();
            }
        }

        save_ledger_before_change(ledger, part)?;

        // The preflight checks allow a score (a number that the hook prints) only if the bay has
        // one drive, so the loop never overwrites a score.
        let mut score = None;
        for member in 0..self.drives.working().len() {
            let call = HookCall { name, hook, bay: self, member, timer: Some(timer), part };
            score = call.run().map_err(|end| MemberError { end, member })?;
        }
        Ok(Measurement { score, ..Measurement::default() })
    }

    /// Closes each working drive, whose power is being cut.
    pub(super) fn close_working_drives(&mut self) {
        for drive in self.drives.working_mut() {
            if let Ok(control) = drive.control.write_control_mut() {
                control.close();
            }
        }
    }

    /// Gets each working drive back, after the hook called `name` has cut the power during I/O.
    /// `outcome` says whether the hook's program succeeded.
    pub(super) fn reopen_after_power_cut(
        &mut self,
        name: &str,
        outcome: Result<(), String>,
        part: &PartContext,
    ) -> Result<(), MemberError> {
        let hook = part.config.hook(name).expect("the preflight checks found the hook");
        for member in 0..self.drives.working().len() {
            let mut call = HookCall { name, hook, bay: self, member, timer: None, part };
            call.get_drive_back(outcome.clone()).map_err(|end| MemberError { end, member })?;
        }
        Ok(())
    }
}

/// Builds the command line that runs the hook called `name`, for one `drive` of `host`.
pub(super) fn hook_command(
    name: &str,
    drive: &dyn WriteControl,
    host: &str,
    part: &PartContext,
) -> Result<Command, String> {
    let mut command = drive.command(&part.config.hook(name)?.command, host)?;
    command.env("SSDRIG_RUN", part.header.id.to_string());
    program::kill_when_this_thread_dies(&mut command);
    Ok(command)
}

impl<D: DriveControl> HookCall<'_, D> {
    /// Runs the hook's program and gets the drive back. Returns the hook's score, if it has one.
    fn run(mut self) -> Result<Option<Score>, JobEnd> {
        let hook = self.hook;
        let command =
            hook_command(self.name, self.drive()?, &self.bay.progress.drive.host, self.part);
        let command = command.map_err(|why| self.failed(&why))?;

        if hook.effect != HookEffect::None {
            self.drive_mut().map_err(JobEnd::Stopped)?.close();
        }
        let output = program::run(command, hook.timeout, || self.keep_waiting());
        let output = self.get_drive_back(output.and_then(ProgramOutput::require_success))?;

        let Some(unit) = &hook.score else { return Ok(None) };
        let (_, printed) = output.last_line_as_number().map_err(|why| self.failed(&why))?;
        Ok(Some(Score { printed, unit: unit.clone() }))
    }

    /// Opens the drive again, after the hook's program has ended with this `output`.
    fn get_drive_back<T>(&mut self, output: Result<T, String>) -> Result<T, JobEnd> {
        let hook = self.hook;
        // After a power cycle that worked, the drive has `io_timeout` in which to come back.
        let reopen_timeout = if hook.effect == HookEffect::Uses || output.is_err() {
            BUSY_TIMEOUT
        } else {
            self.part.config.io_timeout
        };
        let reopened = self.reopen_drive(reopen_timeout);

        // A request to stop kills the hook and cuts the wait short, so it explains either error.
        if let Some(halt) = self.bay.stop_reason(self.part.stop)
            && (output.is_err() || reopened.is_err())
        {
            return Err(JobEnd::Stopped(halt));
        }
        let output = output.map_err(|why| self.failed(&why))?;
        reopened.map_err(|why| self.blame_for_not_reopening(&why))?;

        // While the drive was away, anything could have been put on it, so it is checked for a new
        // file system, volume or partition table.
        if hook.effect == HookEffect::PowerCycle {
            self.drive()?.refuse_new_signatures().map_err(JobEnd::Stopped)?;
        }
        Ok(output)
    }

    /// Tries to open the drive again until that works, `timeout` passes, or the run must stop.
    fn reopen_drive(&mut self, timeout: Duration) -> Result<(), Halt> {
        let effect = self.hook.effect;
        if effect == HookEffect::None {
            return Ok(());
        }

        let stopwatch = Stopwatch::start();
        loop {
            let reopened = self.drive_mut()?.reopen(effect);
            if reopened.is_ok() || stopwatch.elapsed() >= timeout || !self.keep_waiting() {
                return reopened;
            }
            std::thread::sleep(REOPEN_INTERVAL);
        }
    }

    /// Decides whether the hook or the drive is at fault when the drive cannot be opened again.
    fn blame_for_not_reopening(&self, why: &Halt) -> JobEnd {
        if self.hook.effect == HookEffect::Uses {
            return self.failed(&format!("did not give the drive back: {why}"));
        }
        // The drive came back, and the host mounted it or gave it to something else.
        if self.drive().is_ok_and(|drive| drive.is_used_by_another()) {
            return self.failed(&format!("left the drive in use: {why}"));
        }
        if self.timer.is_none() {
            return JobEnd::DriveFailed(Note::not_back(&why.reason));
        }
        let cause = format!("it did not come back after hook `{}`: {why}", self.name);
        JobEnd::DriveFailed(Note::drive_lost(&cause))
    }

    /// Emits any samples that are due, and returns whether the run may go on.
    fn keep_waiting(&mut self) -> bool {
        if let Some(timer) = &mut self.timer {
            timer.tick(self.bay.drives.now(), 0.0, &self.bay.progress, self.part.emit);
        }
        self.bay.stop_reason(self.part.stop).is_none()
    }

    /// Returns how a step ends when its hook has failed. The test equipment is at fault, and not
    /// the drive.
    fn failed(&self, why: &str) -> JobEnd {
        JobEnd::Stopped(Halt::new(Outcome::RigFailed, format!("hook `{}` {why}", self.name)))
    }

    fn drive(&self) -> Result<&dyn WriteControl, JobEnd> {
        self.bay.drives.working()[self.member].control.write_control().map_err(JobEnd::Stopped)
    }

    fn drive_mut(&mut self) -> Result<&mut dyn WriteControl, Halt> {
        self.bay.drives.working_mut()[self.member].control.write_control_mut()
    }
}
