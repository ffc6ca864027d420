//! Generators of commands, and functions that run them on bay 0 and measure the result.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_sim_core::{Command, Simulation};

use crate::fixtures::KIB;

/// A function that builds a command from an offset and a length, such as `Command::write`.
pub type MakeCommand = fn(u64, u64) -> Command;

/// What a drive did during one call of [`measure`].
#[derive(Debug, Clone, Copy)]
pub struct Measurement {
    /// The rate of reads and writes together.
    pub mb_per_s: f64,
    pub write_amplification: f64,
}

/// Returns sequential 128 KiB commands that cover the first `bytes` of a drive.
pub fn sequential(make: MakeCommand, bytes: u64) -> impl Iterator<Item = Command> {
    let block_bytes = 128 * KIB;
    (0..bytes / block_bytes).map(move |block| make(block * block_bytes, block_bytes))
}

/// Returns 4 KiB commands at uniformly random offsets below `span_bytes`, which add up to `bytes`.
/// `bytes` is also the seed, so the same arguments give the same commands.
pub fn random(make: MakeCommand, span_bytes: u64, bytes: u64) -> impl Iterator<Item = Command> {
    let block_bytes = 4 * KIB;
    let span_blocks = span_bytes / block_bytes;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(bytes);
    (0..bytes / block_bytes).map(move |_| {
        let block = rng.next_u64() % span_blocks;
        make(block * block_bytes, block_bytes)
    })
}

/// Runs `commands` on bay 0, and returns the nanoseconds that they took. Panics if any fails.
pub fn run(
    sim: &mut Simulation,
    queue_depth: usize,
    commands: impl IntoIterator<Item = Command>,
) -> u64 {
    let start_ns = sim.now_ns();
    let mut commands = commands.into_iter();
    for command in commands.by_ref().take(queue_depth) {
        sim.submit(0, 0, command);
    }
    while let Some(completion) = sim.next_completion(u64::MAX) {
        assert_eq!(completion.result, Ok(()));
        if let Some(command) = commands.next() {
            sim.submit(0, 0, command);
        }
    }
    sim.now_ns() - start_ns
}

/// Runs `commands` on bay 0, and returns their rate and their write amplification.
pub fn measure(
    sim: &mut Simulation,
    queue_depth: usize,
    commands: impl IntoIterator<Item = Command>,
) -> Measurement {
    let before = sim.counters(0);
    let elapsed_ns = run(sim, queue_depth, commands);
    let after = sim.counters(0);

    let read_bytes = after.host_bytes_read - before.host_bytes_read;
    let written_bytes = after.host_bytes_written - before.host_bytes_written;
    let flash_bytes = after.flash_bytes_written - before.flash_bytes_written;
    Measurement {
        mb_per_s: mb_per_s(read_bytes + written_bytes, elapsed_ns),
        write_amplification: flash_bytes as f64 / written_bytes as f64,
    }
}

/// Lets `seconds` of virtual time pass. No command may be in flight.
pub fn idle(sim: &mut Simulation, seconds: u64) {
    assert_eq!(sim.next_completion(sim.now_ns() + seconds * 1_000_000_000), None);
}

pub fn mb_per_s(bytes: u64, ns: u64) -> f64 {
    bytes as f64 * 1e3 / ns as f64
}

/// Asserts that `found` differs from `expected` by at most the fraction `tolerance`.
#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not near {expected}");
}
