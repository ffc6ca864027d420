//! Reads runs from the store, and the hosts and campaigns that a coordinator loads at startup.
//!
//! A *part* is one agent's share of a run, and a *bay* is a drive's position in a run. A *night* is
//! one scheduled execution of a campaign.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use ssdrig_model::damage::Damage;
use ssdrig_model::event::{Entry, RowId};
use ssdrig_model::header::Header;
use ssdrig_model::ids::{PartId, RunId, RunKey};
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::{Run, RunSummary};
use ssdrig_model::text::{Complaint, counted};
use ssdrig_model::timeline::{Timeline, TimelineDetail};
use ssdrig_proto::{convert_all, time_from_unix_ns, unix_ns, v1};

use super::bays::ALL_BAYS;
use super::keys::{
    Table, count_keys, ended_key, event_page_key, id_key, last_number, leading_name, name_prefix,
    progress_key, trailing_number, trailing_run_id,
};
use super::layout::{EventPage, OpenNightRecord, PartProgress, Record, StoredHost};
use super::{BayReader, Result, Store, StoreError};
use crate::campaign::Campaigns;
use crate::fleet::{Host, OpenRun};
use crate::histogram_spill::HistogramSpill;

type SampleResult = Result<(RowId, Sample)>;

impl Store {
    /// Returns the highest number of a stored run, or 0 if there is none.
    pub(super) fn highest_stored_run_id(&self) -> Result<RunId> {
        last_number(self.keys(Table::Summaries)).map(RunId)
    }

    /// Returns the highest run number that was pruned or that was skipped after a restore from a
    /// backup, or else 0.
    pub(super) fn highest_retired_run_id(&self) -> Result<RunId> {
        let number = self.records().get(&Table::HighestRetiredRunId.start())?;
        Ok(RunId(number.unwrap_or(0)))
    }

    /// Takes a number for a new run.
    pub(crate) fn allocate_run_id(&self) -> Result<RunId> {
        Ok(self.inner.run_ids.next(self.highest_stored_run_id()?)?)
    }

    /// Returns the number of the run whose random, unique identifier is `key`, if it is stored.
    pub(crate) fn find_run_id(&self, key: RunKey) -> Result<Option<RunId>> {
        Ok(self.records().get(&id_key(key))?.map(RunId))
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        let mut hosts = Vec::new();
        for stored in self.all::<StoredHost>()? {
            let v1::Hello { host: name, agent_id, version, drives, .. } = stored.hello;
            let drives = convert_all(drives)?;
            let mut holds = BTreeMap::new();
            for (identity, hold) in stored.holds {
                holds.insert(identity, hold.try_into()?);
            }
            let drained_at = ssdrig_proto::time_from_unix_ns(stored.drained_unix_ns);
            hosts.push(Host {
                name,
                agent_id,
                version,
                drives,
                drained: stored.drained,
                drained_by: stored.drained_by.map(|who| (who, drained_at)),
                offline_since: stored.offline_since_unix_ns.map(ssdrig_proto::time_from_unix_ns),
                reservations: stored.reservations,
                holds,
            });
        }
        Ok(hosts)
    }

    /// Reads the runs that have not ended, in the form in which the fleet (the lab's scheduler)
    /// resumes them. Such runs are called open.
    pub fn open_runs(&self) -> Result<Vec<OpenRun>> {
        let missing_record = || StoreError::Damaged("a record is missing".into());
        let mut runs = Vec::new();
        for key in self.keys(Table::OpenRuns) {
            let key = key?;
            let id = trailing_run_id(&key);
            let run = self.apply_stored_events(id, |run, entry| run.apply_for_outcome(&entry))?;
            let run = run.ok_or_else(missing_record)?;
            let stored_events = self.count_stored_events(id, &run)?;
            let cancelled = self.records().get(&key)?.ok_or_else(missing_record)?;
            runs.push(OpenRun { run, cancelled, stored_events });
        }
        Ok(runs)
    }

    /// Reads a run that has ended, in the form in which the fleet opens it again.
    pub(crate) fn read_for_fleet(&self, id: RunId) -> Result<OpenRun> {
        let run = self.apply_stored_events(id, |run, entry| run.apply_for_outcome(&entry))?;
        let run = run.ok_or_else(|| self.missing_run_error(id))?;
        let stored_events = self.count_stored_events(id, &run)?;
        Ok(OpenRun { run, cancelled: false, stored_events })
    }

    /// Returns, for each part of `run`, how many events of its current attempt are stored.
    fn count_stored_events(&self, id: RunId, run: &Run) -> Result<Vec<u64>> {
        let mut counts = Vec::new();
        for part_index in 0..run.header.part_count() {
            counts.push(self.part_progress(run.part_id(part_index))?.count);
        }

        // Samples are events too. When an agent's message has only samples, the count of events is
        // stored with the bay's samples, and not in the part's record. So take the larger count.
        for reader in self.bays(id)? {
            let part_index = run.header.part_of(reader.bay);
            let position = reader.event_position();
            if position.attempt == run.part_id(part_index).attempt {
                let count = &mut counts[part_index as usize];
                *count = position.events.max(*count);
            }
        }
        Ok(counts)
    }

    /// Reads the campaigns' state, for a coordinator that starts at the time `now`.
    pub fn campaigns(&self, now: SystemTime) -> Result<Campaigns> {
        // The keys are sorted, so each campaign ends up with the number of its last night.
        let mut last_nights = BTreeMap::new();
        for key in self.keys(Table::Nights) {
            let key = key?;
            last_nights.insert(leading_name(&key), trailing_number(&key));
        }

        let mut open_nights = Vec::new();
        for record in self.all::<OpenNightRecord>()? {
            if let Some(night) = self.find::<v1::Night>(record.key())? {
                open_nights.push((night, time_from_unix_ns(record.retry_unix_ns)));
            }
        }
        Ok(Campaigns::restore(self.all()?, last_nights, open_nights, now))
    }

    /// Returns whether the store has every event of `part`, up to its agent's report that the part
    /// has ended.
    pub(crate) fn is_part_complete(&self, part: PartId) -> Result<bool> {
        Ok(self.part_progress(part)?.complete)
    }

    fn part_progress(&self, part: PartId) -> Result<PartProgress> {
        Ok(self.records().get(&progress_key(part))?.unwrap_or_default())
    }

    pub(super) fn stored_summary(&self, id: RunId) -> Result<Option<v1::RunSummary>> {
        self.find(id.0.to_be_bytes())
    }

    /// Returns the summaries of up to `limit` runs with numbers below `before`, newest first.
    pub fn summaries(&self, before: RunId, limit: usize) -> Result<Vec<RunSummary>> {
        Ok(convert_all(self.newest::<v1::RunSummary>(&[], before.0, limit)?)?)
    }

    /// Counts the runs with numbers below `before`, but stops counting at `limit`.
    pub fn count_runs(&self, before: RunId, limit: usize) -> Result<usize> {
        let keys =
            self.records().keys(&Table::Summaries.start(), &Table::Summaries.run_key(before));
        count_keys(keys.take(limit))
    }

    pub(crate) fn count_ended_since(&self, since: SystemTime) -> Result<usize> {
        count_keys(self.ended_keys_since(since))
    }

    /// Returns the summaries of up to `limit` runs that ended at or after `since`, latest first.
    pub(crate) fn ended_since(&self, since: SystemTime, limit: usize) -> Result<Vec<RunSummary>> {
        let mut summaries = Vec::new();
        for key in self.ended_keys_since(since).rev().take(limit) {
            if let Some(summary) = self.stored_summary(trailing_run_id(&key?))? {
                summaries.push(summary);
            }
        }
        Ok(convert_all(summaries)?)
    }

    fn ended_keys_since(
        &self,
        since: SystemTime,
    ) -> impl DoubleEndedIterator<Item = Result<Vec<u8>>> {
        self.records().keys(&ended_key(unix_ns(since), RunId(0)), &Table::Ended.end())
    }

    /// Returns up to `limit` of a campaign's nights with numbers below `before`, newest first.
    pub fn nights(&self, campaign: &str, before: u64, limit: usize) -> Result<Vec<v1::Night>> {
        let mut nights: Vec<v1::Night> = self.newest(&name_prefix(campaign), before, limit)?;
        for night in &mut nights {
            if night.outcome.is_none() {
                self.add_failures_so_far(night)?;
            }
        }
        Ok(nights)
    }

    /// Adds to an unfinished night the failures that its runs have had so far, worst first. The
    /// night's own record gets the reasons for its drives' failures only when the night ends.
    fn add_failures_so_far(&self, night: &mut v1::Night) -> Result<()> {
        let mut failures = Vec::new();
        for &id in &night.runs {
            let Some(stored) = self.stored_summary(RunId(id))? else { continue };
            let summary = RunSummary::try_from(stored)?;
            let Some(failure) = summary.failure else { continue };

            let mut reason = format!("run {id}: {}", summary.reason.unwrap_or_default());
            if summary.more_reasons > 0 {
                let more = counted(summary.more_reasons as usize, "more reason");
                reason += &format!(", and {more} in `ssdrig report {id}`");
            }
            failures.push((failure, reason));
        }

        failures.sort_by_key(|(failure, _)| Reverse(*failure));
        night.failing = !failures.is_empty();
        night.reasons.splice(..0, failures.into_iter().map(|(_, reason)| reason));
        Ok(())
    }

    /// Returns `false` only for a run that is queued or running. An unknown run counts as ended.
    pub(crate) fn has_ended(&self, id: RunId) -> Result<bool> {
        Ok(!self.records().contains(&Table::OpenRuns.run_key(id))?)
    }

    pub(crate) fn header(&self, id: RunId) -> Result<Option<v1::RunHeader>> {
        self.records().get(&Table::Headers.run_key(id))
    }

    /// Returns the error for a run that the store does not have. It says whether the run is known
    /// to be lost, may have been lost, or simply does not exist.
    pub(crate) fn missing_run_error(&self, id: RunId) -> StoreError {
        let mut recorded_damage = match self.recorded_damage(id) {
            Ok(damage) => damage,
            Err(error) => return error,
        };
        if let Some(damage) = recorded_damage.pop() {
            return StoreError::Lost(damage);
        }

        let help = match self.may_have_lost_unknown_runs() {
            Ok(false) => "`ssdrig runs` lists them",
            Ok(true) => {
                "this store was once damaged and may have lost it, so look in an older backup"
            }
            Err(error) => return error,
        };
        StoreError::NotFound(Complaint::new(format!("there is no run {id}")).help(help))
    }

    /// Whether a repair or a restore has lost data without being able to tell which runs it was in.
    /// That is what a `true` in [`Table::Losses`] records.
    fn may_have_lost_unknown_runs(&self) -> Result<bool> {
        for key in self.keys(Table::Losses) {
            if self.records().get(&key?)? == Some(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the damage to a run that a repair, a restore or an upgrade has recorded.
    pub(crate) fn recorded_damage(&self, id: RunId) -> Result<Vec<Damage>> {
        let mut damage = Vec::new();
        for record in self.read_each::<v1::Damage>(self.keys_under(&Table::Damage.run_key(id))) {
            let record = record?;
            // Damage that concerns no run is stored under the number 0, and is not run 0's.
            if record.run.is_some() {
                damage.push(record.into());
            }
        }
        Ok(damage)
    }

    /// Reads a run with its results, but without its samples or timelines.
    pub fn run(&self, id: RunId) -> Result<Option<Run>> {
        let mut spill = HistogramSpill::default();
        self.apply_stored_events(id, |run, entry| run.apply(spill.spill_histograms(entry)))
    }

    /// Starts a run from its header, and passes each of its events except the samples to `apply`.
    /// Returns `None` if the store does not have the run.
    pub(super) fn apply_stored_events(
        &self,
        id: RunId,
        mut apply: impl FnMut(&mut Run, Entry),
    ) -> Result<Option<Run>> {
        let Some(header) = self.header(id)? else { return Ok(None) };
        let mut run = Run::new(header.try_into()?);
        for page in self.event_pages(id, 1..=self.last_event_page(id)?) {
            for entry in page? {
                apply(&mut run, entry.try_into()?);
            }
        }
        run.damage = self.recorded_damage(id)?;

        // If the run was pruned just after its header was read, it would seem to have no events. So
        // this checks that the run still exists.
        let was_pruned = !self.records().contains(&id_key(run.header.key))?;
        if was_pruned {
            return Ok(None);
        }
        Ok(Some(run))
    }

    /// Returns the number of a run's last page (stored group) of events, or 0 if it has none. Pages
    /// count from 1.
    pub(crate) fn last_event_page(&self, id: RunId) -> Result<u64> {
        last_number(self.keys_under(&Table::Events.run_key(id)))
    }

    /// Reads pages of a run's events, one at a time. The iterator keeps the store open.
    pub(crate) fn event_pages(
        &self,
        id: RunId,
        page_numbers: RangeInclusive<u64>,
    ) -> impl Iterator<Item = Result<Vec<v1::Entry>>> + Send + use<> {
        let store = self.clone();
        page_numbers.map(move |page_number| store.read_event_page(id, page_number))
    }

    fn read_event_page(&self, id: RunId, page_number: u64) -> Result<Vec<v1::Entry>> {
        if let Some(page) = self.records().get::<EventPage>(&event_page_key(id, page_number))? {
            return Ok(page.entries);
        }
        // If damage to the run is on record, a missing page reads as empty. That hides nothing,
        // because every report of the run mentions the damage.
        if !self.recorded_damage(id)?.is_empty() {
            return Ok(Vec::new());
        }
        if self.header(id)?.is_none() {
            return Err(self.missing_run_error(id));
        }
        Err(StoreError::Damaged(format!("run {id} lacks some of its events")))
    }

    /// Returns a reader for each of a run's bays that has any samples.
    pub(crate) fn bays(&self, id: RunId) -> Result<Vec<BayReader>> {
        self.records().bay_readers(id, ALL_BAYS)
    }

    /// Returns a bay's timeline (a summary of its samples, for charts), in the detail that a report
    /// of the whole run shows. Also returns the damage if any of the bay's samples are lost.
    pub(crate) fn timeline(
        &self,
        header: &Header,
        bay: &BayReader,
    ) -> Result<(Timeline, Option<Damage>)> {
        let (mut timeline, lost_samples) = bay.timeline(TimelineDetail::for_one_bay(header))?;
        // A timeline is stored in enough detail for a chart of its own. A report of the whole run
        // has to share its points among all the bays.
        timeline.reduce(TimelineDetail::for_all_bays(header));
        Ok((timeline, self.report_lost_samples(bay, lost_samples)?))
    }

    /// Returns all of a run's samples ordered by bay, attempt, step and time. Also returns the
    /// damage if any samples are lost. The iterator reads the bays' files itself, and does not keep
    /// the store open.
    pub fn samples(
        &self,
        id: RunId,
    ) -> Result<(impl Iterator<Item = SampleResult> + Send + use<>, Vec<Damage>)> {
        self.samples_in(self.bays(id)?)
    }

    /// Does the same as [`Self::samples`], for bays whose readers the caller already has.
    pub(crate) fn samples_in(
        &self,
        bays: Vec<BayReader>,
    ) -> Result<(impl Iterator<Item = SampleResult> + Send + use<>, Vec<Damage>)> {
        let mut indexed_bays = Vec::new();
        let mut all_damage = Vec::new();
        for bay in bays {
            let index = bay.index_steps()?;
            if let Some(damage) = self.report_lost_samples(&bay, index.lost_samples)? {
                all_damage.push(damage);
            }
            indexed_bays.push((bay, index));
        }
        let samples = indexed_bays.into_iter().flat_map(|(bay, index)| bay.into_samples(index));
        Ok((samples, all_damage))
    }
}
