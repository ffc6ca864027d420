//! What is kept: baselines, which stay, and old runs, which go.

use std::collections::HashSet;
use std::time::SystemTime;

use ssdrig_model::ids::RunId;
use ssdrig_model::plan::Outline;
use ssdrig_model::results::Results;
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_model::verdict::{self, Reference};
use ssdrig_proto::{unix_ns, v1};

use super::folder::remove_if_there;
use super::layout::{Table, ended_key, number};
use super::{Batch, BayReader, Result, Store, StoreError};

/// How many runs go in one commit, so that other work can come between.
const PRUNED_AT_ONCE: usize = 100;

impl Store {
    pub fn baselines(&self) -> Result<Vec<v1::Baseline>> {
        self.all()
    }

    pub fn pin(&self, who: &str, name: &str, id: RunId) -> Result<()> {
        check_name(name)?;
        let (_upkeep, mut batch) = (self.0.upkeep()?, Batch::default());
        let run = self.run(id)?.ok_or_else(|| self.no_run(id))?;
        if run.outcome().is_none() {
            return Err(Complaint::new(format!("run {id} has not ended")).into());
        }
        if Results::of(&run).rows.iter().all(|row| row.trusted().is_none()) {
            return Err(
                Complaint::new(format!("run {id} has no figure that can be trusted")).into()
            );
        }
        let old =
            self.find::<v1::Baseline>(name)?.map(|old| format!(", in place of run {}", old.run));
        batch.put(&v1::Baseline { name: name.to_owned(), run: id.0 });
        let what = format!("pinned run {id} as the baseline {name}{}", old.unwrap_or_default());
        batch.audit(who, what, SystemTime::now());
        self.commit(batch)
    }

    pub fn unpin(&self, who: &str, name: &str) -> Result<()> {
        check_name(name)?;
        let (all, mut batch) = (self.baselines()?, Batch::default());
        let Some(baseline) = all.iter().find(|it| it.name == name) else {
            let names = all.iter().map(|it| it.name.as_str());
            return Err(StoreError::NotFound(Complaint::unknown("baseline", name, names)));
        };
        batch.remove(baseline);
        batch.audit(who, format!("unpinned the baseline {name}"), SystemTime::now());
        self.commit(batch)
    }

    /// The figures that the gates of `plan` need, from those of their baselines that are pinned.
    pub(crate) fn references(&self, plan: &Outline) -> Result<Vec<Reference>> {
        let mut found = Vec::new();
        for v1::Baseline { name, run: id } in self.baselines()? {
            if plan.gates.iter().any(|gate| gate.uses(&name)) {
                let run = self.run(RunId(id))?.ok_or_else(|| self.no_run(RunId(id)))?;
                found.extend(verdict::references(plan, &name, &Results::of(&run)));
            }
        }
        Ok(found)
    }

    /// The keys in [`Table::Ended`] of the runs that ended `before`, and are no baselines.
    fn prunable(&self, before: SystemTime) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let pinned: HashSet<_> = self.baselines()?.into_iter().map(|it| it.run).collect();
        let keys =
            self.0.records.keys(&Table::Ended.key(&[]), &ended_key(unix_ns(before), RunId(0)));
        Ok(keys.filter(move |key| !key.as_ref().is_ok_and(|key| pinned.contains(&number(key)))))
    }

    pub(crate) fn count_prunable(&self, before: SystemTime) -> Result<usize> {
        super::runs::count_keys(self.prunable(before)?)
    }

    /// Deletes the runs that ended `before`, but for baselines. Returns how many.
    pub fn prune(&self, who: &str, before: SystemTime) -> Result<u64> {
        let mut count = 0;
        loop {
            let (_upkeep, mut batch) = (self.0.upkeep()?, Batch::default());
            let (mut doomed, mut bays) = (Vec::new(), Vec::new());
            for key in self.prunable(before)?.take(PRUNED_AT_ONCE) {
                let key = key?;
                doomed.push(RunId(number(&key)));
                bays.extend(self.remove_run(&mut batch, RunId(number(&key)))?);
                batch.unset(key);
            }
            let (Some(first), Some(last)) = (doomed.iter().min(), doomed.iter().max()) else {
                return Ok(count);
            };
            let what = format!("deleted {} runs, from {first} to {last}", doomed.len());
            batch.audit(who, what, SystemTime::now());
            batch.set(Table::LastUsedId.key(&[]), &self.last_used_id()?.max(*last).0);
            self.commit(batch)?;
            // If a crash comes first, the next check removes these.
            for path in bays.iter().flat_map(|bay| [bay.path(), bay.timeline_path()]) {
                remove_if_there(&path)?;
            }
            count += doomed.len() as u64;
        }
    }

    /// Each of a run's records has a key that begins with one of these, but that in [`Table::Ended`].
    pub(super) fn prefixes_of(&self, id: RunId) -> Result<Vec<Vec<u8>>> {
        use Table::{Bays, Damage, Events, Headers, Open, Summaries, Unvisited, Visited};
        let tables = [Summaries, Headers, Open, Events, Bays, Damage, Unvisited, Visited];
        let mut prefixes = Vec::from_iter(tables.map(|table| table.run(id)));
        if let Some(header) = self.header(id)? {
            prefixes.extend([Table::Ids, Table::Progress].map(|table| table.key(&header.key)));
        }
        prefixes.extend(self.visit_keys(id)?);
        Ok(prefixes)
    }

    /// Has `batch` remove a run, but for its key in [`Table::Ended`]. Returns its bays, whose files stay.
    pub(super) fn remove_run(&self, batch: &mut Batch, id: RunId) -> Result<Vec<BayReader>> {
        self.prefixes_of(id)?.into_iter().for_each(|prefix| batch.unset_all(prefix));
        let bays = self.bays(id)?;
        let unfiled = bays.iter().map(|bay| &bay.unfiled).filter(|it| it.samples > 0);
        batch.commit.filed.extend(unfiled.map(|it| it.all_filed()));
        Ok(bays)
    }
}
