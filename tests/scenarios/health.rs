//! `ssdrig health`, and the health in a run's results.

use serde_json::json;
use ssdrig_tests::home;

#[test]
fn a_smartctl_report_reads_the_same_however_it_was_saved_and_other_text_is_refused() {
    let home = home!();
    let log = json!({"media_errors": 2, "percentage_used": 5, "data_units_written": 1000});
    let report = json!({"smart_status": {"passed": true}, "temperature": {"current": 41}, "nvme_smart_health_information_log": log});
    home.write("plain.json", report.to_string());
    home.write(
        "windows.json",
        Vec::from_iter(format!("\u{feff}{report:#}").encode_utf16().flat_map(u16::to_le_bytes)),
    );
    let health = home.json("health --from plain.json");
    assert_eq!(health, home.json("health --from windows.json"));
    let keys = [
        "status",
        "host_bytes_written",
        "media_errors",
        "wear_percent",
        "temperature_c",
        "write_amplification",
    ];
    assert_eq!(
        json!(keys.map(|key| &health[key])),
        json!(["doubtful", 512_000_000, 2, 5.0, 41, null])
    );

    home.write("text.json", "smartctl 7.3 2022-02-28");
    home.run("health --from text.json", 2).said("not the output of `smartctl --json`");
    home.run("health --from /dev/zero", 2).said("too large");
}

#[test]
fn a_files_health_is_unknown_and_a_simulated_drives_follows_its_run() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    assert_eq!(home.json("health disk")["status"], "unknown");
    home.plan(&["do = 'fill', span = '1MiB'"]);
    let health = &home.json("run plan.toml --sim textbook")["health"][0];
    assert_eq!(
        [&health["before"]["host_bytes_written"], &health["after"]["host_bytes_written"]],
        [0, 1 << 20]
    );
}
