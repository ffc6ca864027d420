//! The `batch` report, which gives each drive a verdict against the others of its model, and says
//! at the top of a run's report which drives to send back.

mod figures;
mod peers;
#[cfg(test)]
mod tests;
mod verdict;

use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use ssdrig_model::plan::{Report, ReportKind};
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_duration;

use self::figures::{Figure, MIN_STEP_DURATION, Subject};
pub(crate) use self::verdict::{DriveVerdict, Verdict, judge_drives};
use super::{ReportLine, ReportTable};
use crate::chart::left_out_sentence;
use crate::document::Concern;
use crate::document::Warning;
use crate::footnotes::Footnotes;
use crate::format::{TestCase, TestResult, TestSuite};
use crate::step::StepKey;
use crate::table::{Column, Table, TableCell};
use crate::{display, json};

/// The table has a column for at most this many steps.
const MAX_STEP_COLUMNS: usize = 6;

/// Of the drives that share a reason and need not be sent back, this many are named.
const MAX_NAMED_DRIVES: usize = 4;

/// Returns the batch reports of a run's plan.
pub(crate) fn reports_of(run: &Run) -> impl Iterator<Item = &Report> {
    run.header.outline.reports.iter().filter(|report| report.kind == ReportKind::Batch)
}

/// Returns a sentence that counts the verdicts, and a line for each drive that has a reason. Drives
/// that have the same reasons share a line.
pub(crate) fn headline(report: &Report, results: &Results) -> (String, Vec<Warning>) {
    let drives = worst_first(report, results);

    let mut counts = Vec::new();
    for alike in drives.chunk_by(|a, b| a.verdict == b.verdict) {
        counts.push(match alike[0].verdict {
            Verdict::Fail => format!("{} failed", alike.len()),
            Verdict::Outlier => counted(alike.len(), "outlier"),
            Verdict::Inconclusive => format!("{} inconclusive", alike.len()),
            Verdict::Pass => format!("{} passed", alike.len()),
        });
    }
    let title = super::title(report);
    let total = counted(drives.len(), "drive");
    let mut summary = format!("{title} of {total}: {}.", counts.join(", "));
    if drives.iter().any(|judged| judged.verdict == Verdict::Outlier) {
        summary += " Send an outlier back too, unless its slot or its host is the cause.";
    }

    let mut names_by_text: IndexMap<(Verdict, String), Vec<String>> = IndexMap::new();
    for judged in drives.iter().filter(|judged| !judged.reasons.is_empty()) {
        let mut text = format!("{}.", judged.reasons.join("; "));
        if judged.verdict == Verdict::Outlier
            && let Some(notes) = display::notes_sentence(&judged.doubts)
        {
            text += &format!(" {notes}");
        }
        names_by_text.entry((judged.verdict, text)).or_default().push(name_with_serial(judged));
    }

    let mut lines = Vec::new();
    for ((verdict, text), names) in names_by_text {
        let label = match verdict {
            Verdict::Fail => "Send back",
            Verdict::Outlier => "Outlier",
            Verdict::Inconclusive => "Inconclusive",
            Verdict::Pass => "Passed, but",
        };
        let subject = if verdict > Verdict::Outlier && names.len() > MAX_NAMED_DRIVES {
            format!("{} and {} others", names[0], names.len() - 1)
        } else {
            names.join(", ")
        };
        lines.push(Warning {
            label,
            tone: verdict.badge().tone,
            text: format!("{subject}: {text}"),
        });
    }
    (summary, lines)
}

fn worst_first<'a>(report: &Report, results: &'a Results) -> Vec<DriveVerdict<'a>> {
    let mut drives = judge_drives(report, results);
    drives.sort_by_key(|judged| judged.verdict);
    drives
}

fn name_with_serial(judged: &DriveVerdict) -> String {
    let label = display::drive_label(judged.drive);
    match judged.drive.and_then(|drive| drive.serial.as_ref()) {
        Some(serial) => format!("{label} (serial {serial})"),
        None => label,
    }
}

pub(super) fn table(report: &Report, results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let drives = worst_first(report, results);
    let outline_steps = results.run.header.outline.steps.iter();
    let mut steps: IndexSet<StepKey> =
        outline_steps.filter(|step| report.steps.contains(&step.name)).map(StepKey).collect();
    let step_count = steps.len();
    steps.truncate(MAX_STEP_COLUMNS);

    let mut columns = vec![
        Column::text("drive"),
        Column::text("model").with_drop_rank(1),
        Column::text("serial").with_drop_rank(3),
        Column::text("verdict"),
    ];
    for step in &steps {
        columns.push(Column::figures(step.0.title()).with_wrappable_title().with_drop_rank(2));
    }
    columns.push(Column::figures("longest wait").with_wrappable_title());
    columns.push(Column::text("notes"));

    let mut report_table = ReportTable { table: Table::new(columns), ..ReportTable::default() };
    if drives.iter().flat_map(|judged| &judged.figures).any(|figure| figure.is_rough) {
        report_table.remarks.push(format!(
            "Some speeds were not judged, because their steps took under {} or followed an \
             interruption.",
            rough_duration(MIN_STEP_DURATION)
        ));
    }
    if drives.iter().any(|judged| judged.verdict == Verdict::Outlier) {
        report_table.concern = Some(Concern::Outliers);
    }
    for judged in drives {
        let mut cells: Vec<TableCell> = vec![
            display::drive_label(judged.drive).into(),
            judged.drive.map_or("", |drive| &drive.model).into(),
            judged.drive.and_then(|drive| drive.serial.as_deref()).unwrap_or_default().into(),
            TableCell::Badge(judged.verdict.badge()),
        ];
        for subject in steps.iter().copied().map(Subject::Metric).chain([Subject::Stall]) {
            let figure = judged.figures.iter().find(|figure| figure.subject == subject);
            cells.push(figure_cell(report, figure).into());
        }
        cells.push(footnotes.mark(&judged.doubts).into());
        report_table.table.add_row(cells);

        // The headline has the reasons, so the line has no finding that would repeat them.
        let json = drive_json(report, &judged);
        let line =
            ReportLine { subject: String::new(), finding: None, doubts: judged.doubts, json };
        report_table.add_line(line, footnotes);
    }

    let explanation = "They count in the verdicts too, and the JSON has their figures.";
    report_table.remarks.extend(left_out_sentence(steps.len(), step_count, "steps", explanation));
    report_table
}

/// Formats a figure. An outlier is followed by its difference from the other drives' median.
fn figure_cell(report: &Report, figure: Option<&Figure>) -> String {
    let Some(figure) = figure else { return display::NOT_AVAILABLE.to_owned() };
    if figure.subject == Subject::Stall {
        return rough_duration(Duration::from_secs_f64(figure.value));
    }
    let number = display::metric_value(report.metric, figure.value);
    match figure.difference() {
        Some(difference) if figure.is_outlier() => {
            format!("{number} ({:+.0}%)", difference * 100.0)
        }
        _ => number,
    }
}

fn drive_json(report: &Report, judged: &DriveVerdict) -> Value {
    let mut figures = Vec::new();
    for figure in &judged.figures {
        figures.push(json!({
            "name": figure.key(report),
            "step": figure.step.map(|step| step.title()),
            "value": figure.value,
            "others_median": figure.standing.map(|standing| standing.others_median),
            "outlier": judged.verdict == Verdict::Outlier && figure.is_outlier(),
        }));
    }
    let fields = json!({
        "model": judged.drive.map(|drive| &drive.model),
        "serial": judged.drive.and_then(|drive| drive.serial.as_ref()),
        "verdict": judged.verdict.badge().text,
        "reasons": judged.reasons,
        "compared": judged.is_compared(),
        "figures": figures,
    });
    json::with_drive_identity(judged.drive, fields)
}

/// Returns a JUnit suite with a case for each drive.
pub(crate) fn junit_suite(report: &Report, results: &Results) -> TestSuite {
    let mut cases = Vec::new();
    for judged in judge_drives(report, results) {
        let result = match judged.verdict {
            Verdict::Fail | Verdict::Outlier => TestResult::Failed,
            Verdict::Inconclusive => TestResult::Inconclusive,
            Verdict::Pass => TestResult::Passed,
        };
        let mut message = judged.verdict.badge().text.to_owned();
        if !judged.reasons.is_empty() {
            message += &format!(": {}", judged.reasons.join("; "));
        }
        cases.push(TestCase::new(display::drive_label(judged.drive), result, message));
    }
    TestSuite { name: super::title(report).to_owned(), cases }
}
