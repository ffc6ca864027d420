//! The store is the database in a home (ssdrig's state folder). It holds the runs, hosts, tokens
//! and campaigns, and keeps them through crashes and disk damage.
//!
//! *Records* are key-value pairs in sled, an embedded database. sled alone is not safe enough: it
//! takes a bad checksum for the end of its data, and its flush does not survive a power cut. So
//! every commit first goes to a mirrored write-ahead *log*, from which sled can be rebuilt.
//! *Samples* go to the log too. They are buffered in memory, and later flushed to a file for each
//! *bay*, which is a drive's position in a run.
//!
//! # Files on disk
//!
//! ```text
//! HOME/store/
//!     format, format.copy      the format's version; `format` and the folder are also the lock
//!     log/GENERATION/a, b      two identical copies of the log; each rewrite is a new generation
//!     sled/                    the records
//!     sled.seal                the checksum of sled/, written when the store is closed
//!     bays/N/RUN-BAY.samples   one bay's samples (N is RUN / 1000)
//!     bays/N/RUN-BAY.timeline  a summary of those samples for charts, if there are many
//!     drafts/                  unfinished files, which the next opening deletes
//!     damaged/                 damaged files, which stay until the user deletes them
//!     reserve                  space to give up on a full disk, so that pruning can commit
//!     upgrade/, format-1/      an upgrade in progress, and the old records that it left
//! ```
//!
//! # Modules
//!
//! | job | modules |
//! |---|---|
//! | stored formats | `folder`, `frame`, `keys`, `layout`, `commit`, `block` |
//! | committing | `batch`, `records`, `log`, `log_rewrite`, `database` |
//! | samples | `flush` writes them, and `bays` reads them |
//! | opening and closing | `opening`, `recovery`, `upgrade`, `format_1` |
//! | runs | `runs`, `search`, `import`, `history`, `retention` |
//! | damage | `check`, `sled_check`, `salvage` |
//! | backups | `backup_format`, `backup`, `backup_file`, `backup_reader`, `restore` |
//!
//! # Calling contract
//!
//! 1. [`Store::try_open`] locks the store, and recovers it if necessary. One process has it at a
//!    time: a coordinator for as long as it runs, or else a command, briefly.
//! 2. Any thread may read and commit, through its own clone of the [`Store`]. Every call blocks.
//! 3. To write, collect changes in a `Batch` and pass it to `Store::commit`. Once that returns
//!    `Ok`, the whole batch survives a power cut, and only then may it be acknowledged. A crash
//!    keeps all of a batch or none of it. Only one thread may write the runs that come through the
//!    lab's queue.
//! 4. A read returns exactly what was committed, or says what is damaged. A read of one record
//!    never sees half of a commit, but commits can come between the reads of several records.
//! 5. If a write or a sync fails, so does every later commit. The process should then exit, and
//!    the next opening finds out what the disk really holds.
//! 6. A process that keeps the store open calls `flush_samples` and `trim_log` regularly, to bound
//!    its memory and the log's size.
//! 7. [`Store::close`], or dropping the last clone, seals sled, which means recording the checksum
//!    of its files. If neither happens, nothing is lost, but the next opening has to replay the
//!    log.
//!
//! # Invariants
//!
//! Those marked *asserted* are checked in the code. What is read from disk is never asserted on:
//! damage is an error or a repair, never a panic.
//!
//! - A commit is synced in both copies of the log before it is applied (asserted).
//! - Within a generation, the log only grows. A rewrite adds 1 to the generation (both asserted).
//! - A log is never empty. Nor is the payload of a frame, the unit with a checksum (both asserted).
//! - A value in sled holds at most one chunk, a piece of a record of bounded size (asserted).
//! - A flush only adds to the recorded length of a bay's file (asserted), and the file is synced
//!   before that length is committed.
//! - A frame of a bay's file has a bounded number of samples, which limits how many a flipped bit
//!   can destroy (asserted).
//! - The count of buffered bytes is the total of the bays' buffers (asserted in debug builds).
//! - Every audit entry is numbered before it is committed (asserted). Those numbers only grow, as
//!   do the numbers of the pages (groups) in which a run's events are stored.
//! - A seal exists only while sled's files are closed.

mod backup;
mod backup_file;
mod backup_format;
mod backup_reader;
mod batch;
mod bays;
pub(crate) mod block;
mod check;
mod commit;
mod database;
mod error;
mod flush;
mod folder;
mod format_1;
mod frame;
pub(crate) mod history;
mod import;
mod keys;
pub(crate) mod layout;
mod log;
mod log_rewrite;
mod opening;
mod records;
mod recovery;
mod restore;
mod retention;
mod runs;
mod salvage;
mod search;
mod sled_check;
#[cfg(test)]
mod tests;
mod upgrade;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

pub use backup_file::{BackupFile, SavedBackup};
pub(crate) use batch::Batch;
pub(crate) use bays::{BayReader, SampleCursor};
pub use check::CheckReport;
pub use error::StoreError;
pub(crate) use folder::DiskSpace;
pub use import::RunImport;
pub use restore::{RestoreReport, restore};
use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::damage::Damage;
use ssdrig_proto::v1;

use self::folder::{StoreFolder, StoreLock};
use self::keys::{Table, last_number};
use self::layout::Record;
use self::records::LoggedRecords;
use crate::run_ids::RunIdCounter;

/// The version of the format in which this release writes stores and backups.
const FORMAT: u32 = 2;

/// A running coordinator rewrites the log once the log is this much larger than twice the data that
/// the store holds now.
const LOG_SLACK_BYTES: u64 = 256 << 20;

type Result<T> = std::result::Result<T, StoreError>;

/// The reason for which a process opens the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenedFor {
    /// A command, which closes the store again soon.
    Command,
    /// A coordinator, which keeps the store open for so long that sled's files may be damaged while
    /// they are in use. Those files are therefore checked more thoroughly.
    Coordinator,
    /// `ssdrig store repair`, which accepts the loss of whatever cannot be recovered.
    Repair,
}

/// A handle to an open store. Clones share the store, and dropping the last one closes it.
///
/// The [module's documentation](self) has the calling contract.
#[derive(Debug, Clone)]
pub struct Store {
    inner: Arc<StoreInner>,
}

/// The state that all clones of a [`Store`] share.
#[derive(Debug)]
struct StoreInner {
    records: LoggedRecords,
    home: PathBuf,
    run_ids: RunIdCounter,
    traces: TraceLibrary,
    opened_for: OpenedFor,
    /// This lock is held while samples are flushed, and while a run is imported, tagged, pinned,
    /// pruned or repaired. Each of those relies on the run not being deleted meanwhile.
    maintenance_lock: Mutex<()>,
    /// This lock is held from when audit entries get their numbers until they are committed.
    audit_lock: Mutex<()>,
    /// This lock is held from when the tokens are read for a change until it is committed.
    token_lock: Mutex<()>,
    /// The damage that the last check found, and that readers have found since. It is not stored.
    found_damage: Mutex<Vec<Damage>>,
    /// This field is declared last, because Rust drops fields in order, and other processes must be
    /// kept out until sled has been dropped.
    _process_lock: StoreLock,
}

impl StoreInner {
    /// Keeps every run from being pruned, imported or flushed by another thread.
    fn lock_maintenance(&self) -> Result<MutexGuard<'_, ()>> {
        self.maintenance_lock.lock().map_err(|_| StoreError::Closed)
    }
}

impl Store {
    fn records(&self) -> &LoggedRecords {
        &self.inner.records
    }

    fn folder(&self) -> &StoreFolder {
        &self.inner.records.folder
    }

    /// Returns whether the store has no records at all.
    pub fn is_empty(&self) -> bool {
        self.records().all_keys().next().is_none()
    }

    pub(crate) fn home(&self) -> &Path {
        &self.inner.home
    }

    /// Returns the home's library of I/O traces.
    pub(crate) fn library(&self) -> &TraceLibrary {
        &self.inner.traces
    }

    /// Measures the free space on the store's disk.
    pub(crate) fn disk_space(&self) -> Result<DiskSpace> {
        Ok(self.folder().disk_space()?)
    }

    /// Fails if the store's disk is too full to accept new runs.
    pub(crate) fn check_free_space(&self) -> Result<()> {
        match self.disk_space()?.shortage() {
            Some(shortage) => Err(StoreError::Full(shortage)),
            None => Ok(()),
        }
    }

    /// Makes all of `batch` durable, or none of it.
    pub(crate) fn commit(&self, mut batch: Batch) -> Result<()> {
        let audit_entries = batch.take_audit_entries();
        if audit_entries.is_empty() {
            return self.records().commit(batch.into_commit());
        }

        let _audit_guard = self.inner.audit_lock.lock().map_err(|_| StoreError::Closed)?;
        let first_number = last_number(self.keys(Table::Audit))? + 1;
        for (number, entry) in (first_number..).zip(audit_entries) {
            batch.put(&v1::AuditEntry { number, ..entry });
        }
        self.records().commit(batch.into_commit())
    }

    /// Calls `fill_batch`, which may read the tokens, and commits its batch before any other
    /// thread can change them.
    pub(crate) fn change_tokens<T, E: From<StoreError>>(
        &self,
        fill_batch: impl FnOnce(&mut Batch) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let _token_guard = self.inner.token_lock.lock().map_err(|_| StoreError::Closed)?;
        let mut batch = Batch::default();
        let result = fill_batch(&mut batch)?;
        self.commit(batch)?;
        Ok(result)
    }

    /// Rewrites the log if most of it is outdated.
    pub(crate) fn trim_log(&self) -> Result<()> {
        if self.records().log_is_worth_rewriting(LOG_SLACK_BYTES)? {
            let old_log_damage = self.records().rewrite_log()?;
            self.note_harmless_damage(old_log_damage.map(|damage| damage.describe_rewrite()))?;
        }
        Ok(())
    }

    /// Reads the record that has `key` within its table.
    pub(crate) fn find<R: Record>(&self, key: impl AsRef<[u8]>) -> Result<Option<R>> {
        self.records().get(&R::TABLE.key(key.as_ref()))
    }

    /// Reads every record of a table, in the order of their keys.
    pub(crate) fn all<R: Record>(&self) -> Result<Vec<R>> {
        self.read_each(self.keys(R::TABLE)).collect()
    }

    /// Reads up to `limit` records whose keys are `prefix` followed by a number below `before`.
    /// The highest number comes first.
    pub(crate) fn newest<R: Record>(
        &self,
        prefix: &[u8],
        before: u64,
        limit: usize,
    ) -> Result<Vec<R>> {
        let start = R::TABLE.key(prefix);
        let end = R::TABLE.key(&[prefix, &before.to_be_bytes()].concat());
        self.read_each(self.records().keys(&start, &end).rev()).take(limit).collect()
    }

    /// Reads the record of each key, and skips any that has been removed since it was listed.
    fn read_each<R: Record>(
        &self,
        keys: impl Iterator<Item = Result<Vec<u8>>>,
    ) -> impl Iterator<Item = Result<R>> {
        keys.map(|key| self.records().get(&key?)).filter_map(Result::transpose)
    }

    fn keys(&self, table: Table) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> + use<> {
        self.records().keys(&table.start(), &table.end())
    }

    /// Lists the keys that begin with `prefix`. The range ends at `prefix` followed by 16 bytes of
    /// 0xFF, so a key that continues with those bytes would be left out.
    fn keys_under(
        &self,
        prefix: &[u8],
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> + use<> {
        self.records().keys(prefix, &[prefix, &[u8::MAX; 16]].concat())
    }
}
