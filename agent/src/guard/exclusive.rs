//! Opens a block device or a file exclusively, and reads its identity and size from the open
//! descriptor. This is the first step both in enrolling a drive (permitting ssdrig to overwrite it)
//! and in taking the drive for a run.

use std::fs::{FileType, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, OFlags, SeekFrom};
use ssdrig_model::event::Halt;

use super::facts::DriveFacts;
use super::identity::Identity;
use super::users::other_users;
use super::{refused, usage_error};
use crate::hardware::sysfs::BlockDevice;
use crate::hardware::{DriveControls, WritableFile};

/// How long to keep trying for a busy drive or lock file. udev, a run that has just ended, and a
/// process that has just forked can each hold one for a moment.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The wait between two tries for a busy drive or lock file.
pub(super) const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// The wait before looking a second time for a drive's other users (mounts, volumes, processes and
/// so on).
const USERS_RECHECK_DELAY: Duration = Duration::from_millis(250);

/// A block device or file that is open for writing, and that nothing else is using.
#[derive(Debug)]
pub(super) struct ExclusiveDrive {
    pub controls: DriveControls,
    /// The canonical path at which the drive was opened.
    pub path: PathBuf,
    pub identity: Identity,
    pub size_bytes: u64,
    /// Whether the descriptor has `O_DIRECT`, which some file systems do not support.
    pub is_direct: bool,
    metadata: Metadata,
}

impl ExclusiveDrive {
    /// Opens the device or file at `given_path`, and never creates one. The caller must still check
    /// that the identity is that of the drive it wants.
    pub fn open(given_path: &Path) -> Result<Self, Halt> {
        let shown = given_path.display();
        let cannot_open = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => usage_error(format!("{shown} does not exist")),
            io::ErrorKind::ReadOnlyFilesystem => refused(format!("{shown} is read-only")),
            _ => refused(format!("{shown} cannot be opened for writing: {error}")),
        };

        // The type is checked before the open, because merely opening a FIFO or a character device
        // can block or have an effect.
        let path = given_path.canonicalize().map_err(cannot_open)?;
        let file_type = path.metadata().map_err(cannot_open)?.file_type();
        if !file_type.is_file() && !file_type.is_block_device() {
            return Err(refused(format!("{shown} is neither a block device nor a regular file")));
        }
        let file = open_and_lock(&path, file_type).map_err(cannot_open)?;

        // From here on the descriptor is trusted and not the path, which could pass to another
        // drive. If the drive was busy there is no descriptor, and the path serves only to find out
        // what is using the drive.
        let metadata = match &file {
            Some(file) => file.metadata(),
            None => path.metadata(),
        };
        let metadata = metadata.map_err(cannot_open)?;
        let block = if metadata.file_type().is_block_device() {
            let block = BlockDevice::from_device_number(metadata.rdev());
            Some(block.ok_or_else(|| refused(format!("{shown} is not in /sys")))?)
        } else {
            None
        };
        let file = refuse_if_in_use(file, &metadata, block.as_ref())
            .map_err(|users| refused(format!("{shown} is in use: {users}")))?;

        let (identity, _) = Identity::from_metadata(&path, &metadata)
            .map_err(|why| refused(format!("{shown}: {why}")))?;
        let size_bytes =
            fs::seek(&*file, SeekFrom::End(0)).map_err(|errno| cannot_open(errno.into()))?;

        // `O_DIRECT` is set after the open, so that a file system without it is still usable.
        let is_direct = fs::fcntl_setfl(&*file, OFlags::DIRECT).is_ok();
        let controls = DriveControls { file, block };
        Ok(Self { controls, path, identity, size_bytes, is_direct, metadata })
    }

    pub fn read_facts(&self) -> DriveFacts {
        DriveFacts::from_open_drive(&self.controls, &self.metadata, self.size_bytes)
    }

    /// Reads the facts of a drive that had these `old` ones. A file is not tried for TRIM again,
    /// because that would look like a write to a run that checks its data.
    pub fn renew_facts(&self, old: &DriveFacts) -> DriveFacts {
        if self.controls.block.is_some() {
            return self.read_facts();
        }
        let mut facts = DriveFacts::from_file(&self.controls.file, &self.metadata, self.size_bytes);
        facts.can_trim = old.can_trim;
        facts
    }
}

/// Opens `path` for writing and takes its `flock`, which keeps out other runs and udev's probes.
/// Returns `None` if something else still holds the drive after [`LOCK_TIMEOUT`].
fn open_and_lock(path: &Path, file_type: FileType) -> io::Result<Option<WritableFile>> {
    // The path is canonical, so a symbolic link there would have been put in since it was checked.
    let mut flags = libc::O_NOFOLLOW;
    if file_type.is_block_device() {
        // `O_EXCL` fails if the device is mounted or is part of a volume, and keeps it from
        // becoming either for as long as it is open.
        flags |= libc::O_EXCL;
    }

    let deadline = Instant::now() + LOCK_TIMEOUT;
    while Instant::now() < deadline {
        match WritableFile::open(path, flags) {
            Ok(file) => match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            },
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ETXTBSY)) => {}
            Err(error) => return Err(error),
        }
        std::thread::sleep(LOCK_RETRY_INTERVAL);
    }
    Ok(None)
}

/// Returns the open `file` if nothing else is using the drive, and otherwise says who is. `file` is
/// `None` if the drive could not be opened exclusively.
///
/// A successful open is not enough, because neither `O_EXCL` nor `flock` notices a loop device on
/// top of the drive, or a process that opened it with a plain `open`.
fn refuse_if_in_use(
    file: Option<WritableFile>,
    metadata: &Metadata,
    block: Option<&BlockDevice>,
) -> Result<WritableFile, String> {
    let mut users = other_users(metadata, block);
    if file.is_some() && !users.is_empty() {
        // A process that has just forked holds its parent's files for a moment.
        std::thread::sleep(USERS_RECHECK_DELAY);
        users = other_users(metadata, block);
    }
    if !users.is_empty() {
        return Err(users.join("; "));
    }
    file.ok_or_else(|| "something else holds it".to_owned())
}
