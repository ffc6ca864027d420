//! The store: runs, hosts, tokens and campaigns in sled, and samples in files beside it. One process has
//! it at a time: the coordinator for as long as it lives, or else a command, briefly.
//!
//! Every byte of it is under a checksum. A read gives exactly what was committed, or says what is damaged.
//! Any thread may read and commit.

mod backup;
mod backup_file;
mod batch;
mod bays;
pub(crate) mod block;
mod check;
mod contents;
mod database;
mod filing;
mod folder;
mod format_1;
mod frame;
pub(crate) mod history;
mod import;
pub(crate) mod layout;
mod log;
mod opening;
mod records;
mod restore;
mod retention;
mod runs;
mod salvage;
mod sled_check;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

pub use backup_file::{BackupFile, SavedBackup};
pub(crate) use batch::Batch;
pub(crate) use bays::{BayReader, Bookmark};
pub use check::Checked;
pub(crate) use folder::Room;
pub use import::Import;
pub use opening::Purpose;
pub use restore::{Restored, restore};
use ssdrig_import::trace::Library;
use ssdrig_model::damage::Damage;
use ssdrig_model::text::Complaint;
use ssdrig_proto::{Malformed, v1};

use self::folder::StoreLock;
use self::layout::{FORMAT, Record, Table, number};
use self::records::Records;
use crate::RunIds;

/// How much of the log may be outdated before a coordinator rewrites it, besides the half that always may.
const LOG_SLACK_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store cannot be used: {0}")]
    Io(#[from] io::Error),
    /// An earlier write failed, with this cause.
    #[error("the store cannot be used: {0}")]
    Failed(String),
    #[error("the store is closed")]
    Closed,
    #[error(
        "the store has format {format}, and this ssdrig reads {FORMAT}; upgrade it{}",
        if *may_be_damage {
            ". If no newer ssdrig has used this home, store/format is damaged: run `ssdrig store repair`"
        } else {
            ""
        }
    )]
    Format { format: u32, may_be_damage: bool },
    #[error("the store is damaged: {0}; `ssdrig store repair` saves all that is sound")]
    Damaged(String),
    /// The run is gone, and a repair or a restore has recorded why.
    #[error("{0}")]
    Lost(Damage),
    #[error(transparent)]
    Refused(#[from] Complaint),
    #[error(transparent)]
    NotFound(Complaint),
    /// It would overwrite a file that must stay.
    #[error("{0}")]
    Protected(String),
    /// A file outside the store cannot be written.
    #[error("{0}")]
    Unwritable(String),
    #[error("{0}")]
    Full(String),
}

impl StoreError {
    fn cause(&self) -> String {
        match self {
            Self::Io(error) => error.to_string(),
            Self::Failed(cause) => cause.clone(),
            other => other.to_string(),
        }
    }
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Self::Io(error)
            }
            error => Self::Damaged(format!("sled cannot read its files ({error})")),
        }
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
pub struct Store(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    records: Records,
    home: PathBuf,
    ids: RunIds,
    library: Library,
    purpose: Purpose,
    /// Held by whatever files, imports, pins, prunes or repairs, each of which counts on a run staying.
    upkeep: Mutex<()>,
    /// Held from when audit entries get their numbers until they are committed.
    auditing: Mutex<()>,
    changing_tokens: Mutex<()>,
    /// What the last check found, and what readers have found since.
    findings: Mutex<Vec<Damage>>,
    /// Declared last, so that it is released after sled has let go.
    _lock: StoreLock,
}

impl Shared {
    fn upkeep(&self) -> Result<MutexGuard<'_, ()>> {
        self.upkeep.lock().map_err(|_| StoreError::Closed)
    }
}

impl Store {
    pub fn is_empty(&self) -> bool {
        self.0.records.keys(&[], &[u8::MAX]).next().is_none()
    }

    pub(crate) fn home(&self) -> &std::path::Path {
        &self.0.home
    }

    pub(crate) fn library(&self) -> &Library {
        &self.0.library
    }

    pub(crate) fn room(&self) -> Result<Room> {
        Ok(self.0.records.folder.room()?)
    }

    /// Fails if no new work may be taken.
    pub(crate) fn check_room(&self) -> Result<()> {
        self.room()?.shortage().map_or(Ok(()), |shortage| Err(StoreError::Full(shortage)))
    }

    /// Makes all of `batch` durable, or none of it.
    pub(crate) fn commit(&self, mut batch: Batch) -> Result<()> {
        if batch.audit.is_empty() {
            return self.0.records.commit(batch.commit);
        }
        let _auditing = self.0.auditing.lock().map_err(|_| StoreError::Closed)?;
        let first = last_number(self.keys(Table::Audit))? + 1;
        for (number, entry) in (first..).zip(std::mem::take(&mut batch.audit)) {
            batch.put(&v1::AuditEntry { number, ..entry });
        }
        self.0.records.commit(batch.commit)
    }

    /// Gathers a batch that depends on what the tokens are, and commits it before they can change.
    pub(crate) fn change_tokens<T, E: From<StoreError>>(
        &self,
        gather: impl FnOnce(&mut Batch) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let _alone = self.0.changing_tokens.lock().map_err(|_| StoreError::Closed)?;
        let mut batch = Batch::default();
        let result = gather(&mut batch)?;
        self.commit(batch)?;
        Ok(result)
    }

    /// Rewrites the log if most of it is outdated.
    pub(crate) fn trim_log(&self) -> Result<()> {
        if self.0.records.log_is_outdated(LOG_SLACK_BYTES)? {
            let fault = self.0.records.rewrite_log()?;
            self.note_healed(fault.map(|fault| format!("{fault}, and was written again")))?;
        }
        Ok(())
    }

    pub(crate) fn find<R: Record>(&self, key: impl AsRef<[u8]>) -> Result<Option<R>> {
        self.0.records.get(&R::TABLE.key(key.as_ref()))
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
        let end = R::TABLE.key(&[prefix, &before.to_be_bytes()].concat());
        self.read_all(self.0.records.keys(&R::TABLE.key(prefix), &end).rev()).take(limit).collect()
    }

    /// It passes over any that has been removed meanwhile.
    fn read_all<R: Record>(
        &self,
        keys: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> impl Iterator<Item = Result<R>> {
        keys.filter_map(|key| key.and_then(|key| self.0.records.get(&key)).transpose())
    }

    fn keys(&self, table: Table) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> + use<> {
        self.0.records.keys(&table.key(&[]), &table.end())
    }

    /// The keys that begin with `prefix`, and go on with anything but sixteen bytes of ones.
    fn keys_under(
        &self,
        prefix: &[u8],
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> + use<> {
        self.0.records.keys(prefix, &[prefix, &[u8::MAX; 16]].concat())
    }
}

/// What the last of `keys` ends in, or 0.
fn last_number(mut keys: impl DoubleEndedIterator<Item = Result<Vec<u8>>>) -> Result<u64> {
    Ok(keys.next_back().transpose()?.map_or(0, |key| number(&key)))
}

fn missing() -> StoreError {
    StoreError::Damaged("a record is missing".into())
}
