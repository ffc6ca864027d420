//! Reading the samples of a bay (a drive's position in a run): first those in the bay's file, and
//! then those that are buffered in memory.
//!
//! Samples are nearly all of a lab's data. In sled, the database that has the other records, they
//! would take several times the space, and deleting them would give little of it back. So each bay
//! of a run has a file of [frames](super::frame). Each frame holds the number of its first sample,
//! in LEB128, and then a [block](super::block). A [`BayFileRecord`] says how long the file is and
//! how many samples it has, so a reader can skip damaged frames and count exactly how many samples
//! are lost.

use std::collections::{BTreeMap, btree_map};
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::event::RowId;
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::text::counted;
use ssdrig_model::timeline::{Timeline, TimelineDetail};
use ssdrig_proto::v1;

use super::block::{take_varint, unpack};
use super::commit::BufferedSamples;
use super::folder::StoreFolder;
use super::frame::{self, FrameReader, frame_bytes};
use super::keys::{bay_key, trailing_bay};
use super::layout::{BayFileRecord, EventPosition};
use super::records::LoggedRecords;
use super::{Result, StoreError};

/// A timeline is a summary of a bay's samples, for charts. It is saved each time that the bay's
/// file has grown by this many samples. A chart reads the saved timeline, and then at most this
/// many samples from the file.
pub(super) const TIMELINE_INTERVAL_SAMPLES: u64 = 16_384;

/// The range of bay numbers that covers a whole run.
pub(super) const ALL_BAYS: Range<u32> = 0..u32::MAX;

/// The bay, the attempt and the step number, which together identify one execution of a step on one
/// drive. [`RowId::row_order`] gives them in this order.
type RowOrder = (u32, u32, u32);

/// Reads a bay's samples as they were when the reader was made. The store need not stay open.
#[derive(Debug)]
pub(crate) struct BayReader {
    pub(super) run: RunId,
    pub bay: u32,
    pub(super) file: BayFileRecord,
    pub(super) buffer: BufferedSamples,
    folder: StoreFolder,
}

/// A position between two blocks of a bay.
#[derive(Clone, Copy, Message)]
pub(super) struct BayPosition {
    /// The byte offset, counted as if the buffered blocks followed the end of the file.
    #[prost(uint64, tag = "1")]
    offset: u64,
    /// The number of samples before this position, including any that are lost.
    #[prost(uint64, tag = "2")]
    pub samples: u64,
    /// The number of samples that could not be read on the way to this position.
    #[prost(uint64, tag = "3")]
    pub lost_samples: u64,
}

impl BayPosition {
    /// Makes `sample_number` the next sample, and counts any that are skipped as lost.
    fn skip_to(&mut self, sample_number: u64) {
        self.lost_samples += sample_number.saturating_sub(self.samples);
        self.samples = sample_number;
    }

    /// Unpacks `block`, and counts its samples as read.
    fn read_block(&mut self, block: &[u8]) -> Vec<(RowId, Sample)> {
        let samples: Vec<_> = unpack(block).collect();
        self.samples += samples.len() as u64;
        samples
    }
}

/// The one frame of a bay's timeline file. It can always be rebuilt from the samples.
#[derive(Message)]
struct SavedTimeline {
    #[prost(message, required, tag = "1")]
    timeline: v1::Timeline,
    /// The timeline covers the samples before this position.
    #[prost(message, required, tag = "2")]
    up_to: BayPosition,
}

/// Says where each step's samples are in a bay. Steps that run at the same time (streams) have
/// their samples interleaved.
#[derive(Debug)]
pub(super) struct StepIndex {
    steps: BTreeMap<RowOrder, StepExtent>,
    /// The number of the bay's samples that could not be read.
    pub lost_samples: u64,
}

/// Where one step's samples begin, and how many of them can be read.
#[derive(Debug)]
struct StepExtent {
    first_block: BayPosition,
    samples: u64,
}

/// Remembers how many samples of a bay have been sent to someone who is watching its run.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SampleCursor {
    /// The position in the file from which to resume. The position is never in the buffer, because
    /// a flush repacks the buffered samples, and so changes their offsets.
    file_position: BayPosition,
    /// The number of the next sample to send. It may be past `file_position`.
    next_sample: u64,
}

impl LoggedRecords {
    /// Returns a reader for each of the run's bays in `bays` that has any samples.
    pub fn bay_readers(&self, id: RunId, bays: Range<u32>) -> Result<Vec<BayReader>> {
        let empty_reader =
            |bay| BayReader::of_file(&self.folder, id, bay, BayFileRecord::new(&bay_key(id, bay)));

        // The records and the buffers are read under one lock, so that a flush in between cannot
        // make samples appear in both or in neither.
        self.read(|state| {
            let mut readers = BTreeMap::new();
            for key in state.database.keys(&bay_key(id, bays.start), &bay_key(id, bays.end)) {
                let key = key?;
                let bay = trailing_bay(&key);
                let value = state.database.get(&key)?.unwrap_or_default();
                let file = BayFileRecord::decode(&value[..])?;
                readers.insert(bay, BayReader { file, ..empty_reader(bay) });
            }
            for (&(_, bay), buffer) in state.buffers.range((id, bays.start)..(id, bays.end)) {
                readers.entry(bay).or_insert_with(|| empty_reader(bay)).buffer = buffer.clone();
            }
            Ok(readers.into_values().collect())
        })
    }

    /// Returns a reader for one bay, or `None` if the bay has no samples.
    pub fn bay_reader(&self, id: RunId, bay: u32) -> Result<Option<BayReader>> {
        Ok(self.bay_readers(id, bay..bay + 1)?.pop())
    }
}

impl BayReader {
    /// Returns a reader of a bay whose samples are all in the `file` of this record.
    pub(super) fn of_file(folder: &StoreFolder, run: RunId, bay: u32, file: BayFileRecord) -> Self {
        Self { run, bay, file, buffer: BufferedSamples::default(), folder: folder.clone() }
    }

    pub(super) fn samples_path(&self) -> PathBuf {
        self.folder.samples(self.run, self.bay)
    }

    pub(super) fn timeline_path(&self) -> PathBuf {
        self.folder.timeline(self.run, self.bay)
    }

    pub(super) fn open_samples(&self) -> Result<FrameReader> {
        Ok(FrameReader::open(&self.samples_path(), self.file.seed)?)
    }

    pub(super) fn open_timeline(&self) -> Result<FrameReader> {
        Ok(FrameReader::open(&self.timeline_path(), self.timeline_seed())?)
    }

    /// Returns the checksum seed of the timeline's file, which differs from the sample file's seed.
    fn timeline_seed(&self) -> u32 {
        !self.file.seed
    }

    /// Returns the number of samples that were committed, including any that are now lost.
    pub(super) fn total_samples(&self) -> u64 {
        self.file.samples + self.buffer.samples
    }

    /// Returns how many of the agent's events for this run were stored when the bay's last sample
    /// was committed.
    pub(super) fn event_position(&self) -> EventPosition {
        self.file.event_position.max(self.buffer.event_position)
    }

    /// Returns whether the bay's file is long enough to have a saved timeline.
    pub(super) fn needs_saved_timeline(&self) -> bool {
        self.file.samples >= TIMELINE_INTERVAL_SAMPLES
    }

    /// Describes the loss of `lost_samples` of the bay's samples. Returns `None` if that is 0.
    pub(super) fn describe_loss(&self, lost_samples: u64) -> Option<Damage> {
        if lost_samples == 0 {
            return None;
        }
        let what = format!(
            "the store has lost {lost_samples} of the {} of its bay {}, from the file {}",
            counted(self.total_samples() as usize, "sample"),
            self.bay + 1,
            self.samples_path().display()
        );
        let is_repaired = lost_samples <= self.file.lost_samples;
        Some(Damage { is_repaired, ..Damage::new(Some(self.run), what) })
    }

    /// Reads the first intact block at or after `position`, and moves `position` past it. Returns
    /// `None` at the end of the bay.
    pub(super) fn next_block(
        &self,
        frames: &FrameReader,
        position: &mut BayPosition,
    ) -> Option<Vec<(RowId, Sample)>> {
        while position.offset < self.file.bytes {
            let Some(payload) = frames.read(position.offset) else {
                let next_frame = frames.next_intact(position.offset, self.file.bytes);
                position.offset = next_frame.unwrap_or(self.file.bytes);
                continue;
            };
            position.offset += frame_bytes(&payload);
            let mut block = &payload[..];
            let first_sample = take_varint(&mut block)?;
            position.skip_to(first_sample);
            return Some(position.read_block(block));
        }

        // If the file's last frames were damaged, only its record shows how many samples they had.
        position.skip_to(position.samples.max(self.file.samples));
        self.next_buffered_block(position)
    }

    fn next_buffered_block(&self, position: &mut BayPosition) -> Option<Vec<(RowId, Sample)>> {
        let offset_in_buffer = (position.offset - self.file.bytes) as usize;
        let prefixed_block = self.buffer.blocks.get(offset_in_buffer..)?;
        let mut rest = prefixed_block;
        let block_bytes = take_varint(&mut rest)? as usize;
        let prefix_bytes = prefixed_block.len() - rest.len();

        position.offset += (prefix_bytes + block_bytes) as u64;
        Some(position.read_block(rest.get(..block_bytes)?))
    }

    /// Returns the position at which the file ends and the buffered samples begin.
    pub(super) fn end_of_file(&self) -> BayPosition {
        BayPosition { offset: self.file.bytes, samples: self.file.samples, lost_samples: 0 }
    }

    /// Reads the whole bay, to find each step's samples and to count those that are lost.
    pub(super) fn index_steps(&self) -> Result<StepIndex> {
        let frames = self.open_samples()?;
        let mut steps = BTreeMap::new();
        let mut position = BayPosition::default();
        let mut block_start = position;
        while let Some(block) = self.next_block(&frames, &mut position) {
            for (row_id, _) in block {
                let new_extent = StepExtent { first_block: block_start, samples: 0 };
                steps.entry(row_id.row_order()).or_insert(new_extent).samples += 1;
            }
            block_start = position;
        }
        Ok(StepIndex { steps, lost_samples: position.lost_samples })
    }

    /// Returns the samples that `index` lists, ordered by attempt, then by step, and then by time.
    pub(super) fn into_samples(self, index: StepIndex) -> SamplesByStep {
        SamplesByStep {
            reader: self,
            frames: None,
            later_steps: index.steps.into_iter(),
            step: RowOrder::default(),
            samples_left_in_step: 0,
            block: Vec::new(),
            block_offset: None,
            index_in_block: 0,
            next_block_position: BayPosition::default(),
        }
    }

    /// Returns a cursor that is past all of this reader's samples.
    pub fn cursor_at_end(&self) -> SampleCursor {
        SampleCursor { file_position: self.end_of_file(), next_sample: self.total_samples() }
    }

    /// Reads the samples after `cursor`, and moves it past them. Reading stops at the end of the
    /// block that reaches `max_samples`. Also returns the number of samples that could not be read.
    pub fn read_after(
        &self,
        cursor: &mut SampleCursor,
        max_samples: usize,
    ) -> Result<(Vec<(RowId, Sample)>, u64)> {
        if cursor.next_sample == self.total_samples() {
            return Ok((Vec::new(), 0));
        }

        let frames = self.open_samples()?;
        let mut position = cursor.file_position;
        let mut samples = Vec::new();
        while samples.len() < max_samples
            && let Some(block) = self.next_block(&frames, &mut position)
        {
            let first_in_block = position.samples - block.len() as u64;
            let already_sent = cursor.next_sample.saturating_sub(first_in_block) as usize;
            samples.extend(block.into_iter().skip(already_sent));
            if position.offset <= self.file.bytes {
                cursor.file_position = BayPosition { lost_samples: 0, ..position };
            }
        }
        cursor.next_sample = cursor.next_sample.max(position.samples);
        Ok((samples, position.lost_samples))
    }

    /// Returns the bay's timeline, and the number of its samples that are known to be lost.
    pub(super) fn timeline(&self, detail: TimelineDetail) -> Result<(Timeline, u64)> {
        let (timeline, end) = self.roll_up(detail)?;
        // A repair may have recorded lost samples after the timeline was saved, so the larger of
        // the two counts is returned.
        Ok((timeline, end.lost_samples.max(self.file.lost_samples)))
    }

    /// Builds the timeline from the saved one and the samples after it. Also returns the position
    /// in the bay at which the timeline ends.
    fn roll_up(&self, detail: TimelineDetail) -> Result<(Timeline, BayPosition)> {
        let (mut timeline, mut position) = self.load_saved_timeline()?.unwrap_or_default();
        let frames = self.open_samples()?;
        while let Some(block) = self.next_block(&frames, &mut position) {
            for (row_id, sample) in &block {
                timeline.push(*row_id, sample, detail);
            }
        }
        Ok((timeline, position))
    }

    /// Returns the saved timeline and the position at which it ends. Returns `None` if it is
    /// missing or damaged, or covers samples that were flushed after this reader was made.
    fn load_saved_timeline(&self) -> Result<Option<(Timeline, BayPosition)>> {
        if !self.needs_saved_timeline() {
            return Ok(None);
        }
        let Some(payload) = self.open_timeline()?.read(0) else { return Ok(None) };
        let SavedTimeline { timeline, up_to } = SavedTimeline::decode(&payload[..])?;
        if up_to.offset > self.file.bytes {
            return Ok(None);
        }
        Ok(Some((timeline.try_into()?, up_to)))
    }

    /// Saves the timeline of the samples in the bay's file.
    pub(super) fn save_timeline(mut self, detail: TimelineDetail) -> Result<()> {
        // The saved position must be in the file, because a flush changes offsets in the buffer.
        self.buffer = BufferedSamples::default();
        let (timeline, up_to) = self.roll_up(detail)?;
        let saved = SavedTimeline { timeline: v1::Timeline::for_bay(self.bay, &timeline), up_to };

        // The file is synced before the rename, or a crash could leave a torn timeline that would
        // be reported as damage. The rename needs no sync: an old or missing timeline is harmless.
        let draft_folder = self.folder.new_draft()?;
        let draft_path = draft_folder.path().join("timeline");
        let mut file = File::create(&draft_path)?;
        file.write_all(&frame::encode(self.timeline_seed(), 0, &saved.encode_to_vec()))?;
        file.sync_data()?;
        Ok(fs::rename(draft_path, self.timeline_path())?)
    }
}

/// Iterates over a bay's samples one step at a time, with only one block in memory.
pub(super) struct SamplesByStep {
    reader: BayReader,
    /// The bay's file, which is opened when the first block is needed.
    frames: Option<FrameReader>,
    later_steps: btree_map::IntoIter<RowOrder, StepExtent>,
    /// The step whose samples are being returned.
    step: RowOrder,
    samples_left_in_step: u64,
    /// The block that was read last, which may have samples of other steps too.
    block: Vec<(RowId, Sample)>,
    block_offset: Option<u64>,
    index_in_block: usize,
    next_block_position: BayPosition,
}

impl SamplesByStep {
    fn start_step(&mut self, step: RowOrder, extent: StepExtent) {
        self.step = step;
        self.samples_left_in_step = extent.samples;
        self.index_in_block = 0;
        // Many short steps can share a block, which is then kept and not unpacked again.
        if self.block_offset != Some(extent.first_block.offset) {
            self.next_block_position = extent.first_block;
            self.block = Vec::new();
        }
    }

    fn next_sample_of_step(&mut self) -> Result<(RowId, Sample)> {
        loop {
            while let Some((row_id, sample)) = self.block.get(self.index_in_block) {
                self.index_in_block += 1;
                if row_id.row_order() == self.step {
                    self.samples_left_in_step -= 1;
                    return Ok((*row_id, *sample));
                }
            }
            self.load_next_block()?;
        }
    }

    fn load_next_block(&mut self) -> Result<()> {
        let frames = match &self.frames {
            Some(frames) => frames,
            None => self.frames.insert(self.reader.open_samples()?),
        };
        self.block_offset = Some(self.next_block_position.offset);
        self.index_in_block = 0;

        // If no block is left, the file has lost samples since the index counted them.
        let Some(block) = self.reader.next_block(frames, &mut self.next_block_position) else {
            let cause = format!("run {} lost samples while they were being read", self.reader.run);
            return Err(StoreError::Damaged(cause));
        };
        self.block = block;
        Ok(())
    }
}

impl Iterator for SamplesByStep {
    type Item = Result<(RowId, Sample)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.samples_left_in_step == 0 {
            let (step, extent) = self.later_steps.next()?;
            self.start_step(step, extent);
        }
        Some(self.next_sample_of_step())
    }
}
