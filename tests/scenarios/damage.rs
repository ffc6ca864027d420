//! When a file in a home is damaged, ssdrig says what is lost, keeps everything else, and can
//! repair the store. Each scenario here damages one chosen file; `seeded_damage` chooses at random.

use std::fs;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};
use ssdrig_tests::web::get;
use ssdrig_tests::{Home, column, eventually, files_in, flip_bit, home, list, row};

use crate::assertions::assert_contains;
use crate::inputs::ENDLESS_PLAN;
use crate::test_lab::read_connection_info;

const SAMPLES_OF_RUN_2: &str = "state/store/bays/0/2-0.samples";

/// Makes three runs of 1,000 samples, and returns their reports.
fn make_three_runs(home: &Home) -> Vec<Value> {
    home.write_plan(&["name = 'w', do = 'random-write', rate = '20 IOPS', duration = '1000s'"]);
    for _ in 0..3 {
        home.run("run plan.toml --sim textbook", 0);
    }
    reports(home)
}

/// Returns the JSON reports of runs 1 to 3, with their samples.
fn reports(home: &Home) -> Vec<Value> {
    (1..=3).map(|run| home.json(&format!("report {run} --samples"))).collect()
}

fn samples(report: &Value) -> &[Value] {
    list(&row(report, "w")["samples"])
}

#[test]
fn a_run_that_is_lost_without_a_trace_is_not_said_to_have_never_been() {
    let home = home!();
    make_three_runs(&home);
    home.run("report 4", 2).assert_stderr_has("`ssdrig runs` lists them");

    for folder in ["sled", "log", "bays"] {
        fs::remove_dir_all(home.path("state/store").join(folder)).unwrap();
    }
    home.run("store repair", 0);
    home.run("store check", 0);
    home.run("report 3", 2).assert_stderr_has("may have lost it");

    home.run("backup after.backup", 0);
    let restored = home!();
    restored.run(&format!("restore {}", home.path("after.backup").display()), 0);
    restored.run("report 3", 2).assert_stderr_has("may have lost it");
}

#[test]
fn a_flipped_bit_in_sled_loses_no_run_and_is_reported() {
    let home = home!();
    let before = make_three_runs(&home);
    flip_bit(&home.path("state/store/sled/db"), 200);

    home.run("runs", 0).assert_stderr_has("sled's files were damaged");
    assert_eq!(reports(&home), before);
    assert_contains(&home.run("store check", 3).stdout, "nothing is lost");

    home.run("store repair", 0);
    home.run("store check", 0);
    assert!(!files_in(&home.path("state/store/damaged")).is_empty());
}

#[test]
fn a_flipped_length_in_the_log_after_a_crash_loses_no_commit_and_the_log_is_kept() {
    let home = home!();
    let coordinator = home.start_coordinator();
    let before = make_three_runs(&home);
    drop(coordinator);
    let log = files_in(&home.path("state/store/log")).remove(0);
    flip_bit(&log, 1);
    let damaged = fs::read(log).unwrap();

    home.run("runs", 0).assert_stderr_has("of the store's log is damaged");
    assert_eq!(reports(&home), before);
    let kept = files_in(&home.path("state/store/damaged"));
    assert!(kept.iter().any(|file| fs::read(file).unwrap() == damaged), "{kept:?}");
}

#[test]
fn damaged_samples_are_named_and_the_rest_of_their_run_is_still_shown() {
    let home = home!();
    let before = make_three_runs(&home);
    flip_bit(&home.path(SAMPLES_OF_RUN_2), 100);

    // The flipped bit costs only the first block of samples, which holds 256 of them.
    let report = home.run("report 2 --samples --json", 3).json();
    assert!(report["damage"].to_string().contains("lost 256 of the 1000 samples"), "{report}");
    assert_eq!(samples(&report), &samples(&before[1])[256..]);
    assert_eq!(row(&report, "w")["write"], row(&before[1], "w")["write"]);
    for format in ["table", "markdown", "html", "json", "csv", "junit"] {
        home.run(&format!("report 2 --format {format}"), 3).assert_stderr_has("lost 256");
    }
    assert_eq!(home.run("store check --json", 3).json()["damaged_runs"], json!(["2"]));

    home.run("store repair", 0);
    home.run("store check", 0);
    let after = reports(&home);
    assert_eq!(after[0], before[0]);
    assert_eq!(after[2], before[2]);
    assert_contains(&after[1]["damage"].to_string(), "lost 256");
    assert_eq!(files_in(&home.path("state/store/damaged")).len(), 1);

    fs::remove_file(home.path("state/store/bays/0/3-0.samples")).unwrap();
    assert_contains(&home.run("report 3 --format html", 3).stdout, "lost 1000 of the 1000");
}

#[test]
fn a_backup_of_a_damaged_store_never_replaces_the_good_one() {
    let home = home!();
    let other = home!();
    let before = make_three_runs(&home);
    home.run("backup lab.backup", 0);
    let good = home.read("lab.backup");
    flip_bit(&home.path(SAMPLES_OF_RUN_2), 100);

    assert_contains(&home.run("backup lab.backup", 3).stdout, "run 2");
    assert!(home.read("lab.backup") == good);

    // What could be saved went to a file of another name.
    let restore = format!("restore {} --json", home.path("lab.backup.damaged").display());
    assert_eq!(column(&other.run(&restore, 2).json()["damage"], "run"), ["2"]);
    assert_eq!(other.json("report 3 --samples"), before[2]);
}

#[test]
fn a_damaged_backup_gives_every_sound_run_and_names_the_other() {
    let home = home!();
    let other = home!();
    let before = make_three_runs(&home);
    home.run("backup lab.backup", 0);
    other.write("lab.backup", home.read("lab.backup"));
    // The middle of a backup of three equal runs lies in run 2.
    flip_bit(&other.path("lab.backup"), home.read("lab.backup").len() / 2);

    other.run("restore lab.backup --check", 2).assert_stderr_has("damaged");
    let restored = other.run("restore lab.backup --json", 2).json();
    assert!(column(&restored["damage"], "run").contains(&"2"));
    assert_eq!(other.json("report 1 --samples"), before[0]);
    assert_eq!(other.json("report 3 --samples"), before[2]);
    other.run("report 2 --samples --json", 3);

    // An intact backup can then be restored over the partial one.
    other.run(&format!("restore {}", home.path("lab.backup").display()), 0);
    assert_eq!(reports(&other), before);

    // Damage to the format number in the backup's first line costs no run.
    let mut backup = home.read("lab.backup");
    backup["ssdrig backup ".len()] = b'3';
    home.write("lab.backup", backup);
    assert_eq!(home.run("restore lab.backup --check --json", 2).json()["runs"], 3);
}

#[test]
fn the_scrub_finds_damage_that_nobody_has_read_and_shows_it_until_it_is_repaired() {
    let home = home!();
    make_three_runs(&home);
    flip_bit(&home.path(SAMPLES_OF_RUN_2), 100);
    let (coordinator, site) = home.start_coordinator_with_dashboard();
    let page = |path: &str| get(&format!("{site}{path}"), &read_connection_info(&home).token);
    let await_damage_metric = |count: u32| {
        eventually("the metric", || {
            let metrics = page("/metrics");
            let mut lines = metrics.lines().filter(|line| line.starts_with("ssdrig_store_damage"));
            lines.any(|line| line.ends_with(&format!(" {count}")))
        });
    };

    coordinator.await_stderr("the store is damaged");
    await_damage_metric(1);
    assert_contains(&page("/"), "Damage was found");
    assert_contains(&page("/runs/2"), "lost 256");

    home.run("store repair", 0);
    await_damage_metric(0);
    assert!(!page("/").contains("Damage was found"));
}

#[test]
fn a_sync_that_fails_ends_the_coordinator_and_the_next_one_has_every_sample() {
    let home = home!();
    home.write_plan(&["name = 'w', do = 'random-write', rate = '1 IOPS', duration = '6000s'"]);
    let coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    // This file takes every write, keeps none, and fails its sync, as one on a failing disk may.
    let file = home.path("state/store/bays/0/1-0.samples");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink("/dev/null", &file).unwrap();
    home.json("submit plan.toml --on host=rig");
    coordinator.assert_exit(3).assert_stderr_has("the store cannot be used");

    fs::remove_file(file).unwrap();
    let _coordinator = home.start_coordinator();
    home.run("watch 1", 0);
    assert_eq!(samples(&home.json("report 1 --samples")).len(), 6000);
    home.run("store check", 0);
}

#[test]
fn a_running_coordinator_finds_damage_behind_sleds_cache_and_mends_its_log_before_a_crash() {
    let home = home!();
    let coordinator = home.start_coordinator();
    let before = make_three_runs(&home);
    home.run("store check", 0);

    let sled = fs::File::options().write(true).open(home.path("state/store/sled/db")).unwrap();
    sled.write_all_at(&[0; 2048], 512).unwrap();
    assert_contains(&home.run("store check", 3).stdout, "sled's files are damaged");
    home.run("store repair", 0);
    home.run("store check", 0);

    // The check that finds the log damaged also mends it, so a crash just after it loses nothing.
    for log_copy in files_in(&home.path("state/store/log")) {
        flip_bit(&log_copy, 3000);
    }
    assert_contains(&home.run("store check", 3).stdout, "both copies");
    drop(coordinator);
    assert_eq!(reports(&home), before);
}

#[test]
fn a_check_names_a_spool_whose_version_seems_newer_and_a_repair_leaves_it_alone() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let run = home.spawn("run plan.toml --sim textbook");
    home.await_samples(1, "endless", 1);
    drop(run);
    let spool = files_in(&home.path("state/spool")).remove(0);

    // The format number follows the spool's magic bytes. The flip turns 1 into 17.
    flip_bit(&spool, "ssdrig spool".len());

    assert_contains(&home.run("store check", 3).stdout, "it has format 17");
    home.run("store repair", 0);
    assert!(spool.exists());
}

#[test]
fn a_stray_folder_among_the_logs_costs_nothing() {
    let home = home!();
    let before = make_three_runs(&home);
    fs::create_dir(home.path("state/store/log/99")).unwrap();
    assert_eq!(reports(&home), before);
}

#[test]
fn run_numbers_are_not_used_again_when_their_file_is_lost() {
    let home = home!();
    make_three_runs(&home);
    home.run("prune --older-than 1ms", 0);
    fs::remove_file(home.path("state/last-run")).unwrap();
    assert_eq!(home.json("run plan.toml --sim textbook")["run"], "4");
}

#[test]
fn damage_to_a_live_agents_spool_does_not_hide_the_failure_that_follows_it() {
    let home = home!();
    let fault = "[[fault]]\nkind = 'media-error'\nat_s = 150";
    home.write("failing.toml", home.run("models textbook", 0).stdout + fault);
    home.write_plan(&["name = 'w', do = 'random-write', rate = '20 IOPS', duration = '200s'"]);
    let coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig --sim failing.toml --sim-speed 30");
    home.json("submit plan.toml --on host=rig");
    home.await_samples(1, "w", 10);

    // The flipped bit is in what the agent spools after its coordinator has gone.
    drop(coordinator);
    let spool = files_in(&home.path("state/agents/rig/spool")).remove(0);
    let delivered_bytes = spool.metadata().unwrap().len() as usize;
    agent.await_stderr("work on the assigned drives ended");
    flip_bit(&spool, delivered_bytes + 200);

    let _coordinator = home.start_coordinator();
    let report = home.run("watch 1 --json", 1).json();
    assert!(report["reasons"].to_string().contains("its spool was damaged"), "{report}");
    // The drive fails after 150 s, and the damage may have cost one sample.
    assert!((149..=150).contains(&samples(&home.json("report 1 --samples")).len()));
    home.run("store check", 3);
    home.run("store repair", 0);
    home.run("store check", 0);
}

#[test]
fn a_trace_that_a_campaign_needs_is_missed_if_it_is_deleted() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    home.write("my.log", "fio version 3 iolog\n0 f write 0 4096\n");
    home.write_plan(&["do = 'replay', trace = 'my.log'"]);
    home.write_campaign("host = 'rig'");
    home.run("campaign apply nightly.toml", 0);

    fs::remove_dir_all(home.path("state/traces")).unwrap();
    for command in ["store check", "backup lab.backup"] {
        assert_contains(&home.run(command, 3).stdout, "my.log, which the campaign nightly needs");
    }

    // Applying the campaign again uploads its trace again.
    home.run("campaign apply nightly.toml", 0);
    home.run("store check", 0);
}
