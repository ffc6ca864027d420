//! Checksummed frames, which all of the store's own files are made of.
//!
//! A frame is its payload's length, the payload's CRC-32, and a CRC-32 of those two, of the frame's
//! offset and of the file's seed. All are 32 bits, little-endian. So a length is never trusted
//! unchecked, a frame in the wrong place or file is unsound, and the next sound frame can be found.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(super) const HEADER_BYTES: u64 = 12;

const PAGE_BYTES: u64 = 4096;

pub(super) fn encode(seed: u32, offset: u64, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).expect("nothing is written in such large pieces");
    let mut frame = Vec::with_capacity(HEADER_BYTES as usize + payload.len());
    frame.extend(length.to_le_bytes());
    frame.extend(crc32fast::hash(payload).to_le_bytes());
    frame.extend(header_checksum(seed, offset, &frame));
    frame.extend(payload);
    frame
}

fn header_checksum(seed: u32, offset: u64, header: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(&offset.to_le_bytes());
    hasher.update(&header[..8]);
    hasher.finalize().to_le_bytes()
}

/// Reads a file of frames. A file that is missing has none, and a bad sector is an unsound frame.
#[derive(Debug)]
pub(super) struct Frames {
    file: Option<File>,
    seed: u32,
    /// The file's length when it was opened.
    pub bytes: u64,
}

impl Frames {
    pub const NONE: Self = Self { file: None, seed: 0, bytes: 0 };

    pub fn open(path: &Path, seed: u32) -> io::Result<Self> {
        match File::open(path) {
            Ok(file) => Ok(Self { bytes: file.metadata()?.len(), file: Some(file), seed }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::NONE),
            Err(error) => Err(error),
        }
    }

    /// Has what follows read from the disk, where the page cache would hide a bad sector.
    pub fn bypass_cache(&self) {
        if let Some(file) = &self.file {
            let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
        }
    }

    /// The payload of the frame at `offset`, if that is sound.
    pub fn read(&self, offset: u64) -> Option<Vec<u8>> {
        let (file, mut header) = (self.file.as_ref()?, [0; HEADER_BYTES as usize]);
        file.read_exact_at(&mut header, offset).ok()?;
        let mut payload = vec![0; self.payload_bytes(offset, &header)?];
        file.read_exact_at(&mut payload, offset + HEADER_BYTES).ok()?;
        (crc32fast::hash(&payload).to_le_bytes() == header[4..8]).then_some(payload)
    }

    fn payload_bytes(&self, offset: u64, header: &[u8]) -> Option<usize> {
        let length = u32::from_le_bytes(*header.first_chunk()?);
        let is_sound = length > 0
            && offset + HEADER_BYTES + u64::from(length) <= self.bytes
            && header_checksum(self.seed, offset, header) == header[8..];
        is_sound.then_some(length as usize)
    }

    /// The offset of the first sound frame that begins after `offset`, and before `end`.
    pub fn next_sound(&self, offset: u64, end: u64) -> Option<u64> {
        let (file, end) = (self.file.as_ref()?, end.min(self.bytes));
        let mut start = offset + 1;
        while start < end {
            let mut window = [0; (PAGE_BYTES + HEADER_BYTES - 1) as usize];
            let length = file.read_at(&mut window, start).unwrap_or(0);
            for (offset, header) in
                (start..end).zip(window[..length].windows(HEADER_BYTES as usize))
            {
                if self.payload_bytes(offset, header).is_some() && self.read(offset).is_some() {
                    return Some(offset);
                }
            }
            start = (start + 1).next_multiple_of(PAGE_BYTES);
        }
        None
    }
}
