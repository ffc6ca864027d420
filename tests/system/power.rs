//! Tests of power cuts. In each, a process dies, and its home loses all that was not synced.
//!
//! Where a test has two homes, `home` is the coordinator's machine and `rig` is the agent's.

use std::path::Path;

use serde_json::Value;
use ssdrig_agent::spool::{self, SpoolReader};
use ssdrig_model::event::{Event, RowId};
use ssdrig_proto::discovery::ConnectionFile;
use ssdrig_tests::host::PowerCutDisk;
use ssdrig_tests::{Home, Process, column, eventually, home, list, row};

const DEFAULT_CUT_COUNT: u32 = 5;

fn report_with_samples(home: &Home, run: u32) -> Value {
    home.json(&format!("report {run} --samples"))
}

fn coordinator_address(home: &Home) -> String {
    ConnectionFile::in_home(&home.path("state")).read_even_if_stale().unwrap().address
}

/// Starts a coordinator at the `address` of an earlier one, so that its agent can find it.
fn restart_coordinator(home: &Home, address: &str) -> Process {
    let coordinator = home.spawn(&format!("coordinator --listen {address}"));
    coordinator.await_stderr("listening");
    coordinator
}

/// Starts an agent in `rig` for the coordinator of `home`, and waits until it is connected.
fn start_remote_agent(rig: &Home, arguments: &str, home: &Home, token: &str) -> Process {
    let address = coordinator_address(home);
    let agent = rig.spawn_remote(&format!("agent --name rig {arguments}"), &address, token);
    agent.await_stderr(" connected coordinator");
    agent
}

#[test]
#[ignore = "needs root"]
fn what_a_command_has_said_is_done_outlives_a_power_cut() {
    let home = home!();
    let disk = PowerCutDisk::new(home.path("state"));

    // The power is cut as soon as each command has exited.
    home.enroll_file("disk", "1MiB");
    disk.cut_power();
    home.write_plan(&["do = 'fill'"]);
    let mut reports = Vec::new();
    for drive in ["--drive disk", "--sim textbook", "--drive disk", "--sim textbook"] {
        reports.push(home.json(&format!("run plan.toml {drive}")));
        disk.cut_power();
    }
    home.run("baseline pin golden 2", 0);
    disk.cut_power();
    home.run("backup state/lab.backup", 0);
    disk.cut_power();

    for (run, report) in (1..).zip(reports) {
        assert_eq!(home.json(&format!("report {run}")), report);
        assert!(!list(&row(&report_with_samples(&home, run), "fill")["samples"]).is_empty());
    }
    assert_eq!(column(&home.json("baseline list")["baselines"], "run"), ["2"]);
    assert_eq!(home.json("restore state/lab.backup --check")["runs"], 4);
}

/// The environment variable `CUTS` says how many times the power is cut.
#[test]
#[ignore = "needs root"]
fn a_coordinator_whose_power_is_cut_again_and_again_loses_nothing_that_it_acknowledged() {
    let home = home!();
    let rig = home!();
    let disk = PowerCutDisk::new(home.path("state"));
    let cut_count = match std::env::var("CUTS") {
        Ok(count) => count.parse().unwrap(),
        Err(_) => DEFAULT_CUT_COUNT,
    };
    let mut coordinator = home.start_coordinator();
    let token = home.create_token("join");
    let _agent = start_remote_agent(&rig, "--sim textbook --sim-speed 100", &home, &token);
    let address = coordinator_address(&home);
    home.write_plan(&["name = 'w', do = 'random-write', rate = '500 IOPS', duration = '120s'"]);

    for run in 1..=cut_count {
        home.json("submit plan.toml --on host=rig --seed 7");
        // Each run is cut after a different number of its 120 samples.
        home.await_samples(run, "w", 1 + run as usize * 47 % 120);
        drop(coordinator);
        disk.cut_power();
        coordinator = restart_coordinator(&home, &address);
    }

    // A simulated drive gives the same figures for the same seed, so one more run is the reference.
    home.run("run plan.toml --sim textbook --seed 7", 0);
    let final_row = |run| {
        home.run(&format!("watch {run}"), 0);
        row(&report_with_samples(&home, run), "w").clone()
    };
    let undisturbed = final_row(cut_count + 1);
    for run in 1..=cut_count {
        let disturbed = final_row(run);
        for key in ["attempt", "write", "samples"] {
            assert_eq!(disturbed[key], undisturbed[key], "`{key}` of run {run}");
        }
    }
}

/// Returns how many samples of the plan's second step are in the spool at `path`.
fn spooled_samples_of_second_step(path: &Path) -> usize {
    let entries = SpoolReader::open(path).unwrap().0.read(0..u64::MAX).unwrap();
    entries
        .iter()
        .filter(|entry| matches!(entry.event, Event::Sampled(RowId { step: 1, .. }, _)))
        .count()
}

#[test]
#[ignore = "needs root"]
fn an_agent_whose_power_is_cut_comes_back_as_itself_with_what_it_had_measured() {
    let home = home!();
    let rig = home!();
    let rig_disk = PowerCutDisk::new(rig.path("state"));
    rig.enroll_file("disk", "8MiB");
    let coordinator = home.start_coordinator();
    let token = home.create_token("join");
    let address = coordinator_address(&home);
    let agent = start_remote_agent(&rig, "", &home, &token);
    home.write_plan(&[
        "name = 'first', do = 'random-write', rate = '100 IOPS', duration = '4s'",
        "name = 'second', do = 'random-write', rate = '100 IOPS', duration = '1h'",
    ]);
    home.json("submit plan.toml --on drive=disk --set target.retries=0");
    home.await_samples(1, "first", 1);

    // The coordinator is killed first, so that the later samples exist only in the agent's spool.
    drop(coordinator);
    let spool = spool::list(&rig.path("state/agents/rig/spool")).unwrap().remove(0);
    eventually("the second step to have samples", || spooled_samples_of_second_step(&spool) >= 2);
    drop(agent);
    rig_disk.cut_power();

    let _coordinator = restart_coordinator(&home, &address);
    let _agent = start_remote_agent(&rig, "", &home, &token);
    let report = home.run("watch 1 --json", 3).json();
    assert_eq!(column(&report["results"], "status"), ["done", "interrupted"]);

    let report = report_with_samples(&home, 1);
    assert_eq!(list(&row(&report, "first")["samples"]).len(), 4, "{report}");
    // The last sample that the test saw in the spool may not have been synced.
    assert!(!list(&row(&report, "second")["samples"]).is_empty(), "{report}");

    // The agent still has its drive, and takes new work.
    home.run("submit plan.toml --on drive=disk --set second.duration=0.1s --wait", 0);
}
