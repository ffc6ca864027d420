//! The table of step keys: which kinds of step take each key, and how its value is read.
//!
//! The compiler's messages and the JSON Schema for editors both come from this table. Each
//! submodule holds the entries of one subject.

mod addresses;
mod control;
mod data;
mod load;
mod pacing;
mod replay;
mod rounds;

use ssdrig_model::plan::{Access, BAYS_KEY, MAX_BAYS, StepKind};
use ssdrig_model::text::{Complaint, nearest};
use ssdrig_model::units::Share;

use crate::document::Node;
use crate::draft::Draft;
use crate::values::NormalValue;

const MAX_QUEUE_DEPTH: u32 = 1024;

/// Words that fio's users are likely to write, each with the key to suggest for it.
const FIO_WORDS: [(&str, &str); 17] = [
    ("blockalign", "align"),
    ("bs", "block_size"),
    ("buffer_pattern", "data"),
    ("do_verify", "verify"),
    ("fdatasync", "flush_every"),
    ("fsync", "flush_every"),
    ("iodepth", "queue_depth"),
    ("numjobs", "workers"),
    ("qd", "queue_depth"),
    ("ramp_time", "warmup"),
    ("random_distribution", "hot_zones"),
    ("rate_iops", "rate"),
    ("refill_buffers", "pattern"),
    ("rw", "do"),
    ("runtime", "duration"),
    ("rwmixread", "reads"),
    ("size", "span"),
];

/// One key that a step may have.
#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    /// The description that an editor shows for the key.
    pub about: &'static str,
    pub value_type: ValueType,
    /// Says whether a step of this kind takes the key.
    pub(crate) applies_to: fn(StepKind) -> bool,
    /// Checks the key's value, stores it in the step being built, and returns its normal form, the
    /// same however the plan spelt the value.
    pub(crate) read: fn(&mut Draft, &Node) -> Result<NormalValue, Complaint>,
}

/// What the JSON Schema says of a key's value.
#[derive(Debug, Clone, Copy)]
pub enum ValueType {
    /// A string or a number, such as a size or a duration.
    Text,
    Integer {
        min: u32,
    },
    Boolean,
    OneOf(&'static [&'static str]),
    /// One of [`StepKind::NAMES`].
    StepKind,
    /// A single value, a list or a table.
    Any,
}

/// `bays` is the one key that a matrix may have and a step may not. It is the number of the run's
/// drives that run the step.
static BAYS: Key = Key {
    name: BAYS_KEY,
    about: "How many of the run's drives run the step",
    value_type: ValueType::Integer { min: 1 },
    applies_to: |_| true,
    read: |_, node| node.integer(1..=MAX_BAYS).map(NormalValue::Number),
};

/// Returns every key that a step, a `[workload.NAME]` table or `[defaults]` may have.
pub fn step_keys() -> impl Iterator<Item = &'static Key> {
    let subjects = [
        load::KEYS,
        addresses::KEYS,
        data::KEYS,
        pacing::KEYS,
        control::KEYS,
        rounds::KEYS,
        replay::KEYS,
    ];
    subjects.into_iter().flatten()
}

impl Key {
    /// Finds the step key of this name. If there is none, the complaint suggests a step key or one
    /// of the `other_keys` that the same table may have.
    pub(crate) fn find(
        name: &str,
        other_keys: &[&'static str],
    ) -> Result<&'static Self, Complaint> {
        if let Some(key) = step_keys().find(|key| key.name == name) {
            return Ok(key);
        }
        let known = step_keys().map(|key| key.name).chain(other_keys.iter().copied());
        let unknown = Complaint::unknown("key", name, known);
        if let Some(ours) = translate_fio_word(name) {
            return Err(unknown.help(format!("did you mean `{ours}`?")));
        }
        if name == BAYS_KEY {
            return Err(unknown.help("write matrix = { bays = [...] }"));
        }
        Err(unknown)
    }

    /// Finds a key that a matrix may sweep, which is any step key or `bays`.
    pub(crate) fn find_in_matrix(
        name: &str,
        other_keys: &[&'static str],
    ) -> Result<&'static Self, Complaint> {
        if name == BAYS_KEY { Ok(&BAYS) } else { Self::find(name, other_keys) }
    }

    /// Checks a value of this key, and returns its normal form.
    pub(crate) fn normalize(&self, node: &Node) -> Result<NormalValue, Complaint> {
        (self.read)(&mut Draft::default(), node)
    }

    /// Makes the complaint for giving this key to a step of a `kind` that does not take it.
    pub(crate) fn does_not_apply(&self, kind: StepKind) -> Complaint {
        let mut taken = Vec::new();
        for key in step_keys() {
            if key.name != "do" && (key.applies_to)(kind) {
                taken.push(key.name);
            }
        }
        let taken = if taken.is_empty() { "no keys".to_owned() } else { taken.join(", ") };
        Complaint::new(format!("`{}` means nothing to a `{}` step", self.name, kind.name()))
            .help(format!("remove it: `{}` takes {taken}", kind.name()))
    }
}

/// Says whether the unknown key `name` was probably meant to be `duration` or `bytes`, which are
/// the two keys that end a step.
pub(crate) fn is_misspelt_limit(name: &str) -> bool {
    let known: Vec<_> = step_keys().map(|key| key.name).collect();
    let intended = translate_fio_word(name).or_else(|| nearest(name, &known));
    matches!(intended, Some("duration" | "bytes"))
}

fn translate_fio_word(word: &str) -> Option<&'static str> {
    FIO_WORDS.iter().find(|(fio_word, _)| *fio_word == word).map(|(_, key)| *key)
}

/// Whether the plan chooses the step's read/write mix.
fn is_mixed(kind: StepKind) -> bool {
    kind.fixed_read_share().is_none()
}

/// Whether this is a sequential or random step (`is_workload`), a fill, a precondition, a verify
/// or a replay.
fn reads_or_writes(kind: StepKind) -> bool {
    kind.access().is_some()
}

/// Whether the step makes up its own I/Os. A replay does not, because it takes them from a trace.
fn generates_ios(kind: StepKind) -> bool {
    reads_or_writes(kind) && kind != StepKind::Replay
}

fn has_addresses(kind: StepKind) -> bool {
    reads_or_writes(kind) || kind == StepKind::Trim
}

fn writes(kind: StepKind) -> bool {
    takes_data(kind) && kind.fixed_read_share() != Some(Share::ALL)
}

/// Whether the step takes the keys that describe written data. A step that only reads takes them
/// too, and ignores them.
fn takes_data(kind: StepKind) -> bool {
    reads_or_writes(kind) && kind != StepKind::Verify && !kind.is_trim_workload()
}

fn is_random(kind: StepKind) -> bool {
    kind.is_workload() && kind.access() == Some(Access::Random)
}

fn is_sequential(kind: StepKind) -> bool {
    kind.access() == Some(Access::Sequential)
}

fn read_flag(field: &mut bool, node: &Node) -> Result<NormalValue, Complaint> {
    *field = node.boolean()?;
    Ok(NormalValue::text(*field))
}

fn read_share(field: &mut Share, node: &Node) -> Result<NormalValue, Complaint> {
    *field = Share::parse(node.text()?)?;
    Ok(NormalValue::text(*field))
}
