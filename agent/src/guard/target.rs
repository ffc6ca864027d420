//! Opening a drive or a file exclusively, and learning what it is from the open descriptor.

use std::fs::{File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{self, OFlags, SeekFrom};
use ssdrig_model::event::Halt;

use super::facts::Facts;
use super::identity::Identity;
use super::users::users_of;
use super::{mistaken, refused};
use crate::hardware::Controls;
use crate::hardware::sysfs::Block;

/// udev, a holder that has just ended, and a process that has just forked keep a drive for a moment.
pub(super) const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// A drive or file that is open for writing, and that nobody else is using.
#[derive(Debug)]
pub(super) struct Target {
    pub controls: Controls,
    pub path: PathBuf,
    pub identity: Identity,
    pub size_bytes: u64,
    /// Whether its I/O bypasses the page cache.
    pub direct: bool,
    metadata: Metadata,
}

impl Target {
    /// Opens what is at `path`. It never creates anything.
    pub fn open(path: &Path) -> Result<Self, Halt> {
        let shown = path.display();
        let cannot = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => mistaken(format!("{shown} does not exist")),
            io::ErrorKind::ReadOnlyFilesystem => refused(format!("{shown} is read-only")),
            _ => refused(format!("{shown} cannot be opened for writing: {error}")),
        };
        let path = path.canonicalize().map_err(cannot)?;
        let kind = path.metadata().map_err(cannot)?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            return Err(refused(format!("{shown} is neither a block device nor a regular file")));
        }
        let file = open_exclusively(&path, kind.is_block_device()).map_err(cannot)?;
        let metadata =
            file.as_ref().map_or_else(|| path.metadata(), File::metadata).map_err(cannot)?;
        let block = match metadata.file_type().is_block_device() {
            true => Some(
                Block::of(metadata.rdev())
                    .ok_or_else(|| refused(format!("{shown} is not in /sys")))?,
            ),
            false => None,
        };
        let mut users = users_of(&metadata, block.as_ref());
        if file.is_some() && !users.is_empty() {
            std::thread::sleep(LOCK_PATIENCE / 4);
            users = users_of(&metadata, block.as_ref());
        }
        let Some(file) = file.filter(|_| users.is_empty()) else {
            let who =
                if users.is_empty() { "something else holds it".into() } else { users.join("; ") };
            return Err(refused(format!("{shown} is in use: {who}")));
        };
        let (identity, _) =
            Identity::of(&path, &metadata).map_err(|why| refused(format!("{shown}: {why}")))?;
        let size_bytes = fs::seek(&file, SeekFrom::End(0)).map_err(|errno| cannot(errno.into()))?;
        let direct = fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok();
        let controls = Controls { file: Arc::new(file), block };
        Ok(Self { controls, path, identity, size_bytes, direct, metadata })
    }

    pub fn facts(&self) -> Facts {
        Facts::of(&self.controls, &self.metadata, self.size_bytes)
    }
}

/// `None` if something else holds it. For a device, `O_EXCL` keeps out mounts and volumes; the lock
/// keeps out other runs, and udev's probes.
fn open_exclusively(path: &Path, is_device: bool) -> io::Result<Option<File>> {
    let flags = libc::O_NOFOLLOW | if is_device { libc::O_EXCL } else { 0 };
    let deadline = Instant::now() + LOCK_PATIENCE;
    while Instant::now() < deadline {
        match File::options().read(true).write(true).custom_flags(flags).open(path) {
            Ok(file) => match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            },
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ETXTBSY)) => {}
            Err(error) => return Err(error),
        }
        std::thread::sleep(LOCK_PATIENCE / 20);
    }
    Ok(None)
}
