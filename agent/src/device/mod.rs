//! The [`Device`](crate::engine::Device)s through which the engine sends I/O: io_uring, a thread
//! pool, the simulator, and RAID-0 over any of those.

mod buffers;
mod discard;
mod null;
mod simulated;
mod striped;
#[cfg(test)]
mod tests;
mod thread_pool;
mod uring;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use buffers::{BufferLayout, FillMode};
pub use null::run_on_null_device;
use rustix::io::ReadWriteFlags;
pub(crate) use simulated::{CounterPoller, STAMP_UNIT_BYTES, SimulatedDevice, SimulatedLane};
use ssdrig_model::plan::WriteData;
use ssdrig_model::task::Task;
pub(crate) use striped::{StripeMap, StripedDevice};
pub(crate) use thread_pool::ThreadPoolDevice;
pub(crate) use uring::UringDevice;

use crate::engine::Io;
use crate::guard::DriveWatch;
use crate::pattern::{FoundData, Pattern};

/// The way in which a step's I/O was sent. The engines for real drives are ordered from the first
/// choice to the last resort.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EngineKind {
    Uring,
    /// io_uring, on a host that would not register the buffers.
    UringUnregistered,
    ThreadPool,
    Simulator,
}

impl EngineKind {
    /// Returns the engine's name in a step's results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uring => "io_uring",
            Self::UringUnregistered => "io_uring-unregistered",
            Self::ThreadPool => "threads",
            Self::Simulator => "simulator",
        }
    }
}

/// The real drives that a device sends I/O to during one step, each in a lane of its own. A *lane*
/// is the index by which the engine addresses a drive. The drives are *claimed*: they have passed
/// the safety checks, and are open for this run's exclusive use.
#[derive(Debug)]
pub(crate) struct ClaimedDrives<'a> {
    pub lanes: Vec<ClaimedLane<'a>>,
    /// When the run started on these drives. All their times count from this instant.
    pub epoch: Instant,
    pub writes: WriteSettings,
}

/// What a step asks of all its writes.
#[derive(Debug, Clone, Default)]
pub(crate) struct WriteSettings {
    /// Whether each write must be durable when it completes. It is sent with `RWF_DSYNC`, which
    /// does for one write what `O_DSYNC` does for a descriptor.
    pub are_synced: bool,
    /// The bytes that each write repeats, in place of generated data.
    pub repeated_bytes: Option<Arc<[u8]>>,
}

impl WriteSettings {
    pub fn for_task(task: &Task) -> Self {
        let Some(load) = task.load() else { return Self::default() };
        let repeated_bytes = match &load.data {
            WriteData::Repeated(bytes) => Some(Arc::clone(bytes)),
            WriteData::Zeros | WriteData::Distinct(_) => None,
        };
        Self { are_synced: load.options.syncs_writes, repeated_bytes }
    }

    fn flags(&self) -> ReadWriteFlags {
        if self.are_synced { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() }
    }
}

/// One real drive, as a device sees it.
#[derive(Debug)]
pub(crate) struct ClaimedLane<'a> {
    /// The check for the loss of the drive, which is also the only way to get the drive's file
    /// descriptor.
    pub watch: DriveWatch<'a>,
    /// The generator of the data that this run writes to the drive.
    pub pattern: Pattern,
}

impl ClaimedDrives<'_> {
    #[inline]
    fn now_ns(&self) -> u64 {
        let elapsed = self.epoch.elapsed();
        elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos())
    }

    /// Checks that the drive in `lane` is still there, and still the same size.
    fn check_present(&mut self, lane: usize) -> Result<(), String> {
        self.lanes[lane].watch.check()
    }

    /// Returns what on the host keeps the drive in `lane` from being written, if anything does.
    fn write_obstacle(&self, lane: usize) -> Option<String> {
        self.lanes[lane].watch.write_obstacle()
    }

    /// Calls `on_found` with what each stretch of `buffer` holds, after the read `io` filled it.
    fn recognise_read(
        &self,
        lane: usize,
        io: Io,
        buffer: &[u8],
        on_found: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
        self.lanes[lane].pattern.recognise(&buffer[..io.bytes as usize], io.offset, on_found);
    }
}
