//! Tests of the rows and totals that are derived from a run's events.

use std::time::{Duration, SystemTime};

use ssdrig_model::event::{Entry, Event, Halt, Outcome, RowId, StepResult, StepStatus};
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::measurement::{Measurement, Tally, TransferPeriod};
use ssdrig_model::note::{Note, Validity};
use ssdrig_model::results::Results;
use ssdrig_model::run::{Run, RunState};
use ssdrig_plan_compiler::fixtures::header;

const TWO_BAYS: &str = r#"
        target = { together = true, count = 2 }
        [[step]]
        do = "sequential-read"
        bytes = "1GB"
        matrix = { bays = [2, 1] }
    "#;

/// A run of [`TWO_BAYS`] that has been given its drives.
fn placed() -> Run {
    let event = Event::Placed(vec![drive("a"), drive("b")]);
    Run::from_entries(header(TWO_BAYS, 2), [Entry { part: 0, event }])
}

/// The entry for a bay that read 1000 MB in `seconds`. Both bays were working for `shared_seconds`,
/// in which this one read `shared_mb`.
fn read(bay: u32, seconds: u64, shared_seconds: u64, shared_mb: u64) -> Entry {
    let mut measurement = Measurement {
        elapsed: Duration::from_secs(seconds),
        overlap: Some(TransferPeriod {
            length: Duration::from_secs(shared_seconds),
            read_bytes: shared_mb * 1_000_000,
            write_bytes: 0,
        }),
        ..Measurement::default()
    };
    measurement.tallies.read = Tally { ios: 1000, bytes: 1_000_000_000, ..Tally::default() };
    let result =
        StepResult { status: StepStatus::Done, notes: vec![], measurement: Some(measurement) };
    Entry { part: 0, event: Event::StepEnded(RowId { bay, step: 0, attempt: 1 }, result.into()) }
}

#[test]
fn a_queued_run_has_a_pending_row_for_each_bay_that_will_work() {
    let run = Run::new(header(TWO_BAYS, 2));
    let rows = Results::from_run(&run).rows;
    let bays_and_steps: Vec<_> = rows.iter().map(|row| (row.id.bay, row.id.step)).collect();
    assert_eq!(bays_and_steps, [(0, 0), (0, 1), (1, 0)]);
    assert!(rows.iter().all(|row| row.status == StepStatus::Pending));
    assert!(rows.iter().all(|row| row.drive.is_none()));
    assert_eq!(run.state(), RunState::Queued);
    assert_eq!(run.outcome(), None);
}

#[test]
fn a_total_covers_only_the_time_in_which_all_bays_worked() {
    let mut run = placed();
    run.apply(read(0, 4, 4, 1000));
    run.apply(read(1, 5, 4, 600));
    let results = Results::from_run(&run);
    let [total] = &results.totals[..] else { panic!("{:?}", results.totals) };

    let reads = total.read.as_ref().unwrap();
    assert_eq!(reads.mb_per_s, Some(400.0));
    assert_eq!(reads.sum_mb_per_s, 450.0);
    assert!(total.write.is_none());
    assert_eq!(total.overlap, 0.8);
    assert_eq!(total.validity, Validity::Valid);
}

#[test]
fn a_totals_percentiles_are_of_all_its_ios_and_not_a_mean_of_the_bays() {
    let mut run = placed();
    for (bay, ios, latency_ns) in [(0, 9_950, 100_000), (1, 50, 10_000_000)] {
        let mut entry = read(bay, 1, 1, 1000);
        let Event::StepEnded(_, result) = &mut entry.event else { unreachable!() };
        let measurement = result.measurement.as_mut().unwrap();
        measurement.tallies.read = Tally { ios, latency_max_ns: latency_ns, ..Tally::default() };
        measurement.histograms.read.extend([(latency_ns, ios)]);
        run.apply(entry);
    }
    let read = Results::from_run(&run).totals.remove(0).read.unwrap();
    let quantile_us = |share| read.tally.quantile_ns(&read.histogram, share).unwrap() / 1000;
    assert_eq!(quantile_us(0.99), 100);
    assert_eq!(quantile_us(0.999), 10_000);
}

#[test]
fn bays_that_hardly_overlapped_get_a_note() {
    let mut run = placed();
    run.apply(read(0, 1, 1, 1000));
    run.apply(read(1, 10, 1, 100));
    assert_eq!(Results::from_run(&run).rows[0].notes[0].code, "poor-overlap");
}

#[test]
fn a_bay_whose_neighbour_dropped_out_gets_a_note() {
    let mut run = placed();
    run.apply(read(0, 1, 1, 1000));
    run.apply(Entry { part: 0, event: ended(Outcome::DriveFailed) });
    let results = Results::from_run(&run);
    assert_eq!(results.rows[0].notes, [Note::bay_missing()]);
    assert_eq!(results.totals[0].validity, Validity::Invalid);
}

#[test]
fn steps_that_a_failed_rig_left_undone_carry_the_reason() {
    let mut run = placed();
    let halt = Halt::new(Outcome::RigFailed, "the agent died");
    run.apply(Entry { part: 0, event: Event::StepStarted(RowId { bay: 0, step: 0, attempt: 1 }) });
    run.apply(Entry { part: 0, event: Event::Ended(halt.into_ending(SystemTime::UNIX_EPOCH)) });
    let rows = Results::from_run(&run).rows;
    let statuses: Vec<_> = rows.iter().map(|row| row.status).collect();
    assert_eq!(statuses, [StepStatus::Interrupted, StepStatus::Skipped, StepStatus::Skipped]);
    assert!(rows.iter().all(|row| row.notes[0].text.contains("the agent died")));
    assert!(rows.iter().all(|row| row.validity() == Validity::Invalid));
}
