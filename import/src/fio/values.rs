//! Parses the values of options as fio does. The `parse_` functions expect text in lower case.

use std::fmt;
use std::time::Duration;

use ssdrig_model::text::Complaint;
use ssdrig_model::units;

use super::arithmetic;

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MICROSECOND: Duration = Duration::from_micros(1);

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

impl SizeOrPercent {
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Bytes(0) | Self::Percent(0))
    }

    pub fn bytes(self) -> Option<u64> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// Turns a percentage into bytes, if the `whole` that it is a share of is known in bytes.
    pub fn of(self, whole: Option<Self>) -> Self {
        match (self, whole) {
            (Self::Percent(percent), Some(Self::Bytes(bytes))) => {
                Self::Bytes((u128::from(bytes) * u128::from(percent) / 100) as u64)
            }
            _ => self,
        }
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

    if text.is_empty() {
        return Err(Complaint::new("it has no value"));
    }
    Err(Complaint::new(format!("`{text}` is not a number"))
        .help("write a whole number, or arithmetic in parentheses"))
}

pub(super) fn parse_kb_base(text: &str) -> Result<KbBase, Complaint> {
    parse_choice(text, &[("1024", KbBase::Binary), ("1000", KbBase::Decimal)])
}

/// Parses a size such as `4k` or `1gib`, and returns it in bytes.
pub(super) fn parse_size(text: &str, kb_base: KbBase) -> Result<u64, Complaint> {
    if text.starts_with('(') {
        return arithmetic::evaluate(text, &|unit| bytes_per_unit(unit, kb_base));
    }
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

/// Parses a time such as `500ms`. A time with no unit is a multiple of `default_unit`.
pub(super) fn parse_time(text: &str, default_unit: Duration) -> Result<Duration, Complaint> {
    let default_unit_us = default_unit.as_micros() as u64;
    let (number, unit_us) = if text.starts_with('(') {
        let has_unit = text.contains(char::is_alphabetic);
        let unit_us = if has_unit { 1 } else { default_unit_us };
        (arithmetic::evaluate(text, &microseconds_per_unit)?, Some(unit_us))
    } else {
        match split_number(text)? {
            (number, "") => (number, Some(default_unit_us)),
            (number, unit) => (number, microseconds_per_unit(unit)),
        }
    };
    match unit_us {
        Some(unit_us) => Ok(Duration::from_micros(number.saturating_mul(unit_us))),
        None => Err(Complaint::new(format!("`{text}` is not a time"))),
    }
}

fn microseconds_per_unit(unit: &str) -> Option<u64> {
    match unit {
        "d" => Some(86_400_000_000),
        "h" => Some(3_600_000_000),
        "m" | "min" => Some(60_000_000),
        "s" | "sec" => Some(1_000_000),
        "ms" | "msec" => Some(1000),
        "us" | "usec" => Some(1),
        _ => None,
    }
}

/// Parses a number that may have a fraction, and is not negative.
pub(super) fn parse_decimal(text: &str) -> Result<f64, Complaint> {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok(number),
        _ => Err(Complaint::new(format!("`{text}` is not a number"))),
    }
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
    match parse_count(text.trim_end_matches('%')) {
        Ok(percent @ 0..=100) => Ok(percent),
        _ => Err(Complaint::new(format!("`{text}` is not a percentage"))),
    }
}

/// Looks `word` up in a list of the words that can be imported, and returns its meaning.
pub(super) fn parse_choice<T: Copy>(word: &str, choices: &[(&str, T)]) -> Result<T, Complaint> {
    match choices.iter().find(|(name, _)| *name == word) {
        Some((_, meaning)) => Ok(*meaning),
        None => Err(no_equivalent(word)),
    }
}

/// Returns the complaint about a value that has no equivalent in a plan.
pub(super) fn no_equivalent(value: &str) -> Complaint {
    Complaint::new(format!("`{value}` has no equivalent in a plan"))
}

/// Splits `text` at each of the `separators` that is not inside arithmetic's parentheses.
pub(super) fn split<'a>(text: &'a str, separators: &str) -> Vec<&'a str> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0 && separators.contains(character)
    };
    text.split(is_separator).map(str::trim).collect()
}
