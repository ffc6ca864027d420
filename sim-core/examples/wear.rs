//! Fills a drive and then writes to it at random, printing its rate and its write amplification as
//! it approaches a steady state.
//!
//! Run it with `cargo run --release --example wear [MODEL]`. The default model is `textbook`.

use std::error::Error;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_sim_core::{Command, Model, Simulation};

const BAY: usize = 0;
const FILL_BLOCK_BYTES: u64 = 1 << 20;
const RANDOM_BLOCK_BYTES: u64 = 4096;
const QUEUE_DEPTH: u32 = 32;
const NS_PER_SECOND: u64 = 1_000_000_000;

/// The number of lines in the table. Each line covers twice as much time as the one before it.
const INTERVALS: u32 = 11;

fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).unwrap_or("textbook".to_owned());
    let model = Model::builtin(&name).ok_or(format!("there is no built-in model called {name}"))?;
    let capacity_bytes = model.bays()[BAY].capacity_bytes();
    let mut sim = Simulation::new(&[model])?;

    fill(&mut sim, capacity_bytes)?;

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let blocks = capacity_bytes / RANDOM_BLOCK_BYTES;
    let mut random_write =
        || Command::write(rng.next_u64() % blocks * RANDOM_BLOCK_BYTES, RANDOM_BLOCK_BYTES);
    for tag in 0..QUEUE_DEPTH {
        sim.submit(BAY, tag, random_write());
    }

    println!("seconds     MB/s  write amplification");
    let mut total_seconds = 0;
    for interval in 0..INTERVALS {
        let seconds = 1 << interval;
        total_seconds += seconds;

        let before = sim.counters(BAY);
        let deadline_ns = sim.now_ns() + seconds * NS_PER_SECOND;
        // Each completion is replaced with a new write, which keeps the queue full.
        while let Some(completion) = sim.next_completion(deadline_ns) {
            sim.submit(BAY, completion.tag, random_write());
        }
        let after = sim.counters(BAY);

        let host_bytes = (after.host_bytes_written - before.host_bytes_written) as f64;
        let flash_bytes = (after.flash_bytes_written - before.flash_bytes_written) as f64;
        let mb_per_s = host_bytes / 1e6 / seconds as f64;
        println!("{total_seconds:7} {mb_per_s:8.1} {:8.2}", flash_bytes / host_bytes);
    }
    Ok(())
}

/// Writes the whole drive once, sequentially and at a queue depth of 1.
fn fill(sim: &mut Simulation, capacity_bytes: u64) -> Result<(), Box<dyn Error>> {
    for offset in (0..capacity_bytes).step_by(FILL_BLOCK_BYTES as usize) {
        let bytes = FILL_BLOCK_BYTES.min(capacity_bytes - offset);
        sim.submit(BAY, 0, Command::write(offset, bytes));
        let completion = sim.next_completion(u64::MAX).ok_or("the write never completed")?;
        completion.result?;
    }
    Ok(())
}
