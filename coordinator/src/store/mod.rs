//! The store: runs, their events, hosts and tokens, in sled. One process has it at a time: the
//! coordinator for as long as it lives, or else a command, briefly.

mod layout;
mod records;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write as _};
use std::path::Path;
use std::sync::Arc;

use ssdrig_model::event::{Entry, Event};
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::run::{Header, Run, Summary};
use ssdrig_proto::{Malformed, convert_all, pages, v1};

use self::layout::{FORMAT, Grant, Page, Progress, Table, id_key, number, progress_key};
use self::records::{Batch, Records};
use crate::RunIds;
use crate::access::Role;
use crate::fleet::{Fleet, Host, OpenRun, Write};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store cannot be used: {0}")]
    Io(#[from] io::Error),
    #[error("the store cannot be used: {0}")]
    Sled(#[from] sled::Error),
    #[error("the store has format {0}, and this ssdrig reads {FORMAT}; upgrade it")]
    Format(String),
    #[error("the store is damaged: {0}")]
    Damaged(String),
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<Malformed> for StoreError {
    fn from(error: Malformed) -> Self {
        Self::Damaged(error.to_string())
    }
}

type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, Clone)]
pub struct Store {
    records: Records,
    ids: RunIds,
    /// Declared last, so that it is released after sled has let go.
    _lock: Arc<File>,
}

/// How far a reader has come through a run.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cursor {
    events: u64,
    samples: u64,
}

impl Store {
    /// Opens the store of `home`, making it if need be. `None` if another process has it.
    pub fn try_open(home: &Path) -> Result<Option<Self>> {
        let folder = home.join("store");
        fs::create_dir_all(&folder)?;
        let mut lock =
            File::options().read(true).append(true).create(true).open(folder.join("format"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        // The version is outside sled, because merely opening sled writes to it.
        match io::read_to_string(&lock)?.trim() {
            "" => writeln!(lock, "{FORMAT}").and_then(|()| lock.sync_all())?,
            format if format == FORMAT.to_string() => {}
            format => return Err(StoreError::Format(format.to_owned())),
        }
        let records = Records::open(&folder.join("sled"))?;
        for made in [&folder, home] {
            File::open(made)?.sync_all()?;
        }
        Ok(Some(Self { records, ids: RunIds::in_home(home), _lock: Arc::new(lock) }))
    }

    pub(crate) fn next_id(&self) -> Result<RunId> {
        let last = self.all(Table::Summaries).next_back().transpose()?;
        Ok(self.ids.next(RunId(last.map_or(0, |key| number(&key))))?)
    }

    /// Makes all of `writes` durable, or none of them.
    pub(crate) fn commit(&self, writes: Vec<Write>) -> Result<()> {
        let mut batch = Batch::default();
        for write in writes {
            match write {
                Write::Host(Host { name, agent_id, version, drives }) => {
                    let (key, drives) = (
                        Table::Hosts.key(name.as_bytes()),
                        drives.iter().map(Into::into).collect(),
                    );
                    batch.put(
                        &key,
                        &v1::Hello { host: name, agent_id, version, drives, parts: Vec::new() },
                    );
                }
                Write::Opened(header) => {
                    batch.put(&Table::Headers.run(header.id), &v1::RunHeader::from(&*header));
                    batch.put(&id_key(header.key), &header.id.0);
                    batch.put(&Table::Open.run(header.id), &false);
                }
                Write::Entries(id, entries) => self.put_entries(&mut batch, id, &entries)?,
                Write::Stored { part, count, complete } => {
                    batch.put(&progress_key(part), &Progress { count, complete });
                }
                Write::Cancelled(id) => batch.put(&Table::Open.run(id), &true),
                Write::Summary(summary) => {
                    batch.put(&Table::Summaries.run(summary.id), &v1::RunSummary::from(&summary));
                    if summary.outcome.is_some() {
                        batch.remove(&Table::Open.run(summary.id));
                    }
                }
            }
        }
        self.records.commit(batch)
    }

    fn put_entries(&self, batch: &mut Batch, id: RunId, entries: &[Entry]) -> Result<()> {
        for (table, sampled) in [(Table::Events, false), (Table::Samples, true)] {
            let chosen =
                entries.iter().filter(|it| matches!(it.event, Event::Sampled(..)) == sampled);
            for entries in pages(chosen.map(Into::into)) {
                batch.put(&table.page(id, self.records.next_number()?), &Page { entries });
            }
        }
        Ok(())
    }

    /// Stores a run that ended outside the queue, once however often it is given. Returns its
    /// number, which is the header's own unless another run has that.
    pub fn import(&self, mut header: Header, entries: Vec<Entry>) -> Result<RunId> {
        if let Some(id) = self.records.get(&id_key(header.key))? {
            return Ok(RunId(id));
        }
        if self.header(header.id)?.is_some() {
            header.id = self.next_id()?;
        }
        let (id, summary) =
            (header.id, Run::replay(header.clone(), entries.iter().cloned()).summary());
        assert!(summary.outcome.is_some(), "only a run that has ended is imported");
        self.commit(vec![
            Write::Opened(header.into()),
            Write::Entries(id, entries),
            Write::Summary(summary),
        ])?;
        Ok(id)
    }

    /// The fleet as it was last committed.
    pub fn fleet(&self) -> Result<Fleet> {
        let mut hosts = Vec::new();
        for key in self.all(Table::Hosts) {
            let v1::Hello { host: name, agent_id, version, drives, .. } = self.must_get(&key?)?;
            hosts.push(Host { name, agent_id, version, drives: convert_all(drives)? });
        }
        let mut runs = Vec::new();
        for key in self.all(Table::Open) {
            let key = key?;
            let mut run = self.run(RunId(number(&key)), false)?.ok_or_else(missing)?;
            run.cells.clear();
            let progress = |index| Ok(self.progress(run.header.part_id(index))?.count);
            let stored = (0..run.header.parts()).map(progress).collect::<Result<_>>()?;
            runs.push(OpenRun { run, cancelled: self.must_get(&key)?, stored });
        }
        Ok(Fleet::restore(hosts, runs))
    }

    /// Whether the store has all that a part's agent had to say.
    pub(crate) fn is_complete(&self, part: PartId) -> Result<bool> {
        Ok(self.progress(part)?.complete)
    }

    fn progress(&self, part: PartId) -> Result<Progress> {
        Ok(self.records.get(&progress_key(part))?.unwrap_or_default())
    }

    /// Up to `limit` runs with numbers below `before`, newest first.
    pub fn summaries(&self, before: RunId, limit: usize) -> Result<Vec<Summary>> {
        let keys = self.records.keys(&Table::Summaries.key(&[]), &Table::Summaries.run(before));
        keys.rev()
            .take(limit)
            .map(|key| Ok(self.must_get::<v1::RunSummary>(&key?)?.try_into()?))
            .collect()
    }

    pub fn run(&self, id: RunId, with_samples: bool) -> Result<Option<Run>> {
        let Some(header) = self.header(id)? else { return Ok(None) };
        let (mut run, mut cursor) = (Run::new(header.try_into()?), self.cursor(id, with_samples)?);
        while let Some(entries) = self.next_page(id, &mut cursor)? {
            convert_all(entries)?.into_iter().for_each(|entry| run.apply(entry));
        }
        Ok(Some(run))
    }

    pub(crate) fn header(&self, id: RunId) -> Result<Option<v1::RunHeader>> {
        self.records.get(&Table::Headers.run(id))
    }

    /// A cursor at the start of a run. Unless it is `with_samples`, it is past those stored so far.
    pub(crate) fn cursor(&self, id: RunId, with_samples: bool) -> Result<Cursor> {
        let last = self.page_keys(Table::Samples, id, 0).next_back().filter(|_| !with_samples);
        Ok(Cursor { events: 0, samples: last.transpose()?.map_or(0, |key| number(&key) + 1) })
    }

    /// The next page of events or of samples, whichever was stored first.
    pub(crate) fn next_page(
        &self,
        id: RunId,
        cursor: &mut Cursor,
    ) -> Result<Option<Vec<v1::Entry>>> {
        let events = self.page_keys(Table::Events, id, cursor.events).next().transpose()?;
        let samples = self.page_keys(Table::Samples, id, cursor.samples).next().transpose()?;
        let next = [(events, &mut cursor.events), (samples, &mut cursor.samples)];
        let next = next.into_iter().filter_map(|(key, place)| Some((key?, place)));
        let Some((key, place)) = next.min_by_key(|(key, _)| number(key)) else { return Ok(None) };
        *place = number(&key) + 1;
        Ok(Some(self.must_get::<Page>(&key)?.entries))
    }

    pub(crate) fn grant(&self, digest: &[u8], role: &Role) -> Result<()> {
        let grant = match role {
            Role::Operator => Grant { operator: true, agent_of: None },
            Role::Agent(host) => Grant { operator: false, agent_of: Some(host.clone()) },
        };
        let mut batch = Batch::default();
        batch.put(&Table::Tokens.key(digest), &grant);
        self.records.commit(batch)
    }

    pub(crate) fn role(&self, digest: &[u8]) -> Result<Option<Role>> {
        let grant: Grant = self.records.get(&Table::Tokens.key(digest))?.unwrap_or_default();
        Ok(grant.agent_of.map(Role::Agent).or(grant.operator.then_some(Role::Operator)))
    }

    fn all(&self, table: Table) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> {
        self.records.keys(&table.key(&[]), &table.end())
    }

    fn page_keys(
        &self,
        table: Table,
        id: RunId,
        from: u64,
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> {
        self.records.keys(&table.page(id, from), &table.page(id, u64::MAX))
    }

    fn must_get<M: prost::Message + Default>(&self, key: &[u8]) -> Result<M> {
        self.records.get(key)?.ok_or_else(missing)
    }
}

fn missing() -> StoreError {
    StoreError::Damaged("a record is missing".into())
}
