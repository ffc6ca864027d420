//! Building models, and loading them.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_sim_core::{Command, Model, Simulation};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// A built-in model's file with some keys changed. A key is `table.key`, or bare at the top, and an
/// empty value removes it.
pub fn edited_text(name: &str, changes: &[(&str, &str)]) -> String {
    let mut model: toml::Table = Model::builtin_text(name).unwrap().parse().unwrap();
    for (path, value) in changes {
        let mut path: Vec<_> = path.split('.').collect();
        let key = path.pop().unwrap();
        let table = path.iter().fold(&mut model, |table, name| {
            table.entry(*name).or_insert(toml::Table::new().into()).as_table_mut().unwrap()
        });
        match *value {
            "" => table.remove(key),
            value => table.insert(key.into(), value.parse().unwrap()),
        };
    }
    model.to_string()
}

pub fn edited(name: &str, changes: &[(&str, &str)]) -> Model {
    Model::parse(&edited_text(name, changes)).unwrap()
}

/// A built-in SSD with a 64th of its flash and of its capacity, so that it fills quickly.
pub fn small(name: &str, changes: &[(&str, &str)]) -> (Simulation, u64) {
    let whole: toml::Table = Model::builtin_text(name).unwrap().parse().unwrap();
    let capacity = whole["capacity_bytes"].as_integer().unwrap() as u64 / 64 / MIB * MIB;
    let pages = whole["flash"]["pages_per_block"].as_integer().unwrap() / 16;
    let blocks = whole["flash"]["blocks_per_die"].as_integer().unwrap() / 4;
    let erase_us = whole["flash"]["erase_us"].as_integer().unwrap() / 16;
    let sizes = [capacity as i64, pages, blocks, erase_us].map(|number| number.to_string());
    let keys =
        ["capacity_bytes", "flash.pages_per_block", "flash.blocks_per_die", "flash.erase_us"];
    let all: Vec<_> = keys
        .into_iter()
        .zip(sizes.iter().map(String::as_str))
        .chain(changes.iter().copied())
        .collect();
    (Simulation::new(&[edited(name, &all)]).unwrap(), capacity)
}

pub fn idle(sim: &mut Simulation, seconds: u64) {
    assert_eq!(sim.next_completion(sim.now_ns() + seconds * 1_000_000_000), None);
}

/// Does `commands` at `depth`, and returns their rate in MB/s and their write amplification.
pub fn measure(
    sim: &mut Simulation,
    depth: usize,
    commands: impl IntoIterator<Item = Command>,
) -> (f64, f64) {
    let before = sim.counters(0);
    let (ns, after) = (run(sim, depth, commands), sim.counters(0));
    let written = after.host_bytes_written - before.host_bytes_written;
    let flash = after.flash_bytes_written - before.flash_bytes_written;
    (
        mb_per_s(written + after.host_bytes_read - before.host_bytes_read, ns),
        flash as f64 / written as f64,
    )
}

pub fn textbook() -> Simulation {
    Simulation::new(&[Model::builtin("textbook").unwrap()]).unwrap()
}

/// Does `commands` on bay 0 at `depth`, and returns the nanoseconds that they took.
pub fn run(sim: &mut Simulation, depth: usize, commands: impl IntoIterator<Item = Command>) -> u64 {
    let start_ns = sim.now_ns();
    let mut commands = commands.into_iter();
    commands.by_ref().take(depth).for_each(|command| sim.submit(0, 0, command));
    while let Some(done) = sim.next_completion(u64::MAX) {
        assert_eq!(done.result, Ok(()));
        commands.next().into_iter().for_each(|command| sim.submit(0, 0, command));
    }
    sim.now_ns() - start_ns
}

pub type Make = fn(u64, u64) -> Command;

pub fn sequential(make: Make, bytes: u64) -> impl Iterator<Item = Command> {
    (0..bytes / (128 * KIB)).map(move |block| make(block * 128 * KIB, 128 * KIB))
}

/// 4 KiB commands, uniform over `span_bytes`, that add up to `bytes`.
pub fn random(make: Make, span_bytes: u64, bytes: u64) -> impl Iterator<Item = Command> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(bytes);
    (0..bytes / 4096).map(move |_| make(rng.next_u64() % (span_bytes / 4096) * 4096, 4096))
}

pub fn mb_per_s(bytes: u64, ns: u64) -> f64 {
    bytes as f64 * 1e3 / ns as f64
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not near {expected}");
}
