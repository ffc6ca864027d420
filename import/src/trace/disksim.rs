//! Parses DiskSim's ASCII format, which MQSim also uses. Each line is one request:
//!
//! ```text
//! TIME DEVICE SECTOR COUNT FLAGS
//! ```

use ssdrig_model::text::Complaint;

use super::TraceOp;
use super::fields::{TimeUnit, first_words, parse_number, parse_sectors_as_bytes, parse_time_ns};
use super::format::{DetectedFormat, LineParser, TraceFormat, UncheckedRequest};

/// The bit of `FLAGS` that is set for a read, and clear for a write.
const READ_FLAG: u32 = 1;

struct DiskSimParser {
    unit: TimeUnit,
    /// Whether `unit` was guessed, because the file does not state one.
    is_unit_assumed: bool,
}

/// Returns a parser if `head`, the first lines of a file, is in DiskSim's format. `head` must not
/// be empty. One of the file's `comments` may state the unit of its times.
pub(super) fn detect(head: &[&str], comments: &[&str]) -> Option<DetectedFormat> {
    let stated_unit = comments.iter().find_map(|comment| parse_unit_comment(comment));
    let unit = stated_unit.unwrap_or_else(|| guess_unit(head));
    let mut parser = DiskSimParser { unit, is_unit_assumed: stated_unit.is_none() };

    // The format has no header, so the only test is whether the first line parses.
    if parser.parse(head[0]).is_err() {
        return None;
    }
    let format =
        if unit == TimeUnit::Nanoseconds { TraceFormat::MqSim } else { TraceFormat::DiskSim };
    Some(DetectedFormat { format, parser: Box::new(parser) })
}

/// Guesses the unit of a file's times. DiskSim writes milliseconds with fractions, and MQSim writes
/// whole nanoseconds. Nothing else tells their files apart.
fn guess_unit(head: &[&str]) -> TimeUnit {
    let mut times = head.iter().filter_map(|line| line.split_whitespace().next());
    if times.any(|time| time.contains('.')) {
        TimeUnit::Milliseconds
    } else {
        TimeUnit::Nanoseconds
    }
}

/// Returns the unit that a comment such as `# unit: us` states, or `None` for any other comment.
fn parse_unit_comment(comment: &str) -> Option<TimeUnit> {
    let symbol = comment.strip_prefix('#')?.trim().strip_prefix("unit:")?.trim();
    match symbol {
        "ns" => Some(TimeUnit::Nanoseconds),
        "us" => Some(TimeUnit::Microseconds),
        "ms" => Some(TimeUnit::Milliseconds),
        "s" => Some(TimeUnit::Seconds),
        _ => None,
    }
}

impl LineParser for DiskSimParser {
    fn parse(&mut self, line: &str) -> Result<Option<UncheckedRequest>, Complaint> {
        let [Some(time), Some(device), Some(sector), Some(count), Some(flags), None] =
            first_words(line.split_whitespace())
        else {
            return Err(Complaint::new("this line is not TIME DEVICE SECTOR COUNT FLAGS"));
        };
        let Ok(flag_bits) = u32::from_str_radix(flags.trim_start_matches("0x"), 16) else {
            return Err(Complaint::new(format!(
                "`{flags}` is not a hexadecimal number, as the flags must be"
            )));
        };

        Ok(Some(UncheckedRequest {
            at_ns: parse_time_ns(time, self.unit)?,
            device_id: parse_number(device, "a device")?,
            op: if flag_bits & READ_FLAG != 0 { TraceOp::Read } else { TraceOp::Write },
            offset: parse_sectors_as_bytes(sector, "a sector")?,
            bytes: parse_sectors_as_bytes(count, "a count")?,
            depth: None,
        }))
    }

    fn assumed_unit(&self) -> Option<TimeUnit> {
        if self.is_unit_assumed { Some(self.unit) } else { None }
    }
}
