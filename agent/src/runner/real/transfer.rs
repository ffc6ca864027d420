//! A step that the engine does: a thread for each worker, and one for each power meter.

use std::sync::{Mutex, mpsc};

use ssdrig_model::event::Halt;
use ssdrig_model::measurement::Sample;
use ssdrig_model::note::Note;
use ssdrig_model::task::Work;

use super::meter::mean_watts;
use super::{Member, RealBench, Ticket, Turn, cannot};
use crate::device::{Real, Striped, Threads, Uring};
use crate::engine::{self, Device, Job, Observer, Report, Window};
use crate::runner::crew::Crew;

/// What a bay's workers share. Each takes its lock once a second, and at each patrol.
struct Shift<'a> {
    bench: &'a RealBench,
    members: &'a [Member],
    turn: Turn<'a>,
    state: Mutex<State>,
}

struct State {
    crew: Crew,
    /// The whole report, or why some worker could not begin.
    result: Option<Result<Report, Halt>>,
}

struct Worker<'a> {
    shift: &'a Shift<'a>,
    number: usize,
}

impl RealBench {
    pub(super) fn transfer(
        &self,
        working: usize,
        turn: Turn,
        ticket: Ticket,
        window: Option<&Window>,
    ) -> Result<(Report, Vec<Note>), Halt> {
        let (task, members) = (self.bay.task().expect("it has work"), &self.members[..working]);
        let jobs = self.bay.jobs(turn, &self.ledger, window, |_| 0);
        let state = Mutex::new(State { crew: Crew::new(jobs.len()), result: None });
        let shift = Shift { bench: self, members, turn, state };
        let warmup = task.load().and_then(|load| load.manner.warmup).unwrap_or_default();
        let (engine, watts) = std::thread::scope(|scope| {
            let start_meter = |(name, Member { claim, .. }): (&String, &Member)| {
                let meter = turn.config.meter(name).expect("it was looked up before the run");
                let (ticket, (running, step)) = (ticket.clone(), mpsc::channel());
                let (drive, path) =
                    (claim.enrolment().drive(&self.bay.drive.host), claim.path().to_owned());
                let read = move || {
                    ticket.wait();
                    mean_watts(meter, &drive, &path, warmup, &step)
                };
                (running, scope.spawn(read))
            };
            let metered =
                task.meter.iter().flat_map(|name| members.iter().map(move |member| (name, member)));
            let (running, meters): (Vec<_>, Vec<_>) = metered.map(start_meter).unzip();
            let shift = &shift;
            let start_worker = |(number, (job, ticket))| {
                scope.spawn(move || Worker { shift, number }.work(job, ticket))
            };
            let tickets = std::iter::repeat_n(ticket, jobs.len());
            let workers: Vec<_> =
                jobs.into_iter().zip(tickets).enumerate().map(start_worker).collect();
            let engines: Vec<_> = workers
                .into_iter()
                .filter_map(|it| it.join().expect("a worker does not panic"))
                .collect();
            drop(running);
            let watts: Result<f64, String> =
                meters.into_iter().map(|it| it.join().expect("a meter does not panic")).sum();
            (engines.into_iter().max(), watts)
        });
        let mut report = shift
            .state
            .into_inner()
            .expect("a worker does not panic")
            .result
            .expect("every worker has ended")?;
        let measurement = &mut report.measurement;
        measurement.engine = engine.filter(|_| task.load().is_some()).map(str::to_owned);
        let note = task.meter.as_ref().and_then(|name| {
            measurement.microjoules = watts
                .as_ref()
                .ok()
                .map(|watts| (watts * measurement.elapsed.as_secs_f64() * 1e6).round() as u64);
            watts.err().map(|why| Note::meter_failed(&format!("meter `{name}` {why}")))
        });
        Ok((report, note.into_iter().collect()))
    }
}

impl Worker<'_> {
    /// Returns the name of the engine that it used.
    fn work(mut self, job: Job, ticket: Ticket) -> Option<&'static str> {
        let Shift { bench, members, turn, .. } = *self.shift;
        let trims = matches!(bench.bay.task()?.work, Work::Trim(_));
        let mut real = Real {
            lanes: members.iter().map(|it| (it.claim.watch(trims), it.pattern)).collect(),
            epoch: bench.epoch,
        };
        let (depth, buffer_bytes) = (
            job.depth(),
            turn.stripe.map_or(job.buffer_bytes(), |it| it.largest_share(job.buffer_bytes())),
        );
        if buffer_bytes > 0 {
            match Uring::new(real, depth, buffer_bytes) {
                Ok(ring) => {
                    let name = ring.name();
                    self.drive(ring, job, ticket);
                    return Some(name);
                }
                Err((unused, error)) => {
                    tracing::info!(%error, "io_uring is not available, so threads stand in");
                    real = unused;
                }
            }
        }
        match Threads::new(real, depth, buffer_bytes) {
            Ok(threads) => self.drive(threads, job, ticket),
            Err(error) => self.state().result = Some(Err(cannot("start its I/O threads", error))),
        }
        Some(Threads::NAME)
    }

    fn drive(&mut self, mut device: impl Device, job: Job, ticket: Ticket) {
        ticket.wait();
        match self.shift.turn.stripe {
            Some(stripe) => engine::drive(
                &mut Striped::new(device, stripe, 1, job.depth()),
                vec![Some(job)],
                self,
            ),
            None => engine::drive(&mut device, vec![Some(job)], self),
        }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.shift.state.lock().expect("a worker does not panic")
    }

    fn pass_on(&self, sample: Sample) {
        self.shift.bench.bay.sampled(sample, self.shift.turn.emit);
    }
}

impl Observer for Worker<'_> {
    fn sampled(&mut self, _: usize, sample: Sample) {
        self.state().crew.sampled(self.number, sample, |whole| self.pass_on(whole));
    }

    fn finished(&mut self, _: usize, report: Report) {
        let mut state = self.state();
        if let Some(whole) = state.crew.finished(self.number, report, |whole| self.pass_on(whole)) {
            state.result = Some(Ok(whole));
        }
    }

    fn halt(&mut self, _: usize) -> Option<Halt> {
        self.shift.bench.halt(self.shift.turn).or_else(|| match &*self.state() {
            State { result: Some(Err(halt)), .. } => Some(halt.clone()),
            State { crew, .. } => crew.halt(),
        })
    }
}
