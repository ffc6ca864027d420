//! Tests of which I/Os a step sends, and where they go.

use std::collections::{BTreeSet, HashSet};

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::measurement::StepLimit;

use super::mock::{CAPACITY_BYTES, NORMAL, SEED, job, run_healthy_step, run_jobs};
use crate::engine::{Io, Op, WorkerSeed};

/// Returns the I/Os that one worker sends in the step that has these plan `keys`.
fn sent_ios(keys: &str, capacity_bytes: u64, seed: WorkerSeed) -> Vec<Io> {
    run_jobs(vec![job(0, keys, capacity_bytes, seed, None)], None, |_, _| NORMAL).sent
}

fn sent_offsets(keys: &str, capacity_bytes: u64, seed: WorkerSeed) -> Vec<u64> {
    sent_ios(keys, capacity_bytes, seed).iter().map(|io| io.offset).collect()
}

#[test]
fn a_step_limited_by_bytes_wraps_round_its_span_and_rounds_up_to_whole_blocks() {
    let observed = run_healthy_step(
        "do = 'sequential-read', offset = '1MiB', span = '256KiB', bytes = '600kB', \
         duration = '1h'",
    );

    let offsets_kib: Vec<_> = observed.sent.iter().map(|io| io.offset >> 10).collect();
    assert_eq!(offsets_kib, [1024, 1152, 1024, 1152, 1024]);
    assert_eq!(observed.measurement().ended_by, Some(StepLimit::Bytes));
}

#[test]
fn fill_and_trim_cover_a_drive_of_an_odd_size_exactly_once() {
    for (keys, capacity_bytes) in [("do = 'fill'", 10_000_384), ("do = 'trim'", 3_840_755_982_336)]
    {
        let mut covered_bytes = 0;
        for io in sent_ios(keys, capacity_bytes, SEED) {
            assert_eq!(io.offset, covered_bytes);
            covered_bytes += u64::from(io.bytes);
        }
        assert_eq!(covered_bytes, capacity_bytes);
    }
}

#[test]
fn random_addresses_are_uniform_and_a_mix_has_its_share_of_reads() {
    // The span has 16 blocks, so the step sends 64,000 I/Os.
    let keys = "do = 'random-mixed', reads = '65%', span = '64KiB', bytes = '4000x'";
    let sent = run_healthy_step(keys).sent;

    let reads = sent.iter().filter(|io| io.op == Op::Read).count();
    assert!(reads.abs_diff(41_600) < 500, "{reads}");
    for block in 0..16 {
        let hits = sent.iter().filter(|io| io.offset == block * 4096).count();
        assert!(hits.abs_diff(4000) < 250, "{hits}");
    }
}

#[test]
fn each_bay_and_step_has_its_own_addresses_and_a_seed_repeats_them() {
    let hundred_offsets = |bay, step| {
        let keys = "do = 'random-write', bytes = '400KiB'";
        sent_offsets(keys, 122_000_000_000_000, WorkerSeed { bay, step, ..SEED })
    };

    let mut distinct_offsets = HashSet::new();
    for (bay, step) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        distinct_offsets.extend(hundred_offsets(bay, step));
    }
    assert_eq!(distinct_offsets.len(), 400);
    assert_eq!(hundred_offsets(1, 1), hundred_offsets(1, 1));
}

#[test]
fn a_flush_follows_every_nth_write_and_has_its_own_figures() {
    let observed = run_healthy_step("do = 'sequential-write', flush_every = 3, bytes = '768KiB'");

    let kinds: String =
        observed.sent.iter().map(|io| if io.op == Op::Flush { 'f' } else { 'w' }).collect();
    assert_eq!(kinds, "wwwfwwwf");
    assert_eq!(observed.measurement().tallies.write.ios, 6);
    assert_eq!(observed.measurement().tallies.flush.ios, 2);
}

#[test]
fn hot_zones_get_their_shares_and_the_rest_of_the_span_gets_the_rest() {
    // The step sends 102,400 I/Os, so 1% is 1,024 of them.
    let zones = "hot_zones = [{ ios = '50%', span = '5%' }, { ios = '30%', span = '15%' }]";
    let keys = format!("do = 'random-read', bytes = '400MiB', {zones}");
    let offsets = sent_offsets(&keys, 100 << 20, SEED);

    for (zone_mib, percent) in [(0..5, 50), (5..20, 30), (20..100, 20)] {
        let hits = offsets.iter().filter(|offset| zone_mib.contains(&(*offset >> 20))).count();
        assert!(hits.abs_diff(percent * 1024) < 500, "{hits}");
    }
}

#[test]
fn an_alignment_may_be_finer_or_coarser_than_the_block() {
    for (size_keys, align_bytes, address_count) in
        [("block_size = '8k', align = 512", 512, 113), ("block_size = 512, align = '4k'", 4096, 16)]
    {
        let keys = format!("do = 'random-read', span = '64KiB', bytes = '32MiB', {size_keys}");
        let offsets = BTreeSet::from_iter(sent_offsets(&keys, CAPACITY_BYTES, SEED));
        assert_eq!(offsets, (0..address_count).map(|index| index * align_bytes).collect());
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_pass_of_a_permutation_visits_each_block_once_in_a_new_order(
        blocks in 40usize..700,
        workers in 1u32..4,
        seed: u64,
    ) {
        let keys =
            format!("do = 'random-write', permutation = true, bytes = '2x', workers = {workers}");
        let mut first_pass = Vec::new();
        let mut second_pass = Vec::new();
        for worker in 0..workers {
            let worker_seed = WorkerSeed { seed, worker, ..SEED };
            let offsets = sent_offsets(&keys, blocks as u64 * 4096, worker_seed);
            let (first_half, second_half) = offsets.split_at(offsets.len() / 2);
            first_pass.extend_from_slice(first_half);
            second_pass.extend_from_slice(second_half);
        }
        prop_assert_ne!(&first_pass, &second_pass);

        let every_block: Vec<_> = (0..blocks as u64).map(|block| block * 4096).collect();
        for mut pass in [first_pass, second_pass] {
            let ascending_pairs = pass.windows(2).filter(|pair| pair[0] < pair[1]).count();
            prop_assert!(ascending_pairs < blocks * 4 / 5);

            pass.sort_unstable();
            prop_assert_eq!(&pass, &every_block);
        }
    }
}
