//! A run's state, and the few facts about it that a list of runs shows.
//!
//! A *part* is one agent's share of a run.

use std::time::SystemTime;

use super::{Part, Run};
use crate::annotations::Annotations;
use crate::drive::Drive;
use crate::event::Outcome;
use crate::ids::RunId;

/// How far a run has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunState {
    /// No part has started yet.
    Queued,
    /// A part has started, and not all of them have ended.
    Running,
    /// Every part has ended, and none was cancelled.
    Finished,
    /// Every part has ended, and at least one was cancelled.
    Cancelled,
}

impl RunState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
        }
    }
}

/// One run's line in a list of runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunSummary {
    pub id: RunId,
    /// The name of the run's plan.
    pub plan: String,
    pub submitted: SystemTime,
    pub state: RunState,
    pub outcome: Option<Outcome>,
    /// The run's [failure](Run::failure), which is set as soon as a drive or a gate (a pass-or-fail
    /// limit) fails. `outcome` is not set until the run ends.
    pub failure: Option<Outcome>,
    pub ended: Option<SystemTime>,
    /// The worst reason why the run did not pass.
    pub reason: Option<String>,
    /// How many other reasons the run's report gives.
    pub more_reasons: u32,
    /// The addresses of the first [`MAX_DRIVES`](Self::MAX_DRIVES) drives.
    pub drives: Vec<String>,
    /// The number of drives in the run.
    pub bays: u32,
    /// Whether any of the run's drives is simulated.
    pub simulated: bool,
    /// Whether the run holds another tool's results.
    pub imported: bool,
    pub submitter: Option<String>,
    pub priority: i32,
    /// What the run is waiting for at the moment. This is never stored.
    pub waiting: Option<String>,
    pub annotations: Annotations,
}

impl RunSummary {
    pub const MAX_DRIVES: usize = 8;
}

impl Run {
    pub fn state(&self) -> RunState {
        if self.ended().is_none() {
            // A part that waits for a retry has no start time, but the run has begun.
            let has_begun = |part: &Part| part.started.is_some() || part.attempt() > 1;
            return if self.parts.iter().any(has_begun) {
                RunState::Running
            } else {
                RunState::Queued
            };
        }

        let was_cancelled = self.endings().any(|ending| ending.outcome == Outcome::Cancelled);
        if was_cancelled { RunState::Cancelled } else { RunState::Finished }
    }

    pub fn summary(&self) -> RunSummary {
        let reasons = self.reasons();
        RunSummary {
            id: self.header.id,
            plan: self.header.outline.name.clone(),
            submitted: self.header.submitted,
            state: self.state(),
            outcome: self.outcome(),
            failure: self.failure(),
            ended: self.ended(),
            reason: reasons.first().map(ToString::to_string),
            more_reasons: reasons.len().saturating_sub(1) as u32,
            drives: self.drives().take(RunSummary::MAX_DRIVES).map(Drive::address).collect(),
            bays: self.header.bays,
            submitter: self.header.queue_options.submitter.clone(),
            priority: self.header.queue_options.priority,
            waiting: None,
            annotations: self.header.annotations.clone(),
            simulated: self.drives().any(Drive::is_simulated),
            imported: self.is_imported(),
        }
    }
}
