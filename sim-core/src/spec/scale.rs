//! Scales an SSD down. A steady state depends on ratios, such as that of the spare area to the
//! capacity, so a drive with far less flash reaches the same one far sooner.

use super::{DriveSpec, MediumSpec};
use crate::ssd::Geometry;

/// The superblocks that are open for writing are half full on average. Together with the reserve,
/// this many superblocks' worth of flash therefore does not act as spare area.
const IDLE_SUPERBLOCKS: u64 = 1;

/// The least reserve that a model may have.
const MIN_RESERVE: u64 = 3;

/// A scaled drive has at least this many superblocks of spare area, so that the few which are open
/// change its write amplification little.
const MIN_SPARE_SUPERBLOCKS: f64 = 8.0;

/// A scaled drive's write buffer is at most this share of its capacity, unless that is too little
/// to keep the dies busy.
const MAX_BUFFER_SHARE: f64 = 1.0 / 64.0;
const BUFFER_PAGES_PER_DIE: u64 = 4;

impl DriveSpec {
    /// Shrinks a checked drive as [`Model::scaled_down`](crate::Model::scaled_down) describes.
    pub fn scale_down(&mut self, superblocks: u32, units_per_superblock: u32) {
        let MediumSpec::Ssd(ssd) = self.medium() else { return };
        let full = Geometry::new(self.member_capacity_bytes(), ssd);
        let page_bytes = u64::from(ssd.flash.page_bytes);
        let full_superblocks =
            full.superblocks - u64::from(full.reserve_superblocks) - IDLE_SUPERBLOCKS;
        let full_flash_bytes = full_superblocks * full.superblock_bytes();
        let spare_share = 1.0 - self.member_capacity_bytes() as f64 / full_flash_bytes as f64;

        // A multiple of 12 pages can be divided exactly by any number of bits per cell.
        let pages = (u64::from(units_per_superblock) * full.unit_bytes()).div_ceil(page_bytes);
        let pages = pages.max(1).next_multiple_of(12).min(full.pages_per_superblock.into());
        let superblocks = u64::from(superblocks).max((MIN_SPARE_SUPERBLOCKS / spare_share) as u64);
        let scale = (superblocks * pages * page_bytes) as f64 / full_flash_bytes as f64;
        if scale >= 1.0 {
            return;
        }

        let scaled = |bytes: u64| (bytes as f64 * scale) as u64;
        let stripe_bytes =
            self.bridge.as_ref().map_or(full.unit_bytes(), |bridge| bridge.stripe_bytes);
        let row_bytes = stripe_bytes * self.member_count();
        let capacity_bytes = scaled(self.capacity_bytes) / row_bytes * row_bytes;
        if capacity_bytes == 0 {
            return;
        }
        self.capacity_bytes = capacity_bytes;
        let max_buffer_bytes = (self.member_capacity_bytes() as f64 * MAX_BUFFER_SHARE) as u64;
        let (Some(flash), Some(gc), Some(controller)) =
            (&mut self.flash, &mut self.gc, &mut self.controller)
        else {
            return;
        };
        // Each superblock becomes one block, which takes as long to erase for each page as before.
        flash.erase_us *= pages as f64 / f64::from(flash.pages_per_block);
        flash.pages_per_block = pages as u32;
        flash.is_scaled = true;
        gc.blocks_at_once = 1;

        // Every die has the same number of blocks. Those that are over go into the reserve, which
        // is never used.
        let data_share = 1.0 - flash.parity_share;
        let blocks = (superblocks + IDLE_SUPERBLOCKS + MIN_RESERVE + 1) as f64 / data_share;
        flash.blocks_per_die = (blocks / f64::from(flash.dies)).ceil() as u32;
        let data_blocks = (f64::from(flash.dies * flash.blocks_per_die) * data_share) as u64;
        gc.reserve = (data_blocks - superblocks - IDLE_SUPERBLOCKS) as u32;

        let min_buffer_bytes = BUFFER_PAGES_PER_DIE * u64::from(flash.dies) * page_bytes;
        let full_buffer_bytes = controller.write_buffer_bytes;
        controller.write_buffer_bytes =
            full_buffer_bytes.min(max_buffer_bytes.max(min_buffer_bytes));

        // The host sees the end of a cache one buffer later than the flash does. The buffer has
        // shrunk less than the drive, so the cache gives up the difference.
        if let Some(cache) = &mut self.slc_cache {
            let excess_bytes =
                controller.write_buffer_bytes.saturating_sub(scaled(full_buffer_bytes));
            cache.size_bytes =
                cache.size_bytes.map(|bytes| scaled(bytes).saturating_sub(excess_bytes).max(1));
            cache.static_bytes = scaled(cache.static_bytes);
        }
    }
}
