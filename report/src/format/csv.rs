//! CSV, in which no text can pass for a formula.

use std::fmt;
use std::io::{self, Write};

use serde_json::Value;
use ssdrig_model::text::printable;

pub struct Sheet<'a>(csv::Writer<&'a mut dyn Write>);

impl<'a> Sheet<'a> {
    pub(crate) fn write(
        out: &'a mut dyn Write,
        fill: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut sheet = Self(csv::Writer::from_writer(out));
        fill(&mut sheet)?;
        sheet.0.flush()
    }

    /// The first line has the columns' names. Null is an empty cell.
    pub(crate) fn line(
        &mut self,
        cells: impl IntoIterator<Item = impl Into<Value>>,
    ) -> io::Result<()> {
        let written = self.0.write_record(cells.into_iter().map(|it| cell(it.into())));
        written.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => unreachable!("each line has every column: {other:?}"),
        })
    }
}

impl fmt::Debug for Sheet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sheet").finish_non_exhaustive()
    }
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => {
            let quote = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
            format!("{quote}{}", printable(&text))
        }
        other => other.to_string(),
    }
}
