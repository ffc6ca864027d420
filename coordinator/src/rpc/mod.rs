//! The gRPC services. They check and convert, and leave every decision to the fleet.

mod agents;
mod lab;
mod runs;

use std::pin::Pin;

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
}

impl Services {
    /// Reads the store, off the threads that serve the network.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Status> {
        let store = self.store.clone();
        let result = tokio::task::spawn_blocking(move || read(&store)).await;
        Ok(result.map_err(|error| Status::internal(error.to_string()))??)
    }
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        Self::internal(error.to_string())
    }
}
