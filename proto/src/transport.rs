//! Transport settings for both ends. tonic has no keepalive and no timeouts unless it is told.

use std::error::Error;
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

use crate::contact::Contact;
use crate::pin::Pinned;
use crate::v1::agent_service_client::AgentServiceClient;
use crate::v1::campaign_service_client::CampaignServiceClient;
use crate::v1::lab_service_client::LabServiceClient;
use crate::v1::run_service_client::RunServiceClient;

/// The largest message: room for the header of the largest plan.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Lists of events are sent in pages of about this size.
pub const PAGE_BYTES: usize = 512 << 10;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
}

/// Reads the `HOST:PORT` of a coordinator.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    let address = text
        .trim()
        .trim_start_matches("http://")
        .trim_start_matches("https://")
        .trim_end_matches('/');
    let is_sound =
        |it: Authority| it.port().is_some() && !it.host().is_empty() && !address.contains('@');
    address
        .parse()
        .is_ok_and(is_sound)
        .then(|| address.to_owned())
        .ok_or("write it like lab-server:7447")
}

fn endpoint(contact: &Contact) -> Result<Endpoint, Box<dyn Error>> {
    let scheme = if contact.uses_tls() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{}", contact.address))?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    let tls = ClientTlsConfig::new().timeout(HANDSHAKE_TIMEOUT);
    Ok(match (&contact.pin, &contact.authority) {
        (Some(pin), _) => endpoint
            .tls_config_with_verifier(tls.domain_name("ssdrig"), Arc::new(Pinned(pin.clone())))?,
        (None, Some(path)) => {
            let pem =
                std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
            endpoint.tls_config(tls.ca_certificate(Certificate::from_pem(pem)))?
        }
        (None, None) if contact.uses_tls() => endpoint.tls_config(tls.with_native_roots())?,
        (None, None) => endpoint,
    })
}

/// A connection to a coordinator, which shows its token on every call.
#[derive(Debug, Clone)]
pub struct Connection {
    channel: Transport,
    bearer: Bearer,
}

pub type Authorised = InterceptedService<Transport, Bearer>;

/// What carries a connection's calls.
#[derive(Debug, Clone)]
pub enum Transport {
    Network(Channel),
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
    /// A connection to services in this process, with no socket and no token.
    pub fn in_process(services: Routes) -> Self {
        let bearer = Bearer(MetadataValue::from_static(""));
        Self { channel: Transport::InProcess(services), bearer }
    }

    pub async fn open(contact: &Contact) -> Result<Self, Status> {
        let mut header: MetadataValue<Ascii> = (format!("Bearer {}", contact.token).parse())
            .map_err(|_| Status::unauthenticated("the token is not one line of plain text"))?;
        header.set_sensitive(true);
        let unreachable = |error: &(dyn Error + 'static)| {
            let cause = std::iter::successors(Some(error), |it| (*it).source())
                .last()
                .expect("it starts with the error");
            let cause = match cause
                .downcast_ref::<std::io::Error>()
                .and_then(|it| it.get_ref()?.downcast_ref())
            {
                Some(rustls::Error::InvalidMessage(_)) => {
                    "it does not use TLS; start it with --tls".to_owned()
                }
                _ => cause.to_string(),
            };
            Status::unavailable(format!(
                "cannot reach the coordinator at {}: {cause}",
                contact.address
            ))
        };
        let endpoint = endpoint(contact).map_err(|error| unreachable(&*error))?;
        let channel = endpoint.connect().await.map_err(|error| unreachable(&error))?;
        Ok(Self { channel: Transport::Network(channel), bearer: Bearer(header) })
    }

    fn authorised(&self) -> Authorised {
        InterceptedService::new(self.channel.clone(), self.bearer.clone())
    }

    pub fn runs(&self) -> RunServiceClient<Authorised> {
        RunServiceClient::new(self.authorised()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn lab(&self) -> LabServiceClient<Authorised> {
        LabServiceClient::new(self.authorised()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn campaigns(&self) -> CampaignServiceClient<Authorised> {
        CampaignServiceClient::new(self.authorised()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn agents(&self) -> AgentServiceClient<Authorised> {
        AgentServiceClient::new(self.authorised()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

#[derive(Debug, Clone)]
pub struct Bearer(MetadataValue<Ascii>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}
