//! A drive is blamed only for what the drive did.

use std::time::Duration;

use ssdrig_tests::{Signal, codes, column, home, row};

use crate::failures::Lab;

#[test]
fn a_paused_host_spoils_its_step_and_is_the_rigs_fault() {
    let home = home!();
    home.enroll_file("disk", "8MiB");
    home.configure("io_timeout = '2s'");
    home.plan(&[
        "name = 'paused', do = 'random-write', queue_depth = 8, duration = '4s'",
        "name = 'later', do = 'random-write', bytes = '1MiB'",
    ]);
    let run = home.spawn("run plan.toml --drive disk --json");
    home.await_samples(1, "paused", 1);
    run.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(3));
    run.signal(Signal::CONT);

    let report = run.ends_with(3).json();
    assert!(codes(&report, "paused").contains(&"host-paused"));
    assert!(!codes(&report, "paused").contains(&"stall"));
    assert_eq!(row(&report, "paused")["validity"], "invalid");
    assert!(column(&row(&report, "later")["inherited_notes"], "code").contains(&"host-paused"));
    assert_eq!(home.json("drives")["drives"][0]["state"], "local");
}

#[test]
fn a_night_does_not_fail_the_drive_that_ran_beside_a_failed_one() {
    let lab = Lab::start();
    let _agent = lab.home.agent("--name rig --sim faulty.toml --sim textbook");
    lab.home.write("plan.toml", "target.together = true\nstep = [{ do = 'fill', span = '1MiB' }]");
    lab.apply_campaign("1h", "");
    lab.home.run("campaign run nightly --wait", 1);
    let drives = crate::formats::csv(&lab.home.run("campaign show nightly --format csv", 0).stdout);
    let verdicts = Vec::from_iter(drives.iter().map(|it| (&*it["drive"], &*it["drive_verdict"])));
    assert_eq!(verdicts, [("faulty", "fail"), ("textbook", "inconclusive")]);
}
