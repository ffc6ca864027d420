//! Parses the kinds of field that several trace formats have in common.

use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::{AddressUnit, TimeUnit};

/// Returns the first `N` of the `words`, padded with `None` if there are fewer.
pub(super) fn first_words<'a, const N: usize>(
    mut words: impl Iterator<Item = &'a str>,
) -> [Option<&'a str>; N] {
    std::array::from_fn(|_| words.next())
}

/// Hashes the words that name a device or a file, so that names can be compared without being
/// copied.
pub(super) fn hash_device_name<'a>(words: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut hash: u64 = 0;
    for word in words {
        for byte in word.bytes() {
            hash = hash.wrapping_mul(257).wrapping_add(byte.into());
        }
    }
    hash
}

/// Parses a whole number. `field` names the number in an error, as in "an offset".
pub(super) fn parse_number(text: &str, field: &str) -> Result<u64, Complaint> {
    text.parse().map_err(|_| {
        explain_bad_number(text, format!("`{text}` is not a whole number, as {field} must be"))
    })
}

/// Complains about `text` with the given `cause`, unless a spreadsheet is plainly to blame.
fn explain_bad_number(text: &str, cause: String) -> Complaint {
    if text.contains("e+") {
        return Complaint::new(format!("a spreadsheet has rounded a number to `{text}`"))
            .help("use the file as it was published");
    }
    Complaint::new(cause)
}

/// Parses a number of `unit`s, and returns it in bytes. `field` names the number in an error.
pub(super) fn parse_bytes(text: &str, unit: AddressUnit, field: &str) -> Result<u64, Complaint> {
    parse_number(text, field)?
        .checked_mul(unit.0)
        .ok_or_else(|| Complaint::new(format!("`{text}` is too large for {field}")))
}

/// Parses a decimal time such as `1.25`, and returns it in whole nanoseconds.
pub(super) fn parse_time_ns(text: &str, unit: TimeUnit) -> Result<u128, Complaint> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(explain_bad_number(text, format!("`{text}` is not a time")));
    }

    let mut time_ns = u128::from(parse_number(whole, "a time")?);
    let mut fraction_digits = fraction.bytes();
    for _ in 0..unit.decimal_places() {
        let digit = fraction_digits.next().unwrap_or(b'0');
        time_ns = time_ns * 10 + u128::from(digit - b'0');
    }
    Ok(time_ns)
}
