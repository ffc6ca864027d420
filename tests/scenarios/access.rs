//! Only a machine or a person with a valid token gets into a lab, and only as far as the token's
//! role allows. A client trusts only the coordinator's own TLS certificate.

use std::os::unix::fs::PermissionsExt;

use ssdrig_tests::{Home, Process, column, eventually, home};

use crate::assertions::assert_lacks;
use crate::inputs::ENDLESS_PLAN;
use crate::test_lab::read_connection_info;

/// Starts a coordinator that serves TLS with a self-signed certificate.
fn secure_coordinator(home: &Home) -> Process {
    let coordinator = home.spawn("coordinator --listen 127.0.0.1:0 --tls");
    coordinator.await_stderr("listening");
    coordinator
}

#[test]
fn a_machine_joins_once_with_a_token_that_pins_the_certificate_and_can_be_shut_out() {
    let home = home!();
    let rig = home!();
    let stranger = home!();
    let impostor = home!();
    let coordinator = secure_coordinator(&home);
    let _impostor = secure_coordinator(&impostor);
    let address = read_connection_info(&home).address;
    let join_token = home.create_token("join");

    // A client refuses a coordinator whose certificate its token does not pin.
    stranger
        .spawn_remote("agent --name a", &read_connection_info(&impostor).address, &join_token)
        .await_stderr("not the one that the token pins");
    stranger.spawn_remote("runs", &address, &read_connection_info(&home).token).assert_exit(3);

    // A join token works once, and another machine cannot take a name that has joined.
    rig.spawn_remote("agent --name rig", &address, &join_token)
        .await_stderr(" connected coordinator");
    stranger.spawn_remote("agent --name b", &address, &join_token).await_stderr("used up");
    stranger
        .spawn_remote("agent --name rig", &address, &home.create_token("join"))
        .await_stderr("has joined as rig already");

    // The machine that has joined connects again, both without a join token and with a new one.
    drop(rig.start_agent(&format!("--name rig --coordinator {address}")));
    let agent = rig.spawn_remote("agent --name rig", &address, &home.create_token("join"));
    agent.await_stderr(" connected coordinator");

    home.run("token revoke agent:rig", 0);
    agent.await_stderr("make a new join token");
    eventually("the host to be offline", || home.json("agents")["agents"][0]["online"] == false);

    // Every token starts with `ssdrig_`. None may reach a log, or a file that other users can read.
    assert_lacks(&coordinator.stderr(), "ssdrig_");
    assert_lacks(&agent.stderr(), "ssdrig_");
    for secret in [
        rig.path("state/agents/rig/token"),
        home.path("state/coordinator.toml"),
        home.path("state/store"),
    ] {
        assert_eq!(secret.metadata().unwrap().permissions().mode() & 0o077, 0, "{secret:?}");
    }
}

#[test]
fn revoking_a_token_ends_its_watch_and_a_submitter_cancels_only_its_own_runs() {
    let home = home!();
    let desk = home!();
    desk.write("plan.toml", ENDLESS_PLAN);
    let _coordinator = secure_coordinator(&home);
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 1");
    let address = read_connection_info(&home).address;
    let dana = home.create_token("create dana --role submitter");
    let eli = home.create_token("create eli --role submitter");
    let watcher = desk.spawn_remote("submit plan.toml --on host=rig --wait", &address, &dana);
    watcher.await_stderr("endless");

    desk.spawn_remote("cancel 1", &address, &eli).assert_exit(2).assert_stderr_has("not yours");
    desk.spawn_remote("submit plan.toml --on host=rig", &address, &eli).assert_exit(0);
    desk.spawn_remote("cancel 2", &address, &eli).assert_exit(0);

    home.run("token revoke dana", 0);
    watcher.assert_exit(2).assert_stderr_has("revoked");
    assert_eq!(
        column(&home.json("audit --limit 2")["audit"], "what"),
        ["revoked the token dana", "cancelled run 2"]
    );
}

#[test]
fn an_operators_own_certificate_is_trusted_by_its_authority_and_its_name() {
    let home = home!();
    let desk = home!();
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "The lab's authority");
    let authority_key = rcgen::KeyPair::generate().unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    desk.write("ca.pem", authority.self_signed(&authority_key).unwrap().pem());
    let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])
        .unwrap()
        .signed_by(&key, &rcgen::Issuer::new(authority, &authority_key))
        .unwrap();
    home.write_agent_config("");
    home.write("state/lab.toml", "tls_certificate = 'lab.pem'\ntls_key = 'lab.key'");
    home.write("state/lab.pem", certificate.pem());

    // The coordinator does not start with the wrong key.
    home.write("state/lab.key", authority_key.serialize_pem());
    home.run("coordinator --listen 127.0.0.1:0", 2).assert_stderr_has("not that certificate's key");
    home.write("state/lab.key", key.serialize_pem());

    let _coordinator = home.start_coordinator();
    let address = read_connection_info(&home).address;
    let viewer = home.create_token("create v --role viewer");
    let list_runs = |address: &str| {
        desk.start(
            desk.command(&format!("runs --coordinator {address}"))
                .env("SSDRIG_TOKEN", &viewer)
                .env("SSDRIG_CA", "ca.pem"),
        )
    };

    // The certificate names `localhost`, and not the IP address.
    list_runs(&address.replace("127.0.0.1", "localhost")).assert_exit(0);
    list_runs(&address).assert_exit(3).assert_stderr_has("certificate");
}
