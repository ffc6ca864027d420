//! `LabService`: hosts, and their agents' tokens.

use ssdrig_model::text::check_name;
use ssdrig_proto::v1::lab_service_server::LabService;
use ssdrig_proto::v1::{
    CreateAgentTokenRequest, CreateAgentTokenResponse, ListHostsRequest, ListHostsResponse,
};
use tonic::{Request, Response, Status};

use super::{Reply, Services, Streamed};
use crate::access::{self, Role};

#[tonic::async_trait]
impl LabService for Services {
    type ListHostsStream = Streamed<ListHostsResponse>;

    async fn list_hosts(&self, _: Request<ListHostsRequest>) -> Reply<Self::ListHostsStream> {
        let hosts = self.owner.ask(|core| core.fleet.hosts()).await?;
        Ok(Response::new(Box::pin(tokio_stream::iter(
            hosts.into_iter().map(|it| Ok((&it).into())),
        ))))
    }

    async fn create_agent_token(
        &self,
        request: Request<CreateAgentTokenRequest>,
    ) -> Reply<CreateAgentTokenResponse> {
        let host = request.into_inner().host;
        check_name(&host).map_err(|complaint| Status::invalid_argument(complaint.to_string()))?;
        let token = self.owner.ask(|core| access::issue(&core.store, &Role::Agent(host))).await??;
        Ok(Response::new(CreateAgentTokenResponse { token }))
    }
}
