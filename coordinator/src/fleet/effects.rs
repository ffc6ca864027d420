//! What the fleet (the state machine of hosts, queue and leases) asks its caller to do: records to
//! store, and then actions on agents' sessions.

use std::collections::BTreeMap;

use ssdrig_model::event::Entry;
use ssdrig_model::header::Header;
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::run::{Run, RunSummary};
use ssdrig_model::session::ToAgent;

use super::{Host, SessionId};

/// Everything that follows from the fleet's inputs since it was last polled.
#[derive(Debug, Default)]
pub struct FleetEffects {
    /// The changes to store. They must be made durable, all or none, before any action is taken.
    pub writes: Vec<FleetWrite>,
    /// What to do on agents' sessions, in order, once the writes are durable.
    pub actions: Vec<(SessionId, SessionEffect)>,
    /// The runs that have just ended. The fleet no longer has them.
    pub ended_runs: BTreeMap<RunId, Run>,
}

/// One change that the fleet needs the store to make.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FleetWrite {
    /// Adds a host's record, or replaces it.
    Host(Host),
    /// Deletes the record of the host that has this name.
    HostRemoved(String),
    /// Adds a run that has just been submitted.
    RunOpened(Box<Header>),
    /// Opens a run that had ended, and replaces its header.
    RunReopened(Box<Header>),
    /// Replaces the header of an open run whose tags, note or priority have changed.
    HeaderChanged(Box<Header>),
    /// Appends entries to a run. An entry is an event, with the index of the part that it is from.
    Entries(RunId, Vec<Entry>),
    /// Records how many of the events that an agent has sent for a part (one agent's share of a
    /// run) are stored.
    PartProgress {
        part: PartId,
        count: u64,
        /// Whether those events include the agent's report that the part has ended.
        complete: bool,
    },
    /// Records that a run was cancelled. The run does not end until all of its parts have.
    RunCancelled(RunId),
    /// Replaces a run's summary. A summary that has an outcome also marks the run as ended.
    Summary(RunSummary),
}

/// Something to do on one agent's session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SessionEffect {
    /// Sends the agent a message.
    Send(ToAgent),
    /// Answers an agent that has sent events for a part that it has no lease for, such as a part
    /// that has ended. If the store has the whole part, the caller acknowledges `count` events. If
    /// not, the caller disowns the part, which tells the agent that the coordinator will not take
    /// those events.
    AcknowledgeOrDisown { part: PartId, count: u64 },
    /// Closes the session, because a newer session of the same host has replaced it.
    Fence,
}
