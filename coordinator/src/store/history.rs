//! Each drive's history, which has a few figures from each of the drive's runs. The dashboard draws
//! a drive's trend from it, without reading any run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::header::Header;
use ssdrig_model::ids::RunId;
use ssdrig_model::metric::Metric;
use ssdrig_model::results::{Results, Series};
use ssdrig_model::run::{Run, RunSummary};
use ssdrig_proto::{WireEnum, unix_ns};
use ssdrig_report::lineup::{Role, Roles, usual_metric};
use ssdrig_report::step;

use super::keys::{Table, count_keys, name_and_number, name_prefix, trailing_run_id};
use super::layout::{HistoryEntry, StepRate};
use super::{Batch, Result, Store};
use crate::live_stats::LastFindings;

/// A history entry has the throughput of at most this many steps, spread evenly over the plan.
pub(crate) const MAX_RATES: usize = 8;

/// At most this many runs are added to the histories in one commit.
const MAX_RUNS_PER_COMMIT: usize = 100;

/// The search for a drive's last known health covers this many of its latest runs.
const RUNS_SEARCHED_FOR_HEALTH: usize = 3;

impl Store {
    /// Adds the lab's newly ended runs to their drives' histories. This is a separate task because
    /// it reads each run whole, which is too slow for the thread that schedules runs.
    pub(crate) fn update_drive_histories(&self) -> Result<()> {
        loop {
            let backlog = self.keys(Table::HistoryBacklog).take(MAX_RUNS_PER_COMMIT);
            let keys = backlog.collect::<Result<Vec<_>>>()?;
            if keys.is_empty() {
                return Ok(());
            }

            let _maintenance_guard = self.inner.lock_maintenance()?;
            let mut batch = Batch::default();
            for key in keys {
                if let Some(run) = self.run(trailing_run_id(&key))? {
                    batch.add_to_drive_histories(&run);
                }
                batch.remove_key(key);
            }
            self.commit(batch)?;
        }
    }

    /// Returns the keys of a run's entries in its drives' histories.
    pub(super) fn history_entry_keys(&self, id: RunId) -> Result<Vec<Vec<u8>>> {
        let drives: String =
            self.records().get(&Table::HistoryKeys.run_key(id))?.unwrap_or_default();
        Ok(drives.split_terminator('\0').map(|drive| history_entry_key(drive, id)).collect())
    }

    /// Returns up to `limit` entries of a drive's history, newest first.
    pub(crate) fn drive_history(&self, drive: &Drive, limit: usize) -> Result<Vec<HistoryEntry>> {
        self.newest(&name_prefix(&drive.history_key()), u64::MAX, limit)
    }

    /// Returns a run other than `id` that has ended, and may have written to `drive` after `time`.
    pub(crate) fn find_later_writer(
        &self,
        drive: &Drive,
        id: RunId,
        time: SystemTime,
    ) -> Result<Option<RunId>> {
        self.update_drive_histories()?;
        for entry in self.drive_history(drive, usize::MAX)? {
            let other_id = RunId(entry.run);
            // A run with a lower number may have waited in the queue, or have been resumed.
            let has_ended_later = || -> Result<bool> {
                let Some(summary) = self.stored_summary(other_id)? else { return Ok(false) };
                Ok(RunSummary::try_from(summary)?.ended.is_none_or(|ended| ended > time))
            };
            if other_id == id || (other_id < id && !has_ended_later()?) {
                continue;
            }
            let Some(other) = self.run(other_id)? else { continue };
            let has_written_drive = |bay| {
                other.drive_in(bay).is_some_and(|own| own.identity == drive.identity)
                    && other.may_have_written_since(bay, time)
            };
            if (0..other.header.bays).any(has_written_drive) {
                return Ok(Some(other_id));
            }
        }
        Ok(None)
    }

    pub(crate) fn count_history_entries(&self, drive: &Drive) -> Result<usize> {
        let drive_key = drive.history_key();
        let start = history_entry_key(&drive_key, RunId(0));
        let end = history_entry_key(&drive_key, RunId(u64::MAX));
        count_keys(self.records().keys(&start, &end))
    }

    /// Returns a drive's health as of the latest of its recent runs that recorded any, and whether
    /// it failed in its last run.
    pub(crate) fn last_findings(&self, drive: &Drive) -> Result<LastFindings> {
        let recent_entries = self.drive_history(drive, RUNS_SEARCHED_FOR_HEALTH)?;
        let failed =
            recent_entries.first().filter(|it| it.outcome == Outcome::DriveFailed.number());
        Ok(LastFindings {
            failed_run: failed.map(|entry| RunId(entry.run)),
            health: recent_entries.into_iter().find_map(|entry| entry.health).map(Into::into),
        })
    }
}

fn history_entry_key(drive_key: &str, id: RunId) -> Vec<u8> {
    Table::History.key(&name_and_number(drive_key, id.0))
}

impl Batch {
    /// Adds a run that has ended to the history of each of its drives, and to the index by which a
    /// search finds their runs.
    pub(super) fn add_to_drive_histories(&mut self, run: &Run) {
        let mut drive_keys = String::new();
        for entry in history_entries(run) {
            self.put(&entry);
            drive_keys.push_str(&entry.drive);
            drive_keys.push('\0');
        }
        self.set(Table::HistoryKeys.run_key(run.header.id), &drive_keys);
        self.index_drives(run);
        self.remove_key(Table::HistoryBacklog.run_key(run.header.id));
    }
}

/// Returns a history entry for each bay (drive position) of `run` that has a drive and an outcome.
fn history_entries(run: &Run) -> Vec<HistoryEntry> {
    // An imported drive has only a name, which may be that of a real drive but proves nothing.
    if run.is_imported() {
        return Vec::new();
    }
    let header = &run.header;
    let results = Results::from_run(run);
    let hash = method_hash(header);
    let health_by_bay: BTreeMap<_, _> =
        run.health_readings.iter().map(|reading| (reading.bay, &reading.health)).collect();

    // A striped volume's throughput is not the throughput of any one drive in it, so those drives'
    // entries get no rates.
    let mut steps_by_bay = BTreeMap::<_, Vec<_>>::new();
    if header.target.stripe_bytes.is_none() {
        for series in results.series().into_iter().filter(moved_data) {
            steps_by_bay.entry(series.last().id.bay).or_default().push(series);
        }
    }

    let roles = Roles::new(&header.outline);
    let mut entries = Vec::new();
    for bay in 0..header.bays {
        let Some(drive) = run.drive_in(bay) else { continue };
        let Some(outcome) = run.outcome_of(bay) else { continue };

        let mut steps = steps_by_bay.remove(&bay).unwrap_or_default();
        let is_test = |series: &Series| roles.of(series.last().id.step) != Role::Preparation;
        if steps.iter().any(is_test) {
            steps.retain(is_test);
        }
        let stride = steps.len().div_ceil(MAX_RATES).max(1);
        let chosen_steps = steps.iter().step_by(stride);
        // A doubt is a note (a warning) that gives a reason to distrust a step's figures.
        let note_codes: BTreeSet<_> =
            chosen_steps.clone().flat_map(Series::doubts).map(|doubt| doubt.code).collect();

        entries.push(HistoryEntry {
            drive: drive.history_key(),
            run: header.id.0,
            submitted_unix_ns: unix_ns(header.submitted),
            plan: header.outline.name.clone(),
            method_hash: hash,
            outcome: outcome.number(),
            firmware: drive.firmware.clone(),
            health: health_by_bay.get(&bay).map(|&health| health.into()),
            steps: Some(steps.len() as u32),
            rates: chosen_steps.filter_map(step_rate).collect(),
            address: Some(drive.address()),
            notes: note_codes.into_iter().collect(),
        });
    }
    entries
}

fn moved_data(series: &Series) -> bool {
    let measurement = series.last().measurement;
    measurement.is_some_and(|measurement| measurement.headline().timed_ios() > 0)
}

fn step_rate(series: &Series) -> Option<StepRate> {
    let step = series.last().step;
    let mean = |metric| Some(series.estimate(metric)?.mean);
    Some(StepRate {
        title: step.title(),
        mb_per_s: mean(Metric::MB_PER_S)?,
        workload: Some(step::title(&[step])),
        iops: if usual_metric(step, None) == Metric::IOPS { mean(Metric::IOPS) } else { None },
        mean_latency_us: mean(Metric::MEAN_LATENCY),
    })
}

/// Hashes a run's steps and the number of drives that ran together. Runs with the same hash have
/// comparable figures. The hash is stored, so the way it is computed must not change.
pub(super) fn method_hash(header: &Header) -> u64 {
    let drives_together = if header.target.together { header.bays } else { 1 };
    let mut hash = Sha256::new_with_prefix(drives_together.to_be_bytes());
    for step in &header.outline.steps {
        hash.update(&step.name);
        hash.update([0]);
        match step.fingerprint {
            Some(fingerprint) => hash.update(fingerprint.0.to_be_bytes()),
            None => hash.update(&step.summary),
        }
    }
    u64::from_be_bytes(*hash.finalize().first_chunk().expect("a SHA-256 has over 8 bytes"))
}
