//! Checking the store for damage by reading all of it, and repairing what is found.
//!
//! A check and a repair make the same pass, over sled (the embedded database), the write-ahead log,
//! each run and each I/O trace. A repair also rebuilds what can be rebuilt, and records the rest as
//! lost.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::MutexGuard;
use std::time::SystemTime;

use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_model::timeline::TimelineDetail;
use ssdrig_proto::{parse_trace_hash, time_from_unix_ns, v1};

use super::batch::LostRuns;
use super::folder::{file_name, files_in, remove_if_exists};
use super::keys::{Table, bay_key, trailing_number, trailing_run_id};
use super::layout::BayFileRecord;
use super::records::SledLocation;
use super::{Batch, BayReader, Result, Store, StoreError};
use crate::campaign::StoredCampaign;

/// What a check or a repair found.
#[derive(Debug, Default)]
pub struct CheckReport {
    /// The number of runs that were read.
    pub runs: u64,
    /// The damage that no earlier repair had dealt with.
    pub damage: Vec<Damage>,
}

/// What a pass over the store does about the damage that it finds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum OnDamage {
    Report,
    Repair,
}

impl Store {
    /// Returns the folder in which damaged files are kept.
    pub fn damaged_folder(&self) -> PathBuf {
        self.folder().damaged()
    }

    fn lock_found_damage(&self) -> MutexGuard<'_, Vec<Damage>> {
        self.inner.found_damage.lock().expect("no code panics while it holds this lock")
    }

    /// Returns the damage that has been found so far, and that no repair has dealt with.
    pub(crate) fn known_damage(&self) -> Vec<Damage> {
        let recorded = self.all::<v1::Damage>().unwrap_or_default().into_iter().map(Damage::from);
        let unrepaired = recorded.filter(|damage| !damage.is_repaired);
        unrepaired.chain(self.lock_found_damage().clone()).collect()
    }

    /// Describes the loss of `lost_samples` samples from a bay (a drive's position in a run), and
    /// adds that loss to the known damage. Returns `None` if the count is 0.
    pub(crate) fn report_lost_samples(
        &self,
        bay: &BayReader,
        lost_samples: u64,
    ) -> Result<Option<Damage>> {
        let Some(damage) = bay.describe_loss(lost_samples) else { return Ok(None) };
        // If the run was pruned while it was being read, its missing file is not damage.
        if self.header(bay.run)?.is_none() {
            return Err(self.missing_run_error(bay.run));
        }

        let mut found_damage = self.lock_found_damage();
        let is_run_listed = found_damage.iter().any(|known| known.run == damage.run);
        if !damage.is_repaired && !is_run_listed {
            found_damage.push(damage.clone());
        }
        Ok(Some(damage))
    }

    /// Reads the whole store from the disk, and reports any damage. It calls `pause` after each run
    /// and each trace, so that the caller can limit the load.
    pub fn check(&self, pause: impl FnMut()) -> Result<CheckReport> {
        self.inspect(OnDamage::Report, pause)
    }

    /// Checks the store, keeps each damaged file in the `damaged` folder, and rebuilds whatever can
    /// be rebuilt. Returns what it found. If a run has lost data, its reports still mention the
    /// loss after the repair.
    pub fn repair(&self, who: &str) -> Result<CheckReport> {
        let report = self.inspect(OnDamage::Repair, || {})?;

        let mut batch = Batch::default();
        for recorded in self.all::<v1::Damage>()? {
            // Damage to a run stays on record for the run's reports. Other damage is forgotten.
            if recorded.run.is_some() {
                batch.put(&v1::Damage { repaired: true, ..recorded });
            } else {
                batch.remove(&recorded);
            }
        }
        if report.damage.iter().any(|damage| damage.run.is_some()) {
            batch.note_loss(LostRuns::AllNamed);
        }
        if let Some(first_damage) = report.damage.first() {
            batch.audit(
                who,
                format!("repaired the store, where {first_damage}"),
                SystemTime::now(),
            );
        }
        self.commit(batch)?;

        self.lock_found_damage().clear();
        Ok(report)
    }

    /// Returns the times at which a repair or a restore accepted that data was lost.
    pub(crate) fn loss_times(&self) -> Result<Vec<SystemTime>> {
        self.keys(Table::Losses).map(|key| Ok(time_from_unix_ns(trailing_number(&key?)))).collect()
    }

    /// Records as lost each run in `spool_damage` that never reached the store, so that a request
    /// for the run gets the reason. A spool is the file that holds a run's events until they are
    /// committed to the store.
    pub(crate) fn note_lost_runs(&self, spool_damage: Vec<Damage>) -> Result<()> {
        let _maintenance_guard = self.inner.lock_maintenance()?;
        let mut batch = Batch::default();
        for damage in spool_damage {
            if let Some(id) = damage.run
                && self.header(id)?.is_none()
            {
                let what = format!("it is lost, because {}", damage.description);
                batch.note_damage(&Damage { description: what, is_repaired: true, ..damage });
            }
        }
        self.commit(batch)
    }

    /// Makes the pass that a check and a repair share.
    fn inspect(&self, on_damage: OnDamage, mut pause: impl FnMut()) -> Result<CheckReport> {
        let mut report = CheckReport::default();
        if let Some(cause) = self.find_sled_damage()? {
            let what = format!(
                "sled's files are damaged ({cause}); nothing is lost, because the log has it all"
            );
            report.damage.push(Damage::new(None, what));
            if on_damage == OnDamage::Report {
                // The rest of the pass relies on sled's records, so it has to wait for a repair.
                self.lock_found_damage().clone_from(&report.damage);
                return Ok(report);
            }
            if self.records().sled_location()? == SledLocation::OnDisk {
                self.rebuild_sled()?;
            }
        }

        self.inspect_log(&mut report)?;
        self.inspect_runs(on_damage, &mut pause, &mut report)?;
        self.inspect_traces(on_damage, &mut pause, &mut report)?;
        self.remove_orphaned_bay_files()?;

        // What this pass found replaces what was found before. `known_damage` then adds the damage
        // that is recorded in the store.
        self.lock_found_damage().clone_from(&report.damage);
        report.damage = self.known_damage();
        report.damage.sort_by_key(|damage| damage.run);
        Ok(report)
    }

    /// Checks the log, and rewrites it if it is damaged. Even a plain check does the rewrite,
    /// because a commit that both copies of the log lack exists only in sled, and a crash before
    /// the next repair would lose that commit.
    fn inspect_log(&self, report: &mut CheckReport) -> Result<()> {
        let Some(damage) = self.records().check_log()? else { return Ok(()) };
        if self.disk_space()?.is_full() {
            report.damage.push(Damage::new(None, format!("{damage}; nothing is lost")));
            return Ok(());
        }
        self.records().rewrite_log()?;
        self.note_harmless_damage([damage.describe_rewrite()])
    }

    /// Reads every run, newest first.
    fn inspect_runs(
        &self,
        on_damage: OnDamage,
        mut pause: impl FnMut(),
        report: &mut CheckReport,
    ) -> Result<()> {
        let mut before = self.highest_stored_run_id()?.0 + 1;
        while let Some(summary) = self.newest::<v1::RunSummary>(&[], before, 1)?.pop() {
            before = summary.id;
            let id = RunId(summary.id);
            match self.inspect_run(id, on_damage) {
                Ok(damage) => report.damage.extend(damage),
                // The run was pruned while it was being read.
                Err(StoreError::NotFound(_)) => continue,
                Err(StoreError::Damaged(what)) => report.damage.push(Damage::new(Some(id), what)),
                Err(error) => return Err(error),
            }
            report.runs += 1;
            pause();
        }
        Ok(())
    }

    fn inspect_run(&self, id: RunId, on_damage: OnDamage) -> Result<Vec<Damage>> {
        // The events are decoded to prove that they can be, and are then dropped.
        let run =
            self.apply_stored_events(id, |_, _| {})?.ok_or_else(|| self.missing_run_error(id))?;

        let mut new_damage = Vec::new();
        for bay in self.bays(id)? {
            bay.open_samples()?.evict_from_page_cache();
            let lost_samples = bay.index_steps()?.lost_samples;
            if let Some(damage) = self.report_lost_samples(&bay, lost_samples)?
                && !damage.is_repaired
            {
                new_damage.push(damage);
                if on_damage == OnDamage::Repair {
                    self.accept_lost_samples(&bay, lost_samples)?;
                }
            }

            if bay.needs_saved_timeline()
                && let Some(damage) = self.inspect_timeline(&run, bay, on_damage)?
            {
                new_damage.push(damage);
            }
        }
        Ok(new_damage)
    }

    /// Records that a bay has lost samples. Its file is copied to the `damaged` folder and not
    /// moved there, because its intact frames are still read.
    fn accept_lost_samples(&self, bay: &BayReader, lost_samples: u64) -> Result<()> {
        let _maintenance_guard = self.inner.lock_maintenance()?;
        let path = bay.samples_path();
        if path.exists() {
            let copy_path = self.folder().unused_damaged_path(&path)?;
            // A bad sector makes the copy fail, and that must not stop the repair.
            let _ = fs::copy(path, copy_path);
        }

        // The record is read again, because a flush may have changed it since `bay` was made.
        let mut batch = Batch::default();
        let key = bay_key(bay.run, bay.bay);
        if let Some(record) = self.records().get::<BayFileRecord>(&key)? {
            batch.set(key, &BayFileRecord { lost_samples, ..record });
        }
        self.commit(batch)
    }

    /// Checks a bay's saved timeline, which summarises its samples for charts. A missing timeline
    /// is not damage, because a crash may have come before it was saved. Even a plain check
    /// rebuilds a missing timeline.
    fn inspect_timeline(
        &self,
        run: &Run,
        bay: BayReader,
        on_damage: OnDamage,
    ) -> Result<Option<Damage>> {
        let frames = bay.open_timeline()?;
        frames.evict_from_page_cache();
        if frames.read(0).is_some() {
            return Ok(None);
        }

        let path = bay.timeline_path();
        let is_missing = !path.exists();
        let should_rebuild = is_missing || on_damage == OnDamage::Repair;
        if should_rebuild && !self.disk_space()?.is_full() {
            let _maintenance_guard = self.inner.lock_maintenance()?;
            self.folder().move_to_damaged(&path)?;
            if bay.samples_path().exists() {
                bay.save_timeline(TimelineDetail::for_one_bay(&run.header))?;
            }
        }

        if is_missing {
            return Ok(None);
        }
        let what = format!("the timeline {} is damaged; nothing is lost", path.display());
        Ok(Some(Damage::new(None, what)))
    }

    /// Reads every stored trace, and then looks for any that are needed but missing.
    fn inspect_traces(
        &self,
        on_damage: OnDamage,
        mut pause: impl FnMut(),
        report: &mut CheckReport,
    ) -> Result<()> {
        for hash in self.library().hashes()? {
            if !self.library().file_matches_hash(hash).unwrap_or(false) {
                let path = self.library().path(hash);
                let what =
                    format!("the trace {} is damaged; submit its plan again", path.display());
                report.damage.push(Damage::new(None, what));
                if on_damage == OnDamage::Repair {
                    fs::rename(&path, path.with_extension("damaged"))?;
                }
            }
            pause();
        }
        report.damage.extend(self.missing_traces()?);
        Ok(())
    }

    /// Reports each missing trace that a campaign or an unfinished run needs. The user is free to
    /// delete any other trace.
    pub(super) fn missing_traces(&self) -> Result<Vec<Damage>> {
        let mut plans = Vec::new();
        for campaign in self.all::<StoredCampaign>()? {
            for plan in campaign.plans {
                plans.push((format!("the campaign {}", campaign.name), plan));
            }
        }
        for key in self.keys(Table::OpenRuns) {
            let id = trailing_run_id(&key?);
            if let Some(header) = self.header(id)?
                && let Some(plan) = header.source
            {
                plans.push((format!("run {id}"), plan));
            }
        }

        let mut messages = BTreeSet::new();
        for (needed_by, plan) in plans {
            for (name, hash) in plan.traces {
                if !self.library().has(parse_trace_hash(&hash)?) {
                    messages.insert(format!(
                        "the trace {name}, which {needed_by} needs, is missing; \
                         submit its plan again"
                    ));
                }
            }
        }
        Ok(messages.into_iter().map(|what| Damage::new(None, what)).collect())
    }

    /// Removes bays' files that belong to no run. A crash during a prune or an import can leave
    /// such files.
    fn remove_orphaned_bay_files(&self) -> Result<()> {
        // Listing can fail if files vanish meanwhile. The next check then tries again.
        for path in files_in(&self.folder().bays()).unwrap_or_default() {
            let run_number = file_name(&path).split('-').next().unwrap_or_default();
            let Ok(id) = run_number.parse() else { continue };
            let summary_key = Table::Summaries.run_key(id);
            if self.records().contains(&summary_key)? {
                continue;
            }

            // An import moves its files into `bays/` before it commits its run, and holds this lock
            // in between. So a file is an orphan only if its run is still missing under the lock.
            let _maintenance_guard = self.inner.lock_maintenance()?;
            if !self.records().contains(&summary_key)? {
                remove_if_exists(&path)?;
            }
        }
        Ok(())
    }
}
