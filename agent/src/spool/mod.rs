//! A spool: a run's header and its events, in an append-only file that is kept until the store has
//! them. An event's number is its place in the file.
//!
//! The file is [`MAGIC`], the format version in 32 bits, little-endian, and then [`frames`]. The first
//! is a `RunHeader`, and the rest are `Entry`s. Its writer holds a lock on it. A [`receipt`] says how
//! much of it is durable, which tells damage from the torn end that a crash leaves.

mod reader;
mod receipt;
mod recovery;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ssdrig_model::event::Entry;
use ssdrig_model::run::Header;
use ssdrig_model::units::rough_size;
use ssdrig_proto::{frames, v1};

pub use self::reader::Reader;
use self::receipt::Receipt;
pub use self::receipt::missing;
pub(crate) use self::receipt::{forget_missing, run_of};
pub(crate) use self::recovery::DAMAGED;
use crate::files;

const MAGIC: &[u8; 12] = b"ssdrig spool";
const FORMAT: u32 = 1;
pub(crate) const EXTENSION: &str = "spool";

/// The extension of a spool that its coordinator did not know.
pub(crate) const DISOWNED: &str = "disowned";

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

/// Deletes a spool, once the store has all of it.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    receipt::remove(path)?;
    fs::remove_file(path)
}

/// Moves a damaged spool into `folder`, under a name of its own.
pub(crate) fn set_aside(path: &Path, folder: &Path) -> io::Result<()> {
    if path.extension().is_some_and(|found| found == EXTENSION) {
        receipt::remove(path)?;
    }
    let name = path.file_name().expect("it is a file").to_string_lossy();
    let mut places = (1..).map(|number: u32| folder.join(format!("{name}.{number}")));
    fs::create_dir_all(folder)?;
    fs::rename(path, places.find(|place| !place.exists()).expect("the numbers do not run out"))
}

fn start_of(header: &Header) -> Vec<u8> {
    let mut start = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
    frames::push(&mut start, &v1::RunHeader::from(header));
    start
}

/// A spool that this process is writing.
#[derive(Debug)]
pub struct Spool {
    path: PathBuf,
    file: File,
    receipt: Receipt,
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
        let start = start_of(header);
        let file = files::write_whole(&path, &start)?;
        Self::of_file(&path, file, header, start.len() as u64, 0)
    }

    /// `file` is locked, and has `count` whole events in `durable_bytes`.
    fn of_file(
        path: &Path,
        file: File,
        header: &Header,
        durable_bytes: u64,
        count: u64,
    ) -> io::Result<Self> {
        let receipt = Receipt::create(path, header.id)?;
        receipt.note(durable_bytes, count);
        Ok(Self { path: path.to_owned(), file, receipt, durable_bytes, count, pending: Vec::new() })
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
            self.receipt.note(self.durable_bytes, self.count);
        }
        Ok(self.count)
    }

    /// All of its events, with those that it could not make durable. It ends in an error if the file
    /// has lost any.
    pub fn entries(&self) -> io::Result<impl Iterator<Item = io::Result<Entry>> + Send + use<>> {
        let (reader, _) = Reader::open(&self.path)?;
        let durable_bytes = self.durable_bytes - reader.offset;
        let mut rest = reader.file.take(durable_bytes).chain(io::Cursor::new(self.pending.clone()));
        let path = self.path.clone();
        Ok((0..self.count).map(move |_| {
            let payload = frames::read(&mut rest)?.ok_or_else(|| reader::damaged(&path))?;
            reader::decode::<v1::Entry, _>(&payload)
        }))
    }

    /// Deletes the file, once the store has all of it.
    pub fn remove(self) -> io::Result<()> {
        remove(&self.path)
    }
}
