//! The notes (warnings on a row of results) of a step that searches for the highest rate that meets
//! a latency target.

use std::time::Duration;

use super::Note;
use crate::plan::LatencyTarget;
use crate::units::rough_duration;

const LIMIT_WAS_OURS: &str = "search-limited";

impl Note {
    /// Even the lowest rate that the search tried, `iops`, missed the `target` with this `latency`.
    pub fn no_rate_meets_target(target: LatencyTarget, iops: u64, latency: Duration) -> Self {
        let text = format!(
            "No rate meets the target of {target}: the latency was {} even at {iops} IOPS, the \
             lowest rate tried. The JSON has a measurement at that rate. Raise latency_target, or \
             lower latency_percentile.",
            rough_duration(latency)
        );
        Self::invalid("latency-target-unmet", text)
    }

    /// The rate that met the `target` in the search gave this higher `latency` when it was
    /// measured. `invalidates` says whether it was much higher.
    pub fn latency_target_missed(
        target: LatencyTarget,
        latency: Duration,
        invalidates: bool,
    ) -> Self {
        let text = format!(
            "This rate met the target of {target} in the search, but the latency was {} over the \
             whole measurement. Precondition the drive, or lengthen the step, which lengthens its \
             trials too.",
            rough_duration(latency)
        );
        Self { invalidates, ..Self::caveat("latency-target-missed", text) }
    }

    /// The measurement has only `ios` I/Os, and the percentile of its `target` needs `min_ios`.
    pub fn too_few_ios_for_target(target: LatencyTarget, ios: u64, min_ios: u64) -> Self {
        let text = format!(
            "The target of {target} needs {min_ios} I/Os, and the step had {ios}. So the rate was \
             judged by its slowest I/O. Lengthen the step, or lower latency_percentile."
        );
        Self::caveat("latency-target-undersampled", text)
    }

    pub fn search_limited_by_rate() -> Self {
        Self::caveat(
            LIMIT_WAS_OURS,
            "The drive met the latency target at the step's own `rate`, so the limit was the \
             plan's and not the drive's. Raise or remove `rate`.",
        )
    }

    /// The step's workers could have only `depth` I/Os outstanding.
    pub fn search_limited_by_depth(depth: u32) -> Self {
        let text = format!(
            "The rate is close to the most that a queue depth of {depth} can send, so the limit \
             may be the plan's and not the drive's. Raise queue_depth or workers."
        );
        Self::caveat(LIMIT_WAS_OURS, text)
    }

    pub fn search_limited_by_host() -> Self {
        Self::caveat(
            LIMIT_WAS_OURS,
            "The host could not send more I/Os on time, so the limit was the host's and not the \
             drive's. Add workers, or use a faster or quieter host.",
        )
    }
}
