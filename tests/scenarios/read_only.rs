//! A file that `ssdrig bench` is given, or that is enrolled with `--read-only`, is read and nothing
//! more. The system tests cover block devices, and the first release.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use ssdrig_tests::{Home, column, eventually, home, list, row};

use crate::assertions::assert_contains;

/// The contents of a file that holds someone's data, and must come through unchanged.
const USER_DATA: &[u8] = &[7; 2 << 20];

const SHORT_READ: &str = "do = 'random-read', bytes = '64KiB'";
const SLOW_READ_FLAGS: &str = "--do random-read --duration 60s --set bench.rate=100IOPS";

/// One step for each way to change a drive, with the words that its refusal has.
const CHANGES: [(&str, &str); 17] = [
    ("do = 'fill'", "it writes"),
    ("do = 'random-write', bytes = '4KiB'", "it writes"),
    ("do = 'random-mixed', reads = '99%', bytes = '4KiB'", "it writes"),
    ("stream = [{ do = 'random-read', bytes = '4KiB' }, { do = 'fill' }]", "it writes"),
    ("do = 'rounds', step = [{ do = 'fill' }]", "it writes"),
    ("do = 'trim', if_unsupported = 'skip'", "it sends TRIMs"),
    ("do = 'random-trim', bytes = '4KiB', if_unsupported = 'skip'", "it sends TRIMs"),
    ("do = 'random-mixed', reads = '90%', trims = '10%', bytes = '4KiB'", "it sends TRIMs"),
    ("do = 'purge', fallback = ['discard', 'overwrite']", "it erases"),
    ("do = 'flush'", "it flushes"),
    (
        "do = 'random-read', bytes = '4KiB', write_cache = 'on', if_unsupported = 'skip'",
        "it sets the write cache",
    ),
    ("do = 'hook', hook = 'mark'", "it runs a hook"),
    ("do = 'hook', hook = 'cut'", "it runs a hook"),
    ("do = 'idle', duration = '1s', meter = 'mark'", "it runs a meter"),
    ("do = 'replay', trace = 'write.log'", "it writes"),
    ("do = 'replay', trace = 'trim.log', if_unsupported = 'skip'", "it sends TRIMs"),
    ("do = 'replay', trace = 'sync.log'", "it flushes"),
];

/// Makes a home with `data.img`, and with the hooks and traces of [`CHANGES`].
fn home_with_data() -> Home {
    let home = home!();
    home.write("data.img", USER_DATA);
    home.write_agent_config(
        "hook.mark = { command = ['/bin/touch', 'marked'] }
         hook.cut = { command = ['/bin/touch', 'marked'], effect = 'power-cycle' }
         meter.mark = { command = ['/bin/touch', 'marked'] }",
    );
    for action in ["read", "write", "trim", "sync"] {
        let trace = format!("fio version 3 iolog\n0 f read 0 4096\n1 f {action} 0 4096\n");
        home.write(&format!("{action}.log"), trace);
    }
    home
}

/// Asserts that `command` refuses each of [`CHANGES`], and offers this `advice`.
fn assert_refuses_every_change(home: &Home, command: &str, advice: &str) {
    for (step, what_it_does) in CHANGES {
        home.write_plan(&[SHORT_READ, step]);
        home.run(command, 4).assert_stderr_has(what_it_does).assert_stderr_has(advice);
    }
    assert_eq!(home.read("data.img"), USER_DATA);
    assert!(!home.path("marked").exists());
    // No run was begun, so not even the first step's reads were sent.
    assert!(list(&home.json("runs")["runs"]).is_empty());
}

#[test]
fn a_file_gets_only_the_reads_of_the_quick_plan_and_not_even_its_times_change() {
    let home = home_with_data();
    let times = || {
        let metadata = home.path("data.img").metadata().unwrap();
        (metadata.accessed().unwrap(), metadata.modified().unwrap(), metadata.ctime_nsec())
    };
    let before = times();

    let report = home.json("bench data.img --duration 50ms");

    let steps = ["sequential-read", "sequential-read", "random-read", "random-read"];
    assert_eq!(column(&report["results"], "step"), steps);
    assert_eq!(column(&report["results"], "status"), ["done"; 4]);
    assert_eq!(report["drives"][0]["read_only"], true);
    assert_eq!(times(), before);
    assert_eq!(home.read("data.img"), USER_DATA);
    assert!(!home.path("state/drives").exists());
}

#[test]
fn bench_refuses_every_change_to_a_file_that_is_not_enrolled() {
    let home = home_with_data();
    assert_refuses_every_change(&home, "bench data.img --plan plan.toml", "ssdrig enroll /");
    for kind in ["random-write", "fill", "trim", "sequential-trim", "purge", "flush"] {
        home.run(&format!("bench data.img --do {kind} --duration 1s"), 4);
    }
    home.run("bench data.img --plan quick", 4);
}

#[test]
fn bench_refuses_every_change_to_a_file_that_is_enrolled_for_writing() {
    let home = home_with_data();
    home.run("enroll data.img --name disk --yes --overwrite", 0);
    assert_refuses_every_change(&home, "bench data.img --plan plan.toml", "--drive disk");

    let report = home.json("bench data.img --do random-read --duration 20ms");
    assert_eq!(row(&report, "bench")["drive"], "disk");
}

#[test]
fn run_and_check_refuse_every_change_to_a_read_only_drive() {
    let home = home_with_data();
    assert_eq!(home.json("enroll data.img --name disk --read-only")["read_only"], true);
    for command in ["run", "check"] {
        let command = format!("{command} plan.toml --drive disk");
        assert_refuses_every_change(&home, &command, "ssdrig unenroll disk");
    }

    home.write_plan(&[
        SHORT_READ,
        "do = 'idle', duration = '1ms'",
        "do = 'replay', trace = 'read.log'",
    ]);
    let report = home.json("run plan.toml --drive disk");
    assert_eq!(column(&report["results"], "status"), ["done"; 3]);
}

#[test]
fn a_read_only_member_keeps_a_whole_volume_from_being_written() {
    let home = home_with_data();
    home.run("enroll data.img --name disk --read-only", 0);
    home.enroll_file("spare", "2MiB");
    home.write_plan(&["do = 'fill'"]);

    home.run("run plan.toml --drive spare --drive disk --set target.stripe=64KiB", 4);

    assert_eq!(home.path("spare.img").metadata().unwrap().blocks(), 0);
    assert_eq!(home.read("data.img"), USER_DATA);
}

#[test]
fn a_writable_enrolment_is_refused_under_every_name_and_path_until_the_read_only_one_goes() {
    let home = home_with_data();
    home.run("enroll data.img --name disk --read-only", 0);
    std::os::unix::fs::symlink("data.img", home.path("soft.img")).unwrap();
    fs::hard_link(home.path("data.img"), home.path("hard.img")).unwrap();
    let assert_refused = |path: &str| {
        for name in ["disk", "other"] {
            home.run(&format!("enroll {path} --name {name} --yes --overwrite"), 4)
                .assert_stderr_has("ssdrig unenroll disk");
        }
    };

    for path in ["data.img", "soft.img", "hard.img"] {
        assert_refused(path);
    }
    fs::rename(home.path("data.img"), home.path("moved.img")).unwrap();
    assert_refused("moved.img");

    home.run("unenroll disk", 0);
    home.run("enroll moved.img --name disk --yes --overwrite", 0);
    // A read-only enrolment that another name could bypass is refused too. One that replaces the
    // writable enrolment is not.
    home.run("enroll hard.img --name other --read-only", 4)
        .assert_stderr_has("for writing, as disk");
    home.run("enroll moved.img --name disk --read-only", 0);
    home.run("run torture --drive disk", 4);
}

#[test]
fn a_bench_and_a_run_do_not_share_a_drive_whichever_comes_first_and_whichever_home_they_use() {
    let home = home_with_data();
    let other_home = home!();
    let path = home.path("data.img").display().to_string();
    home.run("enroll data.img --name disk --yes --overwrite", 0);
    home.write_plan(&["name = 'bench', do = 'random-read', duration = '60s', rate = '100 IOPS'"]);

    let run = home.spawn("run plan.toml --drive disk");
    home.await_samples(1, "bench", 1);
    home.run("bench data.img", 4).assert_stderr_has("run plan.toml");
    other_home.run(&format!("bench {path}"), 4).assert_stderr_has("run plan.toml");
    drop(run);

    let _bench = home.spawn(&format!("bench data.img {SLOW_READ_FLAGS}"));
    home.await_samples(2, "bench", 1);
    assert_eq!(home.json("drives")["drives"][0]["state"], "held");
    home.run("run plan.toml --drive disk", 4).assert_stderr_has("bench data.img");
}

#[test]
fn a_file_that_fails_a_bench_is_not_quarantined_unless_it_is_enrolled() {
    for is_enrolled in [false, true] {
        let home = home_with_data();
        if is_enrolled {
            home.run("enroll data.img --name disk --read-only", 0);
        }
        let bench = home.spawn(&format!("bench data.img {SLOW_READ_FLAGS}"));
        home.await_samples(1, "bench", 1);

        File::create(home.path("data.img")).unwrap();

        let output = bench.assert_exit(1);
        assert_eq!(output.stdout.contains("quarantined"), is_enrolled, "{}", output.stdout);
        assert_eq!(home.path("state/drives").exists(), is_enrolled);
    }
}

#[test]
fn a_lab_gives_a_read_only_drive_only_the_plans_that_read() {
    let home = home_with_data();
    home.run("enroll data.img --name disk --read-only --label pool=all", 0);
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig");
    assert_eq!(home.json("drives")["drives"][0]["read_only"], true);
    for (step, _) in CHANGES {
        home.write_plan(&[SHORT_READ, step]);
        home.run("submit plan.toml --on pool=all", 4)
            .assert_stderr_has("rig/disk is enrolled read-only")
            .assert_stderr_has("ssdrig enroll");
    }

    home.write_plan(&["do = 'replay', trace = 'read.log'"]);
    let reads = home.json("submit plan.toml --on pool=all --wait");
    assert_eq!(row(&reads, "replay")["drive"], "disk");
    home.run("rerun 1 --wait", 0);
    home.write_plan(&["do = 'fill'", SHORT_READ]);
    home.run("submit plan.toml --on pool=all --set plan.reads_only=true --wait", 0);

    home.run("enroll spare.img --name spare --create 2MiB --yes --label pool=all", 0);
    eventually("the second drive", || home.json("agents")["agents"][0]["drives"] == 2);
    let output = home.run("submit plan.toml --on pool=all --count all --wait --json", 0);
    output.assert_stderr_has("leaves out 1 matching read-only drive");
    assert_eq!(column(&output.json()["results"], "drive"), ["spare", "spare"]);

    // A campaign leaves the drive out in the same way, and does not need it to pass.
    home.write_campaign("pool = 'all'");
    let campaign = String::from_utf8(home.read("nightly.toml")).unwrap();
    home.write("nightly.toml", campaign.replace("simulated = true", ""));
    home.run("campaign apply nightly.toml", 0);
    let night = home.json("campaign run nightly --wait");
    assert_contains(&night.to_string(), "left out 1 read-only drive, such as rig/disk");
    assert_eq!(home.read("data.img"), USER_DATA);
}

#[test]
fn health_takes_a_path_that_is_not_enrolled() {
    let home = home_with_data();
    assert_eq!(home.json("health ./data.img")["unknown_because"], "a file has no health");
    home.run("health ./typo.img", 2).assert_stderr_has("does not exist");
    home.run("health data.img", 2).assert_stderr_has("not the name of a drive");
    assert!(!home.path("state/drives").exists());
}

#[test]
fn a_damaged_read_only_enrolment_still_protects_its_drive() {
    let home = home_with_data();
    home.run("enroll data.img --name kept --read-only", 0);
    home.write("state/drives/kept.toml", "damaged");

    let enroll = "enroll data.img --name other --overwrite --yes";
    home.run(enroll, 4).assert_stderr_has("the read-only enrolment kept is damaged");
    home.run("enroll data.img --name kept --overwrite --yes", 4);

    home.run("unenroll kept", 0);
    home.run(enroll, 0);
}

#[test]
fn the_name_of_a_read_only_drive_does_not_pass_to_a_writable_one() {
    let home = home_with_data();
    home.run("enroll data.img --name kept --read-only", 0);

    fs::rename(home.path("data.img"), home.path("moved.img")).unwrap();
    home.run("enroll data.img --name kept --create 4MiB --yes", 4)
        .assert_stderr_has("unenroll kept");
    assert!(!home.path("data.img").exists());

    home.write("data.img", USER_DATA);
    home.run("enroll data.img --name kept --overwrite --yes", 4).assert_stderr_has("unenroll kept");
    home.run("enroll moved.img --name other --overwrite --yes", 4);
}

#[test]
fn a_report_does_not_replace_an_enrolment() {
    let home = home_with_data();
    home.run("enroll data.img --name kept --read-only", 0);
    home.run("bench data.img --do random-read --duration 20ms", 0);
    home.run("report 1 --format csv --out state/drives/kept.toml", 4);
    assert_eq!(home.json("drives")["drives"][0]["drive"], "kept");
}
