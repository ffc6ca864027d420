//! Sending a run to a reader, and following it. Each pulls from the store at its own pace, so a slow
//! one holds nobody up.

use std::time::Duration;

use prost::Message;
use ssdrig_model::ids::RunId;
use ssdrig_proto::transport::PAGE_BYTES;
use ssdrig_proto::v1::{self, ReadRunRequest, ReadRunResponse, RunHeader};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{MAX_READERS, Services};
use crate::owner::Changes;
use crate::store::{Cursor, Store, StoreError};

/// A run that keeps changing is read this often.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

impl Services {
    pub(super) async fn read_stream(
        &self,
        request: ReadRunRequest,
    ) -> Result<ReceiverStream<Result<ReadRunResponse, Status>>, Status> {
        let crowded = |_| {
            Status::resource_exhausted(format!(
                "{MAX_READERS} runs are being read or watched already; try again later"
            ))
        };
        let place = self.readers.clone().try_acquire_owned().map_err(crowded)?;
        let id = RunId(request.run);
        let header = self.header(id).await?;
        let changes = self.owner.ask(move |core| core.watch(id)).await?;
        let (services, (sender, messages)) = (self.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            if let Err(status) = services.stream(request, header, changes, &sender).await {
                let _ = sender.send(Err(status)).await;
            }
            drop(place);
        });
        Ok(ReceiverStream::new(messages))
    }

    pub(super) async fn header(&self, id: RunId) -> Result<RunHeader, Status> {
        let header = self.read(move |store| store.header(id)).await?;
        header.ok_or_else(|| Status::from(StoreError::no_run(id)))
    }

    async fn stream(
        &self,
        request: ReadRunRequest,
        header: RunHeader,
        mut changes: Option<Changes>,
        sender: &mpsc::Sender<Result<ReadRunResponse, Status>>,
    ) -> Result<(), Status> {
        let id = RunId(request.run);
        let mut cursor =
            self.read(move |store| store.cursor(id, request.samples, request.follow)).await?;
        let mut header = Some(header);
        loop {
            let waiting = changes.as_mut().and_then(|changes| changes.borrow_and_update().clone());
            let (entries, is_all);
            (entries, cursor, is_all) = self.read(move |store| read_on(store, id, cursor)).await?;
            let message = ReadRunResponse { header: header.take(), entries, waiting };
            if sender.send(Ok(message)).await.is_err() {
                return Ok(());
            }
            match &mut changes {
                _ if !is_all => {}
                Some(open) if request.follow => {
                    let changed = async {
                        tokio::time::sleep(FOLLOW_INTERVAL).await;
                        open.changed().await
                    };
                    tokio::select! {
                        // The run has ended when this closes, and one more read gets the last of it.
                        changed = changed => changes = changes.filter(|_| changed.is_ok()),
                        () = sender.closed() => return Ok(()),
                    }
                }
                _ => return Ok(()),
            }
        }
    }
}

/// A message's worth of entries from `cursor` on, the cursor after them, and whether that was all.
fn read_on(
    store: &Store,
    id: RunId,
    mut cursor: Cursor,
) -> Result<(Vec<v1::Entry>, Cursor, bool), StoreError> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES {
        let Some(page) = store.next_page(id, &mut cursor)? else {
            return Ok((entries, cursor, true));
        };
        bytes += page.iter().map(Message::encoded_len).sum::<usize>();
        entries.extend(page);
    }
    Ok((entries, cursor, false))
}
