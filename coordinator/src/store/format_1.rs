//! Converting a store or a backup from format 1, which the first release of ssdrig wrote.
//!
//! A store of format 1 has three folders:
//!
//! - `sled/` has the records, with the same keys and values as the current format.
//! - `journal/` has the commits that were not yet synced in sled, in numbered files.
//! - `samples/` has a file for each run, of length-delimited `Entry` messages with no checksums.
//!
//! A backup of format 1 is a first line, a sequence of commits, and the SHA-256 of all that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;
use sha2::{Digest, Sha256};
use ssdrig_model::damage::Damage;
use ssdrig_model::event::{Entry, Event, RowId, StepStatus};
use ssdrig_model::header::Header;
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::{ByDirection, Tally};
use ssdrig_model::text::Complaint;
use ssdrig_proto::{frames, v1};

use super::bays::ALL_BAYS;
use super::database::Database;
use super::flush::DraftBayFiles;
use super::folder::{copy_files, file_name, files_in, parent_folder, remove_if_exists};
use super::history::method_hash;
use super::keys::{Table, bay_key, ended_key, trailing_run_id};
use super::layout::HistoryEntry;
use super::{Batch, Result, Store, StoreError};

/// No real sample is nearly this long, so a larger length must be damaged.
const MAX_SAMPLE_BYTES: u64 = 4096;

/// Each subfolder of `samples/` has the files of this many consecutive runs.
const RUNS_PER_FOLDER: u64 = 1000;

/// One commit in the journal or in a backup of format 1.
#[derive(Message)]
pub(super) struct Format1Commit {
    #[prost(message, repeated, tag = "1")]
    changes: Vec<Format1Change>,
}

/// A change either to a record or to a run's file of samples.
#[derive(Message)]
struct Format1Change {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    /// The run whose file of samples is changed, or `None` if the record with `key` is changed.
    #[prost(uint64, optional, tag = "2")]
    samples_of_run: Option<u64>,
    /// The offset in the file of samples at which to write.
    #[prost(uint64, tag = "3")]
    offset: u64,
    /// The bytes to write, or `None` to remove the record or the file.
    #[prost(bytes, optional, tag = "4")]
    bytes: Option<Vec<u8>>,
}

impl Format1Commit {
    /// Returns the backup's SHA-256 if this is the last commit, which has it under an empty key.
    fn backup_checksum(&self) -> Option<&[u8]> {
        let [change] = &self.changes[..] else { return None };
        if !change.key.is_empty() || change.samples_of_run.is_some() {
            return None;
        }
        change.bytes.as_deref()
    }
}

/// Passes each commit of a backup to `visit`. The backup has only one checksum, so any damage is
/// found at the end, after the commits have been passed on.
pub(super) fn read_backup(
    path: &Path,
    mut visit: impl FnMut(Format1Commit) -> Result<()>,
) -> Result<()> {
    let mut backup = BufReader::new(File::open(path)?);
    let mut first_line = Vec::new();
    backup.read_until(b'\n', &mut first_line)?;

    let mut hash = Sha256::new_with_prefix(first_line);
    while let Some(payload) = frames::read(&mut backup)? {
        let commit = Format1Commit::decode(&payload[..])?;
        if let Some(checksum) = commit.backup_checksum() {
            if checksum[..] == hash.finalize()[..] {
                return Ok(());
            }
            break;
        }

        // The checksum covers each frame whole, with its prefix, so the frame is encoded again.
        let mut frame = Vec::new();
        frames::push(&mut frame, &commit);
        hash.update(frame);
        visit(commit)?;
    }
    Err(Complaint::new("the backup is damaged, or cut short").into())
}

/// Restores a backup of format 1 into an empty `store`.
pub(super) fn restore(backup: &Path, store: &Store) -> Result<()> {
    let samples_folder = store.folder().new_draft()?;
    let mut converter = Converter::new(store, samples_folder.path().to_owned());
    read_backup(backup, |commit| converter.apply(commit))?;
    converter.finish()
}

/// Fills an empty store with data of format 1.
///
/// For an upgrade, call [`copy_records`](Self::copy_records) and then
/// [`apply_journal`](Self::apply_journal). For a restore, apply each commit of the backup. Then
/// call [`finish`](Self::finish). The new sample files are not synced, so the caller does that.
pub(super) struct Converter<'a> {
    store: &'a Store,
    batch: Batch,
    /// The folder that has the sample files of format 1.
    samples_folder: PathBuf,
}

/// What was read from a run's old file of samples.
struct ConvertedSamples {
    /// The I/Os and bytes that were read and written in each step, according to its samples.
    totals: BTreeMap<RowId, Tally>,
    /// Whether the file could be decoded all the way to its end.
    is_complete: bool,
}

impl<'a> Converter<'a> {
    pub fn new(store: &'a Store, samples_folder: PathBuf) -> Self {
        Self { store, batch: Batch::default(), samples_folder }
    }

    fn old_samples_path(&self, id: RunId) -> PathBuf {
        self.samples_folder.join((id.0 / RUNS_PER_FOLDER).to_string()).join(id.0.to_string())
    }

    /// Copies every record from the database in `old_sled`.
    ///
    /// Merely opening sled changes its files, and drops whatever follows any damage. So the files
    /// are first copied to `scratch_folder`, and opened there.
    pub fn copy_records(&mut self, old_sled: &Path, scratch_folder: &Path) -> Result<()> {
        copy_files(old_sled, scratch_folder)?;
        let database = Database::open(scratch_folder).map_err(advise_restoring)?;
        for key in database.keys(&[], &[u8::MAX]) {
            let key = key.map_err(advise_restoring)?;
            let value = database.get(&key).map_err(advise_restoring)?;
            self.batch.set_or_remove(key, value);
            self.batch.commit_if_large(self.store)?;
        }
        drop(database);
        Ok(remove_if_exists(scratch_folder)?)
    }

    /// Applies the journal's commits in order, and stops at the first damage.
    pub fn apply_journal(&mut self, journal_folder: &Path) -> Result<()> {
        let mut paths = files_in(journal_folder)?;
        paths.sort_by_key(|path| file_name(path).parse::<u64>().ok());
        for path in paths {
            let contents = fs::read(&path)?;
            let unreadable_tail = self.apply_journal_file(&contents)?;
            if is_damaged_tail(unreadable_tail) {
                let what = "the journal of format 1 was damaged, so its last changes may be lost: \
                            check the tokens, the campaigns, the baselines and the list of runs";
                self.batch.note_damage(&Damage::new(None, what));
                break;
            }
        }
        Ok(())
    }

    /// Applies the commits at the start of `contents`, and returns whatever follows the last one.
    fn apply_journal_file<'b>(&mut self, mut contents: &'b [u8]) -> Result<&'b [u8]> {
        loop {
            // A failed read consumes bytes too, so it is done on a copy of the slice.
            let mut after_frame = contents;
            let Some(payload) = frames::read(&mut after_frame)? else { return Ok(contents) };
            self.apply(Format1Commit::decode(&payload[..])?)?;
            contents = after_frame;
        }
    }

    /// Applies a commit's records to the new store, and its samples to the old files.
    ///
    /// Writing to the old files does not harm the old store, because the first release itself
    /// applies its journal to those files again after every crash.
    fn apply(&mut self, commit: Format1Commit) -> Result<()> {
        for Format1Change { key, samples_of_run, offset, bytes } in commit.changes {
            let Some(id) = samples_of_run else {
                self.batch.set_or_remove(key, bytes);
                continue;
            };

            let path = self.old_samples_path(RunId(id));
            if let Some(bytes) = bytes {
                fs::create_dir_all(parent_folder(&path))?;
                let file = File::options().write(true).create(true).truncate(false).open(path)?;
                file.write_all_at(&bytes, offset)?;
            } else {
                remove_if_exists(&path)?;
            }
        }
        self.batch.commit_if_large(self.store)
    }

    /// Converts every run, now that all the old records are in the new store.
    pub fn finish(mut self) -> Result<()> {
        let store = self.store;
        store.commit(std::mem::take(&mut self.batch))?;
        // The old sled may have lost records without any sign of it, so every run is checked, and
        // its missing records are rebuilt if possible.
        store.commit(store.salvage_runs()?)?;

        let ended_keys = store.keys(Table::Ended).collect::<Result<Vec<_>>>()?;
        let mut ids = BTreeSet::new();
        for key in store.keys(Table::Headers) {
            ids.insert(trailing_run_id(&key?));
        }

        for &id in &ids {
            let Some(header) = store.header(id)? else { continue };
            self.convert_run(header.try_into()?)?;
            self.batch.commit_if_large(store)?;
        }
        for key in ended_keys {
            self.correct_end_time(key)?;
        }
        self.note_samples_without_runs(&ids)?;
        store.commit(self.batch)?;

        for id in ids {
            store.inner.save_timelines(id, ALL_BAYS)?;
        }
        Ok(())
    }

    /// Moves a run's end time up to its time of submission, if its `key` in [`Table::Ended`] says
    /// that it ended earlier than that. Format 1 took the end time from the agent's clock. If that
    /// clock was far behind, the run would look old, and be pruned.
    fn correct_end_time(&mut self, key: Vec<u8>) -> Result<()> {
        let Some(summary) = self.store.stored_summary(trailing_run_id(&key))? else {
            return Ok(());
        };
        let earliest_key = ended_key(summary.submitted_unix_ns, RunId(summary.id));
        if key < earliest_key {
            self.batch.remove_key(key);
            self.batch.set(earliest_key, &());
        }
        Ok(())
    }

    /// Records as lost each run that has a file of samples, but is not among `stored_runs`.
    fn note_samples_without_runs(&mut self, stored_runs: &BTreeSet<RunId>) -> Result<()> {
        for path in files_in(&self.samples_folder)? {
            let Ok(id) = file_name(&path).parse().map(RunId) else { continue };
            if !stored_runs.contains(&id) {
                let what = "the store of format 1 had lost all of it but its samples";
                self.batch.note_damage(&Damage::new(Some(id), what));
            }
        }
        Ok(())
    }

    fn convert_run(&mut self, mut header: Header) -> Result<()> {
        let store = self.store;
        let id = header.id;

        // The run's steps gain fingerprints (hashes of their settings). Each history entry of the
        // run has a hash that covers the fingerprints, so the entries are rewritten too.
        ssdrig_plan_compiler::add_fingerprints(&mut header);
        self.batch.add_header(&header);
        for key in store.history_entry_keys(id)? {
            if let Some(entry) = store.records().get::<HistoryEntry>(&key)? {
                self.batch.put(&HistoryEntry { method_hash: method_hash(&header), ..entry });
            }
        }

        if store.has_ended(id)?
            && let Some(run) =
                store.apply_stored_events(id, |run, entry| run.apply_for_outcome(&entry))?
        {
            self.batch.index_drives(&run);
        }

        let mut files = DraftBayFiles::new(store.folder(), header.key)?;
        let samples = self.convert_samples(&header, &mut files)?;
        if !samples.is_complete || !self.totals_match_results(id, &samples.totals)? {
            let what = "its samples were damaged before the upgrade from format 1, \
                        and some are lost or wrong";
            self.batch.note_damage(&Damage::new(Some(id), what));
        }
        for (bay, record) in files.move_into_place(store.folder(), id)? {
            self.batch.set(bay_key(id, bay), &record);
        }
        Ok(())
    }

    /// Copies a run's samples from its old file to `files`, up to the first that cannot be read.
    fn convert_samples(
        &self,
        header: &Header,
        files: &mut DraftBayFiles,
    ) -> Result<ConvertedSamples> {
        let mut totals = BTreeMap::<RowId, Tally>::new();
        let path = self.old_samples_path(header.id);
        if !path.exists() {
            return Ok(ConvertedSamples { totals, is_complete: true });
        }

        let mut old_file = BufReader::new(File::open(path)?);
        while !old_file.fill_buf()?.is_empty() {
            let (row_id, sample) = match read_entry(&mut old_file).map(|entry| entry.event) {
                Some(Event::Sampled(row_id, sample)) if row_id.bay < header.bays => {
                    (row_id, sample)
                }
                _ => return Ok(ConvertedSamples { totals, is_complete: false }),
            };
            files.writer(row_id.bay).push(row_id, &sample)?;

            // The sums wrap, because a damaged number can have any value.
            let ByDirection { read, write, .. } = sample.tallies;
            let total = totals.entry(row_id).or_default();
            total.ios = total.ios.wrapping_add(read.ios).wrapping_add(write.ios);
            total.bytes = total.bytes.wrapping_add(read.bytes).wrapping_add(write.bytes);
        }
        Ok(ConvertedSamples { totals, is_complete: true })
    }

    /// Returns whether the samples of each completed step add up to the reads and writes in its
    /// result. Format 1 had no checksums on samples, so this is how their damage is found.
    fn totals_match_results(&self, id: RunId, totals: &BTreeMap<RowId, Tally>) -> Result<bool> {
        let mut all_match = true;
        self.store.apply_stored_events(id, |_, entry| {
            if let Event::StepEnded(row_id, result) = entry.event
                && result.status == StepStatus::Done
                && let Some(measurement) = &result.measurement
            {
                let expected = measurement.tallies.transfers();
                let sampled = totals.get(&row_id).copied().unwrap_or_default();
                all_match &= sampled.ios == expected.ios && sampled.bytes == expected.bytes;
            }
        })?;
        Ok(all_match)
    }
}

/// Replaces the advice to run a repair, which does not work on a store of format 1.
fn advise_restoring(error: StoreError) -> StoreError {
    match error {
        StoreError::Damaged(cause) => StoreError::Failed(format!(
            "it has format 1 and is damaged ({cause}); \
             move the folder `store` away, and restore a backup"
        )),
        error => error,
    }
}

/// Returns whether the unreadable `tail` of a journal file is damage.
///
/// A crash can cut a file's last frame short, and that frame was never acknowledged. But a crash
/// cannot explain a bad frame that has its full length, or an intact frame further on.
fn is_damaged_tail(tail: &[u8]) -> bool {
    let payload_bytes = tail.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize);
    let has_full_length =
        payload_bytes > 0 && frames::PREFIX_BYTES as usize + payload_bytes <= tail.len();
    has_full_length || frames::salvage(tail).next().is_some()
}

/// Reads the next entry from an old file of samples. Returns `None` if it cannot be decoded.
fn read_entry(file: &mut impl Read) -> Option<Entry> {
    let length = leb128::read::unsigned(file).ok()?;
    if length > MAX_SAMPLE_BYTES {
        return None;
    }
    let mut bytes = vec![0; length as usize];
    file.read_exact(&mut bytes).ok()?;
    v1::Entry::decode(&bytes[..]).ok()?.try_into().ok()
}
