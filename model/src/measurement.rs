//! What a step measured: bytes, times and histograms. Rates and percentiles are derived from these,
//! and what was not measured is `None`.

use std::time::Duration;

use crate::drive::EraseMethod;
use crate::histogram::{Histogram, HistogramRecorder};
use crate::profile::Profile;
use crate::verification::Verification;

/// A host that is paused for this share of a step has spoilt the step's figures.
const SPOILING_PAUSE: f64 = 0.01;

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

    /// Pairs each value with that of the same direction in `other`.
    pub fn zip<'a, U>(&'a self, other: &'a ByDirection<U>) -> ByDirection<(&'a T, &'a U)> {
        ByDirection {
            read: (&self.read, &other.read),
            write: (&self.write, &other.write),
            trim: (&self.trim, &other.trim),
            flush: (&self.flush, &other.flush),
        }
    }

    /// Each value with its direction's name.
    pub fn named(&self) -> [(&'static str, &T); 4] {
        [("read", &self.read), ("write", &self.write), ("trim", &self.trim), ("flush", &self.flush)]
    }
}

/// The I/Os in one direction. `ios` and `bytes` count only those that completed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub ios: u64,
    pub bytes: u64,
    pub latency_sum_ns: u64,
    pub latency_max_ns: u64,
    /// I/Os that were due and not yet sent when a timed step ended. The time that each had waited by
    /// then counts as its latency, or a stall at the end of the step would hide.
    pub unsent: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.ios += other.ios;
        self.unsent += other.unsent;
        self.bytes += other.bytes;
        self.latency_sum_ns = self.latency_sum_ns.saturating_add(other.latency_sum_ns);
        self.latency_max_ns = self.latency_max_ns.max(other.latency_max_ns);
    }

    /// The number of I/Os that have a latency.
    pub fn timed_ios(&self) -> u64 {
        self.ios + self.unsent
    }

    /// There is no mean if the sum overflowed, as it can after an hour far behind a rate.
    pub fn mean_latency_ns(&self) -> Option<f64> {
        if self.timed_ios() == 0 || self.latency_sum_ns == u64::MAX {
            return None;
        }
        Some(self.latency_sum_ns as f64 / self.timed_ios() as f64)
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
        self.flush.add(&other.flush);
    }

    /// Reads and writes as one. TRIM and flush move no data, so they are left out.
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
    pub fn record_all(&mut self, histograms: &ByDirection<Histogram>) {
        let recorders = [&mut self.read, &mut self.write, &mut self.trim, &mut self.flush];
        for (recorder, (_, histogram)) in recorders.into_iter().zip(histograms.named()) {
            for (latency_ns, count) in histogram.buckets() {
                recorder.record(latency_ns, count);
            }
        }
    }

    pub fn take(&mut self) -> ByDirection<Histogram> {
        ByDirection {
            read: self.read.take(),
            write: self.write.take(),
            trim: self.trim.take(),
            flush: self.flush.take(),
        }
    }
}

/// The latencies of some I/Os. They merge without loss, so a figure for several steps is that of all
/// their I/Os, and never a mean of the steps' figures.
#[derive(Debug, Clone, Default)]
pub struct Latencies {
    pub tally: Tally,
    pub histogram: Histogram,
}

impl Latencies {
    pub fn add(&mut self, tally: &Tally, histogram: &Histogram) {
        self.tally.add(tally);
        self.histogram.merge(histogram);
    }

    pub fn quantile_ns(&self, share: f64) -> Option<u64> {
        self.tally.quantile_ns(&self.histogram, share)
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
    /// Absent for a direction with no I/O, and in the samples of the first release.
    pub percentiles: ByDirection<Option<Percentiles>>,
    /// How much of the step was done by then, in thousandths.
    pub progress: u32,
}

/// The latencies that half, 99% and 99.9% of some I/Os did not exceed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Percentiles {
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub p99_9_ns: u64,
}

impl Percentiles {
    /// `None` if there were no I/Os.
    pub fn of(tally: &Tally, histogram: &Histogram) -> Option<Self> {
        let found_ns = histogram.quantiles_ns([0.5, 0.99, 0.999])?;
        let [p50_ns, p99_ns, p99_9_ns] = found_ns.map(|ns| ns.min(tally.latency_max_ns));
        Some(Self { p50_ns, p99_ns, p99_9_ns })
    }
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
    /// How long the host did not run ssdrig during the step, if that happened.
    pub paused: Option<Duration>,
    pub tallies: ByDirection<Tally>,
    pub histograms: ByDirection<Histogram>,
    /// Bytes written to flash, where the drive tells.
    pub flash_bytes: Option<u64>,
    /// The energy that the drive used, where that is known.
    pub microjoules: Option<u64>,
    /// The part of the step in which all the bays of its group were working.
    pub overlap: Option<Stretch>,
    /// How long it had been working when the last of them began.
    pub lead: Option<Duration>,
    /// What came before `elapsed`, and is in none of the other figures.
    pub warmup: Option<Stretch>,
    /// The part of the summed latencies that passed in the warm-up, for I/Os that completed after it.
    pub latency_in_warmup_ns: u64,
    /// Under a rate limit or a trace's times, how long after they were due the I/Os were sent. Their latencies include it.
    pub lag: Option<Lag>,
    pub ended_by: Option<Limit>,
    /// What moved the data: `io_uring`, `threads` or `simulator`.
    pub engine: Option<String>,
    /// Whether the drive's volatile write cache was on, where it tells.
    pub write_cache: Option<bool>,
    pub erased_by: Option<EraseMethod>,
    pub verification: Option<Verification>,
    pub score: Option<Score>,
    /// For a replay: the time in which a read was outstanding, and a write.
    pub busy_reading_and_writing: Option<(Duration, Duration)>,
    pub rounds: Option<RoundsRun>,
    /// If a cliff report wants it.
    pub profile: Option<Profile>,
}

/// How a `rounds` step went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RoundsRun {
    pub count: u32,
    /// `None` if it tracked nothing.
    pub steady: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lag {
    pub sum_ns: u64,
    pub max_ns: u64,
}

impl Lag {
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self {
            sum_ns: self.sum_ns.saturating_add(other.sum_ns),
            max_ns: self.max_ns.max(other.max_ns),
        }
    }
}

/// A number that a hook printed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Score {
    pub printed: String,
    pub unit: String,
}

impl Score {
    pub fn value(&self) -> Option<f64> {
        self.printed.parse().ok()
    }
}

/// What was moved in some part of a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stretch {
    pub length: Duration,
    pub read_bytes: u64,
    pub write_bytes: u64,
}

impl Stretch {
    fn beside(self, other: Self) -> Self {
        Self {
            length: self.length.max(other.length),
            read_bytes: self.read_bytes + other.read_bytes,
            write_bytes: self.write_bytes + other.write_bytes,
        }
    }
}

/// Which of a step's limits ended it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Duration,
    Bytes,
}

impl Measurement {
    /// Adds a sample to all that is known of a step that has left only its samples.
    pub fn add_sample(&mut self, sample: &Sample) {
        self.elapsed = sample.end;
        self.tallies.add(&sample.tallies);
    }

    /// Adds what another worker measured on the same drive at the same time.
    pub fn merge(&mut self, other: Self) {
        fn both<T>(ours: Option<T>, theirs: Option<T>, add: impl Fn(T, T) -> T) -> Option<T> {
            ours.zip(theirs).map(|(ours, theirs)| add(ours, theirs))
        }
        self.elapsed = self.elapsed.max(other.elapsed);
        // This is exact if the workers were never busy at once, or if one of them always was.
        self.busy = both(self.busy, other.busy, |a, b| (a + b).min(self.elapsed));
        self.longest_silence = both(self.longest_silence, other.longest_silence, Ord::max);
        self.paused = self.paused.max(other.paused);
        self.latency_in_warmup_ns += other.latency_in_warmup_ns;
        self.tallies.add(&other.tallies);
        self.histograms.merge(&other.histograms);
        // Each worker read the whole drive's meters.
        self.flash_bytes = both(self.flash_bytes, other.flash_bytes, Ord::max);
        self.microjoules = both(self.microjoules, other.microjoules, Ord::max);
        self.overlap = both(self.overlap, other.overlap, Stretch::beside);
        self.lead = both(self.lead, other.lead, Ord::max);
        self.warmup = both(self.warmup, other.warmup, Stretch::beside);
        self.lag = both(self.lag, other.lag, Lag::plus);
        self.ended_by = both(self.ended_by, other.ended_by, Ord::min);
        self.verification =
            both(self.verification.take(), other.verification, |mut ours, theirs| {
                ours.merge(theirs);
                ours
            });
    }

    /// All that was read and written, in its warm-up too.
    pub fn moved_bytes(&self) -> u64 {
        self.tallies.transfers().bytes + self.warmup.map_or(0, |it| it.read_bytes + it.write_bytes)
    }

    /// The mean number of I/Os outstanding while the drive was busy, by Little's law.
    pub fn mean_queue_depth(&self) -> Option<f64> {
        let mut all = self.tallies.transfers();
        all.add(&self.tallies.trim);
        all.add(&self.tallies.flush);
        let latency_ns = all.mean_latency_ns()? * all.timed_ios() as f64;
        let outside_ns =
            self.lag.map_or(0, |lag| lag.sum_ns) as f64 + self.latency_in_warmup_ns as f64;
        let outstanding_ns = latency_ns - outside_ns;
        let busy = self.busy.filter(|busy| !busy.is_zero() && outstanding_ns > 0.0)?;
        Some(outstanding_ns / busy.as_nanos() as f64)
    }

    /// The share of the step in which no I/O was outstanding.
    pub fn idle_share(&self) -> Option<f64> {
        let busy = self.busy.filter(|_| !self.elapsed.is_zero())?;
        Some(1.0 - busy.div_duration_f64(self.elapsed))
    }

    pub fn mean_lag(&self) -> Option<Duration> {
        let mut scheduled_ios = self.tallies.transfers().timed_ios();
        // A trace's TRIMs and flushes have their times too, and the flushes of a rated step do not.
        if self.busy_reading_and_writing.is_some() {
            scheduled_ios += self.tallies.trim.timed_ios() + self.tallies.flush.timed_ios();
        }
        let sum_ns = self.lag.map(|lag| lag.sum_ns).filter(|sum_ns| *sum_ns < u64::MAX)?;
        sum_ns.checked_div(scheduled_ios).map(Duration::from_nanos)
    }

    /// Whether the host's pauses took enough of the step to change its rates.
    pub fn is_spoilt_by_pause(&self) -> bool {
        self.tallies.transfers().timed_ios() > 0
            && self.paused.is_some_and(|pause| pause >= self.elapsed.mul_f64(SPOILING_PAUSE))
    }

    /// The latencies of its reads and writes together.
    pub fn transfer_latencies(&self) -> Latencies {
        let mut histogram = self.histograms.read.clone();
        histogram.merge(&self.histograms.write);
        Latencies { tally: self.tallies.transfers(), histogram }
    }

    pub fn flush_latencies(&self) -> Latencies {
        Latencies { tally: self.tallies.flush, histogram: self.histograms.flush.clone() }
    }

    pub fn watts(&self) -> Option<f64> {
        per_second(self.microjoules?, self.elapsed).map(|microwatts| microwatts / 1e6)
    }

    pub fn write_amplification(&self) -> Option<f64> {
        let host_bytes = self.tallies.write.bytes;
        self.flash_bytes.filter(|_| host_bytes > 0).map(|flash| flash as f64 / host_bytes as f64)
    }
}
