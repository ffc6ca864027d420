//! The few figures that open a report in large type: one for each test, from the highlighted drive
//! or else from the drive that did best in it.

use std::collections::HashMap;

use ssdrig_model::plan::BAYS_KEY;

use super::tests_of::Test;
use super::{Lineup, explanation};
use crate::chart::Pen;
use crate::document::KeyFigure;
use crate::{display, step};

const MAX_KEY_FIGURES: usize = 8;

/// A test on one side, with its figure.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    test: &'a Test<'a>,
    side: usize,
    value: f64,
}

pub(super) fn all(lineup: &Lineup) -> Vec<KeyFigure> {
    // No drive is called the best if some are simulated and some are real.
    if !lineup.sides.iter().all(|side| side.is_comparable_with(&lineup.sides[0])) {
        return Vec::new();
    }
    let singles = lineup.singles.iter().map(std::slice::from_ref);
    let groups = singles.chain(lineup.sweeps.iter().map(|sweep| &sweep.tests[..]));
    // A step that sweeps the number of drives is about their total, and not about any one of them.
    let mut groups: Vec<&[Test]> =
        groups.filter(|tests| !tests[0].step.point.has(BAYS_KEY)).collect();

    let has_rivals = |test: &Test| test.estimates.iter().flatten().count() > 1;
    groups.retain(|tests| lineup.has_one_side() || tests.iter().any(has_rivals));

    // If there are too many, every step gets one before any step gets a second.
    let mut ranked = Vec::new();
    let mut seen = HashMap::<_, usize>::new();
    for (index, tests) in groups.iter().enumerate().rev() {
        let later_of_same_step =
            seen.entry((&tests[0].step.name, tests[0].measure.unit())).or_default();
        ranked.push((*later_of_same_step, index));
        *later_of_same_step += 1;
    }
    ranked.sort_unstable();
    ranked.truncate(MAX_KEY_FIGURES);
    ranked.sort_unstable_by_key(|(_, index)| *index);
    ranked.into_iter().filter_map(|(_, index)| best_of(lineup, groups[index])).collect()
}

fn best_of(lineup: &Lineup, tests: &[Test]) -> Option<KeyFigure> {
    let mut candidates = Vec::new();
    for test in tests {
        for (side, estimate) in test.estimates.iter().enumerate() {
            candidates.extend(estimate.map(|estimate| Candidate {
                test,
                side,
                value: estimate.mean,
            }));
        }
    }
    // A drive that failed is never called the best.
    candidates.retain(|it| lineup.has_one_side() || !lineup.sides[it.side].has_failed());
    let is_highlighted = |it: &Candidate| Pen::of(Some(lineup.sides[it.side].drive)).is_highlighted;
    if candidates.iter().any(is_highlighted) {
        candidates.retain(is_highlighted);
    }

    let measure = tests[0].measure;
    let sign = if measure.metric.is_lower_better() { 1.0 } else { -1.0 };
    let by_merit = |a: &&Candidate, b: &&Candidate| (a.value * sign).total_cmp(&(b.value * sign));
    let Candidate { test, side, value } = *candidates.iter().min_by(by_merit)?;

    let own_step = test.series[side]?.last().step;
    let has_other_load = own_step.workload != test.step.workload;
    let (name, workload) =
        step::name_and_workload(if has_other_load { own_step } else { &test.step });
    let mut details = Vec::from_iter(workload);
    if tests.len() > 1 {
        details.push(format!("At the best of {} settings", tests.len()));
    }
    if lineup.sides[side].cliff_metric(&test.step).is_some() {
        details.push("The mean of the whole test".to_owned());
    }
    let drive = lineup.sides[side].drive;
    let mut leader = None;
    if !lineup.has_one_side() {
        let is_level = |other: f64| display::significant(other) == display::significant(value);
        let sound = test.estimates.iter().zip(lineup.sides).filter(|(_, side)| !side.has_failed());
        let figures: Vec<f64> = sound.filter_map(|(estimate, _)| Some((*estimate)?.mean)).collect();
        let equals = figures.iter().filter(|it| is_level(**it)).count();
        let ahead = figures.iter().filter(|it| !is_level(**it) && **it * sign < value * sign);

        let label = display::drive_label(Some(drive));
        let mut name = match ahead.count() {
            0 => format!("Best: {label}"),
            ahead => format!("{label}, in place {} of {}", ahead + 1, figures.len()),
        };
        if equals > 1 {
            name += &format!(", level with {} more", equals - 1);
        }
        leader = Some((name, Pen::of(Some(drive))));
    } else if drive.is_simulated() {
        details.push("Simulated".to_owned());
    }
    let side_doubts = test.side_doubts(side, &lineup.sides[side]);
    let mut note_codes = Vec::from_iter(side_doubts.iter().map(|(kind, _)| kind.to_string()));
    // A ranking is in doubt whichever of the drives had the other settings.
    let mut steps = test.series.iter().flatten().map(|series| series.last().step);
    if steps.any(|other| explanation::ran_differently(&test.step, other)) {
        note_codes.retain(|code| code != explanation::OTHER_SETTINGS);
        note_codes.push(explanation::OTHER_SETTINGS.to_owned());
    }
    note_codes.extend(test.series[side]?.doubts().codes().map(str::to_owned));
    Some(KeyFigure {
        label: name,
        value: display::chart_figure(measure.metric, test.estimates[side]),
        unit: measure.unit(),
        details,
        leader,
        note_codes,
    })
}
