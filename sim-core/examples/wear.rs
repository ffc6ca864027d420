//! Writes at random to a full drive, and prints its rate and write amplification as it wears in.
//!
//! `cargo run --release --example wear [MODEL]`

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_sim_core::{Command, Model, Simulation};

const BLOCK_BYTES: u64 = 4096;
const QUEUE_DEPTH: u32 = 32;
const SECOND_NS: u64 = 1_000_000_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).unwrap_or("textbook".to_owned());
    let model = Model::builtin(&name).ok_or("there is no such model")?;
    let capacity_bytes = model.bays()[0].capacity_bytes();
    let mut sim = Simulation::new(&[model])?;

    for offset in (0..capacity_bytes).step_by(1 << 20) {
        sim.submit(0, 0, Command::write(offset, (capacity_bytes - offset).min(1 << 20)));
        sim.next_completion(u64::MAX).ok_or("the write was never answered")?.result?;
    }

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let blocks = capacity_bytes / BLOCK_BYTES;
    let mut write = || Command::write(rng.next_u64() % blocks * BLOCK_BYTES, BLOCK_BYTES);
    (0..QUEUE_DEPTH).for_each(|tag| sim.submit(0, tag, write()));
    println!("seconds     MB/s  write amplification");
    for seconds in (0..11).map(|doublings| 1 << doublings) {
        let before = sim.counters(0);
        let deadline_ns = sim.now_ns() + seconds * SECOND_NS;
        while let Some(done) = sim.next_completion(deadline_ns) {
            sim.submit(0, done.tag, write());
        }
        let after = sim.counters(0);
        let host = (after.host_bytes_written - before.host_bytes_written) as f64;
        let flash = (after.flash_bytes_written - before.flash_bytes_written) as f64;
        println!("{:7} {:8.1} {:8.2}", 2 * seconds - 1, host / 1e6 / seconds as f64, flash / host);
    }
    Ok(())
}
