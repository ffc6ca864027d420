//! A layer records what one step did to a drive. The ledger stacks the layers to know what data
//! each address must hold.
//!
//! A block's *version* is the number of times that the step has written it. Each write puts a
//! *serial number* into its data, which is the step's first serial number plus the version that the
//! write makes. So a layer only has to count writes to know what each block must hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use ssdrig_model::task::Load;

use super::Durability;
use crate::operation::first_serial;
use crate::pattern::FoundData;

const NOT_POISONED: &str = "no worker panics while it holds a layer's lock";

/// The writes, or the TRIM, of one step.
///
/// The step's workers share the layer. No two of them write the same block, so the layer's atomics
/// need no memory ordering. The [`Ledger`](super::Ledger) lists the invariants.
#[derive(Debug, Default)]
pub(super) struct Layer {
    pub step: u32,
    /// The step's span: the range of addresses that it works on.
    pub range: Range<u64>,
    first_serial: u64,
    block_bytes: u64,
    /// The distance from the start of one block to the start of the next. If it is more than
    /// `block_bytes`, the gaps are not written.
    stride_bytes: u64,
    /// What every write holds, if the step writes zeros or repeated bytes, which carry no serial
    /// number.
    fixed_data: Option<FoundData>,
    /// Whether a write survives a power cut as soon as it completes.
    writes_are_durable: bool,
    versions: Versions,
    /// The writes that no flush has covered, and that the next power cut could lose.
    unflushed: Mutex<WriteSet>,
    /// Whether the step completed a flush of its own.
    has_flushed: AtomicBool,
    /// The writes that were unflushed at a power cut, which the drive is allowed to have lost.
    at_risk: WriteSet,
}

/// How a layer knows the version of each of its blocks.
#[derive(Debug, Default)]
enum Versions {
    /// The step trimmed its range, and a drive may then return anything for it.
    #[default]
    Trimmed,
    /// Each worker writes its share of the span in order and wraps round, so its count of writes
    /// gives the version of every block in that share.
    Sequential(Vec<WorkerShare>),
    /// Each block has its own count. The kernel provides the memory only as it is used.
    PerBlock(Box<[AtomicU32]>),
}

/// One worker's share of a sequential layer.
#[derive(Debug)]
struct WorkerShare {
    range: Range<u64>,
    /// How many writes the worker has sent.
    writes: AtomicU64,
}

/// Either all of a layer's writes, or the last few writes to some of its blocks.
#[derive(Debug, Default)]
struct WriteSet {
    has_all: bool,
    /// For each block number, how many of the block's most recent writes are in the set.
    recent_by_block: BTreeMap<u64, u64>,
}

/// How the data that was read from an address compares with what one layer did there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    /// The layer did not write the address, so an older layer decides.
    NotWritten,
    /// The layer trimmed the address, so any data is allowed.
    Trimmed,
    /// The data is the layer's latest write to the address.
    LatestWrite,
    /// The data is one of the layer's earlier writes, and a power cut may have lost the later ones.
    AllowedEarlierWrite,
    /// The data is none of the layer's writes, but a power cut may have lost them all. So an older
    /// layer decides.
    AllWritesMayBeLost,
    /// The data is not any write that the address is allowed to hold.
    Wrong,
}

impl Layer {
    /// Returns the most memory that the versions of a layer for `load` can take.
    pub fn memory_bytes(load: &Load) -> u64 {
        if load.writes_in_order() { 0 } else { load.block_count() * size_of::<AtomicU32>() as u64 }
    }

    pub fn for_trim(step: u32, range: Range<u64>) -> Self {
        Self { step, range, versions: Versions::Trimmed, ..Self::default() }
    }

    /// Makes the layer of a step that is about to write `load`.
    pub fn for_writes(step: u32, load: &Load, durability: Durability) -> Self {
        let versions = if load.writes_in_order() {
            Versions::Sequential(worker_shares(load))
        } else {
            Versions::PerBlock(bytemuck::zeroed_slice_box(load.block_count() as usize))
        };
        let writes_are_durable = durability == Durability::OnCompletion;
        let unflushed = WriteSet { has_all: !writes_are_durable, recent_by_block: BTreeMap::new() };

        Self {
            step,
            range: load.range.clone(),
            first_serial: first_serial(step),
            block_bytes: load.block_bytes.into(),
            stride_bytes: load.stride_bytes(),
            fixed_data: FoundData::always_written_as(&load.data),
            writes_are_durable,
            versions,
            unflushed: Mutex::new(unflushed),
            ..Self::default()
        }
    }

    /// Returns whether the layer has the span and the blocks of `load`.
    pub fn was_made_for(&self, load: &Load) -> bool {
        self.range == load.range
            && self.block_bytes == u64::from(load.block_bytes)
            && self.stride_bytes == load.stride_bytes()
    }

    /// Counts a write of the block at `offset`, and returns the write's serial number.
    #[inline]
    pub fn record_write(&self, offset: u64) -> u64 {
        debug_assert!(self.range.contains(&offset), "a write is inside its layer");
        debug_assert_eq!(self.offset_in_block(offset), 0, "a write starts at a block");

        match &self.versions {
            Versions::Sequential(shares) => {
                let share = share_at(shares, offset);
                let earlier_writes = share.writes.fetch_add(1, Relaxed);
                debug_assert_eq!(
                    share.block_index(offset, self.block_bytes),
                    earlier_writes % share.blocks(self.block_bytes),
                    "a worker writes its share in order"
                );
            }
            Versions::PerBlock(counts) => {
                // The count wraps round to 1, because 0 means that the block was never written.
                let count = &counts[self.block_number(offset) as usize];
                count.store(count.load(Relaxed).checked_add(1).unwrap_or(1), Relaxed);
            }
            Versions::Trimmed => {}
        }
        self.first_serial + self.version(offset)
    }

    /// Returns the serial number that the next write of the block at `offset` will have.
    pub fn next_serial(&self, offset: u64) -> u64 {
        self.first_serial + self.version(offset) + 1
    }

    #[inline]
    fn block_number(&self, offset: u64) -> u64 {
        (offset - self.range.start) / self.stride_bytes
    }

    /// Returns how far `offset` is past the start of the nearest block at or before it.
    #[inline]
    fn offset_in_block(&self, offset: u64) -> u64 {
        (offset - self.range.start) % self.stride_bytes
    }

    /// Returns how many times the step has written the block at `offset`.
    #[inline]
    fn version(&self, offset: u64) -> u64 {
        match &self.versions {
            Versions::Sequential(shares) => {
                let share = share_at(shares, offset);
                let blocks = share.blocks(self.block_bytes);
                let writes = share.writes.load(Relaxed);

                let whole_passes = writes / blocks;
                let is_reached_in_current_pass =
                    share.block_index(offset, self.block_bytes) < writes % blocks;
                whole_passes + u64::from(is_reached_in_current_pass)
            }
            Versions::PerBlock(counts) => {
                counts[self.block_number(offset) as usize].load(Relaxed).into()
            }
            Versions::Trimmed => 0,
        }
    }

    /// Returns the ranges that the step may have written. Some of them may be empty.
    pub fn written_extents(&self) -> Vec<Range<u64>> {
        match &self.versions {
            Versions::Sequential(shares) => {
                shares.iter().map(|share| share.written_range(self.block_bytes)).collect()
            }
            Versions::PerBlock(_) => vec![self.range.clone()],
            Versions::Trimmed => Vec::new(),
        }
    }

    /// Returns the first address after `offset` at which [`compare`](Self::compare) may give
    /// another answer for the same data.
    #[inline]
    pub fn next_boundary(&self, offset: u64) -> u64 {
        if offset < self.range.start {
            return self.range.start;
        }
        if offset >= self.range.end {
            return u64::MAX;
        }
        if matches!(self.versions, Versions::Trimmed) {
            return self.range.end;
        }

        let block_start = self.range.start + self.block_number(offset) * self.stride_bytes;
        let block_end = block_start + self.block_bytes;
        let boundary = if offset < block_end { block_end } else { block_start + self.stride_bytes };
        boundary.min(self.range.end)
    }

    /// Compares what a read `found` at `offset` with what the step did there.
    #[inline]
    pub fn compare(&self, offset: u64, found: FoundData) -> Comparison {
        if !self.range.contains(&offset) {
            return Comparison::NotWritten;
        }
        if matches!(self.versions, Versions::Trimmed) {
            return Comparison::Trimmed;
        }
        let latest_version = self.version(offset);
        if latest_version == 0 || self.offset_in_block(offset) >= self.block_bytes {
            return Comparison::NotWritten;
        }

        // Another step's serial number gives a version far outside this block's. No write has
        // version 0, so 0 stands for data with no serial number to compare, such as garbage.
        let found_version = match found {
            FoundData::Written(serial) => serial.wrapping_sub(self.first_serial),
            _ if self.fixed_data == Some(found) => latest_version,
            _ => 0,
        };
        if found_version == latest_version {
            return Comparison::LatestWrite;
        }

        let durable_version = self.durable_version(offset, latest_version);
        if (durable_version.max(1)..latest_version).contains(&found_version) {
            Comparison::AllowedEarlierWrite
        } else if durable_version == 0 {
            Comparison::AllWritesMayBeLost
        } else {
            Comparison::Wrong
        }
    }

    /// Returns the newest version of the block at `offset` that no power cut was allowed to lose,
    /// or 0 if there is none.
    #[inline]
    fn durable_version(&self, offset: u64, latest_version: u64) -> u64 {
        if self.at_risk.has_all {
            return 0;
        }
        match self.at_risk.recent_by_block.get(&self.block_number(offset)) {
            Some(writes_at_risk) => latest_version.saturating_sub(*writes_at_risk),
            None => latest_version,
        }
    }

    /// Records the addresses of one worker's writes that none of its flushes covered. Each worker
    /// of a step with `flush_every` calls this as it ends. Any other step never calls this, so all
    /// its writes count as unflushed, unless they are durable on completion.
    pub fn record_unflushed_writes(&self, offsets: impl Iterator<Item = u64>) {
        if self.writes_are_durable {
            return;
        }

        let mut unflushed = self.unflushed.lock().expect(NOT_POISONED);
        unflushed.has_all = false;
        for offset in offsets {
            assert!(self.version(offset) > 0, "an unflushed block has been written");
            *unflushed.recent_by_block.entry(self.block_number(offset)).or_default() += 1;
        }
    }

    /// Records that the step has completed a flush, which covers the writes of all earlier steps.
    pub fn record_own_flush(&self) {
        self.has_flushed.store(true, Relaxed);
    }

    /// Returns whether the step completed a flush of its own.
    pub fn has_flushed(&self) -> bool {
        self.has_flushed.load(Relaxed)
    }

    /// Records that a later step has flushed the drive. Writes that an earlier power cut may have
    /// lost stay at risk.
    pub fn flush(&mut self) {
        self.unflushed = Mutex::default();
    }

    /// Records a power cut, which puts every unflushed write at risk.
    pub fn cut_power(&mut self) {
        let unflushed = std::mem::take(&mut self.unflushed).into_inner().expect(NOT_POISONED);
        if self.writes_are_durable {
            assert!(unflushed.is_empty(), "a write that is durable needs no flush");
        }
        self.at_risk.has_all |= unflushed.has_all;
        self.at_risk.recent_by_block.extend(unflushed.recent_by_block);
    }
}

impl WriteSet {
    fn is_empty(&self) -> bool {
        !self.has_all && self.recent_by_block.is_empty()
    }
}

impl WorkerShare {
    /// Returns how many blocks the share has. The last may be short.
    #[inline]
    fn blocks(&self, block_bytes: u64) -> u64 {
        (self.range.end - self.range.start).div_ceil(block_bytes)
    }

    /// Returns the position, within the share, of the block at `offset`.
    #[inline]
    fn block_index(&self, offset: u64, block_bytes: u64) -> u64 {
        (offset - self.range.start) / block_bytes
    }

    /// Returns the part of the share that the worker has written at least once.
    fn written_range(&self, block_bytes: u64) -> Range<u64> {
        let written_bytes = self.writes.load(Relaxed).saturating_mul(block_bytes);
        let end = self.range.start.saturating_add(written_bytes).min(self.range.end);
        self.range.start..end
    }
}

/// Divides the span of a sequential `load` among its workers, just as the engine does.
fn worker_shares(load: &Load) -> Vec<WorkerShare> {
    let mut shares = Vec::new();
    let mut covered_until = load.range.start;
    for worker in 0..load.options.workers {
        let range = load.slice_for_worker(&load.range, worker);
        assert_eq!(range.start, covered_until, "a share begins where the one before it ends");
        covered_until = range.end;
        shares.push(WorkerShare { range, writes: AtomicU64::new(0) });
    }
    assert_eq!(covered_until, load.range.end, "the shares cover the span");
    shares
}

/// Returns the share that contains `offset`.
#[inline]
fn share_at(shares: &[WorkerShare], offset: u64) -> &WorkerShare {
    &shares[shares.partition_point(|share| share.range.end <= offset)]
}
