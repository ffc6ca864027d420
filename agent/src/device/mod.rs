//! The [`Device`](crate::engine::Device)s: io_uring, a pool of threads, the simulator, and RAID-0
//! over any of them.

mod buffers;
mod discard;
mod nowhere;
mod simulated;
mod striped;
#[cfg(test)]
mod tests;
mod threads;
mod uring;

use std::ops::Range;
use std::time::Instant;

pub(crate) use buffers::{Filling, Layout};
pub use nowhere::write_to_nowhere;
pub(crate) use simulated::{STAMPED_BYTES, Simulated, SimulatedLane};
pub(crate) use striped::{Stripe, Striped};
pub(crate) use threads::Threads;
pub(crate) use uring::Uring;

use crate::engine::Io;
use crate::guard::Watch;
use crate::pattern::{Found, Pattern};

/// Claimed drives, lent to a device for one step.
#[derive(Debug)]
pub(crate) struct Real<'a> {
    pub lanes: Vec<(Watch<'a>, Pattern)>,
    /// The drives of one part count from the same instant.
    pub epoch: Instant,
}

impl Real<'_> {
    #[inline]
    fn now_ns(&self) -> u64 {
        let elapsed = self.epoch.elapsed();
        elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos())
    }

    fn check(&mut self, lane: usize) -> Result<(), String> {
        self.lanes[lane].0.check()
    }

    fn obstacle(&self, lane: usize) -> Option<String> {
        self.lanes[lane].0.write_obstacle()
    }

    fn inspect(&self, lane: usize, io: Io, buffer: &[u8], tell: &mut dyn FnMut(Range<u64>, Found)) {
        self.lanes[lane].1.recognise(&buffer[..io.bytes as usize], io.offset, tell);
    }
}
