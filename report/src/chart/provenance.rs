//! What lets a chart stand alone: the description of its drives, its doubts as sentences, and the
//! line that names its runs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::SystemTime;

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::doubt::{Doubt, DoubtSource, Doubts};
use ssdrig_model::drive::Drive;
use ssdrig_model::results::Row;
use ssdrig_model::run::Run;

use super::Chart;
use crate::display;

/// The label of a chart whose results are all simulated.
pub(crate) const SIMULATED_LABEL: &str = "Simulated";

/// A chart describes at most this many kinds of drive above its plot.
const MAX_DESCRIBED_KINDS: usize = 6;

/// Returns the label that a chart of these drives must have, if any of them is simulated.
pub fn simulated_label<'a>(drives: impl IntoIterator<Item = &'a Drive>) -> Option<&'static str> {
    let kinds: BTreeSet<bool> = drives.into_iter().map(Drive::is_simulated).collect();
    if !kinds.contains(&true) {
        None
    } else if kinds.contains(&false) {
        Some("Partly simulated")
    } else {
        Some(SIMULATED_LABEL)
    }
}

/// Returns the drives of `rows`, each only once. One drive in two runs counts as two.
pub(super) fn distinct_drives<'a>(rows: &[&Row<'a>]) -> Vec<&'a Drive> {
    let mut seen = HashSet::new();
    let mut drives: Vec<&Drive> = rows.iter().filter_map(|row| row.drive).collect();
    drives.retain(|drive| seen.insert(std::ptr::from_ref(*drive)));
    drives
}

/// Returns a line for each kind of drive among `drives`, with its model, capacity and firmware.
pub(super) fn describe_drives(drives: &[&Drive]) -> Vec<String> {
    let mut by_description: IndexMap<String, Vec<&Drive>> = IndexMap::new();
    for drive in drives {
        by_description.entry(display::drive_description(drive)).or_default().push(drive);
    }

    let mut lines = Vec::new();
    for (description, alike) in by_description.iter().take(MAX_DESCRIBED_KINDS) {
        lines.push(match alike[..] {
            [drive] => {
                format!("{} · {}", display::drive_name(Some(drive)), display::drive_detail(drive))
            }
            _ => format!("{} × {description}", alike.len()),
        });
    }
    if by_description.len() > lines.len() {
        lines.push(format!("and {} more kinds of drive", by_description.len() - lines.len()));
    }
    lines
}

/// Returns a sentence for each note (each warning) on the figures of `rows`, which are from
/// `drive_count` drives. A sentence names its drives, unless it is true of them all.
pub(super) fn doubt_sentences(rows: &[&Row], drive_count: usize) -> Vec<String> {
    let mut by_code: BTreeMap<String, IndexMap<String, Doubt>> = BTreeMap::new();
    let is_same_drive =
        |a: &&Row, b: &&Row| a.drive.map(std::ptr::from_ref) == b.drive.map(std::ptr::from_ref);
    for drive_rows in rows.chunk_by(is_same_drive) {
        for doubt in Doubts::from_rows(drive_rows.iter().copied()) {
            let by_drive = by_code.entry(doubt.code.clone()).or_default();
            by_drive.entry(display::drive_name(drive_rows[0].drive)).or_insert(doubt);
        }
    }

    let mut sentences = Vec::new();
    for by_drive in by_code.into_values() {
        let names = Vec::from_iter(by_drive.keys());
        let doubt = &by_drive[0];
        // A note's first sentence is its finding. The rest is advice to whoever ran the test.
        let finding = |doubt: &Doubt| match doubt.text.split_once(". ") {
            Some((first, _)) => format!("{first}."),
            None => doubt.text.clone(),
        };
        let is_same_for_all = by_drive.values().all(|other| finding(other) == finding(doubt));
        let others = match names[1..] {
            [] => None,
            [other] => Some(other.clone()),
            _ => Some(format!("{} other drives", names.len() - 1)),
        };

        let mut sentence = match &others {
            _ if is_same_for_all && names.len() >= drive_count => String::new(),
            Some(others) if is_same_for_all => format!("{} and {others}: ", names[0]),
            _ => format!("{}: ", names[0]),
        };
        if doubt.source == DoubtSource::Preparation {
            sentence += &format!("In the step “{}”: ", doubt.step);
        }
        sentence += &finding(doubt);
        if let Some(others) = others
            && !is_same_for_all
        {
            sentence += &format!(" The note is also on {others}, with other figures.");
        }
        sentences.push(format!("{sentence} [{}]", doubt.code));
    }
    sentences
}

/// Gives each of `charts` the line that names its `runs`, and says when they were measured.
pub(crate) fn sign_all(charts: &mut [Chart], runs: &[&Run]) {
    const MAX_NAMED_RUNS: usize = 6;

    let ids: IndexSet<String> = runs.iter().map(|run| run.header.id.to_string()).collect();
    let mut parts = vec![
        "ssdrig".to_owned(),
        match ids.len() {
            1 => format!("run {}", ids[0]),
            2..=MAX_NAMED_RUNS => format!("runs {}", Vec::from_iter(ids).join(", ")),
            count => format!("{count} runs"),
        },
    ];

    let ours = runs.iter().filter(|run| !run.is_imported());
    let plans: IndexSet<&str> = ours.map(|run| run.header.outline.name.as_str()).collect();
    if plans.len() == 1 {
        parts.push(format!("plan “{}”", plans[0]));
    }
    if runs.iter().any(|run| run.is_imported()) {
        let share = if plans.is_empty() { "" } else { "partly " };
        parts.push(format!("{share}measured by fio, and imported"));
    }

    let days: BTreeSet<String> =
        runs.iter().map(|run| display::local_day(time_of_measuring(run))).collect();
    match (days.first(), days.last()) {
        (Some(first), Some(last)) if first != last => parts.push(format!("{first} to {last}")),
        (day, _) => parts.extend(day.cloned()),
    }

    let source = parts.join(" · ");
    for chart in charts {
        chart.source.clone_from(&source);
    }
}

/// Returns when `run` began to measure. For an imported run that is when fio reported, if it said.
fn time_of_measuring(run: &Run) -> SystemTime {
    let mut results = run.step_results.values().flatten();
    let reported = results.find_map(|result| result.measurement.as_ref()?.fio.as_ref()?.reported);
    let started = run.parts.iter().filter_map(|part| part.started).min();
    reported.or(started).unwrap_or(run.header.submitted)
}
