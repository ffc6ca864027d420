//! The logical-to-physical (L2P) map, which says where on flash each 4 KiB unit is stored.

use std::io;
use std::ops::Range;

use memmap2::MmapMut;

use super::prefetch::prefetch;

/// The flash page on which a unit starts, and the unit's size after compression, in granules of 256
/// bytes.
///
/// The high 28 bits hold `page + 1`, and the low 4 bits hold `granules - 1`. An unmapped unit is
/// all zeros, so freshly allocated memory is an empty map.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(super) struct L2pEntry(u32);

impl L2pEntry {
    /// The entry of a unit that has never been written, or has been trimmed.
    pub const UNMAPPED: Self = Self(0);
    const SIZE_BITS: u32 = 4;
    /// The number of different pages that an entry can refer to.
    pub const MAX_PAGES: u64 = (1 << (32 - Self::SIZE_BITS)) - 1;

    #[inline]
    pub fn new(page: u32, granules: u32) -> Self {
        Self(((page + 1) << Self::SIZE_BITS) | (granules - 1))
    }

    /// Returns the page on which the unit starts, or `None` if the unit is unmapped.
    #[inline]
    pub fn page(self) -> Option<u32> {
        (self.0 >> Self::SIZE_BITS).checked_sub(1)
    }

    /// Returns the unit's size on flash. The result means nothing for an unmapped unit.
    #[inline]
    pub fn granules(self) -> u32 {
        (self.0 & ((1 << Self::SIZE_BITS) - 1)) + 1
    }
}

/// An array with one [`L2pEntry`] for each unit. It is an anonymous memory mapping, so the
/// operating system allocates memory only for the parts that are written.
#[derive(Debug)]
pub(super) struct L2pMap(MmapMut);

impl L2pMap {
    /// Reserves address space for a map of `units` entries, all unmapped.
    pub fn new(units: u64) -> io::Result<Self> {
        let bytes = units * size_of::<L2pEntry>() as u64;
        let bytes = usize::try_from(bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let memory = MmapMut::map_anon(bytes)?;
        // With small pages, every random write to a large map misses the TLB, so this asks for huge
        // pages. If the kernel refuses huge pages, the simulator is only slower, so the error is
        // ignored.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self(memory))
    }

    #[inline]
    fn entries(&self) -> &[L2pEntry] {
        bytemuck::cast_slice(&self.0)
    }

    /// Returns the entry of `unit`. A unit past the end of the map counts as unmapped.
    #[inline]
    pub fn get(&self, unit: u32) -> L2pEntry {
        self.entries().get(unit as usize).copied().unwrap_or(L2pEntry::UNMAPPED)
    }

    /// Returns the entries of `units`, which must lie within the map.
    #[inline]
    pub fn entries_mut(&mut self, units: Range<u32>) -> &mut [L2pEntry] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[units.start as usize..units.end as usize]
    }

    /// Asks the CPU to prefetch the entry of `unit`. A unit past the end of the map does no harm.
    #[inline]
    pub fn prefetch(&self, unit: u32) {
        prefetch(self.0.as_ptr().cast::<L2pEntry>().wrapping_add(unit as usize));
    }
}
