//! The one thread that owns the fleet and the campaigns, and the one that takes in samples beside it.
//!
//! The owner takes all the [`Command`]s that are waiting, commits their effects as one group, and only then
//! answers and acts. It does no bulk work: a command brings its plans compiled and its baselines read.

mod command;
mod core;
mod intake;
mod preparing;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{mpsc, oneshot};

pub use self::command::{CampaignCommand, Command, Downstream, Outbox, Reply, Submitted, Turn};
pub use self::core::{Core, Group};
pub use self::intake::{Intake, SampleMessage};
use crate::Error;
use crate::store::StoreError;

/// How many commands may wait, and so the largest group. Past that, callers wait their turn.
const MAX_COMMANDS: usize = 1024;

/// Groups begin at least this far apart, so that a busy lab makes few large commits.
const GATHER: Duration = Duration::from_millis(5);

/// The most samples in one commit, during which the owner cannot commit.
const MAX_SAMPLES_AT_ONCE: u64 = 20_000;

#[derive(Debug, Clone)]
pub(crate) struct Owner {
    commands: mpsc::Sender<Command>,
    /// Each agent's [`Turn`]s bound this.
    samples: mpsc::UnboundedSender<SampleMessage>,
}

impl Owner {
    /// Starts both threads. The receiver gets the error that stops them, if any: after a failed commit,
    /// the fleet in memory is ahead of the store, and must not go on.
    pub fn spawn(core: Core) -> std::io::Result<(Self, oneshot::Receiver<StoreError>)> {
        let (commands, inbox) = mpsc::channel(MAX_COMMANDS);
        let (samples, sample_inbox) = mpsc::unbounded_channel();
        let (failed, failure) = oneshot::channel();
        let (intake, to_owner) = (core.intake(), commands.clone());
        std::thread::Builder::new().name("fleet".into()).spawn(move || {
            if let Err(error) = serve_commands(core, inbox) {
                let _ = failed.send(error);
            }
        })?;
        let take_samples = move || serve_samples(&intake, sample_inbox, &to_owner);
        std::thread::Builder::new().name("samples".into()).spawn(take_samples)?;
        Ok((Self { commands, samples }, failure))
    }

    /// Sends the command that is made with a reply, and blocks until its effects are durable.
    pub fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.commands.blocking_send(command(reply)).map_err(|_| Error::Stopping)?;
        answer.blocking_recv().map_err(|_| Error::Stopping)?
    }

    /// Queues a command, without waiting for it to be done.
    pub async fn tell(&self, command: Command) -> Result<(), Error> {
        self.commands.send(command).await.map_err(|_| Error::Stopping)
    }

    pub fn tell_samples(&self, message: SampleMessage) -> Result<(), Error> {
        self.samples.send(message).map_err(|_| Error::Stopping)
    }
}

fn serve_commands(mut core: Core, mut inbox: mpsc::Receiver<Command>) -> Result<(), StoreError> {
    let mut commands = Vec::new();
    loop {
        let began = Instant::now();
        for command in commands.drain(..) {
            core.handle(command, SystemTime::now());
        }
        let mut group = core.decide(SystemTime::now())?;
        core.persist(&mut group)?;
        core.act(group)?;
        if inbox.len() < MAX_COMMANDS / 2 {
            std::thread::sleep(GATHER.saturating_sub(began.elapsed()));
        }
        if inbox.blocking_recv_many(&mut commands, MAX_COMMANDS) == 0 {
            return Ok(());
        }
    }
}

/// If a commit fails, the store has failed, and the owner's next commit ends the coordinator.
fn serve_samples(
    intake: &Arc<Intake>,
    mut inbox: mpsc::UnboundedReceiver<SampleMessage>,
    owner: &mpsc::Sender<Command>,
) {
    while let Some(first) = inbox.blocking_recv() {
        let began = Instant::now();
        let (mut samples, mut messages) = (first.samples(), vec![first]);
        while samples < MAX_SAMPLES_AT_ONCE
            && let Ok(message) = inbox.try_recv()
        {
            samples += message.samples();
            messages.push(message);
        }
        let Ok(for_owner) = intake.take(messages) else { return };
        for command in for_owner {
            if owner.blocking_send(command).is_err() {
                return;
            }
        }
        if samples < MAX_SAMPLES_AT_ONCE {
            std::thread::sleep(intake.gathering_time().saturating_sub(began.elapsed()));
        }
    }
}
