//! How one controller's addresses and flash are divided up.

use super::map::Location;
use crate::model::ModelError;
use crate::spec::{Keys, SsdSpec};

/// What one entry of the map covers. A coarser unit would change how 4 KiB writes behave.
pub(crate) const UNIT_BYTES: u64 = 4096;

/// Space on flash is counted in granules, so that a unit can take less than its size.
pub(super) const GRANULES_PER_UNIT: u32 = 16;
pub(super) const GRANULE_BYTES: u64 = UNIT_BYTES / GRANULES_PER_UNIT as u64;

/// The log spends the top bit of an address on marking runs.
const MAX_UNITS: u64 = 1 << 31;

/// Keeps a superblock's count of valid granules, and the table of superblocks, small.
const MAX_SUPERBLOCK_BYTES: u64 = 1 << 36;
const MAX_SUPERBLOCKS: u64 = 1 << 22;

/// One superblock takes the host's writes, and one takes what cleaning moves.
const OPEN_SUPERBLOCKS: u64 = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Geometry {
    pub units: u64,
    pub superblocks: u64,
    pub blocks_per_superblock: u32,
    pub pages_per_superblock: u32,
    pub granules_per_page: u32,
    pub reserve: u32,
}

impl Geometry {
    pub fn new(capacity_bytes: u64, SsdSpec { flash, cleaning, .. }: SsdSpec) -> Self {
        let blocks = u64::from(flash.dies) * u64::from(flash.blocks_per_die);
        Self {
            units: capacity_bytes.div_ceil(UNIT_BYTES),
            superblocks: blocks / u64::from(cleaning.blocks_at_once),
            blocks_per_superblock: cleaning.blocks_at_once,
            pages_per_superblock: cleaning.blocks_at_once * flash.pages_per_block,
            granules_per_page: flash.page_bytes / GRANULE_BYTES as u32,
            reserve: cleaning.reserve,
        }
    }

    /// The bits that number a page within its superblock.
    pub fn page_bits(&self) -> u32 {
        self.pages_per_superblock.next_power_of_two().trailing_zeros()
    }

    pub fn superblock_bytes(&self) -> u64 {
        u64::from(self.pages_per_superblock) * u64::from(self.granules_per_page) * GRANULE_BYTES
    }

    pub fn check(&self, keys: &Keys) -> Result<(), ModelError> {
        if self.superblock_bytes() > MAX_SUPERBLOCK_BYTES {
            return Err(keys.error("cleaning.blocks_at_once", "makes a superblock of over 64 GiB"));
        }
        if self.superblocks > MAX_SUPERBLOCKS {
            let reason =
                format!("leaves over {MAX_SUPERBLOCKS} superblocks: clean more blocks at once");
            return Err(keys.error("cleaning.blocks_at_once", reason));
        }
        if self.units > MAX_UNITS {
            return Err(keys.error("capacity_bytes", "is over 8 TiB for one controller"));
        }
        if self.superblocks << self.page_bits() > Location::MAX_PAGES {
            let most = Location::MAX_PAGES;
            let reason =
                format!("gives one controller more pages than the {most} that its map can name");
            return Err(keys.error("flash.blocks_per_die", reason));
        }
        // Each superblock may waste a unit at its end, and cleaning must still gain by moving it.
        let usable = self.superblocks.saturating_sub(u64::from(self.reserve) + OPEN_SUPERBLOCKS);
        let most_bytes = usable * (self.superblock_bytes() - UNIT_BYTES);
        if self.units * UNIT_BYTES > most_bytes {
            let reason = format!(
                "leaves no spare area: after its reserve, this flash holds {most_bytes} bytes"
            );
            return Err(keys.error("capacity_bytes", reason));
        }
        Ok(())
    }
}
