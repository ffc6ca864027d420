//! The finding of a recovery report: did the drive slow down, and did it come back?

use ssdrig_model::drive::Medium;
use ssdrig_model::plan::{Metric, Report};
use ssdrig_model::results::Results;

use crate::section::Line;
use crate::words::percent;

/// At or above this share of its first figure, a drive counts as unharmed, or as recovered.
const HEALTHY: f64 = 0.9;

pub(crate) fn finding(report: &Report, line: &Line, results: &Results) -> Option<String> {
    let (first, worn) = (line.rows[0]?, (*line.rows.get(1)?)?);
    if line.drive?.medium == Medium::File {
        return Some("This is a file, so nothing follows about wear or TRIM.".to_owned());
    }
    let speed = |column| match report.metric {
        Metric::MeanLatency | Metric::P99Latency => line.share(column).map(f64::recip),
        _ => line.share(column),
    };
    let (steps, worn_speed) = (&report.steps, speed(1)?);
    let at = |column: usize, speed| {
        format!("{} of its `{}` speed at `{}`", percent(speed), steps[0], steps[column])
    };
    if worn_speed >= HEALTHY {
        let between =
            results.rows.iter().filter(|row| (first.cell..=worn.cell).contains(&row.cell));
        let proves =
            match between.flat_map(|row| &row.notes).any(|note| note.code == "too-few-writes") {
                true => " That proves little, because too little was written to wear it in.",
                false => "",
            };
        return Some(format!("It did not slow down: {}.{proves}", at(1, worn_speed)));
    }
    let then = match speed(2) {
        Some(speed) if speed >= HEALTHY => format!(" It recovered: {}.", at(2, speed)),
        Some(speed) => format!(" It did not recover: {}.", at(2, speed)),
        None if steps.len() > 2 => " Whether it recovers was not measured.".to_owned(),
        None => String::new(),
    };
    Some(format!("It slowed down: {}.{then}", at(1, worn_speed)))
}
