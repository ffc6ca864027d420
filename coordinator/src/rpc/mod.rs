//! The gRPC services. They only convert: each call is one of the [lab's operations](crate::service).

mod agents;
mod campaigns;
mod lab;
mod runs;

use std::pin::Pin;

use axum::Extension;
use futures_util::StreamExt;
use ssdrig_model::event::Entry;
use ssdrig_proto::transport::{Connection, MAX_MESSAGE_BYTES};
use ssdrig_proto::v1;
use ssdrig_proto::v1::agent_service_server::AgentServiceServer;
use ssdrig_proto::v1::campaign_service_server::CampaignServiceServer;
use ssdrig_proto::v1::lab_service_server::LabServiceServer;
use ssdrig_proto::v1::run_service_server::RunServiceServer;
use tokio_stream::Stream;
use tonic::service::{Interceptor, Routes};
use tonic::{Request, Response, Status};

use crate::Error;
use crate::service::{Caller, Lab, blocking};
use crate::store::{Import, Store};

const MAX_LISTED: u32 = 1000;

type Reply<T> = Result<Response<T>, Status>;
type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// It has no state, because each call's [`Caller`] has the lab.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Services;

pub(crate) fn routes() -> Routes {
    Routes::new(RunServiceServer::new(Services).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(LabServiceServer::new(Services).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(
            CampaignServiceServer::new(Services).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(AgentServiceServer::new(Services).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

/// The same services for a command that has opened the `store` itself, with no coordinator behind them.
/// The store is closed once the connection is dropped.
pub fn serve_in_process(store: Store) -> Connection {
    let caller = Lab::new(store, None).local_user();
    Connection::in_process(routes().into_axum_router().layer(Extension(caller)).into())
}

/// The path of a call, which an interceptor cannot otherwise see.
#[derive(Debug, Clone)]
pub(crate) struct Path(pub String);

/// Stands before every service, and gives each call that has a working token its [`Caller`].
#[derive(Debug, Clone)]
pub(crate) struct AuthInterceptor(pub Lab);

impl Interceptor for AuthInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let path = request.extensions().get::<Path>().map_or("", |path| &path.0);
        if path.starts_with("/grpc.health.v1.Health/") {
            return Ok(request);
        }
        let header = request.metadata().get("authorization").and_then(|it| it.to_str().ok());
        let token = header
            .and_then(|it| it.strip_prefix("Bearer "))
            .ok_or(Status::unauthenticated("send \"authorization: Bearer TOKEN\""))?;
        let caller = self.0.bearer_of(token)?.ok_or(Status::unauthenticated(
            "the token is not one of this coordinator's, or was revoked, used up or has expired",
        ))?;
        // Reflection is not ours, and so cannot check its callers.
        if !path.starts_with("/ssdrig.") {
            caller.clone().viewer()?;
        }
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

/// The caller of a `request` in the `role` that the call needs, and the request's message.
fn open<T, R>(request: Request<T>, role: fn(Caller) -> Result<R, Error>) -> Result<(R, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((role(extensions.remove().expect("each call is given its caller"))?, message))
}

/// Answers with what `work` gives, which may block.
async fn answer<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Reply<T> {
    Ok(Response::new(blocking(work).await?))
}

/// Answers with `stream`, which ends in an error if the caller's token is revoked.
fn stream_to<T: Send + 'static>(
    caller: &Caller,
    stream: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Reply<Streamed<T>> {
    let guarded = Box::pin(stream).take_until(Box::pin(caller.revoked()));
    Ok(Response::new(Box::pin(futures_util::stream::unfold(guarded, |mut guarded| async {
        let item =
            guarded.next().await.or_else(|| guarded.take_result().map(|it| Err(it.into())))?;
        Some((item, guarded))
    }))))
}

async fn add_entries(mut import: Import, entries: Vec<v1::Entry>) -> Result<Import, Error> {
    blocking(move || {
        for entry in entries {
            import.add(&Entry::try_from(entry)?)?;
        }
        Ok(import)
    })
    .await
}

/// The `before` and `limit` of a request for a list, as the store takes them.
fn page(before: Option<u64>, limit: u32) -> (u64, usize) {
    (
        before.unwrap_or(u64::MAX),
        if limit == 0 { MAX_LISTED } else { limit.min(MAX_LISTED) } as usize,
    )
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let with_code = match error {
            Error::Invalid(_) => Self::invalid_argument,
            Error::NotFound(_) => Self::not_found,
            Error::Unauthenticated(_) => Self::unauthenticated,
            Error::Forbidden(_) => Self::permission_denied,
            Error::Taken(_) => Self::already_exists,
            Error::NotExpected(_) | Error::NoCoordinator => Self::failed_precondition,
            Error::Exhausted(_) => Self::resource_exhausted,
            Error::Damaged(_) => Self::data_loss,
            Error::Stopping => Self::unavailable,
            Error::Internal(_) => Self::internal,
        };
        with_code(error.to_string())
    }
}
