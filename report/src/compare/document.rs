//! A comparison's report for people: its table, its findings (conclusions in words) and its
//! appendix.
//!
//! A *side* is one drive in one run. The sides are lettered, and each is compared with side A.

use super::{Comparison, ComparisonReport, finding, imported, side_name};
use crate::display;
use crate::document::{Document, Finding, Section, Warning};
use crate::footnotes::Footnotes;
use crate::format::Reportable;
use crate::lineup::Side;
use crate::run::appendix;
use crate::status::Tone;
use crate::table::{Column, Table};

const PERCENT_INTERVAL_EXPLANATION: &str =
    "A percentage's interval is in brackets (Fieller's method).";

pub(super) fn build(report: &ComparisonReport) -> Document {
    let sides = report.sides();
    let mut introduction = Vec::new();
    // Sides that have names need no key, and the appendix has the rest.
    for (side_index, side) in sides.iter().enumerate().filter(|(_, it)| it.drive.look.is_none()) {
        let mut line = format!(
            "{}: run {}, {}, on {}",
            side_name(sides, side_index),
            side.run.header.id,
            side.run.header.outline.name,
            display::mark_origin(&side.drive.address(), Some(side.drive)),
        );
        if !side.drive.is_imported() {
            line += &format!(": {}", side.drive.model);
        }
        introduction.push(line);
    }
    introduction.extend(imported::match_sentences(sides));
    for comparison in report.comparisons.iter().filter(|comparison| comparison.steps.is_empty()) {
        introduction.push(format!(
            "No step measured {}. Choose another figure with --metric.",
            comparison.metric
        ));
    }

    let warnings = report.warnings().into_iter().map(|text| Warning {
        label: "Warning",
        tone: Tone::Neutral,
        text: text.clone(),
    });
    let mut footnotes = Footnotes::default();
    let sections = report
        .comparisons
        .iter()
        .map(|comparison| figures_section(comparison, &mut footnotes))
        .collect();
    Document {
        title: report.title(),
        introduction,
        warnings: warnings.collect(),
        sections,
        footnotes: footnotes.finish(),
        appendix: vec![
            steps_section(sides),
            appendix::drives_section(sides.iter().map(|side| side.drive)),
            runs_section(sides),
        ],
        ..Document::default()
    }
}

/// Returns the table of one metric, with a row for each step and two columns for each side. Side
/// A's column of differences is empty, and so is not shown.
fn figures_section(comparison: &Comparison, footnotes: &mut Footnotes) -> Section {
    let Comparison { sides, metric, steps, .. } = comparison;
    let column_title = |index: usize| {
        let drive = sides[index].drive;
        if drive.look.is_some() {
            return display::drive_label(Some(drive));
        }
        let origin = if drive.is_imported() { ", imported" } else { "" };
        format!("{} ({}{origin})", side_name(sides, index), drive.name)
    };

    let mut columns = vec![Column::text("step")];
    let mut rows: Vec<Vec<String>> = steps.iter().map(|step| vec![step.0.title()]).collect();
    let mut findings = Vec::new();
    for (side_index, side) in sides.iter().enumerate() {
        columns.push(Column::figures(column_title(side_index)));
        columns.push(Column::figures(format!(
            "{} against {}",
            side_name(sides, side_index),
            side_name(sides, 0)
        )));

        for (&step, row) in steps.iter().zip(&mut rows) {
            let figure = side.results_by_step.get(&step).map(|series| {
                let mark = footnotes.mark(&series.doubts());
                display::join_non_empty([&display::series_figure(*metric, series), &mark])
            });
            let difference = comparison.difference(side_index, step);
            row.push(figure.unwrap_or_default());
            row.push(difference.as_ref().map(ToString::to_string).unwrap_or_default());
        }

        if let Some(sentence) = finding::summarise(comparison, side_index) {
            let mark = footnotes.mark(&comparison.difference_doubts(side_index, steps));
            findings.push(Finding {
                subject: format!("{} against {}", column_title(side_index), column_title(0)),
                text: display::join_non_empty([&sentence, &mark]),
            });
        }
    }

    let mut table = Table::new(columns);
    for row in rows {
        table.add_row(row);
    }
    let title = format!("Comparison ({})", display::unit(*metric));
    Section { remarks: interval_remarks(comparison), findings, ..Section::new(title, table) }
}

/// Explains each kind of confidence interval that the table shows.
fn interval_remarks(comparison: &Comparison) -> Vec<String> {
    let mut has_mean_interval = false;
    let mut has_percent_interval = false;
    for (side_index, side) in comparison.sides.iter().enumerate() {
        for &step in &comparison.steps {
            if let Some(estimate) = side.estimate(step, comparison.metric) {
                has_mean_interval |= estimate.margin().is_some();
            }
            if let Some(difference) = comparison.difference(side_index, step) {
                has_percent_interval |= difference.printed_interval().is_some();
            }
        }
    }

    let mut remarks = Vec::new();
    if has_mean_interval {
        remarks.push(display::INTERVAL_EXPLANATION.to_owned());
    }
    if has_percent_interval {
        remarks.push(PERCENT_INTERVAL_EXPLANATION.to_owned());
    }
    remarks
}

/// Lists the steps of side A. If another side ran them differently, the comparison has a warning
/// about that.
fn steps_section(sides: &[Side]) -> Section {
    let mut table = Table::new([Column::text("step"), Column::text("what it does")]);
    for (step, series) in &sides[0].results_by_step {
        table.add_row([step.0.title(), series.last().step.summary.clone()]);
    }
    Section::new(format!("The steps, as {} ran them", side_name(sides, 0)), table)
}

fn runs_section(sides: &[Side]) -> Section {
    let mut table = Table::new([
        Column::text("side"),
        Column::figures("run"),
        Column::text("plan"),
        Column::text("changed by --set"),
        Column::text("seed"),
        Column::text("version of ssdrig"),
    ]);
    for (side_index, side) in sides.iter().enumerate() {
        let header = &side.run.header;
        table.add_row([
            side_name(sides, side_index),
            header.id.to_string(),
            header.outline.name.clone(),
            header.source.sets.join(" "),
            if side.run.is_imported() { String::new() } else { header.seed.to_string() },
            header.version.clone(),
        ]);
    }
    Section::new("The runs", table)
}
