//! `CampaignService`.

use std::time::SystemTime;

use prost::Message;
use ssdrig_model::text::Complaint;
use ssdrig_proto::transport::MAX_MESSAGE_BYTES;
use ssdrig_proto::unix_ns;
use ssdrig_proto::v1::campaign_service_server::CampaignService;
use ssdrig_proto::v1::{
    ApplyCampaignRequest, ApplyCampaignResponse, ListCampaignsRequest, ListCampaignsResponse,
    ListNightsRequest, ListNightsResponse, PauseCampaignRequest, PauseCampaignResponse,
    RemoveCampaignRequest, RemoveCampaignResponse, StartCampaignRequest, StartCampaignResponse,
};
use tonic::{Request, Response, Status};

use super::{Reply, Services, page};
use crate::access::Caller;
use crate::campaign::{CampaignFile, Occasion};
use crate::owner::Core;
use crate::store::Store;
use crate::store::layout::Campaign;

const MAX_CAMPAIGNS: usize = 200;

#[tonic::async_trait]
impl CampaignService for Services {
    async fn apply_campaign(
        &self,
        request: Request<ApplyCampaignRequest>,
    ) -> Reply<ApplyCampaignResponse> {
        let (caller, ApplyCampaignRequest { text, plans }) = Caller::of(request);
        let file = CampaignFile::parse(&text).map_err(Status::invalid_argument)?;
        if plans.len() != file.plans.len() {
            return Err(Status::invalid_argument("each of the campaign's plans must come with it"));
        }
        for plan in &plans {
            self.check_plan(plan.clone().try_into()?).await?;
        }
        let apply = move |core: &mut Core| {
            let drives = file.drives(&core.fleet).map_err(Status::invalid_argument)?.len() as u32;
            let all = core.store.all::<Campaign>()?;
            let seen_unix_ns = unix_ns(SystemTime::now());
            let earlier = all.iter().find(|it| it.name == file.name).cloned();
            if earlier.is_none() && all.len() >= MAX_CAMPAIGNS {
                return Err(Status::resource_exhausted(format!(
                    "a lab has at most {MAX_CAMPAIGNS} campaigns"
                )));
            }
            let campaign = Campaign {
                name: file.name,
                text,
                plans,
                seen_unix_ns,
                most_drives: drives,
                ..earlier.unwrap_or_default()
            };
            core.batch.put(&campaign);
            core.audit(caller.name(), format!("applied the campaign {}", campaign.name))?;
            Ok(ApplyCampaignResponse { campaign: Some(campaign.status(&core.store)?), drives })
        };
        self.owner.try_ask(apply).await.map(Response::new)
    }

    async fn list_campaigns(
        &self,
        _: Request<ListCampaignsRequest>,
    ) -> Reply<ListCampaignsResponse> {
        let campaigns = self
            .read(|store| store.all::<Campaign>()?.iter().map(|it| it.status(store)).collect())
            .await?;
        Ok(Response::new(ListCampaignsResponse { campaigns }))
    }

    async fn pause_campaign(
        &self,
        request: Request<PauseCampaignRequest>,
    ) -> Reply<PauseCampaignResponse> {
        let (caller, PauseCampaignRequest { name, undo }) = Caller::of(request);
        let pause = move |core: &mut Core| {
            let campaign = find(&core.store, &name)?;
            let seen_unix_ns =
                if campaign.paused { unix_ns(SystemTime::now()) } else { campaign.seen_unix_ns };
            core.batch.put(&Campaign { paused: !undo, seen_unix_ns, ..campaign });
            Ok(core.audit(
                caller.name(),
                format!("{} the campaign {name}", if undo { "resumed" } else { "paused" }),
            )?)
        };
        self.owner.try_ask(pause).await.map(|()| Response::new(PauseCampaignResponse {}))
    }

    async fn start_campaign(
        &self,
        request: Request<StartCampaignRequest>,
    ) -> Reply<StartCampaignResponse> {
        let (caller, StartCampaignRequest { name }) = Caller::of(request);
        let start = move |core: &mut Core| {
            let campaign = find(&core.store, &name)?;
            core.audit(caller.name(), format!("ran the campaign {name} out of its schedule"))?;
            core.begin_night(&campaign, Occasion::on_request(SystemTime::now()))
        };
        Ok(Response::new(StartCampaignResponse { night: Some(self.owner.try_ask(start).await?) }))
    }

    async fn remove_campaign(
        &self,
        request: Request<RemoveCampaignRequest>,
    ) -> Reply<RemoveCampaignResponse> {
        let (caller, RemoveCampaignRequest { name }) = Caller::of(request);
        let remove = move |core: &mut Core| {
            core.batch.remove(&find(&core.store, &name)?);
            Ok(core.audit(caller.name(), format!("removed the campaign {name}"))?)
        };
        self.owner.try_ask(remove).await.map(|()| Response::new(RemoveCampaignResponse {}))
    }

    async fn list_nights(&self, request: Request<ListNightsRequest>) -> Reply<ListNightsResponse> {
        let ListNightsRequest { name, before, limit } = request.into_inner();
        let ((before, limit), wanted) = (page(before, limit), name.clone());
        let mut nights = self.read(move |store| store.nights(&wanted, before, limit)).await?;
        let mut bytes = 0;
        nights.retain(|night| {
            bytes += night.encoded_len();
            bytes < MAX_MESSAGE_BYTES / 2
        });
        if nights.is_empty() {
            find(&self.store, &name)?;
        }
        Ok(Response::new(ListNightsResponse { nights }))
    }
}

fn find(store: &Store, name: &str) -> Result<Campaign, Status> {
    let all = store.all::<Campaign>()?;
    let unknown = || {
        Status::not_found(
            Complaint::unknown("campaign", name, all.iter().map(|it| it.name.as_str())).to_string(),
        )
    };
    all.iter().find(|it| it.name == name).cloned().ok_or_else(unknown)
}
