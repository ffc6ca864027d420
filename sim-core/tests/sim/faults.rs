//! Scheduled faults.

use ssdrig_sim_core::{Command, CommandError, Simulation};

use crate::bench::*;

fn with(fault: &str) -> Simulation {
    Simulation::with_stamps(&[edited("textbook", &[("fault", &format!("[{{ {fault} }}]"))])])
        .unwrap()
}

fn result(sim: &mut Simulation, command: Command) -> Result<(), CommandError> {
    sim.submit(0, 0, command);
    sim.next_completion(u64::MAX).unwrap().result
}

#[test]
fn a_bad_address_fails_from_its_time_on_and_its_neighbours_do_not() {
    let mut sim = with("kind = 'media-error', at_s = 1, offset_bytes = 8192");
    assert_eq!(result(&mut sim, Command::read(8192, 4096)), Ok(()));
    idle(&mut sim, 1);
    let results =
        [0, 8192, 12_288, 8192].map(|offset| result(&mut sim, Command::read(offset, 4096)));
    assert_eq!(results, [Ok(()), Err(CommandError::Media), Ok(()), Err(CommandError::Media)]);
    assert_eq!(sim.counters(0).media_errors, 2);
}

#[test]
fn nothing_is_answered_during_a_stall() {
    let mut sim = with("kind = 'stall', at_s = 1, duration_s = 2.5");
    idle(&mut sim, 1);
    assert_eq!(run(&mut sim, 1, [Command::read(0, 4096)]), 2_500_000_000);
    assert!(run(&mut sim, 1, [Command::read(0, 4096)]) < 100_000);
}

#[test]
fn a_lost_drive_stays_lost() {
    let mut sim = with("kind = 'lost', at_s = 1");
    assert!(result(&mut sim, Command::flush()).is_ok() && !sim.is_lost(0));
    idle(&mut sim, 1);
    let results =
        [Command::flush(), Command::read(0, 512)].map(|command| result(&mut sim, command));
    assert!(results == [Err(CommandError::Lost); 2] && sim.is_lost(0));
}

#[test]
fn a_dropped_write_and_a_flipped_bit_succeed_and_show_only_in_the_data() {
    for (kind, expected) in [("dropped-write", [1, 1, 1]), ("flipped-bit", [2, 2 | 1 << 63, 2])] {
        let mut sim = with(&format!("kind = '{kind}', at_s = 1, offset_bytes = 5000"));
        let mut write = |stamp| {
            run(&mut sim, 1, [Command::write(0, 12_288).stamped(stamp)]);
            idle(&mut sim, 1);
            [0, 4096, 8192].map(|offset| sim.stamp_at(0, offset).unwrap())
        };
        assert_eq!([write(1), write(2), write(3)], [[1; 3], expected, [3; 3]]);
    }
}
