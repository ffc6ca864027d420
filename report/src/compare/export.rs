//! A comparison's report for programs: as JSON, as CSV and as JUnit test cases.
//!
//! A *side* is one drive in one run. The sides are lettered, and each is compared with side A.

use std::io;

use serde_json::{Value, json};
use ssdrig_model::estimate::Estimate;

use super::{Comparison, ComparisonReport, conditions, side_letter};
use crate::format::{CsvWriter, JsonPath, TestCase, TestResult, TestSuite};
use crate::json::SCHEMA_VERSION;
use crate::step::StepKey;
use crate::{display, json};

/// The CSV columns that say which step and side a line is about.
const IDENTITY_COLUMNS: [&str; 12] = [
    "step",
    "point",
    "stream",
    "side",
    "run",
    "host",
    "drive",
    "model",
    "simulated",
    "metric",
    "notes",
    "warnings",
];

pub(super) fn to_json(report: &ComparisonReport) -> Value {
    let mut sides = Vec::new();
    for side in report.sides() {
        sides.push(json!({
            "run": side.run.header.id.to_string(),
            "plan": side.run.header.outline.name,
            "drive": json::drive(side.drive),
        }));
    }

    let mut lines = Vec::new();
    for (comparison, key) in metrics_and_steps(report) {
        let StepKey(step) = key;
        let values: Value = (0..comparison.sides.len())
            .map(|side_index| figure_json(comparison, side_index, key))
            .collect();
        lines.push(json!({
            "step": step.name,
            "point": json::point(&step.point),
            "stream": step.position.stream,
            "metric": comparison.metric.name(),
            "direction": comparison.metric.direction_name(),
            "values": values,
        }));
    }

    let metrics: Vec<_> = report.comparisons.iter().map(|comparison| comparison.metric).collect();
    json!({
        "schema": SCHEMA_VERSION,
        "metric": metrics[0].name(),
        "metrics": metrics.iter().map(|metric| metric.name()).collect::<Value>(),
        "direction": metrics[0].direction_name(),
        "sides": sides,
        "warnings": report.warnings(),
        "lines": lines,
    })
}

/// Returns each step of the first metric's comparison, then each step of the second's, and so on.
fn metrics_and_steps<'a, 'b>(
    report: &'b ComparisonReport<'a>,
) -> impl Iterator<Item = (&'b Comparison<'a>, StepKey<'a>)> {
    report
        .comparisons
        .iter()
        .flat_map(|comparison| comparison.steps.iter().map(move |step| (comparison, *step)))
}

/// Returns one side's figure for `step`, with its difference from side A. Returns `None` if that
/// side's plan has no such step.
fn figure_json<'a>(
    comparison: &Comparison<'a>,
    side_index: usize,
    step: StepKey<'a>,
) -> Option<Value> {
    let series = comparison.sides[side_index].results_by_step.get(&step)?;
    let estimate = series.estimate(comparison.metric);
    let difference = comparison.difference(side_index, step).map(|difference| {
        json!({
            "percent": difference.percent,
            "low_percent": difference.interval_percent.map(|[low, _]| low),
            "high_percent": difference.interval_percent.map(|[_, high]| high),
            "detectable": difference.is_detectable,
            "notes": comparison.difference_doubts(side_index, &[step]).codes().collect::<Value>(),
        })
    });
    Some(json!({
        "mean": estimate.map(|estimate| estimate.mean),
        "margin": estimate.and_then(Estimate::margin),
        "repeats": series.repeats().count(),
        "step": series.last().step.name,
        "notes": series.doubts().codes().collect::<Value>(),
        "flush_mean": series.flush_estimate(comparison.metric).map(|flush| flush.mean),
        "difference": difference,
    }))
}

/// Writes a line for each metric and step, on each side whose plan has that step.
pub(super) fn write_csv(report: &ComparisonReport, csv: &mut CsvWriter) -> io::Result<()> {
    let figure_paths = [
        JsonPath::new(&["mean"]),
        JsonPath::new(&["margin"]),
        JsonPath::new(&["repeats"]),
        JsonPath::new(&["difference", "percent"]),
        JsonPath::new(&["difference", "low_percent"]),
        JsonPath::new(&["difference", "high_percent"]),
        JsonPath::new(&["difference", "detectable"]),
        JsonPath::new(&["flush_mean"]),
    ];
    let mut column_names = Vec::from(IDENTITY_COLUMNS.map(str::to_owned));
    column_names.extend(figure_paths.iter().map(JsonPath::column_name));
    column_names.extend(["direction", "imported"].map(str::to_owned));
    csv.write_line(column_names)?;

    let warnings = warnings_text(report);
    for (comparison, key) in metrics_and_steps(report) {
        let StepKey(step) = key;
        for (side_index, side) in comparison.sides.iter().enumerate() {
            let Some(figure) = figure_json(comparison, side_index, key) else { continue };
            let doubts = side.results_by_step[&key].doubts();
            let identity = json!({
                "step": step.name,
                "point": step.point.to_string(),
                "stream": step.position.stream,
                "side": side_letter(side_index),
                "run": side.run.header.id.0,
                "model": side.drive.model,
                "metric": comparison.metric.name(),
                "notes": Vec::from_iter(doubts.codes()).join(" "),
                "warnings": warnings,
            });
            let mut identity = json::with_drive_identity(Some(side.drive), identity);

            let mut cells = Vec::from(IDENTITY_COLUMNS.map(|column| identity[column].take()));
            cells.extend(figure_paths.iter().map(|path| path.value_in(&figure)));
            cells.push(json!(comparison.metric.direction_name()));
            cells.push(json!(side.drive.is_imported()));
            csv.write_line(cells)?;
        }
    }
    Ok(())
}

fn warnings_text(report: &ComparisonReport) -> String {
    Vec::from_iter(report.warnings().into_iter().map(String::as_str)).join(" ")
}

/// Returns the suite of the side at `side_index`. It has a case for each metric and step, and one
/// more if the comparison has warnings.
pub(super) fn junit_suite(report: &ComparisonReport, side_index: usize) -> TestSuite {
    let side = &report.sides()[side_index];
    let mut cases = Vec::new();
    for (comparison, step) in metrics_and_steps(report) {
        let mut case = step_case(comparison, side_index, step);
        if report.comparisons.len() > 1 {
            case.name += &format!(" ({})", comparison.metric);
        }
        cases.push(case);
    }

    let warnings = warnings_text(report);
    if !warnings.is_empty() {
        let result = if conditions::both_passed_the_same_plan(&report.sides()[0], side) {
            TestResult::Skipped
        } else {
            TestResult::Inconclusive
        };
        cases.push(TestCase::new("conditions", result, warnings));
    }

    let name = display::mark_origin(&letter_and_model(report, side_index), Some(side.drive));
    TestSuite { name, cases }
}

/// Returns a side's letter and its drive's model name, such as "B: vertex2-60". An imported drive
/// has no model, so its own name is used.
fn letter_and_model(report: &ComparisonReport, side_index: usize) -> String {
    let drive = report.sides()[side_index].drive;
    let model = if drive.is_imported() { &drive.name } else { &drive.model };
    format!("{}: {model}", side_letter(side_index))
}

/// Returns a case that fails if `step` is detectably worse than on side A. Without repeats, a
/// difference cannot be told from noise, and the case is skipped.
fn step_case<'a>(comparison: &Comparison<'a>, side_index: usize, step: StepKey<'a>) -> TestCase {
    let name = step.0.title();
    let Some(difference) = comparison.difference(side_index, step) else {
        let message = "one side has no figure, or only one side is simulated";
        return TestCase::new(name, TestResult::Inconclusive, message);
    };

    let result = match difference.is_detectable {
        None => TestResult::Skipped,
        Some(true) if difference.is_worse(comparison.metric) => TestResult::Failed,
        Some(_) => TestResult::Passed,
    };

    let mut message = format!("against A: {difference}");
    if let Some(notes) = display::notes_sentence(&comparison.difference_doubts(side_index, &[step]))
    {
        message += &format!(". {notes}");
    }
    TestCase::new(name, result, message)
}
