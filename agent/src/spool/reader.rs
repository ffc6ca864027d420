//! Reading a spool's events.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use prost::Message;
use ssdrig_model::event::{Cell, Entry, Event};
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::Header;
use ssdrig_proto::{Malformed, frames, v1};

use super::{FORMAT, MAGIC, receipt};

/// Reads a spool, which may still be growing.
#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    pub(super) file: BufReader<File>,
    first_offset: u64,
    /// The number and the place of the next event.
    next: u64,
    pub(super) offset: u64,
    /// Likewise, of the first event of the last [`read`](Self::read). That is what is asked for again if a
    /// message is lost, and the events before it need then be neither read nor sound.
    last_read: (u64, u64),
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<(Self, Header)> {
        let mut file = BufReader::new(File::open(path)?);
        let mut start = [0; MAGIC.len() + 4];
        file.read_exact(&mut start).map_err(|_| damaged(path))?;
        match start
            .strip_prefix(MAGIC)
            .and_then(|format| format.try_into().ok())
            .map(u32::from_le_bytes)
        {
            Some(FORMAT) => {}
            Some(format) => {
                let reason = format!(
                    "it has format {format}, and this ssdrig reads {FORMAT}; upgrade it, unless the file is damaged"
                );
                return Err(io::Error::other(reason));
            }
            None => return Err(damaged(path)),
        }
        let mut reader = Self {
            path: path.to_owned(),
            file,
            first_offset: 0,
            next: 0,
            offset: start.len() as u64,
            last_read: (0, 0),
        };
        let header = reader.frame::<v1::RunHeader, _>()?.ok_or_else(|| damaged(path))?;
        (reader.first_offset, reader.last_read) = (reader.offset, (0, reader.offset));
        Ok((reader, header))
    }

    /// The events with these `numbers`, as far as they have been written.
    pub fn read(&mut self, numbers: Range<u64>) -> io::Result<Vec<Entry>> {
        if numbers.start < self.next {
            let is_far_back = numbers.start < self.last_read.0;
            (self.next, self.offset) =
                if is_far_back { (0, self.first_offset) } else { self.last_read };
            self.file.seek(SeekFrom::Start(self.offset))?;
        }
        while self.next < numbers.start && self.next_entry()?.is_some() {}
        self.last_read = (self.next, self.offset);
        let mut entries = Vec::new();
        while self.next < numbers.end
            && let Some(entry) = self.next_entry()?
        {
            entries.push(entry);
        }
        Ok(entries)
    }

    /// `None` at the end of what has been written. It fails if the file has less than was durable.
    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let mut entry = self.frame::<v1::Entry, _>()?;
        if entry.is_none() && receipt::durable_bytes(&self.path) > self.offset {
            // Its writer may have added the event just now.
            entry = Some(self.frame::<v1::Entry, _>()?.ok_or_else(|| damaged(&self.path))?);
        }
        self.next += u64::from(entry.is_some());
        Ok(entry)
    }

    /// Whether it has all that was durable.
    pub(crate) fn is_sound(&mut self) -> bool {
        std::iter::from_fn(|| self.next_entry().transpose()).all(|entry| entry.is_ok())
    }

    /// Its samples so far, in the order of a report's rows. It goes back for each step, and holds none.
    pub fn into_samples(mut self) -> io::Result<impl Iterator<Item = io::Result<(Cell, Sample)>>> {
        let (mut steps, mut offset) = (BTreeMap::new(), self.offset);
        while let Some(entry) = self.next_entry()? {
            if let Event::Sampled(cell, _) = entry.event {
                steps.entry(cell.row_order()).or_insert((offset, 0u64)).1 += 1;
            }
            offset = self.offset;
        }
        let (mut steps, mut wanted, mut left) = (steps.into_iter(), (0, 0, 0), 0);
        let mut next = move || {
            if left == 0 {
                let Some((step, (offset, count))) = steps.next() else { return Ok(None) };
                (wanted, left, self.offset) =
                    (step, count, self.file.seek(SeekFrom::Start(offset))?);
            }
            loop {
                let entry = self.next_entry()?.ok_or_else(|| damaged(&self.path))?;
                if let Event::Sampled(cell, sample) = entry.event
                    && cell.row_order() == wanted
                {
                    left -= 1;
                    return Ok(Some((cell, sample)));
                }
            }
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }

    /// The next frame. `None`, without moving on, if it is not all there or not sound.
    pub(super) fn frame<M: Message + Default, T: TryFrom<M, Error = Malformed>>(
        &mut self,
    ) -> io::Result<Option<T>> {
        if let Some(payload) = frames::read(&mut self.file)? {
            self.offset += frames::PREFIX_BYTES + payload.len() as u64;
            return decode(&payload).map(Some);
        }
        self.file.seek(SeekFrom::Start(self.offset))?;
        Ok(None)
    }
}

pub(super) fn decode<M: Message + Default, T: TryFrom<M, Error = Malformed>>(
    payload: &[u8],
) -> io::Result<T> {
    M::decode(payload)?.try_into().map_err(io::Error::other)
}

pub(super) fn damaged(path: &Path) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the spool {} is damaged", path.display()))
}
