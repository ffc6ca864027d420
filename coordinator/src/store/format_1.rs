//! Reading a store or a backup of format 1, into a store of today's format.
//!
//! Format 1 had today's records in `sled/`, the commits that were not yet synced there in `journal/`, and
//! each run's samples in a file of length-delimited `Entry`s in `samples/`. A backup was a series of
//! commits, and ended with the SHA-256 of all before it.
//!
//! An upgrade builds the new store in `upgrade/`, from a copy of sled. Until the file `format` changes,
//! the old store is whole and a killed upgrade starts again. After that, only clearing up is left.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;
use sha2::{Digest, Sha256};
use ssdrig_model::damage::Damage;
use ssdrig_model::event::{Cell, Entry, Event, Status};
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::{ByDirection, Tally};
use ssdrig_model::run::Header;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::rough_size;
use ssdrig_proto::{frames, v1};

use super::database::Database;
use super::filing::RunFiles;
use super::folder::{StoreFolder, copy_files, files_in, remove_if_there, sync_path};
use super::history::method;
use super::layout::{Table, Visit, bay_key, ended_key, number};
use super::{Batch, Purpose, Result, Store, StoreError};

const JOURNAL: &str = "journal";
const SAMPLES: &str = "samples";
const UPGRADE: &str = "upgrade";

/// Damage can make sled lose its last records without a word, so its old files are kept in this folder.
const OLD_RECORDS: &str = "format-1";

/// This file in [`UPGRADE`] says that the old store was damaged, so its samples are to be kept too.
const KEEP_OLD: &str = "keep-old";

/// No sample is nearly this long.
const MAX_SAMPLE_BYTES: u64 = 4096;

#[derive(Message)]
pub(super) struct Changes {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Change>,
}

/// Sets or removes a record, or else writes to or removes a run's samples.
#[derive(Message)]
struct Change {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(uint64, optional, tag = "2")]
    samples_of: Option<u64>,
    #[prost(uint64, tag = "3")]
    offset: u64,
    /// Absent to remove.
    #[prost(bytes, optional, tag = "4")]
    bytes: Option<Vec<u8>>,
}

/// `format` is what the file of that name says, which may be damaged.
pub(super) fn is_in(folder: &StoreFolder, format: Option<u32>) -> bool {
    let has = |name| folder.0.join(name).exists();
    (format == Some(1) || has(JOURNAL)) && (has(UPGRADE) || !folder.logs().exists())
}

pub(super) fn upgrade(old: &StoreFolder) -> Result<()> {
    let home = old.0.join(UPGRADE);
    // The folder stays while these go, because it tells that they are a killed upgrade's.
    for path in [old.logs(), old.bays(), home.clone()] {
        remove_if_there(&path)?;
    }
    check_room(old)?;
    tracing::warn!("the store is being upgraded to format 2, which earlier releases cannot open");
    fs::create_dir(&home)?;
    sync_path(&old.0)?;
    let store = Store::try_open(&home, Purpose::Command)?.ok_or(StoreError::Closed)?;
    let mut conversion =
        Conversion { store: &store, batch: Batch::default(), samples: old.0.join(SAMPLES) };
    conversion.copy_records(&old.sled(), &home.join("old-sled"))?;
    conversion.apply_journal(&old.0.join(JOURNAL))?;
    conversion.finish()?;
    if !store.known_damage().is_empty() {
        File::create(home.join(KEEP_OLD))?;
    }
    let new = store.0.records.folder.clone();
    drop(store);
    rustix::fs::syncfs(File::open(&home)?).map_err(io::Error::from)?;
    fs::create_dir_all(new.bays())?;
    fs::rename(new.bays(), old.bays())?;
    fs::rename(new.logs(), old.logs())?;
    sync_path(&old.0)?;
    Ok(old.write_format()?)
}

/// Clears away the old store, once the file `format` has changed.
pub(super) fn finish_upgrade(folder: &StoreFolder) -> io::Result<()> {
    let home = folder.0.join(UPGRADE);
    if !home.exists() {
        return Ok(());
    }
    let (new, is_kept) = (StoreFolder::in_home(&home), home.join(KEEP_OLD).exists());
    // The old sled is still in its place for as long as the new one is not.
    let old_sled = new.sled().exists().then(|| folder.sled());
    for path in old_sled.into_iter().chain([JOURNAL, SAMPLES].map(|name| folder.0.join(name))) {
        if path.ends_with(SAMPLES) && !is_kept {
            remove_if_there(&path)?;
        } else if path.exists() {
            fs::create_dir_all(folder.0.join(OLD_RECORDS))?;
            fs::rename(
                &path,
                folder.0.join(OLD_RECORDS).join(path.file_name().expect("it has one")),
            )?;
        }
    }
    for (from, to) in [(new.sled(), folder.sled()), (new.seal(), folder.seal())] {
        if from.exists() {
            fs::rename(from, to)?;
        }
    }
    remove_if_there(&home)?;
    sync_path(&folder.0)
}

fn check_room(old: &StoreFolder) -> Result<()> {
    let bytes_in = |folder: PathBuf| -> io::Result<u64> {
        let blocks = |path: &PathBuf| Ok(path.metadata()?.len().next_multiple_of(4096));
        files_in(&folder)?.iter().map(blocks).sum()
    };
    // The records are in the copy of the old sled, in the new one, and in both copies of the log.
    let records_bytes = bytes_in(old.sled())? + bytes_in(old.0.join(JOURNAL))?;
    let needed_bytes = 4 * records_bytes + bytes_in(old.0.join(SAMPLES))? + (4 << 20);
    let free_bytes = old.room()?.free_bytes;
    if free_bytes < needed_bytes {
        return Err(StoreError::Full(format!(
            "upgrading the store needs {} free on its disk, which has {}; \
             make room there, or prune with the earlier ssdrig. The store is unchanged",
            rough_size(needed_bytes),
            rough_size(free_bytes)
        )));
    }
    Ok(())
}

/// Hands `take` each commit of a backup. It fails at the end if the backup is not whole.
pub(super) fn read_backup(path: &Path, mut take: impl FnMut(Changes) -> Result<()>) -> Result<()> {
    let (mut backup, mut line) = (BufReader::new(File::open(path)?), Vec::new());
    backup.read_until(b'\n', &mut line)?;
    let mut hash = Sha256::new_with_prefix(line);
    while let Some(payload) = frames::read(&mut backup)? {
        let changes = Changes::decode(&payload[..])?;
        if let [Change { key, samples_of: None, bytes: Some(digest), .. }] = &changes.all[..]
            && key.is_empty()
        {
            if digest[..] == hash.finalize()[..] {
                return Ok(());
            }
            break;
        }
        let mut frame = Vec::new();
        frames::push(&mut frame, &changes);
        hash.update(frame);
        take(changes)?;
    }
    Err(Complaint::new("the backup is damaged, or cut short").into())
}

pub(super) fn restore(backup: &Path, store: &Store) -> Result<()> {
    let samples = store.0.records.folder.draft()?;
    let mut conversion =
        Conversion { store, batch: Batch::default(), samples: samples.path().into() };
    read_backup(backup, |changes| conversion.apply(changes))?;
    conversion.finish()
}

struct Conversion<'a> {
    store: &'a Store,
    batch: Batch,
    /// The folder of format 1's files of samples.
    samples: PathBuf,
}

impl Conversion<'_> {
    fn samples_of(&self, id: u64) -> PathBuf {
        self.samples.join((id / 1000).to_string()).join(id.to_string())
    }

    /// Merely opening sled changes its files, and drops what follows any damage. So it opens a `copy`.
    fn copy_records(&mut self, sled: &Path, copy: &Path) -> Result<()> {
        copy_files(sled, copy)?;
        let unreadable = |error: StoreError| match error {
            StoreError::Damaged(why) => StoreError::Failed(format!(
                "it has format 1 and is damaged ({why}); move the folder `store` away, and restore a backup"
            )),
            error => error,
        };
        let database = Database::open(copy).map_err(unreadable)?;
        for key in database.keys(&[], &[u8::MAX]) {
            let key = key.map_err(unreadable)?;
            let bytes = database.get(&key).map_err(unreadable)?;
            self.batch.change(key, bytes);
            self.batch.commit_if_large(self.store)?;
        }
        drop(database);
        Ok(remove_if_there(copy)?)
    }

    fn apply_journal(&mut self, journal: &Path) -> Result<()> {
        let mut paths = files_in(journal)?;
        paths.sort_by_key(|path| path.file_name().and_then(|it| it.to_str()?.parse::<u64>().ok()));
        for path in paths {
            let bytes = fs::read(&path)?;
            let mut rest = &bytes[..];
            while let mut after = rest
                && let Some(payload) = frames::read(&mut after)?
            {
                self.apply(Changes::decode(&payload[..])?)?;
                rest = after;
            }
            // A crash cuts a file's last frame short, and that one was never acknowledged.
            let length = rest.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize);
            let is_whole = length > 0 && frames::PREFIX_BYTES as usize + length <= rest.len();
            if is_whole || frames::salvage(rest).next().is_some() {
                let what = "the journal of format 1 was damaged, so its last changes may be lost: \
                            check the tokens, the campaigns, the baselines and the list of runs";
                self.batch.note_damage(&Damage::new(None, what));
                break;
            }
        }
        Ok(())
    }

    /// Format 1 itself applied a commit again after each crash, so doing that to its files does no harm.
    fn apply(&mut self, changes: Changes) -> Result<()> {
        for Change { key, samples_of, offset, bytes } in changes.all {
            match (samples_of.map(|id| self.samples_of(id)), bytes) {
                (None, bytes) => self.batch.change(key, bytes),
                (Some(path), None) => remove_if_there(&path)?,
                (Some(path), Some(bytes)) => {
                    fs::create_dir_all(path.parent().expect("it is in a folder"))?;
                    let file =
                        File::options().write(true).create(true).truncate(false).open(path)?;
                    file.write_all_at(&bytes, offset)?;
                }
            }
        }
        self.batch.commit_if_large(self.store)
    }

    fn finish(mut self) -> Result<()> {
        let store = self.store;
        store.commit(std::mem::take(&mut self.batch))?;
        store.commit(store.settle_broken_runs()?)?;
        let ended = store.keys(Table::Ended).collect::<Result<Vec<_>>>()?;
        let mut ids = BTreeSet::new();
        for key in store.keys(Table::Headers) {
            ids.insert(number(&key?));
        }
        for id in ids.iter().copied().map(RunId) {
            let Some(header) = store.header(id)? else { continue };
            self.convert_run(header.try_into()?)?;
            self.batch.commit_if_large(store)?;
        }
        for key in ended {
            // Format 1 went by the agent's clock. A run cannot have ended before it was submitted.
            let Some(summary) = store.find::<v1::RunSummary>(number(&key).to_be_bytes())? else {
                continue;
            };
            let earliest = ended_key(summary.submitted_unix_ns, RunId(summary.id));
            if key < earliest {
                self.batch.unset(key);
                self.batch.set(earliest, &());
            }
        }
        for path in files_in(&self.samples)? {
            let id = path.file_name().and_then(|name| name.to_str()?.parse().ok());
            if let Some(id) = id.filter(|id| !ids.contains(id)) {
                let what = "the store of format 1 had lost all of it but its samples";
                self.batch.note_damage(&Damage::new(Some(RunId(id)), what));
            }
        }
        store.commit(self.batch)?;
        ids.into_iter().try_for_each(|id| store.0.save_timelines(RunId(id), 0..u32::MAX))
    }

    /// Format 1 had no checksums on samples, but a step's samples have all of its reads and writes.
    fn samples_add_up(&self, id: RunId, sums: &BTreeMap<Cell, Tally>) -> Result<bool> {
        let mut adds_up = true;
        self.store.fold(id, |_, entry| {
            if let Event::StepEnded(cell, result) = entry.event
                && let (Status::Done, Some(measurement)) = (result.status, &result.measurement)
            {
                let (all, sum) =
                    (measurement.tallies.transfers(), sums.get(&cell).copied().unwrap_or_default());
                adds_up &= (all.ios, all.bytes) == (sum.ios, sum.bytes);
            }
        })?;
        Ok(adds_up)
    }

    fn convert_run(&mut self, mut header: Header) -> Result<()> {
        let (store, id) = (self.store, header.id);
        ssdrig_plan_compiler::add_fingerprints(&mut header);
        self.batch.add_header(&header);
        for key in store.visit_keys(id)? {
            if let Some(visit) = store.0.records.get::<Visit>(&key)? {
                self.batch.put(&Visit { method: method(&header), ..visit });
            }
        }
        let mut files = RunFiles::new(&store.0.records.folder, header.key)?;
        let (mut sums, mut is_readable) = (BTreeMap::<Cell, Tally>::new(), true);
        if self.samples_of(id.0).exists() {
            let mut old = BufReader::new(File::open(self.samples_of(id.0))?);
            while is_readable && !old.fill_buf()?.is_empty() {
                match read_entry(&mut old).map(|entry| entry.event) {
                    Some(Event::Sampled(cell, sample)) if cell.bay < header.bays => {
                        files.bay(cell.bay).push(cell, &sample)?;
                        let (sum, ByDirection { read, write, .. }) =
                            (sums.entry(cell).or_default(), sample.tallies);
                        // A damaged number may be as large as any.
                        sum.ios = sum.ios.wrapping_add(read.ios).wrapping_add(write.ios);
                        sum.bytes = sum.bytes.wrapping_add(read.bytes).wrapping_add(write.bytes);
                    }
                    _ => is_readable = false,
                }
            }
        }
        if !is_readable || !self.samples_add_up(id, &sums)? {
            let what = "its samples were damaged before the upgrade from format 1, and some are lost or wrong";
            self.batch.note_damage(&Damage::new(Some(id), what));
        }
        for (bay, file) in files.put_in_place(&store.0.records.folder, id)? {
            self.batch.set(bay_key(id, bay), &file);
        }
        Ok(())
    }
}

fn read_entry(file: &mut impl Read) -> Option<Entry> {
    let length = leb128::read::unsigned(file).ok().filter(|it| *it <= MAX_SAMPLE_BYTES)?;
    let mut bytes = vec![0; length as usize];
    file.read_exact(&mut bytes).ok()?;
    v1::Entry::decode(&bytes[..]).ok()?.try_into().ok()
}
