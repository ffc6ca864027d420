//! Reads a trace file of any known format as a stream of checked requests.

use std::io::Read;
use std::{fmt, mem, vec};

use ssdrig_model::text::{Complaint, printable};
use ssdrig_model::trace_options::{TraceFormat, TraceOptions};

use super::TraceRequest;
use super::checker::RequestChecker;
use super::format;
use super::lines::{LineReader, TraceLine};
use super::parser::{DetectedFormat, LineParser};

/// The number of lines from which a file's format is detected.
const DETECTION_LINES: usize = 4096;

/// An iterator over the requests of a trace file.
///
/// [`new`](Self::new) reads the first lines to detect the format. The caller then iterates until
/// the end or the first error. A file with no requests gives an error. After the last request,
/// `other_lines` and [`remarks`](Self::remarks) describe the whole file.
pub struct TraceReader {
    pub format: TraceFormat,
    /// The number of lines so far that were not requests: headers, comments, and other events such
    /// as completions.
    pub other_lines: u64,
    /// The lines that were read to detect the format, and have not been parsed yet.
    buffered_lines: vec::IntoIter<TraceLine>,
    line_reader: LineReader,
    /// The line that is being parsed. Its buffer is reused for the next line.
    current_line: TraceLine,
    parser: Box<dyn LineParser + Send>,
    checker: RequestChecker,
}

impl TraceReader {
    /// Starts to read a trace file, and detects whatever the `options` do not state.
    pub fn new(
        source: impl Read + Send + 'static,
        options: TraceOptions,
    ) -> Result<Self, Complaint> {
        let mut line_reader = LineReader::new(source)?;
        let mut first_lines = Vec::new();
        let mut line = TraceLine::default();
        while first_lines.len() < DETECTION_LINES && line_reader.read_into(&mut line)? {
            first_lines.push(mem::take(&mut line));
        }

        let DetectedFormat { format, parser } = format::detect(&first_lines, options)?;
        Ok(Self {
            format,
            other_lines: 0,
            buffered_lines: first_lines.into_iter(),
            line_reader,
            current_line: line,
            parser,
            checker: RequestChecker::default(),
        })
    }

    /// Describes each guess about the trace's format or units, and how to overrule it. Call this
    /// after the last request has been read.
    pub fn assumptions(&self) -> Vec<String> {
        self.parser.assumptions(self.checker.trace_length())
    }

    /// Describes each guess or adjustment that was made in reading the trace. Each remark is worded
    /// to fit inside a longer message. Call this after the last request has been read.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = self.assumptions();
        remarks.extend(self.parser.remarks());
        if self.checker.has_several_devices {
            remarks.push(
                "the trace has requests for several devices or files, and ssdrig treats them all \
                 as requests for one drive"
                    .to_owned(),
            );
        }
        if self.checker.out_of_order_count > 0 {
            remarks.push(format!(
                "{} of the trace's requests have an earlier time than the request before them, so \
                 each is sent immediately after that one",
                self.checker.out_of_order_count
            ));
        }
        remarks
    }

    fn read_request(&mut self) -> Result<Option<TraceRequest>, Complaint> {
        if let Some(rest) = self.checker.take_rest_of_trim() {
            return self.checker.accept(rest, &self.current_line).map(Some);
        }

        while self.advance_line()? {
            match self.parse_current_line() {
                Ok(Some(request)) => {
                    self.line_reader.bytes_without_request = 0;
                    return Ok(Some(request));
                }
                Ok(None) => self.other_lines += 1,
                Err(complaint) => return Err(self.add_line_number(complaint)),
            }
        }

        if self.checker.accepted_count == 0 {
            return Err(Complaint::new("the trace has no requests")
                .help("if it is blkparse's output, it needs D, Q or C events"));
        }
        Ok(None)
    }

    /// Moves `current_line` on to the next line. Returns `false` at the end of the file.
    fn advance_line(&mut self) -> Result<bool, Complaint> {
        if let Some(line) = self.buffered_lines.next() {
            self.current_line = line;
            return Ok(true);
        }
        self.line_reader.read_into(&mut self.current_line)
    }

    /// Returns the request on the current line, or `None` if the line is not a request.
    fn parse_current_line(&mut self) -> Result<Option<TraceRequest>, Complaint> {
        let line = &self.current_line;
        if self.parser.is_comment(&line.text) {
            return Ok(None);
        }
        match self.parser.parse(&line.text)? {
            Some(request) => self.checker.accept(request, line).map(Some),
            None => Ok(None),
        }
    }

    /// Makes a complaint about the current line say where that line is.
    fn add_line_number(&self, complaint: Complaint) -> Complaint {
        let line = &self.current_line;
        let mut cause = format!("line {}: {}", line.number, printable(&complaint.cause));
        if line.lacks_line_ending {
            cause += ", and the file ends there: it may be cut short";
        }
        Complaint { cause, help: complaint.help }
    }
}

impl Iterator for TraceReader {
    type Item = Result<TraceRequest, Complaint>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_request().transpose()
    }
}

impl fmt::Debug for TraceReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TraceReader").field("format", &self.format).finish_non_exhaustive()
    }
}
