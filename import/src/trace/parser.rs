//! The interface between the trace reader and the parser of each format.

use std::time::Duration;

use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::TraceFormat;

use super::TraceOp;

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

    /// Describes each guess that the parser made, and that the user can overrule.
    fn assumptions(&self, _trace_length: Duration) -> Vec<String> {
        Vec::new()
    }

    /// Describes anything else that a user should know about the lines so far.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A file's format, and a parser that is ready for the file's first line.
pub(super) struct DetectedFormat {
    pub format: TraceFormat,
    pub parser: Box<dyn LineParser + Send>,
}
