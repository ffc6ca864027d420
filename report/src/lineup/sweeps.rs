//! The line charts of steps that sweep a setting: a figure against that setting, and latency
//! against IOPS as the load rises.
//!
//! With several drives, a chart has a curve for each drive. With one, it has a curve for each
//! combination of the step's other settings.

use indexmap::IndexMap;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::metric::{Metric, MetricKind};
use ssdrig_model::plan::{BAYS_KEY, Coordinate, Point, ReportKind};
use ssdrig_model::results::Row;

use super::tests_of::{Measure, Test};
use super::{Lineup, MIN_SWEEP_VALUES, Side, explanation, magnitude};
use crate::chart::{self, Axis, Chart, Curve, CurveStyle, LinePlot, MAX_CURVES, Plot, Quota};
use crate::display;
use crate::step::{self, PointKey};

const MAX_CHARTS: usize = 48;

/// The settings that raise the load, and so get a latency curve without a report that asks for one.
const LOAD_KEYS: [&str; 2] = ["queue_depth", "workers"];

/// The tests that differ only in the swept setting, on one side. They make one curve.
struct Line<'a> {
    side: usize,
    /// What sets the line apart from the side's other lines: its stream and its other settings.
    settings: String,
    tests: Vec<&'a Test<'a>>,
}

/// Returns the charts of each sweep's figure against its swept setting.
pub(super) fn figure_charts(lineup: &Lineup) -> Vec<Chart> {
    let mut quota = Quota::new(MAX_CHARTS);
    let mut charts = Vec::new();
    for sweep in &lineup.sweeps {
        let key = &sweep.values[0].key;
        if key == BAYS_KEY && lineup.is_one_run() {
            continue;
        }
        let measure = sweep.tests[0].measure;
        let x_label =
            if key == "reads" { "share of reads".into() } else { step::key_in_words(key) };
        let places = sweep.values.iter().map(|value| (place(value), step::value_in_words(value)));
        let x_axis = Axis::of_places(&x_label, places);

        let mut parts = Vec::new();
        for lines in group_lines(lineup, &Vec::from_iter(&sweep.tests), key) {
            if !quota.has_room() {
                continue;
            }
            let curves = lines.iter().map(|line| {
                // A value at which the side did not run is passed over, and does not break its
                // line.
                let points = sweep.values.iter().filter_map(|value| {
                    let test = line.tests.iter().find(|test| test.step.point.0.contains(value))?;
                    test.series[line.side].map(|_| (place(value), test.estimates[line.side]))
                });
                line.curve(lineup, points)
            });
            let mut plot = LinePlot::new(x_axis.clone(), &measure.unit(), curves.collect());
            plot.fit_y_axis_to_range();
            let suffix = format!("{}, by {x_label}", sweep.tests[0].title_suffix());
            parts.extend(line_chart(lineup, &lines, plot, &suffix, measure.unit_and_direction()));
        }
        chart::share_axes(&mut parts);
        number_equal_titles(&mut parts);
        charts.extend(parts);
    }
    quota.finish(charts)
}

/// Returns where a swept value lies on its axis. Depths and sizes go by doublings, so each doubling
/// gets the same width.
fn place(value: &Coordinate) -> f64 {
    let magnitude = f64::from(magnitude(value).unwrap_or(0));
    match value.key.as_str() {
        "span" | "reads" | BAYS_KEY => magnitude,
        _ => magnitude.max(0.5).log2(),
    }
}

/// Returns the charts of latency against IOPS.
pub(super) fn latency_charts(lineup: &Lineup) -> Vec<Chart> {
    let mut by_step: IndexMap<&str, Vec<&Test>> = IndexMap::new();
    for test in lineup.all_tests() {
        let tests = by_step.entry(&test.step.name).or_default();
        if tests.first().is_none_or(|first| first.measure == test.measure) {
            tests.push(test);
        }
    }

    let mut quota = Quota::new(MAX_CHARTS);
    let mut charts = Vec::new();
    for tests in by_step.into_values() {
        let Some((load_key, metrics)) = latency_curves_of(lineup, &tests) else { continue };
        for metric in metrics {
            let mut groups = group_lines(lineup, &tests, &load_key);
            groups.retain(|_| quota.has_room());
            charts.extend(latency_chart_parts(lineup, groups, &load_key, metric));
        }
    }
    quota.finish(charts)
}

/// Returns the setting that raises the load of one step's `tests`, and the latencies to draw. A
/// `latency-curve` report takes the last key of the matrix to be the load.
fn latency_curves_of(lineup: &Lineup, tests: &[&Test]) -> Option<(String, Vec<Metric>)> {
    let step = &tests[0].step;
    let mut metrics = lineup.scope.metrics.clone();
    metrics.retain(|metric| metric.is_latency());

    let outlines = lineup.sides.iter().map(|side| &side.run.header.outline);
    let mut is_reported = false;
    for report in outlines.flat_map(|outline| &outline.reports) {
        if report.kind == ReportKind::LatencyCurve && report.steps.contains(&step.name) {
            is_reported = true;
            let direction = lineup.scope.direction.or(report.metric.direction);
            let metric = Metric { direction, ..report.metric };
            if lineup.scope.metrics.is_empty() && !metrics.contains(&metric) {
                metrics.push(metric);
            }
        }
    }
    if metrics.is_empty() {
        let direction = tests[0].measure.metric.direction;
        metrics.push(Metric { direction, ..Metric::MEAN_LATENCY });
    }

    let key = if is_reported {
        step.point.0.last()?.key.as_str()
    } else {
        let sweep = lineup.sweeps.iter().find(|sweep| sweep.tests[0].step.name == step.name)?;
        LOAD_KEYS.into_iter().find(|key| *key == sweep.values[0].key)?
    };
    Some((key.to_owned(), metrics))
}

fn latency_chart_parts(
    lineup: &Lineup,
    groups: Vec<Vec<Line>>,
    load_key: &str,
    metric: Metric,
) -> Vec<Chart> {
    let iops_metric = Metric { kind: MetricKind::Iops, ..metric };
    let point_of = |test: &Test, side: usize| {
        let series = test.series[side]?;
        Some((series.estimate(iops_metric)?.mean, series.estimate(metric)))
    };
    let all_points = groups
        .iter()
        .flatten()
        .flat_map(|line| line.tests.iter().filter_map(|test| point_of(test, line.side)));
    let max_iops = all_points.map(|(iops, _)| iops).fold(0.0, f64::max);
    let x_axis = Axis::rounded(&display::unit(iops_metric), 0.0, max_iops);

    let mut parts = Vec::new();
    for mut lines in groups {
        let mut curves = Vec::new();
        for line in &mut lines {
            line.tests.sort_by_key(|test| test.step.point.get(load_key).and_then(|it| it.number));
            let mut points = Vec::new();
            let mut point_names = Vec::new();
            for test in line.tests.iter().filter(|test| test.series[line.side].is_some()) {
                let (iops, latency) = point_of(test, line.side).unwrap_or((0.0, None));
                points.push((iops, latency));
                if let (Some(latency), Some(load)) = (latency, test.step.point.get(load_key)) {
                    let name = step::with_settings(String::new(), &Point(vec![load.clone()]));
                    point_names.push(([iops, latency.mean], name));
                }
            }
            curves.push(Curve { point_names, ..line.curve(lineup, points.into_iter()) });
        }
        let mut plot = LinePlot::new(x_axis.clone(), &display::unit(metric), curves);
        plot.use_logarithmic_y_axis();

        let suffix = format!(": {} against IOPS", display::latency_name(metric));
        let better = "Lower and further right is better".to_owned();
        let Some(mut chart) = line_chart(lineup, &lines, plot, &suffix, better) else { continue };
        let measure = Measure { metric, is_of_flushes: false };
        explanation::explain_measure(&mut chart, measure, &rows_of(&lines));
        chart.prepend_caption(load_sentence(&lines[0], load_key));
        parts.push(chart);
    }
    chart::share_axes(&mut parts);
    number_equal_titles(&mut parts);
    parts
}

fn number_equal_titles(charts: &mut [Chart]) {
    for parts in charts.chunk_by_mut(|a, b| a.title == b.title) {
        chart::number_parts(parts);
    }
}

fn load_sentence(line: &Line, load_key: &str) -> String {
    let values = line.tests.iter().filter_map(|test| test.step.point.get(load_key));
    let values: Vec<String> = values.map(step::value_in_words).collect();
    let load = step::key_in_words(load_key);
    if values.len() < MIN_SWEEP_VALUES {
        return format!("Each point is one {load}.");
    }
    format!("Each point is one {load}, from {} to {}.", values[0], values[values.len() - 1])
}

/// Sorts one step's `tests` into lines, and those into the groups that share a chart.
fn group_lines<'a>(lineup: &Lineup, tests: &[&'a Test<'a>], swept_key: &str) -> Vec<Vec<Line<'a>>> {
    let mut by_settings: IndexMap<_, (Point, Vec<&Test>)> = IndexMap::new();
    for &test in tests {
        let others = test.step.point.without(swept_key);
        let key = (&test.step.position.stream, PointKey::new(&others));
        by_settings.entry(key).or_insert((others, Vec::new())).1.push(test);
    }

    let mut groups: Vec<Vec<Line>> = Vec::new();
    for ((stream, _), (others, tests)) in by_settings {
        let stream = stream.as_ref().map(|stream| format!("stream {stream}"));
        let settings = step::with_settings(stream.unwrap_or_default(), &others);
        let has_run = |side: &usize| tests.iter().any(|test| test.series[*side].is_some());
        for (index, side) in (0..lineup.sides.len()).filter(has_run).enumerate() {
            let starts_test = index == 0 && !lineup.has_one_side();
            if starts_test || groups.last().is_none_or(|lines| lines.len() == MAX_CURVES) {
                groups.push(Vec::new());
            }
            let line = Line { side, settings: settings.clone(), tests: tests.clone() };
            groups.last_mut().expect("there is a group").push(line);
        }
    }
    groups
}

impl Line<'_> {
    fn curve(
        &self,
        lineup: &Lineup,
        points: impl Iterator<Item = (f64, Option<Estimate>)>,
    ) -> Curve {
        let curve = Curve::of_estimates(&self.settings, CurveStyle::LineWithDots, points);
        let Side { drive, .. } = lineup.sides[self.side];
        if lineup.has_one_side() && !self.settings.is_empty() {
            return curve;
        }
        curve.standing_for(drive)
    }
}

fn rows_of<'a>(lines: &[Line<'a>]) -> Vec<&'a Row<'a>> {
    lines
        .iter()
        .flat_map(|line| line.tests.iter().flat_map(|test| test.rows([line.side])))
        .collect()
}

/// Returns the chart of `lines`, or `None` if none of them has a figure.
fn line_chart(
    lineup: &Lineup,
    lines: &[Line],
    plot: LinePlot,
    title_suffix: &str,
    better: String,
) -> Option<Chart> {
    let drawn: usize = plot.curves.iter().map(|curve| curve.points.len()).sum();
    if drawn == 0 {
        return None;
    }
    let tests: Vec<&Test> = lines.iter().flat_map(|line| &line.tests).copied().collect();
    let (title, details) = explanation::heading(&tests);
    let mut chart = Chart::from_rows(title + title_suffix, &rows_of(lines), Plot::Lines(plot))
        .with_subtitle([better])
        .with_subtitle(details);

    let explanation = "They were not run, or have no figure that can be trusted.";
    chart.caption.extend(chart::left_out_sentence(drawn, tests.len(), "points", explanation));
    if !lineup.has_one_side() {
        let explanation = "They are in another chart, or did not run this test.";
        let left_out =
            chart::left_out_sentence(lines.len(), lineup.sides.len(), "drives", explanation);
        chart.caption.extend(left_out);
    }
    let mut shown: Vec<usize> = lines.iter().map(|line| line.side).collect();
    shown.dedup();
    explanation::explain(&mut chart, &tests, lineup.sides, &shown);
    Some(chart)
}
