//! One drive's way through a plan: which step it does, and what each step's result says.

use std::time::Duration;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Cell, Event, Halt, Outcome, Status, StepResult};
use ssdrig_model::measurement::{Measurement, Sample};
use ssdrig_model::note::Note;
use ssdrig_model::task::{Task, Work};
use ssdrig_model::validity::Judge;

use super::{Emit, Turn};
use crate::engine::{End, Job, Report, Stream, Window, Workload};
use crate::guard::Claim;
use crate::ledger::Ledger;
use crate::metrics;
use crate::stop::Stop;

#[derive(Debug)]
pub(super) struct Bay {
    pub drive: Drive,
    pub tasks: Vec<Task>,
    judge: Judge,
    /// The step that it is on.
    pub cell: Cell,
    working: bool,
    /// When its last step ended, on its device's clock.
    idle_since_ns: Option<u64>,
    /// Why it does no more steps.
    pub halt: Option<Halt>,
}

impl Bay {
    pub fn new(number: u32, drive: Drive, tasks: Vec<Task>) -> Self {
        let (judge, cell) = (Judge::new(&drive), Cell { bay: number, step: 0, attempt: 1 });
        Self { drive, tasks, judge, cell, working: false, idle_since_ns: None, halt: None }
    }

    /// Takes in what its open drive, or its volume's drives, say of themselves.
    pub fn learn(&mut self, claims: &[Claim]) {
        if let [claim] = claims {
            self.judge.know_empty(claim.holes());
        }
        let direct = claims.iter().all(Claim::is_direct);
        let cached = |task: &&mut Task| !direct && matches!(task.work, Work::Transfer(_));
        self.tasks.iter_mut().filter(cached).for_each(|task| task.notes.push(Note::page_cache()));
    }

    /// Something else has written to its drive.
    pub fn forget_contents(&mut self) {
        self.judge.know_empty(Vec::new());
    }

    pub fn begin(&mut self, step: u32, stop: &Stop, emit: Emit) {
        self.cell.step = step;
        self.halt = self.halt.take().or_else(|| stop.requested().cloned());
        let task = &self.tasks[step as usize];
        self.working = self.halt.is_none() && task.work.runs();
        if self.working {
            emit(Event::StepStarted(self.cell));
        } else if self.halt.is_none() && task.work == Work::Skip {
            let result = StepResult {
                status: Status::Skipped,
                notes: task.notes.clone(),
                measurement: None,
            };
            emit(Event::StepEnded(self.cell, Box::new(result)));
        }
    }

    /// Its task in this step, if it has any work.
    pub fn task(&self) -> Option<&Task> {
        self.working.then(|| &self.tasks[self.cell.step as usize])
    }

    /// How many of its workers read or write in this step.
    pub fn transferring(&self) -> usize {
        self.task().and_then(Task::load).map_or(0, |load| load.manner.workers as usize)
    }

    /// A job for each of its workers in this step, in the lane that `lane` gives it.
    pub fn jobs<'a>(
        &self,
        turn: Turn,
        ledger: &'a Ledger,
        window: Option<&'a Window>,
        lane: impl Fn(usize) -> usize,
    ) -> Vec<Job<'a>> {
        let Some(task) = self.task() else { return Vec::new() };
        let (Cell { bay, step, .. }, window) =
            (self.cell, window.filter(|_| task.load().is_some()));
        let job = |worker: usize| {
            let workload = Workload::new(
                &task.work,
                Stream { seed: turn.seed, bay, step, worker: worker as u32 },
                ledger,
            );
            Job::new(lane(worker), workload, window, ledger.tracker(task), turn.config.io_timeout)
        };
        (0..self.transferring().max(1)).map(job).collect()
    }

    pub fn sampled(&self, sample: Sample, emit: Emit) {
        metrics::count(&self.drive, &sample);
        emit(Event::Sampled(self.cell, sample));
    }

    /// Emits the step's result, with these further `notes`. Says what was wrong, if the drive failed.
    pub fn finished(&mut self, report: Report, notes: Vec<Note>, emit: Emit) -> Option<String> {
        let task = &self.tasks[self.cell.step as usize];
        let idle_since_ns = self.idle_since_ns.replace(report.ended_ns).unwrap_or(report.began_ns);
        let gap = Some(Duration::from_nanos(report.began_ns.saturating_sub(idle_since_ns)));
        let measurement = Measurement { gap, ..report.measurement };
        let flaws = measurement.verification.as_ref().map(Note::flaws).unwrap_or_default();
        let (status, own) = match report.end {
            End::Failed(note) => (Status::Failed, [vec![note], flaws].concat()),
            _ if !flaws.is_empty() => (Status::Failed, flaws),
            End::Done => (Status::Done, self.judge.judge(task, &measurement)),
            End::Stopped(halt) => {
                let cancelled = halt.outcome == Outcome::Cancelled;
                let note = Note::not_completed(&self.halt.insert(halt).reason);
                (if cancelled { Status::Cancelled } else { Status::Interrupted }, vec![note])
            }
        };
        let fault = own.first().filter(|_| status == Status::Failed).map(|note| {
            let reason = format!("drive {} failed ({})", self.drive.address(), note.code);
            self.halt = Some(Halt::new(Outcome::DriveFailed, reason));
            format!("{}: {}", note.code, note.text.trim_end_matches('.'))
        });
        let notes = [own, notes, task.notes.clone()].concat();
        emit(Event::StepEnded(
            self.cell,
            Box::new(StepResult { status, notes, measurement: Some(measurement) }),
        ));
        fault
    }
}
