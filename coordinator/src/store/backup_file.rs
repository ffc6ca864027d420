//! Saving a backup to a file, without ever replacing a good backup with a worse one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use prost::Message;
use ssdrig_model::damage::Damage;

use super::backup_format::{BACKUP_SEED, BackupSegment, FirstLine};
use super::folder::{parent_folder, sync_path, try_lock};
use super::frame::{FrameReader, frame_bytes};
use super::{FORMAT, Result, StoreError, format_1};

/// A backup is first written to a draft, which is a temporary file. The draft's name is fixed, so
/// that the next backup reuses a draft that a crash has left.
const DRAFT_NAME: &str = ".ssdrig-backup.draft";

/// An existing backup is not replaced if it is over this many times as large as the new backup, in
/// bytes or in runs.
const MAX_SHRINK_FACTOR: u64 = 2;

/// The limit on size is higher for a backup of format 1, which the first release wrote, and which
/// takes several times the space for the same samples.
const MAX_SHRINK_FACTOR_FROM_FORMAT_1: u64 = 16;

/// A backup file that is being written.
///
/// Call [`create`](Self::create), then [`write`](Self::write) with the backup's bytes in order, and
/// then [`finish`](Self::finish). The bytes go to a draft in the same folder, which gets its real
/// name only once it has been synced and read back. Dropping an unfinished backup deletes it.
#[derive(Debug)]
pub struct BackupFile {
    path: PathBuf,
    path_if_damaged: Option<PathBuf>,
    draft_path: PathBuf,
    /// The open draft, which is locked against other backups in the same folder.
    draft: File,
}

/// A backup that has been saved and read back.
#[derive(Debug)]
pub struct SavedBackup {
    /// Where the backup is. If it has `damage`, this may differ from the path that was asked for,
    /// because such a backup never replaces the one that is there.
    pub path: PathBuf,
    pub bytes: u64,
    /// The unrepaired damage that the store had when the backup was taken.
    pub damage: Vec<Damage>,
}

impl BackupFile {
    /// Starts a backup that will be saved at `path`. Fails if something other than a backup is
    /// there. Waits if another backup is being written in the same folder.
    pub fn create(path: &Path) -> Result<Self> {
        refuse_unless_backup_or_absent(path)?;
        let draft_path = path.with_file_name(DRAFT_NAME);
        let draft = open_and_lock_draft(&draft_path).map_err(|error| cannot_write(path, error))?;
        Ok(Self { path: path.to_owned(), path_if_damaged: None, draft_path, draft })
    }

    /// Sets the `path` at which `finish` saves a backup that reports any damage. Any file at that
    /// path is replaced. Renaming the backup after `finish` would not do, because a crash before
    /// the rename would leave it with the name of an undamaged backup.
    pub fn if_damaged_save_as(&mut self, path: PathBuf) {
        self.path_if_damaged = Some(path);
    }

    pub fn write(&mut self, chunk: &[u8]) -> Result<()> {
        self.draft.write_all(chunk).map_err(|error| cannot_write(&self.path, error))
    }

    /// Verifies the backup, and durably gives it its name.
    pub fn finish(self) -> Result<SavedBackup> {
        let write_error = |error| cannot_write(&self.path, error);
        // The fsync comes first so that the read-back tests the disk, and so that a power cut after
        // the rename cannot leave a partial file in place of the old backup.
        self.draft.sync_all().map_err(write_error)?;
        let bytes = self.draft.metadata()?.len();
        let damage = self.read_back()?;

        let path = if damage.is_empty() {
            self.refuse_to_replace_much_larger(bytes)?;
            self.path.clone()
        } else {
            self.path_for_damaged()?
        };
        fs::rename(&self.draft_path, &path).map_err(write_error)?;
        // The new name must be durable before the caller deletes any older backup.
        sync_path(parent_folder(&std::path::absolute(&path)?)).map_err(write_error)?;
        Ok(SavedBackup { path, bytes, damage })
    }

    /// Chooses where a backup that reports damage goes, so that the last good one is not replaced.
    fn path_for_damaged(&self) -> Result<PathBuf> {
        if let Some(path) = &self.path_if_damaged {
            return Ok(path.clone());
        }
        let mut path = self.path.clone();
        if is_backup(&path) {
            path.as_mut_os_string().push(".damaged");
            refuse_unless_backup_or_absent(&path)?;
        }
        Ok(path)
    }

    /// Fails if the existing backup is much larger than the new one. A lab may lose its data while
    /// its scheduled backup job goes on. Without this check, the job would replace the last good
    /// backup with a nearly empty one.
    fn refuse_to_replace_much_larger(&self, new_bytes: u64) -> Result<()> {
        let Ok(Some(old)) = FirstLine::read(&self.path) else { return Ok(()) };
        let max_factor =
            if old.format < FORMAT { MAX_SHRINK_FACTOR_FROM_FORMAT_1 } else { MAX_SHRINK_FACTOR };
        if self.path.metadata()?.len() > max_factor * new_bytes || self.old_has_many_more_runs() {
            return Err(StoreError::Protected(format!(
                "{} is kept, because it has over twice the size or the runs of the new backup. \
                 If this home has lost its runs, restore that file. Otherwise, choose another name",
                self.path.display()
            )));
        }
        Ok(())
    }

    fn old_has_many_more_runs(&self) -> bool {
        match (count_runs(&self.path), count_runs(&self.draft_path)) {
            (Some(old_runs), Some(new_runs)) => old_runs > MAX_SHRINK_FACTOR * new_runs,
            _ => false,
        }
    }

    /// Verifies every frame of the draft from the disk, and returns the damage in its trailer.
    fn read_back(&self) -> Result<Vec<Damage>> {
        let frames = FrameReader::open(&self.draft_path, BACKUP_SEED)?;
        frames.evict_from_page_cache();
        let mismatch = || {
            let cause = io::Error::other("the data read back differs from the data written");
            cannot_write(&self.path, cause)
        };

        let first_line = FirstLine::read(&self.draft_path)?.ok_or_else(mismatch)?;
        // A coordinator of the first release sends format 1, which has no list of damage.
        if first_line.format == 1 {
            format_1::read_backup(&self.draft_path, |_| Ok(()))?;
            return Ok(Vec::new());
        }

        let mut offset = first_line.bytes;
        loop {
            let payload = frames.read(offset).ok_or_else(mismatch)?;
            offset += frame_bytes(&payload);
            if let Some(trailer) = BackupSegment::decode(&payload[..])?.trailer {
                return Ok(trailer.damage.into_iter().map(Into::into).collect());
            }
        }
    }
}

impl Drop for BackupFile {
    fn drop(&mut self) {
        // After `finish` has renamed the draft, a file of that name is another backup's draft, and
        // must not be deleted.
        if is_same_file(&self.draft, &self.draft_path) {
            let _ = fs::remove_file(&self.draft_path);
        }
    }
}

/// Opens, locks and empties the draft. The file is private, because a backup has the lab's TLS key.
fn open_and_lock_draft(draft_path: &Path) -> io::Result<File> {
    let no_follow = rustix::fs::OFlags::NOFOLLOW.bits() as i32;
    let mut options = File::options();
    options.append(true).create(true).mode(0o600).custom_flags(no_follow);
    loop {
        let draft = options.open(draft_path)?;
        // Another backup may have renamed this file between the open and the lock.
        if try_lock(&draft)? && is_same_file(&draft, draft_path) {
            draft.set_len(0)?;
            return Ok(draft);
        }
        // Another backup is being saved in this folder. Wait for it, and then open a new draft.
        draft.lock()?;
    }
}

/// Returns whether `path` still names the open `file`.
fn is_same_file(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.metadata()) {
        (Ok(open), Ok(named)) => open.ino() == named.ino(),
        _ => false,
    }
}

fn is_backup(path: &Path) -> bool {
    matches!(FirstLine::read(path), Ok(Some(_)))
}

/// Returns the number of runs in the index of the backup at `path`. Returns `None` if the backup
/// has another format, or is damaged at its start.
fn count_runs(path: &Path) -> Option<u64> {
    let Ok(Some(first_line)) = FirstLine::read(path) else { return None };
    let payload = FrameReader::open(path, BACKUP_SEED).ok()?.read(first_line.bytes)?;
    let index = BackupSegment::decode(&payload[..]).ok()?.index?;
    Some(index.runs.len() as u64)
}

fn refuse_unless_backup_or_absent(path: &Path) -> Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    if metadata.is_file() && is_backup(path) {
        return Ok(());
    }
    Err(StoreError::Protected(format!("{} exists, and is not a backup", path.display())))
}

fn cannot_write(path: &Path, error: io::Error) -> StoreError {
    StoreError::Unwritable(format!("cannot write {}: {error}", path.display()))
}
