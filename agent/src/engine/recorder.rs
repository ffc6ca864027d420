//! Turning completions into a sample per second and one measurement, in constant memory.

use std::time::Duration;

use ssdrig_model::histogram::{Histogram, HistogramRecorder};
use ssdrig_model::measurement::{
    ByDirection, Lag, Measurement, Percentiles, Sample, Stretch, Tally,
};

use super::{Io, Op};

pub(super) const SAMPLE_NS: u64 = 1_000_000_000;

/// One worker's share of a sample. Percentiles cannot be added up, so it has histograms until
/// every worker's share is in.
#[derive(Debug, Clone, Default)]
pub(crate) struct WorkerSample {
    pub sample: Sample,
    pub histograms: ByDirection<Histogram>,
}

impl WorkerSample {
    /// Adds what another worker did in the same second.
    pub fn add(&mut self, other: &Self) {
        let (sum, sample) = (&mut self.sample, &other.sample);
        sum.tallies.add(&sample.tallies);
        sum.end = sum.end.max(sample.end);
        sum.length = sum.length.max(sample.length);
        sum.progress = sum.progress.min(sample.progress);
        self.histograms.merge(&other.histograms);
    }

    pub fn with_percentiles(self) -> Sample {
        let directions = self.sample.tallies.zip(&self.histograms);
        let percentiles = directions.map(|(tally, histogram)| Percentiles::of(tally, histogram));
        Sample { percentiles, ..self.sample }
    }
}

/// Its times count from the start of the step.
#[derive(Debug, Default)]
pub(super) struct Recorder {
    /// Up to the last sample, and since then.
    earlier: ByDirection<Tally>,
    earlier_histograms: ByDirection<HistogramRecorder>,
    current: ByDirection<Tally>,
    histograms: ByDirection<HistogramRecorder>,
    pub sampled_ns: u64,
    pub overlap: Stretch,
    pub warmup: Stretch,
    pub latency_in_warmup_ns: u64,
    pub lag: Lag,
}

impl Recorder {
    /// Counts a completed I/O; `together` if all of its group's bays are working.
    #[inline]
    pub fn record(&mut self, io: Io, latency_ns: u64, together: bool) {
        let bytes = u64::from(io.bytes);
        let shared_bytes = if together { bytes } else { 0 };
        match io.op {
            Op::Read => self.overlap.read_bytes += shared_bytes,
            Op::Write { .. } => self.overlap.write_bytes += shared_bytes,
            Op::Trim | Op::Flush | Op::Erase => {}
        }
        let Some((tally, histogram)) = self.direction(io.op) else { return };
        tally.add(&Tally {
            ios: 1,
            bytes,
            latency_sum_ns: latency_ns,
            latency_max_ns: latency_ns,
            unsent: 0,
        });
        histogram.record(latency_ns, 1);
    }

    /// Counts I/Os that had each been due for `wait_ns` when the step ended, and were never sent.
    pub fn record_unsent(&mut self, op: Op, wait_ns: u64, count: u64) {
        if count == 0 {
            return;
        }
        let Some((tally, histogram)) = self.direction(op) else { return };
        let sum_ns = wait_ns.saturating_mul(count);
        let unsent = Tally {
            unsent: count,
            latency_sum_ns: sum_ns,
            latency_max_ns: wait_ns,
            ..Tally::default()
        };
        tally.add(&unsent);
        histogram.record(wait_ns, count);
        self.lag = self.lag.plus(Lag { sum_ns, max_ns: wait_ns });
    }

    #[inline]
    fn direction(&mut self, op: Op) -> Option<(&mut Tally, &mut HistogramRecorder)> {
        match op {
            Op::Read => Some((&mut self.current.read, &mut self.histograms.read)),
            Op::Write { .. } => Some((&mut self.current.write, &mut self.histograms.write)),
            Op::Trim => Some((&mut self.current.trim, &mut self.histograms.trim)),
            Op::Flush => Some((&mut self.current.flush, &mut self.histograms.flush)),
            Op::Erase => None,
        }
    }

    #[inline]
    pub fn record_lag(&mut self, lag_ns: u64) {
        self.lag = self.lag.plus(Lag { sum_ns: lag_ns, max_ns: lag_ns });
    }

    /// Counts an I/O that was sent in the warm-up.
    pub fn record_warming(&mut self, io: Io) {
        match io.op {
            Op::Read => self.warmup.read_bytes += u64::from(io.bytes),
            _ => self.warmup.write_bytes += u64::from(io.bytes),
        }
    }

    /// Ends the current sample at `end_ns`.
    pub fn sample(&mut self, end_ns: u64, progress: f64) -> WorkerSample {
        let tallies = std::mem::take(&mut self.current);
        let histograms = self.histograms.take();
        self.earlier.add(&tallies);
        self.earlier_histograms.record_all(&histograms);
        let sample = Sample {
            end: Duration::from_nanos(end_ns),
            length: Duration::from_nanos(end_ns - std::mem::replace(&mut self.sampled_ns, end_ns)),
            tallies,
            percentiles: ByDirection::default(),
            progress: (progress.min(1.0) * 1000.0) as u32,
        };
        WorkerSample { sample, histograms }
    }

    /// The totals and histograms, up to the last sample. It is for the end of the step.
    pub fn measurement(&mut self) -> Measurement {
        Measurement {
            elapsed: Duration::from_nanos(self.sampled_ns),
            tallies: self.earlier,
            latency_in_warmup_ns: self.latency_in_warmup_ns,
            histograms: self.earlier_histograms.take(),
            ..Measurement::default()
        }
    }
}
