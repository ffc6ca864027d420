//! Posting each night's summary. After a crash it may come twice, with the same campaign and night.

use std::time::{Duration, SystemTime};

use ssdrig_proto::v1::Night;

use super::Campaigns;

/// The wait after each attempt but the last.
const DELAYS: [Duration; 5] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(30),
    Duration::from_secs(300),
    Duration::from_secs(1800),
];
const TIMEOUT: Duration = Duration::from_secs(10);

impl Campaigns {
    /// The nights that have ended, and are due to be posted.
    pub(crate) fn unannounced(&self, now: SystemTime) -> Vec<Night> {
        let due =
            self.unsettled.values().filter(|(night, from)| night.outcome.is_some() && *from <= now);
        due.map(|(night, _)| night.clone()).collect()
    }

    /// `was_delivered` is `None` if there was nowhere to post it.
    pub(crate) fn announced(
        &mut self,
        campaign: String,
        number: u64,
        was_delivered: Option<bool>,
        now: SystemTime,
    ) {
        let Some((mut night, _)) = self.unsettled.remove(&(campaign, number)) else { return };
        let mut retry_at = None;
        if let Some(was_delivered) = was_delivered {
            if !was_delivered {
                retry_at = DELAYS.get(night.webhook_attempts as usize).map(|delay| now + *delay);
            }
            night.webhook_attempts += 1;
            night.webhook_delivered = was_delivered;
        }
        self.keep_night(night, retry_at);
    }
}

pub(crate) fn will_retry(night: &Night) -> bool {
    (night.webhook_attempts as usize) < DELAYS.len()
}

/// An error never has the address in it.
pub(crate) fn post(address: &str, body: String) -> Result<(), String> {
    let agent = ureq::Agent::config_builder()
        .timeout_global(Some(TIMEOUT))
        .max_redirects(0)
        .http_status_as_error(false)
        .build()
        .new_agent();
    match agent.post(address).content_type("application/json").send(body) {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(format!("it answered {}", response.status())),
        Err(ureq::Error::Io(error)) => Err(error.to_string()),
        Err(ureq::Error::Timeout(_)) => Err("it did not answer in time".to_owned()),
        Err(_) => Err("it cannot be reached".to_owned()),
    }
}
