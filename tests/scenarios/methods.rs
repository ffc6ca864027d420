//! Every built-in plan runs, and its report finds what the simulated drive was built to show: a
//! steady state, a cliff, or the effect of spare area.

use ssdrig_tests::{Home, column, finding, home, list, note_codes, number, row, rows};

use crate::assertions::{assert_contains, assert_near};
use crate::outputs::round_counts;

/// Writes `small.toml`, a model of the textbook drive, with a sixteenth of its flash.
fn write_small_model(home: &Home) {
    let model = home.run("models textbook", 0).stdout;
    home.write(
        "small.toml",
        model
            .replace("8_589_934_592", "536_870_912")
            .replace("pages_per_block = 256", "pages_per_block = 16"),
    );
}

#[test]
fn every_built_in_plan_runs_on_a_simulated_drive_and_on_a_file() {
    let home = home!();
    write_small_model(&home);
    for name in ["a", "b"] {
        home.enroll_file(name, "8MiB");
    }
    let plans = home.json("plans");
    assert_eq!(list(&plans["plans"]).len(), 24);

    for plan in column(&plans["plans"], "name") {
        // `--shorten` alone does not make these plans fit a test's drives and time.
        let overrides = match plan {
            "torture" | "idle-recovery" => "--set probe.bytes=4MiB",
            "bay-scaling" => "--set defaults.bytes=8MiB",
            "pts-iops" => "--set rounds.rounds=5 --set defaults.queue_depth=2",
            "pts-idle-recovery" => {
                "--set cycles-5s.rounds=2 --set cycles-10s.rounds=2 --set cycles-15s.rounds=2 \
                 --set cycles-25s.rounds=2 --set cycles-50s.rounds=2"
            }
            "storage-bench-2010" | "storage-bench-2011" => "--set trace.duration=1h",
            "endurance" => "--set mix.duration=1h",
            "spare-area" => "--set desktop.duration=1h",
            _ => "",
        };
        for drives in ["--sim small.toml --sim small.toml", "--drive a --drive b"] {
            let command = format!("run {plan} {drives} --shorten 100000 {overrides}");
            if plan == "power-loss" && drives.starts_with("--drive") {
                // No hook has been declared that could cut the power of these drives.
                home.run(&command, 2).assert_stderr_has("there is no [hook.power-cycle]");
                continue;
            }
            let report = home.json(&command);
            assert_eq!(report["verdict"], "pass", "{plan} {drives}");
            assert!(!list(&report["reports"][0]["lines"]).is_empty(), "{plan} {drives}");
        }
        if plan == "retention" {
            for name in ["a", "b"] {
                home.run(&format!("release {name}"), 0);
            }
        }
    }
}

#[test]
fn rounds_stop_once_steady_and_the_report_is_their_mean_over_the_window() {
    let home = home!();
    write_small_model(&home);
    home.write(
        "plan.toml",
        r#"
        step = [
            { do = "purge" },
            { do = "rounds", min_drive_writes = 2, track = [{}], step = [
                { name = "w", do = "random-write", queue_depth = 32, bytes = "0.25x" },
            ] },
        ]
        report = [
            { kind = "steady-state" },
            { kind = "table", metric = "iops" },
            { kind = "cliff" },
        ]
        "#,
    );

    let report = home.json("run plan.toml --sim small.toml");
    let rounds = rows(&report, "w");
    let iops: Vec<_> = rounds.iter().map(|round| number(&round["write"]["iops"])).collect();
    // The steady state is measured over the last five rounds, which must come after the cliff.
    let window = iops.last_chunk::<5>().unwrap();
    assert!((9..25).contains(&iops.len()), "{iops:?}");
    assert!(window[0] < iops[0] / 3.0, "{iops:?}");
    assert_eq!(rounds[8]["round"], 9);
    assert!(note_codes(&report, "rounds").is_empty());

    let steady_state = &report["reports"][0]["lines"][0];
    assert_eq!(steady_state["steady"], true);
    assert_eq!(steady_state["rounds"], iops.len());
    let reported_iops = number(&report["reports"][1]["lines"][0]["values"][0]);
    let window_mean = window.iter().sum::<f64>() / 5.0;
    assert!((reported_iops - window_mean).abs() < 1e-6);
    assert!(finding(&report, 2, 0).starts_with("The cliff is after"), "{}", report["reports"][2]);

    // Five short rounds end before the cliff, so they look steady on the fresh drive's plateau.
    let early = home
        .json("run plan.toml --sim small.toml --set rounds.min_drive_writes=0 --set w.bytes=0.1x");
    assert_eq!(note_codes(&early, "w"), ["early-plateau"]);
    assert_contains(finding(&early, 0, 0), "may yet fall");

    let cut_short = home.json("run plan.toml --sim small.toml --set rounds.rounds=7");
    assert_eq!(note_codes(&cut_short, "rounds"), ["not-steady", "too-few-writes"]);
    assert_eq!(rows(&cut_short, "w")[6]["validity"], "caveat");
    assert_contains(finding(&cut_short, 0, 0), "not steady after 7 rounds");
}

#[test]
fn drives_that_run_together_play_rounds_until_both_are_steady() {
    let home = home!();
    write_small_model(&home);
    home.write(
        "plan.toml",
        r#"
        target.together = true
        step = [{ do = "rounds", track = [{}], step = [
            { name = "w", do = "random-write", queue_depth = 32, bytes = "128MiB" },
        ] }]
        "#,
    );

    let together = round_counts(&home.json("run plan.toml --sim small.toml --sim textbook"));
    let textbook_alone = round_counts(&home.json("run plan.toml --sim textbook"));

    assert_eq!(textbook_alone, [5.0]);
    assert!(together[0] > 5.0, "{together:?}");
    assert_eq!(together[0], together[1]);
}

#[test]
fn the_cliff_is_where_the_cache_ends_and_a_drive_without_one_has_none() {
    let home = home!();
    let report =
        home.json("run write-cliff --sim nvme-slc-1tb --sim textbook --set write.bytes=0.45x");

    // The model is fitted to a published cache of 341 GB. The two rates are in MB/s.
    let cliff = &report["reports"][0]["lines"][0]["cliff"];
    assert_near(&cliff["bytes"], 341e9, 0.1);
    assert_near(&cliff["before"], 4000.0, 0.1);
    assert_near(&cliff["after"], 450.0, 0.1);
    assert!(finding(&report, 0, 0).starts_with("The cliff is after"));
    assert!(finding(&report, 0, 1).starts_with("There is no cliff"));
}

#[test]
fn spare_area_buys_speed() {
    let home = home!();
    write_small_model(&home);
    let report =
        home.json("run spare-area --sim small.toml --shorten 100 --set desktop.duration=100s");

    // Each line of the table leaves more of the drive spare than the line before.
    let iops: Vec<_> = list(&report["reports"][1]["lines"])
        .iter()
        .map(|line| number(&line["values"][0]))
        .collect();
    assert!(iops.is_sorted(), "{iops:?}");
    assert!(iops[3] > 3.0 * iops[0], "{iops:?}");
    assert!(finding(&report, 1, 3).starts_with("With 30% of the drive left out"));
}

#[test]
fn the_electras_torture_proves_little_and_the_revodrive_has_no_figure_after_trim() {
    let home = home!();
    let report = home.json("run torture --sim electra-max-960 --sim revodrive --shorten 60");

    // The first drive is too large for the shortened torture to write all of it.
    assert_eq!(row(&report, "torture")["drive"], "electra-max-960");
    assert!(note_codes(&report, "torture").contains(&"too-few-writes"));
    assert_contains(finding(&report, 0, 0), "proves little");

    // The second drive has no TRIM.
    let rate_after_trim = &report["reports"][0]["lines"][1]["values"][2];
    assert!(rate_after_trim.is_null());
    assert_eq!(rows(&report, "after-trim")[1]["validity"], "invalid");
}
