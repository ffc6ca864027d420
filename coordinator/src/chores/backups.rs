//! Scheduled backups. Older ones are deleted only once a newer one has been read back, and names no damage.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::config::BackupSettings;
use crate::service::Lab;
use crate::store::BackupFile;

const TIME_IN_NAME: &str = "%Y%m%dT%H%M%S%z";

/// A backup that has failed is tried again after this, if its next time has not come before.
const RETRY_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) struct Backups {
    settings: BackupSettings,
    /// `None` until the folder has been looked at.
    due: Option<SystemTime>,
}

impl Backups {
    pub fn new(settings: BackupSettings) -> Self {
        Self { settings, due: None }
    }

    pub fn take_if_due(&mut self, lab: &Lab) -> Result<(), Error> {
        let (live, now) = (lab.live()?, SystemTime::now());
        let next_after =
            |time| self.settings.calendar.after(time).next().unwrap_or(now + RETRY_INTERVAL);
        // A lab that has lost its home is another lab, and must never rotate the first one's backups away.
        let prefix = format!("ssdrig-{}-", hex::encode(&Sha256::digest(&live.salt)[..4]));
        let due = *self.due.get_or_insert_with(|| {
            let taken =
                list(&self.settings, &prefix).unwrap_or_default().into_iter().map(|(time, _)| time);
            let last = taken.filter(|time| *time <= now).max();
            live.upkeep().last_backup = last;
            last.map_or(now, next_after)
        });
        if now < due {
            return Ok(());
        }
        let result = take(lab, &self.settings, &prefix, now);
        let (mut upkeep, next) = (live.upkeep(), next_after(SystemTime::now()));
        upkeep.backup_failure = result.as_ref().err().map(Error::to_string);
        if result.is_ok() {
            (upkeep.last_backup, self.due) = (Some(now), Some(next));
        } else {
            self.due = Some(next.min(now + RETRY_INTERVAL));
        }
        result
    }
}

fn take(lab: &Lab, settings: &BackupSettings, prefix: &str, now: SystemTime) -> Result<(), Error> {
    let folder = &settings.folder;
    let cannot =
        |error: io::Error| Error::Internal(format!("cannot use {}: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(cannot)?;
    let time = Timestamp::try_from(now).unwrap_or_default().strftime("%Y%m%dT%H%M%SZ");
    let path = folder.join(format!("{prefix}{time}.backup"));
    let mut file = BackupFile::create(&path)?;
    // A damaged backup has all that is sound, so the newest one is kept, but outside the rotation.
    file.if_damaged_save_as(folder.join(format!("{prefix}damaged.backup")));
    lab.store.back_up(|chunk| file.write(chunk).map_err(io::Error::other))?;
    let saved = file.finish()?;
    if let Some(damage) = saved.damage.first() {
        let kept = saved.path.display();
        return Err(Error::Damaged(format!("{damage}; the backup is kept as {kept}")));
    }
    tracing::info!(file = %path.display(), bytes = saved.bytes, "a backup was taken");
    let mut others = list(settings, prefix).map_err(cannot)?;
    others.retain(|(_, other)| *other != path);
    others.sort();
    // The last backup before a repair that accepted a loss is the best copy of what was lost.
    // A name has only whole seconds, so one from the repair's own second may have come after it.
    let second = Duration::from_secs(1);
    let last_before = |loss: &SystemTime| others.iter().rfind(|(time, _)| *time + second <= *loss);
    let spared = Vec::from_iter(lab.store.losses()?.iter().filter_map(last_before));
    for old in others.iter().rev().skip(settings.keep - 1).filter(|old| !spared.contains(old)) {
        fs::remove_file(&old.1).map_err(cannot)?;
    }
    Ok(())
}

/// This lab's sound backups in the folder, each with its time.
fn list(settings: &BackupSettings, prefix: &str) -> io::Result<Vec<(SystemTime, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(&settings.folder)? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if let Some(time) = name.strip_prefix(prefix).and_then(|it| it.strip_suffix("Z.backup"))
            && let Ok(time) = Timestamp::strptime(TIME_IN_NAME, format!("{time}+0000"))
            && let Ok(time) = SystemTime::try_from(time)
        {
            found.push((time, path));
        }
    }
    Ok(found)
}
