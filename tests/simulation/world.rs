//! A lab, a network and their misfortunes, from one seed.
//!
//! As with TCP, a connection keeps its order. But each end may find it broken long after the other, and
//! what is in it may be lost, or come after a later connection has begun.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, SystemTime};

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_agent::session::Input;
use ssdrig_coordinator::fleet::{SessionId, Submission};
use ssdrig_coordinator::owner::{Command, Downstream};
use ssdrig_model::drive::Lease;
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::run::{Header, Run, Terms};
use ssdrig_model::session::FromAgent;
use ssdrig_plan_compiler::fixtures::header;
use tokio::sync::mpsc::{self, error::TryRecvError};

use crate::agent::Agent;
use crate::coordinator::{Answer, Coordinator};
use crate::nights::{self, Chores};

const MOVES: usize = 600;
const HOSTS: [&str; 3] = ["rig1", "rig2", "rig3"];
pub const STEPS: &str =
    "step = [{ do = 'purge' }, { do = 'flush' }, { do = 'purge' }, { do = 'flush' }]";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Planted {
    ActsBeforePersisting,
    ForgetsItsPlaceInAStream,
    LeavesAPartOutOfItsHello,
    NeverResends,
}

#[derive(Debug, Default)]
pub struct Seen {
    pub runs: usize,
    pub retries: usize,
    pub samples: usize,
    /// How many messages of samples never came to the owner.
    pub stored_by_intake: usize,
    pub nights: usize,
}

#[derive(Default)]
struct Connection {
    host: usize,
    up: VecDeque<FromAgent>,
    /// Each is there once the coordinator has had the hello.
    down: Option<mpsc::Receiver<Downstream>>,
    greeting: Option<Answer<SessionId>>,
    session: Option<SessionId>,
    /// Whether the coordinator's end is closed.
    is_closed: bool,
}

pub struct World {
    rng: Xoshiro256PlusPlus,
    planted: Option<Planted>,
    now: SystemTime,
    /// Whether anything may still go wrong.
    is_stormy: bool,
    coordinator: Coordinator,
    chores: Chores,
    submitted: u64,
    /// Each with its connection.
    agents: Vec<(Agent, Option<usize>)>,
    connections: Vec<Connection>,
    /// The parts whose leases an operator has taken away.
    abandoned: HashSet<PartId>,
    seen: Seen,
}

type Checked<T = ()> = Result<T, String>;

impl World {
    /// A storm, and then calm, in which everything must come to its end.
    pub fn play(seed: u64, planted: Option<Planted>) -> Checked<Seen> {
        let now = SystemTime::UNIX_EPOCH;
        let mut world = Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            planted,
            now,
            is_stormy: true,
            coordinator: Coordinator::new(now),
            chores: Chores::default(),
            submitted: 0,
            agents: HOSTS.map(|name| (Agent::new(name), None)).into(),
            connections: Vec::new(),
            abandoned: HashSet::new(),
            seen: Seen::default(),
        };
        for _ in 0..MOVES {
            world.stir();
            world.check_work()?;
            world = world.settle()?;
        }
        world.is_stormy = false;
        nights::pause(&mut world.coordinator, true, world.now);
        for _ in 0..2000 {
            world.calm();
            world.check_work()?;
            world = world.settle()?;
            if world.coordinator.fleet.open_runs().len() == 0
                && world.agents.iter().all(|(agent, _)| agent.spools.is_empty())
                && nights::are_settled(&world.coordinator.store)
            {
                return world.check_store();
            }
        }
        Err("a run or a night never ended, or a spool stayed".to_owned())
    }

    fn below(&mut self, count: usize) -> usize {
        self.rng.next_u64() as usize % count
    }

    fn stir(&mut self) {
        self.now += Duration::from_millis(50);
        let (now, host) = (self.now, self.below(HOSTS.len()));
        let recent = self.connections.len().saturating_sub(1 + self.below(6));
        let repeats = self.below(10) == 0;
        match self.below(125) {
            0..3 => self.submit(),
            3 => {
                let id = RunId(self.rng.next_u64() % (self.submitted + 1));
                self.coordinator.ask(now, |reply| Command::Cancel {
                    who: "dana".into(),
                    id,
                    reply,
                });
            }
            4 => self.drain(host, repeats),
            5 if repeats => self.abandon(host),
            6 => self.hang_up(host, true),
            7..9 => self.hang_up(host, false),
            9 => self.close(recent),
            10..20 => self.dial(host),
            20..40 => self.work(host),
            40..55 => self.deliver_up(recent, repeats),
            55..75 => self.agents[host].1.into_iter().for_each(|it| self.deliver_up(it, repeats)),
            100..112 => self.seen.stored_by_intake += self.coordinator.take_samples(),
            112 => self.coordinator.store.file_samples(0).unwrap(),
            113 => nights::apply(&mut self.coordinator, ["skip", "queue", "replace"][host], now),
            114 => nights::pause(&mut self.coordinator, repeats, now),
            115..119 => self.chores.begin(&mut self.coordinator, now),
            119..122 => self.chores.end(&mut self.coordinator, now),
            122.. => self.chores.announce(&mut self.coordinator, host > 0, now),
            _ => self.deliver_down(host, repeats),
        }
    }

    fn calm(&mut self) {
        self.now += Duration::from_millis(200);
        (0..self.connections.len()).for_each(|it| self.deliver_up(it, false));
        self.seen.stored_by_intake += self.coordinator.take_samples();
        for host in self.coordinator.fleet.hosts().into_iter().filter(|host| host.drained) {
            self.drain(HOSTS.iter().position(|name| *name == host.name).unwrap(), false);
        }
        for host in 0..HOSTS.len() {
            self.dial(host);
            self.deliver_down(host, false);
            self.work(host);
        }
        self.chores.end(&mut self.coordinator, self.now);
        self.chores.announce(&mut self.coordinator, true, self.now);
    }

    fn drain(&mut self, host: usize, drained: bool) {
        let (who, host) = ("dana".to_owned(), HOSTS[host].to_owned());
        self.coordinator.ask(self.now, |reply| Command::Drain { who, host, drained, reply });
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
        let Ok(selection) = self.coordinator.fleet.select(&asked.target) else { return };
        self.submitted += 1;
        let terms = Terms {
            submitter: None,
            priority: self.below(3) as i32,
            deadline: (self.below(6) == 0).then(|| self.now + Duration::from_secs(8)),
        };
        let key = RunKey([self.submitted as u8; 16]);
        let header = Header { key, terms, bays: selection.bays, ..asked };
        let submission = Box::new(Submission { header, selection });
        self.coordinator.ask(self.now, |reply| Command::Submit { submission, reply });
    }

    fn abandon(&mut self, host: usize) {
        let (fleet, name) = (&self.coordinator.fleet, HOSTS[host]);
        if fleet.is_online(name) {
            return;
        }
        for run in fleet.open_runs() {
            let is_there =
                |index: &u32| run.parts[*index as usize].drives.iter().any(|it| it.host == name);
            self.abandoned
                .extend((0..run.header.parts()).filter(is_there).map(|it| run.part_id(it)));
        }
        let (who, host) = ("dana".to_owned(), name.to_owned());
        self.coordinator.ask(self.now, |reply| Command::Abandon { who, host, reply });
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
        if let Some(session) = connection.session.take() {
            self.coordinator.hang_up(HOSTS[connection.host], session, self.now);
        }
    }

    fn deliver_up(&mut self, index: usize, repeats: bool) {
        let Some(connection) = self.connections.get_mut(index).filter(|it| !it.is_closed) else {
            return;
        };
        match connection.up.pop_front() {
            Some(FromAgent::Hello(hello)) => {
                let (outbox, down) = mpsc::channel(4096);
                let greeting =
                    self.coordinator.ask(self.now, |reply| Command::Greet { hello, outbox, reply });
                (connection.down, connection.greeting) = (Some(down), Some(greeting));
            }
            Some(message) => {
                if repeats {
                    connection.up.push_front(message.clone());
                }
                self.coordinator.hear(
                    HOSTS[connection.host],
                    connection.session.unwrap(),
                    message,
                    self.now,
                );
            }
            None if self.agents[connection.host].1 != Some(index) => self.close(index),
            None => {}
        }
    }

    fn deliver_down(&mut self, host: usize, repeats: bool) {
        let Some(connection) = self.agents[host].1.map(|it| &mut self.connections[it]) else {
            return;
        };
        match connection.down.as_mut().map_or(Err(TryRecvError::Empty), |down| down.try_recv()) {
            Ok(Downstream::Message(message)) => {
                for message in std::iter::repeat_n(message, 1 + usize::from(repeats)) {
                    self.agents[host].0.handle(Input::Received(message));
                }
            }
            Err(TryRecvError::Empty) if !connection.is_closed => {}
            Ok(Downstream::Fence) | Err(_) => self.hang_up(host, false),
        }
    }

    fn work(&mut self, host: usize) {
        let running = self.agents[host].0.spools.iter().filter(|(_, spool)| spool.is_running());
        let parts = Vec::from_iter(running.map(|(part, _)| *part));
        if let Some(&part) = parts.get(self.below(parts.len().max(1))) {
            self.agents[host].0.work(part);
        }
    }

    fn check_work(&mut self) -> Checked {
        for (agent, _) in &mut self.agents {
            let running = agent.spools.values().filter(|spool| spool.is_running());
            let drives =
                Vec::from_iter(running.flat_map(|it| &it.assignment.drives).map(|it| &it.name));
            if HashSet::<_>::from_iter(&drives).len() < drives.len() {
                return Err(format!("two parts are working on one drive of {}", agent.name));
            }
            for part in agent.wrote.drain(..).filter(|part| !self.abandoned.contains(part)) {
                let holds = |run: &Run| {
                    run.header.key == part.run
                        && run.part_id(part.index) == part
                        && run.parts[part.index as usize].is_leased()
                };
                if !self.coordinator.fleet.open_runs().any(holds) {
                    return Err(format!("{part} wrote without a lease"));
                }
            }
        }
        Ok(())
    }

    /// Has the owner persist and then act, unless the coordinator crashes before either.
    fn settle(mut self) -> Checked<Self> {
        let crash = if self.is_stormy { self.below(200) } else { 2 };
        let (persists, acts) = match crash {
            0 => (false, self.planted == Some(Planted::ActsBeforePersisting)),
            1 => (true, false),
            _ => (true, true),
        };
        self.coordinator.commit(self.now, persists, acts);
        for connection in &mut self.connections {
            if let Some(mut greeting) = connection.greeting.take() {
                connection.session = greeting.try_recv().ok().and_then(Result::ok);
                connection.is_closed |= connection.session.is_none();
            }
        }
        if crash < 2 {
            let (recovers, forgets) =
                (self.below(8) == 0, self.planted == Some(Planted::ForgetsItsPlaceInAStream));
            self.coordinator = self.coordinator.restarted(self.now, recovers, forgets);
            self.chores.forget();
            for connection in &mut self.connections {
                (connection.is_closed, connection.session) = (true, None);
            }
        }
        for (agent, connection) in &mut self.agents {
            let sent = std::mem::take(&mut agent.outbox);
            connection.inspect(|it| self.connections[*it].up.extend(sent));
        }
        self.check_leases().map(|()| self)
    }

    fn check_leases(&self) -> Checked {
        let mut leases = Vec::<Lease>::new();
        for run in self.coordinator.fleet.open_runs() {
            for part in run.parts.iter().filter(|part| part.is_leased()) {
                let lease =
                    Lease { drives: part.drives.clone(), isolation: run.header.target.isolate };
                if leases.iter().any(|other| other.conflicts_with(&lease)) {
                    return Err("two leases conflict".to_owned());
                }
                leases.push(lease);
            }
        }
        Ok(())
    }

    /// Each part's samples count up from 1, and all are stored unless an operator gave up on it.
    fn check_store(mut self) -> Checked<Seen> {
        let (store, mut stored) = (&self.coordinator.store, HashMap::<PartId, Vec<u64>>::new());
        for summary in store.summaries(RunId(u64::MAX), usize::MAX).unwrap() {
            let run = store.run(summary.id).unwrap().unwrap();
            if run.summary() != summary {
                return Err(format!("the summary of run {} is out of date", summary.id));
            }
            for (cell, sample) in store.samples(summary.id).unwrap().0.map(Result::unwrap) {
                let index = run.header.part_of(cell.bay);
                let part = PartId { run: run.header.key, index, attempt: cell.attempt };
                stored.entry(part).or_default().push(sample.end.as_secs());
                self.seen.samples += 1;
            }
            self.seen.runs += 1;
            self.seen.retries += run.parts.iter().map(|part| part.setbacks.len()).sum::<usize>();
        }
        for (part, made) in self.agents.iter().flat_map(|(agent, _)| &agent.made) {
            let stored = stored.remove(part).unwrap_or_default();
            let expected = if self.abandoned.contains(part) { stored.len() as u64 } else { *made };
            if !stored.iter().copied().eq(1..=expected) {
                return Err(format!("the {made} samples of {part} were stored as {stored:?}"));
            }
        }
        Ok(Seen { nights: nights::check(store)?, ..self.seen })
    }
}
