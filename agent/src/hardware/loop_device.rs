//! Asks a loop device which file backs it.

#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use rustix::ioctl::{Getter, Opcode, ioctl};

use super::sysfs::BlockDevice;

const LOOP_GET_STATUS64: Opcode = 0x4c05;

/// This mirrors `struct loop_info64` in `linux/loop.h`. Only its first two fields are used.
#[repr(C)]
struct LoopInfo64 {
    lo_device: u64,
    lo_inode: u64,
    other_fields: [u64; 27],
}

/// The device and inode numbers that identify a file, whichever of its paths leads to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

impl BlockDevice {
    /// Identifies the backing file, if this is an attached loop device.
    ///
    /// The device itself is asked, because sysfs has only the path by which the file was attached.
    /// The file may since have lost that path and kept another.
    pub fn backing_file_id(&self) -> Option<FileId> {
        let path = self.backing_file()?;
        let Ok(device) = File::open(self.dev_path()) else {
            // A user who may not open the device has only the path to go by.
            return path.metadata().ok().map(|metadata| FileId::from(&metadata));
        };
        // SAFETY: the kernel fills a structure of this size, and any bytes are valid in it.
        let info =
            unsafe { ioctl(&device, Getter::<LOOP_GET_STATUS64, LoopInfo64>::new()) }.ok()?;
        Some(FileId { device: info.lo_device, inode: info.lo_inode })
    }
}
