//! A drive is blamed only for what the drive did, and never for a fault of its host or of another
//! drive.

use std::process::Command;
use std::time::Duration;

use ssdrig_tests::{Signal, column, home, note_codes, row};

use crate::outputs::parse_csv;
use crate::test_lab::TestLab;

#[test]
fn a_paused_host_spoils_its_step_and_is_the_rigs_fault() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    home.write_agent_config("io_timeout = '2s'");
    home.write_plan(&[
        "name = 'paused', do = 'random-write', queue_depth = 8, duration = '4s'",
        "name = 'later', do = 'random-write', bytes = '1MiB'",
    ]);
    let run = home.spawn("run plan.toml --drive disk --json");
    home.await_samples(1, "paused", 1);

    // The pause is longer than the I/O timeout, so it could be mistaken for a hung drive.
    run.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(3));
    run.signal(Signal::CONT);

    let report = run.assert_exit(3).json();
    assert!(note_codes(&report, "paused").contains(&"host-paused"));
    assert!(!note_codes(&report, "paused").contains(&"stall"));
    assert_eq!(row(&report, "paused")["validity"], "invalid");
    assert!(column(&row(&report, "later")["inherited_notes"], "code").contains(&"host-paused"));

    // The drive has not been quarantined.
    assert_eq!(home.json("drives")["drives"][0]["state"], "local");
}

#[test]
fn a_night_does_not_fail_the_drive_that_ran_beside_a_failed_one() {
    let lab = TestLab::start();
    let _agent = lab.home.start_agent("--name rig --sim faulty.toml --sim textbook");
    lab.home.write("plan.toml", "target.together = true\nstep = [{ do = 'fill', span = '1MiB' }]");
    lab.apply_campaign("1h", "");

    lab.home.run("campaign run nightly --wait", 1);

    let lines = parse_csv(&lab.home.run("campaign show nightly --format csv", 0).stdout);
    let verdicts: Vec<_> =
        lines.iter().map(|line| (line["drive"].as_str(), line["drive_verdict"].as_str())).collect();
    assert_eq!(verdicts, [("faulty", "fail"), ("textbook", "inconclusive")]);
}

#[test]
fn a_limit_on_the_size_of_files_is_named_before_the_first_write() {
    let home = home!();
    home.enroll_file("disk", "1GiB");
    home.write_plan(&["do = 'fill', offset = '100MiB', span = '1MiB'"]);

    // The limit is 100 MiB and 4 KiB, so only the step's first 4 KiB could be written.
    let run = home.command("run plan.toml --drive disk");
    let mut limited = Command::new("prlimit");
    limited.arg("--fsize=104861696").arg(run.get_program()).args(run.get_args());
    limited.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));

    home.start(limited.current_dir(home.path(""))).assert_exit(4).assert_stderr_has("ulimit -f");
    assert_eq!(home.json("drives")["drives"][0]["state"], "local");
}
