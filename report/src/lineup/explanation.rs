//! What a reader of a chart needs to know about how its tests were measured.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::event::Outcome;
use ssdrig_model::plan::StepOutline;
use ssdrig_model::results::Row;

use super::tests_of::{Measure, Test};
use super::{Side, preparation};
use crate::chart::Chart;
use crate::run::imported::latency_remark;
use crate::run::{checked_figure, limit_phrase};
use crate::{display, step};

/// The kind of doubt about a side that ran a test with other settings than its title gives.
pub(super) const OTHER_SETTINGS: &str = "other settings";

/// Returns the title and the subtitle of a chart of `tests`, from what their steps have in common.
pub(super) fn heading(tests: &[&Test]) -> (String, Vec<String>) {
    let steps: Vec<&StepOutline> = tests.iter().map(|test| &test.step).collect();
    (step::title(&steps), step::details(&steps))
}

/// Adds to a `chart` of `tests` its caption, and the doubts about the sides that it `shows`.
pub(super) fn explain(chart: &mut Chart, tests: &[&Test], sides: &[Side], shown: &[usize]) {
    let mut sentences = preparation_sentences(tests, sides);
    sentences.extend(rounds_sentence(tests));
    let mut estimates = tests.iter().flat_map(|test| &test.estimates).flatten();
    if estimates.any(|estimate| estimate.margin().is_some()) {
        sentences.push("A whisker is the 95% confidence interval of the repeats.".to_owned());
    }
    let is_imported = |side: &usize| sides[*side].drive.is_imported();
    if shown.iter().any(is_imported) && !shown.iter().all(is_imported) {
        let sentence = "An imported drive had the load in the title. The other settings, and the \
                        preparation, are known only for the other drives.";
        sentences.push(sentence.to_owned());
    }
    chart.caption.splice(..0, sentences);
    let rows: Vec<&Row> = tests.iter().flat_map(|test| test.rows(shown.iter().copied())).collect();
    explain_measure(chart, tests[0].measure, &rows);

    // One side has a doubt of each kind only once, however many points its line has.
    let mut doubts = IndexMap::new();
    for &side in shown {
        for test in tests {
            for (kind, sentence) in test.side_doubts(side, &sides[side]) {
                doubts.entry((side, kind)).or_insert(sentence);
            }
        }
    }
    add_side_doubts(chart, doubts.into_values().collect());
}

/// Puts the first few of `sentences` before the chart's other doubts.
pub(super) fn add_side_doubts(chart: &mut Chart, mut sentences: Vec<String>) {
    const MAX_SENTENCES: usize = 5;

    if sentences.len() > MAX_SENTENCES {
        let more = sentences.split_off(MAX_SENTENCES - 1).len();
        sentences.push(format!("The report has {more} more such failures or differences."));
    }
    chart.doubts.splice(..0, sentences);
}

/// Returns the reasons, other than the notes on its figures, not to take the result of `side` in
/// `step` as it stands. Each has a few words for its kind, and a sentence. `own` is the step as the
/// side ran it.
pub(super) fn side_doubts(
    side: &Side,
    step: &StepOutline,
    own: &StepOutline,
) -> Vec<(&'static str, String)> {
    let name = || display::drive_name(Some(side.drive));
    let mut doubts = Vec::new();
    if side.has_failed() {
        doubts.push(("the drive failed", format!("{} failed during its run.", name())));
    }

    if ran_differently(step, own) {
        let mut differences = step::details(&[own]);
        let shown = step::details(&[step]);
        differences.retain(|detail| !shown.contains(detail));
        if step::workload_title(&[own]) != step::workload_title(&[step]) {
            differences.insert(0, step::workload_title(&[own]));
        }
        let mut sentence = format!("{} ran this test differently", name());
        if !differences.is_empty() {
            sentence += &format!(": {}", differences.join(", "));
        }
        doubts.push((OTHER_SETTINGS, sentence + "."));
    }

    for gate in side.gates.iter().filter(|gate| gate.outcome == Outcome::GateFailed) {
        if gate.title == own.title() {
            let sentence = format!(
                "{} failed a gate with {} {}. It needs {}.",
                name(),
                checked_figure(gate).unwrap_or_default(),
                display::unit_after_figure(&display::unit(gate.metric)),
                limit_phrase(gate)
            );
            doubts.push(("a failed gate", sentence));
        }
    }
    doubts
}

pub(super) fn ran_differently(step: &StepOutline, own: &StepOutline) -> bool {
    own.fingerprint.is_some() && step.fingerprint.is_some() && !own.has_same_settings(step)
}

/// Says how the drives were prepared for `tests`, going by the first side that ssdrig measured.
fn preparation_sentences(tests: &[&Test], sides: &[Side]) -> Vec<String> {
    const MAX_SENTENCES: usize = 3;

    let mut ours = sides.iter().enumerate().filter(|(_, side)| !side.drive.is_imported());
    let Some((index, side)) = ours.find(|(index, _)| tests[0].series[*index].is_some()) else {
        return Vec::new();
    };
    let mut first_rows: IndexMap<&str, &Row> = IndexMap::new();
    let all_rows = tests.iter().filter_map(|test| Some(test.series[index]?.0[0]));
    for row in all_rows {
        let first = first_rows.entry(&row.step.name).or_insert(row);
        if row.id < first.id {
            *first = row;
        }
    }

    let mut sentences = Vec::new();
    let mut preparations = IndexSet::new();
    for (name, row) in &first_rows {
        let Some(steps) = preparation::steps_before(side, row) else { continue };
        if preparations.len() == MAX_SENTENCES && !preparations.contains(&steps) {
            sentences.push("The later tests came after further steps.".to_owned());
            break;
        }
        let test = match (first_rows.len(), tests.len()) {
            (1, 1) => "this test".to_owned(),
            (1, _) => "the earliest of these tests".to_owned(),
            _ => format!("“{name}”"),
        };
        if preparations.insert(steps.clone()) {
            sentences.push(format!("Before {test}: {steps}."));
        }
    }
    let mut repeats = tests[0].series[index].into_iter().flat_map(|series| series.repeats());
    if let (Some(first), Some(second)) = (repeats.next(), repeats.next())
        && side.run.header.outline.chain_start(second[0].id.step) <= first[0].id.step
    {
        sentences.push("Each later repeat followed the whole plan, with no erase between.".into());
    }
    let has_one_stream = tests.iter().all(|it| it.step.position == tests[0].step.position);
    if first_rows.len() == 1 && has_one_stream {
        sentences.extend(preparation::company_sentences(side, first_rows[0]));
    }
    sentences
}

/// Says which rounds the figures cover, if any of `tests` is part of a `rounds` step.
fn rounds_sentence(tests: &[&Test]) -> Option<String> {
    let mut counts = BTreeSet::new();
    let mut skips_rounds = false;
    for series in tests.iter().flat_map(|test| &test.series).flatten() {
        let Some(rounds) = series.repeats().next() else { continue };
        if let Some(first_round) = rounds[0].step.position.round {
            counts.insert(rounds.len());
            skips_rounds |= first_round > 1;
        }
    }
    let which = match Vec::from_iter(counts)[..] {
        [] | [1] => return None,
        [count] if skips_rounds => format!("its last {count} rounds"),
        [count] => format!("all {count} rounds"),
        _ if skips_rounds => {
            "the last five rounds if they were to become steady, or else all".into()
        }
        _ => "all its rounds".to_owned(),
    };
    Some(format!("The figure of a test in rounds covers {which}."))
}

/// Adds to a `chart` of `rows` the limits of the latency that it shows, if it shows one.
pub(super) fn explain_measure(chart: &mut Chart, measure: Measure, rows: &[&Row]) {
    let mut sentences = Vec::new();
    if measure.metric.is_latency() {
        sentences.extend(latency_remark(rows.iter().copied()));
    }
    if display::is_tail_latency(measure.metric) && chart.simulated_label.is_some() {
        sentences.push(display::SIMULATED_TAIL_WARNING.to_owned());
    }
    sentences.retain(|sentence| !chart.caption.contains(sentence));
    chart.caption.extend(sentences);
}
