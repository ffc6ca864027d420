//! The formats: one module for each.

mod csv;
pub mod html;
mod junit;
mod markdown;
pub(crate) mod terminal;

use std::io::{self, Write};

use serde::Serialize;

pub(crate) use self::csv::Sheet;
pub(crate) use self::junit::{Case, Suite, Tested};
use crate::chart::Chart;
use crate::document::Document;

/// What a report is about, in each of the shapes that the formats are made from. JSON and CSV are
/// written as they are made, because they may be far larger than the memory.
pub trait Subject {
    fn title(&self) -> String;
    fn document(&self) -> Document;
    fn charts(&self) -> Vec<Chart>;
    fn write_json(&self, out: &mut dyn Write) -> io::Result<()>;
    fn write_csv(&self, sheet: &mut Sheet) -> io::Result<()>;
    fn suites(&self) -> Vec<Suite>;
}

pub(crate) fn write_json(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    Markdown,
    Csv,
    Json,
    Html,
    Junit,
}

impl Format {
    /// Each with its name, and the extension of its files.
    pub const ALL: [(Self, &str, &str); 6] = [
        (Self::Table, "table", "txt"),
        (Self::Markdown, "markdown", "md"),
        (Self::Csv, "csv", "csv"),
        (Self::Json, "json", "json"),
        (Self::Html, "html", "html"),
        (Self::Junit, "junit", "xml"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.1.eq_ignore_ascii_case(name)).map(|it| it.0)
    }

    pub fn of_extension(extension: &str) -> Option<Self> {
        let extension = if extension.eq_ignore_ascii_case("htm") { "html" } else { extension };
        Self::ALL.into_iter().find(|it| it.2.eq_ignore_ascii_case(extension)).map(|it| it.0)
    }

    /// Whether it draws a run's timelines.
    pub fn draws_timelines(self) -> bool {
        match self {
            Self::Table | Self::Html => true,
            Self::Markdown | Self::Csv | Self::Json | Self::Junit => false,
        }
    }

    /// `columns` is the terminal's width, if `out` is one.
    pub fn write(
        self,
        subject: &dyn Subject,
        columns: Option<usize>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let text = match self {
            Self::Json => return subject.write_json(out),
            Self::Csv => return Sheet::write(out, |sheet| subject.write_csv(sheet)),
            Self::Table => terminal::render(&subject.document(), columns),
            Self::Markdown => markdown::render(&subject.document()),
            Self::Html => html::render(&subject.document(), &subject.charts()),
            Self::Junit => junit::render(&subject.suites()),
        };
        out.write_all(text.as_bytes())
    }
}
