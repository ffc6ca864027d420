//! The store's folder: the path of each file in it, its lock, its format version and its free
//! space. The [parent module](super) has a map of the files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use ssdrig_model::ids::RunId;
use ssdrig_model::units::rough_size;
use tempfile::TempDir;

use super::FORMAT;

/// The folder `bays` has a sample file for each drive of each run. Each of its subfolders has the
/// files of this many consecutive runs.
const RUNS_PER_FOLDER: u64 = 1000;

/// New runs are refused if the disk's free space is below a limit. The limit is this much, or a
/// tenth of the disk's size if that is smaller. Below half of the limit, even the results of runs
/// that have already started are refused.
const MIN_FREE_BYTES: u64 = 512 << 20;

/// With less than this free, the disk counts as full, because sled, the embedded database, may fail
/// to open.
const FULL_DISK_FREE_BYTES: u64 = 2 << 20;

/// The size of the file `reserve`, which is deleted on a full disk to make room for the commit
/// that prunes runs.
const RESERVE_BYTES: usize = 64 << 10;

/// The file that has the format's version. The version is kept outside sled, because merely
/// opening sled writes to it, and a store of a newer format must be left untouched.
const FORMAT_FILE: &str = "format";

/// This file repeats [`FORMAT_FILE`], so that damage to that file is not mistaken for another
/// version.
const FORMAT_COPY_FILE: &str = "format.copy";

/// The folder `store` in a home (ssdrig's state folder). Its methods give the paths of the files in
/// it.
#[derive(Debug, Clone)]
pub(super) struct StoreFolder(PathBuf);

/// Keeps other processes out of the store until it is dropped.
#[derive(Debug)]
pub(super) struct StoreLock {
    _folder: File,
    /// The file `format` is locked too, because the first release of ssdrig locks only that file,
    /// and not the folder.
    _format_file: File,
}

/// The versions that the file `format` and its copy name. Each is `None` if it cannot be read.
#[derive(Debug, Clone, Copy)]
pub(super) struct FormatVersions {
    pub main: Option<u32>,
    pub copy: Option<u32>,
}

/// The free space on the store's disk, and what it still allows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DiskSpace {
    pub free_bytes: u64,
    /// The free space below which new runs are refused.
    min_free_bytes: u64,
}

impl DiskSpace {
    /// Returns a message for the user if the disk is too full to accept new runs.
    pub fn shortage(self) -> Option<String> {
        if self.free_bytes >= self.min_free_bytes {
            return None;
        }
        Some(format!(
            "the coordinator's disk has under {} free; make room there, for example with \
             `ssdrig prune`",
            rough_size(self.min_free_bytes)
        ))
    }

    /// Returns whether there is room for the results of the runs that have already started.
    pub fn has_room_for_results(self) -> bool {
        self.free_bytes >= self.min_free_bytes / 2
    }

    /// Returns whether the disk is too full even to open sled.
    pub(super) fn is_full(self) -> bool {
        self.free_bytes < FULL_DISK_FREE_BYTES
    }
}

impl StoreFolder {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("store"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn sled(&self) -> PathBuf {
        self.join("sled")
    }

    /// Returns the file that holds the checksum of sled's files. It exists only after a clean
    /// close.
    pub fn seal(&self) -> PathBuf {
        self.join("sled.seal")
    }

    /// Returns the folder that has a subfolder for each generation of the write-ahead log.
    pub fn logs(&self) -> PathBuf {
        self.join("log")
    }

    pub fn log(&self, generation: u32) -> PathBuf {
        self.logs().join(generation.to_string())
    }

    pub fn bays(&self) -> PathBuf {
        self.join("bays")
    }

    pub fn samples(&self, id: RunId, bay: u32) -> PathBuf {
        let subfolder = (id.0 / RUNS_PER_FOLDER).to_string();
        self.bays().join(subfolder).join(format!("{id}-{bay}.samples"))
    }

    pub fn timeline(&self, id: RunId, bay: u32) -> PathBuf {
        self.samples(id, bay).with_extension("timeline")
    }

    pub fn damaged(&self) -> PathBuf {
        self.join("damaged")
    }

    fn drafts(&self) -> PathBuf {
        self.join("drafts")
    }

    fn reserve(&self) -> PathBuf {
        self.join("reserve")
    }

    /// Creates a temporary folder for unfinished files. If a crash leaves it behind, it is deleted
    /// when the store is next opened.
    pub fn new_draft(&self) -> io::Result<TempDir> {
        fs::create_dir_all(self.drafts())?;
        tempfile::tempdir_in(self.drafts())
    }

    pub fn delete_drafts(&self) -> io::Result<()> {
        remove_if_exists(&self.drafts())
    }

    /// Returns an unused path in the `damaged` folder, at which to keep the file or folder `path`.
    pub fn unused_damaged_path(&self, path: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(self.damaged())?;
        let relative_path = path.strip_prefix(&self.0).unwrap_or(path);
        let name = relative_path.to_string_lossy().replace('/', "-");

        let mut suffix: u32 = 1;
        loop {
            let candidate = self.damaged().join(format!("{name}.{suffix}"));
            if !candidate.exists() {
                return Ok(candidate);
            }
            suffix += 1;
        }
    }

    /// Moves a file or folder into the `damaged` folder, if it exists.
    pub fn move_to_damaged(&self, path: &Path) -> io::Result<()> {
        if path.exists() {
            fs::rename(path, self.unused_damaged_path(path)?)?;
        }
        Ok(())
    }

    /// Creates the folder if necessary, and locks it. Returns `None` if another process holds the
    /// lock.
    pub fn try_lock(&self) -> io::Result<Option<StoreLock>> {
        // The folder is private, because the store has the lab's TLS key.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let format_file = File::options().append(true).create(true).open(self.join(FORMAT_FILE))?;
        let folder = File::open(&self.0)?;
        if !try_lock(&folder)? || !try_lock(&format_file)? {
            return Ok(None);
        }
        Ok(Some(StoreLock { _folder: folder, _format_file: format_file }))
    }

    pub fn read_format(&self) -> FormatVersions {
        let read = |name| fs::read_to_string(self.join(name)).ok()?.trim().parse().ok();
        FormatVersions { main: read(FORMAT_FILE), copy: read(FORMAT_COPY_FILE) }
    }

    /// Durably marks the store as having this release's format.
    pub fn write_format(&self) -> io::Result<()> {
        let text = format!("{FORMAT}\n");
        // The main file is written last, because changing it is what completes an upgrade.
        for name in [FORMAT_COPY_FILE, FORMAT_FILE] {
            // The files are overwritten in place, because the lock is on the open file `format`. A
            // new file that was renamed over it would not be locked.
            let file =
                File::options().write(true).create(true).truncate(false).open(self.join(name))?;
            file.write_all_at(text.as_bytes(), 0)?;
            file.set_len(text.len() as u64)?;
            file.sync_all()?;
        }
        sync_path(&self.0)
    }

    pub fn disk_space(&self) -> io::Result<DiskSpace> {
        let space = rustix::fs::statvfs(&self.0)?;
        let total_bytes = space.f_blocks * space.f_frsize;
        Ok(DiskSpace {
            free_bytes: space.f_bavail * space.f_frsize,
            min_free_bytes: MIN_FREE_BYTES.min(total_bytes / 10),
        })
    }

    /// Creates the file `reserve`, unless it exists and has the right size.
    pub fn ensure_reserve(&self) -> io::Result<()> {
        let path = self.reserve();
        if path.metadata().is_ok_and(|metadata| metadata.len() == RESERVE_BYTES as u64) {
            return Ok(());
        }
        // The bytes are random, because zeros would take no space on a compressing file system.
        let mut bytes = vec![0; RESERVE_BYTES];
        getrandom::fill(&mut bytes).map_err(io::Error::other)?;
        fs::write(path, bytes)
    }

    /// Frees enough space on a full disk for a small commit.
    pub fn delete_reserve(&self) -> io::Result<()> {
        remove_if_exists(&self.reserve())
    }
}

/// Locks `file` without waiting. Returns `false` if the lock is already taken.
pub(super) fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Calls fsync on a file or a folder. Syncing a folder makes creations, renames and deletions in it
/// durable.
pub(super) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Removes a file, or a folder with everything in it. It is not an error if nothing is there.
pub(super) fn remove_if_exists(path: &Path) -> io::Result<()> {
    let result = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Returns the folder that contains `file`. Panics if the path has no parent.
pub(super) fn parent_folder(file: &Path) -> &Path {
    file.parent().expect("the file is in a folder")
}

/// Returns the last component of `path`, or an empty string if that is not valid UTF-8.
pub(super) fn file_name(path: &Path) -> &str {
    path.file_name().unwrap_or_default().to_str().unwrap_or_default()
}

/// Lists every file in `folder` and its subfolders, sorted by path. A missing folder has no files.
pub(super) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// Copies every file in the folder `from` to the same relative path in the folder `to`.
pub(super) fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    for path in files_in(from)? {
        let copy = to.join(path.strip_prefix(from).expect("the file was listed under `from`"));
        fs::create_dir_all(parent_folder(&copy))?;
        fs::copy(path, copy)?;
    }
    Ok(())
}
