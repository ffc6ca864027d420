//! Starting a night (one scheduled execution of a campaign) or skipping it, and what that does to
//! the runs of earlier nights.

use std::time::SystemTime;

use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::text::counted;
use ssdrig_proto::v1::Night;
use ssdrig_proto::{WireEnum, unix_ns};

use super::file::{MissedPolicy, OverlapPolicy};
use super::{Campaigns, PendingNight};
use crate::fleet::{Fleet, Submission};

impl PendingNight {
    /// Applies the campaign's `missed` and `overlap` settings, and fails with the reason if the
    /// night must be skipped.
    ///
    /// This method also ends the queued work of any earlier night's run that cannot go on until a
    /// person acts. A night that is skipped because it was missed leaves the earlier runs alone.
    pub(crate) fn make_way(&self, fleet: &mut Fleet, now: SystemTime) -> Result<(), String> {
        let rules = self.file.rules;
        if self.due.was_missed && (rules.missed == MissedPolicy::Skip || self.deadline() <= now) {
            return Err("the coordinator was down when the night was due".to_owned());
        }

        let mut first_active_run = None;
        for id in self.earlier_runs(fleet, now) {
            // One drive that is offline must not make the other drives skip their nights.
            if fleet.is_wholly_stuck(id) {
                fleet.expire_queued_parts(id, "the next night", now);
            } else if first_active_run.is_none() {
                first_active_run = Some(id);
            }
        }

        if rules.overlap == OverlapPolicy::Skip
            && let Some(id) = first_active_run
        {
            return Err(format!("run {id}, from an earlier night, had not finished"));
        }
        Ok(())
    }

    /// Returns the runs of the campaign's earlier nights that have not ended, and are not past
    /// their deadlines.
    fn earlier_runs(&self, fleet: &Fleet, now: SystemTime) -> Vec<RunId> {
        let submitter = Some(self.submitter());
        let mut ids = Vec::new();
        for run in fleet.open_runs() {
            let queue_options = &run.header.queue_options;
            if queue_options.submitter == submitter
                && queue_options.deadline.is_some_and(|end| end > now)
            {
                ids.push(run.header.id);
            }
        }
        ids
    }
}

impl Campaigns {
    /// Records a night that is skipped for this `reason`. The night has no drives, and has ended.
    pub(crate) fn skip_night(&mut self, pending: PendingNight, reason: &str) -> Night {
        let mut night = self.number_night(&pending);
        self.end_without_running(&mut night, reason);
        self.save_new_night(night)
    }

    /// Starts a night, and queues its `runs`, which must have their ids. If `runs` is an error, the
    /// night ends at once with that as its reason.
    pub(crate) fn start_night(
        &mut self,
        pending: PendingNight,
        runs: Result<Vec<Submission>, String>,
        fleet: &mut Fleet,
        now: SystemTime,
    ) -> Night {
        let mut night = self.number_night(&pending);
        night.drives = pending.selected_drives;
        night.min_drives = pending.min_drives;
        night.reasons.extend_from_slice(&pending.reasons);

        match runs {
            Ok(runs) => {
                if pending.file.rules.overlap == OverlapPolicy::Replace {
                    self.cancel_earlier_runs(&pending, &mut night, fleet, now);
                }
                for Submission { header, selection } in runs {
                    night.runs.push(header.id.0);
                    fleet.submit(header, selection, now);
                }
            }
            Err(reason) => self.end_without_running(&mut night, &reason),
        }
        self.save_new_night(night)
    }

    /// Cancels the earlier nights' runs that can still make progress, and lists each in the reasons
    /// of `night`.
    fn cancel_earlier_runs(
        &mut self,
        pending: &PendingNight,
        night: &mut Night,
        fleet: &mut Fleet,
        now: SystemTime,
    ) {
        for id in pending.earlier_runs(fleet, now) {
            if fleet.is_wholly_stuck(id) {
                continue;
            }
            self.audit(&pending.submitter(), format!("cancelled run {id}, to replace it"));
            fleet.cancel(id, now);
            night.reasons.push(format!(
                "this night cancelled run {id}, which an earlier night had not finished"
            ));
        }
    }

    /// Makes a night's record with the campaign's next number. If the night was scheduled, this
    /// also marks its time as handled, so that the time does not come due again.
    fn number_night(&mut self, pending: &PendingNight) -> Night {
        let name = &pending.file.name;
        let due_unix_ns = unix_ns(pending.due.time);
        match &pending.requested_by {
            Some(who) => self.audit(who, format!("ran the campaign {name} outside its schedule")),
            None => self.update_record(name, |record| record.handled_until_unix_ns = due_unix_ns),
        }

        let last_number = self.last_night_numbers.entry(name.clone()).or_default();
        *last_number += 1;
        let mut night = Night {
            campaign: name.clone(),
            number: *last_number,
            due_unix_ns,
            finish_by_unix_ns: unix_ns(pending.deadline()),
            simulated: pending.file.rules.simulated,
            ..Night::default()
        };

        if pending.due.earlier_times_missed > 0 {
            night.reasons.push(format!(
                "the campaign missed {} in its schedule, because the coordinator was down",
                counted(pending.due.earlier_times_missed, "earlier time")
            ));
        }
        night
    }

    /// Ends a night that has no runs as inconclusive, with `reason` as its first reason.
    fn end_without_running(&mut self, night: &mut Night, reason: &str) {
        night.reasons.insert(0, format!("the night did not run: {reason}"));
        night.outcome = Some(Outcome::RigFailed.number());
        self.effects.night_outcomes.push(Outcome::RigFailed);
    }

    fn save_new_night(&mut self, night: Night) -> Night {
        tracing::info!(
            campaign = night.campaign,
            night = night.number,
            runs = night.runs.len(),
            "a night began"
        );
        // The first attempt to post the summary is due as soon as the night has ended.
        self.save_open_night(night.clone(), SystemTime::UNIX_EPOCH);
        night
    }
}
