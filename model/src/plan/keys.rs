//! The keys of a step: which kinds of step take each, and how its value is read.

use super::document::{Node, Value};
use super::draft::Draft;
use super::{Access, Data, Fallback, Fit, Kind, MAX_BAYS, SYNTHETIC_TRACES, Spread, Timing, Trace};
use crate::drive::EraseMethod;
use crate::text::{Complaint, check_name};
use crate::units::{self, Amount, Extent, MIB, Rate, Share};

const MAX_BLOCK_BYTES: u64 = 64 * MIB;
const MAX_QUEUE_DEPTH: u32 = 1024;
const MAX_ROUNDS: u32 = 5000;
const MAX_MIX: usize = 64;
const MAX_WORKERS: u32 = 64;
const MAX_FLUSH_EVERY: u32 = 1_000_000;

/// Every 512-byte sector keeps 16 bytes that set it apart from all others, which is over 3%.
const MIN_ENTROPY: Share = Share::percent(4);

/// What fio's users are likely to write, and what it is here.
const FIO_WORDS: [(&str, &str); 16] = [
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
    ("refill_buffers", "pattern"),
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

/// What a key's value looks like, to an editor.
#[derive(Debug, Clone, Copy)]
pub enum Form {
    Text,
    Count,
    Switch,
    Words(&'static [&'static str]),
    /// One of [`Kind::NAMES`].
    Kind,
    /// One value, or a list or a table of them.
    Table,
}

/// Each key of a step, with what it is for.
pub fn vocabulary() -> impl Iterator<Item = (&'static str, &'static str, Form)> {
    KEYS.iter().map(|key| (key.name, key.about, key.form))
}

#[derive(Debug)]
pub(super) struct Key {
    pub name: &'static str,
    about: &'static str,
    form: Form,
    pub applies_to: fn(Kind) -> bool,
    pub set: fn(&mut Draft, &Node) -> Result<Shown, Complaint>,
}

/// The one key that only a matrix may have.
pub(super) static BAYS: Key = Key {
    name: "bays",
    about: "How many of the drives work",
    form: Form::Count,
    applies_to: |_| true,
    set: |_, node| node.integer(1..=MAX_BAYS).map(Shown::Number),
};

static KEYS: &[Key] = &[
    Key {
        name: "do",
        about: "What the step does",
        form: Form::Kind,
        applies_to: |_| true,
        set: |_, node| Ok(text(node.choice("step", &Kind::NAMES)?.name())),
    },
    Key {
        name: "duration",
        about: "The time that ends it, such as \"60s\"",
        form: Form::Text,
        applies_to: |kind| kind.is_workload() || matches!(kind, Kind::Idle | Kind::Replay),
        set: |draft, node| {
            let duration = units::parse_duration(node.text()?)?;
            Ok(text(units::duration(*draft.duration.insert(duration))))
        },
    },
    Key {
        name: "bytes",
        about: "The bytes that end it: a size, or a multiple of the span such as \"2x\"",
        form: Form::Text,
        applies_to: Kind::is_workload,
        set: |draft, node| {
            let amount = Amount::parse(node.text()?)?;
            not_zero(amount.is_zero(), "bytes", "leave it out to end the step by its duration")?;
            Ok(text(draft.bytes.insert(amount)))
        },
    },
    Key {
        name: "block_size",
        about: "The size of each I/O, such as \"4KiB\", or a table of sizes with their weights",
        form: Form::Table,
        applies_to: makes_its_own,
        set: block_size,
    },
    Key {
        name: "queue_depth",
        about: "How many I/Os each worker has outstanding",
        form: Form::Count,
        applies_to: transfers,
        set: |draft, node| {
            Ok(Shown::Number(*draft.queue_depth.insert(node.integer(1..=MAX_QUEUE_DEPTH)?)))
        },
    },
    Key {
        name: "span",
        about: "The addresses that it uses: a size, or a share of the drive",
        form: Form::Text,
        applies_to: |kind| transfers(kind) || kind == Kind::Trim,
        set: |draft, node| {
            let span = Extent::parse(node.text()?)?;
            not_zero(span.is_zero(), "span", "leave it out to use the whole drive")?;
            Ok(text(draft.span.insert(span)))
        },
    },
    Key {
        name: "offset",
        about: "Where its span starts: a size, or a share of the drive",
        form: Form::Text,
        applies_to: |kind| transfers(kind) || kind == Kind::Trim,
        set: |draft, node| Ok(text(draft.offset.insert(Extent::parse(node.text()?)?))),
    },
    Key {
        name: "data",
        about: "\"incompressible\", \"compressible\", \"zeros\", or the share left after compression",
        form: Form::Text,
        applies_to: |kind| transfers(kind) && kind != Kind::Verify,
        set: |draft, node| Ok(text(draft.data.insert(data(node)?))),
    },
    Key {
        name: "pattern",
        about: "Whether a write that nothing verifies is new in every byte, or in a stamp on each sector",
        form: Form::Words(&["stamped", "full"]),
        applies_to: |kind| transfers(kind) && kind != Kind::Verify,
        set: |draft, node| {
            draft.manner.full_pattern =
                node.choice("pattern", &[("stamped", false), ("full", true)])?;
            Ok(text(node.text()?.to_lowercase()))
        },
    },
    Key {
        name: "reads",
        about: "A mixed step's share of reads, such as \"65%\"",
        form: Form::Text,
        applies_to: |kind| kind.reads().is_none(),
        set: |draft, node| Ok(text(draft.reads.insert(Share::parse(node.text()?)?))),
    },
    Key {
        name: "min_drive_writes",
        about: "How many capacities it is meant to write",
        form: Form::Text,
        applies_to: |kind| writes(kind) || kind == Kind::Rounds,
        set: |draft, node| Ok(text(draft.min_drive_writes.insert(drive_writes(node)?))),
    },
    Key {
        name: "rate",
        about: "A limit, such as \"100MB/s\" or \"5000 IOPS\"",
        form: Form::Text,
        applies_to: makes_its_own,
        set: |draft, node| Ok(text(draft.manner.rate.insert(Rate::parse(node.text()?)?))),
    },
    Key {
        name: "warmup",
        about: "How long it runs before it is measured",
        form: Form::Text,
        applies_to: Kind::is_workload,
        set: |draft, node| {
            let warmup = units::parse_duration(node.text()?)?;
            draft.manner.warmup = Some(warmup).filter(|it| !it.is_zero());
            Ok(text(units::duration(warmup)))
        },
    },
    Key {
        name: "align",
        about: "What random addresses are multiples of",
        form: Form::Text,
        applies_to: is_random,
        set: |draft, node| {
            Ok(Shown::Bytes(
                *draft.manner.align_bytes.insert(sectors(node.text()?, "an alignment")?),
            ))
        },
    },
    Key {
        name: "permutation",
        about: "Visit each block once in a pass",
        form: Form::Switch,
        applies_to: is_random,
        set: |draft, node| {
            draft.permutation = node.boolean()?;
            Ok(text(draft.permutation))
        },
    },
    Key {
        name: "hot_zones",
        about: "Such as [{ ios = \"80%\", span = \"20%\" }]",
        form: Form::Table,
        applies_to: is_random,
        set: |draft, node| {
            draft.manner.spread = Spread::read_zones(node)?;
            Ok(text(&draft.manner.spread))
        },
    },
    Key {
        name: "flush_every",
        about: "Flush after this many writes",
        form: Form::Count,
        applies_to: writes,
        set: |draft, node| {
            let writes = node.integer(0..=MAX_FLUSH_EVERY)?;
            draft.manner.flush_every = Some(writes).filter(|it| *it > 0);
            Ok(Shown::Number(writes))
        },
    },
    Key {
        name: "workers",
        about: "Threads on the one drive",
        form: Form::Count,
        applies_to: makes_its_own,
        set: |draft, node| {
            draft.manner.workers = node.integer(1..=MAX_WORKERS)?;
            Ok(Shown::Number(draft.manner.workers))
        },
    },
    Key {
        name: "verify",
        about: "Check what it reads",
        form: Form::Switch,
        applies_to: |kind| kind.is_workload() && kind.reads() != Some(Share::NONE),
        set: |draft, node| {
            draft.manner.verifies = node.boolean()?;
            Ok(text(draft.manner.verifies))
        },
    },
    Key {
        name: "write_cache",
        about: "The drive's volatile write cache",
        form: Form::Words(&["on", "off"]),
        applies_to: transfers,
        set: |draft, node| {
            let words = [("on", true), ("off", false), ("true", true), ("false", false)];
            let on = *draft.write_cache.insert(node.choice("setting", &words)?);
            Ok(text(if on { "on" } else { "off" }))
        },
    },
    Key {
        name: "meter",
        about: "A power meter that the agent declares",
        form: Form::Text,
        applies_to: |kind| transfers(kind) || kind == Kind::Idle,
        set: |draft, node| Ok(text(draft.meter.insert(name(node)?))),
    },
    Key {
        name: "hook",
        about: "A hook that the agent declares",
        form: Form::Text,
        applies_to: |kind| kind == Kind::Hook,
        set: |draft, node| Ok(text(draft.hook.insert(name(node)?))),
    },
    Key {
        name: "method",
        about: "Which erase a purge uses",
        form: Form::Words(&["format", "sanitize", "secure-erase"]),
        applies_to: |kind| kind == Kind::Purge,
        set: |draft, node| {
            Ok(text(draft.method.insert(node.choice("method", &EraseMethod::NAMES)?).name()))
        },
    },
    Key {
        name: "timeout",
        about: "The deadline of an erase",
        form: Form::Text,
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
        name: "rounds",
        about: "The most rounds",
        form: Form::Count,
        applies_to: |kind| kind == Kind::Rounds,
        set: |draft, node| Ok(Shown::Number(*draft.rounds.insert(node.integer(1..=MAX_ROUNDS)?))),
    },
    Key {
        name: "trace",
        about: "A built-in trace, or a path from the plan's folder",
        form: Form::Text,
        applies_to: |kind| kind == Kind::Replay,
        set: |draft, node| {
            let given = node.text()?;
            let name = SYNTHETIC_TRACES
                .into_iter()
                .find(|it| it.eq_ignore_ascii_case(given))
                .unwrap_or(given);
            Ok(text(&draft.trace.insert(Trace { name: name.to_owned(), hash: None }).name))
        },
    },
    Key {
        name: "timing",
        about: "When a trace's requests are sent",
        form: Form::Words(&["recorded", "no-idle"]),
        applies_to: |kind| kind == Kind::Replay,
        set: |draft, node| {
            draft.timing = node
                .choice("timing", &[("recorded", Timing::Recorded), ("no-idle", Timing::NoIdle)])?;
            Ok(text(node.text()?.to_lowercase()))
        },
    },
    Key {
        name: "fit",
        about: "What becomes of a trace's addresses beyond the span",
        form: Form::Words(&["wrap", "scale", "error"]),
        applies_to: |kind| kind == Kind::Replay,
        set: |draft, node| {
            draft.fit = node.choice(
                "fit",
                &[("wrap", Fit::Wrap), ("scale", Fit::Scale), ("error", Fit::Error)],
            )?;
            Ok(text(node.text()?.to_lowercase()))
        },
    },
    Key {
        name: "fallback",
        about: "Weaker purges to allow: \"discard\" and \"overwrite\"",
        form: Form::Table,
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
        about: "What to do if the drive lacks TRIM or the cache setting",
        form: Form::Words(&["skip", "refuse"]),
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

/// Whether it makes its own I/Os, rather than taking them from a trace.
fn makes_its_own(kind: Kind) -> bool {
    transfers(kind) && kind != Kind::Replay
}

fn block_size(draft: &mut Draft, node: &Node) -> Result<Shown, Complaint> {
    let Value::Table(table) = &node.value else {
        return Ok(Shown::Bytes(*draft.block_bytes.insert(sectors(node.text()?, "a block size")?)));
    };
    let weighed = table
        .0
        .iter()
        .map(|it| Ok((sectors(&it.key, "a block size")?, it.node.integer(1..=1_000_000)?)));
    let mut mix: Vec<_> = weighed.collect::<Result<_, Complaint>>()?;
    mix.sort_unstable();
    if !(1..=MAX_MIX).contains(&mix.len()) || mix.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(Complaint::new(format!("a mix has 1 to {MAX_MIX} sizes, each once"))
            .help("write it like { 4KiB = 70, 64KiB = 30 }"));
    }
    let shown: Vec<_> = mix
        .iter()
        .map(|(bytes, weight)| format!("{}:{weight}", units::size((*bytes).into())))
        .collect();
    draft.block_bytes = mix.last().map(|(bytes, _)| *bytes);
    draft.manner.mix = if mix.len() > 1 { mix } else { Vec::new() };
    Ok(text(shown.join("+")))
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

fn sectors(text: &str, what: &str) -> Result<u32, Complaint> {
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
