//! CSV, in which no text can pass for a formula.

use serde_json::Value;
use ssdrig_model::text::printable;

#[derive(Debug)]
pub struct Sheet(csv::Writer<Vec<u8>>);

pub(super) fn render(fill: impl FnOnce(&mut Sheet)) -> String {
    let mut sheet = Sheet(csv::Writer::from_writer(Vec::new()));
    fill(&mut sheet);
    String::from_utf8(sheet.0.into_inner().expect("a vector has room"))
        .expect("it was given only text")
}

impl Sheet {
    /// The first line has the columns' names. Null is an empty cell.
    pub(crate) fn line(&mut self, cells: impl IntoIterator<Item = impl Into<Value>>) {
        self.0
            .write_record(cells.into_iter().map(|it| cell(it.into())))
            .expect("each line has every column");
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
