//! The gRPC services. They check and convert, and leave every decision to the fleet.

mod agents;
mod lab;
mod runs;
mod traces;

use std::pin::Pin;

use ssdrig_import::trace::Library;
use tokio_stream::Stream;
use tonic::Status;

use crate::owner::Owner;
use crate::store::{Store, StoreError};

type Reply<T> = Result<tonic::Response<T>, Status>;
type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Debug, Clone)]
pub(crate) struct Services {
    pub owner: Owner,
    pub store: Store,
    pub library: Library,
}

impl Services {
    /// Reads the store, off the threads that serve the network.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Status> {
        let store = self.store.clone();
        Ok(blocking(move || read(&store)).await??)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        Self::internal(error.to_string())
    }
}
