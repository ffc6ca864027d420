//! Everything that happens in a run is an event. An agent writes events to a file (its spool) until
//! they are safely in ssdrig's database (the store). Every result is derived from the events.
//!
//! A *part* is one agent's share of a run, and a *bay* is a drive's position in the run. A *group*
//! is the drives that start each step at the same moment. If they are on several hosts, each host
//! waits for the others at a *barrier* before each step.

use std::ops::Range;
use std::time::SystemTime;

use crate::drive::Drive;
use crate::health::HealthReading;
use crate::ledger::LedgerUpdate;
use crate::measurement::{Measurement, Sample};
use crate::note::Note;

/// An event, with the index of the part in which it happened.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub part: u32,
    pub event: Event,
}

/// One thing that happened in a part of a run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly all events are samples")]
pub enum Event {
    /// These drives were assigned to the part. They are in the order of their bays.
    Placed(Vec<Drive>),
    /// The part got exclusive use of its drives at this time, and its agent was asked to begin.
    Started(SystemTime),
    StepStarted(RowId),
    Sampled(RowId, Sample),
    StepEnded(RowId, Box<StepResult>),
    /// A drive's health was read.
    HealthRead(Box<HealthReading>),
    /// The part is ready for this step, and waits at the barrier for the other hosts of its group.
    /// Only a group that spans hosts has this event.
    ReachedBarrier(u32),
    /// The part waits at the barrier before this step of a round, but its own drives have already
    /// reached a steady state. (A round is one pass through steps that are repeated until the
    /// drives are steady.) The part will run the step only if another host still needs it.
    ReachedBarrierSteady(u32),
    /// The part passed the barrier before this step, at this time on its own host's clock.
    PassedBarrier(u32, SystemTime),
    /// The part's attempt is over, and its drives are free again. This is the attempt's last event.
    Ended(Ending),
    /// The part, which has just ended, is queued again. Its next attempt starts from this step.
    Retried(u32),
    /// The part is queued again, as with `Retried`. But its next attempt goes on with the drives as
    /// the last attempt left them, from this step.
    Resumed(u32),
    /// The record of what a drive should hold has changed.
    LedgerUpdated(Box<LedgerUpdate>),
}

/// Identifies one row of a run's results, which is one drive's attempt at one step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    /// The bay, counted from 0 across the whole run.
    pub bay: u32,
    /// The step's index in the expanded plan, from 0.
    pub step: u32,
    /// The number of the attempt, from 1.
    pub attempt: u32,
}

impl RowId {
    /// Returns the range that has the IDs of all the rows of these `bays`.
    pub fn of_bays(bays: Range<u32>) -> Range<Self> {
        let start_of = |bay| Self { bay, step: 0, attempt: 0 };
        start_of(bays.start)..start_of(bays.end)
    }

    /// The key by which a report's rows are sorted.
    pub fn row_order(self) -> (u32, u32, u32) {
        (self.bay, self.attempt, self.step)
    }
}

/// How one step ended on one drive, and what it measured.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepResult {
    pub status: StepStatus,
    pub notes: Vec<Note>,
    pub measurement: Option<Measurement>,
}

impl StepResult {
    pub fn missed_power_cut(&self) -> bool {
        self.notes.iter().any(|note| note.code == Note::NO_POWER_CUT)
    }

    pub fn is_invalidated_by_pause(&self) -> bool {
        self.measurement.as_ref().is_some_and(Measurement::is_invalidated_by_pause)
    }
}

/// How far one step has got on one drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepStatus {
    Pending,
    Running,
    Done,
    /// The drive failed during the step.
    Failed,
    /// The step was left out, or its part ended before the step began.
    Skipped,
    /// The step was cut short, for example because its agent died. The drive did not fail, and
    /// nobody cancelled the run.
    Interrupted,
    Cancelled,
}

impl StepStatus {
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

/// When and how one attempt at a part ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    pub at: SystemTime,
    pub outcome: Outcome,
    /// Why the part did not pass, worded to fit inside a longer message.
    pub reason: Option<String>,
}

/// How a part, a gate (a pass-or-fail limit) or a whole run came out. A worse outcome compares as
/// greater, and a run's outcome is the worst among its parts and gates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Passed,
    /// Nothing shows whether the drive passes, for example because a gate had no usable figure.
    /// Users see this as "inconclusive".
    Unproven,
    Cancelled,
    /// The part's agent died or was stopped, so another attempt may do better.
    Interrupted,
    /// The test machine or its equipment failed, and not the drive.
    RigFailed,
    /// The plan cannot be run on this drive as it is written.
    BadPlan,
    /// Nothing was written, because writing was not safe, or because the drive lacks a command that
    /// the plan needs.
    Refused,
    GateFailed,
    DriveFailed,
}

impl Outcome {
    /// Whether a drive or a gate failed, as opposed to a pass, a cancellation, or a problem with
    /// the test machine or the plan.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::GateFailed | Self::DriveFailed)
    }

    /// The verdict, which is the coarser word that users see for this outcome: `pass`, `fail` or
    /// `inconclusive`.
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

/// The error that stops a part: why the part cannot begin or cannot go on, and the outcome that it
/// ends with.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Halt {
    pub outcome: Outcome,
    /// The cause, worded to fit inside a longer message, as in "the run was cancelled".
    pub reason: String,
}

impl Halt {
    pub fn new(outcome: Outcome, reason: impl ToString) -> Self {
        Self { outcome, reason: reason.to_string() }
    }

    pub fn cancelled() -> Self {
        Self::new(Outcome::Cancelled, "the run was cancelled")
    }

    /// Converts to the ending of a part that stopped at this time.
    pub fn into_ending(self, at: SystemTime) -> Ending {
        Ending { at, outcome: self.outcome, reason: Some(self.reason) }
    }

    /// Returns what this halt becomes if it ends a check of earlier data that has read wrong data.
    /// That run must never pass. But only a whole check can rule out that another run wrote there.
    pub fn after_wrong_data_in_check(&self) -> Self {
        let reason = format!(
            "a drive returned wrong data, and then {self}; run `ssdrig verify` on the run that \
             wrote the data, to learn whether the drive is at fault"
        );
        Self::new(Outcome::Unproven, reason)
    }
}
