//! The gRPC API as another program sees it.

use ssdrig_proto::contact::{Contact, ContactFile};
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use ssdrig_tests::{Home, home};
use tonic::transport::Channel;
use tonic::{Code, Request};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

pub fn contact(home: &Home) -> Contact {
    ContactFile::in_home(&home.path("state")).live().unwrap().unwrap()
}

async fn channel(contact: &Contact) -> Channel {
    Channel::from_shared(format!("http://{}", contact.address)).unwrap().connect().await.unwrap()
}

/// The status of a call of each method, with an empty request.
async fn call_all(contact: &Contact, token: Option<&str>) -> Vec<(String, Code)> {
    let descriptors =
        <prost_types::FileDescriptorSet as prost::Message>::decode(ssdrig_proto::DESCRIPTORS);
    let mut paths = vec!["/grpc.reflection.v1.ServerReflection/ServerReflectionInfo".to_owned()];
    for service in descriptors.unwrap().file.iter().flat_map(|file| &file.service) {
        paths.extend(
            service.method.iter().map(|it| format!("/ssdrig.v1.{}/{}", service.name(), it.name())),
        );
    }
    let (mut client, mut codes) = (tonic::client::Grpc::new(channel(contact).await), Vec::new());
    for path in paths {
        let mut request = Request::new(());
        if let Some(token) = token {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let reply = client.server_streaming(request, path.parse().unwrap(), codec).await;
        codes.push((path, reply.map_or_else(|status| status.code(), |_| Code::Ok)));
    }
    codes
}

#[tokio::test]
async fn every_call_but_health_needs_a_token_of_the_right_kind() {
    let home = home!();
    let (coordinator, agent) = (home.coordinator(), home.agent("--name rig"));
    let contact = contact(&home);
    let health =
        HealthClient::new(channel(&contact).await).check(HealthCheckRequest::default()).await;
    assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);

    for token in [None, Some("ssdrig_guess")] {
        let codes = call_all(&contact, token).await;
        assert!(
            codes.len() >= 9 && codes.iter().all(|(_, code)| *code == Code::Unauthenticated),
            "{codes:?}"
        );
    }
    let agents_token = String::from_utf8(home.read("state/agents/rig/token")).unwrap();
    for (token, is_agents) in [(&contact.token, false), (&agents_token, true)] {
        for (path, code) in call_all(&contact, Some(token)).await {
            assert_eq!(
                code == Code::PermissionDenied,
                path.contains("AgentService") != is_agents,
                "{path}"
            );
        }
        assert!(!coordinator.log().contains(token) && !agent.log().contains(token));
    }

    let hello = v1::open_session_request::Message::Hello(v1::Hello {
        host: "other".into(),
        ..Default::default()
    });
    let mut agents =
        Connection::open(&Contact { token: agents_token, ..contact }).await.unwrap().agents();
    let session = agents
        .open_session(tokio_stream::once(v1::OpenSessionRequest { message: Some(hello) }))
        .await;
    assert_eq!(session.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let home = home!();
    let _coordinator = home.coordinator();
    let contact = contact(&home);
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let mut request = Request::new(tokio_stream::once(ServerReflectionRequest {
        message_request,
        ..Default::default()
    }));
    request
        .metadata_mut()
        .insert("authorization", format!("Bearer {}", contact.token).parse().unwrap());
    let replies =
        ServerReflectionClient::new(channel(&contact).await).server_reflection_info(request).await;
    let listed = format!("{:?}", replies.unwrap().into_inner().message().await.unwrap());
    for service in [
        "ssdrig.v1.RunService",
        "ssdrig.v1.LabService",
        "ssdrig.v1.AgentService",
        "grpc.health.v1.Health",
    ] {
        assert!(listed.contains(service), "{listed}");
    }
}

#[tokio::test]
async fn the_coordinator_checks_a_plan_for_itself() {
    let home = home!();
    let _coordinator = home.coordinator();
    let plan = Some(v1::PlanSource {
        file: "mine".into(),
        text: "[[step]]\ndo = 'fil'".into(),
        ..Default::default()
    });
    let mut runs = Connection::open(&contact(&home)).await.unwrap().runs();
    let status =
        runs.submit_run(v1::SubmitRunRequest { plan, ..Default::default() }).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert!(status.message().contains("mine:2:6"), "{status}");
}
