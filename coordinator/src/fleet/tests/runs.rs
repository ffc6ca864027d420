//! Tests of a run's deadline, barriers and retries.

use ssdrig_model::event::RowId;

use super::*;

#[test]
fn a_deadline_ends_what_is_queued_with_its_reason_and_stops_what_is_running() {
    let mut lab = TestLab::with_hosts(&["rig1", "rig2"]);
    lab.disconnect("rig2");
    lab.queue_options.deadline = Some(NOW + Duration::from_secs(5));
    let id = lab.submit("select.drive = 'c', count = 'all'").unwrap();

    lab.elapsed = Duration::from_secs(5);
    lab.poll();
    assert_eq!(
        lab.fleet.run(id).unwrap().reasons(),
        ["part of the run had not started by its deadline: rig2 is offline"]
    );
    let SessionEffect::Send(ToAgent::Stop(_, halt)) = lab.last_action() else {
        panic!("the running part was not stopped");
    };
    assert!(halt.reason.contains("deadline"));
}

#[test]
fn a_group_across_hosts_meets_at_each_step_and_is_retried_whole_from_its_slowest_chain() {
    let mut lab = TestLab::with_hosts(&["rig1", "rig2"]);
    lab.submit("select.drive = 'c', count = 2, together = true, retries = 1").unwrap();
    let step_started = |bay, step| Event::StepStarted(RowId { bay, step, attempt: 1 });

    // The barrier opens only when both hosts have reached it.
    lab.send("rig1", part(1, 0), 0, vec![step_started(0, 2), Event::ReachedBarrier(3)]);
    assert!(!lab.take_messages().iter().any(|message| matches!(message, ToAgent::Release(..))));
    lab.send("rig2", part(1, 1), 0, vec![step_started(1, 2), Event::ReachedBarrier(3)]);
    assert_eq!(
        lab.take_messages()[..2],
        [ToAgent::Release(part(1, 0), 3), ToAgent::Release(part(1, 1), 3)]
    );

    // When one host is interrupted, the other is told to stop.
    lab.send("rig1", part(1, 0), 2, vec![ended(Outcome::Interrupted)]);
    assert!(matches!(&lab.take_messages()[0], ToAgent::Stop(id, _) if id.index == 1));
    assert_eq!(lab.leases(), ["1:rig2/c"]);

    // Once both have stopped, both start again from the second purge.
    lab.send("rig2", part(1, 1), 2, vec![ended(Outcome::Interrupted)]);
    let is_retry = |message: &ToAgent| match message {
        ToAgent::Assign(assignment) => {
            assignment.part.attempt == 2 && assignment.start.first_step == 2
        }
        _ => false,
    };
    assert_eq!(lab.take_messages().into_iter().filter(is_retry).count(), 2);

    // The plan allows only one retry.
    for (host, index) in [("rig1", 0), ("rig2", 1)] {
        let second_attempt = PartId { attempt: 2, ..part(1, index) };
        lab.send(host, second_attempt, 0, vec![ended(Outcome::Interrupted)]);
    }
    assert_eq!(lab.outcome(1), Some(Outcome::Interrupted));
}

#[test]
fn a_drives_own_failure_is_never_retried() {
    let mut lab = TestLab::with_hosts(&["rig1"]);
    lab.submit(ANY_DRIVE).unwrap();
    lab.send("rig1", part(1, 0), 0, vec![ended(Outcome::DriveFailed)]);
    assert_eq!(lab.assignments_sent(), 1);
    assert_eq!(lab.outcome(1), Some(Outcome::DriveFailed));
}
