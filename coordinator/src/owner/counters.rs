//! The metrics that the owner thread records as things happen: commits, runs that end, and nights
//! (scheduled executions of campaigns) that end.

use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram};
use ssdrig_model::event::Outcome;

/// The upper bounds of the buckets in the histogram of commit times.
const COMMIT_BUCKETS_S: [f64; 9] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];

/// Several outcomes share one verdict. This list has one outcome for each of the verdicts `pass`,
/// `fail` and `inconclusive`.
const OUTCOME_OF_EACH_VERDICT: [Outcome; 3] =
    [Outcome::Passed, Outcome::DriveFailed, Outcome::Unproven];

/// The owner's OpenTelemetry instruments.
pub(super) struct OwnerCounters {
    commit_seconds: Histogram<f64>,
    runs_ended: Counter<u64>,
    nights_ended: Counter<u64>,
}

impl OwnerCounters {
    pub fn new() -> Self {
        let commit_seconds = ssdrig_telemetry::meter()
            .f64_histogram("ssdrig.store.commit.duration")
            .with_unit("s")
            .with_description("The time to make a group of writes durable")
            .with_boundaries(COMMIT_BUCKETS_S.into())
            .build();
        let runs_ended =
            counter_by_verdict("ssdrig.runs.ended", "{run}", "Runs that have ended, by verdict");
        let nights_ended = counter_by_verdict(
            "ssdrig.nights.ended",
            "{night}",
            "Campaigns' nights that have ended, by verdict",
        );
        Self { commit_seconds, runs_ended, nights_ended }
    }

    pub fn record_commit(&self, duration: Duration) {
        self.commit_seconds.record(duration.as_secs_f64(), &[]);
    }

    pub fn count_ended_run(&self, outcome: Outcome) {
        self.runs_ended.add(1, &[verdict_attribute(outcome)]);
    }

    pub fn count_ended_night(&self, outcome: Outcome) {
        self.nights_ended.add(1, &[verdict_attribute(outcome)]);
    }
}

/// Makes a counter that has one time series for each verdict.
fn counter_by_verdict(
    name: &'static str,
    unit: &'static str,
    description: &'static str,
) -> Counter<u64> {
    let meter = ssdrig_telemetry::meter();
    let counter = meter.u64_counter(name).with_unit(unit).with_description(description).build();
    // Prometheus sees no increase in a time series that first appears with the value 1, so each
    // series is created at 0.
    for outcome in OUTCOME_OF_EACH_VERDICT {
        counter.add(0, &[verdict_attribute(outcome)]);
    }
    counter
}

fn verdict_attribute(outcome: Outcome) -> KeyValue {
    KeyValue::new("ssdrig.verdict", outcome.verdict())
}
