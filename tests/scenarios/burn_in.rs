//! The `batch` report names the bad drives of a tray, and the `endurance` report projects the life
//! that a simulated drive was built to have.

use std::time::Duration;

use serde_json::Value;
use ssdrig_tests::{Home, column, eventually, home, list, note_codes, number, row, rows};

use crate::assertions::{assert_contains, assert_lacks, assert_near};
use crate::inputs::tiny_model;
use crate::outputs::{output_as, parse_csv, unwrap_lines};

/// Writes the models `good`, `slow`, `stalls` and `corrupts`, which all have one model name.
fn write_tray(home: &Home, stall_at_s: f64) {
    let good = tiny_model(home);
    home.write("good.toml", &good);
    home.write("slow.toml", good.replace("read_mb_per_s = 550", "read_mb_per_s = 378"));
    let stall = format!("[[fault]]\nkind = 'stall'\nat_s = {stall_at_s}\nduration_s = 3");
    home.write("stalls.toml", format!("{good}\n{stall}"));
    home.write("corrupts.toml", format!("{good}\n[[fault]]\nkind = 'flipped-bit'\nat_s = 0"));
}

fn first_reason(judged: &Value) -> &str {
    judged["reasons"][0].as_str().unwrap()
}

#[test]
fn burn_in_names_the_bad_drives_of_a_tray_in_every_format() {
    let home = home!();
    // The short self-test takes the first minute, and the purge 60 ms.
    write_tray(&home, 60.1);
    let good = "--sim good.toml ".repeat(5);
    let drives = format!("{good} --sim slow.toml --sim stalls.toml --sim corrupts.toml");

    // The slow drive's percentage is near a rounding edge, which some seeds cross.
    let ended = home.run(&format!("run burn-in {drives} --shorten 20000 --seed 1"), 1).stdout;

    let report = home.json("report 1");
    let judged = &report["reports"][0]["drives"];
    assert_eq!(column(judged, "verdict")[..4], ["fail", "outlier", "outlier", "pass"]);
    assert_contains(first_reason(&judged[0]), "it failed `read` (data-corrupt)");
    assert_contains(first_reason(&judged[1]), "it is 31% slower in `");
    assert_contains(first_reason(&judged[2]), "it stalled for 3.0");

    let first_screen = unwrap_lines(&ended.lines().take(20).collect::<Vec<_>>().join("\n"));
    assert_contains(&first_screen, "Batch of 8 drives: 1 failed, 2 outliers, 5 passed.");
    assert_contains(&first_screen, "Send back: ");
    assert_lacks(&ended, "Latency on");
    for format in ["table", "markdown", "html", "csv", "junit"] {
        assert_contains(&unwrap_lines(&output_as(&home, "report 1", format)), "31% slower");
    }
    let page = output_as(&home, "report 1", "html");
    assert!(page.find("<h2>Batch").unwrap() < page.find("<h2>Tests").unwrap());
    assert_contains(&page, "--sim slow.toml --sim stalls.toml --sim corrupts.toml");
    let lines = parse_csv(&output_as(&home, "report 1", "csv"));
    assert_eq!(lines.last().unwrap()["batch_verdict"], "fail");
}

#[test]
fn an_outlier_on_another_host_is_found_and_leaves_the_exit_status_alone() {
    let home = home!();
    write_tray(&home, 0.0);
    home.write(
        "plan.toml",
        "target.count = 'all'\nstep = [{ do = 'fill' }, { do = 'verify' }]\nreport.kind = 'batch'",
    );
    let _coordinator = home.start_coordinator();
    let _first = home.start_agent("--name rig1 --sim good.toml --sim good.toml");
    let _second = home.start_agent("--name rig2 --sim good.toml --sim slow.toml");

    let report = home.json("submit plan.toml --on model=textbook --wait");

    let judged = &report["reports"][0]["drives"];
    assert_eq!(column(judged, "verdict"), ["outlier", "pass", "pass", "pass"]);
    assert_eq!(judged[0]["host"], "rig2");
}

#[test]
fn a_drive_that_ran_together_with_a_failed_one_is_judged_by_its_own_steps() {
    let home = home!();
    write_tray(&home, 0.0);
    home.write(
        "plan.toml",
        "target.together = true\nstep = [{ do = 'fill' }, { do = 'verify' }, { do = 'fill' }]\n\
         report.kind = 'batch'",
    );
    let report = home.run("run plan.toml --sim good.toml --sim corrupts.toml --json", 1).json();
    assert_eq!(column(&report["reports"][0]["drives"], "verdict"), ["fail", "pass"]);
}

#[test]
fn burn_in_runs_on_a_file_which_has_no_self_test() {
    let home = home!();
    home.enroll_file("disk", "4MiB");

    let report = home.json("run burn-in --drive disk --shorten 100000");

    assert!(note_codes(&report, "extended-test").contains(&"self-test-skipped"));
    assert_eq!(row(&report, "reread")["verify"]["intact_bytes"], 4 << 20);
    let judged = &list(&report["reports"][0]["drives"])[0];
    assert_eq!(judged["verdict"], "pass");
    assert_contains(first_reason(judged), "too few drives");
}

#[test]
fn endurance_projects_the_life_that_the_flash_is_rated_for() {
    let home = home!();
    home.write("tiny.toml", tiny_model(&home));

    let report = home.json("run endurance --sim tiny.toml --set mix.bytes=30x");

    let mix = row(&report, "mix");
    let line = &report["reports"][0]["lines"][0];
    let read_share = number(&mix["read"]["ios"]) / number(&mix["write"]["ios"]);
    assert!((read_share - 40.0 / 60.0).abs() < 0.02, "{read_share}");
    assert_eq!(line["written_bytes"], mix["write"]["bytes"]);
    assert_eq!(line["write_amplification"], mix["write_amplification"]);

    // The flash is 1.25 times the capacity, and is rated for 3000 cycles.
    let life = 3000.0 * 1.25 / number(&mix["write_amplification"]);
    let bounds = &line["life_drive_writes"];
    assert!((number(&bounds["min"])..number(&bounds["max"])).contains(&life), "{life}: {bounds}");
    assert_near(&bounds["min"], number(&bounds["max"]), 0.1);
}

#[test]
fn endurance_goes_on_after_a_kill_and_its_report_adds_up_both_attempts() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    let run = home.spawn("run endurance --drive disk --shorten 100000 --set mix.rate=2000IOPS");
    eventually("the mix to begin", || run.stderr().contains("mix"));
    // A step that is killed keeps only the samples that have reached its spool.
    std::thread::sleep(Duration::from_secs(3));
    drop(run);

    assert_eq!(home.json("report 1")["resume_command"], "ssdrig resume 1");
    assert_contains(&home.run("report 1", 0).stdout, "`ssdrig resume 1`");
    let report = home.json("resume 1");

    let [killed, resumed] = rows(&report, "mix")[..] else { panic!("{report}") };
    let written = [killed, resumed].map(|attempt| number(&attempt["write"]["bytes"]));
    assert!(written[0] > 0.0 && written[1] > 0.0, "{written:?}");
    assert_eq!(number(&report["reports"][0]["lines"][0]["written_bytes"]), written[0] + written[1]);
    // The whole step takes 6.048 s, and the second attempt runs only what is left of that.
    assert!(number(&resumed["seconds"]) < 5.5, "{resumed}");
    assert_eq!(rows(&report, "fill").len(), 1);
    assert_eq!(rows(&report, "verify").last().unwrap()["verify"]["intact_bytes"], 8 << 20);
    assert_eq!(report["resume_command"], Value::Null);
}

#[test]
fn reports_about_single_drives_refuse_a_stripe_and_a_metric_that_they_cannot_use() {
    let home = home!();
    for (keys, message) in [
        ("report.kind = 'batch'\ntarget.stripe = '128KiB'", "is about single drives"),
        ("report = { kind = 'batch', metric = 'score' }", "whether a higher score is better"),
        ("report = { kind = 'endurance', metric = 'iops' }", "remove its metric"),
    ] {
        home.write("plan.toml", format!("step.do = 'fill'\n{keys}"));
        home.run("check plan.toml", 2).assert_stderr_has(message);
    }
}
