//! Offering a disowned part to the coordinator. One that was restored from a backup has never heard of
//! the runs since, and takes their results this way.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ssdrig_model::ids::PartId;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{pages, v1};
use tonic::Status;

use super::courier::is_transient;
use super::dialler::Dialler;
use crate::spool::{self, Reader};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Deletes the spool at `path` once the coordinator has it, and otherwise leaves it there.
pub(super) async fn deliver(dialler: Dialler, part: PartId, path: PathBuf) {
    loop {
        match offer(&dialler, part, &path).await {
            Ok(run) => {
                tracing::info!(run, "the coordinator has taken a part that it did not know");
                // If it stays, it is offered again, and that stores nothing more.
                let _ = spool::remove(&path);
                return;
            }
            Err(status) if is_transient(&status) => tokio::time::sleep(RETRY_INTERVAL).await,
            Err(status) => {
                tracing::warn!(reason = status.message(), kept = %path.display(), "a part was not taken");
                return;
            }
        }
    }
}

async fn offer(dialler: &Dialler, part: PartId, path: &Path) -> Result<u64, Status> {
    let (mut reader, header) =
        Reader::open(path).map_err(|it| Status::data_loss(it.to_string()))?;
    let first = v1::DeliverPartRequest {
        header: Some((&header).into()),
        part: Some((&part).into()),
        entries: Vec::new(),
    };
    // If the spool cannot be read to its end, the part has no ending, and is refused.
    let entries = std::iter::from_fn(move || Some((&reader.next_entry().ok()??).into()));
    let rest =
        pages(entries).map(|entries| v1::DeliverPartRequest { entries, ..Default::default() });
    let messages = tokio_stream::iter([first].into_iter().chain(rest));
    let mut client = Connection::open(&dialler.contact().await?).await?.agents();
    Ok(client.deliver_part(messages).await?.into_inner().run)
}
