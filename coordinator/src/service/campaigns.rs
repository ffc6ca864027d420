//! The operations on campaigns: those of operators, those of viewers, and those that the
//! coordinator's background tasks call to begin and end nights. A night is one scheduled execution
//! of a campaign.
//!
//! The owner, which is the one thread that changes the campaigns and the queue, must not do slow
//! work, such as compiling plans, reading runs or posting to a webhook. So each background task
//! asks the owner what is due, does the slow work on its own thread, and sends the result back in a
//! second command.

use std::time::SystemTime;

use prost::Message;
use ssdrig_model::plan::PlanSource;
use ssdrig_model::selector::Selector;
use ssdrig_proto::convert_all;
use ssdrig_proto::transport::MAX_MESSAGE_BYTES;
use ssdrig_proto::v1::{self, CampaignStatus, Night};
use ssdrig_report::campaign::night_json;

use super::access::{Operator, Viewer};
use super::lab::Lab;
use crate::campaign::{
    CampaignDefinition, CampaignFile, NightResults, PendingNight, StoredCampaign, unknown_campaign,
    webhook,
};
use crate::error::Error;
use crate::owner::{CampaignCommand, Command, Reply};

/// How many of a campaign's next due times its status lists.
const DUE_TIMES_LISTED: usize = 3;

/// A list of nights stays below this size, so that it fits in one gRPC message.
const MAX_NIGHT_LIST_BYTES: usize = MAX_MESSAGE_BYTES / 2;

/// The result of applying a campaign's file.
#[derive(Debug)]
pub(crate) struct AppliedCampaign {
    /// The campaign's status, or `None` if someone removed the campaign just after it was applied.
    pub status: Option<CampaignStatus>,
    /// How many of the lab's drives the campaign selects now.
    pub selected_drives: u32,
}

impl Lab {
    /// Begins a night of each campaign that is due.
    pub fn begin_due_nights(&self) -> Result<(), Error> {
        for pending in self.ask_campaigns(CampaignCommand::ListDueNights)? {
            self.begin_night(pending)?;
        }
        Ok(())
    }

    /// Prepares the runs of a pending night, and begins the night. Returns `None` if the campaign
    /// has changed since the owner thread returned `pending`.
    fn begin_night(&self, mut pending: PendingNight) -> Result<Option<Night>, Error> {
        let runs = pending.prepare_runs(&self.store);
        let pending = Box::new(pending);
        self.ask_campaigns(|reply| CampaignCommand::StartNight { pending, runs, reply })
    }

    /// Gives a verdict to each night that has nothing more to wait for.
    pub fn end_finished_nights(&self) -> Result<(), Error> {
        for night in self.ask_campaigns(CampaignCommand::ListFinishedNights)? {
            let results = NightResults::read(&self.store, &night)?;
            self.ask_campaigns(|reply| CampaignCommand::EndNight {
                campaign: night.campaign,
                number: night.number,
                results,
                reply,
            })?;
        }
        Ok(())
    }

    /// Posts the summary of each night that has ended to `webhook_url`. If the lab has no webhook,
    /// those nights are only marked as dealt with.
    pub fn post_night_summaries(&self, webhook_url: Option<&str>) -> Result<(), Error> {
        for night in self.ask_campaigns(CampaignCommand::ListNightsToPost)? {
            let body = night_json(&night.clone().try_into()?).to_string();
            let mut was_delivered = None;
            if let Some(url) = webhook_url {
                was_delivered = Some(post_summary(url, &night, body));
            }
            self.ask_campaigns(|reply| CampaignCommand::RecordPost {
                campaign: night.campaign,
                number: night.number,
                was_delivered,
                reply,
            })?;
        }
        Ok(())
    }

    /// Sends the owner thread a command about campaigns, and waits for its reply.
    pub(super) fn ask_campaigns<T>(
        &self,
        make_command: impl FnOnce(Reply<T>) -> CampaignCommand,
    ) -> Result<T, Error> {
        self.owner()?.request(|reply| Command::Campaign(make_command(reply)))
    }

    fn find_campaign_status(&self, name: &str) -> Result<Option<CampaignStatus>, Error> {
        let Some(campaign) = self.store.find::<StoredCampaign>(name)? else { return Ok(None) };
        Ok(Some(self.campaign_status(campaign)?))
    }

    /// Describes a stored campaign, with its last night and its next due times.
    fn campaign_status(&self, campaign: StoredCampaign) -> Result<CampaignStatus, Error> {
        let StoredCampaign { name, text, paused, .. } = campaign;
        let mut last = self.last_night(&name)?;
        // A status has only the totals of the last night, and not the outcome of each drive.
        if let Some(night) = &mut last {
            night.outcomes.clear();
        }

        let mut status = CampaignStatus { name, paused, last, ..Default::default() };
        match CampaignFile::parse_stored(&text) {
            Ok(CampaignFile { calendar, .. }) => {
                let due_times = calendar.times_after(SystemTime::now()).take(DUE_TIMES_LISTED);
                status.next = due_times.map(|time| calendar.format_time(time)).collect();
                status.schedule = calendar.pattern();
                status.time_zone = calendar.zone_name().to_owned();
            }
            Err(cause) => status.problem = Some(format!("the campaign {}: {cause}", status.name)),
        }
        Ok(status)
    }

    fn last_night(&self, campaign: &str) -> Result<Option<Night>, Error> {
        Ok(self.store.nights(campaign, u64::MAX, 1)?.pop())
    }
}

/// Posts `body`, the summary of `night`, and logs a failure. Returns whether the webhook took it.
fn post_summary(url: &str, night: &Night, body: String) -> bool {
    let Err(why) = webhook::post(url, body) else { return true };
    tracing::warn!(
        campaign = night.campaign,
        night = night.number,
        why,
        will_retry = webhook::will_retry(night),
        "the webhook did not take a summary"
    );
    false
}

impl Viewer {
    pub fn campaigns(&self) -> Result<Vec<CampaignStatus>, Error> {
        let campaigns = self.lab.store.all::<StoredCampaign>()?;
        campaigns.into_iter().map(|campaign| self.lab.campaign_status(campaign)).collect()
    }

    pub fn campaign(&self, name: &str) -> Result<Option<CampaignStatus>, Error> {
        self.lab.find_campaign_status(name)
    }

    /// Returns the selector and the plans of a campaign, unless it was removed or cannot be read.
    pub fn campaign_plans(&self, name: &str) -> Result<Option<(Selector, Vec<PlanSource>)>, Error> {
        let Some(campaign) = self.lab.store.find::<StoredCampaign>(name)? else { return Ok(None) };
        let Ok(file) = CampaignFile::parse_stored(&campaign.text) else { return Ok(None) };
        Ok(Some((file.select, convert_all(campaign.plans)?)))
    }

    /// Returns up to `limit` of a campaign's nights with numbers below `before`, newest first. It
    /// returns fewer if more would not fit in one gRPC message.
    pub fn nights(&self, name: &str, before: u64, limit: usize) -> Result<Vec<Night>, Error> {
        let store = &self.lab.store;
        // A campaign that has been removed still has its nights.
        if self.lab.last_night(name)?.is_none() && store.find::<StoredCampaign>(name)?.is_none() {
            let known = store.all::<StoredCampaign>()?;
            let known_names = known.iter().map(|campaign| &campaign.name);
            return Err(unknown_campaign(name, known_names).into());
        }

        let mut nights = Vec::new();
        let mut total_bytes = 0;
        for night in store.nights(name, before, limit)? {
            total_bytes += night.encoded_len();
            if total_bytes >= MAX_NIGHT_LIST_BYTES {
                break;
            }
            nights.push(night);
        }
        Ok(nights)
    }
}

impl Operator {
    /// Adds a campaign, or replaces the one of the same name. `text` is the campaign's file, and
    /// `plans` has the source of each plan that the file names.
    pub fn apply_campaign(
        &self,
        text: String,
        plans: Vec<v1::PlanSource>,
    ) -> Result<AppliedCampaign, Error> {
        let file = CampaignFile::parse(&text, SystemTime::now()).map_err(Error::Invalid)?;
        if plans.len() != file.plans.len() {
            return Err(Error::Invalid(format!(
                "the request must have the source of each of the campaign's plans: it has {} of {}",
                plans.len(),
                file.plans.len()
            )));
        }
        for plan in &plans {
            self.lab.check_plan(&plan.clone().try_into()?)?;
        }

        let who = self.name.clone();
        let name = file.name.clone();
        let definition = Box::new(CampaignDefinition { file, text, plans });
        let selected_drives =
            self.lab.ask_campaigns(|reply| CampaignCommand::Apply { who, definition, reply })?;
        Ok(AppliedCampaign { status: self.lab.find_campaign_status(&name)?, selected_drives })
    }

    pub fn set_campaign_paused(&self, name: String, paused: bool) -> Result<(), Error> {
        let who = self.name.clone();
        self.lab.ask_campaigns(|reply| CampaignCommand::Pause { who, name, paused, reply })
    }

    pub fn remove_campaign(&self, name: String) -> Result<(), Error> {
        let who = self.name.clone();
        self.lab.ask_campaigns(|reply| CampaignCommand::Remove { who, name, reply })
    }

    /// Begins a night of a campaign now, whatever its schedule says.
    pub fn start_campaign(&self, name: &str) -> Result<Night, Error> {
        // If someone applies the campaign again while its runs are being prepared, the pending
        // night is out of date, and the loop asks for a new one.
        loop {
            if let Some(night) = self.lab.begin_night(self.request_night(name)?)? {
                return Ok(night);
            }
        }
    }

    /// Asks the owner thread what a night would have if it began now.
    pub(super) fn request_night(&self, name: &str) -> Result<PendingNight, Error> {
        let who = self.name.clone();
        let name = name.to_owned();
        self.lab.ask_campaigns(|reply| CampaignCommand::RequestNight { who, name, reply })
    }
}
