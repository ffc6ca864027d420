//! The charts of one drive's rate and latency over the whole run, with its steps marked.
//!
//! A *bay* is one drive or striped volume of the run. A step's *timeline* is its time series, made
//! of *roll-ups*. Each roll-up summarises one or more per-second samples.

use std::time::Duration;

use ssdrig_model::metric::Direction;
use ssdrig_model::plan::StepKind;
use ssdrig_model::results::Row;
use ssdrig_model::timeline::{DirectionRollup, Rollup, StepTimeline};

use super::rollups::{MIN_SAMPLES, drawable_timeline, push_rate_range};
use super::step_times::{BandedPlot, TimedStep, shortest_warmup, timed_steps, warmup};
use super::title_with_drive;
use crate::chart::{Chart, Curve, CurveStyle, Plot, left_out_sentence};
use crate::display;

/// Returns the part of `rollup` that is about `direction`.
fn part_of(rollup: &Rollup, direction: Direction) -> DirectionRollup {
    match direction {
        Direction::Read => rollup.read,
        Direction::Write => rollup.write,
        Direction::Trim => rollup.trim,
    }
}

fn has_data_in(timeline: &StepTimeline, direction: Direction) -> bool {
    timeline.rollups.iter().any(|rollup| part_of(rollup, direction).bytes > 0)
}

/// Whether `step` is drawn on the curve of `direction`. The TRIMs of a `trim` step or a purge are
/// not, because they only prepare the drive.
fn is_drawn(step: &TimedStep, direction: Direction) -> bool {
    direction != Direction::Trim || step.rows[0].step.kind().and_then(StepKind::access).is_some()
}

/// Returns the charts of one bay's MB/s over time. TRIMs have a chart of their own, because they
/// move no data, and can be so fast that reads and writes would not show beside them.
pub(super) fn rate_charts(bay_rows: &[&Row]) -> impl Iterator<Item = Chart> + use<> {
    let transfers = rate_chart("Rate over time", &[Direction::Write, Direction::Read], bay_rows);
    let trims = rate_chart("TRIM rate over time", &[Direction::Trim], bay_rows);
    transfers.into_iter().chain(trims)
}

/// Returns a chart with a curve for each of `directions`, or `None` if they had no I/O.
fn rate_chart(subject: &str, directions: &[Direction], bay_rows: &[&Row]) -> Option<Chart> {
    let steps = timed_steps(bay_rows);
    let timelines: Vec<StepTimeline> = steps.iter().map(sum_of_streams).collect();

    let mut curves = Vec::new();
    let mut has_summed_ranges = false;
    for &direction in directions {
        let mut points = Vec::new();
        for (step, timeline) in steps.iter().zip(&timelines) {
            if !is_drawn(step, direction) || !has_data_in(timeline, direction) {
                continue;
            }
            if is_rolled_up(timeline) && count_streams(step, direction) > 1 {
                has_summed_ranges = true;
            }

            // A point with no rate breaks the line before each step. The line starts again at the
            // step's very beginning.
            points.push((step.start_s, None));
            push_rate_range(&mut points, step.start_s, part_of(&timeline.rollups[0], direction));
            for rollup in &timeline.rollups {
                let time_s = step.start_s + seconds_into_step(timeline, rollup);
                push_rate_range(&mut points, time_s, part_of(rollup, direction));
            }
        }
        curves.push(Curve::with_gaps(direction.name(), CurveStyle::Line, points));
    }

    let plot = BandedPlot::new(&steps, "MB/s", curves)?;
    let mut chart = captioned_chart(subject, bay_rows, plot);
    if has_summed_ranges {
        chart.prepend_caption(
            "Where streams run at the same time, each point is a range: from the sum of their \
             lowest one-second rates to the sum of their highest.",
        );
    }
    Some(chart)
}

/// Returns the chart of one bay's 99th percentile latency in each second. Returns `None` if none of
/// the bay's steps is long enough.
pub(super) fn latency_chart(bay_rows: &[&Row]) -> Option<Chart> {
    let steps = timed_steps(bay_rows);
    let timelines: Vec<StepTimeline> = steps.iter().map(sum_of_streams).collect();
    if timelines.iter().all(|timeline| timeline.samples < MIN_SAMPLES) {
        return None;
    }

    let mut curves = Vec::new();
    for direction in [Direction::Write, Direction::Read, Direction::Trim] {
        let mut points = Vec::new();
        for (step, timeline) in steps.iter().zip(&timelines) {
            if !is_drawn(step, direction) {
                continue;
            }
            points.push((step.start_s, None));
            for rollup in &timeline.rollups {
                let p99_us = part_of(rollup, direction)
                    .worst_latencies
                    .map(|worst| worst.p99_ns as f64 / 1e3);
                points.push((step.start_s + seconds_into_step(timeline, rollup), p99_us));
            }
        }
        curves.push(Curve::with_gaps(direction.name(), CurveStyle::Line, points));
    }

    let plot = BandedPlot::new(&steps, "p99 (µs)", curves)?;
    let mut chart = captioned_chart("Latency over time", bay_rows, plot);
    if chart.simulated_label.is_some() {
        chart.prepend_caption(display::SIMULATED_TAIL_WARNING);
    }
    chart.prepend_caption(
        "Each point is the 99th percentile of one second. Where a point covers several seconds or \
         streams, it shows the worst of them.",
    );
    Some(chart)
}

/// Makes a chart whose caption says which steps are not drawn, and which are not labelled.
fn captioned_chart(subject: &str, bay_rows: &[&Row], banded: BandedPlot) -> Chart {
    let sampled = bay_rows.iter().filter(|row| row.timeline.is_some()).count();
    let drawn = bay_rows.iter().filter_map(|row| drawable_timeline(row)).count();
    let explanation = "Invalid steps are not drawn, and their notes say why.";

    Chart::from_rows(title_with_drive(subject, bay_rows), bay_rows, Plot::Lines(banded.plot))
        .with_caption(left_out_sentence(drawn, sampled, "steps", explanation))
        .with_caption(banded.unlabelled_steps)
}

/// Adds up the timelines of a step's streams, which are its concurrent workloads.
fn sum_of_streams(step: &TimedStep) -> StepTimeline {
    let step_warmup = shortest_warmup(step.rows);
    let mut delayed_timelines = Vec::new();
    for row in step.rows {
        if let Some(timeline) = drawable_timeline(row) {
            // Each stream's clock starts after its own warm-up, so a stream with a longer warm-up
            // is shifted later by the difference.
            delayed_timelines.push((warmup(row) - step_warmup, timeline));
        }
    }
    delayed_timelines.sort_by_key(|(delay, _)| *delay);
    StepTimeline::sum(&delayed_timelines)
}

/// Counts the streams of a step that are drawn, and that transferred data in `direction`.
fn count_streams(step: &TimedStep, direction: Direction) -> usize {
    let timelines = step.rows.iter().filter_map(|row| drawable_timeline(row));
    timelines.filter(|timeline| has_data_in(timeline, direction)).count()
}

/// Whether each of a timeline's roll-ups covers more than one sample.
fn is_rolled_up(timeline: &StepTimeline) -> bool {
    timeline.level > 0
}

/// Returns how far into its step a roll-up is drawn. A single sample is drawn at its end, and a
/// roll-up of many samples at its middle.
fn seconds_into_step(timeline: &StepTimeline, rollup: &Rollup) -> f64 {
    let before_end = if is_rolled_up(timeline) { rollup.length / 2 } else { Duration::ZERO };
    rollup.end.saturating_sub(before_end).as_secs_f64()
}
