//! The state of an enrolled drive that must outlive a process. Each record is a small file beside
//! the drive's enrolment (the file that permits ssdrig to overwrite the drive):
//!
//! | file | meaning |
//! |---|---|
//! | `NAME.lock` | The run that holds the drive has this file locked, and writes its pid in it. |
//! | `NAME.quarantine` | The drive is quarantined, or a verifiable run holds it. The file says why. |
//! | `NAME.quarantined` | This marker keeps the quarantine if the file above is lost. For a hold it has the run's key, so that the store does not prune that run. |
//! | `NAME.health-lock` | Whoever reads the drive's health outside a run has this file locked. |
//! | `NAME.write-cache` | A run changed the write cache, and this is the setting to restore. |

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ssdrig_model::ids::{RunId, RunKey};

use super::exclusive::{LOCK_RETRY_INTERVAL, LOCK_TIMEOUT};
use super::{path_error, users};
use crate::files;
use crate::timeout::COMMAND_TIMEOUT;

const LOCK_EXTENSION: &str = "lock";
pub(super) const QUARANTINE_EXTENSION: &str = "quarantine";
const QUARANTINE_MARKER_EXTENSION: &str = "quarantined";
const WRITE_CACHE_EXTENSION: &str = "write-cache";
const HEALTH_LOCK_EXTENSION: &str = "health-lock";

/// How long an erase waits for readings of the drive's health. A reading gives up sooner, unless
/// its process has been suspended.
const HEALTH_READ_TIMEOUT: Duration = COMMAND_TIMEOUT.saturating_add(Duration::from_secs(5));

/// Access to the lock, quarantine and write-cache files of one enrolled drive.
#[derive(Debug, Clone)]
pub(crate) struct DriveRecords {
    pub(super) folder: PathBuf,
    /// The drive's enrolled name, which is the stem of each file's name.
    pub(super) name: String,
}

/// The record that keeps every run off a drive until `ssdrig release`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Quarantine {
    /// Why the drive is quarantined, worded to fit inside a longer message, such as "it failed run
    /// 7".
    pub reason: String,
    /// Whether the drive may still be erasing. Such a quarantine is written before each erase and
    /// removed after it, so that a crash in the middle of an erase leaves the drive quarantined.
    pub erasing: bool,
    /// The key of a verifiable run, if nothing is wrong with the drive and it only holds that run's
    /// data. The first release ignores this field, and so keeps off the drive all the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    holds_run: Option<String>,
}

impl Quarantine {
    pub fn new(reason: String, erasing: bool) -> Self {
        Self { reason, erasing, holds_run: None }
    }

    /// Returns the key of the verifiable run whose data the drive holds, if this is such a hold.
    pub(super) fn holder(&self) -> Option<RunKey> {
        RunKey::from_hex(self.holds_run.as_ref()?)
    }
}

/// The setting that a drive's write cache had before a run changed it.
#[derive(Debug, Serialize, Deserialize)]
struct WriteCacheRecord {
    was_on: bool,
}

impl DriveRecords {
    /// Returns the path of the drive's file with this `extension`.
    pub(super) fn path(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.name))
    }

    /// Reads a record, or returns `None` if its file does not exist.
    pub(super) fn read<T: DeserializeOwned>(&self, extension: &str) -> Result<Option<T>, String> {
        let text = match fs::read_to_string(self.path(extension)) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.to_string()),
        };
        files::check_checksum(&text)?;
        let record = toml::from_str(&text).map_err(|error| error.message().to_owned())?;
        Ok(Some(record))
    }

    /// Writes a record durably.
    pub(super) fn write(&self, extension: &str, record: &impl Serialize) -> Result<(), String> {
        let path = self.path(extension);
        let text = toml::to_string(record).expect("a record is a table");
        files::write_atomically(&path, files::with_checksum(&text).as_bytes())
            .map_err(|error| path_error(&path, error))?;
        Ok(())
    }

    /// Removes a file durably, if it exists.
    fn remove(&self, extension: &str) -> Result<(), String> {
        let path = self.path(extension);
        files::remove(&path).map_err(|error| path_error(&path, error))
    }

    /// Returns the drive's quarantine, if it has one. A record that is damaged or lost counts as a
    /// quarantine too, so that damage never frees a drive. Such a record may have been that of an
    /// erase, so it counts as one.
    pub fn quarantine(&self) -> Option<Quarantine> {
        match self.read_quarantine() {
            Ok(quarantine) => quarantine,
            Err(why) => {
                Some(Quarantine::new(format!("the record of why is damaged ({why})"), true))
            }
        }
    }

    fn read_quarantine(&self) -> Result<Option<Quarantine>, String> {
        if let Some(quarantine) = self.read(QUARANTINE_EXTENSION)? {
            return Ok(Some(quarantine));
        }
        if !self.path(QUARANTINE_MARKER_EXTENSION).exists() {
            return Ok(None);
        }
        // The record is read again, because another process may have written both the record and
        // its marker since the first read.
        match self.read(QUARANTINE_EXTENSION)? {
            Some(quarantine) => Ok(Some(quarantine)),
            None => Err("it is missing".to_owned()),
        }
    }

    /// Quarantines the drive, or ends its quarantine if given `None`. The record is on disk when
    /// this returns.
    pub fn set_quarantine(&self, quarantine: Option<Quarantine>) -> Result<(), String> {
        // A marker without its record means that the record was lost. The marker is removed first
        // and created last, so that a crash in between never looks like such a loss.
        let Some(quarantine) = quarantine else {
            self.remove(QUARANTINE_MARKER_EXTENSION)?;
            return self.remove(QUARANTINE_EXTENSION);
        };
        self.write(QUARANTINE_EXTENSION, &quarantine)?;
        let marker = self.path(QUARANTINE_MARKER_EXTENSION);
        let key = quarantine.holds_run.as_deref().unwrap_or_default();
        files::write_atomically(&marker, key.as_bytes())
            .map_err(|error| path_error(&marker, error))?;
        if quarantine.erasing {
            self.wait_for_health_reads();
        }
        Ok(())
    }

    /// Keeps every other run off the drive, which holds the data of the verifiable run that has this
    /// `id` and `key`. A real quarantine stays as it is.
    pub fn hold(&self, id: RunId, key: RunKey) -> Result<(), String> {
        if self.quarantine().is_some() {
            return Ok(());
        }
        let reason = format!("it holds the data of run {id}, for `ssdrig verify {id}` to check");
        self.set_quarantine(Some(Quarantine {
            reason,
            erasing: false,
            holds_run: Some(key.to_string()),
        }))
    }

    /// Frees the drive, if it is held by the run that has this `key`.
    pub fn end_hold(&self, key: RunKey) -> Result<(), String> {
        if self.quarantine().is_some_and(|quarantine| quarantine.holder() == Some(key)) {
            self.set_quarantine(None)?;
        }
        Ok(())
    }

    /// Keeps an erase from beginning until the returned file is closed. An erase is put on record
    /// before it waits for this lock, so a caller that then finds no such record can send the drive
    /// a command.
    pub(super) fn delay_erases(&self) -> Result<File, String> {
        let path = self.path(HEALTH_LOCK_EXTENSION);
        let failed = |error| path_error(&path, error);
        let lock =
            File::options().read(true).append(true).create(true).open(&path).map_err(failed)?;
        lock.lock_shared().map_err(failed)?;
        Ok(lock)
    }

    /// Waits for everyone who has called [`Self::delay_erases`].
    fn wait_for_health_reads(&self) {
        let Ok(lock) = File::open(self.path(HEALTH_LOCK_EXTENSION)) else { return };
        let started = Instant::now();
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
            && started.elapsed() < HEALTH_READ_TIMEOUT
        {
            std::thread::sleep(LOCK_RETRY_INTERVAL);
        }
    }

    /// Keeps every other thread and process from editing an enrolment of this home until the
    /// returned file is closed. Without that, saving a new label could bring back an enrolment that
    /// has just been withdrawn.
    pub(super) fn lock_for_edit(&self) -> Result<File, String> {
        let failed = |error| path_error(&self.folder, error);
        fs::create_dir_all(&self.folder).map_err(failed)?;
        let folder = File::open(&self.folder).map_err(failed)?;
        folder.lock().map_err(failed)?;
        Ok(folder)
    }

    /// Returns whether the write cache was on before a run changed it, or `None` if there is no
    /// change to undo.
    pub fn original_write_cache(&self) -> Result<Option<bool>, String> {
        match self.read::<WriteCacheRecord>(WRITE_CACHE_EXTENSION) {
            Ok(record) => Ok(record.map(|record| record.was_on)),
            Err(why) => Err(format!(
                "the record of its original write cache setting cannot be read ({why}); \
                 set the cache as it should be, and delete {}",
                self.path(WRITE_CACHE_EXTENSION).display()
            )),
        }
    }

    /// Records durably whether the write cache was on, before a run changes it. `None` removes the
    /// record, once the setting has been restored.
    pub fn set_original_write_cache(&self, was_on: Option<bool>) -> Result<(), String> {
        match was_on {
            Some(was_on) => self.write(WRITE_CACHE_EXTENSION, &WriteCacheRecord { was_on }),
            None => self.remove(WRITE_CACHE_EXTENSION),
        }
    }

    /// Locks the drive for this process until the returned file is closed, or says who has it.
    /// Unlike the lock on the device itself, this lock lasts while the device is closed for a hook
    /// (an external program that a plan runs).
    fn lock(&self) -> Result<File, String> {
        let path = self.path(LOCK_EXTENSION);
        let failed = |error| path_error(&path, error);

        let started = Instant::now();
        while started.elapsed() < LOCK_TIMEOUT {
            if let Some(mut lock) = files::try_lock(&path).map_err(failed)? {
                lock.set_len(0).map_err(failed)?;
                write!(lock, "{}", std::process::id()).map_err(failed)?;
                return Ok(lock);
            }
            std::thread::sleep(LOCK_RETRY_INTERVAL);
        }

        let holder = match self.holder_pid() {
            Some(pid) => users::describe_process(pid),
            None => "another run".to_owned(),
        };
        Err(format!("it is in use: {holder} has it"))
    }

    /// Locks the drive for a run, as [`lock`](Self::lock) does, and fails if it is quarantined. A
    /// quarantined drive must not even be opened: it may be hung, or still erasing. The hold of
    /// a verifiable run counts as a quarantine, unless that run is `holder`.
    pub(super) fn lock_unless_quarantined(&self, holder: Option<RunKey>) -> Result<File, String> {
        // The lock is taken before the quarantine record is read, because another run that holds
        // the lock can still change that record. That run may yet quarantine the drive, or remove
        // the temporary quarantine of its erase.
        let lock = self.lock()?;
        let Some(quarantine) = self.quarantine() else { return Ok(lock) };
        let reason = &quarantine.reason;
        match quarantine.holder() {
            Some(key) if Some(key) == holder => return Ok(lock),
            Some(_) => {
                return Err(format!(
                    "{reason}. To give that data up, run `ssdrig release {}` on its machine",
                    self.name
                ));
            }
            None => {}
        }
        Err(format!(
            "it is quarantined: {reason}. When you have dealt with that, run `ssdrig release {}` \
             on its machine",
            self.name
        ))
    }

    /// Returns the id of the process that has the drive locked, if one has.
    pub(super) fn holder_pid(&self) -> Option<u32> {
        let lock = File::open(self.path(LOCK_EXTENSION)).ok()?;
        // If the file can be locked, the pid in it is left over from a run that has ended.
        if lock.try_lock_shared().is_ok() {
            return None;
        }
        io::read_to_string(lock).ok()?.parse().ok()
    }

    /// Returns whether a process that is still running has an erase under way on the drive.
    pub(super) fn is_being_erased(&self) -> bool {
        self.has_unfinished_erase() && self.holder_pid().is_some()
    }

    /// Returns whether an erase began and was not seen to end, so that it may still be running.
    pub fn has_unfinished_erase(&self) -> bool {
        self.quarantine().is_some_and(|quarantine| quarantine.erasing)
    }

    /// Removes the quarantine and write-cache records under this name, when the name is unenrolled
    /// or passes to another drive.
    pub(super) fn clear(&self) -> Result<(), String> {
        self.set_quarantine(None)?;
        self.set_original_write_cache(None)
    }
}
