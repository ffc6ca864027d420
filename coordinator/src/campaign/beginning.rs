//! Beginning a night: its runs and its record are committed together, so a crash neither loses nor repeats one.

use std::time::SystemTime;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::{Count, PlanSource, Target};
use ssdrig_model::run::Terms;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_count;
use ssdrig_proto::v1::Night;
use ssdrig_proto::{Numbered, time, unix_ns};
use tonic::Status;

use super::file::{Missed, Overlap};
use super::{CampaignFile, MAX_REASONS, Occasion};
use crate::fleet::Selection;
use crate::owner::Core;
use crate::rpc::Services;
use crate::store::StoreError;
use crate::store::layout::{Campaign, Unsettled};
use crate::submission::{Submission, bad_plan};

/// How far back it looks for nights that have not ended.
const MAX_UNDER_WAY: usize = 20;

/// Begins those that are due, for a coordinator that has been up since `began`.
pub(crate) async fn begin_nights(services: &Services, began: SystemTime) -> Result<(), Status> {
    let due = move |campaign: &Campaign| -> Result<_, StoreError> {
        Ok(campaign
            .file()?
            .calendar
            .due(time(campaign.seen_unix_ns), began, SystemTime::now())
            .filter(|_| !campaign.paused))
    };
    let mut result = Ok(());
    for Campaign { name, .. } in services
        .read(move |store| {
            Ok(Vec::from_iter(store.all()?.into_iter().filter(|it| !matches!(due(it), Ok(None)))))
        })
        .await?
    {
        let begin = move |core: &mut Core| {
            let Some(campaign) = core.store.find::<Campaign>(name)? else { return Ok(()) };
            let Some(occasion) = due(&campaign)? else { return Ok(()) };
            core.begin_night(&campaign, occasion)?;
            core.batch.put(&Campaign { seen_unix_ns: unix_ns(occasion.due), ..campaign });
            Ok(())
        };
        result = result.and(services.owner.try_ask(begin).await);
    }
    result
}

impl Core {
    /// A night that cannot run has ended already, with its reason.
    pub fn begin_night(
        &mut self,
        campaign: &Campaign,
        occasion: Occasion,
    ) -> Result<Night, Status> {
        let file = campaign.file()?;
        let last = self.store.nights(&campaign.name, u64::MAX, 1)?.pop();
        let mut night = Night {
            campaign: campaign.name.clone(),
            number: last.map_or(1, |it| it.number + 1),
            due_unix_ns: unix_ns(occasion.due),
            finish_by_unix_ns: unix_ns(file.calendar.finish_by(occasion.due)),
            simulated: file.rules.simulated,
            ..Night::default()
        };
        night.reasons.extend((occasion.missed_before > 0).then(|| {
            format!(
                "it missed {}, because the coordinator was down",
                counted(occasion.missed_before, "earlier time")
            )
        }));
        if let Err(status) = self.queue_night(campaign, &file, occasion, &mut night) {
            night.reasons.insert(0, format!("it did not run: {}", status.message()));
            night.outcome = Some(Outcome::RigFailed.number());
            self.metrics.nights_ended.add(1, Outcome::RigFailed);
        }
        tracing::info!(
            campaign = night.campaign,
            night = night.number,
            runs = night.runs.len(),
            "a night began"
        );
        self.batch.put(&night);
        self.batch.put(&Unsettled {
            campaign: night.campaign.clone(),
            night: night.number,
            retry_unix_ns: 0,
        });
        Ok(night)
    }

    fn queue_night(
        &mut self,
        campaign: &Campaign,
        file: &CampaignFile,
        occasion: Occasion,
        night: &mut Night,
    ) -> Result<(), Status> {
        let rules = file.rules;
        let deadline = time(night.finish_by_unix_ns);
        let who = format!("campaign:{}", campaign.name);
        let mut earlier: Vec<_> = self
            .fleet
            .open_runs()
            .filter(|run| {
                run.header.terms.submitter.as_ref() == Some(&who)
                    && run.header.terms.deadline > Some(SystemTime::now())
            })
            .map(|run| run.header.id)
            .collect();
        if occasion.was_missed && (rules.missed == Missed::Skip || deadline <= SystemTime::now()) {
            return Err(Status::aborted("the coordinator was down at its time"));
        }
        // A drive that is away must not cost the others their nights.
        for id in Vec::from_iter(earlier.extract_if(.., |id| self.fleet.cannot_go_on(*id))) {
            self.fleet.expire(id, "the next night", SystemTime::now());
        }
        if let (Some(id), Overlap::Skip) = (earlier.first(), rules.overlap) {
            return Err(Status::aborted(format!("run {id}, of an earlier night, was still going")));
        }
        let drives = self.unworn_drives(campaign, file, night)?;
        let mut admitted = Vec::new();
        let audited = self.batch.mark();
        for plan in &campaign.plans {
            let source = PlanSource::try_from(plan.clone())?;
            let admit = source.compile().map_err(bad_plan).and_then(|plan| {
                let target =
                    Target { select: file.select.clone(), count: Count::All, ..plan.target };
                let selection = Selection::of(drives.clone(), &target).map_err(Status::aborted)?;
                let terms = Terms {
                    submitter: Some(who.clone()),
                    priority: rules.priority,
                    deadline: Some(deadline),
                };
                self.admit(Submission {
                    source,
                    target,
                    selection,
                    terms,
                    key: None,
                    seed: None,
                    trace_parent: None,
                })
            });
            admitted.push(admit.inspect_err(|_| self.batch.forget_since(audited))?);
        }
        for id in earlier.into_iter().filter(|_| rules.overlap == Overlap::Replace) {
            self.audit(&who, format!("cancelled run {id}, to replace it"))?;
            self.fleet.cancel(id, SystemTime::now());
            night
                .reasons
                .push(format!("it replaced run {id}, of an earlier night, which was still going"));
        }
        night.runs = admitted.into_iter().map(|it| self.queue(it)).map(|RunId(id)| id).collect();
        Ok(())
    }

    /// Those that could take their heaviest night so far once more, within the budget.
    fn unworn_drives(
        &self,
        campaign: &Campaign,
        file: &CampaignFile,
        night: &mut Night,
    ) -> Result<Vec<Drive>, Status> {
        let mut drives = file.drives(&self.fleet).map_err(Status::aborted)?;
        night.drives = drives.len() as u32;
        night.min_drives = file.rules.min_drives.unwrap_or(night.drives.max(campaign.most_drives));
        night.reasons.extend((night.drives < campaign.most_drives).then(|| {
            format!(
                "it had {} drives, and has {} now; if that is meant, apply it again",
                campaign.most_drives, night.drives
            )
        }));
        // Nights that are under way have not been charged yet.
        let uncharged = 1 + self
            .store
            .nights(&campaign.name, u64::MAX, MAX_UNDER_WAY)?
            .iter()
            .filter(|it| it.outcome.is_none())
            .count();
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
        night.reasons.extend(reasons);
        if drives.is_empty() {
            Err(Status::aborted("every drive has used its wear_budget"))
        } else {
            Ok(drives)
        }
    }
}
