//! The owner: the one thread that changes the fleet (the lab's hosts, queue and leases) and the
//! campaigns.
//!
//! # Calling contract
//!
//! Other threads send the owner [`Command`]s, through the handle `Owner`. The owner takes all the
//! commands that are waiting, and handles them in order. It stores their effects in one commit, and
//! only then replies to the senders and sends messages to agents. So whatever a reply or a message
//! says will survive a crash.
//!
//! Every command waits for those before it, so the owner does no bulk work. A sender compiles plans
//! and reads baselines first, on its own thread. Samples, which are nearly all that agents send,
//! are stored by a second thread with the [`SampleWriter`].
//!
//! If a commit fails, the owner stops, and every later command fails with [`Error::Stopping`].
//!
//! # Files
//!
//! | file | what it has |
//! |---|---|
//! | `mod.rs` | the two threads, which are the only code here that reads the time of day |
//! | `command.rs` | the commands |
//! | `command_inputs.rs` | the slow work that a sender does before it sends a command |
//! | `state.rs` | [`OwnerState`], and how it handles each command |
//! | `commit.rs` | collecting the commands' effects, storing them, and then acting on them |
//! | `sample_writer.rs` | storing samples without the owner |
//! | `counters.rs` | the metrics that the owner counts |

mod command;
mod command_inputs;
mod commit;
mod counters;
mod sample_writer;
mod state;

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{mpsc, oneshot};

pub use self::command::{
    AgentSender, CampaignCommand, Command, QueuePermits, Reply, SessionOutput, Submitted,
};
pub use self::commit::CommitGroup;
pub use self::sample_writer::{SampleMessage, SampleWriter};
pub use self::state::OwnerState;
use crate::Error;
use crate::store::StoreError;

/// The most commands that can be queued, and so the most in one commit. Further senders wait.
const MAX_QUEUED_COMMANDS: usize = 1024;

/// The owner's commits start at least this far apart, so that a busy lab makes a few large commits
/// in place of many small ones.
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(5);

/// The sample writer adds no more messages to a commit that has this many samples. The two threads
/// cannot commit at the same time, so a larger commit would hold up the owner.
const MAX_SAMPLES_PER_COMMIT: u64 = 20_000;

/// A handle through which any thread can reach the owner's thread and the sample writer's.
#[derive(Debug, Clone)]
pub(crate) struct Owner {
    commands: mpsc::Sender<Command>,
    /// This channel needs no bound of its own, because each message holds [`QueuePermits`].
    samples: mpsc::UnboundedSender<SampleMessage>,
}

impl Owner {
    /// Starts both threads. If an error from the store stops the owner, the returned receiver gets
    /// that error. After a failed commit, the fleet in memory is ahead of the store, so the
    /// coordinator must exit.
    pub fn spawn(state: OwnerState) -> std::io::Result<(Self, oneshot::Receiver<StoreError>)> {
        let (commands, command_receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let (samples, sample_receiver) = mpsc::unbounded_channel();
        let (failure_sender, failure) = oneshot::channel();
        let sample_writer = state.sample_writer();
        let to_owner = commands.clone();

        std::thread::Builder::new().name("fleet".into()).spawn(move || {
            if let Err(error) = run_owner(state, command_receiver) {
                let _ = failure_sender.send(error);
            }
        })?;
        std::thread::Builder::new()
            .name("samples".into())
            .spawn(move || run_sample_writer(&sample_writer, sample_receiver, &to_owner))?;

        Ok((Self { commands, samples }, failure))
    }

    /// Sends the command that `make_command` returns, and blocks until the owner replies. The
    /// command's effects are durable by then.
    pub fn request<T>(&self, make_command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply, response) = oneshot::channel();
        self.commands.blocking_send(make_command(reply)).map_err(|_| Error::Stopping)?;
        response.blocking_recv().map_err(|_| Error::Stopping)?
    }

    /// Queues a command, without waiting for the owner to handle it.
    pub async fn send(&self, command: Command) -> Result<(), Error> {
        self.commands.send(command).await.map_err(|_| Error::Stopping)
    }

    /// Queues a message of samples for the sample writer.
    pub fn send_samples(&self, message: SampleMessage) -> Result<(), Error> {
        self.samples.send(message).map_err(|_| Error::Stopping)
    }
}

/// Handles commands until a commit fails, or until every sender has gone.
fn run_owner(
    mut state: OwnerState,
    mut receiver: mpsc::Receiver<Command>,
) -> Result<(), StoreError> {
    // The first pass has no commands. It commits whatever follows from the restored state.
    let mut commands = Vec::new();
    loop {
        let started = Instant::now();
        for command in commands.drain(..) {
            state.handle(command, SystemTime::now());
        }
        let mut group = state.collect_effects(SystemTime::now())?;
        state.persist(&mut group)?;
        state.dispatch(group)?;

        // Let more commands gather, unless there are enough for a large commit already.
        if receiver.len() < MAX_QUEUED_COMMANDS / 2 {
            std::thread::sleep(MIN_COMMIT_INTERVAL.saturating_sub(started.elapsed()));
        }
        if receiver.blocking_recv_many(&mut commands, MAX_QUEUED_COMMANDS) == 0 {
            return Ok(());
        }
    }
}

/// Stores messages of samples, and passes those that `writer` may not store on to the `owner`.
fn run_sample_writer(
    writer: &SampleWriter,
    mut receiver: mpsc::UnboundedReceiver<SampleMessage>,
    owner: &mpsc::Sender<Command>,
) {
    while let Some(first) = receiver.blocking_recv() {
        let started = Instant::now();
        let mut sample_count = first.sample_count();
        let mut messages = vec![first];
        while sample_count < MAX_SAMPLES_PER_COMMIT
            && let Ok(message) = receiver.try_recv()
        {
            sample_count += message.sample_count();
            messages.push(message);
        }

        // After an error the store has failed, so the owner's next commit stops the coordinator.
        let Ok(for_owner) = writer.store_samples(messages) else { return };
        for command in for_owner {
            if owner.blocking_send(command).is_err() {
                return;
            }
        }

        if sample_count < MAX_SAMPLES_PER_COMMIT {
            std::thread::sleep(writer.commit_interval().saturating_sub(started.elapsed()));
        }
    }
}
