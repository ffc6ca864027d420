//! Where the sides of a comparison differ in something other than their drives.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use ssdrig_model::event::Outcome;
use ssdrig_model::measurement::Measurement;

use super::{Side, letter};
use crate::words;

/// A plan that differs in more steps than this is not gone through.
const MOST_STEPS_NAMED: usize = 3;

/// `titles` are those of the steps that are shown.
pub(super) fn warnings(sides: &[Side], titles: &[&str]) -> IndexSet<String> {
    let (first, mut warnings) = (&sides[0], IndexSet::new());
    for (index, side) in sides.iter().enumerate() {
        let (name, run) = (letter(index), side.run);
        if run.outcome() != Some(Outcome::Passed) {
            warnings.insert(format!(
                "Run {} has not passed ({}).",
                run.header.id,
                words::standing(run.state(), run.outcome())
            ));
        }
        if side.drive.is_simulated() != first.drive.is_simulated() {
            warnings.insert(format!(
                "One of A and {name} is simulated and the other real, so neither is a baseline \
                 for the other."
            ));
            continue;
        }
        warnings.extend(plan_differences(first, side, &name));
        for ((what, theirs), (_, ours)) in conditions(first, titles)
            .into_iter()
            .zip(conditions(side, titles))
            .filter(|(a, b)| a != b)
        {
            warnings.insert(format!("The {what} is {theirs} for A, and {ours} for {name}."));
        }
        for (one, other, who, whom) in [(first, side, "A", &*name), (side, first, &*name, "A")] {
            for code in note_codes(one, titles).difference(&note_codes(other, titles)) {
                warnings.insert(format!(
                    "{who} has figures with the note `{code}`, and {whom} has none."
                ));
            }
        }
    }
    if sides.iter().any(|side| side.series.values().all(|it| it.repeats().count() < 2)) {
        warnings.insert(
            "Without repeats there is no confidence interval, and a difference may be chance. Run \
             the plan with --repeat 3."
                .to_owned(),
        );
    }
    warnings
}

/// Whether both did the same plan, and passed.
pub(super) fn is_like_for_like(first: &Side, side: &Side) -> bool {
    [first, side].iter().all(|it| it.run.outcome() == Some(Outcome::Passed))
        && plan_differences(first, side, "").is_empty()
}

/// Of every step, because those that are not shown prepare the drive for those that are.
fn plan_differences(first: &Side, side: &Side, name: &str) -> Vec<String> {
    let titles: IndexSet<_> = first.series.keys().chain(side.series.keys()).collect();
    let mut found = Vec::new();
    for title in titles {
        let steps = [first, side].map(|side| side.series.get(title).map(|it| it.last().step));
        if !matches!(steps, [Some(a), Some(b)] if a.does_as(b)) {
            let [a, b] = steps.map(|step| step.map_or("absent", |step| &step.summary));
            found.push(format!("The plans differ: `{title}` is {a} for A, and {b} for {name}."));
        }
    }
    if found.len() > MOST_STEPS_NAMED {
        let rest = found.split_off(MOST_STEPS_NAMED - 1).len();
        found.push(format!("The plans of A and {name} differ in {rest} more steps. `ssdrig report --out FILE.html` shows each plan."));
    }
    if found.is_empty() && !first.series.keys().eq(side.series.keys()) {
        found.push(format!("The plans differ: A and {name} have their steps in another order."));
    }
    found
}

fn note_codes(side: &Side, titles: &[&str]) -> BTreeSet<String> {
    let shown = titles.iter().filter_map(|title| side.series.get(*title));
    shown.flat_map(|it| it.doubts()).map(|it| it.code).collect()
}

fn conditions(side: &Side, titles: &[&str]) -> [(&'static str, String); 8] {
    let header = &side.run.header;
    let shown = || titles.iter().filter_map(|title| side.series.get(*title));
    let list = |all: BTreeSet<&str>, none: &str| {
        if all.is_empty() { none.to_owned() } else { Vec::from_iter(all).join(", ") }
    };
    let measured = |of: fn(&Measurement) -> Option<&str>| {
        list(shown().filter_map(|it| of(it.last().measurement?)).collect(), "unknown")
    };
    [
        ("host", side.drive.host.clone()),
        (
            "source of the model",
            if side.drive.machine.as_ref().is_some_and(|it| it.ends_with(".toml")) {
                "a file"
            } else {
                "built-in"
            }
            .to_owned(),
        ),
        ("set-up", side.drive.setup.as_ref().map_or("not recorded".to_owned(), words::setup)),
        ("version of ssdrig", header.version.clone()),
        (
            "number of drives working at once",
            if header.target.together { header.bays } else { 1 }.to_string(),
        ),
        ("engine", measured(|it| it.engine.as_deref())),
        ("write cache", measured(|it| it.write_cache.map(words::on_or_off))),
        (
            "erase",
            list(
                side.series
                    .values()
                    .filter_map(|it| Some(it.last().measurement?.erased_by?.name()))
                    .collect(),
                "none",
            ),
        ),
    ]
}
