//! Asking a loop device which file is behind it.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use rustix::ioctl::{Getter, Opcode, ioctl};

use super::sysfs::Block;

const LOOP_GET_STATUS64: Opcode = 0x4c05;

/// `struct loop_info64`, from `linux/loop.h`. It begins with its file's device and inode.
type LoopInfo = [u64; 29];

impl Block {
    /// The device and inode of the file behind it, if it is an attached loop device.
    ///
    /// sysfs has only the name under which the file was attached, and the file may have lost that name
    /// and kept another. The name is still all that a user who may not open the device can go by.
    pub fn backing_inode(&self) -> Option<(u64, u64)> {
        let path = self.backing_file()?;
        let Ok(device) = File::open(self.node()) else {
            return path.metadata().ok().map(|file| (file.dev(), file.ino()));
        };
        // SAFETY: the kernel fills a structure of this size, and any bytes are valid in it.
        let info = unsafe { ioctl(&device, Getter::<LOOP_GET_STATUS64, LoopInfo>::new()) }.ok()?;
        Some((info[0], info[1]))
    }
}
