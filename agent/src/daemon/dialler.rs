//! Reaching the coordinator, with a token of the agent's own.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ssdrig_proto::contact::{Contact, Whereabouts};
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use tonic::{Code, Status};

use crate::files;

#[derive(Debug, Clone)]
pub(super) struct Dialler {
    pub coordinator: Whereabouts,
    pub host: String,
    pub token_path: PathBuf,
    pub was_refused: Arc<AtomicBool>,
}

impl Dialler {
    pub async fn contact(&self) -> Result<Contact, Status> {
        let given = self
            .coordinator
            .find()?
            .ok_or(Status::unavailable("this home's coordinator is not up"))?;
        Ok(Contact { token: self.own_token(&given).await?, ..given })
    }

    /// The next contact asks for a new token. The old one is kept until it has that.
    pub fn doubt_token(&self) {
        self.was_refused.store(true, Relaxed);
    }

    /// A token that speaks for this host alone: the one that it has, or a new one. A `given` token
    /// that cannot ask for another is taken to be such a token itself.
    async fn own_token(&self, given: &Contact) -> Result<String, Status> {
        if !self.was_refused.swap(false, Relaxed)
            && let Ok(saved) = fs::read_to_string(&self.token_path)
        {
            return Ok(Contact::new(given.address.clone(), &saved).token);
        }
        let request = v1::CreateAgentTokenRequest { host: self.host.clone() };
        let token = match Connection::open(given).await?.lab().create_agent_token(request).await {
            Err(status) if status.code() == Code::PermissionDenied => {
                return Ok(given.token.clone());
            }
            created => created?.into_inner().token,
        };
        files::write_whole(
            &self.token_path,
            Contact { token: token.clone(), ..given.clone() }.whole_token().as_bytes(),
        )?;
        Ok(token)
    }
}
