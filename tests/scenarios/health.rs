//! `ssdrig health` reads smartctl's reports, and a run's results hold each drive's health before
//! and after.

use serde_json::json;
use ssdrig_tests::home;

#[test]
fn a_smartctl_report_reads_the_same_however_it_was_saved_and_other_text_is_refused() {
    let home = home!();
    let log = json!({"media_errors": 2, "percentage_used": 5, "data_units_written": 1000});
    let report = json!({
        "smart_status": {"passed": true},
        "temperature": {"current": 41},
        "nvme_smart_health_information_log": log,
    });
    home.write("plain.json", report.to_string());
    // Windows tools may save text as UTF-16, with a byte order mark.
    home.write(
        "windows.json",
        Vec::from_iter(format!("\u{feff}{report:#}").encode_utf16().flat_map(u16::to_le_bytes)),
    );

    let health = home.json("health --from plain.json");
    assert_eq!(health, home.json("health --from windows.json"));
    assert_eq!(health["status"], "doubtful");
    // An NVMe data unit is 512,000 bytes.
    assert_eq!(health["host_bytes_written"], 512_000_000);
    assert_eq!(health["media_errors"], 2);
    assert_eq!(health["wear_percent"], json!(5.0));
    assert_eq!(health["temperature_c"], 41);
    assert!(health["write_amplification"].is_null());

    home.write("text.json", "smartctl 7.3 2022-02-28");
    home.run("health --from text.json", 2).assert_stderr_has("not the output of `smartctl --json`");
    home.run("health --from /dev/zero", 2).assert_stderr_has("too large");
}

#[test]
fn a_files_health_is_unknown_and_a_simulated_drives_follows_its_run() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    assert_eq!(home.json("health disk")["status"], "unknown");

    home.write_plan(&["do = 'fill', span = '1MiB'"]);
    let health = &home.json("run plan.toml --sim textbook")["health"][0];
    assert_eq!(health["before"]["host_bytes_written"], 0);
    assert_eq!(health["after"]["host_bytes_written"], 1 << 20);
}
