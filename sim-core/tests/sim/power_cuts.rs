//! Tests of what a drive keeps and loses when its power is cut.

use ssdrig_sim_core::{Command, CommandError, Simulation};

use crate::fixtures::{KIB, KeyEdit, MIB, edited_model};
use crate::workloads::{idle, random, run};

const LIES: KeyEdit = ("quirks.ignores_flush", "true");
const CAPACITORS: KeyEdit = ("controller.power_loss_protection", "true");
const LARGE_PAGES: KeyEdit = ("flash.page_bytes", "16_384");

fn drive(name: &str, edits: &[KeyEdit]) -> Simulation {
    Simulation::with_power_cuts(&[edited_model(name, edits)]).unwrap()
}

/// Returns a write of the 4 KiB unit that has this number.
fn write(unit: u64, stamp: u64) -> Command {
    Command::write(unit * 4 * KIB, 4 * KIB).stamped(stamp)
}

fn cycle_power(sim: &mut Simulation) {
    sim.cut_power(0);
    while let Some(completion) = sim.next_completion(u64::MAX) {
        assert_eq!(completion.result, Err(CommandError::Lost));
    }
    sim.restore_power(0);
}

fn stamps<const UNITS: usize>(sim: &mut Simulation) -> [Option<u64>; UNITS] {
    std::array::from_fn(|unit| sim.stamp_at(0, unit as u64 * 4 * KIB))
}

#[test]
fn a_cut_brings_back_what_was_flushed_however_often_it_was_overwritten() {
    for name in ["nvme-slc-1tb", "hdd-7200"] {
        let mut sim = drive(name, &[]);
        run(&mut sim, 1, [write(0, 1), Command::flush(), write(0, 2), write(0, 3), write(1, 4)]);
        assert_eq!(stamps(&mut sim), [Some(3), Some(4)], "{name}");
        cycle_power(&mut sim);
        assert_eq!(stamps(&mut sim), [Some(1), None], "{name}");

        // What the first cut brought back is as safe as it was before.
        cycle_power(&mut sim);
        assert_eq!(stamps(&mut sim), [Some(1), None], "{name}");
    }
}

#[test]
fn a_drive_that_ignores_flushes_loses_a_flushed_write() {
    for name in ["textbook", "revodrive", "hdd-7200"] {
        for (edits, kept) in [(&[][..], Some(1)), (&[LIES], None)] {
            let mut sim = drive(name, edits);
            run(&mut sim, 1, [write(0, 1), Command::flush()]);
            cycle_power(&mut sim);
            assert_eq!(stamps(&mut sim), [kept], "{name} {edits:?}");
        }
    }
}

#[test]
fn in_time_the_full_pages_and_a_disks_cache_become_safe_without_a_flush() {
    for (name, edits, last) in
        [("textbook", &[LIES, LARGE_PAGES][..], None), ("hdd-7200", &[LIES], Some(1))]
    {
        let mut sim = drive(name, edits);
        run(&mut sim, 1, (0..5).map(|unit| write(unit, 1)));
        idle(&mut sim, 1);
        cycle_power(&mut sim);
        assert_eq!(stamps(&mut sim), [Some(1), Some(1), Some(1), Some(1), last], "{name}");
    }
}

#[test]
fn all_the_compressed_units_in_a_partly_filled_page_are_lost() {
    // Four of these units fill a page.
    let mut sim = drive("textbook", &[("controller.compresses_to", "0")]);
    run(&mut sim, 1, [Command::write(0, 28 * KIB).stamped(1).compressing_to(0.25)]);
    idle(&mut sim, 1);
    cycle_power(&mut sim);
    assert_eq!(stamps(&mut sim), [Some(1), Some(1), Some(1), Some(1), None, None, None]);
}

#[test]
fn capacitors_keep_a_completed_write_even_if_it_overtook_another() {
    let mut sim = drive("textbook", &[CAPACITORS, LIES, LARGE_PAGES]);
    run(&mut sim, 1, (0..4).map(|unit| write(unit, 1)));

    // The first write must wait for the rest of its unit to be read.
    sim.submit(0, 0, Command::write(0, 512).stamped(2));
    sim.submit(0, 1, write(1, 3));
    assert_eq!(sim.next_completion(u64::MAX).unwrap().tag, 1);
    cycle_power(&mut sim);
    assert_eq!(stamps::<4>(&mut sim)[1..], [Some(3), Some(1), Some(1)]);
}

#[test]
fn capacitors_do_not_keep_a_write_that_had_not_reached_the_drive() {
    let mut sim = drive("textbook", &[CAPACITORS]);
    sim.submit(0, 0, write(0, 1));
    cycle_power(&mut sim);
    assert_eq!(stamps(&mut sim), [None]);
}

#[test]
fn a_flush_that_the_cut_interrupts_makes_nothing_safe() {
    let mut sim = drive("textbook", &[LARGE_PAGES]);
    run(&mut sim, 1, [write(0, 1)]);
    sim.submit(0, 0, Command::flush());
    // The page takes 200 µs to program.
    assert_eq!(sim.next_completion(sim.now_ns() + 100_000), None);
    cycle_power(&mut sim);
    assert_eq!(stamps(&mut sim), [None]);
}

#[test]
fn a_cut_brings_back_nothing_from_before_an_erase() {
    let mut sim = drive("textbook", &[LARGE_PAGES]);
    run(&mut sim, 1, [write(0, 1), Command::flush(), write(0, 2), Command::erase()]);
    cycle_power(&mut sim);
    assert_eq!(stamps(&mut sim), [None]);
}

#[test]
fn only_the_drive_that_is_cut_fails_its_commands_and_only_until_it_has_power() {
    let model = edited_model("textbook", &[]);
    let mut sim = Simulation::with_power_cuts(&[model.clone(), model]).unwrap();
    sim.submit(1, 0, write(0, 1));
    sim.cut_power(0);
    sim.submit(0, 0, Command::read(0, 4 * KIB));
    while let Some(completion) = sim.next_completion(u64::MAX) {
        assert_eq!(completion.result.is_ok(), completion.bay == 1);
    }
    sim.restore_power(0);
    run(&mut sim, 1, [write(0, 1)]);
}

#[test]
fn remembering_the_buffers_changes_no_time_and_no_counter() {
    for name in ["textbook", "datacenter-400", "revodrive", "hdd-7200"] {
        let models = [edited_model(name, &[])];
        let outcomes =
            [Simulation::new(&models), Simulation::with_power_cuts(&models)].map(|sim| {
                let mut sim = sim.unwrap();
                let writes = random(Command::write, 64 * MIB, 16 * MIB).chain([Command::flush()]);
                (run(&mut sim, 32, writes), sim.counters(0))
            });
        assert_eq!(outcomes[0], outcomes[1], "{name}");
    }
}
