//! blkparse's default text: `DEVICE CPU SEQUENCE SECONDS PID ACTION RWBS [SECTOR + COUNT] [PROGRAM]`.
//!
//! A request has a line for each stage. What the drive was sent is in the `D` lines. A trace that has
//! none, as that of a volume, is read by its `Q` lines.

use std::collections::VecDeque;

use ssdrig_model::text::Complaint;

use super::reader::Recognised;
use super::{Format, Op, Parser, Record, decimal_ns, fingerprint, sectors};

/// How the lines of its preamble and its closing statistics begin.
const SUMMARY: [&str; 15] = [
    "input file",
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
];

/// A request whose completion the trace lost is forgotten after this long, or this many others.
const LONGEST_NS: u128 = 5_000_000_000;
const MOST_OUTSTANDING: usize = 1024;

struct Blkparse {
    action: &'static str,
    /// When each was sent, and where to, if the trace has completions.
    outstanding: Option<VecDeque<(u128, u64)>>,
    /// Those that the driver turned back, and that will be sent a second time.
    requeued: Vec<(u64, u64)>,
}

fn action(line: &str) -> Option<&str> {
    let mut words = line.split_whitespace();
    let (major, minor) = words.next()?.split_once(',')?;
    major.parse::<u32>().and(minor.parse::<u32>()).ok().and(words.nth(4))
}

pub(super) fn recognise(head: &[&str]) -> Recognised {
    head.iter().find(|line| !line.starts_with(SUMMARY[0])).and_then(|line| action(line))?;
    let has = |wanted| head.iter().any(|line| action(line) == Some(wanted));
    Some((
        Format::Blkparse,
        Box::new(Blkparse {
            action: if has("d") { "d" } else { "q" },
            outstanding: has("c").then(VecDeque::new),
            requeued: Vec::new(),
        }),
    ))
}

impl Blkparse {
    /// Takes note of a request, and returns the depth that it makes, if the trace tells.
    fn send(&mut self, at_ns: u128, offset: Option<u64>) -> Option<usize> {
        let all = self.outstanding.as_mut()?;
        while all.len() >= MOST_OUTSTANDING
            || all.front().is_some_and(|(sent_ns, _)| sent_ns + LONGEST_NS < at_ns)
        {
            all.pop_front();
        }
        let depth = all.len() + 1;
        all.extend(offset.map(|offset| (at_ns, offset)));
        Some(depth)
    }

    /// A completion covers all that was merged into its request.
    fn complete(&mut self, (start, bytes): (u64, u64)) {
        if let Some(all) = &mut self.outstanding {
            all.retain(|(_, offset)| !(start..start.saturating_add(bytes)).contains(offset));
        }
    }
}

impl Parser for Blkparse {
    fn parse(&mut self, line: &str) -> Result<Option<Record>, Complaint> {
        let Some(action) = action(line) else {
            let is_summary = SUMMARY.iter().any(|start| line.starts_with(start))
                || line.trim_end_matches(':').ends_with(')');
            return if is_summary {
                Ok(None)
            } else {
                Err(Complaint::new("this is not a line of blkparse's"))
            };
        };
        let is_ours = action == self.action;
        if !is_ours && !matches!(action, "c" | "r") {
            return Ok(None);
        }
        let mut words = line.split_whitespace().skip(3);
        let [Some(time), _, _, Some(flags), first, plus, count] = [(); 7].map(|()| words.next())
        else {
            return Err(Complaint::new("this line ends before its flags"));
        };
        let range = match (first, plus, count) {
            (Some(first), Some("+"), Some(count)) => {
                Some((sectors(first, "a sector")?, sectors(count, "a count")?))
                    .filter(|it| it.1 > 0)
            }
            _ if line.ends_with(']') => None,
            _ => return Err(Complaint::new("this line has no SECTOR + COUNT")),
        };
        if !is_ours {
            if action == "c" {
                self.complete(range.unwrap_or_default());
            } else if self.action == "d" && self.requeued.len() < MOST_OUTSTANDING {
                self.requeued.extend(range);
            }
            return Ok(None);
        }
        if let Some(index) = self.requeued.iter().position(|it| Some(*it) == range) {
            self.requeued.swap_remove(index);
            return Ok(None);
        }
        let op = match (range, flags.trim_start_matches('f').chars().next()) {
            (None, _) if flags.starts_with('f') => Op::Flush,
            (None, _) | (_, Some('n')) => return Ok(None),
            (_, Some('r')) => Op::Read,
            (_, Some('w')) => Op::Write,
            (_, Some('d')) => Op::Trim,
            _ => {
                return Err(Complaint::new(format!(
                    "`{flags}` is not a read, a write, a discard or a flush"
                )));
            }
        };
        let at_ns = decimal_ns(time, 9)?;
        let (offset, bytes) = range.unwrap_or_default();
        let depth = self.send(at_ns, range.map(|it| it.0));
        Ok(Some(Record {
            at_ns,
            device: fingerprint(line.split_whitespace().next()),
            op,
            offset,
            bytes,
            depth,
        }))
    }
}
