//! CSV output, in which no text can be taken for a spreadsheet formula.

use std::fmt;
use std::io::{self, Write};

use serde_json::Value;
use ssdrig_model::text::printable;

/// A writer of CSV lines. Write the column names as the first line, then lines with that many
/// cells, and then call `finish`.
pub struct CsvWriter<'a>(csv::Writer<&'a mut dyn Write>);

impl<'a> CsvWriter<'a> {
    pub(crate) fn new(out: &'a mut dyn Write) -> Self {
        Self(csv::Writer::from_writer(out))
    }

    /// Writes one line. A null becomes an empty cell.
    pub(crate) fn write_line(
        &mut self,
        cells: impl IntoIterator<Item = impl Into<Value>>,
    ) -> io::Result<()> {
        let cells = cells.into_iter().map(|value| format_cell(value.into()));
        self.0.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => unreachable!("each line has every column: {other:?}"),
        })
    }

    /// Flushes the lines that are still buffered.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl fmt::Debug for CsvWriter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CsvWriter").finish_non_exhaustive()
    }
}

fn format_cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            let looks_like_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
            // A spreadsheet takes a cell that starts with an apostrophe for text.
            let prefix = if looks_like_formula { "'" } else { "" };
            format!("{prefix}{}", printable(&text))
        }
        other => other.to_string(),
    }
}

/// The keys that lead to a value in nested JSON objects. A CSV column that is defined by such a
/// path is named after it, and so always agrees with the JSON.
#[derive(Debug)]
pub(crate) struct JsonPath(Vec<&'static str>);

impl JsonPath {
    pub fn new(keys: &[&'static str]) -> Self {
        Self(keys.to_vec())
    }

    /// Returns the name of the column, such as `read_latency_us_mean`.
    pub fn column_name(&self) -> String {
        self.0.join("_")
    }

    /// Returns the value at this path in `object`, or null if there is none.
    pub fn value_in(&self, object: &Value) -> Value {
        let mut value = object;
        for key in &self.0 {
            value = &value[key];
        }
        value.clone()
    }
}
