//! A coordinator and its agents, when one of them dies or refuses.

use std::fs;

use ssdrig_tests::{Signal, column, copy_folder, eventually, home, list, row, rows};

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
    let watcher =
        home.spawn("submit plan.toml --on drive=disk --set target.retries=0 --wait --json");
    home.await_samples(1, "endless", 1);
    drop(agent);
    watcher.says("rig is offline");
    let left = home.read("disk.img");
    assert_eq!(home.json("drives")["drives"][0]["run"], "1");

    let _agent = home.agent("--name rig");
    let report = watcher.ends_with(3).json();
    assert_eq!(column(&report["results"], "status"), ["done", "interrupted", "skipped"]);
    assert!(report["verdict"] == "inconclusive" && home.read("disk.img") == left);
    home.run("submit plan.toml --on drive=disk --set endless.duration=0.1s --wait", 0);
}

#[test]
fn an_agent_that_is_told_to_stop_reports_its_runs_and_leaves_the_queue_to_the_next() {
    let home = home!();
    home.write("plan.toml", ENDLESS);
    let coordinator = home.coordinator();
    let agent = home.agent("--name rig --sim textbook --sim-speed 5");
    home.json("submit plan.toml --on host=rig --set target.retries=0");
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
fn a_copy_of_an_agents_home_is_refused_and_does_not_disturb_its_run() {
    let (home, copy) = (home!(), home!());
    home.write("plan.toml", ENDLESS);
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig --sim textbook --sim-speed 20");
    let watcher =
        home.spawn("submit plan.toml --on host=rig --set endless.duration=120s --wait --json");
    home.await_samples(1, "endless", 1);
    copy_folder(&home.path("state/agents"), &copy.path("state/agents"));

    let contact = crate::api::contact(&home);
    let twin = copy.remote("agent --name rig --sim textbook", &contact.address, &contact.token);
    twin.says("with a copy of this one's home");
    assert_eq!(row(&watcher.ends_with(0).json(), "endless")["attempt"], 1);
}

#[test]
fn results_survive_a_visit_to_the_wrong_coordinator() {
    let (home, wrong) = (home!(), home!());
    home.write("plan.toml", ENDLESS);
    let coordinator = home.coordinator();
    let agent = home.agent("--name rig --sim textbook --sim-speed 10");
    home.json("submit plan.toml --on host=rig --set endless.duration=30s");
    home.await_samples(1, "endless", 1);
    drop(coordinator);
    agent.says("the part ended");
    agent.signal(Signal::TERM);
    agent.ends_with(0);

    let _wrong_coordinator = wrong.coordinator();
    let contact = crate::api::contact(&wrong);
    let mut astray = home.command(&format!("agent --name rig --coordinator {}", contact.address));
    home.start(astray.env("SSDRIG_TOKEN", &contact.token)).says("does not know this part");
    let (_coordinator, _agent) = (home.coordinator(), home.agent("--name rig"));
    home.run("watch 1", 0);
}

#[test]
fn a_killed_agent_begins_its_chain_again_and_the_two_halves_are_never_spliced() {
    let home = home!();
    let steps = "{ do = 'purge' }, { name = 'first', bytes = '1MB' }, { do = 'purge' }, { name = 'second', bytes = '1MB' }, { name = 'long', duration = '600s' }";
    home.write(
        "plan.toml",
        format!(
            "defaults.do = 'sequential-write'\nstep = [{steps}]\nreport = [{{ kind = 'table' }}]"
        ),
    );
    let _coordinator = home.coordinator();
    let agent = home.agent("--name rig --sim textbook --sim-speed 5");
    let watcher = home.spawn("submit plan.toml --on host=rig --wait --json");
    home.await_samples(1, "long", 2);
    drop(agent);
    let _agent = home.agent("--name rig --sim textbook");
    let report = watcher.ends_with(0).said("attempt 2 goes on from `purge-2`").json();
    let attempts = |step| {
        Vec::from_iter(rows(&report, step).iter().map(|it| {
            format!("{} {} {}", it["attempt"], it["status"].as_str().unwrap(), it["superseded"])
        }))
    };
    assert_eq!(attempts("first"), ["1 done false"]);
    assert_eq!(
        [attempts("second"), attempts("long")],
        [["1 done true", "2 done false"], ["1 interrupted true", "2 done false"]]
    );
    assert_eq!(
        report["reports"][0]["lines"][0]["values"][2],
        rows(&report, "long")[1]["write"]["mb_per_s"]
    );
}

/// `KILLS` says how many.
#[test]
fn a_coordinator_that_is_killed_again_and_again_under_load_changes_no_number() {
    let home = home!();
    let kills = std::env::var("KILLS").map_or(8, |it| it.parse::<u64>().unwrap());
    home.plan(&[&format!(
        "name = 'w', do = 'random-write', rate = '500 IOPS', duration = '{}s'",
        kills * 150
    )]);
    let mut coordinator = home.coordinator();
    let _agents = ["rig1", "rig2"].map(|name| {
        home.agent(&format!("--name {name} --sim textbook --sim textbook --sim-speed 200"))
    });
    let submit = |key| format!("submit plan.toml --on host=* --count all --seed 7 --key {key}");
    home.json(&submit(0));
    for kill in 1..=kills {
        let rival = home.spawn(&submit(kill % 2));
        std::thread::sleep(std::time::Duration::from_millis(kill * 389 % 900));
        drop(coordinator);
        coordinator = home.coordinator();
        rival.wait();
    }
    home.json(&submit(1));
    let runs = home.json("runs");
    column(&runs["runs"], "run").iter().for_each(|run| drop(home.run(&format!("watch {run}"), 0)));
    assert_eq!(list(&runs["runs"]).len(), 2);
    let calm = home
        .json("run plan.toml --sim textbook --sim textbook --sim textbook --sim textbook --seed 7");
    let figures = |run: &str| {
        Vec::from_iter(
            list(&home.json(&format!("report {run} --samples"))["results"])
                .iter()
                .map(|it| [it["write"].clone(), it["samples"].clone()]),
        )
    };
    assert!(
        column(&runs["runs"], "run")
            .into_iter()
            .all(|run| figures(run) == figures(calm["run"].as_str().unwrap()))
    );
}
