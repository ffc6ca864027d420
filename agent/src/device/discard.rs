//! Sends a TRIM. On a block device that is a discard, and in a file it punches a hole.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

use crate::hardware::WritableFile;

/// The ioctl that discards a range of a block device, as `linux/fs.h` defines it.
const BLKDISCARD: Opcode = opcode::none(0x12, 119);

/// Discards `bytes` bytes of `file` from `offset` on, and blocks until that is done.
pub(super) fn discard(file: &WritableFile, offset: u64, bytes: u64) -> io::Result<()> {
    if file.metadata()?.file_type().is_block_device() {
        // SAFETY: BLKDISCARD reads two u64s through its pointer, the start and the length, and
        // does not keep the pointer.
        unsafe { ioctl(&**file, Setter::<BLKDISCARD, [u64; 2]>::new([offset, bytes]))? };
    } else {
        fallocate(&**file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, bytes)?;
    }
    Ok(())
}
