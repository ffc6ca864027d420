//! The tables, findings (conclusions in words) and charts that a plan asks for with `[[report]]`.
//! Each kind of report has a module that fills in a [`ReportTable`]. So has each *automatic*
//! report, which a run gets because of what it does, without asking.

pub(crate) mod batch;
pub(crate) mod cliff;
mod endurance;
mod grid;
pub(crate) mod power_loss;
mod recovery;
mod retention;
mod scaling;
mod spare_area;
mod steady_state;
mod summary;

use serde_json::{Value, json};
use ssdrig_model::doubt::Doubts;
use ssdrig_model::drive::Medium;
use ssdrig_model::health::Health;
use ssdrig_model::plan::{Report, ReportKind};
use ssdrig_model::results::{Results, Row};
use ssdrig_model::run::Run;

use crate::chart::{self, Chart, Topic};
use crate::document::{Concern, Finding, Section};
use crate::footnotes::Footnotes;
use crate::table::Table;
use crate::{display, json};

/// At most this many of a report's lines get a chart of their own.
const MAX_CHARTED_LINES: usize = 32;

/// The finding that takes the place of any conclusion when the run tested a file and not a drive.
const FILE_FINDING: &str =
    "The target is a file, so these figures say nothing about a drive's wear or TRIM.";

/// One `[[report]]` of a plan, computed from a run's results.
///
/// A report is made of *lines*. A line is what one finding is about, such as one drive at one
/// matrix point. It is one object in the JSON, but need not be one row of the table.
#[derive(Debug, Default)]
pub(crate) struct ReportTable {
    table: Table,
    remarks: Vec<String>,
    findings: Vec<Finding>,
    json_lines: Vec<Value>,
    concern: Option<Concern>,
}

/// One line of a [`ReportTable`], as it is added.
struct ReportLine {
    /// The drive or step that the line is about.
    subject: String,
    finding: Option<String>,
    /// The notes (the warnings) on all the results that the line's figures and finding depend on,
    /// each with the step that it came from.
    doubts: Doubts,
    /// The line's JSON object, without its finding and its notes.
    json: Value,
}

impl ReportTable {
    fn new(report: &Report, results: &Results, footnotes: &mut Footnotes) -> Self {
        match report.kind {
            ReportKind::Table | ReportKind::Recovery | ReportKind::LatencyCurve => {
                summary::table(report, results, footnotes)
            }
            ReportKind::Grid => grid::table(report, results, footnotes),
            ReportKind::Scaling => scaling::table(report, results, footnotes),
            ReportKind::Cliff => cliff::table(report, results, footnotes),
            ReportKind::SteadyState => steady_state::table(report, results, footnotes),
            ReportKind::Batch => batch::table(report, results, footnotes),
            ReportKind::Endurance => endurance::table(report, results, footnotes),
        }
    }

    /// Adds a line and its finding. Every kind of report adds its lines through this method, so
    /// that no report can show a finding without its notes.
    fn add_line(&mut self, line: ReportLine, footnotes: &mut Footnotes) {
        let ReportLine { subject, finding, doubts, mut json } = line;
        json["finding"] = json!(finding);
        json["notes"] = json::doubts(&doubts);
        self.json_lines.push(json);

        if let Some(finding) = finding {
            let text = display::join_non_empty([&finding, &footnotes.mark(&doubts)]);
            self.findings.push(Finding { subject, text });
        }
    }
}

/// Returns the table and the findings of `report`, for people.
pub(crate) fn section(report: &Report, results: &Results, footnotes: &mut Footnotes) -> Section {
    let ReportTable { table, remarks, findings, concern, .. } =
        ReportTable::new(report, results, footnotes);
    // These reports show several metrics, so their units are in their tables instead.
    let title = if matches!(
        report.kind,
        ReportKind::SteadyState | ReportKind::Grid | ReportKind::Endurance
    ) {
        title(report).to_owned()
    } else {
        format!("{} ({})", title(report), display::unit(report.metric))
    };
    let is_verdict = matches!(report.kind, ReportKind::Batch | ReportKind::Endurance);
    Section { title, table, remarks, findings, is_detail: false, is_verdict, concern }
}

/// Returns the figures and the findings of `report`, for programs.
pub(crate) fn to_json(report: &Report, results: &Results) -> Value {
    let report_table = ReportTable::new(report, results, &mut Footnotes::default());
    let mut value = json!({
        "kind": report.kind.name(),
        "title": title(report),
        "metric": report.metric.name(),
        "direction": report.metric.direction_name(),
        "steps": report.steps,
        "lines": report_table.json_lines,
    });
    if report.kind == ReportKind::Batch {
        value["drives"] = value["lines"].clone();
    }
    value
}

/// A report that no `[[report]]` asks for.
struct AutomaticReport {
    kind: &'static str,
    title: &'static str,
    table: ReportTable,
}

fn automatic_reports(results: &Results, footnotes: &mut Footnotes) -> Vec<AutomaticReport> {
    let header = &results.run.header;
    let mut reports = Vec::new();
    if header.outline.steps.iter().any(|step| step.cuts_power) {
        let table = power_loss::table(results, footnotes);
        reports.push(AutomaticReport { kind: "power-loss", title: power_loss::TITLE, table });
    }
    if header.target.is_verifiable {
        let table = retention::data_left(results, footnotes);
        reports.push(AutomaticReport { kind: "retention", title: "Retention", table });
    }
    if let Some(verified) = &header.verified_run {
        let table = retention::data_checked(results.run, verified, footnotes);
        reports.push(AutomaticReport { kind: "data-age", title: "Age of the data", table });
    }
    reports
}

/// Returns the automatic reports of a run, for people.
pub(crate) fn automatic_sections(results: &Results, footnotes: &mut Footnotes) -> Vec<Section> {
    let mut sections = Vec::new();
    for report in automatic_reports(results, footnotes) {
        let ReportTable { table, remarks, findings, .. } = report.table;
        sections.push(Section {
            remarks,
            findings,
            is_verdict: report.title == power_loss::TITLE,
            ..Section::new(report.title, table)
        });
    }
    sections
}

/// Returns the automatic reports of a run, with the keys that [`to_json`] gives any other.
pub(crate) fn automatic_json(results: &Results) -> impl Iterator<Item = Value> + use<> {
    automatic_reports(results, &mut Footnotes::default()).into_iter().map(|report| {
        json!({
            "kind": report.kind,
            "title": report.title,
            "metric": null,
            "direction": null,
            "steps": [],
            "lines": report.table.json_lines,
        })
    })
}

/// Returns the charts that only this kind of report has. The `lineup` module draws the others.
pub(crate) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let charts = match report.kind {
        ReportKind::Scaling => scaling::charts(report, results),
        ReportKind::Cliff => cliff::charts(report, results),
        ReportKind::SteadyState => steady_state::charts(report, results),
        _ => Vec::new(),
    };
    chart::limit_charts(charts, MAX_CHARTED_LINES)
}

/// Files a `chart` of one drive under that drive, if the run has others.
fn under_its_drive(mut chart: Chart, row: &Row, results: &Results) -> Chart {
    if results.run.header.bays > 1 && !results.run.header.is_striped() {
        chart.topic = Topic::Drive(display::drive_name(row.drive));
    }
    chart
}

/// Returns the title that the plan gave to `report`, or else the default for its kind.
pub(crate) fn title(report: &Report) -> &str {
    let default_title = match report.kind {
        ReportKind::Table => "Summary",
        ReportKind::Recovery => "Recovery",
        ReportKind::Scaling => "Scaling",
        ReportKind::Cliff => "Cliff",
        ReportKind::SteadyState => "Steady state",
        ReportKind::Grid => "Speed",
        ReportKind::LatencyCurve => "Latency under load",
        ReportKind::Batch => "Batch",
        ReportKind::Endurance => "Endurance",
    };
    report.title.as_deref().unwrap_or(default_title)
}

/// Returns the JSON of a line: the drive, point and stream of its `row`, and then its own `fields`.
fn line_json(row: &Row, fields: Value) -> Value {
    let step = json!({"point": json::point(&row.step.point), "stream": row.step.position.stream});
    json::merge(json::with_drive_identity(row.drive, step), fields)
}

/// Returns the health readings of the drive in each bay, from all its attempts and in their order.
fn health_by_bay(run: &Run) -> Vec<Vec<&Health>> {
    let mut by_bay = vec![Vec::new(); run.header.bays as usize];
    for reading in &run.health_readings {
        by_bay[reading.bay as usize].push(&reading.health);
    }
    by_bay
}

fn ran_on_a_file(row: &Row) -> bool {
    row.drive.is_some_and(|drive| drive.medium == Medium::File)
}
