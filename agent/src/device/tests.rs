//! Tests the io_uring and thread-pool devices on an enrolled file, and compares what they leave
//! in the file with a plain copy in memory.

use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;

use super::*;
use crate::engine::{Device, Op};
use crate::guard::FreedBlocks;
use crate::guard::tests::TestHome;

const BLOCK_BYTES: u32 = 4096;
const FILE_BLOCKS: usize = 256;
const DEPTH: usize = 16;

/// Writes that are in flight together have no order, so each slot writes only to its own blocks.
const BLOCKS_PER_SLOT: usize = FILE_BLOCKS / DEPTH;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum DeviceKind {
    Uring,
    ThreadPool,
}

fn io(op: Op, first_block: usize, block_count: u32) -> Io {
    Io { op, offset: first_block as u64 * u64::from(BLOCK_BYTES), bytes: block_count * BLOCK_BYTES }
}

/// Sends `ios` all at once, and returns how many bytes each one moved.
fn perform(device: &mut dyn Device, ios: &[Io]) -> Vec<u32> {
    for (slot, io) in ios.iter().enumerate() {
        device.submit(0, slot, *io);
    }
    let mut done = Vec::new();
    while done.len() < ios.len() {
        device.reap(device.now_ns() + 100_000_000, &mut done).unwrap();
    }
    done.sort_by_key(|completion| completion.slot);
    done.into_iter().map(|completion| completion.result.unwrap()).collect()
}

/// Claims the enrolled file of `home`, and calls `test` with a device on that file.
fn with_device(
    kind: DeviceKind,
    home: &TestHome,
    pattern: Pattern,
    test: impl FnOnce(&mut dyn Device),
) {
    let claim = home.enrolments.claim("disk", None).unwrap();
    let lane = ClaimedLane { watch: claim.watch(FreedBlocks::Unexpected), pattern };
    let mut drives = ClaimedDrives {
        lanes: vec![lane],
        epoch: Instant::now(),
        writes: WriteSettings::default(),
    };
    let max_io_bytes = 4 * BLOCK_BYTES as usize;
    let layout = BufferLayout { depth: DEPTH, max_io_bytes, fill_mode: FillMode::Full };

    if kind == DeviceKind::Uring {
        match UringDevice::new(drives, layout) {
            Ok(mut ring) => return test(&mut ring),
            // Where io_uring is forbidden, ssdrig uses the thread pool, and so does this test.
            Err((unused_drives, _)) => drives = unused_drives,
        }
    }
    test(&mut ThreadPoolDevice::new(drives, layout).unwrap());
}

#[test]
fn a_read_that_passes_the_end_is_short() {
    for kind in [DeviceKind::Uring, DeviceKind::ThreadPool] {
        let home = TestHome::enrolled();
        with_device(kind, &home, Pattern::random().unwrap(), |device| {
            let inside = io(Op::Read, 0, 2);
            let across_the_end = io(Op::Read, FILE_BLOCKS - 1, 2);
            let past_the_end = io(Op::Read, FILE_BLOCKS, 2);
            let moved_bytes = perform(device, &[inside, across_the_end, past_the_end]);
            assert_eq!(moved_bytes, [2 * BLOCK_BYTES, BLOCK_BYTES, 0]);
        });
    }
}

#[test]
fn a_trim_makes_a_hole_just_where_it_was_asked() {
    let home = TestHome::enrolled();
    let allocated_sectors = || home.path.metadata().unwrap().blocks();
    with_device(DeviceKind::ThreadPool, &home, Pattern::random().unwrap(), |device| {
        perform(
            device,
            &[io(Op::Write { incompressible_bytes: 512, serial: 1 }, 0, 4), io(Op::Flush, 0, 0)],
        );
        let sectors_before = allocated_sectors();
        perform(device, &[io(Op::Trim, 1, 2)]);
        assert_eq!(sectors_before - allocated_sectors(), 16);
    });

    let data = std::fs::read(&home.path).unwrap();
    let first_blocks = data.chunks(BLOCK_BYTES as usize).take(4);
    let is_zeroed: Vec<_> = first_blocks.map(|block| block.iter().all(|byte| *byte == 0)).collect();
    assert_eq!(is_zeroed, [false, true, true, false]);
    assert_eq!(data.len(), 1 << 20);
}

/// A write within the blocks of its own slot.
#[derive(Debug, Clone, Copy)]
struct SlotWrite {
    first_block: usize,
    block_count: u32,
    incompressible_bytes: usize,
}

prop_compose! {
    fn slot_write()(
        first_block in 0usize..12,
        block_count in 1u32..=4,
        incompressible_bytes in 0usize..=512,
    ) -> SlotWrite {
        SlotWrite { first_block, block_count, incompressible_bytes }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

    #[test]
    fn the_file_ends_up_as_plain_writes_would_leave_it(
        kind in prop::sample::select(&[DeviceKind::Uring, DeviceKind::ThreadPool][..]),
        batches in prop::collection::vec(prop::collection::vec(slot_write(), 1..=DEPTH), 1..6),
    ) {
        let home = TestHome::enrolled();
        let pattern = Pattern::random().unwrap();
        let mut expected = vec![0; FILE_BLOCKS * BLOCK_BYTES as usize];

        with_device(kind, &home, pattern, |device| {
            for (serial, batch) in (0..).zip(batches) {
                let mut ios = Vec::new();
                for (slot, write) in batch.into_iter().enumerate() {
                    let op = Op::Write { incompressible_bytes: write.incompressible_bytes, serial };
                    let io = io(op, slot * BLOCKS_PER_SLOT + write.first_block, write.block_count);
                    let copy = &mut expected[io.offset as usize..][..io.bytes as usize];
                    pattern.fill(copy, io.offset, serial, write.incompressible_bytes);
                    ios.push(io);
                }
                let sizes: Vec<u32> = ios.iter().map(|io| io.bytes).collect();
                assert_eq!(perform(device, &ios), sizes);
            }
        });
        prop_assert!(std::fs::read(&home.path).unwrap() == expected);
    }
}
