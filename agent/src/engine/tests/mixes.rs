//! Tests of steps that mix kinds and sizes of I/O, and of skewed addresses.

use std::collections::{BTreeSet, HashMap};

use super::mock::{MS, MockResponse, run_healthy_step, run_step};
use crate::engine::{Io, Op};

fn is_write(io: &Io) -> bool {
    matches!(io.op, Op::Write { .. })
}

/// Returns how many of the I/Os went to each address that got any, most first.
fn hits_by_popularity(sent: &[Io]) -> Vec<(usize, u64)> {
    let mut hits = HashMap::new();
    for io in sent {
        *hits.entry(io.offset).or_insert(0) += 1;
    }
    let mut ranked: Vec<_> = hits.into_iter().map(|(offset, count)| (count, offset)).collect();
    ranked.sort_by(|a, b| b.cmp(a));
    ranked
}

/// Returns the share of 200,000 I/Os that go to the `count` most popular of 1,000 blocks.
fn share_of_hottest(count: usize, key: &str) -> f64 {
    let keys = format!("do = 'random-read', span = '4000KiB', bytes = '200x', {key}");
    let sent = run_healthy_step(&keys).sent;
    assert!(sent.iter().all(|io| io.range().end <= 4000 << 10));
    let hits: usize = hits_by_popularity(&sent).iter().take(count).map(|(hits, _)| hits).sum();
    hits as f64 / sent.len() as f64
}

#[test]
fn skewed_addresses_follow_their_formulas() {
    for exponent in [0.5, 0.9, 1.0, 1.2] {
        let weight_up_to = |rank| (1..=rank).map(|n| f64::from(n).powf(-exponent)).sum::<f64>();
        for count in [1, 100] {
            let expected = weight_up_to(count) / weight_up_to(1000);
            let share = share_of_hottest(count as usize, &format!("zipf = {exponent}"));
            assert!((share - expected).abs() < 0.005, "{share} is not {expected} for {exponent}");
        }
    }
    let pareto = share_of_hottest(200, "pareto = 0.2");
    assert!((pareto - 0.8).abs() < 0.01, "{pareto}");
    // 68.3% of a bell lies within one standard deviation on either side of its middle.
    let normal = share_of_hottest(200, "normal = '10%'");
    assert!((normal - 0.683).abs() < 0.01, "{normal}");
}

#[test]
fn popular_blocks_are_scattered_and_are_the_same_for_reads_and_writes() {
    let hottest = |kind: &str| {
        let sent = run_healthy_step(&format!("do = '{kind}', zipf = 1.2, bytes = '200MiB'")).sent;
        let ranked = hits_by_popularity(&sent);
        ranked[..8].iter().map(|(_, offset)| *offset).collect::<BTreeSet<_>>()
    };
    let read = hottest("random-read");
    assert_eq!(read, hottest("random-write"));
    assert!(read.last().unwrap() - read.first().unwrap() > 1 << 28, "{read:?}");
}

#[test]
fn a_mix_has_its_shares_of_reads_writes_and_trims_and_its_rate_counts_them_all() {
    let observed = run_healthy_step(
        "do = 'random-mixed', reads = '70%', trims = '5%', rate = '20000 IOPS', \
         queue_depth = 64, duration = '2s'",
    );
    let measurement = observed.measurement();
    let tallies = measurement.tallies;

    assert_eq!(measurement.transfers_and_trims().ios, 40_000);
    assert!(tallies.read.ios.abs_diff(28_000) < 400, "{tallies:?}");
    assert!(tallies.trim.ios.abs_diff(2000) < 200, "{tallies:?}");
    assert_eq!(measurement.headline(), tallies.transfers());
}

#[test]
fn trims_that_were_never_sent_count_as_trims() {
    let keys = "do = 'random-trim', rate = '1000 IOPS', duration = '1s'";
    let observed = run_step(keys, |_| MockResponse::After(10 * MS));
    let measurement = observed.measurement();

    assert_eq!(measurement.headline().ios, 100);
    assert_eq!(measurement.headline().unsent, 900);
    assert_eq!(measurement.tallies.transfers().timed_ios(), 0);
}

#[test]
fn each_kind_has_its_own_size_and_is_aligned_to_it() {
    for rate in ["", ", rate = '10MB/s'"] {
        let sent = run_healthy_step(&format!(
            "do = 'random-mixed', reads = '60%', trims = '10%', write_block_size = '64KiB', \
             trim_block_size = '1MiB', span = '8200KiB', duration = '200s'{rate}"
        ))
        .sent;

        for io in &sent {
            let expected_bytes = match io.op {
                Op::Read => 4 << 10,
                Op::Trim => 1 << 20,
                _ => 64 << 10,
            };
            assert_eq!((io.bytes, io.offset % u64::from(io.bytes)), (expected_bytes, 0));
            assert!(io.range().end <= 8200 << 10);
        }
        let write_share = sent.iter().filter(|io| is_write(io)).count() as f64 / sent.len() as f64;
        assert!((write_share - 0.3).abs() < 0.015, "{write_share}");
    }
}

#[test]
fn each_direction_keeps_to_its_own_rate() {
    let observed = run_healthy_step(
        "do = 'random-mixed', read_rate = '900 IOPS', write_rate = '6400KiB/s', \
         write_block_size = '64KiB', queue_depth = 8, duration = '100s'",
    );
    let tallies = observed.measurement().tallies;
    assert!(tallies.read.ios.abs_diff(90_000) < 400, "{tallies:?}");
    assert!(tallies.write.ios.abs_diff(10_000) < 400, "{tallies:?}");
}

#[test]
fn a_range_sends_every_multiple_of_its_smallest_size_equally_often() {
    let sent =
        run_healthy_step("do = 'random-read', block_size = '8k..32k', duration = '40s'").sent;
    assert_eq!(sent.len(), 40_000);
    for kib in [8, 16, 24, 32] {
        let count = sent.iter().filter(|io| io.bytes == kib << 10).count();
        assert!(count.abs_diff(10_000) < 350, "{count} of {kib} KiB");
    }
}

#[test]
fn an_offset_is_rounded_up_before_the_span_is_measured_from_it() {
    let keys = "do = 'sequential-trim', offset = '0.1%', offset_align = '1MiB', span = '256KiB', \
                bytes = '1x'";
    let sent = run_healthy_step(keys).sent;
    let trim_at = |kib: u64| Io { op: Op::Trim, offset: kib << 10, bytes: 128 << 10 };
    assert_eq!(sent, [trim_at(2048), trim_at(2176)]);
}
