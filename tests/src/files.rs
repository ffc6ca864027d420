//! Copying, listing and corrupting the files of a test's home.

use std::fs;
use std::path::{Path, PathBuf};

/// Copies everything under `from` into `to`, and creates `to` if necessary.
pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let entry = entry.unwrap();
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

/// Returns the sorted paths of all the files in `folder` and its subfolders.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_in(&path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// Corrupts `file` by inverting one bit of the byte at `offset`. A second call undoes the first.
pub fn flip_bit(file: &Path, offset: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[offset] ^= 1 << 4;
    fs::write(file, bytes).unwrap();
}
