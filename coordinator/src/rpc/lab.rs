//! Implements `LabService`, which manages hosts and tokens, and backs up, checks, repairs and
//! prunes the store (the coordinator's database).

use std::io;
use std::time::Duration;

use ssdrig_model::ids::RunId;
use ssdrig_proto::v1::lab_service_server::LabService;
use ssdrig_proto::v1::{
    AbandonHostRequest, AbandonHostResponse, CheckStoreRequest, CheckStoreResponse,
    CreateAgentTokenRequest, CreateAgentTokenResponse, CreateDashboardLinkRequest,
    CreateDashboardLinkResponse, CreateTokenRequest, CreateTokenResponse, DrainHostRequest,
    DrainHostResponse, LabelDriveRequest, LabelDriveResponse, ListAuditRequest, ListAuditResponse,
    ListHostsRequest, ListHostsResponse, ListTokensRequest, ListTokensResponse, PruneRunsRequest,
    PruneRunsResponse, ReadDriveHealthRequest, ReadDriveHealthResponse, ReleaseDriveRequest,
    ReleaseDriveResponse, RepairStoreRequest, RepairStoreResponse, ReserveDriveRequest,
    ReserveDriveResponse, RevokeTokenRequest, RevokeTokenResponse, TakeBackupRequest,
    TakeBackupResponse,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::call::{
    ListRange, ResponseStream, RpcResult, Services, authorize, respond, respond_even_if_dropped,
    respond_with_stream,
};
use crate::service::{Caller, Operator, run_blocking};

#[tonic::async_trait]
impl LabService for Services {
    type ListHostsStream = ResponseStream<ListHostsResponse>;
    type TakeBackupStream = ResponseStream<TakeBackupResponse>;

    async fn list_hosts(
        &self,
        request: Request<ListHostsRequest>,
    ) -> RpcResult<Self::ListHostsStream> {
        let (viewer, _) = authorize(request, Caller::viewer)?;
        let hosts = run_blocking({
            let viewer = viewer.clone();
            move || {
                let fleet = viewer.fleet()?;
                viewer.hosts(&fleet)
            }
        })
        .await?;

        let responses = hosts.into_iter().map(|host| Ok((&host).into()));
        respond_with_stream(&viewer, tokio_stream::iter(responses))
    }

    async fn drain_host(&self, request: Request<DrainHostRequest>) -> RpcResult<DrainHostResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            let runs = operator.set_host_drained(request.host, !request.undo)?;
            Ok(DrainHostResponse { runs: run_numbers(runs) })
        })
        .await
    }

    async fn abandon_host(
        &self,
        request: Request<AbandonHostRequest>,
    ) -> RpcResult<AbandonHostResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            let runs = operator.abandon_host(request.host)?;
            Ok(AbandonHostResponse { runs: run_numbers(runs) })
        })
        .await
    }

    async fn reserve_drive(
        &self,
        request: Request<ReserveDriveRequest>,
    ) -> RpcResult<ReserveDriveResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            operator.set_drive_reserved(request.host, request.drive, !request.undo)?;
            Ok(ReserveDriveResponse {})
        })
        .await
    }

    async fn read_drive_health(
        &self,
        request: Request<ReadDriveHealthRequest>,
    ) -> RpcResult<ReadDriveHealthResponse> {
        let (viewer, request) = authorize(request, Caller::viewer)?;
        Ok(Response::new(viewer.read_drive_health(request).await?))
    }

    async fn label_drive(
        &self,
        request: Request<LabelDriveRequest>,
    ) -> RpcResult<LabelDriveResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond_even_if_dropped(async move { operator.label_drive(request).await }).await
    }

    async fn release_drive(
        &self,
        request: Request<ReleaseDriveRequest>,
    ) -> RpcResult<ReleaseDriveResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond_even_if_dropped(async move { operator.release_drive(request).await }).await
    }

    async fn create_agent_token(
        &self,
        request: Request<CreateAgentTokenRequest>,
    ) -> RpcResult<CreateAgentTokenResponse> {
        let (joiner, request) = authorize(request, Caller::joiner)?;
        respond(move || {
            let token = joiner.create_agent_token(request.host)?;
            Ok(CreateAgentTokenResponse { token })
        })
        .await
    }

    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> RpcResult<CreateTokenResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        let role = request.role();
        respond(move || {
            let token = operator.create_token(request.name, role, request.uses)?;
            Ok(CreateTokenResponse { token })
        })
        .await
    }

    async fn list_tokens(
        &self,
        request: Request<ListTokensRequest>,
    ) -> RpcResult<ListTokensResponse> {
        let (operator, _) = authorize(request, Caller::operator)?;
        respond(move || Ok(ListTokensResponse { tokens: operator.tokens()? })).await
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> RpcResult<RevokeTokenResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            operator.revoke_token(&request.name)?;
            Ok(RevokeTokenResponse {})
        })
        .await
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> RpcResult<ListAuditResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        let range = ListRange::new(request.before, request.limit);
        respond(move || {
            let entries = operator.audit_log(range.before, range.limit)?;
            Ok(ListAuditResponse { entries })
        })
        .await
    }

    async fn take_backup(
        &self,
        request: Request<TakeBackupRequest>,
    ) -> RpcResult<Self::TakeBackupStream> {
        let (operator, request) = authorize(request, Caller::operator)?;
        // The channel holds one chunk, so the backup is read no faster than the client takes it.
        let (sender, chunks) = mpsc::channel(1);
        tokio::task::spawn_blocking({
            let operator = operator.clone();
            move || {
                if let Err(status) = send_backup(&operator, request, &sender) {
                    let _ = sender.blocking_send(Err(status));
                }
            }
        });
        respond_with_stream(&operator, ReceiverStream::new(chunks))
    }

    async fn check_store(
        &self,
        request: Request<CheckStoreRequest>,
    ) -> RpcResult<CheckStoreResponse> {
        let (operator, _) = authorize(request, Caller::operator)?;
        respond(move || {
            let checked = operator.check_store()?;
            let damage = checked.damage.iter().map(Into::into).collect();
            Ok(CheckStoreResponse { runs: checked.runs, damage })
        })
        .await
    }

    async fn repair_store(
        &self,
        request: Request<RepairStoreRequest>,
    ) -> RpcResult<RepairStoreResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            let spool_damage = request.spools.into_iter().map(Into::into).collect();
            let repair = operator.repair_store(spool_damage)?;
            Ok(RepairStoreResponse {
                runs: repair.checked.runs,
                damage: repair.checked.damage.iter().map(Into::into).collect(),
                kept_in: repair.damaged_files_folder.display().to_string(),
            })
        })
        .await
    }

    async fn create_dashboard_link(
        &self,
        request: Request<CreateDashboardLinkRequest>,
    ) -> RpcResult<CreateDashboardLinkResponse> {
        let (viewer, request) = authorize(request, Caller::viewer)?;
        respond(move || {
            let link = viewer.dashboard_link(&request.host)?;
            Ok(CreateDashboardLinkResponse { link })
        })
        .await
    }

    async fn prune_runs(&self, request: Request<PruneRunsRequest>) -> RpcResult<PruneRunsResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        let older_than = Duration::from_nanos(request.older_than_ns);
        respond(move || Ok(PruneRunsResponse { runs: operator.prune_runs(older_than)? })).await
    }
}

/// Takes a backup, and sends it to the client a chunk at a time. This blocks until the last chunk
/// is sent.
fn send_backup(
    operator: &Operator,
    request: TakeBackupRequest,
    to_client: &mpsc::Sender<Result<TakeBackupResponse, Status>>,
) -> Result<(), Status> {
    let damage = operator.back_up(|chunk| {
        let message = TakeBackupResponse { chunk: chunk.into() };
        to_client.blocking_send(Ok(message)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    })?;

    // The backup itself lists any damage. A client that does not set `accepts_damage` will not read
    // that list, so the call ends with a gRPC error to tell it.
    if !request.accepts_damage
        && let Some(first) = damage.first()
    {
        return Err(Status::data_loss(first.to_string()));
    }
    Ok(())
}

fn run_numbers(runs: Vec<RunId>) -> Vec<u64> {
    runs.into_iter().map(|id| id.0).collect()
}
