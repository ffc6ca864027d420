//! The keys for whatever a step does besides I/O: cache settings, meters, hooks, purges and
//! self-tests.

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::plan::{PurgeFallback, StepKind};
use ssdrig_model::self_test::SelfTestLength;
use ssdrig_model::text::{Complaint, name_of};
use ssdrig_model::units;

use super::{Key, ValueType, has_addresses, reads_or_writes};
use crate::document::Node;
use crate::draft::Draft;
use crate::values::{self, NormalValue};

pub(super) static KEYS: &[Key] = &[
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
        name: "length",
        about: "Which of the drive's self-tests to run",
        value_type: ValueType::OneOf(&["short", "extended"]),
        applies_to: |kind| kind == StepKind::SelfTest,
        read: |draft, node| {
            draft.self_test_length = node.choice("length", &SelfTestLength::NAMES)?;
            Ok(NormalValue::text(draft.self_test_length.name()))
        },
    },
    Key {
        name: "timeout",
        about: "How long an erase or a self-test may take",
        value_type: ValueType::Text,
        applies_to: |kind| matches!(kind, StepKind::Purge | StepKind::SelfTest),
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
        name: "fallback",
        about: "Weaker purges to allow if the drive cannot be erased: \"discard\" and \"overwrite\"",
        value_type: ValueType::Any,
        applies_to: |kind| kind == StepKind::Purge,
        read: read_fallback,
    },
    Key {
        name: "if_unsupported",
        about: "Whether to skip the step or refuse the run, if the drive has no TRIM or self-test, or cannot switch its write cache",
        value_type: ValueType::OneOf(&["skip", "refuse"]),
        applies_to: |kind| has_addresses(kind) || kind == StepKind::SelfTest,
        read: |draft, node| {
            draft.skip_if_unsupported =
                node.choice("choice", &[("skip", true), ("refuse", false)])?;
            Ok(NormalValue::text(node.text()?.to_lowercase()))
        },
    },
];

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
