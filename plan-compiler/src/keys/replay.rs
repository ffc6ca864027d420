//! The keys that say which trace a `replay` step reads, and how it is replayed.

use ssdrig_model::plan::{ReplayTiming, SYNTHETIC_TRACES, StepKind, TraceFit, TraceRef};
use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::{AddressUnit, TimeUnit, TraceFormat};

use super::{Key, ValueType};
use crate::document::Node;
use crate::draft::Draft;
use crate::values::NormalValue;

pub(super) static KEYS: &[Key] = &[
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
        about: "What the trace's offsets count, and its lengths if they have the same unit: \"bytes\", \"sectors\", or blocks of a given size",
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
];

fn read_trace(draft: &mut Draft, node: &Node) -> Result<NormalValue, Complaint> {
    let given = node.text()?;
    let built_in = SYNTHETIC_TRACES.into_iter().find(|name| name.eq_ignore_ascii_case(given));
    let name = built_in.unwrap_or(given);
    draft.trace = Some(TraceRef { name: name.to_owned(), ..TraceRef::default() });
    Ok(NormalValue::text(name))
}
