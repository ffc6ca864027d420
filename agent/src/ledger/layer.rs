//! What one step did to a drive.
//!
//! A block's version is the number of times that the step has written it. That and the step make
//! the serial number in its data.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use ssdrig_model::plan::Data;
use ssdrig_model::task::Load;

use crate::engine::first_serial;
use crate::pattern::Found;

/// No two workers write the same block, so its atomics need no ordering.
#[derive(Debug, Default)]
pub(super) struct Layer {
    pub range: Range<u64>,
    first_serial: u64,
    block_bytes: u64,
    stride_bytes: u64,
    is_zeros: bool,
    /// Whether a write is safe as soon as it completes.
    is_durable: bool,
    versions: Versions,
    unflushed: Mutex<Writes>,
    has_flushed: AtomicBool,
    /// What was unflushed when the power was cut.
    at_risk: Writes,
}

#[derive(Debug, Default)]
enum Versions {
    /// The range was trimmed, and a drive may then give anything for it.
    #[default]
    Unknown,
    /// Each worker's share of the range, and how many writes it has made, in order and wrapping round.
    InOrder(Vec<(Range<u64>, AtomicU64)>),
    /// For each block. The system gives it memory only as it is used.
    Counted(Box<[AtomicU32]>),
}

/// All of a layer's writes, or the last few to some of its blocks.
#[derive(Debug, Default)]
struct Writes {
    all: bool,
    last: BTreeMap<u64, u64>,
}

/// What a layer says of the data at an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ruling {
    /// It did not write there.
    Silent,
    Unknown,
    Latest,
    /// It is one of its earlier writes, and the later ones were at risk.
    Earlier,
    /// It is none of its writes, but all of those were at risk.
    MayBeLost,
    Wrong,
}

impl Layer {
    pub fn bytes_for(load: &Load) -> u64 {
        if load.writes_in_order() { 0 } else { load.blocks() * size_of::<AtomicU32>() as u64 }
    }

    pub fn unknown(range: Range<u64>) -> Self {
        Self { range, ..Self::default() }
    }

    pub fn written(step: u32, load: &Load, durable: bool) -> Self {
        let shares =
            (0..load.options.workers).map(|worker| (load.share_of(&load.range, worker), 0.into()));
        Self {
            range: load.range.clone(),
            first_serial: first_serial(step),
            block_bytes: load.block_bytes.into(),
            stride_bytes: load.stride_bytes(),
            is_zeros: load.data == Data::Zeros,
            is_durable: durable,
            versions: match load.writes_in_order() {
                true => Versions::InOrder(shares.collect()),
                false => Versions::Counted(bytemuck::zeroed_slice_box(load.blocks() as usize)),
            },
            unflushed: Writes { all: !durable, last: BTreeMap::new() }.into(),
            ..Self::default()
        }
    }

    /// Counts a write of the block at `offset`, and returns its serial number.
    #[inline]
    pub fn write(&self, offset: u64) -> u64 {
        match &self.versions {
            Versions::InOrder(shares) => _ = share_at(shares, offset).1.fetch_add(1, Relaxed),
            Versions::Counted(counts) => {
                // It wraps round to 1, because 0 is a block that was never written.
                let count = &counts[self.block_at(offset) as usize];
                count.store(count.load(Relaxed).checked_add(1).unwrap_or(1), Relaxed);
            }
            Versions::Unknown => {}
        }
        self.first_serial + self.version(offset)
    }

    pub fn next_serial(&self, offset: u64) -> u64 {
        self.first_serial + self.version(offset) + 1
    }

    #[inline]
    fn block_at(&self, offset: u64) -> u64 {
        (offset - self.range.start) / self.stride_bytes
    }

    #[inline]
    fn version(&self, offset: u64) -> u64 {
        match &self.versions {
            Versions::InOrder(shares) => {
                let (share, writes) = share_at(shares, offset);
                let blocks = (share.end - share.start).div_ceil(self.block_bytes);
                let writes = writes.load(Relaxed);
                writes / blocks
                    + u64::from((offset - share.start) / self.block_bytes < writes % blocks)
            }
            Versions::Counted(counts) => {
                counts[self.block_at(offset) as usize].load(Relaxed).into()
            }
            Versions::Unknown => 0,
        }
    }

    /// The ranges that it may have written.
    pub fn extents(&self) -> Vec<Range<u64>> {
        let reached = |(share, writes): &(Range<u64>, AtomicU64)| {
            share.start
                ..share.end.min(
                    share
                        .start
                        .saturating_add(writes.load(Relaxed).saturating_mul(self.block_bytes)),
                )
        };
        match &self.versions {
            Versions::InOrder(shares) => shares.iter().map(reached).collect(),
            Versions::Counted(_) => vec![self.range.clone()],
            Versions::Unknown => Vec::new(),
        }
    }

    /// The first address after `offset` for which its ruling may differ.
    #[inline]
    pub fn next_boundary(&self, offset: u64) -> u64 {
        match self.versions {
            _ if offset < self.range.start => self.range.start,
            _ if offset >= self.range.end => u64::MAX,
            Versions::Unknown => self.range.end,
            _ => {
                let start = self.range.start + self.block_at(offset) * self.stride_bytes;
                let is_in_block = offset < start + self.block_bytes;
                self.range
                    .end
                    .min(start + if is_in_block { self.block_bytes } else { self.stride_bytes })
            }
        }
    }

    #[inline]
    pub fn rule(&self, offset: u64, found: Found) -> Ruling {
        if !self.range.contains(&offset) {
            return Ruling::Silent;
        }
        if let Versions::Unknown = self.versions {
            return Ruling::Unknown;
        }
        let latest = self.version(offset);
        if latest == 0 || (offset - self.range.start) % self.stride_bytes >= self.block_bytes {
            return Ruling::Silent;
        }
        let version = match found {
            Found::Written(serial) => serial.wrapping_sub(self.first_serial),
            Found::Zeros if self.is_zeros => latest,
            _ => 0,
        };
        if version == latest {
            return Ruling::Latest;
        }
        let at_risk = self.at_risk.last.get(&self.block_at(offset)).copied().unwrap_or(0);
        match if self.at_risk.all { 0 } else { latest.saturating_sub(at_risk) } {
            safe if (safe.max(1)..latest).contains(&version) => Ruling::Earlier,
            0 => Ruling::MayBeLost,
            _ => Ruling::Wrong,
        }
    }

    /// Hears from a worker that flushed as it went, of the blocks that it wrote after its last flush.
    pub fn flushed_but_for(&self, offsets: impl Iterator<Item = u64>, has_flushed: bool) {
        let mut unflushed = self.unflushed.lock().expect("no worker panics with it");
        if !self.is_durable {
            unflushed.all = false;
            offsets
                .for_each(|offset| *unflushed.last.entry(self.block_at(offset)).or_default() += 1);
        }
        self.has_flushed.fetch_or(has_flushed, Relaxed);
    }

    pub fn has_flushed(&self) -> bool {
        self.has_flushed.load(Relaxed)
    }

    pub fn flush(&mut self) {
        self.unflushed = Mutex::default();
    }

    pub fn cut_power(&mut self) {
        let unflushed =
            std::mem::take(&mut self.unflushed).into_inner().expect("no worker panics with it");
        self.at_risk.all |= unflushed.all;
        self.at_risk.last.extend(unflushed.last);
    }
}

#[inline]
fn share_at(shares: &[(Range<u64>, AtomicU64)], offset: u64) -> &(Range<u64>, AtomicU64) {
    &shares[shares.partition_point(|(share, _)| share.end <= offset)]
}
