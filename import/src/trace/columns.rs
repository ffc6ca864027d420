//! Parses the rows of any format that has a [`Layout`](super::layouts::Layout).

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use ssdrig_model::text::{Complaint, counted};
use ssdrig_model::trace_options::{AddressUnit, TimeUnit, TraceFormat, TraceOptions};
use ssdrig_model::units::rough_duration;

use super::TraceOp;
use super::checker::MAX_TRANSFER_BYTES;
use super::fields::{parse_bytes, parse_time_ns};
use super::layouts::{OpCode, RowKind};
use super::parser::{DetectedFormat, LineParser, UncheckedRequest};
use super::table::{self, Table};

/// The most outstanding requests that the parser remembers. A request's queue depth is stored in 16
/// bits, so a higher count would be of no use.
const MAX_TRACKED_REQUESTS: usize = u16::MAX as usize;

const HOW_TO_USE_BYTES: &str = "--address-unit bytes, or address_unit = \"bytes\" in a replay step";

struct ColumnParser {
    table: Table,
    /// What the user or the file has stated. Anything else may be an assumption.
    stated: TraceOptions,
    time_unit: TimeUnit,
    offset_unit: AddressUnit,
    length_unit: AddressUnit,
    title_lines_left: usize,
    /// The time at which each outstanding request completes, with the earliest on top.
    completions_ns: BinaryHeap<Reverse<u128>>,
    empty_request_count: usize,
    other_command_count: usize,
    /// Whether every time so far has been a whole number of seconds.
    has_only_whole_seconds: bool,
}

/// Returns a parser if `head`, the first lines of a file, has a table of requests. One of the
/// file's `comments` may state the unit of its times.
pub(super) fn detect(
    head: &[&str],
    comments: &[&str],
    mut stated: TraceOptions,
) -> Result<Option<DetectedFormat>, Complaint> {
    // The two simulators share one layout, and the name of either states its unit of time.
    let (format, simulators_unit) = match stated.format {
        Some(TraceFormat::MqSim) => (Some(TraceFormat::DiskSim), Some(TimeUnit::Nanoseconds)),
        Some(TraceFormat::DiskSim) => (stated.format, Some(TimeUnit::Milliseconds)),
        other => (other, None),
    };
    let Some(table) = table::find(head, format)? else { return Ok(None) };
    let layout = table.layout;

    if layout.time_unit.is_none() {
        let commented_unit = comments.iter().find_map(|comment| parse_unit_comment(comment));
        stated.time_unit = stated.time_unit.or(commented_unit).or(simulators_unit);
    }
    let time_unit =
        stated.time_unit.or(layout.time_unit).unwrap_or_else(|| guess_time_unit(&table, head));
    let offset_unit = stated.address_unit.unwrap_or(layout.offset_unit);
    let has_one_unit = layout.length_unit == layout.offset_unit;
    let length_unit = if has_one_unit { offset_unit } else { layout.length_unit };

    let format = match (layout.format, time_unit) {
        (TraceFormat::DiskSim, TimeUnit::Nanoseconds) => TraceFormat::MqSim,
        (format, _) => format,
    };
    let parser = ColumnParser {
        title_lines_left: table.title_lines,
        table,
        stated,
        time_unit,
        offset_unit,
        length_unit,
        completions_ns: BinaryHeap::new(),
        empty_request_count: 0,
        other_command_count: 0,
        has_only_whole_seconds: time_unit == TimeUnit::Seconds,
    };
    Ok(Some(DetectedFormat { format, parser: Box::new(parser) }))
}

/// Returns the unit that a comment such as `# unit: us` states, or `None` for any other comment.
fn parse_unit_comment(comment: &str) -> Option<TimeUnit> {
    TimeUnit::parse(comment.strip_prefix('#')?.trim().strip_prefix("unit:")?).ok()
}

/// Guesses the unit of a file's times, for a format whose files differ.
fn guess_time_unit(table: &Table, head: &[&str]) -> TimeUnit {
    let rows = head.iter().filter(|line| table.is_request(line));
    let times: Vec<&str> = rows.filter_map(|line| Some(table.split_row(line).ok()?.time)).collect();

    if table.layout.format == TraceFormat::CloudPhysics {
        // The traces were recorded in microseconds, but some copies are cut to seconds. Many
        // requests share a second, and few share a microsecond.
        let repeats = times.windows(2).filter(|pair| pair[0] == pair[1]).count();
        return if 2 * repeats > times.len() { TimeUnit::Seconds } else { TimeUnit::Microseconds };
    }
    // DiskSim writes milliseconds with fractions, and MQSim writes whole nanoseconds.
    if times.iter().any(|time| time.contains('.')) {
        TimeUnit::Milliseconds
    } else {
        TimeUnit::Nanoseconds
    }
}

impl ColumnParser {
    fn assumes_address_unit(&self) -> bool {
        self.table.layout.is_address_unit_assumed && self.stated.address_unit.is_none()
    }

    fn parse_op(&self, cell: &str) -> Result<RowKind, Complaint> {
        let op_code = self.table.layout.op_code;
        op_code.parse(cell).ok_or_else(|| match op_code {
            OpCode::Words { read, write } => Complaint::new(format!("unknown type `{cell}`"))
                .help(format!("a read is `{read}`, and a write is `{write}`")),
            OpCode::Flags => Complaint::new(format!(
                "`{cell}` is not a hexadecimal number, as the flags must be"
            )),
            OpCode::Scsi => Complaint::new(format!("`{cell}` is not a SCSI operation code"))
                .help("write it in hexadecimal, such as 28 for a read and 2a for a write"),
        })
    }

    fn parse_length(&self, cell: &str) -> Result<u64, Complaint> {
        let bytes = parse_bytes(cell, self.length_unit, "a length")?;
        let is_in_sectors = self.length_unit == AddressUnit::SECTORS;
        if bytes > MAX_TRANSFER_BYTES && is_in_sectors && self.assumes_address_unit() {
            return Err(Complaint::new(format!("{cell} sectors are too many for one request"))
                .help(format!("if the trace counts in bytes, use {HOW_TO_USE_BYTES}")));
        }
        Ok(bytes)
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
}

impl LineParser for ColumnParser {
    fn parse(&mut self, line: &str) -> Result<Option<UncheckedRequest>, Complaint> {
        if self.title_lines_left > 0 {
            self.title_lines_left -= 1;
            return Ok(None);
        }
        // The header comes again wherever several files were joined into one.
        if self.table.header.as_deref() == Some(line) || self.table.is_empty_row(line) {
            return Ok(None);
        }

        let row = self.table.split_row(line)?;
        let at_ns = parse_time_ns(row.time, self.time_unit)?;
        let RowKind::Request(op) = self.parse_op(row.op)? else {
            self.other_command_count += 1;
            return Ok(None);
        };
        let offset = parse_bytes(row.offset, self.offset_unit, "an offset")?;
        let bytes = self.parse_length(row.length)?;
        if bytes == 0 && op != TraceOp::Flush && self.table.layout.allows_empty_requests {
            self.empty_request_count += 1;
            return Ok(None);
        }

        self.has_only_whole_seconds &= !row.time.contains('.');
        let depth = match row.response_time {
            Some(cell) => Some(self.record_send(at_ns, parse_time_ns(cell, self.time_unit)?)),
            None => None,
        };
        Ok(Some(UncheckedRequest { at_ns, device_id: row.device_id, op, offset, bytes, depth }))
    }

    fn is_comment(&self, line: &str) -> bool {
        // A row whose first cell is a spreadsheet's error, such as `#VALUE!`, is not a comment.
        let is_spreadsheet_error = ["#value!", "#ref!", "#name?", "#num!", "#div/0!", "#n/a"]
            .iter()
            .any(|error| line.starts_with(error));
        line.starts_with('#') && !is_spreadsheet_error
    }

    fn assumptions(&self, trace_length: Duration) -> Vec<String> {
        let layout = self.table.layout;
        let mut assumptions = Vec::new();
        if self.table.is_doubtful && self.stated.format.is_none() {
            assumptions.push(format!(
                "the trace was read in the format {}, although its times or its header are unlike \
                 that format's; if that is wrong, use --format, or trace_format in a replay step",
                layout.format.name()
            ));
        }
        if layout.time_unit.is_none() && self.stated.time_unit.is_none() {
            assumptions.push(format!(
                "the trace's times were read as {}, which makes it {} long; if that is wrong, use \
                 --time-unit, or time_unit in a replay step",
                self.time_unit.name(),
                rough_duration(trace_length)
            ));
        }
        if self.assumes_address_unit() {
            let has_one_unit = layout.length_unit == layout.offset_unit;
            assumptions.push(format!(
                "the trace's {} were read as 512-byte sectors; if they are bytes, use \
                 {HOW_TO_USE_BYTES}",
                if has_one_unit { "offsets and lengths" } else { "offsets" }
            ));
        }
        assumptions
    }

    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if self.has_only_whole_seconds {
            remarks.push(
                "the trace's times are whole seconds, so all the requests of one second are due \
                 together; timing = \"no-idle\" ignores the times"
                    .to_owned(),
            );
        }
        if self.empty_request_count > 0 {
            let requests = counted(self.empty_request_count, "request");
            remarks.push(format!("ssdrig left out {requests} with a length of 0"));
        }
        if self.other_command_count > 0 {
            let commands = counted(self.other_command_count, "SCSI command");
            remarks.push(format!("ssdrig left out {commands} other than a read, write or flush"));
        }
        remarks
    }
}
