//! Making and revoking tokens.

use ssdrig_model::text::{Complaint, check_name};
use ssdrig_proto::v1::{CreateTokenRequest, Role};
use tonic::Status;

use super::{mistake, not_found};
use crate::access::{Caller, agent_name, issue, role_name};
use crate::owner::Core;
use crate::store::layout::Grant;

impl Core {
    fn grants_named(&self, name: &str) -> Result<Vec<Grant>, Status> {
        Ok(self.store.all::<Grant>()?.into_iter().filter(|grant| grant.info.name == name).collect())
    }

    pub(super) fn create_token(
        &mut self,
        caller: &Caller,
        request: CreateTokenRequest,
    ) -> Result<String, Status> {
        check_name(&request.name).map_err(mistake)?;
        let role = request.role();
        let name = if role == Role::Agent { agent_name(&request.name) } else { request.name };
        if role == Role::Unspecified {
            return Err(Status::invalid_argument("a token needs a role"));
        }
        if !matches!(role, Role::Agent | Role::Join) && !self.grants_named(&name)?.is_empty() {
            return Err(Status::invalid_argument(format!(
                "there is a token named {name} already; revoke it first"
            )));
        }
        self.audit(
            caller.name(),
            format!("made the token {name}, with the role {}", role_name(role)),
        )?;
        Ok(issue(&mut self.batch, name, role, request.uses)?)
    }

    /// A join token is used up by this, and cannot take the name of a host that has a token.
    pub(super) fn create_agent_token(
        &mut self,
        caller: &Caller,
        host: String,
    ) -> Result<String, Status> {
        if caller.grant.info.role() == Role::Join {
            let mut grant: Grant = self
                .store
                .find(&caller.grant.digest)?
                .ok_or(Status::unauthenticated("the token is used up"))?;
            if grant.barred.contains(&agent_name(&host)) {
                return Err(Status::unauthenticated(format!(
                    "the token of {host} was revoked; to let it in again, make a new join token"
                )));
            }
            if !self.grants_named(&agent_name(&host))?.is_empty() {
                return Err(Status::already_exists(format!(
                    "a host has joined as {host} already; use --name, or `ssdrig token revoke {}`",
                    agent_name(&host)
                )));
            }
            grant.info.uses_left = grant.info.uses_left.map(|uses| uses.saturating_sub(1));
            if grant.info.uses_left > Some(0) {
                self.batch.put(&grant)
            } else {
                self.batch.remove(&grant)
            }
        }
        self.create_token(
            caller,
            CreateTokenRequest { name: host, role: Role::Agent.into(), uses: 0 },
        )
    }

    pub(super) fn revoke_token(&mut self, caller: &Caller, name: &str) -> Result<(), Status> {
        let grants = self.grants_named(name)?;
        if grants.is_empty() {
            return Err(not_found(
                Complaint::new(format!("there is no token named {name}"))
                    .help("`ssdrig token list` lists them"),
            ));
        }
        // A host that was shut out may still have the join token that it came with.
        for mut join in self
            .store
            .all::<Grant>()?
            .into_iter()
            .filter(|it| it.info.role() == Role::Join && it.is_live())
        {
            join.barred.push(name.to_owned());
            self.batch.put(&join);
        }
        grants.iter().for_each(|grant| self.batch.remove(grant));
        Ok(self.audit(caller.name(), format!("revoked the token {name}"))?)
    }
}
