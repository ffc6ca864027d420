//! `ssdrig run` measures simulated drives with no lab, and keeps its results even if it is
//! interrupted or killed.

use ssdrig_tests::{Signal, column, home, list, number, row};

use crate::assertions::assert_near;
use crate::inputs::{ENDLESS_PLAN, TOGETHER_PLAN};

#[test]
fn torture_slows_the_textbook_drive_by_garbage_collection_and_trim_brings_it_back() {
    let home = home!();
    let ended = home.run("run torture --sim textbook", 0);
    ended.assert_stderr_has("[4/7] torture: done after 60.0 min");
    let table: Vec<_> =
        ended.stdout.lines().skip_while(|line| *line != "Recovery (MB/s)").collect();
    assert_eq!(
        Vec::from_iter(table[1].split_whitespace()),
        ["drive", "clean", "after-torture", "after-trim"]
    );
    assert!(table[3].contains("textbook (simulated)"), "{}", ended.stdout);

    let report = home.json("report 1 --samples");
    let rate = |step| number(&row(&report, step)["write"]["mb_per_s"]);
    assert!(rate("after-torture") < 0.30 * rate("clean"));
    assert!(rate("after-trim") > 0.95 * rate("clean"));
    let amplification = |step| number(&row(&report, step)["write_amplification"]);
    assert_eq!(amplification("clean"), 1.0);
    assert_eq!(amplification("after-trim"), 1.0);
    // Theory gives 7.124 for greedy garbage collection on this drive. See docs/accuracy.md.
    assert_near(&row(&report, "torture")["write_amplification"], 7.124, 0.02);
    // The probe's 1 GB is rounded up to whole blocks of 128 KiB.
    assert_eq!(row(&report, "clean")["write"]["bytes"], 1_000_079_360);
    assert_eq!(list(&row(&report, "torture")["samples"]).len(), 3600);
    assert_eq!(column(&report["results"], "validity"), ["valid"; 7]);
}

#[test]
fn a_seed_repeats_a_run_and_a_trial_says_what_it_is() {
    let home = home!();
    let run = |seed| home.json(&format!("run torture --sim textbook --shorten 600 --seed {seed}"));
    let first = run(7);
    let again = run(7);
    let other = run(8);

    assert_eq!(first["results"], again["results"]);
    assert_ne!(first["results"], other["results"]);
    assert_eq!(column(&row(&first, "torture")["notes"], "code"), ["too-few-writes", "shortened"]);
    assert_eq!(first["verdict"], "pass");
    assert_eq!(first["seed"], 7);
    assert_eq!(home.json("report 1"), first);
}

#[test]
fn a_drive_with_no_trim_or_erase_is_overwritten_and_gets_no_figure_after_trim() {
    let home = home!();
    let model = home.run("models textbook", 0).stdout;
    home.write(
        "plain.toml",
        model.replace("trim = true", "trim = false").replace("erase = true", "erase = false"),
    );

    let report = home.json("run torture --sim plain.toml --shorten 3600 --set probe.bytes=64MiB");
    assert_eq!(column(&row(&report, "clean")["notes"], "code"), ["purged-by-overwrite"]);
    assert_eq!(row(&report, "trim")["status"], "skipped");
    assert_eq!(row(&report, "after-trim")["validity"], "invalid");
    assert!(report["reports"][0]["lines"][0]["values"][2].is_null());

    home.run("run torture --sim plain.toml --set purge.fallback=discard", 4)
        .assert_stderr_has("cannot be erased");
    assert_eq!(list(&home.json("runs")["runs"]).len(), 1);
}

#[test]
fn bays_that_run_together_share_their_bus_and_have_a_total() {
    let home = home!();
    home.write("plan.toml", TOGETHER_PLAN);
    let link = "{ read_mb_per_s = 400, write_mb_per_s = 400, command_us = 0, full_duplex = true }";
    home.write(
        "rig.toml",
        format!("name = 'pair'\nbus = [{{ bays = ['textbook', 'textbook'], link = {link} }}]"),
    );

    let report = home.json("run plan.toml --sim rig.toml --set write.duration=10s");
    assert_eq!(column(&report["results"], "drive"), ["bay1", "bay1", "bay2"]);
    // One drive alone writes 328 MB/s, and two together are held to the link's 400.
    let totals = list(&report["totals"]);
    let mb_per_s: Vec<_> =
        totals.iter().map(|total| number(&total["write"]["mb_per_s"]).round()).collect();
    assert_eq!(mb_per_s, [328.0, 400.0]);
    assert_eq!(report["totals"][1]["point"]["bays"], 2);
}

#[test]
fn ctrl_c_stops_a_run_and_keeps_what_was_measured_while_other_commands_go_on() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let endless = home.spawn("run plan.toml --sim textbook --json");
    home.await_samples(1, "endless", 2);

    let watcher = home.spawn("watch 1");
    assert_eq!(home.json("run plan.toml --sim textbook --set endless.duration=1s")["run"], "2");
    assert_eq!(column(&home.json("runs")["runs"], "state"), ["finished", "running"]);
    home.run("cancel 1", 2).assert_stderr_has("Ctrl-C");

    endless.signal(Signal::INT);
    let report = endless.assert_exit(5).json();
    assert_eq!(column(&report["results"], "status"), ["done", "cancelled", "cancelled"]);
    assert!(number(&row(&report, "endless")["write"]["ios"]) > 0.0);
    assert_eq!(report["state"], "cancelled");
    assert_eq!(home.json("report 1"), report);
    watcher.assert_exit(5);
}

#[test]
fn a_run_that_was_killed_is_stored_by_the_next_command() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    let endless = home.spawn("run plan.toml --sim textbook");
    home.await_samples(1, "endless", 2);
    drop(endless);

    let report = home.run("watch 1 --json", 3).json();
    assert_eq!(column(&report["results"], "status"), ["done", "interrupted", "skipped"]);
    // The step's samples give its counts, but its histogram died with the process.
    let interrupted = row(&report, "endless");
    assert!(number(&interrupted["write"]["ios"]) > 0.0);
    assert!(interrupted["write"]["latency_us"]["p99"].is_null());
    assert_eq!(home.path("state/spool").read_dir().unwrap().count(), 0);
}

#[test]
fn a_run_that_the_store_cannot_take_waits_in_its_spool() {
    let home = home!();
    home.write("plan.toml", ENDLESS_PLAN);
    home.run("runs", 0);

    // A store whose format is newer than this version's is refused.
    home.write("state/store/format", "99");
    home.run("run plan.toml --sim textbook --set endless.duration=1s", 0)
        .assert_stderr_has("The run is safe in");

    home.write("state/store/format", "1");
    assert_eq!(home.json("report 1")["verdict"], "pass");
}
