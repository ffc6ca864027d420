//! Read-ahead. When a read starts where an earlier one ended, the controller fetches the pages that
//! follow before the host asks for them. A *stream* is such a series of reads.

use std::collections::VecDeque;

use super::ftl::Ftl;
use super::geometry::GRANULES_PER_UNIT;
use crate::command::Command;
use crate::timing::Overhead;

/// The number of streams that the controller can follow at once.
const MAX_STREAMS: usize = 16;

/// The controller's recent streams. Only their timing is kept: a read's data always comes from the
/// map as it is then.
#[derive(Debug)]
pub(super) struct ReadAhead {
    window_bytes: u64,
    /// The streams, with the most recently used first.
    streams: VecDeque<Stream>,
}

#[derive(Debug, Default)]
struct Stream {
    /// The address at which the stream's last read ended.
    next_offset: u64,
    /// The pieces that have been fetched and not wholly read, in order. This is empty until a
    /// second command has shown that the stream is sequential.
    fetched: VecDeque<FetchedPiece>,
}

/// Up to a page's worth of consecutive units.
#[derive(Debug, Clone, Copy)]
struct FetchedPiece {
    end_unit: u32,
    ready_ns: u64,
}

impl ReadAhead {
    pub fn new(window_bytes: u64) -> Self {
        Self { window_bytes, streams: VecDeque::new() }
    }

    /// Returns the time at which the data of one fragment of a read is in the controller, or `None`
    /// if the read is not part of a sequential stream.
    #[inline(never)]
    pub fn serve(
        &mut self,
        at_ns: u64,
        read: &Command,
        overhead: Overhead,
        ftl: &mut Ftl,
    ) -> Option<u64> {
        let position = self.streams.iter().position(|stream| stream.next_offset == read.offset);
        let known = position.and_then(|position| self.streams.remove(position));

        // The fragments of one long command follow each other, which does not make it sequential.
        let is_first_fragment = overhead == Overhead::Charged;
        let is_sequential =
            known.as_ref().is_some_and(|stream| is_first_fragment || !stream.fetched.is_empty());

        let mut stream = known.unwrap_or_default();
        stream.next_offset = read.offset + read.bytes;
        let mut ready_ns = None;
        if is_sequential {
            ready_ns = Some(stream.take(at_ns, read, self.window_bytes, ftl));
        }
        self.streams.truncate(MAX_STREAMS - 1);
        self.streams.push_front(stream);
        ready_ns
    }
}

impl Stream {
    /// Fetches as far as `window_bytes` past the end of `read`, and returns the time at which the
    /// data of `read` is ready.
    fn take(&mut self, at_ns: u64, read: &Command, window_bytes: u64, ftl: &mut Ftl) -> u64 {
        let geometry = ftl.geometry;
        let wanted = geometry.touched_units(read.offset, read.bytes);
        let window_end = geometry.touched_units(read.offset, read.bytes + window_bytes).end;
        let units_per_page = geometry.granules_per_page / GRANULES_PER_UNIT;

        let mut start_unit = self.fetched.back().map_or(wanted.start, |piece| piece.end_unit);
        while start_unit < window_end {
            let end_unit = (start_unit + 1).next_multiple_of(units_per_page);
            let ready_ns = ftl.read(at_ns, start_unit..end_unit);
            self.fetched.push_back(FetchedPiece { end_unit, ready_ns });
            start_unit = end_unit;
        }

        let mut ready_ns = at_ns;
        for piece in &self.fetched {
            ready_ns = ready_ns.max(piece.ready_ns);
            if piece.end_unit >= wanted.end {
                break;
            }
        }
        let next_unit = (self.next_offset >> geometry.unit_bits) as u32;
        while self.fetched.pop_front_if(|piece| piece.end_unit <= next_unit).is_some() {}
        ready_ns
    }
}
