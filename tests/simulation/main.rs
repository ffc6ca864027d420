//! A seeded simulation of a lab. It runs the production code of both sides through crashes, and
//! through lost, late and repeated messages. That code is the agent's `Session`, and the
//! coordinator's owner, campaigns, sample writer and store.
//!
//! There are no threads or sockets, and the time is simulated. Start reading at `World::run`. The
//! environment variable `SEEDS` says how many seeds to try.

mod agent;
mod coordinator;
mod nights;
mod world;

use world::{Coverage, PlantedBug, World};

const DEFAULT_SEED_COUNT: u64 = 300;

#[test]
fn no_drive_has_two_holders_every_event_is_stored_once_and_every_run_and_night_ends() {
    let seed_count = match std::env::var("SEEDS") {
        Ok(count) => count.parse().unwrap(),
        Err(_) => DEFAULT_SEED_COUNT,
    };

    let mut total = Coverage::default();
    for seed in 0..seed_count {
        let coverage =
            World::run(seed, None).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        total.runs += coverage.runs;
        total.retries += coverage.retries;
        total.samples += coverage.samples;
        total.sample_writer_messages += coverage.sample_writer_messages;
        total.nights += coverage.nights;
    }
    println!("{seed_count} seeds: {total:?}");

    // A simulation in which little happened would pass all of its checks, and prove nothing.
    assert!(total.retries > total.runs / 20);
    assert!(total.samples > total.runs);
    assert!(total.sample_writer_messages > total.samples / 20);
    assert!(total.nights as u64 > seed_count);
}

#[test]
fn it_catches_a_fault_that_is_planted_on_either_side() {
    for (bug, expected_error) in [
        (PlantedBug::DispatchesBeforePersisting, "without a lease"),
        (PlantedBug::ForgetsStoredEventCounts, "were stored as"),
        (PlantedBug::OmitsAPartFromHello, "without a lease"),
        (PlantedBug::NeverResends, "never ended"),
    ] {
        let is_caught =
            |seed| World::run(seed, Some(bug)).is_err_and(|error| error.contains(expected_error));
        assert!((0..DEFAULT_SEED_COUNT).any(is_caught), "{bug:?}");
    }
}
