//! The notes (warnings on a row of results) about a row's place in its plan and its run.
//!
//! A *point* is one combination of the values that a plan's matrices sweep. The matrix key `bays`
//! is the number of drives that run a step.

use std::time::Duration;

use super::Note;
use crate::units::rough_duration;

impl Note {
    /// The confidence interval of the step's MB/s is plus or minus `margin_share` of the mean.
    pub fn noisy(margin_share: f64) -> Self {
        let text = format!(
            "The step's MB/s varies between repeats, and its confidence interval is ±{:.0}%. A \
             smaller difference than that may be chance. Add repeats, or lengthen the step.",
            margin_share * 100.0
        );
        Self::caveat(Self::NOISY, text)
    }

    /// The plan's matrix sweeps `key`, but the step has its own value for it.
    pub fn point_overridden(key: &str) -> Self {
        let text = format!(
            "The step sets its own {key}, so it did not run with the matrix's value that is shown \
             in its point. To sweep {key} here too, remove it from the step."
        );
        Self::caveat(Self::POINT_OVERRIDDEN, text)
    }

    pub fn block_size_skipped(block_bytes: u32, sector_bytes: u32) -> Self {
        let text = format!(
            "This point was skipped, because {block_bytes} bytes is not a multiple of the drive's \
             {sector_bytes}-byte sectors. Leave it out of comparisons."
        );
        Self::invalid(Self::BLOCK_SIZE_SKIPPED, text)
    }

    pub fn too_few_bays(wanted: u32, present: u32) -> Self {
        let text = format!(
            "This point needs {wanted} bays, and the run has {present}. Give the run more drives."
        );
        Self::invalid(Self::TOO_FEW_BAYS, text)
    }

    /// A row of a later attempt has replaced this row.
    pub fn superseded() -> Self {
        Self::caveat(
            Self::SUPERSEDED,
            "The run was interrupted, and a later attempt runs this step again. Use that attempt's \
             figures, as the reports do.",
        )
    }

    /// A row of a later attempt has the rest of this step, or all of it again.
    pub fn superseded_by_resuming() -> Self {
        Self::caveat(
            Self::SUPERSEDED,
            "The run was interrupted in this step, and a later attempt has resumed it. The reports \
             use that attempt's rates and latencies, and never splice the two. Only the endurance \
             report adds up what the attempts wrote.",
        )
    }

    /// The run was resumed at this step after a `gap`, if that is known. `goes_on` says whether the
    /// step went on from where it had stopped.
    pub fn resumed(gap: Option<Duration>, goes_on: bool) -> Self {
        let gap = gap.map_or(String::new(), |gap| format!(" for {}", rough_duration(gap)));
        let how = if goes_on {
            "The step went on from where it had stopped, and its figures are of the rest alone."
        } else {
            "The step was then run from its start."
        };
        let text = format!(
            "The run was interrupted{gap}, and the drive may have recovered or lost power \
             meanwhile. {how}"
        );
        Self::caveat(Self::RESUMED, text)
    }

    /// The run was resumed in the middle of this step's rounds.
    pub fn rounds_resumed() -> Self {
        Self::caveat(
            Self::RESUMED,
            "The run was interrupted in these rounds. The step's time, and the writes that count \
             towards any min_drive_writes, are of the rounds since then.",
        )
    }

    /// The step was cut short or never began, through no fault of its own. `reason` is worded to
    /// follow "The step was not completed: ".
    pub fn not_completed(reason: &str) -> Self {
        Self::invalid("not-completed", format!("The step was not completed: {reason}."))
    }
}
