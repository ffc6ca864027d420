//! Garbage collection: paced by the host's writes, or done in idle time.

use super::ftl::{Ftl, Stream};
use super::geometry::GRANULES_PER_UNIT;
use super::log::Run;
use crate::spec::SsdSpec;

/// How many records ahead cleaning fetches the map.
const PREFETCH_DEPTH: usize = 16;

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
}

/// A superblock whose valid data is being moved out.
#[derive(Debug)]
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
    last_page_read: Option<u32>,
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
        if let Some(mut cleaning) =
            self.cleaner.cleaning.take().or_else(|| self.choose_victim(true))
        {
            cleaning.debt += cleaning.cost * i64::from(granules);
            self.clean(at_ns, cleaning);
        }
    }

    /// Gives every die a page of cleaning, if any is worth doing in idle time. Says whether it was.
    pub fn clean_a_little(&mut self, at_ns: u64) -> bool {
        let is_worth_it = self.cleaner.is_busy()
            || self
                .victims
                .next()
                .is_some_and(|next| self.victims.valid(next) <= self.cleaner.idle_limit);
        if !is_worth_it || self.cleaner.fault_has_set_in {
            return false;
        }
        if let Some(mut cleaning) =
            self.cleaner.cleaning.take().or_else(|| self.choose_victim(false))
        {
            let granules = self.flash.dies() * self.geometry.granules_per_page;
            cleaning.debt = cleaning.gain.max(1) * i64::from(granules);
            self.clean(at_ns, cleaning);
        }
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
            debt: 0,
            junk_units,
            run: Run::default(),
            last_page_read: None,
        })
    }

    /// Copies until the debt is paid, and frees the victim if that empties it.
    #[inline]
    fn clean(&mut self, at_ns: u64, mut cleaning: Cleaning) {
        let victim = cleaning.victim;
        let (before, mut valid) = (self.victims.valid(victim), self.victims.valid(victim));
        while cleaning.debt > 0 && valid > 0 {
            valid -= self.move_next(at_ns, &mut cleaning);
        }
        self.victims.lose(victim, before - valid);
        while cleaning.debt > 0 && cleaning.junk_units > 0 {
            self.flash.read(at_ns, cleaning.junk_units, GRANULES_PER_UNIT, false);
            self.append_junk(at_ns);
            cleaning.junk_units -= 1;
            cleaning.debt -= cleaning.gain * i64::from(GRANULES_PER_UNIT);
        }
        if valid > 0 || cleaning.junk_units > 0 {
            self.cleaner.cleaning = Some(cleaning);
            return;
        }
        self.logs[victim as usize].clear();
        self.flash.erase(at_ns, self.geometry.blocks_per_superblock.into());
        self.free.push_back(victim);
    }

    /// Looks at the victim's next unit, and moves it if it is still valid. Returns the granules moved.
    #[inline(always)]
    fn move_next(&mut self, at_ns: u64, cleaning: &mut Cleaning) -> u32 {
        if cleaning.run.units.is_empty() {
            let log = &mut self.logs[cleaning.victim as usize];
            cleaning.run = log.pop().expect("valid data is in the log");
            log.peek(PREFETCH_DEPTH).inspect(|unit| self.map.prefetch(*unit));
        }
        let unit = cleaning.run.units.start;
        cleaning.run.units.start += 1;
        let old = self.map.get(unit);
        let Some(page) = old.page().filter(|page| page >> self.page_bits == cleaning.victim) else {
            return 0;
        };
        self.flash.read(
            at_ns,
            page,
            old.granules(),
            cleaning.last_page_read.replace(page) == Some(page),
        );
        self.append(Stream::Moved, at_ns, unit..unit + 1, old.granules(), cleaning.run.stamp);
        cleaning.debt -= cleaning.gain * i64::from(old.granules());
        old.granules()
    }
}
