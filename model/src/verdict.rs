//! Holding a run's results to its gates.

use crate::drive::Drive;
use crate::estimate::Estimate;
use crate::event::{Outcome, Status};
use crate::ids::RunId;
use crate::plan::{Figure, Fingerprint, Gate, Metric, Outline, StepOutline};
use crate::results::{Doubt, Doubts, Results, Row, Series, Source};

/// A baseline's figure. A run keeps those that its gates need, so its verdict never changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    pub baseline: String,
    pub run: RunId,
    pub identity: String,
    pub model: String,
    pub simulated: bool,
    /// Its step's title, and what that step did.
    pub title: String,
    pub summary: String,
    pub fingerprint: Option<Fingerprint>,
    /// Whether its chain had other steps before that one than the chain that is held to it.
    pub prepared_otherwise: bool,
    pub metric: Metric,
    pub value: Figure,
    /// The codes of the doubts about that figure.
    pub notes: Vec<String>,
}

impl Reference {
    fn doubts(&self) -> impl Iterator<Item = Doubt> {
        self.notes.iter().map(|code| Doubt {
            code: code.clone(),
            text: format!(
                "The figure of the baseline `{}` has this note. The report of run {} explains it.",
                self.baseline, self.run
            ),
            step: self.title.clone(),
            source: Source::Baseline,
        })
    }
}

/// What one gate says of one drive at one point.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answer {
    pub bay: u32,
    pub title: String,
    pub metric: Metric,
    pub value: Option<Figure>,
    /// For a latency, the same figure for the flushes among the writes. The gate does not judge it.
    pub flush_value: Option<Figure>,
    /// The doubts about the figure, and about the baseline's.
    pub doubts: Doubts,
    /// `Passed`, `GateFailed` or `Unproven`.
    pub outcome: Outcome,
    /// As a clause.
    pub reason: String,
}

/// Of the run that is pinned as `baseline`, the figures that the gates of `plan` need and that can be trusted.
pub fn references(plan: &Outline, baseline: &str, results: &Results) -> Vec<Reference> {
    let (all, mut found) = (results.series(), Vec::new());
    let alike = plan.prepared_as_in(&results.run.header.outline);
    for gate in plan.gates.iter().filter(|gate| gate.uses(baseline)) {
        found.extend(covered(gate, &all).filter_map(|series| {
            let (step, drive) = (series.last().step, series.last().drive?);
            Some(Reference {
                baseline: baseline.to_owned(),
                run: results.run.header.id,
                identity: drive.identity.clone(),
                model: drive.model.clone(),
                simulated: drive.is_simulated(),
                title: step.title(),
                summary: step.summary.clone(),
                fingerprint: step.fingerprint,
                prepared_otherwise: !alike.contains(&step.title()),
                metric: gate.metric,
                value: Figure(whole_figure(gate, series)?.mean),
                notes: series.doubts().codes().map(str::to_owned).collect(),
            })
        }));
    }
    found
}

/// For each gate of `plan` that no drive could pass with these `references`, why not, as a clause.
pub fn obstacles(plan: &Outline, references: &[Reference]) -> Vec<String> {
    let obstacle = |gate: &Gate| {
        let (name, _) = gate.baseline.as_ref()?;
        let mut steps = plan.steps.iter().filter(|step| gate.covers(&step.name, &step.point));
        steps.find_map(|step| {
            let why = of_same_step(gate, step, references).err()?;
            Some(format!("for `{}`, the baseline `{name}` {why}", step.title()))
        })
    };
    plan.gates.iter().filter_map(obstacle).collect()
}

pub fn answers(results: &Results) -> Vec<Answer> {
    let header = &results.run.header;
    let all = results.series();
    let mut answers = Vec::new();
    for gate in &header.outline.gates {
        let unanswered = answers.len();
        answers.extend(covered(gate, &all).map(|series| {
            let (row, estimate) = (series.last(), whole_figure(gate, series));
            let mut doubts = series.doubts();
            let (mut outcome, mut reason) = match row.drive.zip(estimate) {
                Some((drive, estimate)) => {
                    let baseline = of_same_step(gate, row.step, &header.references)
                        .and_then(|references| for_drive(drive, references));
                    doubts.extend(baseline.iter().flatten().flat_map(|it| it.doubts()));
                    judge(gate, estimate, baseline.map(|references| mean(&references)))
                }
                None => (Outcome::Unproven, "it has no figure that can be trusted".to_owned()),
            };
            // When I/Os are due at set times, even a short pause holds up enough of them to miss a limit.
            let was_held_up = |row: &&Row| {
                row.measurement.is_some_and(|it| it.paused.is_some() && it.lag.is_some())
            };
            if outcome == Outcome::GateFailed
                && gate.metric.is_latency()
                && series.0.iter().any(was_held_up)
            {
                outcome = Outcome::Unproven;
                reason += ", but a pause of the host may be the cause";
            }
            let flush_value = series.flush_estimate(gate.metric).map(|it| Figure(it.mean));
            if flush_value.is_some() {
                reason += " (a gate does not judge flushes)";
            }
            Answer {
                bay: row.cell.bay,
                title: row.step.title(),
                metric: gate.metric,
                value: estimate.map(|it| Figure(it.mean)),
                flush_value,
                doubts,
                outcome,
                reason,
            }
        }));
        if answers.len() == unanswered {
            answers.push(Answer {
                bay: 0,
                title: gate.step.clone(),
                metric: gate.metric,
                value: None,
                flush_value: None,
                doubts: Doubts::default(),
                outcome: Outcome::Unproven,
                reason: "the step has no row".to_owned(),
            });
        }
    }
    answers
}

/// A report shows the repeats that were done, and a gate wants them all.
fn whole_figure(gate: &Gate, series: &Series) -> Option<Estimate> {
    series.estimate(gate.metric).filter(|_| series.0.iter().all(|row| row.status == Status::Done))
}

fn covered<'a, 'b>(gate: &'a Gate, all: &'a [Series<'b>]) -> impl Iterator<Item = &'a Series<'b>> {
    all.iter().filter(|series| gate.covers(&series.last().step.name, &series.last().step.point))
}

/// The worst of what the gate's limits say.
fn judge(
    gate: &Gate,
    estimate: Estimate,
    baseline: Result<f64, &'static str>,
) -> (Outcome, String) {
    let hold = |limit: f64, is_ceiling: bool, source: &str| {
        let slack = if is_ceiling { limit - estimate.mean } else { estimate.mean - limit };
        let (outcome, how) = match (slack >= 0.0, is_ceiling) {
            _ if estimate.margin().is_some_and(|margin| slack.abs() < margin) => {
                (Outcome::Unproven, "its repeats cannot tell it from")
            }
            (true, true) => (Outcome::Passed, "it is at most"),
            (true, false) => (Outcome::Passed, "it is at least"),
            (false, true) => (Outcome::GateFailed, "it is over"),
            (false, false) => (Outcome::GateFailed, "it is under"),
        };
        (outcome, format!("{how} {}{source}", (limit * 1000.0).round() / 1000.0))
    };
    let against_baseline = gate.baseline.as_ref().map(|(name, Figure(tolerance))| match baseline {
        Ok(figure) => {
            let is_ceiling = gate.metric.is_better_low();
            let source = format!(
                ", which is {}% worse than the baseline `{name}`",
                (tolerance * 1e4).round() / 100.0
            );
            hold(
                figure * if is_ceiling { 1.0 + tolerance } else { 1.0 - tolerance },
                is_ceiling,
                &source,
            )
        }
        Err(why) => (Outcome::Unproven, format!("the baseline `{name}` {why}")),
    });
    let limits = [
        gate.at_least.map(|it| hold(it.0, false, "")),
        gate.at_most.map(|it| hold(it.0, true, "")),
        against_baseline,
    ];
    limits
        .into_iter()
        .flatten()
        .max_by_key(|(outcome, _)| *outcome)
        .unwrap_or((Outcome::Unproven, "it has no limit".to_owned()))
}

/// Those of `references` that measured what `gate` measures of `step`.
fn of_same_step<'a>(
    gate: &Gate,
    step: &StepOutline,
    references: &'a [Reference],
) -> Result<Vec<&'a Reference>, &'static str> {
    let (title, mut found) = (step.title(), Vec::from_iter(references));
    found.retain(|it| gate.uses(&it.baseline) && it.title == title && it.metric == gate.metric);
    match found.first() {
        None => Err("is not pinned, or its run has no such figure"),
        Some(it) if !step.is_identified_by(it.fingerprint, &it.summary) => {
            Err("did this step differently")
        }
        Some(it) if it.prepared_otherwise => Err("prepared the drive with other steps"),
        Some(_) => Ok(found),
    }
}

/// Keeps the figure of the same drive, or else those of the drives of its model.
fn for_drive<'a>(
    drive: &Drive,
    mut found: Vec<&'a Reference>,
) -> Result<Vec<&'a Reference>, &'static str> {
    found.retain(|it| it.simulated == drive.is_simulated());
    if found.is_empty() {
        return Err(match drive.is_simulated() {
            true => "is of a real drive, and this is simulated",
            false => "is simulated, and this drive is real",
        });
    }
    found.retain(|it| it.model == drive.model);
    if found.is_empty() {
        return Err("has no drive of this model");
    }
    if found.iter().any(|it| it.identity == drive.identity) {
        found.retain(|it| it.identity == drive.identity);
    }
    Ok(found)
}

fn mean(references: &[&Reference]) -> f64 {
    references.iter().map(|it| it.value.0).sum::<f64>() / references.len() as f64
}
