//! Reads the events of a spool (the append-only file of a run's results), which another thread or
//! process may still be writing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use prost::Message;
use ssdrig_model::event::{Entry, Event, RowId};
use ssdrig_model::header::Header;
use ssdrig_model::measurement::Sample;
use ssdrig_proto::{Malformed, frames, v1};

use super::{FORMAT_VERSION, MAGIC, receipt};

/// A reader of one spool. It takes no lock. A reader that has reached the end of the file can be
/// called again, and returns the events that have been added since.
#[derive(Debug)]
pub struct SpoolReader {
    path: PathBuf,
    pub(super) file: BufReader<File>,
    /// The position of the spool's first event.
    first: EventPosition,
    /// The position of the event that will be read next.
    pub(super) next: EventPosition,
    /// The position at which the last call of [`read`](Self::read) began. That call's events are
    /// asked for again if the message that carried them is lost. The reader then goes back only to
    /// this position, so the earlier events need not be read again, or even be intact.
    last_read_start: EventPosition,
}

/// Where an event is in a spool.
#[derive(Debug, Clone, Copy)]
pub(super) struct EventPosition {
    number: u64,
    /// The offset in the file at which the event's frame begins.
    pub offset: u64,
}

impl SpoolReader {
    /// Opens the spool at `path`, and reads its header. The error's kind is `InvalidData` if the
    /// start of the file is damaged.
    pub fn open(path: &Path) -> io::Result<(Self, Header)> {
        let mut file = BufReader::new(File::open(path)?);
        check_format(&mut file, path)?;

        let header_offset = (MAGIC.len() + size_of_val(&FORMAT_VERSION)) as u64;
        let start = EventPosition { number: 0, offset: header_offset };
        let mut reader =
            Self { path: path.to_owned(), file, first: start, next: start, last_read_start: start };
        let header = reader.read_frame::<v1::RunHeader, _>()?.ok_or_else(|| damage_error(path))?;

        reader.first = reader.next;
        reader.last_read_start = reader.next;
        Ok((reader, header))
    }

    /// Returns the events with these `numbers`, or as many of them as have been written.
    pub fn read(&mut self, numbers: Range<u64>) -> io::Result<Vec<Entry>> {
        // Frames vary in length, so the reader can go back only to a position that it remembers.
        if numbers.start < self.next.number {
            self.next = if numbers.start < self.last_read_start.number {
                self.first
            } else {
                self.last_read_start
            };
            self.file.seek(SeekFrom::Start(self.next.offset))?;
        }
        while self.next.number < numbers.start {
            if self.next_entry()?.is_none() {
                break;
            }
        }
        self.last_read_start = self.next;

        let mut entries = Vec::new();
        while self.next.number < numbers.end
            && let Some(entry) = self.next_entry()?
        {
            entries.push(entry);
        }
        Ok(entries)
    }

    /// Returns the next event, or `None` at the end of what has been written. Fails if the spool's
    /// receipt (a separate small file) says that more was durable than the spool now has.
    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let mut entry = self.read_frame::<v1::Entry, _>()?;
        if entry.is_none() && receipt::durable_bytes(&self.path) > self.next.offset {
            // The writer may have added the event between the read of the frame and the read of the
            // receipt, so try once more.
            entry = self.read_frame::<v1::Entry, _>()?;
            if entry.is_none() {
                return Err(damage_error(&self.path));
            }
        }

        if entry.is_some() {
            self.next.number += 1;
        }
        Ok(entry)
    }

    /// Reads to the end, and returns whether the spool still has every event that was durable.
    pub(crate) fn is_intact(&mut self) -> bool {
        loop {
            match self.next_entry() {
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Returns the samples that the spool has so far, in the order of a report's rows. A row is
    /// what one drive measured in one step.
    ///
    /// The samples of different rows are interleaved in the file. The iterator goes back through
    /// the file for each row, so that it keeps no samples in memory.
    pub fn into_samples(mut self) -> io::Result<impl Iterator<Item = io::Result<(RowId, Sample)>>> {
        let mut rows = BTreeMap::new();
        let mut offset = self.next.offset;
        while let Some(entry) = self.next_entry()? {
            if let Event::Sampled(row_id, _) = entry.event {
                let new_row = RowSamples { row_id, first_offset: offset, remaining: 0 };
                rows.entry(row_id.row_order()).or_insert(new_row).remaining += 1;
            }
            offset = self.next.offset;
        }

        let later_rows: Vec<_> = rows.into_values().collect();
        let mut samples =
            SamplesByRow { reader: self, current_row: None, later_rows: later_rows.into_iter() };
        Ok(std::iter::from_fn(move || samples.next_sample().transpose()))
    }

    /// Reads the next frame as the protobuf message `M`, and converts that to a `T`. Returns
    /// `None`, and stays where it is, if the frame is incomplete or fails its checksum.
    pub(super) fn read_frame<M: Message + Default, T: TryFrom<M, Error = Malformed>>(
        &mut self,
    ) -> io::Result<Option<T>> {
        let Some(payload) = frames::read(&mut self.file)? else {
            self.file.seek(SeekFrom::Start(self.next.offset))?;
            return Ok(None);
        };
        self.next.offset += frames::PREFIX_BYTES + payload.len() as u64;
        decode(&payload).map(Some)
    }
}

/// Where the samples of one row are in a spool.
struct RowSamples {
    row_id: RowId,
    first_offset: u64,
    /// How many of the row's samples have not been returned yet.
    remaining: u64,
}

/// The state of the iterator that `into_samples` returns.
struct SamplesByRow {
    reader: SpoolReader,
    current_row: Option<RowSamples>,
    later_rows: std::vec::IntoIter<RowSamples>,
}

impl SamplesByRow {
    fn next_sample(&mut self) -> io::Result<Option<(RowId, Sample)>> {
        let reader = &mut self.reader;
        let row = match &mut self.current_row {
            Some(row) if row.remaining > 0 => row,
            finished_row => {
                let Some(row) = self.later_rows.next() else { return Ok(None) };
                reader.next.offset = reader.file.seek(SeekFrom::Start(row.first_offset))?;
                finished_row.insert(row)
            }
        };

        while let Some(entry) = reader.next_entry()? {
            if let Event::Sampled(row_id, sample) = entry.event
                && row_id.row_order() == row.row_id.row_order()
            {
                row.remaining -= 1;
                return Ok(Some((row_id, sample)));
            }
        }
        Err(damage_error(&reader.path))
    }
}

/// Reads the magic and the version from the start of `file`, and checks both.
fn check_format(file: &mut impl Read, path: &Path) -> io::Result<()> {
    let mut magic = [0; MAGIC.len()];
    let mut version = [0; size_of::<u32>()];
    let is_complete = file.read_exact(&mut magic).is_ok() && file.read_exact(&mut version).is_ok();
    if !is_complete || magic != *MAGIC {
        return Err(damage_error(path));
    }

    let version = u32::from_le_bytes(version);
    if version != FORMAT_VERSION {
        return Err(io::Error::other(format!(
            "it has format {version}, and this ssdrig reads format {FORMAT_VERSION}; upgrade \
             ssdrig, unless the file is damaged"
        )));
    }
    Ok(())
}

/// Decodes a frame's payload as the protobuf message `M`, and converts that to a `T`.
pub(super) fn decode<M: Message + Default, T: TryFrom<M, Error = Malformed>>(
    payload: &[u8],
) -> io::Result<T> {
    M::decode(payload)?.try_into().map_err(io::Error::other)
}

pub(super) fn damage_error(path: &Path) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the spool {} is damaged", path.display()))
}
