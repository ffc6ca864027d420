//! The lab's gauges, and in `drives.rs` the metrics of each drive. The counters of commits, ended
//! runs and campaign executions are in `owner/counters.rs`.
//!
//! No attribute names a run or a plan, so the number of time series grows only with the number of
//! drives.

mod drives;
mod latency;

use std::collections::HashMap;
use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Gauge;
use ssdrig_model::run::RunState;
use ssdrig_model::session::HostStatus;

use crate::Error;
use crate::fleet::Fleet;
use crate::service::{Lab, StoreHealth};

/// The gauges of the whole lab. A background task updates them every few seconds.
pub(crate) struct Gauges {
    agents: Gauge<u64>,
    skewed_agents: Gauge<u64>,
    drives: Gauge<u64>,
    leases: Gauge<u64>,
    open_runs: Gauge<u64>,
    stuck_runs: Gauge<u64>,
    longest_wait_s: Gauge<u64>,
    store_free_bytes: Gauge<u64>,
    store_damage: Gauge<u64>,
    backup_age_s: Gauge<u64>,
    backup_failing: Gauge<u64>,
    retention_stopped: Gauge<u64>,
}

impl Gauges {
    pub fn new() -> Self {
        let meter = ssdrig_telemetry::meter();
        let gauge = |name, unit, description| {
            meter.u64_gauge(name).with_unit(unit).with_description(description).build()
        };
        Self {
            agents: gauge("ssdrig.agents", "{agent}", "Hosts, by whether their agent is connected"),
            skewed_agents: gauge(
                "ssdrig.agents.skewed",
                "{agent}",
                "Hosts whose clocks differ from the coordinator's by a minute or more",
            ),
            drives: gauge("ssdrig.drives", "{drive}", "Drives, by their state"),
            leases: gauge("ssdrig.leases", "{lease}", "Drives that are leased to a run"),
            open_runs: gauge("ssdrig.runs.open", "{run}", "Runs that are queued or running"),
            stuck_runs: gauge(
                "ssdrig.runs.stuck",
                "{run}",
                "Runs that wait for something other than another run",
            ),
            longest_wait_s: gauge(
                "ssdrig.queue.longest_wait",
                "s",
                "How long the oldest queued run has waited",
            ),
            store_free_bytes: gauge(
                "ssdrig.store.free",
                "By",
                "Free space on the store's file system",
            ),
            store_damage: gauge(
                "ssdrig.store.damage",
                "{finding}",
                "Damage to the store that has been found and not yet repaired",
            ),
            backup_age_s: gauge(
                "ssdrig.backup.age",
                "s",
                "The age of the newest undamaged scheduled backup",
            ),
            backup_failing: gauge(
                "ssdrig.backup.failing",
                "{backup}",
                "1 if the last scheduled backup failed",
            ),
            retention_stopped: gauge(
                "ssdrig.retention.stopped",
                "{question}",
                "1 if retention has stopped, and is waiting for an operator",
            ),
        }
    }

    /// Sets every gauge from the lab's current state.
    pub fn observe(&self, lab: &Lab) -> Result<(), Error> {
        let viewer = lab.local_user().viewer()?;

        let StoreHealth { damage, maintenance, .. } = viewer.store_health()?;
        self.store_free_bytes.record(lab.store.disk_space()?.free_bytes, &[]);
        self.store_damage.record(damage.len() as u64, &[]);
        self.backup_failing.record(u64::from(maintenance.backup_failure.is_some()), &[]);
        self.retention_stopped.record(u64::from(maintenance.retention_warning.is_some()), &[]);
        if let Some(taken) = maintenance.last_backup {
            self.backup_age_s.record(seconds_since(taken), &[]);
        }

        let fleet = viewer.fleet()?;
        let hosts = viewer.hosts(&fleet)?;
        self.observe_hosts(&hosts);
        self.observe_drives(&hosts);
        self.observe_runs(&fleet);
        Ok(())
    }

    fn observe_hosts(&self, hosts: &[HostStatus]) {
        let online = hosts.iter().filter(|host| host.online).count();
        let offline = hosts.len() - online;
        self.agents.record(online as u64, &[KeyValue::new("ssdrig.agent.state", "online")]);
        self.agents.record(offline as u64, &[KeyValue::new("ssdrig.agent.state", "offline")]);

        let skewed = hosts.iter().filter(|host| host.clock_skew_s.is_some()).count();
        self.skewed_agents.record(skewed as u64, &[]);
    }

    fn observe_drives(&self, hosts: &[HostStatus]) {
        let mut counts_by_state = HashMap::<_, u64>::new();
        for host in hosts {
            for drive in &host.drives {
                *counts_by_state.entry(host.state_of(drive)).or_default() += 1;
            }
        }
        // A state that no drive is in must be set to 0, or its gauge would keep its last value.
        for state in HostStatus::DRIVE_STATES {
            let count = counts_by_state.get(state).copied().unwrap_or(0);
            self.drives.record(count, &[KeyValue::new("ssdrig.drive.state", state)]);
        }

        self.leases.record(hosts.iter().map(|host| host.leases.len() as u64).sum(), &[]);
    }

    fn observe_runs(&self, fleet: &Fleet) {
        let runs_in = |state| fleet.open_runs().filter(move |run| run.state() == state);
        for state in [RunState::Queued, RunState::Running] {
            let count = runs_in(state).count() as u64;
            self.open_runs.record(count, &[KeyValue::new("ssdrig.run.state", state.name())]);
        }

        let oldest_submission = runs_in(RunState::Queued).map(|run| run.header.submitted).min();
        self.longest_wait_s.record(oldest_submission.map_or(0, seconds_since), &[]);

        let stuck = fleet.open_runs().filter(|run| fleet.is_stuck(run.header.id)).count();
        self.stuck_runs.record(stuck as u64, &[]);
    }
}

fn seconds_since(time: SystemTime) -> u64 {
    time.elapsed().unwrap_or_default().as_secs()
}
