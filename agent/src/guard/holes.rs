//! Finds the holes of a sparse file, which are the ranges that hold no data.

use std::fs::File;
use std::ops::Range;

use rustix::fs::{SeekFrom, seek};

/// Returns the holes in the first `size_bytes` of `file`, in order. A device has none, and nor has
/// a file whose file system does not report them.
pub(super) fn holes(file: &File, size_bytes: u64) -> impl Iterator<Item = Range<u64>> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let start = seek(file, SeekFrom::Hole(offset)).ok()?;
        // `SEEK_HOLE` treats the end of the file as a hole.
        if start >= size_bytes {
            return None;
        }
        // `SEEK_DATA` fails if the hole reaches the end of the file.
        offset = seek(file, SeekFrom::Data(start)).unwrap_or(size_bytes).min(size_bytes);
        Some(start..offset)
    })
}
