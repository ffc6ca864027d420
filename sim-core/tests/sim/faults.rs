//! Tests of the faults that a model's `[[fault]]` tables schedule.

use ssdrig_sim_core::{Command, CommandError, Simulation};

use crate::fixtures::edited_model;
use crate::workloads::{idle, run};

/// Returns a `textbook` drive that keeps stamps and has one fault, whose keys are `fault_keys`.
fn drive_with_fault(fault_keys: &str) -> Simulation {
    let faults = format!("[{{ {fault_keys} }}]");
    Simulation::with_stamps(&[edited_model("textbook", &[("fault", &faults)])]).unwrap()
}

/// Submits one command, waits for it, and returns its result.
fn execute(sim: &mut Simulation, command: Command) -> Result<(), CommandError> {
    sim.submit(0, 0, command);
    sim.next_completion(u64::MAX).unwrap().result
}

#[test]
fn a_bad_address_fails_from_its_time_on_and_its_neighbours_do_not() {
    let mut sim = drive_with_fault("kind = 'media-error', at_s = 1, offset_bytes = 8192");
    assert_eq!(execute(&mut sim, Command::read(8192, 4096)), Ok(()));

    idle(&mut sim, 1);
    assert_eq!(execute(&mut sim, Command::read(0, 4096)), Ok(()));
    assert_eq!(execute(&mut sim, Command::read(8192, 4096)), Err(CommandError::Media));
    assert_eq!(execute(&mut sim, Command::read(12_288, 4096)), Ok(()));
    assert_eq!(execute(&mut sim, Command::read(8192, 4096)), Err(CommandError::Media));
    assert_eq!(sim.counters(0).media_errors, 2);
}

#[test]
fn nothing_completes_during_a_stall() {
    let mut sim = drive_with_fault("kind = 'stall', at_s = 1, duration_s = 2.5");
    idle(&mut sim, 1);
    assert_eq!(run(&mut sim, 1, [Command::read(0, 4096)]), 2_500_000_000);
    assert!(run(&mut sim, 1, [Command::read(0, 4096)]) < 100_000);
}

#[test]
fn a_lost_drive_stays_lost() {
    let mut sim = drive_with_fault("kind = 'lost', at_s = 1");
    assert_eq!(execute(&mut sim, Command::flush()), Ok(()));
    assert!(!sim.is_lost(0));

    idle(&mut sim, 1);
    assert_eq!(execute(&mut sim, Command::flush()), Err(CommandError::Lost));
    assert_eq!(execute(&mut sim, Command::read(0, 512)), Err(CommandError::Lost));
    assert!(sim.is_lost(0));
}

/// Writes the first three units with `stamp`, idles for a second, and returns the units' stamps.
fn write_and_read_stamps(sim: &mut Simulation, stamp: u64) -> [u64; 3] {
    run(sim, 1, [Command::write(0, 12_288).stamped(stamp)]);
    idle(sim, 1);
    [0, 4096, 8192].map(|offset| sim.stamp_at(0, offset).unwrap())
}

#[test]
fn a_dropped_write_and_a_flipped_bit_succeed_and_show_only_in_the_data() {
    let cases = [("dropped-write", [1, 1, 1]), ("flipped-bit", [2, 2 | 1 << 63, 2])];
    for (kind, stamps_after_fault) in cases {
        // The first write comes before the fault's time, and the second triggers the fault.
        let mut sim = drive_with_fault(&format!("kind = '{kind}', at_s = 1, offset_bytes = 5000"));
        assert_eq!(write_and_read_stamps(&mut sim, 1), [1; 3], "{kind}");
        assert_eq!(write_and_read_stamps(&mut sim, 2), stamps_after_fault, "{kind}");
        assert_eq!(write_and_read_stamps(&mut sim, 3), [3; 3], "{kind}");
    }
}
