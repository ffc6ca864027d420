//! The I/O engine. One [`Job`] is one worker doing one step: a state machine with no clock and no
//! thread. [`drive`] steps jobs against any [`Device`], real or simulated.

mod addresses;
mod blame;
mod job;
mod pace;
mod queue;
mod recorder;
mod result;
mod script;
#[cfg(test)]
mod tests;
mod window;
mod workload;

use std::io;
use std::ops::Range;
use std::time::Duration;

pub(crate) use blame::is_transient;
pub(crate) use job::Job;
pub(crate) use recorder::WorkerSample;
pub(crate) use result::{End, JobResult};
pub(crate) use script::Script;
use ssdrig_model::event::Halt;
pub(crate) use window::Window;
pub(crate) use workload::{Seeding, Workload};

use crate::pattern::Found;

/// How often, in the device's time, the engine looks for a stop request and for a lost drive.
const PATROL_NS: u64 = 100_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Read,
    /// `live_bytes` of each 512 survive compression.
    Write {
        /// A whole word, like the next, so that copying an `Op` just after a change never stalls.
        live_bytes: usize,
        /// With the address, it sets this write's data apart from every other's in the run.
        serial: u64,
    },
    Trim,
    Flush,
    Erase,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Io {
    pub op: Op,
    pub offset: u64,
    pub bytes: u32,
}

impl Io {
    const FLUSH: Self = Self { op: Op::Flush, offset: 0, bytes: 0 };

    #[inline]
    pub fn range(self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.bytes)
    }

    /// Whether the two overlap, and either writes.
    #[inline]
    pub fn clashes_with(self, other: Self) -> bool {
        self.offset < other.range().end
            && other.offset < self.range().end
            && (self.op != Op::Read || other.op != Op::Read)
    }
}

/// The serial numbers of a step's writes count from this. None has its top bit set.
pub(crate) fn first_serial(step: u32) -> u64 {
    u64::from(step) << 48
}

#[derive(Debug)]
pub(crate) struct Completion {
    pub lane: usize,
    pub slot: usize,
    /// The bytes that were moved.
    pub result: io::Result<u32>,
}

/// A drive's running totals, where it tells them.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Meters {
    pub flash_bytes: Option<u64>,
    pub microjoules: Option<u64>,
}

/// Drives that share a clock, each in a lane: a real drive, a stripe's members, or all the drives
/// of a simulation.
pub(crate) trait Device {
    /// Queues `io`, which begins no sooner than the next [`reap`](Self::reap). A slot is below the
    /// queue depth, and holds one I/O at a time.
    fn submit(&mut self, lane: usize, slot: usize, io: Io);

    /// Hears of a write that will probably be submitted next. The next [`reap`](Self::reap) may make
    /// its data while the drive works on what is queued.
    fn expect(&mut self, _lane: usize, _io: Io) {}

    /// Begins what is queued, waits for one completion or the deadline, and adds all that have
    /// completed to `done`. An error is the host's, not a drive's.
    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()>;

    fn now_ns(&self) -> u64;

    /// Tells what the read that has just completed in `slot` found.
    fn inspect(
        &mut self,
        lane: usize,
        slot: usize,
        io: Io,
        tell: &mut dyn FnMut(Range<u64>, Found),
    );

    /// Says why, if the drive is no longer there as it was.
    fn check(&mut self, _lane: usize) -> Result<(), String> {
        Ok(())
    }

    /// What on the host keeps the drive from being written just now, if anything does, as a clause.
    fn obstacle(&self, _lane: usize) -> Option<String> {
        None
    }

    /// The running total of the time in which the host did not run ssdrig.
    fn host_paused(&self) -> Duration {
        Duration::ZERO
    }

    fn meters(&mut self, _lane: usize) -> Meters {
        Meters::default()
    }

    /// If a lane that has failed is made of several drives, those that are to blame.
    fn culprits(&mut self, _lane: usize) -> Vec<usize> {
        Vec::new()
    }
}

/// Hears what the jobs measure, as they go.
pub(crate) trait Observer {
    fn sampled(&mut self, lane: usize, sample: WorkerSample);
    fn finished(&mut self, lane: usize, report: JobResult);
    /// Why the job in `lane` must stop, if it must.
    fn halt(&mut self, lane: usize) -> Option<Halt>;
}

/// Runs the job in each lane to its end, refilling its queue after every completion.
pub(crate) fn drive<D: Device>(
    device: &mut D,
    mut jobs: Vec<Option<Job>>,
    observer: &mut dyn Observer,
) {
    let mut done = Vec::with_capacity(jobs.iter().flatten().map(Job::depth).sum());
    let mut patrol_ns = device.now_ns() + PATROL_NS;
    jobs.iter_mut().flatten().for_each(|job| job.start(device));
    let mut wake_ns = jobs.iter().flatten().map(Job::wake_ns).fold(patrol_ns, u64::min);
    while jobs.iter().any(Option::is_some) {
        if let Err(error) = device.reap(wake_ns, &mut done) {
            jobs.iter_mut().flatten().for_each(|job| job.abandon(&error));
        }
        let now_ns = device.now_ns();
        let patrols = now_ns >= patrol_ns;
        if patrols {
            patrol_ns = now_ns + PATROL_NS;
        }
        wake_ns = patrol_ns;
        for (index, lane) in jobs.iter_mut().enumerate() {
            let Some(job) = lane else { continue };
            // Any pause is longer than the time between patrols, so none is missed.
            if patrols {
                job.notice_pause(now_ns, device);
            }
            job.advance(now_ns, device, observer);
            for completion in done.iter().filter(|completion| completion.lane == index) {
                job.complete(completion, device);
            }
            if patrols {
                job.patrol(observer.halt(index), device);
            }
            job.refill(device);
            if !job.is_over() {
                wake_ns = wake_ns.min(job.wake_ns());
            } else if let Some(job) = lane.take() {
                job.finish(device, observer);
            }
        }
        done.clear();
    }
}
