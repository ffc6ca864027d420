//! What a host sends to a drive, and what it gets back.

/// One command for a drive. Offsets and lengths are in bytes, and must be whole sectors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Command {
    pub(crate) op: Op,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
    pub(crate) stamp: u64,
    /// The share of a write that is left after compression, in 65,536ths.
    pub(crate) entropy: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Read,
    Write,
    Trim,
    Flush,
    Erase,
}

impl Command {
    #[inline]
    fn new(op: Op, offset: u64, bytes: u64) -> Self {
        Self { op, offset, bytes, stamp: 0, entropy: 1 << 16 }
    }

    /// Reads a range.
    #[inline]
    pub fn read(offset: u64, bytes: u64) -> Self {
        Self::new(Op::Read, offset, bytes)
    }

    /// Writes a range. It completes once the drive's buffer has taken the data.
    #[inline]
    pub fn write(offset: u64, bytes: u64) -> Self {
        Self::new(Op::Write, offset, bytes)
    }

    /// Tells the drive that a range is unused. Only whole 4 KiB units are dropped.
    pub fn trim(offset: u64, bytes: u64) -> Self {
        Self::new(Op::Trim, offset, bytes)
    }

    /// Waits until the writes before it would survive a loss of power. An SSD pads and programs any
    /// part-filled page, and drains its buffer, unless its model has `power_loss_protection`.
    pub fn flush() -> Self {
        Self::new(Op::Flush, 0, 0)
    }

    /// Returns the drive to the state in which it was made, but for its counters.
    pub fn erase() -> Self {
        Self::new(Op::Erase, 0, 0)
    }

    /// Says that a write's data compresses to this share of its size, from 0 to 1. Without it, the
    /// data is incompressible.
    #[inline]
    pub fn compressing_to(self, share: f32) -> Self {
        Self { entropy: (share.clamp(0.0, 1.0) * 65_536.0) as u32, ..self }
    }

    /// Marks a write's data, so that [`Simulation::stamp_at`](crate::Simulation::stamp_at) can tell
    /// which write an address holds.
    #[inline]
    pub fn stamped(self, stamp: u64) -> Self {
        Self { stamp, ..self }
    }
}

/// The end of a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The bay that the command was sent to.
    pub bay: usize,
    /// The tag that the command was sent with.
    pub tag: u32,
    /// Whether the drive did as it was told.
    pub result: Result<(), CommandError>,
}

/// Why a drive did not do as it was told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// The range is empty, is not whole sectors, or passes the end of the drive.
    #[error("the range is not whole sectors within the drive")]
    BadRange,
    /// The drive has no such command.
    #[error("the drive does not support the command")]
    Unsupported,
    /// A scheduled fault: the medium could not be read or written.
    #[error("media error")]
    Media,
    /// A scheduled fault: the drive is gone.
    #[error("the drive is gone")]
    Lost,
}

/// A drive's health counters: what it has done since it was made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Bytes that the host read.
    pub host_bytes_read: u64,
    /// Bytes that the host wrote.
    pub host_bytes_written: u64,
    /// Bytes written to flash, by the host, by garbage collection, and as padding by flushes.
    pub flash_bytes_written: u64,
    /// Flash blocks erased.
    pub blocks_erased: u64,
    /// The erases so far, in millionths of those that the flash is rated for.
    pub wear_ppm: u64,
    /// The flash that holds valid data now, after compression.
    pub flash_bytes_valid: u64,
    /// Commands that failed with [`CommandError::Media`].
    pub media_errors: u64,
    /// The energy that it has used, if its model says what it draws.
    pub microjoules: Option<u64>,
}
