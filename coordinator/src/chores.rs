//! What the coordinator does by the clock.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use tonic::Status;

use crate::campaign::{self, Webhook};
use crate::rpc::Services;

const TICK: Duration = Duration::from_millis(500);
const METRICS_INTERVAL: Duration = Duration::from_secs(2);
const RETENTION_INTERVAL: Duration = Duration::from_secs(3600);

pub(crate) async fn run(
    services: &Services,
    webhook: &Webhook,
    keep_runs: Option<Duration>,
) -> Infallible {
    let began = SystemTime::now();
    // The fleet looks at its deadlines, and at the disk, whenever it is asked anything.
    let wake = || services.owner.ask(|_| ());
    let observe = || {
        services.owner.try_ask(|core| {
            Ok(core.store.room().map(|room| core.metrics.observe(&core.fleet, room))?)
        })
    };
    let prune = || async move {
        let Some(age) = keep_runs else { return Ok(()) };
        services.prune("keep_runs".to_owned(), age).await.map(drop)
    };
    let (never, ..) = tokio::join!(
        repeat("the fleet", TICK, wake),
        repeat("the metrics", METRICS_INTERVAL, observe),
        repeat("the drives' histories", TICK, || roll_up(services)),
        repeat("campaigns", TICK, || campaign::begin_nights(services, began)),
        repeat("nights", TICK, || campaign::end_nights(services, began)),
        repeat("the webhook", TICK, || webhook.deliver(services)),
        repeat("retention", RETENTION_INTERVAL, prune),
    );
    never
}

/// Adds the runs that have ended to their drives' histories. A large run takes long to read, so the fleet's
/// thread does not.
async fn roll_up(services: &Services) -> Result<(), Status> {
    while let Some(rollup) = services.read(|store| store.next_rollup()).await? {
        services.owner.ask(|core| core.batch.roll_up(rollup)).await?;
    }
    Ok(())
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
