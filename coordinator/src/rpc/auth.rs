//! Authenticates gRPC calls. The interceptor here finds out who is calling, and each method then
//! checks that caller's role with [`authorize`](super::call::authorize).

use tonic::body::Body;
use tonic::codegen::http;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::service::Lab;

const HEALTH_PATH_PREFIX: &str = "/grpc.health.v1.Health/";
const SSDRIG_PATH_PREFIX: &str = "/ssdrig.";

/// The HTTP path of a gRPC call, such as `/ssdrig.v1.RunService/SubmitRun`.
#[derive(Debug, Clone)]
struct MethodPath(String);

/// Copies a request's path into its extensions, because tonic does not show an interceptor the URI.
pub(super) fn attach_method_path(mut request: http::Request<Body>) -> http::Request<Body> {
    let path = MethodPath(request.uri().path().to_owned());
    request.extensions_mut().insert(path);
    request
}

/// Runs before every service. It rejects a call that has no working token, and attaches the token's
/// [`Caller`](crate::service::Caller) to every other call. Only the health check needs no token.
#[derive(Debug, Clone)]
pub(super) struct AuthInterceptor {
    pub lab: Lab,
}

impl Interceptor for AuthInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let path = request.extensions().get::<MethodPath>().map_or("", |path| &path.0);
        if path.starts_with(HEALTH_PATH_PREFIX) {
            return Ok(request);
        }

        let Some(token) = bearer_token(&request) else {
            return Err(Status::unauthenticated("send \"authorization: Bearer TOKEN\""));
        };
        let Some(caller) = self.lab.caller_with_token(token)? else {
            return Err(Status::unauthenticated(
                "the token is not one of this coordinator's, or was revoked, used up or has \
                 expired",
            ));
        };

        // The only other service that is not ssdrig's own is gRPC reflection. It comes from a
        // library and checks no role, so this interceptor requires a viewer for it.
        if !path.starts_with(SSDRIG_PATH_PREFIX) {
            caller.clone().viewer()?;
        }
        request.extensions_mut().insert(caller);
        Ok(request)
    }
}

fn bearer_token(request: &Request<()>) -> Option<&str> {
    let header = request.metadata().get("authorization")?;
    header.to_str().ok()?.strip_prefix("Bearer ")
}
