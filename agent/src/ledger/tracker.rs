//! Records one worker's changes (writes and TRIMs) and flushes in the ledger, and checks its reads
//! against the ledger. The *ledger* is the record of what data each address must hold.

use std::collections::VecDeque;
use std::ops::Range;

use ssdrig_model::ledger::{WarmupEnd, WorkerRecord};
use ssdrig_model::task::Load;
use ssdrig_model::verification::Verification;

use super::layer::{Layer, Lookup};
use super::table::GOLDEN_RATIO;
use super::{Durability, Ledger};
use crate::operation::{Io, Op};
use crate::pattern::FoundData;

/// The value in `in_flight` of a slot that holds no change.
const NO_CHANGE: u64 = u64::MAX;

/// One worker's connection to the ledger, for one step.
///
/// # Calling contract
///
/// 1. If the tracker [`needs_ordering`](Self::needs_ordering), hold back any I/O that conflicts
///    with one in flight.
/// 2. Call [`record_send`](Self::record_send) just before each I/O is submitted.
/// 3. Call [`record_completion`](Self::record_completion) when the I/O has succeeded. Send nothing
///    more once an I/O has failed.
/// 4. If the tracker [`checks_reads`](Self::checks_reads), pass what each read returned to
///    [`check_read`](Self::check_read).
/// 5. Call [`publish`](Self::publish) about once a second, and when the worker ends.
#[derive(Debug)]
pub(crate) struct IoTracker<'a> {
    ledger: &'a Ledger,
    /// The index of the step's layer, if the step changes the drive.
    layer_index: Option<usize>,
    /// That layer, if its changes are tracked.
    tracked_layer: Option<&'a Layer>,
    worker: usize,
    /// The worker's counts. `completed` is brought up to date only when it is needed.
    counts: WorkerRecord,
    /// For each slot (place in the worker's queue), the number of the change that it holds.
    in_flight: Vec<u64>,
    durability: Durability,
    /// Whether the drive may have lost power, after which nothing becomes durable.
    is_power_in_doubt: bool,
    /// For each slot that holds a flush, what that flush will cover.
    flushes: Vec<FlushCoverage>,
    /// The completed writes that no flush has covered, in the order in which they completed. They
    /// are kept only if the table must learn which of them become durable.
    unflushed: Option<UnflushedWrites>,
    /// The outcome of the reads so far, if the step verifies them.
    verification: Option<Verification>,
    /// Where the last piece of the read that is being checked ended, and what it held.
    last_piece: (u64, FoundData),
}

/// A flush covers the writes that had completed when it was sent.
#[derive(Debug, Clone, Copy, Default)]
struct FlushCoverage {
    /// This many changes, from the first, had all completed.
    changes: u64,
    /// This many writes had completed in all.
    completed_writes: usize,
}

#[derive(Debug, Default)]
struct UnflushedWrites {
    /// How many earlier writes a flush has covered.
    flushed_count: usize,
    writes: VecDeque<Io>,
}

impl<'a> IoTracker<'a> {
    pub(super) fn new(
        ledger: &'a Ledger,
        layer_index: Option<usize>,
        worker: usize,
        load: &Load,
        durability: Durability,
    ) -> Self {
        let layer = layer_index.map(|index| &ledger.layers[index]);
        let tracked_layer = layer.filter(|layer| layer.record.is_tracked);
        let mut unflushed = None;
        if tracked_layer.is_some_and(|layer| matches!(layer.lookup, Lookup::Table))
            && ledger.setup.cuts_power
            && load.options.flush_every.is_some()
        {
            unflushed = Some(UnflushedWrites::default());
        }

        let depth = load.queue_depth as usize;
        Self {
            ledger,
            layer_index,
            tracked_layer,
            worker,
            counts: WorkerRecord::default(),
            in_flight: vec![NO_CHANGE; depth],
            durability,
            is_power_in_doubt: false,
            flushes: vec![FlushCoverage::default(); depth],
            unflushed,
            verification: if load.options.verifies { Some(Verification::default()) } else { None },
            last_piece: (0, FoundData::Garbage),
        }
    }

    /// Returns whether an I/O must wait for any I/O in flight that it
    /// [conflicts](Io::conflicts_with) with. A drive may do two such I/Os in either order, or
    /// interleave them, and the ledger could then not know what the addresses hold.
    #[inline]
    pub fn needs_ordering(&self) -> bool {
        self.tracked_layer.is_some()
    }

    #[inline]
    pub fn checks_reads(&self) -> bool {
        self.verification.is_some()
    }

    /// Records an I/O that is about to be sent in `slot`. A write gets its serial number here.
    #[inline]
    pub fn record_send(&mut self, slot: usize, io: &mut Io) {
        let (Some(layer), Some(index)) = (self.tracked_layer, self.layer_index) else { return };
        match io.op {
            Op::Write { .. } | Op::Trim => {
                self.predict_serial(io);
                self.counts.sent += 1;
                self.counts.digest = add_to_digest(self.counts.digest, *io);
                self.in_flight[slot] = self.counts.sent;
                if matches!(layer.lookup, Lookup::Table) {
                    self.ledger.enter_change(index, *io, self.ledger.risk_to_new_change());
                }
            }
            Op::Flush => {
                let unflushed = self.unflushed.as_ref();
                self.flushes[slot] = FlushCoverage {
                    changes: self.completed_changes(),
                    completed_writes: unflushed
                        .map_or(0, |unflushed| unflushed.flushed_count + unflushed.writes.len()),
                };
            }
            Op::Read | Op::Erase => {}
        }
    }

    /// Sets a write's serial number to the one that it will have if it is sent next, so that its
    /// data can be generated early. Nothing is recorded.
    #[inline]
    pub fn predict_serial(&self, io: &mut Io) {
        if let Op::Write { serial, .. } = &mut io.op
            && let Some(layer) = self.tracked_layer
        {
            *serial = layer.serial(self.worker, self.counts.sent + 1);
        }
    }

    /// Records that the I/O in `slot` has succeeded.
    #[inline]
    pub fn record_completion(&mut self, slot: usize, io: Io) {
        let (Some(layer), Some(index)) = (self.tracked_layer, self.layer_index) else { return };
        self.in_flight[slot] = NO_CHANGE;
        if self.is_power_in_doubt {
            return;
        }

        match io.op {
            Op::Write { .. } if self.durability == Durability::OnCompletion => {
                if self.ledger.setup.cuts_power && matches!(layer.lookup, Lookup::Table) {
                    self.ledger.make_durable(index, io);
                }
            }
            Op::Write { .. } => {
                if let Some(unflushed) = &mut self.unflushed {
                    unflushed.writes.push_back(io);
                }
            }
            Op::Flush => self.complete_flush(index, self.flushes[slot]),
            Op::Read | Op::Trim | Op::Erase => {}
        }
    }

    fn complete_flush(&mut self, layer_index: usize, coverage: FlushCoverage) {
        self.ledger.record_flush_in_step();
        // Flushes can complete out of order, so a later one may have covered these writes already.
        self.counts.durable = self.counts.durable.max(coverage.changes);
        if let Some(UnflushedWrites { flushed_count, writes }) = &mut self.unflushed {
            let newly_flushed = coverage.completed_writes.saturating_sub(*flushed_count);
            *flushed_count += newly_flushed;
            for io in writes.drain(..newly_flushed) {
                self.ledger.make_durable(layer_index, io);
            }
        }
    }

    /// Returns how many changes, from the first, have all completed.
    fn completed_changes(&self) -> u64 {
        let oldest_in_flight = self.in_flight.iter().copied().min().unwrap_or(NO_CHANGE);
        self.counts.sent.min(oldest_in_flight - 1)
    }

    fn update_counts(&mut self) {
        self.counts.completed = self.completed_changes();
        if self.durability == Durability::OnCompletion && !self.is_power_in_doubt {
            self.counts.durable = self.counts.completed;
        }
    }

    /// Records that the drive may have lost its power. A flush that completes after that may have
    /// reached the drive once the power was back, and then proves nothing about the earlier writes.
    pub fn doubt_power(&mut self) {
        self.update_counts();
        self.is_power_in_doubt = true;
    }

    pub fn record_end_of_warmup(&mut self, end: WarmupEnd) {
        self.counts.warmup_end = Some(end);
    }

    /// Checks what a read `found` in `range` against the ledger. The pieces of one read must come in
    /// the order of their addresses.
    pub fn check_read(&mut self, range: Range<u64>, found: FoundData) {
        let Some(verification) = &mut self.verification else { return };
        let (last_end, last_found) = std::mem::replace(&mut self.last_piece, (range.end, found));

        // A drive writes each of its sectors whole, and one of those may hold several pieces.
        let sector_bytes = self.ledger.setup.sector_bytes;
        let mut start = range.start;
        if !start.is_multiple_of(sector_bytes)
            && start == last_end
            && found != last_found
            && matches!([last_found, found], [FoundData::Written(_), FoundData::Written(_)])
        {
            let end = start.next_multiple_of(sector_bytes).min(range.end);
            self.ledger.check_read(start..end, FoundData::Torn, self.layer_index, verification);
            start = end;
        }
        self.ledger.check_read(start..range.end, found, self.layer_index, verification);
    }

    pub fn has_found_wrong_data(&self) -> bool {
        self.verification.as_ref().is_some_and(|verification| verification.flawed_bytes() > 0)
    }

    /// Returns the outcome of the worker's reads, if they were checked. No later read is checked.
    pub fn take_verification(&mut self) -> Option<Verification> {
        self.verification.take()
    }

    /// Tells the ledger how far the worker has got. It has finished `done` of its share of the step.
    pub fn publish(&mut self, done: u64) {
        let Some(index) = self.layer_index else { return };
        self.update_counts();
        self.ledger.set_running_counts(index, self.worker, WorkerRecord { done, ..self.counts });
    }
}

/// Returns the hash of a worker's changes so far, given that of those before `io`.
#[inline]
pub(super) fn add_to_digest(digest: u64, io: Io) -> u64 {
    let size_and_kind = u64::from(io.bytes) << 1 | u64::from(io.op == Op::Trim);
    (digest.rotate_left(5) ^ io.offset ^ size_and_kind << 32).wrapping_mul(GOLDEN_RATIO)
}
