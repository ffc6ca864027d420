//! The samples that a step reports once a second while it runs.

use std::time::Duration;

use super::tally::{ByDirection, Tally};
use crate::histogram::Histogram;

/// The I/Os that completed in one second of a step. A step's last sample covers whatever time is
/// left, so it may be shorter or longer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample {
    /// The time from the start of the step to the end of this sample.
    pub end: Duration,
    pub length: Duration,
    pub tallies: ByDirection<Tally>,
    /// The latency percentiles of each direction that had any I/O. Samples that the first release
    /// of ssdrig recorded have no percentiles.
    pub percentiles: ByDirection<Option<Percentiles>>,
    /// How much of the step was done at the end of this sample, in thousandths.
    pub progress_permille: u32,
}

impl Sample {
    /// The sample's share of its step's [headline](super::Measurement::headline) I/Os.
    pub fn headline(&self, measures_trims: bool) -> Tally {
        if measures_trims { self.tallies.trim } else { self.tallies.transfers() }
    }
}

/// The latencies that 50%, 99% and 99.9% of some I/Os did not exceed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Percentiles {
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub p99_9_ns: u64,
}

impl Percentiles {
    /// Reads the percentiles from `histogram`, and caps each at the exact maximum in `tally`.
    /// Returns `None` if there were no I/Os.
    pub fn from_histogram(tally: &Tally, histogram: &Histogram) -> Option<Self> {
        let [p50_ns, p99_ns, p99_9_ns] = histogram.quantiles_ns([0.5, 0.99, 0.999])?;
        let max_ns = tally.latency_max_ns;
        Some(Self {
            p50_ns: p50_ns.min(max_ns),
            p99_ns: p99_ns.min(max_ns),
            p99_9_ns: p99_9_ns.min(max_ns),
        })
    }
}
