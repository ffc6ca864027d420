//! The result of checking a gate. The `verdict` module works these out, and a run keeps them.

use crate::doubt::Doubts;
use crate::event::Outcome;
use crate::plan::{Figure, Metric};

/// The result of one gate, for one drive at one point of the gate's step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateResult {
    pub bay: u32,
    /// The [title](crate::plan::StepOutline::title) of the step that was checked.
    pub title: String,
    pub metric: Metric,
    /// The figure that was checked, or `None` if the step has no usable figure.
    pub value: Option<Figure>,
    /// The same latency figure for the step's flushes, if it has any. The gate does not check this.
    pub flush_value: Option<Figure>,
    /// The doubts about the figure, and about the baseline's figure.
    pub doubts: Doubts,
    /// The gate's outcome, which is `Passed`, `GateFailed` or `Unproven`.
    pub outcome: Outcome,
    /// Why the gate has that outcome. This is a clause with no full stop, because reports and a
    /// night's reasons put it inside sentences of their own.
    pub reason: String,
}
