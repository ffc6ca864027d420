//! Opens a device or file for reading only. It need not be enrolled, and it may be mounted.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rustix::fs::{self, OFlags, SeekFrom};
use ssdrig_model::drive::{Drive, Medium, PATH_LABEL};
use ssdrig_model::event::Halt;
use ssdrig_model::health::Health;

use super::exclusive::{LOCK_RETRY_INTERVAL, LOCK_TIMEOUT};
use super::facts::DriveFacts;
use super::identity::Identity;
use super::users::other_users;
use super::{MIN_DRIVE_BYTES, refused, usage_error};
use crate::hardware::DriveQueries;
use crate::hardware::sysfs::BlockDevice;
use crate::timeout;

/// A block device or file that is open for reading. The only command that it can be sent is the one
/// that reads its health.
#[derive(Debug, Clone)]
pub(super) struct ReadOnlyDrive {
    pub file: Arc<File>,
    /// The canonical path at which the drive was opened.
    pub path: PathBuf,
    /// The entry in sysfs of the device, or for a partition, of its disk. A file has none.
    pub disk: Option<BlockDevice>,
    /// The drive's identity, or why it has none. Only an enrolment needs one.
    pub identity: Result<Identity, &'static str>,
    /// The facts that can be had without sending the drive a command.
    pub facts: DriveFacts,
    /// Whether the descriptor has `O_DIRECT`, which some file systems do not support.
    pub is_direct: bool,
    /// The device's own entry in sysfs, if the device is a partition.
    partition: Option<BlockDevice>,
    metadata: Metadata,
}

impl ReadOnlyDrive {
    /// Opens the device or file at `given_path`.
    pub fn open(given_path: &Path) -> Result<Self, Halt> {
        let shown = given_path.display();
        let cannot_open = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => usage_error(format!("{shown} does not exist")),
            io::ErrorKind::PermissionDenied => refused(format!(
                "{shown} cannot be opened for reading: {error}; use an account that may read it, \
                 such as root"
            )),
            _ => refused(format!("{shown} cannot be opened for reading: {error}")),
        };

        // The type is checked before the open, because merely opening a FIFO or a character device
        // can block or have an effect.
        let path = given_path.canonicalize().map_err(cannot_open)?;
        let file_type = path.metadata().map_err(cannot_open)?.file_type();
        if !file_type.is_file() && !file_type.is_block_device() {
            return Err(refused(format!(
                "{shown} is neither a block device nor a regular file; `ssdrig scan` lists this \
                 machine's drives"
            )));
        }
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(&path);
        let file = file.map_err(cannot_open)?;
        let metadata = file.metadata().map_err(cannot_open)?;
        let size_bytes =
            fs::seek(&file, SeekFrom::End(0)).map_err(|errno| cannot_open(errno.into()))?;

        let mut block = None;
        if metadata.file_type().is_block_device() {
            let found = BlockDevice::from_device_number(metadata.rdev());
            block = Some(found.ok_or_else(|| refused(format!("{shown} is not in /sys")))?);
        }
        let disk = block.as_ref().map(BlockDevice::whole_disk);
        let mut facts = match &disk {
            Some(disk) => DriveFacts::from_sysfs(disk),
            None => DriveFacts::from_file(&file, &metadata, size_bytes),
        };
        facts.size_bytes = size_bytes;

        // Without `O_NOATIME`, reading a file would write its access time. Only the file's owner may
        // use that flag.
        let is_direct = fs::fcntl_setfl(&file, OFlags::DIRECT | OFlags::NOATIME).is_ok()
            || fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok();
        Ok(Self {
            identity: Identity::from_metadata(&path, &metadata).map(|(identity, _)| identity),
            partition: block.filter(BlockDevice::is_partition),
            file: Arc::new(file),
            path,
            disk,
            facts,
            is_direct,
            metadata,
        })
    }

    /// Checks that the drive is large enough to measure.
    pub fn check_size(&self) -> Result<(), Halt> {
        let size_bytes = self.facts.size_bytes;
        if size_bytes >= MIN_DRIVE_BYTES {
            return Ok(());
        }
        Err(usage_error(format!(
            "{} has {size_bytes} bytes, and a test needs at least 1MiB; name something larger",
            self.path.display()
        )))
    }

    /// Takes a shared `flock` on the drive, which lasts until the returned file is closed. A run
    /// that writes has an exclusive one, so the two exclude each other whichever homes they use.
    pub fn lock_shared(&self) -> Result<Arc<File>, Halt> {
        // A run locks the whole disk, and never a partition.
        let mut file = Arc::clone(&self.file);
        if let (Some(_), Some(disk)) = (&self.partition, &self.disk)
            && let Ok(whole_disk) = File::open(disk.dev_path())
        {
            file = Arc::new(whole_disk);
        }

        let started = Instant::now();
        // A file system that has no locks cannot have a run that writes either.
        while matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)) {
            if started.elapsed() >= LOCK_TIMEOUT {
                let mut users = other_users(&self.metadata, self.disk.as_ref());
                users.insert(0, "another program has locked it".to_owned());
                return Err(refused(format!(
                    "{} is in use: {}. Reading it would disturb that program, so let it end first",
                    self.path.display(),
                    users.join("; ")
                )));
            }
            std::thread::sleep(LOCK_RETRY_INTERVAL);
        }
        Ok(file)
    }

    /// Reads the drive's health under a timeout.
    pub fn health(&self) -> Health {
        let queries = DriveQueries { file: Arc::clone(&self.file), block: self.disk.clone() };
        timeout::run_drive_command(move || queries.health()).unwrap_or_else(Health::unknown)
    }

    /// Describes a drive that is not enrolled, under this `name`.
    pub fn describe(&self, host: &str, name: &str) -> Drive {
        let identity = match &self.disk {
            Some(disk) => Identity::from_sysfs(disk).ok(),
            None => self.identity.clone().ok(),
        };
        let mut drive = self.facts.to_drive(host, name, identity.as_ref());
        drive.labels.insert(PATH_LABEL.to_owned(), self.path.to_string_lossy().into_owned());

        // A drive's history is kept under its identity, so each thing that can be read needs one.
        if identity.is_none() {
            drive.identity = format!("device/{host}{}", self.path.display());
        } else if let Some(partition) = &self.partition {
            let number = partition.read_number("partition").unwrap_or(0);
            drive.identity += &format!("/partition/{number}");
        }
        if self.disk.as_ref().is_some_and(|disk| disk.backing_file().is_some()) {
            drive.medium = Medium::File;
        }
        drive
    }
}
