//! Transport settings for both ends. tonic has no keepalive and no timeouts unless it is told.

use std::net::SocketAddr;
use std::time::Duration;

use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Status};

use crate::contact::Contact;
use crate::v1::agent_service_client::AgentServiceClient;
use crate::v1::lab_service_client::LabServiceClient;
use crate::v1::run_service_client::RunServiceClient;

/// The largest message: room for the header of the largest plan.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Lists of events are sent in pages of about this size.
pub const PAGE_BYTES: usize = 512 << 10;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
}

/// Reads `IP:PORT` or `localhost:PORT`. The transport is not encrypted, so tokens and plans must not
/// leave the machine.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let numeric = text.trim_start_matches("http://").replacen("localhost:", "127.0.0.1:", 1);
    match numeric.parse::<SocketAddr>() {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => {
            Err("off loopback, tokens would cross the network in clear; use an address such as \
                      127.0.0.1:7447, and reach it from other machines through an SSH tunnel"
                .to_owned())
        }
        Err(_) => Err("write it like 127.0.0.1:7447".to_owned()),
    }
}

/// A connection to a coordinator, which shows its token on every call.
#[derive(Debug, Clone)]
pub struct Connection {
    channel: Channel,
    bearer: Bearer,
}

pub type Authorised = InterceptedService<Channel, Bearer>;

impl Connection {
    pub async fn open(contact: &Contact) -> Result<Self, Status> {
        let mut header: MetadataValue<Ascii> = (format!("Bearer {}", contact.token).parse())
            .map_err(|_| Status::unauthenticated("the token is not one line of plain text"))?;
        header.set_sensitive(true);
        let endpoint = Endpoint::from_shared(format!("http://{}", contact.address))
            .expect("a socket address makes a URI")
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let channel = endpoint.connect().await.map_err(|error| {
            let cause =
                std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
            let cause = cause.last().expect("it starts with the error");
            Status::unavailable(format!(
                "cannot reach the coordinator at {}: {cause}",
                contact.address
            ))
        })?;
        Ok(Self { channel, bearer: Bearer(header) })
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
