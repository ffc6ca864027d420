//! The [`Device`](crate::engine::Device)s: io_uring, a pool of threads, and the simulator.

mod discard;
mod simulated;
#[cfg(test)]
mod tests;
mod threads;
mod uring;

use std::time::Instant;

pub(crate) use simulated::Simulated;
pub(crate) use threads::Threads;
pub(crate) use uring::Uring;

use crate::engine::{Io, Op};
use crate::guard::Watch;
use crate::pattern::Pattern;

/// A claimed drive, lent to a device for one step.
#[derive(Debug)]
pub(crate) struct Real<'a> {
    pub watch: Watch<'a>,
    pub pattern: &'a mut Pattern,
    /// The drives of one part count from the same instant.
    pub epoch: Instant,
}

impl Real<'_> {
    #[inline]
    fn now_ns(&self) -> u64 {
        let elapsed = self.epoch.elapsed();
        elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos())
    }

    /// Makes the data in `buffer`, if `io` is a write.
    #[inline]
    fn prepare(&mut self, io: Io, buffer: &mut [u8]) {
        if let Op::Write { live_bytes } = io.op {
            self.pattern.fill(&mut buffer[..io.bytes as usize], io.offset, live_bytes.into());
        }
    }
}
