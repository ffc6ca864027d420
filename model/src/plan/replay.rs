//! A step that replays a trace.

use std::fmt;
use std::time::Duration;

use crate::ids::TraceHash;

pub const SYNTHETIC_TRACES: [&str; 5] = [
    "synthetic-2010-light",
    "synthetic-2010-heavy",
    "synthetic-2010-gaming",
    "synthetic-2011-heavy",
    "synthetic-2011-light",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Replay {
    pub trace: Trace,
    pub timing: Timing,
    pub fit: Fit,
    /// Empty until the machine that runs the step has read the trace.
    pub facts: TraceFacts,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trace {
    /// A built-in name, or the path as the plan has it. Only the CLI ever opens that.
    pub name: String,
    pub hash: Option<TraceHash>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Timing {
    /// Each request is due at its recorded time.
    #[default]
    Recorded,
    /// Each request goes as soon as the queue is no deeper than it was recorded to be.
    NoIdle,
}

/// What becomes of addresses beyond the span.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Fit {
    Wrap,
    Scale,
    #[default]
    Error,
}

/// What must be known of a trace before it is replayed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TraceFacts {
    pub requests: u64,
    pub trims: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
    /// Of any read or write.
    pub largest_bytes: u32,
    /// The end of its highest request.
    pub end_bytes: u64,
    /// Every bit that any offset or length has, which tells their alignment.
    pub address_bits: u64,
    pub duration: Duration,
}

impl Trace {
    pub fn is_synthetic(&self) -> bool {
        SYNTHETIC_TRACES.contains(&self.name.as_str())
    }
}

/// Two traces may have one name, so it has the start of the trace's hash.
impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.trace.name)?;
        if let Some(hash) = self.trace.hash {
            write!(f, " ({:.12})", hash.to_string())?;
        }
        f.write_str(match self.timing {
            Timing::Recorded => " as recorded",
            Timing::NoIdle => " with no idle time",
        })?;
        f.write_str(match self.fit {
            Fit::Wrap => ", wrapped to fit",
            Fit::Scale => ", scaled to fit",
            Fit::Error => "",
        })
    }
}
