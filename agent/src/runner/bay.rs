//! One drive's way through a plan: which step it does, and what each step's result says.

use std::ops::Range;
use std::time::Duration;

use ssdrig_model::drive::{Drive, PcieLink};
use ssdrig_model::event::{Cell, Event, Halt, Outcome, Status, StepResult};
use ssdrig_model::measurement::{Measurement, Sample};
use ssdrig_model::note::Note;
use ssdrig_model::plan::Plan;
use ssdrig_model::steady::Referee;
use ssdrig_model::task::{Task, Work};
use ssdrig_model::validity::Judge;

use super::crew::Seat;
use super::{Emit, Turn};
use crate::engine::{End, Job, JobResult, Script, Seeding, Window, Workload};
use crate::guard::Claim;
use crate::hardware::sysfs::Bus;
use crate::ledger::Ledger;
use crate::stop::Stop;

#[derive(Debug)]
pub(super) struct Bay {
    pub number: u32,
    pub attempt: u32,
    pub drive: Drive,
    pub tasks: Vec<Task>,
    judge: Judge,
    referee: Referee,
    /// The steps that it is working on: one, or several streams.
    working: Vec<u32>,
    /// When the work before those ended, and when any last did, on its device's clock.
    idle_since_ns: Option<u64>,
    ended_ns: Option<u64>,
    /// Why it does no more steps.
    pub halt: Option<Halt>,
    /// Why its run cannot pass, though it goes on: the host has spoilt one of its steps.
    spoilt: Option<Halt>,
}

impl Bay {
    pub fn new(number: u32, drive: Drive, plan: &Plan, tasks: Vec<Task>) -> Self {
        let (judge, referee) = (Judge::new(&drive), Referee::new(plan));
        Self {
            number,
            attempt: 1,
            drive,
            tasks,
            judge,
            referee,
            working: Vec::new(),
            idle_since_ns: None,
            ended_ns: None,
            halt: None,
            spoilt: None,
        }
    }

    fn cell(&self, step: u32) -> Cell {
        Cell { bay: self.number, step, attempt: self.attempt }
    }

    /// Takes in what its open drive, or its volume's drives, say of themselves.
    pub fn learn(&mut self, claims: &[Claim]) {
        if let [claim] = claims {
            self.judge.know_empty(claim.holes());
        }
        let mut notes = Vec::new();
        if !claims.iter().all(Claim::is_direct) {
            notes.push(Note::page_cache());
        }
        // An adapter often has more lanes than its drives need, so only a drive's own link is noted.
        let nvme = claims.iter().filter_map(Claim::block).filter(|it| it.bus() == Some(Bus::Nvme));
        let mut links = nvme.filter_map(|block| block.setup().pcie);
        notes.extend(links.find(PcieLink::is_degraded).as_ref().map(Note::link_degraded));
        for task in self.tasks.iter_mut().filter(|task| task.load().is_some()) {
            task.notes.extend(notes.iter().cloned());
        }
    }

    /// Something else has written to its drive.
    pub fn forget_contents(&mut self) {
        self.judge.know_empty(Vec::new());
    }

    /// Whether the plan gives it anything to do in `step`.
    pub fn takes_part_in(&self, step: u32) -> bool {
        self.halt.is_none() && self.tasks[step as usize].work != Work::SitOut
    }

    /// Whether it needs the round that `step` is in. Bays that run together do rounds until none does.
    pub fn needs_round_of(&self, step: u32) -> bool {
        self.halt.is_none() && self.referee.wants(step)
    }

    /// Why it has not passed, once it has done all that it will.
    pub fn take_verdict(&mut self) -> Option<Halt> {
        self.halt.take().or(self.spoilt.take())
    }

    /// Begins a step, or the streams of one, and ends at once whatever takes no work.
    pub fn begin(&mut self, steps: Range<u32>, stop: &Stop, emit: Emit) {
        self.working.clear();
        self.judge.begin();
        self.idle_since_ns = self.ended_ns;
        self.halt = self.halt.take().or_else(|| stop.requested().cloned());
        if self.halt.is_some() {
            return;
        }
        for step in steps {
            self.referee.begin(step);
            let (cell, task) = (self.cell(step), &self.tasks[step as usize]);
            let ended = |status, notes, measurement| {
                emit(Event::StepEnded(cell, Box::new(StepResult { status, notes, measurement })))
            };
            match task.work {
                // That is idle time which the plan has asked for.
                Work::SitOut => self.ended_ns = None,
                Work::Skip => ended(Status::Skipped, task.notes.clone(), None),
                Work::Rounds => {
                    let (measurement, notes) =
                        self.referee.verdict(self.judge.drive_writes_at_random());
                    ended(Status::Done, notes, Some(measurement));
                }
                _ => {
                    emit(Event::StepStarted(cell));
                    self.working.push(step);
                }
            }
        }
    }

    /// What it is working on, each with its step. There are several only if all are reads and writes.
    pub fn current(&self) -> impl Iterator<Item = (u32, &Task)> {
        self.working.iter().map(|step| (*step, &self.tasks[*step as usize]))
    }

    /// How many of its workers read or write now.
    pub fn transferring(&self) -> usize {
        self.current()
            .filter(|(_, task)| task.load().is_some())
            .map(|(_, task)| task.workers())
            .sum()
    }

    /// A job for each of its workers, in the lane that `lane` gives its number among them.
    pub fn jobs<'a>(
        &self,
        turn: Turn,
        ledger: &'a Ledger,
        window: Option<&'a Window>,
        lane: impl Fn(usize) -> usize,
    ) -> Vec<(Seat, Job<'a>)> {
        let seats = self.current().flat_map(|(step, task)| {
            (0..task.workers()).map(move |worker| (Seat { step, worker }, task))
        });
        let job = |(number, (seat, task)): (usize, (Seat, &Task))| {
            let seeding = Seeding {
                seed: turn.seed,
                bay: self.number,
                step: seat.step,
                worker: seat.worker as u32,
            };
            let mut workload = Workload::new(&task.work, seeding, ledger);
            if let Some(load) = task.load()
                && let Some(replay) = &load.options.replay
            {
                workload = workload.replaying(Script::open(
                    turn.library,
                    load,
                    replay,
                    self.drive.sector_bytes,
                ));
            }
            let window = window.filter(|_| task.load().is_some());
            (
                seat,
                Job::new(
                    lane(number),
                    workload,
                    window,
                    ledger.tracker(task),
                    turn.config.io_timeout,
                ),
            )
        };
        seats.enumerate().map(job).collect()
    }

    pub fn sampled(&self, step: u32, sample: Sample, emit: Emit) {
        emit(Event::Sampled(self.cell(step), sample));
    }

    /// Emits a step's result, with these further `notes`. Says what was wrong, if the drive failed.
    pub fn finished(
        &mut self,
        step: u32,
        report: JobResult,
        notes: Vec<Note>,
        emit: Emit,
    ) -> Option<String> {
        let (task, began_ns) = (&self.tasks[step as usize], report.began_ns);
        self.ended_ns = self.ended_ns.max(Some(report.ended_ns));
        let gap = Some(Duration::from_nanos(
            began_ns.saturating_sub(self.idle_since_ns.unwrap_or(began_ns)),
        ));
        let mut measurement = Measurement { gap, ..report.measurement };
        // The drive's meters cannot tell one stream from another.
        if self.working.len() > 1 {
            (measurement.flash_bytes, measurement.microjoules) = (None, None);
        }
        self.referee.record(step, &measurement, began_ns..report.ended_ns, task.capacity_bytes);
        let flaws = measurement.verification.as_ref().map(Note::flaws).unwrap_or_default();
        let (status, own) = match report.end {
            End::Failed(note) => (Status::Failed, [vec![note], flaws].concat()),
            _ if !flaws.is_empty() => (Status::Failed, flaws),
            End::Done => (Status::Done, self.judge.judge(task, &measurement)),
            End::Stopped(halt) => {
                let cancelled = halt.outcome == Outcome::Cancelled;
                let note = Note::not_completed(&halt.reason);
                // Of equals the earlier stands, because it is the cause.
                if self.halt.as_ref().is_none_or(|earlier| earlier.outcome < halt.outcome) {
                    self.halt = Some(halt);
                }
                (if cancelled { Status::Cancelled } else { Status::Interrupted }, vec![note])
            }
        };
        let fault = own.first().filter(|_| status == Status::Failed).map(|note| {
            let reason = format!("drive {} failed ({})", self.drive.address(), note.code);
            self.halt = Some(Halt::new(Outcome::DriveFailed, reason));
            format!("{}: {}", note.code, note.text.trim_end_matches('.'))
        });
        let mut notes = [own, notes, task.notes.clone()].concat();
        if let Some(pause) = measurement.paused {
            let spoils = measurement.is_spoilt_by_pause();
            notes.push(Note::host_paused(pause, spoils));
            if spoils {
                let reason =
                    format!("the host was paused during a step on {}", self.drive.address());
                self.spoilt = Some(Halt::new(Outcome::RigFailed, reason));
            }
        }
        emit(Event::StepEnded(
            self.cell(step),
            Box::new(StepResult { status, notes, measurement: Some(measurement) }),
        ));
        fault
    }
}
