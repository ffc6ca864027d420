//! The fleet: hosts, the queue and leases, as a state machine with no sockets, store or clock.
//! Something happens, with the time; [`Effects`] come out. Its owner persists them, and then acts.
//!
//! Silence never frees a lease, because a cut cable looks just like a dead agent.

mod hosts;
mod placement;
mod selection;
mod sessions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::run::{Header, Part, Run, Summary};
use ssdrig_model::session::{Assignment, ToAgent};

pub use self::hosts::Host;
use self::placement::{Decision, Pass};
use self::selection::Matches;
pub use self::selection::Selection;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// A run that has not ended. It holds only what it has [tracked](Run::track).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenRun {
    pub run: Run,
    pub cancelled: bool,
    /// How many of its agent's events each part's attempt has in the store.
    pub stored: Vec<u64>,
}

#[derive(Debug, Default)]
pub struct Effects {
    /// To be made durable, all or none, before anything else is done.
    pub writes: Vec<Write>,
    pub orders: Vec<(SessionId, Order)>,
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
    hosts: BTreeMap<String, Host>,
    sessions: HashMap<String, SessionId>,
    /// The serial of each host's last hello, and when that came.
    greeted: HashMap<String, (u64, SystemTime)>,
    runs: BTreeMap<RunId, OpenRun>,
    ids: HashMap<RunKey, RunId>,
    /// The runs whose deadlines are still to be enforced.
    deadlines: BTreeMap<RunId, SystemTime>,
    matches: Matches,
    /// Why each run that has a queued part waits.
    waiting: HashMap<RunId, String>,
    /// Why nothing new may start, if nothing may.
    standstill: Option<String>,
    needs_scheduling: bool,
    effects: Effects,
}

impl Fleet {
    /// The fleet as it was stored, with every host offline.
    pub fn restore(hosts: Vec<Host>, runs: Vec<OpenRun>) -> Self {
        let mut fleet = Self {
            hosts: hosts.into_iter().map(|host| (host.name.clone(), host)).collect(),
            ..Self::default()
        };
        runs.into_iter().for_each(|open| fleet.open(open));
        fleet
    }

    fn open(&mut self, open: OpenRun) {
        let header = &open.run.header;
        self.ids.insert(header.key, header.id);
        self.deadlines.extend(header.terms.deadline.map(|deadline| (header.id, deadline)));
        self.runs.insert(header.id, open);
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
        self.effects
            .writes
            .extend([Write::Opened(Box::new(header.clone())), Write::Summary(run.summary())]);
        self.open(OpenRun { stored: vec![0; run.parts.len()], run, cancelled: false });
        self.record(id, entries, now);
    }

    /// Ends the parts that are queued, and tells the agents to stop the rest. `false` if the run
    /// is not open.
    pub fn cancel(&mut self, id: RunId, now: SystemTime) -> bool {
        let Some(open) = self.runs.get_mut(&id) else { return false };
        open.cancelled = true;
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

    pub fn open_runs(&self) -> impl ExactSizeIterator<Item = &Run> {
        self.runs.values().map(|open| &open.run)
    }

    /// What a run is waiting for, as of the last [`poll`](Self::poll).
    pub fn waiting(&self, id: RunId) -> Option<String> {
        let OpenRun { run, cancelled, .. } = self.runs.get(&id)?;
        self.waiting.get(&id).cloned().or_else(|| {
            let away = leased(run)
                .map(|(_, part)| host_of(part))
                .find(|host| !self.sessions.contains_key(*host));
            let then =
                if *cancelled { "the run will be cancelled" } else { "its results will follow" };
            away.map(|host| format!("{host} is offline; {then} when it is back"))
        })
    }

    /// Acts on the run's [halt](OpenRun::halt).
    fn stop(&mut self, id: RunId, now: SystemTime) {
        let Some((open, halt)) = self.runs.get(&id).and_then(|open| Some((open, open.halt(now)?)))
        else {
            return;
        };
        let pass = (halt.outcome == Outcome::RigFailed).then(|| Pass::new(self));
        let mut endings = Vec::new();
        for (index, _) in (0..).zip(&open.run.parts).filter(|(_, part)| part.is_queued()) {
            let why = pass.as_ref().and_then(|pass| {
                pass.obstacle_of(&open.run, index).or_else(|| self.waiting.get(&id).cloned())
            });
            let reason = why.map_or(halt.reason.clone(), |why| {
                format!("it had not started by its deadline: {why}")
            });
            endings.push(ending(index, Halt::new(halt.outcome, reason), now));
        }
        let stops: Vec<_> = leased(&open.run)
            .map(|(index, part)| {
                (host_of(part).to_owned(), ToAgent::Stop(open.run.part_id(index), halt.clone()))
            })
            .collect();
        stops.into_iter().for_each(|(host, stop)| self.send(&host, stop));
        self.record(id, endings, now);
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
        let (was_ready_for, was_halted) = (open.ready_for(), open.halt(now).is_some());
        entries.iter().for_each(|entry| open.run.track(entry));
        for index in Vec::from_iter(entries.iter().filter(|it| is_ending(it)).map(|it| it.part)) {
            entries.extend(open.retry(index, now));
        }
        let is_shaped = entries
            .iter()
            .any(|it| matches!(it.event, Event::Placed(_) | Event::Started(_) | Event::Ended(_)));
        let summary = is_shaped.then(|| open.run.summary());
        let is_newly_halted = !was_halted && open.halt(now).is_some();
        let releases: Vec<_> = match open.ready_for() == was_ready_for {
            true => Vec::new(),
            false => leased(&open.run)
                .filter_map(|(index, part)| Some((host_of(part).to_owned(), open.release(index)?)))
                .collect(),
        };
        if summary.as_ref().is_some_and(|summary| summary.outcome.is_some()) {
            self.ids.remove(&open.run.header.key);
            self.deadlines.remove(&id);
            self.runs.remove(&id);
        }
        self.needs_scheduling |= entries.iter().any(is_ending);
        self.effects.writes.push(Write::Entries(id, entries));
        self.effects.writes.extend(summary.map(Write::Summary));
        releases.into_iter().for_each(|(host, release)| self.send(&host, release));
        if is_newly_halted {
            self.stop(id, now);
        }
    }

    fn schedule(&mut self, now: SystemTime) {
        let mut queue: Vec<_> = self
            .runs
            .values()
            .map(|open| &open.run)
            .filter(|run| run.parts.iter().any(Part::is_queued))
            .collect();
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
                    let (host, assignment) =
                        (host_of(&run.parts[index as usize]).to_owned(), assignment(run, index));
                    self.send(&host, assignment);
                }
            }
        }
    }
}

impl OpenRun {
    /// Why its parts are to stop, if they are.
    fn halt(&self, now: SystemTime) -> Option<Halt> {
        let is_broken = || {
            self.run.parts.iter().any(|part| {
                part.ending.as_ref().is_some_and(|it| it.outcome == Outcome::Interrupted)
            })
        };
        match () {
            _ if self.cancelled => Some(Halt::cancelled()),
            _ if self.is_overdue(now) => {
                Some(Halt::new(Outcome::RigFailed, "it had not ended by its deadline"))
            }
            _ => (self.run.header.spans_hosts() && is_broken()).then(|| {
                Halt::new(Outcome::Interrupted, "another host of its group was interrupted")
            }),
        }
    }

    fn is_overdue(&self, now: SystemTime) -> bool {
        self.run.header.terms.deadline.is_some_and(|deadline| deadline <= now)
    }

    /// Queues a part that has just ended again, with the rest of its group, if that may do better.
    /// They go on from the start of the chain that the slowest was in.
    fn retry(&mut self, index: u32, now: SystemTime) -> Vec<Entry> {
        let header = &self.run.header;
        let group = if header.spans_hosts() { 0..header.parts() } else { index..index + 1 };
        let parts = &self.run.parts[group.start as usize..group.end as usize];
        let worst = parts.iter().try_fold(Outcome::Passed, |worst, part| {
            Some(worst.max(part.ending.as_ref()?.outcome))
        });
        if worst != Some(Outcome::Interrupted)
            || parts[0].attempt() > header.target.retries
            || self.cancelled
            || self.is_overdue(now)
        {
            return Vec::new();
        }
        let step =
            header.outline.chain_start(parts.iter().map(|part| part.reached).min().unwrap_or(0));
        let entries: Vec<_> =
            group.map(|part| Entry { part, event: Event::Retried(step) }).collect();
        for entry in &entries {
            self.run.track(entry);
            self.stored[entry.part as usize] = 0;
        }
        entries
    }

    /// The last step that every host of its group is ready for.
    fn ready_for(&self) -> Option<u32> {
        let unended = self.run.parts.iter().filter(|part| part.ending.is_none());
        self.run.header.spans_hosts().then(|| unended.map(|part| part.arrived).min())??
    }

    fn release(&self, index: u32) -> Option<ToAgent> {
        let step = self.run.parts[index as usize]
            .arrived
            .filter(|step| Some(*step) == self.ready_for())?;
        Some(ToAgent::Release(self.run.part_id(index), step))
    }
}

fn leased(run: &Run) -> impl Iterator<Item = (u32, &Part)> {
    (0..).zip(&run.parts).filter(|(_, part)| part.is_leased())
}

/// Of a part that has been placed.
fn host_of(part: &Part) -> &str {
    &part.drives[0].host
}

fn assignment(run: &Run, index: u32) -> ToAgent {
    // An agent judges no gate.
    let (header, part) =
        (Header { references: Vec::new(), ..run.header.clone() }, &run.parts[index as usize]);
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

fn is_ending(entry: &Entry) -> bool {
    matches!(entry.event, Event::Ended(_))
}
