//! The keys of a step: which kinds of step take each, how its value is read, and the action that
//! the values add up to.

use std::time::Duration;

use super::document::Node;
use super::{Access, Action, Data, Fallback, Kind, MAX_BAYS, Region, Transfer};
use crate::text::Complaint;
use crate::units::{self, Amount, Extent, GIB, KIB, MIB, Share};

const MAX_BLOCK_BYTES: u64 = 64 * MIB;
const MAX_QUEUE_DEPTH: u32 = 1024;

/// The most that one step's buffers may hold: its block size times its queue depth.
const MAX_QUEUED_BYTES: u64 = GIB;

/// Every 512-byte sector keeps 16 bytes that set it apart from all others, which is over 3%.
const MIN_ENTROPY: Share = Share::percent(4);

/// What fio's users are likely to write, and what it is here.
const FIO_WORDS: [(&str, &str); 7] = [
    ("bs", "block_size"),
    ("iodepth", "queue_depth"),
    ("qd", "queue_depth"),
    ("rw", "do"),
    ("runtime", "duration"),
    ("rwmixread", "reads"),
    ("size", "span"),
];

/// The values given so far for one step.
#[derive(Debug, Default)]
pub(super) struct Draft {
    pub kind: Option<Kind>,
    pub duration: Option<Duration>,
    bytes: Option<Amount>,
    block_bytes: Option<u32>,
    queue_depth: Option<u32>,
    span: Option<Extent>,
    offset: Option<Extent>,
    data: Option<Data>,
    reads: Option<Share>,
    min_drive_writes: Option<f64>,
    fallback: Vec<Fallback>,
    optional: bool,
}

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

static KEYS: [Key; 12] = [
    Key {
        name: "do",
        applies_to: |_| true,
        set: |draft, node| Ok(text(draft.kind.insert(node.choice("step", &Kind::NAMES)?).name())),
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
        set: |draft, node| Ok(Shown::Bytes(*draft.block_bytes.insert(block_size(node)?))),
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
        applies_to: transfers,
        set: |draft, node| Ok(text(draft.data.insert(data(node)?))),
    },
    Key {
        name: "reads",
        applies_to: |kind| kind.reads().is_none(),
        set: |draft, node| Ok(text(draft.reads.insert(Share::parse(node.text()?)?))),
    },
    Key {
        name: "min_drive_writes",
        applies_to: |kind| transfers(kind) && kind.reads() != Some(Share::ALL),
        set: |draft, node| Ok(text(draft.min_drive_writes.insert(drive_writes(node)?))),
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
        applies_to: |kind| kind == Kind::Trim,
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

impl Draft {
    pub fn action(self, kind: Kind) -> Result<Action, Complaint> {
        let region = Region { offset: self.offset.unwrap_or(Extent::Bytes(0)), span: self.span };
        if let Some(access) = kind.access() {
            return self.transfer(kind, access, region).map(Action::Transfer);
        }
        match kind {
            Kind::Trim => Ok(Action::Trim { region, optional: self.optional }),
            Kind::Purge => Ok(Action::Purge { fallback: self.fallback }),
            Kind::Idle => self.duration.map(Action::Idle).ok_or_else(|| {
                Complaint::new("this idle step never ends").help("add duration = \"60s\"")
            }),
            _ => Ok(Action::Flush),
        }
    }

    fn transfer(self, kind: Kind, access: Access, region: Region) -> Result<Transfer, Complaint> {
        if access != Access::Sweep && self.duration.is_none() && self.bytes.is_none() {
            return Err(Complaint::new(format!("this {} step never ends", kind.name()))
                .help("add duration = \"60s\", or bytes = \"1GB\", or both"));
        }
        if self.duration.is_some_and(|duration| duration.is_zero()) {
            return Err(Complaint::new("this step's duration is zero")
                .help("leave it out to end the step by its bytes"));
        }
        let usual_block = if access == Access::Random { 4 * KIB } else { 128 * KIB };
        let block_bytes = self.block_bytes.unwrap_or(usual_block as u32);
        let queue_depth = self.queue_depth.unwrap_or(if access == Access::Sweep { 32 } else { 1 });
        if u64::from(block_bytes) * u64::from(queue_depth) > MAX_QUEUED_BYTES {
            return Err(Complaint::new("this step would queue more than 1GiB at once")
                .help("lower its block_size or its queue_depth"));
        }
        if let Some(Extent::Bytes(span_bytes)) = region.span
            && access != Access::Sweep
            && span_bytes < block_bytes.into()
        {
            return Err(Complaint::new("this step's span is smaller than one block")
                .help("widen its span, or lower its block_size"));
        }
        Ok(Transfer {
            access,
            reads: kind.reads().or(self.reads).unwrap_or(Share::percent(50)),
            region,
            block_bytes,
            queue_depth,
            duration: self.duration,
            bytes: self.bytes,
            data: self.data.unwrap_or(Data::INCOMPRESSIBLE),
            min_drive_writes: self.min_drive_writes,
        })
    }
}

fn transfers(kind: Kind) -> bool {
    kind.access().is_some()
}

fn text(value: impl ToString) -> Shown {
    Shown::Text(value.to_string())
}

fn not_zero(is_zero: bool, key: &str, help: &str) -> Result<(), Complaint> {
    if is_zero { Err(Complaint::new(format!("`{key}` is zero")).help(help)) } else { Ok(()) }
}

fn block_size(node: &Node) -> Result<u32, Complaint> {
    let text = node.text()?;
    match units::parse_block_size(text)? {
        bytes @ 512..=MAX_BLOCK_BYTES if bytes.is_multiple_of(512) => Ok(bytes as u32),
        _ => Err(Complaint::new(format!("`{text}` cannot be a block size"))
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
