//! The reverse map: the addresses that were written to one superblock, in order.

use std::ops::Range;

use super::prefetch::prefetch;

/// Marks a word as the length of a run, whose first address is the word before it.
const LENGTH: u32 = 1 << 31;

const NO_UNIT: u32 = u32::MAX;

/// A lone unit takes one word, and a run of any length two.
#[derive(Debug, Clone, Default)]
pub(super) struct Log {
    words: Vec<u32>,
    /// One for each run, if stamps are kept. They live here, with the data, so that a mistake in
    /// cleaning shows up as a wrong stamp.
    stamps: Vec<u64>,
    /// The unit that would lengthen the last run.
    next_unit: u32,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Run {
    pub units: Range<u32>,
    pub stamp: Option<u64>,
}

impl Log {
    #[inline(always)]
    pub fn append(&mut self, units: Range<u32>, stamp: Option<u64>) {
        let (length, follows) = (units.end - units.start, units.start == self.next_unit);
        self.next_unit = units.end;
        if follows || length > 1 || stamp.is_some() {
            self.append_run(units.start, length, follows, stamp);
        } else {
            self.words.push(units.start);
        }
    }

    #[inline(never)]
    fn append_run(&mut self, first: u32, length: u32, follows: bool, stamp: Option<u64>) {
        let continues = follows && self.stamps.last().copied() == stamp;
        match self.words.last_mut() {
            Some(so_far) if continues && *so_far & LENGTH != 0 => *so_far += length,
            Some(_) if continues => self.words.push(LENGTH | (length + 1)),
            _ => {
                self.words.push(first);
                self.words.extend((length > 1).then_some(LENGTH | length));
                self.stamps.extend(stamp);
            }
        }
    }

    /// Takes the newest run. Of an address that was written here twice, the live copy comes first.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Run> {
        let word = self.words.pop()?;
        let (first, length) =
            if word & LENGTH == 0 { (word, 1) } else { (self.words.pop()?, word & !LENGTH) };
        Some(Run { units: first..first + length, stamp: self.stamps.pop() })
    }

    /// Takes the newest `N` runs, oldest first, if each is a lone unit with no stamp.
    #[inline(always)]
    pub fn pop_lone<const N: usize>(&mut self) -> Option<[u32; N]> {
        let newest = *self.words.last_chunk::<N>()?;
        let are_lone = newest.iter().fold(0, |all, word| all | word) & LENGTH == 0;
        (are_lone && self.stamps.is_empty()).then(|| {
            self.words.truncate(self.words.len() - N);
            newest
        })
    }

    /// Offers `units` to `keep`, last first, and appends those that it keeps.
    #[inline(always)]
    pub fn append_lone<const N: usize>(
        &mut self,
        units: [u32; N],
        mut keep: impl FnMut(u32) -> bool,
    ) {
        let (mut kept, mut count) = ([0; N], 0);
        for unit in units.into_iter().rev() {
            kept[count % N] = unit;
            count += usize::from(keep(unit));
        }
        self.words.extend_from_slice(&kept[..count]);
        self.next_unit = NO_UNIT;
    }

    /// A hint: most of these are the addresses that the next `count` pops will give. The CPU is asked
    /// for the words that come after them.
    #[inline]
    pub fn look_ahead(&self, count: usize) -> &[u32] {
        let first = self.words.len().saturating_sub(count);
        prefetch(self.words.as_ptr().wrapping_add(first).wrapping_sub(count));
        prefetch(self.words.as_ptr().wrapping_add(first).wrapping_sub(3 * count));
        &self.words[first..]
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The stamp of the newest copy of `unit`.
    pub fn stamp(&self, unit: u32) -> Option<u64> {
        let mut length = 1;
        let mut stamps = self.stamps.iter().rev();
        for word in self.words.iter().rev() {
            if word & LENGTH != 0 {
                length = word & !LENGTH;
                continue;
            }
            let stamp = stamps.next()?;
            if (*word..word + std::mem::replace(&mut length, 1)).contains(&unit) {
                return Some(*stamp);
            }
        }
        None
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.stamps.clear();
    }
}
