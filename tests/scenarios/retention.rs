//! Pruning deletes old runs, by hand or by `keep_runs`, and frees their disk space. It spares
//! baselines, and does not empty a lab unasked.

use ssdrig_tests::host::disk_bytes;
use ssdrig_tests::{column, eventually, home, list};

#[test]
fn pruning_frees_the_disk_and_spares_baselines() {
    let home = home!();
    home.write_plan(&["do = 'random-write', rate = '1 IOPS', duration = '10h'"]);
    for _ in 0..4 {
        home.run("run plan.toml --sim textbook", 0);
    }
    home.run("baseline pin golden 2", 0);
    let bytes_before = disk_bytes(&home.path("state"));
    let baseline_report = home.json("report 2");
    // Each of the four runs has 36,000 samples, and a sample must take under 100 bytes.
    assert!(bytes_before < 4 * 36_000 * 100, "{bytes_before}");

    assert_eq!(home.json("prune --older-than 1h")["runs"], 0);
    assert_eq!(home.json("prune --older-than 3650d")["runs"], 0);
    home.run("prune --older-than 3m", 2).assert_stderr_has("such as 90d");

    home.write("state/lab.toml", "keep_runs = '1ms'");
    let coordinator = home.start_coordinator();
    eventually("retention", || column(&home.json("runs")["runs"], "run") == ["2"]);
    drop(coordinator);

    assert_eq!(home.json("report 2"), baseline_report);
    assert!(disk_bytes(&home.path("state")) < bytes_before / 2);
}

#[test]
fn retention_asks_before_it_deletes_nearly_everything() {
    let home = home!();
    home.write_plan(&["do = 'flush'"]);
    for _ in 0..3 {
        home.run("run plan.toml --sim textbook", 0);
    }
    home.write("state/lab.toml", "keep_runs = '1ms'");

    let coordinator = home.start_coordinator();
    coordinator.await_stderr("would delete 3 of the lab's 3 runs, and has stopped");
    assert_eq!(list(&home.json("runs")["runs"]).len(), 3);
    assert_eq!(home.json("prune --older-than 1ms")["runs"], 3);
}
