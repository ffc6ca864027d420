//! Runs random steps on a device with a fixed latency. The figures that come out of the engine,
//! the merging of workers and the results must equal those that [`super::formulas`] works out.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::metric::Metric;
use ssdrig_model::results::{Results, Row};

use super::fixed_latency::{TimedStream, run_step};
use super::formulas::{BLOCK_BYTES, ExpectedFigures, RateLimit, StreamCase};

/// Percentiles are approximate: a histogram's bucket is within 0.4% of its latencies, and unsent
/// I/Os are counted in groups of 0.1%.
const PERCENTILE_TOLERANCE: f64 = 0.005;

/// Other figures are exact, except that the time at which an I/O is due is rounded to 1 ns.
const TOLERANCE: f64 = 1e-5;

/// The latency of a device that is never the limit.
const SHORT_LATENCY_NS: u64 = 10;

prop_compose! {
    fn unlimited_stream()(
        workers in 1u64..=8,
        depth in 1u64..=8,
        is_random: bool,
        has_reads in prop::bool::weighted(0.3),
        mixes_sizes in prop::bool::weighted(0.3),
        flush_every in prop::option::of(1u64..6),
        warmup_ticks in prop_oneof![Just(0), 1u64..1200],
        (limit_ticks, limit_ios) in prop_oneof![
            (1u64..2500).prop_map(|ticks| (Some(ticks), None)),
            (64u64..9000).prop_map(|ios| (None, Some(ios))),
            (1u64..500, 64u64..9000).prop_map(|(ticks, ios)| (Some(ticks), Some(ios))),
        ],
        stall_start in 1u64..1500,
        stall_length in prop_oneof![Just(0), 1u64..3000],
    ) -> StreamCase {
        StreamCase {
            workers,
            depth,
            is_random,
            has_reads,
            // A limit in bytes is a known number of I/Os only if they have one size.
            mixes_sizes: mixes_sizes && is_random && limit_ios.is_none(),
            flush_every: if has_reads { None } else { flush_every },
            rate: None,
            warmup_ticks,
            limit_ticks,
            limit_ios,
            stall_ticks: stall_start..stall_start + stall_length,
        }
    }
}

/// When the drive stalls during a stream that has a rate limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum StallTiming {
    Never,
    InTheMiddle,
    PastTheEnd,
}

/// Returns a number of ticks from 1 to `ticks`, in proportion to a `share` from 0 to 1.
fn share_of_ticks(share: f64, ticks: u64) -> u64 {
    1 + (share * ticks as f64) as u64
}

prop_compose! {
    fn rate_limited_stream()(
        base in unlimited_stream(),
        iops in select(&[20u64, 100, 250, 1000][..]),
        is_given_in_bytes: bool,
        ticks in 60u64..1500,
        stall in select(
            &[StallTiming::Never, StallTiming::InTheMiddle, StallTiming::PastTheEnd][..]
        ),
        (start_share, length_share) in (0.0..1.0, 0.0..1.0),
    ) -> StreamCase {
        let (stall_start, stall_length) = match stall {
            StallTiming::Never => (1, 0),
            StallTiming::InTheMiddle => {
                (share_of_ticks(start_share, ticks / 4), share_of_ticks(length_share, ticks / 4))
            }
            StallTiming::PastTheEnd => {
                let start = share_of_ticks(start_share, ticks - 1);
                (start, ticks + share_of_ticks(length_share, ticks))
            }
        };
        // The formulas need each worker to have the same share of the warm-up.
        let warmup_ticks = base.warmup_ticks / base.workers * base.workers;
        let stall_start = warmup_ticks + stall_start;

        let ends_by_time = base.limit_ticks.is_some() || stall == StallTiming::PastTheEnd;
        let unreached_limit_ios = base.limit_ios.map(|ios| ticks + ios);
        let is_given_in_bytes = is_given_in_bytes && !base.mixes_sizes;
        StreamCase {
            rate: Some(RateLimit { iops, is_given_in_bytes }),
            warmup_ticks,
            limit_ticks: if ends_by_time { Some(ticks) } else { None },
            limit_ios: if ends_by_time { unreached_limit_ios } else { Some(ticks) },
            stall_ticks: stall_start..stall_start + stall_length,
            ..base
        }
    }
}

fn timed(case: &StreamCase) -> TimedStream {
    TimedStream {
        plan_keys: case.plan_keys(),
        latency_ns: case.latency_ns(),
        stall_ns: case.stall_ns(),
    }
}

fn on_fast_device(plan_keys: String) -> TimedStream {
    TimedStream { plan_keys, latency_ns: SHORT_LATENCY_NS, stall_ns: 0..0 }
}

#[track_caller]
fn assert_near(name: &str, measured: Option<f64>, expected: f64, tolerance: f64) {
    let is_near = measured.is_some_and(|figure| (figure / expected - 1.0).abs() <= tolerance);
    assert!(is_near, "{name} is {measured:?}, and should be {expected}");
}

/// Returns the latency that `per_mille` thousandths of `sorted_ns` do not exceed.
fn percentile_ns(sorted_ns: &[u64], per_mille: usize) -> f64 {
    sorted_ns[(sorted_ns.len() * per_mille).div_ceil(1000) - 1] as f64
}

/// Checks every figure of a stream's `row`. The stream must have moved this many `bytes`.
fn check_row(row: &Row, expected: &ExpectedFigures, bytes: u64) {
    let measurement = row.usable_measurement().unwrap();
    let latencies = measurement.headline_latencies();
    assert_eq!(latencies.tally.ios, expected.ios);
    assert_eq!(latencies.tally.unsent, expected.unsent);
    assert_eq!(latencies.tally.bytes, bytes);
    assert_eq!(measurement.tallies.flush.ios, expected.flushes);

    let sorted_ns = &expected.latencies_ns;
    let seconds = expected.elapsed_ns as f64 / 1e9;
    let mean_us = sorted_ns.iter().sum::<u64>() as f64 / sorted_ns.len() as f64 / 1e3;
    for (metric, figure) in [
        (Metric::IOPS, expected.ios as f64 / seconds),
        (Metric::MB_PER_S, bytes as f64 / seconds / 1e6),
        (Metric::MEAN_LATENCY, mean_us),
    ] {
        assert_near(metric.name(), metric.value_from(measurement), figure, TOLERANCE);
    }

    let max_ns = latencies.tally.latency_max_ns as f64;
    assert_near("the maximum", Some(max_ns), percentile_ns(sorted_ns, 1000), TOLERANCE);
    for per_mille in [500, 990, 999] {
        let measured_ns = latencies.quantile_ns(per_mille as f64 / 1000.0).map(|ns| ns as f64);
        let expected_ns = percentile_ns(sorted_ns, per_mille);
        assert_near("a percentile", measured_ns, expected_ns, PERCENTILE_TOLERANCE);
    }

    let rollups = &row.timeline.unwrap().rollups;
    assert_eq!(rollups.iter().map(|rollup| rollup.transfers().bytes).sum::<u64>(), bytes);
    assert_eq!(rollups.iter().map(|rollup| rollup.length).sum::<Duration>(), measurement.elapsed);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rates_totals_and_percentiles_are_those_of_the_formulas(
        cases in prop::collection::vec(
            prop_oneof![unlimited_stream(), rate_limited_stream()],
            1..4,
        ),
    ) {
        let streams: Vec<TimedStream> = cases.iter().map(timed).collect();
        let (run, seen) = run_step(&streams);
        let results = Results::from_run(&run);

        let mut total_bytes = 0;
        let mut start_times_ns = BTreeSet::new();
        let mut longest_ns = 0;
        for ((case, row), seen_ios) in cases.iter().zip(&results.rows).zip(seen) {
            let expected = case.expected_figures();
            let start_ns = case.warmup_ticks * case.tick_ns();
            // Sizes are drawn at random, so only the device knows their sum.
            let bytes = if case.mixes_sizes {
                seen_ios.iter().filter(|io| io.done_ns > start_ns).map(|io| io.bytes).sum()
            } else {
                expected.ios * BLOCK_BYTES
            };
            check_row(row, &expected, bytes);

            total_bytes += bytes;
            start_times_ns.insert(start_ns);
            longest_ns = longest_ns.max(expected.elapsed_ns);
        }

        // Streams have a total only if they all start measuring at the same time.
        let total = results.stream_totals().next();
        prop_assert_eq!(total.is_some(), cases.len() > 1 && start_times_ns.len() == 1);
        if let Some(total) = total {
            let mb_per_s = total_bytes as f64 * 1e3 / longest_ns as f64;
            assert_near("the streams' total", total.mb_per_s(), mb_per_s, TOLERANCE);
        }
    }

    #[test]
    fn workers_under_a_rate_send_one_io_in_each_interval(
        workers in 1u64..=64,
        span_blocks in 64u64..200,
        passes in 1u64..4,
        further_ios in prop_oneof![Just(0), 1u64..64],
        order in select(&["random", "sequential"][..]),
    ) {
        let ios = span_blocks * passes + further_ios;
        let keys = format!(
            "do = '{order}-write', workers = {workers}, block_size = '8KiB', span = '{}B', \
             bytes = '{}B', rate = '1000 IOPS'",
            span_blocks * BLOCK_BYTES,
            ios * BLOCK_BYTES
        );
        let (_, seen) = run_step(&[on_fast_device(keys)]);

        let mut sent_ns: Vec<u64> =
            seen[0].iter().map(|io| io.done_ns - SHORT_LATENCY_NS).collect();
        sent_ns.sort_unstable();
        let every_millisecond: Vec<u64> = (0..ios).map(|index| index * 1_000_000).collect();
        prop_assert_eq!(sent_ns, every_millisecond);
    }

    #[test]
    fn a_step_that_ends_by_bytes_keeps_its_rate_with_any_workers_and_sizes(
        workers in 1u32..=64,
        kibibytes in 256u64..40_000,
        sizes in select(
            &["'4KiB'", "'1MiB'", "{ 4KiB = 3, 64KiB = 1 }", "{ 512 = 9, 1MiB = 1 }"][..]
        ),
        warmup in select(&["", ", warmup = '0.3s'"][..]),
        mb_per_s in 1u32..200,
    ) {
        let keys = format!(
            "do = 'random-write', workers = {workers}, block_size = {sizes}, \
             bytes = '{kibibytes}KiB', rate = '{mb_per_s}MB/s'{warmup}"
        );
        let (run, _) = run_step(&[on_fast_device(keys)]);

        let results = Results::from_run(&run);
        let measurement = results.rows[0].usable_measurement().unwrap();
        assert_near("MB/s", Metric::MB_PER_S.value_from(measurement), mb_per_s.into(), TOLERANCE);
        let surplus_bytes = measurement.tallies.write.bytes.checked_sub(kibibytes << 10);
        prop_assert!(surplus_bytes.is_some_and(|bytes| bytes < 1 << 20), "{surplus_bytes:?}");
    }
}
