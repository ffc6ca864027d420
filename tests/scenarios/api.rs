//! The gRPC API, as another program sees it. Every call checks its caller's role and its input, and
//! no client can hold up the others.

use ssdrig_proto::discovery::ConnectionInfo;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;
use ssdrig_proto::v1::open_session_request::Message as AgentMessage;
use ssdrig_tests::home;
use tonic::transport::Channel;
use tonic::{Code, Request};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::assertions::assert_lacks;
use crate::inputs::ENDLESS_PLAN;
use crate::test_lab::read_connection_info;

async fn channel(connection_info: &ConnectionInfo) -> Channel {
    Channel::from_shared(format!("http://{}", connection_info.address))
        .unwrap()
        .connect()
        .await
        .unwrap()
}

/// Returns the path of the reflection method, and of every method in ssdrig's `.proto` files.
fn method_paths() -> Vec<String> {
    let descriptors =
        <prost_types::FileDescriptorSet as prost::Message>::decode(ssdrig_proto::DESCRIPTORS);
    let mut paths = vec!["/grpc.reflection.v1.ServerReflection/ServerReflectionInfo".to_owned()];
    for service in descriptors.unwrap().file.iter().flat_map(|file| &file.service) {
        for method in &service.method {
            paths.push(format!("/ssdrig.v1.{}/{}", service.name(), method.name()));
        }
    }
    paths
}

/// Calls every method with an empty request, and returns each one's path and status code.
async fn call_every_method(
    connection_info: &ConnectionInfo,
    token: Option<&str>,
) -> Vec<(String, Code)> {
    let mut client = tonic::client::Grpc::new(channel(connection_info).await);
    let mut codes = Vec::new();
    for path in method_paths() {
        let mut request = Request::new(());
        if let Some(token) = token {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let reply = client.server_streaming(request, path.parse().unwrap(), codec).await;
        let code = match reply {
            Ok(_) => Code::Ok,
            Err(status) => status.code(),
        };
        codes.push((path, code));
    }
    codes
}

#[tokio::test]
async fn every_call_but_health_needs_a_token_of_the_right_role() {
    let home = home!();
    let coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig");
    let connection_info = read_connection_info(&home);

    let health = HealthClient::new(channel(&connection_info).await)
        .check(HealthCheckRequest::default())
        .await;
    assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);

    for token in [None, Some("ssdrig_guess")] {
        let codes = call_every_method(&connection_info, token).await;
        assert!(codes.len() >= 30, "{codes:?}");
        for (path, code) in codes {
            assert_eq!(code, Code::Unauthenticated, "{path}");
        }
    }

    let viewer_methods = "ServerReflectionInfo ListCampaigns ListNights ListHosts ReadRun ListRuns \
                          ListBaselines ListReferences CreateDashboardLink ReadDriveHealth";
    let submitter_methods = format!(
        "{viewer_methods} SubmitRun RerunRun VerifyRun ResumeRun CancelRun TagRun ImportRun \
         HasTrace PutTrace"
    );
    let agents_token = String::from_utf8(home.read("state/agents/rig/token")).unwrap();
    for (token, allowed) in [
        (home.create_token("create v --role viewer"), Some(viewer_methods)),
        (home.create_token("create s --role submitter"), Some(&submitter_methods)),
        (home.create_token("join"), Some("CreateAgentToken")),
        (agents_token.clone(), Some("OpenSession GetTrace DeliverPart")),
        (connection_info.token.clone(), None),
    ] {
        for (path, code) in call_every_method(&connection_info, Some(&token)).await {
            let is_allowed = match allowed {
                Some(methods) => methods.split(' ').any(|name| path.ends_with(&format!("/{name}"))),
                // An operator may call everything but the agents' service.
                None => !path.contains("AgentService"),
            };
            assert_eq!(code == Code::PermissionDenied, !is_allowed, "{path} for {allowed:?}");
        }

        // The token itself must be in no log and no backup.
        let stored = home.run("backup all", 0).stdout + &String::from_utf8_lossy(&home.read("all"));
        assert_lacks(&coordinator.stderr(), &token);
        assert_lacks(&agent.stderr(), &token);
        assert_lacks(&stored, &token);
    }

    // An agent's token is good only for its own host's name.
    let hello = AgentMessage::Hello(v1::Hello { host: "other".into(), ..Default::default() });
    let mut agents = Connection::open(&ConnectionInfo { token: agents_token, ..connection_info })
        .await
        .unwrap()
        .agents();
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
    let _coordinator = home.start_coordinator();
    let connection_info = read_connection_info(&home);
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let mut request = Request::new(tokio_stream::once(ServerReflectionRequest {
        message_request,
        ..Default::default()
    }));
    request
        .metadata_mut()
        .insert("authorization", format!("Bearer {}", connection_info.token).parse().unwrap());

    let replies = ServerReflectionClient::new(channel(&connection_info).await)
        .server_reflection_info(request)
        .await;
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
    let _coordinator = home.start_coordinator();
    let plan = Some(v1::PlanSource {
        file: "mine".into(),
        text: "[[step]]\ndo = 'fil'".into(),
        ..Default::default()
    });
    let mut runs = Connection::open(&read_connection_info(&home)).await.unwrap().runs();

    let status =
        runs.submit_run(v1::SubmitRunRequest { plan, ..Default::default() }).await.unwrap_err();

    assert_eq!(status.code(), Code::InvalidArgument);
    assert!(status.message().contains("mine:2:6"), "{status}");
}

#[tokio::test]
async fn a_host_a_drive_or_a_token_that_the_lab_does_not_have_is_not_found() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");
    let mut lab = Connection::open(&read_connection_info(&home)).await.unwrap().lab();
    let drain = v1::DrainHostRequest { host: "other".into(), undo: false };
    let reserve = v1::ReserveDriveRequest { host: "rig".into(), drive: "a".into(), undo: false };

    let statuses = [
        lab.drain_host(drain).await.unwrap_err(),
        lab.reserve_drive(reserve).await.unwrap_err(),
        lab.revoke_token(v1::RevokeTokenRequest { name: "eli".into() }).await.unwrap_err(),
    ];

    assert_eq!(statuses.map(|status| status.code()), [Code::NotFound; 3]);
    home.run("drain other", 2).assert_stderr_has("unknown host `other`");
}

#[tokio::test]
async fn watchers_that_never_read_hold_nobody_up_and_their_number_is_limited() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook --sim textbook --sim-speed 2");
    home.json("submit plan.toml --on drive=textbook-1");

    // A coordinator allows 1,000 readers at once, and these watchers take every place.
    let mut stalled = Vec::new();
    let request = v1::ReadRunRequest { run: 1, follow: true, samples: true, ..Default::default() };
    for _ in 0..10 {
        let connection = Connection::open(&read_connection_info(&home)).await.unwrap();
        let calls = (0..100).map(|_| async { connection.runs().read_run(request).await.unwrap() });
        stalled.extend(futures_util::future::join_all(calls).await);
    }
    home.run("report 1", 3).assert_stderr_has("try again later");

    // The other 999 watchers still read nothing while a new run goes from start to end.
    drop(stalled.pop());
    home.json("submit plan.toml --on drive=textbook-2 --set endless.duration=1s");
    while home.json("runs")["runs"][0]["verdict"] != "pass" {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn an_agent_that_floods_and_never_listens_holds_nobody_else_up() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    let token = home.create_token("create noisy --role agent");
    let mut agents = Connection::open(&ConnectionInfo { token, ..read_connection_info(&home) })
        .await
        .unwrap()
        .agents();

    // The noisy agent says hello, and then sends its inventory without end.
    let hello = AgentMessage::Hello(v1::Hello {
        host: "noisy".into(),
        agent_id: "1".into(),
        ..Default::default()
    });
    let messages = [hello]
        .into_iter()
        .chain(std::iter::repeat(AgentMessage::Inventory(v1::Drives::default())));
    let requests = messages
        .map(|message| v1::OpenSessionRequest { message: Some(message), sent_unix_ns: None });
    let _session = agents.open_session(tokio_stream::iter(requests)).await.unwrap();

    // The flood is sent by this thread's runtime, so the blocking command needs another thread.
    let submit = move || {
        let report = home.json("submit torture --on host=rig --shorten 1000 --wait");
        assert_eq!(report["verdict"], "pass");
    };
    tokio::task::spawn_blocking(submit).await.unwrap();
}
