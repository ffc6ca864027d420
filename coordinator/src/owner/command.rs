//! The commands that other threads send to the owner, which is the one thread that changes the
//! lab's hosts, queue and campaigns.
//!
//! In each command, `who` is the name of the caller, for the audit log.

use std::sync::Arc;

use ssdrig_model::annotations::{AnnotationChange, Annotations};
use ssdrig_model::ids::RunId;
use ssdrig_model::session::{FromAgent, Hello, ToAgent};
use ssdrig_proto::v1::{DriveCall, Night};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};

use crate::Error;
use crate::campaign::{CampaignDefinition, NightResults, PendingNight};
use crate::fleet::{Fleet, OpenRun, SessionId, Submission};

/// The channel on which the owner sends a command's result, once the command's effects are durable.
pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// What is sent on an agent's session.
#[derive(Debug, Clone, PartialEq)]
pub enum SessionOutput {
    Message(ToAgent),
    /// Passes on a person's request about a drive. This is the one output that is not from the
    /// owner.
    DriveCall(Box<DriveCall>),
    /// Closes the session, because a newer session of the same host has replaced it.
    Fence,
}

/// The channel to one agent. The agent's session ends when this sender is dropped.
pub type AgentSender = mpsc::Sender<SessionOutput>;

/// The semaphore permits that an agent's message holds while it is queued. The permits provide
/// back-pressure on agents, and are released when the message has been handled.
pub type QueuePermits = Vec<OwnedSemaphorePermit>;

/// A request to the owner.
#[derive(Debug)]
pub enum Command {
    /// Does nothing itself. After any command, the owner checks runs' deadlines and the disk's free
    /// space, and this makes that happen in an idle lab too.
    Tick(Reply<()>),
    /// Asks for a [snapshot](Fleet::snapshot) of the fleet, for the caller to read on its own
    /// thread.
    Snapshot(Reply<Arc<Fleet>>),
    /// Asks for a channel that holds what a run is waiting for. The channel also signals each
    /// commit of the run's events, and closes when the run ends. The reply is `None` if the run has
    /// ended or does not exist.
    Watch { id: RunId, reply: Reply<Option<watch::Receiver<Option<String>>>> },

    /// Starts an agent's session.
    Connect { hello: Hello, to_agent: AgentSender, reply: Reply<SessionId> },
    /// Passes on a message from an agent.
    Receive { host: Arc<str>, session: SessionId, message: FromAgent, queue_permits: QueuePermits },
    /// Ends an agent's session.
    Disconnect { host: Arc<str>, session: SessionId },

    /// Queues a run.
    Submit { submission: Box<Submission>, reply: Reply<Submitted> },
    /// Queues these `parts` of an ended run again. `open` was read from the store when the run's
    /// last page of events was `last_page`.
    Resume { who: String, open: Box<OpenRun>, parts: Vec<u32>, last_page: u64, reply: Reply<()> },
    /// Cancels a run. The reply says whether the run was still queued or running.
    Cancel { who: String, id: RunId, reply: Reply<bool> },
    /// Changes the tags and the note of a run that is queued or running. The reply has them as they
    /// are now, or is `None` if the run has ended and so was not changed.
    Annotate { who: String, id: RunId, change: AnnotationChange, reply: Reply<Option<Annotations>> },
    /// Changes the priority of a run that is queued or running.
    SetPriority { who: String, id: RunId, priority: i32, reply: Reply<()> },
    /// Drains a host (stops new runs from starting there), or stops draining it. The reply has the
    /// runs that still have leases there.
    Drain { who: String, host: String, drained: bool, reply: Reply<Vec<RunId>> },
    /// Gives up on an offline host. The reply has the runs that had leases there.
    Abandon { who: String, host: String, reply: Reply<Vec<RunId>> },
    /// Reserves a drive for `who`, or ends the drive's reservation.
    Reserve { who: String, host: String, drive: String, reserved: bool, reply: Reply<()> },
    /// Ends the holds that verifiable runs have on a drive. The reply names a host that had one.
    EndHolds { host: String, drive: String, reply: Reply<Option<String>> },

    /// Carries a command about campaigns.
    Campaign(CampaignCommand),
}

/// A request to the owner about campaigns. [`crate::campaign`] describes the stages of a night (one
/// scheduled execution of a campaign).
#[derive(Debug)]
pub enum CampaignCommand {
    /// Adds a campaign, or replaces it. The reply says how many drives the campaign selects.
    Apply { who: String, definition: Box<CampaignDefinition>, reply: Reply<u32> },
    /// Pauses a campaign, or resumes it.
    Pause { who: String, name: String, paused: bool, reply: Reply<()> },
    /// Removes a campaign.
    Remove { who: String, name: String, reply: Reply<()> },

    /// Asks for the nights whose scheduled times have come.
    ListDueNights(Reply<Vec<PendingNight>>),
    /// Asks for a night of one campaign now, outside its schedule.
    RequestNight { who: String, name: String, reply: Reply<PendingNight> },
    /// Starts a pending night. The reply is `None` if the night is no longer wanted, as when its
    /// campaign has been applied again.
    StartNight {
        pending: Box<PendingNight>,
        /// The runs that were prepared for the night, or why it can have none.
        runs: Result<Vec<Submission>, String>,
        reply: Reply<Option<Night>>,
    },

    /// Asks for the nights that have nothing more to wait for.
    ListFinishedNights(Reply<Vec<Night>>),
    /// Gives a night its verdict.
    EndNight { campaign: String, number: u64, results: NightResults, reply: Reply<()> },

    /// Asks for the nights whose summaries are due to be posted to the webhook.
    ListNightsToPost(Reply<Vec<Night>>),
    /// Records an attempt to post a night's summary.
    RecordPost {
        campaign: String,
        number: u64,
        /// Whether the webhook accepted the summary. It is `None` if the lab has no webhook.
        was_delivered: Option<bool>,
        reply: Reply<()>,
    },
}

/// The reply to [`Command::Submit`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Submitted {
    /// The submission has made this new run.
    Queued(RunId),
    /// An earlier submission with the same idempotency key has made this run already.
    Repeated(RunId),
}
