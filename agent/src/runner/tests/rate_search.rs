//! The search for a latency target, against drives whose latency is a known function of their rate.

use proptest::prelude::*;
use ssdrig_model::fixtures::{drive, seeded};
use ssdrig_model::measurement::{Measurement, Tally};
use ssdrig_model::task::{Task, fit};
use ssdrig_plan_compiler::fixtures::plan;

use crate::runner::rate_search::{RateSearcher, TrialOutcome};

const QUICK_NS: u64 = 100_000;
const SLOW_NS: u64 = 5_000_000;

/// A drive that meets a target of 1 ms up to one rate, and cannot exceed another.
#[derive(Clone, Copy)]
struct KneeDrive {
    knee_iops: u64,
    peak_iops: u64,
}

impl KneeDrive {
    fn measure(self, task: &Task) -> Measurement {
        let load = task.load().unwrap();
        let elapsed = load.duration.unwrap();
        let asked_iops = load.options.rate.map_or(self.peak_iops, |rate| rate.iops(4096.0) as u64);
        let ios_at = |iops: u64| (iops as f64 * elapsed.as_secs_f64()).ceil() as u64;
        let ios = ios_at(asked_iops.min(self.peak_iops));
        let unsent = ios_at(asked_iops) - ios;
        let latency_ns = if asked_iops <= self.knee_iops { QUICK_NS } else { SLOW_NS };

        let mut measurement = Measurement { elapsed, ..Measurement::default() };
        measurement.tallies.read =
            Tally { ios, unsent, latency_max_ns: latency_ns, ..Tally::default() };
        measurement.histograms.read.extend([(latency_ns, ios + unsent)]);
        measurement
    }
}

/// Searches a drive that may change with each trial's number, and is 0 for the measurement. If
/// `is_host_late`, every slow I/O was slow only because it was sent late. Returns the rate that was
/// found, and the texts of the notes after their codes.
fn search(drive_in_trial: impl Fn(u32) -> KneeDrive, is_host_late: bool) -> (u64, Vec<String>) {
    let step = "step = [{ do = 'random-read', latency_target = '1ms', duration = '60s' }]";
    let tasks = fit(&plan(step), &drive("a"), 0, 1).unwrap();
    let mut searcher = RateSearcher::begin(&tasks[0]).unwrap();

    while searcher.trial_number() != 0 {
        // A write's serial number has six bits for the trial.
        assert!(searcher.trial_number() < 64);
        let measurement = drive_in_trial(searcher.trial_number()).measure(&searcher.task());
        let read = measurement.tallies.read;
        let is_drive_slow = read.latency_max_ns == SLOW_NS && !is_host_late;
        let target_misses = if is_drive_slow { read.ios } else { 0 };
        searcher.record(TrialOutcome {
            measurement: &measurement,
            target_misses,
            is_host_bound: false,
        });
    }

    let mut measurement = drive_in_trial(0).measure(&searcher.task());
    let notes = searcher.conclude(&mut measurement);
    let notes = notes.iter().map(|note| format!("{}: {}", note.code, note.text)).collect();
    (measurement.rate_search.unwrap().iops, notes)
}

#[test]
fn a_drive_that_speeds_up_after_the_peak_trials_is_not_held_to_that_peak() {
    let warming_up = |trial| {
        let peak_iops = if matches!(trial, 1 | 2) { 1000 } else { 100_000 };
        KneeDrive { knee_iops: 50_000, peak_iops }
    };
    let (iops, _) = search(warming_up, false);
    assert!((47_500..=50_000).contains(&iops), "{iops}");
}

#[test]
fn a_drive_that_slows_down_in_the_measurement_is_not_said_to_meet_the_target() {
    let slowing_down = |trial| {
        let knee_iops = if trial == 0 { 10_000 } else { 50_000 };
        KneeDrive { knee_iops, peak_iops: 100_000 }
    };
    let (_, notes) = search(slowing_down, false);
    assert!(notes[0].starts_with("latency-target-missed"), "{notes:?}");
}

#[test]
fn a_host_that_sends_late_is_named_as_the_limit() {
    let (_, notes) = search(|_| KneeDrive { knee_iops: 20_000, peak_iops: 100_000 }, true);
    assert!(notes[0].starts_with("search-limited: The host"), "{notes:?}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_rate_found_is_just_below_the_knee_or_the_peak(
        peak_iops in 10_000u64..5_000_000,
        knee_percent in 2u64..200,
    ) {
        let knee_iops = peak_iops * knee_percent / 100;
        let (iops, notes) = search(|_| KneeDrive { knee_iops, peak_iops }, false);

        let limit = knee_iops.min(peak_iops);
        prop_assert!(iops <= limit && iops * 100 >= limit * 95, "{iops} for {limit}");
        prop_assert!(notes.is_empty(), "{notes:?}");
    }
}
