//! Reading a backup of the current [format](super::backup_format) into an empty store. Everything
//! that is intact is restored, and everything else is reported as damage.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::text::Complaint;
use ssdrig_proto::time_from_unix_ns;

use super::backup_format::{BACKUP_SEED, BackupIndex, BackupSegment, first_frame_offset};
use super::batch::LostRuns;
use super::block::unpack;
use super::commit::RecordChange;
use super::flush::DraftBayFiles;
use super::folder::{files_in, parent_folder};
use super::frame::{FrameReader, frame_bytes};
use super::keys::{Table, bay_key, trailing_bay};
use super::layout::BayFileRecord;
use super::{Batch, RestoreReport, Result, Store};
use crate::config;

/// A file without a backup's first line counts as a damaged backup only if an intact frame begins
/// within this many bytes. A file with no such frame is not a backup at all.
const FIRST_FRAME_SEARCH_BYTES: u64 = 4 << 20;

/// Whether a file begins with the first line of a backup of the current format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FirstLineCondition {
    Intact,
    Damaged,
}

/// Restores a backup's segments, one at a time.
///
/// Call [`new`](Self::new) with an empty store, and then [`read`](Self::read). Files such as
/// `lab.toml` are written to that store's home (ssdrig's state folder). Only the records are
/// fsynced, so the caller must sync the files.
pub(super) struct BackupReader<'a> {
    store: &'a Store,
    batch: Batch,
    index: Option<BackupIndex>,
    /// The numbers of the segments of the lab's own records that were read, from either copy.
    lab_segments: BTreeSet<u64>,
    /// How many such segments there should be. This is known once the last one has been read.
    lab_segment_count: Option<u64>,
    current_run: Option<PartialRun>,
    /// The number of the segment that is expected next, for each file.
    next_file_segments: BTreeMap<String, u64>,
    complete_runs: BTreeSet<u64>,
    complete_files: Vec<String>,
    damage: Vec<Damage>,
}

/// A run whose last segment has not been read yet. If that segment never comes, the run is dropped.
struct PartialRun {
    id: RunId,
    files: DraftBayFiles,
    records: Vec<RecordChange>,
    /// The number of the segment of records that the run needs next.
    next_segment: u64,
}

impl<'a> BackupReader<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            batch: Batch::default(),
            index: None,
            lab_segments: BTreeSet::new(),
            lab_segment_count: None,
            current_run: None,
            next_file_segments: BTreeMap::new(),
            complete_runs: BTreeSet::new(),
            complete_files: Vec::new(),
            damage: Vec::new(),
        }
    }

    /// Restores the file at `backup`. The report has only the backup's time, files and damage.
    pub fn read(mut self, backup: &Path, first_line: FirstLineCondition) -> Result<RestoreReport> {
        let frames = FrameReader::open(backup, BACKUP_SEED)?;
        let mut is_damaged = first_line == FirstLineCondition::Damaged;
        if is_damaged && frames.next_intact(0, FIRST_FRAME_SEARCH_BYTES).is_none() {
            let cause = "the file is not an ssdrig backup, or is damaged from its start";
            return Err(Complaint::new(cause).into());
        }

        let mut next_offset = Some(first_frame_offset());
        while let Some(offset) = next_offset {
            // Reaching the end of the file before the trailer counts as damage too.
            let Some(payload) = frames.read(offset) else {
                is_damaged = true;
                next_offset = frames.next_intact(offset, u64::MAX);
                continue;
            };
            let segment = BackupSegment::decode(&payload[..])?;
            let is_trailer = segment.trailer.is_some();
            self.restore_segment(segment)?;
            self.batch.commit_if_large(self.store)?;
            if is_trailer {
                break;
            }
            next_offset = Some(offset + frame_bytes(&payload));
        }

        if self.index.is_none() && self.complete_runs.is_empty() {
            let cause = "the backup is damaged or cut short, and nothing in it can be read";
            return Err(Complaint::new(cause).into());
        }
        if is_damaged {
            let what = "the backup is damaged, or cut short; all that it has lost is named here";
            self.damage.push(Damage::new(None, what));
        }
        self.finish()
    }

    fn restore_segment(&mut self, segment: BackupSegment) -> Result<()> {
        if let Some(trailer) = segment.trailer {
            // Damage to runs is left out, because the check of the restored store finds it again.
            let other_damage = trailer.damage.into_iter().filter(|damage| damage.run.is_none());
            self.damage.extend(other_damage.map(Damage::from));
        } else if let Some(id) = segment.run {
            self.restore_run_segment(RunId(id), segment)?;
        } else if let Some(name) = &segment.file {
            self.restore_file_segment(name, &segment)?;
        } else {
            self.restore_lab_segment(segment);
        }
        Ok(())
    }

    fn restore_lab_segment(&mut self, segment: BackupSegment) {
        // A backup has two copies of the lab's own records. The second copy only supplies the
        // segments that the first has lost.
        let is_new = self.lab_segments.insert(segment.number);
        if !is_new {
            return;
        }

        if self.index.is_none() {
            self.index = segment.index;
        }
        if segment.is_last {
            self.lab_segment_count = Some(segment.number + 1);
        }
        for record in segment.records {
            self.batch.set_or_remove(record.key, record.value);
        }
    }

    fn restore_run_segment(&mut self, id: RunId, segment: BackupSegment) -> Result<()> {
        let mut run = match self.current_run.take() {
            Some(run) if run.id == id => run,
            _ => {
                // The run's real key (its random identity) is not known yet, because the key comes
                // after the samples in the backup. The sample files need a key only to make their
                // checksum seeds unique, so the run's number can stand in for it.
                let stand_in_key = RunKey(u128::from(id.0).to_be_bytes());
                let files = DraftBayFiles::new(self.store.folder(), stand_in_key)?;
                PartialRun { id, files, records: Vec::new(), next_segment: 0 }
            }
        };

        if let Some(first_sample) = segment.first_sample {
            for (sample_number, (row_id, sample)) in (first_sample..).zip(unpack(&segment.bytes)) {
                let writer = run.files.writer(row_id.bay);
                writer.skip_to(sample_number)?;
                writer.push(row_id, &sample)?;
            }
        } else if segment.number == run.next_segment {
            // Once a segment of records is lost, no later segment has the expected number, so the
            // run never completes.
            run.next_segment += 1;
            run.records.extend(segment.records);
            if segment.is_last {
                return self.finish_run(run);
            }
        }
        self.current_run = Some(run);
        Ok(())
    }

    /// Stores a run, all of whose records have been read.
    fn finish_run(&mut self, run: PartialRun) -> Result<()> {
        let PartialRun { id, mut files, records, .. } = run;
        self.complete_runs.insert(id.0);
        if records.is_empty() {
            // The run was pruned while the backup was being taken.
            return Ok(());
        }

        let bays_prefix = Table::Bays.run_key(id);
        let mut original_bay_records = BTreeMap::new();
        for RecordChange { key, value, .. } in records {
            if key.starts_with(&bays_prefix) {
                let bay = trailing_bay(&key);
                let original = BayFileRecord::decode(&value.unwrap_or_default()[..])?;
                // `original` says how many samples the bay (a drive's position in a run) had.
                // Skipping to that number makes any that are missing from the end count as lost.
                files.writer(bay).skip_to(original.samples)?;
                original_bay_records.insert(bay, original);
            } else {
                self.batch.set_or_remove(key, value);
            }
        }

        // The new files have their own seeds and lengths. The count of lost samples and the event
        // position come from the record in the backup.
        for (bay, new_record) in files.move_into_place(self.store.folder(), id)? {
            let BayFileRecord { lost_samples, event_position, .. } =
                original_bay_records.remove(&bay).unwrap_or_default();
            let record = BayFileRecord { lost_samples, event_position, ..new_record };
            self.batch.set(bay_key(id, bay), &record);
        }
        Ok(())
    }

    /// Appends a segment to the file `name`, unless an earlier segment was lost or a backup is not
    /// allowed to create such a file.
    fn restore_file_segment(&mut self, name: &str, segment: &BackupSegment) -> Result<()> {
        let next_segment = self.next_file_segments.entry(name.to_owned()).or_default();
        if segment.number != *next_segment || !config::may_be_restored(name) {
            return Ok(());
        }
        *next_segment += 1;

        let path = self.store.home().join(name);
        fs::create_dir_all(parent_folder(&path))?;
        let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
        file.write_all(&segment.bytes)?;
        if segment.is_last {
            self.complete_files.push(name.to_owned());
        }
        Ok(())
    }

    /// Names everything that the backup should have had but did not, and commits the last batch.
    fn finish(mut self) -> Result<RestoreReport> {
        let has_all_lab_records = self.lab_segment_count == Some(self.lab_segments.len() as u64);
        if !has_all_lab_records {
            let what = "the backup has lost some of the lab's tokens, hosts, campaigns, baselines \
                        or audit log, and perhaps whole runs";
            self.batch.note_damage(&Damage::new(None, what));
            let lost_runs =
                if self.index.is_some() { LostRuns::AllNamed } else { LostRuns::MayBeUnnamed };
            self.batch.note_loss(lost_runs);
        }

        let taken = self.index.as_ref().map(|index| time_from_unix_ns(index.taken_unix_ns));
        let index = self.index.unwrap_or_default();
        for id in index.runs {
            if !self.complete_runs.contains(&id) {
                let what = "it is lost, because its part of the backup was damaged";
                self.batch.note_damage(&Damage::new(Some(RunId(id)), what));
            }
        }
        for name in index.files {
            if !self.complete_files.contains(&name) {
                self.damage.push(Damage::new(None, format!("the backup has lost the file {name}")));
            }
        }

        // An incomplete trace is deleted, or the check would report it again as a damaged trace.
        let home = self.store.home();
        for path in files_in(&home.join("traces"))? {
            if !self.complete_files.iter().any(|name| home.join(name) == path) {
                fs::remove_file(path)?;
            }
        }

        self.store.commit(self.batch)?;
        let files = self.complete_files;
        Ok(RestoreReport { taken, files, damage: self.damage, ..RestoreReport::default() })
    }
}
