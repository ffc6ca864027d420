//! The lab's operations. gRPC, the dashboard and a command with no coordinator all use these, and no others.
//!
//! An operation is a method of the role that it needs: [`Viewer`], [`Submitter`], [`Operator`] or [`Agent`].
//! Only a [`Caller`] can give one of those, so none can be done without the check of its role.
//! Operations block, unless they are `async`.

mod access;
mod agents;
mod campaigns;
mod operating;
mod reading;
mod submitting;
mod tokens;
mod viewing;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use tokio::sync::{Semaphore, watch};

pub use self::access::role_name;
pub(crate) use self::access::{Agent, Caller, Operator, Submitter, Viewer};
pub(crate) use self::agents::AgentSession;
pub(crate) use self::reading::{Reading, Wanted};
pub(crate) use self::submitting::{IncomingTrace, Request};
pub(crate) use self::tokens::operators_token;
pub(crate) use self::viewing::StoreHealth;
use crate::Error;
use crate::dashboard::Site;
use crate::fleet::Fleet;
use crate::owner::{Command, Intake, Owner};
use crate::store::Store;
use crate::vitals::Vitals;

/// How many runs may be being read or watched at once.
const MAX_READERS: usize = 1000;

/// All agents together may have this many messages waiting for the owner, so that people's requests wait
/// behind no more. An agent that is kept waiting sends more events at a time.
const AGENTS_PLACES: usize = 256;

type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone)]
pub(crate) struct Lab {
    pub store: Store,
    /// `None` for a command that has the store to itself.
    live: Option<Arc<Live>>,
}

/// What only a coordinator has.
#[derive(Debug)]
pub(crate) struct Live {
    pub owner: Owner,
    intake: Arc<Intake>,
    pub vitals: Vitals,
    /// A secret of this lab's. It signs the dashboard's tickets, and keeps apart the runs that two labs make
    /// from one submitter's key.
    pub salt: Vec<u8>,
    /// What tokens for other machines pin.
    pin: Option<String>,
    pub dashboard: Option<Site>,
    /// It changes whenever a token is revoked.
    revocations: watch::Sender<()>,
    readers: Arc<Semaphore>,
    agents_places: Arc<Semaphore>,
    upkeep: Mutex<Upkeep>,
}

/// How the scheduled backups and retention stand.
#[derive(Debug, Clone, Default)]
pub(crate) struct Upkeep {
    /// When the newest sound one was taken.
    pub last_backup: Option<SystemTime>,
    /// Why the last try failed, if it did.
    pub backup_failure: Option<String>,
    /// What retention asks of an operator, if it has stopped.
    pub retention_question: Option<String>,
}

impl Live {
    pub fn new(
        owner: Owner,
        intake: Arc<Intake>,
        vitals: Vitals,
        salt: Vec<u8>,
        pin: Option<String>,
        dashboard: Option<Site>,
    ) -> Self {
        Self {
            owner,
            intake,
            vitals,
            salt,
            pin,
            dashboard,
            revocations: watch::Sender::new(()),
            readers: Arc::new(Semaphore::new(MAX_READERS)),
            agents_places: Arc::new(Semaphore::new(AGENTS_PLACES)),
            upkeep: Mutex::default(),
        }
    }

    pub fn upkeep(&self) -> MutexGuard<'_, Upkeep> {
        self.upkeep.lock().expect("nothing panics with it")
    }
}

impl Lab {
    pub fn new(store: Store, live: Option<Live>) -> Self {
        Self { store, live: live.map(Arc::new) }
    }

    pub fn live(&self) -> Result<&Live> {
        self.live.as_deref().ok_or(Error::NoCoordinator)
    }

    pub fn owner(&self) -> Result<&Owner> {
        Ok(&self.live()?.owner)
    }

    /// The fleet as it was last committed.
    pub fn fleet(&self) -> Result<Arc<Fleet>> {
        self.owner()?.ask(Command::Look)
    }
}

/// Does `work` off the threads that serve the network.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))?
}

pub(crate) fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(std::io::Error::other)
}
