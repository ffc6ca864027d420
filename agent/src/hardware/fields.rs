//! Reads the fields of the data structures that drives return.

/// Reads the little-endian field of `BYTES` bytes, at most 16, at `offset`.
pub(super) fn read_le<const BYTES: usize>(data: &[u8], offset: usize) -> u128 {
    let mut bytes = [0; 16];
    bytes[..BYTES].copy_from_slice(&data[offset..offset + BYTES]);
    u128::from_le_bytes(bytes)
}
