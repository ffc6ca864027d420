//! A plan's `[[gate]]`: a limit that a step's figure must meet on each drive.

use super::Point;
use crate::metric::Metric;

/// A measured value or a limit. It is always finite, which lets it implement `Eq`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Figure(pub f64);

impl Eq for Figure {}

/// A pass-or-fail check of one metric of one step. A figure must meet every limit that is set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gate {
    /// The name of the step to check.
    pub step: String,
    /// Picks the step's matrix points (combinations of swept values) to check. A point is checked
    /// if it has all of these keys and values.
    pub at: Point,
    pub metric: Metric,
    pub at_least: Option<Figure>,
    pub at_most: Option<Figure>,
    /// The name of a baseline (a pinned earlier run) to compare with, and the tolerance. A
    /// tolerance of 0.05 lets the figure be 5% worse than the baseline's.
    pub baseline: Option<(String, Figure)>,
}

impl Gate {
    /// Whether the gate applies to the step of this name at this point.
    pub fn covers(&self, step: &str, point: &Point) -> bool {
        self.step.eq_ignore_ascii_case(step)
            && self.at.0.iter().all(|coordinate| point.0.contains(coordinate))
    }

    /// Whether the gate compares with the baseline of this name.
    pub fn uses_baseline(&self, baseline: &str) -> bool {
        self.baseline.as_ref().is_some_and(|(name, _)| name == baseline)
    }
}
