//! Gives each drive of a run its verdict in a `batch` report.
//!
//! A drive is first judged alone, by how its run ended. The drives that passed are then compared
//! with the others of their model.

use std::collections::HashMap;

use ssdrig_model::doubt::Doubts;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Outcome, StepStatus};
use ssdrig_model::health::{Health, HealthStatus};
use ssdrig_model::note::Validity;
use ssdrig_model::plan::Report;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::run::Run;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_duration;

use super::figures::{Figure, MIN_STEP_DURATION, Subject};
use super::peers::{MIN_DRIVES, Peers};
use crate::report_table::health_by_bay;
use crate::status::{Badge, Tone};

/// What a batch report makes of one drive. The verdicts that most need attention come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Verdict {
    Fail,
    Outlier,
    /// The drive has not failed, but has not got through the plan either.
    Inconclusive,
    Pass,
}

impl Verdict {
    pub fn badge(self) -> Badge {
        let (text, tone) = match self {
            Self::Fail => ("fail", Tone::Bad),
            Self::Outlier => ("outlier", Tone::Bad),
            Self::Inconclusive => ("inconclusive", Tone::Unsure),
            Self::Pass => ("pass", Tone::Good),
        };
        Badge { text, tone }
    }
}

/// One drive's verdict, with what it rests on.
#[derive(Debug)]
pub(crate) struct DriveVerdict<'a> {
    /// The drive, or `None` if the run has not been given it.
    pub drive: Option<&'a Drive>,
    pub verdict: Verdict,
    /// Why the drive did not pass, or what its pass leaves open. Each reason is worded to fit inside
    /// a longer message.
    pub reasons: Vec<String>,
    /// The notes (the warnings) on the drive's results.
    pub(super) doubts: Doubts,
    pub(super) figures: Vec<Figure<'a>>,
}

/// What drives must have in common to be compared: their model, their capacity, and whether they
/// are simulated.
type ModelKey<'a> = (&'a str, u64, bool);

/// Returns a verdict for each drive, in the order of their bays.
pub(crate) fn judge_drives<'a>(report: &Report, results: &'a Results) -> Vec<DriveVerdict<'a>> {
    let run = results.run;
    let health = health_by_bay(run);

    let mut drives = Vec::new();
    for bay in 0..run.header.bays {
        let start = results.rows.partition_point(|row| row.id.bay < bay);
        let end = results.rows.partition_point(|row| row.id.bay <= bay);
        drives.push(DriveVerdict::alone(
            run,
            bay,
            &results.rows[start..end],
            &health[bay as usize],
        ));
    }
    for series in results.series() {
        let row = series.last();
        if report.steps.contains(&row.step.name) {
            drives[row.id.bay as usize].figures.extend(Figure::of_step(report, &series, run));
        }
    }

    let mut passed_by_model: HashMap<ModelKey, Vec<&mut DriveVerdict>> = HashMap::new();
    for judged in drives.iter_mut().filter(|judged| judged.verdict == Verdict::Pass) {
        if let Some(drive) = judged.drive {
            let key = (drive.model.as_str(), drive.capacity_bytes, drive.is_simulated());
            passed_by_model.entry(key).or_default().push(judged);
        }
    }
    for same_model in passed_by_model.into_values() {
        compare(report, same_model);
    }
    drives
}

/// Compares drives of one model with each other.
fn compare(report: &Report, drives: Vec<&mut DriveVerdict>) {
    let mut values: HashMap<Subject, Vec<f64>> = HashMap::new();
    for figure in drives.iter().flat_map(|drive| &drive.figures) {
        values.entry(figure.subject).or_default().push(figure.value);
    }
    let peers: HashMap<Subject, Peers> =
        values.into_iter().map(|(subject, values)| (subject, Peers::new(values))).collect();

    let drive_count = drives.len();
    for drive in drives {
        for figure in drive.figures.iter_mut().filter(|figure| !figure.is_rough) {
            figure.standing =
                peers[&figure.subject].standing_of(figure.value, figure.margin(report));
        }

        let complaints = drive.complaints(report);
        if !complaints.is_empty() {
            drive.verdict = Verdict::Outlier;
            drive.reasons.splice(..0, complaints);
        } else if drive_count < MIN_DRIVES {
            drive.reasons.push(format!(
                "too few drives of its model got through the plan to look for outliers: it takes \
                 {MIN_DRIVES}, and the run has {drive_count}"
            ));
        } else if !drive.is_compared() {
            drive.reasons.push(format!(
                "its speed was not compared, which takes a valid, uninterrupted step of at least {} \
                 on {MIN_DRIVES} drives",
                rough_duration(MIN_STEP_DURATION)
            ));
        }
    }
}

impl<'a> DriveVerdict<'a> {
    /// Judges the drive in `bay` by its own `rows` and `health` readings.
    fn alone(run: &'a Run, bay: u32, rows: &'a [Row<'a>], health: &[&Health]) -> Self {
        let mut verdict = Verdict::Fail;
        let mut reasons = failures(run, bay, rows, health);
        if reasons.is_empty() {
            verdict = Verdict::Inconclusive;
            reasons = obstacles(run, bay, rows);
        }
        if reasons.is_empty() {
            verdict = Verdict::Pass;
            let interruptions = run.part_of(bay).retries.len();
            if interruptions > 0 {
                let interruptions = counted(interruptions, "interruption");
                reasons.push(format!("it finished the plan after {interruptions}"));
            }
        }

        let mut figures = Vec::from_iter(Figure::of_longest_wait(rows));
        figures.extend(Figure::of_health(health));
        let doubts = Doubts::from_rows(rows.iter().filter(|row| row.is_current));
        Self { drive: run.drive_in(bay), verdict, reasons, doubts, figures }
    }

    /// Whether the report's metric was compared with other drives', in at least one step.
    pub(super) fn is_compared(&self) -> bool {
        let is_metric = |figure: &&Figure| matches!(figure.subject, Subject::Metric(_));
        self.figures.iter().filter(is_metric).any(|figure| figure.standing.is_some())
    }

    /// Says what makes the drive an outlier. Of the steps, only the worst is described.
    fn complaints(&self, report: &Report) -> Vec<String> {
        let mut complaints = Vec::new();
        let mut in_metric = Vec::new();
        let mut in_tail = Vec::new();
        for figure in self.figures.iter().filter(|figure| figure.is_outlier()) {
            match figure.subject {
                Subject::Metric(_) => in_metric.push(figure),
                Subject::Tail(_) => in_tail.push(figure),
                Subject::Stall | Subject::Health(_) => complaints.push(figure.complaint(report)),
            }
        }

        // A slow drive's latency is high as a matter of course.
        let in_steps = if in_metric.is_empty() { in_tail } else { in_metric };
        let badness = |figure: &Figure| figure.difference().unwrap_or_default().abs();
        if let Some(worst) = in_steps.iter().max_by(|a, b| badness(a).total_cmp(&badness(b))) {
            let mut complaint = worst.complaint(report);
            if in_steps.len() > 1 {
                let others = counted(in_steps.len() - 1, "other step");
                complaint += &format!(", and is also an outlier in {others}");
            }
            complaints.push(complaint);
        }
        complaints
    }
}

/// Lists the ways in which the drive in `bay` failed outright, in any attempt.
fn failures(run: &Run, bay: u32, rows: &[Row], health: &[&Health]) -> Vec<String> {
    let mut reasons = Vec::new();
    for row in rows.iter().filter(|row| row.status == StepStatus::Failed) {
        let mut reason = format!("it failed `{}`", row.step.label());
        if let Some(cause) = row.notes.first() {
            // The rest of a note is advice, which the report's footnotes have.
            let first_sentence = cause.text.split(". ").next().unwrap_or_default();
            reason += &format!(" ({}): {}", cause.code, first_sentence.trim_end_matches('.'));
        }
        reasons.push(reason);
    }

    // An agent compares readings only within one attempt, so it misses what changed across a reboot.
    let mut known = health.iter().filter(|reading| reading.unknown_because.is_none());
    if let Some(first) = known.next() {
        if let Some(worsening) =
            known.filter_map(|later| later.degradation_since(first)).next_back()
        {
            reasons.push(worsening);
        }
        if first.status() == HealthStatus::Failing {
            reasons.push("it said that it was failing before the run began".to_owned());
        }
    }
    if reasons.is_empty() {
        reasons.extend(run.drive_failure(bay).map(str::to_owned));
    }
    reasons.extend(gate_reasons(run, bay, Outcome::GateFailed, "it failed the gate"));
    reasons
}

/// Lists what keeps the drive in `bay`, which has not failed, from passing.
fn obstacles(run: &Run, bay: u32, rows: &[Row]) -> Vec<String> {
    let Some(ending) = &run.part_of(bay).ending else {
        return vec!["it has not finished the plan yet".to_owned()];
    };

    // Drives that run together share one ending, so a neighbour's failure hides how this drive's
    // own steps went.
    let is_sound = |row: &Row| match row.status {
        StepStatus::Done => row.validity() != Validity::Invalid,
        StepStatus::Skipped => run.step_results.contains_key(&row.id),
        _ => false,
    };
    let has_finished = ending.outcome == Outcome::Passed
        || (run.only_neighbour_failed(bay)
            && rows.iter().filter(|row| row.is_current).all(is_sound));
    if !has_finished {
        let cause = ending.reason.as_deref().unwrap_or("its run ended early");
        return vec![format!("it was not fully tested: {cause}")];
    }
    gate_reasons(run, bay, Outcome::Unproven, "there is no verdict for the gate")
}

/// Describes each gate (a pass-or-fail limit) that has this `outcome` for the drive in `bay`.
fn gate_reasons(run: &Run, bay: u32, outcome: Outcome, opening: &str) -> Vec<String> {
    let mut reasons = Vec::new();
    for gate in run.gate_results.iter().filter(|gate| gate.bay == bay && gate.outcome == outcome) {
        reasons.push(format!("{opening} on `{}`: {}", gate.title, gate.reason));
    }
    reasons
}
