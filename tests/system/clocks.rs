//! Tests of an agent and a coordinator whose clocks are wrong by a year.

use std::process::Command;

use ssdrig_tests::host::run_program;
use ssdrig_tests::{Home, Signal, column, eventually, home, number};

const SECONDS_PER_YEAR: f64 = 365.0 * 86_400.0;

/// Prepares a command that runs the binary with `arguments`, and with a wall clock that is wrong by
/// `offset`, such as `-365d`. Its monotonic clock is left alone.
fn command_with_wrong_clock(home: &Home, offset: &str, arguments: &str) -> Command {
    // The `faketime` program is only asked where its library is.
    let library = run_program("faketime -m -f +0d printenv LD_PRELOAD");
    let mut command = home.command(arguments);
    command.env("LD_PRELOAD", library);
    command.env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    command
}

#[test]
#[ignore = "needs faketime"]
fn an_agent_that_is_a_year_slow_is_reported_and_its_new_run_is_not_pruned() {
    let home = home!();
    let coordinator = home.start_coordinator();
    let mut command = command_with_wrong_clock(&home, "-365d", "agent --name rig --sim textbook");
    let _agent = home.start(&mut command);
    eventually("the agent", || column(&home.json("agents")["agents"], "host") == ["rig"]);

    home.run("submit power --on host=rig --wait", 0);

    assert_eq!(home.json("prune --older-than 90d")["runs"], 0);
    let skew_s = number(&home.json("agents")["agents"][0]["clock_skew_seconds"]);
    assert!((skew_s + SECONDS_PER_YEAR).abs() < 60.0, "{skew_s}");
    coordinator.await_stderr("clock");
}

#[test]
#[ignore = "needs faketime"]
fn a_coordinator_whose_clock_jumps_ahead_prunes_nothing_unasked() {
    let home = home!();
    for _ in 0..3 {
        home.run("run power --sim textbook", 0);
    }
    home.write("state/lab.toml", "keep_runs = '90d'");

    // By this coordinator's clock, all three runs are past their 90 days.
    let mut command = command_with_wrong_clock(&home, "+365d", "coordinator --listen 127.0.0.1:0");
    let coordinator = home.start(&mut command);
    coordinator.await_stderr("If this machine's clock is right");
    coordinator.signal(Signal::TERM);
    coordinator.assert_exit(0);

    assert_eq!(column(&home.json("runs")["runs"], "run"), ["3", "2", "1"]);
}
