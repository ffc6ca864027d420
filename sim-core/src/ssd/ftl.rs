//! The flash translation layer: page mapping, TRIM, and garbage collection paced by the host's
//! writes.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use super::flash::Flash;
use super::geometry::{GRANULE_BYTES, Geometry};
use super::log::{Log, Run};
use super::map::{Location, Map};
use super::victims::Victims;

/// How many records ahead cleaning fetches the map.
const PREFETCH_DEPTH: usize = 16;

#[derive(Debug)]
pub(super) struct Ftl {
    pub flash: Flash,
    geometry: Geometry,
    page_bits: u32,
    superblock_granules: u32,
    keep_stamps: bool,
    map: Map,
    logs: Vec<Log>,
    victims: Victims,
    free: VecDeque<u32>,
    /// Where each [`Stream`] writes next.
    frontiers: [Frontier; 2],
    cleaning: Option<Cleaning>,
    granules_written: u64,
}

/// What has survived a cleaning is kept apart from what the host has just written.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Stream {
    Host,
    Moved,
}

#[derive(Debug, Clone, Copy, Default)]
struct Frontier {
    superblock: Option<u32>,
    /// Granules left in the superblock.
    room: u32,
    page: u32,
    /// Granules used of that page.
    filled: u32,
}

/// A superblock whose valid data is being moved out.
#[derive(Debug)]
struct Cleaning {
    victim: u32,
    /// What was valid when it was chosen, and the rest, in granules.
    cost: i64,
    gain: i64,
    /// The host pays `cost` for each granule that it writes, and a moved granule settles `gain`. So
    /// the victim is empty just when the host has used up the space that it frees.
    debt: i64,
    run: Run,
    last_page_read: Option<u32>,
}

impl Ftl {
    pub fn new(geometry: Geometry, flash: Flash, keep_stamps: bool) -> io::Result<Self> {
        let superblocks = geometry.superblocks as usize;
        Ok(Self {
            flash,
            geometry,
            page_bits: geometry.page_bits(),
            superblock_granules: geometry.pages_per_superblock * geometry.granules_per_page,
            keep_stamps,
            map: Map::new(geometry.units)?,
            logs: vec![Log::default(); superblocks],
            victims: Victims::new(superblocks),
            free: (0..superblocks as u32).collect(),
            frontiers: Default::default(),
            cleaning: None,
            granules_written: 0,
        })
    }

    pub fn flash_bytes_written(&self) -> u64 {
        self.granules_written * GRANULE_BYTES
    }

    #[inline]
    pub fn prefetch(&self, unit: u32) {
        self.map.prefetch(unit);
    }

    pub fn stamp(&self, unit: u32) -> Option<u64> {
        let superblock = self.map.get(unit).page()? >> self.page_bits;
        match &self.cleaning {
            Some(it) if it.victim == superblock && it.run.units.contains(&unit) => it.run.stamp,
            _ => self.logs[superblock as usize].stamp(unit),
        }
    }

    /// Returns when all of `units` are in the controller. One that holds nothing takes no time.
    #[inline]
    pub fn read(&mut self, at_ns: u64, units: Range<u32>) -> u64 {
        let (mut done_ns, mut last_page) = (at_ns, None);
        for page in units.filter_map(|unit| self.map.get(unit).page()) {
            if last_page.replace(page) != Some(page) {
                done_ns = done_ns.max(self.flash.read(at_ns, page));
            }
        }
        done_ns
    }

    /// Writes `units` at `granules` each, and returns when the buffer has taken them all.
    pub fn write(&mut self, mut at_ns: u64, units: Range<u32>, granules: u32, stamp: u64) -> u64 {
        let stamp = self.keep_stamps.then_some(stamp);
        for unit in units {
            self.forget(unit);
            if self.cleaning.is_some() || self.free.len() < self.geometry.reserve as usize {
                self.clean_for(at_ns, granules);
            }
            at_ns = self.append(Stream::Host, at_ns, unit, granules, stamp);
        }
        at_ns
    }

    pub fn trim(&mut self, units: Range<u32>) {
        units.for_each(|unit| self.forget(unit));
    }

    /// Drops all data, and returns when every block is erased.
    pub fn erase(&mut self, at_ns: u64) -> u64 {
        let superblocks = self.geometry.superblocks;
        self.trim(0..self.geometry.units as u32);
        self.logs.fill(Log::default());
        self.victims = Victims::new(superblocks as usize);
        self.free = (0..superblocks as u32).collect();
        (self.frontiers, self.cleaning) = Default::default();
        self.flash.erase(at_ns, superblocks * u64::from(self.geometry.blocks_per_superblock))
    }

    #[inline]
    fn forget(&mut self, unit: u32) {
        let old = self.map.get(unit);
        if let Some(page) = old.page() {
            self.victims.lose(page >> self.page_bits, old.granules());
            self.map.set(unit, Location::NOWHERE);
        }
    }

    /// Puts a unit at a frontier, and programs the page if that fills it. Returns when the next
    /// unit can follow.
    #[inline(always)]
    fn append(
        &mut self,
        stream: Stream,
        at_ns: u64,
        unit: u32,
        granules: u32,
        stamp: Option<u64>,
    ) -> u64 {
        if self.frontiers[stream as usize].room < granules {
            self.open(stream, at_ns);
        }
        let frontier = &mut self.frontiers[stream as usize];
        let page = frontier.page;
        let superblock = page >> self.page_bits;
        self.map.set(unit, Location::new(page, granules));
        self.logs[superblock as usize].append(unit, stamp);
        self.victims.gain(superblock, granules);
        self.granules_written += u64::from(granules);
        frontier.room -= granules;
        frontier.filled += granules;
        if frontier.filled < self.geometry.granules_per_page {
            return at_ns;
        }
        frontier.filled -= self.geometry.granules_per_page;
        frontier.page += 1;
        match stream {
            Stream::Host => self.flash.buffer(at_ns, page),
            Stream::Moved => self.flash.program(at_ns, page),
        }
    }

    /// Closes a frontier's superblock, and gives it a free one.
    #[cold]
    fn open(&mut self, stream: Stream, at_ns: u64) {
        if let Some(full) = self.frontiers[stream as usize].superblock {
            self.victims.close(full);
        }
        // The last free superblock is for cleaning, which could otherwise never free another.
        while stream == Stream::Host && self.free.len() < 2 {
            self.clean_for(at_ns, self.superblock_granules);
        }
        let superblock = self.free.pop_front().expect("one superblock is kept for cleaning");
        let (room, page) = (self.superblock_granules, superblock << self.page_bits);
        self.frontiers[stream as usize] =
            Frontier { superblock: Some(superblock), room, page, filled: 0 };
    }

    /// Does the share of cleaning that pays for `granules` of the host's.
    fn clean_for(&mut self, at_ns: u64, granules: u32) {
        let Some(mut cleaning) = self.cleaning.take().or_else(|| self.choose_victim()) else {
            return;
        };
        let victim = cleaning.victim;
        cleaning.debt += cleaning.cost * i64::from(granules);
        while cleaning.debt > 0 && self.victims.valid(victim) > 0 {
            self.move_next(at_ns, &mut cleaning);
        }
        if self.victims.valid(victim) > 0 {
            self.cleaning = Some(cleaning);
            return;
        }
        self.logs[victim as usize].clear();
        self.flash.erase(at_ns, self.geometry.blocks_per_superblock.into());
        self.free.push_back(victim);
    }

    fn choose_victim(&mut self) -> Option<Cleaning> {
        let victim = self.victims.choose()?;
        let cost = i64::from(self.victims.valid(victim));
        let gain = i64::from(self.superblock_granules) - cost;
        Some(Cleaning { victim, cost, gain, debt: 0, run: Run::default(), last_page_read: None })
    }

    /// Looks at the victim's next unit, and moves it if it is still valid.
    #[inline]
    fn move_next(&mut self, at_ns: u64, cleaning: &mut Cleaning) {
        if cleaning.run.units.is_empty() {
            let log = &mut self.logs[cleaning.victim as usize];
            cleaning.run = log.pop().expect("valid data is in the log");
            log.peek(PREFETCH_DEPTH).inspect(|unit| self.map.prefetch(*unit));
        }
        let unit = cleaning.run.units.start;
        cleaning.run.units.start += 1;
        let old = self.map.get(unit);
        let Some(page) = old.page().filter(|page| page >> self.page_bits == cleaning.victim) else {
            return;
        };
        if cleaning.last_page_read.replace(page) != Some(page) {
            self.flash.read(at_ns, page);
        }
        self.victims.lose(cleaning.victim, old.granules());
        self.append(Stream::Moved, at_ns, unit, old.granules(), cleaning.run.stamp);
        cleaning.debt -= cleaning.gain * i64::from(old.granules());
    }
}
