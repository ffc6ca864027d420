//! The bar charts of the tests that sweep no number. With several drives, each test has a chart
//! with a bar for each drive. With one drive, the tests that share a unit share a chart.

use indexmap::IndexMap;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::metric::{Metric, MetricKind};
use ssdrig_model::plan::BAYS_KEY;
use ssdrig_model::results::Row;

use super::tests_of::{Measure, Test};
use super::{Lineup, Side, explanation};
use crate::chart::{self, Axis, Bar, BarPlot, Chart, Pen, Plot, Quota, Topic};
use crate::{display, step};

/// A chart of more bars than this is split, so that each part fits on a printed page.
pub(super) const MAX_BARS: usize = 32;

const MAX_CHARTS: usize = 60;

/// Tests with one unit share a scale, unless a test's longest bar would be shorter than this share
/// of the scale.
const MIN_SHARE_OF_SCALE: f64 = 1.0 / 3.0;

/// The charts that must have one scale, because they show the same workload or are parts of one
/// chart.
struct Family {
    measure: Measure,
    charts: Vec<Chart>,
}

pub(super) fn all(lineup: &Lineup) -> Vec<Chart> {
    // The scaling chart of a run shows how its drives share the host.
    let tests = lineup.singles.iter().filter(|test| !test.step.point.has(BAYS_KEY));
    let mut quota = Quota::new(MAX_CHARTS);
    let mut families = if lineup.has_one_side() {
        charts_of_one_drive(tests, lineup.sides, &mut quota)
    } else {
        charts_by_test(tests, lineup.sides, &mut quota)
    };
    share_scales(&mut families);

    let mut charts: Vec<Chart> = families.into_iter().flat_map(|family| family.charts).collect();
    for chart in &mut charts {
        chart.topic = Topic::Tests;
    }
    quota.finish(charts)
}

fn charts_by_test<'a>(
    tests: impl Iterator<Item = &'a Test<'a>>,
    sides: &[Side],
    quota: &mut Quota,
) -> Vec<Family> {
    let mut families: IndexMap<_, Family> = IndexMap::new();
    for test in tests {
        // A bar with nothing beside it says no more than the table does.
        if test.series.iter().flatten().count() < 2 {
            continue;
        }
        let mut bars = Vec::new();
        for (index, side) in sides.iter().enumerate() {
            let name = display::drive_name(Some(side.drive));
            let detail = display::drive_detail(side.drive);
            bars.push((index, bar(test, index, side, name, detail)));
        }
        let (mut title, mut details) = explanation::heading(&[test]);
        title += &test.title_suffix();
        if sides.iter().any(|side| side.cliff_metric(&test.step).is_some()) {
            details.insert(0, "the mean of the whole test".to_owned());
        }
        let mut parts = Vec::new();
        for (indices, bars) in sorted_parts(bars, test.measure.metric.is_lower_better()) {
            if !quota.has_room() {
                continue;
            }
            let rows = test.rows(indices.iter().copied());
            let mut chart = bar_chart(title.clone(), &details, test.measure, &rows, bars);
            explanation::explain(&mut chart, &[test], sides, &indices);
            parts.push(chart);
        }
        chart::number_parts(&mut parts);

        let family = Family { measure: test.measure, charts: Vec::new() };
        let steps = [&test.step];
        // It takes more than a title to tell whether two loads that are not simple are the same.
        let details = if test.step.workload.is_none() { step::details(&steps) } else { Vec::new() };
        let key = (step::workload_title(&steps), details, test.measure.unit());
        families.entry(key).or_insert(family).charts.extend(parts);
    }
    families.into_values().collect()
}

/// Sorts the bars of some sides with the best first, and splits them into the parts of a chart.
/// Each bar comes with the index of its side, and so does each part.
pub(super) fn sorted_parts(
    mut bars: Vec<(usize, Bar)>,
    is_lower_better: bool,
) -> Vec<(Vec<usize>, Vec<Bar>)> {
    let badness = |bar: &Bar| match bar.value {
        Some(value) if is_lower_better => value,
        Some(value) => -value,
        None => f64::INFINITY,
    };
    bars.sort_by(|(_, a), (_, b)| badness(a).total_cmp(&badness(b)));
    let part_length = bars.len().div_ceil(bars.len().div_ceil(MAX_BARS));
    bars.chunks(part_length).map(|part| part.iter().cloned().unzip()).collect()
}

/// The bars keep the order of the plan, because a test may show what the one before it did.
fn charts_of_one_drive<'a>(
    tests: impl Iterator<Item = &'a Test<'a>>,
    sides: &[Side],
    quota: &mut Quota,
) -> Vec<Family> {
    let mut groups: IndexMap<_, Vec<&Test>> = IndexMap::new();
    for test in tests {
        groups.entry((test.report_title, test.measure.unit())).or_default().push(test);
    }

    let mut families = Vec::new();
    for ((report_title, unit), tests) in groups {
        if tests.len() < 2 {
            continue;
        }
        let measure = tests[0].measure;
        let title = format!("{} ({unit})", report_title.unwrap_or("Tests"));
        let mut charts = Vec::new();
        for part in tests.chunks(MAX_BARS) {
            if !quota.has_room() {
                continue;
            }
            let (_, common_details) = explanation::heading(part);
            let bars = part.iter().map(|test| bar_of_test(test, &sides[0], &common_details));
            let rows: Vec<&Row> = part.iter().flat_map(|test| test.rows([0])).collect();
            let mut chart =
                bar_chart(title.clone(), &common_details, measure, &rows, bars.collect());
            explanation::explain(&mut chart, part, sides, &[0]);
            charts.push(chart);
        }
        chart::number_parts(&mut charts);
        families.push(Family { measure, charts });
    }
    families
}

/// Returns the bar of the only drive, which is labelled with its test.
fn bar_of_test(test: &Test, side: &Side, common_details: &[String]) -> Bar {
    let (name, workload) = step::name_and_workload(&test.step);
    let mut details = step::details(&[&test.step]);
    details.retain(|detail| !common_details.contains(detail));
    details.splice(..0, workload);
    bar(test, 0, side, name, details.join(", "))
}

fn bar(test: &Test, side_index: usize, side: &Side, name: String, detail: String) -> Bar {
    let Measure { metric, is_of_flushes } = test.measure;
    let series = test.series[side_index];
    let estimate = test.estimates[side_index];

    let mut aside = String::new();
    if let Some(series) = series
        && metric.kind == MetricKind::Iops
        && let Some(rate) = series.estimate(Metric { kind: MetricKind::MbPerS, ..metric })
    {
        aside = format!("{} MB/s", display::figure(rate.mean));
    }
    if estimate.is_none() {
        aside = match series {
            None => "it did not run this test".to_owned(),
            Some(_) if is_of_flushes => "it has no flushes that can be trusted".to_owned(),
            Some(series) => series.reason_for_no_figure(metric),
        };
    }
    Bar {
        name,
        detail,
        pen: Pen::of(Some(side.drive)),
        value: estimate.map(|estimate| estimate.mean),
        margin: estimate.and_then(Estimate::margin).unwrap_or(0.0),
        figure: display::chart_figure(metric, estimate),
        aside,
        has_doubts: series.is_some_and(|series| !series.doubts().is_empty())
            || !test.side_doubts(side_index, side).is_empty(),
    }
}

fn bar_chart(
    title: String,
    details: &[String],
    measure: Measure,
    rows: &[&Row],
    bars: Vec<Bar>,
) -> Chart {
    let plot = Plot::Bars(BarPlot::new(&measure.unit(), bars));
    Chart::from_rows(title, rows, plot)
        .with_subtitle([measure.unit_and_direction()])
        .with_subtitle(details)
}

/// Gives each family one scale, and gives families of one unit the same scale if they can share it.
fn share_scales(families: &mut [Family]) {
    let mut by_length: Vec<(f64, &mut Family)> = Vec::new();
    for family in families {
        let ends = bar_plots(&mut family.charts).flat_map(|plot| &plot.bars).map(Bar::end);
        by_length.push((ends.fold(0.0, f64::max), family));
    }
    by_length.sort_by(|(a, _), (b, _)| b.total_cmp(a));

    let mut scale_by_unit = IndexMap::new();
    for (length, family) in by_length {
        let scale = scale_by_unit.entry(family.measure.unit()).or_insert(length);
        if length < *scale * MIN_SHARE_OF_SCALE {
            *scale = length;
        }
        for plot in bar_plots(&mut family.charts) {
            plot.axis = Axis::rounded(&plot.axis.label, 0.0, *scale);
        }
    }
}

fn bar_plots(charts: &mut [Chart]) -> impl Iterator<Item = &mut BarPlot> {
    charts.iter_mut().filter_map(|chart| match &mut chart.plot {
        Plot::Bars(plot) => Some(plot),
        Plot::Lines(_) => None,
    })
}
