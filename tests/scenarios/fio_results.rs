//! fio's output becomes a run that works like any other, and that says everywhere that it is
//! imported.

use std::fs::File;

use serde_json::{Value, json};
use ssdrig_tests::{Home, column, home, includes, list, number, row};

use crate::assertions::{assert_contains, assert_lacks};
use crate::test_lab::{TestLab, read_connection_info};

/// Returns the statistics of 4 KiB I/Os that ran for two seconds at this rate.
fn stats(iops: u64) -> Value {
    json!({
        "io_bytes": iops * 8192, "io_kbytes": iops * 8, "bw_bytes": iops * 4096,
        "iops": iops, "runtime": 2000, "total_ios": iops * 2,
        "clat_ns": {
            "max": 900_000, "mean": 80_000.0,
            "percentile": {"50.000000": 70_144, "99.000000": 301_056, "99.500000": 403_456},
        },
        "lat_ns": {"max": 902_000, "mean": 82_000.0},
    })
}

/// Returns a job named `rr` that reads at random, at 1,000 IOPS for each unit of `queue_depth`.
fn job(queue_depth: u64) -> Value {
    let options = json!({
        "rw": "randread", "bs": "4k", "ioengine": "libaio", "direct": "1",
        "iodepth": queue_depth.to_string(), "filename": "/dev/sdx",
    });
    json!({"jobname": "rr", "job options": options, "read": stats(1000 * queue_depth)})
}

fn write_output(home: &Home, name: &str, job: Value) {
    let report = json!({"fio version": "fio-3.33", "timestamp": 1_700_000_000, "jobs": [job]});
    home.write(name, format!("fio: a warning\n{report:#}\n"));
}

/// Returns the cell of a CSV's first line under the column `name`.
fn first_cell(csv: &str, name: &str) -> String {
    let mut lines = csv.lines().map(|line| line.split(','));
    let index = lines.next().unwrap().position(|title| title == name).unwrap();
    lines.next().unwrap().nth(index).unwrap().to_owned()
}

#[test]
fn an_imported_run_has_the_files_figures_and_nothing_else() {
    let home = home!();
    write_output(&home, "a.json", job(4));
    let report = home.json("import fio-results a.json --drive old --tag fw=1");

    let expected = json!({
        "imported": true, "seed": null, "tags": {"fw": "1"}, "health": [],
        "drives": [{"drive": "old", "imported": true, "model": null, "capacity_bytes": null}],
        "results": [{
            "step": "rr", "do": "random-read", "imported": true, "seconds": 2.0,
            "point": {"block_size": 4096, "queue_depth": 4, "workers": 1},
            "read": {
                "ios": 8000, "bytes": 32_768_000, "iops": 4000.0, "mb_per_s": 16.384,
                "latency_us": {
                    "mean": 82.0, "p50": 70.144, "p90": null, "p99": 301.056, "p99_9": null,
                    "max": 902.0,
                },
            },
            "write": null, "busy_seconds": null, "mean_queue_depth": null,
            "fio": {
                "file": "a.json", "reported": "2023-11-14T22:13:20Z",
                "latencies": {"read": {"percentiles_of": "clat", "percentiles_us": {"99.5": 403.456}}},
            },
        }],
    });
    assert!(includes(&report, &expected), "{report:#}");
    let with_extras = home.json("report 1 --histograms --samples");
    assert_eq!(row(&with_extras, "rr")["histogram"], json!([]));
    assert_eq!(row(&with_extras, "rr")["samples"], json!([]));
}

#[test]
fn unified_figures_and_bins_survive_a_backup() {
    let home = home!();
    let other = home!();
    let mut mixed = job(1);
    mixed["job options"]["rw"] = json!("randrw");
    mixed["mixed"] = mixed["read"].take();
    mixed["mixed"]["clat_ns"]["bins"] = json!({"70144": 1900, "301056": 100});
    write_output(&home, "a.json", mixed);
    home.run("import fio-results a.json", 0);

    let report = home.json("report 1 --histograms");
    assert_eq!(row(&report, "rr")["read"], Value::Null);
    assert_eq!(row(&report, "rr")["mixed"]["iops"], 1000.0);
    let last_bucket = json!({"direction": "mixed", "latency_us": 301.056, "count": 100});
    assert_eq!(row(&report, "rr")["histogram"][1], last_bucket);
    assert_eq!(first_cell(&home.run("report 1 --format csv", 0).stdout, "mixed_ios"), "2000");

    home.run("store check", 0);
    home.run("backup lab.backup", 0);
    other.write("lab.backup", home.read("lab.backup"));
    other.run("restore lab.backup", 0);
    assert_eq!(other.json("report 1 --histograms"), report);
}

#[test]
fn a_sweep_is_sorted_charted_and_labelled_in_every_format() {
    let home = home!();
    for queue_depth in [1, 16, 2] {
        write_output(&home, &format!("{queue_depth}.json"), job(queue_depth));
    }
    let table = home.run("import fio-results 1.json 16.json 2.json", 0).stdout;
    assert!(table.find("QD 2,").unwrap() < table.find("QD 16,").unwrap(), "{table}");
    assert_contains(&table, "`clat`");

    for format in ["table", "markdown", "html", "junit"] {
        assert_contains(&home.run(&format!("report 1 --format {format}"), 0).stdout, "(imported)");
    }
    let page = home.run("report 1 --format html", 0).stdout;
    assert_contains(&page, "4 KiB random read, 1 worker: IOPS, by queue depth");
    assert_lacks(&page, "ssdrig run");
    assert_eq!(first_cell(&home.run("report 1 --format csv", 0).stdout, "imported"), "true");
    assert_contains(&home.run("runs", 0).stdout, "imported");
    assert_eq!(home.json("runs")["runs"][0]["imported"], true);
}

#[test]
fn a_job_meets_our_step_of_the_same_workload() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    home.write_plan(&[
        "do = 'fill'",
        "name = 'ours', do = 'random-read', block_size = '4KiB', queue_depth = 2, bytes = '1MiB'",
    ]);
    let ours = home.json("run plan.toml --drive disk");
    write_output(&home, "1.json", job(1));
    write_output(&home, "2.json", job(2));
    home.run("import fio-results 1.json 2.json", 0);

    let comparison = home.json("compare 2 1 --metric iops");
    let lines = list(&comparison["lines"]);
    let line = lines.iter().find(|line| line["step"] == "ours").unwrap();
    assert_eq!(line["values"][0]["mean"], 2000.0);
    let percent = (number(&row(&ours, "ours")["read"]["iops"]) / 2000.0 - 1.0) * 100.0;
    assert!((number(&line["values"][1]["difference"]["percent"]) - percent).abs() < 1e-6);
    // The job at depth 1 matches nothing, and keeps a line of its own.
    assert_eq!(column(&comparison["lines"], "step"), ["ours", "rr", "fill"]);

    let text = home.run("compare 1 2 --metric p99_latency_us", 0).stdout;
    assert_contains(&text, "`rr` as `ours`");
    assert_contains(&text, "(imported)");
    assert_contains(&text, "`clat`");
    assert_lacks(&text, "The plans differ");
}

#[test]
fn one_bad_file_stores_nothing() {
    let home = home!();
    write_output(&home, "good.json", job(1));
    home.write("job.fio", "[a]\nrw=read\n");
    home.run("import fio-results good.json job.fio", 2).assert_stderr_has("job.fio: it is a job");
    home.run("import fio-results .", 2).assert_stderr_has("folder");
    File::create(home.path("huge.json")).unwrap().set_len(1 << 30).unwrap();
    home.run("import fio-results huge.json", 2).assert_stderr_has("256 MiB");
    assert_eq!(home.json("runs")["runs"], json!([]));
}

#[test]
fn a_lab_audits_an_import_and_keeps_it_apart_from_its_own_runs() {
    let lab = TestLab::start();
    let home = &lab.home;
    let laptop = home!();
    write_output(&laptop, "a.json", job(1));
    let address = read_connection_info(home).address;
    let import_as = |role: &str| {
        let token = home.create_token(&format!("create {role} --role {role}"));
        laptop.spawn_remote("import fio-results a.json", &address, &token).wait().status
    };
    assert_ne!(import_as("viewer"), Some(0));
    assert_eq!(import_as("submitter"), Some(0));

    assert_eq!(column(&home.json("runs")["runs"], "submitter"), ["submitter"]);
    assert_contains(&home.run("audit", 0).stdout, "imported fio's results as run 1");
    home.run("rerun 1", 2).assert_stderr_has("was imported");
    home.run("baseline pin golden 1", 2).assert_stderr_has("was imported");

    lab.assert_shows("/runs?drives=imported", ">imported</span>");
    assert_lacks(&lab.page("/runs?drives=real"), "fio/sdx");
    lab.assert_shows("/runs/1", "sdx (imported)");
}

#[test]
fn an_imported_run_is_tagged_and_found_like_any_other() {
    let home = home!();
    for (name, queue_depth) in [("old", 1), ("new", 4)] {
        write_output(&home, "a.json", job(queue_depth));
        home.run(&format!("import fio-results a.json --drive {name} --tag age={name}"), 0);
    }
    home.run("tag latest fw=2", 0);

    for (filter, run) in [("--tag age=old", "1"), ("--tag fw=2", "2"), ("--on drive=old", "1")] {
        assert_eq!(column(&home.json(&format!("runs {filter}"))["runs"], "run"), [run], "{filter}");
    }
}
