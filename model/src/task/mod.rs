//! Fits a plan to one drive. A *task* is a step as that drive will run it.
//!
//! Percentages become addresses, a purge (a step that erases the drive) gets its erase method, and
//! anything that the drive cannot do is found before the first write.

mod any_drive;
mod chain;
mod cost;
mod fitting;
mod load;
mod purge;
mod replay;
mod resuming;
mod verifiable;

use std::ops::Range;
use std::time::Duration;

pub use any_drive::check_on_any_drive;
pub use cost::{CostEstimate, PlanCost, TypicalSpeed};
pub use fitting::{fit, fit_stripe_set};
pub use load::{IoAmount, Load};
pub use purge::{Purge, replace_refused_erase};
pub use replay::TraceAddressMapper;

use crate::drive::EraseMethod;
use crate::note::Note;
use crate::plan::PowerCut;
use crate::self_test::SelfTest;
use crate::units::Share;

/// One step, as one drive will run it.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub action: TaskAction,
    /// Whether the step is a purge, which resets the drive for the steps after it. Its action may
    /// be an erase, a TRIM or an overwrite.
    pub is_purge: bool,
    /// The capacity of the drive that runs the task. For a striped volume, this depends on how many
    /// members the step uses.
    pub capacity_bytes: u64,
    /// Whether to turn the drive's write cache on or off for the task. `None` leaves it as it is.
    pub write_cache: Option<bool>,
    /// The name of the external power meter to read during the task.
    pub meter: Option<String>,
    /// Whether the ledger tracks what this task changes, so that it can be verified in this run or
    /// afterwards. The ledger remembers the last write to each address.
    pub needs_ledger: bool,
    /// Whether this task, or a later one of the run, verifies what this one writes.
    pub is_checked_in_run: bool,
    /// Whether the task is a stream (one of a step's concurrent workloads) other than the first.
    pub runs_with_previous: bool,
    /// Whether the task is a stream whose span overlaps that of another, and one of the two changes
    /// the drive.
    pub shares_addresses: bool,
    /// Whether the task can go on from where it was interrupted. A measurement cannot.
    pub can_resume: bool,
    /// Whether to record a time series of the task's rate, because the step is covered by a cliff
    /// report, which looks for a sudden change in rate.
    pub needs_profile: bool,
    /// For a step in a round, the index of the same step in the next round.
    pub next_round: Option<usize>,
    /// The notes (warnings) that are known before the task runs.
    pub notes: Vec<Note>,
    /// For an erase, the other purges to try in order if the drive refuses it.
    pub fallback_purges: Vec<Purge>,
}

/// What a task does to its drive.
#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "most tasks are transfers")]
pub enum TaskAction {
    /// The task reads, writes or does both.
    Transfer(Load),
    /// The task sends a TRIM for these byte addresses.
    Trim(Range<u64>),
    Erase {
        method: EraseMethod,
        timeout: Option<Duration>,
    },
    SelfTest(SelfTest),
    Flush,
    Idle(Duration),
    /// The task runs the hook (an external program) of this name.
    Hook(String),
    /// The task is a `rounds` step, which only reports how the rounds before it went.
    Rounds,
    /// The step is left out, for the reason in the task's notes.
    Skip,
    /// A matrix runs the step on only the first few of the run's drives, and this drive is not
    /// among them. The drive has no row for the step.
    NotForThisBay,
}

impl TaskAction {
    /// Whether there is anything to carry out.
    pub fn runs(&self) -> bool {
        !matches!(self, Self::Skip | Self::NotForThisBay | Self::Rounds)
    }
}

impl Task {
    fn new(action: TaskAction) -> Self {
        Self {
            action,
            is_purge: false,
            capacity_bytes: 0,
            write_cache: None,
            meter: None,
            needs_ledger: false,
            is_checked_in_run: false,
            runs_with_previous: false,
            shares_addresses: false,
            can_resume: false,
            needs_profile: false,
            next_round: None,
            notes: Vec::new(),
            fallback_purges: Vec::new(),
        }
    }

    fn skip(reason: Note) -> Self {
        Self { notes: vec![reason], ..Self::new(TaskAction::Skip) }
    }

    /// The task's reads and writes, if it has any.
    pub fn load(&self) -> Option<&Load> {
        if let TaskAction::Transfer(load) = &self.action { Some(load) } else { None }
    }

    /// Whether the task sends the drive a write, a TRIM or an erase.
    pub fn changes_data(&self) -> bool {
        match &self.action {
            TaskAction::Transfer(load) => load.writes() || load.trims(),
            TaskAction::Trim(_) | TaskAction::Erase { .. } => true,
            TaskAction::Flush
            | TaskAction::SelfTest(_)
            | TaskAction::Idle(_)
            | TaskAction::Hook(_)
            | TaskAction::Rounds
            | TaskAction::Skip
            | TaskAction::NotForThisBay => false,
        }
    }

    /// Returns the task that reads back and checks all that a run has written to a drive.
    pub fn verify_all(capacity_bytes: u64) -> Self {
        let mut load = Load::zeros(0..capacity_bytes);
        load.reads = Share::ALL;
        load.options.verifies = true;
        Self { capacity_bytes, needs_ledger: true, ..Self::new(TaskAction::Transfer(load)) }
    }

    /// The addresses that the task may change, if it [changes](Self::changes_data) any.
    pub fn changed_range(&self) -> Range<u64> {
        match &self.action {
            TaskAction::Transfer(load) => load.range.clone(),
            TaskAction::Trim(range) => range.clone(),
            _ => 0..self.capacity_bytes,
        }
    }

    /// The cut of the drive's power that ends the task, if one does.
    pub fn power_cut(&self) -> Option<&PowerCut> {
        self.load()?.options.power_cut.as_ref()
    }

    /// Whether the data that the task writes may be read back and checked, by it or a later task.
    pub fn is_verified(&self) -> bool {
        self.needs_ledger || self.load().is_some_and(|load| load.options.order.read_back.is_some())
    }

    /// The number of workers that carry out the task.
    pub fn workers(&self) -> usize {
        self.load().map_or(1, |load| load.options.workers as usize)
    }
}
