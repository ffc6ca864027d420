//! Campaigns: plans that run on a schedule. Each time that one comes due is a night, whatever the hour,
//! and every night ends in a verdict and its reasons, even if nothing could run.
//!
//! [`Campaigns`] is a state machine with no store or clock, like the fleet. Whatever takes long is done by
//! its caller, between two calls: a night is proposed, its plans are compiled, and it begins. Then it is
//! found to be finished, its runs are read into a [`Tally`], and it ends.

mod beginning;
mod calendar;
mod ending;
mod file;
pub(crate) mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

pub use beginning::Proposal;
pub(crate) use calendar::Calendar;
pub use ending::Tally;
pub use file::{CampaignFile, PlanEntry};
use ssdrig_model::event::Outcome;
use ssdrig_model::text::Complaint;
use ssdrig_proto::unix_ns;
use ssdrig_proto::v1::{self, Night};

use crate::Error;
use crate::fleet::Fleet;
use crate::store::layout::Campaign;

/// A night keeps this many reasons of the drives that ran, and as many of those that were too worn to
/// run. It says how many more there were.
const MAX_REASONS: usize = 50;

const MAX_CAMPAIGNS: usize = 200;

#[derive(Debug)]
pub struct Campaigns {
    all: BTreeMap<String, Scheduled>,
    /// The number of each one's last night. It outlives its campaign, so that no number is used twice.
    last_nights: BTreeMap<String, u64>,
    /// By campaign and number: the nights that have not ended or not been announced, each with the time
    /// before which it is not announced.
    unsettled: BTreeMap<(String, u64), (Night, SystemTime)>,
    /// When this coordinator started.
    began: SystemTime,
    effects: CampaignEffects,
}

#[derive(Debug)]
struct Scheduled {
    record: Campaign,
    /// Or why this release cannot read it.
    file: Result<Arc<CampaignFile>, String>,
}

/// A campaign's file as it is applied, with its plans, which have been checked.
#[derive(Debug)]
pub struct Application {
    pub file: CampaignFile,
    pub text: String,
    pub plans: Vec<v1::PlanSource>,
}

#[derive(Debug, Default)]
pub(crate) struct CampaignEffects {
    /// To be made durable together with the fleet's own.
    pub writes: Vec<CampaignWrite>,
    /// Those of the nights that have ended.
    pub ended: Vec<Outcome>,
}

#[derive(Debug)]
pub(crate) enum CampaignWrite {
    Campaign(Campaign),
    Removed(String),
    /// `announce_from` is `None` once the night is settled.
    Night {
        night: Night,
        announce_from: Option<SystemTime>,
    },
    Audit {
        who: String,
        what: String,
    },
}

impl Campaigns {
    pub(crate) fn restore(
        records: Vec<Campaign>,
        last_nights: BTreeMap<String, u64>,
        unsettled: Vec<(Night, SystemTime)>,
        now: SystemTime,
    ) -> Self {
        let scheduled = |record: Campaign| {
            let file = CampaignFile::read(&record.text).map(Arc::new);
            (record.name.clone(), Scheduled { record, file })
        };
        let by_key =
            |(night, from): (Night, _)| ((night.campaign.clone(), night.number), (night, from));
        Self {
            all: records.into_iter().map(scheduled).collect(),
            last_nights,
            unsettled: unsettled.into_iter().map(by_key).collect(),
            began: now,
            effects: CampaignEffects::default(),
        }
    }

    pub(crate) fn take_effects(&mut self) -> CampaignEffects {
        std::mem::take(&mut self.effects)
    }

    /// Adds a campaign, or replaces the one of its name. Returns how many drives it selects.
    pub(crate) fn apply(
        &mut self,
        who: &str,
        Application { file, text, plans }: Application,
        fleet: &Fleet,
        now: SystemTime,
    ) -> Result<u32, Error> {
        let drives = file.drives(fleet).map_err(Error::Invalid)?.len() as u32;
        if !self.all.contains_key(&file.name) && self.all.len() >= MAX_CAMPAIGNS {
            return Err(Error::Exhausted(format!("a lab has at most {MAX_CAMPAIGNS} campaigns")));
        }
        let name = file.name.clone();
        let record = Campaign {
            name: name.clone(),
            text,
            plans,
            seen_unix_ns: unix_ns(now),
            most_drives: drives,
            ..self.all.remove(&name).map(|earlier| earlier.record).unwrap_or_default()
        };
        self.all.insert(name.clone(), Scheduled { record, file: Ok(Arc::new(file)) });
        self.change(&name, |_| {});
        self.audit(who, format!("applied the campaign {name}"));
        Ok(drives)
    }

    pub(crate) fn pause(
        &mut self,
        who: &str,
        name: &str,
        paused: bool,
        now: SystemTime,
    ) -> Result<(), Error> {
        self.find(name)?;
        self.change(name, |record| {
            // The times that passed while it was paused were not missed.
            if record.paused {
                record.seen_unix_ns = unix_ns(now);
            }
            record.paused = paused;
        });
        self.audit(
            who,
            format!("{} the campaign {name}", if paused { "paused" } else { "resumed" }),
        );
        Ok(())
    }

    pub(crate) fn remove(&mut self, who: &str, name: &str) -> Result<(), Error> {
        self.find(name)?;
        self.all.remove(name);
        self.effects.writes.push(CampaignWrite::Removed(name.to_owned()));
        self.audit(who, format!("removed the campaign {name}"));
        Ok(())
    }

    fn find(&self, name: &str) -> Result<&Scheduled, Error> {
        self.all.get(name).ok_or_else(|| unknown_campaign(name, self.all.keys()))
    }

    /// It does nothing to a campaign that has been removed.
    fn change(&mut self, name: &str, change: impl FnOnce(&mut Campaign)) {
        if let Some(Scheduled { record, .. }) = self.all.get_mut(name) {
            change(record);
            self.effects.writes.push(CampaignWrite::Campaign(record.clone()));
        }
    }

    fn audit(&mut self, who: &str, what: String) {
        self.effects.writes.push(CampaignWrite::Audit { who: who.to_owned(), what });
    }

    /// With no time to `announce_from`, the night is settled.
    fn keep_night(&mut self, night: Night, announce_from: Option<SystemTime>) {
        let key = (night.campaign.clone(), night.number);
        match announce_from {
            Some(from) => self.unsettled.insert(key, (night.clone(), from)),
            None => self.unsettled.remove(&key),
        };
        self.effects.writes.push(CampaignWrite::Night { night, announce_from });
    }
}

pub(crate) fn unknown_campaign<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    Error::NotFound(Complaint::unknown("campaign", name, known.map(String::as_str)).to_string())
}
