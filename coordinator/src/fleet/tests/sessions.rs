//! Tests of agents that connect, send events, disconnect and come back.

use ssdrig_model::event::Halt;
use ssdrig_plan_compiler::fixtures::finished_run;

use super::*;

/// Makes the hello of a different agent that asks for the name `rig1`.
fn hello_of_another_agent() -> Hello {
    Hello { agent_id: "2".into(), ..hello("rig1", &[]) }
}

#[test]
fn an_offline_host_keeps_a_cancelled_runs_lease_and_is_told_to_stop_when_it_reconnects() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    let id = lab.submit(ANY_DRIVE).unwrap();
    lab.disconnect("rig1");
    lab.input(|fleet| fleet.cancel(id, NOW));
    lab.poll();
    assert_eq!(lab.leases(), ["1:rig1/a"]);
    assert_eq!(lab.outcome(1), None);

    lab.connect(hello("rig1", &[part(1, 0)])).unwrap();
    let stop = ToAgent::Stop(part(1, 0), Halt::cancelled());
    assert_eq!(*lab.last_action(), SessionEffect::Send(stop));

    lab.send("rig1", part(1, 0), 0, vec![ended(Outcome::RigFailed)]);
    assert_eq!(lab.outcome(1), Some(Outcome::Cancelled));
}

#[test]
fn another_agent_gets_an_offline_hosts_name_only_once_its_runs_are_cancelled() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    let id = lab.submit(ANY_DRIVE).unwrap();
    lab.disconnect("rig1");
    let refusal = lab.connect(hello_of_another_agent()).unwrap_err();
    assert!(refusal.contains("has not finished run 1"), "{refusal}");

    lab.input(|fleet| fleet.cancel(id, NOW));
    lab.connect(hello_of_another_agent()).unwrap();
    assert_eq!(lab.outcome(1), Some(Outcome::Cancelled));
}

#[test]
fn a_lost_assignment_is_sent_again_and_a_lost_spool_ends_the_attempt() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.submit("select.host = '*', retries = 0").unwrap();
    lab.connect(hello("rig1", &[])).unwrap();
    assert_eq!(lab.assignments_sent(), 2);

    let step_started = finished_run().1.remove(2).event;
    lab.send("rig1", part(1, 0), 0, vec![step_started]);
    lab.connect(hello("rig1", &[])).unwrap();
    assert_eq!(lab.assignments_sent(), 2);
    assert_eq!(lab.outcome(1), Some(Outcome::Interrupted));
}

#[test]
fn a_new_session_fences_the_old_but_another_agent_cannot_take_a_name_in_use() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    assert!(lab.connect(hello_of_another_agent()).is_err());

    let old_session = SessionId(1);
    lab.connect(hello("rig1", &[])).unwrap();
    assert_eq!(lab.actions, [(old_session, SessionEffect::Fence)]);

    lab.input(|fleet| fleet.receive("rig1", old_session, FromAgent::Inventory(vec![]), NOW));
    lab.input(|fleet| fleet.disconnect("rig1", old_session, SystemTime::UNIX_EPOCH));
    let host = &lab.fleet.host_statuses()[0];
    assert!(host.online);
    assert_eq!(host.drives.len(), 3);
}

#[test]
fn a_copy_of_an_agent_is_refused_until_the_first_has_gone() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    let id = lab.submit(ANY_DRIVE).unwrap();
    let copy = Hello { serial: 5_000_000_000, ..hello("rig1", &[part(1, 0)]) };
    assert!(lab.connect(copy.clone()).unwrap_err().contains("a copy of this one's home"));
    assert!(lab.fleet.expects_events(id));

    lab.disconnect("rig1");
    lab.connect(copy).unwrap();
}

#[test]
fn events_are_stored_once_and_in_order() {
    let mut lab = TestLab::with_hosts(&["rig1", "rig2"]);
    lab.submit(ANY_DRIVE).unwrap();
    lab.writes.clear();
    let id = part(1, 0);
    let sample = finished_run().1.remove(3).event;
    let acknowledged = |count| SessionEffect::Send(ToAgent::Acknowledge { part: id, count });

    assert_eq!(lab.send("rig1", id, 0, vec![sample.clone(); 2]), acknowledged(2));
    // The second message repeats an event, and the third leaves a gap.
    assert_eq!(lab.send("rig1", id, 1, vec![sample.clone(); 2]), acknowledged(3));
    assert_eq!(lab.send("rig1", id, 5, vec![sample.clone()]), acknowledged(3));
    // The fourth message comes from a host that does not have the lease.
    assert_eq!(
        lab.send("rig2", id, 3, vec![sample]),
        SessionEffect::AcknowledgeOrDisown { part: id, count: 4 }
    );

    let mut stored = 0;
    for write in &lab.writes {
        if let FleetWrite::Entries(_, entries) = write {
            stored += entries.len();
        }
    }
    assert_eq!(stored, 3);
}

#[test]
fn an_agent_cannot_swap_the_drive_that_it_was_leased() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.submit(ANY_DRIVE).unwrap();
    let response = lab.send("rig1", part(1, 0), 0, vec![Event::Placed(vec![drive("c")])]);
    assert_eq!(response, SessionEffect::Send(ToAgent::Disown(part(1, 0))));
    assert_eq!(lab.outcome(1), Some(Outcome::RigFailed));
}

#[test]
fn only_an_offline_host_can_be_abandoned_and_its_old_part_is_stopped_if_it_returns() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.submit(ANY_DRIVE).unwrap();
    assert!(lab.input(|fleet| fleet.abandon("rig1", "dana", NOW)).is_err());

    lab.disconnect("rig1");
    assert_eq!(lab.input(|fleet| fleet.abandon("rig1", "dana", NOW)), Ok(vec![RunId(1)]));

    lab.connect(hello("rig1", &[part(1, 0)])).unwrap();
    assert_eq!(lab.outcome(1), Some(Outcome::RigFailed));
    assert!(matches!(lab.last_action(), SessionEffect::Send(ToAgent::Stop(..))));
}
