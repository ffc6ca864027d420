//! Implements `AgentService`, which only agents call. An agent uses it to hold a session open, and
//! to fetch I/O traces. A coordinator that was restored from a backup has forgotten the runs that
//! came after that backup, so agents also use this service to deliver the results of those runs.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use futures_util::StreamExt;
use prost::Message;
use ssdrig_model::ids::PartId;
use ssdrig_model::session::{FromAgent, Hello};
use ssdrig_proto::transport::BATCH_BYTES;
use ssdrig_proto::v1::agent_service_server::AgentService;
use ssdrig_proto::v1::{
    DeliverPartRequest, DeliverPartResponse, GetTraceRequest, GetTraceResponse, OpenSessionRequest,
    OpenSessionResponse, open_session_request, open_session_response,
};
use ssdrig_proto::{Malformed, parse_trace_hash, time_from_unix_ns};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status, Streaming};

use super::call::{
    ResponseStream, RpcResult, Services, add_to_import, authorize, respond, respond_with_stream,
};
use crate::error::Error;
use crate::owner::SessionOutput;
use crate::service::{AgentCaller, AgentSession, Caller, run_blocking};
use crate::store::RunImport;

/// How long an agent that has opened a session may take to send its hello (the session's first
/// message).
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

#[tonic::async_trait]
impl AgentService for Services {
    type OpenSessionStream = ResponseStream<OpenSessionResponse>;
    type GetTraceStream = ResponseStream<GetTraceResponse>;

    async fn get_trace(
        &self,
        request: Request<GetTraceRequest>,
    ) -> RpcResult<Self::GetTraceStream> {
        let (agent, GetTraceRequest { hash }) = authorize(request, Caller::agent)?;
        let file = agent.open_trace(parse_trace_hash(&hash)?)?;
        respond_with_stream(&agent, futures_util::stream::try_unfold(file, read_trace_chunk))
    }

    async fn open_session(
        &self,
        request: Request<Streaming<OpenSessionRequest>>,
    ) -> RpcResult<Self::OpenSessionStream> {
        let (agent, mut from_agent) = authorize(request, Caller::agent)?;
        let hello = receive_hello(&mut from_agent).await?;

        // The session has a task of its own, so that the session is still closed properly if tonic
        // drops this call's future.
        let (report_opening, opening) = oneshot::channel();
        tokio::spawn(run_session(agent.clone(), hello, from_agent, report_opening));
        let to_agent = opening.await.map_err(|_| Error::Stopping)??;

        let responses = ReceiverStream::new(to_agent).map(|downstream| match downstream {
            SessionOutput::Message(message) => Ok((&message).into()),
            SessionOutput::DriveCall(call) => Ok(OpenSessionResponse {
                message: Some(open_session_response::Message::DriveCall(*call)),
            }),
            SessionOutput::Fence => Err(Status::aborted("a newer session has replaced this one")),
        });
        respond_with_stream(&agent, responses)
    }

    async fn deliver_part(
        &self,
        request: Request<Streaming<DeliverPartRequest>>,
    ) -> RpcResult<DeliverPartResponse> {
        let (agent, messages) = authorize(request, Caller::agent)?;
        let (import, part) = agent.unless_revoked(receive_part(agent.clone(), messages)).await?;
        respond(move || {
            let id = agent.finish_delivery(import, part)?;
            Ok(DeliverPartResponse { run: id.0 })
        })
        .await
    }
}

/// Reads the next chunk of a packed trace (an I/O trace in ssdrig's binary format), and hands
/// `file` back. Returns `None` at the file's end.
///
/// A chunk fills one gRPC message, of up to [`BATCH_BYTES`]. Each read borrows a thread from
/// tokio's blocking pool, and gives it back. A download does not keep a thread throughout, because
/// a whole lab may fetch a trace at once, and could then use up the pool.
async fn read_trace_chunk(file: File) -> Result<Option<(GetTraceResponse, File)>, Status> {
    let read = move || {
        let mut chunk = Vec::new();
        (&file).take(BATCH_BYTES as u64).read_to_end(&mut chunk)?;
        if chunk.is_empty() {
            return Ok(None);
        }
        Ok(Some((GetTraceResponse { chunk }, file)))
    };
    Ok(run_blocking(read).await?)
}

/// The first message of a session.
struct ReceivedHello {
    hello: Hello,
    /// The time at which the agent sent the message, by its own clock.
    sent_unix_ns: Option<u64>,
}

async fn receive_hello(
    from_agent: &mut Streaming<OpenSessionRequest>,
) -> Result<ReceivedHello, Status> {
    let no_hello = || Status::invalid_argument("a session must begin with a hello");
    let Ok(received) = tokio::time::timeout(HELLO_TIMEOUT, from_agent.message()).await else {
        return Err(no_hello());
    };
    let Some(message) = received? else { return Err(no_hello()) };

    let sent_unix_ns = message.sent_unix_ns;
    match FromAgent::try_from(message)? {
        FromAgent::Hello(hello) => Ok(ReceivedHello { hello, sent_unix_ns }),
        _ => Err(no_hello()),
    }
}

/// Opens a session, passes on the agent's messages until it leaves or its token is revoked, and
/// closes the session. As soon as the session is accepted or refused, `report_opening` is sent
/// either the channel of messages for the agent, or the reason for the refusal.
async fn run_session(
    agent: AgentCaller,
    first: ReceivedHello,
    from_agent: Streaming<OpenSessionRequest>,
    report_opening: oneshot::Sender<Result<mpsc::Receiver<SessionOutput>, Error>>,
) {
    let (session, to_agent) = match agent.open_session(first.hello).await {
        Ok(accepted) => accepted,
        Err(refusal) => {
            let _ = report_opening.send(Err(refusal));
            return;
        }
    };
    if let Some(sent_unix_ns) = first.sent_unix_ns {
        session.record_clock_skew(time_from_unix_ns(sent_unix_ns));
    }
    let _ = report_opening.send(Ok(to_agent));
    tracing::info!(host = session.host(), "an agent connected");

    let result = agent.unless_revoked(forward_messages(&session, from_agent)).await;
    let reason = result.as_ref().err().map(Status::message);
    tracing::info!(host = session.host(), reason, "an agent left");
    session.close().await;
}

async fn forward_messages(
    session: &AgentSession,
    mut from_agent: Streaming<OpenSessionRequest>,
) -> Result<(), Status> {
    while let Some(message) = from_agent.message().await? {
        if let Some(sent_unix_ns) = message.sent_unix_ns {
            session.record_clock_skew(time_from_unix_ns(sent_unix_ns));
        }
        if let Some(open_session_request::Message::DriveReply(reply)) = message.message {
            session.forward_reply(reply);
            continue;
        }
        let encoded_bytes = message.encoded_len();
        session.forward(message.try_into()?, encoded_bytes).await?;
    }
    Ok(())
}

/// Collects the events that an agent delivers for its part (its own share) of a forgotten run. The
/// first message identifies the run and the part.
async fn receive_part(
    agent: AgentCaller,
    mut messages: Streaming<DeliverPartRequest>,
) -> Result<(RunImport, PartId), Status> {
    let first = messages.message().await?.unwrap_or_default();
    let header = first.header.ok_or(Malformed("header"))?.try_into()?;
    let part = PartId::try_from(first.part.ok_or(Malformed("part"))?)?;
    let mut import = run_blocking(move || agent.begin_delivery(header, part)).await?;

    let mut entries = first.entries;
    loop {
        if entries.iter().any(|entry| entry.part != part.index) {
            return Err(Status::invalid_argument(format!(
                "the delivery has an entry whose `part` field is not {}",
                part.index
            )));
        }
        import = add_to_import(import, entries).await?;
        match messages.message().await? {
            Some(message) => entries = message.entries,
            None => return Ok((import, part)),
        }
    }
}
