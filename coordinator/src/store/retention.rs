//! Pruning old runs, and pinning the baselines that pruning spares. A baseline is a run that has
//! been given a name, so that later runs can be compared with it. Pruning also spares a verifiable
//! run for as long as it holds a drive.

use std::collections::HashSet;
use std::fs;
use std::time::SystemTime;

use ssdrig_model::baseline::BaselineFigure;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::Outline;
use ssdrig_model::results::Results;
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_model::verdict;
use ssdrig_proto::{unix_ns, v1};

use super::folder::remove_if_exists;
use super::keys::{Table, count_keys, ended_key, trailing_number, trailing_run_id};
use super::{Batch, BayReader, Result, Store, StoreError};

/// Pruning deletes at most this many runs in one commit, so that other work can come in between.
const MAX_RUNS_PER_COMMIT: usize = 100;

/// In each of these tables, the keys of a run's records begin with the run's number.
const TABLES_KEYED_BY_RUN: [Table; 9] = [
    Table::Summaries,
    Table::Headers,
    Table::OpenRuns,
    Table::Events,
    Table::Bays,
    Table::Damage,
    Table::HistoryBacklog,
    Table::HistoryKeys,
    Table::Drives,
];

impl Store {
    pub fn baselines(&self) -> Result<Vec<v1::Baseline>> {
        self.all()
    }

    /// Makes run `id` the baseline called `name`, in place of any earlier baseline of that name.
    /// The audit log records that `who` did so.
    pub fn pin(&self, who: &str, name: &str, id: RunId) -> Result<()> {
        check_name(name)?;
        // The lock keeps the run from being pruned before the baseline is committed.
        let _maintenance_guard = self.inner.lock_maintenance()?;
        let run = self.run(id)?.ok_or_else(|| self.missing_run_error(id))?;
        if run.outcome().is_none() {
            return Err(Complaint::new(format!("run {id} has not ended")).into());
        }
        if run.is_imported() {
            let cause =
                format!("run {id} was imported, so no gate can know that it is like for like");
            let help = format!("set it beside a run with `ssdrig compare {id} RUN`");
            return Err(Complaint::new(cause).help(help).into());
        }
        if Results::from_run(&run).rows.iter().all(|row| row.usable_measurement().is_none()) {
            let cause = format!("run {id} has no figure that can be trusted");
            return Err(Complaint::new(cause).into());
        }

        let mut action = format!("pinned run {id} as the baseline {name}");
        if let Some(replaced) = self.find::<v1::Baseline>(name)? {
            action += &format!(", in place of run {}", replaced.run);
        }
        let mut batch = Batch::default();
        batch.put(&v1::Baseline { name: name.to_owned(), run: id.0 });
        batch.audit(who, action, SystemTime::now());
        self.commit(batch)
    }

    /// Removes the baseline called `name`. Its run stays, but can now be pruned.
    pub fn unpin(&self, who: &str, name: &str) -> Result<()> {
        check_name(name)?;
        let baselines = self.baselines()?;
        let Some(baseline) = baselines.iter().find(|baseline| baseline.name == name) else {
            let names = baselines.iter().map(|baseline| baseline.name.as_str());
            return Err(StoreError::NotFound(Complaint::unknown("baseline", name, names)));
        };

        let mut batch = Batch::default();
        batch.remove(baseline);
        batch.audit(who, format!("unpinned the baseline {name}"), SystemTime::now());
        self.commit(batch)
    }

    /// Returns the baseline figures that the gates (pass-or-fail limits) of `plan` compare with. If
    /// a gate names a baseline that does not exist, that baseline contributes no figures.
    pub(crate) fn baseline_figures(&self, plan: &Outline) -> Result<Vec<BaselineFigure>> {
        let mut references = Vec::new();
        for baseline in self.baselines()? {
            if plan.gates.iter().any(|gate| gate.uses_baseline(&baseline.name)) {
                let id = RunId(baseline.run);
                let run = self.run(id)?.ok_or_else(|| self.missing_run_error(id))?;
                references.extend(verdict::baseline_figures(
                    plan,
                    &baseline.name,
                    &Results::from_run(&run),
                ));
            }
        }
        Ok(references)
    }

    /// Lists the keys in [`Table::Ended`] of the runs that ended before `cutoff`, except baselines
    /// and the runs that hold drives.
    fn prunable_keys(&self, cutoff: SystemTime) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let mut pinned_runs: HashSet<_> =
            self.baselines()?.into_iter().map(|baseline| baseline.run).collect();
        for key in self.holding_runs()? {
            pinned_runs.extend(self.find_run_id(key)?.map(|id| id.0));
        }
        let keys =
            self.records().keys(&Table::Ended.start(), &ended_key(unix_ns(cutoff), RunId(0)));
        Ok(keys.filter(move |key| match key {
            Ok(key) => !pinned_runs.contains(&trailing_number(key)),
            // An error is kept, so that the caller sees it.
            Err(_) => true,
        }))
    }

    /// Returns the keys of the verifiable runs that hold drives, in the lab or in this home.
    fn holding_runs(&self) -> Result<Vec<RunKey>> {
        let mut keys: Vec<RunKey> = self
            .hosts()?
            .into_iter()
            .flat_map(|host| host.holds.into_values())
            .filter_map(|hold| hold.holding_run())
            .collect();
        // The drives of local runs need no agent. The guard writes the key of a run that holds one
        // in that drive's marker.
        let drives_folder = self.folder().path().with_file_name("drives");
        for entry in fs::read_dir(drives_folder).into_iter().flatten() {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "quarantined") {
                keys.extend(fs::read_to_string(path).ok().and_then(|text| RunKey::from_hex(&text)));
            }
        }
        Ok(keys)
    }

    /// Does `work`, and keeps every run from being pruned meanwhile.
    pub(crate) fn while_nothing_is_pruned<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let _maintenance_guard = self.inner.lock_maintenance()?;
        Ok(work())
    }

    /// Counts the runs that [`Self::prune`] would delete.
    pub(crate) fn count_prunable(&self, cutoff: SystemTime) -> Result<usize> {
        count_keys(self.prunable_keys(cutoff)?)
    }

    /// Deletes the runs that ended before `cutoff`, except baselines and the runs that hold drives.
    /// Returns how many it deleted.
    pub fn prune(&self, who: &str, cutoff: SystemTime) -> Result<u64> {
        let mut total = 0;
        loop {
            let deleted = self.prune_in_one_commit(who, cutoff)?;
            if deleted == 0 {
                return Ok(total);
            }
            total += deleted;
        }
    }

    /// Deletes the oldest of the prunable runs, and returns how many it deleted.
    fn prune_in_one_commit(&self, who: &str, cutoff: SystemTime) -> Result<u64> {
        let _maintenance_guard = self.inner.lock_maintenance()?;
        let mut batch = Batch::default();
        let mut ids = Vec::new();
        let mut bays = Vec::new();
        for key in self.prunable_keys(cutoff)?.take(MAX_RUNS_PER_COMMIT) {
            let key = key?;
            let id = trailing_run_id(&key);
            ids.push(id);
            bays.extend(self.remove_run(&mut batch, id)?);
            batch.remove_key(key);
        }
        let (Some(lowest), Some(highest)) = (ids.iter().min(), ids.iter().max()) else {
            return Ok(0);
        };

        let action = format!("deleted {} runs, from {lowest} to {highest}", ids.len());
        batch.audit(who, action, SystemTime::now());
        // The number is remembered so that no new run gets it, even if the counter's file is lost.
        let last_used = self.highest_retired_run_id()?.max(*highest);
        batch.set(Table::HighestRetiredRunId.start(), &last_used.0);
        self.commit(batch)?;

        // The files are deleted after the records, or a crash in between would leave runs that look
        // damaged. In this order, a crash leaves only unused files, which the next check removes.
        for bay in &bays {
            remove_if_exists(&bay.samples_path())?;
            remove_if_exists(&bay.timeline_path())?;
        }
        Ok(ids.len() as u64)
    }

    /// Returns key prefixes that cover all of a run's records, except the one in [`Table::Ended`].
    pub(super) fn run_key_prefixes(&self, id: RunId) -> Result<Vec<Vec<u8>>> {
        let mut prefixes: Vec<_> =
            TABLES_KEYED_BY_RUN.iter().map(|table| table.run_key(id)).collect();
        if let Some(header) = self.header(id)? {
            prefixes.push(Table::RunIds.key(&header.key));
            prefixes.push(Table::Progress.key(&header.key));
        }
        prefixes.extend(self.history_entry_keys(id)?);
        Ok(prefixes)
    }

    /// Makes `batch` remove a run's records and buffered samples. The caller removes the run's key
    /// in [`Table::Ended`], and the sample files of the returned bays. A bay is a drive's position
    /// in the run.
    pub(super) fn remove_run(&self, batch: &mut Batch, id: RunId) -> Result<Vec<BayReader>> {
        for prefix in self.run_key_prefixes(id)? {
            batch.remove_prefix(prefix);
        }
        let bays = self.bays(id)?;
        for bay in &bays {
            if bay.buffer.samples > 0 {
                batch.release_samples(&bay.buffer);
            }
        }
        Ok(bays)
    }
}
