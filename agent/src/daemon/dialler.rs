//! Reaching the coordinator, with a token of the agent's own.

use std::fs;
use std::path::PathBuf;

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
}

impl Dialler {
    pub async fn contact(&self) -> Result<Contact, Status> {
        let given = self
            .coordinator
            .find()?
            .ok_or(Status::unavailable("this home's coordinator is not up"))?;
        Ok(Contact { token: self.own_token(&given).await?, ..given })
    }

    /// The next contact asks for a new one.
    pub fn forget_token(&self) {
        let _ = fs::remove_file(&self.token_path);
    }

    /// A token that speaks for this host alone: the one that it has, or a new one. A `given` token
    /// that cannot ask for another is taken to be such a token itself.
    async fn own_token(&self, given: &Contact) -> Result<String, Status> {
        if let Ok(token) = fs::read_to_string(&self.token_path) {
            return Ok(token);
        }
        let request = v1::CreateAgentTokenRequest { host: self.host.clone() };
        let token = match Connection::open(given).await?.lab().create_agent_token(request).await {
            Err(status) if status.code() == Code::PermissionDenied => {
                return Ok(given.token.clone());
            }
            created => created?.into_inner().token,
        };
        files::write_whole(&self.token_path, token.as_bytes())?;
        Ok(token)
    }
}
