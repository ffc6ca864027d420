//! Translates the options that say what data a job writes, and when that data must be durable.

use ssdrig_model::text::Complaint;

use super::engines::Engine;
use super::option_reader::OptionReader;
use super::step_keys::StepKeys;
use super::values;

/// The highest `buffer_compress_percentage` that has an equivalent in a plan, other than 100 (all
/// zeros).
const MAX_COMPRESS_PERCENT: u64 = 96;

const MAX_PATTERN_BYTES: usize = 512;

/// The meaning of each value of `sync`. On a drive, `O_SYNC` and `O_DSYNC` do the same.
const SYNC_VALUES: [(&str, bool); 5] =
    [("0", false), ("none", false), ("1", true), ("sync", true), ("dsync", true)];

/// Where a job's written data comes from.
pub(super) enum DataSource<'a> {
    /// The job has no writes.
    None,
    /// The options for buffers decide.
    Buffers,
    /// `verify` fills the buffers, with these bytes if the job has a `verify_pattern`.
    Verify(Option<&'a [u8]>),
}

/// Takes the options, and adds their translations to `keys`.
pub(super) fn translate(
    options: &mut OptionReader,
    source: DataSource,
    engine: Engine,
    keys: &mut StepKeys,
) {
    let compress_percent = options.take("buffer_compress_percentage", parse_compress_percent);
    let buffer_pattern = options.take_exact("buffer_pattern", parse_pattern);
    let zero_buffers = options.take_flag("zero_buffers");
    let refill_buffers = options.take_flag("refill_buffers");
    let sync = options.take("sync", |text| values::parse_choice(text, &SYNC_VALUES));
    let fsync = options.take_nonzero_count("fsync");
    let fdatasync = options.take_nonzero_count("fdatasync");

    let pattern = match source {
        DataSource::None => return,
        DataSource::Verify(pattern) => pattern,
        // With a percentage, the pattern is only the filling of the part that compresses.
        DataSource::Buffers if matches!(compress_percent, Some(1..100)) => None,
        DataSource::Buffers => buffer_pattern.as_deref(),
    };
    if let Some(pattern) = pattern.filter(|pattern| *pattern != [0]) {
        keys.push_string("data", &format!("0x{}", hex::encode(pattern)));
    } else if pattern.is_some() || zero_buffers || compress_percent == Some(100) {
        keys.push_string("data", "zeros");
    } else if let Some(compress_percent) = compress_percent {
        // fio gives the share that compression removes, and a plan gives the share that is left.
        keys.push_string("data", &format!("{}%", 100 - compress_percent));
    }
    if refill_buffers && pattern.is_none() {
        keys.push_string("pattern", "full");
    }

    let mut sync_flush = None;
    if sync == Some(true) {
        keys.push("sync", true);
        if engine == Engine::Synchronous {
            sync_flush = Some(1);
            options.warn(
                "With sync and a synchronous ioengine, Linux also flushes a drive after each \
                 durable write. The plan does the same, and times the flushes apart.",
            );
            if fsync.or(fdatasync).is_some() {
                options.warn("fio's fsync or fdatasync flushes again. The plan does not.");
            }
        }
    }
    if let Some(writes_per_flush) = [fsync, fdatasync, sync_flush].into_iter().flatten().min() {
        keys.push("flush_every", writes_per_flush);
    }
}

fn parse_compress_percent(text: &str) -> Result<u64, Complaint> {
    let percent = values::parse_percent(text)?;
    if percent > MAX_COMPRESS_PERCENT && percent < 100 {
        return Err(Complaint::new(format!(
            "a plan's data can compress by at most {MAX_COMPRESS_PERCENT}%, or be all zeros (100)"
        )));
    }
    Ok(percent)
}

/// Parses a pattern, which is any run of `"strings"`, hexadecimal numbers and decimal numbers.
/// Returns the shortest bytes whose repetition gives the same data.
pub(super) fn parse_pattern(text: &str) -> Result<Vec<u8>, Complaint> {
    let mut bytes = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let Some(after) = read_pattern_part(rest, &mut bytes) else {
            return Err(Complaint::new(format!(
                "a plan can repeat only numbers and \"quoted text\", and not `{rest}`"
            )));
        };
        rest = after;
    }

    for length in 1..=bytes.len().min(MAX_PATTERN_BYTES) {
        if bytes.chunks(length).all(|chunk| *chunk == bytes[..length]) {
            return Ok(bytes[..length].to_vec());
        }
    }
    Err(Complaint::new(format!("a plan's pattern has 1 to {MAX_PATTERN_BYTES} bytes")))
}

/// Adds the bytes of the string or number at the start of `text`, and returns the text after it.
fn read_pattern_part<'a>(text: &'a str, bytes: &mut Vec<u8>) -> Option<&'a str> {
    if let Some(quoted) = text.strip_prefix('"') {
        let (string, after) = quoted.split_once('"')?;
        bytes.extend(string.as_bytes());
        return Some(after);
    }

    let is_hex = |text: &str| text.starts_with("0x") || text.starts_with("0X");
    let (radix, start) = if is_hex(text) { (16, 2) } else { (10, 0) };
    let mut end = start + usize::from(radix == 10 && text.starts_with('-'));
    // The 0 of another `0x` starts the next number.
    while text[end..].starts_with(|next: char| next.is_digit(radix)) && !is_hex(&text[end..]) {
        end += 1;
    }

    let digits = &text[start..end];
    if radix == 16 {
        let padding = "0".repeat(digits.len() % 2);
        bytes.extend(hex::decode(padding + digits).ok()?);
    } else {
        // A decimal number is written low byte first, and without its high zero bytes.
        let number: i32 = digits.parse().ok()?;
        let length = (4 - number.leading_zeros() as usize / 8).max(1);
        bytes.extend(&number.to_le_bytes()[..length]);
    }
    Some(&text[end..])
}
