//! The gRPC services. They only convert messages: each call checks its caller's role, and then
//! calls one of the [lab's operations](crate::service).
//!
//! [`auth`] finds the caller of each request, and [`call`] has what all the methods share. Each of
//! the other modules implements one service of the `.proto` files.

mod agents;
mod auth;
mod call;
mod campaigns;
mod lab;
mod runs;

use axum::Extension;
use ssdrig_proto::transport::{self, Connection, MAX_MESSAGE_BYTES};
use ssdrig_proto::v1::agent_service_server::AgentServiceServer;
use ssdrig_proto::v1::campaign_service_server::CampaignServiceServer;
use ssdrig_proto::v1::lab_service_server::LabServiceServer;
use ssdrig_proto::v1::run_service_server::RunServiceServer;
use tokio::net::TcpListener;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::ServerTlsConfig;
use tonic::transport::server::TcpIncoming;
use tower::util::MapRequestLayer;

use self::auth::{AuthInterceptor, attach_method_path};
use self::call::Services;
use crate::service::Lab;
use crate::store::Store;

/// Serves ssdrig's four services on `listener`, along with gRPC's standard health check and
/// reflection. Every call but the health check needs a token.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<ServerTlsConfig>,
    lab: Lab,
) -> Result<(), tonic::transport::Error> {
    let (health_reporter, health_service) = tonic_health::server::health_reporter();
    health_reporter.set_serving::<RunServiceServer<Services>>().await;
    health_reporter.set_serving::<LabServiceServer<Services>>().await;
    health_reporter.set_serving::<CampaignServiceServer<Services>>().await;
    health_reporter.set_serving::<AgentServiceServer<Services>>().await;

    let mut server = transport::server();
    if let Some(tls) = tls {
        server = server.tls_config(tls)?;
    }

    // A server that is given its listener ignores the builder's TCP settings, so they are set here.
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    server
        .layer(MapRequestLayer::new(attach_method_path))
        .layer(InterceptorLayer::new(AuthInterceptor { lab }))
        .add_routes(routes())
        .add_service(health_service)
        .add_service(reflection().build_v1().expect("the build made valid descriptors"))
        .add_service(reflection().build_v1alpha().expect("the build made valid descriptors"))
        .serve_with_incoming(connections)
        .await
}

/// Serves the same four services inside this process, for a command that has opened the `store`
/// itself because no coordinator is running. No call needs a token. The store is closed once the
/// connection is dropped.
pub fn serve_in_process(store: Store) -> Connection {
    let caller = Lab::without_coordinator(store).local_user();
    let router = routes().into_axum_router().layer(Extension(caller));
    Connection::in_process(router.into())
}

fn routes() -> Routes {
    let runs = RunServiceServer::new(Services);
    let lab = LabServiceServer::new(Services);
    let campaigns = CampaignServiceServer::new(Services);
    let agents = AgentServiceServer::new(Services);
    Routes::new(runs.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(lab.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(campaigns.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(agents.max_decoding_message_size(MAX_MESSAGE_BYTES))
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(ssdrig_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}
