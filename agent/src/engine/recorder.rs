//! Turns a job's completions into a sample for each second and one measurement for the whole step,
//! in constant memory.

use std::time::Duration;

use ssdrig_model::histogram::{Histogram, HistogramRecorder};
use ssdrig_model::measurement::{
    ByDirection, Lag, Measurement, Percentiles, Sample, Tally, TransferPeriod,
};

use crate::operation::{Io, Op};

/// The length of a sample.
pub(super) const SAMPLE_NS: u64 = 1_000_000_000;

/// One worker's share of a sample. Percentiles cannot be added up, so the share keeps histograms
/// until the shares of all the workers have been added together.
#[derive(Debug, Clone, Default)]
pub(crate) struct WorkerSample {
    /// The sample, without its percentiles.
    pub sample: Sample,
    pub histograms: ByDirection<Histogram>,
}

impl WorkerSample {
    /// Adds what another worker did in the same second.
    pub fn add(&mut self, other: &Self) {
        let sum = &mut self.sample;
        sum.tallies.add(&other.sample.tallies);
        sum.end = sum.end.max(other.sample.end);
        sum.length = sum.length.max(other.sample.length);
        // A step ends only when its slowest worker does.
        sum.progress_permille = sum.progress_permille.min(other.sample.progress_permille);
        self.histograms.merge(&other.histograms);
    }

    /// Returns the finished sample, with percentiles in place of the histograms.
    pub fn with_percentiles(self) -> Sample {
        let directions = self.sample.tallies.zip(&self.histograms);
        let percentiles =
            directions.map(|(tally, histogram)| Percentiles::from_histogram(tally, histogram));
        Sample { percentiles, ..self.sample }
    }
}

/// The counts and latency histograms of one job. Its times count from the end of the warm-up.
///
/// An I/O is recorded only in the current sample. [`take_sample`](Self::take_sample) adds that
/// sample to the step's totals, so call it a last time before
/// [`take_measurement`](Self::take_measurement).
#[derive(Debug, Default)]
pub(super) struct Recorder {
    /// The totals of all the samples that have been taken.
    step_tallies: ByDirection<Tally>,
    step_histograms: ByDirection<HistogramRecorder>,
    /// The totals of the current sample.
    sample_tallies: ByDirection<Tally>,
    sample_histograms: ByDirection<HistogramRecorder>,
    /// When the last sample ended, and the current one began.
    pub sampled_until_ns: u64,
    /// The bytes transferred while all the drives that run together were working. The job fills in
    /// the period's length.
    pub overlap: TransferPeriod,
    /// The bytes transferred in the warm-up. The job fills in the period's length.
    pub warmup: TransferPeriod,
    /// How much of the measured I/Os' total latency passed before the warm-up ended.
    pub latency_in_warmup_ns: u64,
    /// How late the I/Os were sent, if they had due times.
    pub lag: Lag,
}

impl Recorder {
    /// Counts a completed I/O in the current sample.
    #[inline]
    pub fn record(&mut self, io: Io, latency_ns: u64) {
        let Some((tally, histogram)) = self.counters_for(io.op) else { return };
        tally.add(&Tally {
            ios: 1,
            bytes: io.bytes.into(),
            latency_sum_ns: latency_ns,
            latency_max_ns: latency_ns,
            unsent: 0,
        });
        histogram.record(latency_ns, 1);
    }

    /// Counts `count` I/Os that were never sent, and had each been due for `wait_ns` when the step
    /// ended. They add to the latencies and the lag, but not to the throughput.
    pub fn record_unsent(&mut self, op: Op, wait_ns: u64, count: u64) {
        if count == 0 {
            return;
        }
        let Some((tally, histogram)) = self.counters_for(op) else { return };

        let sum_ns = wait_ns.saturating_mul(count);
        tally.add(&Tally {
            unsent: count,
            latency_sum_ns: sum_ns,
            latency_max_ns: wait_ns,
            ..Tally::default()
        });
        histogram.record(wait_ns, count);
        self.lag = self.lag.plus(Lag { sum_ns, max_ns: wait_ns });
    }

    /// Returns the current sample's tally and histogram for `op`. An erase has none.
    #[inline]
    fn counters_for(&mut self, op: Op) -> Option<(&mut Tally, &mut HistogramRecorder)> {
        let tallies = &mut self.sample_tallies;
        let histograms = &mut self.sample_histograms;
        match op {
            Op::Read => Some((&mut tallies.read, &mut histograms.read)),
            Op::Write { .. } => Some((&mut tallies.write, &mut histograms.write)),
            Op::Trim => Some((&mut tallies.trim, &mut histograms.trim)),
            Op::Flush => Some((&mut tallies.flush, &mut histograms.flush)),
            Op::Erase => None,
        }
    }

    /// Counts the time from when an I/O was due until it was sent.
    #[inline]
    pub fn record_lag(&mut self, lag_ns: u64) {
        self.lag = self.lag.plus(Lag { sum_ns: lag_ns, max_ns: lag_ns });
    }

    /// Counts the bytes of an I/O that completed while all the drives that run together were
    /// working.
    #[inline]
    pub fn record_overlap(&mut self, io: Io) {
        match io.op {
            Op::Read => self.overlap.read_bytes += u64::from(io.bytes),
            Op::Write { .. } => self.overlap.write_bytes += u64::from(io.bytes),
            Op::Trim | Op::Flush | Op::Erase => {}
        }
    }

    /// Counts the bytes of an I/O that belongs to the warm-up.
    pub fn record_warmup(&mut self, io: Io) {
        match io.op {
            Op::Read => self.warmup.read_bytes += u64::from(io.bytes),
            Op::Write { .. } => self.warmup.write_bytes += u64::from(io.bytes),
            Op::Trim | Op::Flush | Op::Erase => {}
        }
    }

    /// Ends the current sample at `end_ns`, and returns it. `progress` is the fraction of the step
    /// that is done.
    pub fn take_sample(&mut self, end_ns: u64, progress: f64) -> WorkerSample {
        let tallies = std::mem::take(&mut self.sample_tallies);
        let histograms = self.sample_histograms.take();
        self.step_tallies.add(&tallies);
        self.step_histograms.record_all(&histograms);

        let length_ns = end_ns - self.sampled_until_ns;
        self.sampled_until_ns = end_ns;

        let progress_per_mille = (progress.min(1.0) * 1000.0) as u32;
        let sample = Sample {
            end: Duration::from_nanos(end_ns),
            length: Duration::from_nanos(length_ns),
            tallies,
            percentiles: ByDirection::default(),
            progress_permille: progress_per_mille,
        };
        WorkerSample { sample, histograms }
    }

    /// Returns the totals and histograms of all the samples taken. Call it once, as the step ends.
    pub fn take_measurement(&mut self) -> Measurement {
        Measurement {
            elapsed: Duration::from_nanos(self.sampled_until_ns),
            tallies: self.step_tallies,
            latency_in_warmup_ns: self.latency_in_warmup_ns,
            histograms: self.step_histograms.take(),
            ..Measurement::default()
        }
    }
}
