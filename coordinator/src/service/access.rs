//! Who is calling, and what each role may do. A token is a random secret, of which the store keeps only a hash.

use std::ops::Deref;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use ssdrig_proto::unix_ns;
use ssdrig_proto::v1::Role;

use super::{Lab, Result};
use crate::Error;
use crate::store::layout::Grant;

/// Who the audit log says it was, when there is no coordinator to show a token to.
const LOCAL_USER: &str = "local";

pub fn role_name(role: Role) -> String {
    role.as_str_name().trim_start_matches("ROLE_").to_lowercase()
}

/// The name of the tokens of a host's agent.
pub(super) fn agent_name(host: &str) -> String {
    format!("agent:{host}")
}

impl Grant {
    pub fn is_live(&self) -> bool {
        self.info.expires_unix_ns.is_none_or(|expires| unix_ns(SystemTime::now()) < expires)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub(super) lab: Lab,
    pub(super) name: String,
    pub(super) role: Role,
    /// The hash of its token. `None` for a user who can open the store anyway.
    pub(super) digest: Option<Vec<u8>>,
}

/// Reads results, and the state of the lab.
#[derive(Debug, Clone)]
pub(crate) struct Viewer(Caller);

/// Submits runs, and cancels its own.
#[derive(Debug, Clone)]
pub(crate) struct Submitter(Caller);

/// Does everything but speak for a host.
#[derive(Debug, Clone)]
pub(crate) struct Operator(Caller);

/// Speaks for one host.
#[derive(Debug, Clone)]
pub(crate) struct Agent(Caller);

/// Gets an agent's token for a host.
#[derive(Debug, Clone)]
pub(crate) struct Joiner(Caller);

macro_rules! roles {
    ($($method:ident gives $handle:ident to $($role:ident)|+;)+) => {$(
        impl Caller {
            pub fn $method(self) -> Result<$handle> {
                self.needs(&[$(Role::$role),+]).map($handle)
            }
        }

        impl Deref for $handle {
            type Target = Caller;

            fn deref(&self) -> &Caller {
                &self.0
            }
        }
    )+};
}

roles! {
    viewer gives Viewer to Viewer | Submitter | Operator;
    submitter gives Submitter to Submitter | Operator;
    operator gives Operator to Operator;
    agent gives Agent to Agent;
    joiner gives Joiner to Operator | Join;
}

impl Lab {
    /// The user of a command that has opened the store itself.
    pub fn local_user(&self) -> Caller {
        Caller {
            lab: self.clone(),
            name: LOCAL_USER.to_owned(),
            role: Role::Operator,
            digest: None,
        }
    }

    /// Whatever follows a dot in `token` is a pin, which is for the client.
    pub fn bearer_of(&self, token: &str) -> Result<Option<Caller>> {
        self.holder_of(&Sha256::digest(token.split('.').next().unwrap_or_default()))
    }

    /// The caller whose token has this hash, if that token works.
    pub fn holder_of(&self, digest: &[u8]) -> Result<Option<Caller>> {
        let grant = self.store.find::<Grant>(digest)?.filter(Grant::is_live);
        Ok(grant.map(|Grant { digest, info, .. }| Caller {
            lab: self.clone(),
            role: info.role(),
            name: info.name,
            digest: Some(digest),
        }))
    }
}

impl Caller {
    fn needs(self, roles: &[Role]) -> Result<Self> {
        if roles.contains(&self.role) {
            return Ok(self);
        }
        let (needed, own) = (role_name(roles[0]), role_name(self.role));
        Err(Error::Forbidden(format!("this needs the role {needed}, and the token has {own}")))
    }

    pub fn digest(&self) -> &[u8] {
        self.digest.as_deref().unwrap_or_default()
    }

    /// Waits until its token is revoked, and says so. A local user's does not keep the store open.
    pub fn revoked(&self) -> impl Future<Output = Error> + Send + use<> {
        let watched =
            self.lab.live().ok().zip(self.digest.clone()).map(|(live, digest)| {
                (live.revocations.subscribe(), self.lab.store.clone(), digest)
            });
        async move {
            let Some((mut revocations, store, digest)) = watched else {
                return std::future::pending().await;
            };
            loop {
                match store.find::<Grant>(&digest) {
                    Ok(Some(_)) if revocations.changed().await.is_ok() => {}
                    Ok(Some(_)) => return Error::Stopping,
                    Ok(None) => return Error::Unauthenticated("the token was revoked".into()),
                    Err(error) => return error.into(),
                }
            }
        }
    }

    /// Does `work`, unless its token is revoked first.
    pub fn while_trusted<T, E: From<Error>, W: Future<Output = std::result::Result<T, E>>>(
        &self,
        work: W,
    ) -> impl Future<Output = std::result::Result<T, E>> + use<T, E, W> {
        let revoked = self.revoked();
        async {
            tokio::select! {
                result = work => result,
                revoked = revoked => Err(revoked.into()),
            }
        }
    }
}
