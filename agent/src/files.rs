//! Small files that must be whole after a crash.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

const CHECKSUM: &str = "# checksum ";

/// Puts `contents` at `path` all at once, durably and privately. The file is returned locked, and
/// was locked before anyone else could see it.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> io::Result<File> {
    let folder = path.parent().expect("it is a file's path");
    fs::create_dir_all(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.as_file().lock()?;
    let file = draft.persist(path)?;
    File::open(folder)?.sync_all()?;
    Ok(file)
}

/// TOML `text` after a comment that has its checksum. Earlier releases read that as any comment.
pub(crate) fn with_checksum(text: &str) -> String {
    format!("{CHECKSUM}{:08x}\n{text}", crc32fast::hash(text.as_bytes()))
}

/// Fails if `text` begins with a checksum that the rest of it does not have.
pub(crate) fn check_checksum(text: &str) -> Result<(), &'static str> {
    let rest = text.split_once('\n').map_or("", |(_, rest)| rest);
    if text.starts_with(CHECKSUM) && text != with_checksum(rest) {
        return Err("its checksum is wrong; if you have edited it, delete its first line");
    }
    Ok(())
}

/// Removes a file durably. It need not exist.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed
            .and_then(|()| File::open(path.parent().expect("it is a file's path"))?.sync_all()),
    }
}

pub(crate) fn read_at_most(path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes {
        return Err(io::Error::other(format!("it is larger than {} KiB", most_bytes >> 10)));
    }
    Ok(bytes)
}

/// The files in `folder` with this `extension`, sorted. A missing folder has none.
pub(crate) fn list(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

/// Locks the file at `path`, making it if need be. `None` if another holder has it.
pub(crate) fn try_lock(path: &Path) -> io::Result<Option<File>> {
    fs::create_dir_all(path.parent().expect("it is a file's path"))?;
    let file = File::options().create(true).append(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}
