//! Runs the I/O of one real bay's step, with a thread and an engine device for each worker.
//!
//! A *bay* is one drive or striped volume of a run, and a *part* is one agent's share of that run.
//! A step's *streams* are workloads that it runs at the same time. A *note* is a warning on a
//! stream's result.

use std::sync::{Mutex, MutexGuard};

use ssdrig_model::event::{Event, Halt};
use ssdrig_model::ledger::{LedgerUpdate, Occasion};
use ssdrig_model::measurement::Sample;
use ssdrig_model::note::Note;
use ssdrig_model::task::{Load, Task, TaskAction};

use super::drive::RealDrive;
use super::flash_writes::FlashWatch;
use super::interference::TrafficWatch;
use super::placement::worker_cpus;
use crate::device::{
    BufferLayout, ClaimedDrives, ClaimedLane, EngineKind, FillMode, StripeMap, StripedDevice,
    ThreadPoolDevice, UringDevice, WriteSettings,
};
use crate::engine::{self, Device, Job, JobEnd, JobResult, Observer, PowerCut, WorkerSample};
use crate::guard::{FreedBlocks, Quarantine};
use crate::hardware::cpu::CpuMeter;
use crate::hardware::cpu_list::CpuList;
use crate::hardware::sysfs::BlockDevice;
use crate::ledger::Ledger;
use crate::runner::barrier::BarrierTicket;
use crate::runner::bay::{BayRunner, GroupSync, StreamResult};
use crate::runner::control::DriveControl;
use crate::runner::merge::{WorkerId, WorkerMerger};
use crate::runner::power_meter::MeterThreads;
use crate::runner::{PartContext, host_failure};

/// A worker that is running, or waiting for a CPU, for at least this share of a step is limited by
/// the host and not by its drive.
const HOST_BOUND_CPU_SHARE: f64 = 0.95;

/// What the worker threads of one bay share during a step.
struct BayWorkers<'a> {
    bay: &'a BayRunner<RealDrive>,
    ledger: &'a Ledger,
    stripe_map: Option<StripeMap>,
    /// The CPUs that the workers stay on, or `None` if they may use any.
    cpus: Option<&'a CpuList>,
    part: &'a PartContext<'a>,
    /// Each worker takes this lock once for each sample, and when it looks for a request to stop.
    output: Mutex<BayOutput>,
}

/// What the worker threads of one bay have produced so far.
struct BayOutput {
    merger: WorkerMerger,
    /// The merged result of each stream that has ended, with its step number.
    results: Vec<(u32, JobResult)>,
    /// Why a worker could not start, if one could not.
    start_failure: Option<Halt>,
    has_recorded_wrong_data: bool,
}

/// One worker, on its own thread.
struct WorkerThread<'a> {
    shared: &'a BayWorkers<'a>,
    id: WorkerId,
}

/// What a worker knows about the host when its job has ended.
struct WorkerSummary {
    step: u32,
    engine: EngineKind,
    /// The note `host-bound`, if the CPU limited the worker.
    host_bound: Option<Note>,
}

/// Runs the bay's current step in the engine, and returns the result of each stream. Fails if the
/// host could not start a worker. `devices_under_test` are the block devices of the whole part.
pub(super) fn run_io(
    bay: &BayRunner<RealDrive>,
    ledger: &Ledger,
    sync: GroupSync,
    power_cut: Option<&PowerCut>,
    devices_under_test: &[BlockDevice],
    part: &PartContext,
) -> Result<Vec<StreamResult>, Halt> {
    let GroupSync { ticket, window } = sync;
    // Each worker has a device to itself, and so uses that device's lane 0 (its first drive or
    // volume).
    let jobs = bay.progress.jobs(ledger, window, power_cut, part, |_| 0);
    let merger = WorkerMerger::new(bay.progress.current());
    let output = Mutex::new(BayOutput {
        merger,
        results: Vec::new(),
        start_failure: None,
        has_recorded_wrong_data: false,
    });
    let cpus = worker_cpus(bay.drives.working().iter().map(|drive| &drive.control), part.config)?;
    let stripe_map = bay.drives.stripe_map();
    let shared = BayWorkers { bay, ledger, stripe_map, cpus: cpus.as_ref(), part, output };
    // The counters of the kernel and of the drive mean nothing across a power cut.
    let watched = if power_cut.is_none() { watched_devices(bay) } else { Vec::new() };
    let traffic = TrafficWatch::start(watched, devices_under_test, BlockDevice::all);

    let (summaries, power, flash_writes) = std::thread::scope(|scope| {
        let meters = MeterThreads::start(scope, bay, &ticket, part.config);
        let flash_watch =
            if power_cut.is_none() { FlashWatch::start(scope, bay, &ticket) } else { None };
        let mut threads = Vec::new();
        for (id, job) in jobs {
            let worker = WorkerThread { shared: &shared, id };
            let ticket = ticket.clone();
            threads.push(scope.spawn(move || worker.run(job, ticket)));
        }
        // The barrier cannot open while this thread still has a ticket.
        drop(ticket);

        let summaries: Vec<WorkerSummary> =
            threads.into_iter().map(|thread| thread.join().expect("no worker panics")).collect();
        let power = meters.map(MeterThreads::finish);
        // A drive that has not completed its step may be hung, and is asked nothing more.
        let results = &shared.output.lock().expect("no worker panics").results;
        let is_done = results.iter().all(|(_, result)| result.end == JobEnd::Done);
        let flash_writes = if is_done { flash_watch.and_then(FlashWatch::finish) } else { None };
        (summaries, power, flash_writes)
    });

    let output = shared.output.into_inner().expect("no worker panics");
    if let Some(halt) = output.start_failure {
        return Err(halt);
    }
    let traffic_notes = traffic_notes(bay, &traffic, &output.results);

    let mut streams = Vec::new();
    for (step, result) in output.results {
        let mut stream = stream_result(step, result, traffic_notes.clone(), &summaries);
        stream.result.measurement.cpus = cpus.as_ref().map(CpuList::to_string);
        if let Some(power) = &power {
            power.add_to(&mut stream);
        }
        if let Some(flash_writes) = &flash_writes {
            flash_writes.add_to(&mut stream.result.measurement);
        }
        streams.push(stream);
    }
    Ok(streams)
}

/// Returns the block devices whose traffic is to be watched in the bay's current step.
fn watched_devices(bay: &BayRunner<RealDrive>) -> Vec<BlockDevice> {
    if bay.progress.current_task().load().is_none() {
        return Vec::new();
    }
    bay.drives.working().iter().filter_map(|drive| drive.control.block()).collect()
}

/// Returns the notes that the kernel's I/O counters give every stream of a step.
fn traffic_notes(
    bay: &BayRunner<RealDrive>,
    traffic: &TrafficWatch,
    results: &[(u32, JobResult)],
) -> Vec<Note> {
    let measurements: Vec<_> = results.iter().map(|(_, result)| &result.measurement).collect();
    let own_bytes = measurements.iter().map(|measurement| measurement.bytes_with_warmup()).sum();
    let mut notes = traffic.foreign_traffic_notes(own_bytes);

    // The kernel may follow a sync write with a flush, which it counts as one more write.
    if bay.progress.current().any(|(_, task)| WriteSettings::for_task(task).are_synced) {
        return notes;
    }
    // The kernel counts I/Os that failed or were given up, and the engine does not. So the two
    // counts can be compared only if every stream completed.
    if results.iter().all(|(_, result)| result.end == JobEnd::Done)
        && let Some(note) = traffic.resized_io_note(&measurements)
    {
        notes.push(note);
    }
    notes
}

/// Adds what the workers of the stream `step` saw of the host to that stream's `result`.
fn stream_result(
    step: u32,
    result: JobResult,
    mut notes: Vec<Note>,
    summaries: &[WorkerSummary],
) -> StreamResult {
    let workers: Vec<_> = summaries.iter().filter(|worker| worker.step == step).collect();
    if let Some(note) = workers.iter().find_map(|worker| worker.host_bound.clone()) {
        notes.push(note);
    }
    // The stream reports the worst engine that any of its workers had to fall back to.
    let engine = workers.iter().map(|worker| worker.engine).max().expect("a stream has a worker");
    StreamResult { step, result, engine, notes }
}

fn sends_trims(task: &Task) -> bool {
    matches!(task.action, TaskAction::Trim(_)) || task.load().is_some_and(Load::trims)
}

impl<'a> WorkerThread<'a> {
    /// Runs `job` on io_uring, or on a thread pool where io_uring cannot do it.
    fn run(mut self, mut job: Job, ticket: BarrierTicket) -> WorkerSummary {
        let shared = self.shared;
        let step = self.id.step;
        let task = &shared.bay.progress.tasks[step as usize];
        let mut drives = self.claimed_drives(task);

        // This comes first, so that the buffers and the I/O threads are on the same NUMA node.
        if let Some(Err(error)) = shared.cpus.map(CpuList::confine_this_thread) {
            self.output().start_failure = Some(host_failure("keep a worker on its CPUs", error));
            return WorkerSummary { step, engine: EngineKind::ThreadPool, host_bound: None };
        }

        let max_io_bytes = match &shared.stripe_map {
            Some(stripe_map) => stripe_map.max_member_bytes(job.buffer_bytes()),
            None => job.buffer_bytes(),
        };
        let fill_mode = FillMode::for_task(task);
        let layout = BufferLayout { depth: job.depth(), max_io_bytes, fill_mode };
        if layout.prepares_ahead() {
            job.enable_look_ahead();
        }

        // io_uring is used only for a step that reads or writes, and sends no TRIM. A TRIM has only
        // a blocking system call, and other steps gain nothing from a ring.
        if max_io_bytes > 0 && !sends_trims(task) {
            match UringDevice::new(drives, layout) {
                Ok(ring) => {
                    let engine = ring.engine();
                    let host_bound = self.run_on_drives(ring, job, ticket);
                    return WorkerSummary { step, engine, host_bound };
                }
                Err((unused_drives, error)) => {
                    tracing::info!(%error, "io_uring is not available, so a thread pool is used");
                    drives = unused_drives;
                }
            }
        }

        let mut host_bound = None;
        match ThreadPoolDevice::new(drives, layout) {
            Ok(pool) => host_bound = self.run_on_drives(pool, job, ticket),
            Err(error) => {
                self.output().start_failure = Some(host_failure("start its I/O threads", error));
            }
        }
        WorkerSummary { step, engine: EngineKind::ThreadPool, host_bound }
    }

    /// Returns the bay's working drives in the form that this worker's device needs.
    fn claimed_drives(&self, task: &Task) -> ClaimedDrives<'a> {
        let bay = self.shared.bay;
        // A TRIM by any stream frees blocks of a file, which must not look like a truncation.
        let any_stream_trims = bay.progress.current().any(|(_, task)| sends_trims(task));
        let freed_blocks =
            if any_stream_trims { FreedBlocks::Expected } else { FreedBlocks::Unexpected };

        let mut lanes = Vec::new();
        for drive in bay.drives.working() {
            let RealDrive { claim, pattern, .. } = &drive.control;
            lanes.push(ClaimedLane { watch: claim.watch(freed_blocks), pattern: *pattern });
        }
        let epoch = bay.drives.all()[0].control.epoch;
        ClaimedDrives { lanes, epoch, writes: WriteSettings::for_task(task) }
    }

    /// Runs `job` on the lanes of `device`, striped if the bay is a volume. Returns the note
    /// `host-bound` if the CPU was the limit.
    fn run_on_drives(
        &mut self,
        device: impl Device,
        job: Job,
        ticket: BarrierTicket,
    ) -> Option<Note> {
        match self.shared.stripe_map.clone() {
            Some(stripe_map) => {
                let volume = StripedDevice::new(device, stripe_map, 1, job.depth());
                self.run_engine(volume, job, ticket)
            }
            None => self.run_engine(device, job, ticket),
        }
    }

    fn run_engine(
        &mut self,
        mut device: impl Device,
        job: Job,
        ticket: BarrierTicket,
    ) -> Option<Note> {
        let depth = job.depth();
        ticket.wait();
        let cpu = CpuMeter::start();
        engine::run(&mut device, vec![Some(job)], self);

        let cpu_share = cpu.busy_share(depth)?;
        if cpu_share >= HOST_BOUND_CPU_SHARE { Some(Note::host_bound(cpu_share)) } else { None }
    }

    fn output(&self) -> MutexGuard<'a, BayOutput> {
        self.shared.output.lock().expect("no worker panics")
    }

    fn emit_sample(&self, sample: Sample) {
        let BayWorkers { bay, ledger, part, .. } = self.shared;
        let task = &bay.progress.tasks[self.id.step as usize];
        if (task.needs_ledger || task.can_resume)
            && let Some(update) = ledger.checkpoint(sample.end)
        {
            (part.emit)(Event::LedgerUpdated(Box::new(update)));
        }
        bay.progress.emit_sample(self.id.step, sample, part.emit);
    }
}

impl Observer for WorkerThread<'_> {
    fn sampled(&mut self, _lane: usize, sample: WorkerSample) {
        self.output().merger.add_sample(self.id, sample, |merged| self.emit_sample(merged));
    }

    /// The step may run for days more, and the data may be overwritten or read correctly next time.
    /// So the failure is made durable at once, in case of a crash.
    fn found_wrong_data(&mut self, _lane: usize) {
        let BayWorkers { bay, ledger, part, .. } = self.shared;
        if std::mem::replace(&mut self.output().has_recorded_wrong_data, true) {
            return;
        }
        let checks_earlier_data =
            part.header.verified_run.is_some() || bay.progress.is_in_unlisted_task();
        if ledger.is_published() || checks_earlier_data {
            let occasion = Occasion::WrongData(self.id.step);
            let update = LedgerUpdate::without_changes(bay.progress.bay_number, occasion);
            (part.emit)(Event::LedgerUpdated(Box::new(update)));
        }
        // Only the step's end tells which members of a volume are at fault, and whether another run
        // has overwritten the earlier data.
        if !checks_earlier_data && let [drive] = bay.drives.all() {
            let reason = format!("it returned wrong data in run {}", part.header.id);
            // The step's end quarantines the drive again, and reports any failure to do so.
            let _ = drive.control.set_quarantine(Some(Quarantine::new(reason, false)));
        }
    }

    fn finished(&mut self, _lane: usize, result: JobResult) {
        let mut output = self.output();
        let on_sample = |merged| self.emit_sample(merged);
        if let Some(merged) = output.merger.add_result(self.id, result, on_sample) {
            output.results.push((self.id.step, merged));
        }
    }

    fn requested_halt(&mut self, _lane: usize) -> Option<Halt> {
        if let Some(halt) = self.shared.bay.stop_reason(self.shared.part.stop) {
            return Some(halt);
        }
        let output = self.output();
        output.start_failure.as_ref().or(output.merger.halt.as_ref()).cloned()
    }
}
