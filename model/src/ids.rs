//! The identifiers of runs, of each agent's share of a run (a *part*), and of I/O traces.

use std::fmt;
use std::str::FromStr;

use crate::text::Complaint;

/// The number by which users know a run. A number is unique within one `SSDRIG_HOME` folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub u64);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for RunId {
    type Err = Complaint;

    fn from_str(text: &str) -> Result<Self, Complaint> {
        text.parse().map(Self).map_err(|_| {
            Complaint::new(format!("`{text}` is not a run's number"))
                .help("`ssdrig runs` lists them")
        })
    }
}

/// A run's random identity. Agents and coordinators use it in place of the run's number, so that an
/// agent's old results can never be filed under another lab's run of the same number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunKey(pub [u8; 16]);

impl RunKey {
    /// Reads a key in the form in which it is displayed.
    pub fn from_hex(text: &str) -> Option<Self> {
        Some(Self(u128::from_str_radix(text, 16).ok()?.to_be_bytes()))
    }
}

impl fmt::Display for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Identifies one attempt at one part of a run.
///
/// A part is the share of a run that one agent carries out under one lease (an exclusive grant) of
/// drives. If the run's drives start each step at the same moment, a part is all of them that are
/// on one host. Otherwise it is a single drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartId {
    pub run: RunKey,
    /// The part's index within the run, from 0.
    pub index: u32,
    /// The number of the attempt, from 1.
    pub attempt: u32,
}

impl fmt::Display for PartId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.run, self.index, self.attempt)
    }
}

/// The SHA-256 of an I/O trace in ssdrig's own packed format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TraceHash(pub [u8; 32]);

impl fmt::Display for TraceHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for byte in self.0 {
            write!(f, "{byte:02x}")?;
        }
        Ok(())
    }
}
