//! The state on which all the lab's operations work: the store (the database), and the components
//! of a running coordinator.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use tokio::sync::{Semaphore, watch};

use super::agent_calls::AgentCalls;
use super::sessions::Sessions;
use crate::error::Error;
use crate::fleet::Fleet;
use crate::live_stats::LiveStats;
use crate::owner::{Command, Owner, SampleWriter};
use crate::store::Store;

/// How many clients may be reading or watching runs at once.
pub(super) const MAX_READERS: usize = 1000;

/// How many messages from all agents together may wait for the owner, the one thread that changes
/// the lab's hosts, queue and campaigns. A person's request therefore never waits behind more than
/// this many. An agent that is held back loses nothing: it sends more events in each message.
const MAX_QUEUED_AGENT_MESSAGES: usize = 256;

/// A handle on the lab, which is cheap to clone.
#[derive(Debug, Clone)]
pub(crate) struct Lab {
    pub store: Store,
    /// The running coordinator's state. A command that has opened the store itself has none.
    pub(super) coordinator: Option<Arc<CoordinatorState>>,
}

/// What a lab has only while its coordinator is running.
#[derive(Debug)]
pub(crate) struct CoordinatorState {
    pub owner: Owner,
    pub(super) sample_writer: Arc<SampleWriter>,
    pub live_stats: LiveStats,
    /// A secret of this lab's. It signs the dashboard's sign-in links and cookies. It is also
    /// hashed into the keys of runs, so that a client that sends one idempotency key to two labs
    /// gets runs with different keys.
    pub salt: Vec<u8>,
    /// The hash of the coordinator's self-signed certificate, if it serves one. New tokens end with
    /// this pin, so that another machine knows which certificate to trust.
    pub(super) token_pin: Option<String>,
    pub dashboard: Option<DashboardAddress>,
    /// Notifies the open calls whenever any token is revoked, so that each can check its own.
    pub(super) revocations: watch::Sender<()>,
    /// One permit for each of the [`MAX_READERS`] clients that may read runs at once.
    pub(super) reader_permits: Arc<Semaphore>,
    /// One permit for each of the [`MAX_QUEUED_AGENT_MESSAGES`] that may wait for the owner thread.
    pub(super) agent_message_permits: Arc<Semaphore>,
    pub(super) agent_calls: AgentCalls,
    pub(super) sessions: Sessions,
    pub(super) started: SystemTime,
    maintenance: Mutex<MaintenanceStatus>,
}

/// The latest results of the scheduled backups and of retention (the automatic pruning of old
/// runs).
#[derive(Debug, Clone, Default)]
pub(crate) struct MaintenanceStatus {
    /// When the newest undamaged backup was taken.
    pub last_backup: Option<SystemTime>,
    /// Why the last scheduled backup failed, if it did.
    pub backup_failure: Option<String>,
    /// The message for the operator, if automatic pruning has stopped because it would delete
    /// nearly all the runs.
    pub retention_warning: Option<String>,
}

/// Where the dashboard listens.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DashboardAddress {
    pub socket: SocketAddr,
    pub has_tls: bool,
}

impl DashboardAddress {
    /// Returns the start of the dashboard's URLs, such as `https://lab:7448`. `host_name` is used
    /// only if the dashboard listens on all of the machine's addresses.
    pub fn origin(self, host_name: &str) -> String {
        let scheme = if self.has_tls { "https" } else { "http" };
        if self.socket.ip().is_unspecified() {
            format!("{scheme}://{host_name}:{}", self.socket.port())
        } else {
            format!("{scheme}://{}", self.socket)
        }
    }
}

impl CoordinatorState {
    pub fn new(
        owner: Owner,
        sample_writer: Arc<SampleWriter>,
        live_stats: LiveStats,
        salt: Vec<u8>,
        token_pin: Option<String>,
        dashboard: Option<DashboardAddress>,
    ) -> Self {
        Self {
            owner,
            sample_writer,
            live_stats,
            salt,
            token_pin,
            dashboard,
            revocations: watch::Sender::new(()),
            reader_permits: Arc::new(Semaphore::new(MAX_READERS)),
            agent_message_permits: Arc::new(Semaphore::new(MAX_QUEUED_AGENT_MESSAGES)),
            agent_calls: AgentCalls::default(),
            sessions: Sessions::default(),
            started: SystemTime::now(),
            maintenance: Mutex::default(),
        }
    }

    /// Locks and returns the status of the scheduled backups and of retention.
    pub fn maintenance(&self) -> MutexGuard<'_, MaintenanceStatus> {
        self.maintenance.lock().expect("no thread panics while it holds this lock")
    }
}

impl Lab {
    pub fn with_coordinator(store: Store, coordinator: CoordinatorState) -> Self {
        Self { store, coordinator: Some(Arc::new(coordinator)) }
    }

    /// Makes the lab of a command that has opened the store itself. Operations that need the queue
    /// or the agents fail with [`Error::NoCoordinator`].
    pub fn without_coordinator(store: Store) -> Self {
        Self { store, coordinator: None }
    }

    pub(super) fn has_coordinator(&self) -> bool {
        self.coordinator.is_some()
    }

    /// Returns the running coordinator's state, or else [`Error::NoCoordinator`].
    pub fn coordinator(&self) -> Result<&CoordinatorState, Error> {
        self.coordinator.as_deref().ok_or(Error::NoCoordinator)
    }

    /// Returns the handle on the thread that owns the fleet and the campaigns.
    pub fn owner(&self) -> Result<&Owner, Error> {
        Ok(&self.coordinator()?.owner)
    }

    /// Returns a snapshot of the fleet (the lab's hosts, queue and leases) as it was last
    /// committed.
    pub fn fleet(&self) -> Result<Arc<Fleet>, Error> {
        self.owner()?.request(Command::Snapshot)
    }
}

/// Runs `operation` on one of tokio's blocking threads, so that it holds up no network traffic.
pub(crate) async fn run_blocking<T: Send + 'static>(
    operation: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(operation).await {
        Ok(result) => result,
        Err(join_error) => Err(Error::Internal(join_error.to_string())),
    }
}
