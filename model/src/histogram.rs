//! Latency histograms. They merge without loss, so a percentile of several steps or drives is read
//! from their merged histogram, and is never an average of percentiles.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// With two significant figures a bucket is under 1% wide, so its middle is within 0.4% of any
/// latency in it.
const SIGNIFICANT_FIGURES: u8 = 2;

/// The longest latency that has a bucket, which is about 39 hours. A longer latency is counted in
/// the last bucket.
const MAX_LATENCY_NS: u64 = 1 << 47;

/// The number of I/Os in each latency bucket. A bucket is known by the latency in its middle, in
/// nanoseconds.
///
/// A run may hold a million histograms, so each is packed into bytes. Every bucket that is in use
/// is stored as two LEB128 numbers: the increase in latency from the previous bucket, and the
/// count.
///
/// An imported result may have percentiles that its tool stated, with or without buckets. See
/// [`Histogram::stated`].
#[derive(Clone)]
pub struct Histogram(Packed);

/// Where a histogram's packed bytes are.
#[derive(Clone)]
enum Packed {
    InMemory(Box<[u8]>),
    Offloaded(Arc<dyn OffloadedHistogram>),
    Stated(Box<(Vec<StatedPercentile>, Histogram)>),
}

/// A percentile as another tool gave it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StatedPercentile {
    /// Which percentile this is, so that p99.9 has 99,900,000.
    pub percent_millionths: u32,
    pub latency_ns: u64,
}

impl StatedPercentile {
    pub fn new(percent: f64, latency_ns: u64) -> Self {
        Self { percent_millionths: (percent * 1e6).round() as u32, latency_ns }
    }

    pub fn percent(self) -> f64 {
        f64::from(self.percent_millionths) / 1e6
    }
}

/// A handle to a histogram's packed bytes, which the code that loads a very large run has moved out
/// of memory.
pub trait OffloadedHistogram: Send + Sync {
    /// Reads the bytes back.
    fn fetch(&self) -> Vec<u8>;
}

impl Histogram {
    /// Makes the histogram of some I/Os that another tool measured, from the `percentiles` that it
    /// stated and the `buckets` that it counted. Either may be empty.
    ///
    /// Percentiles cannot be merged, so a merge drops them. A merge with I/Os that have no buckets
    /// drops the buckets too, because they would describe only some of the I/Os.
    pub fn stated(percentiles: Vec<StatedPercentile>, buckets: Self) -> Self {
        Self(Packed::Stated(Box::new((percentiles, buckets))))
    }

    /// The percentiles that another tool stated, or `None` if ssdrig has only buckets.
    pub fn stated_percentiles(&self) -> Option<&[StatedPercentile]> {
        if let Packed::Stated(stated) = &self.0 { Some(&stated.0) } else { None }
    }

    /// The latency that another tool stated for `share` of the I/Os, if it did.
    pub fn stated_quantile_ns(&self, share: f64) -> Option<u64> {
        let wanted = StatedPercentile::new(share * 100.0, 0).percent_millionths;
        let mut percentiles = self.stated_percentiles()?.iter();
        Some(percentiles.find(|stated| stated.percent_millionths == wanted)?.latency_ns)
    }

    pub fn has_buckets(&self) -> bool {
        match &self.0 {
            Packed::Stated(stated) => stated.1.has_buckets(),
            _ => !self.is_empty(),
        }
    }

    fn bytes(&self) -> Cow<'_, [u8]> {
        match &self.0 {
            Packed::InMemory(bytes) => Cow::Borrowed(bytes),
            Packed::Offloaded(offloaded) => Cow::Owned(offloaded.fetch()),
            Packed::Stated(stated) => stated.1.bytes(),
        }
    }

    fn is_empty(&self) -> bool {
        matches!(&self.0, Packed::InMemory(bytes) if bytes.is_empty())
    }

    /// Offers the packed bytes to `store`. If `store` returns a handle, the histogram frees the
    /// bytes, and fetches them through the handle whenever it needs them.
    pub fn offload(&mut self, store: impl FnOnce(&[u8]) -> Option<Arc<dyn OffloadedHistogram>>) {
        if let Packed::Stated(stated) = &mut self.0 {
            stated.1.offload(store);
        } else if let Packed::InMemory(bytes) = &self.0
            && !bytes.is_empty()
            && let Some(offloaded) = store(bytes)
        {
            self.0 = Packed::Offloaded(offloaded);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if self.is_empty() {
            self.clone_from(other);
        } else if self.has_buckets() && other.has_buckets() {
            self.extend(other.buckets());
        } else if !other.is_empty() {
            *self = Self::stated(Vec::new(), Self::default());
        }
    }

    /// The latency that `share` of the I/Os did not exceed, or `None` if there were no I/Os.
    pub fn quantile_ns(&self, share: f64) -> Option<u64> {
        self.quantiles_ns([share]).map(|[latency_ns]| latency_ns)
    }

    /// Computes [`quantile_ns`](Self::quantile_ns) for several `shares`, and unpacks the histogram
    /// only once. The shares must be in rising order.
    pub fn quantiles_ns<const N: usize>(&self, shares: [f64; N]) -> Option<[u64; N]> {
        let buckets: Vec<_> = self.buckets().collect();
        let total_ios: u64 = buckets.iter().map(|(_, count)| count).sum();

        let mut remaining_buckets = buckets.into_iter();
        let mut ios_so_far = 0;
        let mut latency_ns = 0;
        let mut quantiles_ns = [0; N];
        for (quantile_ns, share) in quantiles_ns.iter_mut().zip(shares) {
            // Floating-point error can leave the product just above a whole number. Subtracting
            // 1e-6 keeps `ceil` from moving such a product to the next rank.
            let rank = ((share * total_ios as f64 - 1e-6).ceil() as u64).max(1);
            while ios_so_far < rank {
                let (bucket_ns, count) = remaining_buckets.next()?;
                latency_ns = bucket_ns;
                ios_so_far += count;
            }
            *quantile_ns = latency_ns;
        }
        Some(quantiles_ns)
    }

    /// Returns the latency in nanoseconds and the count of each bucket, with the shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let bytes = self.bytes();
        let mut offset = 0;
        let mut latency_ns = 0;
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
        self.bytes() == other.bytes() && self.stated_percentiles() == other.stated_percentiles()
    }
}

impl Eq for Histogram {}

/// Adds buckets, each as its latency in nanoseconds and its count. They may come in any order.
impl Extend<(u64, u64)> for Histogram {
    fn extend<I: IntoIterator<Item = (u64, u64)>>(&mut self, buckets: I) {
        let mut all: Vec<_> = self.buckets().chain(buckets).collect();
        all.sort_by_key(|(latency_ns, _)| *latency_ns);

        let mut packed = Vec::with_capacity(4 * all.len());
        let mut previous_ns = 0;
        for same_latency in all.chunk_by(|(a_ns, _), (b_ns, _)| a_ns == b_ns) {
            let (latency_ns, _) = same_latency[0];
            let count = same_latency.iter().map(|(_, count)| *count).fold(0, u64::saturating_add);
            for number in [latency_ns - previous_ns, count] {
                leb128::write::unsigned(&mut packed, number).expect("a vector has room");
            }
            previous_ns = latency_ns;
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
    /// One latency from each bucket that is in use. `take` uses this list to find those buckets,
    /// because searching all of the buckets would take longer than simulating a second of I/O does.
    used_ns: Vec<u64>,
}

impl Default for HistogramRecorder {
    fn default() -> Self {
        let counts = hdrhistogram::Histogram::new_with_max(MAX_LATENCY_NS, SIGNIFICANT_FIGURES);
        Self { counts: counts.expect("the bounds are constants"), used_ns: Vec::new() }
    }
}

impl HistogramRecorder {
    /// Records `count` I/Os with this latency. The count must be at least one.
    #[inline]
    pub fn record(&mut self, latency_ns: u64, count: u64) {
        let latency_ns = latency_ns.min(MAX_LATENCY_NS);
        if self.counts.count_at(latency_ns) == 0 {
            self.used_ns.push(latency_ns);
        }
        self.counts.saturating_record_n(latency_ns, count);
    }

    /// Records every I/O of `histogram`.
    pub(crate) fn record_histogram(&mut self, histogram: &Histogram) {
        for (latency_ns, count) in histogram.buckets() {
            self.record(latency_ns, count);
        }
    }

    /// Returns what has been recorded, and empties the recorder.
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
        for latency_ns in latencies_ns {
            recorder.record(*latency_ns, 1);
        }
        recorder.take()
    }

    #[test]
    fn a_few_slow_ios_on_one_host_do_not_move_the_merged_p99() {
        let mut merged = histogram(&[100_000; 9950]);
        merged.merge(&histogram(&[10_000_000; 50]));
        assert!(merged.quantile_ns(0.99).unwrap().abs_diff(100_000) < 400);
        assert!(merged.quantile_ns(0.999).unwrap().abs_diff(10_000_000) < 40_000);
    }

    fn with_stated_p99(buckets: Histogram) -> Histogram {
        Histogram::stated(vec![StatedPercentile::new(99.0, 777)], buckets)
    }

    #[test]
    fn a_stated_percentile_survives_only_a_merge_with_no_ios() {
        let mut merged = Histogram::default();
        merged.merge(&with_stated_p99(histogram(&[100])));
        merged.merge(&Histogram::default());
        assert_eq!(merged.stated_quantile_ns(0.99), Some(777));

        merged.merge(&with_stated_p99(histogram(&[200])));
        assert_eq!(merged, histogram(&[100, 200]));
    }

    #[test]
    fn buckets_that_lack_some_of_the_ios_give_no_percentile() {
        let mut merged = histogram(&[100]);
        merged.merge(&with_stated_p99(Histogram::default()));
        merged.merge(&histogram(&[200]));
        assert_eq!(merged.quantile_ns(0.99), None);
        assert_eq!(merged.stated_quantile_ns(0.99), None);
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
