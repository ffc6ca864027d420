//! The I/Os of a replay step: a trace's requests, in order, with their addresses mapped onto the
//! drive.

use std::{fmt, io};

use ssdrig_import::trace::{self, TraceLibrary, TraceRequest, TraceRequests};
use ssdrig_model::plan::{Replay, ReplayTiming};
use ssdrig_model::task::{Load, TraceAddressMapper};

use crate::operation::{Io, Op};

/// Reads a trace one request ahead, and turns each request into an I/O.
pub(crate) struct TraceReplayer {
    requests: TraceRequests,
    address_mapper: TraceAddressMapper,
    timing: ReplayTiming,
    /// Whether the trace's TRIMs are sent. If not, they are skipped.
    sends_trims: bool,
    /// The next request to send, or `None` once the trace has ended.
    next_request: Option<TraceRequest>,
    /// The time in the trace of `next_request`. Once the trace has ended, this is the time of its
    /// last request.
    trace_time_ns: u64,
    /// When the replay started, on the device's clock.
    pub(super) started_ns: u64,
    /// The error that ended the trace early, if one did.
    pub(super) error: Option<io::Error>,
}

impl TraceReplayer {
    /// Opens the trace of `replay`. If that fails, the replayer has no requests and keeps the
    /// error, so the step reports it just as it would an error in the middle of the trace.
    pub fn open(library: &TraceLibrary, load: &Load, replay: &Replay, sector_bytes: u32) -> Self {
        let requests: TraceRequests = match library.open(&replay.trace) {
            Ok(requests) => requests,
            Err(error) => Box::new(std::iter::once(Err(error))),
        };
        let mut replayer = Self {
            requests,
            address_mapper: TraceAddressMapper::new(load, sector_bytes),
            timing: replay.timing,
            sends_trims: load.trims(),
            next_request: None,
            trace_time_ns: 0,
            started_ns: 0,
            error: None,
        };
        replayer.read_next_request();
        replayer
    }

    fn read_next_request(&mut self) {
        self.next_request = None;
        for request in &mut self.requests {
            match request {
                Ok(TraceRequest { op: trace::TraceOp::Trim, .. }) if !self.sends_trims => {}
                Ok(request) => {
                    self.trace_time_ns = request.at_ns;
                    self.next_request = Some(request);
                    return;
                }
                Err(error) => {
                    self.error = Some(error);
                    return;
                }
            }
        }
    }

    /// Returns whether the trace has no more requests.
    pub(super) fn is_exhausted(&self) -> bool {
        self.next_request.is_none()
    }

    /// Returns when the next request is due, if the replay keeps to the trace's recorded times.
    pub(super) fn due_ns(&self) -> Option<u64> {
        if self.timing == ReplayTiming::Recorded {
            Some(self.started_ns + self.trace_time_ns)
        } else {
            None
        }
    }

    /// Returns the next I/O. A write gets `write_op` as its operation, because a trace does not say
    /// what data to write. Returns `None` if the trace has ended, or if the I/O must wait for one
    /// of the `outstanding` I/Os to complete.
    pub(super) fn take(&mut self, outstanding: usize, write_op: Op) -> Option<Io> {
        let request = self.next_request?;
        // A replay that ignores the recorded times keeps to the recorded queue depths instead.
        if self.timing != ReplayTiming::Recorded
            && let Some(recorded_depth) = request.depth
            && outstanding >= usize::from(recorded_depth)
        {
            return None;
        }
        self.read_next_request();

        let op = match request.op {
            trace::TraceOp::Read => Op::Read,
            trace::TraceOp::Write => write_op,
            trace::TraceOp::Trim => Op::Trim,
            trace::TraceOp::Flush => return Some(Io::FLUSH),
        };
        let range = self.address_mapper.map_request(request.offset, request.bytes.into());
        Some(Io { op, offset: range.start, bytes: (range.end - range.start) as u32 })
    }
}

impl fmt::Debug for TraceReplayer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TraceReplayer")
            .field("next_request", &self.next_request)
            .finish_non_exhaustive()
    }
}
