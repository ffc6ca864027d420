//! `AgentService`.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use futures_util::StreamExt;
use prost::Message;
use ssdrig_model::ids::PartId;
use ssdrig_model::session::FromAgent;
use ssdrig_proto::transport::PAGE_BYTES;
use ssdrig_proto::v1::agent_service_server::AgentService;
use ssdrig_proto::v1::{
    DeliverPartRequest, DeliverPartResponse, GetTraceRequest, GetTraceResponse, OpenSessionRequest,
    OpenSessionResponse,
};
use ssdrig_proto::{Malformed, time, trace_hash};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status, Streaming};

use super::{Reply, Services, Streamed, add_entries, answer, open, stream_to};
use crate::Error;
use crate::owner::Downstream;
use crate::service::{AgentSession, Caller, blocking};

const HELLO_LIMIT: Duration = Duration::from_secs(30);

#[tonic::async_trait]
impl AgentService for Services {
    type OpenSessionStream = Streamed<OpenSessionResponse>;
    type GetTraceStream = Streamed<GetTraceResponse>;

    async fn get_trace(&self, request: Request<GetTraceRequest>) -> Reply<Self::GetTraceStream> {
        let (agent, GetTraceRequest { hash }) = open(request, Caller::agent)?;
        // A thread for each chunk and not for each stream, because a whole lab may want one trace at once.
        let read = |file: File| async move {
            let read_chunk = move || {
                let mut chunk = Vec::new();
                let length = (&file).take(PAGE_BYTES as u64).read_to_end(&mut chunk)?;
                Ok((length > 0).then_some((GetTraceResponse { chunk }, file)))
            };
            Ok(blocking(read_chunk).await?)
        };
        stream_to(
            &agent,
            futures_util::stream::try_unfold(agent.open_trace(trace_hash(&hash)?)?, read),
        )
    }

    async fn open_session(
        &self,
        request: Request<Streaming<OpenSessionRequest>>,
    ) -> Reply<Self::OpenSessionStream> {
        let (agent, mut inbox) = open(request, Caller::agent)?;
        let first = tokio::time::timeout(HELLO_LIMIT, inbox.message()).await.unwrap_or(Ok(None))?;
        let sent_unix_ns = first.as_ref().and_then(|first| first.sent_unix_ns);
        let Some(FromAgent::Hello(hello)) = first.map(FromAgent::try_from).transpose()? else {
            return Err(Status::invalid_argument("a session begins with a hello"));
        };
        // A task of its own, so that a session that begins also ends, even if this call is dropped.
        let (speaker, (begun, beginning)) = (agent.clone(), tokio::sync::oneshot::channel());
        tokio::spawn(async move {
            let (session, messages) = match speaker.open_session(hello).await {
                Ok(opened) => opened,
                Err(refusal) => return drop(begun.send(Err(refusal))),
            };
            if let Some(sent) = sent_unix_ns {
                session.note_clock(time(sent));
            }
            let _ = begun.send(Ok(messages));
            tracing::info!(host = session.host(), "an agent connected");
            let ended = speaker.while_trusted(listen(&session, inbox)).await;
            let reason = ended.as_ref().err().map(Status::message);
            tracing::info!(host = session.host(), reason, "an agent left");
            session.close().await;
        });
        let messages = beginning.await.map_err(|_| Error::Stopping)??;
        let convert = |message| match message {
            Downstream::Message(message) => Ok((&message).into()),
            Downstream::Fence => Err(Status::aborted("a newer session has replaced this one")),
        };
        stream_to(&agent, ReceiverStream::new(messages).map(convert))
    }

    async fn deliver_part(
        &self,
        request: Request<Streaming<DeliverPartRequest>>,
    ) -> Reply<DeliverPartResponse> {
        let (agent, mut messages) = open(request, Caller::agent)?;
        let deliverer = agent.clone();
        let receive = async move {
            let first = messages.message().await?.unwrap_or_default();
            let header = first.header.ok_or(Malformed("header"))?.try_into()?;
            let part = PartId::try_from(first.part.ok_or(Malformed("part"))?)?;
            let import = blocking(move || deliverer.begin_delivery(header, part)).await?;
            let (mut import, mut entries) = (import, first.entries);
            loop {
                if entries.iter().any(|entry| entry.part != part.index) {
                    return Err(Status::invalid_argument("an event is of another part"));
                }
                import = add_entries(import, entries).await?;
                match messages.message().await? {
                    Some(message) => entries = message.entries,
                    None => return Ok((import, part)),
                }
            }
        };
        let (import, part) = agent.while_trusted(receive).await?;
        answer(move || Ok(DeliverPartResponse { run: agent.finish_delivery(import, part)?.0 }))
            .await
    }
}

async fn listen(
    session: &AgentSession,
    mut inbox: Streaming<OpenSessionRequest>,
) -> Result<(), Status> {
    while let Some(message) = inbox.message().await? {
        if let Some(sent) = message.sent_unix_ns {
            session.note_clock(time(sent));
        }
        let bytes = message.encoded_len();
        session.hear(message.try_into()?, bytes).await?;
    }
    Ok(())
}
