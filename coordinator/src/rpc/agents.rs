//! `AgentService`: an agent's session.

use std::time::{Duration, SystemTime};

use ssdrig_model::session::FromAgent;
use ssdrig_proto::v1::agent_service_server::AgentService;
use ssdrig_proto::v1::{
    GetTraceRequest, GetTraceResponse, OpenSessionRequest, OpenSessionResponse,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Reply, Services, Streamed};
use crate::access::Role;
use crate::fleet::SessionId;
use crate::owner::{Owner, stopping};

const HELLO_LIMIT: Duration = Duration::from_secs(30);

#[tonic::async_trait]
impl AgentService for Services {
    type OpenSessionStream = Streamed<OpenSessionResponse>;
    type GetTraceStream = Streamed<GetTraceResponse>;

    async fn get_trace(&self, request: Request<GetTraceRequest>) -> Reply<Self::GetTraceStream> {
        self.send_trace(ssdrig_proto::trace_hash(&request.into_inner().hash)?).map(Response::new)
    }

    async fn open_session(
        &self,
        request: Request<Streaming<OpenSessionRequest>>,
    ) -> Reply<Self::OpenSessionStream> {
        let (_, extensions, mut inbox) = request.into_parts();
        let first = tokio::time::timeout(HELLO_LIMIT, inbox.message()).await.unwrap_or(Ok(None))?;
        let Some(FromAgent::Hello(hello)) = first.map(FromAgent::try_from).transpose()? else {
            return Err(Status::invalid_argument("a session begins with a hello"));
        };
        let host = hello.host.clone();
        if extensions.get() != Some(&Role::Agent(host.clone())) {
            return Err(Status::permission_denied("the token is for another host"));
        }
        // A task of its own, so that a session that begins also ends, even if this call is dropped.
        let (owner, (begun, beginning)) = (self.owner.clone(), tokio::sync::oneshot::channel());
        tokio::spawn(async move {
            let (session, messages) = match owner.ask(|core| core.greet(hello)).await.flatten() {
                Ok(greeted) => greeted,
                Err(refusal) => return drop(begun.send(Err(refusal))),
            };
            let _ = begun.send(Ok(messages));
            tracing::info!(host, "an agent connected");
            let ended = listen(&owner, &host, session, inbox).await;
            tracing::info!(
                host,
                reason = ended.as_ref().err().map(Status::message),
                "an agent left"
            );
            let _ = owner.tell(move |core| core.hang_up(&host, session)).await;
        });
        let messages = beginning.await.map_err(stopping)??;
        Ok(Response::new(Box::pin(ReceiverStream::new(messages))))
    }
}

async fn listen(
    owner: &Owner,
    host: &str,
    session: SessionId,
    mut inbox: Streaming<OpenSessionRequest>,
) -> Result<(), Status> {
    while let Some(message) = inbox.message().await? {
        let (host, message) = (host.to_owned(), FromAgent::try_from(message)?);
        owner.tell(move |core| core.fleet.hear(&host, session, message, SystemTime::now())).await?;
    }
    Ok(())
}
