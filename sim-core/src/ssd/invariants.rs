//! A full check of the invariants that [`Ftl`] lists, and a property test that runs it after every
//! command. The check scans every table, so it is too slow for anything but a tiny drive.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::Ssd;
use super::ftl::Ftl;
use super::geometry::BASE_UNIT_BYTES;
use crate::command::{Command, StampMode};
use crate::link::ArrivalTimes;
use crate::model::Model;
use crate::spec::MediumSpec;
use crate::timing::Overhead;

/// The stages of a superblock's life. The FTL does not store a superblock's state. Each state is
/// implied by a different field of the FTL, so a bug could put a superblock in two states or in
/// none.
#[derive(Debug, Clone, Copy)]
enum SuperblockState {
    Free,
    OpenForHost,
    OpenForGc,
    Closed,
    Victim,
}

impl Ftl {
    /// Panics unless all of the FTL's invariants hold.
    fn assert_consistent(&self) {
        self.superblocks.assert_consistent();
        self.assert_each_superblock_has_one_state();
        self.assert_valid_counts_match_l2p_map();
        self.assert_reverse_maps_list_mapped_units();
        self.assert_free_superblocks_are_empty();
        assert!(
            !self.free_superblocks.is_empty() || self.gc.is_collecting(),
            "no superblock is free for the next collection to copy into"
        );
    }

    fn assert_each_superblock_has_one_state(&self) {
        let mut states = vec![Vec::new(); self.geometry.superblocks as usize];
        for superblock in &self.free_superblocks {
            states[*superblock as usize].push(SuperblockState::Free);
        }
        if let Some(superblock) = self.host_frontier.superblock {
            states[superblock as usize].push(SuperblockState::OpenForHost);
        }
        if let Some(superblock) = self.gc_frontier.superblock {
            states[superblock as usize].push(SuperblockState::OpenForGc);
        }
        if let Some(collection) = &self.gc.collection {
            states[collection.victim as usize].push(SuperblockState::Victim);
        }

        for (superblock, mut states) in (0..).zip(states) {
            if self.superblocks.is_closed(superblock) {
                states.push(SuperblockState::Closed);
            }
            assert_eq!(states.len(), 1, "superblock {superblock} has the states {states:?}");
        }
    }

    fn assert_valid_counts_match_l2p_map(&self) {
        let mut mapped_granules = vec![0; self.geometry.superblocks as usize];
        for unit in 0..self.geometry.units as u32 {
            let entry = self.l2p.get(unit);
            if let Some(page) = entry.page(self.l2p.format) {
                mapped_granules[(page >> self.page_bits) as usize] +=
                    entry.granules(self.l2p.format);
            }
        }
        for (superblock, mapped) in (0..).zip(mapped_granules) {
            let counted = self.superblocks.valid_granules(superblock);
            assert_eq!(counted, mapped, "the valid granules of superblock {superblock}");
        }
    }

    fn assert_reverse_maps_list_mapped_units(&self) {
        let mut listed_extents = vec![Vec::new(); self.reverse_maps.len()];
        for (superblock, reverse_map) in self.reverse_maps.iter().enumerate() {
            let mut reverse_map = reverse_map.clone();
            while let Some(extent) = reverse_map.pop() {
                listed_extents[superblock].push(extent.units);
            }
        }
        if let Some(collection) = &self.gc.collection {
            let units = collection.current_extent.units.clone();
            listed_extents[collection.victim as usize].push(units);
        }

        for unit in 0..self.geometry.units as u32 {
            let Some(page) = self.l2p.get(unit).page(self.l2p.format) else { continue };
            let superblock = (page >> self.page_bits) as usize;
            let is_listed = listed_extents[superblock].iter().any(|units| units.contains(&unit));
            assert!(is_listed, "the reverse map of superblock {superblock} lacks unit {unit}");
        }
    }

    fn assert_free_superblocks_are_empty(&self) {
        for &superblock in &self.free_superblocks {
            let valid_granules = self.superblocks.valid_granules(superblock);
            assert_eq!(valid_granules, 0, "free superblock {superblock} holds valid data");
            let reverse_map = &self.reverse_maps[superblock as usize];
            assert!(reverse_map.is_empty(), "free superblock {superblock} still lists units");
        }
    }
}

/// The capacity of the test's drive, which has 20 superblocks of 32 units each.
const UNITS: u64 = 400;
const CAPACITY_BYTES: u64 = UNITS * BASE_UNIT_BYTES;

const IDLE_GC: &str = "cleaning.idle = { after_ms = 1, up_to_valid = 0.9 }";

/// Generates a tiny SSD, with any mix of the mechanisms that move data.
fn tiny_model() -> impl Strategy<Value = Model> {
    let page_bytes = select(&[4096, 16_384][..]);
    let policy = select(&["greedy", "fifo"][..]);
    let optional_keys = vec![
        "controller.compresses_to = 0",
        IDLE_GC,
        "quirks.sandforce_trim_fault = 0.5",
        "controller.map_bytes_per_write = 500",
    ];
    let optional_keys = prop::sample::subsequence(optional_keys, 0..=4);
    let cache_sizes = select(
        &[None, Some(""), Some(", size_bytes = 200_000"), Some(", static_bytes = 100_000")][..],
    );

    (page_bytes, policy, optional_keys, cache_sizes).prop_map(
        |(page_bytes, policy, mut optional_keys, cache_sizes)| {
            let cache = cache_sizes.map(|sizes| {
                format!("slc_cache = {{ bits_per_cell = 2, program_us = 50{sizes} }}")
            });
            optional_keys.extend(cache.as_deref());
            if cache_sizes.is_some_and(|sizes| sizes.contains("static"))
                && !optional_keys.contains(&IDLE_GC)
            {
                optional_keys.push(IDLE_GC);
            }
            let pages_per_block = 32 * BASE_UNIT_BYTES / page_bytes;
            let optional_keys = optional_keys.join("\n");
            let text = format!(
                "name = 'tiny'
            capacity_bytes = {CAPACITY_BYTES}
            sector_bytes = 512
            link = {{ read_mb_per_s = 99, write_mb_per_s = 99, command_us = 1, full_duplex = true }}
            controller.command_us = 1
            controller.write_buffer_bytes = 65_536
            controller.trim = true
            controller.erase = true
            cleaning.policy = '{policy}'
            cleaning.blocks_at_once = 1
            cleaning.reserve = 3
            flash.channels = 1
            flash.channel_mb_per_s = 400
            flash.dies = 2
            flash.blocks_per_die = 10
            flash.pages_per_block = {pages_per_block}
            flash.page_bytes = {page_bytes}
            flash.read_us = 25
            flash.program_us = 200
            flash.erase_us = 1500
            flash.rated_cycles = 3000
            {optional_keys}"
            );
            Model::parse(&text).unwrap()
        },
    )
}

/// Generates one command. Most are 4 KiB random writes, which take GC's fast path.
fn any_command() -> impl Strategy<Value = Command> {
    let byte_range = || {
        (0..CAPACITY_BYTES / 512, 1..200u64).prop_map(|(sector, sectors)| {
            let offset = sector * 512;
            (offset, (sectors * 512).min(CAPACITY_BYTES - offset))
        })
    };
    prop_oneof![
        1600 => (0..UNITS).prop_map(|unit| Command::write(unit * BASE_UNIT_BYTES, BASE_UNIT_BYTES)),
        150 => (byte_range(), 0.0..=1.0f32).prop_map(|((offset, bytes), share)| {
            Command::write(offset, bytes).compressing_to(share)
        }),
        20 => byte_range().prop_map(|(offset, bytes)| Command::trim(offset, bytes)),
        200 => Just(Command::flush()),
        1 => Just(Command::erase()),
    ]
}

/// Generates the idle time before a command, which is now and then long enough for idle GC.
fn any_pause_ns() -> impl Strategy<Value = u64> {
    prop_oneof![50 => Just(0), 1 => 0..20_000_000u64]
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_ftl_is_consistent_after_every_command(
        model in tiny_model(),
        stamp_mode in select(&[StampMode::Keep, StampMode::Discard][..]),
        commands in prop::collection::vec((any_pause_ns(), any_command()), 500..1000),
    ) {
        let MediumSpec::Ssd(spec) = model.bays()[0].drive.medium() else {
            unreachable!("the model is an SSD");
        };
        let mut ssd = Ssd::new(spec, CAPACITY_BYTES, stamp_mode).unwrap();

        // The drive starts full, so that GC soon runs and the SandForce TRIM fault can start.
        let fill = Command::write(0, CAPACITY_BYTES);
        let mut now_ns = ssd.execute(ArrivalTimes::all_at(0), &fill, Overhead::Charged);

        for (pause_ns, command) in commands {
            now_ns += pause_ns;
            ssd.run_idle_gc(now_ns);
            ssd.ftl.assert_consistent();

            now_ns = ssd.execute(ArrivalTimes::all_at(now_ns), &command, Overhead::Charged);
            ssd.ftl.assert_consistent();
        }
        prop_assert!(ssd.ftl.flash.blocks_erased > 0, "the drive never had to collect garbage");
    }
}
