//! Opening and closing the store.
//!
//! Opening locks the folder, checks its format, [recovers](super::recovery) the records, and then
//! repairs the write-ahead log if it is damaged. Closing *seals* sled, the embedded database, by
//! recording the checksum of its files. The next opening can then trust those files, and need not
//! replay the log.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::damage::Damage;

use super::commit::AppliedState;
use super::folder::{FormatVersions, StoreFolder, StoreLock, remove_if_exists, sync_path};
use super::log::Log;
use super::records::{LoggedRecords, SledLocation};
use super::recovery::{LogCondition, Recovered, StoreAge, recover};
use super::{Batch, FORMAT, OpenedFor, Result, Store, StoreError, StoreInner, restore, upgrade};
use crate::run_ids::RunIdCounter;

/// Closing rewrites the log if the log is this much larger than twice the data that the store holds
/// now.
const LOG_SLACK_AT_CLOSING_BYTES: u64 = 64 << 10;

impl Store {
    /// Opens the store of `home`, and creates, upgrades or recovers it if necessary. Returns `None`
    /// if another process has it open.
    pub fn try_open(home: &Path, opened_for: OpenedFor) -> Result<Option<Self>> {
        let folder = StoreFolder::in_home(home);
        let Some(lock) = folder.try_lock()? else { return Ok(None) };
        let age = check_and_upgrade_format(&folder, opened_for)?;
        folder.delete_drafts()?;
        restore::delete_abandoned_drafts(home)?;

        let store = Self::open_locked(home, folder, lock, opened_for, age)?;
        if age == StoreAge::New {
            // The file `format` is written only now that a log exists. In the other order, a crash
            // could leave a store with a format but no log, which would look as if it had lost
            // every commit.
            store.folder().write_format()?;
            sync_path(home)?;
        }

        // A local run (one made without a coordinator) takes its number from the counter's file
        // alone, and that file may have been lost. So the counter is raised past every number in
        // the store. A failure is ignored, because a run whose number is in use gets another when
        // it is imported.
        let highest_id = store.highest_stored_run_id()?.max(store.highest_retired_run_id()?);
        let _ = store.inner.run_ids.raise_to(highest_id);
        Ok(Some(store))
    }

    fn open_locked(
        home: &Path,
        folder: StoreFolder,
        lock: StoreLock,
        opened_for: OpenedFor,
        age: StoreAge,
    ) -> Result<Self> {
        let is_disk_full = folder.disk_space()?.is_full();
        let sled_location =
            if is_disk_full { SledLocation::InMemory } else { SledLocation::OnDisk };
        let (recovered, old_generations) = recover(&folder, opened_for, age, sled_location)?;
        let Recovered { state, log, log_condition, mut harmless_damage } = recovered;
        if !is_disk_full {
            // sled's files are open now, so no seal describes them any more.
            remove_if_exists(&folder.seal())?;
            folder.ensure_reserve()?;
        }

        let records = LoggedRecords::new(folder, log, state, sled_location);
        let store = Self { inner: Arc::new(StoreInner::new(home, records, opened_for, lock)) };
        match log_condition {
            LogCondition::HasGaps { affected_runs } => {
                if let Err(error) = store.salvage(affected_runs) {
                    // This keeps the half-repaired store from being sealed when it is dropped.
                    store.records().mark_failed(&error);
                    return Err(error);
                }
            }
            LogCondition::NeedsRewrite if !is_disk_full => {
                if let Some(damage) = store.records().rewrite_log()? {
                    harmless_damage.push(damage.describe_rewrite());
                }
            }
            LogCondition::NeedsRewrite | LogCondition::Intact => {}
        }

        for generation in old_generations {
            if let Some(damage) = Log::retire(store.folder(), generation, None)? {
                harmless_damage.push(damage.describe_rewrite());
            }
        }
        store.note_harmless_damage(harmless_damage)?;
        Ok(store)
    }

    /// Records and logs damage that has been repaired without any loss. The user should still hear
    /// of it, because the disk may be failing.
    pub(super) fn note_harmless_damage(
        &self,
        descriptions: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        let mut batch = Batch::default();
        for description in descriptions {
            let what = format!("{description}; nothing is lost");
            tracing::warn!(damage = what, "the store was damaged");
            batch.note_damage(&Damage::new(None, what));
        }
        self.commit(batch)
    }

    /// Flushes the buffered samples and seals sled, so that the next opening need not replay the
    /// log. No clone of the store may be used afterwards.
    pub fn close(&self) {
        if let Err(error) = self.inner.close() {
            tracing::debug!(
                %error,
                "the store is not sealed, and sled will be rebuilt from the log"
            );
        }
    }
}

impl StoreInner {
    fn new(home: &Path, records: LoggedRecords, opened_for: OpenedFor, lock: StoreLock) -> Self {
        Self {
            records,
            home: home.to_owned(),
            run_ids: RunIdCounter::in_home(home),
            traces: TraceLibrary::in_home(home),
            opened_for,
            maintenance_lock: Mutex::default(),
            audit_lock: Mutex::default(),
            token_lock: Mutex::default(),
            found_damage: Mutex::default(),
            _process_lock: lock,
        }
    }

    fn close(&self) -> Result<()> {
        let records = &self.records;
        if records.sled_location()? == SledLocation::InMemory {
            return Ok(());
        }

        self.flush_bays(0)?;
        // A damaged log is left as it is, so that the next check finds and reports it.
        if records.log_is_worth_rewriting(LOG_SLACK_AT_CLOSING_BYTES)?
            && records.check_log()?.is_none()
        {
            records.rewrite_log()?;
        }

        let writer = records.lock_writer()?;
        let state = records.lock_state()?.take();
        let AppliedState { database, buffers, .. } = state.ok_or(StoreError::Closed)?;
        // Samples that were committed after the flush are only in the log. A seal would make the
        // next opening skip the log and lose them, so no seal is written.
        if !buffers.is_empty() {
            return Ok(());
        }
        database.close_and_seal(&records.folder, &writer.log, self.opened_for)
    }
}

impl Drop for StoreInner {
    fn drop(&mut self) {
        // A failure loses nothing: without a seal, the next opening rebuilds sled from the log.
        let _ = self.close();
    }
}

/// Brings the store to this release's format, or refuses it if its format is newer.
fn check_and_upgrade_format(folder: &StoreFolder, opened_for: OpenedFor) -> Result<StoreAge> {
    let FormatVersions { main, copy } = folder.read_format();
    match main.or(copy) {
        Some(format) if format > FORMAT => {
            // If `format.copy` has the current version, the file `format` may just have a flipped
            // bit. Only a repair may assume so, and overwrite it.
            let may_be_damage = copy == Some(FORMAT);
            if !may_be_damage || opened_for != OpenedFor::Repair {
                return Err(StoreError::Format { format, may_be_damage });
            }
        }
        Some(FORMAT) => {}
        _ if upgrade::is_needed(folder, main) => upgrade::build_new_store(folder)?,
        None if !folder.seal().exists() => return Ok(StoreAge::New),
        // Only damage to the format files is left as an explanation, so the store counts as having
        // the current format.
        _ => {}
    }

    let versions = folder.read_format();
    if versions.main != Some(FORMAT) || versions.copy != Some(FORMAT) {
        match folder.write_format() {
            // Reading must work on a full disk. The next opening tries again.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
            result => result?,
        }
    }
    upgrade::clear_away_old_store(folder)?;
    Ok(StoreAge::Existing)
}
