//! The figures that a run copies from a baseline, so that its gates can compare with them.
//!
//! A *baseline* is an earlier run that a user has saved under a name, with `ssdrig baseline pin`. A
//! *gate* is a pass-or-fail limit on a step's figure.

use crate::doubt::{Doubt, DoubtSource};
use crate::ids::RunId;
use crate::metric::Metric;
use crate::plan::{Figure, Fingerprint};

/// One figure of a baseline: one metric of one step on one drive.
///
/// A run's header stores the figures that its gates need. Pinning another run under the baseline's
/// name therefore changes no earlier verdict.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaselineFigure {
    /// The name under which the baseline is pinned.
    pub baseline: String,
    /// The run that was pinned under that name.
    pub run: RunId,
    /// The [identity](crate::drive::Drive::identity) of the drive that was measured.
    pub identity: String,
    /// The product name of the drive that was measured.
    pub model: String,
    pub simulated: bool,
    /// The [title](crate::plan::StepOutline::title) of the step that was measured.
    pub title: String,
    /// The step's settings in words. Steps are compared by this text only if one of them has no
    /// fingerprint (a hash of the settings).
    pub summary: String,
    pub fingerprint: Option<Fingerprint>,
    /// Whether the baseline and the new plan prepare the drive differently: that is, whether their
    /// steps between the last purge (an erase of the drive) and this step differ.
    pub is_prepared_differently: bool,
    pub metric: Metric,
    pub value: Figure,
    /// The codes of the notes (warnings) on the figure's own step, and on the steps that prepared
    /// the drive for it.
    pub note_codes: Vec<String>,
}

impl BaselineFigure {
    /// Returns this figure's notes as [`Doubt`]s, which are added to the result of any gate that
    /// compares with the figure.
    pub(crate) fn doubts(&self) -> impl Iterator<Item = Doubt> {
        self.note_codes.iter().map(|code| Doubt {
            code: code.clone(),
            text: format!(
                "The figure of the baseline `{}` has this note. The report of run {} explains it.",
                self.baseline, self.run
            ),
            step: self.title.clone(),
            source: DoubtSource::Baseline,
        })
    }
}
