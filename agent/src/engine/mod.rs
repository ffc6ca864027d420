//! The I/O engine, which sends a step's I/Os to a drive and measures them.
//!
//! - A [`Workload`] decides which I/O comes next, and when it is due.
//! - A [`Job`] is one worker doing one step. It keeps a queue full from its workload, and records
//!   each completion. A job is a state machine with no clock and no thread of its own.
//! - A [`Device`] carries the I/Os out, on a real drive or a simulated one, and supplies the time.
//! - [`run`] is the event loop. It drives the jobs on a device, and passes what they measure to
//!   an [`Observer`].
//!
//! A job and its drive are known by their *lane*, which is the job's index in the list given to
//! [`run`]. An outstanding I/O is known by its lane and its *slot*, its place in the job's queue.

mod addresses;
mod io_errors;
mod job;
mod overlap;
mod permutation;
mod power_cut;
mod precondition;
mod queue;
mod quota;
mod random;
mod read_back;
mod recorder;
mod regenerate;
mod replay;
mod result;
mod schedule;
mod sequencer;
mod size_mix;
mod skew;
mod target_misses;
#[cfg(test)]
mod tests;
mod workload;

use std::io;
use std::ops::Range;
use std::time::Duration;

use ssdrig_model::event::Halt;

pub(crate) use self::io_errors::is_transient;
pub(crate) use self::job::Job;
pub(crate) use self::overlap::OverlapWindow;
pub(crate) use self::power_cut::PowerCut;
pub(crate) use self::random::WorkerSeed;
pub(crate) use self::recorder::WorkerSample;
pub(crate) use self::regenerate::regenerate_changes;
pub(crate) use self::replay::TraceReplayer;
pub(crate) use self::result::{JobEnd, JobResult};
pub(crate) use self::workload::Workload;
pub(crate) use crate::operation::{Io, Op};
use crate::pattern::FoundData;

/// How often, on the device's clock, the engine checks for a stop request, a pause of the host, and
/// a drive that is lost or hung.
const CHECK_INTERVAL_NS: u64 = 100_000_000;

/// The two phases of a step. A step with no `warmup` has only the second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The I/Os count towards neither the step's figures nor its limit in bytes.
    WarmUp,
    Measured,
}

/// A device's report that the I/O in one slot of one lane has ended.
#[derive(Debug)]
pub(crate) struct Completion {
    pub lane: usize,
    pub slot: usize,
    /// The number of bytes that the I/O transferred, or its error.
    pub result: io::Result<u32>,
}

/// A drive's running totals. A total is `None` if the drive does not report it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct DriveCounters {
    /// The bytes that the drive has written to its flash.
    pub flash_bytes: Option<u64>,
    /// The energy that the drive has used.
    pub microjoules: Option<u64>,
}

/// One or more drives that share a clock, each in a lane: a real drive, the members of a striped
/// volume, or all the drives of a simulation.
///
/// The engine calls [`submit`](Self::submit) for each free slot, and then [`reap`](Self::reap),
/// over and over. A slot is reused only after `reap` has reported its I/O.
pub(crate) trait Device {
    /// Queues `io`, which begins no sooner than the next [`reap`](Self::reap). `slot` is less than
    /// the queue depth, and holds one I/O at a time.
    fn submit(&mut self, lane: usize, slot: usize, io: Io);

    /// Announces a write that will probably be submitted next. The next [`reap`](Self::reap) may
    /// generate that write's data while the drive works on what is queued.
    fn announce_write(&mut self, _lane: usize, _io: Io) {}

    /// Begins the queued I/Os, waits until one completes or the deadline passes, and adds every
    /// completion to `completions`. An error means that the host failed, not that a drive did.
    fn reap(&mut self, deadline_ns: u64, completions: &mut Vec<Completion>) -> io::Result<()>;

    /// Returns the time on the device's clock, which is virtual in a simulation.
    fn now_ns(&self) -> u64;

    /// Works out what data the read `io`, which has just completed in `slot`, returned. Calls
    /// `report` once for each range of addresses that holds one kind of data.
    fn recognise_read(
        &mut self,
        lane: usize,
        slot: usize,
        io: Io,
        report: &mut dyn FnMut(Range<u64>, FoundData),
    );

    /// Checks that the drive is still attached and unchanged. The error says what has happened.
    fn check_present(&mut self, _lane: usize) -> Result<(), String> {
        Ok(())
    }

    /// Returns what on the host now prevents writes to the drive, if anything does. The text is
    /// worded to fit inside a longer message, such as "the file system under the drive is full".
    fn write_obstacle(&self, _lane: usize) -> Option<String> {
        None
    }

    /// Returns the running total of the time in which the host did not run ssdrig, for example
    /// because of a suspend or Ctrl-Z.
    fn host_paused(&self) -> Duration {
        Duration::ZERO
    }

    /// Cuts the power of a simulated drive. A real drive's is cut by an external program.
    fn cut_power(&mut self, _lane: usize) {}

    /// Reads the drive's running totals.
    fn counters(&mut self, _lane: usize) -> DriveCounters {
        DriveCounters::default()
    }

    /// If the lane is a striped volume that has failed, returns the indices of the member drives
    /// that caused the failure.
    fn failed_members(&mut self, _lane: usize) -> Vec<usize> {
        Vec::new()
    }
}

/// The receiver of what the jobs measure. An observer can also stop a job.
pub(crate) trait Observer {
    /// Receives a job's sample, once a second and once more as the job ends.
    fn sampled(&mut self, lane: usize, sample: WorkerSample);

    /// Hears, with each sample, that a job has read wrong data at some time in its step.
    fn found_wrong_data(&mut self, _lane: usize) {}

    /// Receives a job's result. This is the last call for the job's lane.
    fn finished(&mut self, lane: usize, result: JobResult);

    /// Returns why the job in `lane` must stop, if it must. The engine asks ten times a second.
    fn requested_halt(&mut self, lane: usize) -> Option<Halt>;
}

/// Runs the job in each lane to its end, refilling the job's queue after every completion.
///
/// `jobs` is indexed by lane. The function returns once `observer` has every job's result.
pub(crate) fn run<D: Device>(
    device: &mut D,
    mut jobs: Vec<Option<Job>>,
    observer: &mut dyn Observer,
) {
    let total_depth = jobs.iter().flatten().map(Job::depth).sum();
    let mut completions = Vec::with_capacity(total_depth);

    let mut next_check_ns = device.now_ns() + CHECK_INTERVAL_NS;
    let mut wake_ns = next_check_ns;
    for job in jobs.iter_mut().flatten() {
        job.start(device);
        wake_ns = wake_ns.min(job.wake_ns());
    }

    while jobs.iter().any(Option::is_some) {
        if let Err(error) = device.reap(wake_ns, &mut completions) {
            for job in jobs.iter_mut().flatten() {
                job.abandon(&error);
            }
        }

        let now_ns = device.now_ns();
        let is_check_due = now_ns >= next_check_ns;
        if is_check_due {
            next_check_ns = now_ns + CHECK_INTERVAL_NS;
        }

        wake_ns = next_check_ns;
        for (lane, running) in jobs.iter_mut().enumerate() {
            let Some(job) = running else { continue };

            // Every pause lasts longer than the interval between checks, so a check is always due
            // straight after one.
            if is_check_due {
                job.notice_pause(now_ns, device);
            }
            job.advance(now_ns, device, observer);
            for completion in completions.iter().filter(|completion| completion.lane == lane) {
                job.complete(completion, device);
            }
            if is_check_due {
                job.periodic_check(observer.requested_halt(lane), device);
            }
            job.refill(device);

            if !job.is_over() {
                wake_ns = wake_ns.min(job.wake_ns());
            } else if let Some(job) = running.take() {
                job.finish(device, observer);
            }
        }
        completions.clear();
    }
}
