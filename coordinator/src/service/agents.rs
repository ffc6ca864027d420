//! An agent's operations: holding a session, fetching I/O traces, and delivering the results of
//! forgotten runs. A coordinator forgets runs when it is restored from a backup that is older than
//! they are.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ssdrig_model::header::Header;
use ssdrig_model::ids::{PartId, RunId, TraceHash};
use ssdrig_model::session::{FromAgent, Hello};
use ssdrig_proto::v1::DriveReply;
use ssdrig_report::display;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::access::{AGENT_TOKEN_PREFIX, AgentCaller, agent_token_name};
use super::lab::CoordinatorState;
use crate::error::Error;
use crate::fleet::SessionId;
use crate::owner::{Command, SampleMessage, SessionOutput};
use crate::store::RunImport;

/// How many messages may wait to be sent to one agent.
const OUTBOX_CAPACITY: usize = 4096;

/// Each message from an agent holds some of its session's permits until the message has been dealt
/// with. This is back-pressure for each session, so an agent that floods the coordinator slows only
/// itself.
const PERMITS_PER_SESSION: usize = 64;

/// A message needs one of its session's permits for each this many bytes.
const BYTES_PER_PERMIT: usize = 4 << 10;

/// How often a session checks whether a full disk has room again.
const DISK_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A smaller difference between an agent's clock and the coordinator's is not reported, because a
/// message may take a while to arrive.
const MIN_REPORTED_SKEW_S: i64 = 60;

/// The coordinator's side of one agent's session.
///
/// [`AgentCaller::open_session`] makes the session from the agent's hello (its first message). The
/// caller then passes each later message to [`Self::forward`], in order. However the connection
/// ends, the caller must finally call [`Self::close`], or else the host stays online.
#[derive(Debug)]
pub(crate) struct AgentSession {
    coordinator: Arc<CoordinatorState>,
    host: Arc<str>,
    id: SessionId,
    permits: Arc<Semaphore>,
    /// The queue of messages for the agent. This sender is weak, so that the owner (the thread that
    /// changes the lab's state) can end the session by dropping its own sender.
    outbox: mpsc::WeakSender<SessionOutput>,
}

impl AgentCaller {
    /// Opens a session for the host that `hello` names. Returns the session, and the receiver of
    /// the messages that are to be sent to the agent.
    pub async fn open_session(
        &self,
        hello: Hello,
    ) -> Result<(AgentSession, mpsc::Receiver<SessionOutput>), Error> {
        let coordinator = self.lab.coordinator.clone().ok_or(Error::NoCoordinator)?;
        let host: Arc<str> = hello.host.as_str().into();
        if self.name != agent_token_name(&host) {
            return Err(Error::Forbidden("the token is for another host".into()));
        }

        let (to_agent, outgoing) = mpsc::channel(OUTBOX_CAPACITY);
        let weak_outbox = to_agent.downgrade();
        let answers_calls = hello.answers_drive_calls;
        let (reply, session_id) = oneshot::channel();
        coordinator.owner.send(Command::Connect { hello, to_agent, reply }).await?;
        let id = session_id.await.map_err(|_| Error::Stopping)??;
        coordinator.agent_calls.connect(&host, id, weak_outbox.clone(), answers_calls);

        let permits = Arc::new(Semaphore::new(PERMITS_PER_SESSION));
        Ok((AgentSession { coordinator, host, id, permits, outbox: weak_outbox }, outgoing))
    }

    /// Opens the file of a packed trace (an I/O trace in ssdrig's binary format) that a submitter
    /// has uploaded.
    pub fn open_trace(&self, hash: TraceHash) -> Result<File, Error> {
        File::open(self.lab.store.library().path(hash)).map_err(|error| {
            Error::NotFound(format!(
                "the coordinator has lost its copy of the trace ({error}); submit the plan again"
            ))
        })
    }

    /// Begins to import one agent's share (a part) of a run that the coordinator does not know. The
    /// part is accepted only if the store was restored from a backup that is older than the run.
    pub fn begin_delivery(&self, header: Header, part: PartId) -> Result<RunImport, Error> {
        if part.run != header.key || part.index >= header.part_count() {
            return Err(Error::Invalid(
                "the delivered results do not belong to the run whose header came with them".into(),
            ));
        }
        if !self.lab.store.was_lost_in_restore(&header)? {
            return Err(Error::FailedPrecondition(
                "this coordinator did not lose that run in a restore, so it refuses the results"
                    .into(),
            ));
        }
        Ok(self.lab.store.begin_import(header)?)
    }

    /// Commits a delivered part, and returns the number that its run has in the store.
    pub fn finish_delivery(&self, import: RunImport, part: PartId) -> Result<RunId, Error> {
        let host = self.name.strip_prefix(AGENT_TOKEN_PREFIX).unwrap_or_default();
        let id = import.finish_part(part, host, &self.name)?;
        tracing::info!(run = id.0, host, "an agent has delivered results that a restore had lost");
        Ok(id)
    }
}

impl AgentSession {
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Queues a `message` from the agent for the thread that deals with it. This waits while the
    /// store's disk is full, and while too many of the agent's messages are queued already.
    pub async fn forward(&self, message: FromAgent, encoded_bytes: usize) -> Result<(), Error> {
        if let FromAgent::Backlog(events) = message {
            self.record_backlog(events);
            return Ok(());
        }

        // A message that has nothing but samples bypasses the owner thread.
        if let Some(mut samples) = SampleMessage::pack(&self.host, self.id, &message) {
            // `samples` is a compact copy of the message, so the original is freed before the wait.
            drop(message);
            samples.queue_permits.push(self.wait_for_room(encoded_bytes).await?);
            return self.coordinator.owner.send_samples(samples);
        }

        let session_permits = self.wait_for_room(encoded_bytes).await?;
        let lab_permits = Arc::clone(&self.coordinator.agent_message_permits);
        let lab_permit = lab_permits.acquire_owned().await.map_err(|_| Error::Stopping)?;
        let command = Command::Receive {
            host: Arc::clone(&self.host),
            session: self.id,
            message,
            queue_permits: vec![session_permits, lab_permit],
        };
        self.coordinator.owner.send(command).await
    }

    /// Passes the agent's answer about a drive to the caller that waits for it.
    pub fn forward_reply(&self, reply: DriveReply) {
        self.coordinator.agent_calls.receive(&self.host, self.id, reply);
    }

    /// Waits until both the store's disk and this session's queue have room for a message. Returns
    /// the permits that the message holds while it is queued.
    async fn wait_for_room(&self, encoded_bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        // Waiting loses nothing, because the agent keeps each event on its own disk until it is
        // acknowledged.
        while !self.coordinator.sample_writer.has_room() {
            tokio::time::sleep(DISK_POLL_INTERVAL).await;
            if self.has_ended() {
                return Err(Error::Stopping);
            }
        }

        let count = encoded_bytes.div_ceil(BYTES_PER_PERMIT).clamp(1, PERMITS_PER_SESSION);
        let permits = Arc::clone(&self.permits);
        permits.acquire_many_owned(count as u32).await.map_err(|_| Error::Stopping)
    }

    /// Whether the owner thread has ended the session, or the connection to the agent has gone.
    fn has_ended(&self) -> bool {
        self.outbox.upgrade().is_none_or(|outbox| outbox.is_closed())
    }

    fn record_backlog(&self, events: u64) {
        if let Some(host_stats) = self.coordinator.live_stats.lock().get_mut(&*self.host) {
            host_stats.backlog = Some(events);
        }
    }

    /// Compares the coordinator's clock with `sent`, the agent's time on a message that has just
    /// arrived, and records the difference if it is large.
    pub fn record_clock_skew(&self, sent: SystemTime) {
        let ahead_s = match sent.duration_since(SystemTime::now()) {
            Ok(ahead) => ahead.as_secs() as i64,
            Err(behind) => -(behind.duration().as_secs() as i64),
        };
        // While the disk is full, messages wait unread, so their times say nothing about the clock.
        if !self.coordinator.sample_writer.has_room() {
            return;
        }

        let mut hosts = self.coordinator.live_stats.lock();
        let Some(host_stats) = hosts.get_mut(&*self.host) else { return };
        if ahead_s.abs() < MIN_REPORTED_SKEW_S {
            host_stats.clock_skew_s = None;
            return;
        }
        let is_newly_skewed = host_stats.clock_skew_s.is_none();
        if is_newly_skewed {
            tracing::warn!(
                host = &*self.host,
                skew = display::clock_skew(ahead_s),
                "a host's clock differs from the coordinator's"
            );
        }
        host_stats.clock_skew_s = Some(ahead_s);
    }

    /// Tells the owner thread that the session has ended.
    pub async fn close(self) {
        self.coordinator.agent_calls.disconnect(&self.host, self.id);
        let command = Command::Disconnect { host: self.host, session: self.id };
        // This fails only if the coordinator is stopping, which ends the session anyway.
        let _ = self.coordinator.owner.send(command).await;
    }
}
