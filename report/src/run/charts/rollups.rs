//! Turning a step's roll-ups into something to draw. A roll-up summarises a stretch of per-second
//! samples, and keeps the slowest and the fastest of them.

use ssdrig_model::event::StepStatus;
use ssdrig_model::note::Validity;
use ssdrig_model::results::Row;
use ssdrig_model::timeline::{DirectionRollup, Rollup, StepTimeline};

use crate::display;

/// How many characters a sparkline has.
const SPARKLINE_LENGTH: usize = 10;

/// A step's time series is drawn only if it has at least this many samples.
pub(super) const MIN_SAMPLES: u64 = SPARKLINE_LENGTH as u64;

/// Returns a row's timeline, which is the roll-ups of one step on one drive. Returns `None` if the
/// step finished but its figures are invalid. A step that was cut short is drawn as far as it went.
pub(super) fn drawable_timeline<'a>(row: &Row<'a>) -> Option<&'a StepTimeline> {
    let measured_wrong_thing =
        row.status == StepStatus::Done && row.validity() == Validity::Invalid;
    if measured_wrong_thing { None } else { row.timeline }
}

/// Adds a roll-up's lowest and highest rate, in MB/s, to a curve's `points` at `x`. So a single
/// slow second stays visible, however many seconds the roll-up covers.
///
/// The rate that is nearer to the previous point comes first, so that a cliff is drawn as one edge.
pub(super) fn push_rate_range(points: &mut Vec<(f64, Option<f64>)>, x: f64, flow: DirectionRollup) {
    let lowest = flow.lowest_bytes_per_s as f64 / 1e6;
    let highest = flow.highest_bytes_per_s as f64 / 1e6;
    if lowest == highest {
        points.push((x, Some(lowest)));
        return;
    }

    let previous_rate = points.last().and_then(|(_, rate)| *rate);
    if previous_rate.is_none_or(|previous| previous > lowest.midpoint(highest)) {
        points.extend([(x, Some(highest)), (x, Some(lowest))]);
    } else {
        points.extend([(x, Some(lowest)), (x, Some(highest))]);
    }
}

/// Returns a sparkline of a step's rate over time, for a terminal. It is empty if the step has too
/// few samples, or must not be drawn.
pub(in crate::run) fn rate_sparkline(row: &Row) -> String {
    let Some(timeline) = drawable_timeline(row) else {
        return String::new();
    };
    if timeline.samples < MIN_SAMPLES {
        return String::new();
    }

    let is_trim_workload = row.step.is_trim_workload();
    let headline =
        |rollup: &Rollup| if is_trim_workload { rollup.trim } else { rollup.transfers() };
    let rollups = &timeline.rollups;
    let mut rates = Vec::new();
    for character in 0..SPARKLINE_LENGTH {
        let start = character * rollups.len() / SPARKLINE_LENGTH;
        let end = (character + 1) * rollups.len() / SPARKLINE_LENGTH;
        // If there are fewer roll-ups than characters, neighbouring characters share one.
        let stretch = &rollups[start..end.max(start + 1)];

        let bytes: f64 = stretch.iter().map(|rollup| headline(rollup).bytes as f64).sum();
        let seconds: f64 = stretch.iter().map(|rollup| rollup.length.as_secs_f64()).sum();
        rates.push(bytes / seconds);
    }
    display::sparkline(&rates)
}
