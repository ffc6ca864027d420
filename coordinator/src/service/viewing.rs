//! What a viewer sees of the lab: its lists, its hosts, its drives' histories and its troubles.

use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::damage::Damage;
use ssdrig_model::drive::Drive;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::Outline;
use ssdrig_model::run::Summary;
use ssdrig_model::session::HostStatus;
use ssdrig_model::verdict::Reference;
use ssdrig_proto::v1;

use super::{Result, Upkeep, Viewer};
use crate::Error;
use crate::fleet::Fleet;
use crate::store::layout::Visit;
use crate::vitals::Vitals;

/// What may need an operator in the store's care.
#[derive(Debug)]
pub(crate) struct StoreHealth {
    /// Why nothing new may start, if nothing may.
    pub shortage: Option<String>,
    pub damage: Vec<Damage>,
    pub upkeep: Upkeep,
}

impl Viewer {
    /// The queue and the leases, as they were last committed.
    pub fn fleet(&self) -> Result<Arc<Fleet>> {
        self.lab.fleet()
    }

    pub fn vitals(&self) -> Result<&Vitals> {
        Ok(&self.lab.live()?.vitals)
    }

    /// The hosts of `fleet`, with what their agents have said of their clocks.
    pub fn hosts(&self, fleet: &Fleet) -> Result<Vec<HostStatus>> {
        let mut hosts = fleet.hosts();
        let vitals = self.vitals()?.lock();
        for host in &mut hosts {
            host.clock_skew_s = vitals.get(&host.name).and_then(|vitals| vitals.clock_skew_s);
        }
        Ok(hosts)
    }

    /// Up to `limit` runs with numbers below `before`, newest first.
    pub fn runs(&self, before: RunId, limit: usize) -> Result<Vec<Summary>> {
        let mut runs = self.lab.store.summaries(before, limit)?;
        if self.lab.live.is_some() && runs.iter().any(|run| run.outcome.is_none()) {
            let fleet = self.fleet()?;
            for run in &mut runs {
                run.waiting = fleet.waiting(run.id);
            }
        }
        Ok(runs)
    }

    /// How many runs have numbers below `before`. It stops counting at `most`.
    pub fn count_runs(&self, before: RunId, most: usize) -> Result<usize> {
        Ok(self.lab.store.count_runs(before, most)?)
    }

    /// The last `limit` runs to end `since`, the latest first, and how many more have.
    pub fn ended_since(&self, since: SystemTime, limit: usize) -> Result<(Vec<Summary>, usize)> {
        let runs = self.lab.store.ended_since(since, limit)?;
        let all = if runs.len() == limit { self.lab.store.count_ended_since(since)? } else { 0 };
        Ok((runs, all.saturating_sub(limit)))
    }

    /// What the last `limit` runs of a drive found, newest first, and how many runs it has had.
    pub fn visits(&self, drive: &Drive, limit: usize) -> Result<(Vec<Visit>, usize)> {
        let visits = self.lab.store.visits(drive, limit)?;
        let all =
            if visits.len() == limit { self.lab.store.count_visits(drive)? } else { visits.len() };
        Ok((visits, all))
    }

    pub fn baselines(&self) -> Result<Vec<v1::Baseline>> {
        Ok(self.lab.store.baselines()?)
    }

    /// The figures that the gates of `plan` need, from those of their baselines that are pinned.
    pub fn references(&self, plan: &Outline) -> Result<Vec<Reference>> {
        Ok(self.lab.store.references(plan)?)
    }

    pub fn store_health(&self) -> Result<StoreHealth> {
        Ok(StoreHealth {
            shortage: self.lab.store.room()?.shortage(),
            damage: self.lab.store.known_damage(),
            upkeep: self.lab.live()?.upkeep().clone(),
        })
    }

    /// A link that signs a browser in as this caller. `host` is the browser's name for this machine.
    pub fn dashboard_link(&self, host: &str) -> Result<String> {
        let live = self.lab.live()?;
        let site = live.dashboard.ok_or(Error::NotFound(
            "the coordinator serves no dashboard; start it with --http 127.0.0.1:7448".into(),
        ))?;
        Ok(site.link(host, &live.salt, self.digest()))
    }
}
