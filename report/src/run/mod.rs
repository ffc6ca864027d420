//! The report of one run, in every format.

pub(crate) mod appendix;
mod charts;
mod csv;
mod drive_table;
mod gates;
pub mod histograms;
pub(crate) mod imported;
mod json;
mod junit;
mod replay;
mod samples;
mod totals;

use std::io::{self, Write};

use ssdrig_model::event::Outcome;
use ssdrig_model::plan::ReportKind;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::run::Run;

pub use self::charts::course_charts;
pub(crate) use self::gates::checked_figure;
pub use self::gates::limit_phrase;
pub use self::samples::SampleStream;
use crate::chart::Chart;
use crate::document::{Document, Finding, KeyFigure, Section, Warning};
use crate::footnotes::Footnotes;
use crate::format::{CsvWriter, Reportable, TestSuite, terminal};
use crate::lineup::{Lineup, Scope, Side};
use crate::report_table::batch;
use crate::status::{Badge, RunStatus, Tone};
use crate::{display, health, report_table};

impl Reportable for Results<'_> {
    fn title(&self) -> String {
        format!("Run {}: {}", self.run.header.id, self.run.header.outline.name)
    }

    fn document(&self) -> Document {
        let mut footnotes = Footnotes::default();
        let mut sections = batch_sections(self, &mut footnotes);
        for rows in rows_by_drive(self) {
            sections.extend(drive_table::sections(rows, &mut footnotes));
        }
        sections.extend(summary_sections(self, &mut footnotes));
        document(self, sections, footnotes)
    }

    fn charts(&self) -> Vec<Chart> {
        charts::all(self)
    }

    fn key_figures(&self) -> Vec<KeyFigure> {
        Lineup::new(&Side::all_in(self), &Scope::default()).key_figures()
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        json::write(self, json::Extras::default(), out)
    }

    fn write_csv(&self, csv: &mut CsvWriter) -> io::Result<()> {
        csv::write_rows(self, csv)
    }

    fn junit_suites(&self) -> Vec<TestSuite> {
        junit::suites(self)
    }
}

/// Returns what a terminal shows at the end of a run whose reports say enough without the tables of
/// each drive's steps. That is so with a `batch` report on several drives, and with a `grid` report
/// if the run has passed. Returns `None` for any other run.
pub fn render_reports_only(results: &Results, terminal_width: Option<usize>) -> Option<String> {
    let run = results.run;
    let has = |kind| run.header.outline.reports.iter().any(|report| report.kind == kind);
    let is_enough = (has(ReportKind::Batch) && run.header.bays > 1)
        || (has(ReportKind::Grid) && run.outcome() == Some(Outcome::Passed));
    if !is_enough {
        return None;
    }

    let mut footnotes = Footnotes::default();
    let mut sections = batch_sections(results, &mut footnotes);
    sections.extend(summary_sections(results, &mut footnotes));
    let text = terminal::render(&document(results, sections, footnotes), terminal_width);
    Some(format!("{text}\n`ssdrig report {}` shows every step and percentile.\n", run.header.id))
}

fn document(results: &Results, sections: Vec<Section>, mut footnotes: Footnotes) -> Document {
    let run = results.run;
    let mut title_detail = format!("seed {}", run.header.seed);
    let mut appendix = appendix::sections(run);
    if run.is_imported() {
        title_detail = "imported".to_owned();
        appendix.push(imported::jobs_section(results));
    }

    let mut introduction = introduction(run);
    let mut warnings = damage_warnings(run);
    let mut failed_gates_warning = None;
    let has_batch_report = batch::reports_of(run).next().is_some();
    for report in batch::reports_of(run) {
        let (summary, lines) = batch::headline(report, results);
        introduction.push(summary);
        warnings.extend(lines);
    }
    // A batch report has given the same reasons drive by drive.
    if !has_batch_report {
        for (outcome, reason) in run.reasons_with_outcomes() {
            let tone = Badge::verdict(outcome).tone;
            let warning = Warning { label: "Why", tone, text: reason.to_owned() };
            if outcome == Outcome::GateFailed {
                failed_gates_warning = Some(warnings.len());
            }
            warnings.push(warning);
        }
    }
    Document {
        title: results.title(),
        status: Some(status_badge(run)),
        title_detail: Some(title_detail),
        introduction,
        warnings,
        failed_gates: gates::failures(run, &mut footnotes),
        failed_gates_warning,
        repeats_heading: has_batch_report,
        sections,
        footnotes: footnotes.finish(),
        appendix,
        code_blocks: appendix::code_blocks(run),
    }
}

/// Returns a sentence for the charts of a run that has not got through its plan.
pub(crate) fn unfinished_sentence(run: &Run) -> Option<String> {
    let id = run.header.id;
    let Some(outcome) = run.outcome() else { return Some(format!("Run {id} has not ended yet.")) };
    let is_about_gates = run.gate_results.iter().any(|gate| gate.outcome == outcome);
    if outcome == Outcome::Passed || is_about_gates {
        return None;
    }
    let status = RunStatus::new(run.state(), Some(outcome)).name();
    let reason = run.reasons().first().map(|reason| format!(": {reason}")).unwrap_or_default();
    Some(format!("Run {id} did not pass ({status}){}.", reason.trim_end_matches('.')))
}

fn status_badge(run: &Run) -> Badge {
    let status = RunStatus::new(run.state(), run.outcome());
    let has_run_steps = !run.step_results.is_empty();
    if status == RunStatus::Refused && has_run_steps && run.header.bays > 1 {
        return Badge { text: "refused on some drives", ..status.badge() };
    }
    status.badge()
}

/// Returns the plan's description and the run's tags and note, and says how this run departs from
/// the plan or from the simulator's built-in models.
fn introduction(run: &Run) -> Vec<String> {
    let header = &run.header;
    let mut paragraphs = Vec::new();
    if run.is_imported() {
        paragraphs.push(imported::introduction(run));
    }
    if let Some(description) = &header.outline.description {
        paragraphs.push(description.replace('\n', " "));
    }
    paragraphs.extend(display::annotation_lines(&header.annotations));
    if !header.source.sets.is_empty() {
        let flags: Vec<String> =
            header.source.sets.iter().map(|set| format!("--set {set}")).collect();
        paragraphs.push(format!("Changed by {}", flags.join(" ")));
    }
    if let Some(sentence) = appendix::model_files_sentence(run) {
        paragraphs.push(sentence);
    }
    paragraphs
}

fn damage_warnings(run: &Run) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for damage in &run.damage {
        warnings.push(Warning {
            label: "Damaged",
            tone: Tone::Bad,
            text: damage.description.clone(),
        });
    }
    warnings
}

/// Returns the tables of the plan's batch reports, which come before all others.
fn batch_sections(results: &Results, footnotes: &mut Footnotes) -> Vec<Section> {
    let reports = batch::reports_of(results.run);
    reports.map(|report| report_table::section(report, results, footnotes)).collect()
}

/// Returns the sections that follow the tables of each drive's steps, in the order in which a
/// terminal prints them. The footnotes are numbered in that order too.
fn summary_sections(results: &Results, footnotes: &mut Footnotes) -> Vec<Section> {
    let mut sections = vec![health_section(results.run)];
    sections.push(totals::section(results, footnotes));
    sections.push(replay::section(&results.rows, footnotes));
    for report in &results.run.header.outline.reports {
        if report.kind != ReportKind::Batch {
            sections.push(report_table::section(report, results, footnotes));
        }
    }
    sections.extend(report_table::automatic_sections(results, footnotes));
    sections.push(gates::section(results.run, footnotes));
    sections.push(resuming_section(results.run));
    sections
}

/// Returns the command that goes on with `run`, if it was cut short on drives that keep their
/// state.
fn resume_command(run: &Run) -> Option<String> {
    if run.may_be_resumed() { Some(format!("ssdrig resume {}", run.header.id)) } else { None }
}

fn resuming_section(run: &Run) -> Section {
    let finding = resume_command(run).map(|command| Finding {
        subject: "To go on".to_owned(),
        text: format!("Run `{command}`, before anything else writes to the run's drives."),
    });
    Section { findings: Vec::from_iter(finding), ..Section::default() }
}

/// Returns a section without a table, which has a sentence about each physical drive's health.
fn health_section(run: &Run) -> Section {
    let mut findings = Vec::new();
    for (drive, readings) in run.health_histories() {
        if let Some(text) = health::history_summary(drive, &readings) {
            let subject = format!("Health of {}", display::drive_label(Some(drive)));
            findings.push(Finding { subject, text });
        }
    }
    Section { findings, ..Section::default() }
}

/// Splits a run's rows into those of each drive, or of each striped volume.
fn rows_by_drive<'a>(results: &'a Results) -> impl Iterator<Item = &'a [Row<'a>]> {
    results.rows.chunk_by(|a, b| a.id.bay == b.id.bay && a.drive == b.drive)
}
