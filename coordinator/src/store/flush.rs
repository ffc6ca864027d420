//! Writing samples to their bays' files. A bay is a drive's position in a run, and each bay has one
//! file of samples.
//!
//! A lab gets one sample a second from each of thousands of bays, and fsyncing that many files
//! every second would be far too slow. So samples are committed to the write-ahead log and buffered
//! in memory, and a *flush* moves them later:
//!
//! 1. It appends each bay's buffered samples to the bay's file.
//! 2. It syncs those files.
//! 3. In one commit, it records the files' new lengths and drops the samples from the buffers.
//!
//! After a crash before step 3, the log still has the samples, and the next flush overwrites
//! whatever step 1 had appended.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ssdrig_model::event::RowId;
use ssdrig_model::header::Header;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::measurement::Sample;
use ssdrig_model::timeline::TimelineDetail;
use ssdrig_proto::v1;

use super::bays::{BayPosition, BayReader, TIMELINE_INTERVAL_SAMPLES};
use super::block::{SampleBlock, push_varint};
use super::folder::{StoreFolder, parent_folder, remove_if_exists, sync_path};
use super::frame::{self, FrameReader};
use super::keys::{Table, bay_key};
use super::layout::BayFileRecord;
use super::{Batch, Result, Store, StoreInner};

/// A frame is the unit that has a checksum. It has at most this many samples, so a flipped bit
/// cannot destroy more than that.
const MAX_SAMPLES_PER_FRAME: u64 = 256;

/// A flush handles at most this many bays in one commit.
const MAX_BAYS_PER_COMMIT: usize = 250;

/// Up to this many files are synced one by one. For more, the whole file system is synced at once.
const MAX_FILES_SYNCED_SINGLY: usize = 32;

/// This many folders above a bay's file are synced along with it: `bays/N`, `bays` and `store`.
const FOLDERS_ABOVE_BAY_FILE: usize = 3;

/// Appends samples to a bay's file.
///
/// Call [`push`](Self::push) for each sample, and then [`finish`](Self::finish). The caller syncs
/// the file and commits its record. The file is opened anew for each frame, because a run may have
/// 10,000 bays, which is too many descriptors to hold.
#[derive(Debug)]
pub(super) struct BayWriter {
    path: PathBuf,
    /// The record of the frames that have been written so far.
    record: BayFileRecord,
    /// The samples of the next frame.
    block: SampleBlock,
}

impl BayWriter {
    /// Returns a writer that appends at the file length that `record` gives.
    fn new(path: PathBuf, record: BayFileRecord) -> Self {
        Self { path, record, block: SampleBlock::default() }
    }

    pub fn push(&mut self, row_id: RowId, sample: &Sample) -> io::Result<()> {
        self.block.push(row_id, sample);
        if self.block.samples() == MAX_SAMPLES_PER_FRAME {
            self.write_frame()?;
        }
        Ok(())
    }

    /// Pushes each sample that `reader` has from `position` on. `frames` is the reader's file.
    fn push_all(
        &mut self,
        reader: &BayReader,
        frames: &FrameReader,
        mut position: BayPosition,
    ) -> io::Result<()> {
        while let Some(block) = reader.next_block(frames, &mut position) {
            for (row_id, sample) in &block {
                self.push(*row_id, sample)?;
            }
        }
        Ok(())
    }

    /// Gives the next sample the number `sample_number`. Readers count any skipped ones as lost.
    pub fn skip_to(&mut self, sample_number: u64) -> io::Result<()> {
        if sample_number > self.record.samples + self.block.samples() {
            self.write_frame()?;
            self.record.samples = sample_number;
        }
        Ok(())
    }

    /// Writes the last frame, and returns the file's new record. The file is not synced yet.
    fn finish(&mut self) -> io::Result<BayFileRecord> {
        self.write_frame()?;
        Ok(self.record)
    }

    fn write_frame(&mut self) -> io::Result<()> {
        let block = std::mem::take(&mut self.block);
        if block.samples() == 0 {
            return Ok(());
        }
        assert!(block.samples() <= MAX_SAMPLES_PER_FRAME, "a full block is written at once");

        let mut payload = Vec::new();
        push_varint(&mut payload, self.record.samples);
        self.record.samples += block.samples();
        payload.extend(block.into_bytes());

        let frame = frame::encode(self.record.seed, self.record.bytes, &payload);
        self.open_file()?.write_all_at(&frame, self.record.bytes)?;
        self.record.bytes += frame.len() as u64;
        Ok(())
    }

    /// Opens the file, and creates its folder if necessary. Before the first frame, any file that a
    /// crash has left there is emptied.
    fn open_file(&self) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(self.record.bytes == 0);
        if let Ok(file) = options.open(&self.path) {
            return Ok(file);
        }
        fs::create_dir_all(parent_folder(&self.path))?;
        options.open(&self.path)
    }
}

/// The sample files of a run that is being imported, restored or upgraded. They stay in a draft
/// folder until the run is complete and has its number. Dropping this struct deletes them.
#[derive(Debug)]
pub(super) struct DraftBayFiles {
    draft_folder: tempfile::TempDir,
    /// The files' checksum seeds are derived from this key.
    run_key: RunKey,
    writers: BTreeMap<u32, BayWriter>,
}

impl DraftBayFiles {
    pub fn new(folder: &StoreFolder, run_key: RunKey) -> io::Result<Self> {
        Ok(Self { draft_folder: folder.new_draft()?, run_key, writers: BTreeMap::new() })
    }

    pub fn writer(&mut self, bay: u32) -> &mut BayWriter {
        self.writers.entry(bay).or_insert_with(|| {
            let unique_name = [&self.run_key.0[..], &bay.to_be_bytes()].concat();
            let path = self.draft_folder.path().join(bay.to_string());
            BayWriter::new(path, BayFileRecord::new(&unique_name))
        })
    }

    /// Moves the files to their final paths, as the sample files of run `id`, and returns each
    /// bay's record. The caller syncs the files and commits the records.
    pub fn move_into_place(
        self,
        folder: &StoreFolder,
        id: RunId,
    ) -> io::Result<BTreeMap<u32, BayFileRecord>> {
        let mut records = BTreeMap::new();
        for (bay, mut writer) in self.writers {
            let record = writer.finish()?;
            // A bay whose samples were all lost has a record, but no file.
            if record.bytes > 0 {
                let path = folder.samples(id, bay);
                fs::create_dir_all(parent_folder(&path))?;
                // Any saved timeline (a summary of the samples, for charts) describes the file that
                // is being replaced, so the timeline is deleted.
                remove_if_exists(&folder.timeline(id, bay))?;
                fs::rename(&writer.path, path)?;
            }
            records.insert(bay, record);
        }
        Ok(records)
    }

    /// Does the same as [`move_into_place`](Self::move_into_place), for a run whose bays may have
    /// samples already. The new samples follow those.
    pub fn append_to_run(
        self,
        store: &Store,
        id: RunId,
        batch: &mut Batch,
    ) -> Result<BTreeMap<u32, BayFileRecord>> {
        let mut records = BTreeMap::new();
        for (bay, mut draft_writer) in self.writers {
            let mut record = BayFileRecord::new(&bay_key(id, bay));
            if let Some(stored) = store.records().bay_reader(id, bay)? {
                record = append_buffer_to_file(&stored)?;
                if stored.buffer.samples > 0 {
                    batch.release_samples(&stored.buffer);
                }
            }

            let draft = BayReader::of_file(store.folder(), id, bay, draft_writer.finish()?);
            let frames = FrameReader::open(&draft_writer.path, draft.file.seed)?;
            let mut writer = BayWriter::new(draft.samples_path(), record);
            writer.push_all(&draft, &frames, BayPosition::default())?;
            records.insert(bay, writer.finish()?);
        }
        Ok(records)
    }
}

/// Makes bays' files durable. Their folders are synced too, because files and folders may be new.
pub(super) fn sync_bay_files(folder: &StoreFolder, paths: &[PathBuf]) -> io::Result<()> {
    if paths.len() > MAX_FILES_SYNCED_SINGLY {
        return Ok(rustix::fs::syncfs(File::open(folder.path())?)?);
    }

    let mut parent_folders = BTreeSet::new();
    for path in paths {
        sync_path(path)?;
        parent_folders.extend(path.ancestors().skip(1).take(FOLDERS_ABOVE_BAY_FILE));
    }
    for parent in parent_folders {
        sync_path(parent)?;
    }
    Ok(())
}

impl Store {
    /// Moves the buffered samples to their files, for each bay that has at least `min_samples`.
    ///
    /// If the flush fails, so does every later commit. The flush is not retried, because Linux may
    /// have dropped the pages that it could not write, so a second fsync that succeeded would prove
    /// nothing. The log still has the samples, and the next process to open the store writes them
    /// again.
    pub fn flush_samples(&self, min_samples: u64) -> Result<()> {
        self.inner.flush_bays(min_samples)
    }

    /// Returns the size of all the samples that are waiting in memory to be flushed.
    pub(crate) fn buffered_sample_bytes(&self) -> Result<usize> {
        self.records().read(|state| Ok(state.buffered_bytes))
    }
}

impl StoreInner {
    /// Flushes each bay that has at least `min_samples` in its buffer.
    pub(super) fn flush_bays(&self, min_samples: u64) -> Result<()> {
        let due_bays: Vec<_> = self.records.read(|state| {
            let due = state.buffers.iter().filter(|(_, buffer)| buffer.samples >= min_samples);
            Ok(due.map(|(run_and_bay, _)| *run_and_bay).collect())
        })?;

        for bays in due_bays.chunks(MAX_BAYS_PER_COMMIT) {
            let _maintenance_guard = self.lock_maintenance()?;
            let timelines_due = self
                .flush_in_one_commit(bays)
                .inspect_err(|error| self.records.mark_failed(error))?;
            for (id, bay) in timelines_due {
                self.save_timelines(id, bay..bay + 1)?;
            }
        }
        Ok(())
    }

    /// Flushes `bays`, and returns those whose timelines are now due to be saved.
    fn flush_in_one_commit(&self, bays: &[(RunId, u32)]) -> Result<Vec<(RunId, u32)>> {
        let mut batch = Batch::default();
        let mut paths = Vec::new();
        let mut timelines_due = Vec::new();
        for &(id, bay) in bays {
            // The run may have been pruned since the bays were listed.
            let Some(reader) = self.records.bay_reader(id, bay)? else { continue };
            let record = append_buffer_to_file(&reader)?;
            assert!(record.bytes >= reader.file.bytes, "a flush only adds to a bay's file");

            let old_intervals = reader.file.samples / TIMELINE_INTERVAL_SAMPLES;
            let new_intervals = record.samples / TIMELINE_INTERVAL_SAMPLES;
            if new_intervals > old_intervals {
                timelines_due.push((id, bay));
            }
            batch.set(bay_key(id, bay), &record);
            batch.release_samples(&reader.buffer);
            paths.push(reader.samples_path());
        }

        // The files must be durable first, because after the commit they have the only copy.
        sync_bay_files(&self.records.folder, &paths)?;
        self.records.commit(batch.into_commit())?;
        Ok(timelines_due)
    }

    /// Saves the timeline of each of a run's `bays` that has enough samples to need one.
    pub(super) fn save_timelines(&self, id: RunId, bays: Range<u32>) -> Result<()> {
        let mut readers = self.records.bay_readers(id, bays)?;
        readers.retain(BayReader::needs_saved_timeline);
        if readers.is_empty() {
            return Ok(());
        }
        let Some(header) = self.records.get::<v1::RunHeader>(&Table::Headers.run_key(id))? else {
            return Ok(());
        };

        let detail = TimelineDetail::for_one_bay(&Header::try_from(header)?);
        for reader in readers {
            reader.save_timeline(detail)?;
        }
        Ok(())
    }
}

/// Appends a bay's buffered samples to its file, and returns the file's new record. The samples are
/// repacked, because the buffer has a small block from each commit, and large blocks pack better.
fn append_buffer_to_file(reader: &BayReader) -> Result<BayFileRecord> {
    let record = BayFileRecord { event_position: reader.event_position(), ..reader.file };
    let mut writer = BayWriter::new(reader.samples_path(), record);

    // Reading starts where the file ends and the buffer begins, so an empty reader can stand in for
    // the file.
    writer.push_all(reader, &FrameReader::EMPTY, reader.end_of_file())?;
    Ok(writer.finish()?)
}
