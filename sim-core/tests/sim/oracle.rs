//! Tests of write amplification against theory. Under uniform random writes, the expected values
//! come from Desnoyers' closed form.

use ssdrig_sim_core::{Command, Model, Simulation};

use crate::fixtures::{MIB, edited_model, textbook};
use crate::workloads::{assert_near, random, run, sequential};

/// Fills a drive, and returns its write amplification over the third drive write of random data.
fn steady_amplification(model: Model) -> f64 {
    let capacity = model.bays()[0].capacity_bytes();
    let mut sim = Simulation::new(&[model]).unwrap();
    run(&mut sim, 32, sequential(Command::write, capacity));
    run(&mut sim, 32, random(Command::write, capacity, 2 * capacity));

    let before = sim.counters(0);
    run(&mut sim, 32, random(Command::write, capacity, capacity));
    (sim.counters(0).flash_bytes_written - before.flash_bytes_written) as f64 / capacity as f64
}

#[test]
fn the_textbook_drive_amplifies_writes_as_the_theory_says() {
    let found = steady_amplification(Model::builtin("textbook").unwrap());
    println!("textbook: {found:.3}");
    assert_near(found, 7.124, 0.02);
}

#[test]
fn other_spare_factors_block_sizes_and_policies_amplify_writes_as_the_theory_says() {
    let policies_and_pages_per_block = [("'fifo'", 64), ("'greedy'", 64), ("'greedy'", 256)];
    // Each row has a spare factor, and the expected amplification for each of the drives above.
    let theory = [
        (0.07, [7.318, 6.600, 7.124]),
        (0.17, [3.129, 3.000, 3.096]),
        (0.28, [1.992, 1.943, 1.979]),
    ];
    for (spare_factor, amplifications) in theory {
        for ((policy, pages_per_block), expected) in
            policies_and_pages_per_block.into_iter().zip(amplifications)
        {
            // The flash has 16 dies of 251 blocks, which leaves 4,000 blocks outside the reserve.
            let host_pages = (4000.0 * (1.0 - spare_factor)) as u64 * pages_per_block;
            let capacity_bytes = (host_pages * 4096).to_string();
            let edits = [
                ("capacity_bytes", capacity_bytes.as_str()),
                ("flash.blocks_per_die", "251"),
                ("flash.pages_per_block", &pages_per_block.to_string()),
                ("cleaning.reserve", "16"),
                ("cleaning.policy", policy),
            ];
            assert_near(steady_amplification(edited_model("textbook", &edits)), expected, 0.02);
        }
    }
}

#[test]
fn sequential_overwrites_make_gc_copy_nothing() {
    let mut sim = textbook();
    for _ in 0..3 {
        run(&mut sim, 32, sequential(Command::write, 8192 * MIB));
    }
    let counters = sim.counters(0);
    assert_eq!(counters.flash_bytes_written, counters.host_bytes_written);
    assert!(counters.blocks_erased > 15_000);
}
