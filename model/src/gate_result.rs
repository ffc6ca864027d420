//! The result of checking a gate, which is a pass-or-fail limit on a step's figure. The `verdict`
//! module works out these results, and a run keeps them.

use crate::doubt::Doubts;
use crate::event::Outcome;
use crate::metric::Metric;
use crate::plan::Figure;

/// The result of one gate, for one drive at one matrix point (one combination of swept values) of
/// the gate's step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateResult {
    /// The drive's position in the run, counted from 0.
    pub bay: u32,
    /// The [title](crate::plan::StepOutline::title) of the step that was checked.
    pub title: String,
    pub metric: Metric,
    /// The figure that was checked, or `None` if the step has no usable figure.
    pub value: Option<Figure>,
    /// If the metric is a latency and the step sent flushes, the same metric for the flushes. The
    /// gate does not check this figure.
    pub flush_value: Option<Figure>,
    /// The lowest figure that passes, whether the gate states it or a baseline gives it.
    pub minimum: Option<Figure>,
    /// The highest figure that passes.
    pub maximum: Option<Figure>,
    /// The warnings on the figure and on the baseline's figure, each with the step that it came
    /// from.
    pub doubts: Doubts,
    /// The gate's outcome, which is `Passed`, `GateFailed` or `Unproven`.
    pub outcome: Outcome,
    /// Why the gate has that outcome. Reports and campaign summaries put this text inside sentences
    /// of their own, so it has no full stop. An example is "it is at least 100".
    pub reason: String,
}
