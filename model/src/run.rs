//! A run: what was asked, and the fold of all that has happened since.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::SystemTime;

use crate::drive::Drive;
use crate::event::{Cell, Ending, Entry, Event, Outcome, StepResult};
use crate::health::Checkup;
use crate::ids::{PartId, RunId, RunKey};
use crate::measurement::Sample;
use crate::plan::{Outline, Plan, PlanSource, Target};

/// The most rows in one run: its drives times its steps.
pub const MAX_ROWS: usize = 1_000_000;

/// What was asked. It never changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub id: RunId,
    pub key: RunKey,
    pub submitted: SystemTime,
    pub seed: u64,
    pub source: PlanSource,
    /// The source as it was expanded then, so that reading a run never means compiling its plan.
    pub outline: Outline,
    pub target: Target,
    pub bays: u32,
    /// The version of ssdrig that expanded the plan.
    pub version: String,
    /// The W3C `traceparent` under which the run's spans belong.
    pub trace_parent: Option<String>,
}

impl Header {
    /// The header of a new run of `plan`, which `source` compiled to. Its seed comes from its
    /// random key, and is short enough to type.
    pub fn new(
        id: RunId,
        key: RunKey,
        submitted: SystemTime,
        source: PlanSource,
        plan: &Plan,
        bays: u32,
    ) -> Self {
        let [a, b, c, d, ..] = key.0;
        Self {
            id,
            key,
            submitted,
            seed: u32::from_le_bytes([a, b, c, d]).into(),
            source,
            outline: plan.outline(),
            target: plan.target.clone(),
            bays,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            trace_parent: None,
        }
    }

    pub fn parts(&self) -> u32 {
        if self.target.together { 1 } else { self.bays }
    }

    pub fn part_id(&self, index: u32) -> PartId {
        PartId { run: self.key, index }
    }

    /// How many bays do a step: all of them, unless its point says fewer.
    pub fn working_bays(&self, step: u32) -> usize {
        self.outline.steps[step as usize].point.bays().unwrap_or(self.bays).clamp(1, self.bays)
            as usize
    }

    pub fn bays_of(&self, part: u32) -> Range<u32> {
        if self.target.together { 0..self.bays } else { part..part + 1 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    pub header: Header,
    pub parts: Vec<Part>,
    pub cells: BTreeMap<Cell, CellRecord>,
    pub checkups: Vec<Checkup>,
    /// If its drives are striped, the volume of the first one, of the first two, and so on.
    volumes: Vec<Drive>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Part {
    /// Empty until the part is placed.
    pub drives: Vec<Drive>,
    pub started: Option<SystemTime>,
    pub ending: Option<Ending>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CellRecord {
    /// Empty unless the reader asked for samples.
    pub samples: Vec<Sample>,
    pub result: Option<StepResult>,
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
    /// The addresses of the first [`Summary::MAX_DRIVES`] drives.
    pub drives: Vec<String>,
    pub bays: u32,
    pub simulated: bool,
}

impl Summary {
    pub const MAX_DRIVES: usize = 8;
}

impl Run {
    pub fn new(header: Header) -> Self {
        let parts = vec![Part::default(); header.parts() as usize];
        Self { header, parts, cells: BTreeMap::new(), checkups: Vec::new(), volumes: Vec::new() }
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
            Event::Examined(checkup) => bays.contains(&checkup.bay),
            Event::StepStarted(cell) | Event::Sampled(cell, _) | Event::StepEnded(cell, _) => {
                bays.contains(&cell.bay) && (cell.step as usize) < self.header.outline.steps.len()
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
            Event::Ended(ending) => part.ending = Some(ending),
            Event::Examined(checkup) => self.checkups.push(*checkup),
            Event::StepStarted(cell) => drop(self.cells.entry(cell).or_default()),
            Event::Sampled(cell, sample) => {
                self.cells.entry(cell).or_default().samples.push(sample)
            }
            Event::StepEnded(cell, result) => {
                self.cells.entry(cell).or_default().result = Some(*result);
            }
        }
    }

    pub fn part_of(&self, bay: u32) -> &Part {
        &self.parts[if self.header.target.together { 0 } else { bay as usize }]
    }

    /// The drive that does `cell`, once that is decided. A volume does its steps as bay 0.
    pub fn drive(&self, cell: Cell) -> Option<&Drive> {
        if self.header.target.stripe_bytes.is_some() {
            return self.volumes.get(self.header.working_bays(cell.step) - 1);
        }
        self.drive_in(cell.bay)
    }

    fn drive_in(&self, bay: u32) -> Option<&Drive> {
        self.part_of(bay).drives.get(if self.header.target.together { bay as usize } else { 0 })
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

    /// The worst of its parts' outcomes, once all have ended.
    pub fn outcome(&self) -> Option<Outcome> {
        self.parts
            .iter()
            .try_fold(Outcome::Passed, |worst, part| Some(worst.max(part.ending.as_ref()?.outcome)))
    }

    pub fn state(&self) -> State {
        let cancelled =
            |part: &Part| part.ending.as_ref().is_some_and(|end| end.outcome == Outcome::Cancelled);
        match self.outcome() {
            Some(_) if self.parts.iter().any(cancelled) => State::Cancelled,
            Some(_) => State::Finished,
            None if self.parts.iter().any(|part| part.started.is_some()) => State::Running,
            None => State::Queued,
        }
    }

    /// Why the parts that did not pass did not, each reason once.
    pub fn reasons(&self) -> Vec<&str> {
        let mut reasons = Vec::new();
        for reason in self.parts.iter().filter_map(|part| part.ending.as_ref()?.reason.as_deref()) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        reasons
    }

    pub fn summary(&self) -> Summary {
        Summary {
            id: self.header.id,
            plan: self.header.outline.name.clone(),
            submitted: self.header.submitted,
            state: self.state(),
            outcome: self.outcome(),
            drives: self.drives().take(Summary::MAX_DRIVES).map(Drive::address).collect(),
            bays: self.header.bays,
            simulated: self.drives().any(Drive::is_simulated),
        }
    }
}
