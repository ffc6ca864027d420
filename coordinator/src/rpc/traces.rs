//! Packed traces, on their way from the CLI to the agents.

use std::fs::File;
use std::io::{self, Read};

use ssdrig_model::ids::TraceHash;
use ssdrig_model::plan::Plan;
use ssdrig_proto::transport::PAGE_BYTES;
use ssdrig_proto::v1::{GetTraceResponse, PutTraceRequest};
use tonic::{Status, Streaming};

use super::{Services, Streamed, blocking};

/// Room for the most requests that a trace may have.
const MAX_PACKED_BYTES: u64 = 64 << 30;

fn cannot_keep(error: io::Error) -> Status {
    Status::internal(format!("the coordinator cannot keep the trace: {error}"))
}

impl Services {
    pub(super) async fn has_intact_trace(&self, hash: TraceHash) -> Result<bool, Status> {
        let library = self.library.clone();
        blocking(move || library.has_intact(hash)).await?.map_err(cannot_keep)
    }

    pub(super) async fn receive_trace(
        &self,
        mut chunks: Streaming<PutTraceRequest>,
    ) -> Result<TraceHash, Status> {
        let mut incoming = self.library.receive().map_err(cannot_keep)?;
        let mut bytes = 0;
        while let Some(PutTraceRequest { chunk }) = chunks.message().await? {
            self.store
                .room()?
                .shortage()
                .map_or(Ok(()), |shortage| Err(Status::resource_exhausted(shortage)))?;
            bytes += chunk.len() as u64;
            if bytes > MAX_PACKED_BYTES {
                return Err(Status::invalid_argument(format!(
                    "a packed trace is at most {} GiB",
                    MAX_PACKED_BYTES >> 30
                )));
            }
            incoming = blocking(move || incoming.add(&chunk).map(|()| incoming))
                .await?
                .map_err(cannot_keep)?;
        }
        blocking(|| incoming.finish()).await?.map_err(cannot_keep)
    }

    pub(super) fn send_trace(&self, hash: TraceHash) -> Result<Streamed<GetTraceResponse>, Status> {
        let file = File::open(self.library.path(hash)).map_err(|error| {
            Status::not_found(format!(
                "the coordinator has lost it ({error}); submit the plan again"
            ))
        })?;
        // A thread for each chunk and not for each stream, because a whole lab may want one trace at once.
        let read = |file: File| async move {
            let mut chunk = Vec::new();
            let read = blocking(move || {
                (&file)
                    .take(PAGE_BYTES as u64)
                    .read_to_end(&mut chunk)
                    .map(|length| (length > 0).then_some((GetTraceResponse { chunk }, file)))
            });
            read.await?.map_err(|error| Status::internal(error.to_string()))
        };
        Ok(Box::pin(futures_util::stream::try_unfold(file, read)))
    }

    /// A path in a plan means nothing here, so each trace must have been put first.
    pub(super) fn check_traces(&self, plan: &Plan) -> Result<(), Status> {
        let missing = plan
            .traces()
            .into_iter()
            .find(|it| !it.is_synthetic() && !it.hash.is_some_and(|hash| self.library.has(hash)));
        missing.map_or(Ok(()), |trace| {
            Err(Status::invalid_argument(format!(
                "the trace {} must be sent with PutTrace, and its hash given with the plan",
                trace.name
            )))
        })
    }
}
