//! Parses the logs that fio's `write_iolog` makes. After a header, each line is one action:
//!
//! ```text
//! FILE ACTION [OFFSET LENGTH]                 (version 2)
//! MICROSECONDS FILE ACTION [OFFSET LENGTH]    (version 3)
//! ```

use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::TraceFormat;

use super::TraceOp;
use super::fields::{first_words, hash_device_name, parse_number};
use super::parser::{DetectedFormat, LineParser, UncheckedRequest};

/// fio ignores a `wait` that is shorter than this.
const MIN_WAIT_US: u64 = 100;

const NS_PER_US: u128 = 1000;

struct IologParser {
    /// Whether each line starts with its time, as in version 3.
    has_timestamps: bool,
    has_read_header: bool,
    /// The time of the current line. In version 2, that is the sum of the waits so far.
    now_ns: u128,
}

/// The fields of a line, other than its timestamp.
struct IologFields<'a> {
    /// The file's name, or the last word of a name that has spaces.
    file: &'a str,
    action: &'a str,
    offset: u64,
    bytes: u64,
}

/// Returns a parser if `head`, the first lines of a file, starts with the header of an iolog.
/// `head` must not be empty.
pub(super) fn detect(head: &[&str]) -> Option<DetectedFormat> {
    let format = parse_header(head[0])?;
    let has_timestamps = format == TraceFormat::Iolog3;
    let parser = IologParser { has_timestamps, has_read_header: false, now_ns: 0 };
    Some(DetectedFormat { format, parser: Box::new(parser) })
}

/// Returns the version that `line` announces, or `None` if the line is not a header.
fn parse_header(line: &str) -> Option<TraceFormat> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["fio", "version", "2", "iolog"] => Some(TraceFormat::Iolog2),
        ["fio", "version", "3", "iolog"] => Some(TraceFormat::Iolog3),
        _ => None,
    }
}

impl LineParser for IologParser {
    fn parse(&mut self, mut line: &str) -> Result<Option<UncheckedRequest>, Complaint> {
        if !self.has_read_header {
            self.has_read_header = true;
            return Ok(None);
        }
        // Testing the prefix first saves the allocation in `parse_header` on nearly every line.
        if line.starts_with("fio") && parse_header(line).is_some() {
            return Err(Complaint::new("a second log begins here").help(
                "fio appends to an existing log, once for each run and for each of numjobs, so \
                 split the file at this line",
            ));
        }

        if self.has_timestamps {
            let (time_us, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            self.now_ns = u128::from(parse_number(time_us, "a time")?) * NS_PER_US;
            line = rest;
        }
        let Some(IologFields { file, action, offset, bytes }) = parse_fields(line)? else {
            return Ok(None);
        };

        let op = match action {
            "read" => TraceOp::Read,
            "write" => TraceOp::Write,
            "trim" => TraceOp::Trim,
            "sync" | "datasync" | "sync_file_range" => TraceOp::Flush,
            "wait" if !self.has_timestamps => {
                // A wait has its microseconds in the place of an offset.
                let wait_us = offset;
                if wait_us >= MIN_WAIT_US {
                    self.now_ns += u128::from(wait_us) * NS_PER_US;
                }
                return Ok(None);
            }
            _ => {
                let known_actions = ["read", "write", "trim", "sync", "datasync"];
                return Err(Complaint::unknown("action", action, known_actions));
            }
        };
        let device_id = hash_device_name([file]);
        Ok(Some(UncheckedRequest { at_ns: self.now_ns, device_id, op, offset, bytes, depth: None }))
    }

    fn remarks(&self) -> Vec<String> {
        if self.has_timestamps || self.now_ns == 0 {
            return Vec::new();
        }
        vec![
            "each `wait` was read as microseconds since the last one, as fio's manual says, \
             although fio itself takes it for milliseconds since its start"
                .to_owned(),
        ]
    }
}

/// Parses `FILE ACTION [OFFSET LENGTH]`. Returns `None` if the line only adds, opens or closes a
/// file.
fn parse_fields(line: &str) -> Result<Option<IologFields<'_>>, Complaint> {
    // A file's name may have spaces, so the line is read from its end.
    match first_words(line.split_whitespace().rev()) {
        [Some("add" | "open" | "close"), Some(_file), _, _] => Ok(None),
        [Some(action @ ("sync" | "datasync")), Some(file), _, _] => {
            Ok(Some(IologFields { file, action, offset: 0, bytes: 0 }))
        }
        [Some(length), Some(offset), Some(action), Some(file)] => {
            let offset = parse_number(offset, "an offset")?;
            let bytes = parse_number(length, "a length")?;
            Ok(Some(IologFields { file, action, offset, bytes }))
        }
        _ => Err(Complaint::new("this line is not FILE ACTION OFFSET LENGTH")),
    }
}
