//! The plans `quick` and `depth-sweep`, and the kinds of report that they use: `grid` and
//! `latency-curve`.

use serde_json::Value;
use ssdrig_tests::{column, home, list, rows};

use crate::assertions::{assert_contains, assert_lacks};

#[test]
fn quick_reads_written_data_and_shows_each_test_on_one_line() {
    let home = home!();
    let report = home.json("run quick --sim textbook --shorten 100");

    let lines = &report["reports"][0]["lines"];
    assert_eq!(
        column(lines, "test"),
        [
            "1 MiB sequential, QD 8",
            "1 MiB sequential, QD 1",
            "4 KiB random, QD 32",
            "4 KiB random, QD 1"
        ]
    );
    for direction in ["read", "write"] {
        let mut steps = rows(&report, &format!("sequential-{direction}"));
        steps.extend(rows(&report, &format!("random-{direction}")));
        for (line, step) in list(lines).iter().zip(steps) {
            let shown = &line[direction];
            let measured = &step[direction];
            assert_eq!(shown["mb_per_s"], measured["mb_per_s"]);
            assert_eq!(shown["iops"], measured["iops"]);
            assert_eq!(shown["mean_latency_us"], measured["latency_us"]["mean"]);
            assert!(!column(&step["notes"], "code").contains(&"read-unwritten"));
        }
    }
    assert_contains(&home.run("report 1 --format html", 0).stdout, "Speed (IOPS)");
}

#[test]
fn a_grid_hides_no_step_and_has_columns_only_for_what_was_measured() {
    let home = home!();
    home.write(
        "plan.toml",
        "defaults = { do = 'random-read', bytes = '1MiB' }
        step = [{ name = 'small' }, { name = 'large', block_size = '64KiB' }]
        report = [{ kind = 'grid', metric = 'p99_latency_us' }]",
    );
    let report = home.json("run plan.toml --sim textbook");
    assert_eq!(
        column(&report["reports"][0]["lines"], "test"),
        ["small: 4 KiB random, QD 1", "large: 64 KiB random, QD 1"]
    );

    let table = home.run("report 1", 0).stdout;
    assert_contains(&table, "read IOPS");
    assert_contains(&table, "textbook (simulated). The µs are the 99th percentile latency.");
    assert!(!table.contains("write IOPS"), "{table}");
}

#[test]
fn depth_sweep_charts_iops_against_depth_and_latency_against_iops() {
    let home = home!();
    let report = home.json("run depth-sweep --sim textbook --shorten 3000");

    let reads = rows(&report, "read");
    let depths: Vec<&Value> = reads.iter().map(|row| &row["point"]["queue_depth"]).collect();
    assert_eq!(depths, [1, 2, 4, 8, 16, 32, 64, 128, 256]);
    let deepest = &report["reports"][2]["lines"][8];
    assert_eq!(deepest["iops"][0], reads[8]["read"]["iops"]);
    assert_eq!(deepest["values"][0], reads[8]["read"]["latency_us"]["p99"]);

    let page = home.run("report 1 --format html", 0).stdout;
    for title in [
        "70% reads, by queue depth",
        "mean latency against IOPS",
        "99th percentile latency against IOPS",
    ] {
        assert_contains(&page, title);
    }
}

#[test]
fn only_steps_with_the_same_load_share_a_line() {
    let home = home!();
    home.write(
        "plan.toml",
        "defaults = { span = '8MiB', bytes = '1MiB' }
        step = [
            { do = 'random-write', block_size = '64KiB' },
            { do = 'random-read', queue_depth = 32 },
            { do = 'random-mixed' },
        ]
        report = [{ kind = 'grid' }]",
    );
    let report = home.json("run plan.toml --sim textbook");

    let tests = column(&report["reports"][0]["lines"], "test");
    assert_eq!(tests[..2], ["64 KiB random, QD 1", "4 KiB random, QD 32"]);
    assert_contains(tests[2], "random-mixed");
}

#[test]
fn a_run_with_a_grid_ends_with_only_that_and_its_report_has_the_rest() {
    let home = home!();
    let printed = home.run("run quick --sim textbook --shorten 100", 0).stdout;
    assert_contains(&printed, "4 KiB random, QD 32");
    assert_lacks(&printed, "p99.99");
    assert_contains(&home.run("report 1", 0).stdout, "p99.99");
}
