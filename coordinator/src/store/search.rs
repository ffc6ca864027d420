//! Finds runs by their tags, plans, drives, verdicts and ages, and changes a run's tags and note.
//!
//! A search reads each run's summary, and for a condition on drives also its record in
//! [`Table::Drives`]. It reads no events of a run that has ended, so it stays quick in a large lab.

use std::time::SystemTime;

use ssdrig_model::annotations::{AnnotationChange, Annotations};
use ssdrig_model::drive::Drive;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::{Run, RunMatcher, RunSummary};
use ssdrig_proto::{convert_all, v1};

use super::keys::Table;
use super::{Batch, Result, Store};

impl Store {
    /// Lists the runs with numbers below `before` that both `matcher` and `is_wanted` accept,
    /// newest first. Runs are read only as the iterator advances.
    pub(crate) fn search_runs<'a>(
        &'a self,
        matcher: &'a RunMatcher,
        before: RunId,
        is_wanted: impl Fn(&RunSummary) -> bool + 'a,
    ) -> impl Iterator<Item = Result<RunSummary>> + 'a {
        let keys =
            self.records().keys(&Table::Summaries.start(), &Table::Summaries.run_key(before));
        let keep_if_matching = move |stored: Result<v1::RunSummary>| {
            let summary = RunSummary::try_from(stored?)?;
            let is_match =
                is_wanted(&summary) && matcher.matches(&summary, || self.drives_of(summary.id))?;
            Ok(if is_match { Some(summary) } else { None })
        };
        self.read_each(keys.rev()).map(keep_if_matching).filter_map(Result::transpose)
    }

    /// Returns the drives of a run, as they were described then.
    pub(crate) fn drives_of(&self, id: RunId) -> Result<Vec<Drive>> {
        if let Some(record) = self.records().get::<v1::Drives>(&Table::Drives.run_key(id))? {
            return Ok(convert_all(record.drives)?);
        }
        // The record is written soon after the run ends. Until then, the events have the drives.
        let run = self.apply_stored_events(id, |run, entry| run.apply_for_outcome(&entry))?;
        Ok(run.iter().flat_map(Run::drives).cloned().collect())
    }

    /// Changes a run's tags and note, and returns them as they now are. The audit log records that
    /// `who` did so.
    ///
    /// While a coordinator is running, it must make this change to an open run itself, because it
    /// would overwrite the run's summary with its own.
    pub(crate) fn annotate(
        &self,
        who: &str,
        id: RunId,
        change: &AnnotationChange,
    ) -> Result<Annotations> {
        // The lock keeps the run from being pruned, or changed by someone else, meanwhile.
        let _maintenance_guard = self.inner.lock_maintenance()?;
        let mut header = self.header(id)?.ok_or_else(|| self.missing_run_error(id))?;
        let mut summary = self.stored_summary(id)?.ok_or_else(|| self.missing_run_error(id))?;

        let old = Annotations::from(header.annotations.unwrap_or_default());
        let new = old.clone().changed(change)?;
        if new != old {
            header.annotations = Some((&new).into());
            summary.annotations = Some((&new).into());
            let mut batch = Batch::default();
            batch.set(Table::Headers.run_key(id), &header);
            batch.put(&summary);
            batch.audit(who, old.describe_change(&new, id), SystemTime::now());
            self.commit(batch)?;
        }
        Ok(new)
    }
}

impl Batch {
    /// Records the drives of a run that has ended, for searches.
    pub(super) fn index_drives(&mut self, run: &Run) {
        let record = v1::Drives { drives: run.drives().map(Into::into).collect() };
        self.set(Table::Drives.run_key(run.header.id), &record);
    }
}
