//! Tests of the endurance report, on runs with invented results. The drive holds 1 TB.

use std::time::Duration;

use serde_json::{Value, json};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Entry, Event, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::fixtures::{drive, ended, wrote};
use ssdrig_model::health::Health;
use ssdrig_model::measurement::{Measurement, Sample};
use ssdrig_model::run::Run;
use ssdrig_plan_compiler::fixtures::header;

use crate::tests::{health_read, render_json};

const TB: u64 = 1_000_000_000_000;

const PLAN: &str = r#"
    step = [{ do = "fill" }, { name = "mix", do = "random-write", duration = "1h" }]
    report = [{ kind = "endurance" }]
"#;

fn wrote_tb(host_tb: u64, flash_tb: Option<u64>) -> Measurement {
    Measurement { flash_bytes: flash_tb.map(|tb| tb * TB), ..wrote(host_tb * 1_000_000) }
}

fn step_ended(step: u32, attempt: u32, status: StepStatus, measurement: Measurement) -> Event {
    let result = StepResult { status, notes: Vec::new(), measurement: Some(measurement) };
    Event::StepEnded(RowId { bay: 0, step, attempt }, Box::new(result))
}

fn worn(percent: u64) -> Health {
    Health { wear_ppm: Some(percent * 10_000), ..Health::default() }
}

/// Returns the report's line for a run that reads the health `before`, fills the drive, and goes on
/// with `events`.
fn line_of(before: Health, events: Vec<Event>) -> Value {
    let start = [
        Event::Placed(vec![Drive { capacity_bytes: TB, ..drive("a") }]),
        health_read(0, before),
        step_ended(0, 1, StepStatus::Done, wrote_tb(1, Some(1))),
    ];
    let entries = start.into_iter().chain(events).map(|event| Entry { part: 0, event });
    render_json(&Run::from_entries(header(PLAN, 1), entries))["reports"][0]["lines"][0].clone()
}

/// Returns the line for a run whose mix is done in one attempt.
fn line_between(before: Health, mix: Measurement, after: Health) -> Value {
    let mix = step_ended(1, 1, StepStatus::Done, mix);
    line_of(before, vec![mix, health_read(0, after), ended(Outcome::Passed)])
}

#[test]
fn the_life_is_a_range_that_allows_for_a_step_of_the_counter_either_way() {
    let line = line_between(worn(3), wrote_tb(100, Some(350)), worn(7));

    // The wear rose by 3% to 5%, in 100 drive writes or in 101 with the fill.
    assert_eq!(line["life_drive_writes"], json!({"min": 2000.0, "max": 10_100.0 / 3.0}));
    assert_eq!(
        line["finding"],
        "Its write amplification is 3.50. Its wear went from 3% to 7%. Its projected life under \
         this workload is 2,000 to 3,400 drive writes. That is 2,000 to 3,400 TB, or 1.0 to 1.9 \
         drive writes a day for five years."
    );
}

#[test]
fn one_step_of_the_counter_gives_only_a_lower_bound() {
    let line = line_between(worn(0), wrote_tb(30, None), worn(1));

    assert_eq!(line["life_drive_writes"], json!({"min": 1500.0, "max": null}));
    assert_eq!(line["write_amplification"], Value::Null);
    let finding = line["finding"].as_str().unwrap();
    assert!(finding.contains("too early to tell its life, except that it is at least 1,500 drive"));
}

#[test]
fn the_attempts_of_a_resumed_step_are_added_up() {
    let second = Duration::from_secs(1);
    let tallies = wrote_tb(20, None).tallies;
    let sample = Sample { end: second, length: second, tallies, ..Sample::default() };
    let only_sampled = RowId { bay: 0, step: 1, attempt: 3 };

    let mut events = Vec::new();
    for attempt in [
        vec![step_ended(1, 1, StepStatus::Interrupted, wrote_tb(10, Some(10)))],
        vec![step_ended(1, 2, StepStatus::Interrupted, wrote_tb(40, None))],
        vec![Event::StepStarted(only_sampled), Event::Sampled(only_sampled, sample)],
    ] {
        events.extend(attempt);
        events.extend([ended(Outcome::Interrupted), Event::Retried(1), health_read(0, worn(2))]);
    }
    events.push(step_ended(1, 4, StepStatus::Done, wrote_tb(30, Some(110))));
    events.extend([health_read(0, worn(4)), ended(Outcome::Passed)]);
    let line = line_of(worn(0), events);

    assert_eq!(line["drive_writes"], 100.0);
    // Only the first and the last attempt measured their writes to flash.
    assert_eq!(line["write_amplification"], 3.0);
    assert_eq!(line["life_drive_writes"]["min"], 2000.0);
}

#[test]
fn the_drives_own_counters_say_what_its_last_reading_covers() {
    let counted = |percent, flash_tb: u64, host_tb: u64| Health {
        host_bytes_written: Some(host_tb * TB),
        flash_and_host_writes: Some((flash_tb * 1000, host_tb * 1000)),
        ..worn(percent)
    };
    let line = line_between(counted(0, 9, 7), wrote_tb(100, None), counted(4, 111, 58));

    assert_eq!(line["life_drive_writes"]["min"], 1000.0);
    assert_eq!(line["write_amplification"], 2.0);
    assert_eq!(line["write_amplification_is_of_run"], true);
}

#[test]
fn no_life_is_projected_without_a_counter_that_can_move_or_after_a_failure() {
    let mix = || wrote_tb(100, None);
    let failed = vec![step_ended(1, 1, StepStatus::Failed, mix()), health_read(0, worn(9))];
    for (line, words) in [
        (line_between(Health::default(), mix(), Health::default()), "has not reported its wear"),
        (line_between(worn(100), mix(), worn(100)), "had used all of its rated life"),
        (line_between(worn(9), mix(), worn(0)), "its counter cannot be used"),
        (line_between(worn(0), wrote(1000), worn(5)), "too early to tell"),
        (line_of(worn(0), failed), "It failed after 100 drive writes"),
    ] {
        assert_eq!(line["life_drive_writes"], json!({"min": null, "max": null}), "{words}");
        assert!(line["finding"].as_str().unwrap().contains(words), "{line}");
    }
}
