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
use ssdrig_proto::v1::Night;
pub(crate) use webhook::Webhook;
pub use webhook::summary;

use crate::store::layout::Campaign;
use crate::store::{Store, StoreError};

/// A night keeps this many of its reasons, and says how many more it had.
const MAX_REASONS: usize = 50;

impl Campaign {
    pub fn file(&self) -> Result<CampaignFile, StoreError> {
        CampaignFile::read(&self.text)
            .map_err(|why| StoreError::Damaged(format!("the campaign {}: {why}", self.name)))
    }
}

/// Up to `limit` of a campaign's nights with numbers below `before`, newest first.
pub(crate) fn nights(
    store: &Store,
    campaign: &str,
    before: u64,
    limit: usize,
) -> Result<Vec<Night>, StoreError> {
    store.newest(&[campaign.as_bytes(), &[0]].concat(), before, limit)
}

fn add_reasons(night: &mut Night, mut reasons: Vec<String>) {
    let more = reasons.len().saturating_sub(MAX_REASONS);
    reasons.truncate(MAX_REASONS);
    night.reasons.extend(reasons.into_iter().chain((more > 0).then(|| format!("and {more} more"))));
}
