//! The figures that a run copies from a baseline, so that its gates can compare with them.

use crate::doubt::{Doubt, DoubtSource};
use crate::ids::RunId;
use crate::plan::{Figure, Fingerprint, Metric};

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
    /// The step's settings in words. They identify the step only if it has no fingerprint.
    pub summary: String,
    pub fingerprint: Option<Fingerprint>,
    /// Whether the steps between the last purge and this step differ between the baseline and the
    /// plan that is compared with it.
    pub is_prepared_differently: bool,
    pub metric: Metric,
    pub value: Figure,
    /// The codes of the notes that the figure has or inherits.
    pub note_codes: Vec<String>,
}

impl BaselineFigure {
    /// The doubts that a gate's result inherits from this figure.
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
