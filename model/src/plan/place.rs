//! Which of its several runnings a step is, besides its matrix point.

use std::fmt;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Place {
    /// From 1, if the plan is repeated.
    pub repeat: Option<u32>,
    /// From 1, within a `rounds` step.
    pub round: Option<u32>,
    /// Its name, if it is one of the streams of a step.
    pub stream: Option<String>,
    /// Whether it runs side by side with the stream before it.
    pub joins: bool,
}

/// Its round and its repeat, each after a space.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.round.iter().try_for_each(|round| write!(f, " round={round}"))?;
        self.repeat.iter().try_for_each(|repeat| write!(f, " repeat={repeat}"))
    }
}
