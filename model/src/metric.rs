//! The metrics that reports, gates (pass-or-fail limits), `track` and comparisons can look at.

use std::fmt;

use crate::measurement::{ByDirection, FioFigures, Latencies, Measurement, Tally};
use crate::percentile::Percentile;
use crate::text::{Complaint, name_of};

/// A figure that can be computed from a step's measurement: a plan's `metric` and its `direction`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Metric {
    pub kind: MetricKind,
    /// The only I/Os that count. With `None`, those are the step's
    /// [headline](Measurement::headline) I/Os.
    pub direction: Option<Direction>,
}

/// The values of a plan's `metric` key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricKind {
    MbPerS,
    Iops,
    MeanLatency,
    P50Latency,
    P90Latency,
    P99Latency,
    P999Latency,
    P9999Latency,
    P99999Latency,
    MaxLatency,
    WriteAmplification,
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

/// The values of a plan's `direction` key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    Trim,
}

impl Direction {
    pub const NAMES: [(&str, Self); 3] =
        [("read", Self::Read), ("write", Self::Write), ("trim", Self::Trim)];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }

    /// Returns the one of `values` that belongs to this direction.
    pub fn pick<T>(self, values: &ByDirection<T>) -> &T {
        match self {
            Self::Read => &values.read,
            Self::Write => &values.write,
            Self::Trim => &values.trim,
        }
    }
}

impl MetricKind {
    pub const NAMES: [(&str, Self); 17] = [
        ("mb_per_s", Self::MbPerS),
        ("iops", Self::Iops),
        ("mean_latency_us", Self::MeanLatency),
        ("p50_latency_us", Self::P50Latency),
        ("p90_latency_us", Self::P90Latency),
        ("p99_latency_us", Self::P99Latency),
        ("p99_9_latency_us", Self::P999Latency),
        ("p99_99_latency_us", Self::P9999Latency),
        ("p99_999_latency_us", Self::P99999Latency),
        ("max_latency_us", Self::MaxLatency),
        ("write_amplification", Self::WriteAmplification),
        ("watts", Self::Watts),
        ("joules_per_gb", Self::JoulesPerGb),
        ("busy_mb_per_s", Self::BusyMbPerS),
        ("busy_iops", Self::BusyIops),
        ("busy_seconds", Self::BusySeconds),
        ("score", Self::Score),
    ];
}

impl From<MetricKind> for Metric {
    fn from(kind: MetricKind) -> Self {
        Self { kind, direction: None }
    }
}

impl Metric {
    pub const MB_PER_S: Self = Self { kind: MetricKind::MbPerS, direction: None };
    pub const IOPS: Self = Self { kind: MetricKind::Iops, direction: None };
    pub const MEAN_LATENCY: Self = Self { kind: MetricKind::MeanLatency, direction: None };

    /// Makes a metric from what a user asked for. Fails if the figure cannot be split by direction.
    pub fn new(kind: MetricKind, direction: Option<Direction>) -> Result<Self, Complaint> {
        let metric = Self { kind, direction };
        let Some(direction) = direction else { return Ok(metric) };

        let can_be_split = match kind {
            MetricKind::MbPerS | MetricKind::Iops => true,
            MetricKind::WriteAmplification => direction == Direction::Write,
            _ => metric.is_latency(),
        };
        if can_be_split {
            return Ok(metric);
        }
        let cause = format!("`{}` is not measured for {}s alone", metric.name(), direction.name());
        Err(Complaint::new(cause)
            .help("leave the direction out, or use `mb_per_s`, `iops` or a latency"))
    }

    /// The value of the `metric` key, which does not say the direction.
    pub fn name(self) -> &'static str {
        name_of(&MetricKind::NAMES, self.kind)
    }

    pub fn direction_name(self) -> Option<&'static str> {
        self.direction.map(Direction::name)
    }

    /// Puts the metric's direction, if it has one, before `noun`, as in "read latency".
    pub fn with_direction_before(self, noun: &str) -> String {
        match self.direction_name() {
            Some(direction) => format!("{direction} {noun}"),
            None => noun.to_owned(),
        }
    }

    pub fn percentile(self) -> Option<Percentile> {
        match self.kind {
            MetricKind::P50Latency => Some(Percentile::P50),
            MetricKind::P90Latency => Some(Percentile::P90),
            MetricKind::P99Latency => Some(Percentile::P99),
            MetricKind::P999Latency => Some(Percentile::P99_9),
            MetricKind::P9999Latency => Some(Percentile::P99_99),
            MetricKind::P99999Latency => Some(Percentile::P99_999),
            _ => None,
        }
    }

    pub fn is_latency(self) -> bool {
        self.percentile().is_some()
            || matches!(self.kind, MetricKind::MeanLatency | MetricKind::MaxLatency)
    }

    /// Whether the metric needs the drive's power to be measured.
    pub fn needs_power(self) -> bool {
        matches!(self.kind, MetricKind::Watts | MetricKind::JoulesPerGb)
    }

    pub fn is_lower_better(self) -> bool {
        self.is_latency()
            || self.needs_power()
            || matches!(self.kind, MetricKind::BusySeconds | MetricKind::WriteAmplification)
    }

    /// Returns the totals of the step's I/Os that this metric is about.
    pub fn tally_from(self, measurement: &Measurement) -> Tally {
        match self.direction {
            Some(direction) => *direction.pick(&measurement.tallies),
            None => measurement.headline(),
        }
    }

    /// Returns the latencies of the step's I/Os that this metric is about.
    pub fn latencies_from(self, measurement: &Measurement) -> Latencies {
        let Some(direction) = self.direction else { return measurement.headline_latencies() };
        Latencies {
            tally: self.tally_from(measurement),
            histogram: direction.pick(&measurement.histograms).clone(),
        }
    }

    /// Returns what fio stated about the I/Os that this metric is about, if the step is imported.
    pub fn fio_figures_from(self, measurement: &Measurement) -> Option<FioFigures> {
        let job = measurement.fio.as_ref()?;
        match self.direction {
            Some(direction) => *direction.pick(&job.figures),
            None => job.headline_figures(),
        }
    }

    /// Computes this metric from a step's measurement. Returns `None` if the step did not measure
    /// it.
    pub fn value_from(self, measurement: &Measurement) -> Option<f64> {
        let tally = self.tally_from(measurement);
        let stated = self.fio_figures_from(measurement);
        match self.kind {
            MetricKind::Watts => measurement.watts(),
            MetricKind::Score => measurement.score.as_ref()?.value(),
            // Every other metric describes I/Os.
            _ if tally.timed_ios() == 0 => None,
            MetricKind::JoulesPerGb if tally.bytes == 0 => None,
            MetricKind::JoulesPerGb => {
                Some(measurement.microjoules? as f64 * 1e3 / tally.bytes as f64)
            }
            MetricKind::MbPerS if stated.is_some() => stated?.mb_per_s(),
            MetricKind::Iops if stated.is_some() => stated?.iops(),
            MetricKind::MbPerS => tally.mb_per_s(measurement.elapsed),
            MetricKind::Iops => tally.iops(measurement.elapsed),
            MetricKind::BusyMbPerS => tally.mb_per_s(measurement.busy?),
            MetricKind::BusyIops => tally.iops(measurement.busy?),
            MetricKind::BusySeconds => measurement.busy.map(|busy| busy.as_secs_f64()),
            MetricKind::WriteAmplification => measurement.write_amplification(),
            _ => self.latency_us_from(&self.latencies_from(measurement)),
        }
    }

    /// Computes this metric in microseconds. Returns `None` if it is not a latency, or if there
    /// were too few I/Os for it.
    pub fn latency_us_from(self, latencies: &Latencies) -> Option<f64> {
        let Latencies { tally, histogram } = latencies;
        let latency_ns = match self.kind {
            _ if tally.timed_ios() == 0 => return None,
            MetricKind::MeanLatency => tally.mean_latency_ns()?,
            MetricKind::MaxLatency => tally.max_latency_ns()? as f64,
            _ => self.percentile()?.latency_ns(tally, histogram)? as f64,
        };
        Some(latency_ns / 1e3)
    }
}

/// Writes the metric's name after its direction, as in `read p99_latency_us`.
impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_direction_before(self.name()))
    }
}
