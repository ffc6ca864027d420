//! Values as fio reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use ssdrig_model::text::Complaint;

/// Splits a number, in decimal or after `0x`, from its unit.
fn split(text: &str) -> Result<(u64, &str), Complaint> {
    let (radix, digits) = text.strip_prefix("0x").map_or((10, text), |digits| (16, digits));
    let (number, unit) =
        digits.split_at(digits.find(|it: char| !it.is_digit(radix)).unwrap_or(digits.len()));
    let help = if text.contains(['$', '(']) {
        "fio's variables and arithmetic are not worked out: write the value"
    } else {
        "write a whole number"
    };
    match u64::from_str_radix(number, radix) {
        Ok(number) if unit.chars().all(char::is_alphabetic) => Ok((number, unit)),
        _ => Err(Complaint::new(format!("`{text}` is not a number")).help(help)),
    }
}

/// With the usual `kb_base` of 1024, `k` and `kb` are 1024 and `kib` is 1000. With 1000 it is the
/// other way round.
pub(super) fn size(text: &str, kb_base: u64) -> Result<u64, Complaint> {
    let (number, unit) = split(text)?;
    let scale = match (1..)
        .zip("kmgtp".chars())
        .find_map(|(power, prefix)| Some((power, unit.strip_prefix(prefix)?)))
    {
        Some((power, "" | "b")) => kb_base.pow(power),
        Some((power, "i" | "ib")) => (1000 + 1024 - kb_base).pow(power),
        None if matches!(unit, "" | "b") => 1,
        _ => return Err(Complaint::new(format!("`{text}` is not a size"))),
    };
    number.checked_mul(scale).ok_or_else(|| Complaint::new(format!("`{text}` is too large")))
}

pub(super) fn time(text: &str) -> Result<Duration, Complaint> {
    let (number, unit) = split(text)?;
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

pub(super) fn count(text: &str) -> Result<u64, Complaint> {
    size(text, 1024)
}

pub(super) fn percent(text: &str) -> Result<u64, Complaint> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|it| *it <= 100)
        .ok_or_else(|| Complaint::new(format!("`{text}` is not a percentage")))
}

/// Many options have a value for reads and one for writes, after a comma. One alone is for both, and
/// an empty one is the default.
pub(super) fn by_direction(text: &str) -> [Option<&str>; 2] {
    let mut values = text.split(',').map(str::trim);
    let read = values.next();
    [read, values.next().or(read)].map(|value| value.filter(|it| !it.is_empty()))
}

/// Setting an option again leaves the `earlier` value for any direction that it has none for.
pub(super) fn over(text: &str, earlier: &str) -> String {
    match (by_direction(text), by_direction(earlier)) {
        ([None, Some(write)], [Some(read), _]) | ([Some(read), None], [_, Some(write)]) => {
            format!("{read},{write}")
        }
        _ => text.to_owned(),
    }
}

/// `SIZE-SIZE`, which a plan can have only if the two are the same.
pub(super) fn narrow_range(text: &str, kb_base: u64) -> Result<u64, Complaint> {
    let (least, most) = text.split_once(['-', ':']).unwrap_or((text, text));
    let (least, most) = (size(least, kb_base)?, size(most, kb_base)?);
    (least == most).then_some(least).ok_or_else(|| {
        Complaint::new("a plan has no range of sizes").help("list them with bssplit")
    })
}

/// `SIZE/PERCENT:SIZE/PERCENT`, as each size with its weight. Those with no percentage share what is left.
pub(super) fn split_sizes(text: &str, kb_base: u64) -> Result<Vec<(u64, u64)>, Complaint> {
    let entry = |entry: &str| {
        let (bytes, share) = entry.split_once('/').unwrap_or((entry, ""));
        Ok((
            size(bytes, kb_base)?,
            Some(share).filter(|it| !it.is_empty()).map(percent).transpose()?,
        ))
    };
    let entries: Vec<(u64, Option<u64>)> =
        text.split(':').map(entry).collect::<Result<_, Complaint>>()?;
    let given = entries.iter().filter_map(|it| it.1).sum::<u64>();
    let blanks = entries.iter().filter(|it| it.1.is_none()).count() as u64;
    if given > 100 || (blanks == 0 && given < 100 && entries.len() > 1) {
        return Err(Complaint::new(format!("these percentages add up to {given}, not 100")));
    }
    let weights = entries
        .into_iter()
        .map(|(bytes, share)| (bytes, share.unwrap_or_else(|| (100 - given) / blanks)));
    let mut sums = BTreeMap::new();
    weights
        .filter(|(_, weight)| *weight > 0)
        .for_each(|(bytes, weight)| *sums.entry(bytes).or_default() += weight);
    Ok(sums.into_iter().collect())
}
