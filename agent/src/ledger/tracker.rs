//! Records one worker's writes and flushes in the ledger, and checks its reads against the ledger.
//! The *ledger* is the record of what data each address must hold.

use std::collections::VecDeque;
use std::ops::Range;

use ssdrig_model::task::Load;
use ssdrig_model::verification::Verification;

use super::Ledger;
use super::layer::Layer;
use crate::operation::{Io, Op};
use crate::pattern::FoundData;

/// One worker's connection to the ledger, for one step.
///
/// # Calling contract
///
/// 1. If the tracker [`needs_ordering`](Self::needs_ordering), hold back any I/O that conflicts
///    with one in flight.
/// 2. Call [`record_send`](Self::record_send) just before each I/O is submitted.
/// 3. Call [`record_completion`](Self::record_completion) when the I/O has succeeded.
/// 4. If the tracker [`checks_reads`](Self::checks_reads), pass what each read returned to
///    [`check_read`](Self::check_read).
/// 5. Call [`finish`](Self::finish) when the worker ends.
#[derive(Debug)]
pub(crate) struct IoTracker<'a> {
    ledger: &'a Ledger,
    /// The ledger's record of this step's writes, if the step writes.
    layer: Option<&'a Layer>,
    /// Which writes have been flushed, if the step has `flush_every`.
    flushes: Option<FlushCoverage>,
    /// The outcome of the reads so far, if the step verifies them.
    verification: Option<Verification>,
}

/// Tracks the writes of one worker that its flushes have made durable. A flush covers the writes
/// that had completed when the flush was sent.
#[derive(Debug, Default)]
struct FlushCoverage {
    /// How many writes are covered by a flush that has completed. These are always the writes that
    /// completed earliest.
    covered_writes: usize,
    /// The addresses of the other completed writes, in the order in which they completed.
    uncovered_offsets: VecDeque<u64>,
    /// For each slot (place in the worker's queue) that holds a flush, how many writes had
    /// completed when the flush was sent.
    writes_before_flush: Vec<usize>,
    has_completed_flush: bool,
}

impl<'a> IoTracker<'a> {
    pub(super) fn new(ledger: &'a Ledger, layer: Option<&'a Layer>, load: &Load) -> Self {
        let mut tracker = Self { ledger, layer, flushes: None, verification: None };
        if load.options.flush_every.is_some() {
            let writes_before_flush = vec![0; load.queue_depth as usize];
            tracker.flushes =
                Some(FlushCoverage { writes_before_flush, ..FlushCoverage::default() });
        }
        if load.options.verifies {
            tracker.verification = Some(Verification::default());
        }
        tracker
    }

    /// Returns whether an I/O must wait for any I/O in flight that it
    /// [conflicts](Io::conflicts_with) with. A drive may do two such I/Os in either order, or
    /// interleave them, and the ledger could then not know what the addresses hold.
    #[inline]
    pub fn needs_ordering(&self) -> bool {
        self.layer.is_some()
    }

    #[inline]
    pub fn checks_reads(&self) -> bool {
        self.verification.is_some()
    }

    /// Records an I/O that is about to be sent in `slot`. A write gets its serial number here.
    #[inline]
    pub fn record_send(&mut self, slot: usize, io: &mut Io) {
        if let Op::Write { serial, .. } = &mut io.op {
            if let Some(layer) = self.layer {
                *serial = layer.record_write(io.offset);
            }
        } else if io.op == Op::Flush
            && let Some(flushes) = &mut self.flushes
        {
            flushes.writes_before_flush[slot] = flushes.completed_writes();
        }
    }

    /// Sets a write's serial number to the one that [`record_send`](Self::record_send) will choose
    /// if this write is sent next, so that its data can be generated early. Nothing is recorded.
    pub fn predict_serial(&self, io: &mut Io) {
        if let Op::Write { serial, .. } = &mut io.op
            && let Some(layer) = self.layer
        {
            *serial = layer.next_serial(io.offset);
        }
    }

    /// Records that the I/O in `slot` has succeeded.
    #[inline]
    pub fn record_completion(&mut self, slot: usize, io: Io) {
        let Some(flushes) = &mut self.flushes else { return };
        match io.op {
            Op::Write { .. } => flushes.uncovered_offsets.push_back(io.offset),
            Op::Flush => flushes.complete_flush(slot),
            Op::Read | Op::Trim | Op::Erase => {}
        }
    }

    /// Checks what a read `found` in `range` against the ledger.
    pub fn check_read(&mut self, range: Range<u64>, found: FoundData) {
        if let Some(verification) = &mut self.verification {
            self.ledger.check_read(range, found, verification);
        }
    }

    /// Tells the ledger which of the worker's writes are still unflushed. Returns the outcome of
    /// the worker's reads, if they were checked.
    pub fn finish(self) -> Option<Verification> {
        if let Some(layer) = self.layer
            && let Some(flushes) = self.flushes
        {
            layer.record_unflushed_writes(flushes.uncovered_offsets.into_iter());
            if flushes.has_completed_flush {
                layer.record_own_flush();
            }
        }
        self.verification
    }
}

impl FlushCoverage {
    #[inline]
    fn completed_writes(&self) -> usize {
        self.covered_writes + self.uncovered_offsets.len()
    }

    #[inline]
    fn complete_flush(&mut self, slot: usize) {
        let writes_before = self.writes_before_flush[slot];
        debug_assert!(writes_before <= self.completed_writes(), "a flush covers completed writes");

        // Flushes can complete out of order, so a later one may have covered these writes already.
        let newly_covered = writes_before.saturating_sub(self.covered_writes);
        self.uncovered_offsets.drain(..newly_covered);
        self.covered_writes += newly_covered;
        self.has_completed_flush = true;
    }
}
