//! An operator's operations on the lab's hosts, its baselines and its store (its database).

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_proto::v1::AuditEntry;

use super::access::Operator;
use crate::error::Error;
use crate::owner::Command;
use crate::store::{Batch, CheckReport};

/// The result of a repair of the store.
#[derive(Debug)]
pub(crate) struct StoreRepair {
    /// How many runs the repair read, and the damage that it found and dealt with.
    pub checked: CheckReport,
    /// The folder in which the repair has kept the damaged files.
    pub damaged_files_folder: PathBuf,
}

impl Operator {
    /// Stops new runs from starting on `host`, or lets them start again. Returns the runs that are
    /// still working on the host.
    pub fn set_host_drained(&self, host: String, drained: bool) -> Result<Vec<RunId>, Error> {
        let who = self.name.clone();
        self.lab.owner()?.request(|reply| Command::Drain { who, host, drained, reply })
    }

    /// Gives up on an offline `host`. Returns the runs that held its drives.
    pub fn abandon_host(&self, host: String) -> Result<Vec<RunId>, Error> {
        let who = self.name.clone();
        self.lab.owner()?.request(|reply| Command::Abandon { who, host, reply })
    }

    /// Reserves a drive for this caller's own runs, or ends its reservation.
    pub fn set_drive_reserved(
        &self,
        host: String,
        drive: String,
        reserved: bool,
    ) -> Result<(), Error> {
        let who = self.name.clone();
        self.lab.owner()?.request(|reply| Command::Reserve { who, host, drive, reserved, reply })
    }

    pub fn pin_baseline(&self, name: &str, run: RunId) -> Result<(), Error> {
        Ok(self.lab.store.pin(&self.name, name, run)?)
    }

    pub fn unpin_baseline(&self, name: &str) -> Result<(), Error> {
        Ok(self.lab.store.unpin(&self.name, name)?)
    }

    /// Returns up to `limit` audit entries with numbers below `before`, newest first.
    pub fn audit_log(&self, before: u64, limit: usize) -> Result<Vec<AuditEntry>, Error> {
        Ok(self.lab.store.newest(&[], before, limit)?)
    }

    /// Deletes the runs that are past the age `older_than`, and returns how many there were.
    pub fn prune_runs(&self, older_than: Duration) -> Result<u64, Error> {
        // Protobuf reads a missing field as zero. Without this check, a client that left out the
        // age would delete every run that can be pruned.
        if older_than.is_zero() {
            return Err(Error::Invalid(
                "pruning needs an age above zero, past which runs are deleted".into(),
            ));
        }
        let cutoff = SystemTime::now().checked_sub(older_than).unwrap_or(SystemTime::UNIX_EPOCH);
        let deleted = self.lab.store.prune(&self.name, cutoff)?;

        // Automatic pruning stops and asks for confirmation if it would delete nearly all the runs.
        // A manual prune is that confirmation, so it clears the warning.
        if deleted > 0
            && let Some(coordinator) = &self.lab.coordinator
        {
            coordinator.maintenance().retention_warning = None;
        }
        Ok(deleted)
    }

    /// Takes a backup, and passes its bytes to `send` a chunk at a time. Returns the damage that
    /// the backup records.
    pub fn back_up(&self, send: impl FnMut(&[u8]) -> io::Result<()>) -> Result<Vec<Damage>, Error> {
        let store = &self.lab.store;
        if self.lab.has_coordinator() {
            let mut batch = Batch::default();
            batch.audit(&self.name, "took a backup".to_owned(), SystemTime::now());
            store.commit(batch)?;
        } else if store.is_empty() {
            // An empty store most likely means that the wrong user ran the command, and so opened
            // another state folder. The backup is refused, because an empty one would replace the
            // lab's real backup.
            return Err(Error::Invalid(format!(
                "{} has nothing to back up; run this as the lab's user, or set SSDRIG_HOME",
                store.home().display()
            )));
        }
        Ok(store.back_up(send)?)
    }

    /// Reads the whole store at full speed, and returns the damage that it finds.
    pub fn check_store(&self) -> Result<CheckReport, Error> {
        let never_pause = || {};
        Ok(self.lab.store.check(never_pause)?)
    }

    /// Repairs the store. `spool_damage` is the damage that the client found in this machine's
    /// spools (files that hold a run's events until they are stored). A damaged spool's run is
    /// recorded as lost, unless the store has that run.
    pub fn repair_store(&self, spool_damage: Vec<Damage>) -> Result<StoreRepair, Error> {
        let store = &self.lab.store;
        store.note_lost_runs(spool_damage)?;
        let checked = store.repair(&self.name)?;
        Ok(StoreRepair { checked, damaged_files_folder: store.damaged_folder() })
    }
}
