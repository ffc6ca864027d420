//! A run: what was asked, and the fold of all that has happened since.

mod header;
mod outcome;

use std::collections::BTreeMap;
use std::time::SystemTime;

pub use header::{Header, Terms};

use crate::damage::Damage;
use crate::drive::Drive;
use crate::event::{Cell, Ending, Entry, Event, Outcome, Status, StepResult};
use crate::health::Checkup;
use crate::ids::{PartId, RunId};
use crate::timeline::{Detail, Timeline};
use crate::verdict::Answer;

/// The most rows in one run: its drives times its steps.
pub const MAX_ROWS: usize = 1_000_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    pub header: Header,
    pub parts: Vec<Part>,
    /// Each step that has begun, with its result if it has ended.
    pub cells: BTreeMap<Cell, Option<Box<StepResult>>>,
    /// By bay. Empty unless the reader asked for them, or heard the samples.
    pub timelines: BTreeMap<u32, Timeline>,
    /// What the store could not give of what the reader asked for.
    pub damage: Vec<Damage>,
    pub checkups: Vec<Checkup>,
    /// What its gates say. Drives that run apart are judged as each one ends, and drives that run
    /// together once they all have.
    pub answers: Vec<Answer>,
    /// Why each bay that has failed did so. A part's ending cannot stand in for this: it may
    /// come days later, names only one drive, and knows nothing of the failure if the agent died.
    failed_bays: BTreeMap<u32, String>,
    /// If its drives are striped, the volume of the first one, of the first two, and so on.
    volumes: Vec<Drive>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Part {
    /// Empty until the part is placed.
    pub drives: Vec<Drive>,
    pub started: Option<SystemTime>,
    pub ending: Option<Ending>,
    /// How each earlier attempt ended, and the step from which the next went on.
    pub setbacks: Vec<(Option<Ending>, u32)>,
    /// The last step that this attempt has begun, and the last that it has said it is ready for.
    pub reached: u32,
    pub arrived: Option<u32>,
    /// The last step that it has asked its group to do. It lags `arrived` while its own drives are steady.
    pub needs: Option<u32>,
    /// When it passed the barrier between hosts, by attempt and step.
    pub releases: BTreeMap<(u32, u32), SystemTime>,
}

impl Part {
    pub fn attempt(&self) -> u32 {
        self.setbacks.len() as u32 + 1
    }

    /// The step from which its attempt goes on.
    pub fn first_step(&self) -> u32 {
        self.setbacks.last().map_or(0, |(_, step)| *step)
    }

    /// The attempt whose result stands for `step`: the last that was to do it.
    pub fn attempt_at(&self, step: u32) -> u32 {
        self.setbacks
            .iter()
            .rposition(|(_, first)| *first <= step)
            .map_or(1, |index| index as u32 + 2)
    }

    pub fn ending_of(&self, attempt: u32) -> Option<&Ending> {
        self.setbacks.get(attempt as usize - 1).map_or(&self.ending, |(ending, _)| ending).as_ref()
    }

    pub fn is_queued(&self) -> bool {
        self.started.is_none() && self.ending.is_none()
    }

    pub fn is_leased(&self) -> bool {
        self.started.is_some() && self.ending.is_none()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Queued,
    Running,
    Finished,
    Cancelled,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
        }
    }
}

/// A run's line in a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Summary {
    pub id: RunId,
    pub plan: String,
    pub submitted: SystemTime,
    pub state: State,
    pub outcome: Option<Outcome>,
    /// The run's [failure](Run::failure), which is known before its outcome is.
    pub failure: Option<Outcome>,
    pub ended: Option<SystemTime>,
    /// The worst reason why it did not pass.
    pub reason: Option<String>,
    /// How many other reasons the run's report gives.
    pub more_reasons: u32,
    /// The addresses of the first [`Summary::MAX_DRIVES`] drives.
    pub drives: Vec<String>,
    pub bays: u32,
    pub simulated: bool,
    pub submitter: Option<String>,
    pub priority: i32,
    /// What it is waiting for now. This is never stored.
    pub waiting: Option<String>,
}

impl Summary {
    pub const MAX_DRIVES: usize = 8;
}

impl Run {
    pub fn new(header: Header) -> Self {
        let parts = vec![Part::default(); header.parts() as usize];
        Self {
            header,
            parts,
            cells: BTreeMap::new(),
            timelines: BTreeMap::new(),
            damage: Vec::new(),
            checkups: Vec::new(),
            answers: Vec::new(),
            failed_bays: BTreeMap::new(),
            volumes: Vec::new(),
        }
    }

    pub fn replay(header: Header, entries: impl IntoIterator<Item = Entry>) -> Self {
        let mut run = Self::new(header);
        entries.into_iter().for_each(|entry| run.apply(entry));
        run
    }

    /// Whether `entry` speaks of a part, bay and step that this run has.
    pub fn admits(&self, entry: &Entry) -> bool {
        if entry.part >= self.header.parts() {
            return false;
        }
        let bays = self.header.bays_of(entry.part);
        match &entry.event {
            Event::Placed(drives) => drives.len() == bays.len(),
            Event::Started(_) | Event::Ended(_) => true,
            Event::Arrived(step)
            | Event::ArrivedSteady(step)
            | Event::Released(step, _)
            | Event::Retried(step) => (*step as usize) < self.header.outline.steps.len(),
            Event::Examined(checkup) => bays.contains(&checkup.bay),
            Event::StepStarted(cell) | Event::Sampled(cell, _) | Event::StepEnded(cell, _) => {
                bays.contains(&cell.bay)
                    && cell.attempt > 0
                    && (cell.step as usize) < self.header.outline.steps.len()
            }
        }
    }

    /// Takes in one entry, unless the run does not [admit](Self::admits) it.
    pub fn apply(&mut self, entry: Entry) {
        if !self.admits(&entry) {
            return;
        }
        let part = &mut self.parts[entry.part as usize];
        match entry.event {
            Event::Placed(drives) => {
                if let Some(stripe_bytes) = self.header.target.stripe_bytes {
                    let volume = |count| Drive::volume(&drives[..count], stripe_bytes);
                    self.volumes = (1..=drives.len()).map(volume).collect();
                }
                part.drives = drives;
            }
            Event::Started(at) => part.started = Some(at),
            Event::Arrived(step) => {
                part.arrived = Some(step);
                part.needs = Some(step);
            }
            Event::ArrivedSteady(step) => part.arrived = Some(step),
            Event::Released(step, at) => _ = part.releases.insert((part.attempt(), step), at),
            Event::Ended(ending) => {
                let has_failed = ending.outcome == Outcome::DriveFailed;
                part.ending = Some(ending);
                if has_failed {
                    self.note_harm(entry.part);
                }
                self.judge_gates(entry.part);
            }
            Event::Retried(step) => {
                part.setbacks.push((part.ending.take(), step));
                (part.started, part.reached, part.arrived) = (None, step, None);
                part.needs = None;
                self.forget_answers(entry.part);
            }
            Event::Examined(checkup) => self.checkups.push(*checkup),
            Event::StepStarted(cell) => {
                part.reached = part.reached.max(cell.step);
                self.cells.entry(cell).or_default();
            }
            Event::Sampled(cell, sample) => {
                let detail = Detail::for_all_bays(&self.header);
                self.timelines.entry(cell.bay).or_default().push(cell, &sample, detail);
            }
            Event::StepEnded(cell, result) => {
                if result.status == Status::Failed {
                    self.note_failure(cell.bay, &result);
                }
                self.cells.insert(cell, Some(result));
            }
        }
    }

    /// Takes in only as much of `entry` as bears on the run's leases and its outcome.
    pub fn track(&mut self, entry: &Entry) {
        match &entry.event {
            Event::Sampled(..) | Event::Examined(_) => {}
            Event::StepEnded(_, result)
                if result.status != Status::Failed && self.header.outline.gates.is_empty() => {}
            Event::StepStarted(cell) => self
                .parts
                .get_mut(entry.part as usize)
                .into_iter()
                .for_each(|part| part.reached = part.reached.max(cell.step)),
            _ => self.apply(entry.clone()),
        }
    }

    /// Of the part's latest attempt.
    pub fn part_id(&self, index: u32) -> PartId {
        PartId { run: self.header.key, index, attempt: self.parts[index as usize].attempt() }
    }

    pub fn part_of(&self, bay: u32) -> &Part {
        &self.parts[self.header.part_of(bay) as usize]
    }

    /// The drive that does `cell`, once that is decided. A volume does its steps as bay 0.
    pub fn drive(&self, cell: Cell) -> Option<&Drive> {
        if self.header.target.stripe_bytes.is_some() {
            return self.volumes.get(self.header.working_bays(cell.step) - 1);
        }
        self.drive_in(cell.bay)
    }

    pub fn drive_in(&self, bay: u32) -> Option<&Drive> {
        self.part_of(bay)
            .drives
            .get((bay - self.header.bays_of(self.header.part_of(bay)).start) as usize)
    }

    pub fn drives(&self) -> impl Iterator<Item = &Drive> {
        self.parts.iter().flat_map(|part| &part.drives)
    }

    /// Each drive that was examined, with its checkups in order.
    pub fn histories(&self) -> impl Iterator<Item = (&Drive, Vec<&Checkup>)> {
        let mut by_bay: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        self.checkups.iter().for_each(|it| by_bay.entry(it.bay).or_default().push(it));
        by_bay.into_iter().filter_map(|(bay, checkups)| Some((self.drive_in(bay)?, checkups)))
    }

    pub fn ended(&self) -> Option<SystemTime> {
        self.parts
            .iter()
            .try_fold(SystemTime::UNIX_EPOCH, |last, part| Some(last.max(part.ending.as_ref()?.at)))
    }

    pub fn state(&self) -> State {
        let cancelled =
            |part: &Part| part.ending.as_ref().is_some_and(|end| end.outcome == Outcome::Cancelled);
        match self.outcome() {
            Some(_) if self.parts.iter().any(cancelled) => State::Cancelled,
            Some(_) => State::Finished,
            None if self.parts.iter().any(|part| part.started.is_some() || part.attempt() > 1) => {
                State::Running
            }
            None => State::Queued,
        }
    }

    pub fn summary(&self) -> Summary {
        let reasons = self.reasons();
        Summary {
            id: self.header.id,
            plan: self.header.outline.name.clone(),
            submitted: self.header.submitted,
            state: self.state(),
            outcome: self.outcome(),
            failure: self.failure(),
            ended: self.ended(),
            reason: reasons.first().map(ToString::to_string),
            more_reasons: reasons.len().saturating_sub(1) as u32,
            drives: self.drives().take(Summary::MAX_DRIVES).map(Drive::address).collect(),
            bays: self.header.bays,
            submitter: self.header.terms.submitter.clone(),
            priority: self.header.terms.priority,
            waiting: None,
            simulated: self.drives().any(Drive::is_simulated),
        }
    }
}
