//! Property tests. They compare a drive's contents with a plain table of the last write to each
//! address, and check that every command completes.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use ssdrig_sim_core::{Command, Counters, Model, Simulation};

use crate::fixtures::edited_model;
use crate::workloads::run;

/// The capacity of a [`TinyDrive`], in 4 KiB units.
const UNITS: u64 = 120;
const SECTORS: u64 = UNITS * 8;

/// One step of a generated workload.
#[derive(Debug, Clone, Copy)]
enum Action {
    Write { offset: u64, bytes: u64, compressed_sixteenths: u64 },
    Trim { offset: u64, bytes: u64 },
    Read { offset: u64, bytes: u64 },
    Flush,
    IdleAndFlush,
    Erase,
}

/// A drive so small that it collects garbage all the time.
#[derive(Debug)]
struct TinyDrive {
    model: Model,
    compresses: bool,
}

/// What a 4 KiB unit should hold, according to the last write to it.
#[derive(Debug, Clone, Copy)]
struct ExpectedUnit {
    stamp: u64,
    flash_bytes: u64,
}

/// The observable results of playing a workload.
#[derive(Debug, PartialEq)]
struct Outcome {
    /// The virtual time after each action.
    times_ns: Vec<u64>,
    counters: Counters,
}

/// Generates a workload, which consists mostly of writes and flushes.
fn actions() -> impl Strategy<Value = Vec<Action>> {
    let byte_range = || {
        (0..SECTORS, 1..80u64)
            .prop_map(|(sector, sectors)| (sector * 512, sectors.min(SECTORS - sector) * 512))
    };
    let sixteenths = prop_oneof![Just(16), 1..=16u64];
    let action = prop_oneof![
        800 => (byte_range(), sixteenths).prop_map(|((offset, bytes), compressed_sixteenths)| {
            Action::Write { offset, bytes, compressed_sixteenths }
        }),
        20 => byte_range().prop_map(|(offset, bytes)| Action::Trim { offset, bytes }),
        40 => byte_range().prop_map(|(offset, bytes)| Action::Read { offset, bytes }),
        200 => Just(Action::Flush),
        20 => Just(Action::IdleAndFlush),
        1 => Just(Action::Erase),
    ];
    prop::collection::vec(action, 250..500)
}

/// Returns the value of a `bridge` key that stripes over `members`, and passes every command on.
fn bridge_table(members: u64, stripe_bytes: u64) -> String {
    let link = "{ read_mb_per_s = 99, write_mb_per_s = 99, command_us = 1, full_duplex = false }";
    format!(
        "{{ members = {members}, stripe_bytes = {stripe_bytes}, command_us = 1, \
         passes_trim = true, passes_erase = true, link = {link} }}"
    )
}

/// Generates a tiny drive with any mix of the mechanisms that move data.
fn tiny_drives() -> impl Strategy<Value = TinyDrive> {
    let page_bytes = select(&[4096u64, 8192][..]);
    let policy = select(&["'greedy'", "'fifo'"][..]);
    let layout = (page_bytes, policy, 1..=3u64, 1..=5u64);

    (layout, any::<[bool; 4]>()).prop_map(|(layout, mechanisms)| {
        let (page_bytes, policy, members, stripe_units) = layout;
        let [compresses, has_idle_gc, has_slc_cache, has_trim_fault] = mechanisms;

        let capacity_bytes = (UNITS * 4096).to_string();
        let blocks_per_die = (4 + 9 / members).to_string();
        let pages_per_block = (32_768 / page_bytes).to_string();
        let page_bytes = page_bytes.to_string();
        let bridge = bridge_table(members, stripe_units * 4096);
        let mut edits = vec![
            ("capacity_bytes", capacity_bytes.as_str()),
            ("flash.blocks_per_die", &blocks_per_die),
            ("flash.pages_per_block", &pages_per_block),
            ("flash.page_bytes", &page_bytes),
            ("cleaning.reserve", "3"),
            ("cleaning.policy", policy),
            ("flash.channels", "1"),
            ("flash.dies", "2"),
        ];
        if members > 1 {
            edits.push(("bridge", &bridge));
        }
        if compresses {
            edits.push(("controller.compresses_to", "0"));
        }
        if has_idle_gc {
            edits.push(("cleaning.idle", "{ after_ms = 1, up_to_valid = 0.9 }"));
        }
        if has_slc_cache {
            edits.push(("slc_cache", "{ bits_per_cell = 2, program_us = 50 }"));
        }
        if has_trim_fault {
            edits.push(("quirks.sandforce_trim_fault", "0.5"));
        }
        TinyDrive { model: edited_model("textbook", &edits), compresses }
    })
}

/// Plays `actions` on a new `drive`. After each, it checks every unit and the flash in use.
fn play(drive: &TinyDrive, actions: &[Action]) -> Outcome {
    let mut sim = Simulation::with_stamps(std::slice::from_ref(&drive.model)).unwrap();
    let mut expected = [None; UNITS as usize];
    let mut times_ns = Vec::new();
    for (stamp, action) in (1..).zip(actions) {
        let command = match *action {
            Action::Write { offset, bytes, compressed_sixteenths } => {
                let flash_bytes = if drive.compresses { compressed_sixteenths * 256 } else { 4096 };
                // A write replaces every unit that it touches, even in part.
                for unit in offset / 4096..(offset + bytes).div_ceil(4096) {
                    expected[unit as usize] = Some(ExpectedUnit { stamp, flash_bytes });
                }
                let share = compressed_sixteenths as f32 / 16.0;
                Command::write(offset, bytes).compressing_to(share).stamped(stamp)
            }
            Action::Trim { offset, bytes } => {
                // A TRIM drops only the units that it covers completely.
                for unit in offset.div_ceil(4096)..(offset + bytes) / 4096 {
                    expected[unit as usize] = None;
                }
                Command::trim(offset, bytes)
            }
            Action::Read { offset, bytes } => Command::read(offset, bytes),
            Action::Flush => Command::flush(),
            Action::IdleAndFlush => {
                let idle_ms = stamp % 16;
                assert_eq!(sim.next_completion(sim.now_ns() + idle_ms * 1_000_000), None);
                Command::flush()
            }
            Action::Erase => {
                expected.fill(None);
                Command::erase()
            }
        };
        run(&mut sim, 1, [command]);
        times_ns.push(sim.now_ns());

        let stamps: Vec<_> = (0..UNITS).map(|unit| sim.stamp_at(0, unit * 4096)).collect();
        assert_eq!(stamps, expected.map(|unit| Some(unit?.stamp)), "after {action:?}");
        let valid_bytes: u64 = expected.iter().flatten().map(|unit| unit.flash_bytes).sum();
        assert_eq!(sim.counters(0).flash_bytes_valid, valid_bytes);
    }
    Outcome { times_ns, counters: sim.counters(0) }
}

/// A command to submit without waiting for it, and the pause before the next.
#[derive(Debug, Clone, Copy)]
struct Submission {
    /// The test wraps this index round the number of bays that its model has.
    bay: usize,
    command: Command,
    pause_ns: u64,
}

/// Generates a read, a write or a flush near the start of a drive.
fn submission() -> impl Strategy<Value = Submission> {
    let parts = (0usize..4, 0..3, 0u64..9999, 1u64..600, 0u64..200_000);
    parts.prop_map(|(bay, kind, sector, sectors, pause_ns)| {
        let command = match kind {
            0 => Command::read(sector * 512, sectors * 512),
            1 => Command::write(sector * 512, sectors * 512),
            _ => Command::flush(),
        };
        Submission { bay, command, pause_ns }
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn each_address_holds_its_last_write_space_is_conserved_and_a_replay_is_identical(
        drive in tiny_drives(),
        actions in actions(),
    ) {
        let outcome = play(&drive, &actions);
        prop_assert!(outcome.times_ns.is_sorted_by(|before, after| before < after));
        prop_assert!(outcome.counters.blocks_erased > 24, "the drive never had to collect garbage");
        prop_assert_eq!(outcome, play(&drive, &actions));
    }

    #[test]
    fn with_many_in_flight_on_any_model_each_command_completes_once_and_time_never_goes_back(
        name in select(Model::builtin_names().collect::<Vec<_>>()),
        submissions in prop::collection::vec(submission(), 1..60),
    ) {
        let model = Model::builtin(name).unwrap();
        let bays = model.bays().len();
        let mut sim = Simulation::new(&[model]).unwrap();

        let mut completed_tags = Vec::new();
        let mut completion_times_ns = Vec::new();
        let mut run_until = |sim: &mut Simulation, deadline_ns| {
            while let Some(completion) = sim.next_completion(deadline_ns) {
                assert_eq!(completion.result, Ok(()));
                completed_tags.push(completion.tag);
                completion_times_ns.push(sim.now_ns());
            }
        };
        for (tag, submission) in (0..).zip(&submissions) {
            sim.submit(submission.bay % bays, tag, submission.command);
            let deadline_ns = sim.now_ns() + submission.pause_ns;
            run_until(&mut sim, deadline_ns);
        }
        run_until(&mut sim, u64::MAX);

        prop_assert!(completion_times_ns.is_sorted());
        completed_tags.sort_unstable();
        prop_assert!(completed_tags.into_iter().eq(0..submissions.len() as u32));
    }
}
