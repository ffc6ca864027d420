//! Loop devices, mounts and network namespaces that a test makes for itself. Making them needs
//! root, and dropping them removes them.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Home, Process};

/// The unit of the sector counts in sysfs and of `st_blocks`, whatever the device's sector size.
const KERNEL_SECTOR_BYTES: u64 = 512;

/// Runs a program, asserts that it succeeds, and returns its trimmed standard output.
/// `command_line` is split at white space, and is not given to a shell.
#[track_caller]
pub fn run_program(command_line: &str) -> String {
    let mut words = command_line.split_whitespace();
    let program = words.next().unwrap();
    let output = Command::new(program).args(words).output().unwrap();

    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command_line}: {stderr}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A loop device over a file of the test's own. Dropping it detaches the device.
#[derive(Debug)]
pub struct LoopDevice {
    /// The device's node, such as `/dev/loop0`.
    pub path: String,
    pub backing_file: PathBuf,
}

/// The I/O that the kernel has counted on a block device. I/Os that the kernel merged count
/// separately, as they were sent. The counts are floats, like the numbers read from a report.
#[derive(Debug, Clone, Copy)]
pub struct KernelCounts {
    pub reads: f64,
    pub bytes_read: f64,
    pub writes: f64,
    pub bytes_written: f64,
    pub discards: f64,
    pub bytes_discarded: f64,
    pub flushes: f64,
}

impl LoopDevice {
    /// Creates `backing_file` as a sparse file of `bytes`, and attaches it to a free loop device.
    pub fn new(backing_file: PathBuf, bytes: u64, losetup_flags: &str) -> Self {
        File::create_new(&backing_file).unwrap().set_len(bytes).unwrap();
        let attach = format!("losetup --find --show {losetup_flags} {}", backing_file.display());
        Self { path: run_program(&attach), backing_file }
    }

    /// Returns the path in sysfs of one of the device's attributes, such as `queue/nomerges`.
    pub fn attribute(&self, name: &str) -> PathBuf {
        format!("/sys/block/{}/{name}", self.path.trim_start_matches("/dev/")).into()
    }

    /// Reads the kernel's running totals for the device. They do not start from 0 when a file is
    /// attached, so compare two readings with [`KernelCounts::since`].
    pub fn counts(&self) -> KernelCounts {
        // The kernel's Documentation/block/stat.rst lists the fields.
        let stat = fs::read_to_string(self.attribute("stat")).unwrap();
        let fields: Vec<f64> = stat.split_whitespace().map(|word| word.parse().unwrap()).collect();
        let completed_and_merged = |index: usize| fields[index] + fields[index + 1];
        let sectors_as_bytes = |index: usize| fields[index] * KERNEL_SECTOR_BYTES as f64;

        KernelCounts {
            reads: completed_and_merged(0),
            bytes_read: sectors_as_bytes(2),
            writes: completed_and_merged(4),
            bytes_written: sectors_as_bytes(6),
            discards: completed_and_merged(11),
            bytes_discarded: sectors_as_bytes(13),
            flushes: fields[15],
        }
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        let _ = Command::new("losetup").args(["--detach", &self.path]).status();
    }
}

impl KernelCounts {
    /// Subtracts the `earlier` counts from these.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            reads: self.reads - earlier.reads,
            bytes_read: self.bytes_read - earlier.bytes_read,
            writes: self.writes - earlier.writes,
            bytes_written: self.bytes_written - earlier.bytes_written,
            discards: self.discards - earlier.discards,
            bytes_discarded: self.bytes_discarded - earlier.bytes_discarded,
            flushes: self.flushes - earlier.flushes,
        }
    }
}

/// Returns what `count` returns, from a call during which the kernel reclaimed no page cache.
///
/// A run looks for signatures through that cache, and reads a page again if it is reclaimed
/// meanwhile. Some virtual machines reclaim every few seconds, however much memory is free.
pub fn without_reclaim<T>(mut count: impl FnMut() -> T) -> T {
    const MAX_TRIES: usize = 5;
    let reclaimed_pages = || {
        let statistics = fs::read_to_string("/proc/vmstat").unwrap();
        statistics.lines().find(|line| line.starts_with("pgsteal_file ")).map(str::to_owned)
    };

    for _ in 1..MAX_TRIES {
        let before = reclaimed_pages();
        let counts = count();
        if reclaimed_pages() == before {
            return counts;
        }
    }
    count()
}

/// A mounted file system. Dropping it unmounts the file system.
#[derive(Debug)]
pub struct Mount {
    folder: PathBuf,
}

/// A mount on which every write hangs, until this is dropped.
#[derive(Debug)]
pub struct FrozenMount<'a> {
    mount: &'a Mount,
}

impl Mount {
    /// Creates `folder`, and runs `mount ARGUMENTS FOLDER`. For example, `arguments` may be a
    /// device's path, or `"-t tmpfs -o size=4m tmpfs"`.
    pub fn new(arguments: &str, folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        run_program(&format!("mount {arguments} {}", folder.display()));
        Self { folder }
    }

    /// Makes every write to the file system hang. A loop device over one of its files then behaves
    /// like a hung drive.
    pub fn freeze(&self) -> FrozenMount<'_> {
        run_program(&format!("fsfreeze --freeze {}", self.folder.display()));
        FrozenMount { mount: self }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("-l").arg(&self.folder).status();
    }
}

impl Drop for FrozenMount<'_> {
    fn drop(&mut self) {
        let _ = Command::new("fsfreeze").arg("--unfreeze").arg(&self.mount.folder).status();
    }
}

/// An ext4 file system on which a test can imitate a power cut.
#[derive(Debug)]
pub struct PowerCutDisk {
    // Fields are dropped in order, so the file system is unmounted before its device is detached.
    mount: Mount,
    device: LoopDevice,
}

impl PowerCutDisk {
    /// These options make ext4 write back as late as it may, so that a missing sync loses data.
    const MOUNT_OPTIONS: &str = "-o commit=600,data=writeback,noauto_da_alloc";

    /// Creates `folder`, and mounts a new file system of 256 MiB on it.
    pub fn new(folder: PathBuf) -> Self {
        let device = LoopDevice::new(folder.with_extension("ext4"), 256 << 20, "");
        run_program(&format!("mkfs.ext4 -q {}", device.path));
        let mount = Mount::new(&format!("{} {}", Self::MOUNT_OPTIONS, device.path), folder);
        Self { mount, device }
    }

    /// Discards everything that has not reached the device, and mounts what is left. No process may
    /// have a file open on the file system.
    pub fn cut_power(&self) {
        // This file must be lost. If it were not, the test would prove nothing.
        let canary = self.mount.folder.join("canary");
        fs::write(&canary, "never synced").unwrap();

        let folder = self.mount.folder.display();
        run_program(&format!("xfs_io -x -c shutdown {folder}"));
        run_program(&format!("umount {folder}"));
        run_program(&format!("mount {} {} {folder}", Self::MOUNT_OPTIONS, self.device.path));

        assert_ne!(fs::read(canary).unwrap_or_default(), b"never synced", "the cut lost nothing");
    }
}

/// A network namespace, which starts with only a loopback interface. Programs in it can use fixed
/// ports without meeting other tests. Dropping it deletes the namespace.
#[derive(Debug)]
pub struct Namespace {
    /// The name by which the `ip` program knows the namespace.
    pub name: String,
}

impl Namespace {
    /// Creates a namespace. `label` must differ from that of every other test in the same binary.
    pub fn new(label: &str) -> Self {
        let name = format!("ssdrig-{}-{label}", std::process::id());
        run_program(&format!("ip netns add {name}"));
        run_program(&format!("ip -n {name} link set lo up"));
        Self { name }
    }

    /// Starts `command` in the namespace, with the folder of `home` as its working directory.
    ///
    /// The process also gets a mount namespace of its own, so it may mount over system folders. Its
    /// environment has only `PATH` and the variables that were set on `command`.
    pub fn start(&self, home: &Home, command: &Command) -> Process {
        let mut wrapper = Command::new("ip");
        wrapper.args(["netns", "exec", &self.name]);
        wrapper.arg(command.get_program()).args(command.get_args());

        wrapper.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        for (name, value) in command.get_envs() {
            if let Some(value) = value {
                wrapper.env(name, value);
            }
        }
        home.start(wrapper.current_dir(home.path("")))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.name]).status();
    }
}

/// Returns the disk space that a file, or a folder with all its contents, occupies. Whatever cannot
/// be read counts as 0. This does not need root.
pub fn disk_bytes(path: &Path) -> u64 {
    let mut bytes = path.metadata().map_or(0, |metadata| metadata.blocks() * KERNEL_SECTOR_BYTES);
    if let Ok(entries) = fs::read_dir(path) {
        for entry in entries.flatten() {
            bytes += disk_bytes(&entry.path());
        }
    }
    bytes
}
