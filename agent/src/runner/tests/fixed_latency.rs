//! Runs a step on a device that answers every command after one fixed latency, however many are
//! outstanding. The device may stall once. Whatever falls due during the stall is then answered
//! at the moment when the stall ends.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use ssdrig_model::event::{Entry, Event, Halt};
use ssdrig_model::fixtures::drive;
use ssdrig_model::run::Run;
use ssdrig_model::task::fit;
use ssdrig_plan_compiler::fixtures::{header, plan};

use crate::engine::{
    self, Completion, Device, Io, Job, JobResult, Observer, Op, WorkerSample, WorkerSeed, Workload,
};
use crate::ledger::Ledger;
use crate::pattern::FoundData;
use crate::runner::Emit;
use crate::runner::merge::{WorkerId, WorkerMerger};
use crate::runner::progress::BayProgress;
use crate::stop::Stop;

/// This timeout is longer than any stall, so that the device never counts as hung.
const IO_TIMEOUT: Duration = Duration::from_secs(999);

/// One stream of a step, and how the device treats that stream's commands.
#[derive(Debug, Clone)]
pub(super) struct TimedStream {
    /// The stream's keys in a plan, as the inside of an inline table.
    pub plan_keys: String,
    pub latency_ns: u64,
    pub stall_ns: Range<u64>,
}

/// A read or a write that the device was sent.
#[derive(Debug, Clone, Copy)]
pub(super) struct SeenIo {
    pub done_ns: u64,
    pub bytes: u64,
}

/// A command that the device has yet to answer. The earliest sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnansweredCommand {
    done_ns: u64,
    lane: usize,
    slot: usize,
    bytes: u32,
}

struct FixedLatencyDevice<'a> {
    streams: &'a [TimedStream],
    /// The worker that uses each lane.
    workers: &'a [WorkerId],
    /// The reads and writes of each stream.
    seen: Vec<Vec<SeenIo>>,
    pending: BTreeSet<UnansweredCommand>,
    now_ns: u64,
}

impl Device for FixedLatencyDevice<'_> {
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let stream_index = self.workers[lane].step as usize;
        let stream = &self.streams[stream_index];
        let mut done_ns = self.now_ns + stream.latency_ns;
        if stream.stall_ns.contains(&done_ns) {
            done_ns = stream.stall_ns.end;
        }

        if io.op != Op::Flush {
            self.seen[stream_index].push(SeenIo { done_ns, bytes: io.bytes.into() });
        }
        self.pending.insert(UnansweredCommand { done_ns, lane, slot, bytes: io.bytes });
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        self.now_ns = match self.pending.first() {
            Some(next) => next.done_ns.min(deadline_ns),
            None => deadline_ns,
        };
        while self.pending.first().is_some_and(|next| next.done_ns == self.now_ns) {
            let UnansweredCommand { lane, slot, bytes, .. } = self.pending.pop_first().unwrap();
            done.push(Completion { lane, slot, result: Ok(bytes) });
        }
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.now_ns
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

/// Merges what the workers measure, and emits it as the events of one bay.
struct BayObserver<'a> {
    bay: BayProgress,
    merger: WorkerMerger,
    /// The worker that uses each lane.
    workers: &'a [WorkerId],
    emit: Emit<'a>,
}

impl Observer for BayObserver<'_> {
    fn sampled(&mut self, lane: usize, sample: WorkerSample) {
        let worker = self.workers[lane];
        let on_sample = |merged| self.bay.emit_sample(worker.step, merged, self.emit);
        self.merger.add_sample(worker, sample, on_sample);
    }

    fn finished(&mut self, lane: usize, result: JobResult) {
        let worker = self.workers[lane];
        let on_sample = |merged| self.bay.emit_sample(worker.step, merged, self.emit);
        if let Some(merged) = self.merger.add_result(worker, result, on_sample) {
            self.bay.end_step(worker.step, merged, Vec::new(), self.emit);
        }
    }

    fn requested_halt(&mut self, _lane: usize) -> Option<Halt> {
        None
    }
}

/// Runs one step that has these `streams`. Returns the run, and each stream's reads and writes as
/// the device saw them.
pub(super) fn run_step(streams: &[TimedStream]) -> (Run, Vec<Vec<SeenIo>>) {
    let tables: Vec<_> =
        streams.iter().map(|stream| format!("{{ {} }}", stream.plan_keys)).collect();
    let text = match &tables[..] {
        [only] => format!("step = [{only}]"),
        _ => format!("step = [{{ name = 'all', stream = [{}] }}]", tables.join(", ")),
    };
    let plan = plan(&text);
    let drive = drive("a");

    let events = Mutex::new(vec![Event::Placed(vec![drive.clone()])]);
    let emit = |event| events.lock().unwrap().push(event);
    let tasks = fit(&plan, &drive, 0, 1).unwrap();
    let mut bay = BayProgress::new(0, drive, &plan, tasks);
    bay.begin_step(0..streams.len() as u32, &Stop::default(), &emit);

    let mut jobs = Vec::new();
    let mut workers = Vec::new();
    for (step, task) in bay.current() {
        for index in 0..task.workers() {
            let worker_seed = WorkerSeed { seed: 1, bay: 0, step, worker: index as u32, trial: 0 };
            let workload = Workload::new(&task.action, worker_seed, &Ledger::default());
            jobs.push(Some(Job::new(workers.len(), workload, None, None, IO_TIMEOUT)));
            workers.push(WorkerId { step, index });
        }
    }

    let mut device = FixedLatencyDevice {
        streams,
        workers: &workers,
        seen: vec![Vec::new(); streams.len()],
        pending: BTreeSet::new(),
        now_ns: 0,
    };
    let merger = WorkerMerger::new(bay.current());
    let mut observer = BayObserver { bay, merger, workers: &workers, emit: &emit };
    engine::run(&mut device, jobs, &mut observer);

    let entries = events.into_inner().unwrap().into_iter().map(|event| Entry { part: 0, event });
    (Run::from_entries(header(&text, 1), entries), device.seen)
}
