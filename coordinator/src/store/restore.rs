//! Making a home from a backup. All that is sound in it is saved, and the rest is named.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::text::Complaint;
use ssdrig_proto::{time, unix_ns, v1};

use super::backup::{Index, MAGIC, Piece, SEED};
use super::backup_file::first_line;
use super::block::unpack;
use super::contents::Change;
use super::filing::RunFiles;
use super::folder::{StoreFolder, files_in, remove_if_there, sync_path, try_lock};
use super::frame::{Frames, HEADER_BYTES};
use super::layout::{BayFile, Campaign, FORMAT, Grant, Restoration, Table, bay_key};
use super::{Batch, Purpose, Result, Store, StoreError, format_1};
use crate::{RunIds, config};

/// People know the numbers of the runs that came after a backup, so a restore skips at least this many.
const SKIPPED_RUNS: u64 = 1000;

/// The folders in which restores work begin with this.
const DRAFT_PREFIX: &str = "restoring";

/// A file with no backup's first line is taken for a damaged backup if it has a sound frame this early.
const FIRST_FRAME_WITHIN_BYTES: u64 = 4 << 20;

const AUDITED_IN_PART: &str = "restored a damaged backup";

#[derive(Debug, Default)]
pub struct Restored {
    pub runs: u64,
    /// The first release did not record this.
    pub taken: Option<SystemTime>,
    /// What may be out of date: the runs that will go on, the campaigns that will come due, and the
    /// tokens that will work.
    pub open_runs: Vec<RunId>,
    pub active_campaigns: Vec<String>,
    pub tokens: Vec<String>,
    /// By their paths from the home.
    pub files: Vec<String>,
    pub damage: Vec<Damage>,
}

/// Removes what any restore that was killed has left in `home`.
pub(super) fn clear_leftovers(home: &Path) -> io::Result<()> {
    for entry in fs::read_dir(home)? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        // The prefix is followed by six random characters.
        if name.starts_with(DRAFT_PREFIX)
            && name.len() == DRAFT_PREFIX.len() + 6
            && path.is_dir()
            && File::open(&path).and_then(|folder| try_lock(&folder)).unwrap_or(false)
        {
            remove_if_there(&path)?;
        }
    }
    Ok(())
}

/// Makes a store from the `backup` and reads all of it back. If it is to `keep` that, `home` must have
/// no store with anything of its own in it.
pub fn restore(backup: &Path, home: &Path, keep: bool) -> Result<Restored> {
    let open = |home| {
        let in_use = Complaint::new("this home's store is in use")
            .help("stop its coordinator, or restore into another SSDRIG_HOME");
        Store::try_open(home, Purpose::Command)?.ok_or(StoreError::from(in_use))
    };
    clear_leftovers(home)?;
    let old = if keep { Some(open(home).map_err(advise_moving)?) } else { None };
    if let Some(old) = &old
        && !old.is_empty()
        && !old.is_only_a_partial_restore()?
    {
        return Err(advise_moving(Complaint::new("this home has a store already").into()));
    }
    let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(home)?;
    let draft_lock = File::open(draft.path())?;
    draft_lock.lock()?;
    let store = open(draft.path())?;
    let mut restored = store.fill_from(backup, draft.path())?;
    let last_run = store.last_id()?.max(store.last_used_id()?);
    let skipped_to = (last_run.0 + SKIPPED_RUNS).next_multiple_of(SKIPPED_RUNS);
    let mut batch = Batch::default();
    batch.set(Table::LastUsedId.key(&[]), &skipped_to);
    store.commit(batch)?;
    drop(store);
    let Some(old) = old else { return Ok(restored) };

    rustix::fs::syncfs(&draft_lock).map_err(io::Error::from)?;
    for name in &mut restored.files {
        *name = put_file_in_place(draft.path(), home, name)?;
    }
    RunIds::in_home(home).raise_to(RunId(skipped_to))?;
    let (new, was_empty) = (StoreFolder::in_home(draft.path()), old.is_empty());
    old.close();
    let replaced =
        if was_empty { draft.path().join("empty") } else { new.place_aside(Path::new("store"))? };
    fs::rename(home.join("store"), replaced)?;
    fs::rename(&new.0, home.join("store"))?;
    sync_path(home)?;
    Ok(restored)
}

fn advise_moving(error: StoreError) -> StoreError {
    let advice = "move its folder `store` away, or restore into another SSDRIG_HOME";
    match error {
        StoreError::Damaged(_) => {
            Complaint::new("this home has a damaged store").help(advice).into()
        }
        StoreError::Refused(complaint) if complaint.help.is_none() => complaint.help(advice).into(),
        error => error,
    }
}

/// A file that the home has already is never replaced. Returns the name that the restored one has.
fn put_file_in_place(draft: &Path, home: &Path, name: &str) -> io::Result<String> {
    let (from, mut name) = (draft.join(name), name.to_owned());
    let is_trace = name.starts_with("traces/");
    if !is_trace
        && fs::read(home.join(&name)).is_ok_and(|own| fs::read(&from).is_ok_and(|it| it != own))
    {
        name += ".restored";
    }
    let to = home.join(&name);
    fs::create_dir_all(to.parent().expect("it is in the home"))?;
    fs::rename(from, &to)?;
    sync_path(to.parent().expect("it is in the home"))?;
    Ok(name)
}

impl Store {
    /// Whether it came from a damaged backup, and has not changed since. A better one may replace it.
    fn is_only_a_partial_restore(&self) -> Result<bool> {
        let last_audited = self.newest::<v1::AuditEntry>(&[], u64::MAX, 1)?.pop();
        let Some(restoration) = self.all::<Restoration>()?.pop() else { return Ok(false) };
        Ok(last_audited.is_some_and(|entry| entry.what == AUDITED_IN_PART)
            && self.count_ended_since(time(restoration.unix_ns))? == 0)
    }

    /// `home` is its own, and gets the backup's files.
    fn fill_from(&self, backup: &Path, home: &Path) -> Result<Restored> {
        let mut backup = backup.to_owned();
        // Damage is passed over by seeking, which a pipe cannot do.
        if !backup.is_file() {
            io::copy(&mut File::open(&backup)?, &mut File::create(home.join("backup"))?)?;
            backup = home.join("backup");
        }
        // A frame is sound only in its own format, which tells a damaged first line from a newer one.
        let is_todays = Frames::open(&backup, SEED)?.read(first_offset()).is_some();
        let named = first_line(&backup)?.map(|(format, _)| format);
        let mut restored = match named.filter(|format| *format == FORMAT || !is_todays) {
            Some(1) => format_1::restore(&backup, self).map(|()| Restored::default())?,
            Some(format) if format > FORMAT => {
                let cause =
                    format!("the backup has format {format}, and this ssdrig reads {FORMAT}");
                return Err(Complaint::new(cause)
                    .help("upgrade it, unless the file is damaged")
                    .into());
            }
            format => Reading::new(self, home).read(&backup, format == Some(FORMAT))?,
        };
        let checked = self.check(|| {})?;
        // The draft's folder means nothing to the user.
        let own_path = format!("{}/", home.display());
        let found = checked
            .damage
            .into_iter()
            .map(|it| Damage { what: it.what.replace(&own_path, ""), ..it });
        restored.damage.extend(found);
        restored.runs = checked.runs;
        restored.open_runs = self.open_runs()?.iter().map(|open| open.run.header.id).collect();
        let campaigns = self.all::<Campaign>()?.into_iter().filter(|it| !it.paused);
        restored.active_campaigns = campaigns.map(|it| it.name).collect();
        let tokens = self.all::<Grant>()?.into_iter().filter(Grant::is_live);
        restored.tokens = BTreeSet::from_iter(tokens.map(|it| it.info.name)).into_iter().collect();

        let (mut batch, now) = (Batch::default(), SystemTime::now());
        batch.put(&Restoration { unix_ns: unix_ns(now), last_run: self.last_id()?.0 });
        let what = if restored.damage.is_empty() { "restored a backup" } else { AUDITED_IN_PART };
        batch.audit("local", what.to_owned(), now);
        self.commit(batch)?;
        Ok(restored)
    }
}

fn first_offset() -> u64 {
    format!("{MAGIC}{FORMAT}\n").len() as u64
}

/// Takes in a backup's pieces.
struct Reading<'a> {
    store: &'a Store,
    home: &'a Path,
    batch: Batch,
    index: Option<Index>,
    /// The numbers of the lab's pieces that it has, and how many there are if it has the last.
    lab_pieces: BTreeSet<u64>,
    lab_count: Option<u64>,
    run: Option<RunSoFar>,
    /// Each file with the number of the piece that it needs next.
    next_pieces: BTreeMap<String, u64>,
    whole_runs: BTreeSet<u64>,
    whole_files: Vec<String>,
    damage: Vec<Damage>,
}

struct RunSoFar {
    id: RunId,
    files: RunFiles,
    records: Vec<Change>,
    next_piece: u64,
}

impl<'a> Reading<'a> {
    fn new(store: &'a Store, home: &'a Path) -> Self {
        Self {
            store,
            home,
            batch: Batch::default(),
            index: None,
            lab_pieces: BTreeSet::new(),
            lab_count: None,
            run: None,
            next_pieces: BTreeMap::new(),
            whole_runs: BTreeSet::new(),
            whole_files: Vec::new(),
            damage: Vec::new(),
        }
    }

    fn read(mut self, backup: &Path, has_first_line: bool) -> Result<Restored> {
        let frames = Frames::open(backup, SEED)?;
        if !has_first_line && frames.next_sound(0, FIRST_FRAME_WITHIN_BYTES).is_none() {
            return Err(Complaint::new(
                "this is not a backup of ssdrig's, or is damaged from its start",
            )
            .into());
        }
        let (mut next, mut is_sound, mut has_end) = (Some(first_offset()), has_first_line, false);
        while !has_end && let Some(offset) = next {
            let Some(payload) = frames.read(offset) else {
                (next, is_sound) = (frames.next_sound(offset, u64::MAX), false);
                continue;
            };
            next = Some(offset + HEADER_BYTES + payload.len() as u64);
            let piece = Piece::decode(&payload[..])?;
            has_end = piece.end.is_some();
            self.take(piece)?;
            self.batch.commit_if_large(self.store)?;
        }
        if self.index.is_none() && self.whole_runs.is_empty() {
            return Err(Complaint::new(
                "the backup is damaged or cut short, and nothing in it can be read",
            )
            .into());
        }
        if !is_sound {
            let what = "the backup is damaged, or cut short; all that it has lost is named here";
            self.damage.push(Damage::new(None, what));
        }
        self.finish()
    }

    fn take(&mut self, piece: Piece) -> Result<()> {
        if let Some(end) = piece.end {
            // The check of the restored store finds again what its runs lack.
            self.damage
                .extend(end.damage.into_iter().filter(|it| it.run.is_none()).map(Damage::from));
        } else if let Some(id) = piece.run {
            self.take_of_run(RunId(id), piece)?;
        } else if let Some(name) = piece.file.clone() {
            self.take_of_file(name, &piece)?;
        } else if self.lab_pieces.insert(piece.number) {
            self.index = self.index.take().or(piece.index);
            if piece.is_last {
                self.lab_count = Some(piece.number + 1);
            }
            piece.records.into_iter().for_each(|it| self.batch.change(it.key, it.bytes));
        }
        Ok(())
    }

    fn take_of_run(&mut self, id: RunId, piece: Piece) -> Result<()> {
        let folder = &self.store.0.records.folder;
        let mut run = match self.run.take() {
            Some(run) if run.id == id => run,
            _ => {
                let files = RunFiles::new(folder, RunKey(u128::from(id.0).to_be_bytes()))?;
                RunSoFar { id, files, records: Vec::new(), next_piece: 0 }
            }
        };
        if let Some(first) = piece.first_sample {
            for (number, (cell, sample)) in (first..).zip(unpack(&piece.bytes)) {
                run.files.bay(cell.bay).skip_to(number)?;
                run.files.bay(cell.bay).push(cell, &sample)?;
            }
        } else if piece.number == run.next_piece {
            run.next_piece += 1;
            run.records.extend(piece.records);
            if piece.is_last {
                return self.finish_run(run);
            }
        }
        self.run = Some(run);
        Ok(())
    }

    fn finish_run(&mut self, RunSoFar { id, mut files, records, .. }: RunSoFar) -> Result<()> {
        self.whole_runs.insert(id.0);
        if records.is_empty() {
            return Ok(());
        }
        let mut expected = BTreeMap::new();
        for Change { key, bytes, .. } in records {
            if key.starts_with(&Table::Bays.run(id)) {
                let (bay, file) =
                    (Table::bay_in(&key), BayFile::decode(&bytes.unwrap_or_default()[..])?);
                files.bay(bay).skip_to(file.samples)?;
                expected.insert(bay, file);
            } else {
                self.batch.change(key, bytes);
            }
        }
        for (bay, file) in files.put_in_place(&self.store.0.records.folder, id)? {
            let BayFile { lost, place, .. } = expected.remove(&bay).unwrap_or_default();
            self.batch.set(bay_key(id, bay), &BayFile { lost, place, ..file });
        }
        Ok(())
    }

    fn take_of_file(&mut self, name: String, piece: &Piece) -> Result<()> {
        let next_piece = self.next_pieces.entry(name.clone()).or_default();
        if piece.number != *next_piece || !config::may_be_restored(&name) {
            return Ok(());
        }
        *next_piece += 1;
        let path: PathBuf = self.home.join(&name);
        fs::create_dir_all(path.parent().expect("it is in the home"))?;
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?
            .write_all(&piece.bytes)?;
        if piece.is_last {
            self.whole_files.push(name);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Restored> {
        if self.lab_count != Some(self.lab_pieces.len() as u64) {
            let what = "the backup has lost some of the lab's tokens, hosts, campaigns, baselines or audit log, \
                        and perhaps whole runs";
            self.batch.note_damage(&Damage::new(None, what));
            self.batch.note_loss(self.index.is_none());
        }
        let taken = self.index.as_ref().map(|index| time(index.taken_unix_ns));
        let Index { runs, files, .. } = self.index.unwrap_or_default();
        for id in runs.into_iter().filter(|id| !self.whole_runs.contains(id)) {
            let what = "it is lost, because its part of the backup was damaged";
            self.batch.note_damage(&Damage::new(Some(RunId(id)), what));
        }
        for name in files.into_iter().filter(|name| !self.whole_files.contains(name)) {
            self.damage.push(Damage::new(None, format!("the backup has lost the file {name}")));
        }
        // A trace that is not whole must not be taken for a damaged one of the new home.
        for path in files_in(&self.home.join("traces"))? {
            if !self.whole_files.iter().any(|name| self.home.join(name) == path) {
                fs::remove_file(path)?;
            }
        }
        self.store.commit(self.batch)?;
        Ok(Restored { taken, files: self.whole_files, damage: self.damage, ..Restored::default() })
    }
}
