//! A spool: a run's header and its events, in an append-only file that is kept until the store has
//! them. An event's number is its place in the file.
//!
//! The file is [`MAGIC`], the format version in 32 bits, little-endian, and then [`frames`]. The first
//! is a `RunHeader`, and the rest are `Entry`s. Its writer holds a lock on it.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use prost::Message;
use ssdrig_model::event::{Entry, Event, Halt, Status, StepResult};
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_model::run::{Header, Run};
use ssdrig_model::units::rough_size;
use ssdrig_proto::{Malformed, frames, v1};

use crate::files;

const MAGIC: &[u8; 12] = b"ssdrig spool";
const FORMAT: u32 = 1;
pub(crate) const EXTENSION: &str = "spool";

/// The spools in `folder`.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    files::list(folder, EXTENSION)
}

/// No run begins with less than this much free, or less than a twentieth of a small file system.
const LEAST_FREE_BYTES: u64 = 64 << 20;

pub(crate) fn check_room(folder: &Path) -> io::Result<()> {
    let space = fs::create_dir_all(folder).and_then(|()| Ok(rustix::fs::statvfs(folder)?))?;
    let free_bytes = space.f_bavail * space.f_frsize;
    let least_bytes = LEAST_FREE_BYTES.min(space.f_blocks * space.f_frsize / 20);
    let full = || {
        io::Error::new(
            io::ErrorKind::StorageFull,
            format!("its disk has under {} free", rough_size(least_bytes)),
        )
    };
    (free_bytes >= least_bytes).then_some(()).ok_or_else(full)
}

/// A spool that this process is writing.
#[derive(Debug)]
pub struct Spool {
    path: PathBuf,
    file: File,
    durable_bytes: u64,
    /// How many events it has been given.
    count: u64,
    /// The frames that are not durable yet.
    pending: Vec<u8>,
}

impl Spool {
    pub fn create(folder: &Path, name: &str, header: &Header) -> io::Result<Self> {
        check_room(folder)?;
        let path = folder.join(format!("{name}.{EXTENSION}"));
        if path.exists() {
            return Err(io::Error::other(format!(
                "{} is in the way, and cannot be read",
                path.display()
            )));
        }
        let mut start = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
        frames::push(&mut start, &v1::RunHeader::from(header));
        let file = files::write_whole(&path, &start)?;
        Ok(Self { path, file, durable_bytes: start.len() as u64, count: 0, pending: Vec::new() })
    }

    /// Takes over a spool whose writer is gone, and returns it with all that it holds. `None` if it
    /// has a writer, or has just been removed.
    pub fn recover(path: &Path) -> io::Result<Option<(Self, Header, Vec<Entry>)>> {
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match file.try_lock() {
            Ok(()) if path.exists() => {}
            Ok(()) | Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let (mut reader, header) = Reader::open(path)?;
        let entries = reader.read(0..u64::MAX)?;
        // What follows is usually half a frame. If it is damage instead, it may still be of use.
        let mut tail = Vec::new();
        reader.file.read_to_end(&mut tail)?;
        if !tail.is_empty() {
            let kept = path.with_extension(format!("{}.tail", reader.offset));
            files::write_whole(&kept, &tail)?;
            tracing::warn!(kept = %kept.display(), "the end of a spool is not a whole event");
            file.set_len(reader.offset)?;
        }
        file.sync_data()?;
        let path = path.to_owned();
        let durable_bytes = reader.offset;
        let count = entries.len() as u64;
        Ok(Some((Self { path, file, durable_bytes, count, pending: Vec::new() }, header, entries)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, entry: &Entry) {
        frames::push(&mut self.pending, &v1::Entry::from(entry));
        self.count += 1;
    }

    /// Makes every event durable, and returns how many there are. After a failure nothing is lost,
    /// and it can be called again.
    pub fn sync(&mut self) -> io::Result<u64> {
        if !self.pending.is_empty() {
            self.file.write_all_at(&self.pending, self.durable_bytes)?;
            self.file.sync_data()?;
            self.durable_bytes += self.pending.len() as u64;
            self.pending.clear();
        }
        Ok(self.count)
    }

    /// Ends those of `parts` that `run` leaves open, because their runner died. A broken step keeps
    /// what its samples measured. Returns the events that it added.
    pub fn interrupt(
        &mut self,
        run: &Run,
        parts: Range<u32>,
        halt: &Halt,
    ) -> io::Result<Vec<Entry>> {
        let mut added = Vec::new();
        for part in parts.filter(|part| run.parts[*part as usize].ending.is_none()) {
            let bays = run.header.bays_of(part);
            let broken = run
                .cells
                .iter()
                .filter(|(it, record)| bays.contains(&it.bay) && record.result.is_none());
            for (cell, record) in broken {
                let result = StepResult {
                    status: Status::Interrupted,
                    notes: vec![Note::not_completed(&halt.reason)],
                    measurement: Measurement::from_samples(&record.samples),
                };
                added.push(Entry { part, event: Event::StepEnded(*cell, Box::new(result)) });
            }
            added.push(Entry { part, event: Event::Ended(halt.clone().ending(SystemTime::now())) });
        }
        added.iter().for_each(|entry| self.append(entry));
        self.sync().map(|_| added)
    }

    /// Deletes the file, once the store has all of it.
    pub fn remove(self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}

/// Reads a spool, which may still be growing.
#[derive(Debug)]
pub struct Reader {
    file: BufReader<File>,
    first_offset: u64,
    /// The number and the place of the next event.
    next: u64,
    offset: u64,
}

impl Reader {
    pub fn open(path: &Path) -> io::Result<(Self, Header)> {
        let mut file = BufReader::new(File::open(path)?);
        let mut start = [0; MAGIC.len() + 4];
        file.read_exact(&mut start)?;
        match start
            .strip_prefix(MAGIC)
            .and_then(|format| format.try_into().ok())
            .map(u32::from_le_bytes)
        {
            Some(FORMAT) => {}
            Some(format) => {
                let reason =
                    format!("it has format {format}, and this ssdrig reads {FORMAT}; upgrade it");
                return Err(io::Error::other(reason));
            }
            None => return Err(io::Error::other("it is not a spool")),
        }
        let mut reader = Self { file, first_offset: 0, next: 0, offset: start.len() as u64 };
        let header =
            reader.frame::<v1::RunHeader, _>()?.ok_or(io::Error::other("its header is damaged"))?;
        reader.first_offset = reader.offset;
        Ok((reader, header))
    }

    /// The events with these `numbers`, as far as they have been written.
    pub fn read(&mut self, numbers: Range<u64>) -> io::Result<Vec<Entry>> {
        if numbers.start < self.next {
            (self.next, self.offset) = (0, self.file.seek(SeekFrom::Start(self.first_offset))?);
        }
        let mut entries = Vec::new();
        while self.next < numbers.end
            && let Some(entry) = self.frame::<v1::Entry, _>()?
        {
            entries.extend((self.next >= numbers.start).then_some(entry));
            self.next += 1;
        }
        Ok(entries)
    }

    /// The next frame. `None`, without moving on, if it is not all there or not sound.
    fn frame<M: Message + Default, T: TryFrom<M, Error = Malformed>>(
        &mut self,
    ) -> io::Result<Option<T>> {
        if let Some(payload) = frames::read(&mut self.file)? {
            self.offset += frames::PREFIX_BYTES + payload.len() as u64;
            return Ok(Some(M::decode(&payload[..])?.try_into().map_err(io::Error::other)?));
        }
        self.file.seek(SeekFrom::Start(self.offset))?;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use ssdrig_model::event::Outcome;
    use ssdrig_model::fixtures::finished_run;
    use ssdrig_model::results::Results;

    use super::*;

    fn spool_of(folder: &Path, entries: &[Entry]) -> Spool {
        let _ = fs::remove_file(folder.join("a.spool"));
        let mut spool = Spool::create(folder, "a", &finished_run().0).unwrap();
        assert!(Spool::create(folder, "a", &finished_run().0).is_err());
        entries.iter().for_each(|entry| spool.append(entry));
        spool.sync().unwrap();
        spool
    }

    #[test]
    fn a_spool_cut_at_any_byte_keeps_each_whole_event_and_can_go_on() {
        let folder = tempfile::tempdir().unwrap();
        let (header, entries) = finished_run();
        let ends: Vec<_> = (0..=entries.len())
            .map(|n| spool_of(folder.path(), &entries[..n]).durable_bytes)
            .collect();
        let path = folder.path().join("a.spool");
        let whole = fs::read(&path).unwrap();
        for cut in (ends[0]..=ends[entries.len()]).step_by(7) {
            fs::write(&path, [&whole[..cut as usize], &[0; 40]].concat()).unwrap();
            let (mut spool, found_header, found) = Spool::recover(&path).unwrap().unwrap();
            assert!(found.len() + 1 >= ends.partition_point(|end| *end <= cut));
            assert_eq!((&found_header, &found[..]), (&header, &entries[..found.len()]));
            entries[found.len()..].iter().for_each(|entry| spool.append(entry));
            assert_eq!(spool.sync().unwrap(), entries.len() as u64);
            assert_eq!(fs::read(&path).unwrap(), whole);
        }
    }

    #[test]
    fn a_reader_follows_a_growing_spool_and_can_go_back() {
        let (folder, (_, entries)) = (tempfile::tempdir().unwrap(), finished_run());
        let mut spool = spool_of(folder.path(), &entries[..2]);
        let (mut reader, _) = Reader::open(spool.path()).unwrap();
        assert_eq!(reader.read(0..100).unwrap(), entries[..2]);
        entries[2..].iter().for_each(|entry| spool.append(entry));
        spool.sync().unwrap();
        assert_eq!(reader.read(3..100).unwrap(), entries[3..]);
        assert_eq!(reader.read(1..3).unwrap(), entries[1..3]);
    }

    #[test]
    fn a_spool_with_a_writer_or_a_newer_format_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let spool = spool_of(folder.path(), &finished_run().1);
        let path = spool.path().to_owned();
        assert!(Spool::recover(&path).unwrap().is_none());
        spool.file.write_all_at(&[2], MAGIC.len() as u64).unwrap();
        drop(spool);
        let before = fs::read(&path).unwrap();
        assert!(Spool::recover(&path).unwrap_err().to_string().contains("has format 2"));
        assert_eq!(fs::read(&path).unwrap(), before);
    }

    #[test]
    fn an_interrupted_step_keeps_what_its_samples_measured() {
        let folder = tempfile::tempdir().unwrap();
        let (header, mut entries) = finished_run();
        entries.truncate(4);
        let mut run = Run::replay(header, entries.clone());
        let halt = Halt::new(Outcome::RigFailed, "the agent died");
        let added = spool_of(folder.path(), &entries).interrupt(&run, 0..1, &halt).unwrap();
        added.into_iter().for_each(|entry| run.apply(entry));
        let row = Results::of(&run).rows.remove(0);
        assert_eq!((row.status, run.outcome()), (Status::Interrupted, Some(Outcome::RigFailed)));
        assert_eq!(row.measurement.unwrap().tallies.write.bytes, 100_000_000);
    }
}
