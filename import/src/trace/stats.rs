//! Summarises a trace in a few figures, for `ssdrig trace stats` and for fitting the trace's
//! addresses to a drive.

use std::time::Duration;

use ssdrig_model::plan::TraceFacts;
use ssdrig_model::units::KIB;

use super::{TraceOp, TraceRequest};

/// The statistics of a trace. The statistics of size, sequential access and queue depth cover only
/// the trace's reads and writes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TraceStats {
    /// The figures that a `replay` step needs before it starts.
    pub facts: TraceFacts,
    pub reads: u64,
    pub writes: u64,
    /// The number of reads and writes of each of the [`SIZES`](Self::SIZES).
    count_by_size: [u64; 4],
    /// The number of reads and writes that start where the previous one ended.
    sequential_count: u64,
    /// The address at which the latest read or write ended.
    previous_end: Option<u64>,
    /// The number of reads and writes whose queue depth is known.
    known_depth_count: u64,
    depth_sum: u64,
    depth_1_count: u64,
}

impl TraceStats {
    /// The request sizes, in bytes, whose shares [`size_percents`](Self::size_percents) gives.
    pub const SIZES: [u64; 4] = [4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB];

    /// Reads all the `requests`, and returns their statistics or the first error among them.
    pub fn from_requests<E>(
        requests: impl Iterator<Item = Result<TraceRequest, E>>,
    ) -> Result<Self, E> {
        let mut stats = Self::default();
        for request in requests {
            stats.add(request?);
        }
        Ok(stats)
    }

    fn add(&mut self, request: TraceRequest) {
        let bytes = u64::from(request.bytes);
        self.facts.requests += 1;
        self.facts.duration = Duration::from_nanos(request.at_ns);
        self.facts.end_bytes = self.facts.end_bytes.max(request.offset + bytes);
        // The lowest bit that is set gives the alignment that all the requests share.
        self.facts.address_bits |= request.offset | bytes;

        match request.op {
            TraceOp::Read => {
                self.reads += 1;
                self.facts.read_bytes += bytes;
                self.add_read_or_write(request);
            }
            TraceOp::Write => {
                self.writes += 1;
                self.facts.write_bytes += bytes;
                self.add_read_or_write(request);
            }
            TraceOp::Trim => self.facts.trims += 1,
            TraceOp::Flush => self.facts.flushes += 1,
        }
    }

    /// Updates the statistics that leave out TRIMs and flushes.
    fn add_read_or_write(&mut self, request: TraceRequest) {
        let bytes = u64::from(request.bytes);
        self.facts.largest_bytes = self.facts.largest_bytes.max(request.bytes);
        for (count, size) in self.count_by_size.iter_mut().zip(Self::SIZES) {
            *count += u64::from(size == bytes);
        }

        self.sequential_count += u64::from(self.previous_end == Some(request.offset));
        self.previous_end = Some(request.offset + bytes);

        if let Some(depth) = request.depth {
            self.known_depth_count += 1;
            self.depth_sum += u64::from(depth);
            self.depth_1_count += u64::from(depth == 1);
        }
    }

    /// Returns the percentage of reads and writes that have each of the [`SIZES`](Self::SIZES).
    pub fn size_percents(&self) -> [Option<f64>; 4] {
        self.count_by_size.map(|count| ratio(100 * count, self.reads + self.writes))
    }

    /// Returns the percentage of reads and writes that start where the previous one ended.
    pub fn sequential_percent(&self) -> Option<f64> {
        ratio(100 * self.sequential_count, self.reads + self.writes)
    }

    /// Returns the mean number of requests that were outstanding when a read or a write was sent,
    /// including that request. Returns `None` if the trace records no completions.
    pub fn mean_depth(&self) -> Option<f64> {
        ratio(self.depth_sum, self.known_depth_count)
    }

    /// Returns the percentage of reads and writes that were sent with nothing else outstanding.
    pub fn depth_1_percent(&self) -> Option<f64> {
        ratio(100 * self.depth_1_count, self.known_depth_count)
    }
}

/// Divides two counts. Returns `None` if the denominator is 0.
fn ratio(numerator: u64, denominator: u64) -> Option<f64> {
    if denominator == 0 {
        return None;
    }
    Some(numerator as f64 / denominator as f64)
}
