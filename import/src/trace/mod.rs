//! Reads, stores and generates the I/O traces that a `replay` step sends to a drive. A trace is
//! always streamed, and is never held in memory.
//!
//! The machine that has a trace file reads it once with a [`TraceReader`], and packs its requests
//! (saves them in a binary format) into a [`TraceLibrary`]. From then on, the trace is identified
//! only by its hash.

mod blkparse;
mod checker;
mod columns;
mod fields;
mod format;
mod iolog;
mod layouts;
mod library;
mod lines;
mod parser;
mod reader;
mod stats;
pub mod synthetic;
mod table;
#[cfg(test)]
mod tests;
mod unpack;

pub use library::{PackedTraceWriter, TraceLibrary, TraceRequests};
pub use reader::TraceReader;
pub use stats::TraceStats;

/// One I/O request of a trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TraceRequest {
    /// The time since the trace's first request. It never decreases from one request to the next.
    pub at_ns: u64,
    pub op: TraceOp,
    /// The request's address in bytes. A flush has an offset and a length of 0.
    pub offset: u64,
    pub bytes: u32,
    /// The number of outstanding requests just after this one was sent, including this one. The
    /// depth is known only if the trace records completions.
    pub depth: Option<u16>,
}

/// What a request of a trace does. Packed traces store these numbers, so they must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TraceOp {
    Read = 0,
    Write = 1,
    Trim = 2,
    Flush = 3,
}
