//! Making and revoking tokens.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_proto::unix_ns;
use ssdrig_proto::v1::{Role, TokenInfo};

use super::access::{Joiner, agent_name, role_name};
use super::{Caller, Lab, Operator, Result, random};
use crate::Error;
use crate::store::layout::Grant;
use crate::store::{Batch, Store};

const JOIN_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// The name of the token in the home.
const OPERATOR: &str = "operator";

/// Makes a new token. A join token admits `uses` machines.
fn issue(batch: &mut Batch, name: String, role: Role, uses: u32) -> Result<String> {
    let token = format!("ssdrig_{}", hex::encode(random::<24>()?));
    let now = SystemTime::now();
    let joins = role == Role::Join;
    let expires_unix_ns = joins.then(|| unix_ns(now + JOIN_LIFETIME));
    let uses_left = joins.then_some(uses.max(1));
    let info = TokenInfo {
        name,
        role: role.into(),
        created_unix_ns: unix_ns(now),
        expires_unix_ns,
        uses_left,
    };
    batch.put(&Grant { digest: Sha256::digest(&token).to_vec(), info, barred: Vec::new() });
    Ok(token)
}

fn grants_named(store: &Store, name: &str) -> Result<Vec<Grant>> {
    Ok(store.all::<Grant>()?.into_iter().filter(|grant| grant.info.name == name).collect())
}

/// The home's own token. The `last` one outlives a restart, so that copies of it go on working.
pub(crate) fn operators_token(lab: &Lab, last: Option<String>) -> Result<String> {
    if let Some(last) = last
        && lab.bearer_of(&last)?.is_some()
    {
        return Ok(last);
    }
    lab.store.change_tokens(|batch| {
        // Any other is that of a home that was lost.
        grants_named(&lab.store, OPERATOR)?.iter().for_each(|old| batch.remove(old));
        issue(batch, OPERATOR.into(), Role::Operator, 0)
    })
}

impl Caller {
    fn make_token(&self, batch: &mut Batch, name: String, role: Role, uses: u32) -> Result<String> {
        check_name(&name)?;
        let name = if role == Role::Agent { agent_name(&name) } else { name };
        if role == Role::Unspecified {
            return Err(Error::Invalid("a token needs a role".into()));
        }
        if !matches!(role, Role::Agent | Role::Join)
            && !grants_named(&self.lab.store, &name)?.is_empty()
        {
            return Err(Error::Invalid(format!(
                "there is a token named {name} already; revoke it first"
            )));
        }
        let what = format!("made the token {name}, with the role {}", role_name(role));
        batch.audit(&self.name, what, SystemTime::now());
        issue(batch, name, role, uses)
    }
}

impl Joiner {
    /// A join token is used up by this, and cannot take the name of a host that has a token.
    pub fn create_agent_token(&self, host: String) -> Result<String> {
        let (store, name) = (&self.lab.store, agent_name(&host));
        store.change_tokens(|batch| {
            if self.role == Role::Join {
                let grant = store.find::<Grant>(self.digest())?;
                let mut grant = grant.ok_or(Error::Unauthenticated("the token is used up".into()))?;
                if grant.barred.contains(&name) {
                    return Err(Error::Unauthenticated(format!(
                        "the token of {host} was revoked; to let it in again, make a new join token"
                    )));
                }
                if !grants_named(store, &name)?.is_empty() {
                    return Err(Error::Taken(format!(
                        "a host has joined as {host} already; use --name, or `ssdrig token revoke {name}`"
                    )));
                }
                grant.info.uses_left = grant.info.uses_left.map(|uses| uses.saturating_sub(1));
                if grant.info.uses_left > Some(0) { batch.put(&grant) } else { batch.remove(&grant) }
            }
            self.make_token(batch, host, Role::Agent, 0)
        })
    }
}

impl Operator {
    /// For an agent's token, `name` is its host. A join token admits `uses` machines.
    pub fn create_token(&self, name: String, role: Role, uses: u32) -> Result<String> {
        let pin = self.lab.live()?.pin.as_ref().map(|pin| format!(".{pin}"));
        let token =
            self.lab.store.change_tokens(|batch| self.make_token(batch, name, role, uses))?;
        Ok(token + &pin.unwrap_or_default())
    }

    pub fn tokens(&self) -> Result<Vec<TokenInfo>> {
        let grants = self.lab.store.all::<Grant>()?.into_iter().filter(Grant::is_live);
        let mut tokens = Vec::from_iter(grants.map(|grant| grant.info));
        tokens.sort_by_key(|it| (it.role, it.name.clone(), it.created_unix_ns));
        Ok(tokens)
    }

    /// Revokes every token of this `name`, and ends the calls that they have open.
    pub fn revoke_token(&self, name: &str) -> Result<()> {
        let (store, live) = (&self.lab.store, self.lab.live()?);
        store.change_tokens(|batch| {
            let grants = grants_named(store, name)?;
            if grants.is_empty() {
                let unknown = Complaint::new(format!("there is no token named {name}"));
                return Err(Error::NotFound(
                    unknown.help("`ssdrig token list` lists them").to_string(),
                ));
            }
            // A host that was shut out may still have the join token that it came with.
            for mut grant in store.all::<Grant>()? {
                if grant.info.role() == Role::Join && grant.is_live() {
                    grant.barred.push(name.to_owned());
                    batch.put(&grant);
                }
            }
            grants.iter().for_each(|grant| batch.remove(grant));
            batch.audit(&self.name, format!("revoked the token {name}"), SystemTime::now());
            Ok(())
        })?;
        live.revocations.send_replace(());
        Ok(())
    }
}
