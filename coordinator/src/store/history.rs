//! Each drive's history: a few figures from each of its runs, so that a trend reads no run.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};
use ssdrig_model::drive::Drive;
use ssdrig_model::health::Health;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::Metric;
use ssdrig_model::results::{Results, Series};
use ssdrig_model::run::{Header, Run};
use ssdrig_proto::{Numbered, unix_ns};

use super::layout::{StepRate, Table, Visit, number, numbered};
use super::runs::count_keys;
use super::{Batch, Result, Store};

/// A visit has the rates of this many of its steps, spread over the plan.
pub(crate) const MAX_RATES: usize = 8;

/// The visits of a run that has ended.
#[derive(Debug)]
pub(crate) struct Rollup(RunId, Vec<Visit>);

impl Store {
    pub(crate) fn next_rollup(&self) -> Result<Option<Rollup>> {
        let Some(key) = self.keys(Table::Unvisited).next().transpose()? else { return Ok(None) };
        let id = RunId(number(&key));
        Ok(Some(self.run(id)?.map_or(Rollup(id, Vec::new()), |run| Rollup::of(&run))))
    }

    /// Newest first.
    pub(crate) fn visits(&self, drive: &Drive, limit: usize) -> Result<Vec<Visit>> {
        self.newest(&[drive.history_key().as_bytes(), &[0]].concat(), u64::MAX, limit)
    }

    pub(crate) fn count_visits(&self, drive: &Drive) -> Result<usize> {
        let key = |run| Table::Visits.key(&numbered(&drive.history_key(), run));
        count_keys(self.records.keys(&key(0), &key(u64::MAX)))
    }

    pub(crate) fn last_health(&self, drive: &Drive) -> Result<Option<Health>> {
        Ok(self.visits(drive, 3)?.into_iter().find_map(|it| it.health).map(Into::into))
    }
}

impl Batch {
    pub fn roll_up(&mut self, Rollup(id, visits): Rollup) {
        visits.iter().for_each(|visit| self.put(visit));
        self.set(
            Table::Visited.run(id),
            &String::from_iter(visits.iter().flat_map(|it| [&it.drive, "\0"])),
        );
        self.unset(Table::Unvisited.run(id));
    }

    pub(super) fn forget_visits(&mut self, store: &Store, id: RunId) -> Result<()> {
        let drives: String = store.records.get(&Table::Visited.run(id))?.unwrap_or_default();
        let visits =
            drives.split_terminator('\0').map(|drive| Table::Visits.key(&numbered(drive, id.0)));
        visits
            .chain([Table::Visited.run(id), Table::Unvisited.run(id)])
            .for_each(|key| self.unset(key));
        Ok(())
    }
}

impl Rollup {
    pub fn of(run: &Run) -> Self {
        let header = &run.header;
        let results = Results::of(run);
        let mut by_bay = BTreeMap::<_, Vec<_>>::new();
        // A volume's figures are not those of its members.
        for series in results.series().into_iter().filter(|_| header.target.stripe_bytes.is_none())
        {
            by_bay.entry(series.last().cell.bay).or_default().push(series);
        }
        let healths = BTreeMap::from_iter(run.checkups.iter().map(|it| (it.bay, &it.health)));
        let method = method(header);
        let visit = |bay| {
            let drive = run.drive_in(bay)?;
            let mut series = by_bay.remove(&bay).unwrap_or_default();
            series.retain(|it| {
                it.last().measurement.is_some_and(|it| it.tallies.transfers().timed_ios() > 0)
            });
            let chosen = series.iter().step_by(series.len().div_ceil(MAX_RATES).max(1));
            let rate = |it: &Series| {
                Some(StepRate {
                    title: it.last().step.title(),
                    mb_per_s: it.estimate(Metric::MbPerS)?.mean,
                })
            };
            Some(Visit {
                drive: drive.history_key(),
                run: header.id.0,
                submitted_unix_ns: unix_ns(header.submitted),
                plan: header.outline.name.clone(),
                method,
                outcome: run.outcome_of(bay)?.number(),
                firmware: drive.firmware.clone(),
                health: healths.get(&bay).map(|it| (*it).into()),
                steps: Some(series.len() as u32),
                rates: chosen.clone().filter_map(rate).collect(),
                notes: BTreeSet::from_iter(chosen.flat_map(Series::doubts).map(|it| it.code))
                    .into_iter()
                    .collect(),
            })
        };
        Self(header.id, (0..header.bays).filter_map(visit).collect())
    }
}

fn method(header: &Header) -> u64 {
    let mut hash =
        Sha256::new_with_prefix(if header.target.together { header.bays } else { 1 }.to_be_bytes());
    header
        .outline
        .steps
        .iter()
        .for_each(|step| hash.update(format!("{}\0{}\0", step.label(), step.summary)));
    header.source.traces.values().for_each(|trace| hash.update(trace.0));
    u64::from_be_bytes(*hash.finalize().first_chunk().expect("a digest is longer"))
}
