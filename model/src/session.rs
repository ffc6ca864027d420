//! What an agent and its coordinator say to each other.

use std::collections::BTreeMap;

use crate::drive::Drive;
use crate::event::{Entry, Halt};
use crate::ids::{PartId, RunId};
use crate::run::Header;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FromAgent {
    Hello(Hello),
    /// The drives on offer have changed.
    Inventory(Vec<Drive>),
    /// How many events it has that are not yet acknowledged.
    Backlog(u64),
    /// A part's events, numbered from `first`.
    Events {
        part: PartId,
        first: u64,
        entries: Vec<Entry>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hello {
    pub host: String,
    /// Tells an agent that comes back from another that was given the same name.
    pub agent_id: String,
    pub version: String,
    /// It rises with each hello, so that one which comes late can be told.
    pub serial: u64,
    pub drives: Vec<Drive>,
    /// Every part of which the agent has a spool.
    pub parts: Vec<PartId>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ToAgent {
    Assign(Box<Assignment>),
    /// The first `count` events of the part are durable.
    Acknowledge {
        part: PartId,
        count: u64,
    },
    Stop(PartId, Halt),
    /// Every host of the part's group is ready for this step.
    Release(PartId, u32),
    /// Every host of the part's group is steady, so this step and the rounds after it are not needed.
    EndRounds(PartId, u32),
    /// The coordinator never gave this part to this host, and will not store its events.
    Disown(PartId),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    pub header: Header,
    pub part: PartId,
    pub first_step: u32,
    pub drives: Vec<Drive>,
}

/// What the coordinator knows of one host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostStatus {
    pub name: String,
    pub version: String,
    pub online: bool,
    /// Nothing new starts on it.
    pub drained: bool,
    /// Whom each reserved drive is for, by its name.
    pub reservations: BTreeMap<String, String>,
    pub drives: Vec<Drive>,
    /// The run that holds each leased drive, by the drive's name.
    pub leases: BTreeMap<String, RunId>,
    /// How far its clock is ahead of the coordinator's, if it is out by a minute or more.
    pub clock_skew_s: Option<i64>,
}

impl HostStatus {
    pub const DRIVE_STATES: [&str; 9] = [
        "free",
        "busy",
        "held",
        "reserved",
        "drained",
        "offline",
        "missing",
        "quarantined",
        "unready",
    ];

    /// One of the [`DRIVE_STATES`](Self::DRIVE_STATES).
    pub fn state_of(&self, drive: &Drive) -> &'static str {
        match &drive.outage {
            _ if !self.online => "offline",
            _ if self.leases.contains_key(&drive.name) => "busy",
            Some(outage) => outage.kind.name(),
            None if self.drained => "drained",
            None if self.reservations.contains_key(&drive.name) => "reserved",
            None => "free",
        }
    }
}
