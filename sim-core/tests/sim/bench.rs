//! Building models, and loading them.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_sim_core::{Command, Model, Simulation};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// A built-in model's file with some keys changed. A key is `table.key`, or bare at the top.
pub fn edited_text(name: &str, changes: &[(&str, &str)]) -> String {
    let mut model: toml::Table = Model::builtin_text(name).unwrap().parse().unwrap();
    for (path, value) in changes {
        let mut path: Vec<_> = path.split('.').collect();
        let key = path.pop().unwrap();
        let table =
            path.iter().fold(&mut model, |table, name| table[*name].as_table_mut().unwrap());
        table.insert(key.into(), value.parse().unwrap());
    }
    model.to_string()
}

pub fn edited(name: &str, changes: &[(&str, &str)]) -> Model {
    Model::parse(&edited_text(name, changes)).unwrap()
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
