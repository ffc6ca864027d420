//! Each mechanism by itself, against what theory or a sum by hand expects.

use ssdrig_sim_core::{Command, CommandError, Model, Simulation};

use crate::bench::*;

#[test]
fn what_compression_saves_is_spare_area() {
    let amplification = |make: Make| {
        let (mut sim, capacity) = small("vertex2-60", &[]);
        run(&mut sim, 32, sequential(make, capacity));
        run(&mut sim, 32, random(make, capacity, 4 * capacity));
        measure(&mut sim, 32, random(make, capacity, capacity)).1
    };
    // At half its size the data leaves a spare factor of 0.56, at which cleaning copies little.
    assert!(amplification(Command::write) > 4.0);
    assert_near(
        amplification(|at, bytes| Command::write(at, bytes).compressing_to(0.5)),
        0.5 * 1.17,
        0.03,
    );
}

#[test]
fn idle_time_restores_a_drive_that_cleans_in_it_and_not_a_lazy_one() {
    let amplification = |changes: &[_]| {
        let (mut sim, capacity) = small("datacenter-400", changes);
        run(&mut sim, 32, sequential(Command::write, capacity));
        run(&mut sim, 32, random(Command::write, capacity, capacity));
        idle(&mut sim, 600);
        measure(&mut sim, 32, random(Command::write, capacity, capacity / 10)).1
    };
    assert!(amplification(&[]) > 1.9);
    assert_eq!(amplification(&[("cleaning.idle", "{ after_ms = 100, up_to_valid = 0.9 }")]), 1.0);
}

#[test]
fn idle_cleaning_takes_time_however_often_it_is_looked_at() {
    let cleaned = |looks: u64, each_ns: u64| {
        let (mut sim, capacity) = small("nvme-slc-1tb", &[]);
        run(&mut sim, 32, sequential(Command::write, capacity / 4));
        (0..looks).for_each(|_| _ = sim.next_completion(sim.now_ns() + each_ns));
        sim.counters(0).flash_bytes_written - sim.counters(0).host_bytes_written
    };
    assert_eq!(cleaned(1, 900_000_000), 0);
    assert_eq!(cleaned(1, 2_000_000_000), cleaned(200, 10_000_000));
    assert!(cleaned(1, 2_000_000_000) < cleaned(1, 3_000_000_000));
}

#[test]
fn the_slc_cache_is_a_third_of_the_free_flash_and_comes_back_after_a_trim() {
    let (mut sim, capacity) = small("nvme-slc-1tb", &[]);
    let third = 16 * 1024 * MIB / 3;
    for _ in 0..2 {
        let (rate, amplification) =
            measure(&mut sim, 32, sequential(Command::write, third * 9 / 10));
        assert!(rate > 2500.0 && amplification == 1.0, "{rate} {amplification}");
        let rest = sequential(Command::write, 2 * third).skip((third / (128 * KIB)) as usize);
        assert!(measure(&mut sim, 32, rest).0 < 600.0);
        run(&mut sim, 1, [Command::trim(0, capacity)]);
    }
}

#[test]
fn a_bridge_can_keep_trim_and_erase_from_its_drives() {
    let model = Model::builtin("revodrive").unwrap();
    assert!(!model.bays()[0].can_trim() && !model.bays()[0].can_erase());
    let mut sim = Simulation::new(&[model]).unwrap();
    sim.submit(0, 0, Command::trim(0, MIB));
    assert_eq!(sim.next_completion(u64::MAX).unwrap().result, Err(CommandError::Unsupported));
}

#[test]
fn energy_and_wear_follow_the_work_that_was_done() {
    let mut sim = textbook();
    idle(&mut sim, 10);
    assert_eq!(sim.counters(0).microjoules, Some(5_000_000));
    let seconds = run(&mut sim, 32, sequential(Command::write, 2048 * MIB)) as f64 / 1e9;
    let watts = (sim.counters(0).microjoules.unwrap() - 5_000_000) as f64 / 1e6 / seconds;
    assert_near(watts, 0.5 + 16.0 * 0.1, 0.01);
    run(&mut sim, 1, [Command::erase(); 3]);
    assert_eq!((sim.counters(0).blocks_erased, sim.counters(0).wear_ppm), (3 * 16 * 551, 1000));
}

#[test]
fn a_disk_streams_at_its_zones_rate_and_seeks_for_the_rest() {
    let model = Model::builtin("hdd-7200").unwrap();
    let capacity = model.bays()[0].capacity_bytes();
    let mut sim = Simulation::new(&[model]).unwrap();
    for make in [Command::read as Make, Command::write] {
        for (start, rate) in [(0, 130.0), (capacity - 2048 * MIB, 65.0)] {
            let commands = (0..16_384).map(|block| make(start + block * 128 * KIB, 128 * KIB));
            assert_near(measure(&mut sim, 1, commands).0, rate, 0.01);
        }
    }
    // The root of the distance between two random points has a mean of 8/15. Half a turn is 4.17 ms.
    let mean_ms = run(&mut sim, 1, random(Command::read, capacity, 16 * MIB)) as f64 / 4096e6;
    assert_near(mean_ms, 1.0 + 15.0 * 8.0 / 15.0 + 4.17, 0.02);
}
