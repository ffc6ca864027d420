//! Adding up the streams that one drive ran side by side.

use std::time::Duration;

use super::{Doubts, Results, Row};
use crate::measurement::{Latencies, Measurement, mb_per_s};

/// All the streams of one step on one drive.
///
/// The streams' own rates cannot be added, because one that ends early leaves its share of the drive
/// to the others. Their I/Os are counted over the step's own time instead.
#[derive(Debug)]
pub struct StreamTotal<'a> {
    /// There is a row for each stream, and at least two.
    pub rows: &'a [Row<'a>],
    /// From the start of the streams' measured time to the end of the last one's.
    pub elapsed: Duration,
    pub read: Latencies,
    pub write: Latencies,
    pub flush: Latencies,
}

impl Results<'_> {
    pub fn stream_totals(&self) -> impl Iterator<Item = StreamTotal<'_>> {
        Row::by_step(&self.rows).filter_map(StreamTotal::of)
    }
}

impl<'a> Row<'a> {
    /// Cuts `rows` into those of each step: one row, or a row for each of its streams.
    pub fn by_step(rows: &'a [Self]) -> impl Iterator<Item = &'a [Self]> {
        rows.chunk_by(|before, row| {
            row.step.place.joins
                && (before.cell.bay, before.cell.attempt) == (row.cell.bay, row.cell.attempt)
        })
    }
}

impl<'a> StreamTotal<'a> {
    /// Whether the streams in `rows` began to measure at different times. One's warm-up then shared the
    /// drive with another's measured time, and its I/Os are in no figure, so a total would be too low.
    pub fn has_uneven_warmups(rows: &[Row]) -> bool {
        let streams = rows.iter().filter_map(Row::trusted);
        let warmups = Vec::from_iter(streams.map(|it| it.warmup.unwrap_or_default().length));
        warmups.iter().any(|warmup| *warmup != warmups[0])
    }

    /// There is a total only for several streams that warmed up alike, and can all be trusted.
    pub fn of(rows: &'a [Row<'a>]) -> Option<Self> {
        if rows.len() < 2 || Self::has_uneven_warmups(rows) {
            return None;
        }
        let streams: Vec<_> = rows.iter().map(Row::trusted).collect::<Option<_>>()?;
        let mut total = Self {
            rows,
            elapsed: streams.iter().map(|stream| stream.elapsed).max()?,
            read: Latencies::default(),
            write: Latencies::default(),
            flush: Latencies::default(),
        };
        for Measurement { tallies, histograms, .. } in streams {
            total.read.add(&tallies.read, &histograms.read);
            total.write.add(&tallies.write, &histograms.write);
            total.flush.add(&tallies.flush, &histograms.flush);
        }
        Some(total)
    }

    /// The rate of its reads and writes together.
    pub fn mb_per_s(&self) -> Option<f64> {
        mb_per_s(self.read.tally.bytes + self.write.tally.bytes, self.elapsed)
    }

    pub fn doubts(&self) -> Doubts {
        Doubts::of(self.rows)
    }
}
