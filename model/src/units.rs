//! Sizes, durations and shares, as people write and read them.

use std::fmt;
use std::time::Duration;

use crate::text::Complaint;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

const PREFIXES: [char; 5] = ['k', 'm', 'g', 't', 'p'];

/// The longest duration: far beyond any test, and far within 64 bits of nanoseconds.
const MAX_DURATION: Duration = Duration::from_secs(366 * 86_400);
const MAX_AGE: Duration = Duration::from_secs(50 * 366 * 86_400);

/// A decimal number, kept exact so that `1.1GB` is 1,100,000,000 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decimal {
    digits: u64,
    divisor: u64,
}

impl Decimal {
    /// Splits the number from the front of `text`.
    fn split(text: &str) -> Option<(Self, &str)> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, rest) = text.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}").parse().ok()?;
        let divisor = 10u64.checked_pow(fraction.len().try_into().ok()?)?;
        Some((Self { digits, divisor }, rest))
    }

    /// This many `unit`s, rounded down, or `None` past 64 bits.
    pub fn times(self, unit: u64) -> Option<u64> {
        (u128::from(self.digits) * u128::from(unit) / u128::from(self.divisor)).try_into().ok()
    }

    fn is_zero(self) -> bool {
        self.digits == 0
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.digits as f64 / self.divisor as f64)
    }
}

/// A part of a whole, from 0% to 100%, in millionths.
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

    /// The two together, unless that is more than the whole.
    pub fn plus(self, other: Self) -> Option<Self> {
        Some(Self(self.0 + other.0)).filter(|sum| *sum <= Self::ALL)
    }

    /// This share of `whole`, rounded down.
    pub fn of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0) / u128::from(Self::ALL.0)) as u64
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 10_000.0)
    }
}

/// A number of bytes, or a share of a drive that is not known yet.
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

    pub fn of(self, capacity_bytes: u64) -> u64 {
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
            Self::Bytes(bytes) => f.write_str(&size(*bytes)),
            Self::Share(share) => share.fmt(f),
        }
    }
}

/// How much a step moves: a number of bytes, or a multiple of its span.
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

    pub fn of(self, span_bytes: u64) -> u64 {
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
            Self::Bytes(bytes) => f.write_str(&size(*bytes)),
            Self::Spans(times) => write!(f, "{times}x"),
        }
    }
}

/// So much a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rate {
    Bytes(u64),
    Ios(u64),
}

impl Rate {
    pub fn parse(text: &str) -> Result<Self, Complaint> {
        let compact = compact(text);
        let rate = match Decimal::split(&compact) {
            Some((number, "iops")) => number.times(1).map(Self::Ios),
            Some((number, "kiops")) => number.times(1000).map(Self::Ios),
            _ => compact.strip_suffix("/s").map(parse_size).transpose()?.map(Self::Bytes),
        };
        rate.filter(|rate| !matches!(rate, Self::Bytes(0) | Self::Ios(0))).ok_or_else(|| {
            Complaint::new(format!("`{text}` is not a rate"))
                .help("write it like \"100MB/s\" or \"5000 IOPS\"")
        })
    }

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
            Self::Bytes(bytes) => write!(f, "{}/s", size(*bytes)),
            Self::Ios(ios) => write!(f, "{ios} IOPS"),
        }
    }
}

/// Reads a size. `GB` is 10^9 and `GiB` is 2^30; a bare `G` could be either, and is refused.
pub fn parse_size(text: &str) -> Result<u64, Complaint> {
    parse_bytes(text, |number, power, suffix| match suffix {
        "ib" => Ok(KIB.pow(power)),
        "b" => Ok(1000u64.pow(power)),
        _ => {
            let prefix = PREFIXES[power as usize - 1].to_ascii_uppercase();
            Err(Complaint::new(format!("`{text}` could mean two sizes")).help(format!(
                "write \"{number}{prefix}B\" (powers of 1000) or \"{number}{prefix}iB\" (powers of 1024)"
            )))
        }
    })
}

/// Reads a block size, in which `4k`, `4KB` and `4KiB` all mean 4096.
pub fn parse_block_size(text: &str) -> Result<u64, Complaint> {
    parse_bytes(text, |_, power, _| Ok(KIB.pow(power)))
}

fn parse_bytes(
    text: &str,
    unit: impl Fn(Decimal, u32, &str) -> Result<u64, Complaint>,
) -> Result<u64, Complaint> {
    let not_a_size = || {
        Complaint::new(format!("`{text}` is not a size"))
            .help("write it like \"4KiB\", \"1.5GB\" or \"512B\"")
    };
    let compact = compact(text);
    let (number, name) = Decimal::split(&compact).ok_or_else(not_a_size)?;
    let unit = match (1..).zip(PREFIXES).find_map(|(n, p)| Some((n, name.strip_prefix(p)?))) {
        Some((power, suffix @ ("" | "b" | "ib"))) => unit(number, power, suffix)?,
        None if matches!(name, "" | "b") => 1,
        _ => return Err(not_a_size()),
    };
    number.times(unit).ok_or_else(|| {
        Complaint::new(format!("`{text}` is too large")).help("a size must fit in 64 bits")
    })
}

/// The age past which something is deleted. `3m` is more likely months than minutes here, so it is refused.
pub fn parse_age(text: &str) -> Result<Duration, Complaint> {
    let age = parse_duration_up_to(MAX_AGE, text)
        .ok()
        .filter(|age| !age.is_zero() && !text.trim().ends_with(['m', 'M']));
    age.ok_or_else(|| {
        Complaint::new(format!("`{text}` is not an age"))
            .help("write days up to 50 years, such as 90d, or else 12h or 30min")
    })
}

/// Reads a duration such as `90s`, `60min` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, Complaint> {
    parse_duration_up_to(MAX_DURATION, text)
}

fn parse_duration_up_to(most: Duration, text: &str) -> Result<Duration, Complaint> {
    let not_a_duration = || {
        Complaint::new(format!("`{text}` is not a duration"))
            .help("write it like \"90s\", \"60min\" or \"1h30m\"")
    };
    let compact = compact(text);
    let mut rest = compact.as_str();
    let mut total = Duration::ZERO;
    loop {
        let (number, tail) = Decimal::split(rest).ok_or_else(not_a_duration)?;
        let (name, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let unit = match name {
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
        if total > most {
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

/// Drops case and spaces, except a space inside a number: `1 5s` must not become `15s`.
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

/// A size in its shortest exact form, which [`parse_size`] reads back.
pub fn size(bytes: u64) -> String {
    let mut best = (bytes, "B".to_owned());
    for (power, prefix) in (1..).zip(PREFIXES) {
        for (base, suffix) in [(1000u64, "B"), (KIB, "iB")] {
            let unit = base.pow(power);
            if bytes.is_multiple_of(unit) && bytes / unit < best.0 {
                best = (bytes / unit, format!("{}{suffix}", prefix.to_ascii_uppercase()));
            }
        }
    }
    format!("{}{}", best.0, best.1)
}

/// A number to two figures, or to the nearest whole if it is larger.
pub fn rough_count(count: f64) -> String {
    let decimals =
        if count > 0.0 { (1.0 - count.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    format!("{count:.decimals$}")
}

/// A size to three figures, in powers of 1000.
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

/// A duration in its exact form, to the millisecond, which [`parse_duration`] reads back.
pub fn duration(duration: Duration) -> String {
    let ms = duration.as_millis();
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

/// A duration to about three figures, in the unit that suits it.
pub fn rough_duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (value, unit) = match seconds {
        ..0.9995e-3 => (seconds * 1e6, "µs"),
        ..0.9995 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    format!("{value:.0$} {unit}", decimals_for_three_figures(value))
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
        assert!(help.contains("8GB") && help.contains("8GiB"), "{help}");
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
    fn doubtful_quantities_are_refused() {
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
            prop_assert_eq!(parse_size(&size(count << shift)), Ok(count << shift));
            let time = Duration::from_millis(ms);
            prop_assert_eq!(parse_duration(&duration(time)), Ok(time));
        }

        #[test]
        fn no_text_panics_a_parser(text in "[0-9. kKmMgGiIbBsShx%µİ-]{0,24}") {
            let _ = (Extent::parse(&text), Amount::parse(&text), parse_duration(&text));
        }
    }
}
