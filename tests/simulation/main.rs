//! The production code of both sides, driven through crashes and through lost, late and repeated messages:
//! the agent's `Session`, and the coordinator's owner, campaigns, intake and store. `SEEDS` says how many
//! seeds to try.

mod agent;
mod coordinator;
mod nights;
mod world;

use world::{Planted, Seen, World};

const USUAL_SEEDS: u64 = 300;

#[test]
fn no_drive_has_two_holders_every_event_is_stored_once_and_every_run_and_night_ends() {
    let seeds = std::env::var("SEEDS").map_or(USUAL_SEEDS, |count| count.parse().unwrap());
    let mut all = Seen::default();
    for seed in 0..seeds {
        let seen = World::play(seed, None).unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
        all.runs += seen.runs;
        all.retries += seen.retries;
        all.samples += seen.samples;
        all.stored_by_intake += seen.stored_by_intake;
        all.nights += seen.nights;
    }
    println!("{seeds} seeds: {all:?}");
    assert!(all.retries > all.runs / 20);
    assert!(all.samples > all.runs);
    assert!(all.stored_by_intake > all.samples / 20);
    assert!(all.nights as u64 > seeds);
}

#[test]
fn it_catches_a_fault_that_is_planted_on_either_side() {
    for (fault, complaint) in [
        (Planted::ActsBeforePersisting, "without a lease"),
        (Planted::ForgetsItsPlaceInAStream, "were stored as"),
        (Planted::LeavesAPartOutOfItsHello, "without a lease"),
        (Planted::NeverResends, "never ended"),
    ] {
        let is_caught =
            |seed| World::play(seed, Some(fault)).is_err_and(|it| it.contains(complaint));
        assert!((0..USUAL_SEEDS).any(is_caught), "{fault:?}");
    }
}
