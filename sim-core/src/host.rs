//! The host's workers, which are the threads that send commands and handle their completions.
//!
//! All of a worker's time for a command is charged when the drive answers. In a queue that is kept
//! full, that gives the same rate and latency as charging part of it when the command is sent, and
//! it needs one event fewer.

use crate::spec::HostSpec;
use crate::timing::{Resource, ns_from_us};

/// What one drive's commands cost a worker.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HostTime {
    command_ns: u64,
    wake_ns: u64,
}

impl HostTime {
    pub fn new(spec: HostSpec) -> Self {
        Self { command_ns: ns_from_us(spec.command_us), wake_ns: ns_from_us(spec.wake_us) }
    }
}

/// Every worker that has sent a command, indexed by its number.
#[derive(Debug, Default)]
pub(crate) struct Workers(Vec<Worker>);

#[derive(Debug, Clone, Copy, Default)]
struct Worker {
    cpu: Resource,
    /// The worker's commands that have not completed.
    in_flight: u32,
}

impl Workers {
    /// Records that `worker` has sent a command.
    #[inline(never)]
    pub fn send(&mut self, worker: u16) {
        let index = usize::from(worker);
        if index >= self.0.len() {
            self.0.resize(index + 1, Worker::default());
        }
        self.0[index].in_flight += 1;
    }

    /// Gives `worker` a drive's answer at `now_ns`, and returns the time at which it has dealt with
    /// that. A worker that has no other command in flight must wake up first.
    pub fn receive(&mut self, worker: u16, now_ns: u64, time: HostTime) -> u64 {
        let worker = &mut self.0[usize::from(worker)];
        let wake_ns = if worker.in_flight == 1 { time.wake_ns } else { 0 };
        worker.cpu.book(now_ns, wake_ns + time.command_ns)
    }

    /// Records that a command of `worker` has completed.
    #[inline(always)]
    pub fn complete(&mut self, worker: u16) {
        self.0[usize::from(worker)].in_flight -= 1;
    }
}
