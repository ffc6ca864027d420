//! Operations on the small files in a home (ssdrig's state folder): writing and removing them so
//! that a crash leaves no partial file, checksumming them, listing them and locking them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// The start of the first line of a TOML file that has a checksum.
const CHECKSUM_PREFIX: &str = "# checksum ";

/// Replaces the file at `path` with `contents`, atomically and durably. Only the owner can read the
/// new file. The file is returned with an `flock` on it, which is taken before any other process
/// can see the file.
pub(crate) fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<File> {
    let folder = parent_folder(path);
    fs::create_dir_all(folder)?;

    // The data is fsynced before the rename, so that the name never leads to a partial file.
    let mut temporary = NamedTempFile::new_in(folder)?;
    temporary.write_all(contents)?;
    temporary.as_file().sync_all()?;
    temporary.as_file().lock()?;
    let file = temporary.persist(path)?;

    // The rename is durable only once the folder is fsynced.
    File::open(folder)?.sync_all()?;
    Ok(file)
}

/// Returns TOML `text` with a first line that has its checksum. The line is a TOML comment, so
/// releases of ssdrig that know no checksums can still read the file.
pub(crate) fn with_checksum(text: &str) -> String {
    format!("{CHECKSUM_PREFIX}{:08x}\n{text}", crc32fast::hash(text.as_bytes()))
}

/// Fails if `text` begins with a checksum that does not match the rest. Text without a checksum
/// passes, so that a user can edit a file by hand.
pub(crate) fn check_checksum(text: &str) -> Result<(), &'static str> {
    let after_first_line = text.split_once('\n').map_or("", |(_, rest)| rest);
    if text.starts_with(CHECKSUM_PREFIX) && text != with_checksum(after_first_line) {
        return Err("its checksum is wrong; if you have edited it, delete its first line");
    }
    Ok(())
}

/// Removes a file durably. A file that does not exist is not an error.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Ok(()) => File::open(parent_folder(path))?.sync_all(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Reads a whole file, and fails if it is longer than `max_bytes`.
pub(crate) fn read_at_most(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // One byte more than the limit is enough to show that the file is too long.
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than {} KiB", max_bytes / 1024)));
    }
    Ok(bytes)
}

/// Returns the sorted paths in `folder` that have this `extension`. A missing folder has none.
pub(crate) fn list(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };

    let mut paths = Vec::new();
    for entry in entries {
        let path = entry?.path();
        if path.extension().is_some_and(|found| found == extension) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Locks the file at `path`, and creates it if necessary. Returns `None` if it is locked already.
/// The lock lasts until the returned file is closed.
pub(crate) fn try_lock(path: &Path) -> io::Result<Option<File>> {
    fs::create_dir_all(parent_folder(path))?;
    let file = File::options().create(true).append(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

fn parent_folder(file_path: &Path) -> &Path {
    file_path.parent().expect("a file's path has a parent")
}
