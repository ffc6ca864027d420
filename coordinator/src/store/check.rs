//! Finding damage by reading everything, and repairing it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::MutexGuard;
use std::time::SystemTime;

use ssdrig_model::damage::Damage;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_model::timeline::Detail;
use ssdrig_proto::{time, trace_hash, v1};

use super::bays::SAMPLES_PER_TIMELINE;
use super::folder::{files_in, remove_if_there};
use super::layout::{BayFile, Campaign, Table, bay_key, number};
use super::{Batch, BayReader, Result, Store, StoreError};

#[derive(Debug, Default)]
pub struct Checked {
    /// How many were read.
    pub runs: u64,
    /// That which no repair has dealt with.
    pub damage: Vec<Damage>,
}

impl Store {
    /// The folder in which damaged files are kept.
    pub fn damaged_folder(&self) -> PathBuf {
        self.0.records.folder.damaged()
    }

    fn findings(&self) -> MutexGuard<'_, Vec<Damage>> {
        self.0.findings.lock().expect("nothing panics with it")
    }

    /// The damage that is known, and that no repair has dealt with.
    pub(crate) fn known_damage(&self) -> Vec<Damage> {
        let recorded = self.all::<v1::Damage>().unwrap_or_default().into_iter().map(Damage::from);
        recorded.filter(|it| !it.is_repaired).chain(self.findings().clone()).collect()
    }

    /// What it means that a reader could not read `lost` samples of `bay`.
    pub(crate) fn found_lost(&self, bay: &BayReader, lost: u64) -> Result<Option<Damage>> {
        let Some(damage) = bay.damage(lost) else { return Ok(None) };
        if self.header(bay.id)?.is_none() {
            return Err(self.no_run(bay.id));
        }
        let mut findings = self.findings();
        if !damage.is_repaired && findings.iter().all(|known| known.run != damage.run) {
            findings.push(damage.clone());
        }
        Ok(Some(damage))
    }

    /// Reads everything from the disk. It calls `pause` between runs.
    pub fn check(&self, pause: impl FnMut()) -> Result<Checked> {
        self.inspect(false, pause)
    }

    /// Checks the store, keeps each damaged file aside, and makes again what can be made from the rest.
    /// Returns what it found. A run that has lost anything goes on saying so.
    pub fn repair(&self, who: &str) -> Result<Checked> {
        let checked = self.inspect(true, || {})?;
        let mut batch = Batch::default();
        for recorded in self.all::<v1::Damage>()? {
            match recorded.run {
                Some(_) => batch.put(&v1::Damage { repaired: true, ..recorded }),
                None => batch.remove(&recorded),
            }
        }
        if checked.damage.iter().any(|damage| damage.run.is_some()) {
            batch.note_loss(false);
        }
        if !checked.damage.is_empty() {
            let what = format!("repaired the store, where {}", checked.damage[0]);
            batch.audit(who, what, SystemTime::now());
        }
        self.commit(batch)?;
        self.findings().clear();
        Ok(checked)
    }

    /// When each repair or restore accepted that something was lost.
    pub(crate) fn losses(&self) -> Result<Vec<SystemTime>> {
        self.keys(Table::Losses).map(|key| Ok(time(number(&key?)))).collect()
    }

    /// Of the runs whose `spools` are damaged, those that never reached the store are lost. Whoever asks
    /// for one is then told so.
    pub(crate) fn note_lost_runs(&self, spools: Vec<Damage>) -> Result<()> {
        let (_upkeep, mut batch) = (self.0.upkeep()?, Batch::default());
        for damage in spools {
            if let Some(id) = damage.run
                && self.header(id)?.is_none()
            {
                let what = format!("it is lost, because {}", damage.what);
                batch.note_damage(&Damage { what, is_repaired: true, ..damage });
            }
        }
        self.commit(batch)
    }

    fn inspect(&self, mends: bool, mut pause: impl FnMut()) -> Result<Checked> {
        let (records, mut checked) = (&self.0.records, Checked::default());
        if let Some(fault) = self.find_fault_in_sled()? {
            let what = format!(
                "sled's files are damaged ({fault}); nothing is lost, because the log has it all"
            );
            checked.damage.push(Damage::new(None, what));
            if !mends {
                self.findings().clone_from(&checked.damage);
                return Ok(checked);
            }
            if !records.writer()?.is_in_memory {
                self.rebuild_sled()?;
            }
        }
        if let Some(fault) = records.check_log()? {
            // A crash would lose whatever both copies lack, so this does not wait for a repair.
            if self.room()?.is_full() {
                checked.damage.push(Damage::new(None, format!("{fault}; nothing is lost")));
            } else {
                records.rewrite_log()?;
                self.note_healed([format!("{fault}, and was written again")])?;
            }
        }
        let mut id = self.last_id()?.0 + 1;
        while let Some(summary) = self.newest::<v1::RunSummary>(&[], id, 1)?.pop() {
            id = summary.id;
            match self.inspect_run(RunId(id), mends) {
                Ok(damage) => checked.damage.extend(damage),
                Err(StoreError::NotFound(_)) => continue,
                Err(StoreError::Damaged(what)) => {
                    checked.damage.push(Damage::new(Some(RunId(id)), what))
                }
                Err(error) => return Err(error),
            }
            checked.runs += 1;
            pause();
        }
        for hash in self.0.library.hashes()? {
            if !self.0.library.is_sound(hash).unwrap_or(false) {
                let path = self.0.library.path(hash);
                let what =
                    format!("the trace {} is damaged; submit its plan again", path.display());
                checked.damage.push(Damage::new(None, what));
                if mends {
                    fs::rename(&path, path.with_extension("damaged"))?;
                }
            }
            pause();
        }
        checked.damage.extend(self.missing_traces()?);
        self.remove_pruned_files()?;
        self.findings().clone_from(&checked.damage);
        checked.damage = self.known_damage();
        checked.damage.sort_by_key(|damage| damage.run);
        Ok(checked)
    }

    /// The traces that a campaign or an open run needs, and that are gone. Any other may be deleted.
    pub(super) fn missing_traces(&self) -> Result<Vec<Damage>> {
        let mut plans = Vec::new();
        for Campaign { name, plans: sources, .. } in self.all()? {
            plans.extend(sources.into_iter().map(|plan| (format!("the campaign {name}"), plan)));
        }
        for key in self.keys(Table::Open) {
            let id = RunId(number(&key?));
            let source = self.header(id)?.and_then(|header| header.source);
            plans.extend(source.map(|plan| (format!("run {id}"), plan)));
        }
        let mut missing = BTreeSet::new();
        for (user, plan) in plans {
            for (name, hash) in plan.traces {
                if !self.0.library.has(trace_hash(&hash)?) {
                    missing.insert(format!(
                        "the trace {name}, which {user} needs, is missing; submit its plan again"
                    ));
                }
            }
        }
        Ok(missing.into_iter().map(|what| Damage::new(None, what)).collect())
    }

    fn inspect_run(&self, id: RunId, mends: bool) -> Result<Vec<Damage>> {
        let run = self.fold(id, |_, _| {})?.ok_or_else(|| self.no_run(id))?;
        let mut found = Vec::new();
        for bay in self.bays(id)? {
            bay.frames()?.bypass_cache();
            let lost = bay.survey()?.lost;
            if let Some(damage) = self.found_lost(&bay, lost)?.filter(|it| !it.is_repaired) {
                found.push(damage);
                if mends {
                    self.accept_loss(&bay, lost)?;
                }
            }
            if bay.file.samples >= SAMPLES_PER_TIMELINE {
                found.extend(self.inspect_timeline(&run, bay, mends)?);
            }
        }
        Ok(found)
    }

    /// The file stays in use, because its sound frames are still read from it.
    fn accept_loss(&self, bay: &BayReader, lost: u64) -> Result<()> {
        let (_upkeep, mut batch) = (self.0.upkeep()?, Batch::default());
        if bay.path().exists() {
            // A bad sector ends the copy, and must not end the repair.
            let _ = fs::copy(bay.path(), self.0.records.folder.place_aside(&bay.path())?);
        }
        let key = bay_key(bay.id, bay.bay);
        if let Some(file) = self.0.records.get::<BayFile>(&key)? {
            batch.set(key, &BayFile { lost, ..file });
        }
        self.commit(batch)
    }

    /// A timeline that is missing is simply made, because a crash may have come before it was.
    fn inspect_timeline(&self, run: &Run, bay: BayReader, mends: bool) -> Result<Option<Damage>> {
        let (frames, path) = (bay.timeline_frames()?, bay.timeline_path());
        frames.bypass_cache();
        if frames.read(0).is_some() {
            return Ok(None);
        }
        let what = format!("the timeline {} is damaged; nothing is lost", path.display());
        let damage = path.exists().then(|| Damage::new(None, what));
        if (mends || damage.is_none()) && !self.room()?.is_full() {
            let _upkeep = self.0.upkeep()?;
            self.0.records.folder.move_aside(&path)?;
            if bay.path().exists() {
                bay.save_timeline(Detail::for_one_bay(&run.header))?;
            }
        }
        Ok(damage)
    }

    /// Removes the files of bays that a crash has left without a run.
    fn remove_pruned_files(&self) -> Result<()> {
        // A folder's files may vanish while they are listed, and the next check then gets the rest.
        for path in files_in(&self.0.records.folder.bays()).unwrap_or_default() {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let Some(id) = name.split('-').next().and_then(|id| id.parse().ok()) else { continue };
            let is_orphan = || {
                Ok::<_, StoreError>(self.0.records.get_bytes(&Table::Summaries.run(id))?.is_none())
            };
            if is_orphan()? {
                let _upkeep = self.0.upkeep()?;
                if is_orphan()? {
                    remove_if_there(&path)?;
                }
            }
        }
        Ok(())
    }
}
