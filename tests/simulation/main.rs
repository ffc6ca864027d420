//! The production state machines of both sides, `Fleet` and `Session`, driven through crashes and
//! through lost, late and repeated messages. `SEEDS` says how many seeds to try.

mod agent;
mod coordinator;
mod world;

use world::{Planted, World};

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(300, |count| count.parse().unwrap())
}

#[test]
fn no_drive_has_two_holders_every_event_is_stored_once_and_every_run_ends() {
    let mut runs = 0;
    let mut retries = 0;
    let mut samples = 0;
    for seed in seeds() {
        let seen = World::play(seed, None).unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
        (runs, retries, samples) =
            (runs + seen.runs, retries + seen.retries, samples + seen.samples);
    }
    println!("{} seeds: {runs} runs, {retries} retries, {samples} samples", seeds().end);
    assert!(retries > runs / 20 && samples > runs);
}

#[test]
fn it_catches_a_fault_that_is_planted_on_either_side() {
    for (fault, complaint) in [
        (Planted::ActsBeforePersisting, "without a lease"),
        (Planted::ForgetsItsPlaceInAStream, "were stored as"),
        (Planted::LeavesAPartOutOfItsHello, "without a lease"),
        (Planted::NeverResends, "never ended"),
    ] {
        assert!(
            (0..300)
                .any(|seed| World::play(seed, Some(fault)).is_err_and(|it| it.contains(complaint))),
            "{fault:?}"
        );
    }
}
