//! A model that has been scaled down reaches the steady state of the whole one.

use ssdrig_sim_core::{Command, Model, Simulation};

use crate::fixtures::{KeyEdit, MIB, edited_model};
use crate::workloads::{Measurement, assert_near, measure, random, run, sequential};

fn steady_state(model: Model) -> Measurement {
    let capacity = model.bays()[0].capacity_bytes() / MIB * MIB;
    let mut sim = Simulation::new(&[model]).unwrap();
    run(&mut sim, 32, sequential(Command::write, capacity));
    run(&mut sim, 32, random(Command::write, capacity, 2 * capacity));
    measure(&mut sim, 32, random(Command::write, capacity, capacity / 2))
}

#[test]
fn a_scaled_drive_has_the_rate_and_the_write_amplification_of_the_whole_one() {
    // These have about 16 GB each, in superblocks of 8 MiB.
    let nvme: &[KeyEdit] = &[
        ("capacity_bytes", "15_000_002_560"),
        ("flash.pages_per_block", "16"),
        ("flash.erase_us", "60"),
        ("flash.parity_share", "0.03"),
        ("slc_cache.size_bytes", "1_000_000_000"),
    ];
    let sata: &[KeyEdit] = &[
        ("capacity_bytes", "12_500_000_768"),
        ("flash.pages_per_block", "32"),
        ("flash.blocks_per_die", "2048"),
        ("flash.erase_us", "500"),
    ];
    for (name, edits) in [("nvme-slc-1tb", nvme), ("datacenter-400", sata)] {
        let model = edited_model(name, edits);
        let scaled = model.scaled_down(512, 512);
        assert!(scaled.bays()[0].capacity_bytes() * 12 < model.bays()[0].capacity_bytes());

        let scaled = steady_state(scaled);
        let whole = steady_state(model);
        assert_near(scaled.write_amplification, whole.write_amplification, 0.03);
        assert_near(scaled.mb_per_s, whole.mb_per_s, 0.03);
    }
}

#[test]
fn every_built_in_model_can_be_scaled_to_any_size_and_still_be_overwritten() {
    for name in Model::builtin_names() {
        for (superblocks, units) in [(0, 0), (20, 30), (64, 200)] {
            let model = Model::builtin(name).unwrap();
            let scaled = model.scaled_down(superblocks, units);
            let capacity = scaled.bays()[0].capacity_bytes();
            if model.bays().len() > 1 || !model.bays()[0].has_flash() {
                assert_eq!(capacity, model.bays()[0].capacity_bytes(), "{name}");
                continue;
            }
            assert!(capacity < 512 * MIB, "{name}: {capacity}");
            let mut sim = Simulation::new(&[scaled]).unwrap();
            let overwritten = measure(&mut sim, 8, random(Command::write, capacity, 4 * capacity));
            assert!(overwritten.write_amplification > 1.1, "{name}");
        }
    }
}
