//! Power cuts: a process dies, and its home loses all that was not synced.

use serde_json::Value;
use ssdrig_agent::spool::{self, Reader};
use ssdrig_model::event::{Cell, Entry, Event};
use ssdrig_proto::contact::ContactFile;
use ssdrig_tests::host::Volume;
use ssdrig_tests::{Home, Process, column, eventually, home, list, row};

fn with_samples(home: &Home, run: u32) -> Value {
    home.json(&format!("report {run} --samples"))
}

fn address(home: &Home) -> String {
    ContactFile::in_home(&home.path("state")).last().unwrap().address
}

/// Starts an agent in `rig` for the coordinator of `home`, and waits until it is connected.
fn join(rig: &Home, arguments: &str, home: &Home, token: &str) -> Process {
    let agent = rig.remote(&format!("agent --name rig {arguments}"), &address(home), token);
    agent.says(" connected coordinator");
    agent
}

#[test]
#[ignore = "needs root"]
fn what_a_command_has_said_is_done_outlives_a_power_cut() {
    let home = home!();
    let volume = Volume::new(home.path("state"));
    home.enroll_file("disk", "1MiB");
    volume.cut_power();
    home.plan(&["do = 'fill'"]);
    let mut reports = Vec::new();
    for drive in ["--drive disk", "--sim textbook", "--drive disk", "--sim textbook"] {
        reports.push(home.json(&format!("run plan.toml {drive}")));
        volume.cut_power();
    }
    home.run("baseline pin golden 2", 0);
    volume.cut_power();
    home.run("backup state/lab.backup", 0);
    volume.cut_power();

    for (run, report) in (1..).zip(reports) {
        assert_eq!(home.json(&format!("report {run}")), report);
        assert!(!list(&row(&with_samples(&home, run), "fill")["samples"]).is_empty());
    }
    assert_eq!(column(&home.json("baseline list")["baselines"], "run"), ["2"]);
    assert_eq!(home.json("restore state/lab.backup --check")["runs"], 4);
}

/// `CUTS` says how many.
#[test]
#[ignore = "needs root"]
fn a_coordinator_whose_power_is_cut_again_and_again_loses_nothing_that_it_acknowledged() {
    let (home, rig) = (home!(), home!());
    let volume = Volume::new(home.path("state"));
    let cuts = std::env::var("CUTS").map_or(5, |it| it.parse().unwrap());
    let mut coordinator = home.coordinator();
    let _agent = join(&rig, "--sim textbook --sim-speed 100", &home, &home.token("join"));
    let listen = format!("coordinator --listen {}", address(&home));
    home.plan(&["name = 'w', do = 'random-write', rate = '500 IOPS', duration = '120s'"]);
    for run in 1..=cuts {
        home.json("submit plan.toml --on host=rig --seed 7");
        home.await_samples(run, "w", 1 + run as usize * 47 % 120);
        drop(coordinator);
        volume.cut_power();
        coordinator = home.spawn(&listen);
        coordinator.says("listening");
    }

    home.run("run plan.toml --sim textbook --seed 7", 0);
    let figures = |run| {
        home.run(&format!("watch {run}"), 0);
        let report = with_samples(&home, run);
        ["attempt", "write", "samples"].map(|key| row(&report, "w")[key].clone())
    };
    let calm = figures(cuts + 1);
    assert!((1..=cuts).all(|run| figures(run) == calm));
}

#[test]
#[ignore = "needs root"]
fn an_agent_whose_power_is_cut_comes_back_as_itself_with_what_it_had_measured() {
    let (home, rig) = (home!(), home!());
    let volume = Volume::new(rig.path("state"));
    rig.enroll_file("disk", "8MiB");
    let coordinator = home.coordinator();
    let (token, listen) = (home.token("join"), format!("coordinator --listen {}", address(&home)));
    let agent = join(&rig, "", &home, &token);
    home.plan(&[
        "name = 'first', do = 'random-write', rate = '100 IOPS', duration = '4s'",
        "name = 'second', do = 'random-write', rate = '100 IOPS', duration = '1h'",
    ]);
    home.json("submit plan.toml --on drive=disk --set target.retries=0");
    home.await_samples(1, "first", 1);
    drop(coordinator);
    let spool = spool::list(&rig.path("state/agents/rig/spool")).unwrap().remove(0);
    eventually("the second step to have samples", || {
        let entries = Reader::open(&spool).unwrap().0.read(0..u64::MAX).unwrap();
        let is_sample = |it: &&Entry| matches!(it.event, Event::Sampled(Cell { step: 1, .. }, _));
        entries.iter().filter(is_sample).count() >= 2
    });
    drop(agent);
    volume.cut_power();

    let coordinator = home.spawn(&listen);
    coordinator.says("listening");
    let _agent = join(&rig, "", &home, &token);
    let report = home.run("watch 1 --json", 3).json();
    assert_eq!(column(&report["results"], "status"), ["done", "interrupted"]);
    let report = with_samples(&home, 1);
    let samples = |step| list(&row(&report, step)["samples"]).len();
    assert!(samples("first") == 4 && samples("second") >= 1, "{report}");
    home.run("submit plan.toml --on drive=disk --set second.duration=0.1s --wait", 0);
}
