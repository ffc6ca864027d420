//! Campaigns: what operators do to them, what viewers see of them, and the slow part of each night.

use std::time::SystemTime;

use prost::Message;
use ssdrig_proto::transport::MAX_MESSAGE_BYTES;
use ssdrig_proto::v1::{self, CampaignStatus, Night};
use ssdrig_report::campaign::summary;

use super::{Lab, Operator, Result, Viewer};
use crate::Error;
use crate::campaign::{Application, CampaignFile, Proposal, Tally, unknown_campaign, webhook};
use crate::owner::{CampaignCommand, Command, Reply};
use crate::store::layout::Campaign;

const TIMES_LISTED: usize = 3;

impl Lab {
    fn ask_campaigns<T>(&self, command: impl FnOnce(Reply<T>) -> CampaignCommand) -> Result<T> {
        self.owner()?.ask(|reply| Command::Campaign(command(reply)))
    }

    pub fn begin_due_nights(&self) -> Result<()> {
        for proposal in self.ask_campaigns(CampaignCommand::ProposeDue)? {
            self.begin_night(proposal)?;
        }
        Ok(())
    }

    fn begin_night(&self, proposal: Proposal) -> Result<Option<Night>> {
        let runs = proposal.prepare_runs(&self.store);
        self.ask_campaigns(|reply| CampaignCommand::BeginNight {
            proposal: Box::new(proposal),
            runs,
            reply,
        })
    }

    pub fn end_finished_nights(&self) -> Result<()> {
        for night in self.ask_campaigns(CampaignCommand::ListFinished)? {
            let tally = Tally::of(&self.store, &night)?;
            let Night { campaign, number, .. } = night;
            self.ask_campaigns(|reply| CampaignCommand::EndNight {
                campaign,
                number,
                tally,
                reply,
            })?;
        }
        Ok(())
    }

    /// Posts the summary of each night that has ended to `address`, if the lab has one.
    pub fn announce_nights(&self, address: Option<&str>) -> Result<()> {
        for night in self.ask_campaigns(CampaignCommand::ListUnannounced)? {
            let body = summary(&night.clone().try_into()?).to_string();
            let result = address.map(|address| webhook::post(address, body));
            if let Some(Err(why)) = &result {
                tracing::warn!(
                    campaign = night.campaign,
                    night = night.number,
                    why,
                    will_retry = webhook::will_retry(&night),
                    "the webhook did not take a summary"
                );
            }
            let (Night { campaign, number, .. }, was_delivered) =
                (night, result.map(|it| it.is_ok()));
            self.ask_campaigns(|reply| CampaignCommand::Announced {
                campaign,
                number,
                was_delivered,
                reply,
            })?;
        }
        Ok(())
    }

    fn campaign(&self, name: &str) -> Result<Option<CampaignStatus>> {
        self.store.find::<Campaign>(name)?.map(|campaign| self.status_of(campaign)).transpose()
    }

    fn status_of(&self, Campaign { name, text, paused, .. }: Campaign) -> Result<CampaignStatus> {
        let last = self.store.nights(&name, u64::MAX, 1)?.pop();
        let last = last.map(|night| Night { outcomes: Default::default(), ..night });
        let mut status = CampaignStatus { name, paused, last, ..Default::default() };
        match CampaignFile::read(&text) {
            Ok(CampaignFile { calendar, .. }) => {
                let times = calendar.after(SystemTime::now()).take(TIMES_LISTED);
                status.next = times.map(|time| calendar.show(time)).collect();
                status.schedule = calendar.pattern();
                status.time_zone = calendar.zone_name().to_owned();
            }
            Err(why) => status.problem = Some(format!("the campaign {}: {why}", status.name)),
        }
        Ok(status)
    }
}

impl Viewer {
    pub fn campaigns(&self) -> Result<Vec<CampaignStatus>> {
        self.lab.store.all::<Campaign>()?.into_iter().map(|it| self.lab.status_of(it)).collect()
    }

    pub fn campaign(&self, name: &str) -> Result<Option<CampaignStatus>> {
        self.lab.campaign(name)
    }

    /// Up to `limit` of a campaign's nights with numbers below `before`, newest first, and no more than
    /// fit in a message. They outlive their campaign.
    pub fn nights(&self, name: &str, before: u64, limit: usize) -> Result<Vec<Night>> {
        let store = &self.lab.store;
        if store.nights(name, u64::MAX, 1)?.is_empty() && store.find::<Campaign>(name)?.is_none() {
            return Err(unknown_campaign(name, store.all::<Campaign>()?.iter().map(|it| &it.name)));
        }
        let (mut nights, mut bytes) = (store.nights(name, before, limit)?, 0);
        nights.retain(|night| {
            bytes += night.encoded_len();
            bytes < MAX_MESSAGE_BYTES / 2
        });
        Ok(nights)
    }
}

impl Operator {
    /// Returns the campaign, and how many drives it selects.
    pub fn apply_campaign(
        &self,
        text: String,
        plans: Vec<v1::PlanSource>,
    ) -> Result<(Option<CampaignStatus>, u32)> {
        let file = CampaignFile::parse(&text, SystemTime::now()).map_err(Error::Invalid)?;
        if plans.len() != file.plans.len() {
            return Err(Error::Invalid("each of the campaign's plans must come with it".into()));
        }
        for plan in &plans {
            self.lab.check_plan(&plan.clone().try_into()?)?;
        }
        let (who, name) = (self.name.clone(), file.name.clone());
        let application = Box::new(Application { file, text, plans });
        let drives =
            self.lab.ask_campaigns(|reply| CampaignCommand::Apply { who, application, reply })?;
        Ok((self.lab.campaign(&name)?, drives))
    }

    pub fn pause_campaign(&self, name: String, paused: bool) -> Result<()> {
        self.lab.ask_campaigns(|reply| CampaignCommand::Pause {
            who: self.name.clone(),
            name,
            paused,
            reply,
        })
    }

    pub fn remove_campaign(&self, name: String) -> Result<()> {
        self.lab.ask_campaigns(|reply| CampaignCommand::Remove {
            who: self.name.clone(),
            name,
            reply,
        })
    }

    /// Begins a night now.
    pub fn start_campaign(&self, name: &str) -> Result<Night> {
        loop {
            let (who, name) = (self.name.clone(), name.to_owned());
            let proposal =
                self.lab.ask_campaigns(|reply| CampaignCommand::Propose { who, name, reply })?;
            // It is proposed again if the campaign was applied anew meanwhile.
            if let Some(night) = self.lab.begin_night(proposal)? {
                return Ok(night);
            }
        }
    }
}
