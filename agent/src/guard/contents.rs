//! What a drive holds, as far as can be told without understanding it.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::MmapMut;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::blkid::Copies;
use super::signatures::{self, Signature};

const CHUNK_BYTES: u64 = 1 << 20;

/// A larger device than this many chunks is sampled at this many places. A file with more than this
/// allocated is taken to hold data.
const MAX_CHUNKS: u64 = 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Contents {
    pub(super) signatures: Vec<Signature>,
    pub holds_data: bool,
}

impl Contents {
    pub(super) fn of(file: &File, capacity_bytes: u64) -> io::Result<Self> {
        let signatures = signatures::find(file, capacity_bytes, Copies::All)?;
        let holds_data = !signatures.is_empty() || has_anything_but_zeros(file, capacity_bytes)?;
        Ok(Self { signatures, holds_data })
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = Vec::new();
        for signature in &self.signatures {
            if !names.contains(&signature.name.as_str()) {
                names.push(&signature.name);
            }
        }
        match (names.is_empty(), self.holds_data) {
            (false, _) => f.write_str(&names.join(" and ")),
            (true, true) => f.write_str("data of no known kind"),
            (true, false) => f.write_str("no data that a quick look finds"),
        }
    }
}

fn has_anything_but_zeros(file: &File, capacity_bytes: u64) -> io::Result<bool> {
    let mut chunk = MmapMut::map_anon(CHUNK_BYTES as usize)?;
    let mut has_data_at = |offset| {
        let read = file.read_at(&mut chunk, offset)?;
        io::Result::Ok(chunk[..read].iter().any(|byte| *byte != 0))
    };
    // A file knows where its holes are, so all the rest of it is read.
    let chunks = if file.metadata()?.is_file() {
        1
    } else {
        capacity_bytes.div_ceil(MAX_CHUNKS * CHUNK_BYTES)
    };
    let (mut offset, mut chunks_read) = (0, 0);
    while offset < capacity_bytes {
        offset = match seek(file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => return Ok(false),
            found => found.unwrap_or(offset) / CHUNK_BYTES * CHUNK_BYTES,
        };
        // What cannot be read may well hold data.
        if chunks_read == MAX_CHUNKS || has_data_at(offset).unwrap_or(true) {
            return Ok(true);
        }
        (offset, chunks_read) = (offset + chunks * CHUNK_BYTES, chunks_read + 1);
    }
    has_data_at(capacity_bytes.saturating_sub(CHUNK_BYTES).next_multiple_of(4096)).or(Ok(true))
}
