//! A spool is an append-only file that holds a run's header and its events until the store (the
//! database of results) has them. An event's number is its position in the file, counting from 0.
//!
//! The file begins with [`MAGIC`] and the format's version, as 32 bits, little-endian. The rest is
//! [`frames`] (protobuf messages, each with a length and a checksum), of which the first is a
//! `RunHeader` and the others are `Entry`s. The process that writes a spool holds a lock on it.
//!
//! A spool's [`receipt`] is a separate small file that says how much of the spool is durable. The
//! receipt tells damage apart from the torn last write that a crash leaves.

mod reader;
mod receipt;
mod recovery;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ssdrig_model::event::Entry;
use ssdrig_model::header::Header;
use ssdrig_model::units::rough_size;
use ssdrig_proto::{frames, v1};

pub use self::reader::SpoolReader;
use self::receipt::Receipt;
pub use self::receipt::find_missing;
pub(crate) use self::receipt::{forget_missing, run_in_receipt};
use crate::files;

const MAGIC: &[u8; 12] = b"ssdrig spool";
const FORMAT_VERSION: u32 = 1;

/// The extension of a spool that is being written, or is waiting for the store.
pub(crate) const EXTENSION: &str = "spool";

/// The extension of a spool whose run the coordinator did not know.
pub(crate) const DISOWNED_EXTENSION: &str = "disowned";

/// The extension of the copy that is kept of a damaged spool.
pub(crate) const DAMAGED_EXTENSION: &str = "damaged";

/// A run does not begin unless its spool's file system has this much free space. If
/// [`MIN_FREE_PERCENT`] of the file system's size is less, that is enough.
const MIN_FREE_BYTES: u64 = 64 << 20;
const MIN_FREE_PERCENT: u64 = 5;

/// Returns the paths of the spools in `folder`, apart from disowned and damaged ones.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    files::list(folder, EXTENSION)
}

/// Creates `folder` if need be, and fails if its file system is too full for a new spool.
pub(crate) fn check_free_space(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let file_system = rustix::fs::statvfs(folder)?;
    let free_bytes = file_system.f_bavail * file_system.f_frsize;
    let total_bytes = file_system.f_blocks * file_system.f_frsize;

    let needed_bytes = MIN_FREE_BYTES.min(total_bytes.saturating_mul(MIN_FREE_PERCENT) / 100);
    if free_bytes < needed_bytes {
        let reason = format!("its disk has under {} free", rough_size(needed_bytes));
        return Err(io::Error::new(io::ErrorKind::StorageFull, reason));
    }
    Ok(())
}

/// Deletes the spool at `path`, and its receipt. Call this once the store has all of the spool.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    // The receipt goes first, because a receipt with no spool means that the spool was lost.
    receipt::remove(path)?;
    fs::remove_file(path)
}

/// Moves a damaged spool into `folder`, and adds a number to its name so that it replaces no file.
pub(crate) fn set_aside(path: &Path, folder: &Path) -> io::Result<()> {
    // The receipt stays if `path` is a `.damaged` copy. Such a copy has the same stem as the spool
    // that was salvaged from it, and the receipt belongs to that salvaged spool.
    if path.extension().is_some_and(|extension| extension == EXTENSION) {
        receipt::remove(path)?;
    }

    fs::create_dir_all(folder)?;
    let name = path.file_name().expect("a spool has a file name").to_string_lossy();
    let mut candidates = (1..).map(|number: u32| folder.join(format!("{name}.{number}")));
    let unused = candidates.find(|candidate| !candidate.exists()).expect("some number is unused");
    fs::rename(path, unused)
}

/// Returns the bytes of a spool that has `header` and no events.
fn encode_empty_spool(header: &Header) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
    frames::push(&mut bytes, &v1::RunHeader::from(header));
    bytes
}

/// A spool that this process is writing.
///
/// # Calling contract
///
/// 1. Get a spool from [`create`](Self::create), or from [`recover`](Self::recover) if its writer
///    has died. The file is locked until the `Spool` is dropped.
/// 2. Call [`append`](Self::append) for each event. That only adds the event to a buffer.
/// 3. Call [`sync`](Self::sync) to make the events durable. Send an event to the coordinator only
///    after `sync` has counted it. Dropping the `Spool` does not sync it.
/// 4. Call [`remove`](Self::remove) once the store has every event.
///
/// An event that `sync` has counted survives a crash or a power cut, and keeps its number. Any
/// thread or process may read the file in the meantime.
#[derive(Debug)]
pub struct Spool {
    path: PathBuf,
    file: File,
    receipt: Receipt,
    /// How much of the file has been fsynced.
    durable_bytes: u64,
    /// How many events the spool has, including those that are not durable yet.
    event_count: u64,
    /// The frames of the events that are not durable yet.
    unsynced_frames: Vec<u8>,
}

impl Spool {
    /// Creates the spool `name` in `folder`, with `header` already durable.
    pub fn create(folder: &Path, name: &str, header: &Header) -> io::Result<Self> {
        Self::create_with(folder, name, header, &[])
    }

    /// Does the same as [`create`](Self::create), for a spool that begins with these `entries`.
    pub(crate) fn create_with(
        folder: &Path,
        name: &str,
        header: &Header,
        entries: &[Entry],
    ) -> io::Result<Self> {
        check_free_space(folder)?;
        let path = folder.join(format!("{name}.{EXTENSION}"));
        if path.exists() {
            let reason = format!("the spool {} already exists, and cannot be read", path.display());
            return Err(io::Error::other(reason));
        }

        let mut bytes = encode_empty_spool(header);
        for entry in entries {
            frames::push(&mut bytes, &v1::Entry::from(entry));
        }
        let file = files::write_atomically(&path, &bytes)?;
        Self::from_locked_file(&path, file, header, bytes.len() as u64, entries.len() as u64)
    }

    /// Takes over `file`, whose first `durable_bytes` hold the header and `event_count` whole
    /// events. The spool gets a new receipt.
    fn from_locked_file(
        path: &Path,
        file: File,
        header: &Header,
        durable_bytes: u64,
        event_count: u64,
    ) -> io::Result<Self> {
        let receipt = Receipt::create(path, header.id)?;
        receipt.update(durable_bytes, event_count);
        Ok(Self {
            path: path.to_owned(),
            file,
            receipt,
            durable_bytes,
            event_count,
            unsynced_frames: Vec::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds an event, which stays in memory until the next [`sync`](Self::sync).
    pub fn append(&mut self, entry: &Entry) {
        frames::push(&mut self.unsynced_frames, &v1::Entry::from(entry));
        self.event_count += 1;
    }

    /// Makes every event durable, and returns how many there are. A failure loses nothing, and the
    /// call may be repeated.
    pub fn sync(&mut self) -> io::Result<u64> {
        if !self.unsynced_frames.is_empty() {
            // Writing at a fixed offset lets a retry overwrite whatever a failed try has left.
            self.file.write_all_at(&self.unsynced_frames, self.durable_bytes)?;
            self.file.sync_data()?;
            self.durable_bytes += self.unsynced_frames.len() as u64;
            self.unsynced_frames.clear();
            self.receipt.update(self.durable_bytes, self.event_count);
        }
        Ok(self.event_count)
    }

    /// Sets the spool's time of modification, to show that its writer is still alive.
    pub(crate) fn touch(&self) {
        // A failure can only make a later attempt suspect that another program wrote to its drive.
        let _ = self.file.set_modified(SystemTime::now());
    }

    /// Returns all the spool's events, including any that could not be made durable. The iterator
    /// gives an error if the file has lost an event.
    pub fn entries(&self) -> io::Result<impl Iterator<Item = io::Result<Entry>> + Send + use<>> {
        let (reader, _) = SpoolReader::open(&self.path)?;
        let durable_frames = reader.file.take(self.durable_bytes - reader.next.offset);
        let mut all_frames = durable_frames.chain(io::Cursor::new(self.unsynced_frames.clone()));

        let path = self.path.clone();
        Ok((0..self.event_count).map(move |_| match frames::read(&mut all_frames)? {
            Some(payload) => reader::decode::<v1::Entry, _>(&payload),
            None => Err(reader::damage_error(&path)),
        }))
    }

    /// Deletes the spool. Call this once the store has all of it.
    pub fn remove(self) -> io::Result<()> {
        remove(&self.path)
    }
}
