//! A `rounds` step, which runs its nested steps again and again, usually until their figures reach
//! a steady state.
//!
//! The compiler expands every round that might run. The `rounds` step itself comes after them in
//! the plan, and its result says how many did run.

use std::ops::Range;

use crate::metric::Metric;
use crate::units::Share;

/// The number and size of the rounds of a `rounds` step, and when they may stop.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rounds {
    pub max_rounds: u32,
    pub steps_per_round: u32,
    /// The figures that must become steady. Each is the index of a step within a round, and a
    /// metric of that step. If no figure is tracked, every round runs.
    pub tracked: Vec<(u32, Metric)>,
    pub limits: SteadyLimits,
}

/// How much a steady figure may vary over its last rounds, as shares of its mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SteadyLimits {
    /// The limit on the highest value minus the lowest.
    pub max_range: Share,
    /// The limit on the rise or fall of the least-squares line.
    pub max_drift: Share,
}

impl Default for SteadyLimits {
    fn default() -> Self {
        Self { max_range: Share::percent(20), max_drift: Share::percent(10) }
    }
}

impl Rounds {
    /// The indices of the steps of all the rounds, given the index of the `rounds` step itself.
    pub fn nested_steps(&self, rounds_step: u32) -> Range<u32> {
        let step_count = self.max_rounds.saturating_mul(self.steps_per_round);
        rounds_step.saturating_sub(step_count)..rounds_step
    }
}
