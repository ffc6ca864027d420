//! Tests of each mechanism by itself, against figures from theory or from the model's parameters.

use ssdrig_sim_core::{Command, CommandError, Model, Simulation};

use crate::fixtures::{KIB, KeyEdit, MIB, scaled_down_ssd, textbook};
use crate::workloads::{MakeCommand, assert_near, idle, measure, random, run, sequential};

#[test]
fn the_space_that_compression_saves_acts_as_over_provisioning() {
    let steady_amplification = |write: MakeCommand| {
        let (mut sim, capacity) = scaled_down_ssd("vertex2-60", &[]);
        run(&mut sim, 32, sequential(write, capacity));
        run(&mut sim, 32, random(write, capacity, 4 * capacity));
        measure(&mut sim, 32, random(write, capacity, capacity)).write_amplification
    };
    assert!(steady_amplification(Command::write) > 4.0);

    // At half its size the data leaves a spare factor of 0.56, at which GC copies little.
    let compressible_write = |offset, bytes| Command::write(offset, bytes).compressing_to(0.5);
    assert_near(steady_amplification(compressible_write), 0.5 * 1.17, 0.03);
}

#[test]
fn idle_time_restores_a_drive_only_if_it_has_idle_gc() {
    let amplification_after_idle = |edits: &[KeyEdit]| {
        let (mut sim, capacity) = scaled_down_ssd("datacenter-400", edits);
        run(&mut sim, 32, sequential(Command::write, capacity));
        run(&mut sim, 32, random(Command::write, capacity, capacity));
        idle(&mut sim, 600);
        measure(&mut sim, 32, random(Command::write, capacity, capacity / 10)).write_amplification
    };
    assert!(amplification_after_idle(&[]) > 1.9);

    let idle_gc = ("cleaning.idle", "{ after_ms = 100, up_to_valid = 0.9 }");
    assert_eq!(amplification_after_idle(&[idle_gc]), 1.0);
}

#[test]
fn idle_gc_depends_on_the_time_that_passes_and_not_on_the_steps_in_which_it_passes() {
    let gc_bytes = |steps: u64, step_ns: u64| {
        let (mut sim, capacity) = scaled_down_ssd("nvme-slc-1tb", &[]);
        run(&mut sim, 32, sequential(Command::write, capacity / 4));
        for _ in 0..steps {
            sim.next_completion(sim.now_ns() + step_ns);
        }
        sim.counters(0).flash_bytes_written - sim.counters(0).host_bytes_written
    };
    // This model starts idle GC after one second.
    assert_eq!(gc_bytes(1, 900_000_000), 0);
    assert_eq!(gc_bytes(1, 2_000_000_000), gc_bytes(200, 10_000_000));
    assert!(gc_bytes(1, 2_000_000_000) < gc_bytes(1, 3_000_000_000));
}

#[test]
fn the_slc_cache_is_a_third_of_the_free_flash_and_comes_back_after_a_trim() {
    let (mut sim, capacity) = scaled_down_ssd("nvme-slc-1tb", &[]);
    let cache_bytes = 16 * 1024 * MIB / 3;
    for _ in 0..2 {
        let in_cache = measure(&mut sim, 32, sequential(Command::write, cache_bytes * 9 / 10));
        assert!(in_cache.mb_per_s > 2500.0, "{in_cache:?}");
        assert_eq!(in_cache.write_amplification, 1.0);

        let writes_in_cache = (cache_bytes / (128 * KIB)) as usize;
        let past_cache = sequential(Command::write, 2 * cache_bytes).skip(writes_in_cache);
        assert!(measure(&mut sim, 32, past_cache).mb_per_s < 600.0);

        run(&mut sim, 1, [Command::trim(0, capacity)]);
    }
}

#[test]
fn a_bridge_can_keep_trim_and_erase_from_its_drives() {
    let model = Model::builtin("revodrive").unwrap();
    assert!(!model.bays()[0].can_trim());
    assert!(!model.bays()[0].can_erase());

    let mut sim = Simulation::new(&[model]).unwrap();
    sim.submit(0, 0, Command::trim(0, MIB));
    assert_eq!(sim.next_completion(u64::MAX).unwrap().result, Err(CommandError::Unsupported));
}

#[test]
fn energy_and_wear_follow_the_work_that_was_done() {
    // The drive idles at 0.5 W.
    let mut sim = textbook();
    idle(&mut sim, 10);
    let idle_microjoules = 5_000_000;
    assert_eq!(sim.counters(0).microjoules, Some(idle_microjoules));

    // Sequential writes keep all 16 dies busy, at 0.1 W each.
    let seconds = run(&mut sim, 32, sequential(Command::write, 2048 * MIB)) as f64 / 1e9;
    let joules = (sim.counters(0).microjoules.unwrap() - idle_microjoules) as f64 / 1e6;
    assert_near(joules / seconds, 0.5 + 16.0 * 0.1, 0.01);

    // Each die has 551 blocks, and three erases are a thousandth of their 3,000 rated cycles.
    run(&mut sim, 1, [Command::erase(); 3]);
    assert_eq!(sim.counters(0).blocks_erased, 3 * 16 * 551);
    assert_eq!(sim.counters(0).wear_ppm, 1000);
}

#[test]
fn a_disk_streams_at_the_rate_of_its_zone_and_seeks_for_random_reads() {
    let model = Model::builtin("hdd-7200").unwrap();
    let capacity = model.bays()[0].capacity_bytes();
    let mut sim = Simulation::new(&[model]).unwrap();
    for make in [Command::read as MakeCommand, Command::write] {
        for (start, zone_mb_per_s) in [(0, 130.0), (capacity - 2048 * MIB, 65.0)] {
            let commands = (0..16_384).map(|block| make(start + block * 128 * KIB, 128 * KIB));
            assert_near(measure(&mut sim, 1, commands).mb_per_s, zone_mb_per_s, 0.01);
        }
    }

    // A seek takes 1 ms, plus 15 ms times the square root of its distance. Between two random
    // points, that root has a mean of 8/15. Half a revolution takes 4.17 ms.
    let reads = 4096;
    let elapsed_ns = run(&mut sim, 1, random(Command::read, capacity, reads * 4 * KIB));
    let mean_ms = elapsed_ns as f64 / 1e6 / reads as f64;
    assert_near(mean_ms, 1.0 + 15.0 * 8.0 / 15.0 + 4.17, 0.02);
}
