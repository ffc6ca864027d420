//! The commit path. Each commit is fsynced in the write-ahead log first, and is then applied to
//! sled (the embedded database) and to the buffers of samples, where readers see it.

use std::sync::{Mutex, MutexGuard, RwLock, RwLockWriteGuard};

use prost::Message;

use super::commit::{AppliedState, Commit};
use super::folder::{StoreFolder, remove_if_exists};
use super::frame::frame_bytes;
use super::log::{Log, LogDamage, LogReader};
use super::{Result, StoreError};

/// The store's records and buffered samples, together with the log that makes them durable.
///
/// Any thread may call any method. Commits take place one at a time, and readers wait only while a
/// commit is applied, not while it is synced. The locks are always taken in the order
/// `rewrite_lock`, `writer`, `state`.
#[derive(Debug)]
pub(super) struct LoggedRecords {
    pub folder: StoreFolder,
    /// This lock is held while the log is rewritten.
    pub rewrite_lock: Mutex<()>,
    writer: Mutex<LogWriter>,
    /// A commit is applied under the write lock, so that no reader sees half of it. The state is
    /// `None` once the store is closed.
    state: RwLock<Option<AppliedState>>,
}

/// The current log. Whoever holds the lock on this struct keeps all other threads from committing.
#[derive(Debug)]
pub(super) struct LogWriter {
    pub log: Log,
    /// The cause of the first write or sync that failed. After such a failure, it is unknown what
    /// the disk holds, so nothing more is committed until the store is opened again.
    pub failure: Option<String>,
    pub sled_location: SledLocation,
}

/// Where the open sled database keeps its data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SledLocation {
    OnDisk,
    /// The disk was too full to open sled, so the log was replayed into a temporary database.
    /// sled's files on the disk stay as they were until the first commit.
    InMemory,
}

impl LoggedRecords {
    pub fn new(
        folder: StoreFolder,
        log: Log,
        state: AppliedState,
        sled_location: SledLocation,
    ) -> Self {
        Self {
            folder,
            rewrite_lock: Mutex::default(),
            writer: Mutex::new(LogWriter { log, failure: None, sled_location }),
            state: RwLock::new(Some(state)),
        }
    }

    /// Blocks all other commits until the guard is dropped. Fails if an earlier write has failed.
    pub fn lock_writer(&self) -> Result<MutexGuard<'_, LogWriter>> {
        let writer = self.writer.lock().map_err(|_| StoreError::Closed)?;
        match &writer.failure {
            Some(cause) => Err(StoreError::Failed(cause.clone())),
            None => Ok(writer),
        }
    }

    /// Blocks all readers until the guard is dropped.
    pub fn lock_state(&self) -> Result<RwLockWriteGuard<'_, Option<AppliedState>>> {
        self.state.write().map_err(|_| StoreError::Closed)
    }

    pub fn sled_location(&self) -> Result<SledLocation> {
        Ok(self.lock_writer()?.sled_location)
    }

    /// Makes every later commit fail, with `error` as the cause.
    pub fn mark_failed(&self, error: &StoreError) {
        if let Ok(mut writer) = self.lock_writer() {
            writer.failure = Some(error.cause());
        }
    }

    /// Calls `read` on the state. No commit is applied until `read` returns.
    pub fn read<T>(&self, read: impl FnOnce(&AppliedState) -> Result<T>) -> Result<T> {
        let state = self.state.read().map_err(|_| StoreError::Closed)?;
        read(state.as_ref().ok_or(StoreError::Closed)?)
    }

    fn check_is_open(&self) -> Result<()> {
        self.read(|_| Ok(()))
    }

    /// Reads and decodes the record that has the full key `key`.
    pub fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        let Some(value) = self.get_bytes(key)? else { return Ok(None) };
        Ok(Some(M::decode(&value[..])?))
    }

    pub fn get_bytes(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.read(|state| state.database.get(key))
    }

    pub fn contains(&self, key: &[u8]) -> Result<bool> {
        Ok(self.get_bytes(key)?.is_some())
    }

    /// Lists the keys in `start..end`. The iterator holds no lock, so commits go on while it is in
    /// use. If the store is closed, it yields that one error.
    pub fn keys(
        &self,
        start: &[u8],
        end: &[u8],
    ) -> Box<dyn DoubleEndedIterator<Item = Result<Vec<u8>>>> {
        match self.read(|state| Ok(state.database.keys(start, end))) {
            Ok(keys) => Box::new(keys),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }

    /// Lists the keys of every table.
    pub fn all_keys(&self) -> impl Iterator<Item = Result<Vec<u8>>> + use<> {
        self.keys(&[], &[u8::MAX])
    }

    /// Returns once all of `commit` would survive a power cut, and readers can see it. After an
    /// earlier write has failed, even an empty commit fails.
    pub fn commit(&self, commit: Commit) -> Result<()> {
        // Encoding comes before the lock, so that it delays no other thread.
        let payload = commit.encode_to_vec();
        let mut writer = self.lock_writer()?;
        if commit.is_empty() {
            return Ok(());
        }
        // A closed store takes no commits, because closing has recorded the log's length in the
        // seal (the file `sled.seal`).
        self.check_is_open()?;

        let result = self.log_and_apply(&mut writer, &payload, commit);
        if let Err(error) = &result {
            writer.failure = Some(error.cause());
        }
        result
    }

    /// Syncs `payload`, which is `commit` encoded, in the log, and then applies `commit`.
    fn log_and_apply(&self, writer: &mut LogWriter, payload: &[u8], commit: Commit) -> Result<()> {
        if writer.sled_location == SledLocation::InMemory {
            // This commit makes sled's files out of date, and the full disk needs their space, so
            // they are deleted. The seal is deleted before them, or a crash in between would make
            // the missing files look like damage.
            self.folder.delete_reserve()?;
            remove_if_exists(&self.folder.seal())?;
            remove_if_exists(&self.folder.sled())?;
        }

        let commit_end = writer.log.bytes + frame_bytes(payload);
        writer.log.commit(payload)?;
        // A reader must never see a commit that a power cut could still take back.
        assert_eq!(
            writer.log.synced_bytes(),
            commit_end,
            "a commit is synced before it is applied"
        );
        self.apply(commit)
    }

    /// Applies `commit` without logging it. The change is durable only if the caller has put it in
    /// the log already, or rewrites the log afterwards.
    pub fn apply(&self, commit: Commit) -> Result<()> {
        let mut state = self.lock_state()?;
        state.as_mut().ok_or(StoreError::Closed)?.apply(commit)
    }

    /// Reads both copies of the log from the disk, and returns any damage. Commits go on meanwhile.
    pub fn check_log(&self) -> Result<Option<LogDamage>> {
        // The files are opened under the lock, so that a rewrite cannot delete them first.
        let writer = self.lock_writer()?;
        let reader = LogReader::open(&self.folder, writer.log.generation)?;
        let log_folder = writer.log.folder().to_owned();
        let end = writer.log.bytes;
        drop(writer);

        reader.evict_from_page_cache();
        Ok(reader.verify(Some(end))?.damage(&log_folder))
    }
}
