//! A plan's `[[report]]`s, worked out: one module for each kind, and one shape for every format to show.

mod cliff;
mod recovery;
mod scaling;
mod spare_area;
mod steady_state;
mod summary;

use serde_json::{Value, json};
use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::plan::{Report, ReportKind};
use ssdrig_model::results::{Results, Row};

use crate::footnotes::Footnotes;
use crate::{json, words};

const OF_A_FILE: &str = "This is a file, so nothing follows about wear or TRIM.";

#[derive(Debug, Default)]
pub(crate) struct Exhibit {
    pub title: String,
    pub unit: Option<&'static str>,
    /// A name that starts with `>` is of a column of figures.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Each in plain words, after what it is about.
    pub findings: Vec<(String, String)>,
    /// The same for programs.
    pub lines: Vec<Value>,
}

impl Exhibit {
    pub fn of<'a>(report: &Report, results: &'a Results, footnotes: &mut Footnotes<'a>) -> Self {
        let (title, exhibit) = match report.kind {
            ReportKind::Table => ("Summary", summary::exhibit(report, results, footnotes)),
            ReportKind::Recovery => ("Recovery", summary::exhibit(report, results, footnotes)),
            ReportKind::Scaling => ("Scaling", scaling::exhibit(report, results, footnotes)),
            ReportKind::Cliff => ("Cliff", cliff::exhibit(report, results, footnotes)),
            ReportKind::SteadyState => {
                ("Steady state", steady_state::exhibit(report, results, footnotes))
            }
        };
        let unit = (report.kind != ReportKind::SteadyState).then(|| words::unit(report.metric));
        Self { title: report.title.as_deref().unwrap_or(title).to_owned(), unit, ..exhibit }
    }

    fn new(columns: &[&str]) -> Self {
        Self { columns: columns.iter().map(ToString::to_string).collect(), ..Self::default() }
    }

    /// Adds a line that is about `row`, with these further `fields` for programs.
    fn add_line(&mut self, row: &Row, label: String, finding: Option<String>, fields: Value) {
        let mut line = json!({
            "host": row.drive.map(|drive| &drive.host),
            "drive": row.drive.map(|drive| &drive.name),
            "simulated": row.drive.map(Drive::is_simulated),
            "point": json::point(&row.step.point),
            "stream": row.step.place.stream,
        });
        fields.as_object().into_iter().flatten().for_each(|(key, value)| line[key] = value.clone());
        line["finding"] = json!(finding);
        self.lines.push(line);
        self.findings.extend(finding.map(|finding| (label, finding)));
    }
}

fn is_of_a_file(row: &Row) -> bool {
    row.drive.is_some_and(|drive| drive.medium == Medium::File)
}
