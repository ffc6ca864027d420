//! Tests of latencies and rates. The expected values are worked out from the parameters of the
//! `textbook` model.

use ssdrig_sim_core::{Command, CommandError, Model, Simulation};

use crate::fixtures::{MIB, edited_drive, textbook};
use crate::workloads::{assert_near, mb_per_s, run, sequential};

#[test]
fn a_single_read_takes_the_sum_of_its_stages() {
    let mut sim = textbook();
    // The link and the controller take 2 µs each. An unwritten address needs no flash read.
    let overhead_ns = 2_000 + 2_000;
    let link_ns = 4096 * 1000 / 550;
    assert_eq!(run(&mut sim, 1, [Command::read(0, 4096)]), overhead_ns + link_ns);

    run(&mut sim, 1, [Command::write(0, 4096), Command::flush()]);
    let die_ns = 25_000;
    let channel_ns = 4096 * 1000 / 400;
    let read_ns = run(&mut sim, 1, [Command::read(0, 4096)]);
    assert_eq!(read_ns, overhead_ns + die_ns + channel_ns + link_ns);
}

#[test]
fn the_dies_limit_writes_and_the_link_limits_reads() {
    let mut sim = textbook();
    let bytes = 2048 * MIB;

    // Each of the 16 dies programs 4,096 bytes in 200 µs.
    let writing_ns = run(&mut sim, 32, sequential(Command::write, bytes));
    assert_near(mb_per_s(bytes, writing_ns), 16.0 * 4096.0 / 200.0, 0.005);

    let reading_ns = run(&mut sim, 32, sequential(Command::read, bytes));
    assert_near(mb_per_s(bytes, reading_ns), 550.0, 0.015);
}

#[test]
fn the_buffer_takes_a_burst_at_the_links_rate_and_a_flush_waits_for_the_flash() {
    let mut sim = textbook();
    let burst_ns = run(&mut sim, 32, sequential(Command::write, 4 * MIB));
    assert_near(mb_per_s(4 * MIB, burst_ns), 550.0, 0.015);

    // The burst is 1,024 pages, which 16 dies program in 200 µs each.
    let flush_ns = run(&mut sim, 1, [Command::flush()]);
    assert_near((burst_ns + flush_ns) as f64, 1024.0 / 16.0 * 200e3, 0.03);
}

#[test]
fn writing_part_of_a_unit_reads_it_and_rewrites_all_of_it() {
    let mut sim = textbook();
    let whole_ns = run(&mut sim, 1, [Command::write(0, 4096)]);
    run(&mut sim, 1, [Command::flush()]);
    assert!(run(&mut sim, 1, [Command::write(512, 512)]) > whole_ns + 25_000);
    assert_eq!(sim.counters(0).flash_bytes_written, 2 * 4096);
}

#[test]
fn bays_on_one_bus_share_it_evenly() {
    let rig = r#"
        name = "pair"
        [[bus]]
        bays = ["textbook", "textbook"]
        link = { read_mb_per_s = 400, write_mb_per_s = 400, command_us = 0, full_duplex = true }
    "#;
    let mut sim = Simulation::new(&[Model::parse(rig).unwrap()]).unwrap();
    let read = Command::read(0, 4 * MIB);
    // Bay 0 has eight times the queue depth of bay 1, and gains nothing by it.
    for _ in 0..8 {
        sim.submit(0, 0, read);
    }
    sim.submit(1, 0, read);

    let mut bytes_by_bay = [0, 0];
    while let Some(completion) = sim.next_completion(10_000_000_000) {
        bytes_by_bay[completion.bay] += 4 * MIB;
        sim.submit(completion.bay, 0, read);
    }
    for bytes in bytes_by_bay {
        assert_near(mb_per_s(bytes, sim.now_ns()), 200.0, 0.03);
    }
}

#[test]
fn an_invalid_or_unsupported_command_fails_and_changes_nothing() {
    let edits = [("controller.trim", "false"), ("controller.erase", "false")];
    let mut sim = edited_drive("textbook", &edits);
    let cases = [
        (Command::write(8192 * MIB - 512, 1024), CommandError::BadRange),
        (Command::write(u64::MAX - 511, 1024), CommandError::BadRange),
        (Command::write(100, 512), CommandError::BadRange),
        (Command::read(0, 0), CommandError::BadRange),
        (Command::trim(0, 4096), CommandError::Unsupported),
        (Command::erase(), CommandError::Unsupported),
    ];
    for (command, error) in cases {
        sim.submit(0, 0, command);
        assert_eq!(sim.next_completion(u64::MAX).unwrap().result, Err(error));
    }
    assert_eq!(sim.counters(0).host_bytes_written, 0);
    assert_eq!(sim.counters(0).blocks_erased, 0);
}
