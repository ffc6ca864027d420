//! The division of one controller's addresses and flash, and the FTL's words for the pieces.
//!
//! - A *unit* is 4 KiB of the host's addresses. The logical-to-physical (L2P) map has one entry for
//!   each unit.
//! - A *granule* is 256 bytes of flash. A unit takes 16 granules, or fewer if it is compressed.
//! - A *page* is what a die programs at once. Units are packed into pages, and may straddle two.
//! - A *superblock* is a group of blocks that is filled, garbage-collected and erased as one.
//!
//! A page's number holds its superblock in the high bits, and its position within that superblock
//! in the low [`page_bits`](Geometry::page_bits).

use super::l2p::L2pEntry;
use crate::spec::{SsdSpec, TableChecker};

/// The bytes that one entry of the L2P map covers. A coarser unit would change how 4 KiB writes
/// behave.
pub(crate) const UNIT_BYTES: u64 = 4096;

/// Space on flash is counted in granules, so that a compressed unit can take less than 4 KiB.
pub(super) const GRANULES_PER_UNIT: u32 = 16;
pub(super) const GRANULE_BYTES: u64 = UNIT_BYTES / GRANULES_PER_UNIT as u64;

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
    pub superblocks: u64,
    pub blocks_per_superblock: u32,
    pub pages_per_superblock: u32,
    pub granules_per_page: u32,
    /// Garbage collection starts when fewer superblocks than this are free.
    pub reserve_superblocks: u32,
}

impl Geometry {
    pub fn new(capacity_bytes: u64, spec: SsdSpec) -> Self {
        let SsdSpec { flash, gc, .. } = spec;
        let blocks = u64::from(flash.dies) * u64::from(flash.blocks_per_die);
        Self {
            units: capacity_bytes.div_ceil(UNIT_BYTES),
            superblocks: blocks / u64::from(gc.blocks_at_once),
            blocks_per_superblock: gc.blocks_at_once,
            pages_per_superblock: gc.blocks_at_once * flash.pages_per_block,
            granules_per_page: flash.page_bytes / GRANULE_BYTES as u32,
            reserve_superblocks: gc.reserve,
        }
    }

    /// Returns how many low bits of a page's number give its position within its superblock.
    pub fn page_bits(&self) -> u32 {
        self.pages_per_superblock.next_power_of_two().trailing_zeros()
    }

    pub fn superblock_bytes(&self) -> u64 {
        u64::from(self.pages_per_superblock) * u64::from(self.granules_per_page) * GRANULE_BYTES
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
            checker.reject("capacity_bytes", "is over 8 TiB for one controller");
            return;
        }
        if self.superblocks << self.page_bits() > L2pEntry::MAX_PAGES {
            let reason = format!(
                "gives one controller more pages than the {} that its mapping table can address",
                L2pEntry::MAX_PAGES
            );
            checker.reject("flash.blocks_per_die", reason);
            return;
        }

        let unavailable = u64::from(self.reserve_superblocks) + OPEN_SUPERBLOCKS;
        let usable_superblocks = self.superblocks.saturating_sub(unavailable);
        // A superblock may waste up to a unit at its end, and collecting the superblock must still
        // free space. So each superblock counts as one unit smaller than it is.
        let max_capacity_bytes = usable_superblocks * (self.superblock_bytes() - UNIT_BYTES);
        if self.units * UNIT_BYTES > max_capacity_bytes {
            let reason = format!(
                "leaves no spare area: after its reserve, one controller's flash holds \
                 {max_capacity_bytes} bytes. Lower the capacity, or add flash"
            );
            checker.reject("capacity_bytes", reason);
        }
    }
}
