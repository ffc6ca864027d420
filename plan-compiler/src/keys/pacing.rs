//! The keys that hold a step back from sending I/O as fast as the drive takes it.

use ssdrig_model::plan::StepKind;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::{self, Rate};

use super::{Key, MAX_QUEUE_DEPTH, ValueType, generates_ios, is_mixed, read_flag};
use crate::document::Node;
use crate::values::{self, NormalValue};

const MAX_THINK_EVERY: u32 = 1_000_000_000;

pub(super) static KEYS: &[Key] = &[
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
        name: "arrivals",
        about: "Under a rate, whether the I/Os are due at even intervals, or at random as from many independent clients",
        value_type: ValueType::OneOf(&["even", "poisson"]),
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let words = [("even", false), ("poisson", true)];
            draft.options.has_poisson_arrivals = node.choice("arrivals", &words)?;
            Ok(NormalValue::text(node.text()?.to_lowercase()))
        },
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
        value_type: ValueType::Integer { min: 1 },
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
        value_type: ValueType::Integer { min: 0 },
        applies_to: StepKind::is_workload,
        read: |draft, node| {
            let depth = node.integer(0..=MAX_QUEUE_DEPTH)?;
            draft.options.order.refill_at = Some(depth);
            Ok(NormalValue::Number(depth))
        },
    },
    Key {
        name: "serialize_overlaps",
        about: "Hold an I/O back while one that it overlaps is in flight, unless both are reads",
        value_type: ValueType::Boolean,
        applies_to: StepKind::is_workload,
        read: |draft, node| read_flag(&mut draft.options.order.serializes_overlaps, node),
    },
];

fn read_rate(field: &mut Option<Rate>, node: &Node) -> Result<NormalValue, Complaint> {
    let rate = Rate::parse(node.text()?)?;
    *field = Some(rate);
    Ok(NormalValue::text(rate))
}
