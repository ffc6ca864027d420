//! Describes one I/O for the engine, the devices and data verification: what it does, where, and
//! how large it is.

use std::ops::Range;

/// A write's serial number holds the number of its step in the plan, from this bit upwards. A write
/// that the ledger tracks has the number of its layer there instead.
pub(crate) const SERIAL_STEP_SHIFT: u32 = 48;

/// The worker's index starts at this bit of a serial number, and the lower bits count its writes.
pub(crate) const SERIAL_WORKER_SHIFT: u32 = 42;

/// What an I/O asks the drive to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Read,
    Write {
        /// How many bytes of each 512-byte sector are incompressible. The rest are zeros.
        ///
        /// The field is a whole machine word, as `serial` is, because a CPU stalls when it copies a
        /// whole word of which only a part has just been written.
        incompressible_bytes: usize,
        /// The write's serial number. Together with the address, it makes this write's data differ
        /// from that of every other write in the run.
        serial: u64,
    },
    Trim,
    Flush,
    Erase,
}

/// One request to a drive. A flush or an erase has an `offset` and `bytes` of zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Io {
    pub op: Op,
    /// The address of the first byte.
    pub offset: u64,
    pub bytes: u32,
}

impl Io {
    pub const FLUSH: Self = Self { op: Op::Flush, offset: 0, bytes: 0 };

    /// Returns the addresses that the I/O covers.
    #[inline]
    pub fn range(self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.bytes)
    }

    /// Returns whether the two I/Os overlap and at least one of them changes the data, so that the
    /// result depends on the order in which the drive does them.
    #[inline]
    pub fn conflicts_with(self, other: Self) -> bool {
        self.offset < other.range().end
            && other.offset < self.range().end
            && (self.op != Op::Read || other.op != Op::Read)
    }
}

/// Returns the serial number from which the writes of `step` count. No serial number has its top
/// bit set, so the simulated device can use that bit to mark corrupt data.
pub(crate) fn first_serial(step: u32) -> u64 {
    u64::from(step) << SERIAL_STEP_SHIFT
}

/// Splits a serial number into its step or layer, its worker, and that worker's count.
pub(crate) fn split_serial(serial: u64) -> (u32, usize, u64) {
    let within_step = serial % (1 << SERIAL_STEP_SHIFT);
    let worker = (within_step >> SERIAL_WORKER_SHIFT) as usize;
    ((serial >> SERIAL_STEP_SHIFT) as u32, worker, serial % (1 << SERIAL_WORKER_SHIFT))
}
