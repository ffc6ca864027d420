//! Ending a night: its verdict, and the wear that it has cost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_model::text::counted;
use ssdrig_model::verdict::{self, Answer};
use ssdrig_proto::v1::Night;
use ssdrig_proto::{Numbered, time};

use super::{Campaigns, MAX_REASONS};
use crate::fleet::Fleet;

/// Past its deadline, and past the coordinator's start, a night waits this long for agents to connect, and
/// this long for those that have to deliver the rest.
const GRACE: Duration = Duration::from_secs(15);
const DELIVERY_LIMIT: Duration = Duration::from_secs(6 * 3600);

/// What a night's runs come to, by drive.
#[derive(Debug, Default)]
pub struct Tally {
    /// By address: the worst of its parts and its gates.
    outcomes: BTreeMap<String, Outcome>,
    /// The worst comes first.
    reasons: BTreeSet<(Reverse<Outcome>, String)>,
    /// By a note's code: the drives on which a gate judged a figure that has it.
    notes: BTreeMap<String, BTreeSet<String>>,
    drive_writes: BTreeMap<String, f64>,
    lacks_a_run: bool,
}

impl Tally {
    /// For a run that the store no longer has.
    pub fn add_missing(&mut self, id: RunId) {
        self.lacks_a_run = true;
        let reason = format!("run {id} was pruned before the night ended");
        self.reasons.insert((Reverse(Outcome::Unproven), reason));
    }

    pub fn add(&mut self, run: &Run) {
        let header = &run.header;
        let results = Results::of(run);
        let mut written = BTreeMap::<_, f64>::new();
        let mut answers = BTreeMap::<_, Vec<_>>::new();
        for (row, drive, measurement) in
            results.rows.iter().filter_map(|row| Some((row, row.drive?, row.measurement?)))
        {
            let bytes =
                measurement.tallies.write.bytes + measurement.warmup.map_or(0, |it| it.write_bytes);
            *written.entry(row.cell.bay).or_default() +=
                bytes as f64 / drive.capacity_bytes.max(1) as f64;
        }
        verdict::answers(&results)
            .into_iter()
            .for_each(|answer| answers.entry(answer.bay).or_default().push(answer));
        for (bay, drive) in (0..header.bays).filter_map(|bay| Some((bay, run.drive_in(bay)?))) {
            let row_bay = run.bay_with_rows(bay);
            let answers = answers.get(&row_bay).map_or(&[][..], Vec::as_slice);
            let mut outcome = Outcome::Passed;
            for (severity, reason) in reasons_of(run, bay, &drive.host, answers) {
                outcome = outcome.max(severity);
                let reason = format!("{} in run {}: {reason}", drive.address(), header.id);
                self.reasons.insert((Reverse(severity), reason));
            }
            for code in answers.iter().flat_map(|answer| answer.doubts.codes()) {
                self.notes.entry(code.to_owned()).or_default().insert(drive.address());
            }
            self.outcomes
                .entry(drive.address())
                .and_modify(|worst| *worst = outcome.max(*worst))
                .or_insert(outcome);
            *self.drive_writes.entry(drive.history_key()).or_default() +=
                written.get(&row_bay).unwrap_or(&0.0);
        }
    }
}

/// Everything that kept the drive in `bay`, on `host`, from passing. `answers` are its gates'.
fn reasons_of(run: &Run, bay: u32, host: &str, answers: &[Answer]) -> Vec<(Outcome, String)> {
    let mut reasons = Vec::new();
    if let Some(reason) = run.drive_failure(bay) {
        reasons.push((Outcome::DriveFailed, reason.to_owned()));
    }
    match &run.part_of(bay).ending {
        Some(ending) if ending.outcome == Outcome::Passed => {}
        Some(_) if run.is_bystander(bay) => {
            reasons
                .push((Outcome::Unproven, "a drive that ran together with it failed".to_owned()));
        }
        // The ending would only repeat this drive's failure, or name another drive of its part.
        Some(ending) if ending.outcome == Outcome::DriveFailed && !reasons.is_empty() => {}
        Some(ending) => reasons.push((ending.outcome, ending.reason.clone().unwrap_or_default())),
        None => {
            reasons.push((Outcome::RigFailed, format!("{host} has not reported by the deadline")))
        }
    }
    let was_cut_short = !reasons.is_empty();
    for Answer { title, metric, value, outcome, reason, doubts, .. } in answers {
        // A drive that was cut short has no figure for its gates, and its own reason says why.
        if *outcome == Outcome::Passed || (was_cut_short && value.is_none()) {
            continue;
        }
        let at = value.map(|it| format!(", at {:.3}", it.0)).unwrap_or_default();
        let mut reason = format!("the gate on {} of `{title}`{at}: {reason}", metric.name());
        if !doubts.is_empty() {
            let notes = Vec::from_iter(doubts.iter().map(ToString::to_string));
            reason += &format!(" [{}]", notes.join(", "));
        }
        reasons.push((*outcome, reason));
    }
    reasons
}

/// Puts the `reasons` of a night's drives before what it noted when it began, which matters less.
fn add_reasons(night: &mut Night, mut reasons: Vec<String>) {
    let left_out = reasons.len().saturating_sub(MAX_REASONS);
    reasons.truncate(MAX_REASONS);
    night.reasons.splice(..0, reasons);
    night.reasons_left_out = left_out as u32;
    if left_out > 0 {
        let reports = Vec::from_iter(night.runs.iter().map(|id| format!("`ssdrig report {id}`")));
        night.reasons.push(format!("and {left_out} more: see {}", reports.join(", ")));
    }
}

impl Campaigns {
    /// The nights under way that have nothing more to wait for.
    pub(crate) fn finished(&self, fleet: &Fleet, now: SystemTime) -> Vec<Night> {
        let is_finished = |night: &&Night| {
            let since = time(night.finish_by_unix_ns).max(self.began);
            let late = now.duration_since(since).unwrap_or_default();
            let is_awaited = |id| {
                (late < GRACE && fleet.is_open(id))
                    || (late < DELIVERY_LIMIT && fleet.expects_news(id))
            };
            night.outcome.is_none() && !night.runs.iter().copied().map(RunId).any(is_awaited)
        };
        self.unsettled.values().map(|(night, _)| night).filter(is_finished).cloned().collect()
    }

    /// `tally` is of the night's runs.
    pub(crate) fn end_night(
        &mut self,
        campaign: String,
        number: u64,
        mut tally: Tally,
        fleet: &Fleet,
    ) {
        let under_way = self.unsettled.get(&(campaign, number)).filter(|it| it.0.outcome.is_none());
        let Some((mut night, announce_from)) = under_way.cloned() else { return };
        // No drive is known to have passed every plan then, but what failed in the other runs still has.
        if tally.lacks_a_run {
            for outcome in tally.outcomes.values_mut() {
                *outcome = Outcome::Unproven.max(*outcome);
            }
        }
        night.passed = tally.outcomes.values().filter(|it| **it == Outcome::Passed).count() as u32;
        add_reasons(&mut night, tally.reasons.into_iter().map(|(_, reason)| reason).collect());
        let outcome = match tally.outcomes.values().max() {
            Some(worst) if worst.is_failure() => *worst,
            _ if night.passed >= night.min_drives => Outcome::Passed,
            _ => {
                night.reasons.insert(
                    0,
                    format!(
                        "{} passed, and {} must",
                        counted(night.passed as usize, "drive"),
                        night.min_drives
                    ),
                );
                Outcome::Unproven
            }
        };
        night.outcome = Some(outcome.number());
        night.outcomes =
            tally.outcomes.into_iter().map(|(drive, it)| (drive, it.number())).collect();
        night.notes =
            tally.notes.into_iter().map(|(code, drives)| (code, drives.len() as u32)).collect();
        self.effects.ended.push(outcome);
        let file = self.all.get(&night.campaign).and_then(|it| it.file.as_ref().ok());
        let has_now = file.and_then(|file| file.drives(fleet).ok()).map_or(0, |it| it.len() as u32);
        self.change(&night.campaign, |campaign| {
            for (drive, drive_writes) in tally.drive_writes {
                let wear = campaign.wear.entry(drive).or_default();
                wear.total += drive_writes;
                wear.most = wear.most.max(drive_writes);
            }
            campaign.most_drives = campaign.most_drives.max(has_now);
        });
        tracing::info!(
            campaign = night.campaign,
            night = night.number,
            verdict = outcome.verdict(),
            "a night ended"
        );
        self.keep_night(night, Some(announce_from));
    }
}
