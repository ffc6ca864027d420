//! What was measured of one drive, wherever the measurements came from.

use std::fmt;

use ssdrig_model::plan::{HotZone, StepKind};
use ssdrig_model::units::{Share, format_size};
use ssdrig_sim_core::TwinLoad;

use crate::experiment::{Experiment, Region};

/// The capacity of a drive of which nothing else is known.
pub(crate) const DEFAULT_CAPACITY_BYTES: u64 = 960_000_000_000;

/// A message names at most this many points or steps.
pub(crate) const MAX_NAMED: usize = 5;

/// A drive's measurements, and how to reproduce them in the simulator.
#[derive(Debug, Default)]
pub struct Dataset {
    /// The drive's capacity, of which each point's span is a share.
    pub capacity_bytes: u64,
    /// Whether the capacity is only a guess.
    pub is_capacity_assumed: bool,
    pub points: Vec<Point>,
    /// Sentences about what was left out of the points, or casts doubt on them.
    pub warnings: Vec<String>,
    /// Each point belongs to exactly one of these.
    pub(crate) experiments: Vec<Experiment>,
}

/// One load on the drive in one state, and what was measured under it.
#[derive(Debug, Clone, PartialEq)]
pub struct Point {
    /// Where the point came from, such as "line 3" or "run 12, step read".
    pub origin: String,
    pub traffic: Traffic,
    pub(crate) region: Region,
    pub state: State,
    pub measured: Figures,
}

/// A load that is sent as fast as the drive takes it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Traffic {
    pub is_sequential: bool,
    pub reads: Share,
    pub block_bytes: u64,
    /// The queue depth of each worker.
    pub queue_depth: u32,
    pub workers: u32,
    /// Whether each write is durable when it completes.
    pub sync: bool,
    /// The start of the span, if that gets more than its share of the I/Os.
    pub hot_zone: Option<HotZone>,
}

/// What had been done to the drive before a point was measured.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    /// The drive was erased, and measured before any cliff.
    Fresh,
    /// The span had been written once, in order.
    Filled,
    /// The load had gone on until its rate no longer changed.
    Steady,
    /// The drive was as the earlier steps of a run left it. By the end of the point, it had been
    /// written this many times its capacity since it was erased.
    AsRun { drive_writes: f64 },
}

/// The results of a point. A figure that was not measured is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Figures {
    pub iops: Option<f64>,
    pub mb_per_s: Option<f64>,
    pub mean_latency_us: Option<f64>,
    pub p99_latency_us: Option<f64>,
    pub write_amplification: Option<f64>,
}

impl Figures {
    /// Returns each figure with the name of its column.
    pub fn named(&self) -> [(&'static str, Option<f64>); 5] {
        [
            ("iops", self.iops),
            ("mb_per_s", self.mb_per_s),
            ("mean_latency_us", self.mean_latency_us),
            ("p99_latency_us", self.p99_latency_us),
            ("write_amplification", self.write_amplification),
        ]
    }
}

impl State {
    /// The states that a user can name.
    pub const NAMES: [(&str, Self); 3] =
        [("fresh", Self::Fresh), ("filled", Self::Filled), ("steady", Self::Steady)];

    /// Returns the state of a measurement that does not say.
    pub(crate) fn default_for(traffic: &Traffic) -> Self {
        if traffic.has_reads() { Self::Filled } else { Self::Fresh }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Fresh => "fresh",
            Self::Filled => "filled",
            Self::Steady => "steady",
            Self::AsRun { .. } => "as-run",
        }
    }
}

impl Traffic {
    /// Returns the load with which a drive is filled.
    pub(crate) fn filling() -> Self {
        Self {
            is_sequential: true,
            reads: Share::NONE,
            block_bytes: 128 << 10,
            queue_depth: 32,
            workers: 1,
            sync: false,
            hot_zone: None,
        }
    }

    pub fn kind(&self) -> StepKind {
        match (self.is_sequential, self.reads) {
            (true, Share::ALL) => StepKind::SequentialRead,
            (true, Share::NONE) => StepKind::SequentialWrite,
            (true, _) => StepKind::SequentialMixed,
            (false, Share::ALL) => StepKind::RandomRead,
            (false, Share::NONE) => StepKind::RandomWrite,
            (false, _) => StepKind::RandomMixed,
        }
    }

    pub fn has_reads(&self) -> bool {
        self.reads != Share::NONE
    }

    pub fn has_writes(&self) -> bool {
        self.reads != Share::ALL
    }

    /// Returns the number of I/Os in flight, from all the workers together.
    pub fn outstanding(&self) -> u64 {
        u64::from(self.queue_depth) * u64::from(self.workers)
    }
}

/// Writes the load in a few words, such as "random-read 4KiB at depth 32".
impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} at depth {}",
            self.kind().name(),
            format_size(self.block_bytes),
            self.queue_depth
        )?;
        if self.workers > 1 {
            write!(f, ", {} workers", self.workers)?;
        }
        if self.has_reads() && self.has_writes() {
            write!(f, ", {} reads", self.reads)?;
        }
        if self.sync {
            f.write_str(", sync")?;
        }
        if let Some(zone) = self.hot_zone {
            write!(f, ", {} on {}", zone.ios, zone.span)?;
        }
        Ok(())
    }
}

impl Point {
    /// Returns the point's span as a share of the drive.
    pub fn span_share(&self) -> f64 {
        self.region.share()
    }

    /// Returns the share of the drive that comes before the point's span.
    pub fn offset_share(&self) -> f64 {
        self.region.start
    }

    /// Returns the measured IOPS, from whichever figure gives them. A queue that is kept full has
    /// the rate that its depth and its mean latency imply.
    pub fn measured_iops(&self) -> Option<f64> {
        let Figures { iops, mb_per_s, mean_latency_us, .. } = self.measured;
        iops.or(mb_per_s.map(|rate| rate * 1e6 / self.traffic.block_bytes as f64))
            .or(mean_latency_us.map(|latency| self.traffic.outstanding() as f64 * 1e6 / latency))
    }

    /// Returns the measured rate in MB/s, from whichever figure gives it.
    pub(crate) fn measured_mb_per_s(&self) -> Option<f64> {
        Some(self.measured_iops()? * self.traffic.block_bytes as f64 / 1e6)
    }

    /// Whether both points are the same load on a drive in the same state.
    pub(crate) fn repeats(&self, other: &Self) -> bool {
        self.traffic == other.traffic && self.region == other.region && self.state == other.state
    }

    /// Whether the point has a figure that a model can be fitted to.
    pub(crate) fn can_be_fitted(&self) -> bool {
        self.measured_iops().is_some() || self.measured.write_amplification.is_some()
    }

    /// Returns how many times its capacity the drive had been written by the end of the point.
    pub(crate) fn drive_writes(&self) -> f64 {
        match self.state {
            State::Fresh => 0.0,
            State::Filled => self.span_share(),
            State::Steady => f64::INFINITY,
            State::AsRun { drive_writes } => drive_writes,
        }
    }

    /// Describes the point's load for a model's `[twin]` table, given the `iops` that it reaches.
    pub(crate) fn twin_load(&self, iops: f64) -> TwinLoad {
        let traffic = &self.traffic;
        let mut load = TwinLoad::default();
        load.reads = traffic.has_reads();
        load.writes = traffic.has_writes();
        load.is_sequential = traffic.is_sequential;
        load.is_durable = traffic.sync;
        load.drive_writes = self.drive_writes();
        load.block_bytes = traffic.block_bytes;
        load.outstanding = traffic.outstanding();
        load.iops_per_worker = iops / f64::from(traffic.workers);
        load
    }
}

/// Lists the first few of `origins`, and counts the rest.
pub(crate) fn name_a_few(origins: &[String]) -> String {
    if origins.len() <= MAX_NAMED {
        return origins.join("; ");
    }
    format!("{}; and {} more", origins[..MAX_NAMED].join("; "), origins.len() - MAX_NAMED)
}
