//! Latency histograms. They merge without loss, so percentiles are never averaged.

use std::collections::BTreeMap;

/// Two significant figures: a bucket is under 1% wide, so its middle is within 0.4% of any latency
/// in it.
const SIGNIFICANT_FIGURES: u8 = 2;

/// About 39 hours. A longer latency is counted in the last bucket.
const MAX_LATENCY_NS: u64 = 1 << 47;

/// Counts of I/Os by the middle of their latency's bucket, in nanoseconds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    pub fn merge(&mut self, other: &Self) {
        self.extend(other.buckets());
    }

    /// The latency that `share` of the I/Os did not exceed, or `None` if there were none.
    pub fn quantile_ns(&self, share: f64) -> Option<u64> {
        let total: u64 = self.0.values().sum();
        // The nudge keeps 0.99 × 100 from rounding up to rank 100.
        let rank = ((share * total as f64 - 1e-6).ceil() as u64).max(1);
        let mut seen = 0;
        self.buckets().find_map(|(latency_ns, count)| {
            seen += count;
            (seen >= rank).then_some(latency_ns)
        })
    }

    /// Each latency with its count, shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|(latency_ns, count)| (*latency_ns, *count))
    }
}

impl Extend<(u64, u64)> for Histogram {
    fn extend<I: IntoIterator<Item = (u64, u64)>>(&mut self, buckets: I) {
        for (latency_ns, count) in buckets {
            *self.0.entry(latency_ns).or_default() += count;
        }
    }
}

/// Builds a [`Histogram`] in constant memory, without allocating per I/O.
#[derive(Debug)]
pub struct HistogramRecorder(hdrhistogram::Histogram<u64>);

impl Default for HistogramRecorder {
    fn default() -> Self {
        let histogram = hdrhistogram::Histogram::new_with_max(MAX_LATENCY_NS, SIGNIFICANT_FIGURES);
        Self(histogram.expect("the bounds are constants"))
    }
}

impl HistogramRecorder {
    #[inline]
    pub fn record(&mut self, latency_ns: u64) {
        self.0.saturating_record(latency_ns);
    }

    pub fn record_many(&mut self, latency_ns: u64, count: u64) {
        self.0.saturating_record_n(latency_ns, count);
    }

    pub fn histogram(&self) -> Histogram {
        let buckets = self.0.iter_recorded().map(|bucket| {
            (self.0.median_equivalent(bucket.value_iterated_to()), bucket.count_at_value())
        });
        Histogram(buckets.collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    fn histogram(latencies_ns: &[u64]) -> Histogram {
        let mut recorder = HistogramRecorder::default();
        latencies_ns.iter().for_each(|latency_ns| recorder.record(*latency_ns));
        recorder.histogram()
    }

    #[test]
    fn a_few_slow_ios_on_one_host_do_not_move_the_merged_p99() {
        let mut merged = histogram(&[100_000; 9950]);
        merged.merge(&histogram(&[10_000_000; 50]));
        assert!(merged.quantile_ns(0.99).unwrap().abs_diff(100_000) < 400);
        assert!(merged.quantile_ns(0.999).unwrap().abs_diff(10_000_000) < 40_000);
    }

    #[test]
    fn no_ios_have_no_latency() {
        assert_eq!(histogram(&[]).quantile_ns(0.5), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn merged_percentiles_match_the_sorted_latencies(
            mut all in prop::collection::vec(1u64..10_000_000_000, 2..300),
            percent in 1usize..=100,
        ) {
            let (first, second) = all.split_at(all.len() / 2);
            let mut merged = histogram(first);
            merged.merge(&histogram(second));
            prop_assert_eq!(&merged, &histogram(&all));

            all.sort_unstable();
            let exact = all[(all.len() * percent).div_ceil(100) - 1] as f64;
            let found = merged.quantile_ns(percent as f64 / 100.0).unwrap() as f64;
            prop_assert!((found / exact - 1.0).abs() <= 0.004, "{found} for {exact}");
        }
    }
}
