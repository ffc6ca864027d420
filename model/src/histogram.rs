//! Latency histograms. They merge without loss, so percentiles are never averaged.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// Two significant figures: a bucket is under 1% wide, so its middle is within 0.4% of any latency
/// in it.
const SIGNIFICANT_FIGURES: u8 = 2;

/// About 39 hours. A longer latency is counted in the last bucket.
const MAX_LATENCY_NS: u64 = 1 << 47;

/// Counts of I/Os by the middle of their latency's bucket, in nanoseconds.
///
/// A run may hold a million of these, so each is packed: for every bucket, the step up from the
/// latency before and the count, both in LEB128.
#[derive(Clone)]
pub struct Histogram(Packed);

#[derive(Clone)]
enum Packed {
    InMemory(Box<[u8]>),
    Shelved(Arc<dyn Shelved>),
}

/// A histogram's bytes, which the reader of a very large run has put away outside its memory.
pub trait Shelved: Send + Sync {
    fn fetch(&self) -> Vec<u8>;
}

impl Histogram {
    fn bytes(&self) -> Cow<'_, [u8]> {
        match &self.0 {
            Packed::InMemory(bytes) => Cow::Borrowed(bytes),
            Packed::Shelved(shelved) => Cow::Owned(shelved.fetch()),
        }
    }

    fn is_empty(&self) -> bool {
        matches!(&self.0, Packed::InMemory(bytes) if bytes.is_empty())
    }

    /// Offers its bytes to `put_away`, and lets go of them if that takes them.
    pub fn shelve(&mut self, put_away: impl FnOnce(&[u8]) -> Option<Arc<dyn Shelved>>) {
        if let Packed::InMemory(bytes) = &self.0
            && !bytes.is_empty()
            && let Some(shelved) = put_away(bytes)
        {
            self.0 = Packed::Shelved(shelved);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if self.is_empty() {
            self.clone_from(other);
        } else if !other.is_empty() {
            self.extend(other.buckets());
        }
    }

    /// The latency that `share` of the I/Os did not exceed, or `None` if there were none.
    pub fn quantile_ns(&self, share: f64) -> Option<u64> {
        self.quantiles_ns([share]).map(|[latency_ns]| latency_ns)
    }

    /// The same for several `shares`, which must rise. It unpacks the histogram only once.
    pub fn quantiles_ns<const N: usize>(&self, shares: [f64; N]) -> Option<[u64; N]> {
        let buckets = Vec::from_iter(self.buckets());
        let total: u64 = buckets.iter().map(|(_, count)| count).sum();
        let (mut buckets, mut seen, mut latency_ns) = (buckets.into_iter(), 0, 0);
        let mut found_ns = [0; N];
        for (found_ns, share) in found_ns.iter_mut().zip(shares) {
            // The nudge keeps 0.99 × 100 from rounding up to rank 100.
            let rank = ((share * total as f64 - 1e-6).ceil() as u64).max(1);
            while seen < rank {
                let (next_ns, count) = buckets.next()?;
                (latency_ns, seen) = (next_ns, seen + count);
            }
            *found_ns = latency_ns;
        }
        Some(found_ns)
    }

    /// Each latency with its count, shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let (bytes, mut offset, mut latency_ns) = (self.bytes(), 0, 0);
        std::iter::from_fn(move || {
            let mut rest = &bytes[offset..];
            latency_ns += leb128::read::unsigned(&mut rest).ok()?;
            let count = leb128::read::unsigned(&mut rest).ok()?;
            offset = bytes.len() - rest.len();
            Some((latency_ns, count))
        })
    }
}

impl Default for Histogram {
    fn default() -> Self {
        Self(Packed::InMemory(Box::default()))
    }
}

impl PartialEq for Histogram {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for Histogram {}

impl Extend<(u64, u64)> for Histogram {
    fn extend<I: IntoIterator<Item = (u64, u64)>>(&mut self, buckets: I) {
        let mut all = Vec::from_iter(self.buckets().chain(buckets));
        all.sort_by_key(|(latency_ns, _)| *latency_ns);
        let (mut packed, mut before_ns) = (Vec::with_capacity(4 * all.len()), 0);
        for same in all.chunk_by(|a, b| a.0 == b.0) {
            let latency_ns = same[0].0;
            let count = same.iter().fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
            for number in [latency_ns - before_ns, count] {
                leb128::write::unsigned(&mut packed, number).expect("a vector has room");
            }
            before_ns = latency_ns;
        }
        self.0 = Packed::InMemory(packed.as_slice().into());
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.buckets()).finish()
    }
}

/// Builds a [`Histogram`] in constant memory, without allocating per I/O.
#[derive(Debug)]
pub struct HistogramRecorder {
    counts: hdrhistogram::Histogram<u64>,
    /// A latency from each bucket that is in use. To search all the buckets for these would cost
    /// more than a simulated second does.
    used_ns: Vec<u64>,
}

impl Default for HistogramRecorder {
    fn default() -> Self {
        let counts = hdrhistogram::Histogram::new_with_max(MAX_LATENCY_NS, SIGNIFICANT_FIGURES);
        Self { counts: counts.expect("the bounds are constants"), used_ns: Vec::new() }
    }
}

impl HistogramRecorder {
    /// Counts `count` I/Os, which must be at least one.
    #[inline]
    pub fn record(&mut self, latency_ns: u64, count: u64) {
        let latency_ns = latency_ns.min(MAX_LATENCY_NS);
        if self.counts.count_at(latency_ns) == 0 {
            self.used_ns.push(latency_ns);
        }
        self.counts.saturating_record_n(latency_ns, count);
    }

    /// Returns all that it has recorded, and starts afresh.
    pub fn take(&mut self) -> Histogram {
        let mut histogram = Histogram::default();
        if !self.used_ns.is_empty() {
            let bucket = |ns| (self.counts.median_equivalent(ns), self.counts.count_at(ns));
            histogram.extend(self.used_ns.drain(..).map(bucket));
            self.counts.reset();
        }
        histogram
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    fn histogram(latencies_ns: &[u64]) -> Histogram {
        let mut recorder = HistogramRecorder::default();
        latencies_ns.iter().for_each(|latency_ns| recorder.record(*latency_ns, 1));
        recorder.take()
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
