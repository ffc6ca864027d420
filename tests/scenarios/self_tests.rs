//! The `self-test` step, on simulated drives and on targets that have no self-test. The tests in
//! `tests/system/guest_nvme.rs` run it through Linux's drivers.

use serde_json::json;
use ssdrig_tests::{Home, column, home, includes, note_codes, row, rows};

/// Writes `drive.toml`, which is the `textbook` model of 8 GiB with one `[[fault]]` table.
fn write_faulty_model(home: &Home, fault: &str) {
    let textbook = include_str!("../../sim-core/models/textbook.toml");
    home.write("drive.toml", format!("{textbook}\n[[fault]]\n{fault}"));
}

#[test]
fn simulated_drives_pass_both_self_tests_side_by_side_in_virtual_time() {
    let home = home!();
    home.write_plan(&["do = 'self-test', matrix = { length = ['short', 'extended'] }"]);
    let report = home.json("run plan.toml --sim textbook --sim textbook");

    // The extended test adds a second for each whole GB.
    let expected = [("short", 60.0), ("extended", 68.0)].repeat(2);
    let rows = rows(&report, "self-test");
    assert_eq!(rows.len(), expected.len());
    for (row, (length, seconds)) in rows.into_iter().zip(expected) {
        let self_test = json!({"length": length, "result": "passed", "cause": null});
        let expected = json!({"seconds": seconds, "gap_seconds": 0.0, "self_test": self_test});
        assert!(includes(row, &expected), "{row}");
    }
    assert!(home.run("report 1", 0).stdout.contains("extended test passed"));
}

#[test]
fn a_bad_sector_fails_the_self_test_and_the_drive_at_its_address() {
    let home = home!();
    write_faulty_model(&home, "kind = 'media-error'\nat_s = 30\noffset_bytes = 1048576");
    home.write_plan(&["do = 'self-test'", "do = 'flush'"]);
    let report = home.run("run plan.toml --sim drive.toml --json", 1).json();

    assert_eq!(column(&report["results"], "status"), ["failed", "skipped"]);
    assert_eq!(note_codes(&report, "self-test"), ["self-test-failed"]);
    let self_test = &row(&report, "self-test")["self_test"];
    let expected = json!({"result": "failed", "failing_lba": 2048, "failing_offset": 1 << 20});
    assert!(includes(self_test, &expected), "{self_test}");
    assert!(home.run("report 1", 0).stdout.contains("2048"));
}

#[test]
fn a_self_test_finds_neither_a_later_fault_nor_a_silent_one_and_a_lost_drive_has_no_result() {
    let home = home!();
    home.write_plan(&["do = 'self-test'"]);
    for fault in ["kind = 'media-error'\nat_s = 61", "kind = 'flipped-bit'\nat_s = 0"] {
        write_faulty_model(&home, fault);
        home.run("run plan.toml --sim drive.toml", 0);
    }

    write_faulty_model(&home, "kind = 'lost'\nat_s = 30");
    let report = home.run("run plan.toml --sim drive.toml --json", 1).json();
    assert_eq!(note_codes(&report, "self-test"), ["drive-lost"]);
    assert!(row(&report, "self-test")["self_test"].is_null());
}

#[test]
fn a_self_test_that_outlasts_its_timeout_is_inconclusive() {
    let home = home!();
    home.write_plan(&["do = 'self-test', timeout = '5s'"]);
    let report = home.run("run plan.toml --sim textbook --json", 3).json();

    assert_eq!(report["verdict"], "inconclusive");
    assert_eq!(row(&report, "self-test")["seconds"], 5.0);
    assert_eq!(row(&report, "self-test")["self_test"]["result"], "unfinished");
}

#[test]
fn a_file_is_refused_before_the_first_write_unless_the_self_test_may_be_skipped() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_plan(&["do = 'fill'", "do = 'self-test'", "do = 'verify'"]);
    for command in ["check", "run"] {
        home.run(&format!("{command} plan.toml --drive disk"), 4)
            .assert_stderr_has("the drive has no self-test");
    }
    assert_eq!(home.read("disk.img"), vec![0; 1 << 20]);

    let report = home.json("run plan.toml --drive disk --set self-test.if_unsupported=skip");
    assert_eq!(column(&report["results"], "status"), ["done", "skipped", "done"]);
    assert_eq!(note_codes(&report, "self-test"), ["self-test-skipped"]);
    let inherited = column(&row(&report, "verify")["inherited_notes"], "code");
    assert!(!inherited.contains(&"self-test-skipped"));
}

#[test]
fn a_read_only_target_refuses_a_self_test_even_if_it_may_be_skipped() {
    let home = home!();
    home.write("data.bin", vec![1; 1 << 20]);
    home.write_plan(&["do = 'self-test', if_unsupported = 'skip'"]);
    home.run("bench data.bin --plan plan.toml", 4).assert_stderr_has("starts a self-test");
}
