//! Implements `CampaignService`. Operators apply, pause, start and remove campaigns, and viewers
//! list campaigns and their nights. A night is one scheduled execution of a campaign.

use ssdrig_proto::v1::campaign_service_server::CampaignService;
use ssdrig_proto::v1::{
    ApplyCampaignRequest, ApplyCampaignResponse, ListCampaignsRequest, ListCampaignsResponse,
    ListNightsRequest, ListNightsResponse, PauseCampaignRequest, PauseCampaignResponse,
    RemoveCampaignRequest, RemoveCampaignResponse, StartCampaignRequest, StartCampaignResponse,
};
use tonic::Request;

use super::call::{ListRange, RpcResult, Services, authorize, respond};
use crate::service::Caller;

#[tonic::async_trait]
impl CampaignService for Services {
    async fn apply_campaign(
        &self,
        request: Request<ApplyCampaignRequest>,
    ) -> RpcResult<ApplyCampaignResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            let applied = operator.apply_campaign(request.text, request.plans)?;
            Ok(ApplyCampaignResponse { campaign: applied.status, drives: applied.selected_drives })
        })
        .await
    }

    async fn list_campaigns(
        &self,
        request: Request<ListCampaignsRequest>,
    ) -> RpcResult<ListCampaignsResponse> {
        let (viewer, _) = authorize(request, Caller::viewer)?;
        respond(move || Ok(ListCampaignsResponse { campaigns: viewer.campaigns()? })).await
    }

    async fn pause_campaign(
        &self,
        request: Request<PauseCampaignRequest>,
    ) -> RpcResult<PauseCampaignResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            operator.set_campaign_paused(request.name, !request.undo)?;
            Ok(PauseCampaignResponse {})
        })
        .await
    }

    async fn start_campaign(
        &self,
        request: Request<StartCampaignRequest>,
    ) -> RpcResult<StartCampaignResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            let night = operator.start_campaign(&request.name)?;
            Ok(StartCampaignResponse { night: Some(night) })
        })
        .await
    }

    async fn remove_campaign(
        &self,
        request: Request<RemoveCampaignRequest>,
    ) -> RpcResult<RemoveCampaignResponse> {
        let (operator, request) = authorize(request, Caller::operator)?;
        respond(move || {
            operator.remove_campaign(request.name)?;
            Ok(RemoveCampaignResponse {})
        })
        .await
    }

    async fn list_nights(
        &self,
        request: Request<ListNightsRequest>,
    ) -> RpcResult<ListNightsResponse> {
        let (viewer, request) = authorize(request, Caller::viewer)?;
        let range = ListRange::new(request.before, request.limit);
        respond(move || {
            let nights = viewer.nights(&request.name, range.before, range.limit)?;
            Ok(ListNightsResponse { nights })
        })
        .await
    }
}
