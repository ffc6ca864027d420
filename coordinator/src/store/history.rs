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

/// How many runs get their visits in one commit.
const VISITED_AT_ONCE: usize = 100;

impl Store {
    /// Adds the runs that have ended in the queue to their drives' histories.
    pub(crate) fn visit_ended_runs(&self) -> Result<()> {
        loop {
            let keys =
                self.keys(Table::Unvisited).take(VISITED_AT_ONCE).collect::<Result<Vec<_>>>()?;
            if keys.is_empty() {
                return Ok(());
            }
            let (_upkeep, mut batch) = (self.0.upkeep()?, Batch::default());
            for key in keys {
                if let Some(run) = self.run(RunId(number(&key)))? {
                    batch.add_visits(&run);
                }
                batch.unset(key);
            }
            self.commit(batch)?;
        }
    }

    /// The keys of a run's visits.
    pub(super) fn visit_keys(&self, id: RunId) -> Result<Vec<Vec<u8>>> {
        let drives: String = self.0.records.get(&Table::Visited.run(id))?.unwrap_or_default();
        let key = |drive| Table::Visits.key(&numbered(drive, id.0));
        Ok(drives.split_terminator('\0').map(key).collect())
    }

    /// Newest first.
    pub(crate) fn visits(&self, drive: &Drive, limit: usize) -> Result<Vec<Visit>> {
        self.newest(&[drive.history_key().as_bytes(), &[0]].concat(), u64::MAX, limit)
    }

    pub(crate) fn count_visits(&self, drive: &Drive) -> Result<usize> {
        let key = |run| Table::Visits.key(&numbered(&drive.history_key(), run));
        count_keys(self.0.records.keys(&key(0), &key(u64::MAX)))
    }

    pub(crate) fn last_health(&self, drive: &Drive) -> Result<Option<Health>> {
        Ok(self.visits(drive, 3)?.into_iter().find_map(|it| it.health).map(Into::into))
    }
}

impl Batch {
    /// For a run that has ended.
    pub(super) fn add_visits(&mut self, run: &Run) {
        let (id, visits) = (run.header.id, visits_of(run));
        visits.iter().for_each(|visit| self.put(visit));
        self.set(
            Table::Visited.run(id),
            &String::from_iter(visits.iter().flat_map(|it| [&it.drive, "\0"])),
        );
        self.unset(Table::Unvisited.run(id));
    }
}

fn visits_of(run: &Run) -> Vec<Visit> {
    let header = &run.header;
    let results = Results::of(run);
    let mut by_bay = BTreeMap::<_, Vec<_>>::new();
    // A volume's figures are not those of its members.
    for series in results.series().into_iter().filter(|_| header.target.stripe_bytes.is_none()) {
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
    (0..header.bays).filter_map(visit).collect()
}

pub(super) fn method(header: &Header) -> u64 {
    let mut hash =
        Sha256::new_with_prefix(if header.target.together { header.bays } else { 1 }.to_be_bytes());
    for step in &header.outline.steps {
        hash.update(&step.name);
        hash.update([0]);
        match step.fingerprint {
            Some(fingerprint) => hash.update(fingerprint.0.to_be_bytes()),
            None => hash.update(&step.summary),
        }
    }
    u64::from_be_bytes(*hash.finalize().first_chunk().expect("a digest is longer"))
}
