//! Checksummed frames. The write-ahead log, the file `sled.seal`, the sample files and backups all
//! consist of these frames.
//!
//! ```text
//! bytes 0..4    the payload's length, which is never 0
//! bytes 4..8    the payload's CRC-32
//! bytes 8..12   a CRC-32 of the file's seed, the frame's offset in the file, and bytes 0..8
//! bytes 12..    the payload
//! ```
//!
//! The numbers are little-endian. The *seed* is a number that the caller chooses for each file, and
//! from which the header's CRC starts. Because the header has its own checksum, a damaged length is
//! never trusted, a frame at the wrong offset or in the wrong file is rejected, and a reader can
//! search for the next intact frame after damage.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

const HEADER_BYTES: u64 = 12;

/// The positions of the two checksums in a frame's header.
const PAYLOAD_CHECKSUM: Range<usize> = 4..8;
const HEADER_CHECKSUM: Range<usize> = 8..12;

/// A search for an intact frame reads one page of this size at a time, and skips any page that
/// cannot be read.
const SEARCH_PAGE_BYTES: u64 = 4096;

/// Returns the size of the frame that holds `payload`.
pub(super) fn frame_bytes(payload: &[u8]) -> u64 {
    HEADER_BYTES + payload.len() as u64
}

/// Returns the frame for `payload`. It is valid only at `offset` in a file whose checksums start
/// from this `seed`.
pub(super) fn encode(seed: u32, offset: u64, payload: &[u8]) -> Vec<u8> {
    assert!(!payload.is_empty(), "a reader would take an empty frame for damage");
    let length = u32::try_from(payload.len()).expect("no payload comes near 4 GiB");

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
    hasher.update(&header[..HEADER_CHECKSUM.start]);
    hasher.finalize().to_le_bytes()
}

/// Reads a file of frames. A missing file has no frames, and a read error counts as a damaged
/// frame, so that a bad sector costs only the frames that it holds.
#[derive(Debug)]
pub(super) struct FrameReader {
    file: Option<File>,
    seed: u32,
    /// The file's length when it was opened.
    pub file_bytes: u64,
}

impl FrameReader {
    /// A reader that has no file, and so no frames.
    pub const EMPTY: Self = Self { file: None, seed: 0, file_bytes: 0 };

    pub fn open(path: &Path, seed: u32) -> io::Result<Self> {
        match File::open(path) {
            Ok(file) => Ok(Self { file_bytes: file.metadata()?.len(), file: Some(file), seed }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::EMPTY),
            Err(error) => Err(error),
        }
    }

    /// Asks Linux to drop the file from the page cache. Otherwise a check could read the cached
    /// copy, and miss a bad sector.
    pub fn evict_from_page_cache(&self) {
        if let Some(file) = &self.file {
            let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
        }
    }

    /// Returns the payload of the frame at `offset`, or `None` if no intact frame begins there.
    pub fn read(&self, offset: u64) -> Option<Vec<u8>> {
        let file = self.file.as_ref()?;
        let mut header = [0; HEADER_BYTES as usize];
        file.read_exact_at(&mut header, offset).ok()?;

        let mut payload = vec![0; self.checked_payload_length(offset, &header)?];
        file.read_exact_at(&mut payload, offset + HEADER_BYTES).ok()?;
        if crc32fast::hash(&payload).to_le_bytes() != header[PAYLOAD_CHECKSUM] {
            return None;
        }
        Some(payload)
    }

    /// Returns the payload's length, if `header` is intact and its frame fits in the file.
    fn checked_payload_length(&self, offset: u64, header: &[u8]) -> Option<usize> {
        let length = u32::from_le_bytes(*header.first_chunk()?);
        if length == 0 || offset + HEADER_BYTES + u64::from(length) > self.file_bytes {
            return None;
        }
        if header_checksum(self.seed, offset, header) != header[HEADER_CHECKSUM] {
            return None;
        }
        Some(length as usize)
    }

    /// Returns the offset of the first intact frame that begins after `offset` and before `end`.
    pub fn next_intact(&self, offset: u64, end: u64) -> Option<u64> {
        let file = self.file.as_ref()?;
        let end = end.min(self.file_bytes);
        let mut start = offset + 1;
        while start < end {
            // The window is longer than a page, to include a header that begins in its last bytes.
            let mut window = [0; (SEARCH_PAGE_BYTES + HEADER_BYTES - 1) as usize];
            let read_bytes = file.read_at(&mut window, start).unwrap_or(0);

            let headers = window[..read_bytes].windows(HEADER_BYTES as usize);
            for (candidate, header) in (start..end).zip(headers) {
                if self.checked_payload_length(candidate, header).is_some()
                    && self.read(candidate).is_some()
                {
                    return Some(candidate);
                }
            }
            start = (start + 1).next_multiple_of(SEARCH_PAGE_BYTES);
        }
        None
    }
}
