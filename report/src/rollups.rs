//! Turning a step's roll-ups into something to draw. A roll-up summarises a stretch of per-second
//! samples, and keeps the slowest and the fastest of them.

use std::time::Duration;

use ssdrig_model::event::StepStatus;
use ssdrig_model::note::Validity;
use ssdrig_model::results::Row;
use ssdrig_model::timeline::{DirectionRollup, Rollup, StepTimeline};

use crate::display;

/// How many characters a sparkline has.
const SPARKLINE_LENGTH: usize = 10;

/// A step's time series is drawn only if it has at least this many samples.
pub(crate) const MIN_SAMPLES: u64 = SPARKLINE_LENGTH as u64;

/// Returns a row's timeline, which is the roll-ups of one step on one drive. Returns `None` if the
/// step finished but its figures are invalid. A step that was cut short is drawn as far as it went.
pub(crate) fn drawable_timeline<'a>(row: &Row<'a>) -> Option<&'a StepTimeline> {
    let measured_wrong_thing =
        row.status == StepStatus::Done && row.validity() == Validity::Invalid;
    if measured_wrong_thing { None } else { row.timeline }
}

/// Whether each of a timeline's roll-ups covers more than one sample.
pub(crate) fn is_rolled_up(timeline: &StepTimeline) -> bool {
    timeline.level > 0
}

/// Returns how far into its step a roll-up is drawn. A single sample is drawn at its end, and a
/// roll-up of many samples at its middle.
pub(crate) fn seconds_into_step(timeline: &StepTimeline, rollup: &Rollup) -> f64 {
    let before_end = if is_rolled_up(timeline) { rollup.length / 2 } else { Duration::ZERO };
    rollup.end.saturating_sub(before_end).as_secs_f64()
}

/// Adds a roll-up's lowest and highest rate, in MB/s, to a curve's `points` at `x`. So a single
/// slow second stays visible, however many seconds the roll-up covers.
pub(crate) fn push_rate_range(points: &mut Vec<(f64, Option<f64>)>, x: f64, flow: DirectionRollup) {
    let range = [flow.lowest_bytes_per_s, flow.highest_bytes_per_s];
    push_range(points, x, range.map(|rate| rate as f64 / 1e6));
}

/// Adds both ends of a range to a curve's `points`. The end that is nearer to the previous point
/// comes first, so that a cliff is drawn as one edge.
pub(crate) fn push_range(
    points: &mut Vec<(f64, Option<f64>)>,
    x: f64,
    [lowest, highest]: [f64; 2],
) {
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
pub(crate) fn rate_sparkline(row: &Row) -> String {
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
