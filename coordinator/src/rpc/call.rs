//! What the gRPC methods share: checking the caller's role, making a response, and turning the
//! lab's errors into status codes.

use std::pin::Pin;

use futures_util::StreamExt;
use ssdrig_model::event::Entry;
use ssdrig_proto::v1;
use tokio_stream::Stream;
use tonic::{Code, Request, Response, Status};

use crate::error::Error;
use crate::service::{Caller, run_blocking};
use crate::store::RunImport;

/// The maximum number of runs, campaign executions (nights) or audit entries in one response.
const MAX_LIST_LENGTH: u32 = 1000;

pub(super) type RpcResult<T> = Result<Response<T>, Status>;
pub(super) type ResponseStream<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// Implements all four gRPC services. It needs no state, because each call comes with a [`Caller`],
/// which holds a handle on the lab.
#[derive(Debug, Clone, Copy)]
pub(super) struct Services;

/// Checks the caller of `request` with `require_role`, which is a method such as
/// [`Caller::viewer`]. Returns the caller in that role, and the request's message.
pub(super) fn authorize<Message, Role>(
    request: Request<Message>,
    require_role: fn(Caller) -> Result<Role, Error>,
) -> Result<(Role, Message), Status> {
    let (_metadata, mut extensions, message) = request.into_parts();
    let caller = extensions.remove::<Caller>().expect("each call is given its caller");
    Ok((require_role(caller)?, message))
}

/// Runs `operation` on a thread that may block, and responds with what it returns.
pub(super) async fn respond<T: Send + 'static>(
    operation: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> RpcResult<T> {
    let message = run_blocking(operation).await?;
    Ok(Response::new(message))
}

/// Responds with the result of `operation`, which runs to its end even if the client leaves.
pub(super) async fn respond_even_if_dropped<T: Send + 'static>(
    operation: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> RpcResult<T> {
    let message = tokio::spawn(operation).await.map_err(|_| Error::Stopping)??;
    Ok(Response::new(message))
}

/// Responds with `messages`. If the caller's token is revoked meanwhile, the stream stops there and
/// ends with an error.
pub(super) fn respond_with_stream<T: Send + 'static>(
    caller: &Caller,
    messages: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> RpcResult<ResponseStream<T>> {
    let until_revoked = Box::pin(messages).take_until(Box::pin(caller.wait_for_revocation()));
    let stream = futures_util::stream::unfold(until_revoked, |mut until_revoked| async {
        if let Some(message) = until_revoked.next().await {
            return Some((message, until_revoked));
        }
        // `take_result` returns the error only if a revocation ended the stream, and only the first
        // time. So the client gets the error once, and then the stream ends.
        let revocation = until_revoked.take_result()?;
        Some((Err(revocation.into()), until_revoked))
    });
    Ok(Response::new(Box::pin(stream)))
}

/// Adds one message's `entries` to `import`, on a thread that may block, and hands `import` back.
pub(super) async fn add_to_import(
    mut import: RunImport,
    entries: Vec<v1::Entry>,
) -> Result<RunImport, Error> {
    run_blocking(move || {
        for entry in entries {
            import.add(&Entry::try_from(entry)?)?;
        }
        Ok(import)
    })
    .await
}

/// The slice of a list, newest first, that a request asks for.
#[derive(Debug, Clone, Copy)]
pub(super) struct ListRange {
    /// Only items with a lower number than this are listed.
    pub before: u64,
    pub limit: usize,
}

impl ListRange {
    /// Fills in a request's defaults. Without `before`, the list starts at the newest item. A
    /// `limit` of 0 asks for as many items as are allowed.
    pub fn new(before: Option<u64>, limit: u32) -> Self {
        let limit = if limit == 0 { MAX_LIST_LENGTH } else { limit.min(MAX_LIST_LENGTH) };
        Self { before: before.unwrap_or(u64::MAX), limit: limit as usize }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid(_) => Code::InvalidArgument,
            Error::NotFound(_) => Code::NotFound,
            Error::Unauthenticated(_) => Code::Unauthenticated,
            Error::Forbidden(_) => Code::PermissionDenied,
            Error::NameTaken(_) => Code::AlreadyExists,
            Error::FailedPrecondition(_) | Error::Refused(_) | Error::NoCoordinator => {
                Code::FailedPrecondition
            }
            Error::LimitReached(_) => Code::ResourceExhausted,
            Error::Damaged(_) => Code::DataLoss,
            Error::Stopping | Error::HostUnavailable(_) => Code::Unavailable,
            Error::Internal(_) => Code::Internal,
        };
        let mut status = Self::new(code, error.to_string());
        if matches!(error, Error::Refused(_)) {
            let value = tonic::metadata::MetadataValue::from_static("true");
            status.metadata_mut().insert(ssdrig_proto::REFUSAL_METADATA_KEY, value);
        }
        status
    }
}
