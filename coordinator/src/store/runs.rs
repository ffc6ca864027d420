//! Reading runs, the fleet and campaigns back.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use ssdrig_model::damage::Damage;
use ssdrig_model::event::{Cell, Entry};
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::{Header, Run, Summary};
use ssdrig_model::text::{Complaint, counted};
use ssdrig_model::timeline::{Detail, Timeline};
use ssdrig_proto::{convert_all, time, unix_ns, v1};

use super::layout::{
    Page, Progress, Record, StoredHost, Table, Unsettled, ended_key, id_key, number, progress_key,
};
use super::{BayReader, Result, Store, StoreError, last_number, missing};
use crate::Shelf;
use crate::campaign::Campaigns;
use crate::fleet::{Host, OpenRun};

type ReadSample = Result<(Cell, Sample)>;

impl Store {
    pub(super) fn last_id(&self) -> Result<RunId> {
        last_number(self.keys(Table::Summaries)).map(RunId)
    }

    /// The highest number that was pruned, or that a restore skipped.
    pub(super) fn last_used_id(&self) -> Result<RunId> {
        Ok(RunId(self.0.records.get(&Table::LastUsedId.key(&[]))?.unwrap_or(0)))
    }

    pub(crate) fn next_id(&self) -> Result<RunId> {
        Ok(self.0.ids.next(self.last_id()?)?)
    }

    pub(crate) fn id_of(&self, key: RunKey) -> Result<Option<RunId>> {
        Ok(self.0.records.get(&id_key(key))?.map(RunId))
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        let mut hosts = Vec::new();
        for StoredHost { hello, drained, reservations } in self.all()? {
            let v1::Hello { host: name, agent_id, version, drives, .. } = hello;
            let drives = convert_all(drives)?;
            hosts.push(Host { name, agent_id, version, drives, drained, reservations });
        }
        Ok(hosts)
    }

    pub fn open_runs(&self) -> Result<Vec<OpenRun>> {
        let mut runs = Vec::new();
        for key in self.keys(Table::Open) {
            let key = key?;
            let id = RunId(number(&key));
            let run = self.fold(id, |run, entry| run.track(&entry))?.ok_or_else(missing)?;
            let mut stored = Vec::new();
            for index in 0..run.header.parts() {
                stored.push(self.progress(run.part_id(index))?.count);
            }
            for reader in self.bays(id)? {
                let index = run.header.part_of(reader.bay);
                let place = reader.file.place.max(reader.unfiled.place);
                if place.attempt == run.part_id(index).attempt {
                    stored[index as usize] = place.events.max(stored[index as usize]);
                }
            }
            let cancelled = self.0.records.get(&key)?.ok_or_else(missing)?;
            runs.push(OpenRun { run, cancelled, stored });
        }
        Ok(runs)
    }

    /// The campaigns, for a coordinator that starts `now`.
    pub fn campaigns(&self, now: SystemTime) -> Result<Campaigns> {
        let mut last_nights = BTreeMap::new();
        for key in self.keys(Table::Nights) {
            let key = key?;
            let name = key[1..].split(|byte| *byte == 0).next().unwrap_or_default();
            last_nights.insert(String::from_utf8_lossy(name).into_owned(), number(&key));
        }
        let mut unsettled = Vec::new();
        for record in self.all::<Unsettled>()? {
            let night = self.find::<v1::Night>(record.key())?;
            unsettled.extend(night.map(|night| (night, time(record.retry_unix_ns))));
        }
        Ok(Campaigns::restore(self.all()?, last_nights, unsettled, now))
    }

    /// Whether the store has all that a part's agent had to say.
    pub(crate) fn is_complete(&self, part: PartId) -> Result<bool> {
        Ok(self.progress(part)?.complete)
    }

    fn progress(&self, part: PartId) -> Result<Progress> {
        Ok(self.0.records.get(&progress_key(part))?.unwrap_or_default())
    }

    /// Up to `limit` runs with numbers below `before`, newest first.
    pub fn summaries(&self, before: RunId, limit: usize) -> Result<Vec<Summary>> {
        Ok(convert_all(self.newest::<v1::RunSummary>(&[], before.0, limit)?)?)
    }

    /// How many runs have numbers below `before`. It stops counting at `most`.
    pub fn count_runs(&self, before: RunId, most: usize) -> Result<usize> {
        let keys = self.0.records.keys(&Table::Summaries.key(&[]), &Table::Summaries.run(before));
        count_keys(keys.take(most))
    }

    pub(crate) fn count_ended_since(&self, since: SystemTime) -> Result<usize> {
        count_keys(self.0.records.keys(&ended_key(unix_ns(since), RunId(0)), &Table::Ended.end()))
    }

    /// Up to `limit` of the runs that have ended `since`, the last to end first.
    pub(crate) fn ended_since(&self, since: SystemTime, limit: usize) -> Result<Vec<Summary>> {
        let keys =
            self.0.records.keys(&ended_key(unix_ns(since), RunId(0)), &Table::Ended.end()).rev();
        let keys = keys.take(limit).map(|key| Ok(Table::Summaries.run(RunId(number(&key?)))));
        Ok(convert_all(self.read_all::<v1::RunSummary>(keys).collect::<Result<_>>()?)?)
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

    pub(crate) fn has_ended(&self, id: RunId) -> Result<bool> {
        Ok(self.0.records.get_bytes(&Table::Open.run(id))?.is_none())
    }

    pub(crate) fn header(&self, id: RunId) -> Result<Option<v1::RunHeader>> {
        self.0.records.get(&Table::Headers.run(id))
    }

    /// Why the store does not have a run.
    pub(crate) fn no_run(&self, id: RunId) -> StoreError {
        match self.damage_of(id).map(|mut damage| damage.pop()) {
            Ok(Some(damage)) => StoreError::Lost(damage),
            Ok(None) => {
                let help = match self.may_have_lost_unnamed_runs() {
                    Ok(false) => "`ssdrig runs` lists them",
                    Ok(true) => {
                        "this store was once damaged and may have lost it, so look in an older backup"
                    }
                    Err(error) => return error,
                };
                StoreError::NotFound(Complaint::new(format!("there is no run {id}")).help(help))
            }
            Err(error) => error,
        }
    }

    fn may_have_lost_unnamed_runs(&self) -> Result<bool> {
        for key in self.keys(Table::Losses) {
            if self.0.records.get(&key?)? == Some(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What a repair, a restore or an upgrade has recorded as lost from a run.
    pub(crate) fn damage_of(&self, id: RunId) -> Result<Vec<Damage>> {
        let all = self.read_all::<v1::Damage>(self.keys_under(&Table::Damage.run(id)));
        Ok(all
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .filter(|it| it.run.is_some())
            .map(Into::into)
            .collect())
    }

    /// Without its samples or its timelines.
    pub fn run(&self, id: RunId) -> Result<Option<Run>> {
        let mut shelf = Shelf::default();
        self.fold(id, |run, entry| run.apply(shelf.lighten(entry)))
    }

    pub(super) fn fold(
        &self,
        id: RunId,
        mut take: impl FnMut(&mut Run, Entry),
    ) -> Result<Option<Run>> {
        let Some(header) = self.header(id)? else { return Ok(None) };
        let mut run = Run::new(header.try_into()?);
        for page in self.pages(id, 1..=self.last_page(id)?) {
            for entry in page? {
                take(&mut run, entry.try_into()?);
            }
        }
        run.damage = self.damage_of(id)?;
        // A run that was pruned before its pages were counted must not pass for one that has none.
        Ok(self.0.records.get_bytes(&id_key(run.header.key))?.map(|_| run))
    }

    /// A run's events but its samples are in pages, which count from 1.
    pub(crate) fn last_page(&self, id: RunId) -> Result<u64> {
        last_number(self.keys_under(&Table::Events.run(id)))
    }

    pub(crate) fn pages(
        &self,
        id: RunId,
        numbers: RangeInclusive<u64>,
    ) -> impl Iterator<Item = Result<Vec<v1::Entry>>> + Send + use<> {
        let store = self.clone();
        numbers.map(move |number| {
            match store.0.records.get::<Page>(&Table::Events.page(id, number))? {
                Some(page) => Ok(page.entries),
                // The repair that found the page lost has recorded that, and every reader is told.
                None if !store.damage_of(id)?.is_empty() => Ok(Vec::new()),
                None if store.header(id)?.is_none() => Err(store.no_run(id)),
                None => Err(StoreError::Damaged(format!("run {id} lacks some of its events"))),
            }
        })
    }

    pub(crate) fn bays(&self, id: RunId) -> Result<Vec<BayReader>> {
        self.0.records.bays(id, 0..u32::MAX)
    }

    /// A bay's timeline as a report of its whole run shows it, and what that lacks.
    pub(crate) fn timeline(
        &self,
        header: &Header,
        bay: &BayReader,
    ) -> Result<(Timeline, Option<Damage>)> {
        let (mut timeline, lost) = bay.timeline(Detail::for_one_bay(header))?;
        timeline.reduce(Detail::for_all_bays(header));
        Ok((timeline, self.found_lost(bay, lost)?))
    }

    /// All of a run's samples in the order of its rows, and what they lack. Only the reading of each
    /// sample is left to the iterator, which does not keep the store open.
    pub fn samples(
        &self,
        id: RunId,
    ) -> Result<(impl Iterator<Item = ReadSample> + Send + use<>, Vec<Damage>)> {
        self.samples_in(self.bays(id)?)
    }

    pub(crate) fn samples_in(
        &self,
        bays: Vec<BayReader>,
    ) -> Result<(impl Iterator<Item = ReadSample> + Send + use<>, Vec<Damage>)> {
        let (mut surveyed, mut damage) = (Vec::new(), Vec::new());
        for bay in bays {
            let survey = bay.survey()?;
            damage.extend(self.found_lost(&bay, survey.lost)?);
            surveyed.push((bay, survey));
        }
        Ok((surveyed.into_iter().flat_map(|(bay, survey)| bay.into_samples(survey)), damage))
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
