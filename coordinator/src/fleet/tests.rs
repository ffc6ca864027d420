use proptest::prelude::*;
use ssdrig_model::drive::Lease;
use ssdrig_model::fixtures::{drive, ended, finished_run, header, seeded};

use super::*;

const NOW: SystemTime = SystemTime::UNIX_EPOCH;
const ANY: &str = "select.host = '*'";

/// A fleet, and all that it has asked for.
#[derive(Default)]
struct Lab {
    fleet: Fleet,
    runs: u64,
    sessions: u64,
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
        drives: drives.into(),
        parts: parts.into(),
    }
}

fn part(run: u64, index: u32) -> PartId {
    PartId { run: RunKey([run as u8; 16]), index }
}

impl Lab {
    fn with(hosts: &[&str]) -> Self {
        let mut lab = Self::default();
        hosts.iter().for_each(|host| lab.greet(hello(host, &[])).unwrap());
        lab
    }

    fn poll(&mut self) {
        let effects = self.fleet.poll(NOW);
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
        let text = format!("target = {{ {target} }}\nstep = [{{ do = 'flush' }}]");
        let selection = self.fleet.select(&header(&text, 1).target)?;
        self.runs += 1;
        let header = Header {
            id: RunId(self.runs),
            key: part(self.runs, 0).run,
            ..header(&text, selection.bays)
        };
        self.fleet.submit(header, selection);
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
        ("select.drive = 'a', count = 'all', together = true", "on one host"),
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
    assert_eq!(lab.fleet.waiting(RunId(3)), Some("run 1 has rig1/a"));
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
    assert_eq!(lab.fleet.waiting(RunId(3)), Some("run 2 is ahead in the queue for rig1/c"));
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
    assert_eq!(lab.orders.last().unwrap().1, Order::Send(ToAgent::Cancel(part(1, 0))));
    lab.send("rig1", part(1, 0), 0, vec![ended(Outcome::RigFailed)]);
    assert_eq!(lab.outcome(1), Some(Outcome::Cancelled));
}

#[test]
fn a_stranger_gets_an_absent_hosts_name_only_once_its_runs_are_cancelled() {
    let mut lab = Lab::with(&["rig1"]);
    let (id, stranger) =
        (lab.submit(ANY).unwrap(), Hello { agent_id: "2".into(), ..hello("rig1", &[]) });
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
fn a_lost_assignment_is_sent_again_and_a_lost_spool_ends_the_run() {
    let mut lab = Lab::with(&["rig1"]);
    lab.submit(ANY).unwrap();
    lab.greet(hello("rig1", &[])).unwrap();
    assert_eq!(lab.assignments(), 2);
    lab.send("rig1", part(1, 0), 0, vec![finished_run().1.remove(2).event]);
    lab.greet(hello("rig1", &[])).unwrap();
    assert_eq!((lab.assignments(), lab.outcome(1)), (2, Some(Outcome::RigFailed)));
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

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn leases_never_conflict_and_every_run_ends(moves in prop::collection::vec((0..5, 0usize..60), 1..40)) {
        let hosts = ["rig1", "rig2"];
        let mut lab = Lab::with(&hosts);
        let running = |lab: &Lab| -> Vec<(PartId, Lease)> {
            let parts = |run: &Run| -> Vec<_> {
                let lease = |part: &Part| Lease { drives: part.drives.clone(), isolation: run.header.target.isolate };
                leased(run).map(|(index, part)| (run.header.part_id(index), lease(part))).collect()
            };
            lab.fleet.open_runs().flat_map(parts).collect()
        };
        let reconnect = |lab: &mut Lab, host| {
            let held: Vec<_> = running(lab).into_iter().map(|(part, _)| part).collect();
            lab.greet(hello(host, &held)).unwrap();
        };
        for (kind, n) in moves {
            let (host, busy) = (hosts[n % 2], running(&lab));
            match kind {
                0 | 1 => {
                    let (isolate, count) = (["drive", "link", "host"][n % 3], ["1", "2", "3", "'all'"][n % 4]);
                    _ = lab.submit(&format!("{ANY}, isolate = '{isolate}', count = {count}, together = {}", n % 5 < 2));
                }
                2 if lab.fleet.sessions.contains_key(host) => lab.hang_up(host),
                3 => drop((lab.fleet.cancel(RunId(n as u64 % 8), NOW), lab.poll())),
                _ => {
                    reconnect(&mut lab, host);
                    busy.iter().find(|it| it.1.drives[0].host == host).inspect(|it| lab.finish(host, it.0));
                }
            }
            for (index, (_, lease)) in running(&lab).iter().enumerate() {
                prop_assert!(running(&lab)[..index].iter().all(|(_, other)| !other.conflicts_with(lease)));
            }
        }
        hosts.into_iter().for_each(|host| reconnect(&mut lab, host));
        while let Some((part, lease)) = running(&lab).pop() {
            lab.finish(&lease.drives[0].host, part);
        }
        prop_assert!((1..=lab.runs).all(|run| lab.outcome(run).is_some()));
    }
}
