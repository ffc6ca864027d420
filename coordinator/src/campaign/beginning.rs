//! Beginning a night: which drives it has, and what becomes of the nights before it.

use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::{Count, Target};
use ssdrig_model::run::Terms;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_count;
use ssdrig_proto::v1::{self, Night};
use ssdrig_proto::{Numbered, time, unix_ns};

use super::calendar::Occasion;
use super::file::{Missed, Overlap};
use super::{CampaignFile, Campaigns, MAX_REASONS, Scheduled};
use crate::Error;
use crate::fleet::{Fleet, Submission};
use crate::store::layout::Campaign;

/// A night that is to begin, once its plans have been compiled for its drives. Nothing has changed yet.
#[derive(Debug)]
pub struct Proposal {
    file: Arc<CampaignFile>,
    occasion: Occasion,
    /// Who asked for it, if it is out of its campaign's schedule.
    requested_by: Option<String>,
    pub(crate) plans: Vec<v1::PlanSource>,
    /// Or why it has none.
    pub(crate) drives: Result<Vec<Drive>, String>,
    /// How many drives it selected, how many must pass, and what there is to say of those that it lacks.
    selected: u32,
    min_drives: u32,
    remarks: Vec<String>,
}

impl Proposal {
    fn submitter(&self) -> String {
        format!("campaign:{}", self.file.name)
    }

    fn deadline(&self) -> SystemTime {
        self.file.calendar.finish_by(self.occasion.due)
    }

    /// What becomes of the `target` of each of its plans.
    pub(crate) fn target(&self, target: Target) -> Target {
        Target { select: self.file.select.clone(), count: Count::All, ..target }
    }

    pub(crate) fn terms(&self) -> Terms {
        let (submitter, deadline) = (Some(self.submitter()), Some(self.deadline()));
        Terms { submitter, priority: self.file.rules.priority, deadline }
    }

    /// The runs of its campaign's earlier nights that are still to be waited for.
    fn earlier_runs(&self, fleet: &Fleet, now: SystemTime) -> Vec<RunId> {
        let submitter = Some(self.submitter());
        let headers = fleet.open_runs().map(|run| &run.header);
        let earlier =
            headers.filter(|it| it.terms.submitter == submitter && it.terms.deadline > Some(now));
        earlier.map(|header| header.id).collect()
    }

    /// Ends those earlier runs that will never go on. Fails with why the night is skipped, if it is.
    pub(crate) fn clear_the_way(&self, fleet: &mut Fleet, now: SystemTime) -> Result<(), String> {
        let rules = self.file.rules;
        if self.occasion.was_missed && (rules.missed == Missed::Skip || self.deadline() <= now) {
            return Err("the coordinator was down at its time".to_owned());
        }
        let mut going = None;
        for id in self.earlier_runs(fleet, now) {
            // A drive that is away must not cost the others their nights.
            if fleet.cannot_go_on(id) {
                fleet.expire(id, "the next night", now);
            } else {
                going = going.or(Some(id));
            }
        }
        match (going, rules.overlap) {
            (Some(id), Overlap::Skip) => {
                Err(format!("run {id}, of an earlier night, was still going"))
            }
            _ => Ok(()),
        }
    }
}

impl Campaigns {
    pub(crate) fn propose_due(&self, fleet: &Fleet, now: SystemTime) -> Vec<Proposal> {
        let mut proposals = Vec::new();
        for Scheduled { record, file } in self.all.values() {
            if let Ok(file) = file
                && !record.paused
                && let Some(occasion) =
                    file.calendar.due(time(record.seen_unix_ns), self.began, now)
            {
                proposals.push(self.proposal(record, file, occasion, fleet));
            }
        }
        proposals
    }

    /// A night that someone has asked for now.
    pub(crate) fn propose(
        &self,
        who: String,
        name: &str,
        fleet: &Fleet,
        now: SystemTime,
    ) -> Result<Proposal, Error> {
        let Scheduled { record, file } = self.find(name)?;
        let file =
            file.as_ref().map_err(|why| Error::Internal(format!("the campaign {name}: {why}")))?;
        let proposal = self.proposal(record, file, Occasion::on_request(now), fleet);
        Ok(Proposal { requested_by: Some(who), ..proposal })
    }

    fn proposal(
        &self,
        campaign: &Campaign,
        file: &Arc<CampaignFile>,
        occasion: Occasion,
        fleet: &Fleet,
    ) -> Proposal {
        let mut proposal = Proposal {
            file: Arc::clone(file),
            occasion,
            requested_by: None,
            plans: campaign.plans.clone(),
            drives: file.drives(fleet),
            selected: 0,
            min_drives: 0,
            remarks: Vec::new(),
        };
        let Ok(drives) = &mut proposal.drives else { return proposal };
        proposal.selected = drives.len() as u32;
        proposal.min_drives =
            file.rules.min_drives.unwrap_or(proposal.selected.max(campaign.most_drives));
        if proposal.selected < campaign.most_drives {
            proposal.remarks.push(format!(
                "it had {} drives, and has {} now; if that is meant, apply it again",
                campaign.most_drives, proposal.selected
            ));
        }
        proposal.remarks.extend(self.leave_out_worn(campaign, file, drives));
        if drives.is_empty() {
            proposal.drives = Err("every drive has used its wear_budget".to_owned());
        }
        proposal
    }

    /// Keeps the `drives` that could take their heaviest night so far once more, within the budget.
    /// Returns what to say of the others.
    fn leave_out_worn(
        &self,
        campaign: &Campaign,
        file: &CampaignFile,
        drives: &mut Vec<Drive>,
    ) -> Vec<String> {
        // Nights that are under way have not been charged yet.
        let is_under_way =
            |night: &Night| night.campaign == campaign.name && night.outcome.is_none();
        let uncharged =
            1 + self.unsettled.values().filter(|(night, _)| is_under_way(night)).count();
        let budget = file.rules.wear_budget.unwrap_or(f64::MAX);
        let wear =
            |drive: &Drive| campaign.wear.get(&drive.history_key()).copied().unwrap_or_default();
        let worn = drives.extract_if(.., |drive| {
            wear(drive).total + wear(drive).most * uncharged as f64 > budget
        });
        let reason = |drive: Drive| {
            format!(
                "{} was left out: it has had {} drive writes, and another night would pass its wear_budget",
                drive.address(),
                rough_count(wear(&drive).total)
            )
        };
        let mut reasons = Vec::from_iter(worn.map(reason));
        if reasons.len() > MAX_REASONS {
            let more = reasons.len() - MAX_REASONS;
            reasons.truncate(MAX_REASONS);
            reasons.push(format!(
                "the wear_budget also left out {}: compare the night's drives with `ssdrig drives`",
                counted(more, "more drive")
            ));
        }
        reasons
    }

    /// False if its campaign has been changed or paused since, or its time has been dealt with.
    pub(crate) fn still_wants(&self, proposal: &Proposal) -> bool {
        let Some(Scheduled { record, file: Ok(file) }) = self.all.get(&proposal.file.name) else {
            return false;
        };
        let is_due = !record.paused && time(record.seen_unix_ns) < proposal.occasion.due;
        Arc::ptr_eq(file, &proposal.file) && (is_due || proposal.requested_by.is_some())
    }

    /// Records a night that has chosen no drives, and has ended with this `reason`.
    pub(crate) fn skip_night(&mut self, proposal: Proposal, reason: &str) -> Night {
        let night = self.open_night(&proposal);
        self.record_beginning(night, Some(reason))
    }

    /// Queues the night's `runs`, which have their numbers. Without any it has ended, with the reason.
    pub(crate) fn begin_night(
        &mut self,
        proposal: Proposal,
        runs: Result<Vec<Submission>, String>,
        fleet: &mut Fleet,
        now: SystemTime,
    ) -> Night {
        let mut night = self.open_night(&proposal);
        (night.drives, night.min_drives) = (proposal.selected, proposal.min_drives);
        night.reasons.extend(proposal.remarks.iter().cloned());
        let runs = match runs {
            Ok(runs) => runs,
            Err(reason) => return self.record_beginning(night, Some(&reason)),
        };
        if proposal.file.rules.overlap == Overlap::Replace {
            for id in proposal.earlier_runs(fleet, now) {
                if !fleet.cannot_go_on(id) {
                    self.audit(&proposal.submitter(), format!("cancelled run {id}, to replace it"));
                    fleet.cancel(id, now);
                    night.reasons.push(format!(
                        "it replaced run {id}, of an earlier night, which was still going"
                    ));
                }
            }
        }
        for Submission { header, selection } in runs {
            night.runs.push(header.id.0);
            fleet.submit(header, selection, now);
        }
        self.record_beginning(night, None)
    }

    /// Gives a night its number, and has its time count as dealt with.
    fn open_night(&mut self, proposal: &Proposal) -> Night {
        let (name, occasion) = (&proposal.file.name, proposal.occasion);
        match &proposal.requested_by {
            Some(who) => self.audit(who, format!("ran the campaign {name} out of its schedule")),
            None => self.change(name, |record| record.seen_unix_ns = unix_ns(occasion.due)),
        }
        let number = self.last_nights.entry(name.clone()).or_default();
        *number += 1;
        let mut night = Night {
            campaign: name.clone(),
            number: *number,
            due_unix_ns: unix_ns(occasion.due),
            finish_by_unix_ns: unix_ns(proposal.deadline()),
            simulated: proposal.file.rules.simulated,
            ..Night::default()
        };
        if occasion.missed_before > 0 {
            let times = counted(occasion.missed_before, "earlier time");
            night.reasons.push(format!("it missed {times}, because the coordinator was down"));
        }
        night
    }

    fn record_beginning(&mut self, mut night: Night, why_not_run: Option<&str>) -> Night {
        if let Some(reason) = why_not_run {
            night.reasons.insert(0, format!("it did not run: {reason}"));
            night.outcome = Some(Outcome::RigFailed.number());
            self.effects.ended.push(Outcome::RigFailed);
        }
        tracing::info!(
            campaign = night.campaign,
            night = night.number,
            runs = night.runs.len(),
            "a night began"
        );
        self.keep_night(night.clone(), Some(SystemTime::UNIX_EPOCH));
        night
    }
}
