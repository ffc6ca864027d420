//! The fleet: hosts, the queue and leases, as a state machine with no sockets, store or clock.
//! Something happens, with the time; [`Effects`] come out. Its owner persists them, and then acts.
//!
//! Silence never frees a lease, because a cut cable looks just like a dead agent.

mod hosts;
mod leases;
mod open_run;
mod placement;
mod selection;
mod sessions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::event::{Entry, Event, Halt, Outcome, Status};
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::run::{Header, Part, Run, Summary};
use ssdrig_model::session::{Assignment, ToAgent};

pub use self::hosts::{Host, HostError};
use self::leases::Leases;
pub use self::open_run::OpenRun;
use self::placement::{Decision, Pass, Wait};
use self::selection::Matches;
pub use self::selection::Selection;

pub(crate) const MAX_PRIORITY: i32 = 100;

/// A run that is ready for the queue, with the drives that its target selected.
#[derive(Debug)]
pub struct Submission {
    pub header: Header,
    pub selection: Selection,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

#[derive(Debug, Default)]
pub struct Effects {
    /// To be made durable, all or none, before anything else is done.
    pub writes: Vec<Write>,
    pub orders: Vec<(SessionId, Order)>,
    /// The runs that the fleet has now let go of.
    pub ended: BTreeMap<RunId, Run>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Write {
    Host(Host),
    HostGone(String),
    Opened(Box<Header>),
    Entries(RunId, Vec<Entry>),
    /// `complete` once the agent's own ending is among the `count` events.
    Stored {
        part: PartId,
        count: u64,
        complete: bool,
    },
    Cancelled(RunId),
    /// With an outcome, this also closes the run.
    Summary(Summary),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    Send(ToAgent),
    /// Events came for a part that has ended. Acknowledge `count` if the store has all of that
    /// part, and otherwise disown it.
    Settle {
        part: PartId,
        count: u64,
    },
    /// A newer session has replaced this one.
    Fence,
}

#[derive(Debug, Default)]
pub struct Fleet {
    /// Hosts and runs are shared with [snapshots](Self::snapshot), and copied only if they change meanwhile.
    hosts: BTreeMap<String, Arc<Host>>,
    sessions: HashMap<String, SessionId>,
    /// The serial of each host's last hello, and when that came.
    greeted: HashMap<String, (u64, SystemTime)>,
    runs: BTreeMap<RunId, Arc<OpenRun>>,
    /// The runs that may have a part in the queue, and those whose summaries are out of date.
    maybe_queued: BTreeSet<RunId>,
    unsummarised: BTreeSet<RunId>,
    ids: HashMap<RunKey, RunId>,
    /// The runs whose deadlines are still to be enforced.
    deadlines: BTreeMap<RunId, SystemTime>,
    leases: Leases,
    matches: Matches,
    /// Why each run that has a queued part waits.
    waiting: HashMap<RunId, Wait>,
    /// Why nothing new may start, if nothing may.
    standstill: Option<String>,
    needs_scheduling: bool,
    effects: Effects,
}

impl Fleet {
    /// The fleet as it was stored, with every host offline.
    pub fn restore(hosts: Vec<Host>, runs: Vec<OpenRun>) -> Self {
        let mut fleet = Self {
            hosts: hosts.into_iter().map(|host| (host.name.clone(), Arc::new(host))).collect(),
            ..Self::default()
        };
        for open in runs {
            // An earlier version may have stored this run's summary, and left the failure out of it.
            if open.run.failure().is_some() {
                fleet.effects.writes.push(Write::Summary(open.run.summary()));
            }
            fleet.open(open);
        }
        fleet
    }

    /// A copy to read on another thread. It has the hosts, the open runs and why they wait, and is cheap to make.
    pub fn snapshot(&self) -> Self {
        Self {
            hosts: self.hosts.clone(),
            sessions: self.sessions.clone(),
            runs: self.runs.clone(),
            waiting: self.waiting.clone(),
            ..Self::default()
        }
    }

    fn open(&mut self, open: OpenRun) {
        let header = &open.run.header;
        self.ids.insert(header.key, header.id);
        self.deadlines.extend(header.terms.deadline.map(|deadline| (header.id, deadline)));
        self.leases.update(&open.run, 0..header.parts());
        self.maybe_queued.insert(header.id);
        self.runs.insert(header.id, Arc::new(open));
        self.needs_scheduling = true;
    }

    /// Stops what is overdue, starts whatever can start, and takes all that is to be done.
    pub fn poll(&mut self, now: SystemTime) -> Effects {
        let overdue: Vec<_> =
            self.deadlines.extract_if(.., |_, deadline| *deadline <= now).collect();
        overdue.into_iter().for_each(|(id, _)| self.stop(id, now));
        while std::mem::take(&mut self.needs_scheduling) {
            self.schedule(now);
        }
        // A summary goes through all of a run's parts, so it is made once however many have changed.
        for id in std::mem::take(&mut self.unsummarised) {
            let run = self.run(id).or(self.effects.ended.get(&id)).expect("it has just changed");
            self.effects.writes.push(Write::Summary(run.summary()));
        }
        std::mem::take(&mut self.effects)
    }

    /// Queues a run whose target gave this `selection`.
    pub fn submit(&mut self, header: Header, selection: Selection, now: SystemTime) {
        let run = Run::new(Header { split: selection.split, ..header });
        let (id, header) = (run.header.id, &run.header);
        let placed = |part: u32| {
            let bays = header.bays_of(part);
            Some(Entry {
                part,
                event: Event::Placed(
                    selection.pinned.get(bays.start as usize..bays.end as usize)?.to_vec(),
                ),
            })
        };
        let entries = (0..header.parts()).map_while(placed).collect();
        self.effects.writes.push(Write::Opened(Box::new(header.clone())));
        self.unsummarised.insert(id);
        self.open(OpenRun { stored: vec![0; run.parts.len()], run, cancelled: false });
        self.record(id, entries, now);
    }

    /// Ends the parts that are queued, and tells the agents to stop the rest. `false` if the run
    /// is not open.
    pub fn cancel(&mut self, id: RunId, now: SystemTime) -> bool {
        let Some(open) = self.runs.get_mut(&id) else { return false };
        Arc::make_mut(open).cancelled = true;
        self.effects.writes.push(Write::Cancelled(id));
        self.stop(id, now);
        true
    }

    /// With a `reason`, nothing new starts until it is lifted.
    pub fn stand_still(&mut self, reason: Option<String>) {
        self.needs_scheduling |= self.standstill != reason;
        self.standstill = reason;
    }

    pub fn is_open(&self, id: RunId) -> bool {
        self.runs.contains_key(&id)
    }

    pub fn id_of(&self, key: RunKey) -> Option<RunId> {
        self.ids.get(&key).copied()
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).map(|open| &open.run)
    }

    pub fn open_runs(&self) -> impl ExactSizeIterator<Item = &Run> {
        self.runs.values().map(|open| &open.run)
    }

    /// What a run is waiting for, as of the last [`poll`](Self::poll).
    pub fn waiting(&self, id: RunId) -> Option<String> {
        let OpenRun { run, cancelled, .. } = self.runs.get(&id)?.as_ref();
        self.waiting.get(&id).map(|it| it.reason.clone()).or_else(|| {
            let away =
                leased(run).map(|(_, part)| host_of(part)).find(|host| !self.is_online(host));
            let then =
                if *cancelled { "the run will be cancelled" } else { "its results will follow" };
            away.map(|host| format!("{host} is offline; {then} when it is back"))
        })
    }

    /// Whether any of it waits for something other than another run.
    pub fn is_stuck(&self, id: RunId) -> bool {
        let is_cut_off = |run| leased(run).any(|(_, part)| !self.is_online(host_of(part)));
        self.waiting.get(&id).is_some_and(|it| it.needs_help)
            || self.run(id).is_some_and(is_cut_off)
    }

    /// Whether an agent that is connected has a part of it, and so has more to say.
    pub fn expects_news(&self, id: RunId) -> bool {
        self.runs
            .get(&id)
            .is_some_and(|open| leased(&open.run).any(|(_, part)| self.is_online(host_of(part))))
    }

    /// Whether all that is left of it waits for a person: for a host that is away, say.
    pub fn cannot_go_on(&self, id: RunId) -> bool {
        let (Some(run), pass) = (self.run(id), Pass::new(self)) else {
            return false;
        };
        !self.expects_news(id)
            && queued(run).all(|index| pass.obstacle_of(run, index).is_some_and(|it| !it.passes()))
    }

    /// Ends the parts that have not started by `when`, each with what was in its way.
    pub fn expire(&mut self, id: RunId, when: &str, now: SystemTime) {
        let (Some(run), pass) = (self.run(id), Pass::new(self)) else {
            return;
        };
        let expired = |index| {
            let why =
                pass.obstacle_of(run, index).map(|it| it.to_string()).or_else(|| self.waiting(id));
            let reason = format!(
                "it had not started by {when}{}",
                why.map(|why| format!(": {why}")).unwrap_or_default()
            );
            ending(index, Halt::new(Outcome::RigFailed, reason), now)
        };
        self.record(id, queued(run).map(expired).collect(), now);
    }

    /// Acts on the run's [halt](OpenRun::halt).
    fn stop(&mut self, id: RunId, now: SystemTime) {
        let Some((open, halt)) = self.runs.get(&id).and_then(|open| Some((open, open.halt(now)?)))
        else {
            return;
        };
        let endings = queued(&open.run).map(|index| ending(index, halt.clone(), now)).collect();
        let stops: Vec<_> = leased(&open.run)
            .map(|(index, part)| {
                (host_of(part).to_owned(), ToAgent::Stop(open.run.part_id(index), halt.clone()))
            })
            .collect();
        stops.into_iter().for_each(|(host, stop)| self.send(&host, stop));
        match halt.outcome {
            Outcome::RigFailed => self.expire(id, "its deadline", now),
            _ => self.record(id, endings, now),
        }
    }

    /// A host that is offline is told when it comes back.
    fn send(&mut self, host: &str, message: ToAgent) {
        self.effects
            .orders
            .extend(self.sessions.get(host).map(|session| (*session, Order::Send(message))));
    }

    /// Adds entries to an open run, and whatever follows from them: a retry, a release, or its end.
    fn record(&mut self, id: RunId, mut entries: Vec<Entry>, now: SystemTime) {
        let Some(open) = self.runs.get_mut(&id).filter(|_| !entries.is_empty()) else { return };
        let open = Arc::make_mut(open);
        let (was_ready_for, was_halted) = (open.ready_for(), open.halt(now).is_some());
        entries.iter().for_each(|entry| open.run.track(entry));
        for index in Vec::from_iter(entries.iter().filter(|it| is_ending(it)).map(|it| it.part)) {
            entries.extend(open.retry(index, now));
            self.maybe_queued.insert(id);
        }
        let is_shaped = entries
            .iter()
            .any(|it| matches!(it.event, Event::Placed(_) | Event::Started(_) | Event::Ended(_)));
        if is_shaped {
            self.leases.update(&open.run, entries.iter().map(|it| it.part));
        }
        // Lists read the stored summary, so a failure must not wait for its part to end.
        if is_shaped || entries.iter().any(is_failed_step) {
            self.unsummarised.insert(id);
        }
        let is_newly_halted = !was_halted && open.halt(now).is_some();
        let releases: Vec<_> = match open.ready_for() == was_ready_for {
            true => Vec::new(),
            false => leased(&open.run)
                .filter_map(|(index, part)| Some((host_of(part).to_owned(), open.release(index)?)))
                .collect(),
        };
        if entries.iter().any(is_ending) && open.run.ended().is_some() {
            self.ids.remove(&open.run.header.key);
            self.deadlines.remove(&id);
            self.effects
                .ended
                .extend(self.runs.remove(&id).map(|open| (id, Arc::unwrap_or_clone(open).run)));
        }
        self.needs_scheduling |= entries.iter().any(is_ending);
        self.effects.writes.push(Write::Entries(id, entries));
        releases.into_iter().for_each(|(host, release)| self.send(&host, release));
        if is_newly_halted {
            self.stop(id, now);
        }
    }

    fn schedule(&mut self, now: SystemTime) {
        self.find_full_hosts();
        self.maybe_queued.retain(|id| {
            self.runs.get(id).is_some_and(|it| it.run.parts.iter().any(Part::is_queued))
        });
        let mut queue = Vec::from_iter(self.maybe_queued.iter().map(|id| &self.runs[id].run));
        queue.sort_by_key(|run| std::cmp::Reverse(run.header.terms.priority));
        let unplaced =
            queue.iter().filter(|run| run.parts.iter().any(|part| part.drives.is_empty()));
        self.matches.keep_for(unplaced.map(|run| &run.header.target.select), &self.hosts);
        let decisions = if queue.is_empty() { Vec::new() } else { Pass::new(self).decide(&queue) };
        self.waiting.clear();
        for (id, decision) in decisions {
            match decision {
                Decision::Wait(reason) => _ = self.waiting.insert(id, reason),
                Decision::Impossible(index, halt) => {
                    self.record(id, vec![ending(index, halt, now)], now)
                }
                Decision::Start(index, drives) => {
                    self.record(
                        id,
                        [Event::Placed(drives), Event::Started(now)]
                            .map(|event| Entry { part: index, event })
                            .into(),
                        now,
                    );
                    let run = &self.runs[&id].run;
                    let host = host_of(&run.parts[index as usize]).to_owned();
                    let assignment = assignment(run, index);
                    self.send(&host, assignment);
                }
            }
        }
    }
}

fn leased(run: &Run) -> impl Iterator<Item = (u32, &Part)> {
    (0..).zip(&run.parts).filter(|(_, part)| part.is_leased())
}

fn queued(run: &Run) -> impl Iterator<Item = u32> {
    (0..).zip(&run.parts).filter(|(_, part)| part.is_queued()).map(|(index, _)| index)
}

/// Of a part that has been placed.
fn host_of(part: &Part) -> &str {
    &part.drives[0].host
}

fn assignment(run: &Run, index: u32) -> ToAgent {
    // An agent judges no gate.
    let header = Header { references: Vec::new(), ..run.header.clone() };
    let part = &run.parts[index as usize];
    ToAgent::Assign(Box::new(Assignment {
        header,
        part: run.part_id(index),
        first_step: part.first_step(),
        drives: part.drives.clone(),
    }))
}

fn ending(part: u32, halt: Halt, now: SystemTime) -> Entry {
    Entry { part, event: Event::Ended(halt.ending(now)) }
}

fn is_failed_step(entry: &Entry) -> bool {
    matches!(&entry.event, Event::StepEnded(_, result) if result.status == Status::Failed)
}

fn is_ending(entry: &Entry) -> bool {
    matches!(entry.event, Event::Ended(_))
}
