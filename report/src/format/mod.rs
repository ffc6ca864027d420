//! The output formats. Each has a module of its own, except for JSON, which serde writes.

mod csv;
pub mod html;
mod junit;
mod markdown;
pub mod svg;
pub(crate) mod terminal;

use std::io::{self, Write};

use serde_json::Value;

pub(crate) use self::csv::{CsvWriter, JsonPath};
pub(crate) use self::junit::{TestCase, TestResult, TestSuite};
use crate::chart::Chart;
use crate::document::{Document, KeyFigure};

/// Something that a report can be about: a run, a comparison or a campaign.
///
/// JSON and CSV are written as they are made, because they may be far larger than the memory.
pub trait Reportable {
    fn title(&self) -> String;

    /// Returns the tables and sentences for a terminal, Markdown or HTML.
    fn document(&self) -> Document;

    /// Returns the charts for HTML and for `--charts`.
    fn charts(&self) -> Vec<Chart>;

    /// Returns the figures that open the HTML in large type.
    fn key_figures(&self) -> Vec<KeyFigure> {
        Vec::new()
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()>;

    fn write_csv(&self, csv: &mut CsvWriter) -> io::Result<()>;

    fn junit_suites(&self) -> Vec<TestSuite>;
}

/// Writes `value` as indented JSON, with a line end after it.
pub(crate) fn write_json(value: &Value, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// The values of `--format`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Plain text for a terminal.
    Table,
    Markdown,
    Csv,
    Json,
    Html,
    Junit,
}

impl Format {
    /// Every format, with its name and the extension of its files.
    pub const ALL: [(Self, &str, &str); 6] = [
        (Self::Table, "table", "txt"),
        (Self::Markdown, "markdown", "md"),
        (Self::Csv, "csv", "csv"),
        (Self::Json, "json", "json"),
        (Self::Html, "html", "html"),
        (Self::Junit, "junit", "xml"),
    ];

    /// Returns the format with this name, in any case.
    pub fn from_name(wanted: &str) -> Option<Self> {
        let (format, _, _) =
            Self::ALL.into_iter().find(|(_, name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(format)
    }

    /// Returns the format whose files have this extension, in any case.
    pub fn from_extension(wanted: &str) -> Option<Self> {
        if wanted.eq_ignore_ascii_case("htm") {
            return Some(Self::Html);
        }
        let (format, _, _) = Self::ALL
            .into_iter()
            .find(|(_, _, extension)| extension.eq_ignore_ascii_case(wanted))?;
        Some(format)
    }

    /// Whether this format draws a run's timelines (the time series of its drives), as sparklines
    /// or as charts.
    pub fn draws_timelines(self) -> bool {
        match self {
            Self::Table | Self::Html => true,
            Self::Markdown | Self::Csv | Self::Json | Self::Junit => false,
        }
    }

    /// Writes a report in this format. `terminal_width` is in characters, and is `None` if `out` is
    /// not a terminal.
    pub fn write(
        self,
        report: &dyn Reportable,
        terminal_width: Option<usize>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let text = match self {
            Self::Json => return report.write_json(out),
            Self::Csv => {
                let mut csv = CsvWriter::new(out);
                report.write_csv(&mut csv)?;
                return csv.finish();
            }
            Self::Table => terminal::render(&report.document(), terminal_width),
            Self::Markdown => markdown::render(&report.document()),
            Self::Html => html::render(report),
            Self::Junit => junit::render(&report.junit_suites()),
        };
        out.write_all(text.as_bytes())
    }
}
