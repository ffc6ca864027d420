//! Ablation tests of the mechanisms of modern drives. Each measures an effect with the mechanism,
//! and checks that the effect is gone without it.

use ssdrig_sim_core::{Command, Model, Simulation};

use crate::fixtures::{
    KIB, KeyEdit, MIB, edited_drive, edited_model, edited_text, scaled_down_ssd,
};
use crate::workloads::{assert_near, idle, measure, random, run, sequential};

const NVME: &str = "nvme-slc-1tb";
const SPAN_BYTES: u64 = 256 * MIB;

/// Returns an NVMe drive whose first [`SPAN_BYTES`] have been written, and which is idle.
fn filled_nvme(edits: &[KeyEdit]) -> Simulation {
    let mut sim = edited_drive(NVME, edits);
    run(&mut sim, 32, sequential(Command::write, SPAN_BYTES).chain([Command::flush()]));
    sim
}

/// Returns the IOPS of 4 KiB random reads, from `workers` that each keep `depth` in flight.
fn read_iops(edits: &[KeyEdit], workers: u32, depth: u32) -> f64 {
    let mut sim = filled_nvme(edits);
    let mut reads = random(Command::read, SPAN_BYTES, 1 << 40);
    for worker in (0..workers).cycle().take((workers * depth) as usize) {
        sim.submit(0, worker, reads.next().unwrap().sent_by(worker as u16));
    }
    let end_ns = sim.now_ns() + 200_000_000;
    let mut count = 0;
    while let Some(completion) = sim.next_completion(end_ns) {
        count += 1;
        sim.submit(0, completion.tag, reads.next().unwrap().sent_by(completion.tag as u16));
    }
    f64::from(count) / 0.2
}

#[test]
fn the_hosts_time_limits_each_worker_and_without_it_one_worker_does_as_well_as_two() {
    let host = [("host.command_us", "5")];
    assert_near(read_iops(&host, 1, 256), 200_000.0, 0.01);
    assert_near(read_iops(&host, 2, 128), 400_000.0, 0.01);

    assert!(read_iops(&[], 1, 256) > 500_000.0);
    assert_near(read_iops(&[], 1, 256), read_iops(&[], 2, 128), 0.001);
}

#[test]
fn waking_slows_only_a_worker_that_has_one_command_in_flight() {
    let awake = [("host.command_us", "1")];
    let sleepy = [("host.command_us", "1"), ("host.wake_us", "30")];
    let latency_us = |edits: &[KeyEdit]| 1e6 / read_iops(edits, 1, 1);
    assert_near(latency_us(&sleepy) - latency_us(&awake), 30.0, 0.01);
    assert_near(read_iops(&sleepy, 1, 2), read_iops(&awake, 1, 2), 0.001);
}

/// Writes in order until the rate halves, and returns how much was written by then.
fn bytes_before_cliff(sim: &mut Simulation, capacity_bytes: u64) -> u64 {
    let chunk_bytes = 16 * MIB;
    for chunk in 0..capacity_bytes / chunk_bytes {
        let writes = (0..16).map(|index| Command::write(chunk * chunk_bytes + index * MIB, MIB));
        if measure(sim, 8, writes).mb_per_s < 2000.0 {
            return chunk * chunk_bytes;
        }
    }
    capacity_bytes
}

#[test]
fn a_sized_cache_ends_at_its_size_and_comes_back_with_idle_time() {
    let (mut sim, capacity) = scaled_down_ssd(NVME, &[("slc_cache.size_bytes", "1_000_000_000")]);
    assert_near(bytes_before_cliff(&mut sim, capacity) as f64, 1e9, 0.03);
    assert_eq!(bytes_before_cliff(&mut sim, capacity), 0);
    idle(&mut sim, 600);
    assert_near(bytes_before_cliff(&mut sim, capacity) as f64, 1e9, 0.03);

    // Without a size, the cache takes a third of the flash.
    let (mut sim, capacity) = scaled_down_ssd(NVME, &[]);
    assert!(bytes_before_cliff(&mut sim, capacity) > capacity / 3);
}

#[test]
fn a_static_cache_comes_back_on_a_full_drive_and_a_dynamic_one_does_not() {
    let cache_bytes_when_full = |edits: &[KeyEdit]| {
        let (mut sim, capacity) = scaled_down_ssd(NVME, edits);
        run(&mut sim, 32, sequential(Command::write, capacity));
        run(&mut sim, 32, random(Command::write, capacity, capacity / 4));
        idle(&mut sim, 3600);
        bytes_before_cliff(&mut sim, capacity)
    };
    assert_near(
        cache_bytes_when_full(&[("slc_cache.static_bytes", "200_000_000")]) as f64,
        2e8,
        0.1,
    );
    assert_eq!(cache_bytes_when_full(&[]), 0);
}

/// Returns the mean latency of reads at depth 1 beside random writes at depth 32 on a drive that
/// collects garbage, and the IOPS of those writes.
fn read_us_and_write_iops(edits: &[KeyEdit]) -> (f64, f64) {
    let mut sim =
        Simulation::new(&[edited_model("datacenter-400", edits).scaled_down(256, 512)]).unwrap();
    let capacity = 256 * MIB;
    run(&mut sim, 32, sequential(Command::write, capacity));
    run(&mut sim, 32, random(Command::write, capacity, 4 * capacity));

    let mut commands = [Command::read, Command::write].map(|make| random(make, capacity, 1 << 40));
    for tag in [0].into_iter().chain([1; 32]) {
        sim.submit(0, tag, commands[tag as usize].next().unwrap());
    }
    // The two streams draw the same addresses, and the writes run far ahead of the reads.
    let end_ns = sim.now_ns() + 1_000_000_000;
    let mut counts = [0.0; 2];
    while let Some(completion) = sim.next_completion(end_ns) {
        counts[completion.tag as usize] += 1.0;
        sim.submit(0, completion.tag, commands[completion.tag as usize].next().unwrap());
    }
    (1e6 / counts[0], counts[1])
}

#[test]
fn reads_that_suspend_stay_fast_under_writes_and_without_that_they_wait_behind_the_buffer() {
    let (waiting_us, write_iops) = read_us_and_write_iops(&[]);
    assert!(waiting_us > 10_000.0, "{waiting_us}");

    let (suspending_us, suspended_write_iops) =
        read_us_and_write_iops(&[("flash.suspend_us", "20")]);
    // A read still shares the link and the controller with the writes.
    assert!(suspending_us < 400.0, "{suspending_us}");
    // The time that the reads take is not free.
    assert!(suspended_write_iops < write_iops && suspended_write_iops > 0.9 * write_iops);
}

#[test]
fn parity_amplifies_and_slows_even_sequential_writes_and_takes_from_the_spare_area() {
    let write = |edits: &[KeyEdit]| {
        measure(&mut edited_drive("textbook", edits), 32, sequential(Command::write, 2048 * MIB))
    };
    let plain = write(&[]);
    let with_parity = write(&[("flash.parity_share", "0.04")]);
    assert_eq!(plain.write_amplification, 1.0);
    assert_near(with_parity.write_amplification, 1.0 / 0.96, 1e-6);
    assert_near(with_parity.mb_per_s, plain.mb_per_s * 0.96, 0.001);

    let error =
        Model::parse(&edited_text("textbook", &[("flash.parity_share", "0.08")])).unwrap_err();
    assert!(error.to_string().contains("leaves no spare area"));
}

#[test]
fn map_writes_amplify_random_writes_and_not_sequential_ones() {
    let journal = [("controller.map_bytes_per_write", "1024")];
    let write_at_random = |edits: &[KeyEdit]| {
        measure(
            &mut edited_drive("textbook", edits),
            32,
            random(Command::write, 8192 * MIB, 512 * MIB),
        )
    };
    assert_eq!(write_at_random(&[]).write_amplification, 1.0);
    assert_near(write_at_random(&journal).write_amplification, 1.25, 0.001);
    assert_near(write_at_random(&journal).mb_per_s, write_at_random(&[]).mb_per_s / 1.25, 0.01);

    let in_order =
        measure(&mut edited_drive("textbook", &journal), 32, sequential(Command::write, 512 * MIB));
    assert_eq!(in_order.write_amplification, 1.0);
}

#[test]
fn a_hot_drive_throttles_and_cools_down_and_one_with_a_heat_sink_does_neither() {
    let drive_with = |celsius_per_watt: u32| {
        let thermal = format!(
            "{{ ambient_celsius = 25, celsius_per_watt = {celsius_per_watt}, time_constant_s = 2, \
             throttle_celsius = 70, throttled_mb_per_s = 500 }}"
        );
        edited_drive(NVME, &[("thermal", &thermal)])
    };
    let sustained_mb_per_s = |sim: &mut Simulation| {
        run(sim, 32, sequential(Command::write, 16_384 * MIB));
        measure(sim, 32, sequential(Command::write, 8192 * MIB)).mb_per_s
    };

    let mut cooled = drive_with(5);
    assert!(sustained_mb_per_s(&mut cooled) > 3900.0);
    assert_eq!(cooled.counters(0).throttled_ns, 0);

    let mut hot = drive_with(20);
    assert!((500.0..3000.0).contains(&sustained_mb_per_s(&mut hot)));
    let counters = hot.counters(0);
    assert!(counters.throttled_ns > 1_000_000_000);
    assert_near(counters.millicelsius.unwrap() as f64, 70_000.0, 0.05);

    // The drive idles at 0.9 W, once it has folded its cache.
    idle(&mut hot, 600);
    run(&mut hot, 1, [Command::flush()]);
    idle(&mut hot, 600);
    assert_near(hot.counters(0).millicelsius.unwrap() as f64, 43_000.0, 0.001);
    assert_eq!(edited_drive(NVME, &[]).counters(0).millicelsius, None);
}

#[test]
fn a_large_map_unit_amplifies_small_writes_and_not_large_ones() {
    let large_unit = [("controller.map_unit_bytes", "16_384")];
    let amplification = |edits: &[KeyEdit], commands: &mut dyn Iterator<Item = Command>| {
        measure(&mut filled_nvme(edits), 32, commands).write_amplification
    };
    assert_eq!(amplification(&large_unit, &mut random(Command::write, SPAN_BYTES, 16 * MIB)), 4.0);
    assert_eq!(amplification(&large_unit, &mut sequential(Command::write, 16 * MIB)), 1.0);
    assert_eq!(amplification(&[], &mut random(Command::write, SPAN_BYTES, 16 * MIB)), 1.0);
}

#[test]
fn a_large_map_unit_keeps_the_data_of_each_4_kib_through_trims_and_power_cuts() {
    let model = edited_model(NVME, &[("controller.map_unit_bytes", "16_384")]);
    let mut sim = Simulation::with_power_cuts(&[model]).unwrap();
    let stamps = |sim: &Simulation| [0, 4, 8, 16].map(|kib| sim.stamp_at(0, kib * KIB));
    let write = |kib: u64, stamp| Command::write(kib * KIB, 4 * KIB).stamped(stamp);
    run(&mut sim, 1, [write(0, 1), write(4, 2), write(16, 3), Command::flush()]);
    assert_eq!(stamps(&sim), [Some(1), Some(2), None, Some(3)]);

    run(&mut sim, 1, [Command::write(4 * KIB, 8 * KIB).stamped(4)]);
    sim.cut_power(0);
    sim.restore_power(0);
    assert_eq!(stamps(&sim), [Some(1), Some(2), None, Some(3)]);

    run(&mut sim, 1, [Command::trim(0, 20 * KIB), write(8, 6)]);
    assert_eq!(stamps(&sim), [None, None, Some(6), Some(3)]);
}

#[test]
fn one_controller_can_have_30_tb() {
    let edits = [
        ("capacity_bytes", "30_720_000_000_000"),
        ("controller.map_unit_bytes", "16_384"),
        ("flash.blocks_per_die", "65_536"),
    ];
    let mut sim = Simulation::with_stamps(&[edited_model(NVME, &edits)]).unwrap();
    let last_offset = 30_720_000_000_000 - 4 * KIB;
    run(&mut sim, 1, [Command::write(last_offset, 4 * KIB).stamped(7)]);
    assert_eq!(sim.stamp_at(0, last_offset), Some(7));

    let error = Model::parse(&edited_text(NVME, &[edits[0], edits[2]])).unwrap_err();
    assert!(error.to_string().contains("raise `controller.map_unit_bytes`"), "{error}");
}

#[test]
fn read_ahead_speeds_up_small_sequential_reads_and_leaves_random_ones_alone() {
    let ahead = [("controller.read_ahead_bytes", "262_144")];
    let in_order = |edits: &[KeyEdit]| {
        let reads = (0..4096).map(|block| Command::read(block * 4 * KIB, 4 * KIB));
        measure(&mut filled_nvme(edits), 1, reads).mb_per_s
    };
    assert!(in_order(&ahead) > 10.0 * in_order(&[]));
    assert_near(read_iops(&ahead, 1, 8), read_iops(&[], 1, 8), 0.01);
}

#[test]
fn each_further_time_of_the_controller_and_the_flash_adds_only_to_its_own_commands() {
    let times_ns = |edits: &[KeyEdit]| {
        let mut sim = filled_nvme(edits);
        let commands =
            [Command::read(0, 4 * KIB), Command::read(0, 16 * KIB), Command::write(0, 4 * KIB)];
        commands.map(|command| run(&mut sim, 1, [command]) as i64)
    };
    let plain = times_ns(&[]);
    let changes = |edit: KeyEdit| {
        let edited = times_ns(&[edit]);
        [0, 1, 2].map(|index| edited[index] - plain[index])
    };
    assert_eq!(changes(("flash.partial_read_us", "35")), [-20_000, 0, 0]);
    assert_eq!(changes(("controller.read_unit_us", "2")), [0, 6000, 0]);
    assert_eq!(changes(("controller.write_command_us", "3.4")), [0, 0, 2000]);
    assert_eq!(changes(("controller.write_latency_us", "9")), [0, 0, 9000]);
}
