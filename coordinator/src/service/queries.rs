//! A viewer's queries about the lab's hosts, runs, drives, baselines and store. None of them
//! changes anything.

use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::baseline::BaselineFigure;
use ssdrig_model::damage::Damage;
use ssdrig_model::drive::Drive;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::Outline;
use ssdrig_model::run::{Run, RunFilter, RunSummary};
use ssdrig_model::session::HostStatus;
use ssdrig_proto::v1;

use super::access::Viewer;
use super::lab::MaintenanceStatus;
use crate::error::Error;
use crate::fleet::Fleet;
use crate::live_stats::LiveStats;
use crate::store::layout::HistoryEntry;

/// The problems with the store that may need an operator.
#[derive(Debug)]
pub(crate) struct StoreHealth {
    /// A sentence about the disk's free space, if there is too little for new runs to start.
    pub shortage: Option<String>,
    pub damage: Vec<Damage>,
    pub maintenance: MaintenanceStatus,
}

/// The runs that have ended since some time.
#[derive(Debug)]
pub(crate) struct EndedRuns {
    /// The runs that ended last, with the latest first.
    pub latest: Vec<RunSummary>,
    /// How many more runs have ended since that time.
    pub left_out: usize,
}

/// What one drive's runs have found.
#[derive(Debug)]
pub(crate) struct DriveHistory {
    /// One record for each of the drive's latest runs, newest first.
    pub latest: Vec<HistoryEntry>,
    /// How many runs the drive has had in all.
    pub total_runs: usize,
}

/// Whether [`Viewer::load_run`] keeps the run's timelines (summaries of its samples over time),
/// which only charts need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Timelines {
    Keep,
    Discard,
}

impl Viewer {
    /// Returns a snapshot of the hosts, the queue and the leases, as they were last committed.
    pub fn fleet(&self) -> Result<Arc<Fleet>, Error> {
        self.lab.fleet()
    }

    /// Returns the live statistics of each host and drive.
    pub fn live_stats(&self) -> Result<&LiveStats, Error> {
        Ok(&self.lab.coordinator()?.live_stats)
    }

    /// Returns the hosts of `fleet`. The fleet does not know their clock skews, so those are added
    /// from the live statistics.
    pub fn hosts(&self, fleet: &Fleet) -> Result<Vec<HostStatus>, Error> {
        let mut hosts = fleet.host_statuses();
        let stats_by_host = self.live_stats()?.lock();
        for host in &mut hosts {
            host.clock_skew_s = stats_by_host.get(&host.name).and_then(|stats| stats.clock_skew_s);
        }
        Ok(hosts)
    }

    /// Returns one of the [hosts](Self::hosts).
    pub fn host(&self, fleet: &Fleet, name: &str) -> Result<HostStatus, Error> {
        let clock_skew_s = self.live_stats()?.lock().get(name).and_then(|stats| stats.clock_skew_s);
        Ok(HostStatus { clock_skew_s, ..fleet.host_status(name)? })
    }

    pub fn coordinator_started(&self) -> Result<SystemTime, Error> {
        Ok(self.lab.coordinator()?.started)
    }

    /// Describes the drive that was at `address` in `run`, or else in the last run that had one
    /// there.
    pub fn former_drive(&self, address: &str, run: Option<RunId>) -> Result<Drive, Error> {
        let unknown = || Error::NotFound("The lab has no such drive, and no run on one.".into());
        let mut filter = RunFilter::default();
        filter.on.add("drive", address).map_err(|_| unknown())?;
        let last_run = || self.runs(&filter, |run| !run.imported, RunId(u64::MAX), 1);
        let id = match run {
            Some(id) => id,
            None => last_run()?.first().ok_or_else(unknown)?.id,
        };
        let mut drives = self.lab.store.drives_of(id)?.into_iter();
        drives.find(|drive| drive.address() == address && !drive.is_imported()).ok_or_else(unknown)
    }

    /// Returns up to `limit` runs with numbers below `before`, newest first. They are the runs that
    /// match `filter`, and for which `is_wanted` is true as well.
    pub fn runs(
        &self,
        filter: &RunFilter,
        is_wanted: impl Fn(&RunSummary) -> bool,
        before: RunId,
        limit: usize,
    ) -> Result<Vec<RunSummary>, Error> {
        let matcher = filter.matcher(SystemTime::now());
        let found = self.lab.store.search_runs(&matcher, before, is_wanted);
        let mut runs: Vec<_> = found.take(limit).collect::<Result<_, _>>()?;

        // What an unfinished run is waiting for is never stored, so it has to come from the fleet.
        let has_open_run = runs.iter().any(|run| run.outcome.is_none());
        if has_open_run && self.lab.has_coordinator() {
            let fleet = self.fleet()?;
            for run in &mut runs {
                run.waiting = fleet.wait_reason(run.id);
            }
        }
        Ok(runs)
    }

    /// Counts the runs that [`Self::runs`] would return if it had no limit.
    pub fn count_matching_runs(
        &self,
        filter: &RunFilter,
        is_wanted: impl Fn(&RunSummary) -> bool,
        before: RunId,
    ) -> Result<usize, Error> {
        let matcher = filter.matcher(SystemTime::now());
        let mut count = 0;
        for run in self.lab.store.search_runs(&matcher, before, is_wanted) {
            run?;
            count += 1;
        }
        Ok(count)
    }

    /// Counts the runs with numbers below `before`, and stops counting at `max`.
    pub fn count_runs(&self, before: RunId, max: usize) -> Result<usize, Error> {
        Ok(self.lab.store.count_runs(before, max)?)
    }

    /// Returns the last `limit` runs that have ended since the time `since`.
    pub fn runs_ended_since(&self, since: SystemTime, limit: usize) -> Result<EndedRuns, Error> {
        let latest = self.lab.store.ended_since(since, limit)?;
        let mut left_out = 0;
        if latest.len() == limit {
            left_out = self.lab.store.count_ended_since(since)?.saturating_sub(limit);
        }
        Ok(EndedRuns { latest, left_out })
    }

    /// Reads a whole run into memory, as it is now.
    pub fn load_run(&self, id: RunId, timelines: Timelines) -> Result<Run, Error> {
        let store = &self.lab.store;
        let mut run = store.run(id)?.ok_or_else(|| store.missing_run_error(id))?;
        for bay in store.bays(id)? {
            // Even a timeline that is discarded is read, in order to find damage to its samples.
            let (timeline, damage) = store.timeline(&run.header, &bay)?;
            if let Some(damage) = damage {
                run.damage.push(damage);
            }
            if timelines == Timelines::Keep || run.header.outline.needs_timelines() {
                run.timelines.insert(bay.bay, timeline);
            }
        }
        Ok(run)
    }

    /// Reads a run without any of its samples, or returns `None` if there is no such run.
    pub fn find_run(&self, id: RunId) -> Result<Option<Run>, Error> {
        Ok(self.lab.store.run(id)?)
    }

    /// Reads a run as it is now, with the timelines of only these `bays`.
    pub fn load_run_with_timelines_of(&self, id: RunId, bays: &[u32]) -> Result<Run, Error> {
        let store = &self.lab.store;
        let mut run = store.run(id)?.ok_or_else(|| store.missing_run_error(id))?;
        for bay in store.bays(id)?.iter().filter(|bay| bays.contains(&bay.bay)) {
            let (timeline, damage) = store.timeline(&run.header, bay)?;
            run.damage.extend(damage);
            run.timelines.insert(bay.bay, timeline);
        }
        Ok(run)
    }

    /// Returns how many rows (one for each drive in each step) a run has if none of its steps is
    /// retried. Only the run's header is read. The count is 0 if there is no such run.
    pub fn count_rows(&self, id: RunId) -> Result<usize, Error> {
        let Some(header) = self.lab.store.header(id)? else { return Ok(0) };
        let steps = header.outline.map_or(0, |outline| outline.steps.len());
        Ok(header.bays as usize * steps)
    }

    /// Returns what the last `limit` runs of `drive` found.
    pub fn drive_history(&self, drive: &Drive, limit: usize) -> Result<DriveHistory, Error> {
        let latest = self.lab.store.drive_history(drive, limit)?;
        let may_have_more = latest.len() == limit;
        let total_runs =
            if may_have_more { self.lab.store.count_history_entries(drive)? } else { latest.len() };
        Ok(DriveHistory { latest, total_runs })
    }

    pub fn baselines(&self) -> Result<Vec<v1::Baseline>, Error> {
        Ok(self.lab.store.baselines()?)
    }

    /// Returns the baseline figures that the gates (pass-or-fail limits) of `plan` compare with. A
    /// gate gets no figure if no run has been pinned under its baseline's name.
    pub fn baseline_figures(&self, plan: &Outline) -> Result<Vec<BaselineFigure>, Error> {
        Ok(self.lab.store.baseline_figures(plan)?)
    }

    pub fn store_health(&self) -> Result<StoreHealth, Error> {
        Ok(StoreHealth {
            shortage: self.lab.store.disk_space()?.shortage(),
            damage: self.lab.store.known_damage(),
            maintenance: self.lab.coordinator()?.maintenance().clone(),
        })
    }
}
