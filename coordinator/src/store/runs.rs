//! Reading runs back, and storing those that were made elsewhere.

use std::cmp::Reverse;
use std::time::SystemTime;

use prost::Message;
use ssdrig_model::event::Entry;
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::run::{Header, Run, Summary};
use ssdrig_model::text::counted;
use ssdrig_proto::transport::PAGE_BYTES;
use ssdrig_proto::{convert_all, unix_ns, v1};

use super::history::Rollup;
use super::layout::{Page, Progress, StoredHost, Table, ended_key, id_key, number, progress_key};
use super::{Batch, Result, Store, StoreError, last_number, missing};
use crate::fleet::{Fleet, Host, OpenRun, Write};

/// How far a reader has come through a run.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cursor {
    page: u64,
    /// `None` for a reader that wants no samples.
    sample_bytes: Option<u64>,
}

impl Store {
    pub(crate) fn next_id(&self) -> Result<RunId> {
        Ok(self.ids.next(RunId(last_number(self.keys(Table::Summaries))?))?)
    }

    pub(crate) fn id_of(&self, key: RunKey) -> Result<Option<RunId>> {
        Ok(self.records.get(&id_key(key))?.map(RunId))
    }

    /// Stores a run that ended outside the queue, once however often it is given. Returns its
    /// number, which is the header's own unless another run has that.
    pub fn import(&self, header: Header, entries: Vec<Entry>) -> Result<RunId> {
        self.change(|batch| self.import_into(batch, header, entries))
    }

    pub(crate) fn import_into(
        &self,
        batch: &mut Batch,
        mut header: Header,
        entries: Vec<Entry>,
    ) -> Result<RunId> {
        if let Some(id) = self.id_of(header.key)? {
            return Ok(id);
        }
        if let Some(shortage) = self.room()?.shortage() {
            return Err(StoreError::Full(shortage));
        }
        // A number from far ahead would use up all those below it.
        if self.header(header.id)?.is_some() || header.id > self.ids.last()? {
            header.id = self.next_id()?;
        }
        let id = header.id;
        let run = Run::replay(header.clone(), entries.iter().filter(|it| it.is_within(0)).cloned());
        assert!(run.outcome().is_some(), "only a run that has ended is imported");
        let writes = [
            Write::Opened(header.into()),
            Write::Entries(id, entries),
            Write::Summary(run.summary()),
        ];
        writes.into_iter().try_for_each(|write| batch.write(self, write))?;
        batch.roll_up(Rollup::of(&run));
        Ok(id)
    }

    /// The fleet as it was last committed.
    pub fn fleet(&self) -> Result<Fleet> {
        let (mut hosts, mut runs) = (Vec::new(), Vec::new());
        for StoredHost { hello, drained, reservations } in self.all()? {
            let v1::Hello { host: name, agent_id, version, drives, .. } = hello;
            hosts.push(Host {
                name,
                agent_id,
                version,
                drives: convert_all(drives)?,
                drained,
                reservations,
            });
        }
        for key in self.keys(Table::Open) {
            let key = key?;
            let run = self
                .fold(RunId(number(&key)), false, |run, entry| run.track(&entry))?
                .ok_or_else(missing)?;
            let stored = (0..run.header.parts())
                .map(|index| Ok(self.progress(run.part_id(index))?.count))
                .collect::<Result<_>>()?;
            runs.push(OpenRun {
                run,
                cancelled: self.records.get(&key)?.ok_or_else(missing)?,
                stored,
            });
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
        Ok(convert_all(self.newest::<v1::RunSummary>(&[], before.0, limit)?)?)
    }

    /// How many runs have numbers below `before`. It stops counting at `most`.
    pub fn count_runs(&self, before: RunId, most: usize) -> Result<usize> {
        let keys = self.records.keys(&Table::Summaries.key(&[]), &Table::Summaries.run(before));
        count_keys(keys.take(most))
    }

    pub(crate) fn count_ended_since(&self, since: SystemTime) -> Result<usize> {
        count_keys(self.records.keys(&ended_key(unix_ns(since), RunId(0)), &Table::Ended.end()))
    }

    /// Up to `limit` of the runs that have ended `since`, the last to end first.
    pub(crate) fn ended_since(&self, since: SystemTime, limit: usize) -> Result<Vec<Summary>> {
        let keys =
            self.records.keys(&ended_key(unix_ns(since), RunId(0)), &Table::Ended.end()).rev();
        let keys = keys.take(limit).map(|key| Ok(Table::Summaries.run(RunId(number(&key?)))));
        Ok(convert_all(self.read_all::<v1::RunSummary>(keys).collect::<Result<_>>()?)?)
    }

    pub(crate) fn has_ended(&self, id: RunId) -> Result<bool> {
        Ok(self.records.get_bytes(&Table::Open.run(id))?.is_none())
    }

    /// Without its samples.
    pub fn run(&self, id: RunId) -> Result<Option<Run>> {
        self.sampled_run(id, 0)
    }

    /// With the samples of its first `bays`.
    pub fn sampled_run(&self, id: RunId, bays: u32) -> Result<Option<Run>> {
        self.fold(id, bays > 0, |run, entry| {
            if entry.is_within(bays) {
                run.apply(entry);
            }
        })
    }

    pub(crate) fn sample_bytes(&self, id: RunId) -> Result<u64> {
        self.records.samples_length(id)
    }

    /// Up to `limit` of a campaign's nights with numbers below `before`, newest first.
    pub fn nights(&self, campaign: &str, before: u64, limit: usize) -> Result<Vec<v1::Night>> {
        let mut nights: Vec<v1::Night> =
            self.newest(&[campaign.as_bytes(), &[0]].concat(), before, limit)?;
        for night in &mut nights {
            if night.outcome.is_none() {
                self.add_failures_so_far(night)?;
            }
        }
        Ok(nights)
    }

    /// A night's record gets its drives' reasons only when it ends. Until then, its runs' summaries
    /// say whether anything has failed.
    fn add_failures_so_far(&self, night: &mut v1::Night) -> Result<()> {
        let mut failures = Vec::new();
        for id in &night.runs {
            let Some(stored) = self.find::<v1::RunSummary>(id.to_be_bytes())? else { continue };
            let run = Summary::try_from(stored)?;
            let Some(failure) = run.failure else { continue };
            let mut reason = format!("run {id}: {}", run.reason.unwrap_or_default());
            if run.more_reasons > 0 {
                let more = counted(run.more_reasons as usize, "more reason");
                reason += &format!(", and {more} in `ssdrig report {id}`");
            }
            failures.push((failure, reason));
        }
        failures.sort_by_key(|(failure, _)| Reverse(*failure));
        night.failing = !failures.is_empty();
        night.reasons.splice(..0, failures.into_iter().map(|(_, reason)| reason));
        Ok(())
    }

    pub(super) fn fold(
        &self,
        id: RunId,
        with_samples: bool,
        mut take: impl FnMut(&mut Run, Entry),
    ) -> Result<Option<Run>> {
        let Some(header) = self.header(id)? else { return Ok(None) };
        let mut run = Run::new(header.try_into()?);
        let mut cursor = self.cursor(id, with_samples, false)?;
        while let Some(entries) = self.next_page(id, &mut cursor)? {
            convert_all(entries)?.into_iter().for_each(|entry| take(&mut run, entry));
        }
        Ok(Some(run))
    }

    pub(crate) fn header(&self, id: RunId) -> Result<Option<v1::RunHeader>> {
        self.records.get(&Table::Headers.run(id))
    }

    /// A cursor at the start of a run's events, and of the samples that it has or of those that are to come.
    pub(crate) fn cursor(&self, id: RunId, old_samples: bool, new_samples: bool) -> Result<Cursor> {
        let start = if old_samples { 0 } else { self.records.samples_length(id)? };
        Ok(Cursor { page: 0, sample_bytes: (old_samples || new_samples).then_some(start) })
    }

    /// The next page of events, or once there is none, of samples.
    pub(crate) fn next_page(
        &self,
        id: RunId,
        cursor: &mut Cursor,
    ) -> Result<Option<Vec<v1::Entry>>> {
        if let Some(key) = self.page_keys(id, cursor.page).next().transpose()? {
            cursor.page = number(&key) + 1;
            return Ok(Some(self.records.get::<Page>(&key)?.ok_or_else(missing)?.entries));
        }
        let Some(offset) = &mut cursor.sample_bytes else { return Ok(None) };
        let bytes = self.records.samples().read(id, *offset, PAGE_BYTES)?;
        let (mut rest, mut entries) = (&bytes[..], Vec::new());
        // The last may be cut by the page's end, or be on its way.
        while prost::decode_length_delimiter(rest)
            .is_ok_and(|length| prost::length_delimiter_len(length) + length <= rest.len())
        {
            entries.push(v1::Entry::decode_length_delimited(&mut rest)?);
        }
        *offset += (bytes.len() - rest.len()) as u64;
        Ok(Some(entries).filter(|it| !it.is_empty()))
    }

    pub(super) fn page_keys(
        &self,
        id: RunId,
        from: u64,
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> {
        self.records.keys(&Table::Events.page(id, from), &Table::Events.page(id, u64::MAX))
    }
}

pub(super) fn count_keys(keys: impl Iterator<Item = Result<Vec<u8>>>) -> Result<usize> {
    let mut count = 0;
    for key in keys {
        key?;
        count += 1;
    }
    Ok(count)
}
