//! Garbage collection (GC), which frees a victim superblock by moving its valid data elsewhere.
//!
//! [`super::geometry`] defines *superblock*, *unit* and *granule*. An *extent* is a range of
//! consecutive units. To *book* the flash's time is to reserve its dies and channels for an
//! operation.
//!
//! Foreground GC is paced by the host's writes: each write makes GC copy a proportional share of
//! the victim. Idle GC runs while the drive has no commands, if the model enables it.
//!
//! To make the simulator fast, GC updates the logical-to-physical (L2P) map for a *chunk* of units
//! at a time, while the CPU prefetches the entries of the next chunk. The flash's time for a chunk
//! is then booked page by page, at the pace of the host's writes. The map is therefore up to one
//! chunk ahead of the flash.

use std::hint::select_unpredictable;

use super::frontier::WriteFrontier;
use super::ftl::Ftl;
use super::geometry::GRANULES_PER_UNIT;
use super::l2p::{EntryFormat, L2pEntry};
use super::reverse_map::{Extent, ReverseMap};
use crate::spec::SsdSpec;

/// A chunk ends once it has this many units.
const MAX_CHUNK_UNITS: u32 = 256;

/// A chunk also ends after this many extents, which is about as many separate places in the L2P map
/// as a CPU can fetch at once.
const MAX_CHUNK_EXTENTS: usize = 16;

/// The SandForce TRIM fault is a firmware quirk that makes GC copy invalid data too, until the
/// drive is erased. The fault starts once valid data takes up this fraction of the drive's
/// capacity, which only incompressible data can do.
const TRIM_FAULT_FULLNESS: f64 = 0.99;

/// To make room for a static SLC cache, idle GC collects a superblock that is up to this full. A
/// fuller one would cost too much wear for the room that it gives.
const STATIC_CACHE_UP_TO_VALID: f64 = 0.95;

/// A page number that is in no superblock.
const NO_PAGE: u32 = u32::MAX;

/// The settings and the progress of an FTL's garbage collection.
///
/// # Calling contract
///
/// GC collects one victim at a time, and runs only inside three methods of [`Ftl`]:
///
/// - [`Ftl::run_foreground_gc`] is called before the host uses up flash, whenever free superblocks
///   are below the reserve or a collection is under way.
/// - [`Ftl::idle_gc_step`] is called while the drive is idle, until it returns `false`.
/// - [`Ftl::finish_gc_chunk`] is called by a TRIM, which must wait for the copies under way.
///
/// The first two choose a victim if there is none, and erase and free it once it is empty.
#[derive(Debug)]
pub(super) struct GcState {
    /// The collection that is under way, if any.
    pub collection: Option<Collection>,
    /// Idle GC leaves a superblock alone if it has more valid data than this.
    idle_max_valid_granules: u32,
    /// The same limit while the static part of the SLC cache lacks room.
    static_cache_max_valid_granules: u32,
    /// The least that GC copies from each victim while the SandForce TRIM fault is active. This is
    /// `None` if the model does not have that quirk.
    trim_fault_min_granules: Option<u32>,
    is_trim_fault_active: bool,
    /// The total number of pages that GC has programmed.
    pub pages_copied: u64,
}

/// The progress of moving the valid data out of one victim superblock.
#[derive(Debug)]
pub(super) struct Collection {
    pub victim: u32,
    /// The data that there was to copy when the victim was chosen.
    granules_to_copy: i64,
    /// The rest of the victim, which is the space that collecting it gains.
    granules_to_gain: i64,
    /// How far copying lags behind the host's writes. Each granule that the host writes adds
    /// `granules_to_copy`, and each granule that GC copies subtracts `granules_to_gain`. The victim
    /// is therefore empty just when the host has used up as much space as the collection gains.
    debt: i64,
    /// The units of invalid data that the SandForce TRIM fault still makes GC copy.
    stale_units_to_copy: u32,
    /// The units that have been popped from the victim's reverse map (the list of units that were
    /// written to it), but not examined yet.
    pub current_extent: Extent,
    /// The page of the victim that was read last, or [`NO_PAGE`].
    last_page_read: u32,
    /// The pages that the current chunk fills, and whose flash time has not been booked yet.
    unbooked_pages: u32,
    /// The number of page reads whose time is not yet included in `read_ns_per_page`. They carry
    /// over to the next chunk if a chunk fills no page.
    unbooked_reads: u32,
    /// Each unbooked page's share of the time to read the current chunk.
    read_ns_per_page: u64,
}

impl GcState {
    pub fn new(spec: SsdSpec, superblock_granules: u32) -> Self {
        // A superblock may waste up to one unit at its end. A collection must gain more than that,
        // so it copies at most two units less than a whole superblock.
        let max_worth_copying = superblock_granules - 2 * GRANULES_PER_UNIT;
        let to_granules = |fraction: f64| {
            let granules = (fraction * f64::from(superblock_granules)) as u32;
            granules.min(max_worth_copying)
        };
        Self {
            collection: None,
            idle_max_valid_granules: spec.gc.idle.map_or(0, |idle| to_granules(idle.up_to_valid)),
            static_cache_max_valid_granules: to_granules(STATIC_CACHE_UP_TO_VALID),
            trim_fault_min_granules: spec.quirks.sandforce_trim_fault.map(to_granules),
            is_trim_fault_active: false,
            pages_copied: 0,
        }
    }

    /// Abandons any collection and clears the SandForce TRIM fault, when the drive is erased.
    pub fn reset(&mut self) {
        self.collection = None;
        self.is_trim_fault_active = false;
    }

    /// Returns whether GC is part of the way through a victim.
    #[inline]
    pub fn is_collecting(&self) -> bool {
        self.collection.is_some()
    }

    /// Returns the stamp (the stand-in for the data) of `unit`, if GC has popped the unit from the
    /// reverse map of `superblock` and has not moved it yet.
    pub fn stamp_awaiting_move(&self, superblock: u32, unit: u32) -> Option<u64> {
        let Collection { victim, current_extent, .. } = self.collection.as_ref()?;
        if *victim == superblock && current_extent.units.contains(&unit) {
            current_extent.stamp
        } else {
            None
        }
    }
}

impl Ftl {
    /// Does the share of GC that makes up for the host using `host_granules` of flash.
    #[inline]
    pub fn run_foreground_gc(&mut self, at_ns: u64, host_granules: u32) {
        if !self.gc.is_collecting() {
            self.activate_trim_fault_if_full();
            self.start_collection();
        }
        if let Some(collection) = &mut self.gc.collection {
            collection.debt += collection.granules_to_copy * i64::from(host_granules);
            self.pay_gc_debt(at_ns);
        }
    }

    /// Copies one page on every die, if any GC is worth doing in idle time. Returns whether there
    /// was such work.
    pub fn idle_gc_step(&mut self, at_ns: u64) -> bool {
        if self.gc.is_trim_fault_active {
            return false;
        }
        if !self.gc.is_collecting()
            && let Some(victim) = self.superblocks.peek_victim()
            && self.is_worth_collecting_when_idle(victim)
        {
            self.start_collection();
        }
        let Some(collection) = &mut self.gc.collection else {
            self.return_to_slc_cache();
            return false;
        };

        // No host write sets the pace, so the debt is set to what this step's copies will pay off.
        let step_granules = self.flash.die_count() * self.geometry.granules_per_page;
        collection.debt = collection.granules_to_gain.max(1) * i64::from(step_granules);
        self.pay_gc_debt(at_ns);
        true
    }

    /// Returns whether idle GC takes `victim`. It takes nearly any, to make room for the static
    /// part of an SLC cache.
    fn is_worth_collecting_when_idle(&self, victim: u32) -> bool {
        let valid_granules = self.superblocks.valid_granules(victim);
        if self
            .slc_cache
            .as_ref()
            .is_some_and(|cache| cache.lacks_static_room(self.free_above_reserve()))
        {
            return valid_granules <= self.gc.static_cache_max_valid_granules;
        }
        valid_granules <= self.gc.idle_max_valid_granules
    }

    /// Books the flash's time for the rest of the current chunk, ahead of the host's pace.
    pub fn finish_gc_chunk(&mut self, at_ns: u64) {
        let Some(collection) = &mut self.gc.collection else { return };
        let pages = std::mem::take(&mut collection.unbooked_pages);
        self.flash.copy_pages(at_ns, pages, collection.read_ns_per_page);
        self.gc.pages_copied += u64::from(pages);

        let granules = pages * self.geometry.granules_per_page;
        collection.debt -= collection.granules_to_gain * i64::from(granules);
    }

    /// Activates the SandForce TRIM fault, if the model has it and the drive is full of
    /// incompressible data. The fault also needs the spare area to be used up. That needs no test,
    /// because only foreground GC calls this method.
    #[cold]
    fn activate_trim_fault_if_full(&mut self) {
        if self.gc.trim_fault_min_granules.is_none() || self.gc.is_trim_fault_active {
            return;
        }
        let capacity_granules = (self.geometry.units * u64::from(GRANULES_PER_UNIT)) as f64;
        let valid_granules = self.superblocks.total_valid_granules() as f64;
        self.gc.is_trim_fault_active = valid_granules >= capacity_granules * TRIM_FAULT_FULLNESS;
    }

    /// Chooses a victim and starts to collect it. This does nothing if no superblock is closed.
    #[cold]
    fn start_collection(&mut self) {
        debug_assert!(!self.gc.is_collecting(), "GC collects one victim at a time");
        let Some(victim) = self.superblocks.take_victim() else { return };
        let valid_granules = self.superblocks.valid_granules(victim);
        let superblock_granules = self.native_mode.superblock_granules;
        debug_assert!(valid_granules <= superblock_granules, "a valid count fits its superblock");

        let mut stale_units_to_copy = 0;
        if self.gc.is_trim_fault_active
            && let Some(min_granules) = self.gc.trim_fault_min_granules
        {
            stale_units_to_copy = min_granules.saturating_sub(valid_granules) / GRANULES_PER_UNIT;
        }

        let granules_to_copy = i64::from(valid_granules + stale_units_to_copy * GRANULES_PER_UNIT);
        self.gc.collection = Some(Collection {
            victim,
            granules_to_copy,
            granules_to_gain: i64::from(superblock_granules) - granules_to_copy,
            debt: 0,
            stale_units_to_copy,
            current_extent: Extent::default(),
            last_page_read: NO_PAGE,
            unbooked_pages: 0,
            unbooked_reads: 0,
            read_ns_per_page: 0,
        });
    }

    /// Copies pages until the collection's debt is paid, and frees the victim if that empties it.
    #[inline]
    fn pay_gc_debt(&mut self, at_ns: u64) {
        let granules_per_page = i64::from(self.geometry.granules_per_page);
        while let Some(collection) = &mut self.gc.collection {
            // A victim that is wholly valid gains nothing, so its pages pay off nothing. The
            // `max(1)` avoids a division by zero for such a victim.
            let debt_per_page = collection.granules_to_gain * granules_per_page;
            let pages_due = (collection.debt.max(0) as u64).div_ceil(debt_per_page.max(1) as u64);
            let pages = pages_due.min(collection.unbooked_pages.into()) as u32;

            collection.debt -= debt_per_page * i64::from(pages);
            self.flash.copy_pages(at_ns, pages, collection.read_ns_per_page);
            self.gc.pages_copied += u64::from(pages);
            collection.unbooked_pages -= pages;
            if collection.unbooked_pages > 0 {
                // The debt is paid, and the rest of the chunk waits for the next call.
                return;
            }

            let victim = collection.victim;
            if self.superblocks.valid_granules(victim) == 0 && collection.stale_units_to_copy == 0 {
                self.gc.collection = None;
                self.erase_and_free(at_ns, victim);
            } else {
                self.move_next_chunk();
            }
        }
    }

    /// Moves the victim's next chunk to GC's frontier, and notes the flash work that this needs.
    /// [`pay_gc_debt`](Self::pay_gc_debt) books that work later.
    #[inline(never)]
    fn move_next_chunk(&mut self) {
        self.ensure_room_at_gc_frontier();
        let first_page = self.gc_frontier.page;
        // An incompressible unit is the largest, so this many are sure to fit in the superblock.
        let max_units = MAX_CHUNK_UNITS.min(self.gc_frontier.free_granules / GRANULES_PER_UNIT);

        let victim = self.gc.collection.as_ref().expect("GC has a victim").victim;
        if self.superblocks.valid_granules(victim) == 0 {
            self.move_stale_units(max_units);
        } else {
            self.move_valid_units(max_units);
            self.prefetch_next_chunk(victim);
        }

        let collection = self.gc.collection.as_mut().expect("GC has a victim");
        debug_assert!(collection.unbooked_pages == 0, "the previous chunk was booked in full");
        collection.unbooked_pages = self.gc_frontier.page - first_page;
        if collection.unbooked_pages > 0 {
            let reads = u64::from(std::mem::take(&mut collection.unbooked_reads));
            let read_ns = self.flash.read_ns * reads;
            collection.read_ns_per_page = read_ns / u64::from(collection.unbooked_pages);
        }
    }

    /// Copies up to `max_units` of invalid data, as the SandForce TRIM fault makes GC do. The
    /// copies use up time and space, but nothing maps to them.
    #[inline(always)]
    fn move_stale_units(&mut self, max_units: u32) {
        let collection = self.gc.collection.as_mut().expect("GC has a victim");
        let first_page = self.gc_frontier.page;
        let units = collection.stale_units_to_copy.min(max_units);
        for _ in 0..units {
            self.gc_frontier.advance(GRANULES_PER_UNIT, self.geometry.granules_per_page);
        }
        collection.stale_units_to_copy -= units;
        collection.unbooked_reads += self.gc_frontier.page - first_page;
    }

    /// Examines up to `max_units` from the victim's reverse map, and moves the valid ones to GC's
    /// frontier.
    #[inline(always)]
    fn move_valid_units(&mut self, max_units: u32) {
        let collection = self.gc.collection.as_mut().expect("GC has a victim");
        let victim = collection.victim;
        let target = self.gc_frontier.page >> self.page_bits;
        debug_assert!(
            self.gc_frontier.superblock == Some(target),
            "a frontier stays in its superblock"
        );
        let [victim_map, target_map] = self
            .reverse_maps
            .get_disjoint_mut([victim as usize, target as usize])
            .expect("a victim is never an open superblock");
        assert!(
            !victim_map.is_empty() || !collection.current_extent.units.is_empty(),
            "a victim's valid units are listed in its reverse map"
        );

        let mut mover = UnitMover {
            format: self.l2p.format,
            l2p_entries: self.l2p.entries_mut(0..self.geometry.units as u32),
            victim,
            page_bits: self.page_bits,
            granules_per_page: self.geometry.granules_per_page,
            frontier: self.gc_frontier,
            last_page_read: collection.last_page_read,
            page_reads: 0,
        };
        mover.move_chunk(&mut collection.current_extent, victim_map, target_map, max_units);

        let moved_granules = self.gc_frontier.free_granules - mover.frontier.free_granules;
        self.superblocks.remove_valid(victim, moved_granules);
        self.superblocks.add_valid(target, moved_granules);
        self.gc_frontier = mover.frontier;
        collection.last_page_read = mover.last_page_read;
        collection.unbooked_reads += mover.page_reads;
    }

    /// Prefetches the L2P entries that the next chunk will examine. Once the reverse map of
    /// `victim` is empty, that chunk will come from the next victim.
    #[inline(always)]
    fn prefetch_next_chunk(&self, victim: u32) {
        let mut source = victim;
        if self.reverse_maps[victim as usize].is_empty() {
            let Some(next_victim) = self.superblocks.peek_victim() else { return };
            source = next_victim;
        }
        for unit in self.reverse_maps[source as usize].look_ahead(MAX_CHUNK_EXTENTS) {
            self.l2p.prefetch(*unit);
        }
    }
}

/// The working state of GC's innermost loop, which remaps the valid units of one chunk.
struct UnitMover<'a> {
    /// The whole L2P map, indexed by unit.
    l2p_entries: &'a mut [L2pEntry],
    format: EntryFormat,
    victim: u32,
    page_bits: u32,
    granules_per_page: u32,
    /// A copy of GC's frontier, which the caller stores back after the chunk.
    frontier: WriteFrontier,
    last_page_read: u32,
    /// The number of the victim's pages that must be read for the units moved so far.
    page_reads: u32,
}

impl UnitMover<'_> {
    /// Examines up to `max_units`, first from `extent` and then from `victim_map`, and records each
    /// unit that it moves in `target_map`. The rest of the last extent is left in `extent`.
    #[inline(always)]
    fn move_chunk(
        &mut self,
        extent: &mut Extent,
        victim_map: &mut ReverseMap,
        target_map: &mut ReverseMap,
        max_units: u32,
    ) {
        // This is the fast path. After 4 KiB random writes, a whole chunk is single units.
        if extent.units.is_empty()
            && max_units as usize >= MAX_CHUNK_EXTENTS
            && let Some(units) = victim_map.pop_single_units::<MAX_CHUNK_EXTENTS>()
        {
            target_map.append_single_units(units, |unit| self.move_if_valid(unit));
            return;
        }

        let mut extents_popped = 0;
        for _ in 0..max_units {
            if extent.units.is_empty() {
                if extents_popped == MAX_CHUNK_EXTENTS {
                    break;
                }
                let Some(next_extent) = victim_map.pop() else { break };
                *extent = next_extent;
                extents_popped += 1;
            }
            let unit = extent.units.start;
            extent.units.start += 1;

            let new_page = self.frontier.page;
            if self.move_if_valid(unit) {
                target_map.append(unit..unit + 1, new_page, extent.stamp);
            }
        }
    }

    /// Remaps `unit` to the frontier if its L2P entry still points into the victim, and returns
    /// whether it did.
    ///
    /// Which units are still valid is a matter of chance, so a branch on that would often be
    /// mispredicted. An invalid unit therefore takes the same steps as a valid unit, but they have
    /// no effect.
    #[inline(always)]
    fn move_if_valid(&mut self, unit: u32) -> bool {
        let entry = &mut self.l2p_entries[unit as usize];
        let page = entry.page(self.format).unwrap_or(NO_PAGE);
        let is_valid = page >> self.page_bits == self.victim;

        let unit_granules = entry.granules(self.format);
        let granules = select_unpredictable(is_valid, unit_granules, 0);
        let moved_entry = L2pEntry::new(self.frontier.page, unit_granules, self.format);
        *entry = select_unpredictable(is_valid, moved_entry, *entry);
        self.frontier.advance(granules, self.granules_per_page);

        // Consecutive valid units on the same page share one read.
        self.page_reads += u32::from(is_valid & (page != self.last_page_read));
        self.last_page_read = select_unpredictable(is_valid, page, self.last_page_read);
        is_valid
    }
}
