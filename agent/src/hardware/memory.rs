//! Finds out how much memory the host has free, and whether a file or a device is really in it.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{StatFs, fstatfs, statfs};

use super::sysfs::BlockDevice;

/// The `f_type` that `statfs` gives for tmpfs, ramfs and hugetlbfs.
const MEMORY_FILE_SYSTEMS: [u32; 3] = [0x0102_1994, 0x8584_58f6, 0x9584_58f6];

/// Returns whether the data of an open file or block device is in RAM. That is so for a file on a
/// tmpfs, for a RAM disk, and for anything that is built on those.
pub(crate) fn is_in_memory(file: &File) -> bool {
    let (Ok(metadata), Ok(file_system)) = (file.metadata(), fstatfs(file)) else { return false };
    is_stored_in_memory(&metadata, &file_system)
}

fn is_stored_in_memory(metadata: &Metadata, file_system: &StatFs) -> bool {
    // A device's node is on a tmpfs, which says nothing about the device.
    let device_number = if metadata.file_type().is_block_device() {
        metadata.rdev()
    } else if MEMORY_FILE_SYSTEMS.contains(&(file_system.f_type as u32)) {
        return true;
    } else {
        metadata.dev()
    };
    BlockDevice::from_device_number(device_number).is_some_and(|block| is_ram_disk(&block))
}

fn is_ram_disk(block: &BlockDevice) -> bool {
    let disk = block.whole_disk();
    if let Some(path) = disk.backing_file() {
        let (Ok(metadata), Ok(file_system)) = (path.metadata(), statfs(&path)) else {
            return false;
        };
        // In another mount namespace, the backing file's path may lead to the loop device itself.
        let is_itself = [metadata.dev(), metadata.rdev()].into_iter().any(|number| {
            BlockDevice::from_device_number(number).is_some_and(|under| under.whole_disk() == disk)
        });
        return !is_itself && is_stored_in_memory(&metadata, &file_system);
    }
    let name = disk.name();
    name.starts_with("ram") || name.starts_with("zram") || disk.members().iter().any(is_ram_disk)
}

/// Returns the memory that the machine has free, or the limit of this process's control group if
/// that is less.
pub(crate) fn free_bytes() -> Option<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    let available = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let available_kib: u64 = available.trim_end_matches("kB").trim().parse().ok()?;
    let mut free_bytes = available_kib << 10;

    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own_group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    // The limit of each ancestor group applies to this process too.
    for group in Path::new(own_group).ancestors() {
        if let Some(limit_bytes) = memory_limit_bytes(group) {
            free_bytes = free_bytes.min(limit_bytes);
        }
    }
    Some(free_bytes)
}

/// Returns the memory limit of a control group, or `None` if the group has no limit.
fn memory_limit_bytes(group: &Path) -> Option<u64> {
    let path = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
