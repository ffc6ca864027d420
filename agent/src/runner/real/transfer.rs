//! A step that the engine does: a thread for each worker, and one for each power meter.

use std::sync::{Mutex, mpsc};

use ssdrig_model::event::Halt;
use ssdrig_model::measurement::Sample;
use ssdrig_model::note::Note;
use ssdrig_model::task::{Load, Task, Work};

use super::meter::mean_watts;
use super::strain::Neighbourhood;
use super::{Member, RealBench, Ticket, Turn, cannot};
use crate::device::{Filling, Layout, Real, Striped, Threads, Uring};
use crate::engine::{self, Device, End, Job, JobResult, Observer, Window, WorkerSample};
use crate::hardware::cpu::CpuMeter;
use crate::hardware::sysfs::Block;
use crate::runner::crew::{Crew, Seat};

/// A worker that wants a CPU for this share of a step has had no time to wait for its drive.
const SATURATED: f64 = 0.95;

/// What a bay's workers share. Each takes its lock once a second, and at each patrol.
struct Shift<'a> {
    bench: &'a RealBench,
    members: &'a [Member],
    turn: Turn<'a>,
    state: Mutex<State>,
}

struct State {
    crew: Crew,
    /// Each stream's whole report.
    reports: Vec<(u32, JobResult)>,
    /// Why some worker could not begin.
    failure: Option<Halt>,
}

struct Worker<'a> {
    shift: &'a Shift<'a>,
    seat: Seat,
}

/// What a worker has to add to its report.
struct Remarks {
    step: u32,
    engine: &'static str,
    host_bound: Option<Note>,
}

impl RealBench {
    /// Gives the report of each stream, with its step and its notes.
    pub(super) fn transfer(
        &self,
        working: usize,
        turn: Turn,
        ticket: Ticket,
        window: Option<&Window>,
    ) -> Result<Vec<(u32, JobResult, Vec<Note>)>, Halt> {
        let ((_, task), members) = (self.task(), &self.members[..working]);
        let jobs = self.bay.jobs(turn, &self.ledger, window, |_| 0);
        let state = Mutex::new(State {
            crew: Crew::new(self.bay.current()),
            reports: Vec::new(),
            failure: None,
        });
        let shift = Shift { bench: self, members, turn, state };
        let warmup = task.load().and_then(|load| load.options.warmup).unwrap_or_default();
        let meter = task.meter.as_ref().filter(|_| self.bay.current().count() == 1);
        let blocks =
            members.iter().filter_map(|it| it.claim.block()).filter(|_| task.load().is_some());
        let neighbourhood = Neighbourhood::watch(blocks.collect(), turn.company, Block::all);
        let (remarks, watts) = std::thread::scope(|scope| {
            let start_meter = |(name, Member { claim, .. }): (&String, &Member)| {
                let meter = turn.config.meter(name).expect("it was looked up before the run");
                let (ticket, (running, step)) = (ticket.clone(), mpsc::channel());
                let drive = claim.enrolment().drive(&self.bay.drive.host);
                let path = claim.path().to_owned();
                let read = move || {
                    ticket.wait();
                    mean_watts(meter, &drive, &path, warmup, &step)
                };
                (running, scope.spawn(read))
            };
            let metered =
                meter.iter().flat_map(|name| members.iter().map(move |member| (*name, member)));
            let (running, meters): (Vec<_>, Vec<_>) = metered.map(start_meter).unzip();
            let shift = &shift;
            let start_worker = |((seat, job), ticket)| {
                scope.spawn(move || Worker { shift, seat }.work(job, ticket))
            };
            let tickets = std::iter::repeat_n(ticket, jobs.len());
            let workers: Vec<_> = jobs.into_iter().zip(tickets).map(start_worker).collect();
            let remarks: Vec<_> =
                workers.into_iter().map(|it| it.join().expect("a worker does not panic")).collect();
            drop(running);
            let watts: Result<f64, String> =
                meters.into_iter().map(|it| it.join().expect("a meter does not panic")).sum();
            (remarks, watts)
        });
        let State { reports, failure, .. } =
            shift.state.into_inner().expect("a worker does not panic");
        failure.map_or(Ok(()), Err)?;
        let streams = Vec::from_iter(reports.iter().map(|(_, report)| &report.measurement));
        let mut from_kernel = neighbourhood.notes(streams.iter().map(|it| it.moved_bytes()).sum());
        // The kernel has counted the I/Os that failed or were given up, and we have not.
        if reports.iter().all(|(_, report)| report.end == End::Done) {
            from_kernel.extend(neighbourhood.resizing(&streams));
        }
        let complete = |(step, mut report): (u32, JobResult)| {
            let measurement = &mut report.measurement;
            let own = || remarks.iter().filter(|it| it.step == step);
            measurement.engine = own()
                .map(|it| it.engine)
                .max()
                .filter(|_| task.load().is_some())
                .map(str::to_owned);
            let mut notes = from_kernel.clone();
            notes.extend(own().find_map(|it| it.host_bound.clone()));
            match (meter, &watts) {
                (Some(_), Ok(watts)) => {
                    measurement.microjoules =
                        Some((watts * measurement.elapsed.as_secs_f64() * 1e6).round() as u64)
                }
                (Some(name), Err(why)) => {
                    notes.push(Note::meter_failed(&format!("meter `{name}` {why}")))
                }
                (None, _) => {}
            }
            (step, report, notes)
        };
        Ok(reports.into_iter().map(complete).collect())
    }
}

impl Worker<'_> {
    fn work(mut self, mut job: Job, ticket: Ticket) -> Remarks {
        let (Shift { bench, members, turn, .. }, step) = (self.shift, self.seat.step);
        let trims = |task: &Task| {
            matches!(task.work, Work::Trim(_)) || task.load().is_some_and(Load::trims)
        };
        let any_trims = bench.bay.current().any(|(_, task)| trims(task));
        let mut real = Real {
            lanes: members.iter().map(|it| (it.claim.watch(any_trims), it.pattern)).collect(),
            epoch: bench.epoch,
        };
        let task = &bench.bay.tasks[step as usize];
        let largest_bytes =
            turn.stripe.map_or(job.buffer_bytes(), |it| it.largest_share(job.buffer_bytes()));
        let layout = Layout { depth: job.depth(), largest_bytes, filling: Filling::of(task) };
        if layout.prepares_ahead() {
            job.look_ahead();
        }
        if largest_bytes > 0 && !trims(task) {
            match Uring::new(real, layout) {
                Ok(ring) => {
                    return Remarks {
                        step,
                        engine: ring.name(),
                        host_bound: self.drive(ring, job, ticket),
                    };
                }
                Err((unused, error)) => {
                    tracing::info!(%error, "io_uring is not available, so threads stand in");
                    real = unused;
                }
            }
        }
        let threads = Threads::new(real, layout)
            .map_err(|error| self.state().failure = Some(cannot("start its I/O threads", error)));
        Remarks {
            step,
            engine: Threads::NAME,
            host_bound: threads.ok().and_then(|it| self.drive(it, job, ticket)),
        }
    }

    /// Notes it if the CPU was the limit.
    fn drive(&mut self, device: impl Device, job: Job, ticket: Ticket) -> Option<Note> {
        match self.shift.turn.stripe {
            Some(stripe) => self.run_on(Striped::new(device, stripe, 1, job.depth()), job, ticket),
            None => self.run_on(device, job, ticket),
        }
    }

    fn run_on(&mut self, mut device: impl Device, job: Job, ticket: Ticket) -> Option<Note> {
        let depth = job.depth();
        ticket.wait();
        let cpu = CpuMeter::start();
        engine::drive(&mut device, vec![Some(job)], self);
        cpu.busy_share(depth).filter(|share| *share >= SATURATED).map(Note::host_bound)
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.shift.state.lock().expect("a worker does not panic")
    }

    fn pass_on(&self, sample: Sample) {
        self.shift.bench.bay.sampled(self.seat.step, sample, self.shift.turn.emit);
    }
}

impl Observer for Worker<'_> {
    fn sampled(&mut self, _: usize, sample: WorkerSample) {
        self.state().crew.sampled(self.seat, sample, |whole| self.pass_on(whole));
    }

    fn finished(&mut self, _: usize, report: JobResult) {
        let mut state = self.state();
        if let Some(whole) = state.crew.finished(self.seat, report, |whole| self.pass_on(whole)) {
            state.reports.push((self.seat.step, whole));
        }
    }

    fn halt(&mut self, _: usize) -> Option<Halt> {
        self.shift.bench.halt(self.shift.turn).or_else(|| {
            let state = self.state();
            state.failure.as_ref().or(state.crew.halt.as_ref()).cloned()
        })
    }
}
