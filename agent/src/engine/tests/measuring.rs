//! Tests of a step's samples and figures: with a warm-up, under a rate limit, and beside another
//! bay.

use std::time::Duration;

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::measurement::{ByDirection, StepLimit};

use super::mock::{
    CAPACITY_BYTES, MS, MockResponse, NORMAL, SEED, job, run_healthy_step, run_jobs, run_step,
};
use crate::engine::{JobResult, OverlapWindow};

#[test]
fn a_timed_step_keeps_its_queue_full_and_gives_a_sample_per_second() {
    let observed = run_healthy_step("do = 'random-write', queue_depth = 8, duration = '3s'");

    let writes: Vec<_> = observed.samples.iter().map(|sample| sample.tallies.write.ios).collect();
    let progress: Vec<_> = observed.samples.iter().map(|sample| sample.progress_permille).collect();
    assert_eq!(writes, [8000; 3]);
    assert_eq!(progress, [333, 666, 1000]);

    let measurement = observed.measurement();
    assert_eq!(measurement.elapsed, Duration::from_secs(3));
    assert_eq!(measurement.mean_queue_depth(), Some(8.0));
    assert_eq!(measurement.tallies.write.mean_latency_ns(), Some(1e6));
    assert_eq!(measurement.ended_by, Some(StepLimit::Duration));
}

#[test]
fn a_second_without_a_completion_has_a_sample_but_no_latency() {
    let observed = run_step("do = 'random-read', duration = '4s'", |number| match number {
        500 => MockResponse::After(2000 * MS),
        _ => NORMAL,
    });

    assert_eq!(observed.samples[1].tallies.read.mean_latency_ns(), None);
    assert_eq!(observed.measurement().longest_completion_wait, Some(Duration::from_secs(2)));
}

#[test]
fn an_idle_step_lasts_its_duration_and_sends_nothing() {
    let observed = run_healthy_step("do = 'idle', duration = '2.55s'");

    assert_eq!(observed.measurement().elapsed.as_millis(), 2550);
    assert_eq!(observed.measurement().busy, Some(Duration::ZERO));
    assert_eq!(observed.sent.len(), 0);
    assert_eq!(observed.samples.len(), 3);
}

#[test]
fn a_warm_up_comes_before_the_duration_and_counts_in_no_figure() {
    // The drive is ten times slower for exactly the 60 s of the warm-up.
    let keys = "do = 'random-write', warmup = '60s', duration = '45s'";
    let observed = run_step(keys, |number| match number {
        ..6000 => MockResponse::After(10 * MS),
        _ => NORMAL,
    });

    let JobResult { measurement, began_ns, ended_ns, .. } = &observed.results[0];
    assert_eq!((ended_ns - began_ns) / MS, 105_000);
    assert_eq!(measurement.elapsed.as_millis(), 45_000);
    assert_eq!(observed.samples.len(), 45);
    assert_eq!(measurement.tallies.write.ios, 45_000);
    assert_eq!(measurement.tallies.write.latency_max_ns, MS);
    assert_eq!(measurement.warmup.unwrap().write_bytes, 6000 * 4096);
    assert_eq!(measurement.mean_queue_depth(), Some(1.0));
}

#[test]
fn a_warm_up_uses_none_of_the_steps_bytes() {
    let observed =
        run_healthy_step("do = 'random-write', queue_depth = 8, warmup = '1s', bytes = '400KiB'");

    assert_eq!(observed.measurement().tallies.write.ios, 100);
    assert_eq!(observed.sent.len(), 8100);
}

const TEN_SECONDS_AT_100_IOPS: &str = "do = 'random-read', rate = '100 IOPS', duration = '10s'";

#[test]
fn under_a_rate_limit_the_time_between_ios_is_neither_latency_nor_busy_time() {
    let observed = run_healthy_step(TEN_SECONDS_AT_100_IOPS);

    let measurement = observed.measurement();
    assert_eq!(measurement.tallies.read.ios, 1000);
    assert_eq!(measurement.tallies.read.latency_max_ns, MS);
    assert_eq!(measurement.elapsed.as_millis(), 10_000);
    assert_eq!(measurement.busy, Some(Duration::from_secs(1)));
    assert_eq!(measurement.longest_completion_wait, Some(Duration::from_millis(1)));
}

#[test]
fn a_step_of_only_a_few_ios_does_not_exceed_its_rate() {
    let observed = run_healthy_step("do = 'random-read', rate = '10 IOPS', bytes = '16KiB'");

    let measurement = observed.measurement();
    assert_eq!(measurement.tallies.read.iops(measurement.elapsed), Some(10.0));
}

#[test]
fn under_a_rate_limit_a_stall_shows_in_every_io_that_it_delayed() {
    let observed = run_step(TEN_SECONDS_AT_100_IOPS, |number| match number {
        100 => MockResponse::After(1000 * MS),
        _ => NORMAL,
    });

    // After the stall, each I/O makes up 9 ms. So 56 I/Os take more than half a second.
    let measurement = observed.measurement();
    let mut slow_ios = 0;
    for (latency_ns, count) in measurement.histograms.read.buckets() {
        if latency_ns > 500 * MS {
            slow_ios += count;
        }
    }
    assert_eq!(slow_ios, 56);
    assert_eq!(measurement.tallies.read.ios, 1000);
    assert_eq!(measurement.lag.unwrap().max_ns, 990 * MS);
    assert_eq!(measurement.mean_queue_depth(), Some(1.0));
}

#[test]
fn the_overlap_of_two_bays_ends_with_the_faster() {
    let window = OverlapWindow::new(2);
    let keys = "do = 'random-read', bytes = '400KiB'";
    let jobs = vec![
        job(0, keys, CAPACITY_BYTES, SEED, Some(&window)),
        job(1, keys, CAPACITY_BYTES, SEED, Some(&window)),
    ];
    let latency_ns_by_lane = [MS, 4 * MS];
    let observed = run_jobs(jobs, None, |lane, _| MockResponse::After(latency_ns_by_lane[lane]));

    let faster = observed.results[0].measurement.overlap.unwrap();
    let slower = observed.results[1].measurement.overlap.unwrap();
    assert_eq!(faster.length, Duration::from_millis(100));
    assert_eq!(slower.length, Duration::from_millis(100));
    assert_eq!(faster.read_bytes, 100 * 4096);
    assert_eq!(slower.read_bytes, 25 * 4096);
}

#[test]
fn a_bay_that_starts_late_halves_the_overlap_and_the_other_reports_its_lead() {
    let window = OverlapWindow::new(2);
    let keys = "do = 'random-read', duration = '10s'";
    let jobs = vec![
        job(0, keys, CAPACITY_BYTES, SEED, Some(&window)),
        job(1, &format!("{keys}, warmup = '5s'"), CAPACITY_BYTES, SEED, Some(&window)),
    ];
    let observed = run_jobs(jobs, None, |_, _| NORMAL);

    assert_eq!(observed.results.len(), 2);
    let early = &observed.results[0].measurement;
    let late = &observed.results[1].measurement;
    assert_eq!(early.overlap.unwrap().length.as_secs(), 5);
    assert_eq!(late.overlap.unwrap().length.as_secs(), 5);
    assert_eq!(early.head_start.unwrap().as_secs(), 5);
    assert_eq!(late.head_start.unwrap().as_secs(), 0);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_io_is_inside_its_span_and_is_counted_once(
        kind in prop::sample::select(&["sequential-mixed", "random-mixed"][..]),
        depth in 1usize..40,
        sectors in 1u64..64,
        latencies_ms in prop::collection::vec(1u64..900, 1..20),
    ) {
        let keys = format!(
            "do = '{kind}', queue_depth = {depth}, block_size = {}, offset = '1MB', span = '1MB', \
             bytes = '2x', duration = '20s'",
            sectors * 512
        );
        let observed = run_step(&keys, |number| {
            MockResponse::After(latencies_ms[number % latencies_ms.len()] * MS)
        });

        let measurement = observed.measurement();
        for io in &observed.sent {
            prop_assert!(io.offset >= 1_000_000);
            prop_assert!(io.offset + u64::from(io.bytes) <= 2_000_000);
        }
        prop_assert_eq!(observed.max_pending, depth);
        prop_assert_eq!(measurement.tallies.transfers().ios, observed.sent.len() as u64);

        let mut sampled_tallies = ByDirection::default();
        let mut sampled_time = Duration::ZERO;
        for sample in &observed.samples {
            sampled_tallies.add(&sample.tallies);
            sampled_time += sample.length;
        }
        prop_assert_eq!(sampled_tallies, measurement.tallies);
        prop_assert_eq!(sampled_time, measurement.elapsed);

        let reads: u64 = measurement.histograms.read.buckets().map(|(_, count)| count).sum();
        prop_assert_eq!(reads, measurement.tallies.read.ios);
    }
}
