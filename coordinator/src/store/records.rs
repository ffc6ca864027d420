//! Committing and reading: each commit goes to the log first, and then to sled and the unfiled samples.

use std::fs;
use std::sync::{Mutex, MutexGuard, RwLock};

use prost::Message;
use ssdrig_proto::transport::PAGE_BYTES;

use super::contents::{Change, Commit, Contents};
use super::folder::{StoreFolder, remove_if_there};
use super::log::{Log, LogReader};
use super::{Result, StoreError};

#[derive(Debug)]
pub(super) struct Records {
    pub folder: StoreFolder,
    pub writer: Mutex<Writer>,
    /// Written while a commit is applied, which keeps readers from half of one. `None` once closed.
    pub contents: RwLock<Option<Contents>>,
    /// Held while the log is rewritten.
    pub rewriting: Mutex<()>,
}

#[derive(Debug)]
pub(super) struct Writer {
    pub log: Log,
    /// After a write or a sync has failed, nothing says what the disk holds, so nothing more is
    /// committed. Opening the store again finds out.
    pub failure: Option<String>,
    /// The disk was too full for sled, whose files are as they were before.
    pub is_in_memory: bool,
}

impl Records {
    pub fn writer(&self) -> Result<MutexGuard<'_, Writer>> {
        let writer = self.writer.lock().map_err(|_| StoreError::Closed)?;
        match &writer.failure {
            Some(why) => Err(StoreError::Failed(why.clone())),
            None => Ok(writer),
        }
    }

    /// Refuses all commits from now on.
    pub fn fail(&self, error: &StoreError) {
        if let Ok(mut writer) = self.writer() {
            writer.failure = Some(error.cause());
        }
    }

    /// Does `read` between two commits.
    pub fn read<T>(&self, read: impl FnOnce(&Contents) -> Result<T>) -> Result<T> {
        let contents = self.contents.read().map_err(|_| StoreError::Closed)?;
        read(contents.as_ref().ok_or(StoreError::Closed)?)
    }

    pub fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        Ok(self.get_bytes(key)?.map(|bytes| M::decode(&bytes[..])).transpose()?)
    }

    pub fn get_bytes(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.read(|contents| contents.database.get(key))
    }

    /// The keys of the records from `start` to before `end`.
    pub fn keys(
        &self,
        start: &[u8],
        end: &[u8],
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> + use<> {
        let (keys, error) = match self.read(|contents| Ok(contents.database.keys(start, end))) {
            Ok(keys) => (Some(keys), None),
            Err(error) => (None, Some(Err(error))),
        };
        keys.into_iter().flatten().chain(error)
    }

    /// Returns once all of `commit` would survive a power cut. Even an empty one fails if the store has.
    pub fn commit(&self, commit: Commit) -> Result<()> {
        let payload = commit.encode_to_vec();
        let mut writer = self.writer()?;
        if commit.is_empty() {
            return Ok(());
        }
        self.read(|_| Ok(()))?;
        let write = || {
            if writer.is_in_memory {
                // sled's files are about to be out of date, and the disk needs their room.
                self.folder.give_up_reserve()?;
                remove_if_there(&self.folder.seal())?;
                remove_if_there(&self.folder.sled())?;
            }
            writer.log.commit(&payload)?;
            self.apply_unlogged(commit)
        };
        write().inspect_err(|error| writer.failure = Some(error.cause()))
    }

    /// Changes what the store holds. That is durable only if it is in the log, or the log is rewritten.
    pub fn apply_unlogged(&self, commit: Commit) -> Result<()> {
        let mut contents = self.contents.write().map_err(|_| StoreError::Closed)?;
        contents.as_mut().ok_or(StoreError::Closed)?.apply(commit)
    }

    /// Reads both copies of the log from the disk. Returns a clause on what is wrong, if anything is.
    pub fn check_log(&self) -> Result<Option<String>> {
        let (reader, folder, end) = {
            let log = &self.writer()?.log;
            (LogReader::open(&self.folder, log.generation)?, log.folder().to_owned(), log.bytes)
        };
        reader.bypass_cache();
        Ok(reader.walk(0, Some(end), |_| Ok(()))?.fault(&folder))
    }

    /// Whether over half of the log is outdated, by more than `slack_bytes`, and there is room for a new one.
    pub fn log_is_outdated(&self, slack_bytes: u64) -> Result<bool> {
        let live_bytes = self.read(|it| Ok(it.database.sum.bytes + it.unfiled_bytes as u64))?;
        Ok(self.writer()?.log.bytes > 2 * live_bytes + slack_bytes
            && self.folder.room()?.free_bytes > 3 * live_bytes + slack_bytes)
    }

    /// Replaces the log with one that has only what the store holds now. Commits go on meanwhile.
    /// If the old one is damaged, it is kept aside, and a clause on that is returned.
    pub fn rewrite_log(&self) -> Result<Option<String>> {
        let _alone = self.rewriting.lock().map_err(|_| StoreError::Closed)?;
        let mut draft = Log::draft(&self.folder, self.writer()?.log.generation + 1)?;
        let draft_folder = draft.folder().to_owned();
        let filled = self.fill(&mut draft);
        let mut writer = filled.inspect_err(|_| drop(fs::remove_dir_all(draft_folder)))?;
        if let Err(error) = draft.publish(&self.folder) {
            writer.failure = Some(error.to_string());
            return Err(error.into());
        }
        let old = std::mem::replace(&mut writer.log, draft);
        drop(writer);
        Log::retire(&self.folder, old.generation, Some(old.bytes))
    }

    /// Gives `draft` all that the store holds, and returns with further commits held off.
    fn fill(&self, draft: &mut Log) -> Result<MutexGuard<'_, Writer>> {
        let (generation, mut copied_to, samples) = {
            let log = &self.writer()?.log;
            let samples = self.read(|it| Ok(Vec::from_iter(it.unfiled.values().cloned())))?;
            (log.generation, log.bytes, samples)
        };
        // A log is never empty, or one that had been cut to nothing would pass for a new store's.
        let first = Change { key: vec![0], ..Change::default() };
        let (mut commit, mut bytes) =
            (Commit { changes: vec![first], samples, filed: Vec::new() }, 0);
        // The walk may see records of any age. The commits that are copied after it put them all right.
        for key in self.keys(&[], &[u8::MAX]) {
            let key = key?;
            let change = Change { bytes: self.get_bytes(&key)?, key, is_prefix: false };
            if bytes >= PAGE_BYTES {
                draft.append(&std::mem::take(&mut commit).encode_to_vec())?;
                bytes = 0;
            }
            bytes += change.encoded_len();
            commit.changes.push(change);
        }
        draft.append(&commit.encode_to_vec())?;
        let mut copy_up_to = |draft: &mut Log, end| {
            let copy = |payload: Option<Vec<u8>>| match payload {
                Some(payload) => Ok(draft.append(&payload)?),
                None => Err(StoreError::Damaged("both copies of its log lack a new commit".into())),
            };
            LogReader::open(&self.folder, generation)?.walk(copied_to, Some(end), copy)?;
            copied_to = end;
            Ok::<_, StoreError>(draft.sync()?)
        };
        // Each pass has less to copy and to sync, so the last holds the commits up only briefly.
        for _ in 0..2 {
            let end = self.writer()?.log.bytes;
            copy_up_to(draft, end)?;
        }
        let writer = self.writer()?;
        copy_up_to(draft, writer.log.bytes)?;
        Ok(writer)
    }
}
