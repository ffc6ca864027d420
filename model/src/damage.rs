//! Describes corruption or loss in ssdrig's own stored data. This is never a fault of a drive under
//! test.

use std::fmt;

use crate::ids::RunId;

/// One piece of stored data that was found to be corrupt or missing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    /// The run that has lost data, if the damage belongs to a run.
    pub run: Option<RunId>,
    /// What is wrong, and what has been lost as a result. The text is worded to follow "run 7 is
    /// damaged: ".
    pub description: String,
    /// Whether a repair has dealt with the damage. What was lost is still lost, but nobody needs to
    /// act.
    pub is_repaired: bool,
}

impl Damage {
    pub fn new(run: Option<RunId>, description: impl Into<String>) -> Self {
        Self { run, description: description.into(), is_repaired: false }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.run {
            Some(id) => write!(f, "run {id} is damaged: {}", self.description),
            None => f.write_str(&self.description),
        }
    }
}
