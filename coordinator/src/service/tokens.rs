//! Makes, lists and revokes tokens.
//!
//! Every change here happens inside [`Store::change_tokens`], which holds a lock from the first
//! read to the commit. So two machines cannot both spend the last use of a join token, which admits
//! a limited number of new machines to the lab.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_proto::unix_ns;
use ssdrig_proto::v1::{Role, TokenInfo};

use super::access::{Caller, HOME_TOKEN_NAME, Joiner, Operator, agent_token_name, role_name};
use super::lab::Lab;
use crate::error::Error;
use crate::random::random_bytes;
use crate::store::layout::StoredToken;
use crate::store::{Batch, Store};

const TOKEN_SECRET_BYTES: usize = 24;
const JOIN_TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Makes a new token, and adds its record to `batch`. `join_uses` is how many machines a join token
/// admits, and other roles ignore it.
fn issue_token(
    batch: &mut Batch,
    name: String,
    role: Role,
    join_uses: u32,
) -> Result<String, Error> {
    let token = format!("ssdrig_{}", hex::encode(random_bytes::<TOKEN_SECRET_BYTES>()?));
    let now = SystemTime::now();
    let mut info = TokenInfo {
        name,
        role: role.into(),
        created_unix_ns: unix_ns(now),
        expires_unix_ns: None,
        uses_left: None,
    };
    if role == Role::Join {
        info.expires_unix_ns = Some(unix_ns(now + JOIN_TOKEN_LIFETIME));
        info.uses_left = Some(join_uses.max(1));
    }

    batch.put(&StoredToken { digest: Sha256::digest(&token).to_vec(), info, barred: Vec::new() });
    Ok(token)
}

fn tokens_named(store: &Store, name: &str) -> Result<Vec<StoredToken>, Error> {
    let mut stored_tokens = store.all::<StoredToken>()?;
    stored_tokens.retain(|stored_token| stored_token.info.name == name);
    Ok(stored_tokens)
}

impl Lab {
    /// Returns the operator's token for `coordinator.toml`. The `previous` token in that file is
    /// kept if it still works, so that copies of it survive a restart of the coordinator.
    pub fn home_operator_token(&self, previous: Option<String>) -> Result<String, Error> {
        if let Some(previous) = previous
            && self.caller_with_token(&previous)?.is_some()
        {
            return Ok(previous);
        }

        self.store.change_tokens(|batch| {
            // A stored token of this name was written to a `coordinator.toml` that has since been
            // lost, so it is revoked.
            for old_token in tokens_named(&self.store, HOME_TOKEN_NAME)? {
                batch.remove(&old_token);
            }
            issue_token(batch, HOME_TOKEN_NAME.into(), Role::Operator, 0)
        })
    }
}

impl Caller {
    /// Checks a new token's name and role, and adds the token and its audit entry to `batch`. For
    /// an agent's token, `name` is the host.
    fn add_token(
        &self,
        batch: &mut Batch,
        name: String,
        role: Role,
        join_uses: u32,
    ) -> Result<String, Error> {
        check_name(&name)?;
        if role == Role::Unspecified {
            return Err(Error::Invalid("a token needs a role".into()));
        }

        let name = if role == Role::Agent { agent_token_name(&name) } else { name };
        let may_share_name = matches!(role, Role::Agent | Role::Join);
        if !may_share_name && !tokens_named(&self.lab.store, &name)?.is_empty() {
            return Err(Error::Invalid(format!(
                "there is a token named {name} already; revoke it first"
            )));
        }

        let action = format!("made the token {name}, with the role {}", role_name(role));
        batch.audit(&self.name, action, SystemTime::now());
        issue_token(batch, name, role, join_uses)
    }
}

impl Joiner {
    /// Makes a token for the agent on `host`. A caller with a join token spends one of its uses.
    pub fn create_agent_token(&self, host: String) -> Result<String, Error> {
        self.lab.store.change_tokens(|batch| {
            if self.role == Role::Join {
                self.spend_join_token(batch, &host)?;
            }
            self.add_token(batch, host, Role::Agent, 0)
        })
    }

    /// Checks that the caller's join token may admit `host`, and takes one use from the token. A
    /// join token cannot take over the name of a host that already has a token.
    fn spend_join_token(&self, batch: &mut Batch, host: &str) -> Result<(), Error> {
        let store = &self.lab.store;
        // Another machine may have spent the last use since this call was authenticated.
        let Some(mut stored_join_token) = store.find::<StoredToken>(self.token_digest())? else {
            return Err(Error::Unauthenticated("the token is used up".into()));
        };

        let token_name = agent_token_name(host);
        if stored_join_token.barred.contains(&token_name) {
            return Err(Error::Unauthenticated(format!(
                "the token of {host} was revoked; to let it in again, make a new join token"
            )));
        }
        if !tokens_named(store, &token_name)?.is_empty() {
            return Err(Error::NameTaken(format!(
                "a host has joined as {host} already; use --name, or \
                 `ssdrig token revoke {token_name}`"
            )));
        }

        let uses_left = stored_join_token.info.uses_left.unwrap_or(0).saturating_sub(1);
        if uses_left > 0 {
            stored_join_token.info.uses_left = Some(uses_left);
            batch.put(&stored_join_token);
        } else {
            batch.remove(&stored_join_token);
        }
        Ok(())
    }
}

impl Operator {
    /// Makes a token, which ends with the certificate's pin (its SHA-256 hash) if the certificate
    /// is self-signed. For an agent's token, `name` is the host. A join token admits `join_uses`
    /// machines.
    pub fn create_token(&self, name: String, role: Role, join_uses: u32) -> Result<String, Error> {
        let coordinator = self.lab.coordinator()?;
        let token =
            self.lab.store.change_tokens(|batch| self.add_token(batch, name, role, join_uses))?;
        match &coordinator.token_pin {
            Some(pin) => Ok(format!("{token}.{pin}")),
            None => Ok(token),
        }
    }

    /// Lists the tokens that have not expired, sorted by role and then by name.
    pub fn tokens(&self) -> Result<Vec<TokenInfo>, Error> {
        let stored_tokens = self.lab.store.all::<StoredToken>()?;
        let mut tokens: Vec<TokenInfo> = stored_tokens
            .into_iter()
            .filter(StoredToken::is_unexpired)
            .map(|stored_token| stored_token.info)
            .collect();
        tokens.sort_by_key(|token| (token.role, token.name.clone(), token.created_unix_ns));
        Ok(tokens)
    }

    /// Revokes every token that has this `name`, and ends the calls that those tokens have open.
    pub fn revoke_token(&self, name: &str) -> Result<(), Error> {
        let coordinator = self.lab.coordinator()?;
        let store = &self.lab.store;
        store.change_tokens(|batch| {
            let revoked_tokens = tokens_named(store, name)?;
            if revoked_tokens.is_empty() {
                let complaint = Complaint::new(format!("there is no token named {name}"))
                    .help("`ssdrig token list` lists them");
                return Err(Error::NotFound(complaint.to_string()));
            }

            // A revoked host may still have the join token that it first came with, so the name is
            // barred from every existing join token.
            for mut stored_token in store.all::<StoredToken>()? {
                if stored_token.info.role() == Role::Join && stored_token.is_unexpired() {
                    stored_token.barred.push(name.to_owned());
                    batch.put(&stored_token);
                }
            }
            // The removals come last, because a batch is applied in order. If the revoked token is
            // a join token, the loop above has just written it again, and an earlier removal would
            // be undone.
            for stored_token in &revoked_tokens {
                batch.remove(stored_token);
            }
            batch.audit(&self.name, format!("revoked the token {name}"), SystemTime::now());
            Ok(())
        })?;

        coordinator.revocations.send_replace(());
        Ok(())
    }
}
