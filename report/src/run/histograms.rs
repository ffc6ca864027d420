//! The latency histograms of a run's rows, which `ssdrig report --histograms` adds to the JSON or
//! the CSV. Both formats list the buckets flat, so that they load straight into a data frame.

use std::io::{self, Write};

use ssdrig_model::results::Results;

use super::{SampleStream, csv, json};
use crate::format::CsvWriter;

/// Writes the run's JSON, in which each row has its `histogram`, and its `samples` if those are
/// given.
pub fn write_json(
    results: &Results,
    samples: Option<SampleStream>,
    out: &mut dyn Write,
) -> io::Result<()> {
    json::write(results, json::Extras { samples, has_histograms: true }, out)
}

/// Writes CSV that has a line for each bucket.
pub fn write_csv(results: &Results, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = CsvWriter::new(out);
    csv::write_histograms(results, &mut writer)?;
    writer.finish()
}
