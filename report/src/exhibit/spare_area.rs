//! The finding of a table that sweeps `span`: what leaving part of the drive unwritten buys.

use ssdrig_model::estimate::NEGLIGIBLE;
use ssdrig_model::plan::Report;

use super::is_of_a_file;
use super::summary::Line;
use crate::words::{self, unit};

const SPAN: &str = "span";

fn spare_percent(line: &Line) -> Option<f64> {
    Some(100.0 - line.row.step.point.get(SPAN)?.text.strip_suffix('%')?.parse::<f64>().ok()?)
}

/// The one of `lines` that differs from `line` only in using the whole drive.
pub(super) fn whole_drive<'a, 'b>(line: &Line, lines: &'a [Line<'b>]) -> Option<&'a Line<'b>> {
    let rest = |line: &Line| {
        (line.row.cell.bay, line.row.step.point.without(SPAN), line.row.step.place.stream.clone())
    };
    spare_percent(line)?;
    lines.iter().find(|it| spare_percent(it) == Some(0.0) && rest(it) == rest(line))
}

/// Sets `line` against the line for the whole drive.
pub(super) fn finding(report: &Report, line: &Line, lines: &[Line]) -> Option<String> {
    let spare = spare_percent(line).filter(|spare| *spare > 0.0 && !is_of_a_file(line.row))?;
    let whole = whole_drive(line, lines)?;
    let gain = |(column, step): (usize, &String)| {
        let with = line.values[column]?;
        let without = whole.values[column].filter(|it| it.mean > 0.0)?;
        let [a, b] = [with, without].map(|it| words::value(report.metric, it.mean));
        let how = match with.mean / without.mean {
            _ if with.minus(without).may_be_zero() => "does not detectably change".to_owned(),
            times if (times - 1.0).abs() < NEGLIGIBLE => "hardly changes".to_owned(),
            times => format!("is {times:.2} times as high"),
        };
        Some(format!("`{step}` {how} ({a} against {b})"))
    };
    let gains: Vec<_> = report.steps.iter().enumerate().filter_map(gain).collect();
    (!gains.is_empty()).then(|| {
        format!(
            "With {spare:.0}% of the drive left out, in {}: {}.",
            unit(report.metric),
            gains.join("; ")
        )
    })
}
