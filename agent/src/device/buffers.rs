//! The I/O buffers of one worker on one drive, and the generation of the data that writes send.

use std::collections::VecDeque;
use std::ops::DerefMut;
use std::sync::Arc;

use ssdrig_model::task::Task;
use ssdrig_model::units::{MIB, Share};

use crate::engine::{Io, Op};
use crate::pattern::Pattern;

/// Writes cycle through this much memory beyond what is in flight. So when a buffer's data is
/// written again, many other writes lie in between. By the time that a buffer is reused, it has
/// also left the cache of whichever core last read it, which makes it quicker to fill.
const SPARE_BYTES: usize = 2 * MIB as usize;

/// A buffer whose data would recur within this many written bytes is filled afresh. Drives and
/// file systems compress in units no larger than this, so they find nothing to gain.
const MIN_REUSE_DISTANCE_BYTES: u64 = MIB;

/// Direct I/O needs its buffers aligned to this size.
const PAGE_BYTES: usize = 4096;

/// Preparing a write ahead costs a system call. That pays only for I/Os of at least this size,
/// whose data takes longer to generate.
const MIN_PREPARE_AHEAD_BYTES: usize = 16 << 10;

/// Above this queue depth, other I/Os keep the drive busy while a write's data is generated, so
/// preparing the write ahead gains nothing.
const MAX_PREPARE_AHEAD_DEPTH: usize = 8;

/// Says how many buffers one worker needs for each drive, and how large they are.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BufferLayout {
    /// The worker's queue depth.
    pub depth: usize,
    /// The size of the largest read or write, or zero if the step has none.
    pub max_io_bytes: usize,
    pub fill_mode: FillMode,
}

/// How the data of a step's writes is generated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FillMode {
    /// The step does not write.
    NoWrites,
    /// Every byte of every write is generated afresh, as with fio's `refill_buffers`.
    Full,
    /// A buffer's data is reused, and only the first 16 bytes of each sector (its *stamp*) are
    /// rewritten.
    Stamped,
}

/// The buffers of one worker on one drive. `M` is the memory of one buffer.
///
/// A device calls [`take`](Self::take) for each I/O, and [`give_back`](Self::give_back) when it
/// next uses that I/O's slot in the queue. Until then, a read's data stays there to be verified. If
/// the layout [prepares ahead](BufferLayout::prepares_ahead), the device may also call
/// [`prepare`](Self::prepare) while the drive is busy. No method allocates.
#[derive(Debug)]
pub(super) struct BufferPool<M> {
    pattern: Pattern,
    /// The bytes that each write repeats, if the step writes those and not the pattern.
    repeated_bytes: Option<Arc<[u8]>>,
    fill_mode: FillMode,
    /// The free buffers. The one that has been unused for longest comes first.
    free: VecDeque<Buffer<M>>,
    /// The write that is expected next, and a buffer that already holds its data.
    prepared: Option<(Io, Buffer<M>)>,
    /// The total size of the writes for which data has been generated.
    written_bytes: u64,
}

/// The buffer of one read or write.
#[derive(Debug)]
pub(super) struct Buffer<M> {
    pub memory: M,
    /// The data that the buffer still holds from an earlier write, if any.
    last_fill: Option<BufferFill>,
}

/// Describes the generated data in a buffer, so that a later write can reuse it.
#[derive(Debug, Clone, Copy)]
struct BufferFill {
    /// How much of the buffer was filled.
    bytes: u32,
    /// How many bytes of each sector are incompressible.
    incompressible_bytes: usize,
    /// The pool's `written_bytes` when the data was last used for a write.
    used_at_bytes: u64,
}

impl FillMode {
    pub fn for_task(task: &Task) -> Self {
        match task.load() {
            None => Self::NoWrites,
            Some(load) if !load.writes() => Self::NoWrites,
            // Reads overwrite the buffers, so a step with a read/write mix has little to reuse.
            Some(load) if load.reads != Share::NONE => Self::Full,
            // A stamped write cannot be verified, so a write that will be is generated in full.
            Some(load) if load.options.full_pattern || task.is_verified() => Self::Full,
            Some(_) => Self::Stamped,
        }
    }
}

impl BufferLayout {
    /// Returns whether it pays to generate each write's data while the previous write is in flight.
    pub fn prepares_ahead(self) -> bool {
        self.fill_mode != FillMode::NoWrites
            && self.max_io_bytes >= MIN_PREPARE_AHEAD_BYTES
            && self.depth <= MAX_PREPARE_AHEAD_DEPTH
    }

    /// Returns the size of each buffer.
    pub(super) fn buffer_bytes(self) -> usize {
        self.max_io_bytes.next_multiple_of(PAGE_BYTES)
    }

    /// Returns how many buffers the worker needs for each drive.
    pub(super) fn buffer_count(self) -> usize {
        if self.max_io_bytes == 0 {
            return 0;
        }
        let in_use = if self.prepares_ahead() { self.depth + 1 } else { self.depth };
        match self.fill_mode {
            FillMode::NoWrites => in_use,
            FillMode::Full | FillMode::Stamped => in_use + SPARE_BYTES / self.buffer_bytes(),
        }
    }
}

impl<M: DerefMut<Target = [u8]>> BufferPool<M> {
    /// Makes a pool from `memory`, which must have as many buffers as `layout` asks for.
    pub fn new(
        layout: BufferLayout,
        pattern: Pattern,
        memory: impl IntoIterator<Item = M>,
    ) -> Self {
        let free: VecDeque<_> =
            memory.into_iter().map(|memory| Buffer { memory, last_fill: None }).collect();
        assert_eq!(free.len(), layout.buffer_count());
        Self {
            pattern,
            repeated_bytes: None,
            fill_mode: layout.fill_mode,
            free,
            prepared: None,
            written_bytes: 0,
        }
    }

    /// Makes every write repeat these bytes, if there are any.
    pub fn repeating(self, repeated_bytes: Option<Arc<[u8]>>) -> Self {
        Self { repeated_bytes, ..self }
    }

    /// Returns a buffer for `io`, with the data in it if `io` is a write. Returns `None` for an
    /// operation that moves no data.
    #[inline]
    pub fn take(&mut self, io: Io) -> Option<Buffer<M>> {
        match io.op {
            Op::Read => Some(Buffer { last_fill: None, ..self.next_free(io) }),
            Op::Write { incompressible_bytes, serial } => {
                if let Some((_, buffer)) = self.prepared.take_if(|(prepared, _)| *prepared == io) {
                    return Some(buffer);
                }
                let mut buffer = self.next_free(io);
                self.generate_data(&mut buffer, io, serial, incompressible_bytes);
                Some(buffer)
            }
            Op::Trim | Op::Flush | Op::Erase => None,
        }
    }

    /// Generates the data for the write that is expected next. No harm is done if another I/O
    /// comes instead.
    pub fn prepare(&mut self, io: Io) {
        if let Some((_, unused)) = self.prepared.take_if(|(prepared, _)| *prepared != io) {
            self.free.push_front(unused);
        }
        self.prepared = self.take(io).map(|buffer| (io, buffer));
    }

    /// Takes back what [`take`](Self::take) returned, once the I/O no longer needs it.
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

    /// Puts the data of the write `io` into `buffer`, and reuses what is there if that is allowed.
    #[inline]
    fn generate_data(
        &mut self,
        buffer: &mut Buffer<M>,
        io: Io,
        serial: u64,
        incompressible_bytes: usize,
    ) {
        let data = &mut buffer.memory[..io.bytes as usize];
        let used_at_bytes = self.written_bytes;
        self.written_bytes += u64::from(io.bytes);

        if let Some(last_fill) = &mut buffer.last_fill
            && last_fill.incompressible_bytes == incompressible_bytes
            && last_fill.bytes >= io.bytes
        {
            // With no incompressible bytes every write is alike, so the buffer holds its data.
            if incompressible_bytes == 0 {
                return;
            }
            if self.fill_mode == FillMode::Stamped
                && used_at_bytes - last_fill.used_at_bytes >= MIN_REUSE_DISTANCE_BYTES
            {
                self.pattern.stamp(data, io.offset, serial, incompressible_bytes);
                last_fill.used_at_bytes = used_at_bytes;
                return;
            }
        }

        match &self.repeated_bytes {
            Some(repeated) => fill_by_repeating(data, repeated),
            None => self.pattern.fill(data, io.offset, serial, incompressible_bytes),
        }
        buffer.last_fill =
            Some(BufferFill { bytes: io.bytes, incompressible_bytes, used_at_bytes });
    }
}

/// Fills `data` with copies of `repeated`. Each copy doubles what is there, which is far quicker
/// than copying a few bytes at a time.
fn fill_by_repeating(data: &mut [u8], repeated: &[u8]) {
    let mut filled = repeated.len().min(data.len());
    data[..filled].copy_from_slice(&repeated[..filled]);
    while filled < data.len() {
        let count = filled.min(data.len() - filled);
        data.copy_within(..count, filled);
        filled += count;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};
    use std::io::Write;

    use super::*;

    /// Each entry is a cycle of write sizes, in bytes.
    const SIZE_CYCLES: [&[u32]; 4] = [&[512], &[4096], &[128 << 10], &[4096, 4096, 512, 256 << 10]];

    /// Returns the data that a worker at depth 1 writes, if its writes cycle through these `sizes`.
    fn written_data(fill_mode: FillMode, sizes: &[u32], incompressible_bytes: usize) -> Vec<u8> {
        let max_io_bytes = *sizes.iter().max().unwrap() as usize;
        let layout = BufferLayout { depth: 1, max_io_bytes, fill_mode };
        let memory = vec![vec![0xaa; layout.buffer_bytes()]; layout.buffer_count()];
        let mut pool = BufferPool::new(layout, Pattern::random().unwrap(), memory);

        let mut data = Vec::new();
        for (serial, bytes) in (0..).zip(sizes.iter().cycle()) {
            // Every write goes to the same address, which is the hardest case.
            let io =
                Io { op: Op::Write { incompressible_bytes, serial }, offset: 0, bytes: *bytes };
            if layout.prepares_ahead() {
                pool.prepare(io);
            }
            let buffer = pool.take(io).unwrap();
            data.extend_from_slice(&buffer.memory[..*bytes as usize]);
            pool.give_back(Some(buffer));
            if data.len() >= 4 * SPARE_BYTES {
                break;
            }
        }
        data
    }

    /// Returns the shortest distance between two sectors that are the same apart from their
    /// 16-byte stamps, or `None` if no two are.
    fn nearest_repeat_bytes(data: &[u8]) -> Option<usize> {
        let mut last_seen_at = HashMap::new();
        let mut distances = Vec::new();
        for (index, sector) in data.chunks(512).enumerate() {
            if let Some(earlier) = last_seen_at.insert(&sector[16..], index) {
                distances.push((index - earlier) * 512);
            }
        }
        distances.into_iter().min()
    }

    #[test]
    fn no_two_stamped_sectors_are_alike() {
        for sizes in SIZE_CYCLES {
            let data = written_data(FillMode::Stamped, sizes, 20);
            let distinct_sectors: HashSet<&[u8]> = data.chunks(512).collect();
            assert_eq!(distinct_sectors.len(), data.len() / 512);
        }
    }

    #[test]
    fn stamped_data_never_recurs_within_a_mebibyte() {
        for sizes in SIZE_CYCLES {
            let nearest = nearest_repeat_bytes(&written_data(FillMode::Stamped, sizes, 512));
            assert!(nearest.is_none_or(|bytes| bytes >= 1 << 20), "{nearest:?} for {sizes:?}");
        }
    }

    #[test]
    fn stamped_data_is_reused_and_the_full_pattern_is_not() {
        assert!(nearest_repeat_bytes(&written_data(FillMode::Stamped, &[4096], 512)).is_some());
        assert_eq!(nearest_repeat_bytes(&written_data(FillMode::Full, &[4096], 512)), None);
    }

    #[test]
    fn stamped_data_is_as_compressible_as_was_asked() {
        for (incompressible_bytes, expected_ratio) in [(512, 1.0), (204, 0.4), (51, 0.1), (0, 0.0)]
        {
            let data = written_data(FillMode::Stamped, &[4096], incompressible_bytes);
            let mut deflate = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
            deflate.write_all(&data[data.len() - (1 << 20)..]).unwrap();

            let ratio = deflate.finish().unwrap().len() as f64 / f64::from(1 << 20);
            let allowed = expected_ratio..expected_ratio + 0.02;
            assert!(allowed.contains(&ratio), "{ratio} for {expected_ratio}");
        }
    }

    #[test]
    fn a_write_that_was_not_the_one_expected_gets_its_own_data() {
        let layout = BufferLayout { depth: 1, max_io_bytes: 16 << 10, fill_mode: FillMode::Full };
        let pattern = Pattern::random().unwrap();
        let memory = vec![vec![0; 16 << 10]; layout.buffer_count()];
        let mut pool = BufferPool::new(layout, pattern, memory);
        let write = |serial| Io {
            op: Op::Write { incompressible_bytes: 512, serial },
            offset: 0,
            bytes: 512,
        };

        pool.prepare(write(1));
        let mut expected = [0; 512];
        pattern.fill(&mut expected, 0, 2, 512);
        assert_eq!(pool.take(write(2)).unwrap().memory[..512], expected);
    }
}
