//! `ssdrig bench` in a folder, where it makes a file of its own. `read_only` has the scenarios of a
//! file that exists already.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use ssdrig_tests::{Home, Process, Signal, column, eventually, home, list, note_codes, row, rows};

use crate::assertions::{assert_contains, assert_lacks};

/// The flags that keep a bench small and short.
const SMALL: &str = "--size 8MiB --duration 50ms";

/// Makes a home with an empty folder called `work`.
fn home_with_folder() -> Home {
    let home = home!();
    fs::create_dir(home.path("work")).unwrap();
    home
}

fn count_files(home: &Home) -> usize {
    fs::read_dir(home.path("work")).unwrap().count()
}

/// Waits until `bench` has its temporary file open, and returns a path that leads to the file.
fn await_temporary_file(home: &Home, bench: &Process) -> PathBuf {
    let folder = home.path("work").canonicalize().unwrap();
    let mut found = None;
    eventually("the temporary file", || {
        let links = fs::read_dir(format!("/proc/{}/fd", bench.id())).unwrap().flatten();
        let mut links = links.map(|entry| entry.path());
        found = links.find(|link| fs::read_link(link).is_ok_and(|file| file.starts_with(&folder)));
        found.is_some()
    });
    found.unwrap()
}

/// Returns how many bytes a process has passed to `write` and its relatives. The engine's writes go
/// through io_uring and do not count, so this shows the writes that belong to no step.
fn bytes_written_outside_steps(process: &Process) -> u64 {
    let counters = fs::read_to_string(format!("/proc/{}/io", process.id())).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
}

#[test]
fn a_folder_gets_the_quick_plan_and_its_runs_are_stored_and_can_be_compared() {
    let home = home_with_folder();

    let report = home.json(&format!("bench work {SMALL} --tag firmware=1 --note first"));
    home.run(&format!("bench work {SMALL}"), 0);

    assert_eq!(report["plan"], "quick");
    assert_eq!(row(&report, "fill")["write"]["bytes"], 8 << 20);
    for step in ["sequential-read", "random-read", "sequential-write", "random-write"] {
        assert_eq!(rows(&report, step).len(), 2, "{step}");
        assert_lacks(&note_codes(&report, step).join(" "), "shortened");
    }
    let stored = home.json("report 1");
    assert_eq!(stored["results"], report["results"]);
    assert_eq!(stored["tags"]["firmware"], "1");
    assert_eq!(stored["note"], "first");
    let comparison = home.run("compare 1 2", 0).stdout;
    assert_contains(&comparison, "random-write");
    assert_lacks(&comparison, "plans differ");

    assert_eq!(count_files(&home), 0);
    assert!(list(&home.json("drives")["drives"]).is_empty());
}

#[test]
fn do_makes_one_step_with_the_flags_settings() {
    let home = home_with_folder();

    let flags = "--do random-write --block-size 16KiB --queue-depth 3 --workers 2 --size 4MiB";
    let report = home.json(&format!("bench work {flags} --set bench.bytes=1MiB"));

    assert_eq!(column(&report["results"], "step"), ["bench"]);
    assert_eq!(row(&report, "bench")["write"]["ios"], 64);
    assert_eq!(report["drives"][0]["capacity_bytes"], 4 << 20);
    // The comparison quotes the settings of both steps.
    home.json("bench work --do random-write --size 4MiB --duration 20ms");
    let comparison = home.json("compare 1 2").to_string();
    for setting in ["16KiB", "depth 3", "2 workers", "10s", "0.02s"] {
        assert_contains(&comparison, setting);
    }
}

#[test]
fn the_file_is_full_before_it_is_read_and_even_a_kill_leaves_nothing() {
    let home = home_with_folder();
    let bench = home.spawn("bench work --do random-read --size 9MiB --set bench.rate=100IOPS");
    let file = await_temporary_file(&home, &bench);
    home.await_samples(1, "bench", 1);

    assert_eq!(file.metadata().unwrap().nlink(), 0);
    assert_eq!(count_files(&home), 0);
    let contents = fs::read(&file).unwrap();
    assert_eq!(contents.len(), 9 << 20);
    assert!(contents.chunks(512).all(|sector| sector.iter().any(|byte| *byte != 0)));

    drop(bench);
    assert_eq!(count_files(&home), 0);
    assert_eq!(home.json("runs")["runs"][0]["verdict"], "inconclusive");
}

#[test]
fn ctrl_c_cancels_a_bench_and_keeps_what_it_measured() {
    let home = home_with_folder();
    let bench = home.spawn("bench work --do random-read --size 2MiB --set bench.rate=100IOPS");
    home.await_samples(1, "bench", 1);

    bench.signal(Signal::INT);

    bench.assert_exit(5);
    assert_eq!(row(&home.json("report 1"), "bench")["status"], "cancelled");
    assert_eq!(count_files(&home), 0);
}

#[test]
fn a_plan_that_begins_with_a_whole_fill_writes_the_file_only_once() {
    const FILE_BYTES: u64 = 16 << 20;
    const READ: &str = "name = 'read', do = 'random-read', rate = '100 IOPS', duration = '60s'";
    let cases: [(&[&str], bool); 3] = [
        (&["do = 'fill'", READ], false),
        (&["do = 'purge', fallback = 'discard'", "do = 'fill'", READ], false),
        (&["do = 'fill', span = '50%'", READ], true),
    ];
    for (steps, needs_extra_fill) in cases {
        let home = home_with_folder();
        home.write_plan(steps);
        let bench = home.spawn("bench work --plan plan.toml --size 16MiB");
        home.await_samples(1, "read", 1);

        let report = home.json("report 1");
        if !row(&report, "fill")["engine"].as_str().unwrap().starts_with("io_uring") {
            return;
        }
        assert_eq!(
            bytes_written_outside_steps(&bench) >= FILE_BYTES,
            needs_extra_fill,
            "{steps:?}"
        );
    }
}

#[test]
fn what_a_plan_trims_is_written_again_before_it_is_read() {
    let home = home_with_folder();
    home.write_plan(&[
        "do = 'purge', fallback = 'discard'",
        "name = 'after-purge', do = 'random-read', bytes = '64KiB'",
        "do = 'trim', span = '1MiB'",
        "name = 'after-trim', do = 'random-read', bytes = '64KiB'",
        "name = 'again', do = 'random-read', bytes = '64KiB'",
    ]);

    let report = home.json("bench work --plan plan.toml --size 4MiB");

    assert_lacks(&report.to_string(), "read-unwritten");
    assert_contains(&row(&report, "after-purge")["notes"].to_string(), "trimmed 4.19 MB");
    assert_contains(&row(&report, "after-trim")["notes"].to_string(), "trimmed 1.05 MB");
    assert!(!note_codes(&report, "again").contains(&"refilled"));
}

#[test]
fn a_plan_that_verifies_finds_its_own_data_and_its_own_trims() {
    let home = home_with_folder();
    home.write_plan(&[
        "do = 'fill', span = '2MiB'",
        "do = 'trim', span = '1MiB'",
        "do = 'verify', span = '2MiB'",
    ]);

    let report = home.json("bench work --plan plan.toml --size 4MiB");

    assert_eq!(row(&report, "verify")["status"], "done");
    assert!(!note_codes(&report, "verify").contains(&"refilled"));
}

#[test]
fn a_temporary_file_is_handed_to_no_hook() {
    let home = home_with_folder();
    home.write_agent_config("hook.mark = { command = ['/bin/touch', 'marked'] }");
    home.write_plan(&["do = 'hook', hook = 'mark'"]);

    home.run("bench work --plan plan.toml --size 1MiB", 4).assert_stderr_has("ssdrig enroll");

    assert!(!home.path("marked").exists());
}

#[test]
fn a_folder_in_ram_is_pointed_out_in_the_stored_result_too() {
    let home = home!();
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = folder.path().display();

    home.run(&format!("bench {path} --do random-read {SMALL}"), 0).assert_stderr_has("is in RAM");

    assert!(note_codes(&home.json("report 1"), "bench").contains(&"in-ram"));
}

#[test]
fn a_mistake_is_named_and_no_run_is_stored() {
    let home = home_with_folder();
    let cases = [
        ("typo", 2, "typo does not exist"),
        ("work --size 900TiB", 4, "would nearly fill its file system"),
        ("work --size 4KiB", 2, "at least 1MiB"),
        ("work --do random-raed", 2, "random-read"),
        ("work --do random-read --plan quick", 2, "cannot be used with"),
        ("work --do random-read --queue-depth 0", 2, "--queue-depth"),
        ("work --do random-read --block-size 1000", 2, "--block-size"),
        ("work --do random-read --duration 10", 2, "--duration"),
        ("work --plan qiuck", 2, "did you mean `quick`?"),
    ];
    for (arguments, status, message) in cases {
        home.run(&format!("bench {arguments}"), status).assert_stderr_has(message);
    }
    assert!(!home.path("typo").exists());
    assert!(list(&home.json("runs")["runs"]).is_empty());
}

#[test]
fn every_command_that_takes_a_plan_reads_one_named_dash_from_standard_input() {
    let home = home_with_folder();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    let with_input = |arguments: &str, plan: &str| {
        home.write("input", plan);
        home.start(home.command(arguments).stdin(File::open(home.path("input")).unwrap()))
    };
    let plan = "\u{feff}[[step]]\r\ndo = 'fill'\r\nspan = '1MiB'\r\n";

    assert_contains(&with_input("check -", plan).assert_exit(0).stdout, "fill");
    for arguments in
        ["run - --sim textbook", "submit - --on host=rig --wait", "bench work --size 1MiB --plan -"]
    {
        let report = with_input(&format!("{arguments} --json"), plan).assert_exit(0).json();
        assert_eq!(report["plan"], "stdin");
        assert_eq!(row(&report, "fill")["write"]["bytes"], 1 << 20);
    }
    with_input("check -", "[[step]]\ndo = 'fil'").assert_exit(2).assert_stderr_has("stdin:2");
    with_input("check -", &"#".repeat(1 << 20)).assert_exit(2).assert_stderr_has("too large");
}

#[test]
fn a_report_gives_the_command_that_repeats_a_bench() {
    let home = home_with_folder();
    home.run(&format!("bench work --do random-read {SMALL}"), 0);
    home.run("report 1 --out report.md", 0);

    let report = String::from_utf8(home.read("report.md")).unwrap();
    assert_contains(&report, "/work --plan plan.toml --size 8MiB --seed ");
    assert_lacks(&report, "--drive");
}

#[test]
fn fios_flags_and_a_bare_key_work_and_another_size_is_not_like_for_like() {
    let home = home_with_folder();
    let command = "bench work --do random-write --bs 16k --iodepth 2 --numjobs 2 --set bytes=1MiB";
    let report = home.json(&format!("{command} --size 4MiB"));
    assert_eq!(row(&report, "bench")["write"]["ios"], 64);

    home.run(&format!("{command} --size 2MiB"), 0);
    let warnings = home.json("compare 1 2").to_string();
    assert_contains(&warnings, "The size of the temporary file is 4MiB for A, and 2MiB for B.");
}

#[test]
fn a_built_in_plan_follows_the_size_and_can_be_shortened() {
    let home = home_with_folder();
    let report = home.json("bench work --plan sync-write --size 4MiB --shorten 1000");
    assert_eq!(report["shorten"], 1000);
    assert_lacks(&report["results"].to_string(), "Use a larger drive");
}
