//! Every later version opens the homes and backups in `tests/fixtures`, one for each released
//! format. An upgrade from one format to the next loses nothing, even if it is killed.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::Value;
use ssdrig_tests::{Home, copy_folder, flip_bit, home, includes};

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/fixtures/format-{format}"))
}

/// Returns a new home that is a copy of the fixture of this store `format`.
fn home_in_format(format: u32) -> Home {
    let home = home!();
    copy_folder(&fixture(format).join("home"), &home.path("state"));
    home
}

/// Asserts that `home` holds what the fixture of this `format` does. Each section of the fixture's
/// `expected.json` maps commands to the JSON that they must print, and `sections` says which
/// sections to check.
fn assert_matches_fixture(home: &Home, format: u32, sections: &[&str]) {
    let _coordinator = home.start_coordinator();
    let expected = fs::read(fixture(format).join("expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    for section in sections {
        for (command, expected_json) in expected[section].as_object().unwrap() {
            let printed = home.json(command);
            assert!(includes(&printed, expected_json), "{command}: {printed}");
        }
    }
    home.run("store check", 0);
}

/// Asserts that both the home and the backup of this `format` open with nothing missing.
fn assert_opens_whole(format: u32) {
    assert_matches_fixture(&home_in_format(format), format, &["store", "home"]);

    let restored = home!();
    restored.write("lab.backup", fs::read(fixture(format).join("lab.backup")).unwrap());
    restored.run("restore lab.backup", 0);
    assert_matches_fixture(&restored, format, &["store"]);
}

#[test]
fn format_1_opens_whole() {
    assert_opens_whole(1);
}

#[test]
fn format_2_opens_whole() {
    assert_opens_whole(2);

    // Without its seal, as after a crash, the store is rebuilt from its log.
    let crashed = home_in_format(2);
    fs::remove_file(crashed.path("state/store/sled.seal")).unwrap();
    assert_matches_fixture(&crashed, 2, &["store", "home"]);
}

#[test]
fn a_baseline_of_any_format_holds_its_gate_for_the_same_step_and_no_other() {
    for format in [1, 2] {
        let home = home_in_format(format);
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
    let check_after = |damage: fn(&Home)| {
        let home = home_in_format(1);
        damage(&home);
        let checked = home.run("store check", 3).stdout;
        assert!(home.path("state/store/format-1/sled/db").exists());
        checked
    };

    // The journal must go too, or the samples would be written again from it.
    let without_samples = check_after(|home| {
        fs::remove_file(home.path("state/store/journal/1")).unwrap();
        fs::remove_file(home.path("state/store/samples/0/2")).unwrap();
    });
    assert!(without_samples.contains("run 2 is damaged"), "{without_samples}");

    let flipped = check_after(|home| {
        let journal = "state/store/journal/1";
        flip_bit(&home.path(journal), home.read(journal).len() - 10);
    });
    assert!(flipped.contains("check the tokens"), "{flipped}");
}

/// The kills are spread over the time that a whole upgrade takes. The environment variable
/// `KILLS` sets how many there are.
#[test]
fn an_upgrade_may_be_killed_at_any_instant() {
    let kills = std::env::var("KILLS").map_or(24, |text| text.parse().unwrap());
    let undisturbed = home_in_format(1);
    let began = Instant::now();
    undisturbed.run("runs", 0).assert_stderr_has("upgraded to format 2");
    let upgrade_time = began.elapsed();

    for kill in 0..kills {
        let home = home_in_format(1);
        // The second kill may come while the upgrade clears up after the first.
        for share in [kill, kill * 7 % kills] {
            let upgrade = home.spawn("runs");
            std::thread::sleep(upgrade_time * share / kills);
            drop(upgrade);
        }
        assert_matches_fixture(&home, 1, &["store", "home"]);
    }
}
