//! A lab runs nothing on a drive that has failed, is missing, has been unenrolled, or is held by a
//! local run. It uses the drive again once it is released or comes back.

use std::fs::{self, File};

use ssdrig_tests::{Signal, column, home};

use crate::assertions::assert_contains;
use crate::inputs::ENDLESS_PLAN;
use crate::test_lab::await_states;

#[test]
fn a_lost_drive_is_passed_over_until_it_is_released_and_its_agent_goes_on() {
    let home = home!();
    for name in ["a", "b"] {
        home.enroll_file(name, "8MiB");
    }
    let _coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig");
    home.write("endless.toml", ENDLESS_PLAN);
    let run = home.spawn("submit endless.toml --on drive=a --set endless.span=1MiB --wait");
    home.await_samples(1, "endless", 1);

    // Truncating the file loses the drive. The file then gets its size back.
    let file = File::create(home.path("a.img")).unwrap();
    assert_contains(&run.assert_exit(1).stdout, "quarantined");
    file.set_len(8 << 20).unwrap();
    drop(file);

    // The quarantine outlasts both a restart of the agent and a new enrolment.
    drop(agent);
    let _agent = home.start_agent("--name rig");
    home.run("enroll a.img --name a --yes --overwrite", 0).assert_stderr_has("still quarantined");
    await_states(&home, &["quarantined", "free"]);
    home.write_plan(&["do = 'fill'"]);
    assert_eq!(home.json("submit plan.toml --on host=rig --wait")["results"][0]["drive"], "b");
    let both = home.run("submit plan.toml --on host=rig --count all --wait --json", 4).json();
    assert_eq!(column(&both["results"], "status"), ["skipped", "done"]);
    assert!(both["reasons"][0].as_str().unwrap().contains("it failed run 1 (drive-lost"));

    // Deleting the record of a quarantine does not end it.
    let record = home.read("state/drives/a.quarantine");
    fs::remove_file(home.path("state/drives/a.quarantine")).unwrap();
    home.run("run plan.toml --drive a", 4).assert_stderr_has("the record of why is damaged");
    home.write("state/drives/a.quarantine", record);

    assert_contains(&home.run("release a", 0).stdout, "drive-lost");
    home.run("submit plan.toml --on drive=a --wait", 0);
    home.run("release c", 2);
}

#[test]
fn the_lab_sees_a_drive_go_and_come_back_and_waits_for_a_local_run() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");

    fs::rename(home.path("disk.img"), home.path("away.img")).unwrap();
    await_states(&home, &["missing"]);
    fs::rename(home.path("away.img"), home.path("disk.img")).unwrap();
    await_states(&home, &["free"]);

    home.write("endless.toml", ENDLESS_PLAN);
    let local = home.spawn("run endless.toml --drive disk");
    await_states(&home, &["held"]);
    home.write_plan(&["do = 'fill'"]);
    let queued = home.spawn("submit plan.toml --on drive=disk --wait");
    queued.await_stderr(&format!("is in a local run: process {}", local.id()));
    local.signal(Signal::INT);
    queued.assert_exit(0);
}

#[test]
fn unenrolling_stops_a_run_and_a_report_is_never_written_over_a_drive() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    home.write("plan.toml", ENDLESS_PLAN);
    let run = home.spawn("run plan.toml --drive disk --json");
    home.await_samples(1, "endless", 1);

    home.run("report 1 --out disk.img", 4).assert_stderr_has("it is the drive disk");

    home.run("unenroll disk", 0);
    assert_eq!(
        column(&run.assert_exit(4).json()["results"], "status"),
        ["done", "interrupted", "skipped"]
    );
}
