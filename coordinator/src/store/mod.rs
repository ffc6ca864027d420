//! The store: runs, hosts, tokens and campaigns in sled, and samples in files beside it. One process has
//! it at a time: the coordinator for as long as it lives, or else a command, briefly.

mod backup;
mod batch;
pub(crate) mod history;
mod journal;
pub(crate) mod layout;
mod records;
mod retention;
mod runs;
mod samples;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write as _};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

pub use backup::{Restored, is_backup, restore};
pub(crate) use batch::Batch;
pub(crate) use runs::Cursor;
use ssdrig_model::ids::RunId;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::rough_size;
use ssdrig_proto::Malformed;

use self::layout::{FORMAT, Record, Table, number};
use self::records::Records;
use crate::RunIds;

/// No new work is taken with less than this free, or a tenth of a small file system, and no results with
/// less than half of that. sled does not open on a full disk.
const LEAST_FREE_BYTES: u64 = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store cannot be used: {0}")]
    Io(#[from] io::Error),
    #[error("the store cannot be used: {0}")]
    Sled(#[from] sled::Error),
    #[error("the store has format {0}, and this ssdrig reads {FORMAT}; upgrade it")]
    Format(String),
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Refused(#[from] Complaint),
    #[error(transparent)]
    NotFound(Complaint),
    #[error("{0}")]
    Full(String),
}

impl StoreError {
    pub fn no_run(id: RunId) -> Self {
        Self::NotFound(
            Complaint::new(format!("there is no run {id}")).help("`ssdrig runs` lists them"),
        )
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<Malformed> for StoreError {
    fn from(error: Malformed) -> Self {
        Self::Damaged(error.to_string())
    }
}

type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, Clone)]
pub struct Store {
    records: Arc<Records>,
    ids: RunIds,
    /// Declared last, so that it is released after sled has let go.
    lock: Arc<File>,
}

/// How full the store's disk is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub free_bytes: u64,
    least_bytes: u64,
}

impl Room {
    /// Why no new work may be taken, if none may.
    pub fn shortage(self) -> Option<String> {
        (self.free_bytes < self.least_bytes).then(|| {
            format!(
                "the coordinator's disk has under {} free; make room there, as with `ssdrig prune`",
                rough_size(self.least_bytes)
            )
        })
    }

    pub fn takes_results(self) -> bool {
        self.free_bytes >= self.least_bytes / 2
    }
}

impl Store {
    /// Opens the store of `home`, making it if need be. `None` if another process has it.
    pub fn try_open(home: &Path) -> Result<Option<Self>> {
        let folder = home.join("store");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut lock =
            File::options().read(true).append(true).create(true).open(folder.join("format"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        // The version is outside sled, because merely opening sled writes to it.
        match io::read_to_string(&lock)?.trim() {
            "" => writeln!(lock, "{FORMAT}").and_then(|()| lock.sync_all())?,
            format if format == FORMAT.to_string() => {}
            format => return Err(StoreError::Format(format.to_owned())),
        }
        let records = Arc::new(Records::open(&folder)?);
        File::open(home)?.sync_all()?;
        Ok(Some(Self { records, ids: RunIds::in_home(home), lock: Arc::new(lock) }))
    }

    pub fn is_empty(&self) -> bool {
        self.records.keys(&[], &[u8::MAX]).next().is_none()
    }

    pub(crate) fn room(&self) -> Result<Room> {
        let space = rustix::fs::fstatvfs(&self.lock).map_err(io::Error::from)?;
        Ok(Room {
            free_bytes: space.f_bavail * space.f_frsize,
            least_bytes: LEAST_FREE_BYTES.min(space.f_blocks * space.f_frsize / 10),
        })
    }

    /// Makes all of `batch` durable, or none of it.
    pub(crate) fn commit(&self, batch: Batch) -> Result<()> {
        self.records.commit(&batch.changes)
    }

    /// Gathers a batch, and commits it.
    fn change<T>(&self, gather: impl FnOnce(&mut Batch) -> Result<T>) -> Result<T> {
        let mut batch = Batch::default();
        let result = gather(&mut batch)?;
        self.commit(batch).map(|()| result)
    }

    pub(crate) fn find<R: Record>(&self, key: impl AsRef<[u8]>) -> Result<Option<R>> {
        self.records.get(&R::TABLE.key(key.as_ref()))
    }

    pub(crate) fn all<R: Record>(&self) -> Result<Vec<R>> {
        self.read_all(self.keys(R::TABLE)).collect()
    }

    /// Up to `limit` of those whose keys are `prefix` and a number below `before`, highest first.
    pub(crate) fn newest<R: Record>(
        &self,
        prefix: &[u8],
        before: u64,
        limit: usize,
    ) -> Result<Vec<R>> {
        let keys = self
            .records
            .keys(&R::TABLE.key(prefix), &R::TABLE.key(&[prefix, &before.to_be_bytes()].concat()));
        self.read_all(keys.rev()).take(limit).collect()
    }

    /// It passes over any that has been removed meanwhile.
    fn read_all<R: Record>(
        &self,
        keys: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> impl Iterator<Item = Result<R>> {
        keys.filter_map(|key| key.and_then(|key| self.records.get(&key)).transpose())
    }

    fn keys(&self, table: Table) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> {
        self.records.keys(&table.key(&[]), &table.end())
    }
}

/// What the last of `keys` ends in, or 0.
fn last_number(mut keys: impl DoubleEndedIterator<Item = Result<Vec<u8>>>) -> Result<u64> {
    Ok(keys.next_back().transpose()?.map_or(0, |key| number(&key)))
}

fn missing() -> StoreError {
    StoreError::Damaged("a record is missing".into())
}
