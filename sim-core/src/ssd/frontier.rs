//! Write frontiers. A frontier is the position in an open superblock at which the next data goes.
//!
//! [`super::geometry`] defines *superblock* and *granule*.

use std::hint::select_unpredictable;

use super::geometry::Geometry;
use crate::timing::ns_from_us;

/// The way in which a superblock's cells are programmed: at their native density, or as SLC cache.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct CellMode {
    /// The time for a die to program one page in this mode.
    pub program_ns: u64,
    /// The granules of native capacity that one granule of data uses up. This is 1 in native mode,
    /// and the flash's bits per cell in SLC mode.
    pub space_factor: u32,
    /// The data that one superblock holds in this mode.
    pub superblock_granules: u32,
}

impl CellMode {
    pub fn new(geometry: &Geometry, program_us: f64, space_factor: u32) -> Self {
        let pages = geometry.pages_per_superblock / space_factor;
        Self {
            program_ns: ns_from_us(program_us),
            space_factor,
            superblock_granules: pages * geometry.granules_per_page,
        }
    }
}

/// The position in an open superblock at which the next data goes.
///
/// The default frontier has no superblock and no room, so the first write to it opens a superblock.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct WriteFrontier {
    pub superblock: Option<u32>,
    pub mode: CellMode,
    /// The room that is left in the superblock.
    pub free_granules: u32,
    /// The page that is being filled.
    pub page: u32,
    /// The data that is already in that page.
    pub granules_in_page: u32,
}

impl WriteFrontier {
    /// Moves the frontier past `granules`, which must be no more than a page. Returns whether those
    /// granules filled the current page. Any remainder spills into the next page.
    #[inline(always)]
    pub fn advance(&mut self, granules: u32, granules_per_page: u32) -> bool {
        debug_assert!(granules <= self.free_granules, "data must fit in its open superblock");
        self.free_granules -= granules;
        self.granules_in_page += granules;

        let filled_page = self.granules_in_page >= granules_per_page;
        self.granules_in_page -= select_unpredictable(filled_page, granules_per_page, 0);
        self.page += u32::from(filled_page);
        filled_page
    }
}
