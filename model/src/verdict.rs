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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::drive::Medium;
    use crate::event::{Cell, Entry, Event, Status, StepResult};
    use crate::fixtures::{drive, ended, header, wrote};
    use crate::measurement::{Lag, Measurement};
    use crate::note::Note;
    use crate::run::{Header, Run};

    /// A run of one step with this `gate`, and a repeat for each of the rates.
    fn run(gate: &str, drive: Drive, rates: &[u64], notes: &[Note], baseline: Option<&Run>) -> Run {
        let header = header(
            &format!(
                "repeat = {}\nstep = [{{ do = 'fill' }}]\ngate = [{{ step = 'fill', {gate} }}]",
                rates.len()
            ),
            1,
        );
        let references = baseline
            .map(|it| references(&header.outline, "b", &Results::of(it)))
            .unwrap_or_default();
        let steps = (0..).zip(rates).map(|(step, mb)| {
            let result = StepResult {
                status: Status::Done,
                notes: notes.into(),
                measurement: Some(wrote(*mb)),
            };
            Event::StepEnded(Cell { bay: 0, step, attempt: 1 }, result.into())
        });
        let events =
            [Event::Placed(vec![drive])].into_iter().chain(steps).chain([ended(Outcome::Passed)]);
        Run::replay(Header { references, ..header }, events.map(|event| Entry { part: 0, event }))
    }

    #[test]
    fn a_fixed_limit_passes_on_the_line_and_never_on_a_figure_that_is_in_doubt() {
        let verdict = |gate, rates: &[u64], notes: &[Note]| {
            run(gate, drive("a"), rates, notes, None).outcome().unwrap().verdict()
        };
        assert_eq!([100, 99].map(|mb| verdict("at_least = 100", &[mb], &[])), ["pass", "fail"]);
        assert_eq!(verdict("at_least = 1, at_most = 50", &[100], &[]), "fail");
        assert_eq!(verdict("at_least = 100", &[150], &[Note::page_cache()]), "inconclusive");
        assert_eq!(verdict("at_least = 100", &[90, 130], &[]), "inconclusive");
        assert_eq!(verdict("metric = 'score', at_most = 1", &[100], &[]), "inconclusive");
    }

    #[test]
    fn a_baseline_counts_only_if_it_is_of_the_same_kind_of_drive() {
        let pinned = |drive| run("at_least = 0", drive, &[200], &[], None);
        let verdict = |mb, baseline: Option<Run>| {
            run("baseline = 'b', tolerance = '10%'", drive("a"), &[mb], &[], baseline.as_ref())
                .outcome()
                .unwrap()
                .verdict()
        };
        assert_eq!([180, 179].map(|mb| verdict(mb, Some(pinned(drive("twin"))))), ["pass", "fail"]);
        let others = [
            Drive { medium: Medium::Simulated, ..drive("a") },
            Drive { model: "Other".into(), ..drive("a") },
        ];
        assert_eq!(
            (others.map(|it| verdict(999, Some(pinned(it)))), verdict(999, None)),
            (["inconclusive"; 2], "inconclusive")
        );
    }

    #[test]
    fn a_baseline_of_the_first_release_holds_its_gate_however_its_step_was_worded() {
        let mut baseline = run("at_least = 0", drive("a"), &[200], &[], None);
        baseline.header.outline.steps[0].fingerprint = None;
        baseline.header.outline.steps[0].summary = "in other words".into();
        baseline.header.add_fingerprints();
        let verdict = |mb| {
            let run = run("baseline = 'b'", drive("a"), &[mb], &[], Some(&baseline));
            run.outcome().unwrap().verdict()
        };
        assert_eq!([200, 100].map(verdict), ["pass", "fail"]);
    }

    #[test]
    fn a_short_pause_of_the_host_excuses_a_latency_only_under_a_rate() {
        let outcome = |paused, lag| {
            let gate = "gate = [{ step = 'fill', metric = 'mean_latency_us', at_most = 1000 }]";
            let header = header(&format!("step = [{{ do = 'fill' }}]\n{gate}"), 1);
            let mut measurement =
                Measurement { elapsed: Duration::from_secs(100), paused, lag, ..wrote(100) };
            measurement.tallies.write.latency_sum_ns = measurement.tallies.write.ios * 3_000_000;
            let result = StepResult {
                status: Status::Done,
                notes: Vec::new(),
                measurement: Some(measurement),
            };
            let events = [
                Event::Placed(vec![drive("a")]),
                Event::StepEnded(Cell { bay: 0, step: 0, attempt: 1 }, result.into()),
                ended(Outcome::Passed),
            ];
            Run::replay(header, events.map(|event| Entry { part: 0, event })).outcome().unwrap()
        };
        let (pause, under_rate) = (Some(Duration::from_millis(700)), Some(Lag::default()));
        assert_eq!(outcome(pause, under_rate), Outcome::Unproven);
        assert_eq!(outcome(None, under_rate), Outcome::GateFailed);
        assert_eq!(outcome(pause, None), Outcome::GateFailed);
    }

    #[test]
    fn a_gate_wants_every_repeat() {
        let mut run = run("at_least = 1", drive("a"), &[100, 100, 100], &[], None);
        assert_eq!(run.answers[0].outcome, Outcome::Passed);
        run.cells.pop_last();
        assert_eq!(answers(&Results::of(&run))[0].outcome, Outcome::Unproven);
    }
}
