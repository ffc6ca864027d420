//! What the coordinator does by the clock.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use tonic::Status;

use crate::campaign::{self, Webhook};
use crate::rpc::Services;

const TICK: Duration = Duration::from_millis(500);
const RETENTION_INTERVAL: Duration = Duration::from_secs(3600);

pub(crate) async fn run(
    services: &Services,
    webhook: &Webhook,
    keep_runs: Option<Duration>,
) -> Infallible {
    let began = SystemTime::now();
    // The fleet looks at its deadlines, and at the disk, whenever it is asked anything.
    let observe = || services.owner.ask(|core| core.observe());
    let prune = || async move {
        let Some(age) = keep_runs else { return Ok(()) };
        services.prune("keep_runs".to_owned(), age).await.map(drop)
    };
    let (never, ..) = tokio::join!(
        repeat("the fleet", TICK, observe),
        repeat("campaigns", TICK, || campaign::begin_nights(services, began)),
        repeat("nights", TICK, || campaign::end_nights(services, began)),
        repeat("the webhook", TICK, || webhook.deliver(services)),
        repeat("retention", RETENTION_INTERVAL, prune),
    );
    never
}

async fn repeat<F: Future<Output = Result<(), Status>>>(
    what: &str,
    interval: Duration,
    chore: impl Fn() -> F,
) -> Infallible {
    let mut last_error = None;
    loop {
        let error = chore().await.err().map(|status| status.message().to_owned());
        if error.is_some() && error != last_error {
            tracing::error!(error, "{what} cannot be seen to");
        }
        last_error = error;
        tokio::time::sleep(interval).await;
    }
}
