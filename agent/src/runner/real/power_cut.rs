//! Runs a step that ends by cutting the power of a real bay (one drive or striped volume of a run),
//! with I/O in flight. A *hook* is the external program that cycles the power.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::PowerCutResult;

use super::{RealBay, workers};
use crate::engine::{JobEnd, PowerCut};
use crate::hardware::sysfs::Bus;
use crate::program::{self, ProgramOutput};
use crate::runner::PartContext;
use crate::runner::barrier::BarrierTicket;
use crate::runner::bay::{GroupSync, StepContext, StreamResult};
use crate::runner::control::DriveControl;
use crate::runner::hook::hook_command;

/// How often a hook's thread looks whether the cut has begun.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What the bays of one part share in a step that cuts their power. They may share an outlet, so
/// one bay's hook may cut the power of all.
#[derive(Clone)]
pub(super) struct SharedOutlet {
    has_cut_begun: Arc<AtomicBool>,
    /// The barrier that opens when the hooks of all the bays have ended.
    hooks_ended: BarrierTicket,
}

impl SharedOutlet {
    pub fn new() -> Self {
        Self { has_cut_begun: Arc::default(), hooks_ended: BarrierTicket::new() }
    }
}

/// What a bay's drives say of their power, by their counts of unsafe shutdowns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Testimony {
    LostPower,
    KeptPower,
    Unknown,
}

impl RealBay {
    /// Runs the I/O of the bay's current step, cuts the power as that step asks, and gets the drives
    /// back. Returns the result of each stream.
    pub(super) fn run_io_until_power_cut(
        &mut self,
        sync: GroupSync,
        outlet: SharedOutlet,
        context: StepContext,
    ) -> Result<Vec<StreamResult>, Halt> {
        let part = context.part;
        let planned = self.runner.progress.power_cut().expect("the step cuts the power").clone();
        let name = planned.hook.as_deref().expect("the preflight checks found the hook");
        let commands = self.hook_commands(name, part)?;
        let _polling_paused = context.health.pause_polling();
        let shutdowns_before = self.unsafe_shutdowns();

        let cut = PowerCut::new(planned.after, outlet.has_cut_begun);
        let has_io_ended = AtomicBool::new(false);
        let Self { runner, ledger, .. } = self;
        let (streams, outputs) = std::thread::scope(|scope| {
            let (cut, has_io_ended) = (&cut, &has_io_ended);
            let mut hooks = Vec::new();
            for command in commands {
                hooks.push(scope.spawn(move || run_hook(name, command, cut, has_io_ended, part)));
            }
            let streams = workers::run_io(runner, ledger, sync, Some(cut), &[], part);
            has_io_ended.store(true, SeqCst);
            // Linux gives a drive that comes back a new name for as long as its old one is open.
            if cut.has_begun() {
                runner.close_working_drives();
            }
            let outputs =
                hooks.into_iter().filter_map(|hook| hook.join().expect("no hook's thread panics"));
            (streams, outputs.collect::<Result<Vec<ProgramOutput>, String>>())
        });
        outlet.hooks_ended.wait();

        if !cut.has_begun() {
            let mut streams = streams?;
            runner.conclude_power_cut(ledger, &mut streams, None);
            return Ok(streams);
        }

        // The bay's own I/O may have ended before another bay began the cut.
        runner.close_working_drives();
        let hooks_ended_at = Instant::now();
        let reopened = runner.reopen_after_power_cut(name, outputs.map(|_| ()), part);
        let back_after = hooks_ended_at.elapsed();

        let mut outcome = PowerCutResult { happened: cut.was_seen(), ..PowerCutResult::default() };
        if reopened.is_ok() {
            outcome.came_back = true;
            outcome.back_after = Some(back_after);
            // If Linux sends the failed I/Os again, a cut shows only as a stall. And a hook that
            // only detaches the drive makes I/Os fail, and yet shuts the drive down in good order.
            match self.testimony(&shutdowns_before) {
                Testimony::LostPower => outcome.happened |= cut.has_stalled(),
                Testimony::KeptPower => outcome.happened = false,
                Testimony::Unknown => {}
            }
        }

        let Self { runner, ledger, .. } = self;
        let mut streams = streams.inspect_err(|_| ledger.end_step_with_power_cut())?;
        if let Err(error) = reopened {
            for StreamResult { result, .. } in &mut streams {
                if !matches!(result.end, JobEnd::DriveFailed(_)) {
                    result.end = error.end.clone();
                    result.failed_members = vec![error.member];
                }
            }
        }
        runner.conclude_power_cut(ledger, &mut streams, Some(outcome));
        Ok(streams)
    }

    /// Builds the command line of the hook called `name`, for each working drive.
    fn hook_commands(&self, name: &str, part: &PartContext) -> Result<Vec<Command>, Halt> {
        let mut commands = Vec::new();
        for drive in self.runner.drives.working() {
            let host = &self.runner.progress.drive.host;
            let command = hook_command(name, drive.control.write_control()?, host, part);
            commands
                .push(command.map_err(|why| {
                    Halt::new(Outcome::RigFailed, format!("hook `{name}` {why}"))
                })?);
        }
        Ok(commands)
    }

    fn unsafe_shutdowns(&self) -> Vec<Option<u64>> {
        let drives = self.runner.drives.working().iter();
        drives.map(|drive| drive.control.health().unsafe_shutdowns).collect()
    }

    /// Compares the drives' counts of unsafe shutdowns with those from `before` the cut.
    fn testimony(&self, before: &[Option<u64>]) -> Testimony {
        let mut testimony = Testimony::LostPower;
        let counts = before.iter().zip(self.unsafe_shutdowns());
        for (drive, (before, after)) in self.runner.drives.working().iter().zip(counts) {
            // Only NVMe defines the counter, and one that has never moved may not be implemented.
            let is_nvme = drive.control.block().is_some_and(|block| block.bus() == Some(Bus::Nvme));
            match (*before, after) {
                (Some(before), Some(after)) if after > before => {}
                (Some(1..), Some(_)) if is_nvme => return Testimony::KeptPower,
                _ => testimony = Testimony::Unknown,
            }
        }
        testimony
    }
}

/// Runs `command`, of the hook called `name`, as soon as `cut` begins. Returns `None` if the step's
/// I/O ends before that.
fn run_hook(
    name: &str,
    command: Command,
    cut: &PowerCut,
    has_io_ended: &AtomicBool,
    part: &PartContext,
) -> Option<Result<ProgramOutput, String>> {
    while !cut.has_begun() && !has_io_ended.load(SeqCst) {
        std::thread::sleep(POLL_INTERVAL);
    }
    if !cut.has_begun() {
        return None;
    }
    let hook = part.config.hook(name).expect("the preflight checks found the hook");
    let output = program::run(command, hook.timeout, || part.stop.requested().is_none());
    cut.end_hook();
    Some(output.and_then(ProgramOutput::require_success))
}
