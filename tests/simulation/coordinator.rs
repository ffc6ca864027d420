//! A simulated coordinator: the production owner and sample writer, on a real store.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_coordinator::fleet::{Fleet, SessionId};
use ssdrig_coordinator::owner::{Command, OwnerState, Reply, SampleMessage, SampleWriter};
use ssdrig_coordinator::store::{OpenedFor, Store};
use ssdrig_coordinator::{Error, LiveStats};
use ssdrig_model::session::FromAgent;
use ssdrig_tests::copy_folder;
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::world::PlantedBug;

/// The owner's reply to a command. It arrives with the next commit, or never if the coordinator
/// crashes first.
pub type PendingReply<T> = oneshot::Receiver<Result<T, Error>>;

/// A coordinator with no threads, so that the world decides when each of its commits happens.
///
/// The world sends commands and agents' messages, and then calls [`Self::commit`]. It may call
/// [`Self::commit_samples`] at any time. After a commit that crashes, it must call
/// [`Self::restart`].
pub struct SimulatedCoordinator {
    state: OwnerState,
    sample_writer: Arc<SampleWriter>,
    /// The messages that wait for the sample writer's next commit.
    queued_samples: Vec<SampleMessage>,
    /// The messages that the sample writer could not store, and has passed on to the owner. The
    /// owner handles them after its next commit.
    forwarded_to_owner: Vec<Command>,
    /// A snapshot of the fleet, as of the last commit.
    pub fleet: Arc<Fleet>,
    pub store: Store,
    home: TempDir,
}

/// The point in a commit at which the coordinator crashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Crash {
    /// Nothing is stored, and nothing is sent.
    BeforePersisting,
    /// The writes are stored, but no reply or message is sent.
    BeforeDispatching,
    /// The replies and messages are sent, but nothing is stored. Only a planted bug does this.
    AfterDispatchingUnpersisted,
}

/// How a coordinator gets its store back after a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// The store stays open, which is quick. Only the owner's memory is lost.
    KeepStoreOpen,
    /// The store is rebuilt from its log and its samples' files, as it is after a kill.
    RebuildFromLog,
}

/// Makes a home in shared memory if possible, because that makes the thousands of syncs quick.
fn new_home() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn open_store(home: &Path) -> Store {
    Store::try_open(home, OpenedFor::Coordinator).unwrap().unwrap()
}

impl SimulatedCoordinator {
    pub fn new(now: SystemTime) -> Self {
        let home = new_home();
        Self::start(open_store(home.path()), home, now, None)
    }

    fn start(store: Store, home: TempDir, now: SystemTime, bug: Option<PlantedBug>) -> Self {
        let mut runs = store.open_runs().unwrap();
        if bug == Some(PlantedBug::ForgetsStoredEventCounts) {
            for run in &mut runs {
                run.stored_events.fill(0);
            }
        }

        let fleet = Fleet::restore(store.hosts().unwrap(), runs);
        let snapshot = Arc::new(fleet.snapshot());
        let campaigns = store.campaigns(now).unwrap();
        let state = OwnerState::new(store.clone(), fleet, campaigns, LiveStats::default());
        let sample_writer = state.sample_writer();
        Self {
            state,
            sample_writer,
            queued_samples: Vec::new(),
            forwarded_to_owner: Vec::new(),
            fleet: snapshot,
            store,
            home,
        }
    }

    /// Returns a new coordinator that knows only what this one has stored.
    pub fn restart(self, now: SystemTime, recovery: Recovery, bug: Option<PlantedBug>) -> Self {
        if recovery == Recovery::KeepStoreOpen {
            return Self::start(self.store, self.home, now, bug);
        }

        // The files are copied while the old store is open, so they are as a kill leaves them.
        let home = new_home();
        for folder in ["store/log", "store/bays"] {
            let old_folder = self.home.path().join(folder);
            if old_folder.exists() {
                copy_folder(&old_folder, &home.path().join(folder));
            }
        }
        fs::copy(self.home.path().join("store/format"), home.path().join("store/format")).unwrap();
        Self::start(open_store(home.path()), home, now, bug)
    }

    /// Has the owner handle the command that `make_command` builds around a reply channel.
    pub fn send<T>(
        &mut self,
        now: SystemTime,
        make_command: impl FnOnce(Reply<T>) -> Command,
    ) -> PendingReply<T> {
        let (reply, pending) = oneshot::channel();
        self.state.handle(make_command(reply), now);
        pending
    }

    /// Takes a message from an agent. A message that has only samples is queued for the sample
    /// writer, and any other goes to the owner.
    pub fn receive(&mut self, host: &str, session: SessionId, message: FromAgent, now: SystemTime) {
        if let Some(samples) = SampleMessage::pack(&host.into(), session, &message) {
            self.queued_samples.push(samples);
        } else {
            let command =
                Command::Receive { host: host.into(), session, message, queue_permits: Vec::new() };
            self.state.handle(command, now);
        }
    }

    /// Tells the owner that an agent's session has ended.
    pub fn disconnect(&mut self, host: &str, session: SessionId, now: SystemTime) {
        self.state.handle(Command::Disconnect { host: host.into(), session }, now);
    }

    /// Has the sample writer commit its queue. Returns how many of the messages it stored itself.
    pub fn commit_samples(&mut self) -> usize {
        let messages = std::mem::take(&mut self.queued_samples);
        let message_count = messages.len();
        let forwarded: Vec<Command> = self.sample_writer.store_samples(messages).unwrap().collect();
        let stored_count = message_count - forwarded.len();
        self.forwarded_to_owner.extend(forwarded);
        stored_count
    }

    /// Has the owner store the effects of its commands and then send its replies and messages,
    /// except for what a `crash` cuts off.
    pub fn commit(&mut self, now: SystemTime, crash: Option<Crash>) {
        let persists = matches!(crash, None | Some(Crash::BeforeDispatching));
        let dispatches = matches!(crash, None | Some(Crash::AfterDispatchingUnpersisted));

        let mut snapshot = self.send(now, Command::Snapshot);
        let mut group = self.state.collect_effects(now).unwrap();
        if persists {
            self.state.persist(&mut group).unwrap();
        }
        if dispatches {
            self.state.dispatch(group).unwrap();
            self.fleet = snapshot.try_recv().unwrap().unwrap();
        }

        for command in self.forwarded_to_owner.drain(..) {
            self.state.handle(command, now);
        }
    }

    /// Runs the production check of the invariants on the owner's own fleet. The snapshot in
    /// [`Self::fleet`] cannot be checked, because it has no indexes.
    pub fn check_invariants(&self) -> Result<(), String> {
        self.state.check_invariants()
    }
}
