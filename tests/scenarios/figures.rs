//! Figures at the edges: many workers, a late stall, flushes, streams, cliffs and rounds.

use serde_json::Value;
use ssdrig_tests::{Home, codes, finding, home, list, number, row, rows};

use crate::formats::csv;

/// Writes `stalls.toml`: the textbook drive, which stalls once.
pub fn stalling_model(home: &Home, at_s: f64, duration_s: f64) {
    let model = home.run("models textbook", 0).stdout;
    let fault = format!("fault = [{{ kind = 'stall', at_s = {at_s}, duration_s = {duration_s} }}]");
    home.write("stalls.toml", format!("{fault}\n{model}"));
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!((number(value) / expected - 1.0).abs() <= tolerance, "{value} is not {expected}");
}

#[test]
fn a_rate_is_the_same_with_any_number_of_workers() {
    let home = home!();
    home.plan(&[
        "do = 'sequential-write', bytes = '512MiB', block_size = '4MiB', rate = '80MB/s', matrix.workers = [1, 7, 64]",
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
    for (at_s, unsent_ios) in [(10.0, 0), (32.001, 3997)] {
        stalling_model(&home, at_s, 8.0);
        let report = home.run("run plan.toml --sim stalls.toml --json", 1).json();
        // A hundredth of the 20,000 I/Os fell due in the stall's first 0.4 s.
        assert_near(&report["gates"][0]["value"], 7.6e6, 0.01);
        assert_eq!(row(&report, "w")["unsent_ios"], unsent_ios);
        assert_eq!(codes(&report, "w").contains(&"never-sent"), unsent_ios > 0);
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
    stalling_model(&home, 1.0, 8.0);
    let report = home.run("run plan.toml --sim stalls.toml --json", 1).json();
    assert_eq!(report["gates"][0]["value"], 0.0);
    assert_eq!(row(&report, "w")["unsent_ios"], 300);
}

#[test]
fn a_stall_near_the_end_of_a_step_is_not_a_cliff() {
    let home = home!();
    home.write(
        "plan.toml",
        "step = [{ name = 'w', do = 'sequential-write', duration = '20s' }]\nreport = [{ kind = 'cliff' }]",
    );
    stalling_model(&home, 15.4, 3.0);
    let report = home.json("run plan.toml --sim stalls.toml");
    assert_eq!(report["reports"][0]["lines"][0]["cliff"], Value::Null);
    assert!(finding(&report, 0, 0).contains("stalled for 3"), "{}", finding(&report, 0, 0));
}

#[test]
fn one_stall_neither_hides_nor_moves_a_cliff() {
    let home = home!();
    let step = "{ name = 'w', do = 'random-write', block_size = '32KiB', queue_depth = 32, duration = '120s' }";
    home.write("plan.toml", format!("step = [{step}]\nreport = [{{ kind = 'cliff' }}]"));
    let cliff = |model: &str| {
        let report = home.json(&format!("run plan.toml --sim {model} --seed 1"));
        report["reports"][0]["lines"][0]["cliff"].clone()
    };
    let undisturbed = cliff("textbook");
    for (at_s, duration_s) in [(1.0, 20.0), (1.5, 10.0), (10.0, 5.0), (110.0, 3.0), (119.9, 10.0)] {
        stalling_model(&home, at_s, duration_s);
        let stalled = cliff("stalls.toml");
        for key in ["bytes", "before"] {
            assert_near(&stalled[key], number(&undisturbed[key]), 0.05);
        }
    }
}

#[test]
fn streams_whose_warm_ups_differ_say_why_they_have_no_total() {
    let home = home!();
    home.plan(&["do = 'sequential-write', duration = '2s', rate = '10MB/s', stream = [{}, { warmup = '1s' }]"]);
    assert!(list(&home.json("run plan.toml --sim textbook")["stream_totals"]).is_empty());
    assert!(home.run("report 1", 0).stdout.contains("warm-ups differ"));
}

#[test]
fn a_percentile_of_rounds_or_repeats_is_that_of_all_their_ios() {
    let home = home!();
    let step = "{ name = 'w', do = 'random-write', duration = '10s', rate = '100 IOPS' }";
    let report = "report = [{ kind = 'table', metric = 'p99_latency_us' }]";
    stalling_model(&home, 12.0, 2.0);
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

    let sheet = csv(&home.run("report 1 --format csv", 0).stdout);
    assert_eq!(sheet[0]["flush_ios"], "1024");
    assert_eq!(sheet[0]["flush_latency_us_mean"].parse(), Ok(flush_us));
    let samples = csv(&home.run("report 1 --format csv --samples", 0).stdout);
    assert_eq!(samples.iter().map(|it| it["flush_ios"].parse::<u64>().unwrap()).sum::<u64>(), 1024);

    assert!(home.run("report 1 --format junit", 0).stdout.contains(", flush "));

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
    home.plan(&[&format!(
        "name = 'w', do = 'sequential-write', block_size = '512000B', {streams}"
    )]);
    // Their own rates add up to 125 MB/s, but it took 4 s to write the 200 MB.
    let report = home.json("run plan.toml --sim textbook");
    assert_near(&report["stream_totals"][0]["mb_per_s"], 50.0, 1e-6);
    let table = home.run("report 1", 0).stdout;
    let total = table.lines().find(|line| line.contains("w total")).unwrap();
    assert!(total.contains(" 50.0 "), "{table}");
}

/// The report of a sequential write to a drive whose cache is `1 / divisor` of the built-in one's.
fn write_cliff(divisor: u64, bytes: &str) -> Value {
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
    let report = write_cliff(1, "0.6x");
    let line = &report["reports"][0]["lines"][0];
    let (before, after) = (number(&line["cliff"]["before"]), number(&line["cliff"]["after"]));
    for point in list(&line["course"]).iter().filter(|point| point["holds_edge"] != true) {
        let rate = number(&point["rate"]);
        assert!(rate > 0.9 * before || rate < 1.5 * after, "{point}");
    }
}

#[test]
fn a_cliff_within_the_first_second_is_said_to_be_too_early_to_resolve() {
    let report = write_cliff(256, "0.9x");
    assert_eq!(report["reports"][0]["lines"][0]["cliff"]["before"], Value::Null);
    assert!(finding(&report, 0, 0).contains("too early to resolve"), "{}", finding(&report, 0, 0));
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
    let counts = |report: Value| {
        Vec::from_iter(rows(&report, "rounds").iter().map(|it| number(&it["rounds"]["count"])))
    };
    let on_one_host = counts(home.json("run plan.toml --sim textbook --sim vertex2-50"));
    assert!(on_one_host[0] > 5.0, "the small drive would be steady after five");

    let _coordinator = home.coordinator();
    let _agents = [home.agent("--name a --sim textbook"), home.agent("--name b --sim vertex2-50")];
    assert_eq!(counts(home.json("submit plan.toml --on host=* --wait")), on_one_host);
}
