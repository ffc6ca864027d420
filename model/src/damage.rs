//! What was found wrong with stored data.

use std::fmt;

use crate::ids::RunId;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    /// The run that has lost something, if any has.
    pub run: Option<RunId>,
    /// A clause that says what is wrong, and what that has cost.
    pub what: String,
    /// Whether a repair has dealt with it. What was lost is still lost, but nobody need act.
    pub is_repaired: bool,
}

impl Damage {
    pub fn new(run: Option<RunId>, what: impl Into<String>) -> Self {
        Self { run, what: what.into(), is_repaired: false }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.run {
            Some(id) => write!(f, "run {id} is damaged: {}", self.what),
            None => f.write_str(&self.what),
        }
    }
}
