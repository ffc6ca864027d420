//! Turning completions into a sample per second and one measurement, in constant memory.

use std::time::Duration;

use ssdrig_model::histogram::HistogramRecorder;
use ssdrig_model::measurement::{ByDirection, Lag, Measurement, Sample, Stretch, Tally};

use super::{Io, Op};

pub(super) const SAMPLE_NS: u64 = 1_000_000_000;

/// Its times count from the start of the step.
#[derive(Debug, Default)]
pub(super) struct Recorder {
    /// Up to the last sample, and since then.
    earlier: ByDirection<Tally>,
    current: ByDirection<Tally>,
    pub sampled_ns: u64,
    histograms: ByDirection<HistogramRecorder>,
    pub overlap: Stretch,
    pub warmup: Stretch,
    pub lag: Lag,
}

impl Recorder {
    /// Counts a completed I/O; `together` if all of its group's bays are working.
    #[inline]
    pub fn record(&mut self, io: Io, latency_ns: u64, together: bool) {
        let bytes = u64::from(io.bytes);
        let shared_bytes = if together { bytes } else { 0 };
        let (tally, histogram) = match io.op {
            Op::Read => {
                self.overlap.read_bytes += shared_bytes;
                (&mut self.current.read, &mut self.histograms.read)
            }
            Op::Write { .. } => {
                self.overlap.write_bytes += shared_bytes;
                (&mut self.current.write, &mut self.histograms.write)
            }
            Op::Trim => (&mut self.current.trim, &mut self.histograms.trim),
            Op::Flush => (&mut self.current.flush, &mut self.histograms.flush),
            Op::Erase => return,
        };
        tally.add(&Tally { ios: 1, bytes, latency_sum_ns: latency_ns, latency_max_ns: latency_ns });
        histogram.record(latency_ns);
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
    pub fn sample(&mut self, end_ns: u64, progress: f64) -> Sample {
        let tallies = std::mem::take(&mut self.current);
        self.earlier.add(&tallies);
        Sample {
            end: Duration::from_nanos(end_ns),
            length: Duration::from_nanos(end_ns - std::mem::replace(&mut self.sampled_ns, end_ns)),
            tallies,
            progress: (progress.min(1.0) * 1000.0) as u32,
        }
    }

    /// The totals and histograms, up to the last sample.
    pub fn measurement(&self) -> Measurement {
        Measurement {
            elapsed: Duration::from_nanos(self.sampled_ns),
            tallies: self.earlier,
            histograms: self.histograms.map(HistogramRecorder::histogram),
            ..Measurement::default()
        }
    }
}
