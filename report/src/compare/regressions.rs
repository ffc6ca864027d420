//! Decides whether any side of a comparison is worse than side A, for `compare --fail-if-worse`.
//!
//! A CI job must not pass because a figure was missing. So whatever could hide a regression is
//! listed as undecided.

use indexmap::IndexSet;
use ssdrig_model::event::StepStatus;
use ssdrig_model::metric::Metric;
use ssdrig_model::plan::StepKind;

use super::{Comparison, Difference, side_letter};
use crate::lineup::Side;
use crate::step::StepKey;

/// What keeps a comparison from passing. Each entry is a sentence without its full stop.
#[derive(Debug, Default)]
pub struct Regressions {
    /// The figures that are detectably worse than on side A.
    pub detected: Vec<String>,
    /// The figures, and the sides, of which nobody can say whether they are worse.
    pub undecided: Vec<String>,
}

impl Regressions {
    /// Checks `comparisons`, which all have the same sides. `steps` are those that the user wants
    /// compared, whether or not they have been measured.
    pub(super) fn find<'a>(comparisons: &[Comparison<'a>], steps: &IndexSet<StepKey<'a>>) -> Self {
        let mut regressions = Self::default();
        let sides = comparisons[0].sides;
        for (side_index, side) in sides.iter().enumerate() {
            let letter = side_letter(side_index);
            if let Some(step) = first_unfinished_step(side, steps) {
                regressions.undecided.push(format!("{letter} has not completed `{step}`"));
            }
            if !side.is_comparable_with(&sides[0]) {
                let reason = format!("one of A and {letter} is simulated, and the other is real");
                regressions.undecided.push(reason);
            } else if side_index > 0 {
                for comparison in comparisons {
                    regressions.check_side(comparison, side_index);
                }
            }
        }
        regressions
    }

    fn check_side(&mut self, comparison: &Comparison, side_index: usize) {
        // A purge does not test the drive, and a step that A never had cannot have got worse.
        let is_checked = |step: &&StepKey| {
            !step.0.is(StepKind::Purge) && comparison.sides[0].results_by_step.contains_key(*step)
        };
        let steps: Vec<&StepKey> = comparison.steps.iter().filter(is_checked).collect();
        if steps.is_empty() {
            let letter = side_letter(side_index);
            self.undecided.push(format!("A and {letter} share no step with {}", comparison.metric));
        }
        for &step in steps {
            self.check_step(comparison, side_index, step);
        }
    }

    fn check_step<'a>(
        &mut self,
        comparison: &Comparison<'a>,
        side_index: usize,
        step: StepKey<'a>,
    ) {
        let metric = comparison.metric;
        let subject = format!("{}'s {metric} at `{}`", side_letter(side_index), step.0.title());
        let Some(difference) = comparison.difference(side_index, step) else {
            let reason = reason_for_no_difference(comparison, side_index, step);
            self.undecided.push(format!("{subject} cannot be compared with A's: {reason}"));
            return;
        };
        self.judge(&subject, difference, metric);

        // A step's flushes are timed apart from its reads and writes.
        let flush_on =
            |index: usize| comparison.sides[index].results_by_step[&step].flush_estimate(metric);
        if let (Some(on_first), Some(on_side)) = (flush_on(0), flush_on(side_index))
            && on_first.mean > 0.0
        {
            self.judge(
                &format!("{subject}, for its flushes,"),
                Difference::new(on_side, on_first),
                metric,
            );
        }
    }

    fn judge(&mut self, subject: &str, difference: Difference, metric: Metric) {
        if !difference.is_worse(metric) || difference.is_negligible() {
            return;
        }
        match difference.is_detectable {
            Some(true) => self.detected.push(format!("{subject} is {difference} against A")),
            Some(false) => {}
            None => self.undecided.push(format!(
                "{subject} is {difference} against A, which may be chance; run both with --repeat 3"
            )),
        }
    }
}

/// Returns the title of the first of `steps` that failed on `side`, was cut short or is still to
/// run.
fn first_unfinished_step<'a>(side: &Side<'a>, steps: &IndexSet<StepKey<'a>>) -> Option<String> {
    let mut rows =
        steps.iter().filter_map(|step| side.results_by_step.get(step)).flat_map(|series| &series.0);
    let row = rows.find(|row| !matches!(row.status, StepStatus::Done | StepStatus::Skipped))?;
    Some(row.step.title())
}

fn reason_for_no_difference<'a>(
    comparison: &Comparison<'a>,
    side_index: usize,
    step: StepKey<'a>,
) -> String {
    for index in [0, side_index] {
        let letter = side_letter(index);
        let Some(series) = comparison.sides[index].results_by_step.get(&step) else {
            return format!("{letter} has no such step");
        };
        if series.estimate(comparison.metric).is_none() {
            return format!("on {letter}, {}", series.reason_for_no_figure(comparison.metric));
        }
    }
    "A's figure is not above zero".to_owned()
}
