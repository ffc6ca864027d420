//! `LabService`: hosts, tokens, and the care of the store.

use std::io;
use std::time::Duration;

use ssdrig_model::ids::RunId;
use ssdrig_proto::v1::lab_service_server::LabService;
use ssdrig_proto::v1::{
    AbandonHostRequest, AbandonHostResponse, CheckStoreRequest, CheckStoreResponse,
    CreateAgentTokenRequest, CreateAgentTokenResponse, CreateDashboardLinkRequest,
    CreateDashboardLinkResponse, CreateTokenRequest, CreateTokenResponse, DrainHostRequest,
    DrainHostResponse, ListAuditRequest, ListAuditResponse, ListHostsRequest, ListHostsResponse,
    ListTokensRequest, ListTokensResponse, PruneRunsRequest, PruneRunsResponse, RepairStoreRequest,
    RepairStoreResponse, ReserveDriveRequest, ReserveDriveResponse, RevokeTokenRequest,
    RevokeTokenResponse, TakeBackupRequest, TakeBackupResponse,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status};

use super::{Reply, Services, Streamed, answer, open, page, stream_to};
use crate::service::{Caller, blocking};

#[tonic::async_trait]
impl LabService for Services {
    type ListHostsStream = Streamed<ListHostsResponse>;
    type TakeBackupStream = Streamed<TakeBackupResponse>;

    async fn list_hosts(&self, request: Request<ListHostsRequest>) -> Reply<Self::ListHostsStream> {
        let (viewer, _) = open(request, Caller::viewer)?;
        let looker = viewer.clone();
        let hosts = blocking(move || looker.hosts(&*looker.fleet()?)).await?;
        stream_to(&viewer, tokio_stream::iter(hosts.into_iter().map(|host| Ok((&host).into()))))
    }

    async fn drain_host(&self, request: Request<DrainHostRequest>) -> Reply<DrainHostResponse> {
        let (operator, DrainHostRequest { host, undo }) = open(request, Caller::operator)?;
        answer(move || Ok(DrainHostResponse { runs: numbers(operator.drain(host, !undo)?) })).await
    }

    async fn abandon_host(
        &self,
        request: Request<AbandonHostRequest>,
    ) -> Reply<AbandonHostResponse> {
        let (operator, AbandonHostRequest { host }) = open(request, Caller::operator)?;
        answer(move || Ok(AbandonHostResponse { runs: numbers(operator.abandon(host)?) })).await
    }

    async fn reserve_drive(
        &self,
        request: Request<ReserveDriveRequest>,
    ) -> Reply<ReserveDriveResponse> {
        let (operator, ReserveDriveRequest { host, drive, undo }) =
            open(request, Caller::operator)?;
        answer(move || operator.reserve(host, drive, !undo).map(|()| ReserveDriveResponse {})).await
    }

    async fn create_agent_token(
        &self,
        request: Request<CreateAgentTokenRequest>,
    ) -> Reply<CreateAgentTokenResponse> {
        let (joiner, CreateAgentTokenRequest { host }) = open(request, Caller::joiner)?;
        answer(move || Ok(CreateAgentTokenResponse { token: joiner.create_agent_token(host)? }))
            .await
    }

    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Reply<CreateTokenResponse> {
        let (operator, request) = open(request, Caller::operator)?;
        let (role, CreateTokenRequest { name, uses, .. }) = (request.role(), request);
        answer(move || Ok(CreateTokenResponse { token: operator.create_token(name, role, uses)? }))
            .await
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        let (operator, _) = open(request, Caller::operator)?;
        answer(move || Ok(ListTokensResponse { tokens: operator.tokens()? })).await
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Reply<RevokeTokenResponse> {
        let (operator, RevokeTokenRequest { name }) = open(request, Caller::operator)?;
        answer(move || operator.revoke_token(&name).map(|()| RevokeTokenResponse {})).await
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Reply<ListAuditResponse> {
        let (operator, ListAuditRequest { before, limit }) = open(request, Caller::operator)?;
        let (before, limit) = page(before, limit);
        answer(move || Ok(ListAuditResponse { entries: operator.audit(before, limit)? })).await
    }

    async fn take_backup(
        &self,
        request: Request<TakeBackupRequest>,
    ) -> Reply<Self::TakeBackupStream> {
        let (operator, TakeBackupRequest { accepts_damage }) = open(request, Caller::operator)?;
        let (taker, (sender, chunks)) = (operator.clone(), mpsc::channel(1));
        tokio::task::spawn_blocking(move || {
            let send = |chunk: &[u8]| {
                let message = TakeBackupResponse { chunk: chunk.into() };
                sender.blocking_send(Ok(message)).map_err(|_| io::ErrorKind::BrokenPipe.into())
            };
            let failure = match taker.back_up(send) {
                Ok(damage) if accepts_damage => return drop(damage),
                Ok(damage) => damage.first().map(|damage| Status::data_loss(damage.to_string())),
                Err(error) => Some(error.into()),
            };
            if let Some(status) = failure {
                let _ = sender.blocking_send(Err(status));
            }
        });
        stream_to(&operator, ReceiverStream::new(chunks))
    }

    async fn check_store(&self, request: Request<CheckStoreRequest>) -> Reply<CheckStoreResponse> {
        let (operator, _) = open(request, Caller::operator)?;
        answer(move || {
            let checked = operator.check_store()?;
            Ok(CheckStoreResponse {
                runs: checked.runs,
                damage: checked.damage.iter().map(Into::into).collect(),
            })
        })
        .await
    }

    async fn repair_store(
        &self,
        request: Request<RepairStoreRequest>,
    ) -> Reply<RepairStoreResponse> {
        let (operator, RepairStoreRequest { spools }) = open(request, Caller::operator)?;
        answer(move || {
            let (checked, kept_in) =
                operator.repair_store(spools.into_iter().map(Into::into).collect())?;
            let damage = checked.damage.iter().map(Into::into).collect();
            Ok(RepairStoreResponse { runs: checked.runs, damage, kept_in })
        })
        .await
    }

    async fn create_dashboard_link(
        &self,
        request: Request<CreateDashboardLinkRequest>,
    ) -> Reply<CreateDashboardLinkResponse> {
        let (viewer, CreateDashboardLinkRequest { host }) = open(request, Caller::viewer)?;
        answer(move || Ok(CreateDashboardLinkResponse { link: viewer.dashboard_link(&host)? }))
            .await
    }

    async fn prune_runs(&self, request: Request<PruneRunsRequest>) -> Reply<PruneRunsResponse> {
        let (operator, PruneRunsRequest { older_than_ns }) = open(request, Caller::operator)?;
        answer(move || {
            Ok(PruneRunsResponse { runs: operator.prune(Duration::from_nanos(older_than_ns))? })
        })
        .await
    }
}

fn numbers(runs: Vec<RunId>) -> Vec<u64> {
    runs.into_iter().map(|id| id.0).collect()
}
