//! Reading a trace: finding its format from its first lines, and checking each request.

use std::collections::VecDeque;
use std::io::Read;
use std::time::Duration;

use ssdrig_model::text::{Complaint, printable};
use ssdrig_model::units::{GIB, MIB, rough_duration, size};

use super::lines::{Line, Lines};
use super::{Op, Parser, Record, Request, blkparse, disksim, iolog, msr};

/// How many lines are looked at to tell the format, and which of its parts the file uses.
const LOOK_AHEAD: usize = 4096;

const MAX_REQUESTS: u64 = 4_000_000_000;
const MAX_TRANSFER_BYTES: u64 = 64 * MIB;
const MAX_TRIM_BYTES: u64 = 1024 * GIB;
const TRIM_PIECE_BYTES: u64 = 2 * GIB;
const MAX_OFFSET: u64 = 1 << 60;
const MAX_DAYS: u128 = 366;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Iolog2,
    Iolog3,
    Blkparse,
    Msr,
    /// With times in milliseconds.
    DiskSim,
    /// The same, with times in nanoseconds.
    MqSim,
}

pub struct Reader {
    pub format: Format,
    /// The lines that were no request: headers, comments, and a request's other events.
    pub other_lines: u64,
    /// The requests that were dated before the one above them, and were given its time.
    out_of_order: u64,
    /// The device of the first request, and whether any had another.
    device: Option<u64>,
    has_several_devices: bool,
    /// What is left of a TRIM that is too large for one request.
    rest: Option<Record>,
    lines: Lines,
    ahead: VecDeque<Line>,
    line: Line,
    parser: Box<dyn Parser + Send>,
    requests: u64,
    /// The times of the first request and the last.
    times_ns: Option<(u128, u128)>,
    all_whole_sectors: bool,
}

impl Format {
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

impl Reader {
    pub fn new(source: impl Read + Send + 'static) -> Result<Self, Complaint> {
        let mut lines = Lines::new(source)?;
        let mut ahead = VecDeque::new();
        let mut line = Line::default();
        while ahead.len() < LOOK_AHEAD && lines.read(&mut line)? {
            ahead.push_back(std::mem::take(&mut line));
        }
        let head: Vec<_> =
            ahead.iter().map(|line| line.text.as_str()).filter(|it| !it.starts_with('#')).collect();
        let first = ahead
            .iter()
            .find(|it| !it.text.starts_with('#'))
            .ok_or_else(|| Complaint::new("the trace is empty"))?;
        let unknown = || {
            let shown: String = first.text.chars().take(60).collect();
            Complaint::new(format!(
                "line {}: `{}` is in no format that ssdrig knows",
                first.number,
                printable(&shown)
            ))
            .help(
                "use a fio iolog of version 2 or 3, blkparse's text, MSR Cambridge CSV, or \
                 DiskSim's or MQSim's ASCII",
            )
        };
        let (format, parser) =
            [iolog::recognise, blkparse::recognise, msr::recognise, disksim::recognise]
                .iter()
                .find_map(|recognise| recognise(&head))
                .ok_or_else(unknown)?;
        let stated = ahead
            .iter()
            .find_map(|line| disksim::with_stated_unit(&line.text))
            .filter(|_| matches!(format, Format::DiskSim | Format::MqSim));
        let (format, parser) = stated.unwrap_or((format, parser));
        Ok(Self {
            format,
            other_lines: 0,
            out_of_order: 0,
            device: None,
            has_several_devices: false,
            rest: None,
            lines,
            ahead,
            line,
            parser,
            requests: 0,
            times_ns: None,
            all_whole_sectors: true,
        })
    }

    /// What its user should know of how it was read, once it has been.
    pub fn remarks(&self) -> Vec<String> {
        let length = rough_duration(Duration::from_nanos(
            self.times_ns.map_or(0, |(first, last)| (last - first) as u64),
        ));
        let assumed = |unit| {
            format!(
                "its times were read as {unit}, which makes it {length} long; if that is wrong, \
                 start it with a line such as `# unit: us`"
            )
        };
        let merged = "it has requests for several devices or files, which all count as one drive's";
        let reordered = format!(
            "{} of its requests are dated before the one above them, and follow that one at once",
            self.out_of_order
        );
        let remarks = [
            self.parser.assumed_unit().map(assumed),
            self.has_several_devices.then(|| merged.to_owned()),
            (self.out_of_order > 0).then_some(reordered),
        ];
        remarks.into_iter().flatten().collect()
    }

    fn read(&mut self) -> Result<Option<Request>, Complaint> {
        if let Some(rest) = self.rest.take() {
            return self.check(rest).map(Some);
        }
        loop {
            match self.ahead.pop_front() {
                Some(line) => self.line = line,
                None if self.lines.read(&mut self.line)? => {}
                None if self.requests == 0 => {
                    return Err(Complaint::new("the trace has no requests")
                        .help("of blkparse's events, it needs the D or the Q ones"));
                }
                None => return Ok(None),
            }
            let record = if self.parser.is_comment(&self.line.text) {
                Ok(None)
            } else {
                self.parser.parse(&self.line.text)
            };
            match record.and_then(|record| record.map(|it| self.check(it)).transpose()) {
                Ok(None) => self.other_lines += 1,
                Ok(request) => return Ok(request),
                Err(Complaint { cause, help }) => {
                    let cut = if self.line.is_unended {
                        ", and the file ends there: it may be cut short"
                    } else {
                        ""
                    };
                    return Err(Complaint {
                        cause: format!("line {}: {}{cut}", self.line.number, printable(&cause)),
                        help,
                    });
                }
            }
        }
    }

    fn check(&mut self, record: Record) -> Result<Request, Complaint> {
        let Record { at_ns, device, op, offset, mut bytes, depth } = record;
        self.has_several_devices |= *self.device.get_or_insert(device) != device;
        if op == Op::Trim
            && (TRIM_PIECE_BYTES + 1..=MAX_TRIM_BYTES).contains(&bytes)
            && offset <= MAX_OFFSET - bytes
        {
            self.rest = Some(Record {
                offset: offset + TRIM_PIECE_BYTES,
                bytes: bytes - TRIM_PIECE_BYTES,
                ..record
            });
            bytes = TRIM_PIECE_BYTES;
        }
        let (offset, bytes) = if op == Op::Flush { (0, 0) } else { (offset, bytes) };
        let (first_ns, last_ns) = self.times_ns.unwrap_or((at_ns, at_ns));
        if let Some(cause) = self.objection(op, offset, bytes, at_ns.saturating_sub(first_ns)) {
            return Err(Complaint::new(cause));
        }
        self.requests += 1;
        self.all_whole_sectors &= bytes.is_multiple_of(512);
        self.out_of_order += u64::from(at_ns < last_ns);
        self.times_ns = Some((first_ns, at_ns.max(last_ns)));
        let at_ns = (at_ns.max(last_ns) - first_ns) as u64;
        let depth = depth.map(|it| it.min(u16::MAX.into()) as u16);
        Ok(Request { at_ns, op, offset, bytes: bytes as u32, depth })
    }

    /// Why the next request cannot be this one, which comes `after_ns` the first.
    fn objection(&self, op: Op, offset: u64, bytes: u64, after_ns: u128) -> Option<String> {
        let most_bytes = if op == Op::Trim { MAX_TRIM_BYTES } else { MAX_TRANSFER_BYTES };
        let may_be_cut = self.line.is_unended && self.requests > 0 && self.all_whole_sectors;
        if op != Op::Flush && !(1..=most_bytes).contains(&bytes) {
            Some(format!(
                "this request has {bytes} bytes, and may have from 1 to {}",
                size(most_bytes)
            ))
        } else if offset > MAX_OFFSET - bytes {
            Some(format!("no drive has an address of {offset}"))
        } else if after_ns > MAX_DAYS * 86_400_000_000_000 {
            Some(format!("this request is over {MAX_DAYS} days after the first"))
        } else if self.requests == MAX_REQUESTS {
            Some(format!("a trace has at most {MAX_REQUESTS} requests"))
        } else if may_be_cut && !bytes.is_multiple_of(512) {
            Some(format!("only this request is not whole sectors, with its {bytes} bytes"))
        } else {
            None
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Request, Complaint>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a reader of {}", self.format.name())
    }
}

/// A format, with the parser for the file that has it.
pub(super) type Recognised = Option<(Format, Box<dyn Parser + Send>)>;
