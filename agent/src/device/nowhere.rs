//! A device that does nothing with what it is given, to measure the engine's own cost.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use ssdrig_model::event::Halt;
use ssdrig_model::measurement::{Measurement, Sample};
use ssdrig_model::task::{Load, Work};

use crate::engine::{
    self, Completion, Device, Io, Job, JobResult, Observer, Op, Seeding, Workload,
};
use crate::ledger::Ledger;
use crate::pattern::{Found, Pattern};

struct Nowhere {
    pattern: Pattern,
    buffers: Vec<Vec<u8>>,
    queued: Vec<Completion>,
    epoch: Instant,
}

/// Does all of `load` but the I/O itself: it makes each write's data, and records each latency.
pub fn write_to_nowhere(load: &Load) -> Result<Measurement, getrandom::Error> {
    let buffers = vec![vec![0; load.block_bytes as usize]; load.queue_depth as usize];
    let mut device =
        Nowhere { pattern: Pattern::random()?, buffers, queued: Vec::new(), epoch: Instant::now() };
    let seeding = Seeding { seed: 0, bay: 0, step: 0, worker: 0 };
    let workload = Workload::new(&Work::Transfer(load.clone()), seeding, &Ledger::default());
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
        if let Op::Write { live_bytes, serial } = io.op {
            self.pattern.fill(
                &mut self.buffers[slot][..io.bytes as usize],
                io.offset,
                serial,
                live_bytes,
            );
            std::hint::black_box(&mut self.buffers[slot]);
        }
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
    fn sampled(&mut self, _: usize, _: Sample) {}

    fn finished(&mut self, _: usize, report: JobResult) {
        *self = report.measurement;
    }

    fn halt(&mut self, _: usize) -> Option<Halt> {
        None
    }
}
