//! Implements [`DriveControl`] for a simulated drive.
//!
//! Each run gets a new simulated drive, and nothing else can reach it. So the safety checks all
//! pass, and there is nothing to record for a later run.

use std::cell::RefCell;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::Halt;
use ssdrig_model::health::Health;
use ssdrig_model::self_test::{FailingAddress, SelfTest, SelfTestResult};
use ssdrig_sim_core::{Counters, Simulation};

use crate::config::{CommandTemplate, HookEffect};
use crate::device::SimulatedLane;
use crate::guard::Quarantine;
use crate::runner::control::{DriveControl, EraseRoute, HealthPoller, SelfTestRoute, WriteControl};
use crate::runner::self_test::timed_out;

/// One drive of a runner's simulation.
#[derive(Debug)]
pub(in crate::runner) struct SimulatedDrive {
    name: String,
    lane: SimulatedLane,
    /// The engine holds a mutable borrow of the simulation for as long as it runs a step. `now` and
    /// `health` borrow the simulation too, and would panic if called meanwhile.
    simulation: Rc<RefCell<Simulation>>,
}

impl SimulatedDrive {
    pub(super) fn new(
        name: String,
        lane: SimulatedLane,
        simulation: Rc<RefCell<Simulation>>,
    ) -> Self {
        Self { name, lane, simulation }
    }
}

/// Returns the health of a simulated drive that has these `counters`.
pub(super) fn health_from(counters: &Counters, has_flash: bool) -> Health {
    let mut health = Health {
        passed: Some(true),
        host_bytes_written: Some(counters.host_bytes_written),
        host_bytes_read: Some(counters.host_bytes_read),
        media_errors: Some(counters.media_errors),
        ..Health::default()
    };
    if has_flash {
        health.wear_ppm = Some(counters.wear_ppm);
        health.flash_and_host_writes =
            Some((counters.flash_bytes_written, counters.host_bytes_written));
    }
    if let Some(millicelsius) = counters.millicelsius {
        health.temperature_c = Some((millicelsius as f64 / 1e3).round() as i64);
        // An NVMe drive counts its throttled time in seconds too.
        health.throttle_count = Some(counters.throttled_ns.div_ceil(1_000_000_000));
    }
    health
}

impl DriveControl for SimulatedDrive {
    fn name(&self) -> &str {
        &self.name
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.simulation.borrow().now_ns())
    }

    fn write_control(&self) -> Result<&dyn WriteControl, Halt> {
        Ok(self)
    }

    fn write_control_mut(&mut self) -> Result<&mut dyn WriteControl, Halt> {
        Ok(self)
    }

    fn health(&self) -> Health {
        let mut simulation = self.simulation.borrow_mut();
        let counters = simulation.counters(self.lane.bay);
        if simulation.is_lost(self.lane.bay) {
            return Health::unknown("it is gone");
        }

        health_from(&counters, self.lane.has_flash)
    }

    fn health_after_step(&self) -> Option<Health> {
        Some(self.health())
    }

    /// Polls come at wall-clock intervals, so they would make a simulated run unrepeatable. A drive
    /// that has a temperature is polled in virtual time instead, as its steps run.
    fn health_poller(&self) -> Option<HealthPoller> {
        None
    }

    /// If the simulator model makes the drive vanish, the engine finds that out during the step.
    fn confirm_identity(&self) -> Result<(), String> {
        Ok(())
    }

    fn confirm_writable(&self) -> Result<(), String> {
        Ok(())
    }

    fn is_unenrolled(&self) -> bool {
        false
    }

    fn forget_overwritten_signatures(&mut self) {}

    fn can_be_quarantined(&self) -> bool {
        false
    }

    fn set_quarantine(&self, _: Option<Quarantine>) -> Result<(), String> {
        Ok(())
    }

    fn has_unfinished_erase(&self) -> bool {
        false
    }
}

impl WriteControl for SimulatedDrive {
    /// The simulator has one erase, which stands in for whichever method a plan asks for.
    fn prepare_erase(&self, _: EraseMethod, _: Option<Duration>) -> Result<EraseRoute, String> {
        Ok(EraseRoute::ByEngine)
    }

    fn prepare_self_test(&self, test: &SelfTest) -> SelfTestRoute<'_> {
        let duration = test.expected_duration();
        if duration < test.typical_duration {
            return SelfTestRoute::ByEngine(timed_out(test.length, duration));
        }
        let end_ns = (self.now() + duration).as_nanos() as u64;
        let simulation = self.simulation.borrow();
        let Some(fault) = simulation.self_test_finding(self.lane.bay, end_ns) else {
            return SelfTestRoute::ByEngine(SelfTestResult::passed(test.length));
        };

        let mut result = SelfTestResult::failed(test.length, "it met a media error");
        if let Some(offset) = fault.offset {
            let lba = offset / u64::from(test.sector_bytes);
            result.failing_address = FailingAddress::from_lba(lba, test.sector_bytes);
        }
        SelfTestRoute::ByEngine(result)
    }

    fn write_cache(&self) -> Option<bool> {
        None
    }

    fn set_write_cache(&self, _on: bool) -> Result<(), String> {
        Err("a simulated drive has no write cache setting".to_owned())
    }

    fn original_write_cache(&self) -> Result<Option<bool>, String> {
        Ok(None)
    }

    fn record_original_write_cache(&self, _was_on: Option<bool>) -> Result<(), String> {
        Ok(())
    }

    /// Hooks and meters (external programs) are left out of a simulated drive's steps, so nothing
    /// calls this method.
    fn command(&self, _: &CommandTemplate, _host: &str) -> Result<Command, String> {
        Err("cannot be run for a simulated drive".to_owned())
    }

    fn close(&mut self) {}

    fn reopen(&mut self, _: HookEffect) -> Result<(), Halt> {
        Ok(())
    }

    fn is_used_by_another(&self) -> bool {
        false
    }

    fn refuse_new_signatures(&self) -> Result<(), Halt> {
        Ok(())
    }
}
