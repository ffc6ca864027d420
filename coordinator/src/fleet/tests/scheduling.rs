//! Tests of which runs start, on which drives, and in which order.

use super::*;

#[test]
fn a_target_that_can_never_be_met_is_refused() {
    let mut lab = TestLab::with_hosts(&["rig1", "rig2"]);
    let cases = [
        ("count = 'all'", "selects no drives"),
        ("select.pool = 'x'", "the lab has rig1/a, rig1/b"),
        ("select.hots = 'x'", "did you mean `host`?"),
        ("select.drive = 'a', count = 3", "wants 3 drives"),
        ("select.drive = 'a', count = 'all', stripe = '64KiB'", "on one host"),
    ];
    for (target, reason) in cases {
        assert!(lab.submit(target).unwrap_err().contains(reason), "{target}");
    }
}

#[test]
fn runs_take_free_links_and_then_wait_in_order() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    for _ in 0..4 {
        lab.submit(ANY_DRIVE).unwrap();
    }
    assert_eq!(lab.leases(), ["1:rig1/a", "2:rig1/c"]);
    assert_eq!(lab.fleet.wait_reason(RunId(3)).unwrap(), "run 1 is using rig1/a");

    lab.finish("rig1", part(2, 0));
    assert_eq!(lab.leases(), ["1:rig1/a", "3:rig1/c"]);
    assert_eq!(lab.outcome(2), Some(Outcome::Passed));
}

#[test]
fn a_group_gets_all_its_drives_or_none_and_small_runs_cannot_starve_it() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.submit("select.drive = 'a'").unwrap();
    lab.submit("select.host = 'rig1', count = 'all', together = true").unwrap();
    let small = lab.submit("select.drive = 'c'").unwrap();
    assert_eq!(lab.leases(), ["1:rig1/a"]);
    assert_eq!(lab.fleet.wait_reason(small).unwrap(), "run 2 is ahead in the queue for rig1/c");

    lab.finish("rig1", part(1, 0));
    assert_eq!(lab.leases(), ["2:rig1/a", "2:rig1/b", "2:rig1/c"]);
}

#[test]
fn a_run_on_several_drives_uses_each_once() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.submit("select.host = 'rig1', count = 3").unwrap();
    assert_eq!(lab.leases(), ["1:rig1/a", "1:rig1/c"]);

    lab.finish("rig1", part(1, 0));
    assert_eq!(lab.leases(), ["1:rig1/b", "1:rig1/c"]);
    assert_eq!(lab.outcome(1), None);
}

#[test]
fn a_queued_run_does_not_take_a_different_drive_that_has_the_same_name() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.disconnect("rig1");
    lab.submit("select.drive = 'a', count = 'all'").unwrap();

    let mut swapped = hello("rig1", &[]);
    swapped.drives[0].identity = "another".into();
    lab.connect(swapped).unwrap();
    assert_eq!(lab.assignments_sent(), 0);
    assert_eq!(lab.outcome(1), Some(Outcome::RigFailed));
}

#[test]
fn a_higher_priority_goes_first_and_equal_priorities_keep_their_order() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    for priority in [0, -1, 0, 5, 5] {
        lab.queue_options.priority = priority;
        lab.submit("select.drive = 'c'").unwrap();
    }
    for run in [1, 4, 5, 3, 2] {
        assert_eq!(lab.leases(), [format!("{run}:rig1/c")]);
        lab.finish("rig1", part(run, 0));
    }
}

#[test]
fn a_reserved_drive_takes_only_its_owners_runs_and_a_drained_host_takes_none() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.input(|fleet| fleet.reserve("rig1", "c", Some("dana"))).unwrap();
    assert!(lab.input(|fleet| fleet.reserve("rig1", "c", Some("eli"))).is_err());

    let not_danas = lab.submit("select.drive = 'c'").unwrap();
    lab.queue_options.submitter = Some("dana".into());
    lab.submit("select.drive = 'c'").unwrap();
    assert_eq!(lab.leases(), ["2:rig1/c"]);
    assert_eq!(lab.fleet.wait_reason(not_danas).unwrap(), "rig1/c is reserved by dana");

    assert_eq!(
        lab.input(|fleet| fleet.set_drained("rig1", Some(("ada".into(), SystemTime::UNIX_EPOCH)))),
        Ok(vec![RunId(2)])
    );
    lab.input(|fleet| fleet.reserve("rig1", "c", None)).unwrap();
    lab.finish("rig1", part(2, 0));
    assert_eq!(lab.fleet.wait_reason(not_danas).unwrap(), "rig1 is drained");

    lab.input(|fleet| fleet.set_drained("rig1", None)).unwrap();
    lab.poll();
    assert_eq!(lab.leases(), ["1:rig1/c"]);
}

#[test]
fn a_group_across_hosts_avoids_drives_that_are_reserved_or_busy() {
    let mut lab = TestLab::with_hosts(&["rig1", "rig2", "rig3", "rig4"]);
    lab.input(|fleet| fleet.reserve("rig1", "c", Some("dana"))).unwrap();
    lab.submit("select.drive = 'rig2/c'").unwrap();
    lab.submit("select.drive = 'c', count = 2, together = true").unwrap();
    assert_eq!(lab.leases(), ["1:rig2/c", "2:rig3/c", "2:rig4/c"]);
}

#[test]
fn a_run_is_not_wholly_stuck_while_any_part_of_it_can_make_progress() {
    let mut lab = TestLab::with_hosts(&["rig1", "rig2"]);
    lab.disconnect("rig2");
    let first = lab.submit("select.drive = 'c', count = 'all'").unwrap();
    let second = lab.submit("select.drive = 'c', count = 'all'").unwrap();
    assert!(!lab.fleet.is_wholly_stuck(first));
    assert!(!lab.fleet.is_wholly_stuck(second));

    lab.finish("rig1", part(1, 0));
    assert!(lab.fleet.is_wholly_stuck(first));
    assert!(!lab.fleet.expects_events(first));
    assert!(!lab.fleet.is_wholly_stuck(second));
    assert!(lab.fleet.expects_events(second));
}

/// Makes the hello of `rig1`, on which the drive `a` is read-only.
fn hello_with_a_read_only() -> Hello {
    let mut hello = hello("rig1", &[]);
    hello.drives[0].is_read_only = true;
    hello
}

#[test]
fn a_plan_that_writes_waits_for_a_writable_drive_and_one_that_reads_takes_a_read_only_one() {
    let mut lab = TestLab::default();
    lab.connect(hello_with_a_read_only()).unwrap();
    let a_or_c = "select.drive = ['a', 'c']";
    lab.submit(a_or_c).unwrap();
    let waiting = lab.submit(a_or_c).unwrap();
    assert_eq!(lab.leases(), ["1:rig1/c"]);
    assert_eq!(lab.fleet.wait_reason(waiting).unwrap(), "run 1 is using rig1/c");

    lab.only_reads = true;
    lab.submit(a_or_c).unwrap();
    assert_eq!(lab.leases(), ["3:rig1/a", "1:rig1/c"]);
}

#[test]
fn a_plan_that_writes_and_needs_a_read_only_drive_is_refused_when_it_is_submitted() {
    let mut lab = TestLab::default();
    lab.connect(hello_with_a_read_only()).unwrap();
    for target in
        ["select.drive = 'a'", "select.drive = 'a', count = 'all'", "select.host = '*', count = 3"]
    {
        let error = lab.submit(target).unwrap_err();
        assert!(error.contains("rig1/a is enrolled read-only"), "{target}: {error}");
    }
}

#[test]
fn a_queued_plan_that_writes_is_refused_when_its_drive_becomes_read_only() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.disconnect("rig1");
    // The second run's drive is chosen at once, and the first run's only when it starts.
    lab.submit("select.drive = 'a'").unwrap();
    lab.submit("select.drive = 'a', count = 'all'").unwrap();

    lab.connect(hello_with_a_read_only()).unwrap();

    assert_eq!(lab.assignments_sent(), 0);
    assert_eq!(lab.outcome(1), Some(Outcome::Refused));
    assert_eq!(lab.outcome(2), Some(Outcome::Refused));
}
