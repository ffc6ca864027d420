//! A plan's `[[report]]` tables, which ask for summary tables and conclusions in plain words, and
//! the metrics that reports and gates (pass-or-fail limits) can use.

use crate::measurement::{Latencies, Measurement};
use crate::text::name_of;

/// One `[[report]]` of a plan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    pub kind: ReportKind,
    pub title: Option<String>,
    /// The names of the steps that the report covers. Each of them measures the report's metric.
    pub steps: Vec<String>,
    pub metric: Metric,
}

/// The question that a report answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportKind {
    /// The report shows the steps' figures, and how they vary with the matrix.
    Table,
    /// The report shows whether a drive regains its speed. Its steps measure the drive when fresh,
    /// then after heavy use, and then after anything that should restore it.
    Recovery,
    /// The report shows how the total throughput grows with the number of drives.
    Scaling,
    /// The report shows where the rate within a step changes, and to what.
    Cliff,
    /// The report shows whether and when the figures of `rounds` steps became steady.
    SteadyState,
}

/// A kind of figure that a report or a gate can look at. Reads and writes count together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    MbPerS,
    Iops,
    MeanLatency,
    P99Latency,
    Watts,
    JoulesPerGb,
    /// The throughput over only the time in which I/O was outstanding.
    BusyMbPerS,
    /// The IOPS over only the time in which I/O was outstanding.
    BusyIops,
    /// The time in which I/O was outstanding.
    BusySeconds,
    /// The number that a hook (an external program that runs as a step) printed.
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

    pub fn is_lower_better(self) -> bool {
        matches!(
            self,
            Self::MeanLatency
                | Self::P99Latency
                | Self::Watts
                | Self::JoulesPerGb
                | Self::BusySeconds
        )
    }

    /// Computes this metric from a step's measurement. Returns `None` if the step did not measure
    /// it.
    pub fn value_from(self, measurement: &Measurement) -> Option<f64> {
        let transfers = measurement.tallies.transfers();
        match self {
            Self::Watts => measurement.watts(),
            Self::Score => measurement.score.as_ref()?.value(),
            // Every other metric describes reads and writes.
            _ if transfers.timed_ios() == 0 => None,
            Self::JoulesPerGb if transfers.bytes == 0 => None,
            Self::JoulesPerGb => {
                Some(measurement.microjoules? as f64 * 1e3 / transfers.bytes as f64)
            }
            Self::MbPerS => transfers.mb_per_s(measurement.elapsed),
            Self::Iops => transfers.iops(measurement.elapsed),
            Self::BusyMbPerS => transfers.mb_per_s(measurement.busy?),
            Self::BusyIops => transfers.iops(measurement.busy?),
            Self::BusySeconds => measurement.busy.map(|busy| busy.as_secs_f64()),
            Self::MeanLatency | Self::P99Latency => {
                self.latency_us_from(&measurement.transfer_latencies())
            }
        }
    }

    pub fn is_latency(self) -> bool {
        matches!(self, Self::MeanLatency | Self::P99Latency)
    }

    /// Computes this metric in microseconds. Returns `None` if it is not a latency, or if there
    /// were no I/Os.
    pub fn latency_us_from(self, latencies: &Latencies) -> Option<f64> {
        let latency_ns = match self {
            Self::MeanLatency => latencies.tally.mean_latency_ns()?,
            Self::P99Latency => latencies.quantile_ns(0.99)? as f64,
            _ => return None,
        };
        Some(latency_ns / 1e3)
    }
}
