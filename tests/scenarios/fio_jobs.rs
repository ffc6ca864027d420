//! Tests that import fio's jobs with the real binary, and run the plans.

use std::fs::File;

use serde_json::Value;
use ssdrig_tests::{Home, home, note_codes, number, row, rows};

/// Imports fio's `arguments`, and saves the plan as `plan.toml`.
fn import(home: &Home, arguments: &str) {
    let command = format!("import fio -- --direct=1 --ioengine=libaio {arguments}");
    home.write("plan.toml", home.run(&command, 0).stdout);
}

/// Imports fio's `arguments`, and runs the plan on a new file of 4 MiB.
fn import_and_run(home: &Home, arguments: &str) -> Value {
    home.enroll_file("disk", "4MiB");
    import(home, arguments);
    home.json("run plan.toml --drive disk")
}

#[test]
fn a_pasted_command_is_read_from_standard_input_with_its_variables() {
    let home = home!();
    home.write("pasted", "$ sudo fio --name=probe \\\r\n  --bs=${BS} --direct=1 | less\r\n");
    let import = |variables: &[(&str, &str)], status| {
        let mut command = home.command("import fio -");
        command.envs(variables.iter().copied()).stdin(File::open(home.path("pasted")).unwrap());
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };

    assert!(import(&[("BS", "64k")], 0).contains("block_size = \"64KiB\""));
    assert!(import(&[], 2).contains("the variable BS is not set"));
}

/// Row I6.
#[test]
fn a_large_file_of_fios_results_is_sent_to_the_right_command() {
    let home = home!();
    let bins = "\"1000\" : 1,\n".repeat(100_000);
    home.write("out.json", format!("{{\n\"fio version\" : \"fio-3.33\",\n{bins}}}"));
    home.run("import fio out.json", 2).assert_stderr_has("ssdrig import fio-results");
}

/// Row I3.
#[test]
fn a_fill_that_its_runtime_cuts_short_gets_a_note() {
    let home = home!();
    let jobs = "--rw=write --bs=64k --runtime=1 --name=cut --rate=1m --name=whole --stonewall";
    let report = import_and_run(&home, &format!("{jobs} --size=256k --runtime=100"));
    assert!(note_codes(&report, "cut").contains(&"fill-cut-short"));
    assert!(!note_codes(&report, "whole").contains(&"fill-cut-short"));
}

/// Row I4.
#[test]
fn a_job_can_verify_its_own_writes_after_jobs_that_ran_side_by_side() {
    let home = home!();
    let jobs = "--name=both --numjobs=2 --offset_increment=1m --name=last --stonewall --verify=md5";
    let report = import_and_run(&home, &format!("--rw=write --bs=128k --size=1m {jobs}"));
    assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], 1 << 20);
}

/// Row I4.
#[test]
fn check_needs_no_drive_to_find_what_no_drive_could_run() {
    let home = home!();
    let search = "do = 'random-write', latency_target = '1ms', duration = '1s'";
    let half = "do = 'fill', span = '50%'";
    for (steps, reason) in [
        (&["do = 'verify'"][..], "add a fill before it"),
        (&[search, "do = 'verify'"], "cannot be verified"),
        (&[search, half, "do = 'verify'"], "cannot be verified"),
        (&["do = 'fill', data = '0x010203'", "do = 'verify'"], "1, 2, 4 or 8"),
        (&["do = 'random-read', span = '8KiB', workers = 3, bytes = '1x'"], "fewer blocks"),
    ] {
        home.write_plan(steps);
        home.run("check plan.toml", 2).assert_stderr_has(reason);
    }

    // These two spans meet on a drive of under 2 GB.
    home.write_plan(&["do = 'fill', span = '1GB'", "do = 'verify', offset = '50%'"]);
    home.run("check plan.toml", 0);
}

#[test]
fn mixed_sizes_and_several_jobs_are_verified_whole() {
    let home = home!();
    let report =
        import_and_run(&home, "--name=w --rw=randwrite --bssplit=4k/50:64k/50 --verify=crc32c");
    let written_blocks =
        home.read("disk.img").chunks(4096).filter(|block| **block != [0; 4096]).count();
    assert!(written_blocks > 400);
    assert_eq!(row(&report, "verify")["verify"]["intact_bytes"], written_blocks * 4096);

    let writers = "--size=2m --name=w --rw=write --bs=64k --numjobs=2 --offset_increment=2m";
    let report = import_and_run(
        &home!(),
        &format!("{writers} --name=r --stonewall --size=4m --verify=crc32c"),
    );
    assert_eq!(row(&report, "r")["verify"]["intact_bytes"], 4 << 20);
}

#[test]
fn streams_with_blocks_of_any_size_read_back_their_own_writes() {
    let home = home!();
    let report = import_and_run(
        &home,
        "--iodepth=8 --size=50% --verify=md5 --verify_backlog=16 --name=low --rw=randwrite \
         --bsrange=4k-32k --name=high --offset=50% --rw=write --bs=64k --verify_pattern=0xbeef",
    );

    let results = report["results"].as_array().unwrap();
    assert!(number(&results[0]["verify"]["intact_bytes"]) > 1e6);
    assert_eq!(results[1]["verify"]["intact_bytes"], 2 << 20);
    assert_eq!(home.read("disk.img")[2 << 20..], [0xbe, 0xef].repeat(1 << 20));
}

#[test]
fn verify_backlog_finds_a_write_that_a_simulated_drive_dropped() {
    let home = home!();
    let fault = "fault = [{ kind = 'dropped-write', at_s = 0, offset_bytes = 65536 }]";
    home.write("faulty.toml", format!("{fault}\n{}", home.run("models textbook", 0).stdout));
    import(&home, "--name=w --rw=randwrite --bs=8k --size=1m --verify=md5 --verify_backlog=10");

    let report = home.run("run plan.toml --sim faulty.toml --json", 1).json();

    let found = &row(&report, "w")["verify"];
    assert_eq!(found["stale"][0]["offset"], 65536);
    assert_eq!(found["intact_bytes"], (1 << 20) - 8192);
}

#[test]
fn steadystate_ends_the_rounds_early_and_each_round_carries_on() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    // Each round is due to write two blocks.
    import(
        &home,
        "--name=w --rw=write --rate_iops=10 --buffer_pattern=0x77 --time_based --runtime=20 \
         --ss=iops:45% --ss_dur=1",
    );

    let report = home.json("run plan.toml --drive disk");

    let rounds = rows(&report, "w");
    assert!((5..100).contains(&rounds.len()), "{}", rounds.len());
    let written_bytes: f64 = rounds.iter().map(|round| number(&round["write"]["bytes"])).sum();
    let filled = home.read("disk.img").iter().take_while(|byte| **byte == 0x77).count();
    assert_eq!(filled as f64, written_bytes);
}

#[test]
fn a_job_that_is_given_as_a_plan_gets_one_message_that_names_the_importer() {
    let home = home!();
    home.write("job.fio", "[a]\nrw=randread\nbs=4k\n");
    let output = home.run("run job.fio --sim textbook", 2);
    output.assert_stderr_has("ssdrig import fio job.fio");
    assert_eq!(output.stderr.lines().count(), 1);
}
