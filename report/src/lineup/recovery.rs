//! The chart of a `recovery` report on several drives, which follows each drive from one probe to
//! the next.

use ssdrig_model::plan::{Report, ReportKind};

use super::tests_of::Test;
use super::{Lineup, explanation};
use crate::chart::{self, Axis, Chart, Curve, CurveStyle, LinePlot, MAX_CURVES, Plot, Topic};
use crate::step;

pub(super) fn charts(lineup: &Lineup) -> Vec<Chart> {
    let mut reports = lineup.sides.iter().flat_map(|side| &side.run.header.outline.reports);
    let report = reports.find(|report| report.kind == ReportKind::Recovery);
    let Some(probes) = report.and_then(|report| probes(lineup, report)) else { return Vec::new() };

    let x_axis = Axis::categorical("test", probes.iter().map(|test| test.step.name.clone()));
    let steps = Vec::from_iter(probes.iter().map(|test| &test.step));
    let measure = probes[0].measure;
    let mut sides: Vec<usize> = (0..lineup.sides.len()).collect();
    sides.retain(|side| probes.iter().any(|test| test.estimates[*side].is_some()));

    let mut charts = Vec::new();
    for shown in sides.chunks(MAX_CURVES) {
        let mut curves = Vec::new();
        for &side in shown {
            let points = (0..).map(f64::from).zip(probes.iter().map(|test| test.estimates[side]));
            let curve = Curve::of_estimates("", CurveStyle::LineWithDots, points);
            curves.push(curve.standing_for(lineup.sides[side].drive));
        }
        let rows_of = |side: &usize| Vec::from_iter(probes.iter().flat_map(|it| it.rows([*side])));
        let rows = Vec::from_iter(shown.iter().flat_map(rows_of));
        let plot = LinePlot::new(x_axis.clone(), &measure.unit(), curves);
        let title = format!("Slowdown and recovery: {}", step::workload_title(&steps));
        let mut chart = Chart::from_rows(title, &rows, Plot::Lines(plot))
            .with_subtitle([measure.unit_and_direction()])
            .with_subtitle(step::details(&steps));
        explanation::explain(&mut chart, &probes, lineup.sides, shown);
        chart.topic = Topic::Tests;
        charts.push(chart);
    }
    chart::share_axes(&mut charts);
    chart::number_parts(&mut charts);
    charts
}

/// Returns the test of each of the report's steps, unless one is missing or has several points.
fn probes<'a>(lineup: &'a Lineup, report: &Report) -> Option<Vec<&'a Test<'a>>> {
    if lineup.has_one_side() {
        return None;
    }
    let measure = lineup.singles.iter().find(|test| test.step.name == report.steps[0])?.measure;
    let mut probes = Vec::new();
    for name in &report.steps {
        let is_probe = |test: &&Test| test.step.name == *name && test.measure == measure;
        let [probe] = Vec::from_iter(lineup.singles.iter().filter(is_probe))[..] else {
            return None;
        };
        probes.push(probe);
    }
    Some(probes)
}
