//! fio's iolog. A line is `FILE ACTION [OFFSET LENGTH]`, and in version 3 starts with its microseconds.

use ssdrig_model::text::Complaint;

use super::reader::Recognised;
use super::{Format, Op, Parser, Record, fingerprint, number};

/// fio ignores a shorter `wait`.
const LEAST_WAIT_US: u64 = 100;

struct Iolog {
    has_times: bool,
    has_begun: bool,
    at_ns: u128,
}

fn header(line: &str) -> Option<Format> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["fio", "version", "2", "iolog"] => Some(Format::Iolog2),
        ["fio", "version", "3", "iolog"] => Some(Format::Iolog3),
        _ => None,
    }
}

pub(super) fn recognise(head: &[&str]) -> Recognised {
    let format = header(head[0])?;
    Some((
        format,
        Box::new(Iolog { has_times: format == Format::Iolog3, has_begun: false, at_ns: 0 }),
    ))
}

impl Parser for Iolog {
    fn parse(&mut self, mut line: &str) -> Result<Option<Record>, Complaint> {
        if !std::mem::replace(&mut self.has_begun, true) {
            return Ok(None);
        }
        if line.starts_with("fio") && header(line).is_some() {
            return Err(Complaint::new("a second log begins here").help(
                "fio appends to a log that exists, and so does each of numjobs: split the file",
            ));
        }
        if self.has_times {
            let (time, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            (self.at_ns, line) = (u128::from(number(time, "a time")?) * 1000, rest);
        }
        // A file's name may have spaces, so the line is read from its end.
        let mut words = line.split_whitespace().rev();
        let (length, offset, action, file) = match [(); 4].map(|()| words.next()) {
            [Some("add" | "open" | "close"), Some(_), ..] => return Ok(None),
            [Some("sync" | "datasync"), Some(file), ..] => ("0", "0", "sync", file),
            [Some(length), Some(offset), Some(action), Some(file)] => {
                (length, offset, action, file)
            }
            _ => return Err(Complaint::new("this is not FILE ACTION OFFSET LENGTH")),
        };
        let offset = number(offset, "an offset")?;
        let bytes = number(length, "a length")?;
        let op = match action {
            "read" => Op::Read,
            "write" => Op::Write,
            "trim" => Op::Trim,
            "sync" | "datasync" | "sync_file_range" => Op::Flush,
            "wait" if !self.has_times => {
                self.at_ns += if offset < LEAST_WAIT_US { 0 } else { u128::from(offset) * 1000 };
                return Ok(None);
            }
            _ => {
                return Err(Complaint::unknown(
                    "action",
                    action,
                    ["read", "write", "trim", "sync", "datasync"],
                ));
            }
        };
        Ok(Some(Record {
            at_ns: self.at_ns,
            device: fingerprint([file]),
            op,
            offset,
            bytes,
            depth: None,
        }))
    }
}
