//! The charts of one drive's rate and latency over the whole run, with its steps marked.
//!
//! A *bay* is one drive or striped volume of the run. A step's *timeline* is its time series, made
//! of *roll-ups*. Each roll-up summarises one or more per-second samples.

use indexmap::IndexMap;
use ssdrig_model::metric::{Direction, Metric};
use ssdrig_model::plan::{StepKind, StepOutline};
use ssdrig_model::results::Row;
use ssdrig_model::timeline::{DirectionRollup, Rollup, StepTimeline};

use super::step_times::{BandedPlot, TimedStep, shortest_warmup, timed_steps, warmup};
use super::title_with_drive;
use crate::chart::{Chart, Colour, Curve, CurveStyle, Marker, Pen, Plot, left_out_sentence};
use crate::rollups::{
    MIN_SAMPLES, drawable_timeline, is_rolled_up, push_rate_range, seconds_into_step,
};
use crate::{display, step};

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

/// Returns the chart of one bay's reads and writes over time. `probes` names the steps that get a
/// marker.
pub(super) fn transfer_chart(bay_rows: &[&Row], probes: &[&String]) -> Option<Chart> {
    rate_chart("Rate over time", &[Direction::Write, Direction::Read], bay_rows, probes)
}

/// TRIMs have a chart of their own, because they move no data, and can be so fast that reads and
/// writes would not show beside them.
pub(super) fn trim_chart(bay_rows: &[&Row]) -> Option<Chart> {
    rate_chart("TRIM rate over time", &[Direction::Trim], bay_rows, &[])
}

/// Returns a chart with a curve for each of `directions`, or `None` if they had no I/O.
fn rate_chart(
    subject: &str,
    directions: &[Direction],
    bay_rows: &[&Row],
    probes: &[&String],
) -> Option<Chart> {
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

    let mut plot = BandedPlot::new(&steps, "MB/s", curves)?;
    plot.mark(probe_markers(&steps, probes));
    let mut chart = captioned_chart(subject, "MB/s in each second: higher is better", &steps, plot);
    if has_summed_ranges {
        chart.prepend_caption(
            "Where streams run at the same time, each point is a range: from the sum of their \
             lowest one-second rates to the sum of their highest.",
        );
    }
    Some(chart)
}

/// Returns a marker for each probe, which is too brief to be seen beside the steps that it probes.
/// If the plan was repeated, only the last repeat is marked.
fn probe_markers(steps: &[TimedStep], probes: &[&String]) -> Vec<Marker> {
    let mut markers = Vec::new();
    for name in probes {
        let Some(step) = steps.iter().rfind(|step| step.rows[0].step.name == **name) else {
            continue;
        };
        let measurement = step.rows[0].usable_measurement();
        if let Some(rate) = measurement.and_then(|it| Metric::MB_PER_S.value_from(it)) {
            let label = format!("{name}: {} MB/s", display::significant(rate));
            markers.push(Marker { label, x: step.start_s + step.length_s / 2.0, y: rate });
        }
    }
    markers.sort_by(|a, b| a.x.total_cmp(&b.x));
    markers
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

    let mut plot = BandedPlot::new(&steps, "99th percentile latency, µs", curves)?;
    plot.plot.fit_y_axis_to_range();
    let mut chart = captioned_chart("Latency over time", "Lower is better", &steps, plot);
    if chart.simulated_label.is_some() {
        chart.prepend_caption(display::SIMULATED_TAIL_WARNING);
    }
    chart.prepend_caption(
        "Each point is the 99th percentile of one second. Where a point covers several seconds or \
         streams, it shows the worst of them.",
    );
    Some(chart)
}

/// Makes a chart whose caption says what its steps are, and which are not drawn or not labelled.
fn captioned_chart(
    subject: &str,
    better: &str,
    steps: &[TimedStep],
    mut banded: BandedPlot,
) -> Chart {
    let rows: Vec<&Row> = steps.iter().flat_map(|step| step.rows).copied().collect();
    let sampled = rows.iter().filter(|row| row.timeline.is_some()).count();
    let drawn = rows.iter().filter_map(|row| drawable_timeline(row)).count();
    let explanation = "Invalid steps are not drawn, and their notes say why.";

    let pens = [Pen::of(rows[0].drive), Colour::Ink.into(), Colour::Faint.into()];
    for (curve, pen) in banded.plot.curves.iter_mut().zip(pens) {
        curve.pen = Some(Pen { is_highlighted: false, ..pen });
    }
    let unlabelled_steps = banded.unlabelled_steps();
    Chart::from_rows(title_with_drive(subject, &rows), &rows, Plot::Lines(banded.plot))
        .with_subtitle([better])
        .with_caption(left_out_sentence(drawn, sampled, "steps", explanation))
        .with_caption(unlabelled_steps)
        .with_caption(workloads_sentence(&rows))
}

/// Says what the steps with these `rows` did, because a band has room only for a name.
fn workloads_sentence(rows: &[&Row]) -> Option<String> {
    const MAX_WORKLOADS: usize = 5;

    let mut steps_by_name: IndexMap<&str, Vec<&StepOutline>> = IndexMap::new();
    for row in rows.iter().filter(|row| row.step.kind().is_some_and(StepKind::is_workload)) {
        steps_by_name.entry(&row.step.name).or_default().push(row.step);
    }
    let mut names_by_workload: IndexMap<String, Vec<&str>> = IndexMap::new();
    for (name, steps) in steps_by_name {
        names_by_workload.entry(step::workload_title(&steps)).or_default().push(name);
    }
    if !(1..=MAX_WORKLOADS).contains(&names_by_workload.len()) {
        return None;
    }
    let phrase = |(workload, names): (&String, &Vec<&str>)| match names[..] {
        [first, _, _, _, ..] => format!("{workload} ({first} and {} more)", names.len() - 1),
        _ => format!("{workload} ({})", names.join(", ")),
    };
    Some(format!("Steps: {}.", Vec::from_iter(names_by_workload.iter().map(phrase)).join("; ")))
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
