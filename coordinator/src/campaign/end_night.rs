//! Ending a night (one scheduled execution of a campaign): when to stop waiting for its runs, its
//! verdict, and the wear that it has cost.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::text::counted;
use ssdrig_proto::v1::Night;
use ssdrig_proto::{WireEnum, time_from_unix_ns};

use super::{Campaigns, LoadedCampaign, MAX_REASONS, NightResults, OpenNight};
use crate::fleet::Fleet;

/// How long an overdue night waits for offline agents to reconnect.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// How long an overdue night waits for connected agents to deliver the rest of their results.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

impl Campaigns {
    /// Returns the nights under way that have nothing more to wait for.
    pub(crate) fn finished_nights(&self, fleet: &Fleet, now: SystemTime) -> Vec<Night> {
        let nights = self.nights_under_way();
        nights.filter(|night| !self.is_waiting_for_runs(night, fleet, now)).cloned().collect()
    }

    fn is_waiting_for_runs(&self, night: &Night, fleet: &Fleet, now: SystemTime) -> bool {
        // Agents cannot connect while the coordinator is down, so the timeouts count from the
        // coordinator's start if that is later than the deadline.
        let overdue_since =
            time_from_unix_ns(night.finish_by_unix_ns).max(self.coordinator_started);
        let overdue_by = now.duration_since(overdue_since).unwrap_or_default();

        night.runs.iter().copied().map(RunId).any(|id| {
            (overdue_by < RECONNECT_TIMEOUT && fleet.is_open(id))
                || (overdue_by < DELIVERY_TIMEOUT && fleet.expects_events(id))
        })
    }

    /// Gives a night its verdict from the `results` of its runs, and adds its wear to its campaign.
    /// Does nothing if the night has ended already.
    pub(crate) fn end_night(
        &mut self,
        campaign: String,
        number: u64,
        mut results: NightResults,
        fleet: &Fleet,
    ) {
        let Some(open) = self.open_nights.get(&(campaign, number)) else { return };
        if open.night.outcome.is_some() {
            return;
        }
        let OpenNight { mut night, post_after } = open.clone();

        let drive_writes = std::mem::take(&mut results.drive_writes);
        let outcome = set_verdict(&mut night, results);
        self.effects.night_outcomes.push(outcome);
        self.update_wear_and_drive_count(&night.campaign, drive_writes, fleet);

        tracing::info!(
            campaign = night.campaign,
            night = night.number,
            verdict = outcome.verdict(),
            "a night ended"
        );
        self.save_open_night(night, post_after);
    }

    /// Adds a night's `drive_writes` (what each drive was written, in multiples of its capacity) to
    /// a campaign's record. This also updates `max_drives`, the most drives that the campaign has
    /// selected.
    fn update_wear_and_drive_count(
        &mut self,
        name: &str,
        drive_writes: BTreeMap<String, f64>,
        fleet: &Fleet,
    ) {
        let mut selected_now = 0;
        if let Some(LoadedCampaign { file: Ok(file), .. }) = self.by_name.get(name)
            && let Ok(drives) = file.select_drives(fleet)
        {
            selected_now = drives.len() as u32;
        }

        self.update_record(name, |campaign| {
            for (drive, writes) in drive_writes {
                let wear = campaign.wear.entry(drive).or_default();
                wear.total += writes;
                wear.max_per_night = wear.max_per_night.max(writes);
            }
            campaign.max_drives = campaign.max_drives.max(selected_now);
        });
    }
}

/// Fills in a night's outcome, reasons and notes (warnings about its figures), and its drives'
/// outcomes. Returns its outcome.
fn set_verdict(night: &mut Night, mut results: NightResults) -> Outcome {
    // With a run missing, no drive is known to have passed every plan. Failures in the other runs
    // still count.
    if results.lacks_a_run {
        for outcome in results.outcomes.values_mut() {
            *outcome = Outcome::Unproven.max(*outcome);
        }
    }

    let passed = results.outcomes.values().filter(|outcome| **outcome == Outcome::Passed).count();
    night.passed = passed as u32;
    add_drives_reasons(night, results.reasons.into_iter().map(|(_, reason)| reason).collect());

    let outcome = if let Some(worst) = results.outcomes.values().max()
        && worst.is_failure()
    {
        *worst
    } else if night.passed >= night.min_drives {
        Outcome::Passed
    } else {
        let reason = format!(
            "{} passed, but the night needs {} to pass",
            counted(passed, "drive"),
            night.min_drives
        );
        night.reasons.insert(0, reason);
        Outcome::Unproven
    };

    night.outcome = Some(outcome.number());
    night.outcomes =
        results.outcomes.into_iter().map(|(drive, outcome)| (drive, outcome.number())).collect();
    let notes = results.drives_by_note.into_iter();
    night.notes = notes.map(|(code, drives)| (code, drives.len() as u32)).collect();
    outcome
}

/// Adds the `reasons` why a night's drives did not pass. They go first, because they matter more
/// than the reasons recorded at the night's start, such as that a worn drive was left out.
fn add_drives_reasons(night: &mut Night, mut reasons: Vec<String>) {
    let left_out = reasons.len().saturating_sub(MAX_REASONS);
    reasons.truncate(MAX_REASONS);
    night.reasons.splice(..0, reasons);
    night.reasons_left_out = left_out as u32;

    if left_out > 0 {
        let reports: Vec<_> = night.runs.iter().map(|id| format!("`ssdrig report {id}`")).collect();
        night.reasons.push(format!("and {left_out} more: see {}", reports.join(", ")));
    }
}
