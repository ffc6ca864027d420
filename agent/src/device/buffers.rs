//! The buffers of one worker on one drive, and the data in them.
//!
//! A device [takes](Buffers::take) a buffer for each read or write, and gives it back when the slot
//! is next used. It may [prepare](Buffers::prepare) the next write's data while the drive is busy.

use std::collections::VecDeque;
use std::ops::DerefMut;

use ssdrig_model::task::Task;
use ssdrig_model::units::{MIB, Share};

use crate::engine::{Io, Op};
use crate::pattern::Pattern;

/// Writes go round this much memory beyond what is in flight. The bytes between the stamps then recur
/// seldom, and a buffer has left the cache of whichever core last read it, which makes it quicker to fill.
const SPARE_BYTES: usize = 2 * MIB as usize;

/// A buffer that would recur sooner than this is filled afresh. Drives and file systems compress in
/// units no larger, so they find nothing to gain.
const LEAST_CYCLE_BYTES: u64 = MIB;

/// Direct I/O needs its buffers aligned to this.
const PAGE_BYTES: usize = 4096;

/// Preparing a write ahead costs a system call. That is repaid only where the data takes longer to
/// make, and where too few other I/Os are in flight to keep the drive busy meanwhile.
const LEAST_BYTES_AHEAD: usize = 16 << 10;
const MOST_DEPTH_AHEAD: usize = 8;

/// What buffers one worker needs for each drive.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    pub depth: usize,
    /// The size of the largest read or write, which is zero if there are none.
    pub largest_bytes: usize,
    pub filling: Filling,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filling {
    /// The step does not write.
    Nothing,
    /// Every byte of every write is made afresh.
    Full,
    /// Buffers are reused, with a new stamp on each sector.
    Stamped,
}

#[derive(Debug)]
pub(super) struct Buffers<M> {
    pattern: Pattern,
    filling: Filling,
    /// The buffer that has been unused for longest comes first.
    free: VecDeque<Buffer<M>>,
    prepared: Option<(Io, Buffer<M>)>,
    written_bytes: u64,
}

#[derive(Debug)]
pub(super) struct Buffer<M> {
    pub memory: M,
    /// The pattern that it still holds from an earlier write, if any.
    contents: Option<Contents>,
}

#[derive(Debug, Clone, Copy)]
struct Contents {
    bytes: u32,
    live_bytes: usize,
    /// What the worker had written in all when it last wrote this buffer.
    used_at_bytes: u64,
}

impl Filling {
    pub fn of(task: &Task) -> Self {
        match task.load() {
            None => Self::Nothing,
            Some(load) if !load.writes() => Self::Nothing,
            // Reads overwrite the buffers, so a step that mixes them in has little to reuse.
            Some(load) if load.reads != Share::NONE => Self::Full,
            Some(load) if load.options.full_pattern || task.remembered => Self::Full,
            Some(_) => Self::Stamped,
        }
    }
}

impl Layout {
    pub fn prepares_ahead(self) -> bool {
        self.filling != Filling::Nothing
            && self.largest_bytes >= LEAST_BYTES_AHEAD
            && self.depth <= MOST_DEPTH_AHEAD
    }

    pub(super) fn buffer_bytes(self) -> usize {
        self.largest_bytes.next_multiple_of(PAGE_BYTES)
    }

    pub(super) fn buffer_count(self) -> usize {
        if self.largest_bytes == 0 {
            return 0;
        }
        let in_use = self.depth + usize::from(self.prepares_ahead());
        match self.filling {
            Filling::Nothing => in_use,
            Filling::Full | Filling::Stamped => in_use + SPARE_BYTES / self.buffer_bytes(),
        }
    }
}

impl<M: DerefMut<Target = [u8]>> Buffers<M> {
    /// There must be as much `memory` as `layout` asks for.
    pub fn new(layout: Layout, pattern: Pattern, memory: impl IntoIterator<Item = M>) -> Self {
        let free: VecDeque<_> =
            memory.into_iter().map(|memory| Buffer { memory, contents: None }).collect();
        assert_eq!(free.len(), layout.buffer_count());
        Self { pattern, filling: layout.filling, free, prepared: None, written_bytes: 0 }
    }

    /// A buffer for `io`, with its data if it is a write. A command needs none.
    #[inline]
    pub fn take(&mut self, io: Io) -> Option<Buffer<M>> {
        match io.op {
            Op::Read => Some(Buffer { contents: None, ..self.next_free(io) }),
            Op::Write { live_bytes, serial } => {
                if let Some((_, buffer)) = self.prepared.take_if(|(prepared, _)| *prepared == io) {
                    return Some(buffer);
                }
                let mut buffer = self.next_free(io);
                self.make_data(&mut buffer, io, serial, live_bytes);
                Some(buffer)
            }
            Op::Trim | Op::Flush | Op::Erase => None,
        }
    }

    /// Makes the data for a write that is expected next. Nothing is lost if another comes instead.
    pub fn prepare(&mut self, io: Io) {
        if let Some((_, unused)) = self.prepared.take_if(|(prepared, _)| *prepared != io) {
            self.free.push_front(unused);
        }
        self.prepared = self.take(io).map(|buffer| (io, buffer));
    }

    #[inline]
    pub fn give_back(&mut self, buffer: Option<Buffer<M>>) {
        if let Some(buffer) = buffer {
            self.free.push_back(buffer);
        }
    }

    #[inline]
    fn next_free(&mut self, io: Io) -> Buffer<M> {
        let buffer = self.free.pop_front().expect("there is a buffer for each slot");
        assert!(io.bytes as usize <= buffer.memory.len(), "an I/O fits its buffer");
        buffer
    }

    #[inline]
    fn make_data(&mut self, buffer: &mut Buffer<M>, io: Io, serial: u64, live_bytes: usize) {
        let data = &mut buffer.memory[..io.bytes as usize];
        let held = buffer.contents.filter(|it| it.live_bytes == live_bytes && it.bytes >= io.bytes);
        let used_at_bytes = self.written_bytes;
        self.written_bytes += u64::from(io.bytes);
        match held {
            // Zeros are the same in every write.
            Some(_) if live_bytes == 0 => {}
            Some(held)
                if self.filling == Filling::Stamped
                    && used_at_bytes - held.used_at_bytes >= LEAST_CYCLE_BYTES =>
            {
                self.pattern.stamp(data, io.offset, serial, live_bytes);
                buffer.contents = Some(Contents { used_at_bytes, ..held });
            }
            _ => {
                self.pattern.fill(data, io.offset, serial, live_bytes);
                buffer.contents = Some(Contents { bytes: io.bytes, live_bytes, used_at_bytes });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};
    use std::io::Write;

    use super::*;

    /// All that a worker at depth 1 writes, in order, if its writes have these `sizes` in turn.
    fn written(filling: Filling, sizes: &[u32], live_bytes: usize) -> Vec<u8> {
        let largest_bytes = *sizes.iter().max().unwrap() as usize;
        let layout = Layout { depth: 1, largest_bytes, filling };
        let memory = vec![vec![0xaa; layout.buffer_bytes()]; layout.buffer_count()];
        let mut buffers = Buffers::new(layout, Pattern::random().unwrap(), memory);
        let mut all = Vec::new();
        for (serial, bytes) in (0..).zip(sizes.iter().cycle()) {
            // Every write goes to the same address, which is the hardest case.
            let io = Io { op: Op::Write { live_bytes, serial }, offset: 0, bytes: *bytes };
            if layout.prepares_ahead() {
                buffers.prepare(io);
            }
            let buffer = buffers.take(io).unwrap();
            all.extend_from_slice(&buffer.memory[..*bytes as usize]);
            buffers.give_back(Some(buffer));
            if all.len() >= 4 * SPARE_BYTES {
                break;
            }
        }
        all
    }

    /// The least distance at which the bytes after some sector's stamp recur, if they ever do.
    fn nearest_repeat(data: &[u8]) -> Option<usize> {
        let mut last_seen = HashMap::new();
        let repeats = data.chunks(512).enumerate().filter_map(|(index, sector)| {
            last_seen.insert(&sector[16..], index).map(|last| (index - last) * 512)
        });
        repeats.min()
    }

    const SIZES: [&[u32]; 4] = [&[512], &[4096], &[128 << 10], &[4096, 4096, 512, 256 << 10]];

    #[test]
    fn no_two_stamped_sectors_are_alike() {
        for sizes in SIZES {
            let data = written(Filling::Stamped, sizes, 20);
            assert_eq!(HashSet::<&[u8]>::from_iter(data.chunks(512)).len(), data.len() / 512);
        }
    }

    #[test]
    fn stamped_data_never_recurs_within_a_mebibyte() {
        for sizes in SIZES {
            let nearest = nearest_repeat(&written(Filling::Stamped, sizes, 512));
            assert!(nearest.is_none_or(|bytes| bytes >= 1 << 20), "{nearest:?} for {sizes:?}");
        }
    }

    #[test]
    fn stamped_data_is_reused_and_the_full_pattern_is_not() {
        assert!(nearest_repeat(&written(Filling::Stamped, &[4096], 512)).is_some());
        assert_eq!(nearest_repeat(&written(Filling::Full, &[4096], 512)), None);
    }

    #[test]
    fn stamped_data_is_as_compressible_as_was_asked() {
        for (live_bytes, share) in [(512, 1.0), (204, 0.4), (51, 0.1), (0, 0.0)] {
            let data = written(Filling::Stamped, &[4096], live_bytes);
            let mut deflate = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
            deflate.write_all(&data[data.len() - (1 << 20)..]).unwrap();
            let left = deflate.finish().unwrap().len() as f64 / f64::from(1 << 20);
            assert!((share..share + 0.02).contains(&left), "{left} for {share}");
        }
    }

    #[test]
    fn a_write_that_was_not_the_one_expected_gets_its_own_data() {
        let layout = Layout { depth: 1, largest_bytes: 16 << 10, filling: Filling::Full };
        let pattern = Pattern::random().unwrap();
        let memory = vec![vec![0; 16 << 10]; layout.buffer_count()];
        let mut buffers = Buffers::new(layout, pattern, memory);
        let write =
            |serial| Io { op: Op::Write { live_bytes: 512, serial }, offset: 0, bytes: 512 };
        buffers.prepare(write(1));
        let mut expected = [0; 512];
        pattern.fill(&mut expected, 0, 2, 512);
        assert_eq!(buffers.take(write(2)).unwrap().memory[..512], expected);
    }
}
