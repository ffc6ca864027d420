//! Tests that the check of the invariants notices a fleet that has been corrupted on purpose.

use std::sync::Arc;

use super::*;

/// Makes a fleet in which run 1 has drive `a`, run 2 has drive `c`, and run 3 is queued.
fn busy_fleet() -> Fleet {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    for _ in 0..3 {
        lab.submit(ANY_DRIVE).unwrap();
    }
    lab.fleet
}

#[track_caller]
fn assert_broken(fleet: &Fleet, words: &str) {
    let problem = fleet.check_invariants().unwrap_err();
    assert!(problem.contains(words), "{problem}");
}

#[test]
fn two_leases_on_one_link_are_noticed() {
    let mut fleet = busy_fleet();
    let second = Arc::make_mut(fleet.runs.get_mut(&RunId(2)).unwrap());
    second.run.parts[0].drives[0].link = "hba".into();
    assert_broken(&fleet, "conflicts with");
}

#[test]
fn a_lease_that_the_index_lacks_is_noticed() {
    let mut fleet = busy_fleet();
    fleet.leases = Default::default();
    assert_broken(&fleet, "the lease index lacks");
}

#[test]
fn a_queued_run_that_the_scheduler_would_miss_is_noticed() {
    let mut fleet = busy_fleet();
    fleet.maybe_queued.clear();
    assert_broken(&fleet, "run 3 has a queued part");
}
