//! Readers for the values of step keys that take more than a line or two to check.

use std::time::Duration;

use ssdrig_model::plan::{BlockSizes, HotZone, RandomDistribution, WriteData};
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_model::units::{self, Decimal, MIB, Share};

use crate::document::{Node, Table, Value};

const MAX_BLOCK_BYTES: u64 = 64 * MIB;
const MAX_SIZES_IN_MIX: usize = 64;
const MAX_SIZES_IN_RANGE: u32 = 16_384;
const MAX_WEIGHT: u32 = 1_000_000;
const MAX_ZONES: usize = 64;
const ZONES_HELP: &str = "write it like [{ ios = \"80%\", span = \"20%\" }]";

/// Data cannot compress further than this. ssdrig stamps every 512-byte sector with 16 bytes that
/// make it unique, and those bytes alone are over 3% of the sector.
const MIN_COMPRESSED_SHARE: Share = Share::percent(4);

/// A value in its normal form, which is the same however the plan spelt it. Matrix points are
/// compared, shown and stored in this form.
pub(crate) enum NormalValue {
    Text(String),
    Number(u32),
    Bytes(u32),
}

impl NormalValue {
    pub fn text(value: impl ToString) -> Self {
        Self::Text(value.to_string())
    }
}

/// Reads a size that is a whole number of sectors. `what` names the size in the message.
pub(crate) fn sector_multiple(text: &str, what: &str) -> Result<u32, Complaint> {
    match units::parse_block_size(text)? {
        bytes @ 512..=MAX_BLOCK_BYTES if bytes.is_multiple_of(512) => Ok(bytes as u32),
        _ => Err(Complaint::new(format!("`{text}` cannot be {what}"))
            .help("use a multiple of 512 bytes, up to 64MiB, such as \"4KiB\"")),
    }
}

/// Reads a block size, a range such as `4KiB..128KiB`, or a table of sizes with their weights.
pub(crate) fn block_sizes(node: &Node) -> Result<(BlockSizes, NormalValue), Complaint> {
    if let Value::Table(table) = &node.value {
        let mix = block_size_mix(table)?;
        let normal = BlockSizes::Mix(mix.clone()).to_string().replace(' ', "+");
        let sizes = match mix[..] {
            [(bytes, _)] => BlockSizes::One(bytes),
            _ => BlockSizes::Mix(mix),
        };
        return Ok((sizes, NormalValue::Text(normal)));
    }

    let text = node.text()?;
    // fio writes a range with a hyphen.
    let (first, last) = match text.split_once("..").or(text.split_once('-')) {
        Some((first, last)) if !first.is_empty() => (first, last),
        _ => (text, text),
    };
    let smallest = sector_multiple(first, "a block size")?;
    let largest = sector_multiple(last, "a block size")?;
    if smallest == largest {
        return Ok((BlockSizes::One(smallest), NormalValue::Bytes(smallest)));
    }
    if !largest.is_multiple_of(smallest) || largest / smallest > MAX_SIZES_IN_RANGE {
        return Err(Complaint::new(format!("`{text}` cannot be a range of block sizes")).help(format!(
            "make the second size a multiple of the first, and at most {MAX_SIZES_IN_RANGE} times \
             as large, as in \"4KiB..128KiB\""
        )));
    }
    let sizes = BlockSizes::Range { smallest, largest };
    let normal = NormalValue::text(&sizes);
    Ok((sizes, normal))
}

/// Reads a table of block sizes and their weights, like fio's `bssplit`. Returns each size in bytes
/// with its weight, smallest size first.
fn block_size_mix(table: &Table) -> Result<Vec<(u32, u32)>, Complaint> {
    let mut mix = Vec::new();
    for field in &table.fields {
        let bytes = sector_multiple(&field.key, "a block size")?;
        let weight = field.node.integer(1..=MAX_WEIGHT)?;
        mix.push((bytes, weight));
    }
    mix.sort_unstable();
    let has_a_size_twice = mix.array_windows().any(|[(a, _), (b, _)]| a == b);
    if mix.is_empty() || mix.len() > MAX_SIZES_IN_MIX || has_a_size_twice {
        return Err(Complaint::new(format!("a mix has 1 to {MAX_SIZES_IN_MIX} sizes, each once"))
            .help("write it like { 4KiB = 70, 64KiB = 30 }"));
    }
    Ok(mix)
}

/// Reads the name of a hook or a power meter. Both are external programs that an agent's
/// configuration defines.
pub(crate) fn program_name(node: &Node) -> Result<String, Complaint> {
    let name = node.text()?.to_lowercase();
    check_name(&name)?;
    Ok(name)
}

/// Reads the `data` key, which says what a step writes: a word such as "zeros", the share that is
/// left after compression, or bytes to repeat.
pub(crate) fn data(node: &Node) -> Result<WriteData, Complaint> {
    if let Some(digits) = node.text()?.to_lowercase().strip_prefix("0x") {
        return WriteData::from_hex(digits);
    }
    if node.text()?.ends_with('%') {
        let share = Share::parse(node.text()?)?;
        if share < MIN_COMPRESSED_SHARE {
            return Err(Complaint::new(format!("distinct blocks cannot compress to {share}"))
                .help(format!("use {MIN_COMPRESSED_SHARE} or more, or \"zeros\"")));
        }
        return Ok(WriteData::Distinct(share));
    }
    let words = [
        ("incompressible", WriteData::INCOMPRESSIBLE.entropy()),
        ("compressible", WriteData::COMPRESSIBLE.entropy()),
        ("zeros", Share::NONE),
    ];
    match node.choice("data", &words)? {
        Share::NONE => Ok(WriteData::Zeros),
        share => Ok(WriteData::Distinct(share)),
    }
}

/// Reads the `random` key, and returns its shares for the reads and for the other I/Os.
pub(crate) fn random_shares(node: &Node) -> Result<[Share; 2], Complaint> {
    let Value::Table(table) = &node.value else { return Ok([Share::parse(node.text()?)?; 2]) };
    match (table.get("reads"), table.get("writes"), table.fields.len()) {
        (Some(reads), Some(writes), 2) => {
            Ok([Share::parse(reads.node.text()?)?, Share::parse(writes.node.text()?)?])
        }
        _ => Err(Complaint::new("`random` is one percentage, or one for each direction")
            .help("write it like \"25%\", or { reads = \"100%\", writes = \"0%\" }")),
    }
}

/// Reads a number that is above 0 and below `limit`. `example` is a usual value.
pub(crate) fn positive_below(node: &Node, limit: f64, example: &str) -> Result<Decimal, Complaint> {
    let text = node.text()?;
    match Decimal::parse(text) {
        Some(number) if number.to_f64() > 0.0 && number.to_f64() < limit => Ok(number),
        _ => Err(Complaint::new(format!("`{text}` is not a number above 0 and below {limit}"))
            .help(format!("write it like {example}"))),
    }
}

/// Reads the latency of a `latency_target`.
pub(crate) fn latency(node: &Node) -> Result<Duration, Complaint> {
    let text = node.text()?;
    match units::parse_duration(text) {
        Ok(latency) if !latency.is_zero() => Ok(latency),
        _ => Err(Complaint::new(format!("`{text}` is not a latency"))
            .help("write it like \"1ms\" or \"250us\"")),
    }
}

/// Reads a percentile, which may be written as `99.9`, `"99.9%"` or `"p99.9"`.
pub(crate) fn percentile(node: &Node) -> Result<Share, Complaint> {
    let text = node.text()?;
    let number = text.trim().trim_start_matches(['p', 'P']).trim_end_matches('%');
    match Share::parse(&format!("{number}%")) {
        // A number such as 0.99 was surely meant as a fraction.
        Ok(percentile) if percentile > Share::percent(1) => Ok(percentile),
        _ => Err(Complaint::new(format!("`{text}` is not a percentile above 1 and up to 100"))
            .help("write it like 99 or 99.9")),
    }
}

/// Reads an amount of writing, as a multiple of the drive's capacity.
pub(crate) fn drive_writes(node: &Node) -> Result<f64, Complaint> {
    let text = node.text()?;
    match text.parse::<f64>() {
        Ok(count) if count.is_finite() && count >= 0.0 => Ok(count),
        _ => Err(Complaint::new(format!("`{text}` is not a number of drive writes"))
            .help("write it like 1 or 0.5")),
    }
}

/// Reads a list of hot zones, like fio's `random_distribution=zoned`.
pub(crate) fn hot_zones(node: &Node) -> Result<RandomDistribution, Complaint> {
    let mistake = |cause: String| Err(Complaint::new(cause).help(ZONES_HELP));
    let zones = node.items().iter().map(zone).collect::<Result<Vec<_>, _>>()?;
    if zones.is_empty() || zones.len() > MAX_ZONES {
        return mistake(format!("a step has 1 to {MAX_ZONES} zones"));
    }
    if zones.iter().any(|zone| zone.span == Share::NONE) {
        return mistake("a zone's span is zero".to_owned());
    }

    let mut total_ios = Share::NONE;
    let mut total_span = Share::NONE;
    for zone in &zones {
        let (Some(ios), Some(span)) = (total_ios.plus(zone.ios), total_span.plus(zone.span)) else {
            return mistake("the zones add up to over 100%".to_owned());
        };
        total_ios = ios;
        total_span = span;
    }
    // The I/Os that no zone takes go to the rest of the span, so the zones must leave some of the
    // span for those I/Os.
    if total_span == Share::ALL && total_ios != Share::ALL {
        return mistake(format!(
            "the zones take all of the span, but only {total_ios} of the I/Os"
        ));
    }
    Ok(RandomDistribution::Zones(zones))
}

fn zone(node: &Node) -> Result<HotZone, Complaint> {
    if let Value::Table(table) = &node.value
        && table.fields.len() == 2
        && let Some(ios) = table.get("ios")
        && let Some(span) = table.get("span")
    {
        return Ok(HotZone {
            ios: Share::parse(ios.node.text()?)?,
            span: Share::parse(span.node.text()?)?,
        });
    }
    Err(Complaint::new("a zone has just the keys `ios` and `span`").help(ZONES_HELP))
}
