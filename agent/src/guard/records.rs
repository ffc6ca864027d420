//! What must be remembered of an enrolled drive beyond the life of a process: a file for each
//! thing, beside its enrolment.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::target::LOCK_PATIENCE;
use super::users;
use crate::files;

const QUARANTINE: &str = "quarantine";
/// An empty file that is there whenever the quarantine's is, so that losing one does not free the drive.
const QUARANTINE_MARKER: &str = "quarantined";
const WRITE_CACHE: &str = "write-cache";
const LOCK: &str = "lock";

#[derive(Debug, Clone)]
pub(crate) struct Records {
    pub(super) folder: PathBuf,
    pub(super) name: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Quarantine {
    /// As a clause.
    pub reason: String,
    /// It is written before an erase begins, so that it outlives a crash in the middle of one.
    pub erasing: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct WriteCache {
    was_on: bool,
}

impl Records {
    pub(super) fn path(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.name))
    }

    fn read<T: DeserializeOwned>(&self, extension: &str) -> Option<Result<T, String>> {
        match fs::read_to_string(self.path(extension)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => Some(Err(error.to_string())),
            Ok(text) => Some(match files::check_checksum(&text) {
                Ok(()) => toml::from_str(&text).map_err(|error| error.message().to_owned()),
                Err(why) => Err(why.to_owned()),
            }),
        }
    }

    /// With no `record`, it removes the file.
    fn write(&self, extension: &str, record: Option<impl Serialize>) -> Result<(), String> {
        let path = self.path(extension);
        let written = match record.map(|it| toml::to_string(&it).expect("a record is a table")) {
            Some(text) => {
                files::write_whole(&path, files::with_checksum(&text).as_bytes()).map(drop)
            }
            None => files::remove(&path),
        };
        written.map_err(|error| format!("{}: {error}", path.display()))
    }

    pub fn quarantine(&self) -> Option<Quarantine> {
        let damaged = |why| Quarantine {
            reason: format!("the record of why is damaged ({why})"),
            erasing: false,
        };
        let is_marked = || self.path(QUARANTINE_MARKER).exists();
        let read = self.read(QUARANTINE).or_else(|| {
            // It may have been written since, and its marker with it.
            is_marked().then(|| self.read(QUARANTINE).unwrap_or(Err("it is missing".to_owned())))
        });
        read.map(|read| read.unwrap_or_else(damaged))
    }

    pub fn set_quarantine(&self, quarantine: Option<Quarantine>) -> Result<(), String> {
        let marker = self.path(QUARANTINE_MARKER);
        let failed = |error: io::Error| format!("{}: {error}", marker.display());
        if quarantine.is_none() {
            files::remove(&marker).map_err(failed)?;
            return self.write(QUARANTINE, quarantine);
        }
        self.write(QUARANTINE, quarantine)?;
        File::create(&marker).map(drop).map_err(failed)
    }

    /// How the write cache was before a run changed it, if no run has put it back.
    pub fn write_cache_as_found(&self) -> Result<Option<bool>, String> {
        let damaged = |why| {
            format!(
                "the record of how its write cache was found cannot be read ({why}); \
                 set the cache as it should be, and delete {}",
                self.path(WRITE_CACHE).display()
            )
        };
        let record: Option<WriteCache> = self.read(WRITE_CACHE).transpose().map_err(damaged)?;
        Ok(record.map(|it| it.was_on))
    }

    pub fn set_write_cache_as_found(&self, was_on: Option<bool>) -> Result<(), String> {
        self.write(WRITE_CACHE, was_on.map(|was_on| WriteCache { was_on }))
    }

    /// Makes this process the drive's holder, even while a hook has the device. Or says who is.
    pub(super) fn hold(&self) -> Result<File, String> {
        let (path, began) = (self.path(LOCK), Instant::now());
        let failed = |error: io::Error| format!("{}: {error}", path.display());
        while began.elapsed() < LOCK_PATIENCE {
            if let Some(mut lock) = files::try_lock(&path).map_err(failed)? {
                return lock
                    .set_len(0)
                    .and_then(|()| write!(lock, "{}", std::process::id()))
                    .map(|()| lock)
                    .map_err(failed);
            }
            std::thread::sleep(LOCK_PATIENCE / 20);
        }
        Err(format!(
            "it is in use: {} has it",
            self.holder().map_or("another run".to_owned(), users::describe)
        ))
    }

    /// The process that holds it.
    pub(super) fn holder(&self) -> Option<u32> {
        let lock = File::open(self.path(LOCK)).ok()?;
        lock.try_lock_shared().err()?;
        io::read_to_string(lock).ok()?.parse().ok()
    }

    pub(super) fn is_being_erased(&self) -> bool {
        self.has_unfinished_erase() && self.holder().is_some()
    }

    /// Whether an erase was begun and not seen to end, so that it may still be going on.
    pub fn has_unfinished_erase(&self) -> bool {
        self.quarantine().is_some_and(|quarantine| quarantine.erasing)
    }

    /// Drops all that was recorded of the drive that had this name.
    pub(super) fn clear(&self) -> Result<(), String> {
        self.set_quarantine(None).and_then(|()| self.set_write_cache_as_found(None))
    }
}
