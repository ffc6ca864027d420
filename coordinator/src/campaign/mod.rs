//! Campaigns: sets of plans that a lab runs on a schedule.
//!
//! Each time that a campaign comes due is called a night, whatever the hour. Every night ends with
//! a verdict and its reasons, even if nothing could run.
//!
//! # Calling contract
//!
//! [`Campaigns`] is a state machine with no store or clock. So is the fleet, which has the lab's
//! hosts and its queue of runs. One thread owns both state machines, and passes in the time. After
//! any number of calls, that thread calls `take_effects`, and stores the writes in the same commit
//! as the fleet's. It replies to nobody before that commit.
//!
//! Operators change campaigns with `apply` (which adds or replaces one), `set_paused` and `remove`.
//! A night has three stages. Each stage is two calls, and between them another thread does the slow
//! work:
//!
//! | stage | first call | slow work | second call |
//! |---|---|---|---|
//! | start | `due_nights` or `requested_night` gives a [`PendingNight`] | compile its plans | `start_night` or `skip_night` |
//! | end | `finished_nights` | read its runs into [`NightResults`] | `end_night` |
//! | post | `nights_to_post` | post its summary to the webhook | `record_post` |
//!
//! The first call of a stage changes nothing, so after a crash the stage simply begins again. Any
//! other call may come between a stage's two calls, and may change the campaign. So check a pending
//! night with `is_still_wanted` before starting it. `end_night` and `record_post` ignore a night
//! that no longer needs them.
//!
//! # Files
//!
//! | file | what it has |
//! |---|---|
//! | `file.rs` | reading and checking a campaign's TOML file |
//! | `record.rs` | a campaign as it is stored |
//! | `calendar.rs` | when nights are due, and their deadlines |
//! | `pending_night.rs` | which nights are due, and which drives they get |
//! | `start_night.rs` | starting or skipping a night, and what that does to earlier nights |
//! | `night_results.rs` | each drive's outcome, reasons and wear in a night |
//! | `end_night.rs` | when a night is over, and its verdict |
//! | `webhook.rs` | posting a night's summary |

mod calendar;
mod end_night;
mod file;
mod night_results;
mod pending_night;
mod record;
mod start_night;
pub(crate) mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::event::Outcome;
use ssdrig_model::text::Complaint;
use ssdrig_proto::unix_ns;
use ssdrig_proto::v1::{self, Night};

pub(crate) use self::calendar::Calendar;
pub use self::file::{CampaignFile, PlanEntry};
pub use self::night_results::NightResults;
pub use self::pending_night::PendingNight;
pub use self::record::StoredCampaign;
use crate::fleet::Fleet;

/// A night's record explains its verdict with a list of reasons. It keeps at most this many reasons
/// about the drives that ran, and as many again about the drives that were too worn to run. Any
/// further reasons are only counted.
const MAX_REASONS: usize = 50;

const MAX_CAMPAIGNS: usize = 200;

/// Why a call on [`Campaigns`] was refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CampaignError {
    /// No campaign has the name.
    #[error("{0}")]
    NotFound(Complaint),
    /// The campaign's selectors do not give it the drives that it needs.
    #[error("{0}")]
    BadSelection(String),
    #[error("a lab can have at most {MAX_CAMPAIGNS} campaigns; remove one first")]
    TooMany,
    /// This version of ssdrig cannot read the campaign's stored file.
    #[error("the campaign {name} cannot be read: {problem}")]
    Unreadable { name: String, problem: String },
}

/// The state of a lab's campaigns. The [module's documentation](self) says how to call it.
#[derive(Debug)]
pub struct Campaigns {
    by_name: BTreeMap<String, LoadedCampaign>,
    /// The number of each campaign's last night. An entry stays when its campaign is removed, so
    /// that no number is used twice.
    last_night_numbers: BTreeMap<String, u64>,
    /// The nights that have not ended or whose summaries are still to be posted, by campaign name
    /// and night number.
    open_nights: BTreeMap<(String, u64), OpenNight>,
    coordinator_started: SystemTime,
    /// The effects that the next `take_effects` will return.
    effects: CampaignEffects,
}

/// A campaign's stored record, with its file parsed.
#[derive(Debug)]
struct LoadedCampaign {
    record: StoredCampaign,
    /// The parsed file, or why this version of ssdrig cannot read it.
    file: Result<Arc<CampaignFile>, String>,
}

/// A night that has not ended, or whose summary is still to be posted to the webhook.
#[derive(Debug, Clone)]
struct OpenNight {
    night: Night,
    /// The earliest time at which to try posting the summary.
    post_after: SystemTime,
}

/// A campaign as an operator applies it.
#[derive(Debug)]
pub struct CampaignDefinition {
    pub file: CampaignFile,
    /// The text that `file` was parsed from, which is what the store keeps.
    pub text: String,
    /// The source of each plan that the file names. The caller has checked that they compile.
    pub plans: Vec<v1::PlanSource>,
}

/// Everything that follows from the calls on [`Campaigns`] since its effects were last taken.
#[derive(Debug, Default)]
pub(crate) struct CampaignEffects {
    /// The changes to store, in the same commit as the fleet's.
    pub writes: Vec<CampaignWrite>,
    /// The outcome of each night that has just ended, for the metrics.
    pub night_outcomes: Vec<Outcome>,
}

/// One change that the campaigns need the store to make.
#[derive(Debug)]
pub(crate) enum CampaignWrite {
    /// Adds a campaign's record, or replaces it.
    Campaign(StoredCampaign),
    /// Deletes the record of the campaign that has this name. Its nights stay.
    Removed(String),
    /// Adds a night's record, or replaces it.
    Night {
        night: Night,
        /// The earliest time at which to post the night's summary. It is `None` once nothing more
        /// is to be done for the night.
        post_after: Option<SystemTime>,
    },
    /// Adds an entry to the audit log.
    Audit { who: String, what: String },
}

impl Campaigns {
    /// Makes the state from what the store holds, for a coordinator that starts `now`. Each of the
    /// `open_nights` comes with the earliest time at which to post its summary.
    pub(crate) fn restore(
        records: Vec<StoredCampaign>,
        last_night_numbers: BTreeMap<String, u64>,
        open_nights: Vec<(Night, SystemTime)>,
        now: SystemTime,
    ) -> Self {
        let mut campaigns = Self {
            by_name: BTreeMap::new(),
            last_night_numbers,
            open_nights: BTreeMap::new(),
            coordinator_started: now,
            effects: CampaignEffects::default(),
        };
        for record in records {
            let file = CampaignFile::parse_stored(&record.text).map(Arc::new);
            campaigns.by_name.insert(record.name.clone(), LoadedCampaign { record, file });
        }
        for (night, post_after) in open_nights {
            let key = (night.campaign.clone(), night.number);
            campaigns.open_nights.insert(key, OpenNight { night, post_after });
        }
        campaigns
    }

    /// Returns the effects of all the calls since the last call of this method.
    pub(crate) fn take_effects(&mut self) -> CampaignEffects {
        std::mem::take(&mut self.effects)
    }

    /// Adds a campaign, or replaces the one that has its name. Returns how many drives it selects.
    pub(crate) fn apply(
        &mut self,
        who: &str,
        definition: CampaignDefinition,
        fleet: &Fleet,
        now: SystemTime,
    ) -> Result<u32, CampaignError> {
        let CampaignDefinition { file, text, plans } = definition;
        let name = file.name.clone();
        let drive_count =
            file.select_drives(fleet).map_err(CampaignError::BadSelection)?.len() as u32;
        if !self.by_name.contains_key(&name) && self.by_name.len() >= MAX_CAMPAIGNS {
            return Err(CampaignError::TooMany);
        }

        // A campaign that is replaced keeps its drives' wear, and stays paused if it was.
        let earlier = self.by_name.remove(&name).map(|earlier| earlier.record).unwrap_or_default();
        let record = StoredCampaign {
            name: name.clone(),
            text,
            plans,
            handled_until_unix_ns: unix_ns(now),
            max_drives: drive_count,
            ..earlier
        };
        self.effects.writes.push(CampaignWrite::Campaign(record.clone()));
        self.by_name.insert(name.clone(), LoadedCampaign { record, file: Ok(Arc::new(file)) });
        self.audit(who, format!("applied the campaign {name}"));
        Ok(drive_count)
    }

    /// Pauses a campaign's schedule, or resumes it.
    pub(crate) fn set_paused(
        &mut self,
        who: &str,
        name: &str,
        paused: bool,
        now: SystemTime,
    ) -> Result<(), CampaignError> {
        self.find(name)?;
        self.update_record(name, |record| {
            // The scheduled times that passed during a pause do not count as missed.
            if record.paused {
                record.handled_until_unix_ns = unix_ns(now);
            }
            record.paused = paused;
        });

        let verb = if paused { "paused" } else { "resumed" };
        self.audit(who, format!("{verb} the campaign {name}"));
        Ok(())
    }

    /// Removes a campaign. A night of it that is under way still runs to its end.
    pub(crate) fn remove(&mut self, who: &str, name: &str) -> Result<(), CampaignError> {
        self.find(name)?;
        self.by_name.remove(name);
        self.effects.writes.push(CampaignWrite::Removed(name.to_owned()));
        self.audit(who, format!("removed the campaign {name}"));
        Ok(())
    }

    fn find(&self, name: &str) -> Result<&LoadedCampaign, CampaignError> {
        self.by_name.get(name).ok_or_else(|| unknown_campaign(name, self.by_name.keys()))
    }

    /// Changes a campaign's record, and has it stored. Does nothing if the campaign was removed.
    fn update_record(&mut self, name: &str, change: impl FnOnce(&mut StoredCampaign)) {
        if let Some(LoadedCampaign { record, .. }) = self.by_name.get_mut(name) {
            change(record);
            self.effects.writes.push(CampaignWrite::Campaign(record.clone()));
        }
    }

    fn audit(&mut self, who: &str, what: String) {
        self.effects.writes.push(CampaignWrite::Audit { who: who.to_owned(), what });
    }

    /// Has a night stored, and keeps it open so that its summary is posted after `post_after`.
    fn save_open_night(&mut self, night: Night, post_after: SystemTime) {
        let key = (night.campaign.clone(), night.number);
        self.open_nights.insert(key, OpenNight { night: night.clone(), post_after });
        self.effects.writes.push(CampaignWrite::Night { night, post_after: Some(post_after) });
    }

    /// Returns the nights that have started and not ended.
    fn nights_under_way(&self) -> impl Iterator<Item = &Night> {
        self.open_nights.values().map(|open| &open.night).filter(|night| night.outcome.is_none())
    }
}

/// Makes the error for a `name` that is not among the `known` campaigns.
pub(crate) fn unknown_campaign<'a>(
    name: &str,
    known: impl Iterator<Item = &'a String>,
) -> CampaignError {
    CampaignError::NotFound(Complaint::unknown("campaign", name, known.map(String::as_str)))
}
