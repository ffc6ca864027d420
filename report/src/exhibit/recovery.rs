//! The finding of a recovery report: did the drive slow down, and did it come back?

use std::time::Duration;

use ssdrig_model::note::Note;
use ssdrig_model::plan::{Kind, Report};
use ssdrig_model::results::Results;
use ssdrig_model::units::rough_duration;

use super::summary::Line;
use super::{OF_A_FILE, is_of_a_file};
use crate::words::percent;

/// At or above this share of its first figure, a drive counts as unharmed, or as recovered.
const HEALTHY: f64 = 0.9;

pub(super) fn finding(report: &Report, line: &Line, results: &Results) -> Option<String> {
    if is_of_a_file(line.row) {
        return Some(OF_A_FILE.to_owned());
    }
    let speed = |column| {
        line.share(column).map(|it| if report.metric.is_better_low() { it.recip() } else { it })
    };
    let cell = |column: usize| Some(line.series[column].as_ref()?.last().cell);
    let between = |from, to| {
        let cells = cell(from)..=cell(to);
        results.rows.iter().filter(move |row| row.stands && cells.contains(&Some(row.cell)))
    };
    let (steps, worn_speed) = (&report.steps, speed(1)?);
    let at = |column: usize, speed| {
        format!("{} of its `{}` speed at `{}`", percent(speed), steps[0], steps[column])
    };
    let later: Vec<_> =
        (2..steps.len()).filter_map(|column| Some((column, speed(column)?))).collect();
    let may_be_chance = |column: usize| {
        line.values[column]
            .zip(line.values[0])
            .is_some_and(|(it, first)| it.minus(first).may_be_zero())
    };
    let is_unworn =
        between(0, 1).flat_map(|row| &row.notes).any(|note| note.code == Note::TOO_FEW_WRITES);
    if worn_speed >= HEALTHY {
        let proves = if is_unworn {
            " That proves little, because too little was written to wear it in."
        } else {
            ""
        };
        let is_slow = |(column, speed): &&(usize, f64)| *speed < HEALTHY && !may_be_chance(*column);
        if let Some((column, speed)) = later.iter().find(is_slow) {
            return Some(format!(
                "It had {}, and slowed down only later: {}.",
                at(1, worn_speed),
                at(*column, *speed)
            ));
        }
        return Some(format!("It did not slow down: {}.{proves}", at(1, worn_speed)));
    }
    if may_be_chance(1) {
        return Some(format!(
            "No change is detectable: it had {}, but the repeats disagree by more than that.",
            at(1, worn_speed)
        ));
    }
    let idle = |column| {
        let idles = between(1, column).filter(|row| row.step.kind == Kind::Idle.name());
        let time: Duration = idles.filter_map(|row| Some(row.measurement?.elapsed)).sum();
        if time.is_zero() {
            String::new()
        } else {
            format!(" after {} of idle time", rough_duration(time))
        }
    };
    let then = match (later.iter().find(|(_, speed)| *speed >= HEALTHY), later.last()) {
        (Some(&(column, speed)), _) => {
            format!(" It recovered{}: {}.", idle(column), at(column, speed))
        }
        (None, Some(&(column, speed))) if may_be_chance(column) => {
            format!(" The repeats disagree on whether it recovered: {}.", at(column, speed))
        }
        (None, Some(&(column, speed))) => {
            format!(" It did not recover{}: {}.", idle(column), at(column, speed))
        }
        (None, None) if steps.len() > 2 => " Whether it recovers was not measured.".to_owned(),
        (None, None) => String::new(),
    };
    let further = if is_unworn {
        " It may slow further, because too little was written to wear it in."
    } else {
        ""
    };
    Some(format!("It slowed down: {}.{then}{further}", at(1, worn_speed)))
}
