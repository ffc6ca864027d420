//! One worker's dealings with the ledger in one step.

use std::collections::VecDeque;
use std::ops::Range;

use ssdrig_model::task::Load;
use ssdrig_model::verification::Verification;

use super::Ledger;
use super::layer::Layer;
use crate::engine::{Io, Op};
use crate::pattern::Found;

#[derive(Debug)]
pub(crate) struct Tracker<'a> {
    ledger: &'a Ledger,
    /// The step's own, if it writes.
    layer: Option<&'a Layer>,
    flushes: Option<Flushes>,
    verification: Option<Verification>,
}

/// A flush covers the writes that had completed when it was sent.
#[derive(Debug, Default)]
struct Flushes {
    /// The addresses of completed writes that no flush is known to cover, and how many came before those.
    uncovered: VecDeque<u64>,
    covered: usize,
    /// For the flush in each slot, how many writes it covers.
    covers: Vec<usize>,
    any_completed: bool,
}

impl<'a> Tracker<'a> {
    pub(super) fn new(ledger: &'a Ledger, layer: Option<&'a Layer>, load: &Load) -> Self {
        let flushes =
            |_| Flushes { covers: vec![0; load.queue_depth as usize], ..Flushes::default() };
        let verification = load.options.verifies.then(Verification::default);
        Self { ledger, layer, flushes: load.options.flush_every.map(flushes), verification }
    }

    /// Whether an I/O must wait for one in flight that it [clashes](Io::clashes_with) with. A drive
    /// may do the two in either order, or interleave them, and then nothing could be said of the data.
    #[inline]
    pub fn needs_order(&self) -> bool {
        self.layer.is_some()
    }

    #[inline]
    pub fn checks_reads(&self) -> bool {
        self.verification.is_some()
    }

    /// Takes note of an I/O that is about to be sent, and gives a write its serial number.
    #[inline]
    pub fn send(&mut self, slot: usize, io: &mut Io) {
        match (&mut io.op, self.layer, &mut self.flushes) {
            (Op::Write { serial, .. }, Some(layer), _) => *serial = layer.write(io.offset),
            (Op::Flush, _, Some(flushes)) => {
                flushes.covers[slot] = flushes.covered + flushes.uncovered.len()
            }
            _ => {}
        }
    }

    /// Gives a write the serial number that [`send`](Self::send) will give it if it is sent next.
    pub fn predict(&self, io: &mut Io) {
        if let (Op::Write { serial, .. }, Some(layer)) = (&mut io.op, self.layer) {
            *serial = layer.next_serial(io.offset);
        }
    }

    #[inline]
    pub fn completed(&mut self, slot: usize, io: Io) {
        match (io.op, &mut self.flushes) {
            (Op::Write { .. }, Some(flushes)) => flushes.uncovered.push_back(io.offset),
            (Op::Flush, Some(flushes)) => {
                let newly = flushes.covers[slot].saturating_sub(flushes.covered);
                flushes.uncovered.drain(..newly);
                (flushes.covered, flushes.any_completed) = (flushes.covered + newly, true);
            }
            _ => {}
        }
    }

    pub fn found(&mut self, range: Range<u64>, found: Found) {
        if let Some(tally) = &mut self.verification {
            self.ledger.judge(range, found, tally);
        }
    }

    pub fn finish(self) -> Option<Verification> {
        if let (Some(layer), Some(flushes)) = (self.layer, self.flushes) {
            layer.flushed_but_for(flushes.uncovered.into_iter(), flushes.any_completed);
        }
        self.verification
    }
}
