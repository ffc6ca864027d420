//! Each sample has the latency percentiles of its own second. A report charts every drive, and
//! needs no more memory for a long run than for a short one.

use ssdrig_tests::{home, list, number, row};

use crate::assertions::{assert_contains, assert_lacks};

#[test]
fn each_sample_has_the_percentiles_of_its_own_second_in_each_direction() {
    let home = home!();
    let stall = "[[fault]]\nkind = 'stall'\nat_s = 10.2\nduration_s = 0.3";
    home.write("stalls.toml", home.run("models textbook", 0).stdout + stall);
    home.write_plan(&["name = 'w', do = 'random-write', rate = '1000 IOPS', duration = '20s'"]);
    let without_samples = home.json("run plan.toml --sim stalls.toml");
    let report = home.json("report 1 --samples");
    let samples = list(&row(&report, "w")["samples"]);
    let latency_us =
        |second: usize, key: &str| number(&samples[second]["write"]["latency_us"][key]);

    // The stall holds up 30% of one second's writes, and 1.5% of the step's.
    let stalled_p99_us = latency_us(10, "p99");
    assert!((stalled_p99_us / 290_000.0 - 1.0).abs() < 0.05, "{}", samples[10]);
    let median_us = number(&row(&without_samples, "w")["write"]["latency_us"]["p50"]);
    for second in [0, 9, 11, 19] {
        for percentile in ["p50", "p99", "p99_9"] {
            let ratio = latency_us(second, percentile) / median_us;
            assert!((ratio - 1.0).abs() < 0.5, "{percentile} of second {second}");
        }
    }
    assert!(samples[0]["read"].is_null());
    assert_contains(&home.run("report 1 --format html", 0).stdout, "Latency over time");
}

#[test]
fn every_drive_of_a_large_run_is_charted() {
    let home = home!();
    home.write_plan(&["do = 'random-write', rate = '20 IOPS', duration = '20s'"]);
    home.run(&format!("run plan.toml {}", "--sim textbook ".repeat(30)), 0);

    let page = home.run("report 1 --format html", 0).stdout;
    assert!((1..=30).all(|bay| page.contains(&format!("textbook-{bay} (simulated)"))));
    assert!(page.matches("Rate over time, on").count() >= 30);
    assert_lacks(&page, "drives are left out");
}

#[test]
fn memory_does_not_grow_with_the_length_of_a_run() {
    let home = home!();
    for duration in ["10h", "100h"] {
        home.write_plan(&[&format!(
            "do = 'random-write', rate = '1 IOPS', duration = '{duration}'"
        )]);
        home.run("run plan.toml --sim textbook", 0);
    }

    for format in ["table", "html", "csv --samples"] {
        let peak_bytes = |run: u32| {
            let command = format!("report {run} --out report --format {format}");
            home.measure_usage(&mut home.command(&command)).peak_bytes
        };
        let short = peak_bytes(1);
        let long = peak_bytes(2);
        // The long run's samples alone would take 100 MB more than the short one's.
        assert!(long < short + (20 << 20), "{format}: {short} and {long}");
    }
}
