//! The latency percentiles that ssdrig reports, and the rule for when there are too few I/Os for
//! one. Tables, JSON, CSV, gates and comparisons all get their percentiles from here.

use std::fmt;

use crate::histogram::Histogram;
use crate::measurement::Tally;

/// One of the latency percentiles that ssdrig reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Percentile {
    P50,
    P90,
    P99,
    P99_9,
    P99_99,
    P99_999,
}

impl Percentile {
    /// Every percentile, from the lowest to the highest.
    pub const ALL: [Self; 6] =
        [Self::P50, Self::P90, Self::P99, Self::P99_9, Self::P99_99, Self::P99_999];

    /// The percentile's key in JSON, such as `p99_9`.
    pub fn key(self) -> &'static str {
        match self {
            Self::P50 => "p50",
            Self::P90 => "p90",
            Self::P99 => "p99",
            Self::P99_9 => "p99_9",
            Self::P99_99 => "p99_99",
            Self::P99_999 => "p99_999",
        }
    }

    /// The percentile as people say it, such as `99.9`.
    pub fn number(self) -> String {
        self.key().trim_start_matches('p').replace('_', ".")
    }

    /// One I/O in this many is slower than the percentile. This is 1 / (1 − p), kept as a whole
    /// number because floating point makes it 10,000.000000001 for p99.99.
    pub fn tail_one_in(self) -> u64 {
        match self {
            Self::P50 => 2,
            Self::P90 => 10,
            Self::P99 => 100,
            Self::P99_9 => 1_000,
            Self::P99_99 => 10_000,
            Self::P99_999 => 100_000,
        }
    }

    /// The share of the I/Os that do not exceed the percentile, such as 0.999.
    pub fn share(self) -> f64 {
        1.0 - 1.0 / self.tail_one_in() as f64
    }

    /// The fewest I/Os that have this percentile. With fewer, it would only repeat the maximum.
    pub fn min_ios(self) -> u64 {
        match self {
            // The first release gave these for any number of I/Os, and programs may rely on that.
            Self::P50 | Self::P99 | Self::P99_9 => 1,
            Self::P90 | Self::P99_99 | Self::P99_999 => self.tail_one_in(),
        }
    }

    /// Returns this percentile of the I/Os that `tally` and `histogram` both describe, or `None` if
    /// they do not have it.
    pub fn latency_ns(self, tally: &Tally, histogram: &Histogram) -> Option<u64> {
        Self::all_latencies_ns(tally, histogram)[self as usize]
    }

    /// Returns the [`latency_ns`](Self::latency_ns) of [`ALL`](Self::ALL) the percentiles, and
    /// unpacks the histogram only once.
    pub fn all_latencies_ns(tally: &Tally, histogram: &Histogram) -> [Option<u64>; 6] {
        let quantiles_ns = histogram.quantiles_ns(Self::ALL.map(Self::share));
        Self::ALL.map(|percentile| {
            // An imported figure is shown as its tool gave it, so neither rule below applies.
            if let Some(stated_ns) = histogram.stated_quantile_ns(percentile.share()) {
                return Some(stated_ns);
            }
            if tally.timed_ios() < percentile.min_ios() {
                return None;
            }
            // A histogram gives the middle of a bucket, which may be above the slowest real I/O.
            Some(quantiles_ns?[percentile as usize].min(tally.latency_max_ns))
        })
    }
}

/// Writes the percentile's name for people, such as `p99.9`.
impl fmt::Display for Percentile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.number())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a percentile of `ios` I/Os, of which one took 9 µs and the others took 1 µs.
    fn with_one_slow_io(percentile: Percentile, ios: u64) -> Option<u64> {
        let mut histogram = Histogram::default();
        histogram.extend([(1_000, ios - 1), (9_000, 1)]);
        let tally = Tally { ios, latency_max_ns: 9_000, ..Tally::default() };
        percentile.latency_ns(&tally, &histogram)
    }

    #[test]
    fn a_tail_percentile_begins_at_exactly_the_count_that_leaves_one_io_beyond_it() {
        for (percentile, enough) in
            [(Percentile::P90, 10), (Percentile::P99_99, 10_000), (Percentile::P99_999, 100_000)]
        {
            assert_eq!(with_one_slow_io(percentile, enough - 1), None, "{percentile}");
            assert_eq!(with_one_slow_io(percentile, enough), Some(1_000), "{percentile}");
        }
    }

    #[test]
    fn the_first_releases_percentiles_need_only_one_io() {
        for percentile in [Percentile::P50, Percentile::P99, Percentile::P99_9] {
            assert_eq!(with_one_slow_io(percentile, 1), Some(9_000), "{percentile}");
        }
    }

    #[test]
    fn each_percentile_is_at_its_rank() {
        let mut histogram = Histogram::default();
        histogram.extend((1..=100_000).map(|latency_ns| (latency_ns, 1)));
        let tally = Tally { ios: 100_000, latency_max_ns: 100_000, ..Tally::default() };
        assert_eq!(
            Percentile::all_latencies_ns(&tally, &histogram),
            [50_000, 90_000, 99_000, 99_900, 99_990, 99_999].map(Some)
        );
    }
}
