//! A device that completes every I/O at once, like fio's `null` engine. Benchmarks use it to
//! measure the engine's own cost.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use ssdrig_model::event::Halt;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::task::Task;

use super::buffers::BufferPool;
use super::{BufferLayout, FillMode};
use crate::engine::{
    self, Completion, Device, Io, Job, JobResult, Observer, WorkerSample, WorkerSeed, Workload,
};
use crate::ledger::Ledger;
use crate::pattern::{FoundData, Pattern};

/// A job needs a timeout, although no I/O to this device can time out.
const IO_TIMEOUT: Duration = Duration::from_secs(60);

struct NullDevice {
    buffers: BufferPool<Vec<u8>>,
    /// The completions that the next reap returns.
    completed: Vec<Completion>,
    epoch: Instant,
}

/// An observer that keeps only the measurement with which the job ends.
#[derive(Default)]
struct FinalMeasurement(Measurement);

/// Does all of `task` except the I/O itself: it generates each write's data, and records each
/// latency.
pub fn run_on_null_device(task: &Task) -> Result<Measurement, getrandom::Error> {
    let worker_seed = WorkerSeed { seed: 0, bay: 0, step: 0, worker: 0, trial: 0 };
    let workload = Workload::new(&task.action, worker_seed, &Ledger::default());
    let layout = BufferLayout {
        depth: workload.depth,
        max_io_bytes: workload.buffer_bytes(),
        fill_mode: FillMode::for_task(task),
    };
    let memory = vec![vec![0; layout.buffer_bytes()]; layout.buffer_count()];
    let buffers = BufferPool::new(layout, Pattern::random()?, memory);

    let mut device = NullDevice { buffers, completed: Vec::new(), epoch: Instant::now() };
    let job = Job::new(0, workload, None, None, IO_TIMEOUT);
    let mut observer = FinalMeasurement::default();
    engine::run(&mut device, vec![Some(job)], &mut observer);
    Ok(observer.0)
}

impl Device for NullDevice {
    #[inline]
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        // Nothing reads the data, so without `black_box` the compiler need not generate it.
        let buffer = std::hint::black_box(self.buffers.take(io));
        self.buffers.give_back(buffer);
        self.completed.push(Completion { lane, slot, result: Ok(io.bytes) });
    }

    fn reap(&mut self, _deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        done.append(&mut self.completed);
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    fn recognise_read(
        &mut self,
        _lane: usize,
        _slot: usize,
        io: Io,
        on_found: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
        on_found(io.range(), FoundData::Zeros);
    }
}

impl Observer for FinalMeasurement {
    fn sampled(&mut self, _lane: usize, _sample: WorkerSample) {}

    fn finished(&mut self, _lane: usize, result: JobResult) {
        self.0 = result.measurement;
    }

    fn requested_halt(&mut self, _lane: usize) -> Option<Halt> {
        None
    }
}
