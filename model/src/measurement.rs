//! What a step measured: bytes, times and histograms. Rates and percentiles are derived from these,
//! and what was not measured is `None`.

use std::time::Duration;

use crate::histogram::Histogram;

/// One value for each direction of I/O.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ByDirection<T> {
    pub read: T,
    pub write: T,
    pub trim: T,
}

impl<T> ByDirection<T> {
    pub fn map<U>(&self, mut f: impl FnMut(&T) -> U) -> ByDirection<U> {
        ByDirection { read: f(&self.read), write: f(&self.write), trim: f(&self.trim) }
    }

    /// Each value with its direction's name.
    pub fn named(&self) -> [(&'static str, &T); 3] {
        [("read", &self.read), ("write", &self.write), ("trim", &self.trim)]
    }
}

/// Completed I/Os in one direction.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub ios: u64,
    pub bytes: u64,
    pub latency_sum_ns: u64,
    pub latency_max_ns: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.ios += other.ios;
        self.bytes += other.bytes;
        self.latency_sum_ns = self.latency_sum_ns.saturating_add(other.latency_sum_ns);
        self.latency_max_ns = self.latency_max_ns.max(other.latency_max_ns);
    }

    pub fn mean_latency_ns(&self) -> Option<f64> {
        (self.ios > 0).then(|| self.latency_sum_ns as f64 / self.ios as f64)
    }

    /// A percentile from this tally's `histogram`, never above the exact maximum.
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
    }

    /// Reads and writes as one. TRIM moves no data, so it is left out.
    pub fn transfers(&self) -> Tally {
        let mut both = self.read;
        both.add(&self.write);
        both
    }
}

/// A rate in megabytes of 10^6.
pub fn mb_per_s(bytes: u64, elapsed: Duration) -> Option<f64> {
    per_second(bytes, elapsed).map(|rate| rate / 1e6)
}

fn per_second(count: u64, elapsed: Duration) -> Option<f64> {
    (!elapsed.is_zero()).then(|| count as f64 / elapsed.as_secs_f64())
}

/// The I/Os that completed in one second of a step. The last sample covers what is left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample {
    /// From the start of the step to the end of this sample.
    pub end: Duration,
    pub length: Duration,
    pub tallies: ByDirection<Tally>,
    /// How much of the step was done by then, in thousandths.
    pub progress: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Measurement {
    /// From the first submission to the last completion.
    pub elapsed: Duration,
    /// The time in which at least one I/O was outstanding.
    pub busy: Option<Duration>,
    /// How long the drive sat idle between the step before and this one.
    pub gap: Option<Duration>,
    /// The longest wait for a completion.
    pub longest_silence: Option<Duration>,
    pub tallies: ByDirection<Tally>,
    pub histograms: ByDirection<Histogram>,
    /// Bytes written to flash, where the drive tells.
    pub flash_bytes: Option<u64>,
    /// The energy that the drive used, where that is known.
    pub microjoules: Option<u64>,
    pub overlap: Option<Overlap>,
    pub ended_by: Option<Limit>,
    /// What moved the data: `io_uring`, `threads` or `simulator`.
    pub engine: Option<String>,
}

/// What one bay moved while all the bays of its group were working.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Overlap {
    pub length: Duration,
    pub read_bytes: u64,
    pub write_bytes: u64,
}

/// Which of a step's limits ended it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Duration,
    Bytes,
}

impl Measurement {
    /// All that is known of a step that left only its samples.
    pub fn from_samples(samples: &[Sample]) -> Option<Self> {
        let mut measurement = Self { elapsed: samples.last()?.end, ..Self::default() };
        samples.iter().for_each(|sample| measurement.tallies.add(&sample.tallies));
        Some(measurement)
    }

    /// The mean number of I/Os outstanding while the drive was busy, by Little's law.
    pub fn mean_queue_depth(&self) -> Option<f64> {
        let waited_ns: f64 =
            self.tallies.named().iter().map(|(_, tally)| tally.latency_sum_ns as f64).sum();
        let busy = self.busy.filter(|busy| !busy.is_zero() && waited_ns > 0.0)?;
        Some(waited_ns / busy.as_nanos() as f64)
    }

    /// A percentile of reads and writes together.
    pub fn transfer_quantile_ns(&self, share: f64) -> Option<u64> {
        let mut both = self.histograms.read.clone();
        both.merge(&self.histograms.write);
        self.tallies.transfers().quantile_ns(&both, share)
    }

    pub fn watts(&self) -> Option<f64> {
        per_second(self.microjoules?, self.elapsed).map(|microwatts| microwatts / 1e6)
    }

    pub fn write_amplification(&self) -> Option<f64> {
        let host_bytes = self.tallies.write.bytes;
        self.flash_bytes.filter(|_| host_bytes > 0).map(|flash| flash as f64 / host_bytes as f64)
    }
}
