//! The MSR Cambridge CSV: `Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime`. Its times
//! are in ticks of 100 ns, and its offsets and sizes in bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ssdrig_model::text::Complaint;

use super::reader::Recognised;
use super::{Format, Op, Parser, Record, fingerprint, number};

const NAMES: [&str; 5] = ["timestamp", "type", "offset", "size", "responsetime"];
const USUAL_COLUMNS: [usize; 5] = [0, 3, 4, 5, 6];
const TICK_NS: u128 = 100;

/// The most lines of title above the table.
const MAX_TITLE_LINES: usize = 10;

struct Msr {
    separator: char,
    /// Where each of [`NAMES`] is.
    columns: [usize; 5],
    lines_above: usize,
    /// When each outstanding request ends.
    ends: BinaryHeap<Reverse<u128>>,
}

fn cells(line: &str, separator: char) -> impl Iterator<Item = &str> {
    line.split(separator).map(|cell| cell.trim().trim_matches('"').trim())
}

pub(super) fn recognise(head: &[&str]) -> Recognised {
    let table_at = |(index, line): (usize, &&str), separator: char| {
        let names: Vec<_> = cells(line, separator).map(|it| it.replace([' ', '_'], "")).collect();
        let named = NAMES.map(|name| names.iter().position(|it| it == name));
        let (columns, lines_above) = match named.iter().all(Option::is_some) {
            true => (named.map(Option::unwrap_or_default), index + 1),
            false => matches!(names.get(USUAL_COLUMNS[1])?.as_str(), "read" | "write")
                .then_some((USUAL_COLUMNS, index))?,
        };
        // What starts with a number is a damaged row, and no title.
        let titles = head[..index]
            .iter()
            .take_while(|line| {
                !line.starts_with(|it: char| it.is_ascii_digit()) || !line.contains(separator)
            })
            .count();
        Some(Msr {
            separator,
            columns,
            lines_above: if titles < index { titles } else { lines_above },
            ends: BinaryHeap::new(),
        })
    };
    let msr = head
        .iter()
        .enumerate()
        .take(MAX_TITLE_LINES + 1)
        .find_map(|line| [',', ';', '\t', '|'].into_iter().find_map(|it| table_at(line, it)))?;
    Some((Format::Msr, Box::new(msr)))
}

impl Parser for Msr {
    /// A spreadsheet's errors, such as `#VALUE!`, also start so.
    fn is_comment(&self, line: &str) -> bool {
        line.starts_with('#')
            && !cells(line, self.separator).any(|cell| matches!(cell, "read" | "write"))
    }

    fn parse(&mut self, line: &str) -> Result<Option<Record>, Complaint> {
        let mut found = [""; 5];
        for (column, cell) in cells(line, self.separator).enumerate() {
            self.columns
                .iter()
                .position(|it| *it == column)
                .into_iter()
                .for_each(|index| found[index] = cell);
        }
        if self.lines_above > 0 || cells(line, self.separator).all(str::is_empty) {
            self.lines_above = self.lines_above.saturating_sub(1);
            return Ok(None);
        }
        if let Some(missing) = found.iter().position(|cell| cell.is_empty()) {
            return Err(Complaint::new(format!("this row has no {}", NAMES[missing])));
        }
        let [time, kind, offset, size, response] = found;
        if time.contains("e+") {
            return Err(Complaint::new(format!("a spreadsheet has rounded the time to `{time}`"))
                .help("use the file as it was published"));
        }
        let op = match kind {
            "read" => Op::Read,
            "write" => Op::Write,
            _ => return Err(Complaint::unknown("type", kind, ["read", "write"])),
        };
        let at_ns = u128::from(number(time, "a time")?) * TICK_NS;
        while self.ends.len() > u16::MAX.into()
            || self.ends.peek().is_some_and(|end| end.0 <= at_ns)
        {
            self.ends.pop();
        }
        self.ends.push(Reverse(at_ns + u128::from(number(response, "a response time")?) * TICK_NS));
        let host_and_disk = cells(line, self.separator)
            .enumerate()
            .filter(|(column, _)| self.columns == USUAL_COLUMNS && matches!(column, 1 | 2));
        Ok(Some(Record {
            device: fingerprint(host_and_disk.take(2).map(|(_, cell)| cell)),
            at_ns,
            op,
            offset: number(offset, "an offset")?,
            bytes: number(size, "a size")?,
            depth: Some(self.ends.len()),
        }))
    }
}
