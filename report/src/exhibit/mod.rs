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
use ssdrig_model::results::{Doubts, Results, Row};

use crate::chart::{Chart, all_saying, left_out};
use crate::document::Section;
use crate::footnotes::Footnotes;
use crate::run::json;
use crate::words;

/// A report has a chart for each of this many of its lines.
const MAX_CHARTED_LINES: usize = 16;

const OF_A_FILE: &str = "This is a file, so nothing follows about wear or TRIM.";

#[derive(Debug, Default)]
pub(crate) struct Exhibit {
    pub title: String,
    pub unit: Option<&'static str>,
    /// As in a [`Section`].
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub remarks: Vec<String>,
    pub findings: Vec<(String, String)>,
    /// The same for programs.
    pub lines: Vec<Value>,
}

pub(crate) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let draw = match report.kind {
        ReportKind::Table | ReportKind::Recovery => summary::charts,
        ReportKind::Scaling => scaling::charts,
        ReportKind::Cliff => cliff::charts,
        ReportKind::SteadyState => steady_state::charts,
    };
    draw(report, results)
}

/// Keeps the charts of a report's first lines, and has them say how many more there are.
fn first_charts(charts: impl Iterator<Item = Chart>) -> Vec<Chart> {
    let mut charts = charts.fuse();
    let kept = Vec::from_iter(charts.by_ref().take(MAX_CHARTED_LINES));
    let the_rest = "The report's table has a line for each, and its JSON has their points.";
    let sentence =
        left_out(kept.len(), kept.len() + charts.count(), "charts of this kind", the_rest);
    all_saying(kept, sentence)
}

fn title(report: &Report) -> &str {
    report.title.as_deref().unwrap_or(match report.kind {
        ReportKind::Table => "Summary",
        ReportKind::Recovery => "Recovery",
        ReportKind::Scaling => "Scaling",
        ReportKind::Cliff => "Cliff",
        ReportKind::SteadyState => "Steady state",
    })
}

impl From<Exhibit> for Section {
    fn from(Exhibit { title, unit, columns, rows, remarks, findings, .. }: Exhibit) -> Self {
        let title = unit.map(|unit| format!("{title} ({unit})")).unwrap_or(title);
        Self { title, columns, rows, remarks, findings, is_detail: false }
    }
}

impl Exhibit {
    pub fn of(report: &Report, results: &Results, footnotes: &mut Footnotes) -> Self {
        let exhibit = match report.kind {
            ReportKind::Table | ReportKind::Recovery => {
                summary::exhibit(report, results, footnotes)
            }
            ReportKind::Scaling => scaling::exhibit(report, results, footnotes),
            ReportKind::Cliff => cliff::exhibit(report, results, footnotes),
            ReportKind::SteadyState => steady_state::exhibit(report, results, footnotes),
        };
        let unit = (report.kind != ReportKind::SteadyState).then(|| words::unit(report.metric));
        Self { title: title(report).to_owned(), unit, ..exhibit }
    }

    fn new(columns: &[&str]) -> Self {
        Self { columns: columns.iter().map(ToString::to_string).collect(), ..Self::default() }
    }

    /// Adds a line and its finding. Every kind of report does so here, so that none loses its doubts.
    fn add_line(
        &mut self,
        label: String,
        finding: Option<String>,
        doubts: &Doubts,
        mut fields: Value,
        footnotes: &mut Footnotes,
    ) {
        fields["finding"] = json!(finding);
        fields["notes"] = json::doubts(doubts);
        self.lines.push(fields);
        if let Some(finding) = finding {
            self.findings.push((label, words::joined([&finding, &footnotes.mark(doubts)])));
        }
    }
}

/// The JSON of a line that is about `row`, with these further `fields`.
fn fields_about(row: &Row, fields: Value) -> Value {
    let mut line = json!({
        "host": row.drive.map(|drive| &drive.host),
        "drive": row.drive.map(|drive| &drive.name),
        "simulated": row.drive.map(Drive::is_simulated),
        "point": json::point(&row.step.point),
        "stream": row.step.place.stream,
    });
    for (key, value) in fields.as_object().into_iter().flatten() {
        line[key] = value.clone();
    }
    line
}

fn is_of_a_file(row: &Row) -> bool {
    row.drive.is_some_and(|drive| drive.medium == Medium::File)
}
