//! Tests of the steady-state rule, and of when it ends a plan's rounds.

use ssdrig_model::fixtures::wrote;
use ssdrig_model::plan::SteadyLimits;
use ssdrig_model::steady::{SteadyStateTracker, SteadyStateWindow};
use ssdrig_plan_compiler::fixtures::plan;

#[test]
fn the_rule_passes_on_its_limits_and_never_for_a_dead_drive() {
    for (series, is_steady) in [
        ([108.0, 104.0, 100.0, 96.0, 92.0], false),
        ([105.0, 102.5, 100.0, 97.5, 95.0], true),
        ([90.0, 110.0, 100.0, 110.0, 90.0], true),
        ([89.0, 111.0, 100.0, 111.0, 89.0], false),
        ([100.0, 100.0, 115.0, 100.0, 100.0], true),
        ([0.0; 5], false),
    ] {
        for scale in [1.0, 0.1, 3e7] {
            assert_eq!(
                SteadyStateWindow::from_last_rounds(&series.map(|value| value * scale))
                    .is_some_and(|window| window.is_steady(SteadyLimits::default())),
                is_steady,
                "{series:?}"
            );
        }
    }
}

const TRACK_THROUGHPUT: &str = "track = [{ metric = 'mb_per_s' }]";

/// The result of a `rounds` step.
#[derive(Debug, PartialEq)]
struct RoundsEnd {
    rounds: u32,
    steady: Option<bool>,
    note_codes: Vec<String>,
}

/// Runs up to 12 rounds of an idle step and a write on a drive of 1000 MB. `keys` are more keys for
/// the `rounds` step, and `megabytes` gives how much each round writes, counting rounds from 0.
fn run_rounds(keys: &str, megabytes: impl Fn(u32) -> u64) -> RoundsEnd {
    let plan = plan(&format!(
        "[[step]]
         do = 'rounds'
         rounds = 12
         duration = '1s'
         step = [{{ do = 'idle' }}, {{ do = 'random-write' }}]
         {keys}"
    ));

    let mut tracker = SteadyStateTracker::new(&plan);
    let mut steps_run = 0;
    for step in 0..plan.steps.len() as u32 {
        if tracker.needs_step(step) {
            steps_run += 1;
            let is_write = step % 2 == 1;
            let written_mb = if is_write { megabytes(step / 2) } else { 0 };
            tracker.begin_step(step);
            tracker.record(step, &wrote(written_mb), 0..1, 1_000_000_000);
        }
    }

    let (measurement, notes) = tracker.rounds_summary(1.0);
    let result = measurement.rounds.unwrap();
    // Each round has two steps, and the `rounds` step itself is one more.
    assert_eq!(steps_run, 2 * result.count + 1);
    let note_codes = notes.into_iter().map(|note| note.code).collect();
    RoundsEnd { rounds: result.count, steady: result.steady, note_codes }
}

/// The megabytes of each round, on a drive that halves its speed after five rounds.
fn with_cliff(round: u32) -> u64 {
    if round < 5 { 100 } else { 50 }
}

#[test]
fn rounds_end_as_soon_as_they_are_steady() {
    let expected = RoundsEnd { rounds: 5, steady: Some(true), note_codes: vec![] };
    assert_eq!(run_rounds(TRACK_THROUGHPUT, with_cliff), expected);
}

#[test]
fn min_drive_writes_carries_the_rounds_past_a_plateau() {
    let keys = format!("{TRACK_THROUGHPUT}\nmin_drive_writes = 0.52");
    let expected = RoundsEnd { rounds: 10, steady: Some(true), note_codes: vec![] };
    assert_eq!(run_rounds(&keys, with_cliff), expected);
}

#[test]
fn rounds_that_never_become_steady_all_run_and_get_a_note() {
    let note_codes = vec!["not-steady".to_owned()];
    let expected = RoundsEnd { rounds: 12, steady: Some(false), note_codes };
    assert_eq!(run_rounds(TRACK_THROUGHPUT, |round| 100 << (round % 2)), expected);
}

#[test]
fn rounds_that_track_nothing_all_run() {
    let expected = RoundsEnd { rounds: 12, steady: None, note_codes: vec![] };
    assert_eq!(run_rounds("", with_cliff), expected);
}

#[test]
fn a_plan_can_change_the_limits() {
    // The first figure ranges over 8% of its mean, and the second drifts by about 15%.
    let wobbles = |round: u32| 100 + 8 * u64::from(round % 2);
    let rises = |round: u32| 100 + 4 * u64::from(round);
    let with = |key: &str| format!("{TRACK_THROUGHPUT}\n{key}");

    assert_eq!(run_rounds(TRACK_THROUGHPUT, wobbles).steady, Some(true));
    assert_eq!(run_rounds(&with("max_range = '5%'"), wobbles).steady, Some(false));
    assert_eq!(run_rounds(TRACK_THROUGHPUT, rises).steady, Some(false));
    assert_eq!(run_rounds(&with("max_drift = '16%'"), rises).rounds, 5);
}
