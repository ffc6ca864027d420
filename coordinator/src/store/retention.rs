//! What is kept: baselines, which stay, and old runs, which go.

use std::collections::HashSet;
use std::time::SystemTime;

use ssdrig_model::ids::RunId;
use ssdrig_model::plan::Outline;
use ssdrig_model::results::Results;
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_model::verdict::{self, Reference};
use ssdrig_proto::{unix_ns, v1};

use super::journal::Change;
use super::layout::{Table, ended_key, number};
use super::{Batch, Result, Store, StoreError, missing};

/// How many runs go in one commit, so that other work can come between.
const PRUNED_AT_ONCE: usize = 100;

impl Store {
    pub fn baselines(&self) -> Result<Vec<v1::Baseline>> {
        self.all()
    }

    /// With no `run`, it unpins the name.
    pub fn pin(&self, who: &str, name: &str, run: Option<RunId>) -> Result<()> {
        self.change(|batch| self.pin_into(batch, who, name, run))
    }

    pub(crate) fn pin_into(
        &self,
        batch: &mut Batch,
        who: &str,
        name: &str,
        run: Option<RunId>,
    ) -> Result<()> {
        check_name(name)?;
        let Some(id) = run else {
            let all = self.baselines()?;
            let unknown = || {
                StoreError::NotFound(Complaint::unknown(
                    "baseline",
                    name,
                    all.iter().map(|it| it.name.as_str()),
                ))
            };
            batch.remove(all.iter().find(|it| it.name == name).ok_or_else(unknown)?);
            return batch.audit(self, who, format!("unpinned the baseline {name}"));
        };
        let run = self.run(id)?.ok_or_else(|| StoreError::no_run(id))?;
        if run.outcome().is_none() {
            return Err(Complaint::new(format!("run {id} has not ended")).into());
        } else if Results::of(&run).rows.iter().all(|row| row.trusted().is_none()) {
            return Err(
                Complaint::new(format!("run {id} has no figure that can be trusted")).into()
            );
        }
        let old =
            self.find::<v1::Baseline>(name)?.map(|old| format!(", in place of run {}", old.run));
        batch.put(&v1::Baseline { name: name.to_owned(), run: id.0 });
        batch.audit(
            self,
            who,
            format!("pinned run {id} as the baseline {name}{}", old.unwrap_or_default()),
        )
    }

    /// The figures that the gates of `plan` need, from those of their baselines that are pinned.
    pub(crate) fn references(&self, plan: &Outline) -> Result<Vec<Reference>> {
        let mut found = Vec::new();
        for v1::Baseline { name, run } in self.baselines()? {
            if plan.gates.iter().any(|gate| gate.uses(&name)) {
                let run = self.run(RunId(run))?.ok_or_else(missing)?;
                found.extend(verdict::references(plan, &name, &Results::of(&run)));
            }
        }
        Ok(found)
    }

    /// Deletes the runs that ended `before`, but for baselines. Returns how many.
    pub fn prune(&self, who: &str, before: SystemTime) -> Result<u64> {
        let mut all = 0;
        while let count @ 1.. = self.change(|batch| self.prune_some(batch, who, before))? {
            all += count;
        }
        Ok(all)
    }

    pub(crate) fn prune_some(
        &self,
        batch: &mut Batch,
        who: &str,
        before: SystemTime,
    ) -> Result<u64> {
        let pinned: HashSet<_> = self.baselines()?.into_iter().map(|it| it.run).collect();
        let mut doomed = Vec::new();
        for key in self.records.keys(&Table::Ended.key(&[]), &ended_key(unix_ns(before), RunId(0)))
        {
            let key = key?;
            if doomed.len() == PRUNED_AT_ONCE {
                break;
            } else if !pinned.contains(&number(&key)) {
                doomed.push(RunId(number(&key)));
                batch.unset(key);
            }
        }
        doomed.sort_unstable();
        for id in &doomed {
            let key = self.header(*id)?.ok_or_else(missing)?.key;
            let parts = self.records.keys(
                &Table::Progress.key(&key),
                &Table::Progress.key(&[&key[..], &[0xff; 4]].concat()),
            );
            let own = [Table::Summaries.run(*id), Table::Headers.run(*id), Table::Ids.key(&key)];
            own.into_iter()
                .map(Ok)
                .chain(parts)
                .chain(self.page_keys(*id, 0))
                .try_for_each(|key| key.map(|key| batch.unset(key)))?;
            batch.forget_visits(self, *id)?;
            batch.changes.all.push(Change { samples_of: Some(id.0), ..Change::default() });
        }
        if let Some((first, last)) = doomed.first().zip(doomed.last()) {
            batch.audit(
                self,
                who,
                format!("deleted {} runs, from {first} to {last}", doomed.len()),
            )?;
        }
        Ok(doomed.len() as u64)
    }
}
