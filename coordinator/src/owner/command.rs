//! All that the owner can be asked to do.

use std::sync::Arc;

use ssdrig_model::ids::RunId;
use ssdrig_model::session::{FromAgent, Hello, ToAgent};
use ssdrig_proto::v1::Night;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};

use crate::Error;
use crate::campaign::{Application, Proposal, Tally};
use crate::fleet::{Fleet, SessionId, Submission};

/// It is answered once the command's effects are durable.
pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// What an agent is sent. Its session ends when the outbox is dropped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Downstream {
    Message(ToAgent),
    /// A newer session has replaced this one.
    Fence,
}

pub type Outbox = mpsc::Sender<Downstream>;

/// A message's places in the queues that bound what agents may have waiting. They go when it is taken in.
pub type Turn = Vec<OwnedSemaphorePermit>;

#[derive(Debug)]
pub enum Command {
    /// Has the fleet look at its deadlines and at the disk, as it does after any command.
    Tick(Reply<()>),
    /// Asks for a [snapshot](Fleet::snapshot), which the caller then reads on its own thread.
    Look(Reply<Arc<Fleet>>),
    /// Asks for what a run is waiting for. That changes at each commit of the run's events, and closes
    /// when the run ends. `None` if the run is not open.
    Watch {
        id: RunId,
        reply: Reply<Option<watch::Receiver<Option<String>>>>,
    },

    Greet {
        hello: Hello,
        outbox: Outbox,
        reply: Reply<SessionId>,
    },
    Hear {
        host: Arc<str>,
        session: SessionId,
        message: FromAgent,
        turn: Turn,
    },
    HangUp {
        host: Arc<str>,
        session: SessionId,
    },

    Submit {
        submission: Box<Submission>,
        reply: Reply<Submitted>,
    },
    /// The answer says whether the run was open.
    Cancel {
        who: String,
        id: RunId,
        reply: Reply<bool>,
    },
    /// The answer to this and the next has the runs that held drives of the host.
    Drain {
        who: String,
        host: String,
        drained: bool,
        reply: Reply<Vec<RunId>>,
    },
    Abandon {
        who: String,
        host: String,
        reply: Reply<Vec<RunId>>,
    },
    Reserve {
        who: String,
        host: String,
        drive: String,
        reserved: bool,
        reply: Reply<()>,
    },

    Campaign(CampaignCommand),
}

#[derive(Debug)]
pub enum CampaignCommand {
    /// The answer has how many drives it selects.
    Apply {
        who: String,
        application: Box<Application>,
        reply: Reply<u32>,
    },
    Pause {
        who: String,
        name: String,
        paused: bool,
        reply: Reply<()>,
    },
    Remove {
        who: String,
        name: String,
        reply: Reply<()>,
    },

    /// Asks for the nights that are due, or for one of a campaign out of its schedule.
    ProposeDue(Reply<Vec<Proposal>>),
    Propose {
        who: String,
        name: String,
        reply: Reply<Proposal>,
    },
    /// Begins a night with the runs that were prepared for it, or ends it with why there are none.
    /// `None` if its campaign has changed since it was proposed.
    BeginNight {
        proposal: Box<Proposal>,
        runs: Result<Vec<Submission>, String>,
        reply: Reply<Option<Night>>,
    },

    /// Asks for the nights that have nothing more to wait for.
    ListFinished(Reply<Vec<Night>>),
    EndNight {
        campaign: String,
        number: u64,
        tally: Tally,
        reply: Reply<()>,
    },

    /// Asks for the nights whose summaries are due to be posted.
    ListUnannounced(Reply<Vec<Night>>),
    /// `was_delivered` is `None` if the lab has no webhook.
    Announced {
        campaign: String,
        number: u64,
        was_delivered: Option<bool>,
        reply: Reply<()>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Submitted {
    Queued(RunId),
    /// An earlier submission with the same key has made this run.
    Repeated(RunId),
}
