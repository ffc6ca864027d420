//! The count of valid data in each superblock, and the choice of a victim for garbage collection.
//!
//! [`super::geometry`] defines *superblock* and *granule*.

use std::collections::VecDeque;

use crate::spec::VictimPolicy;

/// This flag is set in the entry of a superblock that is free, open or being collected. It is the
/// top bit, so such an entry compares greater than that of any closed superblock.
const NOT_CLOSED: u32 = 1 << 31;

/// The table keeps the smallest entry of each group of this many superblocks. A greedy choice then
/// scans few entries, and a write updates only the superblock's entry and its group's minimum.
const SUPERBLOCKS_PER_GROUP: usize = 64;

/// The number of valid granules in each superblock, and whether the superblock is closed. Only a
/// closed superblock can become a victim.
///
/// # Calling contract
///
/// Every superblock starts free, and goes round this cycle:
///
/// 1. The FTL opens it, and calls [`add_valid`](Self::add_valid) as data is written to it.
/// 2. The FTL calls [`close`](Self::close) when it is full.
/// 3. [`take_victim`](Self::take_victim) chooses it for garbage collection.
/// 4. Once it holds nothing valid, the FTL erases it, and it is free again.
///
/// Call [`remove_valid`](Self::remove_valid) whenever data is overwritten, trimmed or moved out.
#[derive(Debug)]
pub(super) struct SuperblockTable {
    /// Each superblock's count of valid granules, with the [`NOT_CLOSED`] flag.
    entries: Vec<u32>,
    /// The smallest of the `entries` in each group. If a group has no closed superblock, the
    /// group's minimum may be out of date, but always has the [`NOT_CLOSED`] flag.
    group_minimums: Vec<u32>,
    /// The closed superblocks, oldest first. Only the FIFO policy keeps this queue.
    fifo: Option<VecDeque<u32>>,
}

impl SuperblockTable {
    /// Builds the table for an empty SSD, in which every superblock is free.
    pub fn new(superblocks: usize, policy: VictimPolicy) -> Self {
        Self {
            entries: vec![NOT_CLOSED; superblocks],
            group_minimums: vec![NOT_CLOSED; superblocks.div_ceil(SUPERBLOCKS_PER_GROUP)],
            fifo: match policy {
                VictimPolicy::Fifo => Some(VecDeque::new()),
                VictimPolicy::Greedy => None,
            },
        }
    }

    /// Returns the valid granules in the whole SSD. This scans the table.
    pub fn total_valid_granules(&self) -> u64 {
        self.entries.iter().map(|entry| u64::from(entry & !NOT_CLOSED)).sum()
    }

    #[inline]
    pub fn valid_granules(&self, superblock: u32) -> u32 {
        self.entries[superblock as usize] & !NOT_CLOSED
    }

    /// Returns whether `superblock` is full and has not been chosen as a victim yet.
    #[inline]
    pub fn is_closed(&self, superblock: u32) -> bool {
        self.entries[superblock as usize] & NOT_CLOSED == 0
    }

    /// Counts `granules` of new data in an open superblock.
    #[inline]
    pub fn add_valid(&mut self, superblock: u32, granules: u32) {
        debug_assert!(!self.is_closed(superblock), "a closed superblock takes no more data");
        self.entries[superblock as usize] += granules;
    }

    /// Records that `granules` of the data in `superblock` are no longer valid.
    #[inline]
    pub fn remove_valid(&mut self, superblock: u32, granules: u32) {
        debug_assert!(
            granules <= self.valid_granules(superblock),
            "a superblock cannot lose more valid data than it holds"
        );
        self.entries[superblock as usize] -= granules;
        self.lower_group_minimum(superblock as usize);
    }

    /// Closes a full superblock, which makes it a candidate for garbage collection.
    pub fn close(&mut self, superblock: u32) {
        debug_assert!(!self.is_closed(superblock), "a superblock is closed only once");
        self.entries[superblock as usize] &= !NOT_CLOSED;
        self.lower_group_minimum(superblock as usize);
        if let Some(fifo) = &mut self.fifo {
            fifo.push_back(superblock);
        }
    }

    /// Updates the minimum of a superblock's group, after the superblock's entry has decreased.
    #[inline]
    fn lower_group_minimum(&mut self, superblock: usize) {
        let minimum = &mut self.group_minimums[superblock / SUPERBLOCKS_PER_GROUP];
        *minimum = self.entries[superblock].min(*minimum);
    }

    /// Returns the superblock that [`take_victim`](Self::take_victim) would choose, or `None` if no
    /// superblock is closed.
    ///
    /// The FIFO policy chooses the oldest. The greedy policy chooses the one with the least valid
    /// data, and the lowest number wins a tie.
    pub fn peek_victim(&self) -> Option<u32> {
        if let Some(fifo) = &self.fifo {
            return fifo.front().copied();
        }
        let minimum = self.group_minimums.iter().copied().min()?;
        if minimum >= NOT_CLOSED {
            return None;
        }
        let group = self.group_minimums.iter().position(|entry| *entry == minimum)?;
        let group_start = group * SUPERBLOCKS_PER_GROUP;
        let index = self.entries[group_start..].iter().position(|entry| *entry == minimum)?;
        Some((group_start + index) as u32)
    }

    /// Chooses the next victim, which then no longer counts as closed. Returns `None` if no
    /// superblock is closed.
    pub fn take_victim(&mut self) -> Option<u32> {
        let victim = self.peek_victim()?;
        debug_assert!(self.is_closed(victim), "only a closed superblock can be a victim");
        if let Some(fifo) = &mut self.fifo {
            fifo.pop_front();
        }
        self.entries[victim as usize] |= NOT_CLOSED;

        // The victim's entry has increased, so its group's minimum must be found again.
        let group = victim as usize / SUPERBLOCKS_PER_GROUP;
        let group_entries = self.entries.chunks(SUPERBLOCKS_PER_GROUP).nth(group)?;
        self.group_minimums[group] = group_entries.iter().copied().min()?;
        Some(victim)
    }

    /// Panics unless the group minimums and the FIFO queue agree with the entries.
    #[cfg(test)]
    pub fn assert_consistent(&self) {
        for (group, entries) in self.entries.chunks(SUPERBLOCKS_PER_GROUP).enumerate() {
            // All values with the flag mean the same: the group has no closed superblock.
            let actual = entries.iter().copied().min().unwrap().min(NOT_CLOSED);
            let recorded = self.group_minimums[group].min(NOT_CLOSED);
            assert_eq!(recorded, actual, "the minimum of group {group}");
        }

        if let Some(fifo) = &self.fifo {
            let mut queued = Vec::from(fifo.clone());
            queued.sort_unstable();
            let all = 0..self.entries.len() as u32;
            let closed: Vec<u32> = all.filter(|superblock| self.is_closed(*superblock)).collect();
            assert_eq!(queued, closed, "the FIFO queue holds each closed superblock once");
        }
    }
}
