//! Putting runs in order when some of their records are lost for good.

use std::collections::BTreeSet;
use std::time::SystemTime;

use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_proto::v1;

use super::folder::files_in;
use super::layout::{Table, number};
use super::{Batch, Result, Store};

impl Store {
    /// Puts the store in order after commits have been lost, while the runs `open_then` were open.
    pub(super) fn salvage(&self, open_then: BTreeSet<RunId>) -> Result<()> {
        let mut batch = Batch::default();
        let what = "both copies of the store's log had lost the same commits: \
                    check the tokens, the campaigns, the baselines and the list of runs";
        batch.note_damage(&Damage::new(None, what));
        batch.note_loss(true);
        for id in open_then {
            batch.note_damage(&Damage::new(Some(id), "it may have lost results or samples"));
        }
        // The notes must be in the new log, which no longer shows that anything was lost.
        self.0.records.apply_unlogged(batch.commit)?;
        self.0.records.apply_unlogged(self.settle_broken_runs()?.commit)?;
        self.0.records.rewrite_log().map(drop)
    }

    /// The changes that name each run which lacks records, and remove it if too little is left to show.
    /// The files of such a run are moved aside.
    pub(super) fn settle_broken_runs(&self) -> Result<Batch> {
        let mut ids = BTreeSet::new();
        for table in [Table::Summaries, Table::Headers, Table::Open, Table::Events, Table::Bays] {
            for key in self.keys(table) {
                ids.insert(RunId(number(&key?[..9])));
            }
        }
        let mut with_files = Vec::new();
        for path in files_in(&self.0.records.folder.bays())? {
            let name = path.file_stem().and_then(|name| name.to_str()).unwrap_or_default();
            if let Some((Ok(id), Ok(bay))) =
                name.split_once('-').map(|(id, bay)| (id.parse(), bay.parse()))
            {
                ids.insert(id);
                with_files.push((id, bay, path));
            }
        }
        let ended = self.keys(Table::Ended).map(|key| key.map(|key| RunId(number(&key))));
        let ended = ended.collect::<Result<BTreeSet<_>>>()?;
        let mut batch = Batch::default();
        let mut lost = BTreeSet::new();
        for id in ids {
            if !self.settle_run(&mut batch, id, ended.contains(&id))? {
                self.remove_run(&mut batch, id)?;
                batch.note_damage(&Damage::new(
                    Some(id),
                    "too little of it was left, and it is lost",
                ));
                lost.insert(id);
            }
        }
        for (id, bay, path) in with_files {
            if lost.contains(&id) || self.0.records.bays(id, bay..bay + 1)?.is_empty() {
                self.0.records.folder.move_aside(&path)?;
                if !lost.contains(&id) {
                    batch.note_damage(&Damage::new(
                        Some(id),
                        format!("the store has lost the samples of its bay {}", bay + 1),
                    ));
                }
            }
        }
        Ok(batch)
    }

    /// Has `batch` make the records that follow from a run's events. `false` if it cannot be shown.
    fn settle_run(&self, batch: &mut Batch, id: RunId, has_age: bool) -> Result<bool> {
        let Some(header) = self.header(id)? else { return Ok(false) };
        let mut run = Run::new(header.try_into()?);
        let mut lacks_events = false;
        for page in self.pages(id, 1..=self.last_page(id)?) {
            lacks_events |= !page.as_ref().is_ok_and(|entries| !entries.is_empty());
            for entry in page.unwrap_or_default() {
                run.track(&entry.try_into()?);
            }
        }
        let is_open = !self.has_ended(id)?;
        if run.outcome().is_none() && !is_open {
            return Ok(false);
        }
        if lacks_events {
            batch.note_damage(&Damage::new(Some(id), "it has lost some of its results"));
        }
        if self.id_of(run.header.key)?.is_none() {
            batch.add_header(&run.header);
        }
        if run.outcome().is_some() && (is_open || !has_age) {
            batch.add_end(&run.summary(), SystemTime::now());
        } else if self.find::<v1::RunSummary>(id.0.to_be_bytes())?.is_none() {
            batch.put(&v1::RunSummary::from(&run.summary()));
        }
        Ok(true)
    }
}
