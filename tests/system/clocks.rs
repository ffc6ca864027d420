//! Machines whose clocks are wrong.

use std::fs;
use std::process::Command;

use ssdrig_tests::host::system;
use ssdrig_tests::{Home, Signal, column, eventually, home, number};

const YEAR_S: f64 = 365.0 * 86_400.0;

/// The binary with `arguments`, on a clock that is out by `offset`, such as `-365d`.
fn with_clock(home: &Home, offset: &str, arguments: &str) -> Command {
    let mut command = home.command(arguments);
    command.env("LD_PRELOAD", system("faketime -m -f +0d printenv LD_PRELOAD"));
    command.env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    command
}

#[test]
#[ignore = "needs faketime"]
fn an_agent_that_is_a_year_slow_is_reported_and_its_new_run_is_not_pruned() {
    let home = home!();
    let coordinator = home.coordinator();
    let _agent = home.start(&mut with_clock(&home, "-365d", "agent --name rig --sim textbook"));
    eventually("the agent", || column(&home.json("agents")["agents"], "host") == ["rig"]);
    home.run("submit power --on host=rig --wait", 0);
    assert_eq!(home.json("prune --older-than 90d")["runs"], 0);
    let skew_s = number(&home.json("agents")["agents"][0]["clock_skew_seconds"]);
    assert!((skew_s + YEAR_S).abs() < 60.0, "{skew_s}");
    coordinator.says("clock");
}

#[test]
#[ignore = "needs faketime"]
fn a_coordinator_whose_clock_jumps_ahead_prunes_nothing_unasked() {
    let home = home!();
    (0..3).for_each(|_| drop(home.run("run power --sim textbook", 0)));
    fs::write(home.path("state/lab.toml"), "keep_runs = '90d'").unwrap();
    let coordinator =
        home.start(&mut with_clock(&home, "+365d", "coordinator --listen 127.0.0.1:0"));
    coordinator.says("If this machine's clock is right");
    coordinator.signal(Signal::TERM);
    coordinator.ends_with(0);
    assert_eq!(column(&home.json("runs")["runs"], "run"), ["3", "2", "1"]);
}
