//! The formats that every later version must open, and the way from one to the next.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::Value;
use ssdrig_tests::{Home, copy_folder, flip_bit, home, includes};

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/fixtures/format-{format}"))
}

fn home_of(format: u32) -> Home {
    let home = home!();
    copy_folder(&fixture(format).join("home"), &home.path("state"));
    home
}

/// The `parts` of a fixture's `expected.json` each have commands, with what those must say.
fn assert_has(home: &Home, format: u32, parts: &[&str]) {
    let _coordinator = home.coordinator();
    let expected = fs::read(fixture(format).join("expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    for (command, expected) in parts.iter().flat_map(|part| expected[part].as_object().unwrap()) {
        assert!(includes(&home.json(command), expected), "{command}: {}", home.json(command));
    }
    home.run("store check", 0);
}

fn assert_opens_whole(format: u32) {
    assert_has(&home_of(format), format, &["store", "home"]);
    let restored = home!();
    restored.write("lab.backup", fs::read(fixture(format).join("lab.backup")).unwrap());
    restored.run("restore lab.backup", 0);
    assert_has(&restored, format, &["store"]);
}

#[test]
fn format_1_opens_whole() {
    assert_opens_whole(1);
}

#[test]
fn format_2_opens_whole() {
    assert_opens_whole(2);
    // Without its seal, as after a crash, it is read from its log.
    let crashed = home_of(2);
    fs::remove_file(crashed.path("state/store/sled.seal")).unwrap();
    assert_has(&crashed, 2, &["store", "home"]);
}

#[test]
fn a_baseline_of_any_format_holds_its_gate_for_the_same_step_and_no_other() {
    for format in [1, 2] {
        let home = home_of(format);
        home.write(
            "plan.toml",
            "step = [{ do = 'purge', fallback = ['overwrite'] },\n\
                     { name = 'w', do = 'random-write', rate = '100 IOPS', duration = '3s' }]\n\
             gate = [{ step = 'w', metric = 'iops', baseline = 'golden' }]",
        );
        assert_eq!(home.json("run plan.toml --sim textbook")["gates"][0]["verdict"], "pass");
        let other = home.run("run plan.toml --sim textbook --set w.block_size=8KiB --json", 3);
        assert_eq!(other.json()["gates"][0]["verdict"], "inconclusive");
    }
}

#[test]
fn damage_that_format_1_would_not_notice_is_named_by_the_upgrade() {
    let spoiled = |spoil: fn(&Home)| {
        let home = home_of(1);
        spoil(&home);
        let checked = home.run("store check", 3).stdout;
        assert!(home.path("state/store/format-1/sled/db").exists());
        checked
    };
    // The journal would write the samples again.
    let without_samples = spoiled(|home| {
        fs::remove_file(home.path("state/store/journal/1")).unwrap();
        fs::remove_file(home.path("state/store/samples/0/2")).unwrap();
    });
    assert!(without_samples.contains("run 2 is damaged"), "{without_samples}");
    let flipped = spoiled(|home| {
        flip_bit(
            &home.path("state/store/journal/1"),
            home.read("state/store/journal/1").len() - 10,
        );
    });
    assert!(flipped.contains("check the tokens"), "{flipped}");
}

/// The kills are spread over the time that a whole upgrade takes. `KILLS` says how many.
#[test]
fn an_upgrade_may_be_killed_at_any_instant() {
    let kills = std::env::var("KILLS").map_or(24, |it| it.parse().unwrap());
    let (calm, began) = (home_of(1), Instant::now());
    calm.run("runs", 0).said("upgraded to format 2");
    let whole = began.elapsed();
    for kill in 0..kills {
        let home = home_of(1);
        // The second kill may come while it clears up after the first.
        for share in [kill, kill * 7 % kills] {
            let upgrade = home.spawn("runs");
            std::thread::sleep(whole * share / kills);
            drop(upgrade);
        }
        assert_has(&home, 1, &["store", "home"]);
    }
}
