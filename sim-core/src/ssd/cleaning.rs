//! Garbage collection: paced by the host's writes, or done in idle time.
//!
//! The map is updated for a chunk of units at a time, and the CPU fetches the entries of the next
//! chunk meanwhile. The flash's time for a chunk is still booked page by page, as the host pays for it.

use std::hint::select_unpredictable;

use super::ftl::Ftl;
use super::geometry::GRANULES_PER_UNIT;
use super::log::Run;
use super::map::Location;
use crate::spec::SsdSpec;

/// A chunk ends at this many units, or at this many runs of them: about what a CPU fetches at once.
const CHUNK_UNITS: u32 = 256;
const CHUNK_RUNS: usize = 16;

/// The share of the addresses that must hold incompressible data for the SandForce fault to set in.
const FULL: f64 = 0.99;

#[derive(Debug)]
pub(super) struct Cleaner {
    cleaning: Option<Cleaning>,
    /// The most valid granules that a superblock may have to be cleaned in idle time.
    idle_limit: u32,
    /// With the SandForce fault, the granules that every cleaning copies once it has set in.
    fault_granules: Option<u32>,
    fault_has_set_in: bool,
    pub pages_copied: u64,
}

/// A superblock whose valid data is being moved out.
#[derive(Debug, Default)]
struct Cleaning {
    victim: u32,
    /// What there was to copy when it was chosen, and the rest, in granules.
    cost: i64,
    gain: i64,
    /// The host pays `cost` for each granule that it writes, and a copied granule settles `gain`. So
    /// the victim is empty just when the host has used up the space that it frees.
    debt: i64,
    /// Units that only the SandForce fault still wants copied.
    junk_units: u32,
    run: Run,
    last_page_read: u32,
    /// Pages that the map has moved, and the flash has yet to copy; and the reads that they need.
    pages_owed: u32,
    reads_owed: u32,
    /// Each of those pages' share of the reads' time.
    read_ns: u64,
}

impl Cleaner {
    pub fn new(spec: SsdSpec, superblock_granules: u32) -> Self {
        let granules = |share: f64| (share * f64::from(superblock_granules)) as u32;
        // Cleaning must gain more than the unit that a superblock may waste at its end.
        let worthwhile = superblock_granules - 2 * GRANULES_PER_UNIT;
        Self {
            cleaning: None,
            idle_limit: spec
                .cleaning
                .idle
                .map_or(0, |idle| granules(idle.up_to_valid).min(worthwhile)),
            fault_granules: spec
                .quirks
                .sandforce_trim_fault
                .map(|share| granules(share).min(worthwhile)),
            fault_has_set_in: false,
            pages_copied: 0,
        }
    }

    pub fn reset(&mut self) {
        (self.cleaning, self.fault_has_set_in) = (None, false);
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.cleaning.is_some()
    }

    /// The stamp of `unit`, if its record has left `superblock`'s log and it is not moved yet.
    pub fn stamp_in_hand(&self, superblock: u32, unit: u32) -> Option<u64> {
        self.cleaning
            .as_ref()
            .filter(|it| it.victim == superblock && it.run.units.contains(&unit))?
            .run
            .stamp
    }
}

impl Ftl {
    /// Does the share of cleaning that pays for `granules` of the host's.
    #[inline]
    pub fn clean_for(&mut self, at_ns: u64, granules: u32) {
        if !self.cleaner.is_busy() {
            self.cleaner.cleaning = self.choose_victim(true);
        }
        if let Some(cleaning) = &mut self.cleaner.cleaning {
            cleaning.debt += cleaning.cost * i64::from(granules);
            self.clean(at_ns);
        }
    }

    /// Books the rest of the chunk that is being copied.
    pub fn finish_chunk(&mut self, at_ns: u64) {
        if let Some(cleaning) = &mut self.cleaner.cleaning {
            let pages = std::mem::take(&mut cleaning.pages_owed);
            self.flash.copy(at_ns, pages, cleaning.read_ns);
            self.cleaner.pages_copied += u64::from(pages);
            cleaning.debt -= cleaning.gain * i64::from(pages * self.geometry.granules_per_page);
        }
    }

    /// Gives every die a page of cleaning, if any is worth doing in idle time. Says whether it was.
    pub fn clean_a_little(&mut self, at_ns: u64) -> bool {
        if self.cleaner.fault_has_set_in {
            return false;
        }
        let is_worth_it = |next| self.victims.valid(next) <= self.cleaner.idle_limit;
        if !self.cleaner.is_busy() && self.victims.next().is_some_and(is_worth_it) {
            self.cleaner.cleaning = self.choose_victim(false);
        }
        let Some(cleaning) = &mut self.cleaner.cleaning else { return false };
        cleaning.debt =
            cleaning.gain.max(1) * i64::from(self.flash.dies() * self.geometry.granules_per_page);
        self.clean(at_ns);
        true
    }

    #[cold]
    fn choose_victim(&mut self, out_of_room: bool) -> Option<Cleaning> {
        if out_of_room && self.cleaner.fault_granules.is_some() && !self.cleaner.fault_has_set_in {
            let full = (self.geometry.units * u64::from(GRANULES_PER_UNIT)) as f64 * FULL;
            self.cleaner.fault_has_set_in = self.victims.total_valid() as f64 >= full;
        }
        let victim = self.victims.choose()?;
        let valid = self.victims.valid(victim);
        let least =
            self.cleaner.fault_granules.filter(|_| self.cleaner.fault_has_set_in).unwrap_or(0);
        let junk_units = least.saturating_sub(valid) / GRANULES_PER_UNIT;
        let cost = i64::from(valid + junk_units * GRANULES_PER_UNIT);
        let gain = i64::from(self.superblock_granules) - cost;
        Some(Cleaning {
            victim,
            cost,
            gain,
            junk_units,
            last_page_read: u32::MAX,
            ..Cleaning::default()
        })
    }

    /// Copies until the debt is paid, and frees the victim if that empties it.
    #[inline]
    fn clean(&mut self, at_ns: u64) {
        while let Some(cleaning) = &mut self.cleaner.cleaning {
            let settles = cleaning.gain * i64::from(self.geometry.granules_per_page);
            let due = (cleaning.debt.max(0) as u64).div_ceil(settles.max(1) as u64);
            let pages = due.min(cleaning.pages_owed.into()) as u32;
            cleaning.debt -= settles * i64::from(pages);
            self.flash.copy(at_ns, pages, cleaning.read_ns);
            self.cleaner.pages_copied += u64::from(pages);
            cleaning.pages_owed -= pages;
            if cleaning.pages_owed > 0 {
                return;
            }
            let victim = cleaning.victim;
            if self.victims.valid(victim) == 0 && cleaning.junk_units == 0 {
                self.cleaner.cleaning = None;
                self.logs[victim as usize].clear();
                self.flash.erase(at_ns, self.geometry.blocks_per_superblock.into());
                self.free.push_back(victim);
            } else {
                self.move_chunk();
            }
        }
    }

    /// Moves the victim's next valid units in the map, or else some junk.
    #[inline(never)]
    fn move_chunk(&mut self) {
        let mut frontier = self.frontier_for_moves();
        let cleaning = self.cleaner.cleaning.as_mut().expect("there is a victim");
        let victim = cleaning.victim;
        let page_bits = self.page_bits;
        let granules_per_page = self.geometry.granules_per_page;
        let (target, first_page) = (frontier.page >> page_bits, frontier.page);
        let most_units = CHUNK_UNITS.min(frontier.room / GRANULES_PER_UNIT);
        if self.victims.valid(victim) == 0 {
            let units = cleaning.junk_units.min(most_units);
            (0..units).for_each(|_| _ = frontier.advance(GRANULES_PER_UNIT, granules_per_page));
            cleaning.junk_units -= units;
            cleaning.reads_owed += frontier.page - first_page;
        } else {
            let logs = self.logs.get_disjoint_mut([victim as usize, target as usize]);
            let [from, to] = logs.expect("a victim is closed, and a frontier is open");
            assert!(!from.is_empty() || !cleaning.run.units.is_empty(), "valid data is in the log");
            let entries = self.map.range(0..self.geometry.units as u32);
            let mut last_page = cleaning.last_page_read;
            let mut reads = 0;
            let room = frontier.room;
            // Which units are still valid is a matter of chance, so this has no branch to mispredict.
            let mut move_if_valid = |unit: u32| {
                let entry = &mut entries[unit as usize];
                let page = entry.page().unwrap_or(u32::MAX);
                let is_valid = page >> page_bits == victim;
                let granules = select_unpredictable(is_valid, entry.granules(), 0);
                let moved = Location::new(frontier.page, entry.granules());
                *entry = select_unpredictable(is_valid, moved, *entry);
                reads += u32::from(is_valid & (page != last_page));
                last_page = select_unpredictable(is_valid, page, last_page);
                let new_page = frontier.page;
                frontier.advance(granules, granules_per_page);
                is_valid.then_some(new_page)
            };
            let (run, mut runs) = (&mut cleaning.run, 0);
            let has_room = run.units.is_empty() && most_units as usize >= CHUNK_RUNS;
            if let Some(lone) = has_room.then(|| from.pop_lone::<CHUNK_RUNS>()).flatten() {
                to.append_lone(lone, |unit| move_if_valid(unit).is_some());
            } else {
                for _ in 0..most_units {
                    if run.units.is_empty() {
                        let next = (runs < CHUNK_RUNS).then(|| from.pop());
                        let Some(next) = next.flatten() else { break };
                        (*run, runs) = (next, runs + 1);
                    }
                    let unit = run.units.start;
                    run.units.start += 1;
                    if let Some(page) = move_if_valid(unit) {
                        to.append(unit..unit + 1, page, run.stamp);
                    }
                }
            }
            let is_emptied = from.is_empty();
            self.victims.lose(victim, room - frontier.room);
            self.victims.gain(target, room - frontier.room);
            cleaning.last_page_read = last_page;
            cleaning.reads_owed += reads;
            if let Some(next) = if is_emptied { self.victims.next() } else { Some(victim) } {
                let units = self.logs[next as usize].look_ahead(CHUNK_RUNS);
                units.iter().for_each(|unit| self.map.prefetch(*unit));
            }
        }
        self.moved_frontier = frontier;
        cleaning.pages_owed = frontier.page - first_page;
        if cleaning.pages_owed > 0 {
            let reads = u64::from(std::mem::take(&mut cleaning.reads_owed));
            cleaning.read_ns = self.flash.read_ns * reads / u64::from(cleaning.pages_owed);
        }
    }
}
