//! The lab's metrics. No attribute names a run or a plan, so the number of series follows that of drives.

mod drives;

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Histogram};
use ssdrig_model::event::Outcome;
use ssdrig_model::run::State;
use ssdrig_model::session::HostStatus;

use crate::Error;
use crate::fleet::Fleet;
use crate::service::{Lab, StoreHealth};

const COMMIT_SECONDS: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

/// What the owner counts as it happens.
pub(crate) struct Counters {
    commits: Histogram<f64>,
    pub runs_ended: Verdicts,
    pub nights_ended: Verdicts,
}

/// What is looked at every few seconds.
pub(crate) struct Gauges {
    agents: Gauge<u64>,
    skewed_agents: Gauge<u64>,
    drives: Gauge<u64>,
    leases: Gauge<u64>,
    runs: Gauge<u64>,
    stuck: Gauge<u64>,
    longest_wait: Gauge<u64>,
    free: Gauge<u64>,
    damage: Gauge<u64>,
    backup_age: Gauge<u64>,
    backup_failing: Gauge<u64>,
    retention_stopped: Gauge<u64>,
}

pub(crate) struct Verdicts(Counter<u64>);

impl Verdicts {
    /// Each starts at zero, or the first of its kind would show as no increase.
    fn new(name: &'static str, unit: &'static str, about: &'static str) -> Self {
        let verdicts = Self(
            ssdrig_telemetry::meter()
                .u64_counter(name)
                .with_unit(unit)
                .with_description(about)
                .build(),
        );
        [Outcome::Passed, Outcome::DriveFailed, Outcome::Unproven]
            .into_iter()
            .for_each(|it| verdicts.add(0, it));
        verdicts
    }

    pub fn add(&self, count: u64, outcome: Outcome) {
        self.0.add(count, &[KeyValue::new("ssdrig.verdict", outcome.verdict())]);
    }
}

impl Counters {
    pub fn new() -> Self {
        let meter = ssdrig_telemetry::meter();
        Self {
            commits: (meter.f64_histogram("ssdrig.store.commit.duration").with_unit("s"))
                .with_description("The time to make a group of writes durable")
                .with_boundaries(COMMIT_SECONDS.into())
                .build(),
            runs_ended: Verdicts::new(
                "ssdrig.runs.ended",
                "{run}",
                "Runs that have ended, by verdict",
            ),
            nights_ended: Verdicts::new(
                "ssdrig.nights.ended",
                "{night}",
                "Campaigns' nights that have ended, by verdict",
            ),
        }
    }

    pub fn committed(&self, took: Duration) {
        self.commits.record(took.as_secs_f64(), &[]);
    }
}

impl Gauges {
    pub fn new() -> Self {
        let meter = ssdrig_telemetry::meter();
        let gauge = |name, unit, about| {
            meter.u64_gauge(name).with_unit(unit).with_description(about).build()
        };
        Self {
            agents: gauge("ssdrig.agents", "{agent}", "Hosts, by whether their agent is connected"),
            drives: gauge("ssdrig.drives", "{drive}", "Drives, by their state"),
            leases: gauge("ssdrig.leases", "{lease}", "Drives that a run holds"),
            runs: gauge("ssdrig.runs.open", "{run}", "Runs that are queued or running"),
            stuck: gauge(
                "ssdrig.runs.stuck",
                "{run}",
                "Runs that wait for something other than another run",
            ),
            longest_wait: gauge(
                "ssdrig.queue.longest_wait",
                "s",
                "How long the oldest queued run has waited",
            ),
            free: gauge("ssdrig.store.free", "By", "Free space on the store's file system"),
            skewed_agents: gauge(
                "ssdrig.agents.skewed",
                "{agent}",
                "Hosts whose clocks are a minute or more from the coordinator's",
            ),
            damage: gauge(
                "ssdrig.store.damage",
                "{finding}",
                "Damage that has been found, and that no repair has dealt with",
            ),
            backup_age: gauge(
                "ssdrig.backup.age",
                "s",
                "The age of the newest scheduled backup that was sound",
            ),
            backup_failing: gauge(
                "ssdrig.backup.failing",
                "{backup}",
                "1 if the last scheduled backup failed",
            ),
            retention_stopped: gauge(
                "ssdrig.retention.stopped",
                "{question}",
                "1 if retention waits for an operator's word",
            ),
        }
    }

    pub fn observe(&self, lab: &Lab) -> Result<(), Error> {
        let viewer = lab.local_user().viewer()?;
        let StoreHealth { damage, upkeep, .. } = viewer.store_health()?;
        self.free.record(lab.store.room()?.free_bytes, &[]);
        self.damage.record(damage.len() as u64, &[]);
        self.backup_failing.record(upkeep.backup_failure.is_some().into(), &[]);
        self.retention_stopped.record(upkeep.retention_question.is_some().into(), &[]);
        if let Some(taken) = upkeep.last_backup {
            self.backup_age.record(taken.elapsed().unwrap_or_default().as_secs(), &[]);
        }
        let fleet = viewer.fleet()?;
        self.observe_fleet(&fleet, &viewer.hosts(&fleet)?);
        Ok(())
    }

    fn observe_fleet(&self, fleet: &Fleet, hosts: &[HostStatus]) {
        let mut states = HashMap::<_, u64>::new();
        let skewed = hosts.iter().filter(|host| host.clock_skew_s.is_some()).count();
        self.skewed_agents.record(skewed as u64, &[]);
        for (state, online) in [("online", true), ("offline", false)] {
            self.agents.record(
                hosts.iter().filter(|it| it.online == online).count() as u64,
                &[KeyValue::new("ssdrig.agent.state", state)],
            );
        }
        hosts
            .iter()
            .flat_map(|host| host.drives.iter().map(|it| host.state_of(it)))
            .for_each(|state| *states.entry(state).or_default() += 1);
        for state in HostStatus::DRIVE_STATES {
            self.drives.record(
                states.get(state).copied().unwrap_or(0),
                &[KeyValue::new("ssdrig.drive.state", state)],
            );
        }
        let that_are = |state| fleet.open_runs().filter(move |run| run.state() == state);
        for state in [State::Queued, State::Running] {
            self.runs.record(
                that_are(state).count() as u64,
                &[KeyValue::new("ssdrig.run.state", state.name())],
            );
        }
        let oldest = that_are(State::Queued)
            .map(|run| run.header.submitted)
            .min()
            .unwrap_or_else(SystemTime::now);
        self.longest_wait.record(oldest.elapsed().unwrap_or_default().as_secs(), &[]);
        self.stuck.record(
            fleet.open_runs().filter(|run| fleet.is_stuck(run.header.id)).count() as u64,
            &[],
        );
        self.leases.record(hosts.iter().map(|host| host.leases.len() as u64).sum(), &[]);
    }
}
