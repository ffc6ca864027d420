//! Erases, self-tests and logs through Linux's own drivers, on a scriptable NVMe drive and on
//! qemu's SATA drive. nvme-cli and smartctl read the same drives, and must agree with ssdrig.

use serde_json::{Value, json};
use ssdrig_tests::host::run_program;
use ssdrig_tests::nvme_drive::{Controller, NvmeDrive, OcpLog, SECTOR_BYTES, SelfTestEnding};
use ssdrig_tests::{
    Home, Process, Signal, column, eventually, includes, list, note_codes, number, row, rows,
};

use crate::guest_drives::{enroll, in_guest};

/// Attaches a test drive, and enrolls its first namespace as `name`.
fn attach(home: &Home, name: &str, controller: Controller) -> NvmeDrive {
    let drive = NvmeDrive::attach(controller);
    home.run(&format!("enroll {} --name {name} --yes", drive.paths[0]), 0);
    drive
}

/// Runs a `command` of nvme-cli on the drive, and returns its JSON.
fn nvme_cli(command: &str, drive: &NvmeDrive) -> Value {
    let output = run_program(&format!("nvme {command} {} -o json", drive.paths[0]));
    serde_json::from_str(&output).unwrap()
}

#[track_caller]
fn assert_includes(actual: &Value, expected: Value) {
    assert!(includes(actual, &expected), "{actual:#} lacks some of {expected:#}");
}

#[test]
#[ignore = "needs qemu"]
fn a_refused_format_gives_way_to_a_sanitize_whose_progress_and_failure_are_seen() {
    in_guest(&[], 0, |home| {
        let drive = attach(&home, "ssd", Controller::new("ssd", 1));
        let sanitize_log = || {
            let log = nvme_cli("sanitize-log", &drive);
            log.as_object().unwrap().values().next().unwrap().clone()
        };
        let start_purge = || {
            let run = home.spawn("run plan.toml --drive ssd --json");
            eventually("the sanitize", || drive.controller().sanitize_state == 2);
            run
        };
        // Access Denied is what a drive answers when the machine's firmware has locked it.
        drive.controller().format_status = 0x286;
        home.write_plan(&["do = 'purge', method = 'format'"]);
        let report = home.run("run plan.toml --drive ssd --json", 4).json();
        assert!(report["reasons"][0].as_str().unwrap().contains("Access Denied"), "{report:#}");

        // The refusal has not quarantined the drive.
        home.write_plan(&["do = 'purge'", "do = 'sequential-read', bytes = '1MiB'"]);
        drive.controller().percent_done = 25;
        let run = start_purge();
        assert_eq!(sanitize_log()["sprog"], 65_536 / 4);
        run.await_stderr("25%");
        drive.controller().end_sanitize(true);
        let report = run.assert_exit(0).json();
        assert_eq!(row(&report, "purge")["erased_by"], "sanitize");
        assert_eq!(note_codes(&report, "purge"), ["erase-refused"]);
        assert!(drive.controller().is_blank());

        // The log still shows that success when the next sanitize is sent.
        let run = start_purge();
        drive.controller().end_sanitize(false);
        let report = run.assert_exit(1).json();
        assert_eq!(note_codes(&report, "purge")[0], "erase-failed");
        assert!(sanitize_log()["sstat"]["status"].as_str().unwrap().contains("Failed"));
        home.run("run plan.toml --drive ssd", 4).assert_stderr_has("quarantined");
    });
}

#[test]
#[ignore = "needs qemu"]
fn a_self_test_has_the_result_that_nvme_cli_or_smartctl_reads() {
    in_guest(&["ide-hd,drive=a,serial=sata"], 1, |home| {
        assert_sata_self_tests_pass(&home);

        let drive = attach(&home, "ssd", Controller::new("ssd", 1));
        let newest_entry = || nvme_cli("self-test-log", &drive)["List of Valid Reports"][0].clone();
        let start = |arguments: &str| -> Process {
            let run = home.spawn(&format!("run plan.toml --drive ssd --json {arguments}"));
            eventually("the self-test", || drive.controller().running_self_test != 0);
            run
        };
        let result_of = |run: Process, status| {
            row(&run.assert_exit(status).json(), "self-test")["self_test"].clone()
        };
        home.write_plan(&["do = 'self-test'"]);

        drive.controller().percent_done = 40;
        let run = start("");
        run.await_stderr("40%");
        drive.controller().end_self_test(SelfTestEnding::Passed);
        assert_includes(&result_of(run, 0), json!({"length": "short", "result": "passed"}));
        assert_includes(&newest_entry(), json!({"Self test code": 1, "Self test result": 0}));

        // That pass stays in the log, and must not count for any of the tests below.
        let run = start("");
        drive.controller().end_self_test(SelfTestEnding::AbortedByReset);
        assert_eq!(result_of(run, 3)["result"], "unfinished");

        let run = start("--set self-test.timeout=1s");
        assert_eq!(result_of(run, 3)["result"], "unfinished");
        assert_eq!(newest_entry()["Self test result"], 1);

        let run = start("");
        run.signal(Signal::INT);
        run.assert_exit(5);
        assert_eq!(drive.controller().running_self_test, 0);

        let run = start("--set self-test.length=extended");
        drive.controller().end_self_test(SelfTestEnding::Failed { segment: 6, lba: 1500 });
        let expected = json!({
            "length": "extended", "result": "failed", "failing_segment": 6, "failing_lba": 1500,
            "failing_offset": 1500 * SECTOR_BYTES,
        });
        assert_includes(&result_of(run, 1), expected);
        let expected = json!({"Self test code": 2, "Segment number": 6, "Failing LBA": 1500});
        assert_includes(&newest_entry(), expected);
        home.run("run plan.toml --drive ssd", 4).assert_stderr_has("self-test failed");
    });
}

/// qemu's drive passes every test at once, and so logs equal entries for the two short ones.
fn assert_sata_self_tests_pass(home: &Home) {
    let path = enroll(home, "sata");
    home.write_plan(&[
        "do = 'self-test', name = 'first'",
        "do = 'self-test', matrix = { length = ['short', 'extended'] }",
    ]);
    let report = home.json("run plan.toml --drive sata");
    for row in list(&report["results"]) {
        assert_eq!(row["self_test"]["result"], "passed");
    }

    let smartctl = run_program(&format!("smartctl --json --log=selftest {path}"));
    let smartctl: Value = serde_json::from_str(&smartctl).unwrap();
    let entry = |kind| json!({"type": {"string": kind}, "status": {"passed": true}});
    let expected = ["Extended offline", "Short offline", "Short offline"].map(entry);
    assert_includes(&smartctl["ata_smart_self_test_log"]["standard"]["table"], json!(expected));
}

#[test]
#[ignore = "needs qemu"]
fn the_logs_agree_with_nvme_cli_and_give_a_step_its_write_amplification() {
    in_guest(&[], 0, |home| {
        let mut controller = Controller::new("ocp", 2);
        controller.ocp_log = OcpLog::Present;
        controller.write_amplification = 3;
        let ocp = attach(&home, "ocp", controller);
        assert_ocp_log_agrees_with_nvme_cli(&home, &ocp);
        assert_steps_have_write_amplification_or_a_reason(&home, &ocp);

        let plain = attach(&home, "plain", Controller::new("plain", 1));
        assert_health_agrees_with_both_tools(&home, &plain);
        assert_run_has_only_its_own_errors_and_survives_heat(&home, &plain);

        plain.controller().ocp_log = OcpLog::OtherGuid;
        assert_includes(
            &home.json("health plain"),
            json!({"ocp": null, "write_amplification": null}),
        );
    });
}

fn assert_ocp_log_agrees_with_nvme_cli(home: &Home, drive: &NvmeDrive) {
    let health = home.json("health ocp");
    let theirs = nvme_cli("ocp smart-add-log", drive);
    let expected = json!({
        "flash_bytes_written": theirs["Physical media units written"]["lo"],
        "flash_bytes_read": theirs["Physical media units read"]["lo"],
        "bad_user_blocks": theirs["Bad user nand blocks - Raw"],
        "bad_system_blocks": theirs["Bad system nand blocks - Raw"],
        "parity_recoveries": theirs["XOR recovery count"],
        "uncorrectable_reads": theirs["Uncorrectable read error count"],
        "max_erase_count": theirs["Max User data erase counts"],
        "min_erase_count": theirs["Min User data erase counts"],
        "throttling_events": theirs["Number of Thermal throttling events"],
        "throttling_level": theirs["Current throttling status"],
        "correctable_pcie_errors": theirs["PCIe correctable error count"],
        "incomplete_shutdowns": theirs["Incomplete shutdowns"],
        "free_blocks_percent": theirs["Percent free blocks"],
        "capacitor_health_percent": theirs["Capacitor health"],
    });
    assert_eq!(health["ocp"], expected);
    // A new test drive has written 6,144 MB to flash for the host's 4,096 MB.
    assert_eq!(health["write_amplification"], 1.5);
    assert!(home.run("health ocp", 0).stdout.contains("written to flash     6.14"));
}

fn assert_steps_have_write_amplification_or_a_reason(home: &Home, drive: &NvmeDrive) {
    let plan = "
        gate = [{ step = 'w', metric = 'write_amplification', at_most = 2.5 }]
        step = [{ name = 'w', do = 'sequential-write', bytes = '26MiB' }]";
    home.write("plan.toml", plan);
    let run_with_slow_start = |arguments: &str| {
        drive.controller().slow_writes = 8;
        home.spawn(&format!("run plan.toml --drive ocp --json {arguments}"))
    };
    let assert_unknown = |run: Process, reason: &str| {
        // The gate has no figure, and so cannot pass.
        let report = run.assert_exit(3).json();
        assert!(row(&report, "w")["write_amplification"].is_null());
        let why = row(&report, "w")["write_amplification_unknown_because"].as_str().unwrap();
        assert!(why.contains(reason), "{why}");
    };

    let report = run_with_slow_start("").assert_exit(1).json();
    assert_eq!(row(&report, "w")["write_amplification"], 3.0);

    // Two MiB go to the other namespace, once the run has seen the counter move.
    let run = run_with_slow_start("--set w.bytes=40MiB");
    eventually("the step's first writes", || drive.controller().slow_writes <= 2);
    std::fs::write(&drive.paths[1], vec![1; 2 << 20]).unwrap();
    assert_unknown(run, "another of its namespaces");

    drive.controller().flash_counter_step_bytes = 32 << 20;
    assert_unknown(run_with_slow_start(""), "too coarse");
    assert!(home.run("report latest", 0).stdout.contains("`w` has no write amplification"));

    let stream = "do = 'sequential-write', bytes = '1MiB'";
    let streams = format!("[{{ name = 'a', {stream} }}, {{ name = 'b', {stream} }}]");
    home.write_plan(&[&format!("name = 'both', stream = {streams}")]);
    let report = home.json("run plan.toml --drive ocp");
    let why = &rows(&report, "both")[1]["write_amplification_unknown_because"];
    assert!(why.as_str().unwrap().contains("stream"), "{why}");
}

fn assert_health_agrees_with_both_tools(home: &Home, drive: &NvmeDrive) {
    drive.controller().log_read_error(77);
    let mut health = home.json("health plain");
    // The newest entry is the drive's refusal of ssdrig's own request for the OCP log.
    assert_eq!(health["status"], "good");
    let refusal = json!({"meaning": "Invalid Log Page", "refusal": true, "lba": null});
    let read_error = json!({"status": 0x281, "refusal": false, "lba": 77, "namespace": 1});
    let entries = list(&health["error_log"]["entries"]);
    assert_includes(&entries[0], refusal);
    assert_includes(&entries[1], read_error);

    let theirs = nvme_cli("error-log", drive);
    let theirs: Vec<_> = list(&theirs["errors"]).iter().filter(|e| e["error_count"] != 0).collect();
    assert_eq!(entries.len(), theirs.len());
    for (ours, theirs) in entries.iter().zip(&theirs) {
        // nvme-cli leaves the Do Not Retry bit in the status.
        let status = number(&theirs["status_field"]) as u64 & 0x7ff;
        let expected =
            json!({"number": theirs["error_count"], "queue": theirs["sqid"], "status": status});
        assert_includes(ours, expected);
    }
    assert_includes(theirs[1], json!({"lba": 77, "nsid": 1}));

    // smartctl's JSON has the count of entries, but not the entries.
    let smartctl = format!("smartctl --json --health --attributes {}", drive.paths[0]);
    home.write("smartctl.json", run_program(&smartctl));
    health["error_log"]["entries"] = json!([]);
    assert_eq!(health, home.json("health --from smartctl.json"));
}

fn assert_run_has_only_its_own_errors_and_survives_heat(home: &Home, drive: &NvmeDrive) {
    home.write_agent_config("health_interval = '0.2s'");
    home.write_plan(&["do = 'fill', span = '1MiB', queue_depth = 1"]);
    drive.controller().slow_writes = 8;
    let run = home.spawn("run plan.toml --drive plain --json");
    eventually("the step's first write", || drive.controller().slow_writes < 8);
    {
        let mut controller = drive.controller();
        controller.log_read_error(1234);
        controller.is_hot = true;
    }
    let report = run.assert_exit(0).json();

    // The run polled the drive many times, but had its request for the OCP log refused only once.
    let health = &report["health"][0];
    assert!(list(&health["during"]).len() >= 2);
    assert_eq!(column(&health["new_errors"], "meaning"), ["Unrecovered Read Error"]);
    let count = |phase: &str| number(&health[phase]["error_log"]["count"]);
    assert_eq!(count("after"), count("before") + 1.0);
    assert!(home.run("report latest", 0).stdout.contains("LBA 1234"));
    assert!(row(&report, "fill")["write_amplification_unknown_because"].is_null());

    assert!(note_codes(&report, "fill").contains(&"ran-hot"));
    let expected = json!({"status": "good", "temperature_warning": true, "temperature_c": 80});
    assert_includes(&health["after"], expected);
    assert_includes(
        &nvme_cli("smart-log", drive),
        json!({"critical_warning": 2, "temperature": 353}),
    );
}
