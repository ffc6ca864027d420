//! `LabService`: hosts, tokens, and the care of the store.

use std::io;
use std::time::{Duration, SystemTime};

use ssdrig_proto::v1::lab_service_server::LabService;
use ssdrig_proto::v1::{
    AbandonHostRequest, AbandonHostResponse, CreateAgentTokenRequest, CreateAgentTokenResponse,
    CreateDashboardLinkRequest, CreateDashboardLinkResponse, CreateTokenRequest,
    CreateTokenResponse, DrainHostRequest, DrainHostResponse, ListAuditRequest, ListAuditResponse,
    ListHostsRequest, ListHostsResponse, ListTokensRequest, ListTokensResponse, PruneRunsRequest,
    PruneRunsResponse, ReserveDriveRequest, ReserveDriveResponse, RevokeTokenRequest,
    RevokeTokenResponse, TakeBackupRequest, TakeBackupResponse,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response};

use super::{Reply, Services, Streamed, page, stream_to};
use crate::access::Caller;
use crate::owner::Core;
use crate::store::layout::Grant;

#[tonic::async_trait]
impl LabService for Services {
    type ListHostsStream = Streamed<ListHostsResponse>;
    type TakeBackupStream = Streamed<TakeBackupResponse>;

    async fn list_hosts(&self, request: Request<ListHostsRequest>) -> Reply<Self::ListHostsStream> {
        let hosts = self.owner.ask(|core| core.fleet.hosts()).await?;
        stream_to(
            Caller::of(request).0,
            tokio_stream::iter(hosts.into_iter().map(|it| Ok((&it).into()))),
        )
    }

    async fn drain_host(&self, request: Request<DrainHostRequest>) -> Reply<DrainHostResponse> {
        let (caller, DrainHostRequest { host, undo }) = Caller::of(request);
        let drain = move |core: &mut Core| {
            core.audit(
                caller.name(),
                format!("{} {host}", if undo { "stopped draining" } else { "drained" }),
            )?;
            let runs = core.fleet.drain(&host, !undo)?;
            Ok(DrainHostResponse { runs: runs.iter().map(|it| it.0).collect() })
        };
        self.owner.try_ask(drain).await.map(Response::new)
    }

    async fn abandon_host(
        &self,
        request: Request<AbandonHostRequest>,
    ) -> Reply<AbandonHostResponse> {
        let (caller, AbandonHostRequest { host }) = Caller::of(request);
        let abandon = move |core: &mut Core| {
            core.audit(caller.name(), format!("gave up on {host}"))?;
            let runs = core.fleet.abandon(&host, caller.name(), SystemTime::now())?;
            Ok(AbandonHostResponse { runs: runs.iter().map(|it| it.0).collect() })
        };
        self.owner.try_ask(abandon).await.map(Response::new)
    }

    async fn reserve_drive(
        &self,
        request: Request<ReserveDriveRequest>,
    ) -> Reply<ReserveDriveResponse> {
        let (caller, ReserveDriveRequest { host, drive, undo }) = Caller::of(request);
        let reserve = move |core: &mut Core| {
            core.audit(
                caller.name(),
                format!("{} {host}/{drive}", if undo { "gave back" } else { "reserved" }),
            )?;
            Ok(core.fleet.reserve(&host, &drive, (!undo).then(|| caller.name()))?)
        };
        self.owner.try_ask(reserve).await.map(|()| Response::new(ReserveDriveResponse {}))
    }

    async fn create_agent_token(
        &self,
        request: Request<CreateAgentTokenRequest>,
    ) -> Reply<CreateAgentTokenResponse> {
        let (caller, CreateAgentTokenRequest { host }) = Caller::of(request);
        let token = self.owner.try_ask(move |core| core.create_agent_token(&caller, host)).await?;
        Ok(Response::new(CreateAgentTokenResponse { token }))
    }

    async fn create_token(
        &self,
        request: Request<CreateTokenRequest>,
    ) -> Reply<CreateTokenResponse> {
        let (caller, request) = Caller::of(request);
        let mut token = self.owner.try_ask(move |core| core.create_token(&caller, request)).await?;
        token.extend(self.pin.iter().map(|pin| format!(".{pin}")));
        Ok(Response::new(CreateTokenResponse { token }))
    }

    async fn list_tokens(&self, _: Request<ListTokensRequest>) -> Reply<ListTokensResponse> {
        let mut tokens: Vec<_> = self
            .read(|store| store.all())
            .await?
            .into_iter()
            .filter(Grant::is_live)
            .map(|grant| grant.info)
            .collect();
        tokens.sort_by_key(|it| (it.role, it.name.clone(), it.created_unix_ns));
        Ok(Response::new(ListTokensResponse { tokens }))
    }

    async fn revoke_token(
        &self,
        request: Request<RevokeTokenRequest>,
    ) -> Reply<RevokeTokenResponse> {
        let services = self.clone();
        let (caller, RevokeTokenRequest { name }) = Caller::of(request);
        // A task of its own, so that open calls end even if this one is dropped.
        let revoke = tokio::spawn(async move {
            services
                .owner
                .try_ask(move |core| core.revoke_token(&caller, &name))
                .await
                .map(|()| services.revocations.send_replace(()))
        });
        revoke
            .await
            .map_err(crate::owner::stopping)?
            .map(|()| Response::new(RevokeTokenResponse {}))
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> Reply<ListAuditResponse> {
        let (before, limit) = page(request.get_ref().before, request.get_ref().limit);
        Ok(Response::new(ListAuditResponse {
            entries: self.read(move |store| store.newest(&[], before, limit)).await?,
        }))
    }

    async fn take_backup(
        &self,
        request: Request<TakeBackupRequest>,
    ) -> Reply<Self::TakeBackupStream> {
        let caller = Caller::of(request).0;
        let store = self.store.clone();
        let (sender, chunks) = mpsc::channel(1);
        let who = caller.name().to_owned();
        self.owner.try_ask(move |core| Ok(core.audit(&who, "took a backup".to_owned())?)).await?;
        tokio::task::spawn_blocking(move || {
            let send = |chunk: &[u8]| {
                sender
                    .blocking_send(Ok(TakeBackupResponse { chunk: chunk.into() }))
                    .map_err(|_| io::ErrorKind::BrokenPipe.into())
            };
            store
                .back_up(send)
                .unwrap_or_else(|error| drop(sender.blocking_send(Err(error.into()))));
        });
        stream_to(caller, ReceiverStream::new(chunks))
    }

    async fn create_dashboard_link(
        &self,
        request: Request<CreateDashboardLinkRequest>,
    ) -> Reply<CreateDashboardLinkResponse> {
        let (caller, CreateDashboardLinkRequest { host }) = Caller::of(request);
        let site = self.dashboard.ok_or(tonic::Status::not_found(
            "the coordinator serves no dashboard; start it with --http 127.0.0.1:7448",
        ))?;
        Ok(Response::new(CreateDashboardLinkResponse {
            link: site.link(&host, &self.salt, &caller.grant),
        }))
    }

    async fn prune_runs(&self, request: Request<PruneRunsRequest>) -> Reply<PruneRunsResponse> {
        let (caller, PruneRunsRequest { older_than_ns }) = Caller::of(request);
        if older_than_ns == 0 {
            return Err(tonic::Status::invalid_argument("say how old a run must be to go"));
        }
        Ok(Response::new(PruneRunsResponse {
            runs: self.prune(caller.name().to_owned(), Duration::from_nanos(older_than_ns)).await?,
        }))
    }
}
