//! The coarse latency histogram that the metrics keep for each drive and direction.
//!
//! A per-second sample has no histogram, so a step's I/Os are counted when the step ends.

use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::Tally;

/// The upper bound of each bucket but the last, which has none. Every bound costs two time series
/// for each drive of the lab, so there are few.
const BOUNDS_NS: [u64; 10] = [
    10_000,
    30_000,
    100_000,
    300_000,
    1_000_000,
    3_000_000,
    10_000_000,
    30_000_000,
    100_000_000,
    1_000_000_000,
];

/// The latencies of one direction of a drive's I/O, since this process started.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LatencyBuckets {
    counts: [u64; BOUNDS_NS.len() + 1],
    pub sum_s: f64,
}

impl LatencyBuckets {
    /// Adds the I/Os of a step. A step whose histogram was lost in a crash adds nothing, so that the
    /// sum and the counts are always of the same I/Os.
    pub fn add(&mut self, tally: &Tally, histogram: &Histogram) {
        let count_before = self.count();
        for (latency_ns, ios) in histogram.buckets() {
            let count = &mut self.counts[BOUNDS_NS.partition_point(|bound| *bound < latency_ns)];
            *count = count.saturating_add(ios);
        }
        if self.count() > count_before {
            self.sum_s += tally.latency_sum_ns as f64 / 1e9;
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.into_iter().fold(0, u64::saturating_add)
    }

    /// Returns the value of each bucket's `le` label, which is its upper bound in seconds.
    pub fn bound_labels() -> Vec<String> {
        let bounds = BOUNDS_NS.iter().map(|bound_ns| (*bound_ns as f64 / 1e9).to_string());
        bounds.chain(["+Inf".to_owned()]).collect()
    }

    /// Returns the number of I/Os that did not exceed each bucket's upper bound.
    pub fn cumulative_counts(&self) -> impl Iterator<Item = u64> {
        self.counts.into_iter().scan(0, |so_far: &mut u64, count| {
            *so_far = so_far.saturating_add(count);
            Some(*so_far)
        })
    }
}

#[cfg(test)]
mod tests {
    use ssdrig_model::fixtures::wrote;

    use super::*;

    #[test]
    fn a_latency_on_a_bound_counts_in_that_bucket() {
        // This step has 9,999 writes of exactly 100 µs, and one of 150 µs.
        let step = wrote(1);
        let mut buckets = LatencyBuckets::default();
        buckets.add(&step.tallies.write, &step.histograms.write);

        let counts: Vec<_> = buckets.cumulative_counts().collect();
        assert_eq!(LatencyBuckets::bound_labels()[1..4], ["0.00003", "0.0001", "0.0003"]);
        assert_eq!(counts[1..4], [0, 9_999, 10_000]);
        assert_eq!(buckets.sum_s, 1.0);
    }

    #[test]
    fn a_step_without_its_histogram_is_not_in_the_sum() {
        let mut buckets = LatencyBuckets::default();
        buckets.add(&wrote(1).tallies.write, &Histogram::default());
        assert_eq!(buckets.sum_s, 0.0);
    }
}
