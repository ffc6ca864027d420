//! Write amplification under uniform random writes, against Desnoyers' closed form.

use ssdrig_sim_core::{Command, Model, Simulation};

use crate::bench::*;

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
fn so_do_other_spare_factors_block_sizes_and_policies() {
    let oracle = [
        (0.07, [7.318, 6.600, 7.124]),
        (0.17, [3.129, 3.000, 3.096]),
        (0.28, [1.992, 1.943, 1.979]),
    ];
    for (spare, amplifications) in oracle {
        let drives = [("'fifo'", 64), ("'greedy'", 64), ("'greedy'", 256)];
        for ((policy, pages_per_block), expected) in drives.into_iter().zip(amplifications) {
            let pages = (4000.0 * (1.0 - spare)) as u64 * pages_per_block;
            let changes = [
                ("capacity_bytes", &*(pages * 4096).to_string()),
                ("flash.blocks_per_die", "251"),
                ("flash.pages_per_block", &pages_per_block.to_string()),
                ("cleaning.reserve", "16"),
                ("cleaning.policy", policy),
            ];
            assert_near(steady_amplification(edited("textbook", &changes)), expected, 0.02);
        }
    }
}

#[test]
fn rewriting_in_order_moves_nothing() {
    let mut sim = textbook();
    (0..3).for_each(|_| _ = run(&mut sim, 32, sequential(Command::write, 8192 * MIB)));
    let counters = sim.counters(0);
    assert_eq!(counters.flash_bytes_written, counters.host_bytes_written);
    assert!(counters.blocks_erased > 15_000);
}
