//! Parses and formats sizes, durations, rates and percentages.

use std::fmt;
use std::time::Duration;

use crate::text::Complaint;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// The prefixes of sizes, from the first power of 1000 or 1024 to the fifth.
const PREFIXES: [char; 5] = ['k', 'm', 'g', 't', 'p'];

/// The longest duration, which is far beyond any test and well within 64 bits of nanoseconds.
const MAX_DURATION: Duration = Duration::from_secs(366 * 86_400);

/// The longest age that [`parse_age`] accepts.
const MAX_AGE: Duration = Duration::from_secs(50 * 366 * 86_400);

/// A decimal number, kept exact so that `1.1GB` is 1,100,000,000 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decimal {
    /// The number with its decimal point removed.
    digits: u64,
    /// The power of ten that puts the decimal point back.
    divisor: u64,
}

impl Decimal {
    /// Reads a number that has no sign, exponent or unit.
    pub fn parse(text: &str) -> Option<Self> {
        match Self::split(text.trim())? {
            (number, "") => Some(number),
            _ => None,
        }
    }

    pub fn to_f64(self) -> f64 {
        self.digits as f64 / self.divisor as f64
    }

    /// Reads the number at the start of `text`, and returns it with the rest of the text.
    fn split(text: &str) -> Option<(Self, &str)> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, rest) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}").parse().ok()?;
        let divisor = 10u64.checked_pow(fraction.len().try_into().ok()?)?;
        Some((Self { digits, divisor }, rest))
    }

    /// Multiplies by `unit`, and rounds down. Returns `None` if the product does not fit in 64
    /// bits.
    pub fn times(self, unit: u64) -> Option<u64> {
        (u128::from(self.digits) * u128::from(unit) / u128::from(self.divisor)).try_into().ok()
    }

    fn is_zero(self) -> bool {
        self.digits == 0
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.to_f64())
    }
}

/// A percentage from 0% to 100%, which is stored exactly in millionths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u32);

impl Share {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(1_000_000);

    pub const fn percent(percent: u32) -> Self {
        assert!(percent <= 100);
        Self(percent * 10_000)
    }

    pub fn parse(text: &str) -> Result<Self, Complaint> {
        let millionths = match Decimal::split(&compact(text)) {
            Some((number, "%")) => number.times(10_000),
            _ => {
                return Err(Complaint::new(format!("`{text}` is not a percentage"))
                    .help("write it like \"65%\""));
            }
        };
        match millionths {
            Some(millionths @ 0..=1_000_000) => Ok(Self(millionths as u32)),
            _ => Err(Complaint::new(format!("`{text}` is more than the whole"))
                .help("a share is at most \"100%\"")),
        }
    }

    /// Adds two shares. Returns `None` if the sum is more than 100%.
    pub fn plus(self, other: Self) -> Option<Self> {
        let sum = Self(self.0 + other.0);
        if sum <= Self::ALL { Some(sum) } else { None }
    }

    /// Returns what is left of this share without `other`, which is at least 0%.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// Returns the share nearest to a `fraction` from 0 to 1.
    pub fn from_fraction(fraction: f64) -> Self {
        Self((fraction.clamp(0.0, 1.0) * f64::from(Self::ALL.0)).round() as u32)
    }

    /// Returns the share as a number from 0 to 1.
    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::ALL.0)
    }

    /// Returns this share of `whole`, rounded down.
    pub fn of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0) / u128::from(Self::ALL.0)) as u64
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 10_000.0)
    }
}

/// An offset or a span as a plan gives it: a number of bytes, or a share of the drive's capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Bytes(u64),
    Share(Share),
}

impl Extent {
    pub fn parse(text: &str) -> Result<Self, Complaint> {
        if text.trim_end().ends_with('%') {
            Share::parse(text).map(Self::Share)
        } else {
            parse_size(text).map(Self::Bytes)
        }
    }

    /// Converts to bytes, for a drive of this capacity.
    pub fn to_bytes(self, capacity_bytes: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Share(share) => share.of(capacity_bytes),
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Bytes(0) | Self::Share(Share::NONE))
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => f.write_str(&format_size(*bytes)),
            Self::Share(share) => share.fmt(f),
        }
    }
}

/// How much a step reads and writes: a number of bytes, or a multiple of its span such as `2x`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    Bytes(u64),
    Spans(Decimal),
}

impl Amount {
    pub fn parse(text: &str) -> Result<Self, Complaint> {
        match Decimal::split(&compact(text)) {
            Some((number, "x")) => Ok(Self::Spans(number)),
            Some((_, "%")) => Err(Complaint::new(format!("`{text}` is not a size or a multiple"))
                .help("half of the span is \"0.5x\"")),
            _ => parse_size(text).map(Self::Bytes),
        }
    }

    /// Converts to bytes, for a span of this size. The result saturates.
    pub fn to_bytes(self, span_bytes: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Spans(times) => times.times(span_bytes).unwrap_or(u64::MAX),
        }
    }

    pub fn is_zero(self) -> bool {
        match self {
            Self::Bytes(bytes) => bytes == 0,
            Self::Spans(times) => times.is_zero(),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => f.write_str(&format_size(*bytes)),
            Self::Spans(times) => write!(f, "{times}x"),
        }
    }
}

/// A limit on how fast a step sends I/O, like fio's `rate` and `rate_iops`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rate {
    /// The limit is this many bytes a second.
    Bytes(u64),
    /// The limit is this many I/Os a second.
    Ios(u64),
}

impl Rate {
    pub fn parse(text: &str) -> Result<Self, Complaint> {
        let compact = compact(text);
        let rate = match Decimal::split(&compact) {
            Some((number, "iops")) => number.times(1).map(Self::Ios),
            Some((number, "kiops")) => number.times(1000).map(Self::Ios),
            _ => match compact.strip_suffix("/s") {
                Some(size) => Some(Self::Bytes(parse_size(size)?)),
                None => None,
            },
        };
        match rate {
            None | Some(Self::Bytes(0) | Self::Ios(0)) => {
                Err(Complaint::new(format!("`{text}` is not a rate"))
                    .help("write it like \"100MB/s\" or \"5000 IOPS\""))
            }
            Some(rate) => Ok(rate),
        }
    }

    /// Converts to I/Os a second, for blocks of this mean size.
    pub fn iops(self, block_bytes: f64) -> f64 {
        match self {
            Self::Bytes(bytes) => bytes as f64 / block_bytes,
            Self::Ios(ios) => ios as f64,
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{}/s", format_size(*bytes)),
            Self::Ios(ios) => write!(f, "{ios} IOPS"),
        }
    }
}

/// How to read a size whose unit has no `i`, such as `4k` or `4KB`.
#[derive(Clone, Copy, PartialEq)]
enum SizePrefixes {
    /// `KB` is 1000 bytes, and a bare `K` is refused as ambiguous.
    Strict,
    /// `K` and `KB` are both 1024 bytes.
    AlwaysBinary,
}

/// Reads a size. `GB` is 10^9 and `GiB` is 2^30. A bare `G` could be either, and is refused.
pub fn parse_size(text: &str) -> Result<u64, Complaint> {
    parse_bytes(text, SizePrefixes::Strict)
}

/// Reads a block size, in which `4k`, `4KB` and `4KiB` all mean 4096.
pub fn parse_block_size(text: &str) -> Result<u64, Complaint> {
    parse_bytes(text, SizePrefixes::AlwaysBinary)
}

fn parse_bytes(text: &str, prefixes: SizePrefixes) -> Result<u64, Complaint> {
    let not_a_size = || {
        Complaint::new(format!("`{text}` is not a size"))
            .help("write it like \"4KiB\", \"1.5GB\" or \"512B\"")
    };
    let compact = compact(text);
    let (number, unit) = Decimal::split(&compact).ok_or_else(not_a_size)?;

    let unit_bytes = match split_prefix(unit) {
        None if matches!(unit, "" | "b") => 1,
        Some((power, "ib")) => KIB.pow(power),
        Some((power, "" | "b")) if prefixes == SizePrefixes::AlwaysBinary => KIB.pow(power),
        Some((power, "b")) => 1000u64.pow(power),
        Some((_, "")) => {
            let prefix = unit.to_ascii_uppercase();
            return Err(Complaint::new(format!("`{text}` could mean two sizes")).help(format!(
                "write \"{number}{prefix}B\" (powers of 1000) or \"{number}{prefix}iB\" (powers of \
                 1024)"
            )));
        }
        _ => return Err(not_a_size()),
    };
    number.times(unit_bytes).ok_or_else(|| {
        Complaint::new(format!("`{text}` is too large")).help("a size must fit in 64 bits")
    })
}

/// Splits a unit such as `gib` into the power that its prefix stands for, and the rest.
fn split_prefix(unit: &str) -> Option<(u32, &str)> {
    (1..).zip(PREFIXES).find_map(|(power, prefix)| Some((power, unit.strip_prefix(prefix)?)))
}

/// Reads the age past which something is deleted, such as `90d`.
pub fn parse_age(text: &str) -> Result<Duration, Complaint> {
    // As an age, `3m` is more likely to mean months than minutes, so it is refused.
    let may_mean_months = text.trim().ends_with(['m', 'M']);
    match parse_duration_up_to(MAX_AGE, text) {
        Ok(age) if !age.is_zero() && !may_mean_months => Ok(age),
        _ => Err(Complaint::new(format!("`{text}` is not an age"))
            .help("write days up to 50 years, such as 90d, or else 12h or 30min")),
    }
}

/// Reads a duration such as `90s`, `60min` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, Complaint> {
    parse_duration_up_to(MAX_DURATION, text)
}

fn parse_duration_up_to(max: Duration, text: &str) -> Result<Duration, Complaint> {
    let not_a_duration = || {
        Complaint::new(format!("`{text}` is not a duration"))
            .help("write it like \"90s\", \"60min\" or \"1h30m\"")
    };
    let compact = compact(text);
    let mut rest = compact.as_str();
    let mut total = Duration::ZERO;

    // Each pass reads one number and its unit, such as the `1h` of `1h30m`.
    loop {
        let (number, tail) = Decimal::split(rest).ok_or_else(not_a_duration)?;
        let (name, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let unit = match name {
            // The two letters mu are the micro sign and the Greek letter.
            "us" | "\u{b5}s" | "\u{3bc}s" => Duration::from_micros(1),
            "ms" => Duration::from_millis(1),
            "s" | "sec" | "secs" | "second" | "seconds" => Duration::from_secs(1),
            "m" | "min" | "mins" | "minute" | "minutes" => Duration::from_secs(60),
            "h" | "hr" | "hrs" | "hour" | "hours" => Duration::from_secs(3600),
            "d" | "day" | "days" => Duration::from_secs(86_400),
            "" if tail.is_empty() && rest == compact => {
                return Err(Complaint::new(format!("`{text}` has no unit")).help(format!(
                    "write \"{number}s\" for seconds or \"{number}min\" for minutes"
                )));
            }
            _ => return Err(not_a_duration()),
        };
        total += Duration::from_nanos(number.times(unit.as_nanos() as u64).unwrap_or(u64::MAX));
        if total > max {
            return Err(
                Complaint::new(format!("`{text}` is too long")).help("a step lasts a year at most")
            );
        }
        if tail.is_empty() {
            return Ok(total);
        }
        rest = tail;
    }
}

/// Converts `text` to lower case, and removes its spaces. A space between digits is kept, because
/// `1 5s` must not become `15s`.
fn compact(text: &str) -> String {
    let mut compact = String::new();
    for word in text.split_whitespace() {
        let numeric = |c: char| c.is_ascii_digit() || c == '.';
        if compact.ends_with(numeric) && word.starts_with(numeric) {
            compact.push(' ');
        }
        compact.push_str(&word.to_lowercase());
    }
    compact
}

/// Formats a size in its shortest exact form, which [`parse_size`] reads back.
pub fn format_size(bytes: u64) -> String {
    let mut count = bytes;
    let mut unit = "B".to_owned();
    for (power, prefix) in (1..).zip(PREFIXES) {
        for (base, suffix) in [(1000u64, "B"), (KIB, "iB")] {
            let unit_bytes = base.pow(power);
            if bytes.is_multiple_of(unit_bytes) && bytes / unit_bytes < count {
                count = bytes / unit_bytes;
                unit = format!("{}{suffix}", prefix.to_ascii_uppercase());
            }
        }
    }
    format!("{count}{unit}")
}

/// Formats a number to two significant figures. A number of 100 or more keeps all of its whole
/// digits.
pub fn rough_count(count: f64) -> String {
    let decimals =
        if count > 0.0 { (1.0 - count.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    format!("{count:.decimals$}")
}

/// Formats a size to three significant figures, in powers of 1000.
pub fn rough_size(bytes: u64) -> String {
    let mut value = bytes as f64;
    for unit in ["B", "kB", "MB", "GB", "TB"] {
        if value < 999.5 {
            let decimals = if unit == "B" { 0 } else { decimals_for_three_figures(value) };
            return format!("{value:.decimals$} {unit}");
        }
        value /= 1000.0;
    }
    format!("{value:.1} PB")
}

/// Formats a duration exactly, to the millisecond, in a form that [`parse_duration`] reads back.
/// A shorter one is given in microseconds.
pub fn format_duration(duration: Duration) -> String {
    let ms = duration.as_millis();
    if ms == 0 && !duration.is_zero() {
        return format_latency(duration);
    }
    let hours = ms / 3_600_000;
    let minutes = ms / 60_000 % 60;
    let seconds = (ms % 60_000) as f64 / 1e3;
    let mut text = String::new();
    if hours > 0 {
        text += &format!("{hours}h");
    }
    if minutes > 0 {
        text += &format!("{minutes}min");
    }
    if seconds > 0.0 || text.is_empty() {
        text += &format!("{seconds}s");
    }
    text
}

/// Formats a latency exactly, in a form that [`parse_duration`] reads back.
pub fn format_latency(latency: Duration) -> String {
    let microseconds = latency.as_nanos() as f64 / 1e3;
    if microseconds < 1e3 {
        format!("{microseconds}us")
    } else {
        format!("{}ms", latency.as_nanos() as f64 / 1e6)
    }
}

/// Formats a duration to about three significant figures, in the unit that suits it.
pub fn rough_duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (value, unit) = match seconds {
        ..0.9995e-3 => (seconds * 1e6, "µs"),
        ..0.9995 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    let decimals = decimals_for_three_figures(value);
    format!("{value:.decimals$} {unit}")
}

fn decimals_for_three_figures(value: f64) -> usize {
    match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::seeded;

    #[test]
    fn sizes_tell_decimal_from_binary_in_any_case_and_spacing() {
        assert_eq!(parse_size("1GB"), Ok(1_000_000_000));
        assert_eq!(parse_size(" 1 gib "), Ok(1_073_741_824));
        assert_eq!(parse_size("1.1GB"), Ok(1_100_000_000));
        assert_eq!(parse_size("4096"), Ok(4096));
    }

    #[test]
    fn a_bare_prefix_is_refused_with_both_readings() {
        let help = parse_size("8G").unwrap_err().help.unwrap();
        assert!(help.contains("8GB"), "{help}");
        assert!(help.contains("8GiB"), "{help}");
    }

    #[test]
    fn every_spelling_of_a_block_size_is_binary() {
        for text in ["4k", "4KB", "4KiB", "4 kib", "4096", "0.00390625M"] {
            assert_eq!(parse_block_size(text), Ok(4096), "{text}");
        }
    }

    #[test]
    fn durations_add_their_parts() {
        for (text, seconds) in [("90s", 90), ("60m", 3600), ("60 MIN", 3600), ("1h 30m", 5400)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert_eq!(parse_duration("0.25s"), Ok(Duration::from_millis(250)));
    }

    #[test]
    fn malformed_quantities_are_refused() {
        for text in ["60", "1h30", "-5s", "1 5s", "1,5s", "", "s", "1.2.3s", "400d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        for text in ["1,000MB", "-1GB", "1e9", "99999PB", "GB", "1 0GB", "1Gbit"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert!(Share::parse("101%").is_err());
        assert!(Share::parse("65").is_err());
    }

    #[test]
    fn rough_forms_keep_three_figures() {
        assert_eq!(rough_size(8 << 30), "8.59 GB");
        assert_eq!(rough_size(999_600), "1.00 MB");
        assert_eq!(rough_duration(Duration::from_micros(698)), "698 µs");
        assert_eq!(rough_duration(Duration::from_secs(3600)), "60.0 min");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn exact_forms_read_back(count in 0u64..100_000, shift in 0u32..40, ms in 0u64..1 << 34) {
            prop_assert_eq!(parse_size(&format_size(count << shift)), Ok(count << shift));
            let time = Duration::from_millis(ms);
            prop_assert_eq!(parse_duration(&format_duration(time)), Ok(time));
        }

        #[test]
        fn no_text_panics_a_parser(text in "[0-9. kKmMgGiIbBsShx%µİ-]{0,24}") {
            let _ = (Extent::parse(&text), Amount::parse(&text), parse_duration(&text));
        }
    }
}
