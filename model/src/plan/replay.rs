//! The settings of a step that replays a trace, like fio's `read_iolog`.

use std::fmt;
use std::time::Duration;

use crate::ids::TraceHash;
use crate::trace_options::TraceOptions;

/// The names of the traces that are built into ssdrig.
pub const SYNTHETIC_TRACES: [&str; 5] = [
    "synthetic-2010-light",
    "synthetic-2010-heavy",
    "synthetic-2010-gaming",
    "synthetic-2011-heavy",
    "synthetic-2011-light",
];

/// Which trace a step replays, and how.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Replay {
    pub trace: TraceRef,
    pub timing: ReplayTiming,
    pub fit: TraceFit,
    /// The trace's totals. They are all zero until the machine that runs the step has read the
    /// trace.
    pub facts: TraceFacts,
}

/// The name and the hash by which a plan refers to a trace.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TraceRef {
    /// The name of a built-in trace, or the path as the plan gives it. Only the `ssdrig` command
    /// opens that path. A lab's agents and coordinator know the file by its hash.
    pub name: String,
    /// The hash of the trace's contents, if it came from a file.
    pub hash: Option<TraceHash>,
    /// How the step says that the file is to be read.
    pub options: TraceOptions,
    /// What had to be assumed in reading the file, such as the unit of its addresses.
    pub assumptions: Option<String>,
}

/// When a replay sends each request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplayTiming {
    /// Each request is due at its recorded time.
    #[default]
    Recorded,
    /// Recorded times are ignored. Each request is sent as soon as the queue is no deeper than it
    /// was when the trace recorded that request.
    NoIdle,
}

/// What a replay does if its trace has addresses beyond the step's span.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TraceFit {
    /// Addresses wrap round to the start of the span.
    Wrap,
    /// All addresses are scaled down in proportion.
    Scale,
    /// The step is refused.
    #[default]
    Error,
}

/// The totals of a trace that must be known before it is replayed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TraceFacts {
    /// The number of requests of every kind, including TRIMs.
    pub requests: u64,
    pub trims: u64,
    pub flushes: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
    /// The size of the largest read or write.
    pub largest_bytes: u32,
    /// The highest address at which any request ends.
    pub end_bytes: u64,
    /// The bitwise OR of every offset and length. Its lowest set bit gives their common alignment.
    pub address_bits: u64,
    pub duration: Duration,
}

impl TraceRef {
    /// Identifies the trace within its plan. One file that is read in two ways is two traces.
    pub fn key(&self) -> String {
        format!("{}{}", self.name, self.options)
    }

    pub fn is_synthetic(&self) -> bool {
        SYNTHETIC_TRACES.contains(&self.name.as_str())
    }
}

/// This text goes into a step's summary. Runs store their summaries and may be compared by them, so
/// the text must not change. Two traces may have the same name, so the text includes the start of
/// the trace's hash.
impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.trace.name)?;
        if let Some(hash) = self.trace.hash {
            write!(f, " ({:.12})", hash.to_string())?;
        }
        f.write_str(match self.timing {
            ReplayTiming::Recorded => " as recorded",
            ReplayTiming::NoIdle => " with no idle time",
        })?;
        f.write_str(match self.fit {
            TraceFit::Wrap => ", wrapped to fit",
            TraceFit::Scale => ", scaled to fit",
            TraceFit::Error => "",
        })
    }
}
