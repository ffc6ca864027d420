//! Implements [`DriveControl`] for a real drive or a file that has passed the safety checks and is
//! open for one run. The [`Claim`] is the handle on such a drive. Of its three kinds, only a
//! [`WriteClaim`] implements [`WriteControl`].

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::Halt;
use ssdrig_model::health::Health;
use ssdrig_model::self_test::{SelfTest, SelfTestLength};

use crate::config::{CommandTemplate, HookEffect};
use crate::guard::{Claim, Quarantine, WriteClaim};
use crate::hardware::sysfs::{BlockDevice, Bus};
use crate::hardware::{DriveControls, EraseProgress, SelfTestLog, WriteCounters};
use crate::pattern::Pattern;
use crate::runner::control::{
    DriveControl, EraseCommand, EraseRoute, HealthPoller, SelfTestCommands, SelfTestRoute,
    WriteControl, no_write_control,
};
use crate::timeout;

/// A claimed drive, for as long as the run is using it.
#[derive(Debug)]
pub(in crate::runner) struct RealDrive {
    pub(super) claim: Claim,
    /// The generator of the data that this run writes to the drive.
    pub(super) pattern: Pattern,
    /// When the run started on this drive. The drives that run with it on this host count their
    /// times from the same instant.
    pub(super) epoch: Instant,
}

impl RealDrive {
    /// The caller must set the drive's `pattern` before its first I/O.
    pub(super) fn new(claim: Claim, epoch: Instant) -> Self {
        Self { claim, pattern: Pattern::with_nonce(0), epoch }
    }

    /// Returns the drive's block device. A file has none, and nor has a drive that has been closed
    /// for a hook (an external program).
    pub(super) fn block(&self) -> Option<BlockDevice> {
        self.claim.block_device()
    }

    /// Returns a function that reads the drive's counts of its writes, if the drive may have them.
    pub(super) fn write_counter_reader(
        &self,
    ) -> Option<impl Fn() -> Result<Option<WriteCounters>, String> + Send> {
        let Claim::Writable(claim) = &self.claim else { return None };
        if self.block()?.bus() != Some(Bus::Nvme) {
            return None;
        }
        Some(|| {
            send_command(claim, |controls| controls.queries().write_counters())
                .map_err(|why| format!("the drive's counters could not be read: {why}"))
        })
    }
}

impl DriveControl for RealDrive {
    fn name(&self) -> &str {
        self.claim.name()
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn write_control(&self) -> Result<&dyn WriteControl, Halt> {
        match &self.claim {
            Claim::Writable(claim) => Ok(claim),
            Claim::Scratch(_) | Claim::ReadOnly(_) => Err(no_write_control(self.name())),
        }
    }

    fn write_control_mut(&mut self) -> Result<&mut dyn WriteControl, Halt> {
        match &mut self.claim {
            Claim::Writable(claim) => Ok(claim),
            other @ (Claim::Scratch(_) | Claim::ReadOnly(_)) => Err(no_write_control(other.name())),
        }
    }

    fn health(&self) -> Health {
        self.claim.health_reader()()
    }

    fn health_after_step(&self) -> Option<Health> {
        match &self.claim {
            // The open descriptor is used, because finding the drive again would take longer.
            Claim::Writable(claim) => {
                send_command(claim, |controls| controls.queries().health()).ok()
            }
            Claim::Scratch(_) | Claim::ReadOnly(_) => Some(self.health()),
        }
    }

    fn health_poller(&self) -> Option<HealthPoller> {
        Some(self.claim.health_reader())
    }

    fn confirm_identity(&self) -> Result<(), String> {
        self.claim.confirm_identity()
    }

    fn confirm_writable(&self) -> Result<(), String> {
        self.claim.confirm_writable()
    }

    fn is_unenrolled(&self) -> bool {
        self.claim.is_unenrolled()
    }

    fn forget_overwritten_signatures(&mut self) {
        if let Claim::Writable(claim) = &mut self.claim {
            claim.forget_lost_signatures();
        }
    }

    fn can_be_quarantined(&self) -> bool {
        self.claim.records().is_some()
    }

    fn set_quarantine(&self, quarantine: Option<Quarantine>) -> Result<(), String> {
        self.claim.records().ok_or("it is not enrolled")?.set_quarantine(quarantine)
    }

    fn has_unfinished_erase(&self) -> bool {
        self.claim.records().is_some_and(|records| records.has_unfinished_erase())
    }
}

impl WriteControl for WriteClaim {
    fn prepare_erase(
        &self,
        method: EraseMethod,
        timeout: Option<Duration>,
    ) -> Result<EraseRoute, String> {
        let controls = self.controls().expect("a drive is open during a step").clone();
        let mut erase = send_command(self, move |controls| controls.prepare_erase(method))?;
        if let Some(timeout) = timeout {
            erase.deadline = timeout;
        }

        let progress = Arc::new(EraseProgress::default());
        let reported_progress = Arc::clone(&progress);
        let lock = Arc::clone(&self.lock);
        Ok(EraseRoute::Command(EraseCommand {
            deadline: erase.deadline,
            advice_if_unfinished: erase.interruption_warning(),
            perform: Box::new(move || {
                // The drive stays locked until the erase ends, even if the run gives up on it.
                let _lock = lock;
                erase.perform(&controls, &progress)
            }),
            share_done: Box::new(move |elapsed| erase.share_done(&reported_progress, elapsed)),
        }))
    }

    fn prepare_self_test(&self, _: &SelfTest) -> SelfTestRoute<'_> {
        SelfTestRoute::Commands(self)
    }

    fn write_cache(&self) -> Option<bool> {
        send_command(self, |controls| Ok(controls.queries().is_write_cache_on())).ok().flatten()
    }

    fn set_write_cache(&self, on: bool) -> Result<(), String> {
        send_command(self, move |controls| controls.set_write_cache(on))
    }

    fn original_write_cache(&self) -> Result<Option<bool>, String> {
        self.records.original_write_cache()
    }

    fn record_original_write_cache(&self, was_on: Option<bool>) -> Result<(), String> {
        self.records.set_original_write_cache(was_on)
    }

    fn command(&self, template: &CommandTemplate, host: &str) -> Result<Command, String> {
        template.command(&self.enrolment().drive(host), self.path())
    }

    fn close(&mut self) {
        self.close_for_hook();
    }

    fn reopen(&mut self, effect: HookEffect) -> Result<(), Halt> {
        self.reopen_after_hook(effect)
    }

    fn is_used_by_another(&self) -> bool {
        WriteClaim::is_used_by_another(self)
    }

    fn refuse_new_signatures(&self) -> Result<(), Halt> {
        WriteClaim::refuse_new_signatures(self)
    }
}

impl SelfTestCommands for WriteClaim {
    fn read_log(&self) -> Result<SelfTestLog, String> {
        send_command(self, |controls| controls.queries().self_test_log())
    }

    fn start(&self, length: SelfTestLength) -> Result<(), String> {
        send_command(self, move |controls| controls.start_self_test(length))
    }

    fn abort(&self) -> Result<(), String> {
        send_command(self, DriveControls::abort_self_test)
    }
}

/// Sends the drive a command from another thread, and gives up if the drive hangs.
fn send_command<T: Send + 'static>(
    claim: &WriteClaim,
    command: impl FnOnce(&DriveControls) -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let controls = claim.controls().ok_or("it is gone")?.clone();
    timeout::run_drive_command(move || command(&controls))
}
