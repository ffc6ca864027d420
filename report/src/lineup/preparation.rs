//! The sentences that say what a drive had been through before a test, and what ran beside it.

use std::cmp::Reverse;

use indexmap::IndexMap;
use ssdrig_model::event::StepStatus;
use ssdrig_model::measurement::RoundsSummary;
use ssdrig_model::plan::{StepKind, StepOutline};
use ssdrig_model::results::Row;
use ssdrig_model::text::counted;

use super::Side;
use crate::step;

/// A chart lists at most this many of the steps that came before its test.
const MAX_LISTED_STEPS: usize = 6;

/// An earlier step, with all its points and streams.
struct EarlierStep {
    phrase: String,
    /// How much the step matters to the drive's state: the bytes that it wrote, or the most of all
    /// for an erase or a TRIM.
    weight: u64,
}

/// Lists the steps that changed the drive from its last erase up to `row`, as in "erase → fill".
/// Returns `None` if there were none.
pub(super) fn steps_before(side: &Side, row: &Row) -> Option<String> {
    let first_step = side.run.header.outline.chain_start(row.id.step);
    let is_earlier = |other: &&Row| {
        (first_step..row.id.step).contains(&other.id.step)
            && other.is_current
            && other.status == StepStatus::Done
            && !are_streams_of_one_step(other.step, row.step)
    };
    let rows: Vec<&Row> = side.rows.iter().filter(is_earlier).collect();

    let mut steps = Vec::new();
    // The rows of the rounds come before the row of the `rounds` step that they belong to.
    let is_same_step = |a: &&Row, b: &&Row| a.step.name == b.step.name || is_in_round(a);
    for rows in rows.chunk_by(is_same_step) {
        steps.extend(earlier_step(rows));
    }
    steps.dedup_by(|a, b| a.weight == u64::MAX && a.phrase == b.phrase);
    let last = steps.len().checked_sub(1)?;

    let mut by_weight: Vec<usize> = (0..=last).collect();
    by_weight.sort_by_key(|index| Reverse((*index == last, steps[*index].weight)));
    by_weight.truncate(MAX_LISTED_STEPS);
    by_weight.sort_unstable();

    let mut phrases = Vec::new();
    let mut next = 0;
    for index in by_weight {
        if index > next {
            phrases.push(counted(index - next, "other step"));
        }
        phrases.push(steps[index].phrase.clone());
        next = index + 1;
    }
    Some(phrases.join(" → "))
}

/// Says what else the drive did while `row` was measured: the step's other streams, and the other
/// steps of its rounds.
pub(super) fn company_sentences(side: &Side, row: &Row) -> Vec<String> {
    let mut sentences = Vec::new();
    let others = side.rows.iter().filter(|other| other.is_current && other.id != row.id);
    let streams = others.filter(|other| are_streams_of_one_step(other.step, row.step));
    let loads: Vec<String> = streams.filter_map(|other| phrase(&[other.step])).collect();
    if !loads.is_empty() {
        sentences.push(format!("The step's other streams: {}.", loads.join("; ")));
    }

    if is_in_round(row) {
        let steps = &side.run.header.outline.steps;
        let is_same_round = |step: &&StepOutline| step.position.round == row.step.position.round;
        let (before, after) = steps.split_at(row.id.step as usize);
        let start = before.len() - before.iter().rev().take_while(is_same_round).count();
        let end = before.len() + after.iter().take_while(is_same_round).count();
        let phrases = phrases_of_round(&Vec::from_iter(&steps[start..end]));
        if (2..=MAX_LISTED_STEPS).contains(&phrases.len()) {
            sentences.push(format!("Each round: {}.", phrases.join(" → ")));
        }
    }
    sentences
}

fn is_in_round(row: &Row) -> bool {
    row.step.position.round.is_some()
}

fn are_streams_of_one_step(a: &StepOutline, b: &StepOutline) -> bool {
    a.position.stream.is_some()
        && (&a.name, &a.point) == (&b.name, &b.point)
        && (a.position.round, a.position.repeat) == (b.position.round, b.position.repeat)
}

/// Describes the step that has these `rows`, unless it left the drive as it was.
fn earlier_step(rows: &[&Row]) -> Option<EarlierStep> {
    let measurements = rows.iter().filter_map(|row| row.measurement);
    let changed_bytes: u64 =
        measurements.map(|it| it.tallies.write.bytes.saturating_add(it.tallies.trim.bytes)).sum();
    let steps: Vec<&StepOutline> = rows.iter().map(|row| row.step).collect();

    let last = rows[rows.len() - 1];
    let phrase = if is_in_round(rows[0]) {
        // Without the row of their `rounds` step, these are the rounds of the test itself.
        let RoundsSummary { count, steady } = last.measurement?.rounds?;
        let first_round = steps.chunk_by(|a, b| a.position.round == b.position.round).next()?;
        let round = phrases_of_round(first_round).join("; ");
        // Each drive needs its own number of rounds to become steady.
        match steady {
            Some(_) => format!("rounds of ({round}) in search of a steady state"),
            None => format!("{} of ({round})", counted(count as usize, "round")),
        }
    } else {
        phrase(&steps)?
    };
    match last.step.kind()? {
        StepKind::Purge | StepKind::Trim => Some(EarlierStep { phrase, weight: u64::MAX }),
        kind if kind != StepKind::Idle && changed_bytes == 0 => None,
        _ => Some(EarlierStep { phrase, weight: changed_bytes }),
    }
}

fn phrases_of_round(steps: &[&StepOutline]) -> Vec<String> {
    steps.chunk_by(|a, b| a.name == b.name).filter_map(phrase).collect()
}

/// Describes `steps`, which are the points and the streams of one step of a plan.
fn phrase(steps: &[&StepOutline]) -> Option<String> {
    if steps.iter().any(|step| step.position.stream != steps[0].position.stream) {
        let mut by_stream = IndexMap::<_, Vec<&StepOutline>>::new();
        for step in steps {
            by_stream.entry(&step.position.stream).or_default().push(step);
        }
        let streams: Vec<String> = by_stream.values().filter_map(|steps| phrase(steps)).collect();
        return Some(format!("streams of ({})", streams.join("; ")));
    }

    let mut words = match steps[0].kind()? {
        StepKind::Purge => return Some("erase".to_owned()),
        StepKind::Fill => "fill".to_owned(),
        StepKind::Trim => "TRIM".to_owned(),
        StepKind::Precondition => "preconditioning with random writes".to_owned(),
        StepKind::Idle => "idle".to_owned(),
        kind if kind == StepKind::Replay || kind.is_workload() => step::workload_title(steps),
        _ => return None,
    };
    if let Some(span) = steps[0].point.get("span")
        && steps.iter().all(|step| step.point.0.contains(span))
        && !words.contains(" span")
    {
        words += &format!(" over {}", step::value_in_words(span));
    }
    for detail in step::details(steps) {
        if ["over ", "for ", "at ", "starting "].iter().any(|start| detail.starts_with(start)) {
            words += &format!(" {detail}");
        }
    }
    if steps.len() > 1 {
        words += &format!(" in {} settings", steps.len());
    }
    Some(words)
}
