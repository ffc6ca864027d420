//! Posting the summary of each night (one scheduled execution of a campaign) to the lab's webhook,
//! with retries.
//!
//! After a crash, the webhook may get a summary twice, with the same campaign and night number.

use std::time::{Duration, SystemTime};

use ssdrig_proto::v1::Night;

use super::{CampaignWrite, Campaigns, OpenNight};

/// How long to wait after the first failed attempt, the second, and so on. If the attempt after the
/// last of these delays fails too, the summary is never posted.
const RETRY_DELAYS: [Duration; 5] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(30),
    Duration::from_secs(300),
    Duration::from_secs(1800),
];

const POST_TIMEOUT: Duration = Duration::from_secs(10);

impl Campaigns {
    /// Returns the nights that have ended, and whose summaries are due to be posted. A night stays
    /// in `open_nights` until its summary has been posted, or given up on.
    pub(crate) fn nights_to_post(&self, now: SystemTime) -> Vec<Night> {
        let is_due = |open: &&OpenNight| open.night.outcome.is_some() && open.post_after <= now;
        self.open_nights.values().filter(is_due).map(|open| open.night.clone()).collect()
    }

    /// Records an attempt to post a night's summary, and either schedules a retry or marks the
    /// night as needing nothing more. `was_delivered` is `None` if the lab has no webhook.
    pub(crate) fn record_post(
        &mut self,
        campaign: String,
        number: u64,
        was_delivered: Option<bool>,
        now: SystemTime,
    ) {
        let Some(OpenNight { mut night, .. }) = self.open_nights.remove(&(campaign, number)) else {
            return;
        };

        if let Some(was_delivered) = was_delivered {
            let retry_delay = RETRY_DELAYS.get(night.webhook_attempts as usize);
            night.webhook_attempts += 1;
            night.webhook_delivered = was_delivered;
            if !was_delivered && let Some(delay) = retry_delay {
                self.save_open_night(night, now + *delay);
                return;
            }
        }
        // With no time for a further post, the night is closed.
        self.effects.writes.push(CampaignWrite::Night { night, post_after: None });
    }
}

/// Returns whether there will be another attempt if the one that is now being made fails.
pub(crate) fn will_retry(night: &Night) -> bool {
    (night.webhook_attempts as usize) < RETRY_DELAYS.len()
}

/// Posts a JSON `body` to `address`. An error never includes the address, which may hold a secret.
pub(crate) fn post(address: &str, body: String) -> Result<(), String> {
    let client = ureq::Agent::config_builder()
        .timeout_global(Some(POST_TIMEOUT))
        .max_redirects(0)
        .http_status_as_error(false)
        .build()
        .new_agent();

    match client.post(address).content_type("application/json").send(body) {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(format!("the server answered {}", response.status())),
        Err(ureq::Error::Io(error)) => Err(error.to_string()),
        Err(ureq::Error::Timeout(_)) => {
            Err(format!("the server did not answer within {} s", POST_TIMEOUT.as_secs()))
        }
        Err(_) => Err("the server cannot be reached".to_owned()),
    }
}
