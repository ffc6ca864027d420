//! Offers the spool of a disowned part to the coordinator, outside the session. A coordinator that
//! was restored from a backup has never heard of the runs since then, and gets their results in
//! this way.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ssdrig_model::ids::PartId;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{split_into_pages, v1};
use tonic::Status;

use super::connector::{Connector, is_retryable};
use crate::spool::{self, SpoolReader};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Offers the spool at `path` until the coordinator either accepts or refuses it. The spool is
/// deleted only if it is accepted.
pub(super) async fn deliver(connector: Connector, part: PartId, path: PathBuf) {
    loop {
        match upload(&connector, part, &path).await {
            Ok(run) => {
                tracing::info!(run, "the coordinator has taken a part that it did not know");
                // A spool that cannot be deleted is offered again later, which stores nothing more.
                let _ = spool::remove(&path);
                return;
            }
            Err(status) if is_retryable(&status) => tokio::time::sleep(RETRY_INTERVAL).await,
            Err(status) => {
                tracing::warn!(
                    reason = status.message(),
                    kept = %path.display(),
                    "a disowned part could not be delivered, so its spool is kept"
                );
                return;
            }
        }
    }
}

/// Sends the whole spool in one call, and returns the number under which its run is stored.
async fn upload(connector: &Connector, part: PartId, path: &Path) -> Result<u64, Status> {
    let (mut reader, header) =
        SpoolReader::open(path).map_err(|error| Status::data_loss(error.to_string()))?;
    let first_message = v1::DeliverPartRequest {
        header: Some((&header).into()),
        part: Some((&part).into()),
        entries: Vec::new(),
    };

    // An error just ends the events early. The part then has no ending, so the coordinator refuses
    // it.
    let entries = std::iter::from_fn(move || match reader.next_entry() {
        Ok(Some(entry)) => Some(v1::Entry::from(&entry)),
        Ok(None) | Err(_) => None,
    });
    let later_messages = split_into_pages(entries)
        .map(|entries| v1::DeliverPartRequest { entries, ..Default::default() });
    let messages = tokio_stream::iter(std::iter::once(first_message).chain(later_messages));

    let connection_info = connector.connection_info().await?;
    let mut client = Connection::open(&connection_info).await?.agents();
    Ok(client.deliver_part(messages).await?.into_inner().run)
}
