//! Finds out what else on the host is using a drive: mounts, volumes, swap, loop devices and
//! processes.
//!
//! Each of those is a *user* of the drive. An exclusive open is not enough to find them. A failed
//! open does not say who has the drive, and an open succeeds despite a loop device on top of the
//! drive, or a process that simply has it open.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::Dev;
use ssdrig_model::text::printable;

use crate::hardware::FileId;
use crate::hardware::sysfs::{BlockDevice, list_folder, parse_device_number};

/// A message quotes at most this many characters of a process's command line.
const MAX_COMMAND_CHARS: usize = 100;

/// Describes each user of a drive other than this process, with a text such as "/dev/sda1 is
/// mounted on /mnt". `block` is the drive's entry in sysfs, or `None` for a file.
pub(super) fn other_users(metadata: &Metadata, block: Option<&BlockDevice>) -> Vec<String> {
    let aliases = DriveAliases::find(metadata, block);
    let mut users = aliases.mounts();
    users.extend(aliases.volumes());
    users.extend(aliases.swap_areas());
    users.extend(aliases.loop_devices(block));
    users.extend(aliases.writing_processes());
    users
}

/// Every device and file through which one drive's data can be reached.
struct DriveAliases {
    /// The device and its partitions. For a loop device on top of another device, that device and
    /// its partitions are here too.
    devices: Vec<BlockDevice>,
    /// The file or device node itself, a loop device's backing file, and the node of each of
    /// `devices`.
    files: Vec<FileId>,
}

impl DriveAliases {
    fn find(metadata: &Metadata, block: Option<&BlockDevice>) -> Self {
        let mut devices = Vec::new();
        let mut files = vec![FileId::from(metadata)];
        if let Some(block) = block {
            devices.extend(block.with_partitions());
            if let Some(backing_device) = backing_device(block) {
                devices.extend(backing_device.with_partitions());
            }
            if let Some(backing_file) = block.backing_file_id() {
                files.push(backing_file);
            }
        }
        for device in &devices {
            if let Ok(node) = device.dev_path().metadata() {
                files.push(FileId::from(&node));
            }
        }
        Self { devices, files }
    }

    /// Returns whether `path` leads to the drive, or to one of its partitions.
    fn includes(&self, path: &Path) -> bool {
        let Ok(metadata) = path.metadata() else { return false };
        if metadata.file_type().is_block_device() {
            self.devices.iter().any(|device| device.device_number() == Some(metadata.rdev()))
        } else {
            self.files.contains(&FileId::from(&metadata))
        }
    }

    /// Describes each mount of the drive or of one of its partitions.
    fn mounts(&self) -> Vec<String> {
        let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
        let mut users = Vec::new();
        for mount in String::from_utf8_lossy(&table).lines().filter_map(Mount::parse) {
            if let Some(device) = self.devices.iter().find(|device| mount.is_from(device)) {
                let node = device.dev_path();
                users.push(format!("{} is mounted on {}", node.display(), mount.mount_point));
            }
        }
        users
    }

    /// Describes each device mapper or md device that is built on the drive.
    fn volumes(&self) -> Vec<String> {
        let mut users = Vec::new();
        for device in &self.devices {
            for holder in device.holders() {
                let volume = holder.read_text("dm/name").unwrap_or_else(|| holder.name());
                users.push(format!("{} is part of {volume}", device.dev_path().display()));
            }
        }
        users
    }

    /// Describes each active swap area on the drive.
    fn swap_areas(&self) -> Vec<String> {
        let table = fs::read_to_string("/proc/swaps").unwrap_or_default();
        let mut users = Vec::new();
        // The first line is a header, and each other line begins with a path.
        for line in table.lines().skip(1) {
            let Some(escaped_path) = line.split_whitespace().next() else { continue };
            let path = PathBuf::from(unescape_spaces(escaped_path));
            if self.includes(&path) {
                users.push(format!("{} is swap", path.display()));
            }
        }
        users
    }

    /// Describes each loop device that is backed by the drive, other than the drive's `own` device.
    fn loop_devices(&self, own: Option<&BlockDevice>) -> Vec<String> {
        let mut users = Vec::new();
        for device in BlockDevice::all() {
            if Some(&device) == own {
                continue;
            }
            let Some(backing_file) = device.backing_file() else { continue };
            // The path in sysfs is stale if the file has lost that name, so the inode is tried too.
            if self.includes(&backing_file)
                || device.backing_file_id().is_some_and(|id| self.files.contains(&id))
            {
                let node = device.dev_path();
                users.push(format!("{} is attached to {}", node.display(), backing_file.display()));
            }
        }
        users
    }

    /// Describes each other process that has the drive open for writing. Only root can see the
    /// descriptors of processes that belong to other accounts.
    fn writing_processes(&self) -> Vec<String> {
        let mut users = Vec::new();
        for process_folder in list_folder(Path::new("/proc")) {
            let Some(pid) = parse_pid(&process_folder) else { continue };
            if pid == std::process::id() {
                continue;
            }
            let is_writer = list_folder(&process_folder.join("fd")).any(|fd_link| {
                is_open_for_writing(&fd_link) && self.includes_descriptor(&process_folder, &fd_link)
            });
            if is_writer {
                users.push(format!("{} has it open for writing", describe_process(pid)));
            }
        }
        users
    }

    /// Returns whether `fd_link`, an entry of `/proc/PID/fd`, leads to the drive.
    fn includes_descriptor(&self, process_folder: &Path, fd_link: &Path) -> bool {
        let Some(fd) = fd_link.file_name() else { return false };
        let Ok(fdinfo) = fs::read_to_string(process_folder.join("fdinfo").join(fd)) else {
            return false;
        };

        // Following a symbolic link into a dead mount, such as NFS with no server, hangs. So where
        // `fdinfo` gives the inode number, the link is followed only if that number matches.
        let inode: Option<u64> =
            fdinfo.lines().find_map(|line| line.strip_prefix("ino:")?.trim().parse().ok());
        if let Some(inode) = inode
            && !self.files.iter().any(|file| file.inode == inode)
        {
            return false;
        }
        fd_link.metadata().is_ok_and(|metadata| self.files.contains(&FileId::from(&metadata)))
    }
}

/// One line of `/proc/self/mountinfo`.
struct Mount {
    /// The `st_dev` of the files in the mount.
    device_number: Dev,
    /// The number of the device that is named as the mount's source, if the source is in `/dev`.
    source_device_number: Option<Dev>,
    mount_point: String,
}

impl Mount {
    /// Parses `ID PARENT MAJOR:MINOR ROOT MOUNT_POINT OPTIONS... - TYPE SOURCE OPTIONS`.
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split(' ').collect();
        let device_number = parse_device_number(fields.get(2)?)?;
        let source_device_number = match fields.iter().skip_while(|field| **field != "-").nth(2) {
            Some(source) if source.starts_with("/dev/") => {
                fs::metadata(source).ok().map(|metadata| metadata.rdev())
            }
            _ => None,
        };
        let mount_point = unescape_spaces(fields.get(4)?);
        Some(Self { device_number, source_device_number, mount_point })
    }

    fn is_from(&self, device: &BlockDevice) -> bool {
        let Some(number) = device.device_number() else { return false };
        // Btrfs gives a mount a device number of its own, so only the mount's source names the real
        // device.
        number == self.device_number || Some(number) == self.source_device_number
    }
}

/// Returns the block device behind a loop device, if it is backed by a device and not by a file.
pub(super) fn backing_device(block: &BlockDevice) -> Option<BlockDevice> {
    let metadata = block.backing_file()?.metadata().ok()?;
    if !metadata.file_type().is_block_device() {
        return None;
    }
    BlockDevice::from_device_number(metadata.rdev())
}

/// Undoes the octal escape with which `/proc` writes a space in a path.
fn unescape_spaces(path: &str) -> String {
    path.replace("\\040", " ")
}

fn parse_pid(process_folder: &Path) -> Option<u32> {
    process_folder.file_name()?.to_str()?.parse().ok()
}

/// Returns whether an entry of `/proc/PID/fd` is writable. The link's own mode shows that.
fn is_open_for_writing(fd_link: &Path) -> bool {
    fd_link.symlink_metadata().is_ok_and(|link| link.mode() & libc::S_IWUSR != 0)
}

/// Names a process for a message, by its id and its command line.
pub(super) fn describe_process(pid: u32) -> String {
    let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let command = String::from_utf8_lossy(&command).replace('\0', " ");
    let command: String = command.trim().chars().take(MAX_COMMAND_CHARS).collect();
    format!("process {pid} ({})", printable(&command))
}
