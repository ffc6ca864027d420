//! The keys that say what data a step writes, when that data is durable, and how it is checked.

use ssdrig_model::plan::StepKind;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::{self, Share};

use super::{Key, ValueType, read_flag, takes_data, writes};
use crate::values::{self, NormalValue};

const MAX_FLUSH_EVERY: u32 = 1_000_000;
const MAX_READ_BACK: u32 = 1_000_000;

pub(super) static KEYS: &[Key] = &[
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
        name: "sync",
        about: "Make each write durable before it completes, as O_DSYNC does",
        value_type: ValueType::Boolean,
        applies_to: |kind| writes(kind) || kind == StepKind::Replay,
        read: |draft, node| read_flag(&mut draft.options.syncs_writes, node),
    },
    Key {
        name: "flush_every",
        about: "Flush after this many writes",
        value_type: ValueType::Integer { min: 0 },
        applies_to: writes,
        read: |draft, node| {
            let writes = node.integer(0..=MAX_FLUSH_EVERY)?;
            draft.options.flush_every = if writes == 0 { None } else { Some(writes) };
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
        name: "cut_power_after",
        about: "End the step after this long by cutting the drive's power, with I/O in flight",
        value_type: ValueType::Text,
        applies_to: writes,
        read: |draft, node| {
            let after = units::parse_duration(node.text()?)?;
            if after.is_zero() {
                return Err(Complaint::new("`cut_power_after` is zero")
                    .help("give the step time to write first, as in \"20s\""));
            }
            draft.cut_power_after = Some(after);
            Ok(NormalValue::text(units::format_duration(after)))
        },
    },
    Key {
        name: "power_hook",
        about: "The hook in the agent's agent.toml that cycles the drive's power, for cut_power_after",
        value_type: ValueType::Text,
        applies_to: writes,
        read: |draft, node| {
            let name = values::program_name(node)?;
            draft.power_hook = Some(name.clone());
            Ok(NormalValue::Text(name))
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
        value_type: ValueType::Integer { min: 0 },
        applies_to: |kind| kind.is_workload() && writes(kind),
        read: |draft, node| {
            let writes = node.integer(0..=MAX_READ_BACK)?;
            draft.options.order.read_back = if writes == 0 { None } else { Some(writes) };
            Ok(NormalValue::Number(writes))
        },
    },
];
