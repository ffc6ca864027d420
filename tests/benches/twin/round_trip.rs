//! Characterizes random simulated drives, fits a twin to each run, and compares each twin with its
//! drive on other plans.

use std::collections::BTreeMap;
use std::ops::Range;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_tests::{Home, home, list, number};

use crate::{error_cells, timed_fit};

const DRIVES: u64 = 20;

/// Each plan's name and its arguments. Sizes take the place of times, which suit far larger drives.
const PLANS: [(&str, &str); 4] = [
    ("torture", "--set torture.bytes=1.5x"),
    ("write-cliff", ""),
    ("spare-area", "--set random-write.bytes=0.25x --set desktop.duration=2s"),
    ("storage-bench-2010", "--set defaults.span=100%"),
];

/// The steps that only prepare a drive.
const PREPARING_STEPS: [&str; 4] = ["purge", "fill", "trim", "wear"];

struct Dice(Xoshiro256PlusPlus);

impl Dice {
    fn between(&mut self, range: Range<f64>) -> f64 {
        range.start + (range.end - range.start) * f64::from(self.0.next_u32()) / f64::from(u32::MAX)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.next_u32() as usize % choices.len()]
    }
}

/// Returns the model of a random SATA or NVMe drive. Some have what no twin has: FIFO collection,
/// small superblocks, two channels, or a host that takes no time.
fn random_model(seed: u64) -> String {
    let mut dice = Dice(Xoshiro256PlusPlus::seed_from_u64(seed));
    let capacity_bytes: u64 = dice.pick(&[4, 8, 16]) << 30;
    let is_sata = dice.pick(&[true, false]);
    let link_rate = dice.between(if is_sata { 280.0..560.0 } else { 1500.0..7000.0 });
    let link_us = dice.between(if is_sata { 1.0..4.0 } else { 0.1..0.5 });
    let command_us = dice.between(if is_sata { 3.0..15.0 } else { 1.0..5.0 });

    let has_cache = dice.pick(&[true, false]);
    let channels: u64 = dice.pick(&[2, 4, 8]);
    let dies = channels * dice.pick(&[2, 4, 8]);
    let page_bytes = dice.pick(&[4096, 8192, 16_384, 16_384]);
    let blocks_at_once = if has_cache { dies } else { dice.pick(&[1, channels, dies]) };
    let pages_per_block =
        (capacity_bytes / 1500 / (blocks_at_once * page_bytes)).next_multiple_of(12);
    let parity_share = dice.pick(&[0.0, 0.0, 0.03]);
    let flash_bytes = capacity_bytes as f64 * dice.between(1.07..1.37) / (1.0 - parity_share);
    let blocks_per_die = (flash_bytes as u64).div_ceil(dies * pages_per_block * page_bytes)
        + 8 * blocks_at_once / dies;
    let program_us = dice.between(200.0..1200.0);

    let mut text = format!(
        "name = 'random'
        capacity_bytes = {capacity_bytes}
        sector_bytes = 512
        link.read_mb_per_s = {link_rate}
        link.write_mb_per_s = {link_rate}
        link.command_us = {link_us}
        link.full_duplex = {}
        controller.command_us = {command_us}
        controller.write_buffer_bytes = {}
        controller.power_loss_protection = {}
        controller.trim = true
        controller.erase = true
        cleaning = {{ policy = '{}', blocks_at_once = {blocks_at_once}, reserve = 8 }}
        flash.channels = {channels}
        flash.channel_mb_per_s = {}
        flash.dies = {dies}
        flash.blocks_per_die = {blocks_per_die}
        flash.pages_per_block = {pages_per_block}
        flash.page_bytes = {page_bytes}
        flash.parity_share = {parity_share}
        flash.read_us = {}
        flash.program_us = {program_us}
        flash.erase_us = {}
        flash.rated_cycles = 3000\n",
        !is_sata,
        dice.pick(&[4, 8, 16]) << 20,
        dice.pick(&[true, false]),
        if has_cache { "greedy" } else { dice.pick(&["greedy", "greedy", "fifo"]) },
        dice.between(200.0..1200.0),
        dice.between(25.0..100.0),
        program_us * pages_per_block as f64 * dice.between(0.005..0.04),
    );
    text += dice.pick(&["", "", "flash.suspend_us = 20\n"]);
    if has_cache {
        text += &format!("slc_cache.bits_per_cell = {}\n", dice.pick(&[3, 3, 4]));
        text += &format!("slc_cache.program_us = {}\n", program_us / dice.between(2.0..6.0));
        if dice.pick(&[true, false]) {
            text += &format!(
                "slc_cache.size_bytes = {:.0}\n",
                capacity_bytes as f64 * dice.between(0.04..0.2)
            );
        }
    }
    if dice.pick(&[true, false]) {
        text += &format!("host.command_us = {}\n", dice.between(1.0..5.0));
    }
    text
}

/// Returns the rate of each measured step of a plan, by its name and its point. Of a step that runs
/// in rounds, the last is kept.
fn rates(home: &Home, model: &str, plan: &str, arguments: &str) -> BTreeMap<(String, String), f64> {
    let run = home.json(&format!("run {plan} --sim {model} --seed 1 {arguments}"));
    let mut rates = BTreeMap::new();
    for row in list(&run["results"]) {
        let step = row["step"].as_str().unwrap();
        let bytes: f64 =
            ["read", "write"].iter().filter_map(|direction| row[direction]["bytes"].as_f64()).sum();
        if bytes > 0.0 && !PREPARING_STEPS.contains(&step) {
            rates.insert(
                (step.to_owned(), row["point"].to_string()),
                bytes / number(&row["seconds"]),
            );
        }
    }
    rates
}

pub fn measure() {
    let mut errors_by_step = BTreeMap::<(&str, String), Vec<f64>>::new();
    let mut fit_seconds = Vec::new();
    for seed in 0..DRIVES {
        let home = home!();
        home.write("drive.toml", random_model(seed));
        home.run("run characterize --sim drive.toml --seed 1", 0);
        fit_seconds.push(timed_fit(&home, "1 --out twin.toml"));

        for (plan, arguments) in PLANS {
            let twin = rates(&home, "twin.toml", plan, arguments);
            for (key, rate) in rates(&home, "drive.toml", plan, arguments) {
                let error = (twin[&key] / rate - 1.0) * 100.0;
                errors_by_step.entry((plan, key.0)).or_default().push(error);
            }
        }
    }

    println!("\n| plan | step | figures | median | 90th percentile | worst |");
    println!("|---|---|---:|---:|---:|---:|");
    for ((plan, step), errors) in &errors_by_step {
        println!("| `{plan}` | `{step}` | {} | {} |", errors.len(), error_cells(errors));
    }
    let all = Vec::from_iter(errors_by_step.into_values().flatten());
    println!("| all | | {} | {} |", all.len(), error_cells(&all));

    fit_seconds.sort_by(f64::total_cmp);
    println!(
        "A fit took {:.0} s at the median, and {:.0} s at most.",
        fit_seconds[fit_seconds.len() / 2],
        fit_seconds[fit_seconds.len() - 1]
    );
}
