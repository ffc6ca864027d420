//! The division of one controller's addresses and flash, and the FTL's words for the pieces.
//!
//! - A *unit* is the range of the host's addresses that one entry of the logical-to-physical (L2P)
//!   map covers. It is 4 KiB, unless the model sets a larger one.
//! - A *granule* is a sixteenth of a unit's worth of flash. A unit takes 16 granules, or fewer if
//!   it is compressed.
//! - A *page* is what a die programs at once. Units are packed into pages, and may straddle two.
//! - A *superblock* is a group of blocks that is filled, garbage-collected and erased as one.
//!
//! A page's number holds its superblock in the high bits, and its position within that superblock
//! in the low [`page_bits`](Geometry::page_bits).

use std::ops::Range;

use super::l2p::EntryFormat;
use crate::spec::{SsdSpec, TableChecker};

/// The usual size of a unit, and the smallest. Stamps have this size on every drive.
pub(crate) const BASE_UNIT_BYTES: u64 = 4096;

/// Space on flash is counted in granules, so that a compressed unit can take less than a whole one.
pub(super) const GRANULES_PER_UNIT: u32 = 16;

/// A unit's number must fit in 31 bits, because the reverse map uses the top bit as a flag.
const MAX_UNITS: u64 = 1 << 31;

/// This limit keeps a superblock's count of valid granules small enough for its `u32`.
const MAX_SUPERBLOCK_BYTES: u64 = 1 << 36;

/// This limit keeps the table of superblocks small.
const MAX_SUPERBLOCKS: u64 = 1 << 22;

/// One superblock is open for the host's writes, and one for the data that garbage collection
/// moves.
const OPEN_SUPERBLOCKS: u64 = 2;

/// The sizes of one controller's address space and flash.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Geometry {
    /// The number of units that the host can address.
    pub units: u64,
    /// The size of a unit is 2 to this power.
    pub unit_bits: u32,
    /// The number of superblocks, less the share of them that parity takes up.
    pub superblocks: u64,
    pub blocks_per_superblock: u32,
    pub pages_per_superblock: u32,
    pub granules_per_page: u32,
    /// Garbage collection starts when fewer superblocks than this are free.
    pub reserve_superblocks: u32,
    pub(super) entry_format: EntryFormat,
}

impl Geometry {
    pub fn new(capacity_bytes: u64, spec: SsdSpec) -> Self {
        let SsdSpec { controller, flash, gc, .. } = spec;
        let blocks = u64::from(flash.dies) * u64::from(flash.blocks_per_die);
        let data_blocks = (blocks as f64 * (1.0 - flash.parity_share)) as u64;
        let unit_bytes = controller.unit_bytes();
        Self {
            units: capacity_bytes.div_ceil(unit_bytes),
            unit_bits: unit_bytes.trailing_zeros(),
            superblocks: data_blocks / u64::from(gc.blocks_at_once),
            blocks_per_superblock: gc.blocks_at_once,
            pages_per_superblock: gc.blocks_at_once * flash.pages_per_block,
            granules_per_page: flash.page_bytes / unit_bytes as u32 * GRANULES_PER_UNIT,
            reserve_superblocks: gc.reserve,
            entry_format: EntryFormat::new(controller.compresses_to.is_some()),
        }
    }

    #[inline(always)]
    pub fn unit_bytes(&self) -> u64 {
        1 << self.unit_bits
    }

    #[inline(always)]
    pub fn granule_bytes(&self) -> u64 {
        self.unit_bytes() / u64::from(GRANULES_PER_UNIT)
    }

    /// Returns the units that these addresses overlap, wholly or in part.
    #[inline(always)]
    pub fn touched_units(&self, offset: u64, bytes: u64) -> Range<u32> {
        let end = (offset + bytes + self.unit_bytes() - 1) >> self.unit_bits;
        (offset >> self.unit_bits) as u32..end as u32
    }

    /// Returns the units that these addresses cover completely. The range may be empty.
    #[inline(always)]
    pub fn whole_units(&self, offset: u64, bytes: u64) -> Range<u32> {
        let start = (offset + self.unit_bytes() - 1) >> self.unit_bits;
        let end = (offset + bytes) >> self.unit_bits;
        start as u32..end.max(start) as u32
    }

    /// Returns how many low bits of a page's number give its position within its superblock.
    pub fn page_bits(&self) -> u32 {
        self.pages_per_superblock.next_power_of_two().trailing_zeros()
    }

    pub fn superblock_bytes(&self) -> u64 {
        u64::from(self.pages_per_superblock)
            * u64::from(self.granules_per_page)
            * self.granule_bytes()
    }

    /// Checks that the FTL's tables can represent this geometry, and that the flash has enough
    /// over-provisioning for garbage collection to make progress.
    pub fn check(&self, checker: &TableChecker) {
        if self.superblock_bytes() > MAX_SUPERBLOCK_BYTES {
            let reason = "makes a superblock larger than the limit of 64 GiB. Lower it";
            checker.reject("cleaning.blocks_at_once", reason);
            return;
        }
        if self.superblocks > MAX_SUPERBLOCKS {
            let reason = format!(
                "divides the flash into {} superblocks, and the limit is {MAX_SUPERBLOCKS}. \
                 Raise it",
                self.superblocks
            );
            checker.reject("cleaning.blocks_at_once", reason);
            return;
        }
        if self.units > MAX_UNITS {
            let max_tib = (MAX_UNITS * self.unit_bytes()) >> 40;
            let reason = format!(
                "is over {max_tib} TiB for one controller. Lower it, or raise \
                 `controller.map_unit_bytes`"
            );
            checker.reject("capacity_bytes", reason);
            return;
        }
        if self.superblocks << self.page_bits() > self.entry_format.max_pages() {
            let reason = format!(
                "gives one controller more pages than the {} that its mapping table can address",
                self.entry_format.max_pages()
            );
            checker.reject("flash.blocks_per_die", reason);
            return;
        }

        let unavailable = u64::from(self.reserve_superblocks) + OPEN_SUPERBLOCKS;
        let usable_superblocks = self.superblocks.saturating_sub(unavailable);
        // A superblock may waste up to a unit at its end, and collecting the superblock must still
        // free space. So each superblock counts as one unit smaller than it is.
        let max_capacity_bytes = usable_superblocks * (self.superblock_bytes() - self.unit_bytes());
        if self.units * self.unit_bytes() > max_capacity_bytes {
            let reason = format!(
                "leaves no spare area: after its reserve and any parity, one controller's flash \
                 holds {max_capacity_bytes} bytes. Lower the capacity, or add flash"
            );
            checker.reject("capacity_bytes", reason);
        }
    }
}
