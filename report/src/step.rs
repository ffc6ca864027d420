//! How reports tell steps apart, and how charts describe a step in words.

use std::hash::{Hash, Hasher};

use ssdrig_model::plan::{Coordinate, Point, StepKind, StepOutline, StepPosition};
use ssdrig_model::text::counted;
use ssdrig_model::units::Share;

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
    let settings = step.point.without("do");
    let Some(workload) = workload_in_words(step) else {
        return with_settings(step.kind_name.clone(), &settings);
    };
    with_block_size(workload, &settings)
}

/// Returns `workload` with its `settings` in words, as in "128 KiB sequential write, QD 1".
pub(crate) fn with_block_size(workload: &str, settings: &Point) -> String {
    // A mix of block sizes has no `number`, and is too long to go first, so it stays among the other
    // settings.
    if let Some(block_size) = settings.get("block_size")
        && let Some(block_bytes) = block_size.number
    {
        let sized_workload = format!("{} {workload}", binary_size(block_bytes));
        return with_settings(sized_workload, &settings.without("block_size"));
    }
    with_settings(workload.to_owned(), settings)
}

/// Returns the words for the kind of a workload, or `None` for any other step.
fn workload_in_words(step: &StepOutline) -> Option<&'static str> {
    let (_, kind) = StepKind::NAMES.into_iter().find(|(name, _)| *name == step.kind_name)?;
    match kind {
        StepKind::SequentialRead => Some("sequential read"),
        StepKind::SequentialWrite => Some("sequential write"),
        StepKind::SequentialMixed => Some("sequential read/write"),
        StepKind::SequentialTrim => Some("sequential TRIM"),
        StepKind::RandomTrim => Some("random TRIM"),
        StepKind::RandomRead => Some("random read"),
        StepKind::RandomWrite => Some("random write"),
        StepKind::RandomMixed => Some("random read/write"),
        _ => None,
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
