//! Parses the CSV format of the MSR Cambridge traces. As they were published, each row is:
//!
//! ```text
//! Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime
//! ```
//!
//! Times are in ticks of 100 ns, and offsets and sizes are in bytes. The parser also accepts what a
//! spreadsheet may make of such a file: a title, a header with the columns in any order, quotes,
//! and other separators.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ssdrig_model::text::Complaint;

use super::TraceOp;
use super::fields::{hash_device_name, parse_number};
use super::format::{DetectedFormat, LineParser, TraceFormat, UncheckedRequest};

/// The names of the columns that a replay needs, without spaces or underscores.
const COLUMN_NAMES: [&str; 5] = ["timestamp", "type", "offset", "size", "responsetime"];

/// The index in a row of each of the [`COLUMN_NAMES`].
type ColumnIndexes = [usize; COLUMN_NAMES.len()];

const PUBLISHED_TYPE_COLUMN: usize = 3;
const PUBLISHED_COLUMNS: ColumnIndexes = [0, PUBLISHED_TYPE_COLUMN, 4, 5, 6];

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
const NS_PER_TICK: u128 = 100;

/// The most lines of title that can come before the table.
const MAX_TITLE_LINES: usize = 10;

/// The most outstanding requests that the parser remembers. A request's queue depth is stored in 16
/// bits, so a higher count would be of no use.
const MAX_TRACKED_REQUESTS: usize = u16::MAX as usize;

struct MsrParser {
    separator: char,
    columns: ColumnIndexes,
    /// The number of title and header lines that are still to come.
    lines_to_skip: usize,
    /// The time at which each outstanding request completes, with the earliest on top.
    completions_ns: BinaryHeap<Reverse<u128>>,
}

/// Returns a parser if an MSR table starts near the top of `head`, the first lines of a file.
pub(super) fn detect(head: &[&str]) -> Option<DetectedFormat> {
    for line_index in 0..head.len().min(MAX_TITLE_LINES + 1) {
        for separator in SEPARATORS {
            if let Some(parser) = MsrParser::for_table_at(head, line_index, separator) {
                return Some(DetectedFormat { format: TraceFormat::Msr, parser: Box::new(parser) });
            }
        }
    }
    None
}

/// Splits a line into its cells, and removes the spaces and quotes around each one.
fn split_cells(line: &str, separator: char) -> impl Iterator<Item = &str> {
    line.split(separator).map(|cell| cell.trim().trim_matches('"').trim())
}

/// Finds each of the [`COLUMN_NAMES`] among `cells`. Returns `None` if the cells are not a header.
fn find_named_columns(cells: &[String]) -> Option<ColumnIndexes> {
    let mut columns = ColumnIndexes::default();
    for (column, name) in columns.iter_mut().zip(COLUMN_NAMES) {
        *column = cells.iter().position(|cell| cell == name)?;
    }
    Some(columns)
}

fn is_request_type(cell: &str) -> bool {
    matches!(cell, "read" | "write")
}

impl MsrParser {
    /// Returns a parser if `head[line_index]` is the header of a table, or a row in the published
    /// layout.
    fn for_table_at(head: &[&str], line_index: usize, separator: char) -> Option<Self> {
        let cells: Vec<String> = split_cells(head[line_index], separator)
            .map(|cell| cell.replace([' ', '_'], ""))
            .collect();
        let (columns, first_row_index) = match find_named_columns(&cells) {
            Some(columns) => (columns, line_index + 1),
            None if is_request_type(cells.get(PUBLISHED_TYPE_COLUMN)?) => {
                (PUBLISHED_COLUMNS, line_index)
            }
            None => return None,
        };

        // A line above the table that looks like a row is a damaged row, and not a title. Parsing
        // starts at that line, so that the damage is reported.
        let damaged_row_index = head[..line_index].iter().position(|line| {
            line.starts_with(|first: char| first.is_ascii_digit()) && line.contains(separator)
        });
        let lines_to_skip = damaged_row_index.unwrap_or(first_row_index);
        Some(Self { separator, columns, lines_to_skip, completions_ns: BinaryHeap::new() })
    }

    /// Returns a row's cell for each of the [`COLUMN_NAMES`]. None of those cells may be empty.
    fn needed_cells<'a>(&self, row: &'a str) -> Result<[&'a str; COLUMN_NAMES.len()], Complaint> {
        let mut needed = [""; COLUMN_NAMES.len()];
        for (column, cell) in split_cells(row, self.separator).enumerate() {
            if let Some(name_index) = self.columns.iter().position(|wanted| *wanted == column) {
                needed[name_index] = cell;
            }
        }

        if let Some(name_index) = needed.iter().position(|cell| cell.is_empty()) {
            return Err(Complaint::new(format!("this row has no {}", COLUMN_NAMES[name_index])));
        }
        Ok(needed)
    }

    /// Records that a request was sent, and returns the queue depth including that request.
    fn record_send(&mut self, at_ns: u128, response_ns: u128) -> usize {
        while self.completions_ns.len() > MAX_TRACKED_REQUESTS
            || self.completions_ns.peek().is_some_and(|Reverse(end_ns)| *end_ns <= at_ns)
        {
            self.completions_ns.pop();
        }
        self.completions_ns.push(Reverse(at_ns + response_ns));
        self.completions_ns.len()
    }

    /// Identifies a row's device by its `Hostname` and `DiskNumber`. Those columns are known only
    /// in the published layout, so in any other layout all the rows count as requests for one
    /// device.
    fn device_id(&self, row: &str) -> u64 {
        if self.columns != PUBLISHED_COLUMNS {
            return 0;
        }
        hash_device_name(split_cells(row, self.separator).skip(1).take(2))
    }
}

impl LineParser for MsrParser {
    fn parse(&mut self, line: &str) -> Result<Option<UncheckedRequest>, Complaint> {
        if self.lines_to_skip > 0 {
            self.lines_to_skip -= 1;
            return Ok(None);
        }
        if split_cells(line, self.separator).all(str::is_empty) {
            return Ok(None);
        }

        let [time, request_type, offset, size, response_time] = self.needed_cells(line)?;
        if time.contains("e+") {
            return Err(Complaint::new(format!("a spreadsheet has rounded the time to `{time}`"))
                .help("use the file as it was published"));
        }
        let op = match request_type {
            "read" => TraceOp::Read,
            "write" => TraceOp::Write,
            _ => return Err(Complaint::unknown("type", request_type, ["read", "write"])),
        };

        let at_ns = u128::from(parse_number(time, "a time")?) * NS_PER_TICK;
        let response_ns = u128::from(parse_number(response_time, "a response time")?) * NS_PER_TICK;
        let depth = self.record_send(at_ns, response_ns);
        Ok(Some(UncheckedRequest {
            at_ns,
            device_id: self.device_id(line),
            op,
            offset: parse_number(offset, "an offset")?,
            bytes: parse_number(size, "a size")?,
            depth: Some(depth),
        }))
    }

    fn is_comment(&self, line: &str) -> bool {
        // A row whose first cell is a spreadsheet's error, such as `#VALUE!`, is not a comment.
        line.starts_with('#') && !split_cells(line, self.separator).any(is_request_type)
    }
}
