//! The states of runs and the verdicts of gates (pass-or-fail limits), as the badges that reports
//! show for them.

use ssdrig_model::event::Outcome;
use ssdrig_model::run::RunState;

/// A state or a verdict in a few words. HTML gives a badge a colour and a sign for its tone, and
/// the other formats show only its text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Badge {
    pub text: &'static str,
    pub tone: Tone,
}

/// Whether a [`Badge`] is good news or bad news.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Bad,
    /// The result is inconclusive, or needs a look.
    Unsure,
    /// The work is still going on.
    Active,
    Neutral,
}

impl Badge {
    /// Returns the badge that says `pass`, `fail` or `inconclusive`.
    pub fn verdict(outcome: Outcome) -> Self {
        let tone = match outcome {
            Outcome::Passed => Tone::Good,
            Outcome::GateFailed | Outcome::DriveFailed => Tone::Bad,
            _ => Tone::Unsure,
        };
        Self { text: outcome.verdict(), tone }
    }
}

/// A run's state and outcome in one value, as lists and headings show them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunStatus {
    Queued,
    Running,
    /// A drive or a gate has failed, and the rest of the run has not ended.
    FailedAndRunning,
    Failed,
    Passed,
    Refused,
    Inconclusive,
    Cancelled,
}

impl RunStatus {
    /// Combines a run's `state` and `outcome`. A run that has not ended has no outcome yet, but may
    /// already have failed. For such a run, give the failure as `outcome`. A run that has failed is
    /// shown as failed, even if it was then cancelled.
    pub fn new(state: RunState, outcome: Option<Outcome>) -> Self {
        let has_failed = outcome.is_some_and(Outcome::is_failure);
        match state {
            RunState::Queued | RunState::Running if has_failed => Self::FailedAndRunning,
            RunState::Finished | RunState::Cancelled if has_failed => Self::Failed,
            RunState::Queued => Self::Queued,
            RunState::Running => Self::Running,
            RunState::Cancelled => Self::Cancelled,
            RunState::Finished => match outcome {
                Some(Outcome::Passed) => Self::Passed,
                Some(Outcome::Refused) => Self::Refused,
                _ => Self::Inconclusive,
            },
        }
    }

    pub fn badge(self) -> Badge {
        let (text, tone) = match self {
            Self::Queued => ("queued", Tone::Neutral),
            Self::Running => ("running", Tone::Active),
            Self::FailedAndRunning => ("failed (still running)", Tone::Bad),
            Self::Failed => ("failed", Tone::Bad),
            Self::Passed => ("passed", Tone::Good),
            Self::Refused => ("refused", Tone::Unsure),
            Self::Inconclusive => ("inconclusive", Tone::Unsure),
            Self::Cancelled => ("cancelled", Tone::Neutral),
        };
        Badge { text, tone }
    }

    pub fn name(self) -> &'static str {
        self.badge().text
    }
}
