//! A `rounds` step: its nested steps, again and again, perhaps until their figures are steady.
//!
//! Every round that might run is expanded. The `rounds` step itself comes after them, and says how
//! many did.

use std::ops::Range;

use super::Metric;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rounds {
    pub most: u32,
    pub steps_per_round: u32,
    /// Each figure that must be steady: its step's place in a round, and its metric. With none, every round runs.
    pub tracked: Vec<(u32, Metric)>,
}

impl Rounds {
    /// The steps of all of its rounds, if it is itself this `step`.
    pub fn steps_before(&self, step: u32) -> Range<u32> {
        step.saturating_sub(self.most.saturating_mul(self.steps_per_round))..step
    }
}
