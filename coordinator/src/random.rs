//! Random bytes from the operating system, for tokens and for the lab's secret salt.

use std::io;

/// Returns `N` bytes that are unpredictable enough to be a secret.
pub(crate) fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}
