//! A run that was interrupted can go on where it stopped. Neither that nor a retry overwrites what
//! the broken attempt left, until it has been checked.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use ssdrig_tests::{
    Home, Signal, column, eventually, flip_bit, home, list, note_codes, number, row, rows,
};

use crate::assertions::assert_contains;
use crate::outputs::output_as;
use crate::test_lab::{await_states, start_remote_agent};

/// A step that writes 4 MiB in about four seconds. It is as long as the drive, so a block that a
/// resumed step left out would be found missing.
const SLOW_PASS: &str = "name = 'w', do = 'sequential-write', block_size = '4KiB', bytes = '1x', \
                         rate = '250iops', queue_depth = 4";

const SLOW_RANDOM: &str =
    "name = 'w', do = 'random-write', bytes = '1x', rate = '250iops', queue_depth = 4";

const TIMED: &str = "name = 'w', do = 'random-write', duration = '3s', rate = '250iops'";

fn home_with_plan(steps: &[&str]) -> Home {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write_plan(steps);
    home
}

/// Starts run 1 in this process, and stops it with `signal` once `w` has saved some progress.
fn interrupt_local_run(home: &Home, signal: Signal) {
    let run = home.spawn("run plan.toml --drive disk");
    home.await_samples(1, "w", 2);
    run.signal(signal);
    run.wait();
}

fn written_bytes(row: &Value) -> f64 {
    number(&row["write"]["bytes"])
}

#[test]
fn a_killed_run_goes_on_where_it_stopped_and_leaves_no_block_out() {
    let home =
        home_with_plan(&["do = 'purge', fallback = ['discard']", SLOW_PASS, "do = 'verify'"]);
    interrupt_local_run(&home, Signal::KILL);
    let report = home.json("resume 1");

    assert_eq!(report["run"], "1");
    assert_eq!(column(&report["results"], "status"), ["done", "interrupted", "done", "done"]);
    let resumed = rows(&report, "w")[1];
    assert!(written_bytes(resumed) < 3.5 * 1048576.0, "{resumed}");
    let codes = column(&resumed["notes"], "code");
    assert!(codes.contains(&"resumed") && codes.contains(&"earlier-attempt-checked"), "{codes:?}");
    assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], 4 << 20);

    assert_contains(&output_as(&home, "report 1", "html"), "w (interrupted)");

    // The store has one run, with the samples of both attempts.
    assert_eq!(column(&home.json("runs")["runs"], "verdict"), ["pass"]);
    let stored = home.json("report 1 --samples");
    assert!(rows(&stored, "w").iter().all(|row| !list(&row["samples"]).is_empty()));
    home.run("store check", 0);
    home.run("verify 1", 0);
    home.run("resume 1", 2).assert_stderr_has("was not interrupted");
}

#[test]
fn a_cancelled_run_writes_exactly_the_rest_however_often_it_is_stopped() {
    let home = home_with_plan(&["do = 'fill'", SLOW_RANDOM, "do = 'verify'"]);
    interrupt_local_run(&home, Signal::INT);
    let second = home.spawn("resume 1");
    second.await_stderr("w: random-write");
    second.signal(Signal::INT);
    second.assert_exit(5);

    let report = home.json("resume 1");
    let attempts = rows(&report, "w");
    assert_eq!(attempts.len(), 3);
    let total: f64 = attempts.iter().map(|row| row["write"]["bytes"].as_f64().unwrap_or(0.0)).sum();
    assert_eq!(total, f64::from(4 << 20));
    assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], 4 << 20);
}

#[test]
fn a_measurement_is_run_again_whole() {
    let gated = format!(
        "step = [{{ do = 'fill' }}, {{ {SLOW_RANDOM} }}]\ngate = [{{ step = 'w', at_least = 0.1 }}]"
    );
    for plan in [format!("step = [{{ do = 'fill' }}, {{ {TIMED} }}]"), gated] {
        let home = home_with_plan(&[]);
        home.write("plan.toml", plan);
        interrupt_local_run(&home, Signal::KILL);
        let report = home.json("resume 1");

        assert_eq!(rows(&report, "fill").len(), 1);
        let again = rows(&report, "w")[1];
        assert!(number(&again["seconds"]) >= 3.0, "{again}");
        assert_contains(&again["notes"].to_string(), "run from its start");
    }
}

#[test]
fn a_fill_goes_on_only_if_no_gate_or_report_judges_it() {
    let fill = "step = [{ name = 'w', do = 'fill', block_size = '16KiB', rate = '64iops' }]";
    for (judge, is_whole) in [
        ("report = [{ kind = 'batch' }]", false),
        ("report = [{ kind = 'cliff', steps = ['w'] }]", true),
        ("gate = [{ step = 'w', at_least = 0.1 }]", true),
    ] {
        let home = home_with_plan(&[]);
        home.write("plan.toml", format!("{fill}\n{judge}"));
        interrupt_local_run(&home, Signal::INT);

        let report = home.json("resume 1");
        let again = rows(&report, "w")[1];
        assert_eq!(written_bytes(again) == f64::from(4 << 20), is_whole, "{judge}: {again}");
    }
}

#[test]
fn resuming_checks_the_data_first_and_then_writes_nothing_if_it_is_wrong() {
    let home = home_with_plan(&["do = 'fill'", SLOW_RANDOM, "do = 'verify'"]);
    interrupt_local_run(&home, Signal::KILL);
    flip_bit(&home.path("disk.img"), 1_000_000);
    let evidence = home.read("disk.img");

    let report = home.run("resume 1 --json", 1).assert_stderr_has("It first checks").json();
    assert_eq!(rows(&report, "w")[1]["verify"]["corrupt"][0]["offset"], 999_936);
    assert!(home.read("disk.img") == evidence);
    home.run("release disk", 0);
    home.run("resume 1", 2).assert_stderr_has("would overwrite the evidence");
}

#[test]
fn resuming_is_refused_if_anything_else_has_written_to_the_drive() {
    let home = home_with_plan(&[SLOW_PASS]);
    interrupt_local_run(&home, Signal::INT);
    flip_bit(&home.path("disk.img"), 0);
    assert_contains(&home.run("resume 1", 4).stdout, "another program has written");

    // After a crash, only a write that comes clearly later can be told from the run's own.
    let home = home_with_plan(&[SLOW_PASS]);
    interrupt_local_run(&home, Signal::KILL);
    let file = File::options().write(true).open(home.path("disk.img")).unwrap();
    file.set_modified(SystemTime::now() + Duration::from_secs(5)).unwrap();
    drop(file);
    assert_contains(&home.run("resume 1", 4).stdout, "another program has written");

    home.write_plan(&["do = 'random-write', bytes = '4KiB'"]);
    home.run("run plan.toml --drive disk", 0);
    home.run("resume 1", 4).assert_stderr_has("run 2 has written");
}

#[test]
fn resuming_repeats_the_checks_of_the_guard() {
    let home = home_with_plan(&[SLOW_PASS]);
    interrupt_local_run(&home, Signal::KILL);

    let mut with_file_system = home.read("disk.img");
    with_file_system[..6].copy_from_slice(b"LUKS\xba\xbe");
    with_file_system[6..8].copy_from_slice(&[0, 1]);
    home.write("disk.img", &with_file_system);
    home.run("resume 1", 4).assert_stderr_has("enroll it again");
    home.run("unenroll disk", 0);
    home.run("resume 1", 4).assert_stderr_has("not enrolled");
    assert!(home.read("disk.img") == with_file_system);
}

#[test]
fn a_simulated_run_cannot_be_resumed() {
    let home = home!();
    home.write_plan(&["name = 'w', do = 'random-write', duration = '1000h'"]);
    let run = home.spawn("run plan.toml --sim textbook");
    run.await_stderr("w: random-write");
    run.signal(Signal::INT);
    run.wait();
    home.run("resume 1", 2).assert_stderr_has("only an enrolled drive");
}

/// Submits run 1 with these `options`, and kills its agent once `w` has saved some progress.
fn kill_agent_in_run(home: &Home, options: &str) {
    let agent = home.start_agent("--name rig");
    home.run(&format!("submit plan.toml --on drive=disk {options}"), 0);
    home.await_samples(1, "w", 2);
    drop(agent);
}

#[test]
fn a_lab_resumes_by_itself_before_it_lets_any_other_run_have_the_drive() {
    let home = home_with_plan(&["do = 'fill'", SLOW_RANDOM, "do = 'verify'"]);
    let _coordinator = home.start_coordinator();
    kill_agent_in_run(&home, "--set target.on_interrupt=resume");
    home.write("urgent.toml", "step = [{ do = 'fill' }]");
    home.run("submit urgent.toml --on drive=disk --priority 100", 0);

    let _agent = home.start_agent("--name rig");
    let report = home.json("watch 1");
    assert_eq!(column(&report["results"], "status"), ["done", "interrupted", "done", "done"]);
    assert!(written_bytes(rows(&report, "w")[1]) < 3.5 * 1048576.0);
    home.run("watch 2", 0);
}

#[test]
fn a_retry_finds_what_was_corrupted_while_the_agent_was_down() {
    let steps = [
        "do = 'purge', fallback = ['discard']",
        "do = 'fill'",
        "do = 'flush'",
        TIMED,
        "do = 'verify'",
    ];
    for is_corrupted in [false, true] {
        let home = home_with_plan(&steps);
        let _coordinator = home.start_coordinator();
        kill_agent_in_run(&home, "");
        if is_corrupted {
            flip_bit(&home.path("disk.img"), 1_000_000);
        }
        let evidence = home.read("disk.img");

        let _agent = home.start_agent("--name rig");
        let report = home.run("watch 1 --json", i32::from(is_corrupted)).json();
        let purge = rows(&report, "purge")[1];
        assert!(column(&purge["notes"], "code").contains(&"earlier-attempt-checked"));
        assert_eq!(purge["status"], if is_corrupted { "failed" } else { "done" });
        assert_eq!(home.read("disk.img") == evidence, is_corrupted);
    }
}

#[test]
fn a_retry_stops_at_data_that_a_lost_write_or_an_unknown_run_may_have_left() {
    let home = home_with_plan(&["do = 'fill'", "do = 'flush'", TIMED, "do = 'verify'"]);
    let other_machine = home_with_plan(&["do = 'fill'"]);
    other_machine.run("run plan.toml --drive disk", 0);
    let _coordinator = home.start_coordinator();
    kill_agent_in_run(&home, "");
    let foreign_data = other_machine.read("disk.img");
    home.write("disk.img", &foreign_data);

    let _agent = home.start_agent("--name rig");

    assert_contains(&home.run("watch 1 --json", 4).stdout, "data of another run of ssdrig");
    assert!(home.read("disk.img") == foreign_data);
}

#[test]
fn resuming_does_not_pass_a_run_whose_earlier_step_was_spoiled_by_a_pause() {
    let home = home_with_plan(&[&TIMED.replace("'w'", "'paused'"), TIMED]);
    let run = home.spawn("run plan.toml --drive disk");
    home.await_samples(1, "paused", 1);
    run.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(3));
    run.signal(Signal::CONT);
    home.await_samples(1, "w", 1);
    drop(run);

    let report = home.run("resume 1 --json", 3).json();

    assert_contains(report["reasons"][0].as_str().unwrap(), "the host was paused");
}

#[test]
fn a_run_that_is_told_to_stop_waits_for_its_owner_to_resume_it() {
    let home = home_with_plan(&["do = 'fill'", SLOW_RANDOM, "do = 'verify'"]);
    let coordinator = home.start_coordinator();
    kill_agent_in_run(&home, "--set target.on_interrupt=stop");
    let agent = home.start_agent("--name rig");
    let stopped = home.run("watch 1 --json", 3).json();
    assert_eq!(note_codes(&stopped, "verify"), ["not-completed"]);
    home.run("verify 1 --wait", 0);

    let token = home.create_token("create dana --role submitter");
    home.start(home.command("resume 1").env("SSDRIG_TOKEN", token))
        .assert_exit(2)
        .assert_stderr_has("not yours");

    // The run is open again, and stays so when the coordinator restarts.
    drop(agent);
    eventually("the host to be offline", || home.json("agents")["agents"][0]["online"] == false);
    home.run("resume 1", 0);
    home.run("resume 1", 2).assert_stderr_has("has not ended");
    home.run("prune --older-than 1ms", 0);
    drop(coordinator);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");

    assert_eq!(row(&home.json("watch 1"), "verify")["verify"]["intact_bytes"], 4 << 20);
    assert_eq!(column(&home.json("runs")["runs"], "verdict"), ["pass"]);
    assert_contains(&home.run("audit", 0).stdout, "resumed run 1");
    home.run("store check", 0);
}

#[test]
fn drives_that_run_together_on_two_hosts_go_on_together() {
    let lab = home_with_plan(&["do = 'fill'", SLOW_RANDOM, "do = 'verify'"]);
    let other_machine = home!();
    other_machine.enroll_file("disk", "4MiB");
    let _coordinator = lab.start_coordinator();
    let _other_agent = start_remote_agent(&other_machine, "other", &lab);
    kill_agent_in_run(
        &lab,
        "--count 2 --set target.together=true --set target.on_interrupt=resume",
    );

    let _agent = lab.start_agent("--name rig");
    let report = lab.json("watch 1");
    assert_eq!(rows(&report, "fill").len(), 2);
    for row in rows(&report, "verify") {
        assert_eq!(
            (&row["attempt"], &row["verify"]["intact_bytes"]),
            (&2.into(), &(4 << 20).into())
        );
    }
}

#[test]
fn a_crash_does_not_hide_wrong_data_that_the_step_had_read() {
    let mixed = "name = 'w', do = 'random-mixed', span = '256KiB', verify = true, duration = '1h', rate = '2000iops'";
    let home = home_with_plan(&["do = 'fill'", mixed, "do = 'verify'"]);
    let run = home.spawn("run plan.toml --drive disk");
    home.await_samples(1, "w", 1);
    let file = File::options().write(true).open(home.path("disk.img")).unwrap();
    file.write_all_at(&[7; 256 << 10], 0).unwrap();
    file.sync_all().unwrap();
    drop(file);

    // By the time of the crash, the step has overwritten all the damage.
    await_states(&home, &["quarantined"]);
    let samples = list(&row(&home.json("report 1 --samples"), "w")["samples"]).len();
    home.await_samples(1, "w", samples + 2);
    drop(run);

    let report = home.json("report 1");
    assert_eq!((&report["verdict"], note_codes(&report, "w")[0]), (&"fail".into(), "data-corrupt"));
    home.run("resume 1", 2).assert_stderr_has("has failed");
}

#[test]
fn a_crash_does_not_hide_wrong_data_that_a_check_had_read() {
    let home = home_with_plan(&[
        "do = 'fill'",
        "name = 'w', do = 'idle', duration = '2s'",
        "do = 'verify', block_size = '4KiB', queue_depth = 1, rate = '20iops'",
    ]);
    let run = home.spawn("run plan.toml --drive disk");
    run.await_stderr("w: idle");
    flip_bit(&home.path("disk.img"), 0);
    home.await_samples(1, "verify", 1);
    drop(run);

    assert_eq!(home.json("report 1")["verdict"], "fail");
    home.run("release disk", 0);

    // A check of an earlier run may yet have found that another run had written the data.
    let check = home.spawn("verify 1 --set verify.rate=200kB/s");
    home.await_samples(2, "verify", 2);
    drop(check);

    let report = home.json("report 2");
    assert_eq!(report["verdict"], "inconclusive");
    assert_contains(report["reasons"][0].as_str().unwrap(), "returned wrong data");
    home.run("resume 2", 2).assert_stderr_has("is inconclusive");
    let check = home.spawn("verify 1 --set verify.rate=200kB/s");
    home.await_samples(3, "verify", 1);
    check.signal(Signal::INT);
    assert_contains(&check.assert_exit(3).stdout, "returned wrong data");
    await_states(&home, &["local"]);

    home.run("verify 1", 1);
}

#[test]
fn zeros_that_one_stream_wrote_before_a_crash_are_not_taken_for_the_trims_of_another() {
    let home = home_with_plan(&[
        "do = 'fill'",
        "do = 'flush'",
        "name = 's', stream = [\
         { do = 'sequential-write', block_size = '512B', trim_first = true, rate = '30iops', duration = '5s' }, \
         { do = 'sequential-write', data = 'zeros', block_size = '4KiB', rate = '500iops', duration = '5s' }]",
        "do = 'verify'",
    ]);
    let run = home.spawn("run plan.toml --drive disk");
    run.await_stderr("flush: done");
    // The last save was at one second, so most of the zeros since then are not on record.
    std::thread::sleep(Duration::from_millis(1700));
    drop(run);

    home.run("verify 1", 0);
}

#[test]
fn a_few_trims_do_not_excuse_a_drive_that_has_lost_everything() {
    let trimming = "name = 'w', do = 'random-mixed', trims = '2%', bytes = '1x', rate = '300iops'";
    for is_wiped in [false, true] {
        let home = home_with_plan(&["do = 'fill'", "do = 'flush'", trimming, "do = 'verify'"]);
        interrupt_local_run(&home, Signal::KILL);
        if is_wiped {
            home.write("disk.img", vec![0; 4 << 20]);
        }
        let status = if is_wiped { 3 } else { 0 };
        home.run("verify 1", status);
        assert_eq!(home.run("resume 1", status).stdout.contains("may have lost data"), is_wiped);
    }
}

#[test]
fn rounds_that_carry_on_keep_their_place() {
    let quarter = "name = 'w', do = 'sequential-write', carry_on = true, block_size = '4KiB', bytes = '0.25x', rate = '200iops'";
    let home = home_with_plan(&[
        &format!("do = 'rounds', rounds = 4, step = [{{ {quarter} }}]"),
        "do = 'verify'",
    ]);
    let run = home.spawn("run plan.toml --drive disk");
    run.await_stderr("w round=3");
    run.signal(Signal::INT);
    run.assert_exit(5);

    let report = home.json("resume 1");
    assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], 4 << 20);
    assert!(note_codes(&report, "rounds").contains(&"resumed"));
}

#[test]
fn an_attempt_that_a_restored_store_lacks_is_not_blamed_on_the_drive() {
    let home = home_with_plan(&["do = 'fill'", SLOW_RANDOM, "do = 'verify'", "do = 'trim'"]);
    interrupt_local_run(&home, Signal::INT);
    home.run("backup early.backup", 0);
    home.run("resume 1", 0);

    std::fs::remove_dir_all(home.path("state/store")).unwrap();
    home.run("restore early.backup", 0);
    home.run("verify 1", 4).assert_stderr_has("has written to the drive since");
}
