//! Takes figures from a baseline's run, and decides which of them a gate may compare with.
//!
//! A *baseline* is an earlier run that a user has pinned under a name. A *gate* is a pass-or-fail
//! limit on a step's figure. A drive's *model* is its product name.

use super::{complete_estimate, covered_series};
use crate::baseline::BaselineFigure;
use crate::drive::Drive;
use crate::plan::{Figure, Gate, Outline, StepOutline};
use crate::results::Results;

/// Why a baseline has no figure that a gate may compare with. Each message continues a sentence
/// that begins "the baseline `NAME`".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum BaselineMismatch {
    #[error("is not pinned, or its run has no such figure")]
    NoFigure,
    #[error("ran this step differently")]
    DifferentStep,
    #[error("prepared the drive with other steps")]
    DifferentPreparation,
    #[error("is from a real drive, and this drive is simulated")]
    BaselineIsReal,
    #[error("is simulated, and this drive is real")]
    BaselineIsSimulated,
    #[error("has no drive of this model")]
    DifferentModel,
}

/// Collects the figures that the gates of `plan` need from the baseline of this name. `results` are
/// those of the run that is pinned under that name. Invalid and incomplete figures are left out.
pub fn baseline_figures(plan: &Outline, baseline: &str, results: &Results) -> Vec<BaselineFigure> {
    let all_series = results.series();
    let prepared_alike = plan.titles_prepared_alike(&results.run.header.outline);

    let mut figures = Vec::new();
    for gate in plan.gates.iter().filter(|gate| gate.uses_baseline(baseline)) {
        for series in covered_series(gate, &all_series) {
            let step = series.last().step;
            let Some(drive) = series.last().drive else { continue };
            let Some(estimate) = complete_estimate(gate, series) else { continue };
            figures.push(BaselineFigure {
                baseline: baseline.to_owned(),
                run: results.run.header.id,
                identity: drive.identity.clone(),
                model: drive.model.clone(),
                simulated: drive.is_simulated(),
                title: step.title(),
                summary: step.summary.clone(),
                fingerprint: step.fingerprint,
                is_prepared_differently: !prepared_alike.contains(&step.title()),
                metric: gate.metric,
                value: Figure(estimate.mean),
                note_codes: series.doubts().codes().map(str::to_owned).collect(),
            });
        }
    }
    figures
}

/// Finds the gates of `plan` that no drive could pass with these baseline `figures`. Returns the
/// reason for each, worded to fit inside a longer message.
pub fn baseline_problems(plan: &Outline, figures: &[BaselineFigure]) -> Vec<String> {
    let mut problems = Vec::new();
    for gate in &plan.gates {
        let Some((name, _)) = &gate.baseline else { continue };
        for step in plan.steps.iter().filter(|step| gate.covers(&step.name, &step.point)) {
            if let Err(mismatch) = figures_of_same_step(gate, step, figures) {
                problems.push(format!("for `{}`, the baseline `{name}` {mismatch}", step.title()));
                break;
            }
        }
    }
    problems
}

/// Selects the baseline `figures` that `gate` compares with, for this `step` on this `drive`. If
/// the baseline measured this same drive, that is the drive's own figure. If it did not, they are
/// the figures of the baseline's drives of the same model.
pub(super) fn figures_to_compare_with<'a>(
    gate: &Gate,
    step: &StepOutline,
    drive: &Drive,
    figures: &'a [BaselineFigure],
) -> Result<Vec<&'a BaselineFigure>, BaselineMismatch> {
    let mut matching = figures_of_same_step(gate, step, figures)?;

    matching.retain(|figure| figure.simulated == drive.is_simulated());
    if matching.is_empty() {
        return Err(if drive.is_simulated() {
            BaselineMismatch::BaselineIsReal
        } else {
            BaselineMismatch::BaselineIsSimulated
        });
    }

    matching.retain(|figure| figure.model == drive.model);
    if matching.is_empty() {
        return Err(BaselineMismatch::DifferentModel);
    }

    if matching.iter().any(|figure| figure.identity == drive.identity) {
        matching.retain(|figure| figure.identity == drive.identity);
    }
    Ok(matching)
}

/// Selects the baseline `figures`, on any drive, of the metric that `gate` checks at `step`.
fn figures_of_same_step<'a>(
    gate: &Gate,
    step: &StepOutline,
    figures: &'a [BaselineFigure],
) -> Result<Vec<&'a BaselineFigure>, BaselineMismatch> {
    // A stored figure identifies its step, stream and matrix point only by their title.
    let title = step.title();
    let is_match = |figure: &&BaselineFigure| {
        gate.uses_baseline(&figure.baseline)
            && figure.title == title
            && figure.metric == gate.metric
    };
    let matching: Vec<_> = figures.iter().filter(is_match).collect();

    // The figures all come from one step of one run, so the first describes them all.
    let Some(first) = matching.first() else { return Err(BaselineMismatch::NoFigure) };
    if !step.is_identified_by(first.fingerprint, &first.summary) {
        return Err(BaselineMismatch::DifferentStep);
    }
    if first.is_prepared_differently {
        return Err(BaselineMismatch::DifferentPreparation);
    }
    Ok(matching)
}
