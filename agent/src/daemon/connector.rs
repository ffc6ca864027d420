//! Finds the coordinator's address, and the token with which this agent authenticates to it.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ssdrig_proto::discovery::{ConnectionInfo, CoordinatorEndpoint};
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use tonic::{Code, Status};

use crate::files;

/// Provides the address and the token for each connection that the agent makes.
///
/// The agent is configured with a token such as a join token (a short-lived token for adding
/// machines to a lab). On first contact, the connector presents the configured token to get the
/// agent's *own token*, which is for this host alone. The own token is saved, and used from then
/// on.
#[derive(Debug, Clone)]
pub(super) struct Connector {
    coordinator: CoordinatorEndpoint,
    pub host: String,
    /// The file in which the agent's own token is saved.
    token_path: PathBuf,
    /// Whether the coordinator has refused the saved token. All clones share this flag.
    token_was_refused: Arc<AtomicBool>,
}

impl Connector {
    pub fn new(coordinator: CoordinatorEndpoint, host: String, token_path: PathBuf) -> Self {
        Self { coordinator, host, token_path, token_was_refused: Arc::default() }
    }

    /// Returns the coordinator's address, with the agent's own token.
    pub async fn connection_info(&self) -> Result<ConnectionInfo, Status> {
        let Some(configured) = self.coordinator.resolve()? else {
            return Err(Status::unavailable("this home's coordinator is not running"));
        };
        let token = self.own_token(&configured).await?;
        Ok(ConnectionInfo { token, ..configured })
    }

    /// Makes the next [`connection_info`](Self::connection_info) ask for a new token. The saved
    /// token is kept until the new one has arrived.
    pub fn mark_token_refused(&self) {
        self.token_was_refused.store(true, Relaxed);
    }

    /// Returns a token for this host alone: the saved one, or else a new one.
    async fn own_token(&self, configured: &ConnectionInfo) -> Result<String, Status> {
        let was_refused = self.token_was_refused.swap(false, Relaxed);
        if !was_refused && let Ok(saved) = fs::read_to_string(&self.token_path) {
            // The file also has the pin (the hash of the coordinator's certificate), which
            // `ConnectionInfo::new` splits off.
            return Ok(ConnectionInfo::new(configured.address.clone(), &saved).token);
        }

        let mut client = Connection::open(configured).await?.lab();
        let request = v1::CreateAgentTokenRequest { host: self.host.clone() };
        let token = match client.create_agent_token(request).await {
            Ok(response) => response.into_inner().token,
            // The configured token is not allowed to create agent tokens. It is therefore assumed
            // to be this host's own token already, and is used as it is.
            Err(status) if status.code() == Code::PermissionDenied => {
                return Ok(configured.token.clone());
            }
            Err(status) => return Err(status),
        };

        let own = ConnectionInfo { token, ..configured.clone() };
        files::write_atomically(&self.token_path, own.token_with_pin().as_bytes())?;
        Ok(own.token)
    }
}

/// Returns whether a call failed because the coordinator could not be reached, so that it is worth
/// trying again.
pub(super) fn is_retryable(status: &Status) -> bool {
    // tonic sets `Error::source` on a gRPC status only if it made the status from a transport
    // error. A status that the coordinator sent has no source.
    status.code() == Code::Unavailable || status.source().is_some()
}
