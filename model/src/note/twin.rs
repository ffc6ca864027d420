//! The notes (warnings on a row of results) which say how far a *twin* can be trusted. A twin is a
//! simulator model that was fitted to a real drive's measurements.

use super::Note;

/// A twin is rough if it missed the measurements that were left out of its fit by more than this.
const ROUGH_ERROR: f64 = 0.1;

impl Note {
    pub(super) const TWIN_ASSUMED: &str = "twin-assumed";
    pub(super) const TWIN_MISSED: &str = "twin-missed";
    pub(super) const TWIN_EXTRAPOLATED: &str = "twin-extrapolated";

    /// The real drive's measurements say nothing of `what`, such as "sequential reads".
    pub fn twin_assumed(what: &str) -> Self {
        let text = format!(
            "This twin's measurements did not cover {what}, so the figure rests on assumed \
             parameters, and may be far from the real drive's. To trust it, measure that on the \
             drive and fit the twin again."
        );
        Self::caveat(Self::TWIN_ASSUMED, text)
    }

    /// The real drive was measured under `what`, and the twin was far from that measurement.
    pub fn twin_missed(what: &str) -> Self {
        let text = format!(
            "This twin was over 30% from a measurement of {what}, so the figure may be as far \
             from the real drive's."
        );
        Self::caveat(Self::TWIN_MISSED, text)
    }

    /// The real drive was measured under `what`, but not at a block size and depth like the step's.
    pub fn twin_extrapolated(what: &str) -> Self {
        let text = format!(
            "This twin was fitted to {what} only at block sizes or queue depths far from these, so \
             the figure is less sure than its others."
        );
        Self::caveat(Self::TWIN_EXTRAPOLATED, text)
    }

    /// Returns a note if the twin's median error on measurements that it was not fitted to is
    /// large.
    pub fn twin_rough(left_out_error: Option<f64>) -> Option<Self> {
        let error = left_out_error?;
        if error <= ROUGH_ERROR {
            return None;
        }
        let text = format!(
            "This twin missed the measurements that were left out of its fit by {:.0}% at the \
             median, so any figure from it is rough. Fit it again to more measurements.",
            error * 100.0
        );
        Some(Self::caveat("twin-rough", text))
    }
}
