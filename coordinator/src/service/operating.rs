//! What an operator does to the lab's hosts and to its store.

use std::io;
use std::time::{Duration, SystemTime};

use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_proto::v1::AuditEntry;

use super::{Operator, Result};
use crate::Error;
use crate::owner::Command;
use crate::store::{Batch, Checked};

impl Operator {
    /// Returns the runs that are still working there.
    pub fn drain(&self, host: String, drained: bool) -> Result<Vec<RunId>> {
        self.lab.owner()?.ask(|reply| Command::Drain {
            who: self.name.clone(),
            host,
            drained,
            reply,
        })
    }

    /// Returns the runs that held its drives.
    pub fn abandon(&self, host: String) -> Result<Vec<RunId>> {
        self.lab.owner()?.ask(|reply| Command::Abandon { who: self.name.clone(), host, reply })
    }

    pub fn reserve(&self, host: String, drive: String, reserved: bool) -> Result<()> {
        let who = self.name.clone();
        self.lab.owner()?.ask(|reply| Command::Reserve { who, host, drive, reserved, reply })
    }

    /// With no `run`, it unpins the name.
    pub fn pin(&self, name: &str, run: Option<RunId>) -> Result<()> {
        match run {
            Some(id) => Ok(self.lab.store.pin(&self.name, name, id)?),
            None => Ok(self.lab.store.unpin(&self.name, name)?),
        }
    }

    /// Up to `limit` entries with numbers below `before`, newest first.
    pub fn audit(&self, before: u64, limit: usize) -> Result<Vec<AuditEntry>> {
        Ok(self.lab.store.newest(&[], before, limit)?)
    }

    /// Returns how many runs it deleted.
    pub fn prune(&self, older_than: Duration) -> Result<u64> {
        if older_than.is_zero() {
            return Err(Error::Invalid("say how old a run must be to go".into()));
        }
        let before = SystemTime::now().checked_sub(older_than).unwrap_or(SystemTime::UNIX_EPOCH);
        let count = self.lab.store.prune(&self.name, before)?;
        if count > 0
            && let Ok(live) = self.lab.live()
        {
            live.upkeep().retention_question = None;
        }
        Ok(count)
    }

    /// Hands `send` the bytes of a backup, and returns the damage that the backup names.
    pub fn back_up(&self, send: impl FnMut(&[u8]) -> io::Result<()>) -> Result<Vec<Damage>> {
        let store = &self.lab.store;
        if self.lab.live.is_some() {
            let mut batch = Batch::default();
            batch.audit(&self.name, "took a backup".to_owned(), SystemTime::now());
            store.commit(batch)?;
        } else if store.is_empty() {
            // Another user's home, most likely. Its backup would replace the lab's.
            return Err(Error::Invalid(format!(
                "{} has nothing to back up; run this as the lab's user, or set SSDRIG_HOME",
                store.home().display()
            )));
        }
        Ok(store.back_up(send)?)
    }

    pub fn check_store(&self) -> Result<Checked> {
        Ok(self.lab.store.check(|| {})?)
    }

    /// Returns what it found, and the folder that has the damaged files.
    pub fn repair_store(&self, spools: Vec<Damage>) -> Result<(Checked, String)> {
        let store = &self.lab.store;
        store.note_lost_runs(spools)?;
        Ok((store.repair(&self.name)?, store.damaged_folder().display().to_string()))
    }
}
