//! A device that does nothing with what it is given, to measure the engine's own cost.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use ssdrig_model::event::Halt;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::task::Task;

use super::buffers::Buffers;
use super::{Filling, Layout};
use crate::engine::{
    self, Completion, Device, Io, Job, JobResult, Observer, Seeding, WorkerSample, Workload,
};
use crate::ledger::Ledger;
use crate::pattern::{Found, Pattern};

struct Nowhere {
    buffers: Buffers<Vec<u8>>,
    queued: Vec<Completion>,
    epoch: Instant,
}

/// Does all of `task` but the I/O itself: it makes each write's data, and records each latency.
pub fn write_to_nowhere(task: &Task) -> Result<Measurement, getrandom::Error> {
    let seeding = Seeding { seed: 0, bay: 0, step: 0, worker: 0 };
    let workload = Workload::new(&task.work, seeding, &Ledger::default());
    let largest_bytes = workload.buffer_bytes();
    let layout = Layout { depth: workload.depth, largest_bytes, filling: Filling::of(task) };
    let memory = vec![vec![0; layout.buffer_bytes()]; layout.buffer_count()];
    let buffers = Buffers::new(layout, Pattern::random()?, memory);
    let mut device = Nowhere { buffers, queued: Vec::new(), epoch: Instant::now() };
    let mut measurement = Measurement::default();
    engine::drive(
        &mut device,
        vec![Some(Job::new(0, workload, None, None, Duration::from_secs(60)))],
        &mut measurement,
    );
    Ok(measurement)
}

impl Device for Nowhere {
    #[inline]
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let buffer = std::hint::black_box(self.buffers.take(io));
        self.buffers.give_back(buffer);
        self.queued.push(Completion { lane, slot, result: Ok(io.bytes) });
    }

    fn reap(&mut self, _: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        done.append(&mut self.queued);
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    fn inspect(&mut self, _: usize, _: usize, io: Io, tell: &mut dyn FnMut(Range<u64>, Found)) {
        tell(io.range(), Found::Zeros);
    }
}

impl Observer for Measurement {
    fn sampled(&mut self, _: usize, _: WorkerSample) {}

    fn finished(&mut self, _: usize, report: JobResult) {
        *self = report.measurement;
    }

    fn halt(&mut self, _: usize) -> Option<Halt> {
        None
    }
}
