//! Which repeat, round and stream an expanded step belongs to. A *repeat* is one pass through the
//! whole plan, a *round* is one pass through the steps nested in a `rounds` step, and a *stream* is
//! one of the workloads that a step runs at the same time.

use std::fmt;

/// Says which copy of a plan's step an expanded step is. The step's matrix point is kept
/// separately.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StepPosition {
    /// The number of the repeat, from 1. This is `None` unless the plan is repeated.
    pub repeat: Option<u32>,
    /// The number of the round, from 1. This is `None` outside a `rounds` step.
    pub round: Option<u32>,
    /// The name of the stream, if this is one of the streams of a step.
    pub stream: Option<String>,
    /// Whether this is a stream that runs at the same time as the expanded step before it.
    pub runs_with_previous: bool,
}

/// Writes the round and the repeat, each after a space.
impl fmt::Display for StepPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(round) = self.round {
            write!(f, " round={round}")?;
        }
        if let Some(repeat) = self.repeat {
            write!(f, " repeat={repeat}")?;
        }
        Ok(())
    }
}
