//! The SLC cache: superblocks that hold the host's data at one bit per cell, until garbage
//! collection *folds* that data to full density and frees them.

use super::frontier::CellMode;
use super::geometry::Geometry;
use crate::spec::{FlashSpec, SlcCacheSpec};

/// Which superblocks are in the cache, and how many may be.
#[derive(Debug)]
pub(super) struct SlcCache {
    pub mode: CellMode,
    /// Whether each superblock is in the cache.
    is_member: Vec<bool>,
    member_count: usize,
    max_superblocks: usize,
    /// The number of superblocks that idle time keeps free for the cache.
    static_superblocks: usize,
}

impl SlcCache {
    pub fn new(spec: &SlcCacheSpec, geometry: &Geometry, flash: &FlashSpec) -> Self {
        let mode =
            CellMode::new(geometry, flash.with_parity_us(spec.program_us), spec.bits_per_cell);
        let superblock_bytes = u64::from(mode.superblock_granules) * geometry.granule_bytes();
        let to_superblocks = |bytes: u64| bytes.div_ceil(superblock_bytes) as usize;
        Self {
            mode,
            is_member: vec![false; geometry.superblocks as usize],
            member_count: 0,
            max_superblocks: spec.size_bytes.map_or(usize::MAX, to_superblocks),
            static_superblocks: to_superblocks(spec.static_bytes),
        }
    }

    /// Whether the model gives the cache a greatest size or a static part.
    pub fn has_set_size(&self) -> bool {
        self.max_superblocks != usize::MAX || self.static_superblocks > 0
    }

    pub fn is_full(&self) -> bool {
        self.member_count >= self.max_superblocks
    }

    /// Returns whether the static part of the cache needs more than `free_superblocks`.
    pub fn lacks_static_room(&self, free_superblocks: usize) -> bool {
        free_superblocks < self.static_superblocks
    }

    pub fn add(&mut self, superblock: u32) {
        self.is_member[superblock as usize] = true;
        self.member_count += 1;
    }

    /// Takes an erased superblock out of the cache, if it was in it.
    pub fn remove(&mut self, superblock: u32) {
        if std::mem::take(&mut self.is_member[superblock as usize]) {
            self.member_count -= 1;
        }
    }

    /// Empties the cache, when the drive is erased.
    pub fn clear(&mut self) {
        self.is_member.fill(false);
        self.member_count = 0;
    }
}
