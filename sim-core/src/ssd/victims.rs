//! Each superblock's count of valid granules, and the choice of which to clean.

use std::collections::VecDeque;

use crate::spec::Policy;

/// Set in the count of a superblock that cannot be chosen: one that is free, open or being cleaned.
const BUSY: u32 = 1 << 31;

/// The least count is kept for each group of this many, so a choice looks at few counts, and a
/// write updates two.
const GROUP: usize = 64;

#[derive(Debug)]
pub(super) struct Victims {
    counts: Vec<u32>,
    least: Vec<u32>,
    /// The candidates in the order of their filling, if the oldest is chosen and not the emptiest.
    oldest_first: Option<VecDeque<u32>>,
}

impl Victims {
    pub fn new(superblocks: usize, policy: Policy) -> Self {
        Self {
            counts: vec![BUSY; superblocks],
            least: vec![BUSY; superblocks.div_ceil(GROUP)],
            oldest_first: (policy == Policy::Fifo).then(VecDeque::new),
        }
    }

    pub fn total_valid(&self) -> u64 {
        self.counts.iter().map(|count| u64::from(count & !BUSY)).sum()
    }

    #[inline]
    pub fn valid(&self, superblock: u32) -> u32 {
        self.counts[superblock as usize] & !BUSY
    }

    /// Adds to an open superblock.
    #[inline]
    pub fn gain(&mut self, superblock: u32, granules: u32) {
        self.counts[superblock as usize] += granules;
    }

    #[inline]
    pub fn lose(&mut self, superblock: u32, granules: u32) {
        self.counts[superblock as usize] -= granules;
        self.note(superblock as usize);
    }

    /// Makes a full superblock a candidate.
    pub fn close(&mut self, superblock: u32) {
        self.counts[superblock as usize] &= !BUSY;
        self.note(superblock as usize);
        self.oldest_first.iter_mut().for_each(|queue| queue.push_back(superblock));
    }

    #[inline]
    fn note(&mut self, superblock: usize) {
        let least = &mut self.least[superblock / GROUP];
        *least = self.counts[superblock].min(*least);
    }

    /// The candidate that would be chosen: the oldest, or else the lowest of the emptiest.
    pub fn next(&self) -> Option<u32> {
        if let Some(queue) = &self.oldest_first {
            return queue.front().copied();
        }
        let least = self.least.iter().copied().min().filter(|least| *least < BUSY)?;
        let first = self.least.iter().position(|count| *count == least)? * GROUP;
        Some((first + self.counts[first..].iter().position(|count| *count == least)?) as u32)
    }

    pub fn choose(&mut self) -> Option<u32> {
        let victim = self.next()?;
        self.oldest_first.iter_mut().for_each(|queue| _ = queue.pop_front());
        self.counts[victim as usize] |= BUSY;
        let group = victim as usize / GROUP;
        self.least[group] = self.counts.chunks(GROUP).nth(group)?.iter().copied().min()?;
        Some(victim)
    }
}
