//! Both real devices against a plain copy of the file in memory.

use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;

use super::*;
use crate::engine::{Device, Op};
use crate::guard::tests::Bench;

const BLOCK: u32 = 4096;
const BLOCKS: usize = 256;

fn io(op: Op, block: usize, blocks: u32) -> Io {
    Io { op, offset: block as u64 * u64::from(BLOCK), bytes: blocks * BLOCK }
}

/// Sends `ios` all at once, and returns what each moved.
fn perform(device: &mut dyn Device, ios: &[Io]) -> Vec<u32> {
    ios.iter().enumerate().for_each(|(slot, io)| device.submit(0, slot, *io));
    let mut done = Vec::new();
    while done.len() < ios.len() {
        device.reap(device.now_ns() + 100_000_000, &mut done).unwrap();
    }
    done.sort_by_key(|completion| completion.slot);
    done.into_iter().map(|completion| completion.result.unwrap()).collect()
}

fn with_device(uring: bool, bench: &Bench, pattern: Pattern, test: impl FnOnce(&mut dyn Device)) {
    let claim = bench.enrolments.claim("disk").unwrap();
    let real = Real { lanes: vec![(claim.watch(false), pattern)], epoch: Instant::now() };
    let layout = Layout { depth: 16, largest_bytes: 4 * BLOCK as usize, filling: Filling::Full };
    // Where io_uring is forbidden, the product uses threads, and so does this.
    let ring = if uring { Uring::new(real, layout).map_err(|it| it.0) } else { Err(real) };
    match ring {
        Ok(mut ring) => test(&mut ring),
        Err(real) => test(&mut Threads::new(real, layout).unwrap()),
    }
}

#[test]
fn a_read_that_passes_the_end_is_short() {
    for uring in [true, false] {
        let bench = Bench::enrolled();
        with_device(uring, &bench, Pattern::random().unwrap(), |device| {
            let ios = [io(Op::Read, 0, 2), io(Op::Read, BLOCKS - 1, 2), io(Op::Read, BLOCKS, 2)];
            assert_eq!(perform(device, &ios), [2 * BLOCK, BLOCK, 0]);
        });
    }
}

#[test]
fn a_trim_makes_a_hole_just_where_it_was_asked() {
    let bench = Bench::enrolled();
    with_device(false, &bench, Pattern::random().unwrap(), |device| {
        perform(device, &[io(Op::Write { live_bytes: 512, serial: 1 }, 0, 4), io(Op::Flush, 0, 0)]);
        let before = bench.path.metadata().unwrap().blocks();
        perform(device, &[io(Op::Trim, 1, 2)]);
        assert_eq!(before - bench.path.metadata().unwrap().blocks(), 16);
    });
    let data = std::fs::read(&bench.path).unwrap();
    let zeroed: Vec<_> =
        data.chunks(4096).take(4).map(|it| it.iter().all(|byte| *byte == 0)).collect();
    assert_eq!((zeroed, data.len()), (vec![false, true, true, false], 1 << 20));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

    #[test]
    fn the_file_ends_up_as_plain_writes_would_leave_it(
        uring: bool,
        rounds in prop::collection::vec(prop::collection::vec((0usize..12, 1u32..=4, 0usize..=512), 1..=16), 1..6),
    ) {
        let (bench, pattern) = (Bench::enrolled(), Pattern::random().unwrap());
        let mut expected = vec![0; BLOCKS * BLOCK as usize];
        with_device(uring, &bench, pattern, |device| {
            for (serial, round) in (0..).zip(rounds) {
                // Each slot has its own 16 blocks, because writes in flight together have no order.
                let write = |(slot, (at, blocks, live_bytes))| io(Op::Write { live_bytes, serial }, slot * 16 + at, blocks);
                let ios: Vec<_> = round.into_iter().enumerate().map(write).collect();
                for Io { op, offset, bytes } in &ios {
                    let Op::Write { live_bytes, .. } = op else { unreachable!() };
                    pattern.fill(&mut expected[*offset as usize..][..*bytes as usize], *offset, serial, *live_bytes);
                }
                assert_eq!(perform(device, &ios), ios.iter().map(|io| io.bytes).collect::<Vec<_>>());
            }
        });
        prop_assert!(std::fs::read(&bench.path).unwrap() == expected);
    }
}
