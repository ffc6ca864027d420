//! Power cuts with I/O in flight on a real drive, which here is a file. A hook takes the file's
//! "power" away by changing its size, which ssdrig sees as the loss of the drive.

use serde_json::Value;
use ssdrig_tests::{Home, Signal, column, eventually, home, note_codes, number, row, rows};

use crate::assertions::assert_contains;

/// Shell functions for the hooks. `off FILE` returns when ssdrig has closed the file.
const SWITCH: &str = "off() { truncate -s +4096 $1; flock $1 true; }; on() { truncate -s 4M $1; }";

/// A step that writes the first 64 KiB many times over, and flushes often, until its power is cut.
const CUT: &str = "name = 'cut', do = 'random-write', span = '64KiB', queue_depth = 4, \
    flush_every = 8, cut_power_after = '0.3s', power_hook = 'power-cycle'";

const POWER_LOSS: &str = "run power-loss --set cuts.rounds=2 --set cut.cut_power_after=0.2s --json";

/// Returns a home with the file `disk` enrolled, and `script` as its hook `power-cycle`. Its
/// `plan.toml` fills the file, cuts the power, and verifies.
fn home_with_hook(script: &str) -> Home {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write("hook", format!("{SWITCH}\n{script}"));
    home.write_agent_config(
        "hook.power-cycle = { command = ['sh', 'hook', '{drive}'], effect = 'power-cycle' }
         hook.save.command = ['cp', 'disk.img', 'saved.img']",
    );
    home.write_plan(&[
        "do = 'fill'",
        "do = 'flush'",
        "do = 'hook', hook = 'save'",
        CUT,
        "do = 'verify'",
    ]);
    home
}

fn run_plan(home: &Home, arguments: &str, status: i32) -> Value {
    home.run(&format!("run plan.toml --drive disk --json {arguments}"), status).json()
}

fn statuses(report: &Value, step: &str) -> Vec<String> {
    rows(report, step).iter().map(|row| row["status"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_not_quarantined(home: &Home) {
    assert_eq!(home.json("drives")["drives"][0]["state"], "local");
}

#[test]
fn a_drive_that_is_lost_in_each_cut_and_keeps_its_data_passes() {
    let home = home_with_hook("off disk.img; on disk.img");

    let report = home.run(&format!("{POWER_LOSS} --drive disk"), 0).json();
    assert_eq!(statuses(&report, "cut"), ["done"; 2]);
    assert_eq!(statuses(&report, "verify"), ["done"; 2]);
    assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], 4 << 20);
    assert_eq!(row(&report, "cut")["power_cut"]["happened"], true);
    let summary = &report["reports"][0]["lines"][0];
    assert_eq!(summary["verdict"], "pass");
    let times = rows(&report, "cut").into_iter();
    let times = times.map(|cut| number(&cut["power_cut"]["back_after_seconds"]));
    assert_eq!(number(&summary["back_after_seconds"]), times.fold(0.0, f64::max));

    // A step with TRIMs runs on the thread pool.
    let mixed =
        CUT.replace("'random-write'", "'random-mixed', reads = '20%', trims = '5%', workers = 2");
    home.write_plan(&["do = 'fill'", "do = 'flush'", &mixed, "do = 'verify'"]);
    assert_eq!(row(&run_plan(&home, "", 0), "cut")["engine"], "threads");
    assert_not_quarantined(&home);
}

#[test]
fn a_hook_that_does_nothing_is_inconclusive_and_is_not_run_again() {
    let home = home_with_hook("echo ran >>log");

    let report = home.run(&format!("{POWER_LOSS} --drive disk"), 3).json();

    // The later rounds are given up, so the printed table shows the round that missed its cut.
    assert_eq!(statuses(&report, "cut"), ["done"]);
    assert_eq!(statuses(&report, "verify"), ["done"]);
    assert!(note_codes(&report, "cut").contains(&"no-power-cut"));
    assert_contains(report["reasons"][0].as_str().unwrap(), "not seen to be cut");
    assert_eq!(row(&report, "cut")["power_cut"]["happened"], false);
    assert_eq!(home.read("log"), b"ran\n");
    assert_not_quarantined(&home);

    home.write_plan(&[CUT, &CUT.replace("'cut'", "'again'"), "do = 'verify'"]);
    let report = run_plan(&home, "", 3);
    assert_eq!(column(&report["results"], "status"), ["done", "skipped", "done"]);
    assert!(note_codes(&report, "again").contains(&"no-power-cut"));
    assert_eq!(home.read("log"), b"ran\nran\n");
}

#[test]
fn a_step_that_ends_before_its_cut_is_inconclusive() {
    let home = home_with_hook("touch ran");

    let report = run_plan(&home, "--set cut.cut_power_after=1h --set cut.bytes=64KiB", 3);

    assert!(note_codes(&report, "cut").contains(&"no-power-cut"));
    assert_contains(report["reasons"][0].as_str().unwrap(), "ended before");
    assert!(!home.path("ran").exists());
    assert_not_quarantined(&home);
}

#[test]
fn a_hook_that_fails_is_the_rigs_failure() {
    let home = home_with_hook("off disk.img; on disk.img; echo no such outlet >&2; exit 7");

    let report = run_plan(&home, "", 3);

    assert_contains(report["reasons"][0].as_str().unwrap(), "no such outlet");
    assert_eq!(row(&report, "cut")["status"], "interrupted");
    assert_eq!(report["reports"][0]["lines"][0]["verdict"], "inconclusive");
    assert_not_quarantined(&home);
}

#[test]
fn a_cut_without_a_hook_that_cycles_the_power_is_refused_before_the_first_write() {
    let home = home_with_hook("");
    for (hook, complaint) in [
        ("", "`power_hook`"),
        (", power_hook = 'power-cicle'", "did you mean `power-cycle`"),
        (", power_hook = 'save'", "effect = \"power-cycle\""),
    ] {
        let cut = CUT.replace(", power_hook = 'power-cycle'", hook);
        home.write_plan(&["do = 'fill'", &cut, "do = 'verify'"]);
        home.run("run plan.toml --drive disk", 2).assert_stderr_has(complaint);
    }
    assert_eq!(home.read("disk.img"), vec![0; 4 << 20]);
}

#[test]
fn a_read_only_drive_and_bench_refuse_a_cut() {
    let home = home_with_hook("touch ran");
    home.write("data.img", vec![1; 4 << 20]);
    home.run("enroll data.img --name data --read-only", 0);
    home.write_plan(&[CUT, "do = 'verify'"]);

    home.run("run plan.toml --drive data", 4).assert_stderr_has("read-only");
    home.run("bench ./data.img --plan plan.toml", 4);
    home.run("bench . --size 4MiB --plan plan.toml", 4).assert_stderr_has("power");

    assert!(!home.path("ran").exists());
    assert_eq!(home.read("data.img"), vec![1; 4 << 20]);
}

#[test]
fn a_drive_that_does_not_come_back_fails() {
    let home = home_with_hook("rm disk.img");
    let config = String::from_utf8(home.read("state/agent.toml")).unwrap();
    home.write_agent_config(&format!("io_timeout = '3s'\n{config}"));

    let report = run_plan(&home, "", 1);

    assert_eq!(note_codes(&report, "cut")[0], "did-not-come-back");
    assert_eq!(row(&report, "cut")["power_cut"]["came_back"], false);
    assert_contains(report["reasons"][0].as_str().unwrap(), "quarantined");
}

#[test]
fn each_kind_of_damage_has_its_own_note() {
    let damage = "of=disk.img conv=notrunc count=1";
    for (script, code, size) in [
        (format!("dd if=saved.img bs=4096 {damage}"), "lost-flushed-writes", "4096 bytes"),
        (format!("dd if=saved.img bs=256 {damage}"), "torn-sectors", "512 bytes"),
        (format!("dd if=hook bs=32 seek=4 {damage}"), "data-corrupt", "512 bytes"),
        (format!("dd if=/dev/zero bs=4096 seek=500 {damage}"), "old-data-damaged", "4096 bytes"),
    ] {
        let home = home_with_hook(&format!("off disk.img; {script}; on disk.img"));

        // With one block, the first flush makes it safe, however slow the machine is.
        let report = run_plan(
            &home,
            "--set cut.span=4KiB --set cut.queue_depth=1 --set cut.flush_every=1",
            1,
        );

        assert_eq!(note_codes(&report, "verify"), [code, "file-backed"]);
        assert_contains(row(&report, "verify")["notes"][0]["text"].as_str().unwrap(), size);
    }
}

#[test]
fn ctrl_c_during_the_hook_blames_no_drive() {
    let home = home_with_hook("off disk.img; touch dark; sleep 600");
    let run = home.spawn("run plan.toml --drive disk --json");
    eventually("the cut", || home.path("dark").exists());

    run.signal(Signal::INT);

    assert_eq!(row(&run.assert_exit(5).json(), "cut")["status"], "cancelled");
    assert!(!home.json("drives").to_string().contains("quarantined"));
}

#[test]
fn two_drives_on_one_outlet_are_both_written_until_the_slower_hook_cuts_it() {
    let home = home_with_hook(
        "[ $1 = disk ] || exit 0; sleep 1.5; off disk.img; off other.img; on disk.img; on other.img",
    );
    home.enroll_file("other", "4MiB");
    home.write_plan(&["do = 'fill'", "do = 'flush'", CUT, "do = 'verify'"]);

    let report =
        run_plan(&home, "--drive other --set target.together=true --set cut.rate=2000IOPS", 0);

    assert_eq!(statuses(&report, "cut"), ["done"; 2]);
    assert_eq!(statuses(&report, "verify"), ["done"; 2]);
}

#[test]
fn a_run_that_is_killed_during_a_cut_is_resumed_without_an_alarm() {
    // The first cut loses all of the step's writes, and none of them has been flushed.
    let home = home_with_hook(
        "off disk.img; on disk.img; [ -e dark ] && exit; cp saved.img disk.img; touch dark; exec sleep 600",
    );
    let cut = CUT.replace("flush_every = 8", "rate = '500 IOPS'").replace("0.3s", "1.2s");
    home.write_plan(&[
        "do = 'fill'",
        "do = 'flush'",
        "do = 'hook', hook = 'save'",
        &cut,
        "do = 'verify'",
    ]);
    let run = home.spawn("run plan.toml --drive disk");
    eventually("the cut", || home.path("dark").exists());
    drop(run);

    let report = home.json("resume 1");

    assert_eq!(statuses(&report, "cut").last().unwrap(), "done");
    assert_eq!(statuses(&report, "verify"), ["done"]);
}

#[test]
fn a_crash_during_a_cut_does_not_hide_the_loss_of_the_newest_flushed_writes() {
    // The cut comes before the step's first periodic save, and loses all that the step has flushed.
    let home = home_with_hook(
        "off disk.img; on disk.img; [ -e dark ] && exit; cp saved.img disk.img; sleep 1; touch dark; \
         exec sleep 600",
    );
    let run =
        home.spawn("run plan.toml --drive disk --set cut.queue_depth=1 --set cut.flush_every=1");
    eventually("the cut", || home.path("dark").exists());
    drop(run);

    let report = home.run("resume 1 --json", 1).json();

    assert_eq!(rows(&report, "cut")[1]["notes"][0]["code"], "lost-flushed-writes");
}

#[test]
fn a_missed_cut_is_remembered_after_a_crash_and_the_hook_is_not_run_again() {
    let pause = "name = 'w', do = 'random-read', duration = '2s', rate = '100iops'";
    for is_in_lab in [false, true] {
        let home = home_with_hook("echo ran >>log");
        home.write_plan(&[&format!(
            "do = 'rounds', rounds = 3, step = [{{ {CUT} }}, {{ {pause} }}]"
        )]);

        let report = if is_in_lab {
            let _coordinator = home.start_coordinator();
            let agent = home.start_agent("--name rig");
            home.run("submit plan.toml --on drive=disk", 0);
            home.await_samples(1, "w", 1);
            drop(agent);
            let _agent = home.start_agent("--name rig");
            home.run("watch 1 --json", 3).json()
        } else {
            let run = home.spawn("run plan.toml --drive disk");
            home.await_samples(1, "w", 1);
            drop(run);
            home.run("resume 1 --json", 3).json()
        };

        assert_contains(report["reasons"][0].as_str().unwrap(), "an earlier attempt missed a cut");
        assert_eq!(home.read("log"), b"ran\n");
    }
}

#[test]
fn a_real_striped_volume_is_refused_because_only_one_members_cut_could_be_seen() {
    let home = home_with_hook("touch ran");
    home.enroll_file("other", "4MiB");

    home.run(&format!("{POWER_LOSS} --drive disk --drive other --set target.stripe=64KiB"), 2)
        .assert_stderr_has("together = true");

    assert_eq!(home.read("disk.img"), vec![0; 4 << 20]);
}

#[test]
fn a_plan_that_cuts_the_power_waits_for_the_whole_host() {
    let home = home_with_hook("off disk.img; on disk.img");
    let _daemons =
        (home.start_coordinator(), home.start_agent("--name rig --sim textbook --sim-speed 1"));
    home.write("idle.toml", "step = [{ do = 'idle', duration = '1h' }]");
    home.json("submit idle.toml --on drive=textbook");
    home.await_samples(1, "idle", 1);

    home.run("submit plan.toml --on drive=disk --set target.isolate=drive --wait", 0);
    home.json("submit plan.toml --on drive=disk");
    eventually("the run to wait for run 1", || {
        home.json("runs")["runs"][0]["waiting"].as_str().is_some_and(|why| why.contains("run 1"))
    });

    home.run("cancel 1", 0);
    home.run("watch 3", 0);
}
