//! The reverse map: the addresses that were written to one superblock, in order.

use std::ops::Range;

/// Marks a word as the length of a run, whose first address is the word before it.
const LENGTH: u32 = 1 << 31;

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
        let length = units.end - units.start;
        let continues = units.start == self.next_unit && self.stamps.last().copied() == stamp;
        match self.words.last_mut() {
            Some(so_far) if continues && *so_far & LENGTH != 0 => *so_far += length,
            Some(_) if continues => self.words.push(LENGTH | (length + 1)),
            _ => {
                self.words.push(units.start);
                if length > 1 {
                    self.words.push(LENGTH | length);
                }
                if let Some(stamp) = stamp {
                    self.stamps.push(stamp);
                }
            }
        }
        self.next_unit = units.end;
    }

    /// Takes the newest run. Of an address that was written here twice, the live copy comes first.
    #[inline]
    pub fn pop(&mut self) -> Option<Run> {
        let word = self.words.pop()?;
        let (first, length) =
            if word & LENGTH == 0 { (word, 1) } else { (self.words.pop()?, word & !LENGTH) };
        Some(Run { units: first..first + length, stamp: self.stamps.pop() })
    }

    /// A hint: the address that is `depth` words from the end, if that word is one.
    #[inline]
    pub fn peek(&self, depth: usize) -> Option<u32> {
        self.words.len().checked_sub(depth).map(|index| self.words[index])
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
