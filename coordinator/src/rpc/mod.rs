//! The gRPC services. They check and convert, and leave every decision to the fleet.

mod agents;
mod campaigns;
mod lab;
mod reading;
mod runs;
mod tokens;
mod traces;

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use ssdrig_import::trace::Library;
use ssdrig_model::text::Complaint;
use tokio::sync::{Semaphore, watch};
use tokio_stream::Stream;
use tonic::{Response, Status};

use crate::access::Caller;
use crate::dashboard::Site;
use crate::fleet::HostError;
use crate::owner::Owner;
use crate::store::{Store, StoreError};
use crate::vitals::Vitals;

/// How many runs may be being read or watched at once.
pub(crate) const MAX_READERS: usize = 1000;

/// All agents together may have this many messages waiting, so that people's requests wait behind no more.
/// An agent that is kept waiting sends more events at a time.
pub(crate) const AGENTS_PLACES: usize = 256;

const MAX_LISTED: u32 = 1000;

type Reply<T> = Result<Response<T>, Status>;
type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Debug, Clone)]
pub(crate) struct Services {
    pub owner: Owner,
    pub store: Store,
    pub library: Library,
    pub revocations: watch::Sender<()>,
    pub readers: Arc<Semaphore>,
    pub agents_places: Arc<Semaphore>,
    /// A secret of this lab's. It signs the dashboard's tickets, and keeps apart the runs that two labs make
    /// from one submitter's key.
    pub salt: Arc<[u8]>,
    /// What tokens for other machines pin.
    pub pin: Option<Arc<str>>,
    pub vitals: Vitals,
    pub dashboard: Option<Site>,
}

impl Services {
    /// Reads the store, off the threads that serve the network.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Status> {
        let store = self.store.clone();
        Ok(blocking(move || read(&store)).await??)
    }

    /// Returns how many runs it deleted.
    pub async fn prune(&self, who: String, older_than: Duration) -> Result<u64, Status> {
        let before = SystemTime::now().checked_sub(older_than).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut all = 0;
        loop {
            let who = who.clone();
            match self
                .owner
                .try_ask(move |core| Ok(core.store.prune_some(&mut core.batch, &who, before)?))
                .await?
            {
                0 => return Ok(all),
                count => all += count,
            }
        }
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}

/// Answers with `stream`, which ends in an error if the caller's token is revoked.
fn stream_to<T: Send + 'static>(
    caller: Caller,
    stream: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Reply<Streamed<T>> {
    let guarded = Box::pin(stream).take_until(Box::pin(caller.revoked()));
    Ok(Response::new(Box::pin(futures_util::stream::unfold(guarded, |mut guarded| async {
        let item = guarded.next().await.or_else(|| guarded.take_result().map(Err))?;
        Some((item, guarded))
    }))))
}

/// The `before` and `limit` of a request for a list, as the store takes them.
fn page(before: Option<u64>, limit: u32) -> (u64, usize) {
    (
        before.unwrap_or(u64::MAX),
        if limit == 0 { MAX_LISTED } else { limit.min(MAX_LISTED) } as usize,
    )
}

fn mistake(complaint: Complaint) -> Status {
    Status::invalid_argument(complaint.to_string())
}

fn not_found(complaint: Complaint) -> Status {
    Status::not_found(complaint.to_string())
}

impl From<HostError> for Status {
    fn from(error: HostError) -> Self {
        match error {
            HostError::NotFound(complaint) => not_found(complaint),
            HostError::Refused(complaint) => mistake(complaint),
        }
    }
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Refused(complaint) => mistake(complaint),
            StoreError::NotFound(complaint) => not_found(complaint),
            StoreError::Full(why) => Self::resource_exhausted(why),
            error => Self::internal(error.to_string()),
        }
    }
}
