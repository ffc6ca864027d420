//! Fetching the traces that a part needs and this home lacks.

use std::sync::Mutex;
use std::time::Duration;

use ssdrig_import::trace::Library;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::TraceHash;
use ssdrig_model::plan::Plan;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1::GetTraceRequest;
use tokio::runtime::Handle;
use tonic::{Code, Status};

use super::dialler::Dialler;
use crate::stop::Stop;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Courier {
    pub library: Library,
    dialler: Dialler,
    runtime: Handle,
    /// Parts take turns, so that a trace comes once however many of them need it.
    turn: Mutex<()>,
}

impl Courier {
    pub fn new(library: Library, dialler: Dialler) -> Self {
        Self { library, dialler, runtime: Handle::current(), turn: Mutex::new(()) }
    }

    /// Blocks until the plan's traces are all here, and waits for a coordinator that is away.
    pub fn fetch(&self, plan: &Plan, stop: &Stop) -> Result<(), Halt> {
        for (name, hash) in plan.traces().into_iter().filter_map(|it| Some((&it.name, it.hash?))) {
            // A damaged copy goes, and is fetched again. Any other trouble shows when it is read.
            let _ = self.library.has_intact(hash);
            while !self.library.has(hash) {
                stop.requested().map_or(Ok(()), |halt| Err(halt.clone()))?;
                let fetched = self
                    .turn
                    .try_lock()
                    .ok()
                    .map(|_turn| self.runtime.block_on(self.fetch_one(hash, stop)));
                match fetched {
                    Some(Ok(())) => {}
                    Some(Err(status)) if !is_transient(&status) => {
                        return Err(Halt::new(
                            Outcome::RigFailed,
                            format!("the trace {name} could not be fetched: {}", status.message()),
                        ));
                    }
                    _ => std::thread::sleep(RETRY_INTERVAL),
                }
            }
        }
        Ok(())
    }

    async fn fetch_one(&self, hash: TraceHash, stop: &Stop) -> Result<(), Status> {
        if self.library.has(hash) {
            return Ok(());
        }
        let mut client = Connection::open(&self.dialler.contact().await?).await?.agents();
        let mut chunks =
            client.get_trace(GetTraceRequest { hash: hash.0.into() }).await?.into_inner();
        let cannot_keep = |error| Status::internal(format!("it cannot be kept here: {error}"));
        let mut incoming = self.library.receive().map_err(cannot_keep)?;
        while let Some(message) = chunks.message().await? {
            if stop.requested().is_some() {
                return Ok(());
            }
            incoming.add(&message.chunk).map_err(cannot_keep)?;
        }
        if incoming.hash() != hash {
            return Err(Status::data_loss(
                "the coordinator's copy is damaged; submit the plan again",
            ));
        }
        tracing::info!(%hash, "fetched a trace");
        incoming.finish().map(drop).map_err(cannot_keep)
    }
}

/// Only a status that the transport made has a source.
pub(super) fn is_transient(status: &Status) -> bool {
    status.code() == Code::Unavailable || std::error::Error::source(status).is_some()
}
