//! Finds out who is calling, and checks that the caller has the role that an operation needs.
//!
//! A token is a random secret. The store keeps only its SHA-256 digest, in a [`StoredToken`] that
//! also has the token's name and role.

use std::ops::Deref;

use sha2::{Digest, Sha256};
use ssdrig_proto::v1::Role;
use tokio::sync::watch;

use super::lab::Lab;
use crate::error::Error;
use crate::store::Store;
use crate::store::layout::StoredToken;

/// The name in the audit log of a user who has opened the store directly, and so has no token.
const LOCAL_USER: &str = "local";

/// The name of the token that the coordinator writes to `coordinator.toml` in its home (ssdrig's
/// state folder).
pub(super) const HOME_TOKEN_NAME: &str = "operator";

/// An agent's token is named with this prefix, followed by the name of its host.
pub(super) const AGENT_TOKEN_PREFIX: &str = "agent:";

/// Returns a role's name as users write it, such as `viewer`.
pub fn role_name(role: Role) -> String {
    role.as_str_name().trim_start_matches("ROLE_").to_lowercase()
}

/// Returns the name that the tokens of the agent on `host` have.
pub(super) fn agent_token_name(host: &str) -> String {
    format!("{AGENT_TOKEN_PREFIX}{host}")
}

/// A person or a program that has been authenticated. To call an operation, first convert the
/// caller to the role that the operation needs, with a method such as [`Self::viewer`].
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub(super) lab: Lab,
    /// The name of the caller's token, which the audit log records.
    pub(super) name: String,
    pub(super) role: Role,
    /// The digest of the caller's token. A user who has opened the store directly has no token.
    token_digest: Option<Vec<u8>>,
}

/// A caller who may read results and the state of the lab.
#[derive(Debug, Clone)]
pub(crate) struct Viewer(Caller);

/// A caller who may submit runs, and cancel the runs that they submitted.
#[derive(Debug, Clone)]
pub(crate) struct Submitter(Caller);

/// A caller who may do everything except act as an agent.
#[derive(Debug, Clone)]
pub(crate) struct Operator(Caller);

/// A caller who may act as the agent of one host.
#[derive(Debug, Clone)]
pub(crate) struct AgentCaller(Caller);

/// A caller who may add a host to the lab, and be issued the token for that host's agent.
#[derive(Debug, Clone)]
pub(crate) struct Joiner(Caller);

/// Gives each of the role types the fields and methods of the [`Caller`] that it wraps.
macro_rules! deref_to_caller {
    ($($role_type:ident),+) => {$(
        impl Deref for $role_type {
            type Target = Caller;

            fn deref(&self) -> &Caller {
                &self.0
            }
        }
    )+};
}

deref_to_caller!(Viewer, Submitter, Operator, AgentCaller, Joiner);

impl Lab {
    /// Returns a caller with an operator's role and no token. It is for code that has the store
    /// open already, which a token could not restrict.
    pub fn local_user(&self) -> Caller {
        Caller {
            lab: self.clone(),
            name: LOCAL_USER.to_owned(),
            role: Role::Operator,
            token_digest: None,
        }
    }

    /// Returns the caller who holds `token`, or `None` if the token is unknown or has expired.
    pub fn caller_with_token(&self, token: &str) -> Result<Option<Caller>, Error> {
        // A token may end with a dot and the pin (SHA-256 hash) of the coordinator's certificate.
        // Only the client uses the pin.
        let secret = token.split('.').next().unwrap_or_default();
        self.caller_with_digest(&Sha256::digest(secret))
    }

    /// Returns the caller whose token has this `digest`, or `None` if there is no such token or it
    /// has expired.
    pub(super) fn caller_with_digest(&self, digest: &[u8]) -> Result<Option<Caller>, Error> {
        let Some(stored_token) = self.store.find::<StoredToken>(digest)? else { return Ok(None) };
        if !stored_token.is_unexpired() {
            return Ok(None);
        }
        Ok(Some(Caller {
            lab: self.clone(),
            role: stored_token.info.role(),
            name: stored_token.info.name,
            token_digest: Some(stored_token.digest),
        }))
    }
}

impl Caller {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn role_name(&self) -> String {
        role_name(self.role)
    }

    pub fn viewer(self) -> Result<Viewer, Error> {
        self.require_one_of(&[Role::Viewer, Role::Submitter, Role::Operator])?;
        Ok(Viewer(self))
    }

    pub fn submitter(self) -> Result<Submitter, Error> {
        self.require_one_of(&[Role::Submitter, Role::Operator])?;
        Ok(Submitter(self))
    }

    pub fn operator(self) -> Result<Operator, Error> {
        self.require_one_of(&[Role::Operator])?;
        Ok(Operator(self))
    }

    pub fn agent(self) -> Result<AgentCaller, Error> {
        self.require_one_of(&[Role::Agent])?;
        Ok(AgentCaller(self))
    }

    pub fn joiner(self) -> Result<Joiner, Error> {
        self.require_one_of(&[Role::Operator, Role::Join])?;
        Ok(Joiner(self))
    }

    /// Fails unless the caller has one of the `allowed` roles. The error names only the first of
    /// those roles.
    fn require_one_of(&self, allowed: &[Role]) -> Result<(), Error> {
        if allowed.contains(&self.role) {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "this needs the role {}, and the token has the role {}",
            role_name(allowed[0]),
            role_name(self.role)
        )))
    }

    /// Whether the caller is the user of the coordinator's own home. That user has the home's token
    /// while a coordinator is running, and otherwise no token.
    pub(super) fn is_home_user(&self) -> bool {
        self.token_digest.is_none() || self.name == HOME_TOKEN_NAME
    }

    /// Whether a run with this `submitter` is the caller's own. A local run has no submitter, and
    /// belongs to the user of the home.
    pub fn owns(&self, submitter: Option<&str>) -> bool {
        match submitter {
            None | Some(HOME_TOKEN_NAME) => self.is_home_user(),
            Some(name) => self.token_digest.is_some() && name == self.name,
        }
    }

    /// Returns the digest of the caller's token, which is empty if the caller has no token.
    pub(super) fn token_digest(&self) -> &[u8] {
        self.token_digest.as_deref().unwrap_or_default()
    }

    /// Returns a future that completes when the caller's token is revoked, with the error that
    /// should end the call.
    ///
    /// For a caller without a token, the future never completes. That future holds no `Store`, so a
    /// command that opened the store directly can still close it.
    pub fn wait_for_revocation(&self) -> impl Future<Output = Error> + Send + use<> {
        let token_watch = self.watch_token();
        async move {
            match token_watch {
                Some(token_watch) => token_watch.wait_for_revocation().await,
                None => std::future::pending().await,
            }
        }
    }

    fn watch_token(&self) -> Option<TokenWatch> {
        // There is no coordinator if a command has opened the store directly.
        let coordinator = self.lab.coordinator.as_ref()?;
        let token_digest = self.token_digest.clone()?;
        Some(TokenWatch {
            revocations: coordinator.revocations.subscribe(),
            store: self.lab.store.clone(),
            token_digest,
        })
    }

    /// Runs `future` to its end, unless the caller's token is revoked first. In that case `future`
    /// is dropped, and the result is an error.
    pub fn unless_revoked<T, E: From<Error>, F: Future<Output = Result<T, E>>>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<T, E>> + use<T, E, F> {
        let revocation = self.wait_for_revocation();
        async {
            tokio::select! {
                result = future => result,
                error = revocation => Err(error.into()),
            }
        }
    }
}

/// What an open call needs in order to notice that its token has been revoked.
struct TokenWatch {
    revocations: watch::Receiver<()>,
    store: Store,
    token_digest: Vec<u8>,
}

impl TokenWatch {
    async fn wait_for_revocation(mut self) -> Error {
        // The token is looked up before the first wait, because the token may have been revoked
        // before this watch subscribed.
        loop {
            match self.store.find::<StoredToken>(&self.token_digest) {
                Ok(Some(_token)) => {}
                Ok(None) => return Error::Unauthenticated("the token was revoked".into()),
                Err(error) => return error.into(),
            }
            if self.revocations.changed().await.is_err() {
                return Error::Stopping;
            }
        }
    }
}
