//! How reports tell steps apart, and how charts describe a step in words.

use std::hash::{Hash, Hasher};

use ssdrig_model::plan::{Coordinate, Point, StepKind, StepOutline, StepPosition};
use ssdrig_model::text::counted;
use ssdrig_model::units::Share;

use crate::display::sentence_case;
use crate::step_summary;

/// A step as a key of a map. Two keys are equal if their steps have the same name, stream and
/// matrix point (combination of swept settings), even in different rounds, repeats or runs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StepKey<'a>(pub &'a StepOutline);

impl<'a> StepKey<'a> {
    fn identity(self) -> (&'a str, Option<&'a str>, PointKey) {
        let step = self.0;
        (&step.name, step.position.stream.as_deref(), PointKey::new(&step.point))
    }
}

impl PartialEq for StepKey<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for StepKey<'_> {}

impl Hash for StepKey<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// A matrix point as a key of a map: the name and the normalised value of each of its settings.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PointKey(Vec<(String, String)>);

impl PointKey {
    pub fn new(point: &Point) -> Self {
        let pair = |coordinate: &Coordinate| (coordinate.key.clone(), coordinate.text.clone());
        Self(point.0.iter().map(pair).collect())
    }
}

/// Describes a step for a chart, such as "128 KiB sequential write, QD 1, compressible data".
///
/// Only the settings that a matrix sweeps are named. If the plan gave the step a name of its own,
/// that name comes first, because two steps can have the same kind and point.
pub(crate) fn describe(step: &StepOutline) -> String {
    let has_own_name = step.name != step.kind_name;
    let mut description = if !has_own_name {
        describe_workload(step)
    } else if step.point.is_empty() {
        step.name.clone()
    } else {
        format!("{}: {}", step.name, describe_workload(step))
    };

    if let Some(stream) = &step.position.stream {
        description += &format!(", stream {stream}");
    }
    description
}

/// Returns a suffix such as ", round 3, repeat 2". It is empty for a step that runs only once.
pub(crate) fn describe_round_and_repeat(position: &StepPosition) -> String {
    let mut suffix = String::new();
    if let Some(round) = position.round {
        suffix += &format!(", round {round}");
    }
    if let Some(repeat) = position.repeat {
        suffix += &format!(", repeat {repeat}");
    }
    suffix
}

/// Describes a step's kind and its matrix point, without its name.
fn describe_workload(step: &StepOutline) -> String {
    with_block_size(kind_in_words(step), &step.point.without("do"))
}

/// Returns the settings that tell `step` from other tests: its swept values, and those of its load.
pub(crate) fn settings(step: &StepOutline) -> Point {
    let mut settings = step.point.without("do");
    let load = match step.workload {
        Some(workload) => workload.point(),
        None if step.kind().is_some_and(StepKind::is_workload) => {
            step_summary::block_size_and_depth(step)
        }
        None => Point::default(),
    };
    for coordinate in load.0 {
        if !settings.has(&coordinate.key) {
            settings.0.push(coordinate);
        }
    }
    settings
        .0
        .retain(|it| it.key != "workers" || it.number != Some(1) || step.point.has("workers"));
    settings
}

/// Says what load all of `steps` have in common, such as "4 KiB random read, QD 32".
pub(crate) fn workload_title(steps: &[&StepOutline]) -> String {
    let mut common = settings(steps[0]);
    for step in &steps[1..] {
        let own = settings(step);
        common.0.retain(|coordinate| own.0.contains(coordinate));
    }
    let is_one_kind = steps.iter().all(|step| step.kind_name == steps[0].kind_name);
    with_block_size(if is_one_kind { kind_in_words(steps[0]) } else { "I/O" }, &common)
}

/// Returns the title of a chart of `steps`, which are the points of one step of a plan. It is their
/// [`workload_title`], with the step's name if that says anything more.
pub fn title(steps: &[&StepOutline]) -> String {
    let step = steps[0];
    let mut title = sentence_case(&workload_title(steps));
    let mut names = Vec::from_iter(own_name(step).map(str::to_owned));
    if steps.iter().all(|other| other.position.stream == step.position.stream) {
        names.extend(step.position.stream.as_ref().map(|stream| format!("stream {stream}")));
    }
    if !names.is_empty() {
        title += &format!(" ({})", names.join(", "));
    }
    title
}

/// Returns the shortest label for `step`, and also its workload if the label is only a name.
pub(crate) fn name_and_workload(step: &StepOutline) -> (String, Option<String>) {
    let workload = sentence_case(&workload_title(&[step]));
    match (own_name(step), &step.position.stream) {
        (_, Some(stream)) => (format!("{}, stream {stream}", step.name), Some(workload)),
        (Some(name), None) if step.point.is_empty() => (name.to_owned(), Some(workload)),
        _ => (title(&[step]), None),
    }
}

/// Returns the name that a plan gave to `step`, unless it only repeats the step's kind.
fn own_name(step: &StepOutline) -> Option<&str> {
    let is_in_kind = step.kind_name.split('-').any(|word| word == step.name);
    if is_in_kind || step.name == step.kind_name { None } else { Some(&step.name) }
}

/// Returns the phrases that all of `steps` have in their summaries, and that their title lacks,
/// such as "over 8 GB" and "for 3 min".
pub fn details(steps: &[&StepOutline]) -> Vec<String> {
    let mut common = summary_phrases(steps[0]);
    for step in &steps[1..] {
        let own = summary_phrases(step);
        common.retain(|phrase| own.contains(phrase));
    }
    common
}

fn summary_phrases(step: &StepOutline) -> Vec<String> {
    let title = workload_title(&[step]);
    let is_in_title = |phrase: &String| {
        title.contains(phrase.trim_start_matches("with "))
            || (step.workload.is_some() && phrase.starts_with("flushing every "))
            || (step.point.has("data") && phrase.ends_with(" data"))
            || (step.point.has("span") && phrase.starts_with("over "))
            || (step.point.has("rate") && phrase.starts_with("at "))
    };
    let mut phrases = step_summary::other_settings(step);
    phrases.retain(|phrase| !is_in_title(phrase));
    phrases
}

/// Returns a swept value as an axis shows it, such as "4 KiB".
pub(crate) fn value_in_words(coordinate: &Coordinate) -> String {
    step_summary::quantities_in_words(&coordinate.text)
}

/// Returns `workload` with its `settings` in words, as in "128 KiB sequential write, QD 1".
pub(crate) fn with_block_size(workload: &str, settings: &Point) -> String {
    // A mix of block sizes has no `number`, and is too long to go first, so it stays among the
    // other settings.
    if let Some(block_size) = settings.get("block_size")
        && let Some(block_bytes) = block_size.number
    {
        let sized_workload = format!("{} {workload}", binary_size(block_bytes));
        return with_settings(sized_workload, &settings.without("block_size"));
    }
    with_settings(workload.to_owned(), settings)
}

/// Returns the words for the kind of a step, such as "random read".
pub(crate) fn kind_in_words(step: &StepOutline) -> &str {
    let has_trims = step.summary.contains("% TRIMs");
    match step.kind() {
        Some(StepKind::SequentialRead) => "sequential read",
        Some(StepKind::SequentialWrite) => "sequential write",
        Some(StepKind::SequentialMixed) if has_trims => "sequential mix with TRIM",
        Some(StepKind::SequentialMixed) => "sequential read/write",
        Some(StepKind::SequentialTrim) => "sequential TRIM",
        Some(StepKind::RandomTrim) => "random TRIM",
        Some(StepKind::RandomRead) => "random read",
        Some(StepKind::RandomWrite) => "random write",
        Some(StepKind::RandomMixed) if has_trims => "random mix with TRIM",
        Some(StepKind::RandomMixed) => "random read/write",
        Some(StepKind::Replay) => "trace replay",
        _ => &step.kind_name,
    }
}

/// Returns `name` followed by the settings of `point` in words, such as "fill, QD 32". If `name` is
/// empty, only the settings are returned.
pub(crate) fn with_settings(name: String, point: &Point) -> String {
    let mut parts = Vec::new();
    if !name.is_empty() {
        parts.push(name);
    }

    // The queue depth comes first, and the other settings keep the order of the matrix.
    let mut coordinates: Vec<&Coordinate> = point.0.iter().collect();
    coordinates.sort_by_key(|coordinate| coordinate.key != "queue_depth");
    parts.extend(coordinates.into_iter().map(describe_setting));
    parts.join(", ")
}

fn describe_setting(coordinate: &Coordinate) -> String {
    let value = &coordinate.text;
    match (coordinate.key.as_str(), coordinate.number) {
        ("block_size", Some(bytes)) => format!("{} blocks", binary_size(bytes)),
        ("align", Some(bytes)) => format!("aligned to {}", binary_size(bytes)),
        ("bays", Some(bays)) => counted(bays as usize, "bay"),
        ("workers", Some(workers)) => counted(workers as usize, "worker"),
        ("queue_depth", _) => format!("QD {value}"),
        ("data", _) => describe_data(value),
        ("reads" | "span" | "pattern", _) => format!("{value} {}", coordinate.key),
        ("sync", _) if value == "true" => "sync writes".to_owned(),
        ("rate", _) => format!("at {}", value_in_words(coordinate)),
        ("do", _) => value.clone(),
        (key, _) => format!("{} {value}", key_in_words(key)),
    }
}

/// Describes a value of the `data` key, which is a word or the share left after compression.
fn describe_data(value: &str) -> String {
    match Share::parse(value) {
        Ok(share) => format!("data that compresses to {share}"),
        Err(_) => format!("{value} data"),
    }
}

/// Returns a plan's key as words, such as "queue depth".
pub(crate) fn key_in_words(key: &str) -> String {
    key.replace('_', " ")
}

/// Formats a size exactly, in the largest of MiB, KiB and bytes that divides it.
fn binary_size(bytes: u32) -> String {
    const KIB: u32 = 1024;
    const MIB: u32 = 1024 * KIB;

    if bytes.is_multiple_of(MIB) {
        format!("{} MiB", bytes / MIB)
    } else if bytes.is_multiple_of(KIB) {
        format!("{} KiB", bytes / KIB)
    } else {
        format!("{bytes} B")
    }
}

#[cfg(test)]
mod tests {
    use ssdrig_plan_compiler::fixtures::header;

    use super::*;

    fn describe_first_step(step: &str) -> String {
        describe(&header(&format!("step = [{{ {step} }}]"), 1).outline.steps[0])
    }

    #[test]
    fn a_step_is_described_by_its_kind_and_its_point() {
        let step = "do = 'sequential-write', bytes = '1GB', \
            matrix = { data = ['compressible'], queue_depth = [1], block_size = ['128KiB'] }";
        assert_eq!(describe_first_step(step), "128 KiB sequential write, QD 1, compressible data");
    }

    #[test]
    fn a_step_keeps_the_name_that_the_plan_gave_it() {
        let step = "name = 'probe', do = 'random-read', bytes = '1GB'";
        assert_eq!(describe_first_step(step), "probe");

        let swept_step = format!("{step}, matrix.queue_depth = [32]");
        assert_eq!(describe_first_step(&swept_step), "probe: random read, QD 32");
    }
}
