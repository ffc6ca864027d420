//! What a step measured: counts, bytes, times and histograms. Rates and percentiles are derived
//! from these when they are needed. Anything that was not measured is `None`, never 0.

mod fio_job;
pub mod profile;
mod sample;
mod tally;

use std::time::Duration;

pub use fio_job::{FioFigures, FioJob, FioLatency};
pub use sample::{Percentiles, Sample};
pub use tally::{ByDirection, Latencies, Tally, mb_per_s};

use self::profile::Profile;
use self::tally::per_second;
use crate::drive::EraseMethod;
use crate::histogram::Histogram;
use crate::self_test::SelfTestResult;
use crate::verification::Verification;

/// A step's figures are invalid if ssdrig was [paused](Measurement::paused) for at least this share
/// of the step.
const INVALIDATING_PAUSE_SHARE: f64 = 0.01;

/// Everything that one step measured on one drive. If the step runs several workloads at once (its
/// *streams*), each has a measurement of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Measurement {
    /// The time from the first submission to the last completion.
    pub elapsed: Duration,
    /// The time in which at least one I/O was outstanding.
    pub busy: Option<Duration>,
    /// How long the drive sat idle between the previous step and this one.
    pub gap: Option<Duration>,
    /// The longest time in which no I/O completed.
    pub longest_completion_wait: Option<Duration>,
    /// How long ssdrig was paused during the step, if it was: the process was stopped, or its
    /// machine was suspended or starved of CPU.
    pub paused: Option<Duration>,
    pub tallies: ByDirection<Tally>,
    pub histograms: ByDirection<Histogram>,
    /// The bytes that the drive wrote to flash, if it reports them.
    pub flash_bytes: Option<u64>,
    /// Why there are no `flash_bytes` although the drive counts them, worded to follow "because".
    pub flash_bytes_unknown_because: Option<String>,
    /// The energy that the drive used, if that was measured.
    pub microjoules: Option<u64>,
    /// If several drives start each step at the same moment (run *together*), the period of the
    /// step in which all of them on this host were working.
    pub overlap: Option<TransferPeriod>,
    /// How long this drive had been working when the last of the drives that run together with it
    /// began.
    pub head_start: Option<Duration>,
    /// The warm-up, which came before `elapsed` and counts in none of the other figures.
    pub warmup: Option<TransferPeriod>,
    /// An I/O may be sent in the warm-up and complete after it. This is the total time that such
    /// I/Os spent in the warm-up. Their latencies include that time.
    pub latency_in_warmup_ns: u64,
    /// How late the I/Os were sent, if a rate or a trace made them due at set times. Their
    /// latencies include this lag.
    pub lag: Option<Lag>,
    pub ended_by: Option<StepLimit>,
    /// The name of the engine that sent the I/O: `io_uring`, `threads` or `simulator`.
    pub engine: Option<String>,
    /// Whether the drive's volatile write cache was on, if the drive reports that.
    pub write_cache: Option<bool>,
    pub erased_by: Option<EraseMethod>,
    pub self_test: Option<Box<SelfTestResult>>,
    pub verification: Option<Verification>,
    /// How the power cut went, if the step ended with one.
    pub power_cut: Option<PowerCutResult>,
    pub score: Option<Score>,
    /// The busy time for reads, and the busy time for writes. Only a trace replay reports these.
    pub busy_reading_and_writing: Option<(Duration, Duration)>,
    /// How the rounds went. Only a `rounds` step, which repeats its nested steps, reports this.
    pub rounds: Option<RoundsSummary>,
    /// A time series of the step's rate. This is recorded only if a cliff report, which looks for a
    /// sudden change in rate, covers the step.
    pub profile: Option<Profile>,
    /// Whether the step is a workload of TRIMs alone, which then give its
    /// [headline](Self::headline) figures.
    pub measures_trims: bool,
    /// How the step found its rate, if it has a `latency_target`.
    pub rate_search: Option<RateSearch>,
    /// The CPUs that the workers were kept on, such as `0-7,16-23`, if they could not use them all.
    pub cpus: Option<String>,
    /// The job in fio's output that the measurement was imported from.
    pub fio: Option<Box<FioJob>>,
}

/// How a cut of the drive's power, with I/O in flight, went.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PowerCutResult {
    /// Whether the drive was seen to lose its power while it was being written.
    pub happened: bool,
    pub came_back: bool,
    /// The time from the end of the hook until the drive could be read. A simulated drive has none.
    pub back_after: Option<Duration>,
}

impl PowerCutResult {
    /// Whether the step lasted until its cut. If it did not, no hook ran, so the drive neither went
    /// away nor was timed coming back.
    pub fn was_begun(self) -> bool {
        self.happened || !self.came_back || self.back_after.is_some()
    }
}

/// The search for the highest rate that meets a latency target.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RateSearch {
    /// The rate at which the step was measured.
    pub iops: u64,
    /// The short runs that found that rate, in order.
    pub trials: Vec<RateTrial>,
}

/// One short run at one rate, in a [`RateSearch`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RateTrial {
    pub iops: u64,
    /// The latency at the target's percentile.
    pub latency_ns: u64,
    /// Whether the drive kept up with the rate, and met the target.
    pub met_target: bool,
}

/// How a `rounds` step went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RoundsSummary {
    /// The number of rounds that ran.
    pub count: u32,
    /// Whether the drive reached a steady state, or `None` if the step tracks no figure.
    pub steady: Option<bool>,
}

/// The times from when I/Os were due until they were sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lag {
    /// The sum over all of the I/Os. This saturates at `u64::MAX`.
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

/// A number that a hook (an external program that runs as a step) measured and printed, such as the
/// time that a compile took.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Score {
    /// The number exactly as the hook printed it.
    pub printed: String,
    pub unit: String,
}

impl Score {
    pub fn value(&self) -> Option<f64> {
        self.printed.parse().ok()
    }
}

/// A period within a step, such as its warm-up, with the bytes that were transferred in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TransferPeriod {
    pub length: Duration,
    pub read_bytes: u64,
    pub write_bytes: u64,
}

impl TransferPeriod {
    /// Adds what another worker transferred in the same period.
    fn plus_concurrent(self, other: Self) -> Self {
        Self {
            length: self.length.max(other.length),
            read_bytes: self.read_bytes + other.read_bytes,
            write_bytes: self.write_bytes + other.write_bytes,
        }
    }
}

/// Which of a step's limits ended it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepLimit {
    Duration,
    Bytes,
}

impl Measurement {
    /// Adds the next sample. This rebuilds the elapsed time and the tallies of a step that was cut
    /// short, and left only its samples.
    pub fn add_sample(&mut self, sample: &Sample) {
        self.elapsed = sample.end;
        self.tallies.add(&sample.tallies);
    }

    /// Adds what another worker measured on the same drive at the same time.
    pub fn merge(&mut self, other: Self) {
        self.elapsed = self.elapsed.max(other.elapsed);
        // The drive's busy time is estimated as the sum of the workers', capped at the elapsed
        // time. That is exact if the workers were never busy at the same time, or if one of them
        // was always busy.
        self.busy = combine(self.busy, other.busy, |a, b| (a + b).min(self.elapsed));
        self.longest_completion_wait =
            combine(self.longest_completion_wait, other.longest_completion_wait, Ord::max);
        self.paused = self.paused.max(other.paused);

        self.latency_in_warmup_ns += other.latency_in_warmup_ns;
        self.tallies.add(&other.tallies);
        self.histograms.merge(&other.histograms);

        // Each worker read the counters of the whole drive, so a sum would count the flash writes
        // and the energy twice.
        self.flash_bytes = combine(self.flash_bytes, other.flash_bytes, Ord::max);
        self.microjoules = combine(self.microjoules, other.microjoules, Ord::max);

        self.overlap = combine(self.overlap, other.overlap, TransferPeriod::plus_concurrent);
        self.head_start = combine(self.head_start, other.head_start, Ord::max);
        self.warmup = combine(self.warmup, other.warmup, TransferPeriod::plus_concurrent);
        self.lag = combine(self.lag, other.lag, Lag::plus);
        self.ended_by = combine(self.ended_by, other.ended_by, Ord::min);
        self.verification =
            combine(self.verification.take(), other.verification, |mut ours, theirs| {
                ours.merge(theirs);
                ours
            });
    }

    /// The bytes that were read and written, including those of the warm-up.
    pub fn bytes_with_warmup(&self) -> u64 {
        let warmup = self.warmup.unwrap_or_default();
        self.tallies.transfers().bytes + warmup.read_bytes + warmup.write_bytes
    }

    /// The mean number of I/Os outstanding while the drive was busy, by Little's law.
    pub fn mean_queue_depth(&self) -> Option<f64> {
        let mut all = self.transfers_and_trims();
        all.add(&self.tallies.flush);
        let latency_sum_ns = all.mean_latency_ns()? * all.timed_ios() as f64;

        // A latency includes time in which the I/O had not been sent yet, or the step was not being
        // measured yet. The busy time includes neither, so both are subtracted.
        let lag_ns = self.lag.unwrap_or_default().sum_ns;
        let outstanding_ns = latency_sum_ns - (lag_ns as f64 + self.latency_in_warmup_ns as f64);

        let busy = self.busy?;
        if busy.is_zero() || outstanding_ns <= 0.0 {
            return None;
        }
        Some(outstanding_ns / busy.as_nanos() as f64)
    }

    /// The share of the step in which no I/O was outstanding.
    pub fn idle_share(&self) -> Option<f64> {
        if self.elapsed.is_zero() {
            return None;
        }
        Some(1.0 - self.busy?.div_duration_f64(self.elapsed))
    }

    /// The mean time from when an I/O was due until it was sent. Returns `None` if the I/Os were
    /// not due at set times, or if the sum overflowed.
    pub fn mean_lag(&self) -> Option<Duration> {
        let sum_ns = self.lag?.sum_ns;
        if sum_ns == u64::MAX {
            return None;
        }

        // A trace's flushes are due at set times too. Those of `flush_every` are not.
        let mut scheduled_ios = self.transfers_and_trims().timed_ios();
        if self.is_trace_replay() {
            scheduled_ios += self.tallies.flush.timed_ios();
        }
        sum_ns.checked_div(scheduled_ios).map(Duration::from_nanos)
    }

    fn is_trace_replay(&self) -> bool {
        self.busy_reading_and_writing.is_some()
    }

    /// Whether ssdrig's [pauses](Self::paused) took enough of the step to change its rates.
    pub fn is_invalidated_by_pause(&self) -> bool {
        let Some(pause) = self.paused else { return false };
        let has_rates = self.headline().timed_ios() > 0;
        has_rates && pause >= self.elapsed.mul_f64(INVALIDATING_PAUSE_SHARE)
    }

    /// The I/Os that the step's IOPS, MB/s and latency describe: its reads and writes together, or
    /// the TRIMs of a TRIM workload.
    pub fn headline(&self) -> Tally {
        if let Some(mixed) = self.mixed_by_fio() {
            return mixed.tally;
        }
        if self.measures_trims { self.tallies.trim } else { self.tallies.transfers() }
    }

    /// The reads and writes together, if the step is imported and fio counted them so.
    pub fn mixed_by_fio(&self) -> Option<&Latencies> {
        Some(&self.fio.as_ref()?.mixed.as_ref()?.0)
    }

    /// All of a step's I/Os but its flushes.
    pub fn transfers_and_trims(&self) -> Tally {
        let mut all = self.tallies.transfers();
        all.add(&self.tallies.trim);
        all
    }

    /// The latencies of the step's [headline](Self::headline) I/Os.
    pub fn headline_latencies(&self) -> Latencies {
        if let Some(mixed) = self.mixed_by_fio() {
            return mixed.clone();
        }
        if self.measures_trims {
            return Latencies { tally: self.tallies.trim, histogram: self.histograms.trim.clone() };
        }
        let mut histogram = self.histograms.read.clone();
        histogram.merge(&self.histograms.write);
        Latencies { tally: self.tallies.transfers(), histogram }
    }

    pub fn flush_latencies(&self) -> Latencies {
        Latencies { tally: self.tallies.flush, histogram: self.histograms.flush.clone() }
    }

    /// The drive's mean power during the step.
    pub fn watts(&self) -> Option<f64> {
        per_second(self.microjoules?, self.elapsed).map(|microwatts| microwatts / 1e6)
    }

    /// The bytes that the drive wrote to flash for each byte that the host wrote.
    pub fn write_amplification(&self) -> Option<f64> {
        let host_bytes = self.tallies.write.bytes;
        if host_bytes == 0 {
            return None;
        }
        Some(self.flash_bytes? as f64 / host_bytes as f64)
    }
}

/// Combines two workers' values. If either worker did not measure its value, there is no result.
fn combine<T>(ours: Option<T>, theirs: Option<T>, add: impl Fn(T, T) -> T) -> Option<T> {
    Some(add(ours?, theirs?))
}
