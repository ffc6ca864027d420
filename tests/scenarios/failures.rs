//! A failure shows at once and everywhere, before any lesser reason, and whatever happens next.

use serde_json::Value;
use ssdrig_tests::{Process, column, eventually};

use crate::test_lab::TestLab;

/// The reason that a run gives when it loses the drive that `faulty.toml` models.
const DRIVE_LOST_REASON: &str = "drive rig/faulty failed (drive-lost)";

/// These methods set up and await the failures that the scenarios below look for.
impl TestLab {
    /// Waits until a step of run 1 has failed.
    fn await_failed_step(&self) {
        eventually("a step to fail", || {
            column(&self.home.json("report 1")["results"], "status").contains(&"failed")
        });
    }

    fn newest_run(&self) -> Value {
        self.home.json("runs")["runs"][0].clone()
    }

    /// Starts run 1, in which one drive is lost while the other goes on in the same part. Returns
    /// the agent.
    fn lose_a_drive_of_two(&self) -> Process {
        let agent =
            self.home.start_agent("--name rig --sim faulty.toml --sim textbook --sim-speed 1");
        self.home
            .run("submit endless.toml --on host=rig --count all --set target.together=true", 0);
        self.await_failed_step();
        agent
    }

    /// Ends run 1 by a cancel, after one of its two drives has failed.
    fn cancel_after_a_failure(&self) {
        let _agent =
            self.home.start_agent("--name rig --sim faulty.toml --sim textbook --sim-speed 1");
        self.home.run("submit endless.toml --on host=rig --count all", 0);
        self.await_failed_step();
        self.home.run("cancel 1", 0);
        self.home.run("watch 1", 1);
    }
}

#[test]
fn the_history_blames_the_failed_drive_before_an_offline_host() {
    let lab = TestLab::start();
    lab.add_offline_host("away", 1);
    let _agent = lab.home.start_agent("--name rig --sim faulty.toml");

    lab.home.run("submit plan.toml --on host=* --count all", 0);
    lab.await_failed_step();
    lab.home.run("abandon away", 0);
    lab.home.run("watch 1", 1);

    assert_eq!(lab.newest_run()["reason"], DRIVE_LOST_REASON);
    lab.assert_shows(
        "/runs",
        &format!("{DRIVE_LOST_REASON}, <a href=\"/runs/1\">and 1 more reason</a>"),
    );
}

#[test]
fn a_run_that_was_cancelled_after_a_failure_is_among_the_failed_and_the_cancelled() {
    let lab = TestLab::start();
    lab.cancel_after_a_failure();
    for path in ["/runs?state=failed", "/runs?state=cancelled", "/"] {
        lab.assert_shows(path, "href=\"/runs/1\"");
    }
}

#[test]
fn the_report_of_a_run_that_was_cancelled_after_a_failure_says_that_it_failed() {
    let lab = TestLab::start();
    lab.cancel_after_a_failure();
    let report = lab.home.run("report 1", 0).stdout;
    assert!(report.starts_with("Run 1: endless, failed"), "{report}");
}

#[test]
fn the_metrics_count_a_run_that_was_cancelled_after_a_failure() {
    let lab = TestLab::start();
    lab.cancel_after_a_failure();
    let metrics = lab.page("/metrics");
    let is_of_failed_runs =
        |line: &&str| line.starts_with("ssdrig_runs_ended") && line.contains("\"fail\"");
    let line = metrics.lines().find(is_of_failed_runs).unwrap();
    assert!(line.ends_with(" 1"), "{line}");
}

#[test]
fn a_drive_that_is_lost_in_an_open_run_shows_on_the_first_page_and_the_others() {
    let lab = TestLab::start();
    let _agent = lab.lose_a_drive_of_two();
    for path in ["/", "/runs?state=failed", "/runs?state=running", "/runs/1", "/hosts"] {
        lab.assert_shows(path, DRIVE_LOST_REASON);
    }
}

#[test]
fn the_list_of_runs_has_the_failure_of_an_open_run() {
    let lab = TestLab::start();
    let _agent = lab.lose_a_drive_of_two();
    let table = lab.home.run("runs", 0).stdout;
    assert!(table.contains("failed (still running)"), "{table}");
    assert_eq!(lab.newest_run()["failed"], true);
    assert_eq!(lab.newest_run()["verdict"], Value::Null);
}

#[test]
fn watch_tells_of_a_failure_before_the_run_ends() {
    let lab = TestLab::start();
    let _agent = lab.lose_a_drive_of_two();
    lab.home.spawn("watch 1").await_stderr(&format!("run 1 will not pass: {DRIVE_LOST_REASON}"));
}

#[test]
fn a_failure_in_an_open_run_outlives_a_restart_of_the_coordinator() {
    let lab = TestLab::start();
    drop(lab.lose_a_drive_of_two());

    let lab = lab.restart_coordinator();

    lab.assert_shows("/", DRIVE_LOST_REASON);
}

#[test]
fn a_run_whose_host_is_abandoned_after_a_failure_has_failed() {
    let lab = TestLab::start();
    drop(lab.lose_a_drive_of_two());
    eventually("the host to be offline", || {
        lab.home.json("agents")["agents"][0]["online"] == false
    });

    lab.home.run("abandon rig", 0);
    assert_eq!(lab.home.run("watch 1 --json", 1).json()["reasons"][0], DRIVE_LOST_REASON);
}

#[test]
fn a_gate_that_has_failed_shows_while_another_drive_waits() {
    let lab = TestLab::start();
    lab.add_offline_host("away", 1);
    let _agent = lab.home.start_agent("--name rig --sim textbook");
    lab.home
        .run("submit plan.toml --on host=* --count all --set plan.gate={step='w',at_least=1e6}", 0);

    eventually("the failure", || lab.newest_run()["reason"] == "a gate failed");
    lab.assert_shows("/runs?state=failed", "a gate failed");
}

#[test]
fn a_night_names_both_of_a_drives_failed_gates() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim textbook");
    lab.apply_campaign(
        "1h",
        "gate = [{ step = 'w', at_least = 1e6 }, { step = 'w', metric = 'iops', at_least = 1e9 }]",
    );

    let night = lab.home.run("campaign run nightly --wait --json", 1).json();
    let junit = lab.home.run("campaign show nightly --format junit", 0).stdout;
    let drives_case = junit.lines().find(|line| line.contains("name=\"rig/textbook\"")).unwrap();

    for text in [night["text"].as_str().unwrap(), drives_case, &lab.page("/campaigns/nightly")] {
        assert!(text.contains("the gate on mb_per_s"), "{text}");
        assert!(text.contains("the gate on iops"), "{text}");
    }
}

#[test]
fn a_night_gives_a_failure_before_what_it_noted_when_it_began() {
    let lab = TestLab::start();
    lab.add_offline_host("away", 1);
    let _agent = lab.home.start_agent("--name rig --sim faulty.toml");
    lab.apply_campaign("1h", "");
    lab.home.run("abandon away", 0);

    let night = lab.home.run("campaign run nightly --wait --json", 1).json();
    assert_eq!(night["reasons"][0], format!("rig/faulty in run 1: {DRIVE_LOST_REASON}"));
    assert!(
        night["reasons"][1].as_str().unwrap().starts_with("the campaign had 2 drives"),
        "{night}"
    );
}

#[test]
fn a_night_that_is_under_way_shows_its_failure() {
    let lab = TestLab::start();
    lab.add_offline_host("away", 1);
    let _agent = lab.home.start_agent("--name rig --sim faulty.toml");
    lab.apply_campaign("1h", "");

    lab.home.run("campaign run nightly", 0);
    lab.await_failed_step();

    lab.assert_shows("/campaigns", "fail (still under way)");
    assert_eq!(
        lab.home.json("campaign show nightly")["nights"][0]["reasons"][0],
        format!("run 1: {DRIVE_LOST_REASON}")
    );
}

#[test]
fn a_night_keeps_a_failure_although_another_of_its_runs_was_pruned() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim faulty.toml --sim textbook --sim-speed 1");
    lab.apply_campaign("1h", "[[plan]]\nname = 'endless.toml'");

    // The night has two runs. Run 1 fails and is pruned while run 2, the endless one, goes on.
    let night = lab.home.spawn("campaign run nightly --wait");
    night.await_stderr("has begun");
    lab.home.run("watch 1", 1);
    eventually("run 1 to be pruned", || lab.home.json("prune --older-than 1s")["runs"] == 1);
    eventually("run 2 to fail", || lab.home.json("report 2")["reasons"][0] == DRIVE_LOST_REASON);
    lab.home.run("cancel 2", 0);

    night.assert_exit(1);
}
