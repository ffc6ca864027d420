//! The chart of overall performance, which sums up all the tests in one figure for each drive.
//!
//! That figure is the geometric mean of the drive's results, each as a share of the reference
//! drive's. So every test counts equally whatever its unit, and the order of the drives does not
//! depend on which of them is the reference.

use std::collections::HashSet;

use indexmap::IndexSet;
use ssdrig_model::doubt::Doubts;
use ssdrig_model::metric::MetricKind;
use ssdrig_model::plan::BAYS_KEY;
use ssdrig_model::results::Row;

use super::bar_charts::sorted_parts;
use super::tests_of::Test;
use super::{Lineup, explanation};
use crate::chart::{self, Axis, Bar, BarPlot, Chart, Pen, Plot, Topic};
use crate::display;
use crate::step::StepKey;

/// Returns the chart, in as many parts as its drives need. There is none unless two drives have two
/// tests in common.
pub(super) fn charts(lineup: &Lineup) -> Vec<Chart> {
    let tests = speed_tests(lineup);
    let (included, reference) = choose_sides(lineup, &tests);
    let has_all = |test: &&Test| {
        included.iter().all(|side| speed(test, *side).is_some() && has_same_load(test, *side))
    };
    let common: Vec<&Test> = tests.iter().copied().filter(has_all).collect();
    if included.len() < 2 || common.len() < 2 {
        return Vec::new();
    }

    let rows_of = |side: usize| common.iter().flat_map(move |test| test.rows([side]));
    let doubts_of = |side: usize| {
        let doubts = common.iter().flat_map(|test| test.side_doubts(side, &lineup.sides[side]));
        let kinds: IndexSet<&str> = doubts.map(|(kind, _)| kind).collect();
        let name = display::drive_name(Some(lineup.sides[side].drive));
        Vec::from_iter(kinds.iter().map(|kind| format!("{name} had {kind} in at least one test.")))
    };
    let mut bars = Vec::new();
    for &side in &included {
        let drive = lineup.sides[side].drive;
        let percent = relative_speed(&common, side, reference) * 100.0;
        let bar = Bar {
            name: display::drive_name(Some(drive)),
            detail: display::drive_detail(drive),
            pen: Pen::of(Some(drive)),
            value: Some(percent),
            margin: 0.0,
            figure: format!("{}%", display::significant(percent)),
            aside: String::new(),
            has_doubts: !Doubts::from_rows(rows_of(side)).is_empty() || !doubts_of(side).is_empty(),
        };
        bars.push((side, bar));
    }

    let reference_name = display::drive_name(Some(lineup.sides[reference].drive));
    let label = format!("Percent of {reference_name}");
    let axis =
        Axis::rounded(&label, 0.0, bars.iter().map(|(_, bar)| bar.end()).fold(0.0, f64::max));
    let mut charts = Vec::new();
    for (mut sides, bars) in sorted_parts(bars, false) {
        // Every figure depends on the reference's, so every part has its doubts.
        if !sides.contains(&reference) {
            sides.push(reference);
        }
        let rows: Vec<&Row> = sides.iter().copied().flat_map(rows_of).collect();
        let plot = Plot::Bars(BarPlot { axis: axis.clone(), bars });
        let mut chart = Chart::from_rows(title(lineup, &common), &rows, plot)
            .with_subtitle([format!("Relative to {reference_name}: higher is better")]);
        chart.caption = caption(lineup, &included, &common, tests.len());
        explanation::add_side_doubts(&mut chart, sides.into_iter().flat_map(doubts_of).collect());
        chart.topic = Topic::Overall;
        charts.push(chart);
    }
    chart::number_parts(&mut charts);
    charts
}

/// Names the figure or the direction, if the user has chosen one.
fn title(lineup: &Lineup, tests: &[&Test]) -> String {
    let title = "Overall performance";
    match lineup.scope.direction {
        _ if !lineup.scope.metrics.is_empty() => format!("{title}, by {}", tests[0].measure.name()),
        Some(direction) => format!("{title} of {}s", direction.name()),
        None => title.to_owned(),
    }
}

/// Whether a side sent the I/Os that the test's title gives. Another plan may use the step's name
/// for a different load.
fn has_same_load(test: &Test, side: usize) -> bool {
    let Some(own) = test.series[side].map(|series| series.last().step) else { return false };
    own.workload == test.step.workload && own.kind_name == test.step.kind_name
}

/// Returns each step's first figure of speed, if at least two sides have it.
fn speed_tests<'a>(lineup: &'a Lineup) -> Vec<&'a Test<'a>> {
    let mut seen = HashSet::new();
    let mut tests = Vec::new();
    for test in lineup.all_tests() {
        let metric = test.measure.metric;
        let is_speed = !metric.needs_power()
            && !matches!(metric.kind, MetricKind::WriteAmplification | MetricKind::Score);
        // A step that sweeps the number of drives is about their total.
        if is_speed
            && !test.step.point.has(BAYS_KEY)
            && test.estimates.iter().flatten().count() >= 2
            && seen.insert(StepKey(&test.step))
        {
            tests.push(test);
        }
    }
    tests
}

/// Returns the sides that get a bar, and the one of them that is 100%. That is the first
/// highlighted side, or else the first side.
fn choose_sides(lineup: &Lineup, tests: &[&Test]) -> (Vec<usize>, usize) {
    let sides = lineup.sides;
    // One drive that failed early would otherwise take most of the tests away from all the others.
    let mut included: Vec<usize> = (0..sides.len()).collect();
    included
        .retain(|side| 2 * tests.iter().filter_map(|it| speed(it, *side)).count() > tests.len());
    included.retain(|side| !sides[*side].has_failed());

    let is_highlighted = |side: &&usize| Pen::of(Some(sides[**side].drive)).is_highlighted;
    let reference = included.iter().find(is_highlighted).or(included.first()).copied().unwrap_or(0);
    included.retain(|side| sides[*side].is_comparable_with(&sides[reference]));
    (included, reference)
}

/// Returns a side's figure in a form in which higher is better.
fn speed(test: &Test, side: usize) -> Option<f64> {
    let mean = test.estimates[side].filter(|estimate| estimate.mean > 0.0)?.mean;
    Some(if test.measure.metric.is_lower_better() { mean.recip() } else { mean })
}

fn relative_speed(tests: &[&Test], side: usize, reference: usize) -> f64 {
    let ratios = tests.iter().filter_map(|test| Some(speed(test, side)? / speed(test, reference)?));
    (ratios.map(f64::ln).sum::<f64>() / tests.len() as f64).exp()
}

fn caption(
    lineup: &Lineup,
    included: &[usize],
    common: &[&Test],
    test_count: usize,
) -> Vec<String> {
    const MAX_NAMED: usize = 6;

    let mut workloads = IndexSet::new();
    for test in common {
        let kind = crate::step::kind_in_words(&test.step);
        workloads.insert(format!("{kind} ({})", test.measure.name()));
    }
    let mut caption = vec![format!(
        "The geometric mean of {} tests, which count equally: {}.",
        common.len(),
        Vec::from_iter(workloads).join(", ")
    )];
    let explanation = "Not every drive has a figure for them, under the same load.";
    caption.extend(chart::left_out_sentence(common.len(), test_count, "tests", explanation));

    let left_out = (0..lineup.sides.len()).filter(|side| !included.contains(side));
    let mut reasons = Vec::new();
    for side in left_out.take(MAX_NAMED).map(|side| &lineup.sides[side]) {
        let reason = if side.has_failed() {
            "failed"
        } else if side.is_comparable_with(&lineup.sides[included[0]]) {
            "has figures for too few of the tests"
        } else if side.drive.is_simulated() {
            "is simulated"
        } else {
            "is not simulated"
        };
        reasons.push(format!("{} {reason}.", display::drive_name(Some(side.drive))));
    }
    let explanation = reasons.join(" ");
    caption.extend(chart::left_out_sentence(
        included.len(),
        lineup.sides.len(),
        "drives",
        &explanation,
    ));
    caption
}
