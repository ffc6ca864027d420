//! Power cuts with I/O in flight, through Linux's NVMe driver and qemu's NVMe controller, on drives
//! whose volatile cache is nbdkit's. The scriptable drive adds a count of unsafe shutdowns.

use std::fs;
use std::time::Duration;

use serde_json::Value;
use ssdrig_tests::guest::switch_power;
use ssdrig_tests::host::run_program;
use ssdrig_tests::nvme_drive::{Controller, NvmeDrive};
use ssdrig_tests::{Home, eventually, note_codes, number, row, rows};

use crate::guest_drives::{ROOT_PORT_1, await_drives, device_path, enroll, in_guest, unplug_file};

const DEFAULT_CUT_COUNT: usize = 2;

/// A long series is split into runs, so that a slow guest ends each before the harness gives up.
const MAX_CUTS_PER_RUN: usize = 4;

/// Makes `script` the hook `power-cycle`.
fn set_hook(home: &Home, script: &str) {
    home.write("hook", script);
    home.write_agent_config(
        "hook.power-cycle = { command = ['sh', 'hook'], effect = 'power-cycle' }",
    );
}

/// Returns a script that switches a drive off, runs `meanwhile`, and switches the drive on.
fn power_cycle(drive: &str, meanwhile: &str) -> String {
    format!("{}; {meanwhile}; {}", switch_power(drive, "off"), switch_power(drive, "on"))
}

fn run_power_loss_plan(home: &Home, drive: &str, cuts: usize, after: &str, status: i32) -> Value {
    let settings = format!("--set cuts.rounds={cuts} --set cut.cut_power_after={after}");
    let run = home.spawn(&format!("run power-loss --drive {drive} {settings} --json"));
    run.assert_exit(status).json()
}

/// Asserts that `drive` passes the plan, and that all of it is checked after each cut.
fn assert_survives(home: &Home, drive: &str, cuts: usize) {
    let mut unflushed = Vec::new();
    for done in (0..cuts).step_by(MAX_CUTS_PER_RUN) {
        let rounds = MAX_CUTS_PER_RUN.min(cuts - done);
        let report = run_power_loss_plan(home, drive, rounds, "0.7s", 0);
        for check in rows(&report, "verify") {
            let bytes = |key: &str| number(&check["verify"][key]) as u64;
            assert_eq!(bytes("intact_bytes") + bytes("unflushed_bytes"), 8 << 20, "{check}");
            unflushed.push(bytes("unflushed_bytes"));
        }
    }
    assert_eq!(unflushed.len(), cuts);
    println!("{drive} passed, and lacked these unflushed bytes: {unflushed:?}");
}

/// A loop device without direct I/O reads the lying drive through the guest's page cache.
fn assert_page_cache_hides_no_loss(home: &Home) {
    home.run("unenroll lying", 0);
    let device = run_program(&format!("losetup --find --show {}", device_path(home, "lying")));
    home.run(&format!("enroll {device} --name loop --yes --overwrite"), 0);
    home.write_plan(&[
        "do = 'fill', span = '1MiB'",
        "do = 'flush'",
        "do = 'hook', hook = 'power-cycle'",
        "do = 'verify'",
    ]);
    let report = home.run("run plan.toml --drive loop --json", 1).json();
    assert_eq!(note_codes(&report, "verify")[0], "data-stale", "{report:#}");
}

/// The environment variable `CUTS` says how many times the power is cut in each way.
#[test]
#[ignore = "needs qemu"]
fn an_honest_drive_survives_its_power_cuts_and_a_lying_one_is_caught() {
    let devices = [
        ROOT_PORT_1,
        "nvme,serial=honest,drive=honest,bus=p1",
        "nvme,serial=stalling,drive=stalling",
        "nvme,serial=lying,drive=lying",
    ];
    in_guest(&devices, 3, |home| {
        let cuts = std::env::var("CUTS").map_or(DEFAULT_CUT_COUNT, |count| count.parse().unwrap());
        for drive in ["honest", "stalling", "lying"] {
            enroll(&home, drive);
        }

        // The honest drive does lose writes that have completed, unless they were flushed.
        set_hook(&home, &power_cycle("honest", "sleep 0.3"));
        home.write_plan(&[
            "do = 'fill', span = '1MiB'",
            "do = 'hook', hook = 'power-cycle'",
            "do = 'verify'",
        ]);
        let report = home.json("run plan.toml --drive honest");
        assert_eq!(row(&report, "verify")["verify"]["unflushed_bytes"], 1 << 20);

        // Its I/Os fail while the power is off.
        assert_survives(&home, "honest", cuts);

        // It also leaves the bus, and is found again only after the hook has ended.
        let unplug = format!("echo 1 >{}", unplug_file(1));
        let replug =
            format!("{}; (sleep 1; echo 1 >/sys/bus/pci/rescan) &", power_cycle("honest", &unplug));
        set_hook(&home, &replug);
        assert_survives(&home, "honest", cuts.div_ceil(2));

        // Data that is kept for later outlives the same treatment, between two runs.
        home.run("run retention --drive honest", 0);
        run_program(&format!("sh {}", home.path("hook").display()));
        await_drives(&home, 3);
        let report = home.json("verify latest");
        assert_eq!(report["results"][0]["verify"]["intact_bytes"], 8 << 20);

        // No I/O fails. The writes and flushes that were in flight complete once the power is back.
        set_hook(&home, &power_cycle("stalling", "sleep 2.2"));
        assert_survives(&home, "stalling", cuts.div_ceil(2));

        set_hook(&home, &power_cycle("lying", "sleep 0.3"));
        for _ in 0..cuts.div_ceil(2) {
            // Even a slow guest completes a flush in this time, which gives the drive a chance to lie.
            let report = run_power_loss_plan(&home, "lying", 10, "2s", 1);
            assert_eq!(note_codes(&report, "verify")[0], "lost-flushed-writes", "{report:#}");
            println!("lying was caught: {}", row(&report, "verify")["notes"][0]["text"]);
            home.run("release lying", 0);
        }
        assert_page_cache_hides_no_loss(&home);
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_drive_that_only_falls_silent_is_judged_by_its_count_of_unsafe_shutdowns() {
    in_guest(&[], 0, |home| {
        let drive = NvmeDrive::attach(Controller::new("ssd", 1));
        home.run(&format!("enroll {} --name ssd --yes", drive.paths[0]), 0);
        home.write_plan(&["name = 'cut', do = 'random-write', span = '64KiB', queue_depth = 2, \
             cut_power_after = '0.2s', power_hook = 'power-cycle'"]);
        // The drive answers nothing for as long as the test holds its controller.
        let start_cut = || {
            let run = home.spawn("run plan.toml --drive ssd --json");
            eventually("the hook", || home.path("dark").exists());
            (run, drive.controller())
        };
        let run_with_silence = |seconds: f64, shutdowns: u64, status: i32| {
            let (run, mut controller) = start_cut();
            std::thread::sleep(Duration::from_secs_f64(seconds));
            controller.unsafe_shutdowns += shutdowns;
            drop(controller);
            fs::remove_file(home.path("dark")).unwrap();
            run.assert_exit(status).json()
        };
        let hook = "touch dark; while [ -e dark ]; do sleep 0.1; done";
        set_hook(&home, hook);

        run_with_silence(0.5, 1, 0);
        let report = run_with_silence(3.0, 0, 3);
        assert!(report["reasons"][0].as_str().unwrap().contains("did not rise"), "{report:#}");

        // A hook that fails has left the power off, and the I/Os that wait are not the drive's fault.
        set_hook(&home, &format!("{hook}; exit 7"));
        let config = String::from_utf8(home.read("state/agent.toml")).unwrap();
        home.write_agent_config(&format!("io_timeout = '2s'\n{config}"));
        let (run, controller) = start_cut();
        fs::remove_file(home.path("dark")).unwrap();
        run.await_stderr(" after ");
        drop(controller);
        assert_eq!(row(&run.assert_exit(3).json(), "cut")["status"], "interrupted");
    });
}
