//! Properties of the mapping, against a plain table of the last write to each address.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ssdrig_sim_core::{Command, Counters, Simulation};

use crate::bench::*;

const UNITS: u64 = 120;
const SECTORS: u64 = UNITS * 8;

#[derive(Debug, Clone, Copy)]
enum Action {
    Write(u64, u64),
    Trim(u64, u64),
    Read(u64, u64),
    Erase,
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let range = || (0..SECTORS, 1..80u64).prop_map(|(at, n)| (at * 512, n.min(SECTORS - at) * 512));
    let action = prop_oneof![
        400 => range().prop_map(|(offset, bytes)| Action::Write(offset, bytes)),
        20 => range().prop_map(|(offset, bytes)| Action::Trim(offset, bytes)),
        40 => range().prop_map(|(offset, bytes)| Action::Read(offset, bytes)),
        1 => Just(Action::Erase),
    ];
    prop::collection::vec(action, 200..400)
}

/// Plays `actions` on a drive so small that it cleans all the time, checking every address after
/// each. Returns the time of each completion, and the counters.
fn play(actions: &[Action], page_bytes: u64) -> (Vec<u64>, Counters) {
    let model = edited(
        "textbook",
        &[
            ("capacity_bytes", &(UNITS * 4096).to_string()),
            ("cleaning.reserve", "3"),
            ("flash.channels", "1"),
            ("flash.dies", "2"),
            ("flash.blocks_per_die", "12"),
            ("flash.pages_per_block", &(32768 / page_bytes).to_string()),
            ("flash.page_bytes", &page_bytes.to_string()),
        ],
    );
    let mut sim = Simulation::with_stamps(&[model]).unwrap();
    let mut reference = [None; UNITS as usize];
    let mut times = Vec::new();
    for (stamp, action) in (1..).zip(actions) {
        let command = match *action {
            Action::Write(offset, bytes) => {
                let touched = offset / 4096..(offset + bytes).div_ceil(4096);
                touched.for_each(|unit| reference[unit as usize] = Some(stamp));
                Command::write(offset, bytes).stamped(stamp)
            }
            Action::Trim(offset, bytes) => {
                let covered = offset.div_ceil(4096)..(offset + bytes) / 4096;
                covered.for_each(|unit| reference[unit as usize] = None);
                Command::trim(offset, bytes)
            }
            Action::Read(offset, bytes) => Command::read(offset, bytes),
            Action::Erase => {
                reference.fill(None);
                Command::erase()
            }
        };
        run(&mut sim, 1, [command]);
        times.push(sim.now_ns());
        let found: Vec<_> = (0..UNITS).map(|unit| sim.stamp_at(0, unit * 4096)).collect();
        assert_eq!(found, reference, "after {action:?}");
    }
    (times, sim.counters(0))
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn each_address_holds_its_last_write_and_a_replay_is_identical(
        actions in actions(),
        page_bytes in prop::sample::select(&[4096, 8192][..]),
    ) {
        let (times, counters) = play(&actions, page_bytes);
        prop_assert!(times.is_sorted_by(|before, after| before < after));
        prop_assert!(counters.blocks_erased > 24, "the drive never had to clean");
        prop_assert_eq!((times, counters), play(&actions, page_bytes));
    }
}
