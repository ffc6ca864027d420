//! Verifying finds corrupt, stale and misplaced data, gives its address, and raises no false alarm.
//! Hooks that change the enrolled file stand in for a drive that damages its data.

use serde_json::json;
use ssdrig_tests::{Home, column, home, note_codes, number, row};

use crate::assertions::assert_contains;

/// Returns a home with an enrolled file, `disk`, and three hooks:
///
/// - `save` copies the file to `saved.img`;
/// - `cut` puts that copy back, as a power cut might;
/// - `damage` runs `damage_script`.
fn home_with_hooks(size: &str, damage_script: &str) -> Home {
    let home = home!();
    home.enroll_file("disk", size);
    home.write_agent_config(&format!(
        r#"hook.save.command = ["cp", "{{device}}", "saved.img"]
        hook.cut = {{ command = ["dd", "if=saved.img", "of=disk.img", "conv=notrunc"], effect = "power-cycle" }}
        hook.damage.command = ["sh", "-ec", '''{damage_script}''']"#
    ));
    home
}

const SAVE_STEP: &str = "do = 'hook', hook = 'save'";
const DAMAGE_STEP: &str = "do = 'hook', hook = 'damage'";

/// The writes of this step cannot be verified.
const SEARCH: &str =
    "name = 'search', do = 'random-write', latency_target = '1s', duration = '10ms'";

#[test]
fn corrupt_stale_and_misplaced_blocks_are_told_apart_with_their_addresses() {
    // Block 10 gets its old data back, block 20 gets a copy of block 3, and the first sector of
    // block 30 is overwritten.
    let write_block = "dd of=disk.img conv=notrunc bs=4k count=1";
    let script = format!(
        "{write_block} if=saved.img skip=10 seek=10; \
         {write_block} if=disk.img skip=3 seek=20; \
         printf damage | {write_block} seek=30"
    );
    let home = home_with_hooks("4MiB", &script);
    home.write_plan(&[
        "do = 'fill'",
        SAVE_STEP,
        "do = 'random-write', permutation = true, bytes = '1x', data = '40%'",
        DAMAGE_STEP,
        "do = 'verify'",
    ]);

    let report = home.run("run plan.toml --drive disk --json", 1).json();

    let found = &row(&report, "verify")["verify"];
    assert_eq!(found["stale"], json!([{"offset": 40960, "bytes": 4096, "belongs_at": null}]));
    assert_eq!(found["misplaced"], json!([{"offset": 81920, "bytes": 4096, "belongs_at": 12288}]));
    assert_eq!(found["corrupt"], json!([{"offset": 122880, "bytes": 512, "belongs_at": null}]));
    assert_eq!(found["checked_bytes"], 4 << 20);
    assert_eq!(report["verdict"], "fail");
    assert_contains(&home.run("report 1", 0).stdout, "512B at byte 122880");
    home.run("run plan.toml --drive disk", 4)
        .assert_stderr_has("quarantined")
        .assert_stderr_has("data-corrupt");
}

#[test]
fn an_earlier_runs_data_does_not_hide_a_dropped_write() {
    let home = home_with_hooks("1MiB", "dd if=saved.img of=disk.img conv=notrunc");
    home.write_plan(&["do = 'fill'", SAVE_STEP]);
    home.run("run plan.toml --drive disk --seed 1", 0);

    // The second run has the same seed, and the hook puts the first run's data back.
    home.write_plan(&["do = 'fill'", DAMAGE_STEP, "do = 'verify'"]);
    let report = home.run("run plan.toml --drive disk --seed 1 --json", 1).json();
    assert_eq!(row(&report, "verify")["verify"]["stale_bytes"], 1 << 20);
}

#[test]
fn mixed_io_at_depth_32_on_16_blocks_raises_no_false_alarm_and_a_flipped_bit_is_found() {
    // The script flips one bit of byte 5000, which is in the sector at 4608.
    let flip = r"byte=$(od -An -tu1 -j5000 -N1 disk.img); octal=$(printf %o $((byte ^ 4)))
        printf %b \\0$octal | dd of=disk.img bs=1 seek=5000 conv=notrunc";
    let home = home_with_hooks("1MiB", flip);
    let mixed =
        "do = 'random-mixed', span = '64KiB', queue_depth = 32, bytes = '1000x', verify = true";
    home.write_plan(&[
        mixed,
        "name = 'before', do = 'verify'",
        DAMAGE_STEP,
        "name = 'after', do = 'verify'",
    ]);

    let report = home.run("run plan.toml --drive disk --json", 1).json();

    assert_eq!(column(&report["results"], "status"), ["done", "done", "done", "failed"]);
    assert!(number(&row(&report, "random-mixed")["verify"]["intact_bytes"]) > 30e6);
    assert_eq!(
        row(&report, "after")["verify"]["corrupt"],
        json!([{"offset": 4608, "bytes": 512, "belongs_at": null}])
    );
}

#[test]
fn after_a_power_cycle_unflushed_writes_may_be_missing_and_flushed_ones_may_not() {
    for (step_before_cut, status, lost_bytes_key, code) in [
        ("do = 'idle', duration = '1ms'", 0, "unflushed_bytes", "unflushed-lost"),
        ("do = 'flush'", 1, "stale_bytes", "data-stale"),
    ] {
        let home = home_with_hooks("1MiB", "true");
        let write = "do = 'sequential-write', bytes = '256KiB'";
        home.write_plan(&[
            "do = 'fill'",
            "do = 'flush'",
            SAVE_STEP,
            write,
            step_before_cut,
            "do = 'hook', hook = 'cut'",
            "do = 'verify'",
        ]);

        let report = home.run("run plan.toml --drive disk --json", status).json();

        let found = &row(&report, "verify")["verify"];
        assert_eq!(found[lost_bytes_key], 256 << 10);
        assert_eq!(found["intact_bytes"], 768 << 10);
        assert_eq!(note_codes(&report, "verify")[0], code);
    }
}

#[test]
fn a_volumes_flaw_has_the_volumes_address_and_only_its_member_is_quarantined() {
    let home = home_with_hooks("1MiB", "printf damage | dd of=disk.img bs=4k seek=17 conv=notrunc");
    home.enroll_file("first", "1MiB");
    home.write_plan(&[
        "do = 'fill', block_size = '1MiB', workers = 2",
        DAMAGE_STEP,
        "do = 'verify'",
    ]);
    let report = home
        .run("run plan.toml --drive first --drive disk --set target.stripe=64KiB --json", 1)
        .json();

    // The damage is 4 KiB into the second stripe of the second member, which is the volume's fourth
    // stripe.
    assert_eq!(row(&report, "verify")["verify"]["corrupt"][0]["offset"], (3 * 64 + 4) << 10);
    assert_eq!(column(&home.json("drives")["drives"], "state"), ["quarantined", "local"]);
}

#[test]
fn a_simulated_drive_is_verified_through_its_cleaning_and_its_faults_are_found() {
    let home = home!();
    let write = "do = 'random-mixed', reads = '10%', queue_depth = 16, workers = 2, \
                 bytes = '2GB', verify = true";
    home.write_plan(&["do = 'fill'", write, "do = 'verify'"]);
    let healthy = home.json("run plan.toml --sim textbook");
    assert!(number(&row(&healthy, "random-mixed")["write_amplification"]) > 2.0);
    assert_eq!(row(&healthy, "verify")["verify"]["intact_bytes"], 8u64 << 30);

    let faults = "fault = [{ kind = 'dropped-write', at_s = 0, offset_bytes = 0 }, \
                  { kind = 'flipped-bit', at_s = 0, offset_bytes = 999999 }]";
    home.write("faulty.toml", format!("{faults}\n{}", home.run("models textbook", 0).stdout));
    home.write_plan(&["do = 'fill', span = '16MiB'", "do = 'verify'"]);
    let faulty = home.run("run plan.toml --sim faulty.toml --json", 1).json();
    let found = &row(&faulty, "verify")["verify"];
    // The dropped write is one 128 KiB block of the fill, and the flipped bit is in the sector that
    // starts at 999,424.
    assert_eq!(found["stale_bytes"], 128 << 10);
    assert_eq!(found["corrupt"][0]["offset"], 999_424);
}

#[test]
fn what_cannot_be_verified_is_refused_before_the_first_write() {
    let home = home_with_hooks("1MiB", "true");
    home.write_plan(&["do = 'verify'"]);
    home.run("run plan.toml --drive disk", 2).assert_stderr_has("add a fill");
    home.write_plan(&["do = 'fill'", SEARCH, "do = 'verify'"]);
    home.run("run plan.toml --drive disk", 2).assert_stderr_has("latency_target");
    assert_eq!(home.read("disk.img"), vec![0; 1 << 20]);
}

#[test]
fn a_verify_checks_all_that_it_can_and_says_when_that_is_only_a_part() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write("reads.trace", "0 0 0 8 1\n");
    let reading_replay = "do = 'replay', trace = 'reads.trace'";
    let mixed_sizes = "name = 'mix', do = 'random-write', block_size = '4KiB..8KiB', bytes = '1x'";
    let one_write = "do = 'random-write', bytes = '4KiB'";
    let fill = "name = 'refill', do = 'fill'";

    for (first, second, intact_bytes, is_partial) in [
        (reading_replay, one_write, 1 << 20, false),
        (mixed_sizes, one_write, 1 << 20, false),
        (SEARCH, one_write, 4096, true),
        (SEARCH, fill, 1 << 20, false),
    ] {
        home.write_plan(&["do = 'fill'", first, second, "do = 'verify'"]);
        let report = home.json("run plan.toml --drive disk");
        assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], intact_bytes, "{first}");
        assert_eq!(note_codes(&report, "verify").contains(&"partly-verified"), is_partial);
    }
}
