//! Opening a drive or a file exclusively, and learning what it is from the open descriptor.

use std::fs::{File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, FallocateFlags, OFlags, SeekFrom, StatxFlags};
use serde::{Deserialize, Serialize};
use ssdrig_model::event::Halt;

use super::identity::Identity;
use super::sysfs::Block;
use super::users::users_of;
use super::{mistaken, refused};

/// udev, a holder that has just ended, and a process that has just forked keep a drive for a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// The sector of a file whose file system does not say: a size that every one of them takes.
const SAFE_SECTOR_BYTES: u32 = 4096;

/// A drive or file that is open for writing, and that nobody else is using.
#[derive(Debug)]
pub(super) struct Target {
    pub file: File,
    pub path: PathBuf,
    pub identity: Identity,
    pub size_bytes: u64,
    /// Whether its I/O bypasses the page cache.
    pub direct: bool,
    link: String,
    block: Option<Block>,
}

/// What is known of a drive, beside its identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Facts {
    pub model: String,
    pub firmware: Option<String>,
    pub link: String,
    pub size_bytes: u64,
    pub sector_bytes: u32,
    pub can_trim: bool,
}

impl Target {
    /// Opens what is at `path`. It never creates anything.
    pub fn open(path: &Path) -> Result<Self, Halt> {
        let shown = path.display();
        let cannot = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => mistaken(format!("{shown} does not exist")),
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
        let identity = match &block {
            Some(block) => {
                Identity::of_block(block).map_err(|why| refused(format!("{shown}: {why}")))?
            }
            None => Identity::of_file(&path, &metadata),
        };
        let size_bytes = fs::seek(&file, SeekFrom::End(0)).map_err(|errno| cannot(errno.into()))?;
        let direct = fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok();
        let link = link(&metadata, block.as_ref());
        Ok(Self { file, path, identity, size_bytes, direct, link, block })
    }

    pub fn facts(&self) -> Facts {
        let Some(block) = &self.block else {
            // A hole past the end changes nothing, and shows whether holes can be made.
            let past_the_end = self.size_bytes.next_multiple_of(1 << 20);
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let statx = fs::statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN);
            let alignment = statx.ok().map(|statx| statx.stx_dio_offset_align);
            return Facts {
                model: "file".to_owned(),
                firmware: None,
                link: self.link.clone(),
                size_bytes: self.size_bytes,
                sector_bytes: alignment.filter(|bytes| *bytes >= 512).unwrap_or(SAFE_SECTOR_BYTES),
                can_trim: fs::fallocate(&self.file, hole, past_the_end, 4096).is_ok(),
            };
        };
        let model = block
            .backing_file()
            .map(|_| "loop device".to_owned())
            .or_else(|| block.text("device/model"));
        Facts {
            model: model.unwrap_or_else(|| "unknown".to_owned()),
            firmware: block.firmware(),
            link: self.link.clone(),
            size_bytes: self.size_bytes,
            sector_bytes: block
                .number("queue/logical_block_size")
                .map_or(SAFE_SECTOR_BYTES, |it| it as u32),
            can_trim: block.number("queue/discard_max_bytes").is_some_and(|bytes| bytes > 0),
        }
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

/// What a drive shares its bandwidth on. Files on one file system share whatever is under that.
pub(super) fn link(metadata: &Metadata, block: Option<&Block>) -> String {
    let file_system =
        |file: &Metadata| format!("fs-{}:{}", fs::major(file.dev()), fs::minor(file.dev()));
    let Some(block) = block else { return file_system(metadata) };
    let backing = block.backing_file().and_then(|file| file.metadata().ok());
    backing
        .as_ref()
        .map(file_system)
        .or_else(|| block.pci_address())
        .unwrap_or_else(|| block.name())
}
