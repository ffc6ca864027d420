//! The keys that say when a `rounds` step ends.

use ssdrig_model::plan::StepKind;

use super::{Key, ValueType, read_share};
use crate::values::NormalValue;

const MAX_ROUNDS: u32 = 5000;

pub(super) static KEYS: &[Key] = &[
    Key {
        name: "rounds",
        about: "The maximum number of rounds",
        value_type: ValueType::Integer { min: 1 },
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
];
