//! Who may call what. A token is a random secret, of which the store keeps only a hash.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use ssdrig_proto::unix_ns;
use ssdrig_proto::v1::{Role, TokenInfo};
use tokio::sync::watch;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::store::layout::Grant;
use crate::store::{Batch, Store, StoreError};
use crate::submission::random;

const JOIN_LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub(crate) const READERS: &[Role] = &[Role::Viewer, Role::Submitter, Role::Operator];
const SUBMITTERS: &[Role] = &[Role::Submitter, Role::Operator];

/// The roles that may call a method. One that is not named here is for operators alone.
fn allowed(service: &str, method: &str) -> &'static [Role] {
    match (service, method) {
        ("ssdrig.v1.AgentService", _) => &[Role::Agent],
        (_, "CreateAgentToken") => &[Role::Operator, Role::Join],
        (
            _,
            "ReadRun"
            | "ListRuns"
            | "ListBaselines"
            | "ListHosts"
            | "ListCampaigns"
            | "ListNights"
            | "CreateDashboardLink"
            | "ServerReflectionInfo",
        ) => READERS,
        (_, "SubmitRun" | "RerunRun" | "CancelRun" | "ImportRun" | "HasTrace" | "PutTrace") => {
            SUBMITTERS
        }
        _ => &[Role::Operator],
    }
}

pub fn role_name(role: Role) -> String {
    role.as_str_name().trim_start_matches("ROLE_").to_lowercase()
}

/// The name of the tokens of a host's agent.
pub(crate) fn agent_name(host: &str) -> String {
    format!("agent:{host}")
}

/// Makes a new token. A join token admits `uses` machines.
pub(crate) fn issue(
    batch: &mut Batch,
    name: String,
    role: Role,
    uses: u32,
) -> Result<String, StoreError> {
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

impl Grant {
    pub fn is_live(&self) -> bool {
        self.info.expires_unix_ns.is_none_or(|expires| unix_ns(SystemTime::now()) < expires)
    }
}

/// Whatever follows a dot in `token` is a pin, which is for the client.
pub(crate) fn grant_of(store: &Store, token: &str) -> Result<Option<Grant>, StoreError> {
    Ok(store
        .find(Sha256::digest(token.split('.').next().unwrap_or_default()))?
        .filter(Grant::is_live))
}

/// The path of a call, which an interceptor cannot otherwise see.
#[derive(Debug, Clone)]
pub(crate) struct Path(pub String);

/// Stands before every service, and gives each call that it lets in its [`Caller`].
#[derive(Debug, Clone)]
pub(crate) struct Doorman {
    pub store: Store,
    /// It changes whenever a token is revoked.
    pub revocations: watch::Sender<()>,
}

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub grant: Grant,
    doorman: Doorman,
}

impl Interceptor for Doorman {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let path = request.extensions().get::<Path>().map_or("", |path| &path.0);
        let (service, method) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        if service == "grpc.health.v1.Health" {
            return Ok(request);
        }
        let header = request.metadata().get("authorization").and_then(|it| it.to_str().ok());
        let token = header
            .and_then(|it| it.strip_prefix("Bearer "))
            .ok_or(Status::unauthenticated("send \"authorization: Bearer TOKEN\""))?;
        let grant = grant_of(&self.store, token)?.ok_or(Status::unauthenticated(
            "the token is not one of this coordinator's, or was revoked, used up or has expired",
        ))?;
        let (role, allowed) = (grant.info.role(), allowed(service, method));
        if !allowed.contains(&role) {
            return Err(Status::permission_denied(format!(
                "this needs the role {}, and the token has {}",
                role_name(allowed[0]),
                role_name(role)
            )));
        }
        request.extensions_mut().insert(Caller { grant, doorman: self.clone() });
        Ok(request)
    }
}

impl Caller {
    pub fn of<T>(request: Request<T>) -> (Self, T) {
        let (_, mut extensions, message) = request.into_parts();
        (extensions.remove().expect("the doorman has let the call in"), message)
    }

    pub fn name(&self) -> &str {
        &self.grant.info.name
    }

    /// Waits until its token is revoked, and says so.
    pub async fn revoked(self) -> Status {
        let mut revocations = self.doorman.revocations.subscribe();
        while matches!(self.doorman.store.find::<Grant>(&self.grant.digest), Ok(Some(_)))
            && revocations.changed().await.is_ok()
        {}
        Status::unauthenticated("the token was revoked")
    }

    /// Does `work`, unless its token is revoked first.
    pub async fn while_trusted<T>(
        self,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        tokio::select! {
            result = work => result,
            revoked = self.revoked() => Err(revoked),
        }
    }
}
