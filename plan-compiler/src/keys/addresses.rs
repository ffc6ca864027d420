//! The keys that choose the addresses of a step's I/Os.

use ssdrig_model::plan::{RandomDistribution, Skew, StepKind};
use ssdrig_model::text::Complaint;
use ssdrig_model::units::{self, Decimal, Extent, Share};

use super::{Key, ValueType, has_addresses, is_random, is_sequential, read_flag};
use crate::values::{self, NormalValue};

const MAX_RANDOM_EVERY: u32 = 1_000_000_000;
const MAX_ZIPF_EXPONENT: f64 = 100.0;

pub(super) static KEYS: &[Key] = &[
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
        name: "spare",
        about: "How much more flash the drive has than its capacity, such as \"15%\"",
        value_type: ValueType::Text,
        applies_to: |kind| kind == StepKind::Precondition,
        read: |draft, node| {
            let spare = Share::parse(node.text()?)?;
            draft.spare = Some(spare);
            Ok(NormalValue::text(spare))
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
        name: "random_every",
        about: "Only one I/O in this many goes to a random address. Each of the rest follows the one before it",
        value_type: ValueType::Integer { min: 1 },
        applies_to: is_random,
        read: |draft, node| {
            let ios = node.integer(1..=MAX_RANDOM_EVERY)?;
            draft.options.order.random_every = if ios == 1 { None } else { Some(ios) };
            Ok(NormalValue::Number(ios))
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
];
