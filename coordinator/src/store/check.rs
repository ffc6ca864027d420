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
use ssdrig_proto::{time, trace_hash, unix_ns, v1};

use super::bays::SAMPLES_PER_TIMELINE;
use super::database::{Database, Seal};
use super::folder::{copy_files, files_in, remove_if_there};
use super::layout::{BayFile, Campaign, Table, bay_key, number};
use super::log::LogReader;
use super::opening::replay;
use super::{Batch, BayReader, Purpose, Result, Store, StoreError};

/// Commits wait while sled's files are copied, so a larger store is read only through sled. Most of that is
/// not in its cache.
const MAX_COPIED_BYTES: u64 = 16 << 20;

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
            batch.set(Table::Losses.key(&unix_ns(SystemTime::now()).to_be_bytes()), &());
        }
        if !checked.damage.is_empty() {
            let what = format!("repaired the store, where {}", checked.damage[0]);
            batch.audit(who, what, SystemTime::now());
        }
        self.commit(batch)?;
        self.findings().clear();
        Ok(checked)
    }

    /// When each repair accepted that a run had lost something.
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

    /// What is wrong with sled's files, if anything is.
    fn find_fault_in_sled(&self) -> Result<Option<String>> {
        let records = &self.0.records;
        if records.writer()?.is_in_memory {
            let is_changed =
                Seal::read(&records.folder)?.is_some_and(|it| !it.matches(&records.folder));
            return Ok(is_changed.then(|| "they are not as they were sealed".to_owned()));
        }
        let (sum, read) = records.read(|it| Ok((it.database.sum, it.database.read_all())))?;
        if let Err(error) = read() {
            return Ok(Some(error.cause()));
        }
        let may_hide = self.0.purpose == Purpose::Coordinator && sum.bytes <= MAX_COPIED_BYTES;
        // sled tidies its files at any time, which can spoil a copy, but hardly three.
        if may_hide
            && self.room()?.takes_results()
            && (0..3).all(|_| matches!(self.copy_of_sled_is_whole(), Ok(false)))
        {
            return Ok(Some("they lack some of what was written".to_owned()));
        }
        Ok(None)
    }

    /// sled has no way to read past its cache, so this opens a copy of its files.
    fn copy_of_sled_is_whole(&self) -> Result<bool> {
        let (records, copy) = (&self.0.records, self.0.records.folder.draft()?);
        let sum = records.read(|contents| {
            contents.database.flush()?;
            copy_files(&records.folder.sled(), copy.path())?;
            Ok(contents.database.sum)
        })?;
        match Database::open(copy.path()).and_then(|database| database.read_all()()) {
            Err(StoreError::Damaged(_)) => Ok(false),
            found => Ok(found? == sum),
        }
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

    /// Replaces sled while the store is open. Commits wait meanwhile.
    fn rebuild_sled(&self) -> Result<()> {
        let records = &self.0.records;
        let writer = records.writer()?;
        let reader = LogReader::open(&records.folder, writer.log.generation)?;
        if reader.walk(0, Some(writer.log.bytes), |_| Ok(()))?.has_gap {
            return Err(StoreError::Damaged("so is its log; stop the coordinator first".into()));
        }
        let mut contents = records.contents.write().map_err(|_| StoreError::Closed)?;
        *contents = None;
        records.folder.move_aside(&records.folder.sled())?;
        let database = Database::open(&records.folder.sled())?;
        *contents = Some(replay(&reader, Some(writer.log.bytes), database)?.contents);
        Ok(())
    }

    /// Puts the store in order after commits have been lost, while the runs `open_then` were open.
    pub(super) fn salvage(&self, open_then: BTreeSet<RunId>) -> Result<()> {
        let mut batch = Batch::default();
        let what = "both copies of the store's log had lost the same commits: \
                    check the tokens, the campaigns, the baselines and the list of runs";
        batch.note_damage(&Damage::new(None, what));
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
        let (mut batch, mut ids, mut with_files) = (Batch::default(), BTreeSet::new(), Vec::new());
        for table in [Table::Summaries, Table::Headers, Table::Open, Table::Events, Table::Bays] {
            for key in self.keys(table) {
                ids.insert(RunId(number(&key?[..9])));
            }
        }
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
        let (mut run, mut lacks_events) = (Run::new(header.try_into()?), false);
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
