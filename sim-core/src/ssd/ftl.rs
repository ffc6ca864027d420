//! The flash translation layer: page mapping, TRIM, and the frontiers at which data is written.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::cleaning::Cleaner;
use super::flash::Flash;
use super::geometry::{GRANULES_PER_UNIT, Geometry};
use super::log::Log;
use super::map::{Location, Map};
use super::victims::Victims;
use crate::spec::{Policy, SsdSpec};
use crate::timing::ns_from_us;

#[derive(Debug)]
pub(super) struct Ftl {
    pub flash: Flash,
    pub geometry: Geometry,
    pub page_bits: u32,
    pub superblock_granules: u32,
    pub map: Map,
    pub logs: Vec<Log>,
    pub victims: Victims,
    pub free: VecDeque<u32>,
    pub cleaner: Cleaner,
    host_granules: u64,
    /// The granules that flushes have wasted by programming pages that were not full.
    padding_granules: u64,
    policy: Policy,
    keep_stamps: bool,
    native: Mode,
    slc: Option<Mode>,
    /// What has survived a cleaning is kept apart from what the host has just written.
    host_frontier: Frontier,
    pub moved_frontier: Frontier,
    /// Where the host's writes ended in the superblock before this one. Compressed data can leave
    /// the last page there part-filled, and the next flush must program that too.
    previous_host_frontier: Frontier,
}

/// How a superblock's cells are used.
#[derive(Debug, Clone, Copy, Default)]
struct Mode {
    program_ns: u64,
    /// How many times its size data takes up: the cell's bits, in an SLC cache.
    bulk: u32,
    granules: u32,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Frontier {
    superblock: Option<u32>,
    mode: Mode,
    /// Granules left in the superblock.
    pub room: u32,
    pub page: u32,
    /// Granules used of that page.
    filled: u32,
}

impl Ftl {
    pub fn new(spec: SsdSpec, capacity_bytes: u64, keep_stamps: bool) -> io::Result<Self> {
        let geometry = Geometry::new(capacity_bytes, spec);
        let superblocks = geometry.superblocks as usize;
        let policy = spec.cleaning.policy;
        let mode = |program_us, bulk| {
            let granules = geometry.pages_per_superblock / bulk * geometry.granules_per_page;
            Mode { program_ns: ns_from_us(program_us), bulk, granules }
        };
        let native = mode(spec.flash.program_us, 1);
        Ok(Self {
            flash: Flash::new(spec.flash, spec.controller.write_buffer_bytes),
            geometry,
            page_bits: geometry.page_bits(),
            superblock_granules: native.granules,
            map: Map::new(geometry.units)?,
            logs: vec![Log::default(); superblocks],
            victims: Victims::new(superblocks, policy),
            free: (0..superblocks as u32).collect(),
            cleaner: Cleaner::new(spec, native.granules),
            host_granules: 0,
            padding_granules: 0,
            policy,
            keep_stamps,
            native,
            slc: spec.slc_cache.map(|slc| mode(slc.program_us, slc.bits_per_cell)),
            host_frontier: Frontier::default(),
            moved_frontier: Frontier::default(),
            previous_host_frontier: Frontier::default(),
        })
    }

    pub fn granules_written(&self) -> u64 {
        let copied = self.cleaner.pages_copied * u64::from(self.geometry.granules_per_page);
        self.host_granules + self.padding_granules + copied
    }

    pub fn stamp(&self, unit: u32) -> Option<u64> {
        let page = self.map.get(unit).page()?;
        let superblock = page >> self.page_bits;
        self.cleaner
            .stamp_in_hand(superblock, unit)
            .or_else(|| self.logs[superblock as usize].stamp(unit, page))
    }

    /// Returns when all of `units` are in the controller. One that holds nothing takes no time.
    #[inline]
    pub fn read(&mut self, at_ns: u64, units: Range<u32>) -> u64 {
        let (mut done_ns, mut last_page) = (at_ns, None);
        for location in units.map(|unit| self.map.get(unit)) {
            if let Some(page) = location.page() {
                let open = last_page.replace(page) == Some(page);
                done_ns = done_ns.max(self.flash.read(at_ns, page, location.granules(), open));
            }
        }
        done_ns
    }

    /// Writes `units` at `granules` each, and returns when the buffer has taken them all.
    #[inline]
    pub fn write(
        &mut self,
        mut at_ns: u64,
        mut units: Range<u32>,
        granules: u32,
        stamp: u64,
    ) -> u64 {
        let stamp = self.keep_stamps.then_some(stamp);
        while !units.is_empty() {
            // Cleaning is paced unit by unit. Without it, a whole run can go at once.
            let cleans = self.must_clean();
            let host = &self.host_frontier;
            let length = if cleans || units.len() == 1 { 1 } else { (host.room / granules).max(1) };
            let run = units.start..units.end.min(units.start + length);
            let bulk = host.mode.bulk;
            units.start = run.end;
            if cleans {
                self.clean_for(at_ns, granules * bulk.max(1));
            }
            self.trim(run.clone());
            at_ns = self.append(at_ns, run, granules, stamp);
        }
        at_ns.max(self.flash.taken_ns())
    }

    /// Programs the part-filled pages of the host's data, and returns when the buffer is on flash.
    ///
    /// The page that cleaning is filling stays open. Its data was programmed once already, and real
    /// firmware keeps that safe by putting off the erase of the old copy.
    #[inline(never)]
    pub fn flush(&mut self, at_ns: u64) -> u64 {
        self.previous_host_frontier = self.pad_and_program(at_ns, self.previous_host_frontier);
        self.host_frontier = self.pad_and_program(at_ns, self.host_frontier);
        self.flash.drained_ns().max(at_ns)
    }

    /// Programs the page at `frontier` if it holds anything, and returns the frontier after it. A
    /// page is programmed only once, so the rest of it is lost until its superblock is cleaned.
    fn pad_and_program(&mut self, at_ns: u64, mut frontier: Frontier) -> Frontier {
        if frontier.filled == 0 {
            return frontier;
        }
        let granules_per_page = self.geometry.granules_per_page;
        let padding = granules_per_page - frontier.filled;
        assert!(padding <= frontier.room, "a superblock is a whole number of pages");
        // Padding uses up free flash as data does. If it did not pay for its share of cleaning,
        // the reserve would run out, and a later write would wait for a whole superblock.
        if self.must_clean() {
            self.clean_for(at_ns, padding * frontier.mode.bulk);
        }
        self.flash.buffer(at_ns, frontier.page, frontier.mode.program_ns);
        self.padding_granules += u64::from(padding);
        frontier.advance(padding, granules_per_page);
        frontier
    }

    /// Whether the space that the host takes now must be paid for by cleaning.
    #[inline(always)]
    fn must_clean(&self) -> bool {
        self.cleaner.is_busy() || self.free.len() < self.geometry.reserve as usize
    }

    #[inline(always)]
    pub fn trim(&mut self, units: Range<u32>) {
        // Neighbours are mostly in one superblock, which is then told once.
        let mut lost = (0, 0);
        for entry in self.map.range(units) {
            let Some(page) = entry.page() else { continue };
            let superblock = page >> self.page_bits;
            if superblock != lost.0 && lost.1 > 0 {
                self.victims.lose(lost.0, std::mem::take(&mut lost.1));
            }
            lost = (superblock, lost.1 + entry.granules());
            *entry = Location::NOWHERE;
        }
        if lost.1 > 0 {
            self.victims.lose(lost.0, lost.1);
        }
    }

    /// Drops all data, and returns when every block is erased.
    pub fn erase(&mut self, at_ns: u64) -> u64 {
        let superblocks = self.geometry.superblocks;
        if self.victims.total_valid() > 0 {
            self.trim(0..self.geometry.units as u32);
        }
        self.logs.fill(Log::default());
        self.victims = Victims::new(superblocks as usize, self.policy);
        self.free = (0..superblocks as u32).collect();
        (self.host_frontier, self.moved_frontier) = Default::default();
        self.previous_host_frontier = Frontier::default();
        self.cleaner.reset();
        self.flash.erase(at_ns, superblocks * u64::from(self.geometry.blocks_per_superblock))
    }

    /// Puts `units` at the host's frontier. Unless there is just one, they must fit in its
    /// superblock. Returns when the buffer has taken them.
    #[inline(always)]
    fn append(
        &mut self,
        mut at_ns: u64,
        units: Range<u32>,
        granules: u32,
        stamp: Option<u64>,
    ) -> u64 {
        if self.host_frontier.room < granules {
            self.renew_host_frontier(at_ns);
        }
        let frontier = &mut self.host_frontier;
        let superblock = frontier.page >> self.page_bits;
        let all_granules = granules * units.len() as u32;
        self.logs[superblock as usize].append(units.clone(), frontier.page, stamp);
        self.victims.gain(superblock, all_granules);
        self.host_granules += u64::from(all_granules);
        for entry in self.map.range(units) {
            let page = frontier.page;
            *entry = Location::new(page, granules);
            if frontier.advance(granules, self.geometry.granules_per_page) {
                at_ns = self.flash.buffer(at_ns, page, frontier.mode.program_ns);
            }
        }
        at_ns
    }

    /// The frontier at which cleaning writes, with room for at least a unit.
    pub fn frontier_for_moves(&mut self) -> Frontier {
        if self.moved_frontier.room < GRANULES_PER_UNIT {
            self.moved_frontier.superblock.into_iter().for_each(|full| self.victims.close(full));
            self.moved_frontier = self.open(self.native);
        }
        self.moved_frontier
    }

    #[cold]
    fn renew_host_frontier(&mut self, at_ns: u64) {
        self.host_frontier.superblock.into_iter().for_each(|full| self.victims.close(full));
        self.previous_host_frontier = self.host_frontier;
        // The last free superblock is for cleaning, which could otherwise never free another.
        while self.free.len() < 2 {
            self.clean_for(at_ns, self.superblock_granules);
        }
        // The cache is whatever can be had without moving data.
        let costs_nothing = |_: &Mode| {
            self.free.len() > self.geometry.reserve as usize
                || self.victims.next().is_some_and(|next| self.victims.valid(next) == 0)
        };
        self.host_frontier = self.open(self.slc.filter(costs_nothing).unwrap_or(self.native));
    }

    fn open(&mut self, mode: Mode) -> Frontier {
        let superblock = self.free.pop_front().expect("one superblock is kept for cleaning");
        let (room, page) = (mode.granules, superblock << self.page_bits);
        Frontier { superblock: Some(superblock), mode, room, page, filled: 0 }
    }
}

impl Frontier {
    /// Uses up `granules`, and says whether that filled a page.
    #[inline(always)]
    pub fn advance(&mut self, granules: u32, granules_per_page: u32) -> bool {
        self.room -= granules;
        self.filled += granules;
        let is_full = self.filled >= granules_per_page;
        self.filled -= std::hint::select_unpredictable(is_full, granules_per_page, 0);
        self.page += u32::from(is_full);
        is_full
    }
}
