//! Frames protobuf messages for a file that a crash may cut short.
//!
//! A frame is the length of its payload, the payload's CRC-32, and then the payload. The length and
//! the CRC are each 32 bits, little-endian.

use std::io::{self, Read};
use std::ops::Range;

use prost::Message;

/// The size of the length and the CRC that come before a frame's payload.
pub const PREFIX_BYTES: u64 = 8;

/// The largest payload that [`salvage`] finds. Damaged bytes often look like a huge length, so this
/// limit keeps the search through them quick.
const MAX_SALVAGED_BYTES: u32 = 1 << 20;

/// Appends `message` to `bytes` as one frame.
pub fn push(bytes: &mut Vec<u8>, message: &impl Message) {
    let payload = message.encode_to_vec();
    bytes.extend((payload.len() as u32).to_le_bytes());
    bytes.extend(crc32fast::hash(&payload).to_le_bytes());
    bytes.extend(payload);
}

/// Reads the next frame, and returns its payload. Returns `None` at the end of `source`, or if the
/// frame is incomplete or damaged.
pub fn read(source: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let prefix = read_up_to(source, PREFIX_BYTES)?;
    let (words, _) = prefix.as_chunks();
    let &[length, crc32] = words else { return Ok(None) };
    let length = u32::from_le_bytes(length);
    let crc32 = u32::from_le_bytes(crc32);

    // A crash can leave zeros in a file, and those would pass for a valid empty frame. A length of
    // zero therefore counts as damage.
    if length == 0 {
        return Ok(None);
    }
    let payload = read_up_to(source, length.into())?;
    if payload.len() != length as usize || crc32fast::hash(&payload) != crc32 {
        return Ok(None);
    }
    Ok(Some(payload))
}

/// Reads `max_bytes` from `source`, or fewer if the source ends first.
fn read_up_to(source: &mut impl Read, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::new();
    source.by_ref().take(max_bytes).read_to_end(&mut buffer)?;
    Ok(buffer)
}

/// Searches damaged `bytes` for intact frames, which may start at any offset. Yields the range and
/// the payload of each one. A frame whose payload is larger than 1 MiB is not found.
pub fn salvage(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Vec<u8>)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        while let Some(length) = bytes[offset..].first_chunk() {
            if u32::from_le_bytes(*length) <= MAX_SALVAGED_BYTES
                && let Ok(Some(payload)) = read(&mut &bytes[offset..])
            {
                let range = offset..offset + PREFIX_BYTES as usize + payload.len();
                offset = range.end;
                return Some((range, payload));
            }
            offset += 1;
        }
        None
    })
}
