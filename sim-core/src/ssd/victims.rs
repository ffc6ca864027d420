//! Each superblock's count of valid granules, and the greedy choice of which to clean.

/// Set in the count of a superblock that cannot be chosen: one that is free, open or being cleaned.
const BUSY: u32 = 1 << 31;

/// The least count is kept for each group of this many, so a choice looks at few counts, and a
/// write updates two.
const GROUP: usize = 64;

#[derive(Debug)]
pub(super) struct Victims {
    counts: Vec<u32>,
    least: Vec<u32>,
}

impl Victims {
    pub fn new(superblocks: usize) -> Self {
        Self { counts: vec![BUSY; superblocks], least: vec![BUSY; superblocks.div_ceil(GROUP)] }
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
    }

    #[inline]
    fn note(&mut self, superblock: usize) {
        let least = &mut self.least[superblock / GROUP];
        *least = self.counts[superblock].min(*least);
    }

    /// Takes the candidate with the least valid data; of equals, the lowest.
    pub fn choose(&mut self) -> Option<u32> {
        let least = self.least.iter().copied().min().filter(|least| *least < BUSY)?;
        let group = self.least.iter().position(|count| *count == least)?;
        let counts = self.counts.chunks_mut(GROUP).nth(group)?;
        let index = counts.iter().position(|count| *count == least)?;
        counts[index] |= BUSY;
        self.least[group] = counts.iter().copied().min()?;
        Some((group * GROUP + index) as u32)
    }
}
