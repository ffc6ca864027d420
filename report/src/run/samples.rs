//! A run's per-second samples, which `ssdrig report --samples` adds to the JSON or the CSV.

use std::fmt;
use std::io::{self, Write};
use std::iter::Peekable;

use ssdrig_model::event::RowId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::results::{Results, Row};

use super::{csv, json};
use crate::format::CsvWriter;

/// A stream of a run's samples. They are written as they are read, and never held in memory.
pub struct SampleStream<'a>(Peekable<Box<dyn Iterator<Item = SampleResult> + 'a>>);

/// A sample with the id of its row (one drive's result in one step), or the error that reading it
/// gave.
type SampleResult = io::Result<(RowId, Sample)>;

impl<'a> SampleStream<'a> {
    /// Wraps `samples`, which must come in the order of the run's rows.
    pub fn new(samples: impl Iterator<Item = SampleResult> + 'a) -> Self {
        let boxed: Box<dyn Iterator<Item = _>> = Box::new(samples);
        Self(boxed.peekable())
    }

    /// Writes the run's JSON, with each row's samples inside that row.
    pub fn write_json(self, results: &Results, out: &mut dyn Write) -> io::Result<()> {
        json::write(results, json::Extras { samples: Some(self), has_histograms: false }, out)
    }

    /// Writes CSV that has a line for each sample.
    pub fn write_csv(self, results: &Results, out: &mut dyn Write) -> io::Result<()> {
        let mut writer = CsvWriter::new(out);
        csv::write_samples(results, self, &mut writer)?;
        writer.finish()
    }

    /// Returns the next sample of `row`, or `None` once the stream has reached a later row. The
    /// caller must go through the rows in order, because earlier rows' samples are skipped.
    pub(super) fn next_in_row(&mut self, row: &Row) -> io::Result<Option<Sample>> {
        let is_in_later_row = |next: &SampleResult| match next {
            Ok((row_id, _)) => row_id.row_order() > row.id.row_order(),
            Err(_) => false,
        };
        while let Some(next) = self.0.next_if(|next| !is_in_later_row(next)) {
            let (row_id, sample) = next?;
            // A run that has not ended may have samples of an attempt that began after its rows
            // were read. Those samples belong to no row, so they are skipped.
            if row_id == row.id {
                return Ok(Some(sample));
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for SampleStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SampleStream").finish_non_exhaustive()
    }
}
