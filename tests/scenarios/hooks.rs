//! A plan can name only the hooks and power meters that the test machine's operator has declared. A
//! hook cannot outlive its run, or get ssdrig to write to a drive that is not the enrolled one.

use std::fs;
use std::path::Path;

use serde_json::json;
use ssdrig_tests::{Home, Signal, column, eventually, home, note_codes, number, row};

use crate::assertions::assert_contains;

/// Returns a home with `config` as its `agent.toml`, and one enrolled file, `disk`. The file's
/// label `outlet` would create the file `injected` if a shell ever expanded it.
fn home_with_config(config: &str) -> Home {
    let home = home!();
    home.run(
        "enroll disk.img --name disk --create 1MiB --yes --label outlet=$(touch${IFS}injected);*",
        0,
    );
    home.write_agent_config(config);
    home
}

/// Returns whether the process whose ID is in `pid_file` is running. A zombie counts as dead.
fn is_alive(home: &Home, pid_file: &str) -> bool {
    let pid = String::from_utf8(home.read(pid_file)).unwrap();
    let stat_path = Path::new("/proc").join(pid.trim()).join("stat");
    fs::read_to_string(stat_path).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_hook_gets_its_arguments_as_data_and_its_score_is_recorded() {
    let home = home_with_config(
        r#"[hook.bench]
        command = ["sh", "-c", 'printf "%s\n" "$@" > arguments; echo noise; echo " 12.5"', "sh", "{drive}", "{label.outlet}"]
        score = "frames/s"
    "#,
    );
    home.write(
        "plan.toml",
        "step = [{ do = 'hook', hook = 'Bench' }]\nreport = [{ kind = 'table', metric = 'score' }]",
    );

    let report = home.json("run plan.toml --drive disk --sim textbook");
    assert_eq!(row(&report, "hook")["score"], json!({"value": 12.5, "unit": "frames/s"}));
    assert_eq!(report["reports"][0]["lines"][0]["values"], json!([12.5]));
    assert_eq!(report["results"][1]["notes"][0]["code"], "hook-skipped");
    assert_eq!(home.read("arguments"), b"disk\n$(touch${IFS}injected);*\n");
    assert!(!home.path("injected").exists());
    assert_contains(&home.run("report 1", 0).stdout, "12.5 frames/s");
}

#[test]
fn a_name_that_the_agent_has_not_declared_is_refused_before_the_first_write() {
    let home = home_with_config("hook.power.command = ['true']");
    for (step, complaint) in [
        ("do = 'hook', hook = 'powr'", "did you mean `power`"),
        ("do = 'fill', meter = 'power'", "no [meter.power]"),
        ("do = 'hook', hook = '/bin/true'", "cannot be a name"),
    ] {
        home.write_plan(&["do = 'fill'", step]);
        home.run("run plan.toml --drive disk", 2).assert_stderr_has(complaint);
    }
    assert_eq!(home.read("disk.img"), vec![0; 1 << 20]);
}

#[test]
fn a_hook_that_fails_or_overruns_is_the_rigs_failure_and_leaves_nothing_running() {
    let home = home_with_config(
        r#"
        hook.fails.command = ["sh", "-c", "echo no such outlet >&2; exit 7"]
        hook.mute = { command = ["echo", "fast"], score = "s" }
        hook.absent.command = ["/no/such/program"]
        hook.hangs = { command = ["sh", "-c", "sleep 600 & echo $! > child; wait"], timeout = "1s" }
    "#,
    );
    for (name, reason) in [
        ("fails", "saying `no such outlet`"),
        ("mute", "printed `fast`"),
        ("absent", "cannot be run"),
        ("hangs", "time limit of 1s"),
    ] {
        home.write_plan(&[&format!("do = 'hook', hook = '{name}'"), "do = 'fill'"]);
        let report = home.run("run plan.toml --drive disk --json", 3).json();
        assert_eq!(column(&report["results"], "status"), ["interrupted", "skipped"]);
        assert!(report["reasons"][0].as_str().unwrap().contains(reason), "{}", report["reasons"]);
    }
    eventually("the hook's child to die", || !is_alive(&home, "child"));
}

#[test]
fn a_lent_drive_stays_the_runs_and_its_hook_dies_with_the_run() {
    let home = home_with_config(
        r#"hook.app = { command = ["sh", "-c", "echo $$ > pid; exec sleep 600"], effect = "uses" }"#,
    );
    home.write_plan(&["do = 'hook', hook = 'app'"]);
    let run = home.spawn("run plan.toml --drive disk");
    home.await_samples(1, "hook", 1);

    home.run("run torture --drive disk", 4).assert_stderr_has(&format!("process {} (", run.id()));

    run.signal(Signal::KILL);
    eventually("the hook to die", || !is_alive(&home, "pid"));
}

#[test]
fn a_stranger_that_comes_back_from_a_power_cycle_is_untouched() {
    let swap = "truncate -s 1M other.img; mv other.img disk.img";
    let home = home_with_config(&format!(
        "io_timeout = '1s'\n\
         hook.cut = {{ command = ['sh', '-c', '{swap}'], effect = 'power-cycle' }}"
    ));
    home.write_plan(&["do = 'hook', hook = 'cut'", "do = 'fill'"]);

    let report = home.run("run plan.toml --drive disk --json", 1).json();

    assert_eq!(note_codes(&report, "hook")[0], "drive-lost");
    assert_eq!(home.read("disk.img"), vec![0; 1 << 20]);
}

#[test]
fn identity_is_checked_again_at_each_step() {
    let home = home_with_config(
        "hook.swap.command = ['sh', '-c', 'mv disk.img moved.img; truncate -s 1M disk.img']",
    );
    home.write_plan(&["do = 'hook', hook = 'swap'", "do = 'fill'"]);

    let report = home.run("run plan.toml --drive disk --json", 1).json();

    assert_eq!(note_codes(&report, "fill")[0], "drive-lost");
    assert_eq!(home.read("disk.img"), vec![0; 1 << 20]);
    assert_eq!(home.read("moved.img"), vec![0; 1 << 20]);
}

#[test]
fn a_meter_gives_a_step_its_watts_and_a_broken_one_gives_a_note() {
    let home = home_with_config(
        "meter.good = { command = ['echo', '4.25'], interval = '50ms' }\n\
         meter.broken.command = ['echo', '-3']",
    );
    home.write_plan(&[
        "name = 'good', do = 'random-write', duration = '1s', meter = 'good'",
        "name = 'broken', do = 'idle', duration = '1s', meter = 'broken'",
    ]);

    let report = home.json("run plan.toml --drive disk");
    assert!((number(&row(&report, "good")["watts"]) - 4.25).abs() < 1e-4);
    assert!(row(&report, "broken")["watts"].is_null());
    assert!(note_codes(&report, "broken").contains(&"meter-failed"));
}

#[test]
fn a_drive_that_comes_back_from_a_power_cycle_with_a_file_system_is_refused() {
    // The hook writes the signature of an XFS file system.
    let write_signature = "printf XFSB | dd of=disk.img conv=notrunc";
    let home = home_with_config(&format!(
        "hook.cut = {{ command = ['sh', '-c', '{write_signature}'], effect = 'power-cycle' }}"
    ));
    home.write_plan(&["do = 'hook', hook = 'cut'", "do = 'fill'"]);

    assert_contains(&home.run("run plan.toml --drive disk", 4).stdout, "XFS");
    assert!(home.read("disk.img").starts_with(b"XFSB"));
    assert_eq!(home.json("drives")["drives"][0]["state"], "local");
}

#[test]
fn a_file_system_that_an_earlier_step_overwrote_is_new_after_a_power_cycle() {
    let restore = "dd if=saved.img of=disk.img conv=notrunc";
    let home = home_with_config(&format!(
        "hook.cut = {{ command = ['sh', '-c', '{restore}'], effect = 'power-cycle' }}"
    ));
    let image = [&b"XFSB"[..], &[0; (1 << 20) - 4]].concat();
    for name in ["saved.img", "disk.img"] {
        home.write(name, &image);
    }
    home.run("enroll disk.img --name disk --yes --overwrite", 0);
    home.write_plan(&["do = 'fill'", "do = 'hook', hook = 'cut'", "name = 'again', do = 'fill'"]);

    home.run("run plan.toml --drive disk", 4);
    assert_eq!(home.read("disk.img"), image);
}

#[test]
fn a_drive_in_the_agents_file_that_is_not_enrolled_gets_a_warning() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_agent_config("drive.dsik.cpus = '0'");
    home.write_plan(&["do = 'fill'"]);
    home.run("run plan.toml --drive disk", 0).assert_stderr_has("did you mean `disk`?");
}
