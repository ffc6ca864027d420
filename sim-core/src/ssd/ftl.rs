//! The flash translation layer (FTL): page-level mapping, TRIM, flushes, and the allocation of
//! superblocks. Garbage collection (GC) is in [`super::gc`].
//!
//! [`super::geometry`] defines *unit*, *granule* and *superblock*. A *frontier* is the position in
//! an open superblock at which the next data goes.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::flash::{Flash, Sensing};
use super::frontier::{CellMode, WriteFrontier};
use super::gc::GcState;
use super::geometry::{GRANULES_PER_UNIT, Geometry};
use super::l2p::{L2pEntry, L2pMap};
use super::reverse_map::ReverseMap;
use super::slc_cache::SlcCache;
use super::superblocks::SuperblockTable;
use crate::command::StampMode;
use crate::spec::{SsdSpec, VictimPolicy};

/// The host may never open the last free superblock. GC needs that superblock to copy valid data
/// into, or it could never free another superblock.
const SUPERBLOCKS_KEPT_FOR_GC: usize = 1;

/// A log-structured FTL, which maps each unit separately.
///
/// # Calling contract
///
/// The controller calls [`read`](Self::read), [`write`](Self::write), [`unmap`](Self::unmap),
/// [`flush`](Self::flush) and [`erase_all`](Self::erase_all) in the order in which it executes
/// commands, with units that lie within the drive. Each call updates the maps at once, and books
/// the flash's time from its `at_ns` on. Writes and flushes run the GC that they make necessary.
/// While the drive is idle, the controller calls [`idle_gc_step`](Self::idle_gc_step).
///
/// # Invariants
///
/// These hold between calls. `debug_assert!`s check them where the state changes, and the property
/// test in `invariants.rs` checks them in full.
///
/// 1. Each superblock is in exactly one state: free, open for the host, open for GC, closed, or the
///    victim that GC is collecting.
/// 2. A superblock's count of valid granules is the total size of the units that the L2P map
///    places in it.
/// 3. Each mapped unit is listed in its superblock's reverse map, or in the extent that GC is
///    moving out of that superblock.
/// 4. A free superblock holds nothing valid, and its reverse map is empty.
/// 5. At least one superblock is free, unless GC is part of the way through a victim.
#[derive(Debug)]
pub(super) struct Ftl {
    pub flash: Flash,
    pub geometry: Geometry,
    /// A copy of [`Geometry::page_bits`]: `page >> page_bits` is the superblock of a page.
    pub page_bits: u32,
    pub l2p: L2pMap,
    /// The reverse map of each superblock.
    pub reverse_maps: Vec<ReverseMap>,
    pub superblocks: SuperblockTable,
    /// The erased superblocks, in the order in which they will be opened.
    pub free_superblocks: VecDeque<u32>,
    pub gc: GcState,
    /// The total size of the host's writes, after compression.
    host_granules: u64,
    /// The total space that flushes have wasted by programming pages that were not full.
    padding_granules: u64,
    victim_policy: VictimPolicy,
    stamp_mode: StampMode,
    /// The mode of the flash outside the SLC cache, in which cells hold all their bits.
    pub native_mode: CellMode,
    pub slc_cache: Option<SlcCache>,
    /// The frontier for the host's writes.
    pub host_frontier: WriteFrontier,
    /// The frontier for the data that GC moves, which is kept apart from newly written data.
    pub gc_frontier: WriteFrontier,
    /// The position at which the host's writes ended in their previous superblock. Compressed data
    /// can leave the last page there partly filled, and the next flush must program that page too.
    previous_host_frontier: WriteFrontier,
}

impl Ftl {
    /// Builds the FTL of an empty SSD. Fails if address space for the L2P map cannot be reserved.
    pub fn new(spec: SsdSpec, capacity_bytes: u64, stamp_mode: StampMode) -> io::Result<Self> {
        let geometry = Geometry::new(capacity_bytes, spec);
        let superblocks = geometry.superblocks as usize;
        let native_mode =
            CellMode::new(&geometry, spec.flash.with_parity_us(spec.flash.program_us), 1);
        Ok(Self {
            flash: Flash::new(spec, &geometry),
            geometry,
            page_bits: geometry.page_bits(),
            l2p: L2pMap::new(geometry.units, geometry.entry_format)?,
            reverse_maps: vec![ReverseMap::default(); superblocks],
            superblocks: SuperblockTable::new(superblocks, spec.gc.policy),
            free_superblocks: (0..superblocks as u32).collect(),
            gc: GcState::new(spec, native_mode.superblock_granules),
            host_granules: 0,
            padding_granules: 0,
            victim_policy: spec.gc.policy,
            stamp_mode,
            native_mode,
            slc_cache: spec.slc_cache.map(|cache| SlcCache::new(cache, &geometry, spec.flash)),
            host_frontier: WriteFrontier::default(),
            gc_frontier: WriteFrontier::default(),
            previous_host_frontier: WriteFrontier::default(),
        })
    }

    /// Returns the total written to flash: the host's data, padding, and GC's copies.
    pub fn granules_written(&self) -> u64 {
        let gc_granules = self.gc.pages_copied * u64::from(self.geometry.granules_per_page);
        self.host_granules + self.padding_granules + gc_granules
    }

    /// Returns the stamp (the stand-in for the data) of the write that `unit` holds, if it is
    /// mapped and stamps are kept.
    pub fn stamp(&self, unit: u32) -> Option<u64> {
        let page = self.l2p.get(unit).page(self.l2p.format)?;
        let superblock = page >> self.page_bits;
        if let Some(stamp) = self.gc.stamp_awaiting_move(superblock, unit) {
            return Some(stamp);
        }
        self.reverse_maps[superblock as usize].stamp(unit, page)
    }

    /// Reads `units`, and returns the time at which they are all in the controller. An unmapped
    /// unit takes no time.
    #[inline]
    pub fn read(&mut self, at_ns: u64, units: Range<u32>) -> u64 {
        let format = self.l2p.format;
        let first_sensing = if units.len() == 1 { Sensing::OneUnit } else { Sensing::WholePage };
        let mut done_ns = at_ns;
        let mut previous_page = None;
        for unit in units {
            let entry = self.l2p.get(unit);
            let Some(page) = entry.page(format) else { continue };
            let sensing =
                if previous_page == Some(page) { Sensing::AlreadyDone } else { first_sensing };
            previous_page = Some(page);
            done_ns = done_ns.max(self.flash.read(at_ns, page, entry.granules(format), sensing));
        }
        done_ns
    }

    /// Writes `units`, each compressed to `granules_per_unit`. Returns the time at which the write
    /// buffer has accepted them all.
    #[inline]
    pub fn write(
        &mut self,
        mut at_ns: u64,
        mut units: Range<u32>,
        granules_per_unit: u32,
        stamp: u64,
    ) -> u64 {
        let stamp = match self.stamp_mode {
            StampMode::Keep | StampMode::KeepWithBuffers => Some(stamp),
            StampMode::Discard => None,
        };
        while !units.is_empty() {
            // GC is paced unit by unit. While it is not needed, as many units as fit in the open
            // superblock can be written in one batch.
            let needs_gc = self.needs_gc();
            let max_batch_units = if needs_gc || units.len() == 1 {
                1
            } else {
                (self.host_frontier.free_granules / granules_per_unit).max(1)
            };
            let batch = units.start..units.end.min(units.start + max_batch_units);
            units.start = batch.end;

            if needs_gc {
                // Data in the SLC cache uses up `space_factor` times its size. Until the host has
                // opened a superblock, the factor is still 0, so it is raised to 1.
                let space_factor = self.host_frontier.mode.space_factor.max(1);
                self.run_foreground_gc(at_ns, granules_per_unit * space_factor);
            }
            self.unmap(batch.clone());
            at_ns = self.append_host_data(at_ns, batch, granules_per_unit, stamp);
        }
        at_ns.max(self.flash.buffer_accepted_ns())
    }

    /// Programs the partly filled pages of the host's data. Returns the time at which the whole
    /// write buffer is on flash.
    ///
    /// The page that GC is filling stays open. Its data has been programmed once already, and real
    /// firmware keeps that data safe by putting off the erase of the old copy.
    #[inline(never)]
    pub fn flush(&mut self, at_ns: u64) -> u64 {
        self.previous_host_frontier = self.pad_and_program(at_ns, self.previous_host_frontier);
        self.host_frontier = self.pad_and_program(at_ns, self.host_frontier);
        self.flash.buffer_drained_ns().max(at_ns)
    }

    /// Programs the page at `frontier` if it holds any data, and returns the frontier after it.
    ///
    /// A page can be programmed only once, so the unfilled part of the page is wasted until GC
    /// collects the page's superblock.
    fn pad_and_program(&mut self, at_ns: u64, mut frontier: WriteFrontier) -> WriteFrontier {
        if frontier.granules_in_page == 0 {
            return frontier;
        }
        let granules_per_page = self.geometry.granules_per_page;
        let padding = granules_per_page - frontier.granules_in_page;
        assert!(padding <= frontier.free_granules, "a superblock is a whole number of pages");

        // Padding uses up free flash as data does. So padding triggers its share of GC too. If it
        // did not, the reserve of free superblocks would run out, and a later write would wait for
        // a whole superblock to be collected.
        if self.needs_gc() {
            self.run_foreground_gc(at_ns, padding * frontier.mode.space_factor);
        }
        self.flash.program_buffered(at_ns, frontier.page, frontier.mode.program_ns);
        self.padding_granules += u64::from(padding);
        frontier.advance(padding, granules_per_page);
        frontier
    }

    /// Returns whether GC must keep pace with the space that the host uses now.
    #[inline(always)]
    fn needs_gc(&self) -> bool {
        self.gc.is_collecting()
            || self.free_superblocks.len() < self.geometry.reserve_superblocks as usize
    }

    /// Invalidates the data of `units`, for a TRIM or before they are overwritten.
    #[inline(always)]
    pub fn unmap(&mut self, units: Range<u32>) {
        // Neighbouring units are mostly in the same superblock. Their sizes are added up, so that
        // the superblock's valid count is updated only once.
        let format = self.l2p.format;
        let mut pending_superblock = 0;
        let mut pending_granules = 0;
        for entry in self.l2p.entries_mut(units) {
            let Some(page) = entry.page(format) else { continue };
            let superblock = page >> self.page_bits;
            if superblock != pending_superblock && pending_granules > 0 {
                self.superblocks.remove_valid(pending_superblock, pending_granules);
                pending_granules = 0;
            }
            pending_superblock = superblock;
            pending_granules += entry.granules(format);
            *entry = L2pEntry::UNMAPPED;
        }
        if pending_granules > 0 {
            self.superblocks.remove_valid(pending_superblock, pending_granules);
        }
    }

    /// Drops all data, and returns the time at which every block is erased.
    pub fn erase_all(&mut self, at_ns: u64) -> u64 {
        // With nothing valid, the L2P map is empty already, and need not be scanned.
        if self.superblocks.total_valid_granules() > 0 {
            self.unmap(0..self.geometry.units as u32);
        }
        debug_assert_eq!(
            self.superblocks.total_valid_granules(),
            0,
            "the valid counts must agree with the L2P map, which is now empty"
        );

        let superblocks = self.geometry.superblocks;
        self.reverse_maps.fill(ReverseMap::default());
        self.superblocks = SuperblockTable::new(superblocks as usize, self.victim_policy);
        self.free_superblocks = (0..superblocks as u32).collect();
        self.host_frontier = WriteFrontier::default();
        self.gc_frontier = WriteFrontier::default();
        self.previous_host_frontier = WriteFrontier::default();
        self.gc.reset();
        if let Some(cache) = &mut self.slc_cache {
            cache.clear();
        }

        let blocks = superblocks * u64::from(self.geometry.blocks_per_superblock);
        self.flash.erase_blocks(at_ns, blocks)
    }

    /// Places `units` at the host's frontier, and returns the time at which the write buffer has
    /// accepted the pages that they fill.
    ///
    /// The units must be unmapped. If there are several, they must fit in the open superblock.
    #[inline(always)]
    fn append_host_data(
        &mut self,
        mut at_ns: u64,
        units: Range<u32>,
        granules_per_unit: u32,
        stamp: Option<u64>,
    ) -> u64 {
        if self.host_frontier.free_granules < granules_per_unit {
            self.open_next_host_superblock(at_ns);
        }
        let frontier = &mut self.host_frontier;
        let superblock = frontier.page >> self.page_bits;
        debug_assert!(
            frontier.superblock == Some(superblock),
            "a frontier stays in its superblock"
        );

        let total_granules = granules_per_unit * units.len() as u32;
        self.reverse_maps[superblock as usize].append(units.clone(), frontier.page, stamp);
        self.superblocks.add_valid(superblock, total_granules);
        self.host_granules += u64::from(total_granules);

        let format = self.l2p.format;
        for entry in self.l2p.entries_mut(units) {
            debug_assert!(*entry == L2pEntry::UNMAPPED, "a unit's old copy is invalidated first");
            let page = frontier.page;
            *entry = L2pEntry::new(page, granules_per_unit, format);
            let filled_page = frontier.advance(granules_per_unit, self.geometry.granules_per_page);
            if filled_page {
                at_ns = self.flash.program_buffered(at_ns, page, frontier.mode.program_ns);
            }
        }
        at_ns
    }

    /// Makes sure that GC's frontier has room for a unit, by opening a new superblock if necessary.
    pub fn ensure_room_at_gc_frontier(&mut self) {
        if self.gc_frontier.free_granules >= GRANULES_PER_UNIT {
            return;
        }
        if let Some(full) = self.gc_frontier.superblock {
            self.superblocks.close(full);
        }
        self.gc_frontier = self.open_superblock(self.native_mode);
    }

    /// Closes the host's superblock and opens another. If too few are free, GC runs first.
    #[cold]
    fn open_next_host_superblock(&mut self, at_ns: u64) {
        if let Some(full) = self.host_frontier.superblock {
            self.superblocks.close(full);
        }
        self.previous_host_frontier = self.host_frontier;

        while self.free_superblocks.len() <= SUPERBLOCKS_KEPT_FOR_GC {
            self.run_foreground_gc(at_ns, self.native_mode.superblock_granules);
        }
        let is_flash_free = self.has_free_flash();
        match &mut self.slc_cache {
            Some(cache) if is_flash_free && !cache.is_full() => {
                cache.add(self.free_superblocks[0]);
                let mode = cache.mode;
                self.host_frontier = self.open_superblock(mode);
            }
            _ => self.host_frontier = self.open_superblock(self.native_mode),
        }
    }

    /// Ends the host's superblock with its current page, if that is outside an SLC cache of a set
    /// size which has room again. The next writes then go to the cache at once.
    pub fn return_to_slc_cache(&mut self) {
        let has_room =
            self.slc_cache.as_ref().is_some_and(|cache| cache.has_set_size() && !cache.is_full());
        if has_room && self.host_frontier.mode.space_factor == 1 && self.has_free_flash() {
            self.host_frontier.free_granules %= self.geometry.granules_per_page;
        }
    }

    /// Returns how many more superblocks are free than the reserve needs.
    pub fn free_above_reserve(&self) -> usize {
        self.free_superblocks.len().saturating_sub(self.geometry.reserve_superblocks as usize)
    }

    /// Returns whether a superblock can be used as SLC cache without GC having to copy data to free
    /// another superblock in its place.
    fn has_free_flash(&self) -> bool {
        if self.free_above_reserve() > 0 {
            return true;
        }
        let next_victim = self.superblocks.peek_victim();
        next_victim.is_some_and(|victim| self.superblocks.valid_granules(victim) == 0)
    }

    /// Takes the next free superblock, and returns a frontier at its start.
    fn open_superblock(&mut self, mode: CellMode) -> WriteFrontier {
        let superblock = self.free_superblocks.pop_front().expect("one superblock is kept for GC");
        debug_assert!(!self.superblocks.is_closed(superblock), "a free superblock is not closed");
        debug_assert!(
            self.superblocks.valid_granules(superblock) == 0,
            "a free superblock holds nothing valid"
        );
        debug_assert!(
            self.reverse_maps[superblock as usize].is_empty(),
            "a free superblock has an empty reverse map"
        );
        WriteFrontier {
            superblock: Some(superblock),
            mode,
            free_granules: mode.superblock_granules,
            page: superblock << self.page_bits,
            granules_in_page: 0,
        }
    }

    /// Erases a victim that GC has emptied, and adds it to the free superblocks.
    #[inline]
    pub fn erase_and_free(&mut self, at_ns: u64, victim: u32) {
        debug_assert!(self.superblocks.valid_granules(victim) == 0, "valid data is never erased");
        debug_assert!(!self.superblocks.is_closed(victim), "only a victim is erased");
        debug_assert!(
            self.free_superblocks.len() < self.geometry.superblocks as usize,
            "the victim is not free already"
        );
        self.reverse_maps[victim as usize].clear();
        if let Some(cache) = &mut self.slc_cache {
            cache.remove(victim);
        }
        self.flash.erase_blocks(at_ns, self.geometry.blocks_per_superblock.into());
        self.free_superblocks.push_back(victim);
    }
}
