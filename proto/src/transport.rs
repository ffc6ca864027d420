//! Opens a client's connection to a coordinator, and holds the transport settings of both ends.
//!
//! tonic has no keepalive pings and no timeouts by default, so they are all set here.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tonic::body::Body;
use tonic::codegen::http::uri::Authority;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Server};
use tonic::{Request, Status};

use crate::discovery::ConnectionInfo;
use crate::pin::PinVerifier;
use crate::v1::agent_service_client::AgentServiceClient;
use crate::v1::campaign_service_client::CampaignServiceClient;
use crate::v1::lab_service_client::LabServiceClient;
use crate::v1::run_service_client::RunServiceClient;

/// The size limit of one message. It leaves room for the header of a run of the largest plan.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The approximate size of each message when a long list of events, or a file, is sent in pieces.
pub const BATCH_BYTES: usize = 512 << 10;

/// The time limit for a TLS handshake, at either end.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns a builder for a gRPC server that pings its clients, to notice those that have gone.
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
}

/// Parses a coordinator's address as a user gives it, and returns it as `HOST:PORT`. A scheme
/// before the address, or a slash after it, is ignored.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let address = text
        .trim()
        .trim_start_matches("http://")
        .trim_start_matches("https://")
        .trim_end_matches('/');
    let has_user_name = address.contains('@');
    let has_host_and_port = address
        .parse::<Authority>()
        .is_ok_and(|authority| authority.port().is_some() && !authority.host().is_empty());

    if has_user_name || !has_host_and_port {
        return Err("write it like lab-server:7447");
    }
    Ok(address.to_owned())
}

/// Builds tonic's description of how to connect to a coordinator, with its timeouts and TLS.
fn build_endpoint(info: &ConnectionInfo) -> Result<Endpoint, Box<dyn Error>> {
    let scheme = if info.uses_tls() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{}", info.address))?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    if !info.uses_tls() {
        return Ok(endpoint);
    }

    let tls = ClientTlsConfig::new().timeout(HANDSHAKE_TIMEOUT);
    if let Some(pin) = &info.pin {
        // A pin is the hash of the one certificate to trust. Its verifier ignores the server's
        // name, so any valid domain name will do.
        let verifier = Arc::new(PinVerifier { pin: pin.clone() });
        return Ok(endpoint.tls_config_with_verifier(tls.domain_name("ssdrig"), verifier)?);
    }
    if let Some(path) = &info.ca_file {
        let pem = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
        return Ok(endpoint.tls_config(tls.ca_certificate(Certificate::from_pem(pem)))?);
    }
    Ok(endpoint.tls_config(tls.with_native_roots())?)
}

/// Returns the status for a failure to connect. The message gives the innermost cause of `error`.
fn cannot_connect(address: &str, error: &(dyn Error + 'static)) -> Status {
    let mut root_cause = error;
    while let Some(source) = root_cause.source() {
        root_cause = source;
    }

    let cause = if is_reply_without_tls(root_cause) {
        "it does not use TLS; start it with --tls".to_owned()
    } else {
        root_cause.to_string()
    };
    Status::unavailable(format!("cannot reach the coordinator at {address}: {cause}"))
}

/// Returns whether `error` means that the server answered a TLS handshake with something else.
fn is_reply_without_tls(error: &(dyn Error + 'static)) -> bool {
    let Some(io_error) = error.downcast_ref::<io::Error>() else { return false };
    let Some(inner_error) = io_error.get_ref() else { return false };
    matches!(inner_error.downcast_ref(), Some(rustls::Error::InvalidMessage(_)))
}

/// A connection to a coordinator, which sends the client's token with every call. Clones share the
/// connection.
#[derive(Debug, Clone)]
pub struct Connection {
    transport: Transport,
    token_interceptor: TokenInterceptor,
}

/// A [`Transport`] that adds the client's token to each call.
pub type TransportWithToken = InterceptedService<Transport, TokenInterceptor>;

/// The way that a connection's calls reach the coordinator's services.
#[derive(Debug, Clone)]
pub enum Transport {
    Network(Channel),
    /// The services are in this process, and are called directly.
    InProcess(Routes),
}

impl Service<http::Request<Body>> for Transport {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        match self {
            Self::Network(channel) => channel.poll_ready(context),
            Self::InProcess(_) => Poll::Ready(Ok(())),
        }
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        match self {
            Self::Network(channel) => Box::pin(channel.call(request)),
            Self::InProcess(routes) => {
                let response = routes.call(request);
                Box::pin(async { response.await.map_err(|never| match never {}) })
            }
        }
    }
}

impl Connection {
    /// Connects to services in this process, with no socket and no token.
    pub fn in_process(services: Routes) -> Self {
        let token_interceptor = TokenInterceptor { header: MetadataValue::from_static("") };
        Self { transport: Transport::InProcess(services), token_interceptor }
    }

    /// Connects to a coordinator over the network. The coordinator does not check the token until
    /// the first call.
    pub async fn open(info: &ConnectionInfo) -> Result<Self, Status> {
        let mut header: MetadataValue<Ascii> = format!("Bearer {}", info.token)
            .parse()
            .map_err(|_| Status::unauthenticated("the token is not one line of plain text"))?;
        header.set_sensitive(true);

        let endpoint =
            build_endpoint(info).map_err(|error| cannot_connect(&info.address, &*error))?;
        let channel =
            endpoint.connect().await.map_err(|error| cannot_connect(&info.address, &error))?;
        Ok(Self {
            transport: Transport::Network(channel),
            token_interceptor: TokenInterceptor { header },
        })
    }

    fn transport_with_token(&self) -> TransportWithToken {
        InterceptedService::new(self.transport.clone(), self.token_interceptor.clone())
    }

    pub fn runs(&self) -> RunServiceClient<TransportWithToken> {
        RunServiceClient::new(self.transport_with_token())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn lab(&self) -> LabServiceClient<TransportWithToken> {
        LabServiceClient::new(self.transport_with_token())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn campaigns(&self) -> CampaignServiceClient<TransportWithToken> {
        CampaignServiceClient::new(self.transport_with_token())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn agents(&self) -> AgentServiceClient<TransportWithToken> {
        AgentServiceClient::new(self.transport_with_token())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

/// Adds the `authorization` header to each request.
#[derive(Debug, Clone)]
pub struct TokenInterceptor {
    /// The header's value, which is `Bearer TOKEN`.
    header: MetadataValue<Ascii>,
}

impl Interceptor for TokenInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.header.clone());
        Ok(request)
    }
}
