//! A plan's `[[gate]]`: a limit that a step's figure must keep on each drive.

use super::{Metric, Point};

/// A finite number, and so one that equals itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Figure(pub f64);

impl Eq for Figure {}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gate {
    pub step: String,
    /// It holds at each of the step's points that has these coordinates.
    pub at: Point,
    pub metric: Metric,
    pub at_least: Option<Figure>,
    pub at_most: Option<Figure>,
    /// A baseline's name, and the share by which the figure may be worse than that one's.
    pub baseline: Option<(String, Figure)>,
}

impl Gate {
    pub fn covers(&self, step: &str, point: &Point) -> bool {
        self.step.eq_ignore_ascii_case(step) && self.at.0.iter().all(|it| point.0.contains(it))
    }

    pub fn uses(&self, baseline: &str) -> bool {
        self.baseline.as_ref().is_some_and(|(name, _)| name == baseline)
    }
}
