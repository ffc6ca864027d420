//! Implements [`DriveControl`] for a real drive, or an enrolled file, that has passed the safety
//! checks and is open for one run's exclusive use. The [`Claim`] is the handle on such a drive.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::Halt;
use ssdrig_model::health::Health;

use crate::config::{CommandTemplate, HookEffect};
use crate::guard::{Claim, Quarantine};
use crate::hardware::sysfs::BlockDevice;
use crate::hardware::{DriveControls, EraseProgress};
use crate::pattern::Pattern;
use crate::runner::control::{DriveControl, EraseCommand, EraseRoute, HealthPoller};
use crate::runner::host_failure;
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
    host: String,
}

impl RealDrive {
    pub(super) fn new(claim: Claim, host: &str, epoch: Instant) -> Result<Self, Halt> {
        let pattern = Pattern::random().map_err(|error| host_failure("make test data", error))?;
        Ok(Self { claim, pattern, epoch, host: host.to_owned() })
    }

    /// Returns the drive's block device. A file has none, and nor has a drive that has been closed
    /// for a hook (an external program).
    pub(super) fn block(&self) -> Option<BlockDevice> {
        self.claim.block_device()
    }

    /// Sends the drive a command from another thread, and gives up if the drive hangs.
    fn send_command<T: Send + 'static>(
        &self,
        command: impl FnOnce(&DriveControls) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let controls = self.claim.controls().ok_or("it is gone")?.clone();
        timeout::run_drive_command(move || command(&controls))
    }
}

impl DriveControl for RealDrive {
    fn name(&self) -> &str {
        &self.claim.enrolment().name
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn prepare_erase(
        &self,
        method: EraseMethod,
        timeout: Option<Duration>,
    ) -> Result<EraseRoute, String> {
        let controls = self.claim.controls().expect("a drive is open during a step").clone();
        let mut erase = self.send_command(move |controls| controls.prepare_erase(method))?;
        if let Some(timeout) = timeout {
            erase.deadline = timeout;
        }

        let progress = Arc::new(EraseProgress::default());
        let reported_progress = Arc::clone(&progress);
        let lock = Arc::clone(&self.claim.lock);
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

    fn health(&self) -> Health {
        self.claim.enrolment().health()
    }

    fn health_after_step(&self) -> Option<Health> {
        self.send_command(DriveControls::health).ok()
    }

    fn health_poller(&self) -> Option<HealthPoller> {
        // `Enrolment::health` opens the drive for itself, so the poller does not borrow the claim.
        let enrolment = self.claim.enrolment().clone();
        Some(Box::new(move || enrolment.health()))
    }

    fn write_cache(&self) -> Option<bool> {
        self.send_command(|controls| Ok(controls.is_write_cache_on())).ok().flatten()
    }

    fn set_write_cache(&self, on: bool) -> Result<(), String> {
        self.send_command(move |controls| controls.set_write_cache(on))
    }

    fn command(&self, template: &CommandTemplate) -> Result<Command, String> {
        template.command(&self.claim.enrolment().drive(&self.host), self.claim.path())
    }

    fn close(&mut self) {
        self.claim.close_for_hook();
    }

    fn reopen(&mut self, effect: HookEffect) -> Result<(), Halt> {
        self.claim.reopen_after_hook(effect)
    }

    fn is_used_by_another(&self) -> bool {
        self.claim.is_used_by_another()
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

    fn refuse_new_signatures(&self) -> Result<(), Halt> {
        self.claim.refuse_new_signatures()
    }

    fn forget_overwritten_signatures(&mut self) {
        self.claim.forget_lost_signatures();
    }

    fn can_be_quarantined(&self) -> bool {
        true
    }

    fn set_quarantine(&self, quarantine: Option<Quarantine>) -> Result<(), String> {
        self.claim.records.set_quarantine(quarantine)
    }

    fn has_unfinished_erase(&self) -> bool {
        self.claim.records.has_unfinished_erase()
    }

    fn original_write_cache(&self) -> Result<Option<bool>, String> {
        self.claim.records.original_write_cache()
    }

    fn record_original_write_cache(&self, was_on: Option<bool>) -> Result<(), String> {
        self.claim.records.set_original_write_cache(was_on)
    }
}
