//! Finds out what a drive holds, so that `ssdrig enroll` can tell the user what would be lost.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::MmapMut;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::blkid::Copies;
use super::signatures::{self, Signature};

/// The size of each read in the search for data.
const CHUNK_BYTES: u64 = 1 << 20;

/// The search for data reads at most this many chunks. A larger device is sampled at even
/// intervals, and a file with more chunks allocated is assumed to hold data.
const MAX_CHUNKS: u64 = 1024;

/// An offset that is a multiple of this is aligned for direct I/O with 512-byte or 4 KiB sectors.
const DIRECT_IO_ALIGNMENT_BYTES: u64 = 4096;

/// What a drive holds before it is enrolled. Its `Display` text completes "the drive holds ...".
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DriveContents {
    /// The partition tables, file systems and volumes on the drive.
    pub(super) signatures: Vec<Signature>,
    /// Whether the drive has a signature, a byte that is not zero, or a region that cannot be read.
    pub holds_data: bool,
}

impl DriveContents {
    pub(super) fn read(file: &File, size_bytes: u64) -> io::Result<Self> {
        let signatures = signatures::find(file, size_bytes, Copies::All)?;
        let holds_data = !signatures.is_empty() || may_hold_data(file, size_bytes)?;
        Ok(Self { signatures, holds_data })
    }
}

impl fmt::Display for DriveContents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A format that keeps several copies of its signature is named once.
        let mut names = Vec::new();
        for signature in &self.signatures {
            if !names.contains(&signature.name.as_str()) {
                names.push(&signature.name);
            }
        }

        if !names.is_empty() {
            f.write_str(&names.join(" and "))
        } else if self.holds_data {
            f.write_str("data in an unknown format")
        } else {
            f.write_str("only zeros in the parts that were checked")
        }
    }
}

/// Searches the drive for a byte that is not zero. If the search cannot tell, it assumes that there
/// is data.
fn may_hold_data(file: &File, size_bytes: u64) -> io::Result<bool> {
    // An anonymous mapping is page-aligned, as direct I/O requires.
    let mut buffer = MmapMut::map_anon(CHUNK_BYTES as usize)?;
    let mut chunk_may_hold_data = |offset| match file.read_at(&mut buffer, offset) {
        Ok(read_bytes) => buffer[..read_bytes].iter().any(|byte| *byte != 0),
        // A chunk that cannot be read may well hold data.
        Err(_) => true,
    };

    // `SEEK_DATA` skips a file's holes, so every chunk of a file that has data can be read. A
    // device has no holes, so it is sampled.
    let stride_chunks =
        if file.metadata()?.is_file() { 1 } else { size_bytes.div_ceil(MAX_CHUNKS * CHUNK_BYTES) };

    let mut offset = 0;
    let mut chunks_read = 0;
    while offset < size_bytes {
        let data_offset = match seek(file, SeekFrom::Data(offset)) {
            Ok(data_offset) => data_offset,
            // The rest of the file is one hole.
            Err(Errno::NXIO) => return Ok(false),
            Err(_) => offset,
        };
        offset = data_offset / CHUNK_BYTES * CHUNK_BYTES;
        if chunks_read == MAX_CHUNKS || chunk_may_hold_data(offset) {
            return Ok(true);
        }
        offset += stride_chunks * CHUNK_BYTES;
        chunks_read += 1;
    }

    // The samples can miss the end of the drive, where some formats keep their metadata.
    let last_chunk_offset =
        size_bytes.saturating_sub(CHUNK_BYTES).next_multiple_of(DIRECT_IO_ALIGNMENT_BYTES);
    Ok(chunk_may_hold_data(last_chunk_offset))
}
