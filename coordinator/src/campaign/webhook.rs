//! Posting each night's summary. After a crash it may come twice, with the same campaign and night.

use std::fmt;
use std::time::{Duration, SystemTime};

use ssdrig_proto::v1::Night;
use ssdrig_proto::{time, unix_ns};
use ssdrig_report::campaign::summary;
use tonic::Status;

use crate::rpc::{Services, blocking};
use crate::store::layout::{Record, Unsettled};

/// The wait after each attempt but the last.
const DELAYS: [Duration; 5] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(30),
    Duration::from_secs(300),
    Duration::from_secs(1800),
];
const TIMEOUT: Duration = Duration::from_secs(10);

/// Its address, if the lab has one.
pub(crate) struct Webhook(pub Option<String>);

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Webhook")
    }
}

impl Webhook {
    /// Tries each night that has ended and is due for it.
    pub async fn deliver(&self, services: &Services) -> Result<(), Status> {
        for unsettled in services.read(|store| store.all::<Unsettled>()).await? {
            let night = services.store.find::<Night>(unsettled.key())?;
            let Some(mut night) = night.filter(|it| {
                it.outcome.is_some() && time(unsettled.retry_unix_ns) <= SystemTime::now()
            }) else {
                continue;
            };
            let mut delay = None;
            if let Some(address) = self.0.clone() {
                let body = summary(&night.clone().try_into()?).to_string();
                let result = blocking(move || post(&address, body)).await?;
                if let Err(why) = &result {
                    delay = DELAYS.get(night.webhook_attempts as usize).copied();
                    tracing::warn!(
                        campaign = night.campaign,
                        night = night.number,
                        why,
                        will_retry = delay.is_some(),
                        "the webhook did not take a summary"
                    );
                }
                (night.webhook_attempts, night.webhook_delivered) =
                    (night.webhook_attempts + 1, result.is_ok());
            }
            let note = move |core: &mut crate::owner::Core| {
                core.batch.put(&night);
                match delay {
                    Some(delay) => core.batch.put(&Unsettled {
                        retry_unix_ns: unix_ns(SystemTime::now() + delay),
                        ..unsettled
                    }),
                    None => core.batch.remove(&unsettled),
                }
            };
            services.owner.ask(note).await?;
        }
        Ok(())
    }
}

/// An error never has the address in it.
fn post(address: &str, body: String) -> Result<(), String> {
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
