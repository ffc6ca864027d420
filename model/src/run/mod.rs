//! The data of a run: its header, and what its events have said so far.
//!
//! This module only reads that data. [`Run::apply`], in the `apply` module, is what changes it.
//!
//! A *part* is one agent's share of a run, and a *bay* is a drive's position in the run. A *gate*
//! is a pass-or-fail limit on a step's figure.

mod filter;
mod going_on;
mod outcome;
mod part;
mod summary;

use std::collections::BTreeMap;
use std::time::SystemTime;

pub use filter::{LATEST, RunFilter, RunMatcher};
pub use part::{Part, PartRetry};
pub use summary::{RunState, RunSummary};

use crate::damage::Damage;
use crate::drive::Drive;
use crate::event::{Ending, RowId, StepResult};
use crate::gate_result::GateResult;
use crate::header::Header;
use crate::health::HealthReading;
use crate::ids::PartId;
use crate::ledger::LedgerRecord;
use crate::timeline::Timeline;

/// The maximum number of rows in one run, which is its drives times its steps.
pub const MAX_ROWS: usize = 1_000_000;

/// One execution of a plan on a set of drives, as far as its events have been applied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    pub header: Header,
    pub parts: Vec<Part>,
    /// Each step that has begun on a drive, with its result if it has ended.
    pub step_results: BTreeMap<RowId, Option<Box<StepResult>>>,
    /// Each bay's timeline, which is a downsampled time series of its samples. This is empty unless
    /// the code that loaded the run asked ssdrig's database for the timelines, or applied the run's
    /// samples.
    pub timelines: BTreeMap<u32, Timeline>,
    /// Whatever stored data of this run was found to be corrupt or missing while it was being
    /// loaded. Data that was not asked for is not checked.
    pub damage: Vec<Damage>,
    pub health_readings: Vec<HealthReading>,
    /// What each real drive or striped volume should hold, by its bay.
    pub ledgers: BTreeMap<u32, LedgerRecord>,
    /// The results of the gates so far. If the drives run together, the gates are checked once all
    /// the drives have ended. Otherwise each drive's gates are checked when that drive ends.
    pub gate_results: Vec<GateResult>,
    /// Why each failed drive failed, by its bay. The reason in the part's [`Ending`] cannot replace
    /// this map: the ending may come days later, names only one drive, and does not mention the
    /// failure if the agent died.
    pub(crate) failed_bays: BTreeMap<u32, String>,
    /// For a striped run, a volume made of the first drive, a volume made of the first two drives,
    /// and so on.
    pub(crate) volumes: Vec<Drive>,
}

impl Run {
    /// Makes a run in which nothing has happened yet.
    pub fn new(header: Header) -> Self {
        let parts = vec![Part::default(); header.part_count() as usize];
        Self {
            header,
            parts,
            step_results: BTreeMap::new(),
            timelines: BTreeMap::new(),
            damage: Vec::new(),
            health_readings: Vec::new(),
            ledgers: BTreeMap::new(),
            gate_results: Vec::new(),
            failed_bays: BTreeMap::new(),
            volumes: Vec::new(),
        }
    }

    /// The ID of the latest attempt at the part with this index.
    pub fn part_id(&self, index: u32) -> PartId {
        PartId { run: self.header.key, index, attempt: self.parts[index as usize].attempt() }
    }

    /// The part that `bay` belongs to.
    pub fn part_of(&self, bay: u32) -> &Part {
        &self.parts[self.header.part_of(bay) as usize]
    }

    /// The drive that a row is about, or `None` until drives have been assigned. In a striped run,
    /// this is the volume that runs the row's step.
    pub fn drive_of_row(&self, row_id: RowId) -> Option<&Drive> {
        if self.header.is_striped() {
            return self.volumes.get(self.header.working_bays(row_id.step) - 1);
        }
        self.drive_in(row_id.bay)
    }

    /// The drive in `bay`, or `None` until one has been assigned.
    pub fn drive_in(&self, bay: u32) -> Option<&Drive> {
        let first_bay = self.header.bays_of(self.header.part_of(bay)).start;
        self.part_of(bay).drives.get((bay - first_bay) as usize)
    }

    /// The bay whose rows describe the drive in `bay`. That is the same bay, except that a striped
    /// volume has all of its rows under bay 0.
    pub fn bay_with_rows(&self, bay: u32) -> u32 {
        if self.header.is_striped() { 0 } else { bay }
    }

    /// The drives that have been assigned so far, in the order of their bays.
    pub fn drives(&self) -> impl Iterator<Item = &Drive> {
        self.parts.iter().flat_map(|part| &part.drives)
    }

    /// The drives that the run's rows are about: its striped volumes if it has any, and otherwise
    /// its drives.
    pub fn measured_drives_mut(&mut self) -> Vec<&mut Drive> {
        if self.header.is_striped() {
            return self.volumes.iter_mut().collect();
        }
        self.parts.iter_mut().flat_map(|part| &mut part.drives).collect()
    }

    /// Whether the run holds another tool's results. Such a run has no plan, and each of its steps
    /// belongs to only one drive.
    pub fn is_imported(&self) -> bool {
        self.drives().next().is_some_and(Drive::is_imported)
    }

    /// Returns each drive whose health was read, with its readings in the order that they came.
    pub fn health_histories(&self) -> impl Iterator<Item = (&Drive, Vec<&HealthReading>)> {
        let mut by_bay: BTreeMap<u32, Vec<_>> = BTreeMap::new();
        for reading in &self.health_readings {
            by_bay.entry(reading.bay).or_default().push(reading);
        }
        by_bay.into_iter().filter_map(|(bay, readings)| Some((self.drive_in(bay)?, readings)))
    }

    /// When the last part ended, or `None` until every part has ended.
    pub fn ended(&self) -> Option<SystemTime> {
        let mut latest = SystemTime::UNIX_EPOCH;
        for part in &self.parts {
            latest = latest.max(part.ending.as_ref()?.at);
        }
        Some(latest)
    }

    /// The endings of the parts that have ended.
    fn endings(&self) -> impl Iterator<Item = &Ending> {
        self.parts.iter().filter_map(|part| part.ending.as_ref())
    }
}
