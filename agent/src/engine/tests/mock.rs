//! A mock drive in virtual time, and functions that run a step on it.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::time::Duration;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::Halt;
use ssdrig_model::fixtures;
use ssdrig_model::measurement::{Measurement, Sample};
use ssdrig_model::task::fit;
use ssdrig_plan_compiler::fixtures::plan;

use crate::engine::{
    self, Completion, Device, Io, Job, JobResult, Observer, OverlapWindow, WorkerSample,
    WorkerSeed, Workload,
};
use crate::ledger::Ledger;
use crate::pattern::FoundData;

/// One millisecond, in nanoseconds.
pub const MS: u64 = 1_000_000;

/// The drive's capacity, unless a test needs another.
pub const CAPACITY_BYTES: u64 = 1 << 30;

pub const SEED: WorkerSeed = WorkerSeed { seed: 7, bay: 0, step: 0, worker: 0, trial: 0 };

const IO_TIMEOUT: Duration = Duration::from_secs(120);

/// What the mock drive does with one I/O.
#[derive(Clone, Copy)]
pub enum MockResponse {
    /// The I/O succeeds after this many nanoseconds.
    After(u64),
    /// The I/O transfers only half of its bytes.
    Short,
    /// The I/O fails with this errno.
    Error(i32),
    Never,
    /// The I/O succeeds, but the host is paused for this many nanoseconds before it sees that.
    AfterPause(u64),
}

/// The response of a healthy drive with a latency of 1 ms.
pub const NORMAL: MockResponse = MockResponse::After(MS);

/// An I/O that the mock drive has yet to complete. These sort by when they complete.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PendingIo {
    completes_ns: u64,
    lane: usize,
    slot: usize,
    /// The bytes transferred, or an errno.
    result: Result<u32, i32>,
}

struct MockDrive<F> {
    /// Chooses the response to an I/O, given its lane and how many I/Os were sent before it.
    respond: F,
    now_ns: u64,
    sent: Vec<Io>,
    pending: BTreeSet<PendingIo>,
    max_pending: usize,
    total_paused_ns: u64,
    /// The length of a pause that begins in the next `reap`, or 0.
    next_pause_ns: u64,
}

impl<F: FnMut(usize, usize) -> MockResponse> Device for MockDrive<F> {
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let (latency_ns, result) = match (self.respond)(lane, self.sent.len()) {
            MockResponse::After(latency_ns) => (latency_ns, Ok(io.bytes)),
            MockResponse::Short => (MS, Ok(io.bytes / 2)),
            MockResponse::Error(errno) => (MS, Err(errno)),
            MockResponse::Never => (u64::MAX / 2, Err(libc::EIO)),
            MockResponse::AfterPause(pause_ns) => {
                self.next_pause_ns = pause_ns;
                (pause_ns + MS, Ok(io.bytes))
            }
        };
        self.sent.push(io);
        let completes_ns = self.now_ns + latency_ns;
        self.pending.insert(PendingIo { completes_ns, lane, slot, result });
        self.max_pending = self.max_pending.max(self.pending.len());
    }

    fn reap(&mut self, deadline_ns: u64, completions: &mut Vec<Completion>) -> io::Result<()> {
        if self.next_pause_ns > 0 {
            // The signal that resumes a process ends its wait, so it wakes with no completions.
            self.now_ns += self.next_pause_ns;
            self.total_paused_ns += self.next_pause_ns;
            self.next_pause_ns = 0;
            return Ok(());
        }

        self.now_ns = match self.pending.first() {
            Some(next) => next.completes_ns.min(deadline_ns),
            None => deadline_ns,
        };
        while self.pending.first().is_some_and(|next| next.completes_ns == self.now_ns) {
            let PendingIo { lane, slot, result, .. } = self.pending.pop_first().unwrap();
            let result = result.map_err(io::Error::from_raw_os_error);
            completions.push(Completion { lane, slot, result });
        }
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn host_paused(&self) -> Duration {
        Duration::from_nanos(self.total_paused_ns)
    }

    fn recognise_read(
        &mut self,
        _: usize,
        _: usize,
        _: Io,
        _: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
    }
}

/// All that the jobs reported, and all that the drive saw.
#[derive(Default)]
pub struct Observed {
    pub samples: Vec<Sample>,
    /// The jobs' results, in the order in which the jobs ended.
    pub results: Vec<JobResult>,
    pub sent: Vec<Io>,
    /// The greatest number of I/Os that were outstanding at once.
    pub max_pending: usize,
    requested_halt: Option<Halt>,
}

impl Observed {
    /// Returns the measurement of the first job to end.
    pub fn measurement(&self) -> &Measurement {
        &self.results[0].measurement
    }
}

impl Observer for Observed {
    fn sampled(&mut self, _: usize, sample: WorkerSample) {
        self.samples.push(sample.with_percentiles());
    }

    fn finished(&mut self, _: usize, result: JobResult) {
        self.results.push(result);
    }

    fn requested_halt(&mut self, _: usize) -> Option<Halt> {
        self.requested_halt.clone()
    }
}

/// Makes a job for the step that has these plan `keys`.
pub fn job<'a>(
    lane: usize,
    keys: &str,
    capacity_bytes: u64,
    seed: WorkerSeed,
    window: Option<&'a OverlapWindow>,
) -> Job<'a> {
    let drive = Drive { capacity_bytes, ..fixtures::drive("a") };
    let tasks = fit(&plan(&format!("step = [{{ {keys} }}]")), &drive, 0, 1).unwrap();
    let workload = Workload::new(&tasks[0].action, seed, &Ledger::default());
    Job::new(lane, workload, window, None, IO_TIMEOUT)
}

/// Runs `jobs` side by side. `respond` is given each I/O's lane, and its number among all the I/Os.
pub fn run_jobs(
    jobs: Vec<Job>,
    requested_halt: Option<Halt>,
    respond: impl FnMut(usize, usize) -> MockResponse,
) -> Observed {
    let mut device = MockDrive {
        respond,
        now_ns: 5,
        sent: Vec::new(),
        pending: BTreeSet::new(),
        max_pending: 0,
        total_paused_ns: 0,
        next_pause_ns: 0,
    };
    let mut observed = Observed { requested_halt, ..Observed::default() };
    engine::run(&mut device, jobs.into_iter().map(Some).collect(), &mut observed);
    Observed { sent: device.sent, max_pending: device.max_pending, ..observed }
}

/// Runs the step that has these plan `keys`. `respond` is given each I/O's number, counting from 0.
pub fn run_step(keys: &str, mut respond: impl FnMut(usize) -> MockResponse) -> Observed {
    let job = job(0, keys, CAPACITY_BYTES, SEED, None);
    run_jobs(vec![job], None, |_, number| respond(number))
}

/// Runs the step that has these plan `keys`, on a drive whose every I/O takes 1 ms.
pub fn run_healthy_step(keys: &str) -> Observed {
    run_step(keys, |_| NORMAL)
}
