//! Tests of steps whose I/Os depend on the ones before them.

use std::collections::HashSet;
use std::time::Duration;

use super::mock::{MS, MockResponse, run_healthy_step, run_step};
use crate::engine::read_back::ReadBack;
use crate::engine::{Io, Op};
use crate::pattern::FoundData;

/// Describes each I/O of a step as a letter for its kind, and the number of its 4 KiB block.
fn trace_of(keys: &str) -> String {
    let describe = |io: &Io| {
        let letter = match io.op {
            Op::Read => 'r',
            Op::Write { .. } => 'w',
            Op::Trim => 't',
            Op::Flush | Op::Erase => 'f',
        };
        format!("{letter}{}", io.offset / 4096)
    };
    let sent = run_healthy_step(&format!("block_size = '4KiB', {keys}")).sent;
    sent.iter().map(describe).collect::<Vec<_>>().join(" ")
}

fn elapsed_ms(keys: &str) -> u128 {
    run_healthy_step(&format!("block_size = '4KiB', {keys}")).measurement().elapsed.as_millis()
}

#[test]
fn each_setting_gives_its_own_order_of_ios() {
    for (keys, expected) in [
        ("bytes = '20KiB', read_back = 2, queue_depth = 4", "w0 w1 r0 r1 w2 w3 r2 r3 w4 r4"),
        ("bytes = '12KiB', span = '8KiB', read_back = 9", "w0 w1 w0 r0 r1"),
        ("bytes = '8KiB', trim_first = true, queue_depth = 4", "t0 w0 t1 w1"),
        (
            "bytes = '8KiB', trim_first = true, read_back = 1, flush_every = 2",
            "t0 w0 r0 t1 w1 r1 f0",
        ),
        ("bytes = '16KiB', span = '36KiB', stride = '16KiB'", "w0 w4 w8 w0"),
        ("bytes = '16KiB', span = '12KiB', backwards = true", "w2 w1 w0 w2"),
    ] {
        assert_eq!(trace_of(&format!("do = 'sequential-write', {keys}")), expected, "{keys}");
    }
}

#[test]
fn a_pause_starts_when_the_queue_is_empty() {
    // Each of three bursts takes 2 ms, and two pauses lie between them.
    let keys = "do = 'random-read', bytes = '48KiB', queue_depth = 2, think_every = 4";
    assert_eq!(elapsed_ms(&format!("{keys}, think_time = '10ms'")), 26);
}

#[test]
fn overlapping_writes_take_turns_if_they_are_serialized() {
    let keys = "do = 'sequential-write', span = '8KiB', bytes = '4x', queue_depth = 8";
    assert_eq!(elapsed_ms(keys), 1);
    assert_eq!(elapsed_ms(&format!("{keys}, serialize_overlaps = true")), 4);
}

#[test]
fn a_full_queue_drains_to_refill_at() {
    // The first four I/Os complete after 1, 2, 3 and 4 ms. So the fifth is sent at 3 ms.
    let keys = "do = 'random-read', bytes = '20KiB', queue_depth = 4, refill_at = 1";
    let observed = run_step(keys, |number| MockResponse::After((number as u64 + 1) * MS));
    assert_eq!(observed.measurement().elapsed, Duration::from_millis(3 + 5));
}

#[test]
fn a_delay_is_not_measured_and_puts_the_schedule_back() {
    let keys = "do = 'random-read', start_delay = '3s', rate = '100 IOPS', duration = '1s'";
    let observed = run_healthy_step(keys);
    let result = &observed.results[0];
    assert_eq!(result.ended_ns - result.began_ns, 4000 * MS);
    assert_eq!(observed.sent.len(), 100);
    assert_eq!(result.measurement.tallies.read.latency_max_ns, MS);
}

#[test]
fn the_share_of_each_direction_that_is_not_random_follows_on() {
    let keys = "do = 'random-mixed', bytes = '40MiB', random = { reads = '25%', writes = '0%' }";
    let sent = run_healthy_step(keys).sent;
    let share_following_on = |ios: Vec<Io>| {
        let following = ios.windows(2).filter(|pair| pair[1].offset == pair[0].range().end);
        following.count() as f64 / (ios.len() - 1) as f64
    };
    let (reads, writes) = sent.into_iter().partition(|io| io.op == Op::Read);
    assert!((share_following_on(reads) - 0.75).abs() < 0.02);
    assert_eq!(share_following_on(writes), 1.0);
}

#[test]
fn a_write_that_is_partly_overwritten_is_not_read_back() {
    let keys = "do = 'random-write', block_size = '4KiB..64KiB', span = '1MiB', bytes = '8x', \
                queue_depth = 8, read_back = 20";
    let mut intact: Vec<Io> = Vec::new();
    let mut sizes_read = HashSet::new();
    for io in run_healthy_step(keys).sent {
        if io.op == Op::Read {
            let index = intact.iter().position(|write| write.range() == io.range());
            sizes_read.insert(intact.remove(index.expect("a read is of a whole write")).bytes);
        } else {
            intact.retain(|write| !write.conflicts_with(io));
            intact.push(io);
        }
    }
    assert_eq!(intact, []);
    assert!(sizes_read.len() > 8);
}

#[test]
fn reading_back_tells_the_kinds_of_wrong_data_apart() {
    let mut read_back = ReadBack::new(1, 1, None);
    let op = Op::Write { incompressible_bytes: 512, serial: 7 };
    read_back.record_send(0, Io { op, offset: 0, bytes: 5120 });
    read_back.record_own_read(0);

    read_back.check_read(0, 0..512, FoundData::Written(7));
    read_back.check_read(0, 512..1536, FoundData::Written(6));
    read_back.check_read(0, 1536..3072, FoundData::Garbage);
    read_back.check_read(0, 3072..5120, FoundData::Misplaced(8192));

    let found = read_back.verification;
    let counts =
        [found.intact_bytes, found.stale.bytes, found.corrupt.bytes, found.misplaced.bytes];
    assert_eq!(counts, [512, 1024, 1536, 2048]);
}

#[test]
fn one_io_in_every_few_goes_to_a_random_address() {
    let keys = "do = 'random-read', block_size = '4KiB', bytes = '48KiB', random_every = 4";
    let sent = run_healthy_step(keys).sent;
    let follows: Vec<bool> =
        sent.windows(2).map(|ios| ios[1].offset == ios[0].range().end).collect();
    assert_eq!(follows, [true, true, true, false, true, true, true, false, true, true, true]);
}
