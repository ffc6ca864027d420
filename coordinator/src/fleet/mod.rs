//! The fleet: hosts, the queue and leases, as a state machine with no sockets, store or clock.
//! Something happens, with the time; [`Effects`] come out. Its owner persists them, and then acts.
//!
//! Silence never frees a lease, because a cut cable looks just like a dead agent.

mod placement;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::plan::Count;
use ssdrig_model::run::{Header, Part, Run, Summary};
use ssdrig_model::session::{Assignment, FromAgent, Hello, HostStatus, ToAgent};

pub use self::placement::Selection;
use self::placement::{Claims, Placement};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// What is remembered of a host while it is away.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub agent_id: String,
    pub version: String,
    pub drives: Vec<Drive>,
}

/// A run that has not ended. It holds no measurements.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenRun {
    pub run: Run,
    pub cancelled: bool,
    /// How many of its agent's events each part has in the store.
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
    sessions: BTreeMap<String, SessionId>,
    /// In the order of their submission, which is the queue's.
    runs: BTreeMap<RunId, OpenRun>,
    ids: HashMap<RunKey, RunId>,
    waiting: BTreeMap<RunId, String>,
    needs_scheduling: bool,
    effects: Effects,
}

impl Fleet {
    /// The fleet as it was stored, with every host offline.
    pub fn restore(hosts: Vec<Host>, runs: Vec<OpenRun>) -> Self {
        Self {
            hosts: hosts.into_iter().map(|host| (host.name.clone(), host)).collect(),
            ids: runs.iter().map(|open| (open.run.header.key, open.run.header.id)).collect(),
            runs: runs.into_iter().map(|open| (open.run.header.id, open)).collect(),
            needs_scheduling: true,
            ..Self::default()
        }
    }

    /// Starts whatever can start, and takes all that is to be done.
    pub fn poll(&mut self, now: SystemTime) -> Effects {
        if std::mem::take(&mut self.needs_scheduling) {
            self.schedule(now);
        }
        std::mem::take(&mut self.effects)
    }

    /// Queues a run whose target gave this `selection`.
    pub fn submit(&mut self, header: Header, selection: Selection) {
        let (id, target) = (header.id, header.target.clone());
        self.effects.writes.push(Write::Opened(Box::new(header.clone())));
        self.ids.insert(header.key, id);
        let (run, stored) = (Run::new(header.clone()), vec![0; header.parts() as usize]);
        self.effects.writes.push(Write::Summary(run.summary()));
        self.runs.insert(id, OpenRun { run, cancelled: false, stored });
        // "All" means those that match now, so each of them has its rows even if it never runs.
        let chosen = if target.count == Count::All { &selection.matched[..] } else { &[] };
        let parts = (0..).zip(chosen.chunks(header.bays_of(0).len()));
        self.record(
            id,
            parts.map(|(part, it)| Entry { part, event: Event::Placed(it.to_vec()) }).collect(),
        );
        self.needs_scheduling = true;
    }

    /// Ends the parts that are queued, and tells the agents to stop the rest. `false` if the run
    /// is not open.
    pub fn cancel(&mut self, id: RunId, now: SystemTime) -> bool {
        let Some(open) = self.runs.get_mut(&id) else { return false };
        open.cancelled = true;
        self.effects.writes.push(Write::Cancelled(id));
        let mut endings = Vec::new();
        for (index, part) in unended(&open.run) {
            if part.started.is_none() {
                endings.push(ending(index, Halt::cancelled(), now));
            } else if let Some(session) = self.sessions.get(&part.drives[0].host) {
                let cancel = ToAgent::Cancel(open.run.header.part_id(index));
                self.effects.orders.push((*session, Order::Send(cancel)));
            }
        }
        self.record(id, endings);
        self.needs_scheduling = true;
        true
    }

    /// Begins an agent's session, and settles what each side believes that it is running.
    pub fn greet(
        &mut self,
        session: SessionId,
        hello: Hello,
        now: SystemTime,
    ) -> Result<(), String> {
        let Hello { host: name, agent_id, version, drives, parts: held } = hello;
        let is_stranger = self.hosts.get(&name).is_some_and(|known| known.agent_id != agent_id);
        if is_stranger {
            self.check_name_is_free(&name)?;
        }
        if let Some(old) = self.sessions.insert(name.clone(), session) {
            self.effects.orders.push((old, Order::Fence));
        }
        self.update(Host { name: name.clone(), agent_id, version, drives });

        let mut lost = Vec::new();
        for OpenRun { run, cancelled, stored } in self.runs.values() {
            for (index, part) in leased(run).filter(|(_, part)| part.drives[0].host == name) {
                let id = run.header.part_id(index);
                let never_began = stored[index as usize] == 0;
                let mut send = |message| self.effects.orders.push((session, Order::Send(message)));
                if held.contains(&id) {
                    cancelled.then_some(ToAgent::Cancel(id)).into_iter().for_each(send);
                } else if *cancelled {
                    lost.push((run.header.id, ending(index, Halt::cancelled(), now)));
                } else if never_began {
                    send(assignment(run, index, part));
                } else {
                    let reason = format!("{name} came back with no record of the run");
                    lost.push((
                        run.header.id,
                        ending(index, Halt::new(Outcome::RigFailed, reason), now),
                    ));
                }
            }
        }
        lost.into_iter().for_each(|(id, ending)| self.record(id, vec![ending]));
        Ok(())
    }

    /// A host's name passes to another agent only once its old one is gone, and nothing more is
    /// awaited from that.
    fn check_name_is_free(&self, name: &str) -> Result<(), String> {
        if self.sessions.contains_key(name) {
            return Err(format!(
                "another agent is connected as {name}; give this one its own --name"
            ));
        }
        let is_there = |(_, part): (u32, &Part)| part.drives[0].host == name;
        match self.runs.iter().find(|(_, open)| !open.cancelled && leased(&open.run).any(is_there))
        {
            Some((id, _)) => Err(format!(
                "another agent named {name} has run {id}; cancel that, or give this one its own --name"
            )),
            None => Ok(()),
        }
    }

    /// Takes in a message from `host`. One from a session that was replaced changes nothing.
    pub fn hear(&mut self, host: &str, session: SessionId, message: FromAgent, now: SystemTime) {
        if self.sessions.get(host) != Some(&session) {
            return;
        }
        match message {
            FromAgent::Hello(_) => {}
            FromAgent::Inventory(drives) => {
                self.update(Host { drives, ..self.hosts[host].clone() })
            }
            FromAgent::Events { part, first, entries } => {
                let order = self.store_events(host, part, first, entries, now);
                self.effects.orders.push((session, order));
            }
        }
    }

    pub fn hang_up(&mut self, host: &str, session: SessionId) {
        if self.sessions.get(host) == Some(&session) {
            self.sessions.remove(host);
            self.needs_scheduling = true;
        }
    }

    pub fn is_open(&self, id: RunId) -> bool {
        self.runs.contains_key(&id)
    }

    pub fn open_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().map(|open| &open.run)
    }

    /// What a run is waiting for, as of the last [`poll`](Self::poll).
    pub fn waiting(&self, id: RunId) -> Option<&str> {
        self.waiting.get(&id).map(String::as_str)
    }

    pub fn hosts_online(&self) -> usize {
        self.sessions.len()
    }

    pub fn hosts(&self) -> Vec<HostStatus> {
        let status = |host: &Host| HostStatus {
            name: host.name.clone(),
            version: host.version.clone(),
            online: self.sessions.contains_key(&host.name),
            drives: host.drives.clone(),
            leases: BTreeMap::new(),
        };
        let mut hosts: BTreeMap<_, _> =
            self.hosts.iter().map(|(name, it)| (name, status(it))).collect();
        for run in self.open_runs() {
            for drive in leased(run).flat_map(|(_, part)| &part.drives) {
                if let Some(host) = hosts.get_mut(&drive.host) {
                    host.leases.insert(drive.name.clone(), run.header.id);
                }
            }
        }
        hosts.into_values().collect()
    }

    fn update(&mut self, mut host: Host) {
        // An agent speaks for its own host alone.
        host.drives.iter_mut().for_each(|drive| drive.host.clone_from(&host.name));
        if self.hosts.get(&host.name) != Some(&host) {
            self.effects.writes.push(Write::Host(host.clone()));
            self.hosts.insert(host.name.clone(), host);
        }
        self.needs_scheduling = true;
    }

    /// Stores those of an agent's events that are new, and returns the answer.
    fn store_events(
        &mut self,
        host: &str,
        id: PartId,
        first: u64,
        entries: Vec<Entry>,
        now: SystemTime,
    ) -> Order {
        let end = first.saturating_add(entries.len() as u64);
        let open = self.ids.get(&id.run).and_then(|run| self.runs.get_mut(run));
        let holds = |open: &&mut OpenRun| {
            leased(&open.run).any(|(index, part)| index == id.index && part.drives[0].host == host)
        };
        let Some(OpenRun { run, stored, cancelled }) = open.filter(holds) else {
            return Order::Settle { part: id, count: end };
        };
        let (run_id, count) = (run.header.id, &mut stored[id.index as usize]);
        if first > *count {
            return Order::Send(ToAgent::Acknowledge { part: id, count: *count });
        }
        // An ending counts whatever its number: a damaged spool numbers it below events that it lost.
        let is_new = |(number, entry): &(u64, Entry)| *number >= *count || is_ending(entry);
        let mut new: Vec<_> =
            (first..).zip(entries).filter(is_new).map(|(_, entry)| entry).collect();
        if !new.iter().all(|entry| entry.part == id.index && agent_may_say(run, entry)) {
            let halt = Halt::new(
                Outcome::RigFailed,
                format!("{host} sent results that do not fit the run"),
            );
            self.record(run_id, vec![ending(id.index, halt, now)]);
            return Order::Send(ToAgent::Disown(id));
        }
        // An agent that died before it heard of a cancel has only done what was asked.
        if let Some(Entry { event: Event::Ended(ending), .. }) = new.last_mut()
            && *cancelled
            && ending.outcome == Outcome::RigFailed
        {
            ending.outcome = Outcome::Cancelled;
        }
        *count = end.max(*count);
        let (count, complete) = (*count, new.iter().any(is_ending));
        if !new.is_empty() {
            self.effects.writes.push(Write::Stored { part: id, count, complete });
            self.record(run_id, new);
        }
        Order::Send(ToAgent::Acknowledge { part: id, count })
    }

    /// Adds entries to an open run, and closes it if that was its end.
    fn record(&mut self, id: RunId, entries: Vec<Entry>) {
        let run = &mut self.runs.get_mut(&id).expect("the run is open").run;
        let shapes = |entry: &&Entry| {
            matches!(entry.event, Event::Placed(_) | Event::Started(_) | Event::Ended(_))
        };
        entries.iter().filter(shapes).for_each(|entry| run.apply(entry.clone()));
        self.needs_scheduling |= entries.iter().any(is_ending);
        let summary = entries.iter().any(|entry| shapes(&entry)).then(|| run.summary());
        if summary.as_ref().is_some_and(|summary| summary.outcome.is_some()) {
            self.ids.remove(&run.header.key);
            self.runs.remove(&id);
        }
        self.effects.writes.push(Write::Entries(id, entries));
        self.effects.writes.extend(summary.map(Write::Summary));
    }

    /// First come, first served. A part that must wait keeps later ones off the drives that it is
    /// waiting for, so a large group is not starved by small runs.
    fn schedule(&mut self, now: SystemTime) {
        let mut claims = Claims::of(self.open_runs());
        self.waiting.clear();
        for id in self.runs.keys().copied().collect::<Vec<_>>() {
            let open: Vec<_> = unended(&self.runs[&id].run).map(|(index, _)| index).collect();
            for index in open {
                match self.place(&self.runs[&id].run, index, &mut claims) {
                    Placement::Running => {}
                    Placement::Wait(reason) => drop(self.waiting.entry(id).or_insert(reason)),
                    Placement::Impossible(halt) => self.record(id, vec![ending(index, halt, now)]),
                    Placement::Start(drives) => self.start(id, index, drives, now),
                }
            }
        }
    }

    fn start(&mut self, id: RunId, index: u32, drives: Vec<Drive>, now: SystemTime) {
        let session = self.sessions[&drives[0].host];
        let events = [Event::Placed(drives), Event::Started(now)];
        self.record(id, events.map(|event| Entry { part: index, event }).into());
        let run = &self.runs[&id].run;
        let assign = assignment(run, index, &run.parts[index as usize]);
        self.effects.orders.push((session, Order::Send(assign)));
    }
}

fn unended(run: &Run) -> impl Iterator<Item = (u32, &Part)> {
    (0..).zip(&run.parts).filter(|(_, part)| part.ending.is_none())
}

fn leased(run: &Run) -> impl Iterator<Item = (u32, &Part)> {
    unended(run).filter(|(_, part)| part.started.is_some())
}

fn assignment(run: &Run, index: u32, part: &Part) -> ToAgent {
    let (header, drives) = (run.header.clone(), part.drives.clone());
    ToAgent::Assign(Box::new(Assignment { header, part: index, drives }))
}

fn ending(part: u32, halt: Halt, now: SystemTime) -> Entry {
    Entry { part, event: Event::Ended(halt.ending(now)) }
}

fn is_ending(entry: &Entry) -> bool {
    matches!(entry.event, Event::Ended(_))
}

/// An agent may describe the drives that it was leased, but not change which they are.
fn agent_may_say(run: &Run, entry: &Entry) -> bool {
    run.admits(entry)
        && match &entry.event {
            Event::Placed(found) => {
                found.iter().zip(&run.parts[entry.part as usize].drives).all(|(a, b)| a.is(b))
            }
            Event::Started(_) => false,
            _ => true,
        }
}
