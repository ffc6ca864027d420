//! Every percentile, for reads and writes apart: in each format, in gates, in `track` and in
//! comparisons. The histograms behind the percentiles can be exported.

use serde_json::Value;
use ssdrig_tests::{Home, column, finding, home, list, number, row};

use crate::assertions::assert_contains;
use crate::outputs::{output_as, parse_csv, unwrap_lines};

/// `mix` has 16,384 I/Os, of which about 13,100 are reads. So the reads have a p99.99, and the
/// writes do not.
const STEPS: &str = "
    defaults = { span = '8MiB' }
    step = [
        { do = 'fill' },
        { name = 'mix', do = 'random-mixed', reads = '80%', queue_depth = 8, bytes = '64MiB' },
    ]";

const RUN: &str = "run plan.toml --sim textbook --seed 1";

/// Runs [`STEPS`] with these `extra_tables`, and returns the run's JSON.
#[track_caller]
fn run_with(home: &Home, extra_tables: &str, status: i32) -> Value {
    home.write("plan.toml", format!("{STEPS}\n{extra_tables}"));
    home.run(&format!("{RUN} --json"), status).json()
}

#[test]
fn a_percentile_with_too_few_ios_is_absent_from_every_format() {
    let home = home!();
    let report = run_with(&home, "", 0);
    let mix = row(&report, "mix");
    assert!(mix["latency_us"]["p99_99"].is_number());
    assert!(mix["latency_us"]["p99_999"].is_null());
    assert!(mix["write"]["latency_us"]["p99_99"].is_null());

    let line = &parse_csv(&output_as(&home, "report 1", "csv"))[1];
    assert_eq!(line["read_latency_us_p99_99"], mix["read"]["latency_us"]["p99_99"].to_string());
    assert_eq!(line["latency_us_p90"], mix["latency_us"]["p90"].to_string());
    assert_eq!(line["write_latency_us_p99_99"], "");

    let table = output_as(&home, "report 1", "table");
    let (_, latencies) = table.split_once("Latency on").unwrap();
    assert_contains(&unwrap_lines(latencies), "step I/O p50 p90 p99 p99.9 p99.99 p99.999 max");
    let missing: Vec<_> = latencies.lines().map(|line| line.matches("n/a").count()).collect();
    // The lines are the fill's writes, the mix's reads and the mix's writes.
    assert_eq!(missing[3..6], [2, 1, 2]);
}

#[test]
fn the_exported_histograms_give_the_reported_counts_and_percentiles() {
    let home = home!();
    run_with(&home, "", 0);
    let report = home.json("report 1 --histograms");
    let lines = parse_csv(&output_as(&home, "report 1 --histograms", "csv"));
    let mix = row(&report, "mix");

    for direction in ["read", "write"] {
        let mut latencies_us = Vec::new();
        for bucket in list(&mix["histogram"]).iter().filter(|b| b["direction"] == direction) {
            let count = number(&bucket["count"]) as usize;
            latencies_us.extend(vec![number(&bucket["latency_us"]); count]);
        }
        let ios = latencies_us.len();
        assert_eq!(mix[direction]["ios"], ios);
        assert_eq!(mix[direction]["latency_us"]["p90"], latencies_us[(ios * 9).div_ceil(10) - 1]);

        let in_csv = lines.iter().filter(|l| l["step"] == "mix" && l["direction"] == direction);
        assert_eq!(in_csv.map(|line| line["count"].parse::<usize>().unwrap()).sum::<usize>(), ios);
    }

    assert!(row(&home.json("report 1"), "mix").get("histogram").is_none());
    home.run("report 1 --histograms", 2).assert_stderr_has("only in JSON and CSV");
    home.run("report 1 --histograms --samples --format csv", 2).assert_stderr_has("both");
}

#[test]
fn a_gate_checks_only_its_direction_and_never_passes_without_a_figure() {
    let home = home!();
    let gates = "gate = [
        { step = 'mix', metric = 'p99_99_latency_us', direction = 'read', at_most = 1e9 },
        { step = 'mix', metric = 'p99_99_latency_us', direction = 'write', at_most = 1e9 },
        { step = 'fill', metric = 'max_latency_us', direction = 'read', at_most = 1e9 },
        { step = 'mix', metric = 'iops', direction = 'write', at_least = 1 },
        { step = 'mix', metric = 'write_amplification', at_most = 2 },
    ]";
    run_with(&home, gates, 3);

    // The gates are read back from the store.
    let report = home.json("report 1");
    let gates = &report["gates"];
    let mix = row(&report, "mix");
    assert_eq!(column(gates, "verdict"), ["pass", "inconclusive", "inconclusive", "pass", "pass"]);
    assert_eq!(gates[0]["direction"], "read");
    assert_eq!(gates[0]["value"], mix["read"]["latency_us"]["p99_99"]);
    let too_few = format!("p99.99 needs 10000 writes, and it has only {}", mix["write"]["ios"]);
    assert_eq!(gates[1]["reason"], too_few);
    assert_eq!(gates[2]["reason"], "it has no reads");
    assert_eq!(gates[3]["value"], mix["write"]["iops"]);
    assert_eq!(gates[4]["value"], mix["write_amplification"]);
}

#[test]
fn a_baseline_gate_compares_each_direction_with_the_same_direction() {
    let home = home!();
    run_with(&home, "", 0);
    home.run("baseline pin golden 1", 0);

    // There are four times as many reads as writes, so mixing the two up would fail a gate.
    let gates = "gate = [
        { step = 'mix', metric = 'iops', direction = 'read', baseline = 'golden' },
        { step = 'mix', metric = 'iops', direction = 'write', baseline = 'golden' },
    ]";
    run_with(&home, gates, 0);
    for reason in column(&home.json("report 2")["gates"], "reason") {
        assert_contains(reason, "is the same as the baseline");
    }
}

#[test]
fn reports_and_rounds_follow_one_direction() {
    let home = home!();
    home.write(
        "plan.toml",
        "defaults = { span = '8MiB' }
        step = [
            { do = 'fill' },
            { do = 'rounds', rounds = 5, track = [{ direction = 'write' }], step = [
                { name = 'mix', do = 'random-mixed', bytes = '1MiB' },
            ] },
            { name = 'w', do = 'random-write', bytes = '1MiB' },
        ]
        report = [
            { kind = 'steady-state' },
            { kind = 'table', metric = 'p50_latency_us', direction = 'read' },
        ]",
    );
    home.run(RUN, 0);

    let report = home.json("report 1");
    let tracked = &report["reports"][0]["lines"][0]["tracked"][0];
    assert_eq!(tracked["values"][0], row(&report, "mix")["write"]["iops"]);
    assert_eq!(report["reports"][1]["steps"], serde_json::json!(["mix"]));
    assert_contains(&home.run("report 1", 0).stdout, "(50th percentile read latency, µs)");
}

#[test]
fn a_direction_that_means_nothing_is_refused() {
    let home = home!();
    for (tables, cause) in [
        ("report = [{ kind = 'table', metric = 'watts', direction = 'read' }]", "for reads alone"),
        ("report = [{ kind = 'cliff', direction = 'read' }]", "covers every direction"),
        ("gate = [{ step = 'mix', direction = 'reed', at_least = 1 }]", "did you mean `read`?"),
    ] {
        home.write("plan.toml", format!("{STEPS}\n{tables}"));
        home.run("check plan.toml", 2).assert_stderr_has(cause);
    }
}

#[test]
fn a_comparison_shows_several_metrics_of_one_direction() {
    let home = home!();
    let first = run_with(&home, "", 0);
    home.run(&format!("{RUN} --set mix.queue_depth=1"), 0);

    let command = "compare 1 2 --metric iops,max_latency_us --metric iops --direction read";
    let lines = &home.json(command)["lines"];
    let reads = &row(&first, "mix")["read"];
    assert_eq!(column(lines, "metric"), ["iops", "max_latency_us"]);
    assert_eq!(lines[0]["values"][0]["mean"], reads["iops"]);
    assert_eq!(lines[1]["values"][0]["mean"], reads["latency_us"]["max"]);

    assert_contains(&output_as(&home, command, "table"), "Comparison (maximum read latency, µs)");
    assert_eq!(parse_csv(&output_as(&home, command, "csv"))[3]["direction"], "read");
    home.run("compare 1 2 --metric watts --direction read", 2).assert_stderr_has("`watts`");
    home.run("compare 1 2 --step mux", 2).assert_stderr_has("did you mean `mix`?");
}

#[test]
fn fail_if_worse_fails_on_a_regression_and_never_passes_what_it_cannot_decide() {
    let home = home!();
    home.write("plan.toml", STEPS);
    let slower = "--set mix.queue_depth=1";
    for flags in ["--repeat 3", &format!("--repeat 3 {slower}"), slower] {
        home.run(&format!("{RUN} --set mix.bytes=4MiB {flags}"), 0);
    }
    home.write_plan(&["do = 'fill', span = '8MiB'"]);
    home.run(RUN, 0);
    let compare =
        |arguments, status| home.run(&format!("compare {arguments} --fail-if-worse"), status);

    home.run("compare 1 2", 0);
    compare("1 2", 1).assert_stderr_has("Worse: B's mb_per_s at `mix` is -");
    compare("1 2 --step fill", 0);
    compare("2 1", 0);
    // The deeper queue is faster, but each of its I/Os waits longer.
    compare("2 1 --metric iops,mean_latency_us", 1).assert_stderr_has("B's mean_latency_us");

    compare("1 3 --step mix", 3).assert_stderr_has("--repeat 3");
    compare("1 4", 3).assert_stderr_has("B has no such step");
    compare("1 2 --metric p99_99_latency_us", 3).assert_stderr_has("p99.99 needs 10000 I/Os");
    compare("1 2 --metric score", 3).assert_stderr_has("share no step with score");
}

#[test]
fn fail_if_worse_judges_flushes_too() {
    let home = home!();
    home.write_plan(&["name = 'w', do = 'random-write', queue_depth = 64, bytes = '4MiB'"]);
    // A flush takes longer when more writes have piled up before it.
    for writes in [1, 200] {
        home.run(
            &format!("run plan.toml --sim vertex3-120 --repeat 3 --set w.flush_every={writes}"),
            0,
        );
    }
    let command = "compare 1 2 --metric mean_latency_us --fail-if-worse";
    home.run(command, 1).assert_stderr_has("at `w`, for its flushes, is +");
}

#[test]
fn trims_are_measured_like_reads_and_writes() {
    let home = home!();
    home.write(
        "plan.toml",
        "defaults = { span = '8MiB' }
        step = [
            { do = 'fill' },
            { name = 't', do = 'random-trim', rate = '100 IOPS', duration = '12s' },
            { name = 'mix', do = 'random-mixed', trims = '10%', bytes = '4MiB' },
        ]
        report = [{ kind = 'cliff', metric = 'iops', steps = ['t'] }, { kind = 'grid' }]
        gate = [
            { step = 't', metric = 'iops', at_least = 99, at_most = 101 },
            { step = 'mix', metric = 'max_latency_us', direction = 'trim', at_most = 1e9 },
        ]",
    );
    let report = home.json(RUN);

    let trims = &row(&report, "t")["trim"];
    assert_eq!(row(&report, "t")["latency_us"], trims["latency_us"]);
    assert_eq!(report["gates"][1]["value"], row(&report, "mix")["trim"]["latency_us"]["max"]);
    assert_contains(finding(&report, 0, 0), "The mean rate is 100 IOPS");
    assert_eq!(report["reports"][1]["lines"][0]["trim"]["iops"], trims["iops"]);
    assert_eq!(parse_csv(&output_as(&home, "report 1", "csv"))[1]["trim_ios"], "1200");

    let page = output_as(&home, "report 1", "html");
    assert_contains(&page, "TRIM rate over time");
    assert_contains(&page, "(mix), TRIM");
}

#[test]
fn rounds_cannot_track_a_direction_that_their_step_lacks() {
    let home = home!();
    home.write_plan(&[
        "do = 'rounds', track = [{ direction = 'read' }], step = [{ do = 'random-write', bytes = '1x' }]",
    ]);
    home.run("check plan.toml", 2).assert_stderr_has("has no reads to track");
}
