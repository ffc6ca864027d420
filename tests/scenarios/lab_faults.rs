//! When a coordinator or an agent dies, stops or refuses, no result is lost, changed or counted
//! twice, and the user is told what happened.

use std::fs;
use std::time::Duration;

use ssdrig_tests::{Signal, column, copy_folder, eventually, home, list, row, rows};

use crate::assertions::assert_contains;
use crate::inputs::ENDLESS_PLAN;
use crate::test_lab::read_connection_info;

#[test]
fn a_run_goes_on_without_its_coordinator_and_every_sample_arrives_once() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let plan = "plan.toml --set endless.duration=120s --seed 7";
    let mut coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig --sim textbook --sim-speed 30");
    let watcher = home.spawn(&format!("submit {plan} --on host=rig --wait"));

    // The coordinator is killed three times, and the last time it stays away until the run is over.
    for samples in [5, 40] {
        home.await_samples(1, "endless", samples);
        drop(coordinator);
        coordinator = home.start_coordinator();
    }
    drop(coordinator);
    agent.await_stderr("work on the assigned drives ended");
    let _coordinator = home.start_coordinator();
    watcher.assert_exit(0);

    // A local run with the same seed gives the samples to expect.
    home.run(&format!("run {plan} --sim textbook"), 0);
    let samples =
        |run| row(&home.json(&format!("report {run} --samples")), "endless")["samples"].clone();
    assert_eq!(samples(1), samples(2));
    assert_eq!(list(&samples(1)).len(), 120);
    eventually("the spool to go", || {
        home.path("state/agents/rig/spool").read_dir().unwrap().count() == 0
    });
}

#[test]
fn a_killed_agent_keeps_its_lease_until_it_comes_back_and_says_what_happened() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    home.write("plan.toml", ENDLESS_PLAN);
    let _coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig");
    let watcher =
        home.spawn("submit plan.toml --on drive=disk --set target.retries=0 --wait --json");
    home.await_samples(1, "endless", 1);

    drop(agent);
    watcher.await_stderr("rig is offline");
    let data_at_the_kill = home.read("disk.img");
    assert_eq!(home.json("drives")["drives"][0]["run"], "1");

    let _agent = home.start_agent("--name rig");
    let report = watcher.assert_exit(3).json();
    assert_eq!(column(&report["results"], "status"), ["done", "interrupted", "skipped"]);
    assert_eq!(report["verdict"], "inconclusive");
    assert!(home.read("disk.img") == data_at_the_kill, "the new agent wrote to the drive");

    // The lease has ended, so the drive takes another run.
    home.run("submit plan.toml --on drive=disk --set endless.duration=0.1s --wait", 0);
}

#[test]
fn an_agent_that_is_told_to_stop_reports_its_runs_and_leaves_the_queue_to_the_next() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig --sim textbook --sim-speed 5");
    home.json("submit plan.toml --on host=rig --set target.retries=0");
    home.json("submit plan.toml --on host=rig --set endless.duration=1s");
    home.await_samples(1, "endless", 1);

    agent.signal(Signal::TERM);
    agent.assert_exit(0);
    let _agent = home.start_agent("--name rig --sim textbook");
    home.run("watch 2", 0);

    coordinator.signal(Signal::TERM);
    coordinator.assert_exit(0);
    let report = home.run("watch 1 --json", 3).json();
    assert_eq!(report["reasons"][0], "the agent was stopped");
    assert!(row(&report, "endless")["write"]["latency_us"]["p99"].is_number());
}

#[test]
fn a_refusal_that_only_the_agent_can_see_reaches_the_user() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");

    // Only the agent fits a plan to its drive, and finds that the offset is past the end.
    home.run("submit torture --on drive=disk --set fill.offset=1GB --wait", 2);

    fs::remove_file(home.path("disk.img")).unwrap();
    let ended = home.run("submit torture --on drive=disk --wait", 4);
    assert_contains(&ended.stdout, "does not exist");
    assert!(!home.path("disk.img").exists());
}

#[test]
fn a_name_has_one_agent_and_a_home_one_coordinator() {
    let home = home!();
    let elsewhere = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");
    home.run("coordinator --listen 127.0.0.1:0", 2).assert_stderr_has("running already");
    home.run("agent --name rig", 2).assert_stderr_has("running here already");

    let connection_info = read_connection_info(&home);
    let start_agent = |name| {
        let mut agent = elsewhere
            .command(&format!("agent --name {name} --coordinator {}", connection_info.address));
        elsewhere.start(agent.env("SSDRIG_TOKEN", &connection_info.token))
    };
    let impostor = start_agent("rig");
    let newcomer = start_agent("other");
    impostor.await_stderr("another agent is connected as rig");
    newcomer.await_stderr(" connected coordinator");
    assert_eq!(column(&home.json("agents")["agents"], "host"), ["other", "rig"]);
}

#[test]
fn a_copy_of_an_agents_home_is_refused_and_does_not_disturb_its_run() {
    let home = home!();
    let copy = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 20");
    let watcher =
        home.spawn("submit plan.toml --on host=rig --set endless.duration=120s --wait --json");
    home.await_samples(1, "endless", 1);
    copy_folder(&home.path("state/agents"), &copy.path("state/agents"));

    let connection_info = read_connection_info(&home);
    let copied_agent = copy.spawn_remote(
        "agent --name rig --sim textbook",
        &connection_info.address,
        &connection_info.token,
    );
    copied_agent.await_stderr("with a copy of this one's home");
    assert_eq!(row(&watcher.assert_exit(0).json(), "endless")["attempt"], 1);
}

#[test]
fn results_survive_a_visit_to_the_wrong_coordinator() {
    let home = home!();
    let wrong = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig --sim textbook --sim-speed 10");
    home.json("submit plan.toml --on host=rig --set endless.duration=30s");
    home.await_samples(1, "endless", 1);
    drop(coordinator);
    agent.await_stderr("work on the assigned drives ended");
    agent.signal(Signal::TERM);
    agent.assert_exit(0);

    let _wrong_coordinator = wrong.start_coordinator();
    let connection_info = read_connection_info(&wrong);
    let mut misdirected_agent =
        home.command(&format!("agent --name rig --coordinator {}", connection_info.address));
    home.start(misdirected_agent.env("SSDRIG_TOKEN", &connection_info.token))
        .await_stderr("is not expecting these results");

    // The agent has kept its spool, and delivers it to the right coordinator.
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");
    home.run("watch 1", 0);
}

#[test]
fn a_killed_agent_begins_its_chain_again_and_the_two_halves_are_never_spliced() {
    let home = home!();
    home.write(
        "plan.toml",
        "defaults.do = 'sequential-write'
        step = [
            { do = 'purge' },
            { name = 'first', bytes = '1MB' },
            { do = 'purge' },
            { name = 'second', bytes = '1MB' },
            { name = 'long', duration = '600s' },
        ]
        report = [{ kind = 'table' }]",
    );
    let _coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig --sim textbook --sim-speed 5");
    let watcher = home.spawn("submit plan.toml --on host=rig --wait --json");
    home.await_samples(1, "long", 2);

    drop(agent);
    let _agent = home.start_agent("--name rig --sim textbook");
    let report =
        watcher.assert_exit(0).assert_stderr_has("Attempt 2 starts again from `purge-2`").json();

    // Each row is described by its attempt, its status, and whether it is superseded.
    let attempts = |step| {
        let mut descriptions = Vec::new();
        for row in rows(&report, step) {
            let status = row["status"].as_str().unwrap();
            descriptions.push(format!("{} {status} {}", row["attempt"], row["superseded"]));
        }
        descriptions
    };
    assert_eq!(attempts("first"), ["1 done false"]);
    assert_eq!(attempts("second"), ["1 done true", "2 done false"]);
    assert_eq!(attempts("long"), ["1 interrupted true", "2 done false"]);
    // The table's figure for `long` is that of the second attempt alone.
    assert_eq!(
        report["reports"][0]["lines"][0]["values"][2],
        rows(&report, "long")[1]["write"]["mb_per_s"]
    );
}

/// The environment variable `KILLS` sets how many times the coordinator is killed.
#[test]
fn a_coordinator_that_is_killed_again_and_again_under_load_changes_no_number() {
    let home = home!();
    let kills = std::env::var("KILLS").map_or(8, |text| text.parse::<u64>().unwrap());
    home.write_plan(&[&format!(
        "name = 'w', do = 'random-write', rate = '500 IOPS', duration = '{}s'",
        kills * 150
    )]);
    let mut coordinator = home.start_coordinator();
    let _agents = ["rig1", "rig2"].map(|name| {
        home.start_agent(&format!("--name {name} --sim textbook --sim textbook --sim-speed 200"))
    });

    // Every submission has the key 0 or 1, so there must be just two runs, however many of the
    // submissions a kill cuts short.
    let submit = |key| format!("submit plan.toml --on host=* --count all --seed 7 --key {key}");
    home.json(&submit(0));
    for kill in 1..=kills {
        let submission = home.spawn(&submit(kill % 2));
        // The delays are scattered between 0 and 0.9 s.
        std::thread::sleep(Duration::from_millis(kill * 389 % 900));
        drop(coordinator);
        coordinator = home.start_coordinator();
        submission.wait();
    }
    home.json(&submit(1));

    let runs = home.json("runs");
    let run_ids = column(&runs["runs"], "run");
    for run in &run_ids {
        home.run(&format!("watch {run}"), 0);
    }
    assert_eq!(run_ids.len(), 2);

    let four_drives = "--sim textbook ".repeat(4);
    let undisturbed = home.json(&format!("run plan.toml {four_drives} --seed 7"));
    let figures = |run: &str| -> Vec<_> {
        let report = home.json(&format!("report {run} --samples"));
        let rows = list(&report["results"]);
        rows.iter().map(|row| [row["write"].clone(), row["samples"].clone()]).collect()
    };
    let expected = figures(undisturbed["run"].as_str().unwrap());
    for run in run_ids {
        assert!(figures(run) == expected, "run {run} differs from the undisturbed run");
    }
}
