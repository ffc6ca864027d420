//! The keys of a step: which kinds of step take each, and how its value is read.

use super::document::Node;
use super::draft::Draft;
use super::{Access, Data, Fallback, Kind, MAX_BAYS, Spread};
use crate::drive::EraseMethod;
use crate::text::{Complaint, check_name};
use crate::units::{self, Amount, Extent, MIB, Rate, Share};

const MAX_BLOCK_BYTES: u64 = 64 * MIB;
const MAX_QUEUE_DEPTH: u32 = 1024;
const MAX_WORKERS: u32 = 64;
const MAX_FLUSH_EVERY: u32 = 1_000_000;

/// Every 512-byte sector keeps 16 bytes that set it apart from all others, which is over 3%.
const MIN_ENTROPY: Share = Share::percent(4);

/// What fio's users are likely to write, and what it is here.
const FIO_WORDS: [(&str, &str); 15] = [
    ("blockalign", "align"),
    ("bs", "block_size"),
    ("do_verify", "verify"),
    ("fdatasync", "flush_every"),
    ("fsync", "flush_every"),
    ("iodepth", "queue_depth"),
    ("numjobs", "workers"),
    ("qd", "queue_depth"),
    ("ramp_time", "warmup"),
    ("random_distribution", "hot_zones"),
    ("rate_iops", "rate"),
    ("rw", "do"),
    ("runtime", "duration"),
    ("rwmixread", "reads"),
    ("size", "span"),
];

/// A value in its standard form, as a matrix point shows it.
pub(super) enum Shown {
    Text(String),
    Number(u32),
    Bytes(u32),
}

#[derive(Debug)]
pub(super) struct Key {
    pub name: &'static str,
    pub applies_to: fn(Kind) -> bool,
    pub set: fn(&mut Draft, &Node) -> Result<Shown, Complaint>,
}

/// The one key that only a matrix may have.
pub(super) static BAYS: Key = Key {
    name: "bays",
    applies_to: |_| true,
    set: |_, node| node.integer(1..=MAX_BAYS).map(Shown::Number),
};

static KEYS: &[Key] = &[
    Key {
        name: "do",
        applies_to: |_| true,
        set: |_, node| Ok(text(node.choice("step", &Kind::NAMES)?.name())),
    },
    Key {
        name: "duration",
        applies_to: |kind| kind.is_workload() || kind == Kind::Idle,
        set: |draft, node| {
            let duration = units::parse_duration(node.text()?)?;
            Ok(text(units::duration(*draft.duration.insert(duration))))
        },
    },
    Key {
        name: "bytes",
        applies_to: Kind::is_workload,
        set: |draft, node| {
            let amount = Amount::parse(node.text()?)?;
            not_zero(amount.is_zero(), "bytes", "leave it out to end the step by its duration")?;
            Ok(text(draft.bytes.insert(amount)))
        },
    },
    Key {
        name: "block_size",
        applies_to: transfers,
        set: |draft, node| {
            Ok(Shown::Bytes(*draft.block_bytes.insert(sectors(node, "a block size")?)))
        },
    },
    Key {
        name: "queue_depth",
        applies_to: transfers,
        set: |draft, node| {
            Ok(Shown::Number(*draft.queue_depth.insert(node.integer(1..=MAX_QUEUE_DEPTH)?)))
        },
    },
    Key {
        name: "span",
        applies_to: |kind| transfers(kind) || kind == Kind::Trim,
        set: |draft, node| {
            let span = Extent::parse(node.text()?)?;
            not_zero(span.is_zero(), "span", "leave it out to use the whole drive")?;
            Ok(text(draft.span.insert(span)))
        },
    },
    Key {
        name: "offset",
        applies_to: |kind| transfers(kind) || kind == Kind::Trim,
        set: |draft, node| Ok(text(draft.offset.insert(Extent::parse(node.text()?)?))),
    },
    Key {
        name: "data",
        applies_to: |kind| transfers(kind) && kind != Kind::Verify,
        set: |draft, node| Ok(text(draft.data.insert(data(node)?))),
    },
    Key {
        name: "reads",
        applies_to: |kind| kind.reads().is_none(),
        set: |draft, node| Ok(text(draft.reads.insert(Share::parse(node.text()?)?))),
    },
    Key {
        name: "min_drive_writes",
        applies_to: writes,
        set: |draft, node| Ok(text(draft.min_drive_writes.insert(drive_writes(node)?))),
    },
    Key {
        name: "rate",
        applies_to: transfers,
        set: |draft, node| Ok(text(draft.manner.rate.insert(Rate::parse(node.text()?)?))),
    },
    Key {
        name: "warmup",
        applies_to: Kind::is_workload,
        set: |draft, node| {
            let warmup = units::parse_duration(node.text()?)?;
            draft.manner.warmup = Some(warmup).filter(|it| !it.is_zero());
            Ok(text(units::duration(warmup)))
        },
    },
    Key {
        name: "align",
        applies_to: is_random,
        set: |draft, node| {
            Ok(Shown::Bytes(*draft.manner.align_bytes.insert(sectors(node, "an alignment")?)))
        },
    },
    Key {
        name: "permutation",
        applies_to: is_random,
        set: |draft, node| {
            draft.permutation = node.boolean()?;
            Ok(text(draft.permutation))
        },
    },
    Key {
        name: "hot_zones",
        applies_to: is_random,
        set: |draft, node| {
            draft.manner.spread = Spread::read_zones(node)?;
            Ok(text(&draft.manner.spread))
        },
    },
    Key {
        name: "flush_every",
        applies_to: writes,
        set: |draft, node| {
            let writes = node.integer(0..=MAX_FLUSH_EVERY)?;
            draft.manner.flush_every = Some(writes).filter(|it| *it > 0);
            Ok(Shown::Number(writes))
        },
    },
    Key {
        name: "workers",
        applies_to: transfers,
        set: |draft, node| {
            draft.manner.workers = node.integer(1..=MAX_WORKERS)?;
            Ok(Shown::Number(draft.manner.workers))
        },
    },
    Key {
        name: "verify",
        applies_to: |kind| kind.is_workload() && kind.reads() != Some(Share::NONE),
        set: |draft, node| {
            draft.manner.verifies = node.boolean()?;
            Ok(text(draft.manner.verifies))
        },
    },
    Key {
        name: "write_cache",
        applies_to: transfers,
        set: |draft, node| {
            let words = [("on", true), ("off", false), ("true", true), ("false", false)];
            let on = *draft.write_cache.insert(node.choice("setting", &words)?);
            Ok(text(if on { "on" } else { "off" }))
        },
    },
    Key {
        name: "meter",
        applies_to: |kind| transfers(kind) || kind == Kind::Idle,
        set: |draft, node| Ok(text(draft.meter.insert(name(node)?))),
    },
    Key {
        name: "hook",
        applies_to: |kind| kind == Kind::Hook,
        set: |draft, node| Ok(text(draft.hook.insert(name(node)?))),
    },
    Key {
        name: "method",
        applies_to: |kind| kind == Kind::Purge,
        set: |draft, node| {
            Ok(text(draft.method.insert(node.choice("method", &EraseMethod::NAMES)?).name()))
        },
    },
    Key {
        name: "timeout",
        applies_to: |kind| kind == Kind::Purge,
        set: |draft, node| {
            let timeout = units::parse_duration(node.text()?)?;
            not_zero(
                timeout.is_zero(),
                "timeout",
                "leave it out to go by the drive's own estimate",
            )?;
            Ok(text(units::duration(*draft.timeout.insert(timeout))))
        },
    },
    Key {
        name: "fallback",
        applies_to: |kind| kind == Kind::Purge,
        set: |draft, node| {
            let methods = [("discard", Fallback::Discard), ("overwrite", Fallback::Overwrite)];
            let read = |item: &Node| item.choice("fallback", &methods);
            draft.fallback = node.items().iter().map(read).collect::<Result<_, _>>()?;
            Ok(text(format!("{:?}", draft.fallback).to_lowercase()))
        },
    },
    Key {
        name: "if_unsupported",
        applies_to: |kind| transfers(kind) || kind == Kind::Trim,
        set: |draft, node| {
            draft.optional = node.choice("choice", &[("skip", true), ("refuse", false)])?;
            Ok(text(node.text()?.to_lowercase()))
        },
    },
];

impl Key {
    /// The key of this name. `others` are the further keys of its table, for the suggestion.
    pub fn find(name: &str, others: &[&'static str]) -> Result<&'static Self, Complaint> {
        KEYS.iter().find(|key| key.name == name).ok_or_else(|| {
            let known = KEYS.iter().map(|key| key.name).chain(others.iter().copied());
            let unknown = Complaint::unknown("key", name, known);
            match FIO_WORDS.iter().find(|(fio, _)| *fio == name) {
                Some((_, ours)) => unknown.help(format!("did you mean `{ours}`?")),
                None if name == BAYS.name => unknown.help("write matrix = { bays = [...] }"),
                None => unknown,
            }
        })
    }

    /// The complaint for giving this key to a step that has no use for it.
    pub fn misapplied(&self, kind: Kind) -> Complaint {
        let takes: Vec<_> =
            KEYS[1..].iter().filter(|key| (key.applies_to)(kind)).map(|key| key.name).collect();
        let takes = if takes.is_empty() { "no keys".to_owned() } else { takes.join(", ") };
        Complaint::new(format!("`{}` means nothing to a `{}` step", self.name, kind.name()))
            .help(format!("remove it: `{}` takes {takes}", kind.name()))
    }
}

fn transfers(kind: Kind) -> bool {
    kind.access().is_some()
}

fn writes(kind: Kind) -> bool {
    transfers(kind) && kind.reads() != Some(Share::ALL)
}

fn is_random(kind: Kind) -> bool {
    kind.access() == Some(Access::Random)
}

fn text(value: impl ToString) -> Shown {
    Shown::Text(value.to_string())
}

fn not_zero(is_zero: bool, key: &str, help: &str) -> Result<(), Complaint> {
    if is_zero { Err(Complaint::new(format!("`{key}` is zero")).help(help)) } else { Ok(()) }
}

fn name(node: &Node) -> Result<String, Complaint> {
    let name = node.text()?.to_lowercase();
    check_name(&name).map(|()| name)
}

fn sectors(node: &Node, what: &str) -> Result<u32, Complaint> {
    let text = node.text()?;
    match units::parse_block_size(text)? {
        bytes @ 512..=MAX_BLOCK_BYTES if bytes.is_multiple_of(512) => Ok(bytes as u32),
        _ => Err(Complaint::new(format!("`{text}` cannot be {what}"))
            .help("use a multiple of 512 bytes, up to 64MiB, such as \"4KiB\"")),
    }
}

fn data(node: &Node) -> Result<Data, Complaint> {
    if node.text()?.ends_with('%') {
        let share = Share::parse(node.text()?)?;
        return (share >= MIN_ENTROPY).then_some(Data::Distinct(share)).ok_or_else(|| {
            Complaint::new(format!("distinct blocks cannot compress to {share}"))
                .help(format!("use {MIN_ENTROPY} or more, or \"zeros\""))
        });
    }
    let words = [
        ("incompressible", Data::INCOMPRESSIBLE),
        ("compressible", Data::COMPRESSIBLE),
        ("zeros", Data::Zeros),
    ];
    node.choice("data", &words)
}

fn drive_writes(node: &Node) -> Result<f64, Complaint> {
    let text = node.text()?;
    text.parse().ok().filter(|count: &f64| count.is_finite() && *count >= 0.0).ok_or_else(|| {
        Complaint::new(format!("`{text}` is not a number of drive writes"))
            .help("write it like 1 or 0.5")
    })
}
