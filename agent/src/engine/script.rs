//! The I/Os of a replay: a trace's requests, placed on the drive, each when its turn comes.

use std::{fmt, io};

use ssdrig_import::trace::{self, Library, Request, Requests};
use ssdrig_model::plan::{Replay, Timing};
use ssdrig_model::task::{Load, Placer};

use super::{Io, Op};

pub(crate) struct Script {
    requests: Requests,
    placer: Placer,
    timing: Timing,
    sends_trims: bool,
    /// The next request, and when the one before it was due if there is no next.
    next: Option<Request>,
    at_ns: u64,
    pub(super) from_ns: u64,
    /// Why the trace ended early.
    pub(super) error: Option<io::Error>,
}

impl Script {
    pub fn open(library: &Library, load: &Load, replay: &Replay, sector_bytes: u32) -> Self {
        let requests =
            library.open(&replay.trace).unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
        let placer = Placer::new(load, sector_bytes);
        let timing = replay.timing;
        let sends_trims = load.trims();
        let mut script = Self {
            requests,
            placer,
            timing,
            sends_trims,
            next: None,
            at_ns: 0,
            from_ns: 0,
            error: None,
        };
        script.advance();
        script
    }

    fn advance(&mut self) {
        let is_sent = |it: &io::Result<Request>| {
            self.sends_trims || !matches!(it, Ok(Request { op: trace::Op::Trim, .. }))
        };
        self.next = self
            .requests
            .find(is_sent)
            .and_then(|it| it.map_err(|error| self.error = Some(error)).ok());
        self.at_ns = self.next.map_or(self.at_ns, |it| it.at_ns);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.next.is_none()
    }

    pub(super) fn due_ns(&self) -> Option<u64> {
        (self.timing == Timing::Recorded).then(|| self.from_ns + self.at_ns)
    }

    /// The next I/O, unless it must wait for some of those that are `outstanding`. `write` is what a write becomes.
    pub(super) fn take(&mut self, outstanding: usize, write: Op) -> Option<Io> {
        let may_go = |it: &Request| {
            self.timing == Timing::Recorded
                || it.depth.is_none_or(|depth| outstanding < depth.into())
        };
        let Request { op, offset, bytes, .. } = self.next.filter(may_go)?;
        self.advance();
        let op = match op {
            trace::Op::Read => Op::Read,
            trace::Op::Write => write,
            trace::Op::Trim => Op::Trim,
            trace::Op::Flush => return Some(Io::FLUSH),
        };
        let range = self.placer.place(offset, bytes.into());
        Some(Io { op, offset: range.start, bytes: (range.end - range.start) as u32 })
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Script").field("next", &self.next).finish_non_exhaustive()
    }
}
