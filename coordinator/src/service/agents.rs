//! What an agent does: its session, fetching traces, and delivering what a restore had lost.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ssdrig_model::ids::{PartId, RunId, TraceHash};
use ssdrig_model::run::Header;
use ssdrig_model::session::{FromAgent, Hello};
use ssdrig_report::words;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::access::agent_name;
use super::{Agent, Live, Result};
use crate::Error;
use crate::fleet::SessionId;
use crate::owner::{Command, Downstream, SampleMessage};
use crate::store::Import;

/// How many messages may wait for one agent.
const MAX_UNSENT: usize = 4096;

/// An agent may have this many turns waiting, so a flood only slows its own sender. A large message takes several.
const ALLOWANCE: usize = 64;
const BYTES_PER_TURN: usize = 4 << 10;

/// A clock that is out by less than this is not reported. A message may take a while to come.
const LEAST_SKEW_S: i64 = 60;

/// One agent's session. It must be [closed](Self::close).
#[derive(Debug)]
pub(crate) struct AgentSession {
    live: Arc<Live>,
    host: Arc<str>,
    id: SessionId,
    allowance: Arc<Semaphore>,
    outbox: mpsc::WeakSender<Downstream>,
}

impl Agent {
    /// Returns the session, with the messages for its agent.
    pub async fn open_session(
        &self,
        hello: Hello,
    ) -> Result<(AgentSession, mpsc::Receiver<Downstream>)> {
        let live = self.lab.live.clone().ok_or(Error::NoCoordinator)?;
        let host: Arc<str> = hello.host.as_str().into();
        if self.name != agent_name(&host) {
            return Err(Error::Forbidden("the token is for another host".into()));
        }
        let ((outbox, messages), (reply, greeted)) =
            (mpsc::channel(MAX_UNSENT), oneshot::channel());
        let weak_outbox = outbox.downgrade();
        live.owner.tell(Command::Greet { hello, outbox, reply }).await?;
        let id = greeted.await.map_err(|_| Error::Stopping)??;
        let allowance = Arc::new(Semaphore::new(ALLOWANCE));
        Ok((AgentSession { live, host, id, allowance, outbox: weak_outbox }, messages))
    }

    pub fn open_trace(&self, hash: TraceHash) -> Result<File> {
        File::open(self.lab.store.library().path(hash)).map_err(|error| {
            Error::NotFound(format!("the coordinator has lost it ({error}); submit the plan again"))
        })
    }

    pub fn begin_delivery(&self, header: Header, part: PartId) -> Result<Import> {
        if part.run != header.key || part.index >= header.parts() {
            return Err(Error::Invalid("the part is not one of that run's".into()));
        }
        if !self.lab.store.was_lost_in_restore(&header)? {
            return Err(Error::NotExpected(
                "no restore has made this coordinator forget that run".into(),
            ));
        }
        Ok(self.lab.store.begin_import(header)?)
    }

    pub fn finish_delivery(&self, import: Import, part: PartId) -> Result<RunId> {
        let host = self.name.strip_prefix(&agent_name("")).unwrap_or_default();
        let id = import.finish_part(part, host, &self.name)?;
        tracing::info!(run = id.0, host, "an agent has delivered results that a restore had lost");
        Ok(id)
    }
}

impl AgentSession {
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Passes on a `message` that took `bytes` to send. It waits while the agent has too much waiting.
    pub async fn hear(&self, message: FromAgent, bytes: usize) -> Result<()> {
        if let FromAgent::Backlog(events) = message {
            if let Some(vitals) = self.live.vitals.lock().get_mut(&*self.host) {
                vitals.backlog = Some(events);
            }
            return Ok(());
        }
        let message = match SampleMessage::of(&self.host, self.id, &message) {
            Some(samples) => Ok(samples),
            None => Err(message),
        };
        // What is not acknowledged stays in the agent's spool.
        while !self.live.intake.has_room() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.outbox.upgrade().is_none_or(|outbox| outbox.is_closed()) {
                return Err(Error::Stopping);
            }
        }
        let cost = bytes.div_ceil(BYTES_PER_TURN).clamp(1, ALLOWANCE) as u32;
        let turns = Arc::clone(&self.allowance)
            .acquire_many_owned(cost)
            .await
            .map_err(|_| Error::Stopping)?;
        match message {
            Ok(mut samples) => {
                samples.turn.push(turns);
                self.live.owner.tell_samples(samples)
            }
            Err(message) => {
                let place = Arc::clone(&self.live.agents_places).acquire_owned().await;
                let turn = vec![turns, place.map_err(|_| Error::Stopping)?];
                self.live
                    .owner
                    .tell(Command::Hear {
                        host: Arc::clone(&self.host),
                        session: self.id,
                        message,
                        turn,
                    })
                    .await
            }
        }
    }

    /// The agent's clock said `sent` just now.
    pub fn note_clock(&self, sent: SystemTime) {
        let ahead_s = match sent.duration_since(SystemTime::now()) {
            Ok(ahead) => ahead.as_secs() as i64,
            Err(behind) => -(behind.duration().as_secs() as i64),
        };
        // Messages wait unread while the disk is full, and their times then say nothing.
        if self.live.intake.has_room()
            && let Some(vitals) = self.live.vitals.lock().get_mut(&*self.host)
        {
            let skew_s = (ahead_s.abs() >= LEAST_SKEW_S).then_some(ahead_s);
            if skew_s.is_some() && vitals.clock_skew_s.is_none() {
                tracing::warn!(
                    host = &*self.host,
                    skew = words::clock_skew(ahead_s),
                    "a host's clock differs from the coordinator's"
                );
            }
            vitals.clock_skew_s = skew_s;
        }
    }

    pub async fn close(self) {
        let _ = self.live.owner.tell(Command::HangUp { host: self.host, session: self.id }).await;
    }
}
