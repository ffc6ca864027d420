//! The production owner and intake on a real store, with no threads: the world says when each commits.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_coordinator::fleet::{Fleet, SessionId};
use ssdrig_coordinator::owner::{Command, Core, Intake, Reply, SampleMessage};
use ssdrig_coordinator::store::{Purpose, Store};
use ssdrig_coordinator::{Error, Vitals};
use ssdrig_model::session::FromAgent;
use ssdrig_tests::copy_folder;
use tempfile::TempDir;
use tokio::sync::oneshot;

pub type Answer<T> = oneshot::Receiver<Result<T, Error>>;

pub struct Coordinator {
    core: Core,
    intake: Arc<Intake>,
    /// The messages that wait for the intake's next commit, and those that it has passed on to the owner.
    samples: Vec<SampleMessage>,
    passed_on: Vec<Command>,
    /// The fleet as of the last commit.
    pub fleet: Arc<Fleet>,
    pub store: Store,
    home: TempDir,
}

/// Shared memory makes the thousands of syncs quick.
fn new_home() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn open(home: &Path) -> Store {
    Store::try_open(home, Purpose::Coordinator).unwrap().unwrap()
}

impl Coordinator {
    pub fn new(now: SystemTime) -> Self {
        let home = new_home();
        Self::start(open(home.path()), home, now, false)
    }

    fn start(store: Store, home: TempDir, now: SystemTime, forgets_its_places: bool) -> Self {
        let mut runs = store.open_runs().unwrap();
        if forgets_its_places {
            runs.iter_mut().for_each(|run| run.stored.fill(0));
        }
        let fleet = Fleet::restore(store.hosts().unwrap(), runs);
        let snapshot = Arc::new(fleet.snapshot());
        let core =
            Core::new(store.clone(), fleet, store.campaigns(now).unwrap(), Vitals::default());
        let intake = core.intake();
        Self {
            core,
            intake,
            samples: Vec::new(),
            passed_on: Vec::new(),
            fleet: snapshot,
            store,
            home,
        }
    }

    /// Starts again with only what is stored. If it `recovers`, that is from the files as a kill leaves them.
    pub fn restarted(self, now: SystemTime, recovers: bool, forgets_its_places: bool) -> Self {
        if !recovers {
            return Self::start(self.store, self.home, now, forgets_its_places);
        }
        let home = new_home();
        for folder in
            ["store/log", "store/bays"].into_iter().filter(|it| self.home.path().join(it).exists())
        {
            copy_folder(&self.home.path().join(folder), &home.path().join(folder));
        }
        fs::copy(self.home.path().join("store/format"), home.path().join("store/format")).unwrap();
        Self::start(open(home.path()), home, now, forgets_its_places)
    }

    /// The answer comes with the next commit.
    pub fn ask<T>(
        &mut self,
        now: SystemTime,
        command: impl FnOnce(Reply<T>) -> Command,
    ) -> Answer<T> {
        let (reply, answer) = oneshot::channel();
        self.core.handle(command(reply), now);
        answer
    }

    pub fn hear(&mut self, host: &str, session: SessionId, message: FromAgent, now: SystemTime) {
        match SampleMessage::of(&host.into(), session, &message) {
            Some(samples) => self.samples.push(samples),
            None => self.core.handle(
                Command::Hear { host: host.into(), session, message, turn: Vec::new() },
                now,
            ),
        }
    }

    pub fn hang_up(&mut self, host: &str, session: SessionId, now: SystemTime) {
        self.core.handle(Command::HangUp { host: host.into(), session }, now);
    }

    /// Has the intake commit. Returns how many messages it stored itself.
    pub fn take_samples(&mut self) -> usize {
        let (all, before) = (self.samples.len(), self.passed_on.len());
        self.passed_on.extend(self.intake.take(std::mem::take(&mut self.samples)).unwrap());
        all - (self.passed_on.len() - before)
    }

    /// Ends the owner's group. Unless it both `persists` and `acts`, it must be restarted.
    pub fn commit(&mut self, now: SystemTime, persists: bool, acts: bool) {
        let mut look = self.ask(now, Command::Look);
        let mut group = self.core.decide(now).unwrap();
        if persists {
            self.core.persist(&mut group).unwrap();
        }
        if acts {
            self.core.act(group).unwrap();
            self.fleet = look.try_recv().unwrap().unwrap();
        }
        for command in self.passed_on.drain(..) {
            self.core.handle(command, now);
        }
    }
}
