//! `ssdrig compare` uses repeats to tell a real change from chance, and warns when two runs are not
//! alike.

use serde_json::Value;
use ssdrig_tests::{home, list, note_codes, number};

use crate::assertions::assert_contains;

/// The steps of a plan whose last one, `w`, writes at random to a full drive.
const FULL_DRIVE_STEPS: [&str; 3] = [
    "do = 'purge'",
    "do = 'fill'",
    "name = 'w', do = 'random-write', queue_depth = 32, bytes = '1GB'",
];

/// Returns how the second side of a comparison differs from the first, at the last step.
fn difference(comparison: &Value) -> &Value {
    &list(&comparison["lines"]).last().unwrap()["values"][1]["difference"]
}

#[track_caller]
fn assert_warns(comparison: &Value, words: &str) {
    let warnings = list(&comparison["warnings"]);
    let has_words = |warning: &Value| warning.as_str().unwrap().contains(words);
    assert!(warnings.iter().any(has_words), "no \"{words}\" in: {warnings:?}");
}

#[test]
fn repeats_tell_chance_from_change_and_a_changed_plan_is_named() {
    let home = home!();
    home.write_plan(&FULL_DRIVE_STEPS);
    for flags in [
        "--repeat 3 --seed 1",
        "--repeat 3 --seed 2",
        "--repeat 3 --seed 1 --set w.queue_depth=1 --set fill.span=90%",
        "--seed 3",
    ] {
        let report = home.json(&format!("run plan.toml --sim textbook {flags}"));
        assert!(note_codes(&report, "w").is_empty());
    }
    let first = home.json("report 1");
    let repeats: Vec<_> =
        list(&first["results"]).iter().map(|row| number(&row["repeat"])).collect();
    assert_eq!(repeats, [1., 1., 1., 2., 2., 2., 3., 3., 3.]);

    let other_seed = home.json("compare 1 2");
    assert_eq!(difference(&other_seed)["detectable"], false, "{other_seed}");
    assert!(list(&other_seed["warnings"]).is_empty(), "{other_seed}");
    assert_contains(&home.run("compare 1 2", 0).stdout, "no detectable change");

    let changed_plan = home.json("compare 1 3");
    assert_eq!(difference(&changed_plan)["detectable"], true);
    assert_warns(&changed_plan, "`fill` is");
    assert_warns(&changed_plan, "at depth 1");

    let not_repeated = home.json("compare 1 4");
    assert!(difference(&not_repeated)["detectable"].is_null());
    assert_warns(&not_repeated, "--repeat");
}

#[test]
fn repeats_that_disagree_are_noisy() {
    let home = home!();

    // The plan has no purge, so only the second repeat runs into garbage collection.
    home.write_plan(&["name = 'w', do = 'random-write', queue_depth = 32, bytes = '0.7x'"]);
    assert_eq!(note_codes(&home.json("run plan.toml --sim textbook --repeat 2"), "w"), ["noisy"]);
}

#[test]
fn a_simulated_drive_is_no_baseline_for_a_real_one() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write_plan(&["do = 'sequential-write', bytes = '1MiB'"]);
    home.run("run plan.toml --sim textbook --drive disk --sim vertex2-50", 0);

    let comparison = home.json("compare 1");
    assert!(difference(&comparison).is_null());
    assert_warns(&comparison, "no difference between them is computed");
    assert!(difference(&home.json("compare 1:textbook 1:vertex2-50")).is_object());
    home.run("compare 1:disk", 2).assert_stderr_has("name another run");
    home.run("compare 1:disc 1", 2).assert_stderr_has("did you mean `disk`?");
}
