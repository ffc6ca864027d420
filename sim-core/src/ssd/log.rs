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
    stamps: Vec<Stamp>,
    /// The unit that would lengthen the last run.
    next_unit: u32,
}

/// A run's stamp, with the page and the word at which the run begins.
#[derive(Debug, Clone, Copy)]
struct Stamp {
    value: u64,
    page: u32,
    word: u32,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Run {
    pub units: Range<u32>,
    pub stamp: Option<u64>,
}

impl Log {
    #[inline(always)]
    pub fn append(&mut self, units: Range<u32>, page: u32, stamp: Option<u64>) {
        let length = units.end - units.start;
        let follows = units.start == self.next_unit;
        self.next_unit = units.end;
        if follows || length > 1 || stamp.is_some() {
            self.append_run(units.start, length, follows, page, stamp);
        } else {
            self.words.push(units.start);
        }
    }

    #[inline(never)]
    fn append_run(
        &mut self,
        first: u32,
        length: u32,
        follows: bool,
        page: u32,
        stamp: Option<u64>,
    ) {
        let continues = follows && self.stamps.last().map(|it| it.value) == stamp;
        match self.words.last_mut() {
            Some(so_far) if continues && *so_far & LENGTH != 0 => *so_far += length,
            Some(_) if continues => self.words.push(LENGTH | (length + 1)),
            _ => {
                let word = self.words.len() as u32;
                self.words.push(first);
                self.words.extend((length > 1).then_some(LENGTH | length));
                self.stamps.extend(stamp.map(|value| Stamp { value, page, word }));
            }
        }
    }

    /// Takes the newest run. Of an address that was written here twice, the live copy comes first.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Run> {
        let word = self.words.pop()?;
        let (first, length) =
            if word & LENGTH == 0 { (word, 1) } else { (self.words.pop()?, word & !LENGTH) };
        Some(Run { units: first..first + length, stamp: self.stamps.pop().map(|it| it.value) })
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

    /// The stamp of the copy of `unit` that is on `page`.
    pub fn stamp(&self, unit: u32, page: u32) -> Option<u64> {
        let holds_it = |stamp: &&Stamp| {
            let first = self.words[stamp.word as usize];
            let next = self.words.get(stamp.word as usize + 1);
            let length = next.filter(|word| *word & LENGTH != 0).map_or(1, |word| word & !LENGTH);
            (first..first + length).contains(&unit)
        };
        let begun = self.stamps.partition_point(|stamp| stamp.page <= page);
        self.stamps[..begun].iter().rfind(holds_it).map(|stamp| stamp.value)
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.stamps.clear();
    }
}
