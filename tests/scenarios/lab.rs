//! When nothing goes wrong, a coordinator and its agents queue plans, run them on the drives that
//! were selected, and keep the same results as a local run would give.

use std::time::Instant;

use serde_json::{Value, json};
use ssdrig_tests::{Signal, column, eventually, home, list, number, row};

use crate::inputs::{ENDLESS_PLAN, SMALL_TORTURE_FLAGS, TOGETHER_PLAN};
use crate::outputs::is_all_zeros;

#[test]
fn plans_run_on_two_agents_and_their_reports_survive_a_restart() {
    let home = home!();
    for name in ["a", "b"] {
        home.enroll_file(name, "16MiB");
    }
    home.write("together.toml", TOGETHER_PLAN);
    let coordinator = home.start_coordinator();
    let _agents = [
        home.start_agent("--name rig1"),
        home.start_agent("--name rig2 --sim textbook --sim textbook"),
    ];
    assert_eq!(column(&home.json("drives")["drives"], "host"), ["rig1", "rig1", "rig2", "rig2"]);

    let real =
        home.json(&format!("submit torture --on host=rig1,drive=b {SMALL_TORTURE_FLAGS} --wait"));
    assert_eq!(real["verdict"], "pass");
    assert_eq!(row(&real, "torture")["drive"], "b");
    assert!(!is_all_zeros(&home.read("b.img")));
    assert!(is_all_zeros(&home.read("a.img")));

    let on_rig1 = home.json("submit together.toml --on host=rig1 --wait");
    let on_rig2 = home.json("submit together.toml --on host=rig2 --wait");
    assert_eq!(on_rig1["totals"][1]["drives"], json!(["rig1/a", "rig1/b"]));
    assert_eq!(on_rig2["totals"][1]["drives"], json!(["rig2/textbook-1", "rig2/textbook-2"]));

    // The reports are the same with no coordinator, and with a new one.
    let reports = || [1, 2, 3].map(|run| home.json(&format!("report {run}")));
    let expected = [real, on_rig1, on_rig2];
    drop(coordinator);
    assert_eq!(reports(), expected);
    let _coordinator = home.start_coordinator();
    assert_eq!(reports(), expected);
    let again = home.json("submit together.toml --on host=rig2 --wait");
    assert_eq!(again["run"], "4");
    assert_eq!(again["verdict"], "pass");
}

#[test]
fn a_seeded_plan_gives_the_same_numbers_locally_and_through_the_lab() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    home.run("submit torture --on host=rig --shorten 200 --seed 7 --wait", 0);
    home.run("run torture --sim textbook --shorten 200 --seed 7", 0);

    let rows_without_host = |run: u32| {
        let mut rows = home.json(&format!("report {run} --samples"))["results"].take();
        for row in rows.as_array_mut().unwrap() {
            row["host"] = Value::Null;
        }
        rows
    };
    let lab = rows_without_host(1);
    let local = rows_without_host(2);
    assert_eq!(lab, local);
    // The step `torture` lasts an hour, which `--shorten 200` makes 18 s.
    assert_eq!(list(&lab[3]["samples"]).len(), 18);
}

#[test]
fn a_run_waits_for_its_drive_and_cancelling_frees_it() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 20");

    let submit = "submit plan.toml --on drive=textbook";
    assert_eq!(home.json(submit), json!({"run": "1"}));
    home.json(submit);
    let third = home.spawn(&format!("{submit} --set endless.duration=1s --wait"));
    third.await_stderr("waiting: run 1 is using rig/textbook");
    assert_eq!(home.json("drives")["drives"][0]["run"], "1");
    let queued = home.json("report 2");
    assert_eq!(queued["state"], "queued");
    assert!(queued["verdict"].is_null());
    assert_eq!(column(&queued["results"], "status"), ["pending"; 3]);

    home.await_samples(1, "endless", 2);
    home.run("cancel 2", 0);
    home.run("cancel 1", 0);
    third.assert_exit(0);

    let first = home.run("watch 1 --json", 5).json();
    assert_eq!(column(&first["results"], "status"), ["done", "cancelled", "cancelled"]);
    assert!(number(&row(&first, "endless")["seconds"]) >= 2.0);
    assert_eq!(home.json("cancel 1")["already_ended"], true);
}

#[test]
fn ctrl_c_only_detaches_a_watcher() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 1");

    for command in ["submit plan.toml --on host=rig --wait", "watch 1"] {
        let watcher = home.spawn(command);
        watcher.await_stderr("endless");
        watcher.signal(Signal::INT);
        watcher.assert_exit(130).assert_stderr_has("ssdrig cancel 1");
        assert_eq!(home.json("report 1")["state"], "running");
    }
}

#[test]
fn a_paced_simulation_never_runs_ahead_of_its_speed() {
    let home = home!();
    home.write("plan.toml", "step = [{ do = 'idle', duration = '10s' }]");
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 10");

    let began = Instant::now();
    assert_eq!(row(&home.json("submit plan.toml --on host=rig --wait"), "idle")["seconds"], 10.0);
    // At ten times real speed, 10 simulated seconds take one real second.
    assert!(began.elapsed().as_secs_f64() >= 0.98);
}

#[test]
fn a_selector_never_means_all_and_a_drive_enrolled_later_is_offered() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");

    home.run("submit torture", 2).assert_stderr_has("--on");
    home.run("submit torture --on=", 2).assert_stderr_has("KEY=VALUE");
    home.run("submit torture --on pool=review", 2).assert_stderr_has("the lab has rig/textbook");

    home.run("enroll disk.img --name disk --create 1MiB --label pool=review --yes", 0);
    eventually("the offer", || column(&home.json("drives")["drives"], "state") == ["free"; 2]);

    home.write("plan.toml", "target.select = { host = 'r?g' }\nstep = [{ do = 'flush' }]");
    let on_the_pool = home.json("submit plan.toml --wait --on pool=review");
    assert_eq!(column(&on_the_pool["results"], "drive"), ["disk"]);
    let on_all = home.json("submit plan.toml --wait --count all");
    assert_eq!(column(&on_all["results"], "drive"), ["disk", "textbook"]);
}

#[test]
fn real_and_simulated_bays_can_start_together_but_are_never_added_up() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write("plan.toml", TOGETHER_PLAN);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");

    let report = home.json("submit plan.toml --on host=rig --set write.matrix={bays=[2]} --wait");

    assert!(list(&report["totals"]).iter().all(|total| list(&total["drives"]).len() == 1));
    assert_eq!(list(&report["totals"]).len(), 2);
}
