//! The forward map: where on flash each 4 KiB of the host's addresses is.

use std::io;
use std::ops::Range;

use memmap2::MmapMut;

use super::prefetch::prefetch;

/// A flash page and a size in granules, or nowhere. Nowhere is 0, so fresh memory is an empty map.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(super) struct Location(u32);

impl Location {
    pub const NOWHERE: Self = Self(0);
    const SIZE_BITS: u32 = 4;
    pub const MAX_PAGES: u64 = (1 << (32 - Self::SIZE_BITS)) - 1;

    #[inline]
    pub fn new(page: u32, granules: u32) -> Self {
        Self((page + 1) << Self::SIZE_BITS | (granules - 1))
    }

    #[inline]
    pub fn page(self) -> Option<u32> {
        (self.0 >> Self::SIZE_BITS).checked_sub(1)
    }

    #[inline]
    pub fn granules(self) -> u32 {
        (self.0 & ((1 << Self::SIZE_BITS) - 1)) + 1
    }
}

/// The system gives it memory only as it is written.
#[derive(Debug)]
pub(super) struct Map(MmapMut);

impl Map {
    pub fn new(units: u64) -> io::Result<Self> {
        let bytes = usize::try_from(units * 4).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let memory = MmapMut::map_anon(bytes)?;
        // Random writes over a large map miss the TLB every time. Without huge pages it is only slower.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self(memory))
    }

    #[inline]
    fn entries(&self) -> &[Location] {
        bytemuck::cast_slice(&self.0)
    }

    /// Nowhere, past the end.
    #[inline]
    pub fn get(&self, unit: u32) -> Location {
        self.entries().get(unit as usize).copied().unwrap_or(Location::NOWHERE)
    }

    #[inline]
    pub fn range(&mut self, units: Range<u32>) -> &mut [Location] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[units.start as usize..units.end as usize]
    }

    /// A unit past the end does no harm.
    #[inline]
    pub fn prefetch(&self, unit: u32) {
        prefetch(self.0.as_ptr().cast::<Location>().wrapping_add(unit as usize));
    }
}
