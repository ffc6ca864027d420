//! Hooks and power meters: what the operator declares, and a plan only names.

use std::fs;
use std::path::Path;

use serde_json::json;
use ssdrig_tests::{Home, Signal, codes, column, eventually, home, number, row};

fn rig(config: &str) -> Home {
    let home = home!();
    home.run(
        "enroll disk.img --name disk --create 1MiB --yes --label outlet=$(touch${IFS}injected);*",
        0,
    );
    home.configure(config);
    home
}

/// Whether the process whose number is in this file has yet to die.
fn is_alive(home: &Home, file: &str) -> bool {
    let stat =
        Path::new("/proc").join(String::from_utf8(home.read(file)).unwrap().trim()).join("stat");
    fs::read_to_string(stat).is_ok_and(|it| !it.contains(") Z "))
}

#[test]
fn a_hook_gets_its_arguments_as_data_and_its_score_is_recorded() {
    let home = rig(r#"[hook.bench]
        command = ["sh", "-c", 'printf "%s\n" "$@" > arguments; echo noise; echo " 12.5"', "sh", "{drive}", "{label.outlet}"]
        score = "frames/s"
    "#);
    home.write(
        "plan.toml",
        "step = [{ do = 'hook', hook = 'Bench' }]\nreport = [{ kind = 'table', metric = 'score' }]",
    );
    let report = home.json("run plan.toml --drive disk --sim textbook");
    assert_eq!(row(&report, "hook")["score"], json!({"value": 12.5, "unit": "frames/s"}));
    assert_eq!(report["reports"][0]["lines"][0]["values"], json!([12.5]));
    assert_eq!(report["results"][1]["notes"][0]["code"], "hook-skipped");
    assert_eq!(home.read("arguments"), b"disk\n$(touch${IFS}injected);*\n");
    assert!(
        !home.path("injected").exists() && home.run("report 1", 0).stdout.contains("12.5 frames/s")
    );
}

#[test]
fn a_name_that_the_agent_has_not_declared_is_refused_before_the_first_write() {
    let home = rig("hook.power.command = ['true']");
    for (step, complaint) in [
        ("do = 'hook', hook = 'powr'", "did you mean `power`"),
        ("do = 'fill', meter = 'power'", "no [meter.power]"),
        ("do = 'hook', hook = '/bin/true'", "cannot be a name"),
    ] {
        home.plan(&["do = 'fill'", step]);
        home.run("run plan.toml --drive disk", 2).said(complaint);
    }
    assert_eq!(home.read("disk.img"), vec![0; 1 << 20]);
}

#[test]
fn a_hook_that_fails_or_overruns_is_the_rigs_failure_and_leaves_nothing_running() {
    let home = rig(r#"
        hook.fails.command = ["sh", "-c", "echo no such outlet >&2; exit 7"]
        hook.mute = { command = ["echo", "fast"], score = "s" }
        hook.absent.command = ["/no/such/program"]
        hook.hangs = { command = ["sh", "-c", "sleep 600 & echo $! > child; wait"], timeout = "1s" }
    "#);
    for (name, reason) in [
        ("fails", "saying `no such outlet`"),
        ("mute", "printed `fast`"),
        ("absent", "cannot be run"),
        ("hangs", "time limit of 1s"),
    ] {
        home.plan(&[&format!("do = 'hook', hook = '{name}'"), "do = 'fill'"]);
        let report = home.run("run plan.toml --drive disk --json", 3).json();
        assert_eq!(column(&report["results"], "status"), ["interrupted", "skipped"]);
        assert!(report["reasons"][0].as_str().unwrap().contains(reason), "{}", report["reasons"]);
    }
    eventually("the hook's child to die", || !is_alive(&home, "child"));
}

#[test]
fn a_lent_drive_stays_the_runs_and_its_hook_dies_with_the_run() {
    let home = rig(
        r#"hook.app = { command = ["sh", "-c", "echo $$ > pid; exec sleep 600"], effect = "uses" }"#,
    );
    home.plan(&["do = 'hook', hook = 'app'"]);
    let run = home.spawn("run plan.toml --drive disk");
    home.await_samples(1, "hook", 1);
    home.run("run torture --drive disk", 4).said(&format!("process {} (", run.id()));
    run.signal(Signal::KILL);
    eventually("the hook to die", || !is_alive(&home, "pid"));
}

#[test]
fn a_stranger_that_comes_back_from_a_power_cycle_is_untouched() {
    let swap = "truncate -s 1M other.img; mv other.img disk.img";
    let home = rig(&format!(
        "io_timeout = '1s'\nhook.cut = {{ command = ['sh', '-c', '{swap}'], effect = 'power-cycle' }}"
    ));
    home.plan(&["do = 'hook', hook = 'cut'", "do = 'fill'"]);
    assert_eq!(
        codes(&home.run("run plan.toml --drive disk --json", 1).json(), "hook")[0],
        "drive-lost"
    );
    assert_eq!(home.read("disk.img"), vec![0; 1 << 20]);
}

#[test]
fn identity_is_checked_again_at_each_step() {
    let home =
        rig("hook.swap.command = ['sh', '-c', 'mv disk.img moved.img; truncate -s 1M disk.img']");
    home.plan(&["do = 'hook', hook = 'swap'", "do = 'fill'"]);
    assert_eq!(
        codes(&home.run("run plan.toml --drive disk --json", 1).json(), "fill")[0],
        "drive-lost"
    );
    assert_eq!([home.read("disk.img"), home.read("moved.img")].concat(), vec![0; 2 << 20]);
}

#[test]
fn a_meter_gives_a_step_its_watts_and_a_broken_one_gives_a_note() {
    let home = rig(
        "meter.good = { command = ['echo', '4.25'], interval = '50ms' }\nmeter.broken.command = ['echo', '-3']",
    );
    home.plan(&[
        "name = 'good', do = 'random-write', duration = '1s', meter = 'good'",
        "name = 'broken', do = 'idle', duration = '1s', meter = 'broken'",
    ]);
    let report = home.json("run plan.toml --drive disk");
    assert!((number(&row(&report, "good")["watts"]) - 4.25).abs() < 1e-4);
    assert!(
        row(&report, "broken")["watts"].is_null()
            && codes(&report, "broken").contains(&"meter-failed")
    );
}

#[test]
fn a_drive_that_comes_back_from_a_power_cycle_with_a_file_system_is_refused() {
    let format = "printf XFSB | dd of=disk.img conv=notrunc";
    let home = rig(&format!(
        "hook.cut = {{ command = ['sh', '-c', '{format}'], effect = 'power-cycle' }}"
    ));
    home.plan(&["do = 'hook', hook = 'cut'", "do = 'fill'"]);
    assert!(home.run("run plan.toml --drive disk", 4).stdout.contains("XFS"));
    assert!(home.read("disk.img").starts_with(b"XFSB"));
    assert_eq!(home.json("drives")["drives"][0]["state"], "local");
}

#[test]
fn a_file_system_that_an_earlier_step_overwrote_is_new_after_a_power_cycle() {
    let restore = "dd if=saved.img of=disk.img conv=notrunc";
    let home = rig(&format!(
        "hook.cut = {{ command = ['sh', '-c', '{restore}'], effect = 'power-cycle' }}"
    ));
    let image = [&b"XFSB"[..], &[0; (1 << 20) - 4]].concat();
    for name in ["saved.img", "disk.img"] {
        home.write(name, &image);
    }
    home.run("enroll disk.img --name disk --yes --overwrite", 0);
    home.plan(&["do = 'fill'", "do = 'hook', hook = 'cut'", "name = 'again', do = 'fill'"]);
    home.run("run plan.toml --drive disk", 4);
    assert_eq!(home.read("disk.img"), image);
}
