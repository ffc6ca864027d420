//! Take a mechanism out of a model, and its effect goes with it.

use ssdrig_sim_core::{Command, Model, Simulation};

use crate::bench::*;

#[test]
fn without_its_bridge_the_electra_has_no_ceiling_on_random_writes() {
    let rate = |changes: &[_]| {
        let mut sim = Simulation::new(&[edited("electra-max-960", changes)]).unwrap();
        measure(&mut sim, 32, random(Command::write, 8192 * MIB, 256 * MIB)).0
    };
    assert_near(rate(&[]), 22.0, 0.02);
    assert!(rate(&[("bridge", ""), ("capacity_bytes", "480_103_981_056")]) > 100.0);
}

#[test]
fn without_its_quirk_trim_restores_the_vertex_3_and_with_it_only_an_erase_does() {
    let probes = |changes: &[_]| {
        let (mut sim, capacity) = small("vertex3-120", changes);
        let probe = |sim: &mut Simulation| measure(sim, 1, sequential(Command::write, 256 * MIB)).0;
        let clean = probe(&mut sim);
        run(&mut sim, 32, sequential(Command::write, capacity));
        run(&mut sim, 32, random(Command::write, capacity, capacity));
        run(&mut sim, 1, [Command::trim(0, capacity)]);
        idle(&mut sim, 3600);
        let trimmed = probe(&mut sim);
        run(&mut sim, 1, [Command::erase()]);
        (trimmed / clean, probe(&mut sim) / clean)
    };
    let (faulty, sound) = (probes(&[]), probes(&[("quirks", "")]));
    assert!(faulty.0 < 0.7 && faulty.1 > 0.99, "{faulty:?}");
    assert!(sound.0 > 0.95, "{sound:?}");
}

/// Each bay's rate over ten seconds in which all four read, with the rig's text edited.
fn mac_pro_reads(from: &str, to: &str) -> [f64; 4] {
    let text = Model::builtin_text("mac-pro-2009").unwrap();
    assert!(text.contains(from));
    let mut sim = Simulation::new(&[Model::parse(&text.replace(from, to)).unwrap()]).unwrap();
    let (read, mut bytes) = (Command::read(0, 4 * MIB), [0; 4]);
    (0..4).for_each(|bay| sim.submit(bay, 0, read));
    while let Some(done) = sim.next_completion(10_000_000_000) {
        bytes[done.bay] += 4 * MIB;
        sim.submit(done.bay, 0, read);
    }
    bytes.map(|bytes| mb_per_s(bytes, sim.now_ns()))
}

#[test]
fn with_fair_arbitration_the_mac_pros_bays_have_no_order() {
    let weighted = mac_pro_reads("", "");
    assert!(weighted[1] > 1.1 * weighted[2] && weighted[2] > 2.0 * weighted[3], "{weighted:?}");
    let fair = mac_pro_reads("read_weights", "# read_weights");
    fair.into_iter().for_each(|rate| assert_near(rate, 810.0 / 4.0, 0.01));
}

#[test]
fn with_a_wider_link_the_mac_pros_four_bays_scale() {
    let wide = mac_pro_reads("read_mb_per_s = 810", "read_mb_per_s = 4000");
    wide.into_iter().for_each(|rate| assert_near(rate, 264.0, 0.01));
}
