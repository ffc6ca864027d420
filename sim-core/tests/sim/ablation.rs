//! Ablation tests: each removes one mechanism from a model, and checks that its effect disappears.

use ssdrig_sim_core::{Command, Model, Simulation};

use crate::fixtures::{KeyEdit, MIB, REMOVE, edited_drive, scaled_down_ssd};
use crate::workloads::{assert_near, idle, mb_per_s, measure, random, run, sequential};

#[test]
fn without_its_bridge_the_electra_has_no_ceiling_on_random_writes() {
    let random_write_mb_per_s = |edits: &[KeyEdit]| {
        let mut sim = edited_drive("electra-max-960", edits);
        measure(&mut sim, 32, random(Command::write, 8192 * MIB, 256 * MIB)).mb_per_s
    };
    assert_near(random_write_mb_per_s(&[]), 22.0, 0.02);

    let one_controller = [("bridge", REMOVE), ("capacity_bytes", "480_103_981_056")];
    assert!(random_write_mb_per_s(&one_controller) > 100.0);
}

/// The sequential write rate of a used drive, as a fraction of its rate when it was new.
#[derive(Debug)]
struct RecoveredRate {
    after_trim: f64,
    after_erase: f64,
}

/// Fills a Vertex 3 and overwrites it at random, and then tries a TRIM and an erase to restore it.
fn vertex3_recovery(edits: &[KeyEdit]) -> RecoveredRate {
    let (mut sim, capacity) = scaled_down_ssd("vertex3-120", edits);
    let write_mb_per_s =
        |sim: &mut Simulation| measure(sim, 1, sequential(Command::write, 256 * MIB)).mb_per_s;
    let new_mb_per_s = write_mb_per_s(&mut sim);

    run(&mut sim, 32, sequential(Command::write, capacity));
    run(&mut sim, 32, random(Command::write, capacity, capacity));

    run(&mut sim, 1, [Command::trim(0, capacity)]);
    idle(&mut sim, 3600);
    let after_trim = write_mb_per_s(&mut sim) / new_mb_per_s;

    run(&mut sim, 1, [Command::erase()]);
    let after_erase = write_mb_per_s(&mut sim) / new_mb_per_s;
    RecoveredRate { after_trim, after_erase }
}

#[test]
fn without_its_quirk_trim_restores_the_vertex_3_and_with_it_only_an_erase_does() {
    let with_quirk = vertex3_recovery(&[]);
    assert!(with_quirk.after_trim < 0.7, "{with_quirk:?}");
    assert!(with_quirk.after_erase > 0.99, "{with_quirk:?}");

    let without_quirk = vertex3_recovery(&[("quirks", REMOVE)]);
    assert!(without_quirk.after_trim > 0.95, "{without_quirk:?}");
}

/// Returns the Mac Pro's model, with `old` replaced by `new` in its text.
fn edited_mac_pro(old: &str, new: &str) -> Model {
    let text = Model::builtin_text("mac-pro-2009").unwrap();
    assert!(text.contains(old));
    Model::parse(&text.replace(old, new)).unwrap()
}

/// Returns each bay's rate over ten seconds in which all four bays of `rig` read at once.
fn read_mb_per_s_by_bay(rig: Model) -> [f64; 4] {
    let mut sim = Simulation::new(&[rig]).unwrap();
    let read = Command::read(0, 4 * MIB);
    for bay in 0..4 {
        sim.submit(bay, 0, read);
    }

    let mut bytes_by_bay = [0; 4];
    while let Some(completion) = sim.next_completion(10_000_000_000) {
        bytes_by_bay[completion.bay] += 4 * MIB;
        sim.submit(completion.bay, 0, read);
    }
    bytes_by_bay.map(|bytes| mb_per_s(bytes, sim.now_ns()))
}

#[test]
fn without_its_weights_the_mac_pros_bays_read_at_equal_rates() {
    let weighted = read_mb_per_s_by_bay(Model::builtin("mac-pro-2009").unwrap());
    assert!(weighted[1] > 1.1 * weighted[2], "{weighted:?}");
    assert!(weighted[2] > 2.0 * weighted[3], "{weighted:?}");

    for rate in read_mb_per_s_by_bay(edited_mac_pro("read_weights", "# read_weights")) {
        assert_near(rate, 810.0 / 4.0, 0.01);
    }
}

#[test]
fn with_a_wider_link_the_mac_pros_four_bays_scale() {
    let wide_link = edited_mac_pro("read_mb_per_s = 810", "read_mb_per_s = 4000");
    for rate in read_mb_per_s_by_bay(wide_link) {
        assert_near(rate, 264.0, 0.01);
    }
}
