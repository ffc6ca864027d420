//! The keys that say what a step does, how much of it, and at what size and depth.

use ssdrig_model::plan::{BlockSizes, StepKind};
use ssdrig_model::text::Complaint;
use ssdrig_model::units::{self, Amount, Share};

use super::{
    Key, MAX_QUEUE_DEPTH, ValueType, generates_ios, is_mixed, read_share, reads_or_writes, writes,
};
use crate::document::Node;
use crate::values::{self, NormalValue};

const MAX_WORKERS: u32 = 64;

pub(super) static KEYS: &[Key] = &[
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
        value_type: ValueType::Integer { min: 1 },
        applies_to: reads_or_writes,
        read: |draft, node| {
            let queue_depth = node.integer(1..=MAX_QUEUE_DEPTH)?;
            draft.queue_depth = Some(queue_depth);
            Ok(NormalValue::Number(queue_depth))
        },
    },
    Key {
        name: "workers",
        about: "How many threads send I/O to the drive",
        value_type: ValueType::Integer { min: 1 },
        applies_to: generates_ios,
        read: |draft, node| {
            draft.options.workers = node.integer(1..=MAX_WORKERS)?;
            Ok(NormalValue::Number(draft.options.workers))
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
];

fn read_block_sizes(field: &mut Option<BlockSizes>, node: &Node) -> Result<NormalValue, Complaint> {
    let (sizes, normal) = values::block_sizes(node)?;
    *field = Some(sizes);
    Ok(normal)
}
