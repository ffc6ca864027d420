//! The gRPC API as another program sees it.

use ssdrig_proto::contact::{Contact, ContactFile};
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use ssdrig_proto::v1::open_session_request::Message as Up;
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
    let mut client = tonic::client::Grpc::new(channel(contact).await);
    let mut codes = Vec::new();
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
async fn every_call_but_health_needs_a_token_of_the_right_role() {
    let home = home!();
    let (coordinator, agent) = (home.coordinator(), home.agent("--name rig"));
    let contact = contact(&home);
    let health =
        HealthClient::new(channel(&contact).await).check(HealthCheckRequest::default()).await;
    assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);
    for token in [None, Some("ssdrig_guess")] {
        let codes = call_all(&contact, token).await;
        assert!(
            codes.len() >= 30 && codes.iter().all(|(_, code)| *code == Code::Unauthenticated),
            "{codes:?}"
        );
    }

    let reads = "ServerReflectionInfo ListCampaigns ListNights ListHosts ReadRun ListRuns ListBaselines ListReferences CreateDashboardLink";
    let submits = format!("{reads} SubmitRun RerunRun CancelRun ImportRun HasTrace PutTrace");
    let agents_token = String::from_utf8(home.read("state/agents/rig/token")).unwrap();
    for (token, allowed) in [
        (home.token("create v --role viewer"), Some(reads)),
        (home.token("create s --role submitter"), Some(&submits)),
        (home.token("join"), Some("CreateAgentToken")),
        (agents_token.clone(), Some("OpenSession GetTrace DeliverPart")),
        (contact.token.clone(), None),
    ] {
        for (path, code) in call_all(&contact, Some(&token)).await {
            let may = allowed.map_or(!path.contains("AgentService"), |it| {
                it.split(' ').any(|method| path.ends_with(&format!("/{method}")))
            });
            assert_eq!(code == Code::PermissionDenied, !may, "{path} for {allowed:?}");
        }
        let stored = home.run("backup all", 0).stdout + &String::from_utf8_lossy(&home.read("all"));
        assert!([coordinator.log(), agent.log(), stored].iter().all(|it| !it.contains(&token)));
    }

    let hello = Up::Hello(v1::Hello { host: "other".into(), ..Default::default() });
    let mut agents =
        Connection::open(&Contact { token: agents_token, ..contact }).await.unwrap().agents();
    let session = agents
        .open_session(tokio_stream::once(v1::OpenSessionRequest {
            message: Some(hello),
            sent_unix_ns: None,
        }))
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

#[tokio::test]
async fn a_host_a_drive_or_a_token_that_the_lab_does_not_have_is_not_found() {
    let home = home!();
    let (_coordinator, _agent) = (home.coordinator(), home.agent("--name rig"));
    let mut lab = Connection::open(&contact(&home)).await.unwrap().lab();
    let drain = v1::DrainHostRequest { host: "other".into(), undo: false };
    let reserve = v1::ReserveDriveRequest { host: "rig".into(), drive: "a".into(), undo: false };
    let statuses = [
        lab.drain_host(drain).await.unwrap_err(),
        lab.reserve_drive(reserve).await.unwrap_err(),
        lab.revoke_token(v1::RevokeTokenRequest { name: "eli".into() }).await.unwrap_err(),
    ];
    assert_eq!(statuses.map(|it| it.code()), [Code::NotFound; 3]);
    home.run("drain other", 2).said("unknown host `other`");
}

#[tokio::test]
async fn watchers_that_never_read_hold_nobody_up_and_their_number_is_limited() {
    let home = home!();
    home.write("plan.toml", crate::ENDLESS);
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig --sim textbook --sim textbook --sim-speed 2");
    home.json("submit plan.toml --on drive=textbook-1");
    let mut stalled = Vec::new();
    let request = v1::ReadRunRequest { run: 1, follow: true, samples: true, ..Default::default() };
    for _ in 0..10 {
        let connection = Connection::open(&contact(&home)).await.unwrap();
        let calls = (0..100).map(|_| async { connection.runs().read_run(request).await.unwrap() });
        stalled.extend(futures_util::future::join_all(calls).await);
    }
    home.run("report 1", 3).said("try again later");
    drop(stalled.pop());
    home.json("submit plan.toml --on drive=textbook-2 --set endless.duration=1s");
    while home.json("runs")["runs"][0]["verdict"] != "pass" {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn an_agent_that_floods_and_never_listens_holds_nobody_else_up() {
    let home = home!();
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig --sim textbook");
    let token = home.token("create noisy --role agent");
    let mut agents = Connection::open(&Contact { token, ..contact(&home) }).await.unwrap().agents();
    let hello =
        Up::Hello(v1::Hello { host: "noisy".into(), agent_id: "1".into(), ..Default::default() });
    let messages =
        [hello].into_iter().chain(std::iter::repeat(Up::Inventory(v1::Drives::default())));
    let _session = agents
        .open_session(tokio_stream::iter(
            messages.map(|it| v1::OpenSessionRequest { message: Some(it), sent_unix_ns: None }),
        ))
        .await
        .unwrap();
    let submit = move || {
        assert_eq!(
            home.json("submit torture --on host=rig --shorten 1000 --wait")["verdict"],
            "pass"
        )
    };
    tokio::task::spawn_blocking(submit).await.unwrap();
}
