//! TLS, joining, and tokens.

use std::os::unix::fs::PermissionsExt;

use ssdrig_tests::{Home, Process, column, eventually, home};

use crate::ENDLESS;
use crate::api::contact;

fn secure_coordinator(home: &Home) -> Process {
    let coordinator = home.spawn("coordinator --listen 127.0.0.1:0 --tls");
    coordinator.says("listening");
    coordinator
}

#[test]
fn a_machine_joins_once_with_a_token_that_pins_the_certificate_and_can_be_shut_out() {
    let (home, rig, stranger, impostor) = (home!(), home!(), home!(), home!());
    let coordinator = secure_coordinator(&home);
    let _impostor = secure_coordinator(&impostor);
    let (address, join) = (contact(&home).address, home.token("join"));
    stranger
        .remote("agent --name a", &contact(&impostor).address, &join)
        .says("not the one that the token pins");
    stranger.remote("runs", &address, &contact(&home).token).ends_with(3);
    rig.remote("agent --name rig", &address, &join).says(" connected coordinator");
    stranger.remote("agent --name b", &address, &join).says("used up");
    stranger
        .remote("agent --name rig", &address, &home.token("join"))
        .says("has joined as rig already");

    drop(rig.agent(&format!("--name rig --coordinator {address}")));
    let agent = rig.remote("agent --name rig", &address, &home.token("join"));
    agent.says(" connected coordinator");
    home.run("token revoke agent:rig", 0);
    agent.says("make a new join token");
    eventually("it to be offline", || home.json("agents")["agents"][0]["online"] == false);
    assert!(!coordinator.log().contains("ssdrig_") && !agent.log().contains("ssdrig_"));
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
    let (home, desk) = (home!(), home!());
    desk.write("plan.toml", ENDLESS);
    let _coordinator = secure_coordinator(&home);
    let _agent = home.agent("--name rig --sim textbook --sim-speed 1");
    let address = contact(&home).address;
    let [dana, eli] =
        ["dana", "eli"].map(|name| home.token(&format!("create {name} --role submitter")));
    let watcher = desk.remote("submit plan.toml --on host=rig --wait", &address, &dana);
    watcher.says("endless");
    desk.remote("cancel 1", &address, &eli).ends_with(2).said("not yours");
    desk.remote("submit plan.toml --on host=rig", &address, &eli).ends_with(0);
    desk.remote("cancel 2", &address, &eli).ends_with(0);
    home.run("token revoke dana", 0);
    watcher.ends_with(2).said("revoked");
    assert_eq!(
        column(&home.json("audit --limit 2")["audit"], "what"),
        ["revoked the token dana", "cancelled run 2"]
    );
}

#[test]
fn an_operators_own_certificate_is_trusted_by_its_authority_and_its_name() {
    let (home, desk) = (home!(), home!());
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "The lab's authority");
    let [authority_key, key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
    desk.write("ca.pem", authority.self_signed(&authority_key).unwrap().pem());
    let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])
        .unwrap()
        .signed_by(&key, &rcgen::Issuer::new(authority, &authority_key))
        .unwrap();
    home.configure("");
    home.write("state/lab.toml", "tls_certificate = 'lab.pem'\ntls_key = 'lab.key'");
    home.write("state/lab.pem", certificate.pem());
    home.write("state/lab.key", authority_key.serialize_pem());
    home.run("coordinator --listen 127.0.0.1:0", 2).said("not that certificate's key");
    home.write("state/lab.key", key.serialize_pem());

    let _coordinator = home.coordinator();
    let address = contact(&home).address;
    let viewer = home.token("create v --role viewer");
    let list = |address: &str| {
        desk.start(
            desk.command(&format!("runs --coordinator {address}"))
                .env("SSDRIG_TOKEN", &viewer)
                .env("SSDRIG_CA", "ca.pem"),
        )
    };
    list(&address.replace("127.0.0.1", "localhost")).ends_with(0);
    list(&address).ends_with(3).said("certificate");
}
