//! Taking backups on a schedule, and deleting the old ones.
//!
//! A backup is named `ssdrig-LAB-TIME.backup`, where LAB is a short hash that identifies the lab.
//! Old backups are deleted only after a new one has been read back, and has reported no damage.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::config::BackupSettings;
use crate::service::Lab;
use crate::store::BackupFile;

/// A failed backup is tried again after this long, or at its next scheduled time if that is sooner.
const RETRY_INTERVAL: Duration = Duration::from_secs(3600);

/// The time in a backup's name is rounded down to this.
const NAME_TIME_RESOLUTION: Duration = Duration::from_secs(1);

/// Decides when a backup is due, and takes it. Call `back_up_if_due` regularly.
pub(super) struct BackupScheduler {
    settings: BackupSettings,
    /// When the next backup is due. This is `None` until the existing backups have been listed.
    next_due: Option<SystemTime>,
}

impl BackupScheduler {
    pub fn new(settings: BackupSettings) -> Self {
        Self { settings, next_due: None }
    }

    /// Takes a backup if one is due, and records the outcome for the dashboard and the metrics.
    pub fn back_up_if_due(&mut self, lab: &Lab) -> Result<(), Error> {
        let coordinator = lab.coordinator()?;
        let now = SystemTime::now();
        let settings = &self.settings;
        let folder = BackupFolder::new(&settings.folder, &coordinator.salt);
        let scheduled_after =
            |time| settings.calendar.times_after(time).next().unwrap_or(now + RETRY_INTERVAL);

        // At start-up, a backup is due at once if there is none yet or a scheduled time was missed.
        let due = *self.next_due.get_or_insert_with(|| {
            let last_backup = folder.last_backup_time(now);
            coordinator.maintenance().last_backup = last_backup;
            last_backup.map_or(now, scheduled_after)
        });
        if now < due {
            return Ok(());
        }

        let result = back_up_and_rotate(lab, &folder, settings.keep, now);
        let mut status = coordinator.maintenance();
        let next_scheduled = scheduled_after(SystemTime::now());
        match &result {
            Ok(()) => {
                status.backup_failure = None;
                status.last_backup = Some(now);
                self.next_due = Some(next_scheduled);
            }
            Err(error) => {
                status.backup_failure = Some(error.to_string());
                self.next_due = Some(next_scheduled.min(now + RETRY_INTERVAL));
            }
        }
        result
    }
}

/// Takes a backup. If it reports no damage, deletes old ones so that `keep` remain.
fn back_up_and_rotate(
    lab: &Lab,
    folder: &BackupFolder,
    keep: usize,
    now: SystemTime,
) -> Result<(), Error> {
    fs::create_dir_all(folder.path).map_err(|error| folder.unusable(error))?;
    let path = folder.backup_path(now);
    let mut file = BackupFile::create(&path)?;
    // A backup of a damaged store still has all the intact data. The newest such backup is kept,
    // under a name that does not count in the rotation.
    file.if_damaged_save_as(folder.damaged_backup_path());
    lab.store.back_up(|chunk| file.write(chunk).map_err(io::Error::other))?;

    let saved = file.finish()?;
    if let Some(damage) = saved.damage.first() {
        let kept = saved.path.display();
        return Err(Error::Damaged(format!("{damage}; the backup is kept as {kept}")));
    }
    tracing::info!(file = %path.display(), bytes = saved.bytes, "a backup was taken");
    delete_old_backups(lab, folder, &path, keep)
}

/// Deletes all but the newest `keep` backups, of which `new_backup` is always one. If a repair or a
/// restore has given up on some data as lost, the last backup from before that loss is spared too,
/// because it is the best copy of the lost data.
fn delete_old_backups(
    lab: &Lab,
    folder: &BackupFolder,
    new_backup: &Path,
    keep: usize,
) -> Result<(), Error> {
    let mut others = folder.list().map_err(|error| folder.unusable(error))?;
    others.retain(|backup| backup.path != new_backup);
    others.sort();

    let mut spared = Vec::new();
    for loss_time in lab.store.loss_times()? {
        // Names give only whole seconds, so a backup from the same second as the loss may have been
        // taken after the loss.
        let is_before_loss =
            |backup: &&ListedBackup| backup.time + NAME_TIME_RESOLUTION <= loss_time;
        if let Some(backup) = others.iter().rfind(is_before_loss) {
            spared.push(backup);
        }
    }

    for backup in others.iter().rev().skip(keep - 1) {
        if !spared.contains(&backup) {
            fs::remove_file(&backup.path).map_err(|error| folder.unusable(error))?;
        }
    }
    Ok(())
}

/// One lab's backups, in a folder that may also have other files.
struct BackupFolder<'a> {
    path: &'a Path,
    /// The start of the name of each of this lab's backups.
    prefix: String,
}

/// An undamaged backup in a [`BackupFolder`]. These sort oldest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ListedBackup {
    time: SystemTime,
    path: PathBuf,
}

impl<'a> BackupFolder<'a> {
    /// The backups' names include a hash of `lab_salt`, the lab's random secret. A lab that has
    /// lost its state folder gets a new salt, and its new backups get different names. Rotation
    /// then ignores the old backups, which are the ones that the lab should be restored from.
    fn new(path: &'a Path, lab_salt: &[u8]) -> Self {
        let lab_id = hex::encode(&Sha256::digest(lab_salt)[..4]);
        Self { path, prefix: format!("ssdrig-{lab_id}-") }
    }

    fn backup_path(&self, time: SystemTime) -> PathBuf {
        let time = Timestamp::try_from(time).unwrap_or_default().strftime("%Y%m%dT%H%M%SZ");
        self.path.join(format!("{}{time}.backup", self.prefix))
    }

    fn damaged_backup_path(&self) -> PathBuf {
        self.path.join(format!("{}damaged.backup", self.prefix))
    }

    /// Reverses [`Self::backup_path`]. Returns `None` for any other file.
    fn time_in_name(&self, path: &Path) -> Option<SystemTime> {
        let name = path.file_name()?.to_str()?;
        let utc_time = name.strip_prefix(&self.prefix)?.strip_suffix("Z.backup")?;
        let timestamp = Timestamp::strptime("%Y%m%dT%H%M%S%z", format!("{utc_time}+0000")).ok()?;
        SystemTime::try_from(timestamp).ok()
    }

    fn list(&self) -> io::Result<Vec<ListedBackup>> {
        let mut backups = Vec::new();
        for entry in fs::read_dir(self.path)? {
            let path = entry?.path();
            if let Some(time) = self.time_in_name(&path) {
                backups.push(ListedBackup { time, path });
            }
        }
        Ok(backups)
    }

    /// Returns the time of the newest backup, ignoring any that is dated after `now`.
    fn last_backup_time(&self, now: SystemTime) -> Option<SystemTime> {
        let backups = self.list().unwrap_or_default();
        backups.iter().map(|backup| backup.time).filter(|time| *time <= now).max()
    }

    fn unusable(&self, error: io::Error) -> Error {
        Error::Internal(format!("cannot use {}: {error}", self.path.display()))
    }
}
