use std::time::Duration;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::Cell;
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::run::Terms;
use ssdrig_model::session::{FromAgent, Hello, HostStatus};
use ssdrig_plan_compiler::fixtures::{finished_run, header};

use super::*;

const NOW: SystemTime = SystemTime::UNIX_EPOCH;
const ANY: &str = "select.host = '*'";

/// A fleet, and all that it has asked for.
#[derive(Default)]
struct Lab {
    fleet: Fleet,
    runs: u64,
    sessions: u64,
    terms: Terms,
    elapsed: Duration,
    writes: Vec<Write>,
    orders: Vec<(SessionId, Order)>,
}

/// `a` and `b` share a link, and `c` has its own.
fn hello(host: &str, parts: &[PartId]) -> Hello {
    let drives = [("a", "hba"), ("b", "hba"), ("c", "usb")]
        .map(|(name, link)| Drive { link: link.into(), ..drive(name) });
    Hello {
        host: host.into(),
        agent_id: "1".into(),
        version: "0".into(),
        serial: 0,
        drives: drives.into(),
        parts: parts.into(),
    }
}

fn part(run: u64, index: u32) -> PartId {
    PartId { run: RunKey([run as u8; 16]), index, attempt: 1 }
}

impl Lab {
    fn with(hosts: &[&str]) -> Self {
        let mut lab = Self::default();
        hosts.iter().for_each(|host| lab.greet(hello(host, &[])).unwrap());
        lab
    }

    fn poll(&mut self) {
        let effects = self.fleet.poll(NOW + self.elapsed);
        self.writes.extend(effects.writes);
        self.orders.extend(effects.orders);
    }

    fn greet(&mut self, hello: Hello) -> Result<(), String> {
        self.sessions += 1;
        self.fleet.greet(SessionId(self.sessions), hello, NOW).map(|()| self.poll())
    }

    fn hang_up(&mut self, host: &str) {
        self.fleet.hang_up(host, self.fleet.sessions[host]);
        self.poll();
    }

    fn submit(&mut self, target: &str) -> Result<RunId, String> {
        let text = format!(
            "target = {{ {target} }}\nstep = [{{ do = 'purge' }}, {{ do = 'flush' }}, {{ do = 'purge' }}, {{ do = 'flush' }}]"
        );
        let selection = self.fleet.select(&header(&text, 1).target)?;
        self.runs += 1;
        let header = Header {
            id: RunId(self.runs),
            key: part(self.runs, 0).run,
            terms: self.terms.clone(),
            ..header(&text, selection.bays)
        };
        self.fleet.submit(header, selection, NOW);
        self.poll();
        Ok(RunId(self.runs))
    }

    fn send(&mut self, host: &str, part: PartId, first: u64, events: Vec<Event>) -> Order {
        let entries = events.into_iter().map(|event| Entry { part: part.index, event }).collect();
        let before = self.orders.len();
        self.fleet.hear(
            host,
            self.fleet.sessions[host],
            FromAgent::Events { part, first, entries },
            NOW,
        );
        self.poll();
        self.orders[before].1.clone()
    }

    fn finish(&mut self, host: &str, part: PartId) {
        self.send(host, part, 0, vec![ended(Outcome::Passed)]);
    }

    /// Each lease, as `run:host/drive`.
    fn leases(&self) -> Vec<String> {
        let leases = |host: HostStatus| {
            host.leases.into_iter().map(move |(it, run)| format!("{run}:{}/{it}", host.name))
        };
        self.fleet.hosts().into_iter().flat_map(leases).collect()
    }

    fn assignments(&self) -> usize {
        self.orders
            .iter()
            .filter(|(_, order)| matches!(order, Order::Send(ToAgent::Assign(_))))
            .count()
    }

    fn outcome(&self, id: u64) -> Option<Outcome> {
        self.writes.iter().rev().find_map(|write| match write {
            Write::Summary(summary) if summary.id.0 == id => summary.outcome,
            _ => None,
        })
    }
}

#[test]
fn a_target_that_can_never_be_met_is_refused() {
    let mut lab = Lab::with(&["rig1", "rig2"]);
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
    let mut lab = Lab::with(&["rig1"]);
    (0..4).for_each(|_| _ = lab.submit(ANY).unwrap());
    assert_eq!(lab.leases(), ["1:rig1/a", "2:rig1/c"]);
    assert_eq!(lab.fleet.waiting(RunId(3)).as_deref(), Some("run 1 has rig1/a"));
    lab.finish("rig1", part(2, 0));
    assert_eq!(
        (lab.leases(), lab.outcome(2)),
        (vec!["1:rig1/a".into(), "3:rig1/c".into()], Some(Outcome::Passed))
    );
}

#[test]
fn a_group_gets_all_its_drives_or_none_and_small_runs_cannot_starve_it() {
    let mut lab = Lab::with(&["rig1"]);
    lab.submit("select.drive = 'a'").unwrap();
    lab.submit("select.host = 'rig1', count = 'all', together = true").unwrap();
    lab.submit("select.drive = 'c'").unwrap();
    assert_eq!(lab.leases(), ["1:rig1/a"]);
    assert_eq!(
        lab.fleet.waiting(RunId(3)).as_deref(),
        Some("run 2 is ahead in the queue for rig1/c")
    );
    lab.finish("rig1", part(1, 0));
    assert_eq!(lab.leases(), ["2:rig1/a", "2:rig1/b", "2:rig1/c"]);
}

#[test]
fn a_run_on_several_drives_uses_each_once() {
    let mut lab = Lab::with(&["rig1"]);
    lab.submit("select.host = 'rig1', count = 3").unwrap();
    assert_eq!(lab.leases(), ["1:rig1/a", "1:rig1/c"]);
    lab.finish("rig1", part(1, 0));
    assert_eq!((lab.leases(), lab.outcome(1)), (vec!["1:rig1/b".into(), "1:rig1/c".into()], None));
}

#[test]
fn silence_keeps_a_lease_even_through_a_cancel_and_the_agent_hears_of_that_when_it_is_back() {
    let mut lab = Lab::with(&["rig1"]);
    let id = lab.submit(ANY).unwrap();
    lab.hang_up("rig1");
    lab.fleet.cancel(id, NOW);
    lab.poll();
    assert_eq!((lab.leases(), lab.outcome(1)), (vec!["1:rig1/a".into()], None));
    lab.greet(hello("rig1", &[part(1, 0)])).unwrap();
    assert_eq!(
        lab.orders.last().unwrap().1,
        Order::Send(ToAgent::Stop(part(1, 0), Halt::cancelled()))
    );
    lab.send("rig1", part(1, 0), 0, vec![ended(Outcome::RigFailed)]);
    assert_eq!(lab.outcome(1), Some(Outcome::Cancelled));
}

#[test]
fn a_stranger_gets_an_absent_hosts_name_only_once_its_runs_are_cancelled() {
    let mut lab = Lab::with(&["rig1"]);
    let id = lab.submit(ANY).unwrap();
    let stranger = Hello { agent_id: "2".into(), ..hello("rig1", &[]) };
    lab.hang_up("rig1");
    assert!(lab.greet(stranger.clone()).unwrap_err().contains("has run 1"));
    lab.fleet.cancel(id, NOW);
    lab.greet(stranger).unwrap();
    assert_eq!(lab.outcome(1), Some(Outcome::Cancelled));
}

#[test]
fn a_queued_run_never_takes_a_drive_that_only_has_the_name_of_its_own() {
    let mut lab = Lab::with(&["rig1"]);
    lab.hang_up("rig1");
    lab.submit("select.drive = 'a', count = 'all'").unwrap();
    let mut swapped = hello("rig1", &[]);
    swapped.drives[0].identity = "another".into();
    lab.greet(swapped).unwrap();
    assert_eq!((lab.assignments(), lab.outcome(1)), (0, Some(Outcome::RigFailed)));
}

#[test]
fn a_lost_assignment_is_sent_again_and_a_lost_spool_ends_the_attempt() {
    let mut lab = Lab::with(&["rig1"]);
    lab.submit("select.host = '*', retries = 0").unwrap();
    lab.greet(hello("rig1", &[])).unwrap();
    assert_eq!(lab.assignments(), 2);
    lab.send("rig1", part(1, 0), 0, vec![finished_run().1.remove(2).event]);
    lab.greet(hello("rig1", &[])).unwrap();
    assert_eq!((lab.assignments(), lab.outcome(1)), (2, Some(Outcome::Interrupted)));
}

#[test]
fn a_new_session_fences_the_old_but_a_stranger_cannot_take_a_name_in_use() {
    let mut lab = Lab::with(&["rig1"]);
    assert!(lab.greet(Hello { agent_id: "2".into(), ..hello("rig1", &[]) }).is_err());
    lab.greet(hello("rig1", &[])).unwrap();
    assert_eq!(lab.orders, [(SessionId(1), Order::Fence)]);
    lab.fleet.hear("rig1", SessionId(1), FromAgent::Inventory(vec![]), NOW);
    lab.fleet.hang_up("rig1", SessionId(1));
    assert!(lab.fleet.hosts()[0].online && lab.fleet.hosts()[0].drives.len() == 3);
}

#[test]
fn a_copy_of_an_agent_is_refused_until_the_first_has_gone() {
    let mut lab = Lab::with(&["rig1"]);
    let id = lab.submit(ANY).unwrap();
    let copy = Hello { serial: 5_000_000_000, ..hello("rig1", &[part(1, 0)]) };
    assert!(lab.greet(copy.clone()).unwrap_err().contains("a copy of this one's home"));
    assert!(lab.fleet.expects_news(id));
    lab.hang_up("rig1");
    lab.greet(copy).unwrap();
}

#[test]
fn events_are_stored_once_and_in_order() {
    let mut lab = Lab::with(&["rig1", "rig2"]);
    lab.submit(ANY).unwrap();
    let (id, sample) = (part(1, 0), finished_run().1.remove(3).event);
    let acknowledged = |count| Order::Send(ToAgent::Acknowledge { part: id, count });
    lab.writes.clear();
    assert_eq!(lab.send("rig1", id, 0, vec![sample.clone(); 2]), acknowledged(2));
    assert_eq!(lab.send("rig1", id, 1, vec![sample.clone(); 2]), acknowledged(3));
    assert_eq!(lab.send("rig1", id, 5, vec![sample.clone()]), acknowledged(3));
    assert_eq!(lab.send("rig2", id, 3, vec![sample]), Order::Settle { part: id, count: 4 });
    let stored =
        lab.writes.iter().map(|it| if let Write::Entries(_, all) = it { all.len() } else { 0 });
    assert_eq!(stored.sum::<usize>(), 3);
}

#[test]
fn an_agent_cannot_swap_the_drive_that_it_was_leased() {
    let mut lab = Lab::with(&["rig1"]);
    lab.submit(ANY).unwrap();
    let answer = lab.send("rig1", part(1, 0), 0, vec![Event::Placed(vec![drive("c")])]);
    assert_eq!(
        (answer, lab.outcome(1)),
        (Order::Send(ToAgent::Disown(part(1, 0))), Some(Outcome::RigFailed))
    );
}

#[test]
fn a_higher_priority_goes_first_and_equals_keep_their_order() {
    let mut lab = Lab::with(&["rig1"]);
    for priority in [0, -1, 0, 5, 5] {
        lab.terms.priority = priority;
        lab.submit("select.drive = 'c'").unwrap();
    }
    for run in [1, 4, 5, 3, 2] {
        assert_eq!(lab.leases(), [format!("{run}:rig1/c")]);
        lab.finish("rig1", part(run, 0));
    }
}

#[test]
fn a_reserved_drive_waits_for_its_owner_and_a_drained_host_for_nobody() {
    let mut lab = Lab::with(&["rig1"]);
    lab.fleet.reserve("rig1", "c", Some("dana")).unwrap();
    assert!(lab.fleet.reserve("rig1", "c", Some("eli")).is_err());
    let theirs = lab.submit("select.drive = 'c'").unwrap();
    lab.terms.submitter = Some("dana".into());
    lab.submit("select.drive = 'c'").unwrap();
    assert_eq!(
        (lab.leases(), lab.fleet.waiting(theirs).unwrap()),
        (vec!["2:rig1/c".into()], "rig1/c is reserved by dana".into())
    );
    assert_eq!(lab.fleet.drain("rig1", true), Ok(vec![RunId(2)]));
    lab.fleet.reserve("rig1", "c", None).unwrap();
    lab.finish("rig1", part(2, 0));
    assert_eq!(lab.fleet.waiting(theirs).unwrap(), "rig1 is drained");
    lab.fleet.drain("rig1", false).unwrap();
    lab.poll();
    assert_eq!(lab.leases(), ["1:rig1/c"]);
}

#[test]
fn only_a_host_that_is_offline_can_be_given_up_and_its_old_part_is_stopped_if_it_returns() {
    let mut lab = Lab::with(&["rig1"]);
    lab.submit(ANY).unwrap();
    assert!(lab.fleet.abandon("rig1", "dana", NOW).is_err());
    lab.hang_up("rig1");
    assert_eq!(lab.fleet.abandon("rig1", "dana", NOW), Ok(vec![RunId(1)]));
    lab.greet(hello("rig1", &[part(1, 0)])).unwrap();
    assert!(
        lab.outcome(1) == Some(Outcome::RigFailed)
            && matches!(lab.orders.last().unwrap().1, Order::Send(ToAgent::Stop(..)))
    );
}

#[test]
fn a_deadline_ends_what_is_queued_with_its_reason_and_stops_what_is_running() {
    let mut lab = Lab::with(&["rig1", "rig2"]);
    lab.hang_up("rig2");
    lab.terms.deadline = Some(NOW + Duration::from_secs(5));
    lab.submit("select.drive = 'c', count = 'all'").unwrap();
    lab.elapsed = Duration::from_secs(5);
    lab.poll();
    assert_eq!(
        lab.fleet.open_runs().next().unwrap().reasons(),
        ["it had not started by its deadline: rig2 is offline"]
    );
    assert!(
        matches!(&lab.orders.last().unwrap().1, Order::Send(ToAgent::Stop(_, halt)) if halt.reason.contains("deadline"))
    );
}

#[test]
fn a_group_across_hosts_meets_at_each_step_and_is_retried_whole_from_its_slowest_chain() {
    let mut lab = Lab::with(&["rig1", "rig2"]);
    lab.submit("select.drive = 'c', count = 2, together = true, retries = 1").unwrap();
    let sent = |lab: &mut Lab| {
        Vec::from_iter(
            lab.orders
                .drain(..)
                .filter_map(|(_, it)| if let Order::Send(it) = it { Some(it) } else { None }),
        )
    };
    let began = |bay, step| Event::StepStarted(Cell { bay, step, attempt: 1 });
    lab.send("rig1", part(1, 0), 0, vec![began(0, 2), Event::Arrived(3)]);
    assert!(!sent(&mut lab).iter().any(|it| matches!(it, ToAgent::Release(..))));
    lab.send("rig2", part(1, 1), 0, vec![began(1, 2), Event::Arrived(3)]);
    assert_eq!(sent(&mut lab)[..2], [0, 1].map(|index| ToAgent::Release(part(1, index), 3)));

    lab.send("rig1", part(1, 0), 2, vec![ended(Outcome::Interrupted)]);
    assert!(
        matches!(&sent(&mut lab)[0], ToAgent::Stop(id, _) if id.index == 1)
            && lab.leases() == ["1:rig2/c"]
    );
    lab.send("rig2", part(1, 1), 2, vec![ended(Outcome::Interrupted)]);
    let is_retry = |it: &&ToAgent| matches!(it, ToAgent::Assign(it) if (it.part.attempt, it.first_step) == (2, 2));
    assert_eq!(sent(&mut lab).iter().filter(is_retry).count(), 2);
    for (host, index) in [("rig1", 0), ("rig2", 1)] {
        lab.send(
            host,
            PartId { attempt: 2, ..part(1, index) },
            0,
            vec![ended(Outcome::Interrupted)],
        );
    }
    assert_eq!(lab.outcome(1), Some(Outcome::Interrupted));
}

#[test]
fn a_drives_own_failure_is_never_retried() {
    let mut lab = Lab::with(&["rig1"]);
    lab.submit(ANY).unwrap();
    lab.send("rig1", part(1, 0), 0, vec![ended(Outcome::DriveFailed)]);
    assert_eq!((lab.assignments(), lab.outcome(1)), (1, Some(Outcome::DriveFailed)));
}

#[test]
fn a_group_across_hosts_passes_over_drives_that_are_reserved_or_busy() {
    let mut lab = Lab::with(&["rig1", "rig2", "rig3", "rig4"]);
    lab.fleet.reserve("rig1", "c", Some("dana")).unwrap();
    lab.submit("select.drive = 'rig2/c'").unwrap();
    lab.submit("select.drive = 'c', count = 2, together = true").unwrap();
    assert_eq!(lab.leases(), ["1:rig2/c", "2:rig3/c", "2:rig4/c"]);
}

#[test]
fn a_run_can_go_on_while_any_of_it_can_move() {
    let mut lab = Lab::with(&["rig1", "rig2"]);
    lab.hang_up("rig2");
    let [first, second] =
        [(); 2].map(|()| lab.submit("select.drive = 'c', count = 'all'").unwrap());
    assert_eq!([first, second].map(|id| lab.fleet.cannot_go_on(id)), [false, false]);
    lab.finish("rig1", part(1, 0));
    assert_eq!(
        [first, second].map(|id| (lab.fleet.cannot_go_on(id), lab.fleet.expects_news(id))),
        [(true, false), (false, true)]
    );
}
