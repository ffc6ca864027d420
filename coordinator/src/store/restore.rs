//! Restoring a home (ssdrig's state folder) from a backup.
//!
//! The backup is first restored into a *draft*, which is a temporary home inside the real one, and
//! is checked there. Only then are its files and its store moved into place. So a restore that
//! fails or is killed never leaves a half-filled store in the home.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_model::text::Complaint;
use ssdrig_proto::{time_from_unix_ns, unix_ns, v1};

use super::backup_format::{BACKUP_SEED, FirstLine, first_frame_offset};
use super::backup_reader::{BackupReader, FirstLineCondition};
use super::folder::{StoreFolder, file_name, parent_folder, remove_if_exists, sync_path, try_lock};
use super::frame::FrameReader;
use super::keys::Table;
use super::layout::{RestoreRecord, StoredToken};
use super::{Batch, FORMAT, OpenedFor, Result, Store, StoreError, format_1};
use crate::campaign::StoredCampaign;
use crate::run_ids::RunIdCounter;

/// A restore skips at least this many run numbers. People still know the runs that came after the
/// backup by their numbers, so new runs must not reuse those.
const MIN_SKIPPED_RUN_IDS: u64 = 1000;

/// A draft's folder is named with this prefix, followed by some random characters.
const DRAFT_PREFIX: &str = "restoring";
const DRAFT_RANDOM_CHARS: usize = 6;

/// The audit entry for the restore of a damaged backup. This text is part of the stored format,
/// because a later restore looks for the text to recognise a store that may be replaced.
const RESTORED_DAMAGED_BACKUP: &str = "restored a damaged backup";

/// What a restore found in a backup. Unfinished runs, active campaigns and unexpired tokens are
/// listed because a restore puts them into effect again, even if they were ended, paused or revoked
/// after the backup was taken.
#[derive(Debug, Default)]
pub struct RestoreReport {
    /// The number of runs that were restored.
    pub runs: u64,
    /// When the backup was taken. The first release did not record this.
    pub taken: Option<SystemTime>,
    /// The runs that had not ended, and will go on.
    pub open_runs: Vec<RunId>,
    /// The names of the campaigns that are not paused.
    pub active_campaigns: Vec<String>,
    /// The names of the tokens that have not expired.
    pub tokens: Vec<String>,
    /// The paths of the restored files, relative to the home.
    pub files: Vec<String>,
    pub damage: Vec<Damage>,
}

/// Deletes the draft of any restore in `home` that was killed. A running restore holds a lock on
/// its draft, which is therefore left alone.
pub(super) fn delete_abandoned_drafts(home: &Path) -> io::Result<()> {
    for entry in fs::read_dir(home)? {
        let path = entry?.path();
        let name = file_name(&path);
        let is_draft = name.starts_with(DRAFT_PREFIX)
            && name.len() == DRAFT_PREFIX.len() + DRAFT_RANDOM_CHARS
            && path.is_dir();
        if is_draft && is_unlocked(&path) {
            remove_if_exists(&path)?;
        }
    }
    Ok(())
}

fn is_unlocked(path: &Path) -> bool {
    let Ok(file) = File::open(path) else { return false };
    try_lock(&file).unwrap_or(false)
}

/// Builds a store from `backup`, and reads all of it back.
///
/// If `keep` is set, that store becomes the store of `home`, which must not have any data of its
/// own yet. If `keep` is not set, the backup is only checked, and the new store is deleted.
pub fn restore(backup: &Path, home: &Path, keep: bool) -> Result<RestoreReport> {
    delete_abandoned_drafts(home)?;
    // The home's store stays open, and so locked, until the new one has replaced it.
    let old_store = if keep { Some(open_store_to_replace(home)?) } else { None };

    let draft = tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .rand_bytes(DRAFT_RANDOM_CHARS)
        .tempdir_in(home)?;
    let draft_lock = File::open(draft.path())?;
    draft_lock.lock()?;

    let new_store = open_store(draft.path())?;
    let mut report = new_store.fill_from_backup(backup)?;
    let last_skipped_id = new_store.skip_run_ids()?;
    drop(new_store);
    let Some(old_store) = old_store else { return Ok(report) };

    // The samples and the home's files were written without syncs. They must be durable before any
    // rename makes them part of the home.
    rustix::fs::syncfs(&draft_lock).map_err(io::Error::from)?;

    // The store is moved last, so that a restore which is killed before then can be run again.
    for name in &mut report.files {
        *name = move_file_into_home(draft.path(), home, name)?;
    }
    RunIdCounter::in_home(home).raise_to(last_skipped_id)?;
    replace_store(&old_store, draft.path())?;
    Ok(report)
}

fn open_store(home: &Path) -> Result<Store> {
    let Some(store) = Store::try_open(home, OpenedFor::Command)? else {
        let help = "stop its coordinator, or restore into another SSDRIG_HOME";
        return Err(Complaint::new("this home's store is in use").help(help).into());
    };
    Ok(store)
}

/// Opens the store of `home`, and fails if replacing it would lose anything.
fn open_store_to_replace(home: &Path) -> Result<Store> {
    let help = "move its folder `store` away, or restore into another SSDRIG_HOME";
    let store = match open_store(home) {
        Ok(store) => store,
        Err(StoreError::Damaged(_)) => {
            return Err(Complaint::new("this home has a damaged store").help(help).into());
        }
        Err(StoreError::InvalidRequest(complaint)) if complaint.help.is_none() => {
            return Err(complaint.help(help).into());
        }
        Err(error) => return Err(error),
    };

    if !store.is_empty() && !store.is_unchanged_since_damaged_restore()? {
        return Err(Complaint::new("this home has a store already").help(help).into());
    }
    Ok(store)
}

/// Closes `old_store`, and moves the store of `draft_home` into its place.
fn replace_store(old_store: &Store, draft_home: &Path) -> Result<()> {
    let new_folder = StoreFolder::in_home(draft_home);
    let was_empty = old_store.is_empty();
    old_store.close();

    // An empty store is deleted along with the draft. One that came from a damaged backup is kept
    // in the new store's `damaged` folder.
    let old_store_destination = if was_empty {
        draft_home.join("empty")
    } else {
        new_folder.unused_damaged_path(Path::new("store"))?
    };
    fs::rename(old_store.folder().path(), old_store_destination)?;
    fs::rename(new_folder.path(), old_store.folder().path())?;
    Ok(sync_path(old_store.home())?)
}

/// Moves the file `name` from the draft to the home, and returns the name that it has there.
///
/// If the home has a different file of that name, the restored one gets the suffix `.restored`. A
/// trace is always replaced, because its name is the hash of its contents.
fn move_file_into_home(draft_home: &Path, home: &Path, name: &str) -> io::Result<String> {
    let source = draft_home.join(name);
    let is_trace = name.starts_with("traces/");
    let mut final_name = name.to_owned();
    if !is_trace && contents_differ(&home.join(name), &source) {
        final_name += ".restored";
    }

    let destination = home.join(&final_name);
    fs::create_dir_all(parent_folder(&destination))?;
    fs::rename(source, &destination)?;
    sync_path(parent_folder(&destination))?;
    Ok(final_name)
}

/// Returns whether both files can be read, and have different contents.
fn contents_differ(first: &Path, second: &Path) -> bool {
    let Ok(first_contents) = fs::read(first) else { return false };
    let Ok(second_contents) = fs::read(second) else { return false };
    first_contents != second_contents
}

impl Store {
    /// Returns whether the store was restored from a damaged backup, and has had no audited change
    /// or finished run since. A better backup may replace such a store.
    fn is_unchanged_since_damaged_restore(&self) -> Result<bool> {
        let last_audit_entry = self.newest::<v1::AuditEntry>(&[], u64::MAX, 1)?.pop();
        let Some(last_restore) = self.all::<RestoreRecord>()?.pop() else { return Ok(false) };
        if last_audit_entry.is_none_or(|entry| entry.what != RESTORED_DAMAGED_BACKUP) {
            return Ok(false);
        }
        Ok(self.count_ended_since(time_from_unix_ns(last_restore.unix_ns))? == 0)
    }

    /// Restores `backup` into this empty store and its home, checks the result, and records the
    /// restore.
    fn fill_from_backup(&self, backup: &Path) -> Result<RestoreReport> {
        let mut report = self.read_backup(&self.make_seekable(backup)?)?;

        let check = self.check(|| {})?;
        // The draft's path would mean nothing to the user, so it is cut from the messages.
        let draft_path = format!("{}/", self.home().display());
        for damage in check.damage {
            report.damage.push(Damage {
                description: damage.description.replace(&draft_path, ""),
                ..damage
            });
        }
        report.runs = check.runs;
        report.open_runs = self.open_runs()?.iter().map(|open| open.run.header.id).collect();
        report.active_campaigns = self.active_campaign_names()?;
        report.tokens = self.unexpired_token_names()?;

        let now = SystemTime::now();
        let action =
            if report.damage.is_empty() { "restored a backup" } else { RESTORED_DAMAGED_BACKUP };
        let mut batch = Batch::default();
        batch.put(&RestoreRecord {
            unix_ns: unix_ns(now),
            last_run: self.highest_stored_run_id()?.0,
        });
        batch.audit("local", action.to_owned(), now);
        self.commit(batch)?;
        Ok(report)
    }

    /// Returns `backup` if it is a regular file. Anything else, such as a pipe, is copied to a
    /// file, and the copy's path is returned. Skipping over damage takes seeks, which a pipe does
    /// not allow.
    fn make_seekable(&self, backup: &Path) -> io::Result<PathBuf> {
        if backup.is_file() {
            return Ok(backup.to_owned());
        }
        let copy = self.home().join("backup");
        io::copy(&mut File::open(backup)?, &mut File::create(&copy)?)?;
        Ok(copy)
    }

    /// Finds out which format `backup` has, and reads it into this store.
    fn read_backup(&self, backup: &Path) -> Result<RestoreReport> {
        // A frame is intact only in its own format. So if the first frame reads as the current
        // format, a first line that names another one is merely damaged.
        let has_current_frames =
            FrameReader::open(backup, BACKUP_SEED)?.read(first_frame_offset()).is_some();
        let named_format = FirstLine::read(backup)?.map(|line| line.format);

        match named_format {
            Some(FORMAT) => BackupReader::new(self).read(backup, FirstLineCondition::Intact),
            Some(1) if !has_current_frames => {
                format_1::restore(backup, self)?;
                Ok(RestoreReport::default())
            }
            Some(format) if format > FORMAT && !has_current_frames => {
                let cause = format!(
                    "the backup has format {format}, but this ssdrig reads only up to \
                     format {FORMAT}"
                );
                Err(Complaint::new(cause).help("upgrade ssdrig, unless the file is damaged").into())
            }
            _ => BackupReader::new(self).read(backup, FirstLineCondition::Damaged),
        }
    }

    fn active_campaign_names(&self) -> Result<Vec<String>> {
        let active = self.all::<StoredCampaign>()?.into_iter().filter(|campaign| !campaign.paused);
        Ok(active.map(|campaign| campaign.name).collect())
    }

    /// Returns the names of the tokens that have not expired, sorted and without duplicates.
    fn unexpired_token_names(&self) -> Result<Vec<String>> {
        let unexpired = self.all::<StoredToken>()?.into_iter().filter(StoredToken::is_unexpired);
        let names: BTreeSet<_> = unexpired.map(|token| token.info.name).collect();
        Ok(names.into_iter().collect())
    }

    /// Skips at least [`MIN_SKIPPED_RUN_IDS`] run numbers, up to a multiple of that constant.
    /// Returns the last number that was skipped.
    fn skip_run_ids(&self) -> Result<RunId> {
        let highest = self.highest_stored_run_id()?.max(self.highest_retired_run_id()?);
        let last_skipped = (highest.0 + MIN_SKIPPED_RUN_IDS).next_multiple_of(MIN_SKIPPED_RUN_IDS);
        let mut batch = Batch::default();
        batch.set(Table::HighestRetiredRunId.start(), &last_skipped);
        self.commit(batch)?;
        Ok(RunId(last_skipped))
    }
}
