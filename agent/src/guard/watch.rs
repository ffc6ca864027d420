//! Notices during a step that the drive is gone, and finds out whether the host caused a failed
//! write.
//!
//! I/O errors alone do not reveal every loss: writes to a deleted file succeed, and writes to a
//! truncated one soon grow it back.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustix::fs::{SeekFrom, StatVfsMountFlags, fstatfs, fstatvfs, seek, statvfs};

use super::Claim;
use crate::hardware::WritableFile;

/// The `f_type` that `statfs` gives for ZFS.
const ZFS_SUPER_MAGIC: u64 = 0x2fc1_2fc1;

/// A file system with less free space than this may cut a write short, so it counts as full.
const MIN_FREE_BYTES: u64 = 1 << 20;

/// A file may always lose this many 512-byte blocks without counting as truncated.
const MIN_TOLERATED_LOSS_BLOCKS: u64 = 512;

/// Whether a step is expected to free blocks of a drive that is a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FreedBlocks {
    /// The step sends TRIMs, which punch holes in the file.
    Expected,
    /// The step sends no TRIM, so a fall in the file's allocated blocks means a truncation.
    Unexpected,
}

/// The engine's access for one step to a drive that the run has claimed: the descriptor to do I/O
/// on, and a [`check`](Self::check) to poll for the loss of the drive.
#[derive(Debug)]
pub(crate) struct DriveWatch<'a> {
    claim: &'a Claim,
    /// The highest number of 512-byte blocks that the file has had allocated. It is `None` where
    /// ssdrig's own I/O can make that number fall.
    peak_allocated_blocks: Option<u64>,
}

impl<'a> DriveWatch<'a> {
    /// Returns a watch that also treats a fall in a file's allocated blocks as a truncation.
    pub(super) fn new(claim: &'a Claim) -> Self {
        // ZFS counts a file's blocks after compression, so on ZFS even ssdrig's own writes can free
        // some.
        let is_on_zfs = fstatfs(claim.file())
            .is_ok_and(|file_system| file_system.f_type as u64 == ZFS_SUPER_MAGIC);
        if is_on_zfs {
            return Self::ignoring_allocation(claim);
        }
        let allocated_blocks = claim.file().metadata().ok().map(|metadata| metadata.blocks());
        Self { claim, peak_allocated_blocks: allocated_blocks }
    }

    /// Returns a watch that checks only the drive's size, and that a file still has a name.
    pub(super) fn ignoring_allocation(claim: &'a Claim) -> Self {
        Self { claim, peak_allocated_blocks: None }
    }

    /// Returns the descriptor on which the safety checks proved the drive's identity.
    pub fn file(&self) -> &Arc<File> {
        self.claim.file()
    }

    /// Returns the descriptor for writes, TRIMs and flushes, or `None` for a read-only drive.
    pub fn writable_file(&self) -> Option<&WritableFile> {
        self.claim.writable_file()
    }

    /// Returns the condition on the host, such as a full file system, that explains a write that
    /// has just failed. Returns `None` if there is no such condition.
    pub fn write_obstacle(&self) -> Option<String> {
        if let Err(why) = self.claim.confirm_writable() {
            return Some(why);
        }

        // A loop device turns most errors of its backing file into a plain EIO, so the state of the
        // file system is checked directly.
        let file_system = match self.claim.block_device() {
            Some(block) => statvfs(block.backing_file().filter(|path| path.is_file())?),
            None => fstatvfs(self.file()),
        };
        let file_system = file_system.ok()?;
        if file_system.f_flag.contains(StatVfsMountFlags::RDONLY) {
            return Some("the file system under the drive is read-only".to_owned());
        }

        // A tmpfs with no size limit reports no blocks at all, and must not be taken for full.
        let has_size_limit = file_system.f_blocks > 0;
        let free_bytes = file_system.f_bavail.saturating_mul(file_system.f_frsize);
        if has_size_limit && free_bytes < MIN_FREE_BYTES {
            return Some("the file system under the drive is full".to_owned());
        }
        None
    }

    /// Fails if the drive has been pulled or resized, or its file has been deleted or truncated.
    pub fn check(&mut self) -> Result<(), String> {
        let size_bytes = seek(self.file(), SeekFrom::End(0)).map_err(|error| error.to_string())?;
        let claimed_bytes = self.claim.size_bytes();
        // Other programs may go on using a drive that is only read, and so may make it grow.
        let may_grow = matches!(self.claim, Claim::ReadOnly(_));
        if size_bytes < claimed_bytes || (size_bytes > claimed_bytes && !may_grow) {
            return Err(format!("its size went from {claimed_bytes} to {size_bytes} bytes"));
        }

        let metadata = self.file().metadata().map_err(|error| error.to_string())?;
        let had_a_name = metadata.is_file() && !matches!(self.claim, Claim::Scratch(_));
        if had_a_name && metadata.nlink() == 0 {
            return Err("its file was deleted or replaced".to_owned());
        }

        // A file that was truncated and has grown back has its old size, but fewer blocks.
        if let Some(peak_blocks) = &mut self.peak_allocated_blocks {
            *peak_blocks = metadata.blocks().max(*peak_blocks);
            let lost_blocks = *peak_blocks - metadata.blocks();
            // A file system frees a few blocks by itself as it compacts the file's metadata.
            let tolerated_blocks = (*peak_blocks / 8).max(MIN_TOLERATED_LOSS_BLOCKS);
            if lost_blocks > tolerated_blocks {
                return Err("its file was truncated, and lost what had been written".to_owned());
            }
        }
        Ok(())
    }
}
