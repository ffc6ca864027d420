//! A plan's `[[report]]`s: the tables and findings that it wants beyond a row per step.

use crate::measurement::{Latencies, Measurement};
use crate::text::name_of;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    pub kind: ReportKind,
    pub title: Option<String>,
    /// The names of steps that have its metric.
    pub steps: Vec<String>,
    pub metric: Metric,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportKind {
    Table,
    /// The steps are a fresh drive, a worn one and then any that should have recovered.
    Recovery,
    /// How the total grows with the number of bays.
    Scaling,
    /// Where the rate within a step changes, and to what.
    Cliff,
    /// The steps are `rounds`: whether and where their figures settled.
    SteadyState,
}

/// The figure in a report's cells, over reads and writes together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    MbPerS,
    Iops,
    MeanLatency,
    P99Latency,
    Watts,
    JoulesPerGb,
    /// Over the time in which the drive was busy, and that time.
    BusyMbPerS,
    BusyIops,
    BusySeconds,
    /// What a hook printed.
    Score,
}

impl ReportKind {
    pub const NAMES: [(&str, Self); 5] = [
        ("table", Self::Table),
        ("recovery", Self::Recovery),
        ("scaling", Self::Scaling),
        ("cliff", Self::Cliff),
        ("steady-state", Self::SteadyState),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }
}

impl Metric {
    pub const NAMES: [(&str, Self); 10] = [
        ("mb_per_s", Self::MbPerS),
        ("iops", Self::Iops),
        ("mean_latency_us", Self::MeanLatency),
        ("p99_latency_us", Self::P99Latency),
        ("watts", Self::Watts),
        ("joules_per_gb", Self::JoulesPerGb),
        ("busy_mb_per_s", Self::BusyMbPerS),
        ("busy_iops", Self::BusyIops),
        ("busy_seconds", Self::BusySeconds),
        ("score", Self::Score),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }

    pub fn is_better_low(self) -> bool {
        matches!(
            self,
            Self::MeanLatency
                | Self::P99Latency
                | Self::Watts
                | Self::JoulesPerGb
                | Self::BusySeconds
        )
    }

    pub fn of(self, measurement: &Measurement) -> Option<f64> {
        let both = measurement.tallies.transfers();
        match self {
            Self::Watts => measurement.watts(),
            Self::Score => measurement.score.as_ref()?.value(),
            _ if both.timed_ios() == 0 => None,
            Self::JoulesPerGb if both.bytes == 0 => None,
            Self::JoulesPerGb => Some(measurement.microjoules? as f64 * 1e3 / both.bytes as f64),
            Self::MbPerS => both.mb_per_s(measurement.elapsed),
            Self::Iops => both.iops(measurement.elapsed),
            Self::BusyMbPerS => both.mb_per_s(measurement.busy?),
            Self::BusyIops => both.iops(measurement.busy?),
            Self::BusySeconds => measurement.busy.map(|it| it.as_secs_f64()),
            Self::MeanLatency | Self::P99Latency => {
                self.of_latencies(&measurement.transfer_latencies())
            }
        }
    }

    pub fn is_latency(self) -> bool {
        matches!(self, Self::MeanLatency | Self::P99Latency)
    }

    /// The figure in microseconds. A metric that is not a latency has none.
    pub fn of_latencies(self, latencies: &Latencies) -> Option<f64> {
        let latency_ns = match self {
            Self::MeanLatency => latencies.tally.mean_latency_ns()?,
            Self::P99Latency => latencies.quantile_ns(0.99)? as f64,
            _ => return None,
        };
        Some(latency_ns / 1e3)
    }
}
