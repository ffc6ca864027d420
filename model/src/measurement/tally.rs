//! Counts of I/Os, with their bytes and latencies, for each direction.

use std::time::Duration;

use crate::histogram::{Histogram, HistogramRecorder};

/// One value for each direction of I/O.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ByDirection<T> {
    pub read: T,
    pub write: T,
    pub trim: T,
    pub flush: T,
}

impl<T> ByDirection<T> {
    pub fn map<U>(&self, mut f: impl FnMut(&T) -> U) -> ByDirection<U> {
        ByDirection {
            read: f(&self.read),
            write: f(&self.write),
            trim: f(&self.trim),
            flush: f(&self.flush),
        }
    }

    /// Pairs each value with the value of the same direction in `other`.
    pub fn zip<'a, U>(&'a self, other: &'a ByDirection<U>) -> ByDirection<(&'a T, &'a U)> {
        ByDirection {
            read: (&self.read, &other.read),
            write: (&self.write, &other.write),
            trim: (&self.trim, &other.trim),
            flush: (&self.flush, &other.flush),
        }
    }

    /// Returns each value with the name of its direction.
    pub fn named(&self) -> [(&'static str, &T); 4] {
        [("read", &self.read), ("write", &self.write), ("trim", &self.trim), ("flush", &self.flush)]
    }
}

/// The totals of some I/Os in one direction.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// The number of I/Os that completed.
    pub ios: u64,
    /// The bytes of the I/Os that completed.
    pub bytes: u64,
    /// The sum of the latencies. This saturates at `u64::MAX`.
    pub latency_sum_ns: u64,
    pub latency_max_ns: u64,
    /// The number of I/Os that were due, but not yet sent, when a timed step ended. The time that
    /// each had waited by then counts as its latency. If these I/Os were left out, a stall at the
    /// end of the step would not show.
    pub unsent: u64,
}

impl Tally {
    /// Makes the tally of imported I/Os whose latencies were not measured. It has no mean and no
    /// maximum.
    pub fn without_latencies(ios: u64, bytes: u64) -> Self {
        Self { ios, bytes, latency_sum_ns: u64::MAX, latency_max_ns: 0, unsent: 0 }
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.ios += other.ios;
        self.unsent += other.unsent;
        self.bytes += other.bytes;
        self.latency_sum_ns = self.latency_sum_ns.saturating_add(other.latency_sum_ns);
        self.latency_max_ns = self.latency_max_ns.max(other.latency_max_ns);
    }

    /// The number of I/Os that have a latency: the completed ones and the unsent ones.
    pub fn timed_ios(&self) -> u64 {
        self.ios + self.unsent
    }

    /// The mean latency. Returns `None` if there were no I/Os, or if the sum overflowed, which can
    /// happen if a step runs far behind its rate limit for an hour.
    pub fn mean_latency_ns(&self) -> Option<f64> {
        if self.timed_ios() == 0 || self.latency_sum_ns == u64::MAX {
            return None;
        }
        Some(self.latency_sum_ns as f64 / self.timed_ios() as f64)
    }

    /// The longest latency, or `None` if there were no I/Os or they were not timed.
    pub fn max_latency_ns(&self) -> Option<u64> {
        let is_untimed = self.latency_max_ns == 0 && self.latency_sum_ns == u64::MAX;
        if self.timed_ios() == 0 || is_untimed { None } else { Some(self.latency_max_ns) }
    }

    /// Reads a percentile from the `histogram` of the same I/Os. The histogram gives the middle of
    /// a bucket, which may be above the longest real latency, so the result is capped at the exact
    /// maximum.
    pub fn quantile_ns(&self, histogram: &Histogram, share: f64) -> Option<u64> {
        histogram.quantile_ns(share).map(|latency_ns| latency_ns.min(self.latency_max_ns))
    }

    pub fn iops(&self, elapsed: Duration) -> Option<f64> {
        per_second(self.ios, elapsed)
    }

    pub fn mb_per_s(&self, elapsed: Duration) -> Option<f64> {
        mb_per_s(self.bytes, elapsed)
    }
}

impl ByDirection<Tally> {
    pub fn add(&mut self, other: &Self) {
        self.read.add(&other.read);
        self.write.add(&other.write);
        self.trim.add(&other.trim);
        self.flush.add(&other.flush);
    }

    /// Adds up the reads and the writes. TRIM and flush transfer no data, so they are left out.
    pub fn transfers(&self) -> Tally {
        let mut both = self.read;
        both.add(&self.write);
        both
    }
}

impl ByDirection<Histogram> {
    pub fn merge(&mut self, other: &Self) {
        self.read.merge(&other.read);
        self.write.merge(&other.write);
        self.trim.merge(&other.trim);
        self.flush.merge(&other.flush);
    }
}

impl ByDirection<HistogramRecorder> {
    /// Adds each of `histograms` to the recorder of the same direction.
    pub fn record_all(&mut self, histograms: &ByDirection<Histogram>) {
        self.read.record_histogram(&histograms.read);
        self.write.record_histogram(&histograms.write);
        self.trim.record_histogram(&histograms.trim);
        self.flush.record_histogram(&histograms.flush);
    }

    /// Returns what has been recorded, and empties the recorders.
    pub fn take(&mut self) -> ByDirection<Histogram> {
        ByDirection {
            read: self.read.take(),
            write: self.write.take(),
            trim: self.trim.take(),
            flush: self.flush.take(),
        }
    }
}

/// The tally and the histogram of some I/Os. Both merge without loss, so a latency figure for
/// several steps is computed from all of their I/Os, and is never a mean of the steps' figures.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Latencies {
    pub tally: Tally,
    pub histogram: Histogram,
}

impl Latencies {
    pub fn add(&mut self, tally: &Tally, histogram: &Histogram) {
        self.tally.add(tally);
        self.histogram.merge(histogram);
    }

    /// The latency that `share` of the I/Os did not exceed, or `None` if there were no I/Os.
    pub fn quantile_ns(&self, share: f64) -> Option<u64> {
        self.tally.quantile_ns(&self.histogram, share)
    }
}

/// Computes a throughput in megabytes of 10^6 bytes. Returns `None` if no time has passed.
pub fn mb_per_s(bytes: u64, elapsed: Duration) -> Option<f64> {
    per_second(bytes, elapsed).map(|bytes_per_s| bytes_per_s / 1e6)
}

pub(super) fn per_second(count: u64, elapsed: Duration) -> Option<f64> {
    if elapsed.is_zero() {
        return None;
    }
    Some(count as f64 / elapsed.as_secs_f64())
}
