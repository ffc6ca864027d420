//! A step with a `latency_target` finds the highest rate that meets it, and says when it could not,
//! or when the limit was not the drive's.

use serde_json::Value;
use ssdrig_tests::{home, list, note_codes, number, row};

const FILL: &str = "do = 'fill', span = '64MiB'";
const READ: &str = "do = 'random-read', span = '64MiB', duration = '1s'";

fn p99_us(row: &Value) -> f64 {
    number(&row["read"]["latency_us"]["p99"])
}

#[test]
fn the_rate_found_meets_the_target_and_a_tenth_more_does_not() {
    let home = home!();
    home.write_plan(&[FILL, &format!("name = 'search', {READ}, latency_target = '400us'")]);
    let report = home.json("run plan.toml --sim textbook");

    let found = row(&report, "search");
    assert!(p99_us(found) <= 400.0, "{found}");
    assert!(note_codes(&report, "search").is_empty(), "{found}");
    // The row is the measurement alone, with nothing from the trials.
    let iops = number(&found["rate_search"]["iops"]);
    assert!((number(&found["read"]["ios"]) - iops).abs() <= 2.0, "{found}");
    let sampled = home.json("report 1 --samples");
    assert_eq!(list(&row(&sampled, "search")["samples"]).len(), 1);

    let higher = (iops * 1.1).round();
    home.write_plan(&[FILL, &format!("{READ}, queue_depth = 128, rate = '{higher} IOPS'")]);
    assert!(p99_us(row(&home.json("run plan.toml --sim textbook"), "random-read")) > 400.0);
}

#[test]
fn a_search_says_when_no_rate_will_do_and_when_the_plan_was_the_limit() {
    let home = home!();
    home.write_plan(&[
        FILL,
        &format!("name = 'unmet', {READ}, latency_target = '1us', latency_percentile = 50"),
        &format!("name = 'shallow', {READ}, latency_target = '100ms', queue_depth = 2"),
        &format!("name = 'capped', {READ}, latency_target = '1ms', rate = '500 IOPS'"),
    ]);
    let report = home.json("run plan.toml --sim textbook");

    assert_eq!(note_codes(&report, "unmet"), ["latency-target-unmet"]);
    assert_eq!(row(&report, "unmet")["validity"], "invalid");
    assert_eq!(note_codes(&report, "shallow"), ["search-limited"]);
    assert_eq!(note_codes(&report, "capped"), ["search-limited"]);
    assert_eq!(row(&report, "capped")["rate_search"]["iops"], 500);
}

#[test]
fn drives_that_run_together_each_find_their_own_rate() {
    let home = home!();
    home.write_plan(&[FILL, &format!("{READ}, latency_target = '2ms'")]);
    let report =
        home.json("run plan.toml --sim textbook --sim vertex2-60 --set target.together=true");

    let searches: Vec<_> =
        list(&report["results"]).iter().filter(|row| row["step"] == "random-read").collect();
    assert_ne!(searches[0]["rate_search"]["iops"], searches[1]["rate_search"]["iops"]);
    assert!(searches.iter().all(|row| p99_us(row) <= 2000.0), "{searches:?}");
}

#[test]
fn a_real_drive_is_searched_too() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write_plan(&[
        "do = 'random-write', latency_target = '10s', rate = '200 IOPS', duration = '500ms'",
    ]);
    let report = home.json("run plan.toml --drive disk");

    let result = row(&report, "random-write");
    assert!(list(&result["rate_search"]["trials"]).len() >= 2, "{result}");
    let written = number(&result["write"]["ios"]);
    assert!(written > 0.0 && written <= 100.0, "{result}");
}

#[test]
fn a_percentile_that_needs_more_ios_than_the_step_had_gets_a_note() {
    let home = home!();
    let search = "latency_target = '100ms', latency_percentile = 99.999, rate = '500 IOPS'";
    home.write_plan(&[FILL, &format!("{READ}, {search}")]);
    let report = home.json("run plan.toml --sim textbook");
    assert!(note_codes(&report, "random-read").contains(&"latency-target-undersampled"));
}
