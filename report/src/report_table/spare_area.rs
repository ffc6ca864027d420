//! The finding (the conclusion in words) of a `table` report whose matrix sweeps `span`, the range
//! of addresses that a step uses. The finding says how much the drive gains when part of it is left
//! unwritten, as spare area.

use ssdrig_model::estimate::{Estimate, NEGLIGIBLE_SHARE};
use ssdrig_model::metric::Metric;
use ssdrig_model::plan::Report;
use ssdrig_model::units::Share;

use super::ran_on_a_file;
use super::summary::SummaryLine;
use crate::display;

const SPAN_KEY: &str = "span";

/// Returns the share of the drive that a line's steps used, or `None` if its matrix does not sweep
/// `span` as a percentage.
fn span_share(line: &SummaryLine) -> Option<Share> {
    Share::parse(&line.row.step.point.get(SPAN_KEY)?.text).ok()
}

/// Finds the line in `all_lines` that differs from `line` only in that it used the whole drive.
pub(super) fn whole_drive_line<'a, 'b>(
    line: &SummaryLine,
    all_lines: &'a [SummaryLine<'b>],
) -> Option<&'a SummaryLine<'b>> {
    span_share(line)?;

    let step = line.row.step;
    let other_settings = step.point.without(SPAN_KEY);
    all_lines.iter().find(|other| {
        other.row.id.bay == line.row.id.bay
            && span_share(other) == Some(Share::ALL)
            && other.row.step.position.stream == step.position.stream
            && other.row.step.point.without(SPAN_KEY) == other_settings
    })
}

/// Compares each figure of `line` with the same figure for the whole drive. Returns `None` if the
/// line has no spare area, or if there is nothing to compare it with.
pub(super) fn finding(
    report: &Report,
    line: &SummaryLine,
    all_lines: &[SummaryLine],
) -> Option<String> {
    let span = span_share(line)?;
    if span == Share::ALL || ran_on_a_file(line.row) {
        return None;
    }
    let whole_drive = whole_drive_line(line, all_lines)?;

    let mut clauses = Vec::new();
    for (step_index, step_name) in report.steps.iter().enumerate() {
        if let Some(with_spare) = line.estimates[step_index]
            && let Some(without_spare) = whole_drive.estimates[step_index]
            && without_spare.mean > 0.0
        {
            let gain = describe_gain(report.metric, with_spare, without_spare);
            clauses.push(format!("`{step_name}` {gain}"));
        }
    }
    if clauses.is_empty() {
        return None;
    }

    // Taking the `Share` of a million turns it into a number, in parts per million.
    const MILLION: u64 = 1_000_000;
    let spare_share = (MILLION - span.of(MILLION)) as f64 / MILLION as f64;
    Some(format!(
        "With {} of the drive left out as spare area, {}.",
        display::percent(spare_share),
        clauses.join("; ")
    ))
}

/// Returns the words that follow a step's name in the finding, such as "goes from 80.0 to 120.0
/// MB/s, which is 1.50 times as high".
fn describe_gain(metric: Metric, with_spare: Estimate, without_spare: Estimate) -> String {
    let before = display::metric_value(metric, without_spare.mean);
    let after = display::quantity(metric, with_spare.mean);
    let ratio = with_spare.mean / without_spare.mean;

    if with_spare.minus(without_spare).may_be_zero() {
        format!("does not detectably change, from {before} to {after}")
    } else if (ratio - 1.0).abs() < NEGLIGIBLE_SHARE {
        format!("hardly changes, from {before} to {after}")
    } else {
        format!("goes from {before} to {after}, which is {ratio:.2} times as high")
    }
}
