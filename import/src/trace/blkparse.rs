//! Parses blkparse's default text output, in which each line is one event:
//!
//! ```text
//! DEVICE CPU SEQUENCE SECONDS PID ACTION RWBS [SECTOR + COUNT] [PROGRAM]
//! ```
//!
//! A request has an event for each stage of the block layer. The `D` events are what the drive was
//! sent, so those are replayed. A trace that has no `D` events, such as the trace of a logical
//! volume, is replayed from its `Q` events. One that has neither is replayed from its `C` events.

use std::collections::VecDeque;

use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::{AddressUnit, TimeUnit, TraceFormat};

use super::TraceOp;
use super::fields::{first_words, hash_device_name, parse_bytes, parse_time_ns};
use super::parser::{DetectedFormat, LineParser, UncheckedRequest};

/// The start of each line that blkparse prints before the events.
const PREAMBLE_PREFIX: &str = "input file";

/// The starts of the lines of statistics that blkparse prints after the events.
const STATISTICS_PREFIXES: [&str; 15] = [
    "cpu",
    "total",
    "reads ",
    "read ",
    "writes ",
    "pc read",
    "pc events",
    "io unplugs",
    "allocation wait",
    "dispatch wait",
    "completion wait",
    "throughput",
    "events",
    "skips",
    "trace started",
];

/// A trace can lose events. A request that has been outstanding for longer than this is assumed to
/// have lost its completion, and no longer counts towards the queue depth.
const MAX_OUTSTANDING_NS: u128 = 5_000_000_000;

/// The parser remembers at most this many outstanding requests, and at most this many requeued
/// requests.
const MAX_TRACKED_REQUESTS: usize = 1024;

/// The `ACTION` of an event.
#[derive(Clone, Copy, PartialEq)]
enum BlockAction {
    /// `Q`: the request entered the block layer.
    Queued,
    /// `D`: the request was sent to the driver.
    Dispatched,
    /// `R`: the driver handed the request back, and it will be dispatched again.
    Requeued,
    /// `C`: the request completed.
    Completed,
    Other,
}

/// The fields of an event that a replay needs.
struct BlockEvent<'a> {
    seconds: &'a str,
    /// The flags that say what kind of request the event is about.
    rwbs: &'a str,
    /// The addresses of the request, or `None` if it covers no sectors.
    range: Option<ByteRange>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct ByteRange {
    offset: u64,
    bytes: u64,
}

/// A request that has been sent, and whose completion has not been seen.
struct OutstandingRequest {
    sent_ns: u128,
    offset: u64,
}

struct BlkparseParser {
    /// The action whose events become the trace's requests.
    replayed_action: BlockAction,
    /// The outstanding requests, oldest first, or `None` if the trace has no completions.
    outstanding: Option<VecDeque<OutstandingRequest>>,
    /// The requests that were requeued. Their second dispatch must not count as another request.
    requeued: Vec<ByteRange>,
    /// Whether a heading of the statistics has come since the last event.
    is_in_statistics: bool,
}

/// Returns a parser if `head`, the first lines of a file, is blkparse's output.
pub(super) fn detect(head: &[&str]) -> Option<DetectedFormat> {
    let first_event = head.iter().find(|line| !line.starts_with(PREAMBLE_PREFIX))?;
    parse_action(first_event)?;

    let has_action = |action| head.iter().any(|line| parse_action(line) == Some(action));
    let preferred = [BlockAction::Dispatched, BlockAction::Queued, BlockAction::Completed];
    let replayed_action =
        preferred.into_iter().find(|action| has_action(*action)).unwrap_or(BlockAction::Queued);
    let knows_depth =
        replayed_action != BlockAction::Completed && has_action(BlockAction::Completed);
    let outstanding = if knows_depth { Some(VecDeque::new()) } else { None };

    let parser = BlkparseParser {
        replayed_action,
        outstanding,
        requeued: Vec::new(),
        is_in_statistics: false,
    };
    Some(DetectedFormat { format: TraceFormat::Blkparse, parser: Box::new(parser) })
}

impl LineParser for BlkparseParser {
    fn parse(&mut self, line: &str) -> Result<Option<UncheckedRequest>, Complaint> {
        let Some(action) = parse_action(line) else {
            // A heading of the statistics ends with its device, as `CPU0 (8,0):` does. Versions of
            // blkparse differ in the lines that follow it, but none of them starts with a number.
            let is_heading = line.trim_end_matches(':').ends_with(')');
            self.is_in_statistics |= is_heading;
            let is_statistic = self.is_in_statistics && line.starts_with(char::is_alphabetic);
            if is_heading || is_statistic || is_known_preamble_or_statistic(line) {
                return Ok(None);
            }
            return Err(Complaint::new("this line is not in blkparse's format"));
        };
        self.is_in_statistics = false;

        if action == self.replayed_action {
            return self.parse_request(line);
        }
        if action == BlockAction::Completed {
            self.record_completion(&parse_event(line)?);
        } else if action == BlockAction::Requeued {
            self.record_requeue(&parse_event(line)?);
        }
        Ok(None)
    }

    fn remarks(&self) -> Vec<String> {
        if self.replayed_action != BlockAction::Completed {
            return Vec::new();
        }
        vec!["the trace has only completions, so each request is due when it completed".to_owned()]
    }
}

impl BlkparseParser {
    /// Parses an event of the replayed action. Returns `None` if the event repeats a requeued
    /// request, or is not a kind of request that can be replayed.
    fn parse_request(&mut self, line: &str) -> Result<Option<UncheckedRequest>, Complaint> {
        let event = parse_event(line)?;
        if let Some(index) = self.requeued.iter().position(|range| Some(*range) == event.range) {
            self.requeued.swap_remove(index);
            return Ok(None);
        }
        let Some(op) = parse_op(&event)? else { return Ok(None) };

        let at_ns = parse_time_ns(event.seconds, TimeUnit::Seconds)?;
        let depth = self.record_send(at_ns, event.range);
        let ByteRange { offset, bytes } = event.range.unwrap_or_default();
        let device_id = hash_device_name(line.split_whitespace().take(1));
        Ok(Some(UncheckedRequest { at_ns, device_id, op, offset, bytes, depth }))
    }

    /// Records that a request was sent. Returns the queue depth including that request, or `None`
    /// if the trace has no completions.
    fn record_send(&mut self, at_ns: u128, range: Option<ByteRange>) -> Option<usize> {
        let outstanding = self.outstanding.as_mut()?;
        while outstanding.len() >= MAX_TRACKED_REQUESTS
            || outstanding.front().is_some_and(|oldest| oldest.sent_ns + MAX_OUTSTANDING_NS < at_ns)
        {
            outstanding.pop_front();
        }

        let depth = outstanding.len() + 1;
        // A flush is not tracked, because it has no address by which to match its completion.
        if let Some(range) = range {
            outstanding.push_back(OutstandingRequest { sent_ns: at_ns, offset: range.offset });
        }
        Some(depth)
    }

    /// Ends every outstanding request that starts within the event's range. There can be several,
    /// because one completion covers all the requests that the block layer merged.
    fn record_completion(&mut self, event: &BlockEvent) {
        if let Some(outstanding) = &mut self.outstanding
            && let Some(range) = event.range
        {
            let completed = range.offset..range.offset.saturating_add(range.bytes);
            outstanding.retain(|request| !completed.contains(&request.offset));
        }
    }

    /// Remembers a request that will have a second `D` event, if `D` events are being replayed.
    fn record_requeue(&mut self, event: &BlockEvent) {
        if self.replayed_action == BlockAction::Dispatched
            && self.requeued.len() < MAX_TRACKED_REQUESTS
            && let Some(range) = event.range
        {
            self.requeued.push(range);
        }
    }
}

/// Returns the action of the event on `line`, or `None` if the line is not an event.
fn parse_action(line: &str) -> Option<BlockAction> {
    let mut words = line.split_whitespace();
    let (major, minor) = words.next()?.split_once(',')?;
    if major.parse::<u32>().is_err() || minor.parse::<u32>().is_err() {
        return None;
    }

    // The action comes after the CPU, the sequence number, the time and the PID. blkparse prints it
    // as a capital, but the reader has put the line in lower case.
    Some(match words.nth(4)? {
        "q" => BlockAction::Queued,
        "d" => BlockAction::Dispatched,
        "r" => BlockAction::Requeued,
        "c" => BlockAction::Completed,
        _ => BlockAction::Other,
    })
}

fn is_known_preamble_or_statistic(line: &str) -> bool {
    line.starts_with(PREAMBLE_PREFIX)
        || STATISTICS_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
}

/// Parses an event's line, which is already in lower case.
fn parse_event(line: &str) -> Result<BlockEvent<'_>, Complaint> {
    let [_device, _cpu, _sequence, Some(seconds), _pid, _action, Some(rwbs), sector, plus, count] =
        first_words(line.split_whitespace())
    else {
        return Err(Complaint::new("this line ends before its RWBS flags"));
    };

    let range = match (sector, plus, count) {
        (Some(sector), Some("+"), Some(count)) => {
            let offset = parse_bytes(sector, AddressUnit::SECTORS, "a sector")?;
            let bytes = parse_bytes(count, AddressUnit::SECTORS, "a count")?;
            if bytes > 0 { Some(ByteRange { offset, bytes }) } else { None }
        }
        // A flush or a pass-through command has no sectors, but its line still ends in `[PROGRAM]`.
        _ if line.ends_with(']') => None,
        _ => return Err(Complaint::new("this line has no SECTOR + COUNT")),
    };
    Ok(BlockEvent { seconds, rwbs, range })
}

/// Returns what the event's request does, or `None` if it neither moves data nor flushes.
fn parse_op(event: &BlockEvent) -> Result<Option<TraceOp>, Complaint> {
    if event.range.is_none() {
        let is_flush = event.rwbs.starts_with('f');
        return Ok(if is_flush { Some(TraceOp::Flush) } else { None });
    }

    // A leading `F` is a flush that is attached to the request. That flush is not replayed.
    match event.rwbs.trim_start_matches('f').chars().next() {
        Some('r') => Ok(Some(TraceOp::Read)),
        Some('w') => Ok(Some(TraceOp::Write)),
        Some('d') => Ok(Some(TraceOp::Trim)),
        Some('n') => Ok(None),
        _ => Err(Complaint::new(format!(
            "`{}` is not a read, a write, a discard or a flush",
            event.rwbs
        ))),
    }
}
