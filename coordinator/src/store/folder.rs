//! The store's folder: where each file is, the lock, the format's version, and the room that is left.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use ssdrig_model::ids::RunId;
use ssdrig_model::units::rough_size;
use tempfile::TempDir;

use super::layout::FORMAT;

const RUNS_PER_FOLDER: u64 = 1000;

/// No new work is taken with less than this free, or a tenth of a small file system, and no results with
/// less than half of that.
const LEAST_FREE_BYTES: u64 = 512 << 20;

/// With less than this free, sled may fail to open.
const FULL_BYTES: u64 = 2 << 20;

/// A file of this size is given up on a full disk, to make room for the commit that prunes.
const RESERVE_BYTES: usize = 64 << 10;

/// The second has the same as the first, so that damage is not taken for another version.
const FORMAT_FILES: [&str; 2] = ["format", "format.copy"];

#[derive(Debug, Clone)]
pub(super) struct StoreFolder(pub PathBuf);

/// Keeps other processes out. The first release locks only the file `format`.
#[derive(Debug)]
pub(super) struct StoreLock(#[expect(dead_code, reason = "they hold the locks")] [File; 2]);

/// How full the store's disk is.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub free_bytes: u64,
    least_bytes: u64,
}

impl Room {
    /// Why no new work may be taken, if none may.
    pub fn shortage(self) -> Option<String> {
        if self.free_bytes >= self.least_bytes {
            return None;
        }
        Some(format!(
            "the coordinator's disk has under {} free; make room there, as with `ssdrig prune`",
            rough_size(self.least_bytes)
        ))
    }

    pub fn takes_results(self) -> bool {
        self.free_bytes >= self.least_bytes / 2
    }

    pub(super) fn is_full(self) -> bool {
        self.free_bytes < FULL_BYTES
    }
}

impl StoreFolder {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("store"))
    }

    pub fn sled(&self) -> PathBuf {
        self.0.join("sled")
    }

    pub fn seal(&self) -> PathBuf {
        self.0.join("sled.seal")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("log")
    }

    pub fn log(&self, generation: u32) -> PathBuf {
        self.logs().join(generation.to_string())
    }

    pub fn bays(&self) -> PathBuf {
        self.0.join("bays")
    }

    pub fn samples(&self, id: RunId, bay: u32) -> PathBuf {
        self.bays().join((id.0 / RUNS_PER_FOLDER).to_string()).join(format!("{id}-{bay}.samples"))
    }

    pub fn timeline(&self, id: RunId, bay: u32) -> PathBuf {
        self.samples(id, bay).with_extension("timeline")
    }

    pub fn damaged(&self) -> PathBuf {
        self.0.join("damaged")
    }

    /// A new folder for work that is not finished. Whatever a crash leaves there goes at the next opening.
    pub fn draft(&self) -> io::Result<TempDir> {
        let drafts = self.0.join("drafts");
        fs::create_dir_all(&drafts)?;
        tempfile::tempdir_in(drafts)
    }

    pub fn clear_drafts(&self) -> io::Result<()> {
        remove_if_there(&self.0.join("drafts"))
    }

    /// A new place in which to keep the damaged file or folder at `path`.
    pub fn place_aside(&self, path: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(self.damaged())?;
        let name = path.strip_prefix(&self.0).unwrap_or(path).to_string_lossy().replace('/', "-");
        let mut places = (1..).map(|number: u32| self.damaged().join(format!("{name}.{number}")));
        Ok(places.find(|place| !place.exists()).expect("the numbers do not run out"))
    }

    pub fn move_aside(&self, path: &Path) -> io::Result<()> {
        if path.exists() { fs::rename(path, self.place_aside(path)?) } else { Ok(()) }
    }

    /// Makes the folder if need be. `None` if another process has it.
    pub fn try_lock(&self) -> io::Result<Option<StoreLock>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let format =
            File::options().append(true).create(true).open(self.0.join(FORMAT_FILES[0]))?;
        let files = [File::open(&self.0)?, format];
        for file in &files {
            if !try_lock(file)? {
                return Ok(None);
            }
        }
        Ok(Some(StoreLock(files)))
    }

    /// What the file `format` and its copy say. The version is outside sled, because merely opening
    /// sled writes to it.
    pub fn formats(&self) -> [Option<u32>; 2] {
        FORMAT_FILES.map(|name| fs::read_to_string(self.0.join(name)).ok()?.trim().parse().ok())
    }

    /// It writes the files in place, because the first is also a lock.
    pub fn write_format(&self) -> io::Result<()> {
        let text = format!("{FORMAT}\n");
        for name in FORMAT_FILES.into_iter().rev() {
            let file =
                File::options().write(true).create(true).truncate(false).open(self.0.join(name))?;
            file.write_all_at(text.as_bytes(), 0)?;
            file.set_len(text.len() as u64)?;
            file.sync_all()?;
        }
        sync_path(&self.0)
    }

    pub fn room(&self) -> io::Result<Room> {
        let space = rustix::fs::statvfs(&self.0)?;
        Ok(Room {
            free_bytes: space.f_bavail * space.f_frsize,
            least_bytes: LEAST_FREE_BYTES.min(space.f_blocks * space.f_frsize / 10),
        })
    }

    pub fn keep_reserve(&self) -> io::Result<()> {
        let path = self.0.join("reserve");
        if path.metadata().is_ok_and(|it| it.len() == RESERVE_BYTES as u64) {
            return Ok(());
        }
        // A file system that compresses would give no room to zeros.
        let mut bytes = vec![0; RESERVE_BYTES];
        getrandom::fill(&mut bytes).map_err(io::Error::other)?;
        fs::write(path, bytes)
    }

    pub fn give_up_reserve(&self) -> io::Result<()> {
        remove_if_there(&self.0.join("reserve"))
    }
}

/// `false` if another process has the lock.
pub(super) fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(super) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Removes a file, or a folder with all that is in it.
pub(super) fn remove_if_there(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Every file in `folder` and below, in the order of their paths. A missing folder has none.
pub(super) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if folder.exists() {
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                files.push(entry.into_path());
            }
        }
    }
    Ok(files)
}

pub(super) fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    for path in files_in(from)? {
        let copy = to.join(path.strip_prefix(from).expect("it is in there"));
        fs::create_dir_all(copy.parent().expect("it is in a folder"))?;
        fs::copy(path, copy)?;
    }
    Ok(())
}
