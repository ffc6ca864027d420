//! Traces. All of them stream, so none is ever held in memory.
//!
//! A file in any [`Format`] is read once, by the machine that has it, and packed into a [`Library`].
//! From there on it is known only by its hash.

mod blkparse;
mod disksim;
mod iolog;
mod library;
mod lines;
mod msr;
mod reader;
mod stats;
pub mod synthetic;
#[cfg(test)]
mod tests;

pub use library::{Incoming, Library, Requests};
pub use reader::{Format, Reader};
use ssdrig_model::text::Complaint;
pub use stats::Stats;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    /// From the first request. It never goes back.
    pub at_ns: u64,
    pub op: Op,
    pub offset: u64,
    pub bytes: u32,
    /// How many requests were outstanding once it was sent, if the trace has their completions.
    pub depth: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Read,
    Write,
    Trim,
    Flush,
}

/// A request as its line has it, before it is checked.
#[derive(Debug, Clone, Copy)]
struct Record {
    at_ns: u128,
    /// The [`fingerprint`] of its device's or its file's name.
    device: u64,
    op: Op,
    offset: u64,
    bytes: u64,
    depth: Option<usize>,
}

/// Reads the lines of one format, in lower case and trimmed.
trait Parser {
    /// `None` for a line that belongs in the format, and is no request.
    fn parse(&mut self, line: &str) -> Result<Option<Record>, Complaint>;

    fn is_comment(&self, line: &str) -> bool {
        line.starts_with('#')
    }

    /// Its unit of time, if the file does not tell.
    fn assumed_unit(&self) -> Option<&'static str> {
        None
    }
}

fn fingerprint<'a>(words: impl IntoIterator<Item = &'a str>) -> u64 {
    words
        .into_iter()
        .flat_map(str::bytes)
        .fold(0, |sum: u64, byte| sum.wrapping_mul(257).wrapping_add(byte.into()))
}

fn number(text: &str, what: &str) -> Result<u64, Complaint> {
    text.parse()
        .map_err(|_| Complaint::new(format!("`{text}` is not a whole number, as {what} must be")))
}

fn sectors(text: &str, what: &str) -> Result<u64, Complaint> {
    number(text, what)?
        .checked_mul(512)
        .ok_or_else(|| Complaint::new(format!("`{text}` is too large for {what}")))
}

/// A decimal number of some unit that is 10 to the `power` nanoseconds.
fn decimal_ns(text: &str, power: usize) -> Result<u128, Complaint> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|it| it.is_ascii_digit()) {
        return Err(Complaint::new(format!("`{text}` is not a time")));
    }
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(power);
    Ok(digits.fold(number(whole, "a time")?.into(), |ns: u128, digit| {
        ns * 10 + u128::from(digit - b'0')
    }))
}
