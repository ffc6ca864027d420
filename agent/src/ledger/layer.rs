//! A layer is what one step, or one stream of a step, did to a drive. The ledger stacks the layers
//! to know what data each address must hold.
//!
//! A *change* is a write or a TRIM. Each worker numbers its changes from 1. A write's data holds its
//! *serial number*, which is made of the layer's number, the worker's index and the change's number.

use std::ops::Range;

use ssdrig_model::ledger::{Fate, LayerRecord};
use ssdrig_model::plan::IoKind;
use ssdrig_model::task::Load;

use crate::operation::{SERIAL_WORKER_SHIFT, first_serial};
use crate::pattern::FoundData;

#[derive(Debug, Default)]
pub(super) struct Layer {
    /// The layer's durable form. Its workers' counts are all 0 until the step has ended.
    pub record: LayerRecord,
    /// The number that the serials of the layer's writes begin with.
    pub number: u32,
    /// The index of the first layer of the same step.
    pub first_of_step: usize,
    pub lookup: Lookup,
    /// What every write holds, if the step writes zeros or repeated bytes, which carry no serial
    /// number.
    pub fixed_data: Option<FoundData>,
    /// How much of its span the step can plausibly have left trimmed. This is 0 if it has no TRIMs.
    pub most_trimmed_bytes: u64,
    /// Whether another stream of the step works on some of the same addresses.
    pub shares_addresses: bool,
    /// Whether the step cuts the drive's power with I/O in flight.
    pub cuts_power: bool,
    /// Whether a newer layer has replaced all of this one.
    pub is_covered: bool,
}

/// How the ledger finds the layer's last change to an address.
#[derive(Debug, Default)]
pub(super) enum Lookup {
    /// There is no need to, because the layer's range may hold anything. It was trimmed, or it was
    /// written in a way that cannot be checked.
    #[default]
    Unknown,
    /// Each worker writes its share of the span in order and wraps round, so its count of writes
    /// says which write each block got last.
    InOrder { block_bytes: u64, shares: Vec<WorkerShare> },
    /// The changes are in the ledger's table.
    Table,
    /// The changes are only counted. Nothing in this run checks them, and a later run that does
    /// will generate them again.
    Later,
}

/// One worker's share of a layer that is written in order.
#[derive(Debug)]
pub(super) struct WorkerShare {
    range: Range<u64>,
    blocks: u64,
    /// The block at which the worker began. It is not the first if the step was resumed.
    first_block: u64,
}

/// Which of a worker's changes count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Changes {
    Sent,
    /// Only those that no power cut was allowed to lose.
    Safe,
}

/// Returns a generous limit on how much of its span `load` leaves trimmed, however long it runs.
pub(super) fn most_trimmed_bytes(load: &Load) -> u64 {
    const MARGIN: f64 = 3.0;
    const SPARE_BLOCKS: u64 = 16;
    if !load.trims() {
        return 0;
    }
    // An address is left trimmed if its last change was a TRIM. With `trim_first`, that is so only
    // while its write is in flight.
    let trims = load.options.trims.fraction();
    let changes = trims + load.options.share_of(IoKind::Write, load.reads).fraction();
    let in_flight = u64::from(load.queue_depth) * u64::from(load.options.workers);
    let in_long_run = (load.span_bytes() as f64 * trims / changes * MARGIN) as u64;
    in_long_run + (in_flight + SPARE_BLOCKS) * u64::from(load.block_bytes)
}

impl Lookup {
    /// Divides the span of a `load` that is written in order among its workers, as the engine does.
    pub fn in_order(load: &Load) -> Self {
        let block_bytes = u64::from(load.block_bytes);
        let mut shares = Vec::new();
        for worker in 0..load.options.workers {
            let range = load.slice_for_worker(&load.range, worker);
            let blocks = (range.end - range.start).div_ceil(block_bytes);
            let first_block = load.ios_done_earlier(worker) % blocks.max(1);
            shares.push(WorkerShare { range, blocks, first_block });
        }
        Self::InOrder { block_bytes, shares }
    }
}

impl Layer {
    /// Returns the serial number of a `worker`'s change that has this `number`.
    #[inline]
    pub fn serial(&self, worker: usize, number: u64) -> u64 {
        first_serial(self.number) + ((worker as u64) << SERIAL_WORKER_SHIFT) + number
    }

    /// Returns how many of a `worker`'s changes count.
    #[inline]
    pub fn count(&self, worker: usize, changes: Changes) -> u64 {
        let counts = &self.record.workers[worker];
        if changes == Changes::Safe && self.is_at_risk() { counts.durable } else { counts.sent }
    }

    /// Returns whether a power cut may have lost the writes that the layer did not make durable.
    #[inline]
    pub fn is_at_risk(&self) -> bool {
        self.record.fate == Fate::AtRisk
    }

    /// Returns whether the layer's range holds `offset`. Lowers `end` to the first address after
    /// `offset` for which the answer differs.
    #[inline]
    pub fn contains(&self, offset: u64, end: &mut u64) -> bool {
        let range = &self.record.range;
        if offset < range.start {
            *end = range.start.min(*end);
        } else if offset < range.end {
            *end = range.end.min(*end);
        }
        range.contains(&offset)
    }

    /// Returns the serial number of the last of the `changes` that wrote `offset`, and whether a
    /// power cut may have lost it. The layer must be written in order, and hold `offset`. Lowers
    /// `end` to the end of the block.
    #[inline]
    pub fn last_write_in_order(
        &self,
        offset: u64,
        changes: Changes,
        end: &mut u64,
    ) -> Option<(u64, bool)> {
        let Lookup::InOrder { block_bytes, shares } = &self.lookup else { return None };
        let worker = shares.partition_point(|share| share.range.end <= offset);
        let share = &shares[worker];
        let block = (offset - share.range.start) / block_bytes;
        *end = (share.range.start + (block + 1) * block_bytes).min(*end);

        let first_number = (block + share.blocks - share.first_block) % share.blocks + 1;
        let later_passes = self.count(worker, changes).checked_sub(first_number)? / share.blocks;
        let number = first_number + later_passes * share.blocks;
        Some((self.serial(worker, number), number > self.count(worker, Changes::Safe)))
    }

    /// Returns the ranges that the step may have written. Some of them may be empty.
    pub fn written_extents(&self) -> Vec<Range<u64>> {
        let (block_bytes, shares) = match &self.lookup {
            Lookup::InOrder { block_bytes, shares } => (block_bytes, shares),
            Lookup::Table => return vec![self.record.range.clone()],
            Lookup::Unknown | Lookup::Later => return Vec::new(),
        };

        let mut extents = Vec::new();
        for (share, counts) in shares.iter().zip(&self.record.workers) {
            let address_of =
                |block: u64| (share.range.start + block * block_bytes).min(share.range.end);
            let end_block = share.first_block + counts.sent.min(share.blocks);
            extents.push(address_of(share.first_block)..address_of(end_block));
            // These are the blocks after the worker has wrapped round.
            extents.push(address_of(0)..address_of(end_block.saturating_sub(share.blocks)));
        }
        extents
    }

    /// Returns whether the layer has written the whole of its range, with writes that count.
    pub fn has_written_all(&self, changes: Changes) -> bool {
        let Lookup::InOrder { shares, .. } = &self.lookup else { return false };
        shares.iter().enumerate().all(|(worker, share)| self.count(worker, changes) >= share.blocks)
    }

    /// Records a flush of the drive after the layer's step.
    pub fn flush(&mut self) {
        if self.record.fate != Fate::Pending {
            return;
        }
        // A flush does nothing for a change that failed, or that was not seen to complete.
        if self.record.workers.iter().all(|worker| worker.completed == worker.sent) {
            self.record.fate = Fate::Flushed;
            return;
        }
        self.record.fate = Fate::AtRisk;
        for worker in &mut self.record.workers {
            worker.durable = worker.completed;
        }
    }

    pub fn cut_power(&mut self) {
        if self.record.fate == Fate::Pending {
            self.record.fate = Fate::AtRisk;
        }
    }
}
