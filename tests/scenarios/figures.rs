//! Figures stay right in the hard cases: many workers, a stall at any moment, flushes, streams,
//! cliffs and rounds.

use serde_json::Value;
use ssdrig_tests::{finding, home, list, note_codes, number, row};

use crate::assertions::{assert_contains, assert_near};
use crate::inputs::write_stalling_model;
use crate::outputs::{parse_csv, round_counts};

#[test]
fn a_rate_is_the_same_with_any_number_of_workers() {
    let home = home!();
    home.write_plan(&[
        "do = 'sequential-write', bytes = '512MiB', block_size = '4MiB', rate = '80MB/s', \
         matrix.workers = [1, 7, 64]",
    ]);
    for row in list(&home.json("run plan.toml --sim textbook")["results"]) {
        assert_near(&row["write"]["mb_per_s"], 80.0, 1e-6);
    }
}

#[test]
fn a_stall_fails_a_latency_gate_wherever_in_the_step_it_comes() {
    let home = home!();
    home.write(
        "plan.toml",
        r#"
        step = [{ name = "w", do = "random-write", duration = "40s", rate = "500 IOPS", queue_depth = 2 }]
        gate = [{ step = "w", metric = "p99_latency_us", at_most = 1000 }]
        "#,
    );

    // The second stall outlasts the step, so the I/Os of its last 8 s are never sent.
    for (at_s, unsent_ios) in [(10.0, 0), (32.001, 3997)] {
        write_stalling_model(&home, at_s, 8.0);
        let report = home.run("run plan.toml --sim stalls.toml --json", 1).json();
        // A hundredth of the 20,000 I/Os fell due in the stall's first 0.4 s.
        assert_near(&report["gates"][0]["value"], 7.6e6, 0.01);
        assert_eq!(row(&report, "w")["unsent_ios"], unsent_ios);
        assert_eq!(note_codes(&report, "w").contains(&"never-sent"), unsent_ios > 0);
    }
}

#[test]
fn a_stall_that_outlasts_a_whole_step_gives_a_rate_of_zero() {
    let home = home!();
    home.write(
        "plan.toml",
        r#"
        step = [{ name = "w", do = "random-write", warmup = "2s", duration = "3s", rate = "100 IOPS" }]
        gate = [{ step = "w", metric = "iops", at_least = 90 }]
        "#,
    );
    write_stalling_model(&home, 1.0, 8.0);
    let report = home.run("run plan.toml --sim stalls.toml --json", 1).json();

    assert_eq!(report["gates"][0]["value"], 0.0);
    // At 100 IOPS, 300 I/Os fell due in the step's 3 s.
    assert_eq!(row(&report, "w")["unsent_ios"], 300);
}

#[test]
fn a_stall_near_the_end_of_a_step_is_not_a_cliff() {
    let home = home!();
    home.write(
        "plan.toml",
        "step = [{ name = 'w', do = 'sequential-write', duration = '20s' }]\n\
         report = [{ kind = 'cliff' }]",
    );
    write_stalling_model(&home, 15.4, 3.0);
    let report = home.json("run plan.toml --sim stalls.toml");

    assert_eq!(report["reports"][0]["lines"][0]["cliff"], Value::Null);
    assert_contains(finding(&report, 0, 0), "stalled for 3");
}

#[test]
fn one_stall_neither_hides_nor_moves_a_cliff() {
    let home = home!();
    let step = "{ name = 'w', do = 'random-write', block_size = '32KiB', queue_depth = 32, \
                duration = '120s' }";
    home.write("plan.toml", format!("step = [{step}]\nreport = [{{ kind = 'cliff' }}]"));
    let cliff_on = |model: &str| {
        let report = home.json(&format!("run plan.toml --sim {model} --seed 1"));
        report["reports"][0]["lines"][0]["cliff"].clone()
    };
    let undisturbed = cliff_on("textbook");

    for (at_s, duration_s) in [(1.0, 20.0), (1.5, 10.0), (10.0, 5.0), (110.0, 3.0), (119.9, 10.0)] {
        write_stalling_model(&home, at_s, duration_s);
        let stalled = cliff_on("stalls.toml");
        for key in ["bytes", "before"] {
            assert_near(&stalled[key], number(&undisturbed[key]), 0.05);
        }
    }
}

#[test]
fn streams_whose_warm_ups_differ_say_why_they_have_no_total() {
    let home = home!();
    home.write_plan(&["do = 'sequential-write', duration = '2s', rate = '10MB/s', \
                 stream = [{}, { warmup = '1s' }]"]);
    assert!(list(&home.json("run plan.toml --sim textbook")["stream_totals"]).is_empty());
    assert_contains(&home.run("report 1", 0).stdout, "warm-ups differ");
}

#[test]
fn a_percentile_of_rounds_or_repeats_is_that_of_all_their_ios() {
    let home = home!();
    let step = "{ name = 'w', do = 'random-write', duration = '10s', rate = '100 IOPS' }";
    let report = "report = [{ kind = 'table', metric = 'p99_latency_us' }]";
    write_stalling_model(&home, 12.0, 2.0);
    for plan in [
        format!("step = [{{ do = 'rounds', rounds = 5, step = [{step}] }}]\n{report}"),
        format!("repeat = 5\nstep = [{step}]\n{report}"),
    ] {
        home.write("plan.toml", plan);
        // Fifty of the 5,000 I/Os waited over 1.5 s. The mean of five percentiles would be 0.38 s.
        let lines = &home.json("run plan.toml --sim stalls.toml")["reports"][0]["lines"];
        assert_near(&lines[0]["values"][0], 1.5e6, 0.01);
    }
}

#[test]
fn flushes_are_shown_wherever_their_writes_are() {
    let home = home!();
    home.write(
        "plan.toml",
        r#"
        step = [{ name = "w", do = "random-write", flush_every = 1, bytes = "4MiB" }]
        report = [{ kind = "table", metric = "mean_latency_us" }]
        gate = [{ step = "w", metric = "mean_latency_us", at_most = 1e6 }]
        "#,
    );

    let report = home.json("run plan.toml --sim textbook");
    let flush_us = number(&row(&report, "w")["flush"]["latency_us"]["mean"]);
    assert_eq!(report["reports"][0]["lines"][0]["flush_values"][0], flush_us);
    assert_eq!(report["gates"][0]["flush_value"], flush_us);

    let sheet = parse_csv(&home.run("report 1 --format csv", 0).stdout);
    assert_eq!(sheet[0]["flush_ios"], "1024");
    assert_eq!(sheet[0]["flush_latency_us_mean"].parse(), Ok(flush_us));
    let samples = parse_csv(&home.run("report 1 --format csv --samples", 0).stdout);
    let flushes = samples.iter().map(|sample| sample["flush_ios"].parse::<u64>().unwrap());
    assert_eq!(flushes.sum::<u64>(), 1024);

    assert_contains(&home.run("report 1 --format junit", 0).stdout, ", flush ");

    home.run("run plan.toml --sim textbook", 0);
    for command in ["report 1", "compare 1 2 --metric mean_latency_us"] {
        for format in ["table", "markdown", "html"] {
            let text = home.run(&format!("{command} --format {format}"), 0).stdout;
            assert!(text.contains(", flush "), "{command} as {format}: {text}");
        }
    }
}

#[test]
fn streams_have_a_total_over_the_steps_own_time() {
    let home = home!();
    let streams =
        "stream = [{ rate = '100MB/s', bytes = '100MB' }, { rate = '25MB/s', bytes = '100MB' }]";
    home.write_plan(&[&format!(
        "name = 'w', do = 'sequential-write', block_size = '512000B', {streams}"
    )]);

    // Their own rates add up to 125 MB/s, but it took 4 s to write the 200 MB.
    let report = home.json("run plan.toml --sim textbook");
    assert_near(&report["stream_totals"][0]["mb_per_s"], 50.0, 1e-6);
    let table = home.run("report 1", 0).stdout;
    let total = table.lines().find(|line| line.contains("w total")).unwrap();
    assert!(total.contains(" 50.0 "), "{table}");
}

/// Runs the `write-cliff` plan for `bytes`, and returns its report. The drive is `nvme-slc-1tb`
/// with its capacity, and so its SLC cache, divided by `divisor`.
fn run_write_cliff(divisor: u64, bytes: &str) -> Value {
    let home = home!();
    let model = home.run("models nvme-slc-1tb", 0).stdout;
    let model = model
        .replace("1_000_204_886_016", &(1_000_204_886_016 / divisor / 4096 * 4096).to_string())
        .replace("pages_per_block = 1024", &format!("pages_per_block = {}", 1024 / divisor));
    home.write("model.toml", model);
    home.json(&format!("run write-cliff --sim model.toml --set write.bytes={bytes}"))
}

#[test]
fn a_cliffs_course_has_no_level_between_the_cache_and_the_flash() {
    let report = run_write_cliff(1, "0.6x");
    let line = &report["reports"][0]["lines"][0];
    let before = number(&line["cliff"]["before"]);
    let after = number(&line["cliff"]["after"]);

    // Only a point that spans the cliff's edge may have a rate between the two levels.
    for point in list(&line["course"]).iter().filter(|point| point["holds_edge"] != true) {
        let rate = number(&point["rate"]);
        assert!(rate > 0.9 * before || rate < 1.5 * after, "{point}");
    }
}

#[test]
fn a_cliff_within_the_first_second_is_said_to_be_too_early_to_resolve() {
    let report = run_write_cliff(256, "0.9x");
    assert_eq!(report["reports"][0]["lines"][0]["cliff"]["before"], Value::Null);
    assert_contains(finding(&report, 0, 0), "too early to resolve");
}

#[test]
fn a_group_does_rounds_until_all_of_its_drives_are_steady_wherever_they_are() {
    let home = home!();
    home.write(
        "plan.toml",
        r#"
        target = { together = true, count = 2 }

        [[step]]
        do = "rounds"
        min_drive_writes = 0.02
        track = [{ metric = "iops" }]
        step = [{ name = "w", do = "sequential-write", duration = "1s", rate = "100MB/s" }]

        [[step]]
        name = "after"
        do = "sequential-read"
        duration = "1s"
        "#,
    );

    let on_one_host = round_counts(&home.json("run plan.toml --sim textbook --sim vertex2-50"));
    assert!(on_one_host[0] > 5.0, "the small drive would be steady after five");

    let _coordinator = home.start_coordinator();
    let _agents = [
        home.start_agent("--name a --sim textbook"),
        home.start_agent("--name b --sim vertex2-50"),
    ];
    assert_eq!(round_counts(&home.json("submit plan.toml --on host=* --wait")), on_one_host);
}
