//! Runs a step that ends by cutting the power of a real bay (one drive or striped volume of a run),
//! with I/O in flight. A *hook* is the external program that cycles the power.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use ssdrig_model::event::{Event, Halt, Outcome};
use ssdrig_model::measurement::PowerCutResult;
use ssdrig_model::note::Note;

use super::{RealBay, workers};
use crate::engine::{JobEnd, PowerCut};
use crate::hardware::sysfs::Bus;
use crate::ledger::Ledger;
use crate::program;
use crate::runner::PartContext;
use crate::runner::barrier::BarrierTicket;
use crate::runner::bay::{GroupSync, StepContext, StreamResult};
use crate::runner::control::DriveControl;
use crate::runner::hook::hook_command;

/// How often the hooks' thread looks whether the cut has begun.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// How often the workers' counts are saved during a cut, for as long as they change.
const SAVE_INTERVAL: Duration = Duration::from_millis(100);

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

        let SharedOutlet { has_cut_begun, hooks_ended } = outlet;
        let cut = PowerCut::new(planned.after, has_cut_begun);
        let has_io_ended = AtomicBool::new(false);
        let Self { runner, ledger, .. } = self;
        let (streams, (hook_outcome, hooks_ended_at)) = std::thread::scope(|scope| {
            // The saving ends when this closure drops the sender.
            let (_keep_saving, stop_saving) = mpsc::channel();
            scope.spawn(|| save_counts_during_cut(ledger, &cut, stop_saving, part));
            let hooks = scope.spawn(|| {
                let outcome = run_hooks(name, commands, &cut, &has_io_ended, part);
                // The power may yet be cut by the hook of another bay, so the I/O goes on until then.
                hooks_ended.wait();
                cut.end_hook();
                (outcome, Instant::now())
            });
            let streams = workers::run_io(runner, ledger, sync, Some(&cut), &[], part);
            has_io_ended.store(true, SeqCst);
            // Linux gives a drive that comes back a new name for as long as its old one is open.
            if cut.has_begun() {
                runner.close_working_drives();
            }
            (streams, hooks.join().expect("no hook's thread panics"))
        });

        if !cut.has_begun() {
            let mut streams = streams?;
            runner.conclude_power_cut(ledger, &mut streams, None);
            return Ok(streams);
        }

        // The bay's own I/O may have ended before another bay began the cut.
        runner.close_working_drives();
        let reopened = runner.reopen_after_power_cut(name, hook_outcome, part);
        let came_back = reopened.is_ok();
        let back_after = if came_back { Some(hooks_ended_at.elapsed()) } else { None };
        let testimony =
            if came_back { self.testimony(&shutdowns_before) } else { Testimony::Unknown };
        let missed_because = why_missed(&cut, testimony);

        let Self { runner, ledger, .. } = self;
        let mut streams = streams.inspect_err(|_| ledger.end_step_with_power_cut())?;
        if let Err(error) = reopened {
            for StreamResult { result, .. } in &mut streams {
                if explains_better(&error.end, &result.end) {
                    result.end = error.end.clone();
                    result.failed_members = vec![error.member];
                }
            }
        }
        let outcome = PowerCutResult { happened: missed_because.is_none(), came_back, back_after };
        runner.conclude_power_cut(ledger, &mut streams, Some(outcome));
        if let Some(cause) = missed_because {
            runner.record_missed_power_cut(&mut streams, cause);
        }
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

/// Returns why `cut` does not count as a loss of power with I/O in flight, if it does not.
fn why_missed(cut: &PowerCut, testimony: Testimony) -> Option<&'static str> {
    let has_noticed = cut.was_seen() || cut.had_outage();
    match testimony {
        // A hook that detaches the drive makes I/Os fail, and yet shuts the drive down in good order.
        Testimony::KeptPower if has_noticed => Some(
            "the drive's count of unsafe shutdowns did not rise, so the hook only detached it or \
             shut it down in good order",
        ),
        Testimony::LostPower if cut.has_stalled() => None,
        _ if has_noticed => None,
        _ => Some("the hook ended, and the drive had neither failed an I/O nor fallen silent"),
    }
}

/// Returns whether `not_reopened`, which says why a drive was not opened again, should replace the
/// `end` of a stream's I/O.
fn explains_better(not_reopened: &JobEnd, end: &JobEnd) -> bool {
    let JobEnd::DriveFailed(cause) = end else { return true };
    // A hook that failed or was stopped may have left the power off, and the I/Os with no answer.
    cause.code == Note::DID_NOT_COME_BACK && matches!(not_reopened, JobEnd::Stopped(_))
}

/// Keeps the ledger's durable form up to date once `cut` has begun. A drive that ignores flushes
/// loses its newest writes, so they must be on record if ssdrig crashes before the step ends.
fn save_counts_during_cut(ledger: &Ledger, cut: &PowerCut, stop: Receiver<()>, part: &PartContext) {
    let mut saved = None;
    let mut is_over = false;
    while !is_over {
        is_over = stop.recv_timeout(SAVE_INTERVAL) != Err(RecvTimeoutError::Timeout);
        if cut.has_begun()
            && let Some(update) = ledger.running_counts(cut.after)
            && saved.as_ref() != Some(&update)
        {
            (part.emit)(Event::LedgerUpdated(Box::new(update.clone())));
            saved = Some(update);
        }
    }
}

/// Runs all the `commands` of the hook called `name` at once, as soon as `cut` begins. Runs none if
/// the step's I/O ends before that.
fn run_hooks(
    name: &str,
    commands: Vec<Command>,
    cut: &PowerCut,
    has_io_ended: &AtomicBool,
    part: &PartContext,
) -> Result<(), String> {
    while !cut.has_begun() && !has_io_ended.load(SeqCst) {
        std::thread::sleep(POLL_INTERVAL);
    }
    if !cut.has_begun() {
        return Ok(());
    }

    let timeout = part.config.hook(name).expect("the preflight checks found the hook").timeout;
    let run = |command| program::run(command, timeout, || part.stop.requested().is_none());
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for command in commands {
            threads.push(scope.spawn(move || run(command)));
        }
        for thread in threads {
            thread.join().expect("no hook's thread panics")?.require_success()?;
        }
        Ok(())
    })
}
