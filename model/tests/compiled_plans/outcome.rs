//! Tests of a run's outcome and its reasons, when its drives, parts and gates disagree.

use std::time::SystemTime;

use ssdrig_model::event::{Entry, Event, Halt, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::fixtures::{drive, ended, wrote};
use ssdrig_model::health::{Health, HealthPhase, HealthReading};
use ssdrig_model::note::Note;
use ssdrig_model::run::Run;
use ssdrig_plan_compiler::fixtures::header;

const APART: &str = "step = [{ do = 'fill' }]";
const TOGETHER: &str = "target = { together = true, count = 2 }\nstep = [{ do = 'fill' }]";
const GATED: &str = "step = [{ do = 'fill' }]\ngate = [{ step = 'fill', at_least = 100 }]";

/// Makes a run of `plan` on the drives `a` and `b`, and applies `events`. Each event comes with the
/// index of its part.
fn run(plan: &str, events: impl IntoIterator<Item = (u32, Event)>) -> Run {
    let mut run = Run::new(header(plan, 2));
    for part in 0..run.header.part_count() {
        let drives = run.header.bays_of(part).map(|bay| drive(["a", "b"][bay as usize]));
        run.apply_for_outcome(&Entry { part, event: Event::Placed(drives.collect()) });
    }
    for (part, event) in events {
        run.apply_for_outcome(&Entry { part, event });
    }
    run
}

/// The event that ends a part with this outcome and reason.
fn halted(outcome: Outcome, reason: &str) -> Event {
    Event::Ended(Halt::new(outcome, reason).into_ending(SystemTime::UNIX_EPOCH))
}

/// The event that ends the first step of `bay` because its drive was lost.
fn lost(bay: u32) -> Event {
    let notes = vec![Note::drive_lost("it is gone")];
    let result = StepResult { status: StepStatus::Failed, notes, measurement: None };
    Event::StepEnded(RowId { bay, step: 0, attempt: 1 }, result.into())
}

/// The event that ends the first step of `bay`, after it wrote at this rate.
fn filled(bay: u32, mb_per_s: u64) -> Event {
    let measurement = Some(wrote(mb_per_s));
    let result = StepResult { status: StepStatus::Done, notes: Vec::new(), measurement };
    Event::StepEnded(RowId { bay, step: 0, attempt: 1 }, result.into())
}

#[test]
fn a_failed_gate_comes_before_a_refusal_and_an_inconclusive_gate_is_kept() {
    let refused = halted(Outcome::Refused, "it is mounted");
    let run = run(GATED, [(0, refused), (1, filled(1, 99)), (1, ended(Outcome::Passed))]);
    assert_eq!(run.reasons(), ["a gate failed", "it is mounted", "a gate is inconclusive"]);
}

/// This test would never end if the time to list the reasons grew with the cube of their number.
#[test]
fn ten_thousand_drives_can_each_have_a_reason_of_their_own() {
    let mut run = Run::new(header(APART, 10_000));
    for part in 0..10_000 {
        run.apply_for_outcome(&Entry {
            part,
            event: halted(Outcome::Refused, &format!("reason {part}")),
        });
    }
    assert_eq!(run.summary().more_reasons, 9999);
}

#[test]
fn a_failed_gate_comes_before_a_cancel() {
    let cancelled = halted(Outcome::Cancelled, "the run was cancelled");
    let run = run(GATED, [(1, filled(1, 99)), (1, ended(Outcome::Passed)), (0, cancelled)]);
    assert_eq!(run.summary().reason.unwrap(), "a gate failed");
}

#[test]
fn a_gate_is_checked_as_soon_as_its_drive_has_ended() {
    for (mb_per_s, failure) in [(99, Some(Outcome::GateFailed)), (100, None)] {
        let run = run(GATED, [(1, filled(1, mb_per_s)), (1, ended(Outcome::Passed))]);
        assert_eq!(run.failure(), failure);
    }
}

#[test]
fn a_failed_gate_outlives_the_retry_of_another_drive() {
    let slow = [(1, filled(1, 99)), (1, ended(Outcome::Passed))];
    let retried = [(0, ended(Outcome::Interrupted)), (0, Event::Retried(0))];
    assert_eq!(run(GATED, slow.into_iter().chain(retried)).reasons(), ["a gate failed"]);
}

#[test]
fn a_run_with_a_failed_drive_has_no_outcome_until_it_ends() {
    assert_eq!(run(TOGETHER, [(0, lost(1))]).outcome(), None);
}

#[test]
fn every_failed_drive_of_a_part_is_named_once() {
    let part_reason = "drive rig1/b failed (drive-lost); b is quarantined";
    let ending = halted(Outcome::DriveFailed, part_reason);
    assert_eq!(
        run(TOGETHER, [(0, lost(0)), (0, lost(1)), (0, ending)]).reasons(),
        ["drive rig1/a failed (drive-lost)", part_reason]
    );
}

#[test]
fn a_drive_that_failed_before_its_host_was_abandoned_has_failed_and_its_neighbour_has_not() {
    let run = run(TOGETHER, [(0, lost(1)), (0, ended(Outcome::RigFailed))]);
    assert_eq!(run.outcome_of(0), Some(Outcome::RigFailed));
    assert_eq!(run.outcome_of(1), Some(Outcome::DriveFailed));
}

#[test]
fn a_drive_is_inconclusive_if_only_its_neighbour_failed_a_step() {
    let run = run(TOGETHER, [(0, lost(1)), (0, ended(Outcome::DriveFailed))]);
    assert_eq!(run.outcome_of(0), Some(Outcome::Unproven));
}

#[test]
fn of_two_drives_together_only_the_one_whose_health_fell_has_failed() {
    let mut run = run(TOGETHER, []);
    for (bay, phase, media_errors) in [
        (0, HealthPhase::Before, 4),
        (1, HealthPhase::Before, 0),
        (0, HealthPhase::After, 4),
        (1, HealthPhase::After, 2),
    ] {
        let health = Health { media_errors: Some(media_errors), ..Health::default() };
        let reading = HealthReading { bay, phase, elapsed: Default::default(), health };
        run.apply(Entry { part: 0, event: Event::HealthRead(reading.into()) });
    }
    run.apply(Entry { part: 0, event: ended(Outcome::DriveFailed) });
    assert_eq!(run.outcome_of(0).unwrap().verdict(), "inconclusive");
    assert_eq!(run.outcome_of(1).unwrap().verdict(), "fail");
}

#[test]
fn a_retry_that_passes_does_not_undo_a_failure() {
    let events = [
        (0, lost(0)),
        (0, ended(Outcome::Interrupted)),
        (0, Event::Retried(0)),
        (0, ended(Outcome::Passed)),
    ];
    assert_eq!(run(TOGETHER, events).outcome(), Some(Outcome::DriveFailed));
}

#[test]
fn an_interruption_that_was_retried_is_no_reason() {
    let interrupted = halted(Outcome::Interrupted, "the agent was stopped");
    assert!(run(APART, [(0, interrupted), (0, Event::Retried(0))]).reasons().is_empty());
}
