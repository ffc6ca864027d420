//! The fleet's unit tests, and the [`TestLab`] that drives a fleet for them.

mod invariants;
mod runs;
mod scheduling;
mod sessions;

use std::time::{Duration, SystemTime};

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Entry, Event, Outcome};
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::header::{Header, QueueOptions};
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::plan::Target;
use ssdrig_model::session::{FromAgent, Hello, ToAgent};
use ssdrig_plan_compiler::fixtures::header;

use super::{Fleet, FleetWrite, SessionEffect, SessionId};

const NOW: SystemTime = SystemTime::UNIX_EPOCH;

/// A target that takes any one drive.
const ANY_DRIVE: &str = "select.host = '*'";

/// The steps of every test's plan. They form two chains, which start at steps 0 and 2.
const STEPS: &str =
    "step = [{ do = 'purge' }, { do = 'flush' }, { do = 'purge' }, { do = 'flush' }]";

/// A fleet, with all the effects that it has returned. Its invariants are checked after each input.
#[derive(Default)]
struct TestLab {
    fleet: Fleet,
    runs_submitted: u64,
    sessions_started: u64,
    /// The queue options of the runs that are submitted from now on.
    queue_options: QueueOptions,
    /// Whether the plans that are submitted from now on count as only reading.
    only_reads: bool,
    /// How long after [`NOW`] the fleet is polled.
    elapsed: Duration,
    writes: Vec<FleetWrite>,
    actions: Vec<(SessionId, SessionEffect)>,
}

/// Makes the hello of a host whose agent has these `parts`. The host has three drives: `a` and `b`
/// share a link, and `c` has its own.
fn hello(host: &str, parts: &[PartId]) -> Hello {
    let on_link = |name, link: &str| Drive { link: link.into(), ..drive(name) };
    Hello {
        answers_drive_calls: false,
        host: host.into(),
        agent_id: "1".into(),
        version: "0".into(),
        serial: 0,
        drives: vec![on_link("a", "hba"), on_link("b", "hba"), on_link("c", "usb")],
        parts: parts.into(),
    }
}

/// Returns the id of the first attempt at a part of the run that has this number.
fn part(run: u64, index: u32) -> PartId {
    PartId { run: RunKey([run as u8; 16]), index, attempt: 1 }
}

impl TestLab {
    fn with_hosts(hosts: &[&str]) -> Self {
        let mut lab = Self::default();
        for host in hosts {
            lab.connect(hello(host, &[])).unwrap();
        }
        lab
    }

    /// Gives the fleet an input, without polling it.
    fn input<T>(&mut self, input: impl FnOnce(&mut Fleet) -> T) -> T {
        let result = input(&mut self.fleet);
        self.fleet.check_invariants().unwrap();
        result
    }

    fn poll(&mut self) {
        let now = NOW + self.elapsed;
        let effects = self.input(|fleet| fleet.poll(now));
        self.writes.extend(effects.writes);
        self.actions.extend(effects.actions);
    }

    fn connect(&mut self, hello: Hello) -> Result<(), String> {
        self.sessions_started += 1;
        let session = SessionId(self.sessions_started);
        self.input(|fleet| fleet.connect(session, hello, NOW))?;
        self.poll();
        Ok(())
    }

    fn disconnect(&mut self, host: &str) {
        self.input(|fleet| fleet.disconnect(host, fleet.sessions[host], SystemTime::UNIX_EPOCH));
        self.poll();
    }

    /// Submits a plan whose `[target]` has these keys.
    fn submit(&mut self, target: &str) -> Result<RunId, String> {
        let plan = format!("target = {{ {target} }}\n{STEPS}");
        let target = Target { only_reads: self.only_reads, ..header(&plan, 1).target };
        let selection = self.fleet.select(&target).map_err(|error| error.to_string())?;

        self.runs_submitted += 1;
        let id = RunId(self.runs_submitted);
        let header = Header {
            id,
            key: part(id.0, 0).run,
            queue_options: self.queue_options.clone(),
            target,
            ..header(&plan, selection.bays)
        };
        self.input(|fleet| fleet.submit(header, selection, NOW));
        self.poll();
        Ok(id)
    }

    /// Has a host send `events`, numbered from `first`. Returns the first action that follows.
    fn send(&mut self, host: &str, part: PartId, first: u64, events: Vec<Event>) -> SessionEffect {
        let entries = events.into_iter().map(|event| Entry { part: part.index, event }).collect();
        let message = FromAgent::Events { part, first, entries };
        let actions_before = self.actions.len();

        self.input(|fleet| fleet.receive(host, fleet.sessions[host], message, NOW));
        self.poll();
        self.actions[actions_before].1.clone()
    }

    /// Has a host report that a part has passed.
    fn finish(&mut self, host: &str, part: PartId) {
        self.send(host, part, 0, vec![ended(Outcome::Passed)]);
    }

    /// Returns each lease, as `run:host/drive`.
    fn leases(&self) -> Vec<String> {
        let mut leases = Vec::new();
        for host in self.fleet.host_statuses() {
            for (drive, run) in &host.leases {
                leases.push(format!("{run}:{}/{drive}", host.name));
            }
        }
        leases
    }

    fn assignments_sent(&self) -> usize {
        let actions = self.actions.iter().map(|(_, action)| action);
        actions.filter(|action| matches!(action, SessionEffect::Send(ToAgent::Assign(_)))).count()
    }

    fn last_action(&self) -> &SessionEffect {
        &self.actions.last().unwrap().1
    }

    /// Returns the messages that have been sent to agents, and forgets all the actions so far.
    fn take_messages(&mut self) -> Vec<ToAgent> {
        let mut messages = Vec::new();
        for (_, action) in self.actions.drain(..) {
            if let SessionEffect::Send(message) = action {
                messages.push(message);
            }
        }
        messages
    }

    /// Returns the outcome that has been stored for the run that has this number.
    fn outcome(&self, run: u64) -> Option<Outcome> {
        self.writes.iter().rev().find_map(|write| match write {
            FleetWrite::Summary(summary) if summary.id.0 == run => summary.outcome,
            _ => None,
        })
    }
}
