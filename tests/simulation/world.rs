//! A lab, a network and their misfortunes, from one seed.
//!
//! As with TCP, a connection keeps its order. But each end may find it broken long after the other, and
//! what is in it may be lost, or come after a later connection has begun.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, SystemTime};

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_agent::session::Input;
use ssdrig_coordinator::fleet::{Fleet, SessionId};
use ssdrig_model::drive::Lease;
use ssdrig_model::fixtures::header;
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::run::{Header, Run, Terms};
use ssdrig_model::session::{FromAgent, ToAgent};

use crate::agent::Agent;
use crate::coordinator::Disk;

const MOVES: usize = 600;
const HOSTS: [&str; 3] = ["rig1", "rig2", "rig3"];
const STEPS: &str =
    "step = [{ do = 'purge' }, { do = 'flush' }, { do = 'purge' }, { do = 'flush' }]";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Planted {
    ActsBeforePersisting,
    ForgetsItsPlaceInAStream,
    LeavesAPartOutOfItsHello,
    NeverResends,
}

pub struct Seen {
    pub runs: usize,
    pub retries: usize,
    pub samples: usize,
}

/// Its place in the list is its session's id.
#[derive(Default)]
struct Connection {
    host: usize,
    up: VecDeque<FromAgent>,
    down: VecDeque<ToAgent>,
    /// Whether the coordinator's end is closed.
    is_closed: bool,
}

pub struct World {
    rng: Xoshiro256PlusPlus,
    planted: Option<Planted>,
    now: SystemTime,
    /// Whether anything may still go wrong.
    is_stormy: bool,
    fleet: Fleet,
    disk: Disk,
    submitted: u64,
    /// Each with its connection.
    agents: Vec<(Agent, Option<usize>)>,
    connections: Vec<Connection>,
    /// The parts whose leases an operator has taken away.
    abandoned: HashSet<PartId>,
}

type Checked<T = ()> = Result<T, String>;

impl World {
    /// A storm, and then calm, in which everything must come to its end.
    pub fn play(seed: u64, planted: Option<Planted>) -> Checked<Seen> {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let agents = HOSTS.map(|name| (Agent::new(name), None)).into();
        let (fleet, disk, connections, abandoned) = Default::default();
        let mut world = Self {
            rng,
            planted,
            now: SystemTime::UNIX_EPOCH,
            is_stormy: true,
            fleet,
            disk,
            submitted: 0,
            agents,
            connections,
            abandoned,
        };
        (0..MOVES).try_for_each(|_| world.stir())?;
        world.is_stormy = false;
        for _ in 0..2000 {
            if world.disk.open.is_empty()
                && world.agents.iter().all(|(agent, _)| agent.spools.is_empty())
            {
                return world.check_samples();
            }
            world.calm()?;
        }
        Err(format!("runs {:?} never ended, or a spool stayed", world.disk.open.keys()))
    }

    fn below(&mut self, count: usize) -> usize {
        self.rng.next_u64() as usize % count
    }

    fn stir(&mut self) -> Checked {
        self.now += Duration::from_millis(50);
        let host = self.below(HOSTS.len());
        let recent = self.connections.len().saturating_sub(1 + self.below(6));
        let repeats = self.below(10) == 0;
        match self.below(100) {
            0..3 => self.submit(),
            3 => _ = self.fleet.cancel(RunId(self.rng.next_u64() % (self.submitted + 1)), self.now),
            4 => _ = self.fleet.drain(HOSTS[host], repeats),
            5 if repeats => self.abandon(host),
            6 => self.hang_up(host, true),
            7..9 => self.hang_up(host, false),
            9 => self.close(recent),
            10..20 => self.dial(host),
            20..40 => self.work(host)?,
            40..55 => self.deliver_up(recent, repeats),
            55..75 => self.agents[host].1.into_iter().for_each(|it| self.deliver_up(it, repeats)),
            _ => self.deliver_down(host, repeats),
        }
        self.settle()
    }

    fn calm(&mut self) -> Checked {
        (0..self.connections.len()).for_each(|it| self.deliver_up(it, false));
        for (host, name) in HOSTS.iter().enumerate() {
            let _ = self.fleet.drain(name, false);
            self.dial(host);
            self.deliver_down(host, false);
            self.work(host)?;
        }
        self.settle()
    }

    fn submit(&mut self) {
        let isolate = ["drive", "link", "host"][self.below(3)];
        let count = ["1", "1", "2", "4", "'all'"][self.below(5)];
        let select = ["host = '*'", "drive = 'c'", "host = 'rig1'"][self.below(3)];
        let together = self.below(2) == 0;
        let text = format!(
            "target = {{ select.{select}, isolate = '{isolate}', count = {count}, together = {together} }}\n{STEPS}"
        );
        let asked = header(&text, 1);
        let Ok(selection) = self.fleet.select(&asked.target) else { return };
        self.submitted += 1;
        let terms = Terms {
            submitter: None,
            priority: self.below(3) as i32,
            deadline: (self.below(6) == 0).then(|| self.now + Duration::from_secs(8)),
        };
        let (id, key) = (RunId(self.submitted), RunKey([self.submitted as u8; 16]));
        self.fleet.submit(
            Header { id, key, terms, bays: selection.bays, ..asked },
            selection,
            self.now,
        );
    }

    fn abandon(&mut self, host: usize) {
        let own = |run: &Run| {
            Vec::from_iter(
                (0..run.header.parts())
                    .filter(|it| {
                        run.parts[*it as usize]
                            .drives
                            .first()
                            .is_some_and(|it| it.host == HOSTS[host])
                    })
                    .map(|it| run.part_id(it)),
            )
        };
        let parts: Vec<_> = self.fleet.open_runs().flat_map(own).collect();
        if self.fleet.abandon(HOSTS[host], "dana", self.now).is_ok() {
            self.abandoned.extend(parts);
        }
    }

    fn dial(&mut self, host: usize) {
        let (agent, connection @ None) = &mut self.agents[host] else { return };
        let mut hello = agent.hello();
        if self.planted == Some(Planted::LeavesAPartOutOfItsHello) {
            hello.parts.pop();
        }
        *connection = Some(self.connections.len());
        self.connections.push(Connection {
            host,
            up: [FromAgent::Hello(hello)].into(),
            ..Connection::default()
        });
        agent.outbox.clear();
        if self.planted != Some(Planted::NeverResends) || agent.spools.is_empty() {
            agent.handle(Input::Connected);
        }
    }

    /// The agent's end breaks, and some of what it had sent is lost.
    fn hang_up(&mut self, host: usize, crashes: bool) {
        if let Some(connection) = self.agents[host].1.take() {
            let kept = self.below(self.connections[connection].up.len() + 1);
            self.connections[connection].up.truncate(kept);
        }
        if crashes {
            self.agents[host].0.crash()
        } else {
            self.agents[host].0.handle(Input::Disconnected)
        }
    }

    fn close(&mut self, index: usize) {
        let Some(connection) = self.connections.get_mut(index) else { return };
        connection.is_closed = true;
        self.fleet.hang_up(HOSTS[connection.host], SessionId(index as u64));
    }

    fn deliver_up(&mut self, index: usize, repeats: bool) {
        let Some(Connection { host, up, is_closed: false, .. }) = self.connections.get_mut(index)
        else {
            return;
        };
        let (name, session) = (HOSTS[*host], SessionId(index as u64));
        match up.pop_front() {
            Some(FromAgent::Hello(hello)) => {
                self.connections[index].is_closed =
                    self.fleet.greet(session, hello, self.now).is_err()
            }
            Some(message) => {
                repeats.then(|| up.push_front(message.clone()));
                self.fleet.hear(name, session, message, self.now);
            }
            None if self.agents[*host].1 != Some(index) => self.close(index),
            None => {}
        }
    }

    fn deliver_down(&mut self, host: usize, repeats: bool) {
        let Some(Connection { down, is_closed, .. }) =
            self.agents[host].1.map(|it| &mut self.connections[it])
        else {
            return;
        };
        match down.pop_front() {
            Some(message) => std::iter::repeat_n(message, 1 + usize::from(repeats))
                .for_each(|it| self.agents[host].0.handle(Input::Received(it))),
            None if *is_closed => self.hang_up(host, false),
            None => {}
        }
    }

    fn work(&mut self, host: usize) -> Checked {
        let running = self.agents[host].0.spools.iter().filter(|(_, spool)| spool.is_running());
        let (parts, drives): (Vec<PartId>, Vec<_>) =
            running.map(|(part, spool)| (*part, spool.assignment.drives.clone())).unzip();
        if HashSet::<&String>::from_iter(drives.iter().flatten().map(|it| &it.name)).len()
            < drives.iter().flatten().count()
        {
            return Err(format!("two parts are working on one drive of {}", HOSTS[host]));
        }
        let Some(&part) = parts.get(self.below(parts.len().max(1))) else { return Ok(()) };
        match self.agents[host].0.work(part)
            && !self.disk.is_leased(part)
            && !self.abandoned.contains(&part)
        {
            true => Err(format!("{part} wrote without a lease")),
            false => Ok(()),
        }
    }

    /// Persists and then acts, as the coordinator does, unless it crashes before either.
    fn settle(&mut self) -> Checked {
        let effects = self.fleet.poll(self.now);
        let crash = if self.is_stormy { self.below(200) } else { 2 };
        let (persists, acts) = match crash {
            0 => (false, self.planted == Some(Planted::ActsBeforePersisting)),
            1 => (true, false),
            _ => (true, true),
        };
        persists.then(|| self.disk.commit(effects.writes));
        for (SessionId(index), order) in effects.orders.into_iter().filter(|_| acts) {
            let connection = &mut self.connections[index as usize];
            let message = self.disk.message(order);
            connection.is_closed |= message.is_none();
            connection.down.extend(message.filter(|_| !connection.is_closed));
        }
        if crash < 2 {
            self.disk
                .progress
                .retain(|_, _| self.planted != Some(Planted::ForgetsItsPlaceInAStream));
            self.fleet = self.disk.fleet();
            self.connections.iter_mut().for_each(|it| it.is_closed = true);
        }
        for (agent, connection) in &mut self.agents {
            let sent = std::mem::take(&mut agent.outbox);
            connection.inspect(|it| self.connections[*it].up.extend(sent));
        }
        self.check_leases()
    }

    fn check_leases(&self) -> Checked {
        let of_run = |run: &Run| {
            Vec::from_iter(run.parts.iter().filter(|it| it.is_leased()).map(|it| Lease {
                drives: it.drives.clone(),
                isolation: run.header.target.isolate,
            }))
        };
        let leases: Vec<_> =
            self.disk.open.keys().flat_map(|id| of_run(&self.disk.runs[id])).collect();
        match (1..leases.len())
            .any(|index| leases[..index].iter().any(|it| it.conflicts_with(&leases[index])))
        {
            true => Err("two leases conflict".to_owned()),
            false => Ok(()),
        }
    }

    /// Each part's samples count up from 1, and all are stored unless an operator gave up on it.
    fn check_samples(&self) -> Checked<Seen> {
        let mut samples = 0;
        for (part, made) in self.agents.iter().flat_map(|(agent, _)| &agent.made) {
            let run = self
                .disk
                .runs
                .values()
                .find(|run| run.header.key == part.run)
                .ok_or(format!("{part} belongs to no run"))?;
            let cells = run.cells.iter().filter(|(cell, _)| {
                cell.attempt == part.attempt && run.header.part_of(cell.bay) == part.index
            });
            let stored: Vec<_> =
                cells.flat_map(|(_, record)| &record.samples).map(|it| it.end.as_secs()).collect();
            let expected = if self.abandoned.contains(part) { stored.len() as u64 } else { *made };
            if !stored.iter().copied().eq(1..=expected) {
                return Err(format!("the {made} samples of {part} were stored as {stored:?}"));
            }
            samples += stored.len();
        }
        let retries = self
            .disk
            .runs
            .values()
            .flat_map(|run| &run.parts)
            .map(|part| part.setbacks.len())
            .sum();
        Ok(Seen { runs: self.disk.runs.len(), retries, samples })
    }
}
