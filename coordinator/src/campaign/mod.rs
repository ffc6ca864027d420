//! Campaigns: plans that run on a schedule. Each time that one comes due is a night, whatever the hour,
//! and every night ends in a verdict and its reasons, even if nothing could run.

mod beginning;
mod calendar;
mod ending;
mod file;
mod webhook;

pub(crate) use beginning::begin_nights;
pub(crate) use calendar::Occasion;
pub(crate) use ending::end_nights;
pub use file::{CampaignFile, PlanEntry};
pub(crate) use webhook::Webhook;

use std::time::SystemTime;

use ssdrig_proto::v1::{CampaignStatus, Night};

use crate::store::layout::Campaign;
use crate::store::{Store, StoreError};

/// A night keeps this many reasons of the drives that ran, and as many of those that were too worn to
/// run. It says how many more there were.
const MAX_REASONS: usize = 50;

const TIMES_LISTED: usize = 3;

impl Campaign {
    pub fn file(&self) -> Result<CampaignFile, StoreError> {
        CampaignFile::read(&self.text)
            .map_err(|why| StoreError::Damaged(format!("the campaign {}: {why}", self.name)))
    }

    pub fn status(&self, store: &Store) -> Result<CampaignStatus, StoreError> {
        let mut status = CampaignStatus {
            name: self.name.clone(),
            paused: self.paused,
            last: store
                .nights(&self.name, u64::MAX, 1)?
                .pop()
                .map(|it| Night { outcomes: Default::default(), ..it }),
            ..Default::default()
        };
        match self.file() {
            Ok(CampaignFile { calendar, .. }) => {
                status.next = calendar
                    .after(SystemTime::now())
                    .take(TIMES_LISTED)
                    .map(|time| calendar.show(time))
                    .collect();
                (status.schedule, status.time_zone) =
                    (calendar.pattern(), calendar.zone_name().to_owned());
            }
            Err(error) => status.problem = Some(error.to_string()),
        }
        Ok(status)
    }
}
