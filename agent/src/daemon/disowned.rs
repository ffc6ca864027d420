//! Uploads the results of a run that the coordinator does not know, in a call of its own outside
//! the agent's usual gRPC stream. A coordinator that was restored from a backup has no record of
//! the runs since that backup, and gets their results in this way.
//!
//! The results are in a spool, which is the file of events of one part (one agent's share of a
//! run). A part is *disowned* once the coordinator has said that it does not know the part.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ssdrig_model::ids::PartId;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{split_into_batches, v1};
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
                tracing::info!(
                    run,
                    "the coordinator has accepted results that it was not expecting"
                );
                // A spool that cannot be deleted is offered again later. That is harmless, because
                // the coordinator stores nothing twice.
                let _ = spool::remove(&path);
                return;
            }
            Err(status) if is_retryable(&status) => tokio::time::sleep(RETRY_INTERVAL).await,
            Err(status) => {
                tracing::warn!(
                    reason = status.message(),
                    kept = %path.display(),
                    "results that the coordinator was not expecting could not be delivered, so \
                     their spool is kept"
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

    // A read error just ends the upload early. The upload then lacks the part's `Ended` event, so
    // the coordinator refuses it.
    let entries = std::iter::from_fn(move || match reader.next_entry() {
        Ok(Some(entry)) => Some(v1::Entry::from(&entry)),
        Ok(None) | Err(_) => None,
    });
    let later_messages = split_into_batches(entries)
        .map(|entries| v1::DeliverPartRequest { entries, ..Default::default() });
    let messages = tokio_stream::iter(std::iter::once(first_message).chain(later_messages));

    let connection_info = connector.connection_info().await?;
    let mut client = Connection::open(&connection_info).await?.agents();
    Ok(client.deliver_part(messages).await?.into_inner().run)
}
