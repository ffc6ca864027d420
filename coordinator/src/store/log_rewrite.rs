//! Rewriting the write-ahead log, which both compacts it and repairs a damaged copy. Each rewrite
//! makes a new *generation* of the log. Commits go on meanwhile.
//!
//! 1. A draft of the next generation gets the buffered samples, and a copy of every record.
//! 2. The commits that were made during step 1 are copied from the current log to the draft.
//! 3. With further commits blocked, the last few are copied, and the draft becomes the current log.
//! 4. The old generation is deleted.
//!
//! A crash before the end of step 3 leaves the old generation in use. After that, the next opening
//! uses the new one, and does step 4.

use std::fs;
use std::sync::MutexGuard;

use prost::Message;
use ssdrig_proto::transport::BATCH_BYTES;

use super::commit::{BufferedSamples, Commit, RecordChange};
use super::log::{Log, LogDamage, LogItem, LogReader};
use super::records::{LogWriter, LoggedRecords};
use super::{Result, StoreError};

/// The draft catches up with the current log this many times before commits are blocked. Each pass
/// has less to copy and to sync than the one before, so the final copy blocks commits only briefly.
const CATCH_UP_PASSES: usize = 2;

/// Tracks how much of the current log a draft already reflects.
struct CopyProgress {
    generation: u32,
    offset: u64,
}

impl LoggedRecords {
    /// Returns whether a rewrite is both needed and possible. It is needed if the log is
    /// `slack_bytes` larger than twice the live data (the current records and buffered samples). It
    /// is possible if the disk has room for the two copies of a new log, with some to spare.
    pub fn log_is_worth_rewriting(&self, slack_bytes: u64) -> Result<bool> {
        let live_bytes =
            self.read(|state| Ok(state.database.digest.bytes + state.buffered_bytes as u64))?;
        let is_mostly_outdated = self.lock_writer()?.log.bytes > 2 * live_bytes + slack_bytes;
        if !is_mostly_outdated {
            return Ok(false);
        }
        Ok(self.folder.disk_space()?.free_bytes > 3 * live_bytes + slack_bytes)
    }

    /// Replaces the log with one that has only what the store holds now. If the old log was
    /// damaged, it is moved to the `damaged` folder, and its damage is returned.
    pub fn rewrite_log(&self) -> Result<Option<LogDamage>> {
        let _rewrite_guard = self.rewrite_lock.lock().map_err(|_| StoreError::Closed)?;
        let mut draft = Log::draft(&self.folder, self.lock_writer()?.log.generation + 1)?;
        let mut writer = match self.fill_draft(&mut draft) {
            Ok(writer) => writer,
            Err(error) => {
                // The current log is untouched, so the store can carry on without the draft.
                let _ = fs::remove_dir_all(draft.folder());
                return Err(error);
            }
        };

        assert_eq!(draft.generation, writer.log.generation + 1, "one rewrite runs at a time");
        if let Err(error) = draft.publish(&self.folder) {
            // It is now unknown which generation the next opening will find, so neither is safe to
            // commit to.
            writer.failure = Some(error.to_string());
            return Err(error.into());
        }
        let old_log = std::mem::replace(&mut writer.log, draft);
        drop(writer);

        Log::retire(&self.folder, old_log.generation, Some(old_log.bytes))
    }

    /// Writes all that the store holds to `draft`, and returns with further commits blocked.
    fn fill_draft(&self, draft: &mut Log) -> Result<MutexGuard<'_, LogWriter>> {
        // Applying a record's change twice is harmless, but applying samples twice would duplicate
        // them. So the buffers are copied under the lock, at exactly the offset from which the
        // commits will be copied.
        let writer = self.lock_writer()?;
        let buffers = self.read(|state| Ok(state.buffers.values().cloned().collect()))?;
        let mut copied =
            CopyProgress { generation: writer.log.generation, offset: writer.log.bytes };
        drop(writer);

        self.write_snapshot(draft, buffers)?;
        for _ in 0..CATCH_UP_PASSES {
            let end = self.lock_writer()?.log.bytes;
            self.copy_commits(draft, &mut copied, end)?;
        }

        let writer = self.lock_writer()?;
        self.copy_commits(draft, &mut copied, writer.log.bytes)?;
        Ok(writer)
    }

    /// Writes `buffers` and every record to `draft`.
    ///
    /// Commits go on meanwhile, so the records are not all from the same moment. The commits that
    /// are copied afterwards bring each of them up to date.
    fn write_snapshot(&self, draft: &mut Log, buffers: Vec<BufferedSamples>) -> Result<()> {
        // This change removes a key that no table uses. It keeps the log of an empty store from
        // being empty, so that a log which was truncated to nothing can be recognised as damaged.
        let no_op = RecordChange::new(vec![0], None);
        let mut commit =
            Commit { changes: vec![no_op], new_samples: buffers, released_samples: Vec::new() };
        let mut commit_bytes = 0;

        for key in self.all_keys() {
            let key = key?;
            let value = self.get_bytes(&key)?;
            let change = RecordChange::new(key, value);
            if commit_bytes >= BATCH_BYTES {
                draft.append_unsynced(&std::mem::take(&mut commit).encode_to_vec())?;
                commit_bytes = 0;
            }
            commit_bytes += change.encoded_len();
            commit.changes.push(change);
        }
        Ok(draft.append_unsynced(&commit.encode_to_vec())?)
    }

    /// Copies the current log's commits from `copied` up to `end` to `draft`, and syncs the draft.
    fn copy_commits(&self, draft: &mut Log, copied: &mut CopyProgress, end: u64) -> Result<()> {
        assert!(end >= copied.offset, "a generation of the log only grows");
        let reader = LogReader::open(&self.folder, copied.generation)?;
        reader.scan(copied.offset, Some(end), |item| match item {
            LogItem::Commit(payload) => Ok(draft.append_unsynced(&payload)?),
            LogItem::Gap => {
                Err(StoreError::Damaged("both copies of its log have lost a recent commit".into()))
            }
        })?;
        copied.offset = end;
        Ok(draft.sync()?)
    }
}
