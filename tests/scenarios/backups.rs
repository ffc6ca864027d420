//! A backup, whether taken by hand or on a schedule, restores the whole lab. A bad backup never
//! replaces a good one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;
use ssdrig_tests::web::get;
use ssdrig_tests::{Home, column, eventually, files_in, flip_bit, home, list, row};

use crate::assertions::assert_contains;
use crate::inputs::ENDLESS_PLAN;
use crate::test_lab::read_connection_info;

#[test]
fn a_backup_of_a_working_lab_restores_elsewhere_with_its_runs_and_its_tokens() {
    let home = home!();
    let other = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 20");
    home.run("submit plan.toml --on host=rig --set endless.duration=3s --wait", 0);
    let token = home.create_token("create dana --role viewer");
    home.json("submit plan.toml --on host=rig");
    home.await_samples(2, "endless", 5);

    // Run 1 has ended, and run 2 is still going when the backup is taken.
    home.run("backup plan.toml", 4).assert_stderr_has("is not a backup");
    home.run("backup lab.backup", 0);
    home.run("restore lab.backup", 2).assert_stderr_has("in use");
    assert_eq!(home.json("restore lab.backup --check")["open_runs"], 1);

    let mut backup = home.read("lab.backup");
    other.write("lab.backup", &backup);
    backup[2000] ^= 1;
    other.write("flipped.backup", &backup);
    other.run("restore flipped.backup", 2).assert_stderr_has("damaged");

    other.run("restore lab.backup", 0);
    other.write_plan(&["do = 'flush'"]);

    // Run numbers jump ahead after a restore, so that a lost run's number is not used again.
    assert_eq!(other.json("run plan.toml --sim textbook")["run"], "2001");

    let _restored = other.start_coordinator();
    let report = other
        .spawn_remote("report 1 --samples --json", &read_connection_info(&other).address, &token)
        .assert_exit(0)
        .json();
    assert_eq!(report, home.json("report 1 --samples"));
    let tokens = other.json("token list");
    let token_names = column(&tokens["tokens"], "name");
    assert_eq!(token_names.iter().filter(|name| **name == "operator").count(), 1);
    let open_run = other.json("report 2 --samples");
    assert!(list(&row(&open_run, "endless")["samples"]).len() >= 5);
}

#[test]
fn a_backup_from_the_wrong_home_does_not_replace_the_labs() {
    let lab = home!();
    let other = home!();
    lab.run("run power --sim textbook", 0);
    lab.run("backup lab.backup", 0);

    let backup = format!("backup {}", lab.path("lab.backup").display());
    other.run(&backup, 2).assert_stderr_has("nothing to back up");
    let _coordinator = other.start_coordinator();
    other.run(&backup, 4).assert_stderr_has("is kept");

    assert_eq!(lab.json("restore lab.backup --check")["runs"], 1);
}

#[test]
fn agents_deliver_what_they_still_hold_to_a_restored_coordinator() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig --sim textbook --sim-speed 20");
    home.run("backup lab.backup", 0);
    home.run("submit plan.toml --on host=rig --set endless.duration=60s", 0);
    home.await_samples(1, "endless", 5);

    // The run ends in the agent's spool, and the store goes back to a time before it was submitted.
    drop(coordinator);
    agent.await_stderr("work on the assigned drives ended");
    fs::remove_dir_all(home.path("state/store")).unwrap();
    home.run("restore lab.backup", 0);

    let _coordinator = home.start_coordinator();
    agent.await_stderr("has accepted results that it was not expecting");
    let report = home.json("report 1 --samples");
    assert_eq!(report["verdict"], "pass");
    assert_eq!(list(&row(&report, "endless")["samples"]).len(), 60);
    eventually("the spool to go", || files_in(&home.path("state/agents/rig/spool")).is_empty());
}

#[test]
fn one_backup_restores_the_whole_lab_and_lists_what_may_be_stale() {
    let home = home!();
    let other = home!();
    fs::create_dir(home.path("state")).unwrap();
    home.write("state/lab.toml", "keep_runs = '90d'");
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    home.write("my.log", "fio version 3 iolog\n0 f write 0 4096\n");
    home.write_plan(&["do = 'replay', trace = 'my.log'"]);
    home.write_campaign("host = '*'");
    home.run("campaign apply nightly.toml", 0);
    home.create_token("create dana --role viewer");
    home.run("backup lab.backup", 0);

    let restore = format!("restore {}", home.path("lab.backup").display());
    assert_contains(&other.run(&format!("{restore} --check"), 0).stdout, "dana");
    let stale = &other.json(&restore)["may_be_stale"];
    assert_eq!(stale["campaigns"], json!(["nightly"]));
    assert!(list(&stale["tokens"]).contains(&json!("dana")), "{stale}");
    assert_eq!(other.read("state/lab.toml"), home.read("state/lab.toml"));

    // The campaign and its trace have come back too, so a night passes on a new host.
    let _coordinator = other.start_coordinator();
    let _agent = other.start_agent("--name new --sim textbook");
    other.run("abandon rig", 0);
    other.run("campaign run nightly --wait", 0);
}

#[test]
fn restored_runs_that_are_cancelled_before_their_agent_connects_do_not_start_again() {
    let home = home!();
    home.write("endless.toml", ENDLESS_PLAN);
    let coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig --sim textbook --sim-speed 5");
    for _ in 0..2 {
        home.run("submit endless.toml --on host=rig", 0);
    }
    eventually("run 1 to start", || home.json("report 1")["state"] == "running");
    home.run("backup lab.backup", 0);
    home.run("cancel 2", 0);
    home.run("cancel 1", 0);
    home.run("watch 1", 5);
    drop(agent);
    drop(coordinator);

    fs::rename(home.path("state/store"), home.path("old-store")).unwrap();
    assert_contains(&home.run("restore lab.backup", 0).stdout, "--listen 127.0.0.1:0");
    let hidden = home.spawn("coordinator --listen 127.0.0.1:0");
    hidden.await_stderr("listening");
    home.run("cancel 1", 0);
    home.run("cancel 2", 0);
    drop(hidden);

    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook --sim-speed 5");
    home.run("watch 1", 5);
    assert!(list(&home.json("report 1")["results"]).iter().all(|row| row["attempt"] == 1));
    assert_eq!(home.json("report 2")["results"][0]["seconds"], json!(null));
}

#[test]
fn a_restore_that_is_killed_leaves_nothing_behind() {
    let home = home!();
    let other = home!();
    home.run("run power --sim textbook", 0);
    home.run("backup lab.backup", 0);
    let has_draft = || {
        let entries = entries_if_any(&other.path("state"));
        entries
            .iter()
            .any(|path| path.file_name().unwrap().to_str().unwrap().starts_with("restoring"))
    };

    // Nothing is written to the pipe, so this restore waits until it is killed.
    let mut command = other.command("restore /dev/stdin");
    let stalled = other.start(command.stdin(Stdio::piped()));
    eventually("the restore to begin", has_draft);
    drop(stalled);
    other.run(&format!("restore {}", home.path("lab.backup").display()), 0);

    assert!(!has_draft());
}

/// Returns the paths of the entries in `folder`, or none if the folder does not exist yet.
fn entries_if_any(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// Returns the scheduled backups of `home` that are not marked as damaged, oldest first.
fn intact_backups(home: &Home) -> Vec<PathBuf> {
    let mut paths = entries_if_any(&home.path("state/backups"));
    // An intact backup's name ends with its time in UTC.
    paths.retain(|path| path.to_str().unwrap().ends_with("Z.backup"));
    paths.sort();
    paths
}

#[test]
fn scheduled_backups_rotate_until_the_store_is_damaged() {
    let home = home!();
    home.write_plan(&["do = 'random-write', rate = '20 IOPS', duration = '100s'"]);
    home.run("run plan.toml --sim textbook", 0);
    home.write(
        "state/lab.toml",
        "[backup]\nfolder = 'backups'\nschedule = '* * * * * *'\nkeep = 2",
    );
    fs::create_dir(home.path("state/backups")).unwrap();
    home.write("state/backups/ssdrig-another-lab.backup", "not ours");
    let (coordinator, site) = home.start_coordinator_with_dashboard();
    let page = |path: &str| get(&format!("{site}{path}"), &read_connection_info(&home).token);
    eventually("four backups", || coordinator.stderr().matches("a backup was taken").count() >= 4);

    flip_bit(&home.path("state/store/bays/0/1-0.samples"), 100);
    coordinator.await_stderr("the scheduled backup");
    let intact = intact_backups(&home);
    eventually("the metric", || {
        let metrics = page("/metrics");
        let mut lines = metrics.lines().filter(|line| line.starts_with("ssdrig_backup_failing"));
        lines.any(|line| line.ends_with(" 1"))
    });
    assert!(page("/").contains("The last backup failed"));
    assert!(page("/metrics").contains("ssdrig_backup_age"));
    assert_eq!(intact.len(), 2, "{intact:?}");

    // A damaged backup must not have an intact one's name even for a moment, or a crash could leave
    // it there. So the folder is polled without a pause.
    let failures = || coordinator.stderr().matches("the scheduled backup").count();
    let failures_before = failures();
    eventually("three more failures", || {
        let began = Instant::now();
        while began.elapsed().as_millis() < 500 {
            assert_eq!(intact_backups(&home), intact);
        }
        failures() >= failures_before + 3
    });
    for backup in &intact {
        assert_eq!(home.json(&format!("restore {} --check", backup.display()))["runs"], 1);
    }
    let mut set_aside = files_in(&home.path("state/backups"));
    set_aside.retain(|path| path.to_str().unwrap().ends_with("-damaged.backup"));
    assert_eq!(set_aside.len(), 1, "{set_aside:?}");

    // After a repair, rotation starts again. It keeps the last backup from before the damage.
    drop(coordinator);
    std::thread::sleep(Duration::from_secs(1));
    home.run("store repair", 0);
    let coordinator = home.start_coordinator();
    eventually("three more", || coordinator.stderr().matches("a backup was taken").count() >= 3);
    assert!(intact[1].exists());
    assert!(!intact[0].exists());
    assert_eq!(home.read("state/backups/ssdrig-another-lab.backup"), b"not ours");
}

#[test]
fn mistakes_in_the_backups_settings_are_named() {
    let home = home!();
    fs::create_dir(home.path("state")).unwrap();
    for (keys, words) in [
        ("folder = 'b'\nkeep = 0", "`keep` is at least 1"),
        ("folder = 'b'\nschedule = 'daily'", "daily"),
        ("folder = '~/b'", "absolute path"),
        ("keep = 3", "folder"),
    ] {
        home.write("state/lab.toml", format!("[backup]\n{keys}"));
        home.run("coordinator --listen 127.0.0.1:0", 2)
            .assert_stderr_has("lab.toml")
            .assert_stderr_has(words);
    }
}
