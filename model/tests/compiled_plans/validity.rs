//! Tests of the notes that a step's measurement gets.

use std::time::Duration;

use ssdrig_model::fixtures::drive;
use ssdrig_model::measurement::{Measurement, Tally};
use ssdrig_model::task::{TaskAction, fit};
use ssdrig_model::units::Share;
use ssdrig_model::validity::ValidityChecker;
use ssdrig_plan_compiler::fixtures::plan;

/// Returns the codes of the notes that the last of `steps` gets, if each step transfers exactly the
/// bytes that it asks for. `adjust` may change each measurement before it is checked.
fn codes(steps: &[&str], adjust: impl Fn(&mut Measurement)) -> Vec<String> {
    let text = format!("step = [{{ {} }}]", steps.join(" }, { "));
    let mut checker = ValidityChecker::new(&drive("a"));
    let mut notes = Vec::new();
    for task in fit(&plan(&text), &drive("a"), 0, 1).unwrap() {
        let mut measurement = Measurement::default();
        if let TaskAction::Transfer(load) = &task.action {
            let tallies = &mut measurement.tallies;
            let tally =
                if load.reads == Share::ALL { &mut tallies.read } else { &mut tallies.write };
            *tally = Tally { ios: 1, bytes: load.byte_limit().unwrap(), ..Tally::default() };
        }
        adjust(&mut measurement);
        checker.begin_step();
        notes = checker.check(&task, &measurement);
    }
    notes.into_iter().map(|note| note.code).collect()
}

#[test]
fn reading_what_was_not_written_since_the_purge_is_noted() {
    let purge = "do = 'purge'";
    let read = "do = 'random-read', bytes = '1MB'";
    let noted = |steps: &[&str]| codes(steps, |_| {}) == ["read-unwritten"];
    assert!(noted(&[purge, read]));
    assert!(noted(&[purge, "do = 'fill', span = '50%'", read]));
    assert!(noted(&[purge, "do = 'random-write', bytes = '1x'", read]));
    assert!(noted(&["do = 'fill'", "do = 'trim', span = '10%'", read]));
    assert!(!noted(&[purge, "do = 'fill'", read]));
    assert!(!noted(&[purge, "do = 'random-write', bytes = '5x'", read]));
    assert!(!noted(&[
        purge,
        "do = 'fill', span = '50%'",
        "do = 'sequential-read', bytes = '0.5x'"
    ]));
    assert!(!noted(&[read]));
    assert!(!noted(&[
        purge,
        "do = 'random-write', bytes = '3x'",
        "do = 'random-write', bytes = '2x'",
        read
    ]));
}

#[test]
fn too_few_writes_are_counted_against_the_whole_drive() {
    let write = "do = 'random-write', min_drive_writes = 1, bytes = '1x'";
    assert!(codes(&[write], |_| {}).is_empty());
    assert_eq!(codes(&[&format!("{write}, span = '50%'")], |_| {}), ["too-few-writes"]);
}

#[test]
fn one_second_pauses_and_a_half_empty_queue_are_noted() {
    let fill = ["do = 'fill', queue_depth = 32"];
    let codes_with = |pause_ms, depth: u64| {
        codes(&fill, |measurement| {
            measurement.gap = Some(Duration::from_millis(pause_ms));
            measurement.longest_completion_wait = measurement.gap;
            measurement.busy = Some(Duration::from_secs(1));
            measurement.tallies.write.latency_sum_ns = depth * 1_000_000_000;
        })
    };
    assert!(codes_with(999, 31).is_empty());
    assert_eq!(codes_with(1000, 16), ["depth-not-reached", "idle-gap", "stall"]);
}
