//! The table of step keys: which kinds of step take each key, and how its value is read.
//!
//! The compiler's messages and the JSON Schema for editors both come from this table.

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::plan::{
    Access, BAYS_KEY, BlockSizes, MAX_BAYS, PurgeFallback, RandomDistribution, ReplayTiming,
    SYNTHETIC_TRACES, Skew, StepKind, TraceFit, TraceRef,
};
use ssdrig_model::text::{Complaint, name_of, nearest};
use ssdrig_model::trace_options::{AddressUnit, TimeUnit, TraceFormat};
use ssdrig_model::units::{self, Amount, Decimal, Extent, Rate, Share};

use crate::document::Node;
use crate::draft::Draft;
use crate::values::{self, NormalValue};

const MAX_QUEUE_DEPTH: u32 = 1024;
const MAX_ROUNDS: u32 = 5000;
const MAX_WORKERS: u32 = 64;
const MAX_FLUSH_EVERY: u32 = 1_000_000;
const MAX_READ_BACK: u32 = 1_000_000;
const MAX_THINK_EVERY: u32 = 1_000_000_000;
const MAX_ZIPF_EXPONENT: f64 = 100.0;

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
    Integer,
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
    value_type: ValueType::Integer,
    applies_to: |_| true,
    read: |_, node| node.integer(1..=MAX_BAYS).map(NormalValue::Number),
};

/// Every key that a step, a `[workload.NAME]` table or `[defaults]` may have.
pub static STEP_KEYS: &[Key] = &[
    Key {
        name: "do",
        about: "What the step does",
        value_type: ValueType::StepKind,
        applies_to: |_| true,
        read: |_, node| Ok(NormalValue::text(node.choice("step", &StepKind::NAMES)?.name())),
    },
    Key {
        name: "duration",
        about: "How long the step runs, such as \"60s\"",
        value_type: ValueType::Text,
        applies_to: |kind| kind.is_workload() || matches!(kind, StepKind::Idle | StepKind::Replay),
        read: |draft, node| {
            let duration = units::parse_duration(node.text()?)?;
            draft.duration = Some(duration);
            Ok(NormalValue::text(units::format_duration(duration)))
        },
    },
    Key {
        name: "bytes",
        about: "How much the step transfers: a size, or a multiple of the span such as \"2x\"",
        value_type: ValueType::Text,
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let bytes = Amount::parse(node.text()?)?;
            if bytes.is_zero() {
                return Err(Complaint::new("`bytes` is zero")
                    .help("leave it out to end the step by its duration"));
            }
            draft.bytes = Some(bytes);
            Ok(NormalValue::text(bytes))
        },
    },
    Key {
        name: "block_size",
        about: "The size of each I/O, such as \"4KiB\", a range such as \"4KiB..128KiB\", or a table of sizes with their weights",
        value_type: ValueType::Any,
        applies_to: generates_ios,
        read: |draft, node| read_block_sizes(&mut draft.sizes.shared, node),
    },
    Key {
        name: "read_block_size",
        about: "The size of a mixed step's reads, in place of block_size",
        value_type: ValueType::Any,
        applies_to: is_mixed,
        read: |draft, node| read_block_sizes(&mut draft.sizes.read, node),
    },
    Key {
        name: "write_block_size",
        about: "The size of a mixed step's writes, in place of block_size",
        value_type: ValueType::Any,
        applies_to: is_mixed,
        read: |draft, node| read_block_sizes(&mut draft.sizes.write, node),
    },
    Key {
        name: "trim_block_size",
        about: "The size of a mixed step's TRIMs, in place of block_size",
        value_type: ValueType::Any,
        applies_to: is_mixed,
        read: |draft, node| read_block_sizes(&mut draft.sizes.trim, node),
    },
    Key {
        name: "queue_depth",
        about: "How many I/Os each worker has outstanding",
        value_type: ValueType::Integer,
        applies_to: reads_or_writes,
        read: |draft, node| {
            let queue_depth = node.integer(1..=MAX_QUEUE_DEPTH)?;
            draft.queue_depth = Some(queue_depth);
            Ok(NormalValue::Number(queue_depth))
        },
    },
    Key {
        name: "span",
        about: "How much of the drive the step uses: a size, or a percentage of the drive",
        value_type: ValueType::Text,
        applies_to: has_addresses,
        read: |draft, node| {
            let span = Extent::parse(node.text()?)?;
            if span.is_zero() {
                return Err(
                    Complaint::new("`span` is zero").help("leave it out to use the whole drive")
                );
            }
            draft.span = Some(span);
            Ok(NormalValue::text(span))
        },
    },
    Key {
        name: "offset",
        about: "Where the span starts: a size, or a percentage of the drive",
        value_type: ValueType::Text,
        applies_to: has_addresses,
        read: |draft, node| {
            let offset = Extent::parse(node.text()?)?;
            draft.offset = Some(offset);
            Ok(NormalValue::text(offset))
        },
    },
    Key {
        name: "offset_align",
        about: "The offset is rounded up to a multiple of this size",
        value_type: ValueType::Text,
        applies_to: has_addresses,
        read: |draft, node| {
            let align_bytes = units::parse_block_size(node.text()?)?;
            if align_bytes == 0 {
                return Err(Complaint::new("`offset_align` is zero").help("leave it out"));
            }
            draft.offset_align_bytes = Some(align_bytes);
            Ok(NormalValue::text(units::format_size(align_bytes)))
        },
    },
    Key {
        name: "data",
        about: "\"incompressible\", \"compressible\", \"zeros\", the percentage left after compression, or bytes to repeat such as \"0xdeadbeef\"",
        value_type: ValueType::Text,
        applies_to: takes_data,
        read: |draft, node| {
            let data = values::data(node)?;
            draft.data = Some(data.clone());
            Ok(NormalValue::text(data))
        },
    },
    Key {
        name: "pattern",
        about: "For unverified writes: \"full\" generates every byte anew, and \"stamped\" changes only 16 bytes of each sector",
        value_type: ValueType::OneOf(&["stamped", "full"]),
        applies_to: takes_data,
        read: |draft, node| {
            draft.options.full_pattern =
                node.choice("pattern", &[("stamped", false), ("full", true)])?;
            Ok(NormalValue::text(node.text()?.to_lowercase()))
        },
    },
    Key {
        name: "reads",
        about: "The percentage of a mixed step's I/Os that are reads, such as \"65%\"",
        value_type: ValueType::Text,
        applies_to: is_mixed,
        read: |draft, node| {
            let reads = Share::parse(node.text()?)?;
            draft.reads = Some(reads);
            Ok(NormalValue::text(reads))
        },
    },
    Key {
        name: "trims",
        about: "The percentage of a mixed step's I/Os that are TRIMs, such as \"5%\"",
        value_type: ValueType::Text,
        applies_to: is_mixed,
        read: |draft, node| read_share(&mut draft.options.trims, node),
    },
    Key {
        name: "min_drive_writes",
        about: "Warn if the step writes less than this many times the drive's capacity. A rounds step goes on until it has",
        value_type: ValueType::Text,
        applies_to: |kind| writes(kind) || kind == StepKind::Rounds,
        read: |draft, node| {
            let drive_writes = values::drive_writes(node)?;
            draft.min_drive_writes = Some(drive_writes);
            Ok(NormalValue::text(drive_writes))
        },
    },
    Key {
        name: "rate",
        about: "A rate limit, such as \"100MB/s\" or \"5000 IOPS\"",
        value_type: ValueType::Text,
        applies_to: generates_ios,
        read: |draft, node| read_rate(&mut draft.options.rate, node),
    },
    Key {
        name: "read_rate",
        about: "The rate of a mixed step's reads. With write_rate, it takes the place of reads and rate",
        value_type: ValueType::Text,
        applies_to: is_mixed,
        read: |draft, node| read_rate(&mut draft.read_rate, node),
    },
    Key {
        name: "write_rate",
        about: "The rate of a mixed step's writes. With read_rate, it takes the place of reads and rate",
        value_type: ValueType::Text,
        applies_to: is_mixed,
        read: |draft, node| read_rate(&mut draft.write_rate, node),
    },
    Key {
        name: "latency_target",
        about: "Search for the highest rate that meets this latency, such as \"1ms\", and measure at that rate",
        value_type: ValueType::Text,
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let latency = values::latency(node)?;
            draft.latency_target = Some(latency);
            Ok(NormalValue::text(units::format_latency(latency)))
        },
    },
    Key {
        name: "latency_percentile",
        about: "The percentile of the latencies that must meet latency_target, such as 99.9",
        value_type: ValueType::Text,
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let percentile = values::percentile(node)?;
            draft.latency_percentile = Some(percentile);
            Ok(NormalValue::text(percentile.to_string().trim_end_matches('%')))
        },
    },
    Key {
        name: "warmup",
        about: "How long the step runs before it is measured",
        value_type: ValueType::Text,
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let warmup = units::parse_duration(node.text()?)?;
            draft.options.warmup = if warmup.is_zero() { None } else { Some(warmup) };
            Ok(NormalValue::text(units::format_duration(warmup)))
        },
    },
    Key {
        name: "align",
        about: "Random addresses are multiples of this size",
        value_type: ValueType::Text,
        applies_to: is_random,
        read: |draft, node| {
            let align_bytes = values::sector_multiple(node.text()?, "an alignment")?;
            draft.options.align_bytes = Some(align_bytes);
            Ok(NormalValue::Bytes(align_bytes))
        },
    },
    Key {
        name: "permutation",
        about: "Visit each block once in each pass over the span",
        value_type: ValueType::Boolean,
        applies_to: is_random,
        read: |draft, node| {
            let is_permutation = node.boolean()?;
            if is_permutation {
                draft.distributions.push(("permutation", RandomDistribution::Permutation));
            }
            Ok(NormalValue::text(is_permutation))
        },
    },
    Key {
        name: "hot_zones",
        about: "Parts of the span that get more of the I/Os, such as [{ ios = \"80%\", span = \"20%\" }]",
        value_type: ValueType::Any,
        applies_to: is_random,
        read: |draft, node| {
            let zones = values::hot_zones(node)?;
            draft.distributions.push(("hot_zones", zones.clone()));
            Ok(NormalValue::text(zones))
        },
    },
    Key {
        name: "zipf",
        about: "Skew the addresses by Zipf's law, with this exponent, such as 0.9",
        value_type: ValueType::Text,
        applies_to: is_random,
        read: |draft, node| {
            // An exponent of 0 is no skew, which lets a matrix begin with uniform addresses.
            if Decimal::parse(node.text()?).is_some_and(|exponent| exponent.to_f64() == 0.0) {
                return Ok(NormalValue::text(0));
            }
            let exponent = values::positive_below(node, MAX_ZIPF_EXPONENT, "0.9")?;
            draft.distributions.push(("zipf", RandomDistribution::Skewed(Skew::Zipf(exponent))));
            Ok(NormalValue::text(exponent))
        },
    },
    Key {
        name: "pareto",
        about: "Skew the addresses so that this fraction of the blocks, such as 0.2, gets all but that fraction of the I/Os",
        value_type: ValueType::Text,
        applies_to: is_random,
        read: |draft, node| {
            let fraction = values::positive_below(node, 1.0, "0.2")?;
            let skew = Skew::Pareto(fraction);
            draft.distributions.push(("pareto", RandomDistribution::Skewed(skew)));
            Ok(NormalValue::text(fraction))
        },
    },
    Key {
        name: "normal",
        about: "Skew the addresses by a bell curve, whose standard deviation is this percentage of the span",
        value_type: ValueType::Text,
        applies_to: is_random,
        read: |draft, node| {
            let deviation = Share::parse(node.text()?)?;
            if deviation == Share::NONE {
                return Err(Complaint::new("`normal` is zero").help("write it like \"10%\""));
            }
            let skew = Skew::Normal(deviation);
            draft.distributions.push(("normal", RandomDistribution::Skewed(skew)));
            Ok(NormalValue::text(deviation))
        },
    },
    Key {
        name: "sync",
        about: "Make each write durable before it completes, as O_DSYNC does",
        value_type: ValueType::Boolean,
        applies_to: |kind| writes(kind) || kind == StepKind::Replay,
        read: |draft, node| read_flag(&mut draft.options.syncs_writes, node),
    },
    Key {
        name: "flush_every",
        about: "Flush after this many writes",
        value_type: ValueType::Integer,
        applies_to: writes,
        read: |draft, node| {
            let writes = node.integer(0..=MAX_FLUSH_EVERY)?;
            draft.options.flush_every = if writes == 0 { None } else { Some(writes) };
            Ok(NormalValue::Number(writes))
        },
    },
    Key {
        name: "workers",
        about: "How many threads send I/O to the drive",
        value_type: ValueType::Integer,
        applies_to: generates_ios,
        read: |draft, node| {
            draft.options.workers = node.integer(1..=MAX_WORKERS)?;
            Ok(NormalValue::Number(draft.options.workers))
        },
    },
    Key {
        name: "verify",
        about: "Check the data that the step reads",
        value_type: ValueType::Boolean,
        applies_to: |kind| kind.is_workload() && kind.fixed_read_share() != Some(Share::NONE),
        read: |draft, node| read_flag(&mut draft.options.verifies, node),
    },
    Key {
        name: "read_back",
        about: "Each worker reads back and checks its writes whenever it has made this many",
        value_type: ValueType::Integer,
        applies_to: |kind| kind.is_workload() && writes(kind),
        read: |draft, node| {
            let writes = node.integer(0..=MAX_READ_BACK)?;
            draft.options.order.read_back = if writes == 0 { None } else { Some(writes) };
            Ok(NormalValue::Number(writes))
        },
    },
    Key {
        name: "trim_first",
        about: "Trim each block just before writing it",
        value_type: ValueType::Boolean,
        applies_to: |kind| kind.is_workload() && writes(kind),
        read: |draft, node| read_flag(&mut draft.options.order.trims_first, node),
    },
    Key {
        name: "serialize_overlaps",
        about: "Hold an I/O back while one that it overlaps is in flight, unless both are reads",
        value_type: ValueType::Boolean,
        applies_to: StepKind::is_workload,
        read: |draft, node| read_flag(&mut draft.options.order.serializes_overlaps, node),
    },
    Key {
        name: "start_delay",
        about: "How long the step sends nothing at its start, so that a stream can start late",
        value_type: ValueType::Text,
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let delay = units::parse_duration(node.text()?)?;
            draft.options.order.start_delay = if delay.is_zero() { None } else { Some(delay) };
            Ok(NormalValue::text(units::format_duration(delay)))
        },
    },
    Key {
        name: "think_time",
        about: "How long a worker pauses, with an empty queue, after every think_every I/Os",
        value_type: ValueType::Text,
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let time = units::parse_duration(node.text()?)?;
            draft.options.order.think_time = if time.is_zero() { None } else { Some(time) };
            Ok(NormalValue::text(units::format_latency(time)))
        },
    },
    Key {
        name: "think_every",
        about: "How many I/Os a worker sends between two pauses of think_time",
        value_type: ValueType::Integer,
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let ios = node.integer(1..=MAX_THINK_EVERY)?;
            draft.options.order.think_every = Some(ios);
            Ok(NormalValue::Number(ios))
        },
    },
    Key {
        name: "refill_at",
        about: "Let a full queue drain to this depth before filling it again",
        value_type: ValueType::Integer,
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let depth = node.integer(0..=MAX_QUEUE_DEPTH)?;
            draft.options.order.refill_at = Some(depth);
            Ok(NormalValue::Number(depth))
        },
    },
    Key {
        name: "random",
        about: "The percentage of the I/Os that go to a random address. Each of the rest follows the one before it",
        value_type: ValueType::Any,
        applies_to: is_random,
        read: |draft, node| {
            let [reads, writes] = values::random_shares(node)?;
            if [reads, writes] != [Share::ALL; 2] {
                draft.options.order.random_shares = Some([reads, writes]);
            }
            let text =
                if reads == writes { reads.to_string() } else { format!("{reads}+{writes}") };
            Ok(NormalValue::Text(text))
        },
    },
    Key {
        name: "stride",
        about: "The distance from the start of one sequential I/O to the start of the next",
        value_type: ValueType::Text,
        applies_to: is_sequential,
        read: |draft, node| {
            let stride_bytes = values::sector_multiple(node.text()?, "a stride")?;
            draft.options.order.stride_bytes = Some(stride_bytes);
            Ok(NormalValue::Bytes(stride_bytes))
        },
    },
    Key {
        name: "backwards",
        about: "Go from the end of the span to its start",
        value_type: ValueType::Boolean,
        applies_to: is_sequential,
        read: |draft, node| read_flag(&mut draft.options.order.is_backwards, node),
    },
    Key {
        name: "carry_on",
        about: "Start each round where the step ended in the round before",
        value_type: ValueType::Boolean,
        applies_to: is_sequential,
        read: |draft, node| read_flag(&mut draft.options.order.carries_on, node),
    },
    Key {
        name: "write_cache",
        about: "Turn the drive's volatile write cache on or off",
        value_type: ValueType::OneOf(&["on", "off"]),
        applies_to: reads_or_writes,
        read: |draft, node| {
            let words = [("on", true), ("off", false), ("true", true), ("false", false)];
            let is_on = node.choice("setting", &words)?;
            draft.write_cache = Some(is_on);
            Ok(NormalValue::text(if is_on { "on" } else { "off" }))
        },
    },
    Key {
        name: "meter",
        about: "The name of a power meter in the agent's agent.toml",
        value_type: ValueType::Text,
        applies_to: |kind| reads_or_writes(kind) || kind == StepKind::Idle,
        read: |draft, node| {
            let name = values::program_name(node)?;
            draft.meter = Some(name.clone());
            Ok(NormalValue::Text(name))
        },
    },
    Key {
        name: "hook",
        about: "The name of a hook in the agent's agent.toml",
        value_type: ValueType::Text,
        applies_to: |kind| kind == StepKind::Hook,
        read: |draft, node| {
            let name = values::program_name(node)?;
            draft.hook = Some(name.clone());
            Ok(NormalValue::Text(name))
        },
    },
    Key {
        name: "method",
        about: "Which erase command a purge uses",
        value_type: ValueType::OneOf(&["format", "sanitize", "secure-erase"]),
        applies_to: |kind| kind == StepKind::Purge,
        read: |draft, node| {
            let method = node.choice("method", &EraseMethod::NAMES)?;
            draft.method = Some(method);
            Ok(NormalValue::text(method.name()))
        },
    },
    Key {
        name: "timeout",
        about: "How long an erase may take",
        value_type: ValueType::Text,
        applies_to: |kind| kind == StepKind::Purge,
        read: |draft, node| {
            let timeout = units::parse_duration(node.text()?)?;
            if timeout.is_zero() {
                return Err(Complaint::new("`timeout` is zero")
                    .help("leave it out to go by the drive's own estimate"));
            }
            draft.timeout = Some(timeout);
            Ok(NormalValue::text(units::format_duration(timeout)))
        },
    },
    Key {
        name: "rounds",
        about: "The maximum number of rounds",
        value_type: ValueType::Integer,
        applies_to: |kind| kind == StepKind::Rounds,
        read: |draft, node| {
            let rounds = node.integer(1..=MAX_ROUNDS)?;
            draft.rounds = Some(rounds);
            Ok(NormalValue::Number(rounds))
        },
    },
    Key {
        name: "max_range",
        about: "How far apart a steady figure's last five rounds may be, as a percentage of their mean",
        value_type: ValueType::Text,
        applies_to: |kind| kind == StepKind::Rounds,
        read: |draft, node| read_share(&mut draft.steady_limits.max_range, node),
    },
    Key {
        name: "max_drift",
        about: "How far a steady figure's trend may rise or fall in five rounds, as a percentage of their mean",
        value_type: ValueType::Text,
        applies_to: |kind| kind == StepKind::Rounds,
        read: |draft, node| read_share(&mut draft.steady_limits.max_drift, node),
    },
    Key {
        name: "trace",
        about: "The name of a built-in trace, or a path relative to the plan's folder",
        value_type: ValueType::Text,
        applies_to: |kind| kind == StepKind::Replay,
        read: read_trace,
    },
    Key {
        name: "trace_format",
        about: "The format of the trace's file, if it cannot be detected",
        value_type: ValueType::Text,
        applies_to: |kind| kind == StepKind::Replay,
        read: |draft, node| {
            let format = TraceFormat::parse(node.text()?)?;
            draft.trace_options.format = Some(format);
            Ok(NormalValue::text(format.name()))
        },
    },
    Key {
        name: "address_unit",
        about: "What the trace's offsets count: \"bytes\", \"sectors\", or blocks of a given size",
        value_type: ValueType::Text,
        applies_to: |kind| kind == StepKind::Replay,
        read: |draft, node| {
            let unit = AddressUnit::parse(node.text()?)?;
            draft.trace_options.address_unit = Some(unit);
            Ok(NormalValue::text(unit))
        },
    },
    Key {
        name: "time_unit",
        about: "The unit of the trace's times",
        value_type: ValueType::OneOf(&["ns", "100ns", "us", "ms", "s"]),
        applies_to: |kind| kind == StepKind::Replay,
        read: |draft, node| {
            let unit = TimeUnit::parse(node.text()?)?;
            draft.trace_options.time_unit = Some(unit);
            Ok(NormalValue::text(unit.symbol()))
        },
    },
    Key {
        name: "timing",
        about: "When a trace's requests are sent",
        value_type: ValueType::OneOf(&["recorded", "no-idle"]),
        applies_to: |kind| kind == StepKind::Replay,
        read: |draft, node| {
            let words = [("recorded", ReplayTiming::Recorded), ("no-idle", ReplayTiming::NoIdle)];
            draft.timing = node.choice("timing", &words)?;
            Ok(NormalValue::text(node.text()?.to_lowercase()))
        },
    },
    Key {
        name: "fit",
        about: "What to do with a trace's addresses that lie beyond the span",
        value_type: ValueType::OneOf(&["wrap", "scale", "error"]),
        applies_to: |kind| kind == StepKind::Replay,
        read: |draft, node| {
            let words =
                [("wrap", TraceFit::Wrap), ("scale", TraceFit::Scale), ("error", TraceFit::Error)];
            draft.fit = node.choice("fit", &words)?;
            Ok(NormalValue::text(node.text()?.to_lowercase()))
        },
    },
    Key {
        name: "fallback",
        about: "Weaker purges to allow if the drive cannot be erased: \"discard\" and \"overwrite\"",
        value_type: ValueType::Any,
        applies_to: |kind| kind == StepKind::Purge,
        read: read_fallback,
    },
    Key {
        name: "if_unsupported",
        about: "Whether to skip the step or refuse the run, if the drive has no TRIM or cannot switch its write cache",
        value_type: ValueType::OneOf(&["skip", "refuse"]),
        applies_to: has_addresses,
        read: |draft, node| {
            draft.skip_if_unsupported =
                node.choice("choice", &[("skip", true), ("refuse", false)])?;
            Ok(NormalValue::text(node.text()?.to_lowercase()))
        },
    },
];

impl Key {
    /// Finds the step key of this name. If there is none, the complaint suggests a step key or one
    /// of the `other_keys` that the same table may have.
    pub(crate) fn find(
        name: &str,
        other_keys: &[&'static str],
    ) -> Result<&'static Self, Complaint> {
        if let Some(key) = STEP_KEYS.iter().find(|key| key.name == name) {
            return Ok(key);
        }
        let known = STEP_KEYS.iter().map(|key| key.name).chain(other_keys.iter().copied());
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
        for key in STEP_KEYS {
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
    let known: Vec<_> = STEP_KEYS.iter().map(|key| key.name).collect();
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

/// Whether this is a sequential or random step (`is_workload`), a fill, a verify or a replay.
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
    kind.access() == Some(Access::Random)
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

fn read_block_sizes(field: &mut Option<BlockSizes>, node: &Node) -> Result<NormalValue, Complaint> {
    let (sizes, normal) = values::block_sizes(node)?;
    *field = Some(sizes);
    Ok(normal)
}

fn read_rate(field: &mut Option<Rate>, node: &Node) -> Result<NormalValue, Complaint> {
    let rate = Rate::parse(node.text()?)?;
    *field = Some(rate);
    Ok(NormalValue::text(rate))
}

fn read_trace(draft: &mut Draft, node: &Node) -> Result<NormalValue, Complaint> {
    let given = node.text()?;
    let built_in = SYNTHETIC_TRACES.into_iter().find(|name| name.eq_ignore_ascii_case(given));
    let name = built_in.unwrap_or(given);
    draft.trace = Some(TraceRef { name: name.to_owned(), ..TraceRef::default() });
    Ok(NormalValue::text(name))
}

fn read_fallback(draft: &mut Draft, node: &Node) -> Result<NormalValue, Complaint> {
    let words = [("discard", PurgeFallback::Discard), ("overwrite", PurgeFallback::Overwrite)];
    let mut names = Vec::new();
    for item in node.items() {
        let fallback = item.choice("fallback", &words)?;
        draft.fallback.push(fallback);
        names.push(name_of(&words, fallback));
    }
    Ok(NormalValue::Text(format!("[{}]", names.join(", "))))
}
