//! Adds up a step's streams, which are the workloads that one drive ran at the same time.

use std::time::Duration;

use super::{Results, Row};
use crate::doubt::Doubts;
use crate::measurement::{Latencies, Measurement, mb_per_s};

/// The total of all the streams of one step on one drive.
///
/// The streams' own rates cannot be added, because a stream that ends early leaves its share of the
/// drive to the others. Their I/Os are counted over the time of the whole step instead.
#[derive(Debug)]
pub struct StreamTotal<'a> {
    /// The row of each stream. There are at least two.
    pub rows: &'a [Row<'a>],
    /// The time from when the streams began to measure until the last of them ended.
    pub elapsed: Duration,
    pub read: Latencies,
    pub write: Latencies,
    pub trim: Latencies,
    pub flush: Latencies,
}

impl Results<'_> {
    /// Returns a total for each step that has several streams which can be added up.
    pub fn stream_totals(&self) -> impl Iterator<Item = StreamTotal<'_>> {
        Row::by_step(&self.rows).filter_map(StreamTotal::from_rows)
    }
}

impl<'a> Row<'a> {
    /// Splits `rows` into a slice for each step, which has one row or a row for each stream.
    pub fn by_step(rows: &'a [Self]) -> impl Iterator<Item = &'a [Self]> {
        rows.chunk_by(|previous, row| {
            row.step.position.runs_with_previous && row.is_in_same_attempt(previous)
        })
    }
}

impl<'a> StreamTotal<'a> {
    /// Whether the streams in `rows` began to measure at different times. If they did, one stream's
    /// warm-up shared the drive with another's measured time. The warm-up's I/Os are counted in no
    /// figure, so a total would be too low.
    pub fn has_uneven_warmups(rows: &[Row]) -> bool {
        let streams = rows.iter().filter_map(Row::usable_measurement);
        let warmups: Vec<_> =
            streams.map(|stream| stream.warmup.unwrap_or_default().length).collect();
        warmups.iter().any(|warmup| *warmup != warmups[0])
    }

    /// Adds up the `rows` of one step. Returns `None` if there is only one stream, if any stream is
    /// invalid, or if their warm-ups differ in length.
    pub fn from_rows(rows: &'a [Row<'a>]) -> Option<Self> {
        if rows.len() < 2 || Self::has_uneven_warmups(rows) {
            return None;
        }

        let mut total = Self {
            rows,
            elapsed: Duration::ZERO,
            read: Latencies::default(),
            write: Latencies::default(),
            trim: Latencies::default(),
            flush: Latencies::default(),
        };
        for row in rows {
            let measurement = row.usable_measurement()?;
            let Measurement { elapsed, tallies, histograms, .. } = measurement;
            // A total needs each direction's own counts, which an imported job may lack.
            if let Some(job) = &measurement.fio
                && (!job.has_counts() || tallies.transfers().ios == 0)
            {
                return None;
            }
            total.elapsed = total.elapsed.max(*elapsed);
            total.read.add(&tallies.read, &histograms.read);
            total.write.add(&tallies.write, &histograms.write);
            total.trim.add(&tallies.trim, &histograms.trim);
            total.flush.add(&tallies.flush, &histograms.flush);
        }
        Some(total)
    }

    /// The throughput of the reads and writes together, or of the TRIMs if every stream is a TRIM
    /// workload.
    pub fn mb_per_s(&self) -> Option<f64> {
        if self.rows.iter().all(|row| row.step.is_trim_workload()) {
            return self.trim.tally.mb_per_s(self.elapsed);
        }
        mb_per_s(self.read.tally.bytes + self.write.tally.bytes, self.elapsed)
    }

    pub fn doubts(&self) -> Doubts {
        Doubts::from_rows(self.rows)
    }
}
