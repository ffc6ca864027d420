//! A simulated drive with the features and faults that the simulator lacks: a write cache, an
//! erase command, records, and health that can worsen. It logs each call that changes anything.

use std::cell::{Cell, RefCell};
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::health::Health;
use ssdrig_model::self_test::SelfTest;

use crate::config::{CommandTemplate, HookEffect};
use crate::guard::Quarantine;
use crate::hardware::EraseError;
use crate::runner::control::{
    DriveControl, EraseCommand, EraseRoute, HealthPoller, SelfTestRoute, WriteControl,
};
use crate::runner::simulated::SimulatedDrive;

/// A change that the runner made to a drive, or to its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DriveCall {
    RecordWriteCache(Option<bool>),
    SetWriteCache(bool),
    Erase(EraseMethod),
    Quarantine { erasing: bool },
    LiftQuarantine,
    Close,
    Reopen,
}

/// The calls that one drive has had, in order. An erase adds to the log from its own thread.
pub(super) type CallLog = Arc<Mutex<Vec<DriveCall>>>;

/// The ways in which a [`FaultyDrive`] differs from a healthy one.
#[derive(Debug, Clone, Default)]
pub(super) struct InjectedFaults {
    /// What the drive answers to each erase in turn. Once these run out, the simulator erases it.
    pub erase_results: Vec<Result<(), EraseError>>,
    /// Whether the drive refuses to turn its write cache off.
    pub write_cache_is_stuck: bool,
    /// Whether an earlier run turned the write cache off, and was killed before restoring it.
    pub write_cache_was_left_off: bool,
    /// Whether the drive cannot record a quarantine.
    pub records_are_unwritable: bool,
    /// Whether the drive has one more media error at each reading of its health.
    pub gains_media_errors: bool,
    /// Whether the drive says that it is failing when it is polled, and at no other time.
    pub fails_when_polled: bool,
    /// Whether the drive's count of throttling grows in its first step.
    pub throttles_in_first_step: bool,
    /// The number of steps after which another drive takes this one's place.
    pub swapped_after_steps: Option<u32>,
    /// Whether a new signature is on the drive when it comes back from a power cycle.
    pub gains_a_signature: bool,
    /// Whether the drive never comes back from a power cycle.
    pub stays_away: bool,
    /// Whether the host mounts the drive as soon as it comes back from a power cycle.
    pub is_mounted_on_return: bool,
}

pub(super) struct FaultyDrive {
    inner: SimulatedDrive,
    faults: InjectedFaults,
    log: CallLog,
    is_write_cache_on: Cell<bool>,
    original_write_cache: Cell<Option<bool>>,
    quarantine: RefCell<Option<Quarantine>>,
    erase_count: Cell<usize>,
    health_reading_count: Cell<u64>,
    step_count: Cell<u32>,
    /// The channel on which the poller says that it has been called.
    polled_sender: mpsc::Sender<()>,
    polled: mpsc::Receiver<()>,
}

impl FaultyDrive {
    pub fn new(inner: SimulatedDrive, faults: InjectedFaults, log: CallLog) -> Self {
        let (polled_sender, polled) = mpsc::channel();
        let was_left_off = faults.write_cache_was_left_off;
        Self {
            inner,
            faults,
            log,
            is_write_cache_on: Cell::new(!was_left_off),
            original_write_cache: Cell::new(if was_left_off { Some(true) } else { None }),
            quarantine: RefCell::new(None),
            erase_count: Cell::new(0),
            health_reading_count: Cell::new(0),
            step_count: Cell::new(0),
            polled_sender,
            polled,
        }
    }

    fn log(&self, call: DriveCall) {
        self.log.lock().unwrap().push(call);
    }
}

impl DriveControl for FaultyDrive {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn now(&self) -> Duration {
        self.inner.now()
    }

    fn write_control(&self) -> Result<&dyn WriteControl, Halt> {
        Ok(self)
    }

    fn write_control_mut(&mut self) -> Result<&mut dyn WriteControl, Halt> {
        Ok(self)
    }

    fn health(&self) -> Health {
        let earlier_readings =
            self.health_reading_count.replace(self.health_reading_count.get() + 1);
        let mut health = Health { throttle_count: Some(0), ..self.inner.health() };
        if self.faults.gains_media_errors {
            health.media_errors = Some(earlier_readings);
        }
        health
    }

    fn health_after_step(&self) -> Option<Health> {
        let throttle_count = u64::from(self.faults.throttles_in_first_step);
        Some(Health { throttle_count: Some(throttle_count), ..Health::default() })
    }

    fn health_poller(&self) -> Option<HealthPoller> {
        if !self.faults.fails_when_polled {
            return self.inner.health_poller();
        }
        let polled = self.polled_sender.clone();
        Some(Box::new(move || {
            let _ = polled.send(());
            Health { passed: Some(false), ..Health::default() }
        }))
    }

    fn confirm_identity(&self) -> Result<(), String> {
        // A simulated step takes almost no real time, so the step waits here for a poll.
        if self.faults.fails_when_polled {
            self.polled.recv_timeout(Duration::from_secs(60)).expect("the drive is polled");
        }

        let earlier_steps = self.step_count.replace(self.step_count.get() + 1);
        if self.faults.swapped_after_steps == Some(earlier_steps) {
            return Err("it is not the one that was enrolled".to_owned());
        }
        self.inner.confirm_identity()
    }

    fn confirm_writable(&self) -> Result<(), String> {
        self.inner.confirm_writable()
    }

    fn is_unenrolled(&self) -> bool {
        self.inner.is_unenrolled()
    }

    fn forget_overwritten_signatures(&mut self) {
        self.inner.forget_overwritten_signatures();
    }

    fn can_be_quarantined(&self) -> bool {
        true
    }

    fn set_quarantine(&self, quarantine: Option<Quarantine>) -> Result<(), String> {
        if self.faults.records_are_unwritable {
            return Err("the home is read-only".to_owned());
        }
        self.log(match &quarantine {
            Some(quarantine) => DriveCall::Quarantine { erasing: quarantine.erasing },
            None => DriveCall::LiftQuarantine,
        });
        self.quarantine.replace(quarantine);
        Ok(())
    }

    fn has_unfinished_erase(&self) -> bool {
        self.quarantine.borrow().as_ref().is_some_and(|quarantine| quarantine.erasing)
    }
}

impl WriteControl for FaultyDrive {
    fn prepare_erase(
        &self,
        method: EraseMethod,
        timeout: Option<Duration>,
    ) -> Result<EraseRoute, String> {
        let index = self.erase_count.replace(self.erase_count.get() + 1);
        let Some(result) = self.faults.erase_results.get(index).cloned() else {
            return self.inner.prepare_erase(method, timeout);
        };

        let log = Arc::clone(&self.log);
        Ok(EraseRoute::Command(EraseCommand {
            deadline: Duration::from_secs(60),
            advice_if_unfinished: "it may still be erasing".to_owned(),
            perform: Box::new(move || {
                log.lock().unwrap().push(DriveCall::Erase(method));
                result
            }),
            share_done: Box::new(|_elapsed| 0.0),
        }))
    }

    fn prepare_self_test(&self, test: &SelfTest) -> SelfTestRoute<'_> {
        self.inner.prepare_self_test(test)
    }

    fn write_cache(&self) -> Option<bool> {
        Some(self.is_write_cache_on.get())
    }

    fn set_write_cache(&self, on: bool) -> Result<(), String> {
        if self.faults.write_cache_is_stuck && !on {
            return Err("it ignored the command".to_owned());
        }
        self.log(DriveCall::SetWriteCache(on));
        self.is_write_cache_on.set(on);
        Ok(())
    }

    fn original_write_cache(&self) -> Result<Option<bool>, String> {
        Ok(self.original_write_cache.get())
    }

    fn record_original_write_cache(&self, was_on: Option<bool>) -> Result<(), String> {
        self.log(DriveCall::RecordWriteCache(was_on));
        self.original_write_cache.set(was_on);
        Ok(())
    }

    /// Every hook of these tests is a program that does nothing.
    fn command(&self, _: &CommandTemplate, _host: &str) -> Result<Command, String> {
        Ok(Command::new("true"))
    }

    fn close(&mut self) {
        self.log(DriveCall::Close);
    }

    fn reopen(&mut self, effect: HookEffect) -> Result<(), Halt> {
        self.log(DriveCall::Reopen);
        if self.faults.stays_away || self.faults.is_mounted_on_return {
            return Err(Halt::new(Outcome::Refused, "it cannot be opened"));
        }
        self.inner.reopen(effect)
    }

    fn is_used_by_another(&self) -> bool {
        self.faults.is_mounted_on_return
    }

    fn refuse_new_signatures(&self) -> Result<(), Halt> {
        if self.faults.gains_a_signature {
            return Err(Halt::new(Outcome::Refused, "it holds ext4"));
        }
        self.inner.refuse_new_signatures()
    }
}
