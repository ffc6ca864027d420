//! Repeats, and setting runs side by side.

use serde_json::Value;
use ssdrig_tests::{codes, home, list, number};

const WORN: [&str; 3] = [
    "do = 'purge'",
    "do = 'fill'",
    "name = 'w', do = 'random-write', queue_depth = 32, bytes = '1GB'",
];

fn difference(comparison: &Value) -> &Value {
    &list(&comparison["lines"]).last().unwrap()["values"][1]["difference"]
}

fn warns(comparison: &Value, words: &str) -> bool {
    list(&comparison["warnings"]).iter().any(|it| it.as_str().unwrap().contains(words))
}

#[test]
fn repeats_tell_chance_from_change_and_a_changed_plan_is_named() {
    let home = home!();
    home.plan(&WORN);
    for flags in [
        "--repeat 3 --seed 1",
        "--repeat 3 --seed 2",
        "--repeat 3 --seed 1 --set w.queue_depth=1 --set fill.span=90%",
        "--seed 3",
    ] {
        assert!(
            codes(&home.json(&format!("run plan.toml --sim textbook {flags}")), "w").is_empty()
        );
    }
    assert_eq!(
        Vec::from_iter(
            list(&home.json("report 1")["results"]).iter().map(|it| number(&it["repeat"]))
        ),
        [1., 1., 1., 2., 2., 2., 3., 3., 3.]
    );
    let [same, changed, once] = [2, 3, 4].map(|other| home.json(&format!("compare 1 {other}")));
    assert!(
        difference(&same)["detectable"] == false && list(&same["warnings"]).is_empty(),
        "{same}"
    );
    assert!(home.run("compare 1 2", 0).stdout.contains("no detectable change"));
    assert!(
        difference(&changed)["detectable"] == true
            && warns(&changed, "`fill` is")
            && warns(&changed, "at depth 1")
    );
    assert!(difference(&once)["detectable"].is_null() && warns(&once, "--repeat"));
}

#[test]
fn repeats_that_disagree_are_noisy() {
    let home = home!();
    home.plan(&["name = 'w', do = 'random-write', queue_depth = 32, bytes = '0.7x'"]);
    assert_eq!(codes(&home.json("run plan.toml --sim textbook --repeat 2"), "w"), ["noisy"]);
}

#[test]
fn a_simulated_drive_is_no_baseline_for_a_real_one() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.plan(&["do = 'sequential-write', bytes = '1MiB'"]);
    home.run("run plan.toml --sim textbook --drive disk --sim vertex2-50", 0);
    let comparison = home.json("compare 1");
    assert!(difference(&comparison).is_null() && warns(&comparison, "neither is a baseline"));
    assert!(difference(&home.json("compare 1:textbook 1:vertex2-50")).is_object());
    home.run("compare 1:disk", 2).said("name another run");
    home.run("compare 1:disc 1", 2).said("did you mean `disk`?");
}
