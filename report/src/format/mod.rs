//! The formats: one module for each.

mod csv;
pub mod html;
mod junit;
mod markdown;
pub(crate) mod terminal;

use serde_json::Value;

pub(crate) use self::csv::Sheet;
pub(crate) use self::junit::{Case, Suite, Tested};
use crate::chart::Chart;
use crate::document::Document;

/// What a report is about, in each of the shapes that the formats are made from.
pub trait Subject {
    fn document(&self) -> Document;
    fn charts(&self) -> Vec<Chart>;
    fn json(&self, options: Options) -> Value;
    fn fill(&self, sheet: &mut Sheet, options: Options);
    fn suites(&self) -> Vec<Suite>;
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Whether JSON is to have each second's sample too, and CSV those instead.
    pub samples: bool,
    /// The terminal's width, if there is one.
    pub columns: Option<usize>,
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

    /// Whether it draws a run's samples.
    pub fn draws_samples(self) -> bool {
        match self {
            Self::Table | Self::Html => true,
            Self::Markdown | Self::Csv | Self::Json | Self::Junit => false,
        }
    }

    pub fn render(self, subject: &dyn Subject, options: Options) -> String {
        match self {
            Self::Table => terminal::render(&subject.document(), options.columns),
            Self::Markdown => markdown::render(&subject.document()),
            Self::Csv => csv::render(|sheet| subject.fill(sheet, options)),
            Self::Json => format!("{:#}\n", subject.json(options)),
            Self::Html => html::render(&subject.document(), &subject.charts()),
            Self::Junit => junit::render(&subject.suites()),
        }
    }
}
