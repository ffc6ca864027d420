//! One drive's way through a plan: which step it does, and what each step's result says.

use std::time::Duration;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Cell, Event, Halt, Outcome, Status, StepResult};
use ssdrig_model::measurement::{Measurement, Sample};
use ssdrig_model::note::Note;
use ssdrig_model::task::{Task, Work};
use ssdrig_model::validity::Judge;

use super::Emit;
use crate::engine::{End, Report};
use crate::guard::Claim;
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
        let direct = claims.iter().all(|claim| claim.direct);
        let cached = |task: &&mut Task| !direct && matches!(task.work, Work::Transfer(_));
        self.tasks.iter_mut().filter(cached).for_each(|task| task.notes.push(Note::page_cache()));
    }

    /// Moves on to `step`, and returns the work that there is to do in it, if any.
    pub fn begin(&mut self, step: u32, stop: &Stop, emit: Emit) -> Option<(&Drive, &Work)> {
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
        Some((&self.drive, self.work()?))
    }

    pub fn work(&self) -> Option<&Work> {
        self.working.then(|| &self.tasks[self.cell.step as usize].work)
    }

    pub fn sampled(&self, sample: Sample, emit: Emit) {
        metrics::count(&self.drive, &sample);
        emit(Event::Sampled(self.cell, sample));
    }

    pub fn finished(&mut self, report: Report, engine: &str, emit: Emit) {
        let task = &self.tasks[self.cell.step as usize];
        let idle_since_ns =
            self.idle_since_ns.replace(report.ended_ns).unwrap_or(report.started_ns);
        let measurement = Measurement {
            gap: Some(Duration::from_nanos(report.started_ns - idle_since_ns)),
            engine: matches!(task.work, Work::Transfer(_)).then(|| engine.to_owned()),
            ..report.measurement
        };
        let (status, mut notes) = match report.end {
            End::Reached(_) => (Status::Done, self.judge.judge(task, &measurement)),
            End::Stopped(halt) => {
                let cancelled = halt.outcome == Outcome::Cancelled;
                let note = Note::not_completed(&self.halt.insert(halt).reason);
                (if cancelled { Status::Cancelled } else { Status::Interrupted }, vec![note])
            }
            End::Failed(note) => {
                let reason = format!("drive {} failed ({})", self.drive.address(), note.code);
                self.halt = Some(Halt::new(Outcome::DriveFailed, reason));
                (Status::Failed, vec![note])
            }
        };
        notes.extend_from_slice(&task.notes);
        let result = StepResult { status, notes, measurement: Some(measurement) };
        emit(Event::StepEnded(self.cell, Box::new(result)));
    }
}
