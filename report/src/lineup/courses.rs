//! The charts of how drives behave as one long step goes on: sustained writing, the consistency of
//! random I/O, and its latency against time. Each has a curve for each drive.

use std::cmp::Reverse;

use ssdrig_model::metric::{Metric, MetricKind};
use ssdrig_model::plan::{BAYS_KEY, StepKind};
use ssdrig_model::results::Row;
use ssdrig_model::timeline::{DirectionRollup, Rollup};

use super::roles::Role;
use super::tests_of::{steps_with_roles, usual_metric};
use super::{Lineup, Side, explanation, preparation};
use crate::chart::{self, Axis, Chart, Curve, CurveStyle, LinePlot, MAX_CURVES, Plot};
use crate::report_table::cliff;
use crate::rollups::{MIN_SAMPLES, drawable_timeline, push_range, seconds_into_step};
use crate::step::StepKey;
use crate::{display, step};

/// Each kind of chart is drawn for at most this many steps, which are the longest ones.
const MAX_STEPS: usize = 4;

/// A step may turn out to have nothing to draw, so this many of the longest are tried.
const MAX_TRIED_STEPS: usize = 32;

const MAX_CHARTS: usize = 48;

/// One step's rows on each side that ran it, with a row for each round. If the plan was repeated,
/// they are those of the last repeat.
struct Course<'a> {
    step: StepKey<'a>,
    rows_by_side: Vec<(&'a Side<'a>, Vec<&'a Row<'a>>)>,
}

/// What sets one kind of chart apart.
struct Style {
    subject: &'static str,
    y_label: String,
    better: String,
    caption: &'static str,
}

pub(super) fn all(lineup: &Lineup) -> Vec<Chart> {
    let mut sustained = Vec::new();
    let mut random = Vec::new();
    for (step, role) in steps_with_roles(lineup.sides, lineup.scope) {
        let is_swept = lineup.sweeps.iter().any(|sweep| sweep.tests[0].step.name == step.0.name);
        if role == Role::Preparation || is_swept || step.0.point.has(BAYS_KEY) {
            continue;
        }
        let is_plain = step.0.position.round.is_none();
        if cliff_metric(lineup, step).is_some()
            || (step.0.is(StepKind::SequentialWrite) && is_plain)
        {
            sustained.push(Course::new(lineup, step));
        }
        if is_plain && (step.0.is(StepKind::RandomWrite) || step.0.is(StepKind::RandomMixed)) {
            random.push(Course::new(lineup, step));
        }
    }

    let mut charts = Vec::new();
    // One drive already has a chart for each step of a cliff report, and for its rate over time.
    if !lineup.has_one_side() {
        charts.extend(for_longest(sustained, |course| sustained_charts(lineup, course)));
    }
    charts.extend(for_longest(random, |course| {
        let mut charts = consistency_charts(lineup, course);
        if !lineup.has_one_side() {
            charts.extend(latency_charts(lineup, course));
        }
        charts
    }));
    chart::limit_charts(charts, MAX_CHARTS)
}

/// Returns the metric of the `cliff` report that is about `step`, if there is one.
fn cliff_metric(lineup: &Lineup, step: StepKey) -> Option<Metric> {
    lineup.sides.iter().find_map(|side| side.cliff_metric(step.0))
}

/// Returns the charts of the longest of `courses` that have any, in the order of the plan.
fn for_longest(courses: Vec<Course>, charts_of: impl Fn(&Course) -> Vec<Chart>) -> Vec<Chart> {
    let mut by_length: Vec<(usize, Course)> = courses.into_iter().enumerate().collect();
    by_length.sort_by_cached_key(|(_, course)| Reverse(course.shortest_seconds()));
    by_length.truncate(MAX_TRIED_STEPS);

    let charted = by_length.iter().map(|(order, course)| (*order, charts_of(course)));
    let mut kept: Vec<_> = charted.filter(|(_, it)| !it.is_empty()).take(MAX_STEPS).collect();
    kept.sort_by_key(|(order, _)| *order);
    kept.into_iter().flat_map(|(_, charts)| charts).collect()
}

fn sustained_charts(lineup: &Lineup, course: &Course) -> Vec<Chart> {
    let reported_metric = cliff_metric(lineup, course.step);
    if reported_metric.is_none() && course.shortest_seconds() < MIN_SAMPLES {
        return Vec::new();
    }
    let metric = reported_metric.unwrap_or(Metric::MB_PER_S);
    let is_write =
        course.step.0.is(StepKind::SequentialWrite) || course.step.0.is(StepKind::RandomWrite);
    let style = Style {
        subject: if is_write { "Sustained write" } else { "Sustained rate" },
        y_label: display::unit(metric),
        better: format!("{}: higher is better", display::unit(metric)),
        caption: "",
    };
    let x_label = if is_write { "written (GB)" } else { "transferred (GB)" };
    let x_axis = |end| Axis::linear(x_label, 0.0, end);
    let charts = course.charts(lineup, &style, x_axis, |rows| cliff::rate_curve(rows, metric));
    // A report has asked whether there is a cliff, so level lines are its answer.
    if reported_metric.is_none() && charts.iter().all(Chart::is_flat) {
        return Vec::new();
    }
    charts
}

fn consistency_charts(lineup: &Lineup, course: &Course) -> Vec<Chart> {
    // A roll-up counts bytes, so only a step of one block size can be shown in IOPS.
    let workload = course.step.0.workload;
    let is_iops = workload.is_some() && usual_metric(course.step.0, None).kind == MetricKind::Iops;
    let unit = if is_iops { "IOPS" } else { "MB/s" };
    let is_mix = course.step.0.is(StepKind::RandomMixed);
    let style = Style {
        subject: "Consistency",
        y_label: if is_mix { format!("{unit}, reads and writes together") } else { unit.into() },
        better: format!("{unit} in each second: higher and steadier is better"),
        caption: "Where a point covers several seconds, the line spans the slowest and the fastest.",
    };
    let mut charts = course.charts(lineup, &style, Axis::time, |rows| {
        let row = rows[0];
        let bytes_per_unit = if is_iops { row.step.workload?.block_bytes.into() } else { 1e6 };
        curve_against_time(row, |points, x, rollup| {
            let DirectionRollup { lowest_bytes_per_s, highest_bytes_per_s, .. } =
                rollup.transfers();
            let range = [lowest_bytes_per_s, highest_bytes_per_s];
            push_range(points, x, range.map(|rate| rate as f64 / bytes_per_unit));
        })
    });
    if lineup.has_one_side() {
        charts.retain(|chart| !chart.is_flat());
    }
    charts
}

fn latency_charts(lineup: &Lineup, course: &Course) -> Vec<Chart> {
    let style = Style {
        subject: "Latency against time",
        y_label: "99th percentile latency, µs".to_owned(),
        better: "99th percentile of each second: lower is better".to_owned(),
        caption: "Where a point covers several seconds, or reads and writes, it is the worst of them.",
    };
    let mut charts = course.charts(lineup, &style, Axis::time, |rows| {
        curve_against_time(rows[0], |points, x, rollup| {
            let worst = [rollup.read, rollup.write].into_iter().filter_map(|it| it.worst_latencies);
            points.push((x, worst.map(|worst| worst.p99_ns).max().map(|ns| ns as f64 / 1e3)));
        })
    });
    for chart in charts.iter_mut().filter(|chart| chart.simulated_label.is_some()) {
        chart.caption.push(display::SIMULATED_TAIL_WARNING.to_owned());
    }
    charts
}

/// Returns a curve through a row's roll-ups, for each of which `push` adds the points.
fn curve_against_time(
    row: &Row,
    push: impl Fn(&mut Vec<(f64, Option<f64>)>, f64, &Rollup),
) -> Option<Curve> {
    let timeline = drawable_timeline(row).filter(|timeline| timeline.samples >= MIN_SAMPLES)?;
    let mut points = Vec::new();
    for rollup in &timeline.rollups {
        push(&mut points, seconds_into_step(timeline, rollup), rollup);
    }
    Some(Curve::with_gaps("", CurveStyle::Line, points))
}

impl<'a> Course<'a> {
    fn new(lineup: &Lineup<'a>, step: StepKey<'a>) -> Self {
        let mut rows_by_side = Vec::new();
        for side in lineup.sides {
            let Some(series) = side.results_by_step.get(&step) else { continue };
            let last = series.last();
            let rows = if last.step.position.round.is_none() {
                vec![last]
            } else {
                let is_round = |row: &&Row| {
                    row.is_current
                        && row.step.position.repeat == last.step.position.repeat
                        && StepKey(row.step) == StepKey(last.step)
                };
                side.rows.iter().filter(is_round).collect()
            };
            rows_by_side.push((side, rows));
        }
        Self { step, rows_by_side }
    }

    /// Returns how long the step took on the side that was quickest over it.
    fn shortest_seconds(&self) -> u64 {
        let ours = self.rows_by_side.iter().filter(|(side, _)| !side.drive.is_imported());
        let lengths = ours.filter_map(|(_, rows)| Some(rows[0].measurement?.elapsed.as_secs()));
        lengths.min().unwrap_or(0)
    }

    /// Returns a chart of the curves that `curve_of` gives, in as many parts as they need.
    fn charts(
        &self,
        lineup: &Lineup,
        style: &Style,
        x_axis: impl Fn(f64) -> Axis,
        curve_of: impl Fn(&[&Row]) -> Option<Curve>,
    ) -> Vec<Chart> {
        let mut drawn = Vec::new();
        for (side, rows) in &self.rows_by_side {
            if let Some(curve) = curve_of(rows) {
                drawn.push((curve.standing_for(side.drive), (*side, rows)));
            }
        }
        let x_axis = x_axis(drawn.iter().map(|(curve, _)| curve.max_x()).fold(0.0, f64::max));
        let caption = self.caption(lineup, style, drawn.len());

        let steps = [self.step.0];
        let mut charts = Vec::new();
        while !drawn.is_empty() {
            let count = drawn.len().min(MAX_CURVES);
            let (curves, shown): (Vec<Curve>, Vec<_>) = drawn.drain(..count).unzip();
            let rows: Vec<&Row> = shown.iter().flat_map(|(_, rows)| *rows).copied().collect();
            let mut plot = LinePlot::new(x_axis.clone(), &style.y_label, curves);
            plot.fit_y_axis_to_range();

            let title = format!("{}: {}", style.subject, step::title(&steps));
            let mut chart = Chart::from_rows(title, &rows, Plot::Lines(plot))
                .with_subtitle([&style.better])
                .with_subtitle(step::details(&steps));
            chart.caption.clone_from(&caption);
            let doubts = shown
                .iter()
                .flat_map(|(side, rows)| explanation::side_doubts(side, self.step.0, rows[0].step));
            explanation::add_side_doubts(&mut chart, doubts.map(|(_, text)| text).collect());
            charts.push(chart);
        }
        chart::share_axes(&mut charts);
        chart::number_parts(&mut charts);
        charts
    }

    fn caption(&self, lineup: &Lineup, style: &Style, drawn_count: usize) -> Vec<String> {
        let mut caption = Vec::new();
        let ours = self.rows_by_side.iter().find(|(side, _)| !side.drive.is_imported());
        if let Some((side, rows)) = ours {
            let steps = preparation::steps_before(side, rows[0]);
            caption.extend(steps.map(|steps| format!("Before this test: {steps}.")));
            caption.extend(preparation::company_sentences(side, rows[0]));
            if rows[0].step.position.repeat.is_some() {
                caption.push("This is the last of the repeats.".to_owned());
            }
        }
        if !style.caption.is_empty() {
            caption.push(style.caption.to_owned());
        }
        let explanation = if lineup.sides.iter().any(|side| side.drive.is_imported()) {
            "fio's results have no time series, and nor has a step that was invalid or very short."
        } else {
            "On them, the step was invalid, very short or not run."
        };
        caption.extend(chart::left_out_sentence(
            drawn_count,
            lineup.sides.len(),
            "drives",
            explanation,
        ));
        caption
    }
}
