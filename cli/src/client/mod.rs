//! Reaches the lab's gRPC services.
//!
//! If a coordinator is running, a [`Client`] connects to it. Otherwise the client opens the store
//! (the database of results) in the home (ssdrig's state folder), and serves the same services in
//! this process. Other processes are then locked out of the store until the client is dropped.
//!
//! A local run, which is one that `ssdrig run` started, writes its results to a file called a
//! spool. The run enters the store only when it ends, so until then the client reads the spool.

mod assembly;
mod lists;
mod reading;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ssdrig_agent::local::{FinishedRun, spool_folder};
use ssdrig_agent::spool::{self, SpoolReader};
use ssdrig_coordinator::store::{OpenedFor, Store};
use ssdrig_model::event::Entry;
use ssdrig_model::header::Header;
use ssdrig_model::ids::RunId;
use ssdrig_proto::discovery::CoordinatorEndpoint;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::{split_into_batches, v1};

pub use self::assembly::{RunUpdate, SpooledRun};
pub use self::lists::{Whose, resolve_run};
use crate::args::LabArgs;
use crate::exit::Failure;
use crate::{inputs, stderr};

/// How long to wait for another command to close the store, or for a coordinator to finish
/// starting.
const STORE_TIMEOUT: Duration = Duration::from_secs(60);

const STORE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Connects to `coordinator`. Returns `None` if that is the home's own coordinator, and it is not
/// running.
pub async fn try_connect(coordinator: &CoordinatorEndpoint) -> Result<Option<Connection>, Failure> {
    match coordinator.resolve() {
        Ok(Some(connection_info)) => Ok(Some(Connection::open(&connection_info).await?)),
        Ok(None) => Ok(None),
        Err(error) => Err(Failure::rig(format!("cannot find the coordinator: {error}"))),
    }
}

/// Connects to the coordinator, for a command that cannot work without one.
pub async fn connect(lab: &LabArgs) -> Result<Connection, Failure> {
    let coordinator = inputs::coordinator(&inputs::home()?, lab)?;
    try_connect(&coordinator).await?.ok_or_else(no_coordinator)
}

pub fn no_coordinator() -> Failure {
    Failure::rig(ssdrig_coordinator::Error::NoCoordinator)
}

/// Access to the lab's results, with or without a coordinator.
#[derive(Debug)]
pub struct Client {
    pub connection: Connection,
    /// Whether `connection` leads to a coordinator, and not to services in this process.
    pub has_coordinator: bool,
    /// The spools of this home's local runs that had not ended when the client was opened.
    active_spools: Vec<PathBuf>,
}

impl Client {
    /// Opens a client for the lab that the command line names.
    pub async fn for_lab(lab: &LabArgs) -> Result<Self, Failure> {
        let home = inputs::home()?;
        Self::open(&home, &inputs::coordinator(&home, lab)?, OpenedFor::Command).await
    }

    /// Opens a client for the store of `home`, even if `SSDRIG_COORDINATOR` names another
    /// coordinator.
    pub async fn for_home(home: &Path) -> Result<Self, Failure> {
        Self::open(home, &inputs::home_coordinator(home), OpenedFor::Command).await
    }

    /// Opens a client. If it is for the home's own store, this also stores any local runs that were
    /// killed, or that could not be stored when they ended.
    pub async fn open(
        home: &Path,
        coordinator: &CoordinatorEndpoint,
        opened_for: OpenedFor,
    ) -> Result<Self, Failure> {
        let mut client = Self::connect_or_open_store(home, coordinator, opened_for).await?;
        if let CoordinatorEndpoint::Home(_) = coordinator {
            client.recover_spools(home).await?;
        }
        Ok(client)
    }

    async fn connect_or_open_store(
        home: &Path,
        coordinator: &CoordinatorEndpoint,
        opened_for: OpenedFor,
    ) -> Result<Self, Failure> {
        // Whatever has the store locked may be a coordinator that is starting, so each pass tries
        // again to connect, and then to open the store.
        let deadline = Instant::now() + STORE_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(connection) = try_connect(coordinator).await? {
                return Ok(Self { connection, has_coordinator: true, active_spools: Vec::new() });
            }
            if let Some(store) = Store::try_open(home, opened_for)? {
                let connection = ssdrig_coordinator::serve_in_process(store);
                return Ok(Self { connection, has_coordinator: false, active_spools: Vec::new() });
            }
            tokio::time::sleep(STORE_POLL_INTERVAL).await;
        }
        Err(Failure::rig(format!(
            "another process has kept the store in {} locked for {} seconds; stop it and try again",
            home.display(),
            STORE_TIMEOUT.as_secs()
        )))
    }

    /// Stores the local runs whose processes have gone, and remembers those that are still running.
    async fn recover_spools(&mut self, home: &Path) -> Result<(), Failure> {
        let folder = spool_folder(home);
        let unreadable = |error| Failure::rig(format!("{}: {error}", folder.display()));
        let warn_not_stored = |path: &Path, cause: &str| {
            stderr::warn(format_args!("{} is left alone, and not stored: {cause}", path.display()));
        };

        for path in spool::list(&folder).map_err(unreadable)? {
            match FinishedRun::recover(&path) {
                Ok(Some(finished)) => {
                    if let Err(failure) = self.store_local_run(finished).await {
                        warn_not_stored(&path, &failure.message);
                    }
                }
                Ok(None) => self.active_spools.push(path),
                Err(error) => warn_not_stored(&path, &error.to_string()),
            }
        }
        for damage in spool::find_missing(&folder).map_err(unreadable)? {
            stderr::warn(format_args!("{damage}; to accept the loss, run `ssdrig store repair`"));
        }
        Ok(())
    }

    /// Stores a local run and deletes its spool. Returns the number under which it is stored.
    pub async fn store_local_run(&self, finished: FinishedRun) -> Result<RunId, Failure> {
        let FinishedRun { spool, header } = finished;
        // A read error ends the entries early. The entry that ends the run is then missing, so the
        // store refuses the incomplete run.
        let entries = spool.entries().map_err(Failure::rig)?.map_while(Result::ok);
        let id = self.store_run(&header, entries).await?;
        // A spool that cannot be deleted is imported again later, which does not duplicate the run.
        let _ = spool.remove();
        Ok(id)
    }

    /// Stores a run that has ended. Returns the number under which it is stored.
    pub async fn store_run(
        &self,
        header: &Header,
        entries: impl Iterator<Item = Entry> + Send + 'static,
    ) -> Result<RunId, Failure> {
        let header_message =
            v1::ImportRunRequest { header: Some(header.into()), entries: Vec::new() };
        let entry_messages = split_into_batches(entries.map(|entry| (&entry).into()))
            .map(|entries| v1::ImportRunRequest { header: None, entries });

        let messages = tokio_stream::iter(std::iter::once(header_message).chain(entry_messages));
        let response = self.connection.runs().import_run(messages).await?.into_inner();
        if !header.annotations.is_empty() && !response.keeps_annotations {
            warn_of_lost_annotations(response.run);
        }
        Ok(RunId(response.run))
    }

    /// Opens the spool of each local run that has not ended.
    fn spooled_runs(&self) -> impl Iterator<Item = SpooledRun> {
        self.active_spools.iter().filter_map(|path| match SpoolReader::open(path) {
            Ok((reader, header)) => Some(SpooledRun { reader, header }),
            // The run has just ended, and is now in the store.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                stderr::warn(format_args!("{} is left out: {error}", path.display()));
                None
            }
        })
    }

    /// Opens the spool of run `id`, if that is a local run that has not ended.
    pub fn spooled_run(&self, id: RunId) -> Option<SpooledRun> {
        self.spooled_runs().find(|spooled| spooled.header.id == id)
    }
}

pub fn warn_of_lost_annotations(run: u64) {
    stderr::warn(format_args!(
        "run {run} has no tags or note, because the coordinator is too old to keep them; upgrade \
         it, and add them with `ssdrig tag`"
    ));
}
