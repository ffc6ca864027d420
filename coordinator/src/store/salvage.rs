//! Salvage makes the store consistent again after some of its records have been lost for good.
//!
//! A run's summary and indexes can be derived from its header and events, so they are rebuilt. A
//! run that has lost its header, or the events that ended it, is removed. Every loss is recorded as
//! damage.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_proto::v1;

use super::batch::LostRuns;
use super::folder::files_in;
use super::keys::{Table, leading_run_id, trailing_run_id};
use super::{Batch, Result, Store};

/// A file that was found on the disk for one bay (a drive's position in a run). It has the bay's
/// samples, or their summary for charts.
struct FoundBayFile {
    run: RunId,
    bay: u32,
    path: PathBuf,
}

impl FoundBayFile {
    /// Parses a path that ends in `RUN-BAY.EXTENSION`. Returns `None` for any other.
    fn from_path(path: PathBuf) -> Option<Self> {
        let (run, bay) = path.file_stem()?.to_str()?.split_once('-')?;
        Some(Self { run: run.parse().ok()?, bay: bay.parse().ok()?, path })
    }
}

/// Whether enough is left of a run to report on it.
#[derive(PartialEq, Eq)]
enum RunCondition {
    Usable,
    Lost,
}

impl Store {
    /// Accepts that the write-ahead log has lost commits, and writes a new log of what is left.
    /// `affected_runs` had not ended at the time of a lost commit.
    pub(super) fn salvage(&self, affected_runs: BTreeSet<RunId>) -> Result<()> {
        let mut loss_records = Batch::default();
        let what = "both copies of the store's log had lost the same commits: \
                    check the tokens, the campaigns, the baselines and the list of runs";
        loss_records.note_damage(&Damage::new(None, what));
        loss_records.note_loss(LostRuns::MayBeUnnamed);
        for id in affected_runs {
            loss_records.note_damage(&Damage::new(Some(id), "it may have lost results or samples"));
        }

        // The new log will have no gap to show that anything was lost. So the records of the loss
        // are applied first, and become durable in the same rewrite that removes the gap.
        self.records().apply(loss_records.into_commit())?;
        self.records().apply(self.salvage_runs()?.into_commit())?;
        self.records().rewrite_log()?;
        Ok(())
    }

    /// Returns a batch that rebuilds, reports or removes each run that lacks any records. Files of
    /// samples that no longer have a record are moved to the `damaged` folder at once.
    pub(super) fn salvage_runs(&self) -> Result<Batch> {
        let mut ids = self.runs_with_any_record()?;
        let paths = files_in(&self.folder().bays())?;
        let files: Vec<_> = paths.into_iter().filter_map(FoundBayFile::from_path).collect();
        ids.extend(files.iter().map(|file| file.run));

        let mut ended_runs = BTreeSet::new();
        for key in self.keys(Table::Ended) {
            ended_runs.insert(trailing_run_id(&key?));
        }

        let mut batch = Batch::default();
        let mut lost_runs = BTreeSet::new();
        for id in ids {
            if self.rebuild_run(&mut batch, id, &ended_runs)? == RunCondition::Lost {
                self.remove_run(&mut batch, id)?;
                let what = "too little of it was left, and it is lost";
                batch.note_damage(&Damage::new(Some(id), what));
                lost_runs.insert(id);
            }
        }

        for FoundBayFile { run, bay, path } in files {
            if lost_runs.contains(&run) {
                self.folder().move_to_damaged(&path)?;
            } else if self.records().bay_reader(run, bay)?.is_none() {
                self.folder().move_to_damaged(&path)?;
                let what = format!("the store has lost the samples of its bay {}", bay + 1);
                batch.note_damage(&Damage::new(Some(run), what));
            }
        }
        Ok(batch)
    }

    fn runs_with_any_record(&self) -> Result<BTreeSet<RunId>> {
        let mut ids = BTreeSet::new();
        for table in [Table::Summaries, Table::Headers, Table::OpenRuns, Table::Events, Table::Bays]
        {
            for key in self.keys(table) {
                ids.insert(leading_run_id(&key?));
            }
        }
        Ok(ids)
    }

    /// Adds to `batch` each missing record of a run that can be derived from its header and events.
    /// `ended_runs` are the runs that have a key in [`Table::Ended`].
    fn rebuild_run(
        &self,
        batch: &mut Batch,
        id: RunId,
        ended_runs: &BTreeSet<RunId>,
    ) -> Result<RunCondition> {
        let Some(header) = self.header(id)? else { return Ok(RunCondition::Lost) };
        let mut run = Run::new(header.try_into()?);
        let mut lacks_events = false;
        for page in self.event_pages(id, 1..=self.last_event_page(id)?) {
            // A lost page (stored group) of events reads as an error, or as empty if the run is
            // known to be damaged.
            let entries = page.unwrap_or_default();
            lacks_events |= entries.is_empty();
            for entry in entries {
                run.apply_for_outcome(&entry.try_into()?);
            }
        }

        let is_open = !self.has_ended(id)?;
        let has_outcome = run.outcome().is_some();
        if !has_outcome && !is_open {
            // The events that ended the run are lost. The run is no longer queued or running
            // either, so it can never get an outcome.
            return Ok(RunCondition::Lost);
        }

        if lacks_events {
            batch.note_damage(&Damage::new(Some(id), "it has lost some of its results"));
        }
        if self.find_run_id(run.header.key)?.is_none() {
            batch.add_header(&run.header);
        }
        if has_outcome && (is_open || !ended_runs.contains(&id)) {
            batch.end_run(&run.summary(), SystemTime::now());
        } else if self.stored_summary(id)?.is_none() {
            batch.put(&v1::RunSummary::from(&run.summary()));
        }
        Ok(RunCondition::Usable)
    }
}
