//! Who may call what. A token is a random secret, of which the store keeps only a hash.

use sha2::{Digest, Sha256};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::store::{Store, StoreError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Role {
    Operator,
    /// May speak for this host, and do nothing else.
    Agent(String),
}

/// Makes a new token.
pub(crate) fn issue(store: &Store, role: &Role) -> Result<String, StoreError> {
    let mut secret = [0; 24];
    getrandom::fill(&mut secret).map_err(std::io::Error::other)?;
    let token = format!("ssdrig_{}", hex::encode(secret));
    store.grant(&Sha256::digest(&token), role).map(|()| token)
}

pub(crate) fn role_of(store: &Store, token: &str) -> Result<Option<Role>, StoreError> {
    store.role(&Sha256::digest(token))
}

/// Stands before one service, and gives each call that it lets in the caller's [`Role`].
#[derive(Debug, Clone)]
pub(crate) struct Gate {
    store: Store,
    for_agents: bool,
}

impl Gate {
    pub fn for_operators(store: &Store) -> Self {
        Self { store: store.clone(), for_agents: false }
    }

    pub fn for_agents(store: &Store) -> Self {
        Self { store: store.clone(), for_agents: true }
    }
}

impl Interceptor for Gate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get("authorization").and_then(|it| it.to_str().ok());
        let token = header.and_then(|header| header.strip_prefix("Bearer "));
        let token = token.ok_or(Status::unauthenticated("send \"authorization: Bearer TOKEN\""))?;
        let role = role_of(&self.store, token)?
            .ok_or(Status::unauthenticated("the token is not one of this coordinator's"))?;
        if matches!(role, Role::Agent(_)) != self.for_agents {
            let needed = if self.for_agents { "an agent's" } else { "an operator's" };
            return Err(Status::permission_denied(format!("this call needs {needed} token")));
        }
        request.extensions_mut().insert(role);
        Ok(request)
    }
}
