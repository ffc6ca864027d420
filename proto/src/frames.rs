//! Messages in a file that a crash may cut short. A frame is a length, a CRC-32, and that many bytes
//! of protobuf. The numbers are 32 bits, little-endian.

use std::io::{self, Read};
use std::ops::Range;

use prost::Message;

pub const PREFIX_BYTES: u64 = 8;

pub fn push(bytes: &mut Vec<u8>, message: &impl Message) {
    let payload = message.encode_to_vec();
    bytes.extend((payload.len() as u32).to_le_bytes());
    bytes.extend(crc32fast::hash(&payload).to_le_bytes());
    bytes.extend(payload);
}

/// The next frame's payload. `None` if it is not all there, or not sound.
pub fn read(source: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut take = |bytes: u64| {
        let mut buffer = Vec::new();
        source.by_ref().take(bytes).read_to_end(&mut buffer).map(|_| buffer)
    };
    let prefix = take(PREFIX_BYTES)?;
    let &[length, crc32] = prefix.as_chunks().0 else { return Ok(None) };
    let length = u32::from_le_bytes(length);
    let payload = take(length.into())?;
    // A crash can leave zeros, which would pass for an empty frame.
    let is_sound = length > 0
        && payload.len() == length as usize
        && crc32fast::hash(&payload) == u32::from_le_bytes(crc32);
    Ok(is_sound.then_some(payload))
}

/// The place and the payload of each sound frame in `bytes`, wherever it begins. It passes over any
/// frame of more than a mebibyte, which keeps the search through damaged bytes quick.
pub fn salvage(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Vec<u8>)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        while let Some(length) = bytes[offset..].first_chunk().map(|it| u32::from_le_bytes(*it)) {
            if length <= 1 << 20
                && let Ok(Some(payload)) = read(&mut &bytes[offset..])
            {
                let place = offset..offset + PREFIX_BYTES as usize + payload.len();
                offset = place.end;
                return Some((place, payload));
            }
            offset += 1;
        }
        None
    })
}
