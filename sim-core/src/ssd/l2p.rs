//! The logical-to-physical (L2P) map, which says where on flash each unit is stored.

use std::io;
use std::ops::Range;

use memmap2::MmapMut;

use super::geometry::GRANULES_PER_UNIT;
use super::prefetch::prefetch;

/// The flash page on which a unit starts, and the unit's size after compression, in granules.
///
/// The high bits hold `page + 1`, and the low bits hold the granules that compression saved. An
/// unmapped unit is all zeros, so freshly allocated memory is an empty map.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(super) struct L2pEntry(u32);

/// How an [`L2pEntry`] shares out its bits. A controller that does not compress needs none for the
/// size, and so can address 16 times as many pages.
#[derive(Debug, Clone, Copy)]
pub(super) struct EntryFormat {
    size_bits: u32,
    size_mask: u32,
}

impl EntryFormat {
    pub fn new(compresses: bool) -> Self {
        let size_bits = if compresses { GRANULES_PER_UNIT.ilog2() } else { 0 };
        Self { size_bits, size_mask: (1 << size_bits) - 1 }
    }

    /// Returns the number of different pages that an entry can refer to.
    pub fn max_pages(self) -> u64 {
        u64::from(u32::MAX >> self.size_bits)
    }
}

impl L2pEntry {
    /// The entry of a unit that has never been written, or has been trimmed.
    pub const UNMAPPED: Self = Self(0);

    #[inline]
    pub fn new(page: u32, granules: u32, format: EntryFormat) -> Self {
        Self(((page + 1) << format.size_bits) | (GRANULES_PER_UNIT - granules))
    }

    /// Returns the page on which the unit starts, or `None` if the unit is unmapped.
    #[inline]
    pub fn page(self, format: EntryFormat) -> Option<u32> {
        (self.0 >> format.size_bits).checked_sub(1)
    }

    /// Returns the unit's size on flash. The result means nothing for an unmapped unit.
    #[inline]
    pub fn granules(self, format: EntryFormat) -> u32 {
        GRANULES_PER_UNIT - (self.0 & format.size_mask)
    }
}

/// An array with one [`L2pEntry`] for each unit. It is an anonymous memory mapping, so the
/// operating system allocates memory only for the parts that are written.
#[derive(Debug)]
pub(super) struct L2pMap {
    memory: MmapMut,
    pub format: EntryFormat,
}

impl L2pMap {
    /// Reserves address space for a map of `units` entries, all unmapped.
    pub fn new(units: u64, format: EntryFormat) -> io::Result<Self> {
        let bytes = units * size_of::<L2pEntry>() as u64;
        let bytes = usize::try_from(bytes).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let memory = MmapMut::map_anon(bytes)?;
        // With small pages, every random write to a large map misses the TLB, so this asks for huge
        // pages. If the kernel refuses huge pages, the simulator is only slower, so the error is
        // ignored.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self { memory, format })
    }

    #[inline]
    fn entries(&self) -> &[L2pEntry] {
        bytemuck::cast_slice(&self.memory)
    }

    /// Returns the entry of `unit`. A unit past the end of the map counts as unmapped.
    #[inline]
    pub fn get(&self, unit: u32) -> L2pEntry {
        self.entries().get(unit as usize).copied().unwrap_or(L2pEntry::UNMAPPED)
    }

    /// Returns the entries of `units`, which must lie within the map.
    #[inline]
    pub fn entries_mut(&mut self, units: Range<u32>) -> &mut [L2pEntry] {
        &mut bytemuck::cast_slice_mut(&mut self.memory)[units.start as usize..units.end as usize]
    }

    /// Asks the CPU to prefetch the entry of `unit`. A unit past the end of the map does no harm.
    #[inline]
    pub fn prefetch(&self, unit: u32) {
        prefetch(self.memory.as_ptr().cast::<L2pEntry>().wrapping_add(unit as usize));
    }
}
