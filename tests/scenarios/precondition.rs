//! A `precondition` step brings a drive to the steady state of random writes in about one pass.

use ssdrig_tests::{Home, home, note_codes, number, row};

use crate::assertions::{assert_contains, assert_near};

/// The capacity of the model that [`write_model`] writes, which is 1024 of its erase blocks.
const CAPACITY_BYTES: f64 = 1_073_741_824.0;

/// Writes `small.toml`, the textbook drive with an eighth of its capacity on two dies.
fn write_model(home: &Home, blocks_per_die: u32) {
    let model = home.run("models textbook", 0).stdout;
    home.write(
        "small.toml",
        model
            .replace("8_589_934_592", "1_073_741_824")
            .replace("channels = 8", "channels = 2")
            .replace("dies = 16", "dies = 2")
            .replace("blocks_per_die = 551", &format!("blocks_per_die = {blocks_per_die}")),
    );
}

#[test]
fn one_pass_gives_the_steady_write_amplification_at_three_spare_factors() {
    let home = home!();
    for (blocks_per_die, spare_percent, workers) in [(551, 7.6, 1), (589, 15.0, 3), (655, 28.0, 1)]
    {
        write_model(&home, blocks_per_die);
        home.write_plan(&[
            &format!("do = 'precondition', spare = '{spare_percent}%', workers = {workers}"),
            "name = 'next', do = 'random-write', queue_depth = 32, bytes = '0.1x'",
            "name = 'settle', do = 'random-write', queue_depth = 32, bytes = '1x'",
            "name = 'steady', do = 'random-write', queue_depth = 32, bytes = '0.5x'",
        ]);

        let report = home.json("run plan.toml --sim small.toml");

        let written_bytes = &row(&report, "precondition")["write"]["bytes"];
        assert_near(written_bytes, CAPACITY_BYTES * (1.02 + spare_percent / 100.0), 0.0001);
        let steady = number(&row(&report, "steady")["write_amplification"]);
        assert!(steady > 2.0, "{steady}");
        assert_near(&row(&report, "next")["write_amplification"], steady, 0.05);
    }
}

#[test]
fn a_precondition_leaves_no_block_unwritten() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write(
        "plan.toml",
        r#"
        step = [
            { do = "purge", fallback = "discard" },
            { do = "precondition", workers = 3, spare = "100%", data = "0xff" },
            { name = "read", do = "random-read", bytes = "1MiB" },
        ]
        "#,
    );

    let report = home.json("run plan.toml --drive disk");

    assert_near(&row(&report, "precondition")["write"]["bytes"], 2.02 * 4_194_304.0, 0.001);
    assert!(home.read("disk.img").iter().all(|byte| *byte == 0xff));
    assert!(!note_codes(&report, "read").contains(&"read-unwritten"));
}

#[test]
fn check_shows_what_a_precondition_writes_and_refuses_keys_that_it_lacks() {
    let home = home!();
    home.write_plan(&["do = 'precondition'"]);
    let checked = home.run("check plan.toml --sim textbook", 0).stdout;
    assert_contains(&checked, "precondition, 4KiB at depth 32");
    assert_contains(&checked, "assuming 15% spare");
    // That is 1.17 times 8 GiB.
    assert_contains(&checked, "10.1 GB");

    for (keys, message) in [
        ("duration = '1s'", "`duration` means nothing to a `precondition` step"),
        ("zipf = 0.9", "`zipf` means nothing to a `precondition` step"),
        ("spare = '0.15'", "is not a percentage"),
        ("block_size = '4KiB..8KiB'", "give it one block_size"),
    ] {
        home.write_plan(&[&format!("do = 'precondition', {keys}")]);
        assert_contains(&home.run("check plan.toml", 2).stderr, message);
    }
}
