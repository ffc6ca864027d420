//! Tests of what a flush costs in time and in flash. The expected values are worked out from each
//! model's parameters.

use ssdrig_sim_core::{Command, Model, Simulation};

use crate::fixtures::{KIB, MIB, REMOVE, builtin_table, edited_drive, scaled_down_ssd};
use crate::workloads::{assert_near, idle, measure, random, run, sequential};

/// The time for a 16 KiB page of `nvme-slc-1tb` to cross a channel at 1,100 MB/s.
const NVME_TRANSFER_NS: u64 = 16_384 * 1000 / 1100;

/// The time for a page of `nvme-slc-1tb` to cross a channel and be programmed in the SLC cache.
const NVME_PAGE_NS: u64 = NVME_TRANSFER_NS + 131_000;

/// The time that the link and the controller of `nvme-slc-1tb` take for each command.
const NVME_COMMAND_NS: u64 = 200 + 1_400;

/// Sends a flush alone, and returns the nanoseconds that it took.
fn flush_ns(sim: &mut Simulation) -> u64 {
    run(sim, 1, [Command::flush()])
}

/// Follows each of `writes` with a flush.
fn each_flushed(writes: impl Iterator<Item = Command>) -> impl Iterator<Item = Command> {
    writes.flat_map(|write| [write, Command::flush()])
}

fn flash_bytes_written(sim: &mut Simulation) -> u64 {
    sim.counters(0).flash_bytes_written
}

#[test]
fn a_flush_programs_the_partly_filled_page_in_the_slc_cache() {
    let mut sim = edited_drive("nvme-slc-1tb", &[]);
    run(&mut sim, 1, [Command::write(0, 4 * KIB)]);
    assert_eq!(flush_ns(&mut sim), NVME_COMMAND_NS + NVME_PAGE_NS);
}

#[test]
fn without_an_slc_cache_a_flush_takes_the_full_program_time() {
    let mut sim = edited_drive("nvme-slc-1tb", &[("slc_cache", REMOVE)]);
    run(&mut sim, 1, [Command::write(0, 4 * KIB)]);
    assert_eq!(flush_ns(&mut sim), NVME_COMMAND_NS + NVME_TRANSFER_NS + 750_000);
}

#[test]
fn a_flushed_write_takes_whole_pages() {
    for (bytes, pages) in [(512, 1), (4 * KIB, 1), (12 * KIB, 1), (16 * KIB, 1), (20 * KIB, 2)] {
        let mut sim = edited_drive("nvme-slc-1tb", &[]);
        let writes = (0..100).map(|index| Command::write(index * MIB, bytes));
        run(&mut sim, 1, each_flushed(writes));
        assert_eq!(
            flash_bytes_written(&mut sim),
            100 * pages * 16 * KIB,
            "writes of {bytes} bytes"
        );
    }
}

#[test]
fn on_every_built_in_ssd_without_capacitors_a_flush_programs_a_small_compressible_write() {
    for name in Model::builtin_names() {
        let model = builtin_table(name);
        // A twin may write parity too, which makes more than a page.
        if !model.contains_key("flash") || name == "datacenter-400" || model.contains_key("twin") {
            continue;
        }
        let page_bytes = model["flash"]["page_bytes"].as_integer().unwrap() as u64;
        let first_written_to = model.get("slc_cache").unwrap_or(&model["flash"]);
        let program_ns = first_written_to["program_us"].as_integer().unwrap() as u64 * 1000;
        let mut sim = edited_drive(name, &[]);
        let write = Command::write(0, 4 * KIB).compressing_to(0.25);
        assert!(run(&mut sim, 1, [write, Command::flush()]) > program_ns, "{name}");
        assert_eq!(flash_bytes_written(&mut sim), page_bytes, "{name}");
    }
}

#[test]
fn a_flush_with_nothing_new_programs_nothing() {
    let mut sim = edited_drive("nvme-slc-1tb", &[]);
    assert_eq!(flush_ns(&mut sim), NVME_COMMAND_NS);
    run(&mut sim, 1, [Command::write(0, 4 * KIB), Command::flush()]);
    assert_eq!(flush_ns(&mut sim), NVME_COMMAND_NS);
    assert_eq!(flash_bytes_written(&mut sim), 16 * KIB);
}

#[test]
fn an_erase_leaves_nothing_to_flush() {
    let (mut sim, _) = scaled_down_ssd("nvme-slc-1tb", &[]);
    run(&mut sim, 1, [Command::write(0, 4 * KIB), Command::erase()]);
    assert_eq!(flush_ns(&mut sim), NVME_COMMAND_NS);
}

#[test]
fn a_flush_programs_the_partly_filled_page_after_the_full_ones_in_the_buffer() {
    // With one die, the ten full pages and the partly filled one are programmed one after another.
    let one_die = [
        ("capacity_bytes", "1_073_741_824"),
        ("flash.dies", "1"),
        ("flash.channels", "1"),
        ("cleaning.blocks_at_once", "1"),
    ];
    let mut sim = edited_drive("nvme-slc-1tb", &one_die);
    let took_ns = run(&mut sim, 1, [Command::write(0, 164 * KIB), Command::flush()]);
    assert_near(took_ns as f64, 11.0 * 131e3, 0.03);
}

#[test]
fn a_page_is_not_programmed_before_the_rest_of_a_partly_written_unit_is_read() {
    let mut sim = edited_drive("nvme-slc-1tb", &[]);
    run(&mut sim, 1, [Command::write(0, 4 * KIB), Command::flush()]);
    let took_ns = run(&mut sim, 2, [Command::write(0, 512), Command::flush()]);
    // Reading the old data takes a die 55 µs.
    assert!(took_ns > 55_000 + NVME_PAGE_NS, "{took_ns}");
}

#[test]
fn a_page_is_not_programmed_before_its_data_is_encoded() {
    // At this rate, encoding 4 KiB takes 1 ms.
    let mut sim = edited_drive("nvme-slc-1tb", &[("controller.encode_mb_per_s", "4.096")]);
    let took_ns = run(&mut sim, 2, [Command::write(0, 4 * KIB), Command::flush()]);
    assert!(took_ns > 1_000_000 + NVME_PAGE_NS, "{took_ns}");
}

#[test]
fn each_controller_of_a_card_pads_only_a_page_that_it_has_begun() {
    for members in 1..=2 {
        let mut sim = edited_drive("revodrive", &[]);
        for member in 0..members {
            run(&mut sim, 1, [Command::write(member * 64 * KIB, 4 * KIB).compressing_to(0.5)]);
        }
        flush_ns(&mut sim);
        assert_eq!(flash_bytes_written(&mut sim), members * 4 * KIB);
    }
}

#[test]
fn a_flush_programs_the_partly_filled_page_at_the_end_of_a_superblock() {
    // A superblock has 256 pages of 4 KiB. The first write leaves half of the last page empty. The
    // second write does not fit there, so it fills the first page of another superblock.
    let mut sim = edited_drive("textbook", &[("controller.compresses_to", "0")]);
    let compressible_write = Command::write(0, 511 * 4 * KIB).compressing_to(0.5);
    run(&mut sim, 1, [compressible_write, Command::write(4 * MIB, 4 * KIB)]);
    idle(&mut sim, 1);
    assert!(flush_ns(&mut sim) > 200_000);
    flush_ns(&mut sim);
    assert_eq!(flash_bytes_written(&mut sim), 257 * 4 * KIB);
}

#[test]
fn gc_reclaims_the_padding() {
    // Eight times the flash is written, and so little of it stays valid that GC copies nothing.
    let edits = [
        ("capacity_bytes", "67_108_864"),
        ("flash.blocks_per_die", "16"),
        ("flash.page_bytes", "16_384"),
    ];
    let mut sim = edited_drive("textbook", &edits);
    let blocks = 16 * 16;
    let pages = 8 * blocks * 256;
    let writes = random(Command::write, MIB, pages * 4 * KIB);
    assert_eq!(measure(&mut sim, 1, each_flushed(writes)).write_amplification, 4.0);
    assert_near(sim.counters(0).blocks_erased as f64, 7.0 * blocks as f64, 0.01);
}

#[test]
fn on_a_full_drive_gc_keeps_pace_with_the_padding() {
    let (mut sim, capacity) = scaled_down_ssd("vertex3-120", &[("quirks", REMOVE)]);
    run(&mut sim, 32, sequential(Command::write, capacity));
    flush_ns(&mut sim);
    let mut longest_ns = 0;
    for write in random(Command::write, capacity, capacity) {
        longest_ns = longest_ns.max(run(&mut sim, 1, [write, Command::flush()]));
    }
    // If GC fell behind, it would copy most of a superblock at once: 16 pages on every die, at
    // 809 µs each.
    assert!(longest_ns < 8 * 809_000, "{longest_ns}");
}

#[test]
fn a_full_drive_with_an_slc_cache_never_runs_out_of_blocks_for_flushed_writes() {
    let (mut sim, capacity) = scaled_down_ssd("nvme-slc-1tb", &[]);
    run(&mut sim, 32, sequential(Command::write, capacity));
    // With their padding, these writes fill the spare area twice, so GC must copy to make room.
    let writes = random(Command::write, capacity, capacity / 20);
    let amplification = measure(&mut sim, 1, each_flushed(writes)).write_amplification;
    assert!(amplification > 4.0, "{amplification}");
}

#[test]
fn with_capacitors_a_flush_neither_pads_nor_waits_for_the_flash() {
    let mut sim = edited_drive("datacenter-400", &[]);
    run(&mut sim, 1, [Command::write(0, MIB + 4 * KIB)]);
    // The flush takes only the overhead of the link and of the controller.
    assert_eq!(flush_ns(&mut sim), 2_000 + 10_000);
    assert_eq!(flash_bytes_written(&mut sim), MIB + 4 * KIB);
}

#[test]
fn with_capacitors_a_flush_still_waits_until_the_buffer_has_taken_the_writes_before_it() {
    let mut sim = edited_drive("datacenter-400", &[("controller.write_buffer_bytes", "8192")]);
    sim.submit(0, 0, Command::write(0, MIB));
    sim.submit(0, 1, Command::flush());
    // The buffer holds one page, so it accepts the last of the 128 pages only once the others are
    // programmed, at 570 µs each.
    while sim.next_completion(u64::MAX).is_some() {
        assert!(sim.now_ns() > 127 * 570_000, "{}", sim.now_ns());
    }
}

#[test]
fn on_a_disk_a_flushed_random_write_takes_a_seek_and_half_a_revolution() {
    let mut sim = edited_drive("hdd-7200", &[]);
    let capacity = 1_000_204_886_016;
    let count = 4096;
    let writes = random(Command::write, capacity, count * 4 * KIB);
    let mean_ms = run(&mut sim, 1, each_flushed(writes)) as f64 / 1e6 / count as f64;
    // A seek takes 1 ms, plus 15 ms times the square root of its distance. Between two random
    // points, that root has a mean of 8/15. Half a revolution takes 4.17 ms.
    assert_near(mean_ms, 1.0 + 15.0 * 8.0 / 15.0 + 4.17, 0.02);
}

#[test]
fn on_a_disk_a_flushed_sequential_write_takes_a_whole_revolution() {
    let mut sim = edited_drive("hdd-7200", &[]);
    let count = 1000;
    let writes = (0..count).map(|block| Command::write(block * 4 * KIB, 4 * KIB));
    let mean_ms = run(&mut sim, 1, each_flushed(writes)) as f64 / 1e6 / count as f64;
    assert_near(mean_ms, 60e3 / 7200.0, 0.01);
}

#[test]
fn a_disk_streams_on_through_a_flush_if_the_next_write_is_already_queued() {
    let mut sim = edited_drive("hdd-7200", &[]);
    let commands = each_flushed(sequential(Command::write, 256 * MIB));
    assert_near(measure(&mut sim, 32, commands).mb_per_s, 130.0, 0.01);
}
