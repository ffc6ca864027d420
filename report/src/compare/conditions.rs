//! The warnings of a comparison.
//!
//! A *side* of a comparison is one drive in one run. A comparison is fair only if its sides differ
//! in nothing but the drive, so every other difference gets a warning.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use ssdrig_model::event::Outcome;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::plan::StepOutline;
use ssdrig_model::results::Series;
use ssdrig_model::units::format_size;

use super::{imported, side_name};
use crate::display;
use crate::lineup::Side;
use crate::run::appendix::model_file;
use crate::run::unfinished_sentence;
use crate::status::RunStatus;
use crate::step::StepKey;

/// The differences between two plans get at most this many warnings.
const MAX_PLAN_WARNINGS: usize = 3;

/// A chart carries at most this many sentences about the comparison as a whole.
const MAX_CHART_DOUBTS: usize = 4;

/// Something other than the drive that can affect a side's figures.
struct Condition {
    name: &'static str,
    value: String,
}

/// Returns the warnings about `sides`, each only once. `shown_steps` are the steps in the table.
pub(super) fn warnings<'a>(sides: &[Side<'a>], shown_steps: &[StepKey<'a>]) -> Vec<String> {
    let mut warnings = IndexSet::new();
    for (side_index, side) in sides.iter().enumerate() {
        if !has_passed(side) {
            let status = RunStatus::new(side.run.state(), side.run.outcome()).name();
            warnings.insert(format!("Run {} has not passed ({status}).", side.run.header.id));
        }
        warnings.extend(unfairness(sides, side_index, shown_steps));
        if side.is_comparable_with(&sides[0]) {
            let names = names_of_pair(sides, side_index);
            warnings.extend(note_warnings(&sides[0], side, &names, shown_steps));
        }
    }

    if !sides.iter().all(has_repeats) {
        let advice = if sides.iter().all(|side| side.drive.is_imported() || has_repeats(side)) {
            "Run fio three times, and import the three files together"
        } else {
            "Run the plan with --repeat 3"
        };
        warnings.insert(format!(
            "Without repeats there is no confidence interval, and a difference may be chance. \
             {advice}."
        ));
    }
    warnings.into_iter().collect()
}

/// Returns the sentences that every chart of the comparison carries. A chart already has the notes
/// on its own figures.
pub(super) fn chart_doubts<'a>(sides: &[Side<'a>], shown_steps: &[StepKey<'a>]) -> Vec<String> {
    let mut doubts = IndexSet::new();
    for (side_index, side) in sides.iter().enumerate() {
        doubts.extend(unfinished_sentence(side.run));
        if !side.run.damage.is_empty() {
            doubts.insert(format!(
                "Some of the stored data of run {} is damaged.",
                side.run.header.id
            ));
        }
        doubts.extend(unfairness(sides, side_index, shown_steps));
    }

    let mut doubts = Vec::from_iter(doubts);
    if doubts.len() > MAX_CHART_DOUBTS {
        let more = doubts.split_off(MAX_CHART_DOUBTS - 1).len();
        doubts.push(format!(
            "The drives were tested differently in {more} more ways, which the report lists."
        ));
    }
    doubts
}

/// Says how the side at `side_index` differs from the first in anything but its drive.
fn unfairness<'a>(
    sides: &[Side<'a>],
    side_index: usize,
    shown_steps: &[StepKey<'a>],
) -> Vec<String> {
    let first = &sides[0];
    let side = &sides[side_index];
    let names = names_of_pair(sides, side_index);
    if side_index == 0 {
        Vec::new()
    } else if !side.is_comparable_with(first) {
        let [first_name, name] = names;
        vec![format!(
            "One of {first_name} and {name} is simulated and the other is real, so no difference \
             between them is computed."
        )]
    } else if first.drive.is_imported() || side.drive.is_imported() {
        vec![imported::pair_warning(first, side, &names)]
    } else {
        let mut warnings = plan_warnings(first, side, &names);
        warnings.extend(condition_warnings(first, side, &names, shown_steps));
        warnings
    }
}

fn names_of_pair(sides: &[Side], side_index: usize) -> [String; 2] {
    [side_name(sides, 0), side_name(sides, side_index)]
}

pub(super) fn both_passed_the_same_plan<'a>(first: &Side<'a>, side: &Side<'a>) -> bool {
    has_passed(first)
        && has_passed(side)
        && differing_steps(first, side).is_empty()
        && has_same_step_order(first, side)
}

fn has_passed(side: &Side) -> bool {
    side.run.outcome() == Some(Outcome::Passed)
}

fn has_repeats(side: &Side) -> bool {
    side.results_by_step.values().any(|series| series.repeats().count() >= 2)
}

fn has_same_step_order<'a>(first: &Side<'a>, side: &Side<'a>) -> bool {
    first.results_by_step.keys().eq(side.results_by_step.keys())
}

/// Returns `step` as it is in this side's own plan, or `None` if that plan lacks it.
fn own_step<'a>(side: &Side<'a>, step: StepKey<'a>) -> Option<&'a StepOutline> {
    Some(side.results_by_step.get(&step)?.last().step)
}

/// Returns the steps that only one of the two sides has, or that the sides ran differently.
///
/// Even the steps that the table does not show are checked, because they prepare the drive for the
/// others.
fn differing_steps<'a>(first: &Side<'a>, side: &Side<'a>) -> Vec<StepKey<'a>> {
    let all_steps: IndexSet<StepKey> =
        first.results_by_step.keys().chain(side.results_by_step.keys()).copied().collect();
    let is_alike = |step| match (own_step(first, step), own_step(side, step)) {
        (Some(on_first), Some(on_side)) => on_first.has_same_settings(on_side),
        _ => false,
    };
    all_steps.into_iter().filter(|step| !is_alike(*step)).collect()
}

fn plan_warnings<'a>(
    first: &Side<'a>,
    side: &Side<'a>,
    [first_name, name]: &[String; 2],
) -> Vec<String> {
    let steps = differing_steps(first, side);
    if steps.is_empty() && !has_same_step_order(first, side) {
        return vec![format!(
            "The plans differ: {first_name} and {name} run their steps in different orders."
        )];
    }

    // If there is no room to name every step, the last warning counts the others.
    let named = if steps.len() > MAX_PLAN_WARNINGS { MAX_PLAN_WARNINGS - 1 } else { steps.len() };
    let mut warnings = Vec::new();
    for &step in &steps[..named] {
        let title = step.0.title();
        let difference = match (own_step(first, step), own_step(side, step)) {
            (Some(a), Some(b)) => {
                format!(
                    "`{title}` is \"{}\" for {first_name}, and \"{}\" for {name}",
                    a.summary, b.summary
                )
            }
            (Some(_), None) => format!("{first_name} has the step `{title}`, and {name} does not"),
            (None, _) => format!("{name} has the step `{title}`, and {first_name} does not"),
        };
        warnings.push(format!("The plans differ: {difference}."));
    }
    if named < steps.len() {
        warnings.push(format!(
            "The plans of {first_name} and {name} differ in {} more steps. `ssdrig report --out FILE.html` \
             shows each plan.",
            steps.len() - named
        ));
    }
    warnings
}

fn condition_warnings<'a>(
    first: &Side<'a>,
    side: &Side<'a>,
    [first_name, name]: &[String; 2],
    shown_steps: &[StepKey<'a>],
) -> Vec<String> {
    let mut warnings = Vec::new();
    let pairs = conditions(first, shown_steps).into_iter().zip(conditions(side, shown_steps));
    for (on_first, on_side) in pairs {
        if on_first.value != on_side.value {
            warnings.push(format!(
                "The {} is {} for {first_name}, and {} for {name}.",
                on_first.name, on_first.value, on_side.value
            ));
        }
    }
    warnings
}

/// Returns the conditions under which a side ran. Every side has the same ones, in the same order.
fn conditions<'a>(side: &Side<'a>, shown_steps: &[StepKey<'a>]) -> [Condition; 9] {
    let header = &side.run.header;
    let model_source = if model_file(side.drive).is_some() { "a file" } else { "built-in" };
    let setup = match &side.drive.setup {
        Some(setup) => display::setup(setup),
        None => "not recorded".to_owned(),
    };
    let file_size = if side.drive.is_temporary_file() {
        format_size(side.drive.capacity_bytes)
    } else {
        "none".to_owned()
    };
    let drives_at_once = if header.target.together { header.bays } else { 1 };

    let shown: Vec<&Measurement> =
        shown_series(side, shown_steps).filter_map(|series| series.last().measurement).collect();
    let engines = shown.iter().filter_map(|measurement| measurement.engine.as_deref());
    let cache_settings =
        shown.iter().filter_map(|measurement| measurement.write_cache).map(display::on_or_off);
    let erase_methods = side
        .results_by_step
        .values()
        .filter_map(|series| Some(series.last().measurement?.erased_by?.name()));

    [
        Condition { name: "host", value: side.drive.host.clone() },
        Condition { name: "source of the simulator model", value: model_source.to_owned() },
        Condition { name: "host's set-up", value: setup },
        Condition { name: "size of the temporary file", value: file_size },
        Condition { name: "version of ssdrig", value: header.version.clone() },
        Condition { name: "number of drives working at once", value: drives_at_once.to_string() },
        Condition { name: "engine", value: list_distinct(engines, "unknown") },
        Condition { name: "write cache", value: list_distinct(cache_settings, "unknown") },
        Condition { name: "erase method", value: list_distinct(erase_methods, "none") },
    ]
}

/// Lists the distinct `names` in alphabetical order, or returns `if_empty` if there are none.
fn list_distinct<'a>(names: impl Iterator<Item = &'a str>, if_empty: &str) -> String {
    let names: BTreeSet<&str> = names.collect();
    if names.is_empty() { if_empty.to_owned() } else { Vec::from_iter(names).join(", ") }
}

/// Returns a warning for each note that only one of the two sides has. A note is a reason to doubt
/// a figure, and has a code such as `host-bound`.
fn note_warnings<'a>(
    first: &Side<'a>,
    side: &Side<'a>,
    [first_name, name]: &[String; 2],
    shown_steps: &[StepKey<'a>],
) -> Vec<String> {
    let first_codes = note_codes(first, shown_steps);
    let side_codes = note_codes(side, shown_steps);

    let mut warnings = Vec::new();
    for code in first_codes.difference(&side_codes) {
        warnings
            .push(format!("{first_name} has figures with the note `{code}`, and {name} has none."));
    }
    for code in side_codes.difference(&first_codes) {
        warnings
            .push(format!("{name} has figures with the note `{code}`, and {first_name} has none."));
    }
    warnings
}

/// Returns the codes of the notes on a side's figures in the table. A `Doubt` is a note together
/// with the step that it came from.
fn note_codes<'a>(side: &Side<'a>, shown_steps: &[StepKey<'a>]) -> BTreeSet<String> {
    shown_series(side, shown_steps).flat_map(Series::doubts).map(|doubt| doubt.code).collect()
}

/// Returns a side's results for each step in the table. A [`Series`] is not a time series: it is
/// one drive's results for one step, through all the rounds and repeats.
fn shown_series<'a, 's>(
    side: &'s Side<'a>,
    shown_steps: &[StepKey<'a>],
) -> impl Iterator<Item = &'s Series<'a>> {
    shown_steps.iter().filter_map(|step| side.results_by_step.get(step))
}
