//! Finding the nights that should start, and choosing their drives. A night is one scheduled
//! execution of a campaign. Nothing here changes any state.

use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::drive::Drive;
use ssdrig_model::header::QueueOptions;
use ssdrig_model::plan::{DriveCount, Target};
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_count;
use ssdrig_proto::{time_from_unix_ns, v1};
use ssdrig_report::display::as_sentence;

use super::calendar::DueTime;
use super::file::OverlapPolicy;
use super::{CampaignError, CampaignFile, Campaigns, LoadedCampaign, MAX_REASONS, StoredCampaign};
use crate::fleet::Fleet;

/// A night that should start once its plans have been compiled for its drives. It has no number
/// yet, and nothing about it is stored.
#[derive(Debug)]
pub struct PendingNight {
    pub(super) file: Arc<CampaignFile>,
    pub(super) due: DueTime,
    /// Who asked for the night, if it is not one of the campaign's scheduled nights.
    pub(super) requested_by: Option<String>,
    pub(crate) plans: Vec<v1::PlanSource>,
    /// The drives to run on, or why there are none.
    pub(crate) drives: Result<Vec<Drive>, String>,
    /// How many drives the campaign selects, including those that are too worn to run.
    pub(super) selected_drives: u32,
    /// How many drives must pass for the night to pass.
    pub(super) min_drives: u32,
    /// Reasons for the night's record, about drives that have gone or are too worn to run.
    pub(super) reasons: Vec<String>,
}

impl PendingNight {
    /// Returns the name under which the campaign submits its runs.
    pub(super) fn submitter(&self) -> String {
        format!("campaign:{}", self.file.name)
    }

    pub(super) fn deadline(&self) -> SystemTime {
        self.file.calendar.deadline(self.due.time)
    }

    /// Returns a plan's `target`, changed to take every drive that the campaign selects.
    pub(crate) fn override_target(&self, target: Target) -> Target {
        Target { select: self.file.select.clone(), count: DriveCount::All, ..target }
    }

    /// Leaves the read-only drives out of the night, because its plans do more than read. They then
    /// count neither as selected, nor among the drives that must pass by default.
    pub(crate) fn remove_read_only_drives(&mut self) {
        let Ok(drives) = &mut self.drives else { return };
        let removed: Vec<Drive> = drives.extract_if(.., |drive| drive.is_read_only).collect();
        let Some(example) = removed.first() else { return };

        let reason = format!(
            "the campaign's plans do more than read, so it left out {}, such as {}",
            counted(removed.len(), "read-only drive"),
            example.address()
        );
        if drives.is_empty() {
            self.drives = Err(reason);
            return;
        }
        self.reasons.push(reason);
        self.selected_drives -= removed.len() as u32;
        if self.file.rules.min_drives.is_none() {
            self.min_drives -= removed.len() as u32;
        }
    }

    /// Returns what a person should know before confirming the night, besides its drives.
    pub(crate) fn remarks(&self, fleet: &Fleet) -> Vec<String> {
        let mut remarks = Vec::from_iter(self.reasons.iter().map(|reason| as_sentence(reason)));
        let submitter = Some(self.submitter());
        let mut open_runs = fleet.open_runs();
        if let Some(run) = open_runs.find(|run| run.header.queue_options.submitter == submitter) {
            let consequence = match self.file.rules.overlap {
                OverlapPolicy::Replace => "This cancels it",
                OverlapPolicy::Skip => "While it is at work, this night is skipped as inconclusive",
                _ => "This night waits for it",
            };
            let id = run.header.id;
            remarks.push(format!("Run {id}, of an earlier night, has not ended. {consequence}."));
        }
        remarks
    }

    /// Returns the submitter, priority and deadline of each of the night's runs.
    pub(crate) fn queue_options(&self) -> QueueOptions {
        QueueOptions {
            submitter: Some(self.submitter()),
            priority: self.file.rules.priority,
            deadline: Some(self.deadline()),
        }
    }
}

impl Campaigns {
    /// Returns a night for each campaign whose scheduled time has come.
    pub(crate) fn due_nights(&self, fleet: &Fleet, now: SystemTime) -> Vec<PendingNight> {
        let mut nights = Vec::new();
        for LoadedCampaign { record, file } in self.by_name.values() {
            let Ok(file) = file else { continue };
            if record.paused {
                continue;
            }

            let handled_until = time_from_unix_ns(record.handled_until_unix_ns);
            if let Some(due) = file.calendar.due(handled_until, self.coordinator_started, now) {
                nights.push(self.pending_night(record, file, due, fleet));
            }
        }
        nights
    }

    /// Returns a night that `who` has asked for now, outside the campaign's schedule.
    pub(crate) fn requested_night(
        &self,
        who: String,
        name: &str,
        fleet: &Fleet,
        now: SystemTime,
    ) -> Result<PendingNight, CampaignError> {
        let LoadedCampaign { record, file } = self.find(name)?;
        let file = file.as_ref().map_err(|problem| CampaignError::Unreadable {
            name: name.to_owned(),
            problem: problem.clone(),
        })?;
        let pending = self.pending_night(record, file, DueTime::on_request(now), fleet);
        Ok(PendingNight { requested_by: Some(who), ..pending })
    }

    /// Returns whether a pending night should still start. No night starts if its campaign has been
    /// replaced or removed since. A scheduled night has two more conditions: its campaign is not
    /// paused, and no night has been started or skipped for its scheduled time.
    pub(crate) fn is_still_wanted(&self, pending: &PendingNight) -> bool {
        let Some(LoadedCampaign { record, file: Ok(file) }) = self.by_name.get(&pending.file.name)
        else {
            return false;
        };
        let is_same_file = Arc::ptr_eq(file, &pending.file);
        let is_due =
            !record.paused && time_from_unix_ns(record.handled_until_unix_ns) < pending.due.time;
        is_same_file && (is_due || pending.requested_by.is_some())
    }

    fn pending_night(
        &self,
        campaign: &StoredCampaign,
        file: &Arc<CampaignFile>,
        due: DueTime,
        fleet: &Fleet,
    ) -> PendingNight {
        let mut pending = PendingNight {
            file: Arc::clone(file),
            due,
            requested_by: None,
            plans: campaign.plans.clone(),
            drives: file.select_drives(fleet),
            selected_drives: 0,
            min_drives: 0,
            reasons: Vec::new(),
        };
        let Ok(drives) = &mut pending.drives else { return pending };

        // `max_drives` is the most drives that the campaign has selected. So by default, a drive
        // that has left the lab still counts among those that must pass.
        let selected = drives.len() as u32;
        pending.selected_drives = selected;
        pending.min_drives = file.rules.min_drives.unwrap_or(selected.max(campaign.max_drives));
        if selected < campaign.max_drives {
            pending.reasons.push(format!(
                "the campaign had {} drives, and has {selected} now; if that is intended, run \
                 `ssdrig campaign apply` again",
                campaign.max_drives
            ));
        }

        if let Some(budget) = file.rules.wear_budget {
            pending.reasons.extend(self.remove_worn_drives(campaign, budget, drives));
        }
        if drives.is_empty() {
            pending.drives = Err("every drive has used its wear_budget".to_owned());
        }
        pending
    }

    /// Removes the `drives` whose wear could exceed `budget` if they ran another night. Wear is in
    /// drive writes (multiples of a drive's capacity). A night is assumed to write as much to a
    /// drive as that drive's heaviest night so far. Returns the reasons to show for the removed
    /// drives.
    fn remove_worn_drives(
        &self,
        campaign: &StoredCampaign,
        budget: f64,
        drives: &mut Vec<Drive>,
    ) -> Vec<String> {
        // A night's wear is added when it ends, so the totals lack the nights that are under way.
        // Those nights are counted here, along with the new one.
        let under_way = self.nights_under_way().filter(|night| night.campaign == campaign.name);
        let uncounted_nights = 1 + under_way.count();

        let mut reasons = Vec::new();
        drives.retain(|drive| {
            let wear = campaign.wear.get(&drive.history_key()).copied().unwrap_or_default();
            let is_worn = wear.total + wear.max_per_night * uncounted_nights as f64 > budget;
            if is_worn {
                reasons.push(format!(
                    "{} was left out: it has had {} drive writes, and another night would exceed \
                     the wear_budget of {budget}",
                    drive.address(),
                    rough_count(wear.total)
                ));
            }
            !is_worn
        });

        if reasons.len() > MAX_REASONS {
            let left_out = reasons.len() - MAX_REASONS;
            reasons.truncate(MAX_REASONS);
            reasons.push(format!(
                "the wear_budget also left out {}: compare the night's drives with `ssdrig drives`",
                counted(left_out, "more drive")
            ));
        }
        reasons
    }
}
