//! Properties of the mapping, against a plain table of the last write to each address.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use ssdrig_sim_core::{Command, Counters, Model, Simulation};

use crate::bench::*;

const UNITS: u64 = 120;
const SECTORS: u64 = UNITS * 8;

#[derive(Debug, Clone, Copy)]
enum Action {
    /// An offset, a length, and the sixteenths that it compresses to.
    Write(u64, u64, u64),
    Trim(u64, u64),
    Read(u64, u64),
    Flush,
    Idle,
    Erase,
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let range = || (0..SECTORS, 1..80u64).prop_map(|(at, n)| (at * 512, n.min(SECTORS - at) * 512));
    let size = prop_oneof![Just(16), 1..=16u64];
    let action = prop_oneof![
        800 => (range(), size).prop_map(|((offset, bytes), size)| Action::Write(offset, bytes, size)),
        20 => range().prop_map(|(offset, bytes)| Action::Trim(offset, bytes)),
        40 => range().prop_map(|(offset, bytes)| Action::Read(offset, bytes)),
        200 => Just(Action::Flush),
        20 => Just(Action::Idle),
        1 => Just(Action::Erase),
    ];
    prop::collection::vec(action, 250..500)
}

/// A drive so small that it cleans all the time, with any mix of the mechanisms that move data.
fn drives() -> impl Strategy<Value = (Model, bool)> {
    let choices =
        (select(&[4096, 8192][..]), select(&["'greedy'", "'fifo'"][..]), 1..=3u64, 1..=5u64);
    (choices, any::<[bool; 4]>()).prop_map(|((page_bytes, policy, members, stripe), switches)| {
        let link =
            "{ read_mb_per_s = 99, write_mb_per_s = 99, command_us = 1, full_duplex = false }";
        let bridge = format!(
            "{{ members = {members}, stripe_bytes = {}, command_us = 1, passes_trim = true, \
             passes_erase = true, link = {link} }}",
            stripe * 4096
        );
        let numbers = [UNITS * 4096, 4 + 9 / members, 32768 / page_bytes, page_bytes]
            .map(|it| it.to_string());
        let keys =
            ["capacity_bytes", "flash.blocks_per_die", "flash.pages_per_block", "flash.page_bytes"];
        let mut changes: Vec<_> =
            keys.into_iter().zip(numbers.iter().map(String::as_str)).collect();
        changes.extend([
            ("cleaning.reserve", "3"),
            ("cleaning.policy", policy),
            ("flash.channels", "1"),
            ("flash.dies", "2"),
        ]);
        changes.extend((members > 1).then_some(("bridge", bridge.as_str())));
        let mechanisms = [
            ("controller.compresses_to", "0"),
            ("cleaning.idle", "{ after_ms = 1, up_to_valid = 0.9 }"),
            ("slc_cache", "{ bits_per_cell = 2, program_us = 50 }"),
            ("quirks.sandforce_trim_fault", "0.5"),
        ];
        changes
            .extend(mechanisms.into_iter().zip(switches).filter_map(|(it, on)| on.then_some(it)));
        (edited("textbook", &changes), switches[0])
    })
}

/// Plays `actions`, checking every address and the space in use after each. Returns the time after
/// each, and the counters.
fn play((model, compresses): &(Model, bool), actions: &[Action]) -> (Vec<u64>, Counters) {
    let mut sim = Simulation::with_stamps(std::slice::from_ref(model)).unwrap();
    let mut reference = [None; UNITS as usize];
    let mut times = Vec::new();
    for (stamp, action) in (1..).zip(actions) {
        let command = match *action {
            Action::Write(offset, bytes, size) => {
                let stored_bytes = if *compresses { size * 256 } else { 4096 };
                let touched = offset / 4096..(offset + bytes).div_ceil(4096);
                touched.for_each(|unit| reference[unit as usize] = Some((stamp, stored_bytes)));
                Command::write(offset, bytes).compressing_to(size as f32 / 16.0).stamped(stamp)
            }
            Action::Trim(offset, bytes) => {
                let covered = offset.div_ceil(4096)..(offset + bytes) / 4096;
                covered.for_each(|unit| reference[unit as usize] = None);
                Command::trim(offset, bytes)
            }
            Action::Read(offset, bytes) => Command::read(offset, bytes),
            Action::Flush => Command::flush(),
            Action::Idle => {
                assert_eq!(sim.next_completion(sim.now_ns() + stamp % 16 * 1_000_000), None);
                Command::flush()
            }
            Action::Erase => {
                reference.fill(None);
                Command::erase()
            }
        };
        run(&mut sim, 1, [command]);
        times.push(sim.now_ns());
        let found: Vec<_> = (0..UNITS).map(|unit| sim.stamp_at(0, unit * 4096)).collect();
        assert_eq!(found, reference.map(|unit| Some(unit?.0)), "after {action:?}");
        assert_eq!(
            sim.counters(0).flash_bytes_valid,
            reference.iter().flatten().map(|it| it.1).sum()
        );
    }
    (times, sim.counters(0))
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn each_address_holds_its_last_write_space_is_conserved_and_a_replay_is_identical(
        drive in drives(),
        actions in actions(),
    ) {
        let (times, counters) = play(&drive, &actions);
        prop_assert!(times.is_sorted_by(|before, after| before < after));
        prop_assert!(counters.blocks_erased > 24, "the drive never had to clean");
        prop_assert_eq!((times, counters), play(&drive, &actions));
    }

    #[test]
    fn with_many_in_flight_on_any_model_each_command_completes_once_and_time_never_goes_back(
        name in select(Model::builtin_names().collect::<Vec<_>>()),
        commands in prop::collection::vec((0usize..4, 0..3, 0u64..9999, 1u64..600, 0u64..200_000), 1..60),
    ) {
        let model = Model::builtin(name).unwrap();
        let (bays, mut sim) = (model.bays().len(), Simulation::new(&[model]).unwrap());
        let mut done = Vec::new();
        let mut run_until = |sim: &mut Simulation, deadline_ns| {
            while let Some(completion) = sim.next_completion(deadline_ns) {
                assert_eq!(completion.result, Ok(()));
                done.push((sim.now_ns(), completion.tag));
            }
        };
        for (tag, (bay, kind, sector, sectors, pause_ns)) in (0..).zip(&commands) {
            let (offset, bytes) = (sector * 512, sectors * 512);
            let kinds = [Command::read(offset, bytes), Command::write(offset, bytes), Command::flush()];
            sim.submit(bay % bays, tag, kinds[*kind as usize]);
            let deadline_ns = sim.now_ns() + pause_ns;
            run_until(&mut sim, deadline_ns);
        }
        run_until(&mut sim, u64::MAX);
        prop_assert!(done.is_sorted_by_key(|(at_ns, _)| at_ns));
        done.sort_by_key(|(_, tag)| *tag);
        prop_assert!(done.iter().map(|(_, tag)| *tag).eq(0..commands.len() as u32));
    }
}
