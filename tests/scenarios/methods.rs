//! The built-in methods, and what their reports find.

use ssdrig_tests::{Home, codes, column, finding, home, list, number, row, rows};

/// `small.toml`: the textbook drive, with a sixteenth of its flash.
fn small(home: &Home) {
    let model = home.run("models textbook", 0).stdout;
    home.write(
        "small.toml",
        model
            .replace("8_589_934_592", "536_870_912")
            .replace("pages_per_block = 256", "pages_per_block = 16"),
    );
}

#[test]
fn all_sixteen_plans_run_on_a_simulated_drive_and_on_a_file() {
    let home = home!();
    small(&home);
    ["a", "b"].iter().for_each(|name| home.enroll_file(name, "8MiB"));
    let plans = home.json("plans");
    assert_eq!(list(&plans["plans"]).len(), 16);
    for plan in column(&plans["plans"], "name") {
        let sets = match plan {
            "torture" | "idle-recovery" => "--set probe.bytes=4MiB",
            "bay-scaling" => "--set defaults.bytes=8MiB",
            "pts-iops" => "--set rounds.rounds=5 --set defaults.queue_depth=2",
            "pts-idle-recovery" => {
                "--set cycles-5s.rounds=2 --set cycles-10s.rounds=2 --set cycles-15s.rounds=2 --set cycles-25s.rounds=2 --set cycles-50s.rounds=2"
            }
            "storage-bench-2010" | "storage-bench-2011" => "--set trace.duration=1h",
            "spare-area" => "--set desktop.duration=1h",
            _ => "",
        };
        for drives in ["--sim small.toml --sim small.toml", "--drive a --drive b"] {
            let report = home.json(&format!("run {plan} {drives} --shorten 100000 {sets}"));
            assert!(
                report["verdict"] == "pass" && !list(&report["reports"][0]["lines"]).is_empty(),
                "{plan} {drives}"
            );
        }
    }
}

#[test]
fn rounds_stop_once_steady_and_the_report_is_their_mean_over_the_window() {
    let home = home!();
    small(&home);
    home.write(
        "plan.toml",
        r#"
        step = [
            { do = "purge" },
            { do = "rounds", min_drive_writes = 2, track = [{}], step = [{ name = "w", do = "random-write", queue_depth = 32, bytes = "0.25x" }] },
        ]
        report = [{ kind = "steady-state" }, { kind = "table", metric = "iops" }, { kind = "cliff" }]
        "#,
    );
    let report = home.json("run plan.toml --sim small.toml");
    let rates: Vec<_> = rows(&report, "w").iter().map(|it| number(&it["write"]["iops"])).collect();
    let window = rates.last_chunk::<5>().unwrap();
    let line = &report["reports"][0]["lines"][0];
    assert!((9..25).contains(&rates.len()) && window[0] < rates[0] / 3.0, "{rates:?}");
    assert!(
        line["steady"] == true
            && line["rounds"] == rates.len()
            && rows(&report, "w")[8]["round"] == 9
    );
    assert!(
        (number(&report["reports"][1]["lines"][0]["values"][0]) - window.iter().sum::<f64>() / 5.0)
            .abs()
            < 1e-6
    );
    assert!(codes(&report, "rounds").is_empty());

    let early = home
        .json("run plan.toml --sim small.toml --set rounds.min_drive_writes=0 --set w.bytes=0.1x");
    assert!(
        codes(&early, "w") == ["early-plateau"] && finding(&early, 0, 0).contains("may yet fall")
    );
    assert!(finding(&report, 2, 0).starts_with("The cliff is after"), "{}", report["reports"][2]);

    let cut = home.json("run plan.toml --sim small.toml --set rounds.rounds=7");
    assert_eq!(codes(&cut, "rounds"), ["not-steady", "too-few-writes"]);
    assert!(
        rows(&cut, "w")[6]["validity"] == "caveat"
            && finding(&cut, 0, 0).contains("not steady after 7 rounds")
    );
}

#[test]
fn drives_that_run_together_play_rounds_until_both_are_steady() {
    let home = home!();
    small(&home);
    home.write(
        "plan.toml",
        r#"
        target.together = true
        step = [{ do = "rounds", track = [{}], step = [{ name = "w", do = "random-write", queue_depth = 32, bytes = "128MiB" }] }]
        "#,
    );
    let counts = |drives: &str| {
        Vec::from_iter(
            rows(&home.json(&format!("run plan.toml {drives}")), "rounds")
                .iter()
                .map(|it| number(&it["rounds"]["count"])),
        )
    };
    let [both, other] = ["--sim small.toml --sim textbook", "--sim textbook"].map(counts);
    assert!(other == [5.0] && both[0] > 5.0 && both[0] == both[1], "{both:?}");
}

#[test]
fn the_cliff_is_where_the_cache_ends_and_a_drive_without_one_has_none() {
    let home = home!();
    let report =
        home.json("run write-cliff --sim nvme-slc-1tb --sim textbook --set write.bytes=0.45x");
    let cliff = &report["reports"][0]["lines"][0]["cliff"];
    let near = |key: &str, expected: f64| (number(&cliff[key]) / expected - 1.0).abs() < 0.1;
    assert!(near("bytes", 341e9) && near("before", 4000.0) && near("after", 450.0), "{cliff}");
    assert!(
        finding(&report, 0, 0).starts_with("The cliff is after")
            && finding(&report, 0, 1).starts_with("There is no cliff")
    );
}

#[test]
fn spare_area_buys_speed() {
    let home = home!();
    small(&home);
    let report =
        home.json("run spare-area --sim small.toml --shorten 100 --set desktop.duration=100s");
    let iops: Vec<_> =
        list(&report["reports"][1]["lines"]).iter().map(|it| number(&it["values"][0])).collect();
    assert!(iops.is_sorted() && iops[3] > 3.0 * iops[0], "{iops:?}");
    assert!(finding(&report, 1, 3).starts_with("With 30% of the drive left out"));
}

#[test]
fn the_electras_torture_proves_little_and_the_revodrive_has_no_figure_after_trim() {
    let home = home!();
    let report = home.json("run torture --sim electra-max-960 --sim revodrive --shorten 60");
    assert!(
        codes(&report, "torture").contains(&"too-few-writes")
            && finding(&report, 0, 0).contains("proves little")
    );
    let after_trim = |line: usize| &report["reports"][0]["lines"][line]["values"][2];
    assert!(after_trim(1).is_null() && rows(&report, "after-trim")[1]["validity"] == "invalid");
    assert_eq!(row(&report, "torture")["drive"], "electra-max-960");
}
