//! Everything that happens in a run is an event. A spool holds events, the store holds events, and
//! every result is derived from them.

use std::time::SystemTime;

use crate::drive::Drive;
use crate::health::Checkup;
use crate::measurement::{Measurement, Sample};
use crate::note::Note;

/// An event, with the part of the run in which it happened.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub part: u32,
    pub event: Event,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly all events are samples")]
pub enum Event {
    /// These drives will do the part, in the order of their bays.
    Placed(Vec<Drive>),
    /// The part has its lease, and its agent was told to begin.
    Started(SystemTime),
    StepStarted(Cell),
    Sampled(Cell, Sample),
    StepEnded(Cell, Box<StepResult>),
    Examined(Box<Checkup>),
    /// In a group that spans hosts: it is ready for this step, and then it began that, by its own clock.
    Arrived(u32),
    /// As `Arrived`, for a step of a round that the host needs only if another host does, because its
    /// own drives are steady.
    ArrivedSteady(u32),
    Released(u32, SystemTime),
    /// The last event of the part's attempt. Its drives are free again.
    Ended(Ending),
    /// The part, which has just ended, is queued again to go on from this step.
    Retried(u32),
}

/// One bay's attempt at one step. `bay` counts from 0 across the run, `step` from 0 through the
/// expanded plan, and `attempt` from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub bay: u32,
    pub step: u32,
    pub attempt: u32,
}

impl Cell {
    /// What a report's rows are sorted by.
    pub fn row_order(self) -> (u32, u32, u32) {
        (self.bay, self.attempt, self.step)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepResult {
    pub status: Status,
    pub notes: Vec<Note>,
    pub measurement: Option<Measurement>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Pending,
    Running,
    Done,
    Failed,
    Skipped,
    Interrupted,
    Cancelled,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    pub at: SystemTime,
    pub outcome: Outcome,
    /// Why the part did not pass, as a clause.
    pub reason: Option<String>,
}

/// How a part ended. Where parts differ, the greatest is the run's outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Passed,
    /// A gate had nothing sound to judge.
    Unproven,
    Cancelled,
    /// Its agent died or was stopped, so another attempt may do better.
    Interrupted,
    /// The rig failed, not the drive.
    RigFailed,
    /// The plan cannot be run on this drive as it is written.
    BadPlan,
    /// Nothing was written, because it was not safe or the drive lacks a command.
    Refused,
    GateFailed,
    DriveFailed,
}

impl Outcome {
    pub fn verdict(self) -> &'static str {
        match self {
            Self::Passed => "pass",
            Self::GateFailed | Self::DriveFailed => "fail",
            Self::Unproven
            | Self::Cancelled
            | Self::Interrupted
            | Self::RigFailed
            | Self::BadPlan
            | Self::Refused => "inconclusive",
        }
    }
}

/// Why a part cannot begin, or cannot go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Halt {
    pub outcome: Outcome,
    pub reason: String,
}

impl Halt {
    pub fn new(outcome: Outcome, reason: impl ToString) -> Self {
        Self { outcome, reason: reason.to_string() }
    }

    pub fn cancelled() -> Self {
        Self::new(Outcome::Cancelled, "the run was cancelled")
    }

    pub fn ending(self, at: SystemTime) -> Ending {
        Ending { at, outcome: self.outcome, reason: Some(self.reason) }
    }
}
