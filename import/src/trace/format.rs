//! The trace formats that ssdrig reads, the interface of their parsers, and how a file's format is
//! detected.

use ssdrig_model::text::{Complaint, printable};

use super::fields::TimeUnit;
use super::lines::TraceLine;
use super::{TraceOp, blkparse, disksim, iolog, msr};

/// The most characters of an unrecognised line that an error quotes.
const MAX_QUOTED_CHARS: usize = 60;

/// The format of a trace file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TraceFormat {
    /// Version 2 of fio's iolog, which has no timestamps.
    Iolog2,
    /// Version 3 of fio's iolog, which has a timestamp on each line.
    Iolog3,
    /// The default text output of blkparse.
    Blkparse,
    /// The CSV format of the MSR Cambridge traces.
    Msr,
    /// DiskSim's ASCII format, whose times are in milliseconds unless the file states a unit.
    DiskSim,
    /// DiskSim's ASCII format as MQSim uses it, with times in nanoseconds.
    MqSim,
}

impl TraceFormat {
    /// Returns the name by which `ssdrig trace stats` shows the format.
    pub fn name(self) -> &'static str {
        match self {
            Self::Iolog2 => "fio-iolog-2",
            Self::Iolog3 => "fio-iolog-3",
            Self::Blkparse => "blkparse",
            Self::Msr => "msr-cambridge",
            Self::DiskSim => "disksim",
            Self::MqSim => "mqsim",
        }
    }
}

/// A request as a line of the file gives it, before it has been checked against any limit.
#[derive(Debug, Clone, Copy)]
pub(super) struct UncheckedRequest {
    /// The request's time by the trace's own clock, which need not start at 0.
    pub at_ns: u128,
    /// A number that identifies the request's device or file, such as a hash of its name.
    pub device_id: u64,
    pub op: TraceOp,
    /// The request's address in bytes.
    pub offset: u64,
    pub bytes: u64,
    /// The number of outstanding requests, including this one, if the trace records completions.
    pub depth: Option<usize>,
}

/// Parses the lines of one trace file.
///
/// The reader offers each line that is not blank to [`is_comment`](Self::is_comment), in order from
/// the top of the file, and passes the line to [`parse`](Self::parse) unless it is a comment. Every
/// line is trimmed and in lower case.
pub(super) trait LineParser {
    /// Returns the line's request, or `None` if the line is valid but is not a request. A line that
    /// does not belong in the format is an error.
    fn parse(&mut self, line: &str) -> Result<Option<UncheckedRequest>, Complaint>;

    fn is_comment(&self, line: &str) -> bool {
        line.starts_with('#')
    }

    /// Returns the unit in which the parser reads times, if it had to guess that unit.
    fn assumed_unit(&self) -> Option<TimeUnit> {
        None
    }
}

/// A file's format, and a parser that is ready for the file's first line.
pub(super) struct DetectedFormat {
    pub format: TraceFormat,
    pub parser: Box<dyn LineParser + Send>,
}

/// Detects the format of a file from its first lines.
pub(super) fn detect(first_lines: &[TraceLine]) -> Result<DetectedFormat, Complaint> {
    let mut comments = Vec::new();
    let mut head = Vec::new();
    for line in first_lines {
        if line.text.starts_with('#') {
            comments.push(line.text.as_str());
        } else {
            head.push(line.text.as_str());
        }
    }
    let Some(first_line) = first_lines.iter().find(|line| !line.text.starts_with('#')) else {
        return Err(Complaint::new("the trace is empty"));
    };

    iolog::detect(&head)
        .or_else(|| blkparse::detect(&head))
        .or_else(|| msr::detect(&head))
        .or_else(|| disksim::detect(&head, &comments))
        .ok_or_else(|| unknown_format(first_line))
}

fn unknown_format(first_line: &TraceLine) -> Complaint {
    let quoted: String = first_line.text.chars().take(MAX_QUOTED_CHARS).collect();
    Complaint::new(format!(
        "line {}: `{}` is in no format that ssdrig knows",
        first_line.number,
        printable(&quoted)
    ))
    .help(
        "use a fio iolog of version 2 or 3, blkparse's text, MSR Cambridge CSV, or DiskSim's or \
         MQSim's ASCII",
    )
}
