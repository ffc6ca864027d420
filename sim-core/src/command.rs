//! The commands that a host sends to a drive, and the completions and counters that it gets back.

/// The [`Command::compression_ratio`] of data that does not compress.
pub(crate) const INCOMPRESSIBLE: u32 = 1 << 16;

/// One command for a drive, to pass to [`Simulation::submit`](crate::Simulation::submit).
///
/// Offsets and lengths are in bytes. A range must be whole sectors and lie within the drive, or the
/// command fails with [`CommandError::BadRange`].
///
/// ```
/// use ssdrig_sim_core::Command;
///
/// // Write 4 KiB at offset 1 MiB, with data that compresses to half its size.
/// let write = Command::write(1 << 20, 4096).compressing_to(0.5);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Command {
    pub(crate) op: Op,
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
    pub(crate) stamp: u64,
    /// A write's compressed size as a fraction of its full size, in 65,536ths.
    pub(crate) compression_ratio: u32,
    pub(crate) worker: u16,
}

/// The operation that a [`Command`] asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Read,
    Write,
    Trim,
    Flush,
    Erase,
}

/// Whether drives remember the [stamp](Command::stamped) of each write, which costs memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StampMode {
    Discard,
    Keep,
    /// The drives also remember what their volatile buffers hold, for a power cut to take back.
    KeepWithBuffers,
}

impl Command {
    #[inline]
    fn new(op: Op, offset: u64, bytes: u64) -> Self {
        Self { op, offset, bytes, stamp: 0, compression_ratio: INCOMPRESSIBLE, worker: 0 }
    }

    /// Reads `bytes` bytes at `offset`.
    #[inline]
    pub fn read(offset: u64, bytes: u64) -> Self {
        Self::new(Op::Read, offset, bytes)
    }

    /// Writes `bytes` bytes at `offset`. The write completes once the drive's write buffer has
    /// accepted the data.
    ///
    /// An SSD maps addresses in units of 4 KiB, unless its model sets a larger one. Writing part of
    /// a unit costs a read-modify-write of the whole unit.
    #[inline]
    pub fn write(offset: u64, bytes: u64) -> Self {
        Self::new(Op::Write, offset, bytes)
    }

    /// Tells the drive that `bytes` bytes at `offset` are no longer in use (TRIM). The drive unmaps
    /// only the units that the range covers completely.
    ///
    /// The command fails with [`CommandError::Unsupported`] unless
    /// [`Bay::can_trim`](crate::Bay::can_trim) is true.
    pub fn trim(offset: u64, bytes: u64) -> Self {
        Self::new(Op::Trim, offset, bytes)
    }

    /// Completes once all earlier writes would survive a loss of power.
    ///
    /// An SSD pads and programs any partly filled page, and drains its write buffer. It does
    /// neither if its [`Model`](crate::Model) sets `power_loss_protection`. A hard disk waits until
    /// its cache is on the platter. A drive with the quirk `ignores_flush` waits for nothing.
    pub fn flush() -> Self {
        Self::new(Op::Flush, 0, 0)
    }

    /// Erases the whole drive, as a secure erase does. The drive is then as new, except that its
    /// [`Counters`] are not reset.
    ///
    /// The command fails with [`CommandError::Unsupported`] unless
    /// [`Bay::can_erase`](crate::Bay::can_erase) is true.
    pub fn erase() -> Self {
        Self::new(Op::Erase, 0, 0)
    }

    /// Declares that a write's data compresses to `share` of its size, from 0 to 1. By default,
    /// data is incompressible.
    ///
    /// Compression matters only on a drive whose model sets `compresses_to`.
    #[inline]
    pub fn compressing_to(self, share: f32) -> Self {
        let compression_ratio = (share.clamp(0.0, 1.0) * INCOMPRESSIBLE as f32) as u32;
        Self { compression_ratio, ..self }
    }

    /// Says which of the host's workers (threads) sends the command. The default is worker 0.
    ///
    /// This matters only on a drive whose model has a `[host]` table. Each worker then handles one
    /// command at a time, for all such drives together.
    #[inline]
    pub fn sent_by(self, worker: u16) -> Self {
        Self { worker, ..self }
    }

    /// Labels a write with a number that stands in for its data. The default stamp is 0.
    ///
    /// [`Simulation::stamp_at`](crate::Simulation::stamp_at) returns the stamp that an address
    /// holds. A `flipped-bit` fault inverts the top bit of the stored stamp.
    #[inline]
    pub fn stamped(self, stamp: u64) -> Self {
        Self { stamp, ..self }
    }
}

/// The outcome of one command, from
/// [`Simulation::next_completion`](crate::Simulation::next_completion).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The bay that the command was submitted to, which is the drive's index in the simulation.
    pub bay: usize,
    /// The caller's own number for the command, as it was passed to
    /// [`submit`](crate::Simulation::submit).
    pub tag: u32,
    /// Whether the command succeeded, or why it failed.
    pub result: Result<(), CommandError>,
}

/// The reason why a command failed. A failed command changes none of the drive's data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// The range is empty, is not whole sectors, or passes the end of the drive.
    #[error("the range is not whole sectors within the drive")]
    BadRange,
    /// The command is a TRIM or an erase, and the drive or its bridge does not support it.
    #[error("the drive does not support the command")]
    Unsupported,
    /// A `media-error` fault in the drive's model made the read or write fail.
    #[error("media error")]
    Media,
    /// A `lost` fault in the drive's model has disconnected the drive, or its power is off.
    #[error("the drive is gone")]
    Lost,
}

/// A drive's SMART-like counters, from [`Simulation::counters`](crate::Simulation::counters).
///
/// Totals run from the start of the simulation. Write amplification over an interval is the growth
/// of `flash_bytes_written` divided by that of `host_bytes_written`. On a hard disk, the counters
/// about flash stay 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Bytes that the host has read. A read counts as soon as it is submitted, unless it fails.
    pub host_bytes_read: u64,
    /// Bytes that the host has written. A write counts as soon as it is submitted, unless it fails.
    pub host_bytes_written: u64,
    /// Bytes written to flash: the host's data after compression, the copies that garbage
    /// collection makes, the padding that flushes add, and any parity and map.
    pub flash_bytes_written: u64,
    /// The number of flash blocks erased.
    pub blocks_erased: u64,
    /// The block erases so far, in millionths of the erases that the flash is rated for. A drive
    /// with several controllers reports the controller whose flash is most worn.
    pub wear_ppm: u64,
    /// Bytes of flash that hold valid data now, after compression.
    pub flash_bytes_valid: u64,
    /// The number of commands that failed with [`CommandError::Media`].
    pub media_errors: u64,
    /// The energy that the drive has used, or `None` if its model has no `[power]` table.
    pub microjoules: Option<u64>,
    /// The temperature of the drive's hottest controller in thousandths of a degree Celsius, or
    /// `None` if its model has no `[thermal]` table.
    pub millicelsius: Option<i64>,
    /// The time that the drive has spent throttled, summed over its controllers.
    pub throttled_ns: u64,
}
