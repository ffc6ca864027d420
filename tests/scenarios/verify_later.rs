//! `ssdrig verify` checks what an earlier run left, wherever its drives now are. A verifiable run
//! holds its drives until then, and a drive is never blamed for a later run's writes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use ssdrig_tests::{column, flip_bit, home, list, note_codes, row};

use crate::assertions::assert_contains;
use crate::test_lab::{await_states, start_remote_agent};

fn verified(report: &Value) -> &Value {
    &row(report, "verify")["verify"]
}

#[test]
fn every_kind_of_write_is_checked_by_a_later_run_which_writes_nothing() {
    let workloads = [
        "do = 'random-write', bytes = '2x', block_size = { 512B = 1, 4KiB = 2, 64KiB = 1 }, workers = 3",
        "do = 'random-mixed', bytes = '1x', reads = '20%', trims = '20%', offset = '1MiB'",
        "do = 'random-write', duration = '0.2s', warmup = '0.1s', zipf = 1.2, queue_depth = 8",
        "do = 'sequential-write', bytes = '1.5x', block_size = '12KiB', workers = 2",
        "do = 'precondition'",
        "name = 'both', stream = [{ do = 'random-write', bytes = '1x' }, { do = 'sequential-write', \
         bytes = '1x' }]",
    ];
    for workload in workloads {
        let home = home!();
        home.enroll_file("disk", "4MiB");
        home.write_plan(&["do = 'fill'", workload, "do = 'verify'"]);
        let in_run = home.json("run plan.toml --drive disk");
        let data = home.read("disk.img");

        let later = home.json("verify 1");
        assert_eq!(
            verified(&later)["intact_bytes"],
            verified(&in_run)["intact_bytes"],
            "{workload}"
        );
        assert!(!note_codes(&later, "verify").contains(&"written-from-outside"));
        assert!(home.read("disk.img") == data);

        flip_bit(&home.path("disk.img"), 5000);
        let damaged = home.run("verify 1 --json", 1).json();
        let flaw = json!([{"offset": 4608, "bytes": 512, "belongs_at": null}]);
        assert_eq!(verified(&damaged)["corrupt"], flaw, "{workload}");
    }
}

#[test]
fn a_write_that_was_lost_after_the_run_is_found() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_agent_config(r#"hook.save.command = ["cp", "{device}", "saved.img"]"#);
    home.write_plan(&[
        "do = 'fill'",
        "do = 'hook', hook = 'save'",
        "do = 'random-write', bytes = '4KiB'",
    ]);
    home.run("run plan.toml --drive disk --set plan.verifiable=true", 0);

    home.write("disk.img", home.read("saved.img"));
    assert_eq!(verified(&home.run("verify 1 --json", 1).json())["stale_bytes"], 4096);
}

#[test]
fn a_verifiable_run_holds_its_drive_and_is_kept_until_it_is_verified() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.run("run retention --drive disk", 0);
    let data = home.read("disk.img");
    home.write_plan(&["do = 'fill'"]);

    assert_eq!(column(&home.json("drives")["drives"], "state"), ["holding"]);
    home.run("run plan.toml --drive disk", 4).assert_stderr_has("`ssdrig verify 1`");
    home.run("enroll disk.img --name disk --yes --overwrite", 0);
    home.run("run retention --drive disk", 4);
    fs::hard_link(home.path("disk.img"), home.path("link.img")).unwrap();
    home.run("enroll link.img --name link --yes --overwrite", 0);
    home.run("run plan.toml --drive link", 4).assert_stderr_has("also enrolled as disk");
    home.run("unenroll link", 0);
    home.run("verify 1 --set verify.do=fill", 2);
    home.run("verify 1 --set verify.span=50%", 0);
    assert!(home.read("disk.img") == data);
    home.run("prune --older-than 1ms", 0);
    assert_eq!(column(&home.json("runs")["runs"], "plan"), ["retention"]);

    assert_eq!(verified(&home.json("verify 1"))["intact_bytes"], 1 << 20);
    assert_eq!(column(&home.json("drives")["drives"], "state"), ["local"]);
    home.run("prune --older-than 1ms", 0);
    assert!(list(&home.json("runs")["runs"]).is_empty());
}

#[test]
fn a_later_write_by_ssdrig_is_refused_and_never_blamed_on_the_drive() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.run("run retention --drive disk", 0);
    assert_eq!(home.json("release disk")["was_holding"], true);
    home.write_plan(&["do = 'random-read', bytes = '1x'"]);
    home.run("run plan.toml --drive disk", 0);
    home.run("verify 1", 0);
    home.run("backup before.backup", 0);

    home.write_plan(&["do = 'random-write', bytes = '4KiB'"]);
    home.run("run plan.toml --drive disk", 0);
    home.run("verify 1", 4).assert_stderr_has("run 4 has written");

    // Without the later run in the store, the drive's own machine still knows of it.
    fs::remove_dir_all(home.path("state/store")).unwrap();
    home.run("restore before.backup", 0);
    home.run("verify 1", 4).assert_stderr_has("run 4 has written");

    // Without that record too, the data itself shows that ssdrig wrote it.
    fs::remove_dir_all(home.path("state/drives/writers")).unwrap();
    assert_contains(&home.run("verify 1", 4).stdout, "data of another run of ssdrig");
    assert_eq!(column(&home.json("drives")["drives"], "state"), ["local"]);
}

#[test]
fn a_run_that_left_nothing_to_check_says_why() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_plan(&["do = 'fill', span = '1MiB'"]);
    home.run("run plan.toml --drive disk", 0);
    home.run("verify 1", 2).assert_stderr_has("`verifiable = true`");
    home.run("run plan.toml --sim textbook --set plan.verifiable=true", 0);
    home.run("verify 2", 2).assert_stderr_has("its drives ended with it");
    home.write_plan(&["do = 'fill'", "do = 'purge', fallback = ['discard']"]);
    home.run("run plan.toml --drive disk --set plan.verifiable=true", 2)
        .assert_stderr_has("no data to verify");
}

#[test]
fn some_drives_can_be_checked_alone_and_a_copy_must_be_named() {
    let home = home!();
    for name in ["a", "b", "other"] {
        home.enroll_file(name, "1MiB");
    }
    home.run("run retention --drive a --drive b", 0);
    fs::copy(home.path("a.img"), home.path("copy.img")).unwrap();
    home.run("unenroll a", 0);
    home.run("enroll copy.img --name copy --read-only --yes", 0);

    home.run("verify 1", 4).assert_stderr_has("--drive");
    assert_eq!(column(&home.json("verify 1 --drive b")["results"], "drive"), ["b"]);
    assert_eq!(
        column(&home.json("verify 1 --drive copy --drive b")["results"], "status"),
        ["done"; 2]
    );
    // A drive that never had the data has not lost it.
    assert_contains(&home.run("verify 1 --drive other --drive b", 4).stdout, "another identity");
}

#[test]
fn a_striped_volume_is_checked_as_it_was_written() {
    let home = home!();
    for name in ["a", "b"] {
        home.enroll_file(name, "1MiB");
    }
    home.run("run retention --drive a --drive b --set target.stripe=64KiB", 0);
    assert_eq!(verified(&home.json("verify 1"))["intact_bytes"], 2 << 20);
    assert_eq!(column(&home.json("drives")["drives"], "state"), ["local"; 2]);

    flip_bit(&home.path("b.img"), 0);
    assert_eq!(verified(&home.run("verify 1 --json", 1).json())["corrupt"][0]["offset"], 64 << 10);
    assert_eq!(column(&home.json("drives")["drives"], "state"), ["local", "quarantined"]);
}

#[test]
fn in_a_lab_the_hold_outlasts_restarts_and_keeps_campaigns_away() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    let coordinator = home.start_coordinator();
    let agent = home.start_agent("--name rig");
    home.run("submit retention --on drive=disk --wait", 0);
    let data = home.read("disk.img");
    drop((agent, coordinator));

    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");
    await_states(&home, &["holding"]);
    home.write_plan(&["do = 'fill'"]);
    home.write_campaign("host = 'rig'");
    let campaign = String::from_utf8(home.read("nightly.toml")).unwrap();
    home.write("nightly.toml", campaign.replace("simulated = true", ""));
    home.run("campaign apply nightly.toml", 0);
    assert_contains(
        &home.spawn("campaign run nightly --wait").wait().stdout,
        "holds the data of run 1",
    );
    home.run("submit plan.toml --on drive=disk --wait", 4);
    assert!(home.read("disk.img") == data);

    assert_eq!(verified(&home.json("verify 1 --wait"))["intact_bytes"], 1 << 20);
    await_states(&home, &["free"]);
    assert_eq!(verified(&home.json("rerun latest --wait"))["intact_bytes"], 1 << 20);
    home.run("submit plan.toml --on drive=disk --wait", 0);
    home.run("verify 1 --wait", 4).assert_stderr_has("has written to rig/disk");
}

#[test]
fn a_drive_that_has_moved_to_another_machine_is_still_held_and_is_checked_there() {
    let lab = home!();
    let first = home!();
    let second = home!();
    first.enroll_file("disk", "1MiB");
    let coordinator = lab.start_coordinator();
    let agent = start_remote_agent(&first, "first", &lab);
    lab.write_plan(&["do = 'fill'", "do = 'random-write', bytes = '1x'"]);
    lab.run("submit plan.toml --on drive=disk --set plan.verifiable=true --wait", 0);
    await_states(&lab, &["holding"]);

    fs::rename(first.path("disk.img"), second.path("moved.img")).unwrap();
    await_states(&lab, &["missing"]);
    drop((agent, coordinator));
    let _coordinator = lab.start_coordinator();
    second.run("enroll moved.img --name moved --overwrite --yes", 0);
    let _agent = start_remote_agent(&second, "second", &lab);

    let refused = lab.run("submit plan.toml --on drive=moved --wait", 4);
    assert_contains(&refused.stdout, "it holds the data of run 1");
    await_states(&lab, &["offline", "holding"]);
    lab.run("prune --older-than 1ms", 0);
    let report = lab.json("verify 1 --wait");
    assert_eq!(row(&report, "verify")["host"], "second");
    assert_eq!(verified(&report)["intact_bytes"], 1 << 20);

    lab.run("submit plan.toml --on drive=moved --wait", 0);
    lab.run("verify 1 --wait", 4);
}

#[test]
fn a_lab_knows_of_a_hold_by_the_time_that_its_run_has_ended() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");

    home.run("submit retention --on drive=disk --wait", 0);

    assert_eq!(column(&home.json("drives")["drives"], "state"), ["holding"]);
}

#[test]
fn a_failure_says_that_another_program_may_be_its_cause() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.run("run retention --drive disk", 0);
    flip_bit(&home.path("disk.img"), 0);

    let report = home.run("verify 1 --json", 1).json();

    assert_contains(report["reasons"][0].as_str().unwrap(), "another program had written");
    assert_contains(&home.json("drives").to_string(), "another program had written");
}

#[test]
fn a_drive_that_is_named_twice_is_refused() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.run("run retention --drive disk", 0);
    let _coordinator = home.start_coordinator();

    home.run("verify 1 --drive disk --drive disk", 2).assert_stderr_has("is given twice");
}

#[test]
fn data_that_this_machine_could_never_check_is_not_written() {
    let home = home!();
    home.enroll_file("disk", "15TiB");
    home.write_plan(&["do = 'random-write', block_size = 512, bytes = '1MiB'"]);

    // The table has 4 bytes for each sector, which is 129 GB.
    home.run("run plan.toml --drive disk --set plan.verifiable=true", 4)
        .assert_stderr_has("129 GB of memory");
    assert_eq!(fs::metadata(home.path("disk.img")).unwrap().blocks(), 0);
}
