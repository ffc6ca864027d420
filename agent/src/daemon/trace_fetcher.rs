//! Downloads from the coordinator the I/O traces that a part (one agent's share of a run) replays,
//! unless this machine already has them.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::TraceHash;
use ssdrig_model::plan::Plan;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1::GetTraceRequest;
use tokio::runtime::Handle;
use tonic::Status;

use super::connector::{Connector, is_retryable};
use crate::stop::Stop;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Fills the local library of traces. All the parts of an agent share one fetcher.
///
/// Create the fetcher on the tokio runtime. Call [`fetch_missing`](Self::fetch_missing) only from a
/// part's own thread, because it blocks.
#[derive(Debug)]
pub(super) struct TraceFetcher {
    pub library: TraceLibrary,
    connector: Connector,
    runtime: Handle,
    /// Only one part downloads at a time, so a trace is fetched once however many parts need it.
    download_lock: Mutex<()>,
}

impl TraceFetcher {
    pub fn new(library: TraceLibrary, connector: Connector) -> Self {
        Self { library, connector, runtime: Handle::current(), download_lock: Mutex::new(()) }
    }

    /// Blocks until the library has all the traces of `plan`, or a stop is requested. It keeps
    /// trying for as long as the coordinator is unreachable.
    pub fn fetch_missing(&self, plan: &Plan, stop: &Stop) -> Result<(), Halt> {
        for trace in plan.traces() {
            if let Some(hash) = trace.hash {
                self.fetch_if_missing(&trace.name, hash, stop)?;
            }
        }
        Ok(())
    }

    fn fetch_if_missing(&self, name: &str, hash: TraceHash, stop: &Stop) -> Result<(), Halt> {
        // This check is made for its side effect: it moves a damaged copy out of the library, so
        // that the trace is fetched again. Any other problem with the copy shows when the step
        // reads it.
        let _ = self.library.has_intact(hash);

        while !self.library.has(hash) {
            if let Some(halt) = stop.requested() {
                return Err(halt.clone());
            }
            // Blocking on the lock would keep this part from noticing a stop.
            let Ok(lock) = self.download_lock.try_lock() else {
                thread::sleep(RETRY_INTERVAL);
                continue;
            };
            let downloaded = self.runtime.block_on(self.download(hash, stop));
            drop(lock);

            match downloaded {
                Ok(()) => {}
                Err(status) if is_retryable(&status) => thread::sleep(RETRY_INTERVAL),
                Err(status) => {
                    let reason =
                        format!("the trace {name} could not be fetched: {}", status.message());
                    return Err(Halt::new(Outcome::RigFailed, reason));
                }
            }
        }
        Ok(())
    }

    /// Downloads one trace into the library. If a stop is requested, it returns `Ok` without the
    /// trace.
    async fn download(&self, hash: TraceHash, stop: &Stop) -> Result<(), Status> {
        // Another part may have fetched the trace just before this one got the lock.
        if self.library.has(hash) {
            return Ok(());
        }

        let connection_info = self.connector.connection_info().await?;
        let mut client = Connection::open(&connection_info).await?.agents();
        let request = GetTraceRequest { hash: hash.0.into() };
        let mut chunks = client.get_trace(request).await?.into_inner();

        let cannot_save = |error| Status::internal(format!("the agent cannot save it: {error}"));
        let mut writer = self.library.create_writer().map_err(cannot_save)?;
        while let Some(message) = chunks.message().await? {
            if stop.requested().is_some() {
                return Ok(());
            }
            writer.add(&message.chunk).map_err(cannot_save)?;
        }
        if writer.hash() != hash {
            let reason = "the coordinator's copy is damaged; submit the plan again";
            return Err(Status::data_loss(reason));
        }

        tracing::info!(%hash, "fetched a trace");
        writer.finish().map_err(cannot_save)?;
        Ok(())
    }
}
