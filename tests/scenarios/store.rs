//! Backups, retention, and the formats that every later version must open.

use std::fs;
use std::path::Path;

use serde_json::Value;
use ssdrig_tests::host::disk_bytes;
use ssdrig_tests::{column, eventually, home, list, row};

use crate::ENDLESS;

#[test]
fn a_backup_of_a_working_lab_restores_elsewhere_with_its_runs_and_its_tokens() {
    let (home, other) = (home!(), home!());
    home.write("plan.toml", ENDLESS);
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig --sim textbook --sim-speed 20");
    home.run("submit plan.toml --on host=rig --set endless.duration=3s --wait", 0);
    let token = home.token("create dana --role viewer");
    home.json("submit plan.toml --on host=rig");
    home.await_samples(2, "endless", 5);
    home.run("backup plan.toml", 4).said("is not a backup");
    home.run("backup lab.backup", 0);
    home.run("restore lab.backup", 2).said("in use");
    assert_eq!(home.json("restore lab.backup --check")["open_runs"], 1);

    let mut backup = home.read("lab.backup");
    other.write("lab.backup", &backup);
    backup[2000] ^= 1;
    other.write("flipped.backup", &backup);
    other.run("restore flipped.backup", 2).said("damaged");
    other.run("restore lab.backup", 0);
    other.plan(&["do = 'flush'"]);
    assert_eq!(other.json("run plan.toml --sim textbook")["run"], "2001");
    let _restored = other.coordinator();
    let report = other
        .remote("report 1 --samples --json", &crate::api::contact(&other).address, &token)
        .ends_with(0)
        .json();
    assert_eq!(report, home.json("report 1 --samples"));
    assert_eq!(
        column(&other.json("token list")["tokens"], "name")
            .iter()
            .filter(|it| **it == "operator")
            .count(),
        1
    );
    assert!(list(&row(&other.json("report 2 --samples"), "endless")["samples"]).len() >= 5);
}

#[test]
fn pruning_frees_the_disk_and_spares_baselines() {
    let home = home!();
    home.plan(&["do = 'random-write', rate = '1 IOPS', duration = '10h'"]);
    (0..4).for_each(|_| drop(home.run("run plan.toml --sim textbook", 0)));
    home.run("baseline pin golden 2", 0);
    let (before, golden) = (disk_bytes(&home.path("state")), home.json("report 2"));
    assert!(before < 4 * 36_000 * 100, "{before}");
    assert_eq!(home.json("prune --older-than 1h")["runs"], 0);
    home.run("prune --older-than 3m", 2).said("such as 90d");

    home.write("state/lab.toml", "keep_runs = '1ms'");
    let coordinator = home.coordinator();
    eventually("retention", || column(&home.json("runs")["runs"], "run") == ["2"]);
    drop(coordinator);
    assert!(home.json("report 2") == golden && disk_bytes(&home.path("state")) < before / 2);
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target)
        } else {
            _ = fs::copy(entry.path(), target).unwrap()
        }
    }
}

/// Whether `found` has all of `expected`. A later version may add keys.
fn includes(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(keys)) => {
            keys.iter().all(|(key, it)| found.get(key).is_some_and(|found| includes(found, it)))
        }
        (Value::Array(found), Value::Array(items)) => {
            found.len() == items.len()
                && found.iter().zip(items).all(|(found, it)| includes(found, it))
        }
        _ => found == expected,
    }
}

#[test]
fn format_1_opens_whole() {
    let (home, restored, fixture) = (
        home!(),
        home!(),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1"),
    );
    copy(&fixture.join("home"), &home.path("state"));
    restored.write("lab.backup", fs::read(fixture.join("lab.backup")).unwrap());
    restored.run("restore lab.backup", 0);
    let _coordinators = [home.coordinator(), restored.coordinator()];
    let expected: Value =
        serde_json::from_slice(&fs::read(fixture.join("expected.json")).unwrap()).unwrap();
    for (home, part) in [(&home, "store"), (&restored, "store"), (&home, "home")] {
        for (command, expected) in expected[part].as_object().unwrap() {
            assert!(includes(&home.json(command), expected), "{command}: {}", home.json(command));
        }
    }
}

#[test]
fn a_backup_from_the_wrong_home_does_not_replace_the_labs() {
    let (lab, other) = (home!(), home!());
    lab.run("run power --sim textbook", 0);
    lab.run("backup lab.backup", 0);
    let backup = format!("backup {}", lab.path("lab.backup").display());
    other.run(&backup, 2).said("nothing to back up");
    let _coordinator = other.coordinator();
    other.run(&backup, 4).said("is kept");
    assert_eq!(lab.json("restore lab.backup --check")["runs"], 1);
}

#[test]
fn a_run_that_a_restored_coordinator_never_knew_can_be_stored_from_its_agents_spool() {
    let (home, other) = (home!(), home!());
    home.write("plan.toml", ENDLESS);
    let coordinator = home.coordinator();
    let agent = home.agent("--name rig --sim textbook --sim-speed 20");
    home.run("backup lab.backup", 0);
    home.run("submit plan.toml --on host=rig", 0);
    home.await_samples(1, "endless", 5);
    drop(coordinator);
    fs::remove_dir_all(home.path("state/store")).unwrap();
    home.run("restore lab.backup", 0);
    let _coordinator = home.coordinator();
    agent.says("does not know this part");

    fs::create_dir_all(other.path("state/spool")).unwrap();
    eventually("the spool to be set aside", || {
        let spool = fs::read_dir(home.path("state/agents/rig/spool"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        spool.extension().unwrap() == "disowned"
            && fs::rename(spool, other.path("state/spool/a.spool")).is_ok()
    });
    assert!(list(&row(&other.json("report 1 --samples"), "endless")["samples"]).len() >= 5);
}
