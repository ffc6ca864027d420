//! The reverse (physical-to-logical) map, which lists the units that were written to a superblock.
//! [`super::geometry`] defines *unit* and *superblock*.
//!
//! Garbage collection reads the reverse map of its victim superblock, to learn which entries of the
//! logical-to-physical (L2P) map may point into the victim. Overwriting or trimming a unit does not
//! update the reverse map, so only the L2P map can tell whether a listed unit is still valid.

use std::ops::Range;

use super::prefetch::prefetch;

/// This flag marks a word as the length of an extent, whose first unit is the word before it.
const LENGTH_FLAG: u32 = 1 << 31;

/// A value that is never the number of a unit.
const NO_UNIT: u32 = u32::MAX;

/// The units that were written to one superblock, in the order of writing.
///
/// Consecutive units are stored as an extent. A single unit takes one 32-bit word, and a longer
/// extent takes two, so sequential writes need almost no memory.
///
/// # Calling contract
///
/// Append to the map while its superblock is open, and pop from it while the superblock is a
/// victim. Call [`clear`](Self::clear) when the superblock is erased, before appending again.
/// Either every append has a stamp, or none does.
#[derive(Debug, Clone, Default)]
pub(super) struct ReverseMap {
    /// The first unit of each extent, followed by its flagged length if that is more than 1.
    words: Vec<u32>,
    /// The stamp of each extent, if stamps are kept. A stamp is a number that stands in for a
    /// write's data. Stamps are stored here, where the data would be, so that a mistake in garbage
    /// collection shows up as a wrong stamp.
    stamps: Vec<ExtentStamp>,
    /// The unit that would extend the last extent.
    next_unit: u32,
}

/// The stamp of an extent, and where that extent starts.
#[derive(Debug, Clone, Copy)]
struct ExtentStamp {
    value: u64,
    first_page: u32,
    /// The index in [`ReverseMap::words`] of the extent's first unit.
    word_index: u32,
}

/// Consecutive units that were written one after another, with the same stamp.
#[derive(Debug, Clone, Default)]
pub(super) struct Extent {
    pub units: Range<u32>,
    pub stamp: Option<u64>,
}

impl ReverseMap {
    /// Records that `units` were written, starting on `page`.
    #[inline(always)]
    pub fn append(&mut self, units: Range<u32>, page: u32, stamp: Option<u64>) {
        let is_single_unit = units.end - units.start == 1;
        if is_single_unit && units.start != self.next_unit && stamp.is_none() {
            // This is the fast path, which 4 KiB random writes take.
            self.words.push(units.start);
        } else {
            self.append_extent(units.clone(), page, stamp);
        }
        self.next_unit = units.end;
    }

    /// Extends the last extent with `units` if they continue it, or else starts a new extent.
    #[inline(never)]
    fn append_extent(&mut self, units: Range<u32>, page: u32, stamp: Option<u64>) {
        let length = units.end - units.start;
        let continues_last_extent =
            units.start == self.next_unit && self.stamps.last().map(|last| last.value) == stamp;

        if continues_last_extent && let Some(last_word) = self.words.last_mut() {
            if *last_word & LENGTH_FLAG != 0 {
                *last_word += length;
            } else {
                // The last extent was a single unit, and now needs a word for its length.
                self.words.push(LENGTH_FLAG | (length + 1));
            }
            return;
        }

        let word_index = self.words.len() as u32;
        self.words.push(units.start);
        if length > 1 {
            self.words.push(LENGTH_FLAG | length);
        }
        if let Some(value) = stamp {
            self.stamps.push(ExtentStamp { value, first_page: page, word_index });
        }
    }

    /// Removes and returns the newest extent. If a unit was written to this superblock twice, its
    /// current copy therefore comes out before the stale one.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Extent> {
        let word = self.words.pop()?;
        let units = if word & LENGTH_FLAG == 0 {
            word..word + 1
        } else {
            let first = self.words.pop()?;
            first..first + (word & !LENGTH_FLAG)
        };
        Some(Extent { units, stamp: self.stamps.pop().map(|stamp| stamp.value) })
    }

    /// Removes the newest `N` extents and returns them oldest first, if each is a single unit with
    /// no stamp. Otherwise this changes nothing and returns `None`.
    #[inline(always)]
    pub fn pop_single_units<const N: usize>(&mut self) -> Option<[u32; N]> {
        let newest = *self.words.last_chunk::<N>()?;
        // Combining the words tests all of their flags with one branch.
        let combined_bits = newest.iter().fold(0, |bits, word| bits | word);
        if combined_bits & LENGTH_FLAG != 0 || !self.stamps.is_empty() {
            return None;
        }
        self.words.truncate(self.words.len() - N);
        Some(newest)
    }

    /// Calls `keep` for each of `units`, last first, and appends those for which it returns `true`.
    #[inline(always)]
    pub fn append_single_units<const N: usize>(
        &mut self,
        units: [u32; N],
        mut keep: impl FnMut(u32) -> bool,
    ) {
        // To avoid an unpredictable branch, every unit is stored, and one that is not kept is then
        // overwritten. The `% N` changes no index, but lets the compiler leave out the bounds
        // check.
        let mut kept = [0; N];
        let mut count = 0;
        for unit in units.into_iter().rev() {
            kept[count % N] = unit;
            count += usize::from(keep(unit));
        }
        self.words.extend_from_slice(&kept[..count]);
        self.next_unit = NO_UNIT;
    }

    /// Returns the newest `count` words, and prefetches the words that will be popped after them.
    ///
    /// The result is only a hint for prefetching. Most of the words are the units that the next
    /// pops will return, but some may be lengths.
    #[inline]
    pub fn look_ahead(&self, count: usize) -> &[u32] {
        let first = self.words.len().saturating_sub(count);
        // Words are popped from the end, so later pops need the words at lower addresses.
        prefetch(self.words.as_ptr().wrapping_add(first).wrapping_sub(count));
        prefetch(self.words.as_ptr().wrapping_add(first).wrapping_sub(3 * count));
        &self.words[first..]
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Returns the stamp of the copy of `unit` that is on `page`, if stamps are kept.
    pub fn stamp(&self, unit: u32, page: u32) -> Option<u64> {
        // The copy is in the newest extent that contains the unit and starts on or before the page.
        let started = self.stamps.partition_point(|stamp| stamp.first_page <= page);
        let mut newest_first = self.stamps[..started].iter().rev();
        let stamp = newest_first.find(|stamp| self.extent_at(stamp.word_index).contains(&unit))?;
        Some(stamp.value)
    }

    /// Returns the units of the extent that starts at `word_index`.
    fn extent_at(&self, word_index: u32) -> Range<u32> {
        let first = self.words[word_index as usize];
        let length = match self.words.get(word_index as usize + 1) {
            Some(word) if word & LENGTH_FLAG != 0 => word & !LENGTH_FLAG,
            _ => 1,
        };
        first..first + length
    }

    /// Empties the map, and keeps its memory for the next time that the superblock is filled.
    pub fn clear(&mut self) {
        self.words.clear();
        self.stamps.clear();
    }
}
