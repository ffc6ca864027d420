//! `AgentService`: an agent's session.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use prost::Message;
use ssdrig_model::session::FromAgent;
use ssdrig_proto::v1::agent_service_server::AgentService;
use ssdrig_proto::v1::{
    GetTraceRequest, GetTraceResponse, OpenSessionRequest, OpenSessionResponse,
};
use tokio::sync::Semaphore;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status, Streaming};

use super::{Reply, Services, Streamed, stream_to};
use crate::access::{Caller, agent_name};
use crate::fleet::SessionId;
use crate::owner::{Core, stopping};

const HELLO_LIMIT: Duration = Duration::from_secs(30);

/// An agent may have this many turns waiting for the fleet, so a flood only slows its own sender. A large
/// message takes several.
const ALLOWANCE: usize = 16;
const BYTES_PER_TURN: usize = 16 << 10;

#[tonic::async_trait]
impl AgentService for Services {
    type OpenSessionStream = Streamed<OpenSessionResponse>;
    type GetTraceStream = Streamed<GetTraceResponse>;

    async fn get_trace(&self, request: Request<GetTraceRequest>) -> Reply<Self::GetTraceStream> {
        let (caller, GetTraceRequest { hash }) = Caller::of(request);
        stream_to(caller, self.send_trace(ssdrig_proto::trace_hash(&hash)?)?)
    }

    async fn open_session(
        &self,
        request: Request<Streaming<OpenSessionRequest>>,
    ) -> Reply<Self::OpenSessionStream> {
        let (caller, mut inbox) = Caller::of(request);
        let first = tokio::time::timeout(HELLO_LIMIT, inbox.message()).await.unwrap_or(Ok(None))?;
        let Some(FromAgent::Hello(hello)) = first.map(FromAgent::try_from).transpose()? else {
            return Err(Status::invalid_argument("a session begins with a hello"));
        };
        let host = hello.host.clone();
        if caller.name() != agent_name(&host) {
            return Err(Status::permission_denied("the token is for another host"));
        }
        // A task of its own, so that a session that begins also ends, even if this call is dropped.
        let services = self.clone();
        let speaker = caller.clone();
        let (begun, beginning) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let owner = &services.owner;
            let (session, messages) = match owner.ask(|core| core.greet(hello)).await.flatten() {
                Ok(greeted) => greeted,
                Err(refusal) => return drop(begun.send(Err(refusal))),
            };
            let _ = begun.send(Ok(messages));
            tracing::info!(host, "an agent connected");
            let ended = speaker.while_trusted(listen(&services, &host, session, inbox)).await;
            tracing::info!(
                host,
                reason = ended.as_ref().err().map(Status::message),
                "an agent left"
            );
            let _ = owner.tell(move |core| core.hang_up(&host, session)).await;
        });
        let messages = beginning.await.map_err(stopping)??;
        stream_to(caller, ReceiverStream::new(messages))
    }
}

async fn listen(
    services: &Services,
    host: &str,
    session: SessionId,
    mut inbox: Streaming<OpenSessionRequest>,
) -> Result<(), Status> {
    let allowance = Arc::new(Semaphore::new(ALLOWANCE));
    while let Some(message) = inbox.message().await? {
        let cost = message.encoded_len().div_ceil(BYTES_PER_TURN).clamp(1, ALLOWANCE);
        let turns =
            Arc::clone(&allowance).acquire_many_owned(cost as u32).await.map_err(stopping)?;
        // What is not acknowledged stays in the agent's spool.
        while !services.store.room()?.takes_results() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if !services.owner.ask(move |core| core.is_connected(session)).await? {
                return Ok(());
            }
        }
        let (host, message) = (host.to_owned(), FromAgent::try_from(message)?);
        if let FromAgent::Backlog(events) = message {
            if let Some(vitals) = services.vitals.lock().get_mut(&host) {
                vitals.backlog = Some(events);
            }
            continue;
        }
        let place = Arc::clone(&services.agents_places).acquire_owned().await.map_err(stopping)?;
        let hear = move |core: &mut Core| {
            core.fleet.hear(&host, session, message, SystemTime::now());
            drop((turns, place));
        };
        services.owner.tell(hear).await?;
    }
    Ok(())
}
