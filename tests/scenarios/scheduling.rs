//! A queued run says why it waits, and starts when it can. Operators can drain, reserve and
//! abandon, and one bad host does not hold up the queue.

use ssdrig_tests::{Signal, column, eventually, home, list, number, row};

use crate::assertions::assert_contains;
use crate::inputs::{ENDLESS_PLAN, TOGETHER_PLAN};
use crate::test_lab::read_connection_info;

#[test]
fn a_queued_run_says_why_it_waits_through_a_drain_a_reservation_and_a_restart() {
    let home = home!();
    home.write_plan(&["do = 'flush'"]);
    let coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    let token = home.create_token("create dana --role submitter");
    home.run("drain rig", 0);
    home.run("reserve rig/textbook", 0);
    home.spawn_remote(
        "submit plan.toml --on host=rig",
        &read_connection_info(&home).address,
        &token,
    )
    .assert_exit(0);
    drop(coordinator);
    let _coordinator = home.start_coordinator();

    let await_reason = |reason: &str| {
        eventually(reason, || {
            let runs = home.json("runs");
            let oldest_run = list(&runs["runs"]).last().unwrap();
            oldest_run["waiting"] == reason
        })
    };
    await_reason("rig is drained");
    home.run("drain rig --undo", 0);
    await_reason("rig/textbook is reserved by operator");

    // The operator's own run may use the reserved drive, while dana's waits.
    home.run("submit plan.toml --on host=rig --wait", 0);
    home.run("reserve rig/textbook --undo", 0);
    assert_eq!(home.json("watch 1")["submitter"], "dana");

    home.run("drain rug", 2).assert_stderr_has("did you mean `rig`?");
    assert_eq!(
        column(&home.json("audit --limit 5")["audit"], "who"),
        ["operator", "operator", "operator", "dana", "operator"]
    );
}

#[test]
fn a_key_makes_one_run_and_a_rerun_repeats_it_exactly() {
    let home = home!();
    home.write_plan(&["name = 'w', do = 'random-mixed', duration = '1s'"]);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim vertex2-50 --sim textbook");
    let submit = "submit plan.toml --on drive=textbook --key tuesday --wait";

    let first = home.json(submit);
    let again = home.json(submit);
    let rerun = home.json("rerun 1 --wait");

    assert_eq!(again, first);
    assert_eq!(rerun["run"], "2");
    assert_eq!(rerun["results"], first["results"]);
    home.run(&format!("{submit} --set w.duration=2s"), 2)
        .assert_stderr_has("asked for something else");
}

#[test]
fn a_machine_that_is_down_has_its_row_with_the_reason_at_the_deadline_or_when_it_is_given_up() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let _coordinator = home.start_coordinator();
    let _up = home.start_agent("--name up --sim textbook");
    let down = home.start_agent("--name down --sim textbook --sim-speed 1");
    home.json("submit plan.toml --on host=down");
    home.await_samples(1, "first", 1);
    home.run("abandon down", 2).assert_stderr_has("is online");
    drop(down);

    let submit = "submit plan.toml --on host=* --count all --set endless.duration=1s \
                  --finish-within 5s --wait --json";
    let late = home.run(submit, 3).json();
    assert_eq!(
        column(&late["results"], "status"),
        ["skipped", "skipped", "skipped", "done", "done", "done"]
    );
    assert_contains(&row(&late, "first")["notes"].to_string(), "down is offline");

    assert_eq!(home.json("abandon down")["runs"][0], "1");
    assert_eq!(home.run("watch 1 --json", 3).json()["reasons"][0], "operator gave up on down");
}

#[test]
fn a_group_spans_hosts_and_reports_its_skew_or_gives_up_on_a_host_that_stalls() {
    let home = home!();
    home.write("plan.toml", TOGETHER_PLAN);
    let _coordinator = home.start_coordinator();
    let agents =
        ["rig1", "rig2"].map(|name| home.start_agent(&format!("--name {name} --sim textbook")));

    let report = home.json("submit plan.toml --on host=* --wait");
    let both = &report["totals"][1];
    assert_eq!(list(&both["drives"]).len(), 2, "{both}");
    assert!(number(&both["skew_seconds"]) > 0.0, "{both}");
    // Each drive writes about 328 MB/s.
    assert!(number(&both["write"]["mb_per_s"]) > 600.0, "{both}");

    agents[1].signal(Signal::STOP);
    let watcher =
        home.spawn("submit plan.toml --on host=* --set target.barrier_timeout=0.5s --wait");
    agents[0].await_stderr("within the barrier_timeout");
    agents[1].signal(Signal::CONT);
    assert_contains(&watcher.assert_exit(3).stdout, "the other hosts were not ready");
}

#[test]
fn a_host_that_cannot_keep_results_does_not_swallow_the_queue() {
    let home = home!();
    home.write_plan(&["do = 'flush'"]);
    let _coordinator = home.start_coordinator();
    let _agents = ["a", "b"].map(|name| home.start_agent(&format!("--name {name} --sim textbook")));

    // Host `a` cannot create a spool once a file has taken the place of its folder.
    let spool = home.path("state/agents/a/spool");
    eventually("a file in the spool's place", || {
        std::fs::remove_dir(&spool).and_then(|()| std::fs::write(&spool, "")).is_ok()
    });
    eventually("the drive to be unready", || {
        column(&home.json("drives")["drives"], "state") == ["unready", "free"]
    });

    assert_eq!(row(&home.json("submit plan.toml --on host=* --wait"), "flush")["host"], "b");
}
