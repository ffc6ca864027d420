//! Parses the values of options as fio does. The `parse_` functions expect text in lower case.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ssdrig_model::text::Complaint;
use ssdrig_model::units;

/// The value of fio's `kb_base` option, which says what the units of a size mean.
#[derive(Debug, Clone, Copy, Default)]
pub(super) enum KbBase {
    /// With `kb_base=1024`, `k` and `kb` are 1024 bytes, and `kib` is 1000. That is the reverse of
    /// the standard meanings, but it is what fio does.
    #[default]
    Binary,
    /// With `kb_base=1000`, `k` and `kb` are 1000 bytes, and `kib` is 1024.
    Decimal,
}

/// The value of an option such as `size` or `offset`, which may be given as a percentage.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum SizeOrPercent {
    Bytes(u64),
    Percent(u64),
}

/// One block size of a job, and its share of the I/Os relative to the job's other sizes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct WeightedSize {
    pub bytes: u64,
    pub weight: u64,
}

/// The two parts of a value such as `4k,64k`. A part is `None` if it is empty.
pub(super) struct ReadAndWriteText<'a> {
    pub read: Option<&'a str>,
    pub write: Option<&'a str>,
}

impl SizeOrPercent {
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Bytes(0) | Self::Percent(0))
    }

    pub fn times(self, factor: u64) -> Self {
        match self {
            Self::Bytes(bytes) => Self::Bytes(bytes.saturating_mul(factor)),
            Self::Percent(percent) => Self::Percent(percent.saturating_mul(factor)),
        }
    }

    /// Returns the sum, or `None` if one value is a size and the other is a percentage.
    pub fn plus(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Bytes(left), Self::Bytes(right)) => {
                Some(Self::Bytes(left.saturating_add(right)))
            }
            (Self::Percent(left), Self::Percent(right)) => Some(Self::Percent(left + right)),
            _ => None,
        }
    }
}

/// Formats the value as a plan writes it, such as `1GiB` or `10%`.
impl fmt::Display for SizeOrPercent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) => f.write_str(&units::format_size(bytes)),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// Splits `text` into a number and its unit. The number is decimal, or hexadecimal after `0x`.
fn split_number(text: &str) -> Result<(u64, &str), Complaint> {
    let (radix, unprefixed) = match text.strip_prefix("0x") {
        Some(rest) => (16, rest),
        None => (10, text),
    };
    let unit = unprefixed.trim_start_matches(|character: char| character.is_digit(radix));
    let digits = &unprefixed[..unprefixed.len() - unit.len()];
    if let Ok(number) = u64::from_str_radix(digits, radix)
        && unit.chars().all(char::is_alphabetic)
    {
        return Ok((number, unit));
    }

    let help = if text.contains(['$', '(']) {
        "ssdrig does not evaluate fio's variables or arithmetic, so write the value itself"
    } else {
        "write a whole number"
    };
    Err(Complaint::new(format!("`{text}` is not a number")).help(help))
}

pub(super) fn parse_kb_base(text: &str) -> Result<KbBase, Complaint> {
    parse_choice(text, &[("1024", KbBase::Binary), ("1000", KbBase::Decimal)])
}

/// Parses a size such as `4k` or `1gib`, and returns it in bytes.
pub(super) fn parse_size(text: &str, kb_base: KbBase) -> Result<u64, Complaint> {
    let (number, unit) = split_number(text)?;
    let Some(unit_bytes) = bytes_per_unit(unit, kb_base) else {
        return Err(Complaint::new(format!("`{text}` is not a size")));
    };
    number.checked_mul(unit_bytes).ok_or_else(|| Complaint::new(format!("`{text}` is too large")))
}

/// Returns the number of bytes in a unit of size, or `None` if fio has no such unit.
fn bytes_per_unit(unit: &str, kb_base: KbBase) -> Option<u64> {
    if matches!(unit, "" | "b") {
        return Some(1);
    }

    let (prefix, suffix) = unit.split_at_checked(1)?;
    let power = match prefix {
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        "p" => 5,
        _ => return None,
    };
    let base: u64 = match (suffix, kb_base) {
        ("" | "b", KbBase::Binary) | ("i" | "ib", KbBase::Decimal) => 1024,
        ("" | "b", KbBase::Decimal) | ("i" | "ib", KbBase::Binary) => 1000,
        _ => return None,
    };
    Some(base.pow(power))
}

pub(super) fn parse_size_or_percent(
    text: &str,
    kb_base: KbBase,
) -> Result<SizeOrPercent, Complaint> {
    if text.ends_with('%') {
        parse_percent(text).map(SizeOrPercent::Percent)
    } else {
        parse_size(text, kb_base).map(SizeOrPercent::Bytes)
    }
}

/// Parses a time such as `500ms`. A time with no unit is in seconds.
pub(super) fn parse_time(text: &str) -> Result<Duration, Complaint> {
    let (number, unit) = split_number(text)?;
    let unit_us = match unit {
        "d" => 86_400_000_000,
        "h" => 3_600_000_000,
        "m" | "min" => 60_000_000,
        "" | "s" | "sec" => 1_000_000,
        "ms" | "msec" => 1000,
        "us" | "usec" => 1,
        _ => return Err(Complaint::new(format!("`{text}` is not a time"))),
    };
    Ok(Duration::from_micros(number.saturating_mul(unit_us)))
}

/// Parses a whole number. The number may have the unit of a size, so `1k` is 1024.
pub(super) fn parse_count(text: &str) -> Result<u64, Complaint> {
    parse_size(text, KbBase::Binary)
}

/// Parses a whole number from 1 to `max`.
pub(super) fn parse_count_up_to(text: &str, max: u64) -> Result<u64, Complaint> {
    let count = parse_count(text)?;
    if !(1..=max).contains(&count) {
        return Err(Complaint::new(format!("a plan allows 1 to {max}, not {count}")));
    }
    Ok(count)
}

/// Parses a whole percentage from 0 to 100, with or without its `%`.
pub(super) fn parse_percent(text: &str) -> Result<u64, Complaint> {
    match text.trim_end_matches('%').parse() {
        Ok(percent @ 0..=100) => Ok(percent),
        _ => Err(Complaint::new(format!("`{text}` is not a percentage"))),
    }
}

/// Looks `word` up in a list of the words that an option accepts, and returns its meaning.
pub(super) fn parse_choice<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, Complaint> {
    if let Some((_, meaning)) = choices.iter().find(|(name, _)| *name == word) {
        return Ok(*meaning);
    }
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    Err(no_equivalent(word).help(format!("use one of: {}", names.join(", "))))
}

/// Returns the complaint about a value that has no equivalent in a plan.
pub(super) fn no_equivalent(value: &str) -> Complaint {
    Complaint::new(format!("`{value}` has no equivalent in a plan"))
}

/// Splits a value of the form `READ,WRITE`. A value with no comma applies to both directions.
pub(super) fn split_directions(text: &str) -> ReadAndWriteText<'_> {
    let mut parts = text.split(',').map(str::trim);
    let read = parts.next();
    let write = parts.next().or(read);
    ReadAndWriteText {
        read: read.filter(|part| !part.is_empty()),
        write: write.filter(|part| !part.is_empty()),
    }
}

/// Returns the value of an option that is set a second time. If `new_text` leaves one direction
/// empty, as `bs=,64k` does, that direction keeps its value from `earlier_text`.
pub(super) fn merge_directions(new_text: &str, earlier_text: &str) -> String {
    let new = split_directions(new_text);
    let earlier = split_directions(earlier_text);
    let sets_one_direction = new.read.is_some() != new.write.is_some();
    if sets_one_direction
        && let Some(read) = new.read.or(earlier.read)
        && let Some(write) = new.write.or(earlier.write)
    {
        return format!("{read},{write}");
    }
    new_text.to_owned()
}

/// Parses `bsrange`, which is `SIZE-SIZE`, and returns the block size in bytes. A plan has no
/// ranges of block sizes, so the two sizes must be equal.
pub(super) fn parse_bsrange(text: &str, kb_base: KbBase) -> Result<u64, Complaint> {
    let (min_text, max_text) = text.split_once(['-', ':']).unwrap_or((text, text));
    let min_bytes = parse_size(min_text, kb_base)?;
    let max_bytes = parse_size(max_text, kb_base)?;
    if min_bytes != max_bytes {
        return Err(Complaint::new("a plan cannot have a range of block sizes")
            .help("list the sizes with bssplit"));
    }
    Ok(min_bytes)
}

/// Parses `bssplit`, which is `SIZE/PERCENT:SIZE/PERCENT:...`, and returns the sizes from the
/// smallest up. The entries that have no percentage share equally whatever is left of 100%.
pub(super) fn parse_bssplit(text: &str, kb_base: KbBase) -> Result<Vec<WeightedSize>, Complaint> {
    let mut entries = Vec::new();
    let mut total_percent = 0;
    let mut blank_count = 0;
    for entry in text.split(':') {
        let (size_text, percent_text) = entry.split_once('/').unwrap_or((entry, ""));
        let bytes = parse_size(size_text, kb_base)?;
        if percent_text.is_empty() {
            blank_count += 1;
            entries.push((bytes, None));
        } else {
            let percent = parse_percent(percent_text)?;
            total_percent += percent;
            entries.push((bytes, Some(percent)));
        }
    }

    // A lone size gets all the I/Os, so its percentage need not be 100.
    let falls_short = total_percent < 100 && blank_count == 0 && entries.len() > 1;
    if total_percent > 100 || falls_short {
        return Err(Complaint::new(format!("the percentages add up to {total_percent}, not 100")));
    }

    let mut weight_by_size = BTreeMap::new();
    for (bytes, percent) in entries {
        let weight = percent.unwrap_or_else(|| (100 - total_percent) / blank_count);
        if weight > 0 {
            *weight_by_size.entry(bytes).or_default() += weight;
        }
    }
    Ok(weight_by_size.into_iter().map(|(bytes, weight)| WeightedSize { bytes, weight }).collect())
}
