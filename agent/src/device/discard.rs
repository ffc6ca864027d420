//! TRIM: a discard on a block device, and a hole in a file.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

/// From `linux/fs.h`.
const BLKDISCARD: Opcode = opcode::none(0x12, 119);

pub(super) fn discard(file: &File, offset: u64, bytes: u64) -> io::Result<()> {
    if file.metadata()?.file_type().is_block_device() {
        // SAFETY: BLKDISCARD reads a pointer to two u64s, the start and the length, and keeps nothing.
        unsafe { ioctl(file, Setter::<BLKDISCARD, [u64; 2]>::new([offset, bytes]))? };
    } else {
        fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, bytes)?;
    }
    Ok(())
}
