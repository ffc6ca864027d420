//! The simulated lab, and the random choice of what happens in it next.
//!
//! Every choice comes from one seeded generator. Adding, removing or reordering a draw therefore
//! changes what every seed does.

mod checks;
mod network;

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_coordinator::fleet::Submission;
use ssdrig_coordinator::owner::Command;
use ssdrig_model::header::{Header, QueueOptions};
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_plan_compiler::fixtures::header;

use self::network::{Connection, Delivery};
use crate::agent::SimulatedAgent;
use crate::coordinator::{Crash, Recovery, SimulatedCoordinator};
use crate::nights::{self, NightTasks};

/// How many random actions each seed takes while faults are being injected.
const RANDOM_TICKS: usize = 600;
/// How many ticks the lab then has in which to finish all its work.
const MAX_FAULT_FREE_TICKS: usize = 2000;

const HOST_NAMES: [&str; 3] = ["rig1", "rig2", "rig3"];

/// The user who sends every command.
pub const OPERATOR: &str = "dana";

/// The steps of every run. They form two chains, so a retry may start in the middle of the plan.
pub const PLAN_STEPS: &str =
    "step = [{ do = 'purge' }, { do = 'flush' }, { do = 'purge' }, { do = 'flush' }]";

/// A deliberate bug, with which a test shows that the simulation's checks can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlantedBug {
    /// The coordinator sends a commit's messages before it stores the commit.
    DispatchesBeforePersisting,
    /// A restarted coordinator forgets how many events of each part it has stored.
    ForgetsStoredEventCounts,
    /// An agent leaves one of its parts out of its hello.
    OmitsAPartFromHello,
    /// An agent that has spools does not start sending again when it reconnects.
    NeverResends,
}

/// How much happened in a simulation.
#[derive(Debug, Default)]
pub struct Coverage {
    pub runs: usize,
    pub retries: usize,
    pub samples: usize,
    /// How many messages the sample writer stored itself, without the owner.
    pub sample_writer_messages: usize,
    pub nights: usize,
}

/// One coordinator, three hosts, and the network between them.
///
/// The simulation advances in ticks. In each tick, something happens, the coordinator commits, and
/// the invariants are checked. Methods identify a host and a connection by their indexes in `hosts`
/// and `connections`.
pub struct World {
    rng: Xoshiro256PlusPlus,
    planted_bug: Option<PlantedBug>,
    now: SystemTime,
    coordinator: SimulatedCoordinator,
    night_tasks: NightTasks,
    /// How many runs the world has submitted, not counting the campaign's.
    submitted_runs: u64,
    hosts: Vec<SimulatedHost>,
    /// Every connection that has ever been opened, oldest first.
    connections: Vec<Connection>,
    /// The parts whose leases the operator has taken away by abandoning their host. They may write
    /// without a lease, and their last samples may be lost.
    abandoned_parts: HashSet<PartId>,
    coverage: Coverage,
}

/// A test machine.
struct SimulatedHost {
    agent: SimulatedAgent,
    /// The connection that the agent believes to be open.
    connection: Option<usize>,
}

impl World {
    /// Runs the simulation for one seed. Returns what happened, or describes the first check that
    /// failed.
    ///
    /// The first phase takes random actions, many of which are faults. The second has no faults and
    /// no new work, and in it every run and night must end.
    pub fn run(seed: u64, planted_bug: Option<PlantedBug>) -> Result<Coverage, String> {
        let mut world = Self::new(seed, planted_bug);

        for _ in 0..RANDOM_TICKS {
            world.take_random_action();
            let crash = world.draw_crash();
            world = world.finish_tick(crash)?;
        }

        // The campaign must start no more nights, or the work would never be done.
        let is_paused = true;
        nights::set_paused(&mut world.coordinator, is_paused, world.now);
        for _ in 0..MAX_FAULT_FREE_TICKS {
            world.advance_everything();
            world = world.finish_tick(None)?;
            if world.is_all_work_done() {
                return world.check_store();
            }
        }
        Err("a run or a night never ended, or a spool was never deleted".to_owned())
    }

    fn new(seed: u64, planted_bug: Option<PlantedBug>) -> Self {
        let now = SystemTime::UNIX_EPOCH;
        let new_host = |name| SimulatedHost { agent: SimulatedAgent::new(name), connection: None };
        Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            planted_bug,
            now,
            coordinator: SimulatedCoordinator::new(now),
            night_tasks: NightTasks::default(),
            submitted_runs: 0,
            hosts: HOST_NAMES.map(new_host).into(),
            connections: Vec::new(),
            abandoned_parts: HashSet::new(),
            coverage: Coverage::default(),
        }
    }

    /// Draws a number from `0..bound`.
    fn draw_below(&mut self, bound: usize) -> usize {
        self.rng.next_u64() as usize % bound
    }

    /// Returns true with a probability of 1 in `odds`.
    fn one_in(&mut self, odds: usize) -> bool {
        self.draw_below(odds) == 0
    }

    /// Draws one of the `choices`.
    fn choose<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.draw_below(choices.len())]
    }

    /// Makes one random thing happen, which may be a fault.
    fn take_random_action(&mut self) {
        self.now += Duration::from_millis(50);
        let now = self.now;

        // These draws are shared: each action uses those that it needs.
        let host = self.draw_below(HOST_NAMES.len());
        let recent_connection = self.connections.len().saturating_sub(1 + self.draw_below(6));
        let is_rare_case = self.one_in(10);
        let delivery = if is_rare_case { Delivery::Repeated } else { Delivery::Once };

        // The width of each range is the action's weight.
        match self.draw_below(125) {
            // The operator acts.
            0..3 => self.submit_random_run(),
            3 => self.cancel_random_run(),
            4 => self.set_drained(host, is_rare_case),
            5 if is_rare_case => self.abandon(host),

            // A connection breaks or opens.
            6 => self.crash_agent(host),
            7..9 => self.disconnect_agent(host),
            9 => self.close_coordinator_end(recent_connection),
            10..20 => self.connect(host),

            // A part or a message makes progress.
            20..40 => self.advance_random_part(host),
            40..55 => self.deliver_to_coordinator(recent_connection, delivery),
            55..75 => {
                if let Some(connection) = self.hosts[host].connection {
                    self.deliver_to_coordinator(connection, delivery);
                }
            }
            5 | 75..100 => self.deliver_to_agent(host, delivery),
            100..112 => self.commit_samples(),
            112 => self.coordinator.store.flush_samples(0).unwrap(),

            // The campaign makes progress. Here, `host` serves only as a draw from 0 to 2.
            113 => {
                let overlap = ["skip", "queue", "replace"][host];
                nights::apply_campaign(&mut self.coordinator, overlap, now);
            }
            114 => nights::set_paused(&mut self.coordinator, is_rare_case, now),
            115..119 => self.night_tasks.start_nights(&mut self.coordinator, now),
            119..122 => self.night_tasks.end_nights(&mut self.coordinator, now),
            _ => {
                let webhook_accepts = host > 0;
                self.night_tasks.post_summaries(&mut self.coordinator, webhook_accepts, now);
            }
        }
    }

    /// Lets every connection, agent and night make a little progress, with no faults.
    fn advance_everything(&mut self) {
        self.now += Duration::from_millis(200);

        for connection in 0..self.connections.len() {
            self.deliver_to_coordinator(connection, Delivery::Once);
        }
        self.commit_samples();

        // A run that is queued for a drained host would never start.
        for host in self.coordinator.fleet.host_statuses() {
            if host.drained {
                let index = HOST_NAMES.iter().position(|name| *name == host.name).unwrap();
                let is_drained = false;
                self.set_drained(index, is_drained);
            }
        }

        for host in 0..HOST_NAMES.len() {
            self.connect(host);
            self.deliver_to_agent(host, Delivery::Once);
            self.advance_random_part(host);
        }

        self.night_tasks.end_nights(&mut self.coordinator, self.now);
        let webhook_accepts = true;
        self.night_tasks.post_summaries(&mut self.coordinator, webhook_accepts, self.now);
    }

    /// Decides whether the coordinator crashes in its next commit, and at which point.
    fn draw_crash(&mut self) -> Option<Crash> {
        match self.draw_below(200) {
            0 if self.planted_bug == Some(PlantedBug::DispatchesBeforePersisting) => {
                Some(Crash::AfterDispatchingUnpersisted)
            }
            0 => Some(Crash::BeforePersisting),
            1 => Some(Crash::BeforeDispatching),
            _ => None,
        }
    }

    /// Has the coordinator commit, restarts it after a `crash`, and checks the invariants.
    fn finish_tick(mut self, crash: Option<Crash>) -> Result<Self, String> {
        // Writes are checked against the leases that were committed when the writes happened.
        self.check_agents()?;

        self.coordinator.commit(self.now, crash);
        self.finish_handshakes();

        if crash.is_some() {
            let recovery =
                if self.one_in(8) { Recovery::RebuildFromLog } else { Recovery::KeepStoreOpen };
            self.coordinator = self.coordinator.restart(self.now, recovery, self.planted_bug);
            self.night_tasks.forget_requests();
            self.lose_all_sessions();
        }
        self.collect_outboxes();

        self.check_leases()?;
        self.coordinator.check_invariants()?;
        Ok(self)
    }

    fn is_all_work_done(&self) -> bool {
        self.coordinator.fleet.open_runs().len() == 0
            && self.hosts.iter().all(|host| host.agent.spools.is_empty())
            && nights::are_all_ended_and_posted(&self.coordinator.store)
    }

    /// Submits a run with a random target, priority and deadline, unless the lab lacks the drives.
    fn submit_random_run(&mut self) {
        let isolate = self.choose(&["drive", "link", "host"]);
        let count = self.choose(&["1", "1", "2", "4", "'all'"]);
        let select = self.choose(&["host = '*'", "drive = 'c'", "host = 'rig1'"]);
        let together = self.one_in(2);
        let plan = format!(
            "target = {{ select.{select}, isolate = '{isolate}', count = {count}, \
             together = {together} }}\n{PLAN_STEPS}"
        );
        let template = header(&plan, 1);
        let Ok(selection) = self.coordinator.fleet.select(&template.target) else { return };

        self.submitted_runs += 1;
        let key = RunKey([self.submitted_runs as u8; 16]);
        let priority = self.draw_below(3) as i32;
        let deadline = if self.one_in(6) { Some(self.now + Duration::from_secs(8)) } else { None };
        let queue_options = QueueOptions { submitter: None, priority, deadline };

        let header = Header { key, queue_options, bays: selection.bays, ..template };
        let submission = Box::new(Submission { header, selection });
        self.coordinator.send(self.now, |reply| Command::Submit { submission, reply });
    }

    /// Cancels a run, which may have ended already, or may never have existed.
    fn cancel_random_run(&mut self) {
        let id = RunId(self.rng.next_u64() % (self.submitted_runs + 1));
        let who = OPERATOR.to_owned();
        self.coordinator.send(self.now, |reply| Command::Cancel { who, id, reply });
    }

    fn set_drained(&mut self, host: usize, drained: bool) {
        let who = OPERATOR.to_owned();
        let host = HOST_NAMES[host].to_owned();
        self.coordinator.send(self.now, |reply| Command::Drain { who, host, drained, reply });
    }

    /// Has the operator give up on `host`, if it is offline.
    fn abandon(&mut self, host: usize) {
        let fleet = &self.coordinator.fleet;
        let name = HOST_NAMES[host];
        if fleet.is_online(name) {
            return;
        }

        for run in fleet.open_runs() {
            for index in 0..run.header.part_count() {
                let drives = &run.parts[index as usize].drives;
                if drives.iter().any(|drive| drive.host == name) {
                    self.abandoned_parts.insert(run.part_id(index));
                }
            }
        }

        let who = OPERATOR.to_owned();
        let host = name.to_owned();
        self.coordinator.send(self.now, |reply| Command::Abandon { who, host, reply });
    }

    /// Advances one of the parts that are running on `host`, if there are any.
    fn advance_random_part(&mut self, host: usize) {
        let spools = &self.hosts[host].agent.spools;
        let running: Vec<PartId> =
            spools.iter().filter(|(_, spool)| spool.is_running()).map(|(part, _)| *part).collect();

        let index = self.draw_below(running.len().max(1));
        if let Some(&part) = running.get(index) {
            self.hosts[host].agent.advance_part(part);
        }
    }

    fn commit_samples(&mut self) {
        self.coverage.sample_writer_messages += self.coordinator.commit_samples();
    }
}
