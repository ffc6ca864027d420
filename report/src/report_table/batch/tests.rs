//! Tests of the batch report, on trays of drives with invented results.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use serde_json::json;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Ending, Entry, Event, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::fixtures::{drive, ended, seeded, wrote};
use ssdrig_model::health::Health;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_plan_compiler::fixtures::header;

use super::{Verdict, worst_first};
use crate::Format;
use crate::tests::{health_read, render, render_json};

const PLAN: &str = r#"
    step = [{ name = "w", do = "random-write", duration = "1s" }]
    report = [{ kind = "batch" }]
"#;

/// One drive of a tray, and what happened to it after it was placed.
struct Slot {
    drive: Drive,
    status: StepStatus,
    notes: Vec<Note>,
    measurement: Measurement,
    later_events: Vec<Event>,
}

/// Returns drives named `d0`, `d1` and so on, which passed at these rates in MB/s.
fn tray(rates: &[u64]) -> Vec<Slot> {
    let slot = |(index, mb): (usize, &u64)| Slot {
        drive: drive(&format!("d{index}")),
        status: StepStatus::Done,
        notes: Vec::new(),
        measurement: wrote(*mb),
        later_events: vec![ended(Outcome::Passed)],
    };
    rates.iter().enumerate().map(slot).collect()
}

fn run_of(plan: &str, slots: Vec<Slot>) -> Run {
    let mut run = Run::new(header(plan, slots.len() as u32));
    for (bay, slot) in (0..).zip(slots) {
        let Slot { drive, status, notes, measurement, later_events } = slot;
        let result = StepResult { status, notes, measurement: Some(measurement) };
        let step_ended = Event::StepEnded(RowId { bay, step: 0, attempt: 1 }, Box::new(result));
        for event in [Event::Placed(vec![drive]), step_ended].into_iter().chain(later_events) {
            run.apply(Entry { part: bay, event });
        }
    }
    run
}

/// Returns a line such as "d3 outlier: REASON" for each drive that has reasons or did not pass.
fn named(slots: Vec<Slot>) -> Vec<String> {
    let run = run_of(PLAN, slots);
    let mut lines = Vec::new();
    for judged in worst_first(&run.header.outline.reports[0], &Results::from_run(&run)) {
        if judged.verdict != Verdict::Pass || !judged.reasons.is_empty() {
            let drive = &judged.drive.unwrap().name;
            let verdict = judged.verdict.badge().text;
            lines.push(format!("{drive} {verdict}: {}", judged.reasons.join("; ")));
        }
    }
    lines
}

fn add_health(slots: &mut [Slot], bay: u32, readings: [Health; 2]) {
    let events = readings.map(|health| health_read(bay, health));
    slots[bay as usize].later_events.splice(..0, events);
}

fn ended_by(outcome: Outcome, reason: &str) -> Event {
    Event::Ended(Ending { at: SystemTime::UNIX_EPOCH, outcome, reason: Some(reason.to_owned()) })
}

#[test]
fn of_eight_drives_a_slow_one_and_one_that_stalls_are_both_named() {
    let mut slots = tray(&[400, 404, 276, 396, 400, 408, 392, 400]);
    slots[5].measurement.tallies.write.latency_max_ns = 3_000_000_000;

    assert_eq!(
        named(slots),
        [
            "d2 outlier: it is 31% slower in `w`, at 276.0 MB/s (the others' median is 400.0 MB/s)",
            "d5 outlier: it stalled for 3.00 s in `w` (the others' median is 150 µs)",
        ]
    );
}

#[test]
fn very_slow_drives_do_not_hide_a_slow_one() {
    let lines = named(tray(&[400, 404, 10, 396, 40, 408, 276, 400]));
    let drives: Vec<&str> = lines.iter().map(|line| &line[..10]).collect();
    assert_eq!(drives, ["d2 outlier", "d4 outlier", "d6 outlier"]);
}

#[test]
fn a_fast_drive_a_trifle_and_a_wide_spread_are_no_outliers() {
    assert!(named(tray(&[400, 400, 400, 400, 900, 400, 350, 400])).is_empty());
    assert!(named(tray(&[300, 350, 400, 450, 500, 330, 470, 280])).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, max_shrink_iters: 0, ..seeded() })]

    /// The sum of 12 uniform numbers is nearly normal, here with a deviation of 3% of the mean.
    #[test]
    fn ordinary_noise_raises_no_alarm_and_hides_no_slow_drive(
        noise in prop::collection::vec(prop::array::uniform12(-15..=15i64), 100)
    ) {
        let mut rates: Vec<u64> =
            noise.iter().map(|draws| (1000 + draws.iter().sum::<i64>()) as u64).collect();
        prop_assert_eq!(named(tray(&rates[..8])), [""; 0]);
        prop_assert_eq!(named(tray(&rates)), [""; 0]);

        rates[0] = 690;
        prop_assert_eq!(named(tray(&rates[..8])).len(), 1);
        prop_assert_eq!(named(tray(&rates)).len(), 1);
    }
}

#[test]
fn a_drive_is_compared_only_with_its_own_model_and_too_few_are_said_to_be() {
    let mut slots = tray(&[400, 400, 400, 400, 100, 100, 20]);
    for slot in &mut slots[4..] {
        slot.drive.model = "Other".to_owned();
    }
    let lines = named(slots);

    assert_eq!(lines.len(), 3);
    assert_eq!(
        lines[2],
        "d6 pass: too few drives of its model got through the plan to look for outliers: it takes \
         4, and the run has 3"
    );
}

#[test]
fn a_long_tail_of_latency_makes_an_outlier() {
    let mut slots = tray(&[400; 4]);
    slots[1].measurement.tallies.write.latency_max_ns = 9_000_000;
    slots[1].measurement.histograms.write.extend([(10_000_000, 500)]);
    assert!(named(slots)[0].starts_with("d1 outlier: it has 9000.0 µs p99 latency in `w`"));
}

#[test]
fn a_pause_of_the_host_and_a_very_short_step_are_not_held_against_a_drive() {
    let mut slots = tray(&[400, 400, 400, 400, 20]);
    slots[0].measurement.tallies.write.latency_max_ns = 3_000_000_000;
    slots[0].measurement.paused = Some(Duration::from_millis(2900));
    slots[4].measurement.elapsed = Duration::from_millis(100);

    let lines = named(slots);
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert!(lines[0].starts_with("d4 pass: its speed was not compared"));
}

#[test]
fn the_table_says_when_a_step_was_too_short_to_judge() {
    let mut slots = tray(&[400; 4]);
    slots[0].measurement.elapsed = Duration::from_millis(100);
    let text = render(&run_of(PLAN, slots), Format::Markdown, None);
    assert!(text.contains("Some speeds were not judged, because their steps took under 500 ms"));
}

#[test]
fn health_fails_a_drive_or_makes_it_an_outlier() {
    let sound = Health {
        passed: Some(true),
        media_errors: Some(0),
        pending_sectors: Some(5),
        temperature_c: Some(40),
        ..Health::default()
    };
    let failing = Health { passed: Some(false), ..sound.clone() };
    let mut slots = tray(&[400; 8]);
    add_health(&mut slots, 0, [sound.clone(), Health { media_errors: Some(2), ..sound.clone() }]);
    add_health(&mut slots, 1, [failing.clone(), failing]);
    add_health(
        &mut slots,
        2,
        [sound.clone(), Health { pending_sectors: Some(8), ..sound.clone() }],
    );
    add_health(&mut slots, 3, [sound.clone(), Health { temperature_c: Some(71), ..sound.clone() }]);
    for bay in 4..8 {
        add_health(&mut slots, bay, [sound.clone(), sound.clone()]);
    }

    assert_eq!(
        named(slots),
        [
            "d0 fail: its media errors rose from 0 to 2",
            "d1 fail: it said that it was failing before the run began",
            "d2 outlier: its pending sectors rose by 3 (the others' median is 0)",
            "d3 outlier: it reached 71 °C (the others' median is 40 °C)",
        ]
    );
}

#[test]
fn new_defects_make_an_outlier_of_a_drive_that_is_alone() {
    let with = |sectors| Health { reallocated_sectors: Some(sectors), ..Health::default() };
    let mut slots = tray(&[400]);
    add_health(&mut slots, 0, [with(1), with(41)]);
    assert_eq!(named(slots), ["d0 outlier: its reallocated sectors rose by 40"]);
}

#[test]
fn a_drive_that_did_not_get_through_the_plan_never_passes() {
    let mut slots = tray(&[400; 10]);
    slots[0].later_events = vec![ended_by(Outcome::Cancelled, "the run was cancelled")];
    slots[1].later_events = vec![ended_by(Outcome::Interrupted, "its agent died")];
    slots[2].later_events = vec![ended_by(Outcome::Refused, "it is mounted")];
    slots[3].later_events.clear();
    slots[4].later_events = vec![ended_by(Outcome::DriveFailed, "it did not come back")];
    slots[5].status = StepStatus::Failed;
    slots[5].notes = vec![Note::io_error("A write failed")];

    assert_eq!(
        named(slots),
        [
            "d4 fail: it did not come back",
            "d5 fail: it failed `w` (io-error): A write failed",
            "d0 inconclusive: it was not fully tested: the run was cancelled",
            "d1 inconclusive: it was not fully tested: its agent died",
            "d2 inconclusive: it was not fully tested: it is mounted",
            "d3 inconclusive: it has not finished the plan yet",
        ]
    );
}

#[test]
fn a_drive_that_finished_after_an_interruption_says_so() {
    let mut slots = tray(&[400; 5]);
    let remainder =
        StepResult { status: StepStatus::Done, notes: vec![], measurement: Some(wrote(9)) };
    slots[0].later_events = vec![
        ended(Outcome::Interrupted),
        Event::Retried(0),
        Event::StepEnded(RowId { bay: 0, step: 0, attempt: 2 }, Box::new(remainder)),
        ended(Outcome::Passed),
    ];
    assert!(named(slots)[0].starts_with("d0 pass: it finished the plan after 1 interruption"));
}

#[test]
fn a_failed_gate_fails_its_drive() {
    let plan = format!("{PLAN}\ngate = [{{ step = 'w', at_least = 390 }}]");
    let drives = &render_json(&run_of(&plan, tray(&[400, 380])))["reports"][0]["drives"];

    assert_eq!([&drives[0]["drive"], &drives[0]["verdict"]], [&json!("d1"), &json!("fail")]);
    assert!(drives[0]["reasons"][0].as_str().unwrap().starts_with("it failed the gate on `w`"));
    assert_eq!(drives[1]["verdict"], "pass");
}

#[test]
fn the_first_screen_of_a_tray_of_100_on_four_hosts_says_which_to_send_back() {
    let mut slots = tray(&[400; 100]);
    for (index, slot) in slots.iter_mut().enumerate() {
        slot.drive.host = format!("rig{}", index / 25);
        slot.drive.serial = Some(format!("S{index}"));
    }
    slots[97].measurement = wrote(276);
    slots[60].later_events = vec![ended_by(Outcome::DriveFailed, "it did not come back")];
    for slot in &mut slots[..25] {
        slot.later_events = vec![ended_by(Outcome::Interrupted, "its agent died")];
    }
    let run = run_of(PLAN, slots);

    for format in [Format::Table, Format::Markdown, Format::Html] {
        let text = render(&run, format, None);
        let body = text.split("<body>").last().unwrap();
        let first_screen: String = body.chars().take(800).collect();
        for words in [
            "Batch of 100 drives: 1 failed, 1 outlier, 25 inconclusive, 73 passed.",
            "rig2/d60 (serial S60): it did not come back.",
            "rig3/d97 (serial S97): it is 31% slower",
            "rig0/d0 (serial S0) and 24 others: it was not fully tested",
        ] {
            assert!(first_screen.contains(words), "no \"{words}\" in: {first_screen}");
        }
    }
    let on_terminal = render(&run, Format::Table, Some(120));
    assert!(on_terminal.lines().rev().take(10).any(|line| line.starts_with("Send back: rig2/d60")));
}
