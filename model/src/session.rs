//! The messages between an agent and its coordinator, and what the coordinator knows of a host.
//!
//! A *part* is one agent's share of a run. A *group* is the drives that start each step at the same
//! moment. If they are on several hosts, each host waits for the others at a *barrier* before each
//! step.

use std::collections::{BTreeMap, BTreeSet};

use crate::drive::Drive;
use crate::event::{Entry, Halt};
use crate::header::Header;
use crate::ids::{PartId, RunId};
use crate::ledger::LedgerRecord;

/// A message from an agent to its coordinator.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FromAgent {
    Hello(Hello),
    /// The drives that the agent offers have changed, and are now these.
    Inventory(Vec<Drive>),
    /// The agent has this many events that the coordinator has not acknowledged yet.
    Backlog(u64),
    /// Some of a part's events, which are numbered consecutively from `first`.
    Events {
        part: PartId,
        first: u64,
        entries: Vec<Entry>,
    },
}

/// The first message of a session, with which an agent introduces itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hello {
    pub host: String,
    /// An ID that distinguishes an agent that reconnects from another agent with the same host
    /// name.
    pub agent_id: String,
    pub version: String,
    /// A number that rises with each hello, so that the coordinator can recognise a hello that
    /// arrives after a newer one. This is not a serial number of any hardware.
    pub serial: u64,
    pub drives: Vec<Drive>,
    /// Every part for which the agent has a spool, which is its file of the part's events.
    pub parts: Vec<PartId>,
    /// Whether the agent answers requests for a drive's health, labels and release.
    pub answers_drive_calls: bool,
}

/// A message from a coordinator to one of its agents.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ToAgent {
    /// The agent is to run this part.
    Assign(Box<Assignment>),
    /// The first `count` events of the part are durable in the coordinator's database.
    Acknowledge { part: PartId, count: u64 },
    /// The agent is to stop the part, for this reason.
    Stop(PartId, Halt),
    /// Every host of the part's group is ready for this step, so the part may pass the barrier.
    Release(PartId, u32),
    /// The drives of every host in the part's group have reached a steady state, so this step and
    /// the rounds after it are not needed.
    EndRounds(PartId, u32),
    /// The coordinator never gave this part to this host, and will not store its events.
    Disown(PartId),
}

/// Everything that an agent needs to run one attempt at a part.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    pub header: Header,
    pub part: PartId,
    pub start: AttemptStart,
    pub drives: Vec<Drive>,
}

/// Where an attempt at a part starts. The default is that of a first attempt.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AttemptStart {
    pub first_step: u32,
    /// Whether the attempt goes on with the drives as the earlier attempts left them. If not, it
    /// starts from a step that does not depend on them.
    pub resumes: bool,
    /// What the earlier attempts left on each drive, by its bay.
    pub ledgers: BTreeMap<u32, LedgerRecord>,
    /// The bays on which an earlier attempt missed a power cut.
    pub bays_with_missed_cuts: BTreeSet<u32>,
    /// The bays on which a pause of the host spoiled a step that this attempt does not repeat.
    pub bays_with_paused_steps: BTreeSet<u32>,
}

/// What the coordinator knows of one host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostStatus {
    pub name: String,
    pub version: String,
    pub online: bool,
    /// Whether the host has been drained, so that no new run starts on it.
    pub drained: bool,
    /// The user for whom each reserved drive is kept, by the drive's name.
    pub reservations: BTreeMap<String, String>,
    pub drives: Vec<Drive>,
    /// The run that has exclusive use of each busy drive, by the drive's name.
    pub leases: BTreeMap<String, RunId>,
    /// How far the host's clock is ahead of the coordinator's, if the two differ by a minute or
    /// more.
    pub clock_skew_s: Option<i64>,
}

impl HostStatus {
    /// Every word that [`state_of`](Self::state_of) can return.
    pub const DRIVE_STATES: [&str; 10] = [
        "free",
        "busy",
        "held",
        "reserved",
        "drained",
        "offline",
        "missing",
        "quarantined",
        "unready",
        "holding",
    ];

    /// The word that lists and metrics show for the state of one of the host's drives.
    pub fn state_of(&self, drive: &Drive) -> &'static str {
        if !self.online {
            "offline"
        } else if self.leases.contains_key(&drive.name) {
            "busy"
        } else if let Some(outage) = &drive.outage {
            outage.kind.name()
        } else if self.drained {
            "drained"
        } else if self.reservations.contains_key(&drive.name) {
            "reserved"
        } else {
            "free"
        }
    }
}
