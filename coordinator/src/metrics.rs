//! The coordinator's metrics. No attribute names a run, so the number of series is fixed.

use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Gauge, Histogram};
use ssdrig_model::run::State;

use crate::fleet::Fleet;

const COMMIT_SECONDS: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

pub(crate) struct Metrics {
    agents: Gauge<u64>,
    runs: Gauge<u64>,
    commits: Histogram<f64>,
}

impl Metrics {
    pub fn new() -> Self {
        let meter = ssdrig_telemetry::meter();
        let gauge = |name, unit, about| {
            meter.u64_gauge(name).with_unit(unit).with_description(about).build()
        };
        Self {
            agents: gauge("ssdrig.agents.connected", "{agent}", "Agents with a session"),
            runs: gauge("ssdrig.runs.open", "{run}", "Runs that are queued or running"),
            commits: (meter.f64_histogram("ssdrig.store.commit.duration").with_unit("s"))
                .with_description("The time to make a group of writes durable")
                .with_boundaries(COMMIT_SECONDS.into())
                .build(),
        }
    }

    pub fn committed(&self, took: Duration) {
        self.commits.record(took.as_secs_f64(), &[]);
    }

    pub fn observe(&self, fleet: &Fleet) {
        self.agents.record(fleet.hosts_online() as u64, &[]);
        for state in [State::Queued, State::Running] {
            let count = fleet.open_runs().filter(|run| run.state() == state).count();
            self.runs.record(count as u64, &[KeyValue::new("ssdrig.run.state", state.name())]);
        }
    }
}
