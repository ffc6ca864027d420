//! A coordinator and its agents, when one of them dies or refuses.

use std::fs;

use ssdrig_tests::{Signal, column, eventually, home, list, row};

use crate::ENDLESS;

#[test]
fn a_run_goes_on_without_its_coordinator_and_every_sample_arrives_once() {
    let home = home!();
    home.write("plan.toml", ENDLESS);
    let plan = "plan.toml --set endless.duration=120s --seed 7";
    let mut coordinator = home.coordinator();
    let agent = home.agent("--name rig --sim textbook --sim-speed 30");
    let watcher = home.spawn(&format!("submit {plan} --on host=rig --wait"));
    for samples in [5, 40] {
        home.await_samples(1, "endless", samples);
        drop(coordinator);
        coordinator = home.coordinator();
    }
    drop(coordinator);
    agent.says("the part ended");
    let _coordinator = home.coordinator();
    watcher.ends_with(0);

    home.run(&format!("run {plan} --sim textbook"), 0);
    let samples =
        |run| row(&home.json(&format!("report {run} --samples")), "endless")["samples"].clone();
    assert_eq!((samples(1), list(&samples(1)).len()), (samples(2), 120));
    eventually("the spool to go", || {
        home.path("state/agents/rig/spool").read_dir().unwrap().count() == 0
    });
}

#[test]
fn a_killed_agent_keeps_its_lease_until_it_comes_back_and_says_what_happened() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    home.write("plan.toml", ENDLESS);
    let (_coordinator, agent) = (home.coordinator(), home.agent("--name rig"));
    let watcher = home.spawn("submit plan.toml --on drive=disk --wait --json");
    home.await_samples(1, "endless", 1);
    drop(agent);
    watcher.says("rig is offline");
    assert_eq!(home.json("drives")["drives"][0]["run"], "1");

    let _agent = home.agent("--name rig");
    let report = watcher.ends_with(3).json();
    assert_eq!(column(&report["results"], "status"), ["done", "interrupted", "skipped"]);
    assert_eq!(report["verdict"], "inconclusive");
    home.run("submit plan.toml --on drive=disk --set endless.duration=0.1s --wait", 0);
}

#[test]
fn an_agent_that_is_told_to_stop_reports_its_runs_and_leaves_the_queue_to_the_next() {
    let home = home!();
    home.write("plan.toml", ENDLESS);
    let (coordinator, agent) =
        (home.coordinator(), home.agent("--name rig --sim textbook --sim-speed 5"));
    home.json("submit plan.toml --on host=rig");
    home.json("submit plan.toml --on host=rig --set endless.duration=1s");
    home.await_samples(1, "endless", 1);
    agent.signal(Signal::TERM);
    agent.ends_with(0);
    let _agent = home.agent("--name rig --sim textbook");
    home.run("watch 2", 0);
    coordinator.signal(Signal::TERM);
    coordinator.ends_with(0);
    let report = home.run("watch 1 --json", 3).json();
    assert_eq!(report["reasons"][0], "the agent was stopped");
    assert!(row(&report, "endless")["write"]["latency_us"]["p99"].is_number());
}

#[test]
fn a_refusal_that_only_the_agent_can_see_reaches_the_user() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    let (_coordinator, _agent) = (home.coordinator(), home.agent("--name rig"));
    home.run("submit torture --on drive=disk --set fill.offset=1GB --wait", 2);
    fs::remove_file(home.path("disk.img")).unwrap();
    let ended = home.run("submit torture --on drive=disk --wait", 4);
    assert!(ended.stdout.contains("does not exist") && !home.path("disk.img").exists());
}

#[test]
fn a_name_has_one_agent_and_a_home_one_coordinator() {
    let (home, elsewhere) = (home!(), home!());
    let (_coordinator, _agent) = (home.coordinator(), home.agent("--name rig"));
    home.run("coordinator --listen 127.0.0.1:0", 2).said("running already");
    home.run("agent --name rig", 2).said("running here already");

    let contact = crate::api::contact(&home);
    let join = |name| {
        let mut agent =
            elsewhere.command(&format!("agent --name {name} --coordinator {}", contact.address));
        elsewhere.start(agent.env("SSDRIG_TOKEN", &contact.token))
    };
    let (impostor, newcomer) = (join("rig"), join("other"));
    impostor.says("another agent is connected as rig");
    newcomer.says(" connected coordinator");
    assert_eq!(column(&home.json("agents")["agents"], "host"), ["other", "rig"]);
}

#[test]
fn results_survive_a_visit_to_the_wrong_coordinator() {
    let (home, wrong) = (home!(), home!());
    home.write("plan.toml", ENDLESS);
    let (coordinator, agent) =
        (home.coordinator(), home.agent("--name rig --sim textbook --sim-speed 10"));
    home.json("submit plan.toml --on host=rig --set endless.duration=30s");
    home.await_samples(1, "endless", 1);
    drop(coordinator);
    agent.says("the part ended");
    agent.signal(Signal::TERM);
    agent.ends_with(0);

    let (_wrong_coordinator, contact) = (wrong.coordinator(), crate::api::contact(&wrong));
    let mut astray = home.command(&format!("agent --name rig --coordinator {}", contact.address));
    home.start(astray.env("SSDRIG_TOKEN", &contact.token)).says("does not know this part");
    let (_coordinator, _agent) = (home.coordinator(), home.agent("--name rig"));
    home.run("watch 1", 0);
}
