//! `CampaignService`.

use ssdrig_proto::v1::campaign_service_server::CampaignService;
use ssdrig_proto::v1::{
    ApplyCampaignRequest, ApplyCampaignResponse, ListCampaignsRequest, ListCampaignsResponse,
    ListNightsRequest, ListNightsResponse, PauseCampaignRequest, PauseCampaignResponse,
    RemoveCampaignRequest, RemoveCampaignResponse, StartCampaignRequest, StartCampaignResponse,
};
use tonic::Request;

use super::{Reply, Services, answer, open, page};
use crate::service::Caller;

#[tonic::async_trait]
impl CampaignService for Services {
    async fn apply_campaign(
        &self,
        request: Request<ApplyCampaignRequest>,
    ) -> Reply<ApplyCampaignResponse> {
        let (operator, ApplyCampaignRequest { text, plans }) = open(request, Caller::operator)?;
        answer(move || {
            let (campaign, drives) = operator.apply_campaign(text, plans)?;
            Ok(ApplyCampaignResponse { campaign, drives })
        })
        .await
    }

    async fn list_campaigns(
        &self,
        request: Request<ListCampaignsRequest>,
    ) -> Reply<ListCampaignsResponse> {
        let (viewer, _) = open(request, Caller::viewer)?;
        answer(move || Ok(ListCampaignsResponse { campaigns: viewer.campaigns()? })).await
    }

    async fn pause_campaign(
        &self,
        request: Request<PauseCampaignRequest>,
    ) -> Reply<PauseCampaignResponse> {
        let (operator, PauseCampaignRequest { name, undo }) = open(request, Caller::operator)?;
        answer(move || operator.pause_campaign(name, !undo).map(|()| PauseCampaignResponse {}))
            .await
    }

    async fn start_campaign(
        &self,
        request: Request<StartCampaignRequest>,
    ) -> Reply<StartCampaignResponse> {
        let (operator, StartCampaignRequest { name }) = open(request, Caller::operator)?;
        answer(move || Ok(StartCampaignResponse { night: Some(operator.start_campaign(&name)?) }))
            .await
    }

    async fn remove_campaign(
        &self,
        request: Request<RemoveCampaignRequest>,
    ) -> Reply<RemoveCampaignResponse> {
        let (operator, RemoveCampaignRequest { name }) = open(request, Caller::operator)?;
        answer(move || operator.remove_campaign(name).map(|()| RemoveCampaignResponse {})).await
    }

    async fn list_nights(&self, request: Request<ListNightsRequest>) -> Reply<ListNightsResponse> {
        let (viewer, ListNightsRequest { name, before, limit }) = open(request, Caller::viewer)?;
        let (before, limit) = page(before, limit);
        answer(move || Ok(ListNightsResponse { nights: viewer.nights(&name, before, limit)? }))
            .await
    }
}
