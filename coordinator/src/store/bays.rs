//! Reading a bay's samples: those in its file, and then those that are not filed yet.
//!
//! Samples are nearly all of a lab's data. In sled they would take several times the room, and deleting
//! them would give little of it back. So each bay of a run has a file of frames, and each frame has the
//! number of its first sample and a [block](super::block). A record says how long the file is and how
//! many samples it has, so whatever is missing can be counted.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use prost::Message;
use ssdrig_model::damage::Damage;
use ssdrig_model::event::Cell;
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::text::counted;
use ssdrig_model::timeline::{Detail, Timeline};
use ssdrig_proto::v1;

use super::block::{take_number, unpack};
use super::contents::Unfiled;
use super::folder::StoreFolder;
use super::frame::{self, Frames, HEADER_BYTES};
use super::layout::{BayFile, Table, bay_key};
use super::records::Records;
use super::{Result, StoreError};

/// A bay's timeline is saved each time that its file has grown by this many samples. So a chart reads
/// that, and at most this many more.
pub(super) const SAMPLES_PER_TIMELINE: u64 = 16_384;

/// A bay's samples, as they were at one moment. It does not need the store to stay open.
#[derive(Debug)]
pub(crate) struct BayReader {
    pub(super) id: RunId,
    pub bay: u32,
    pub(super) file: BayFile,
    pub(super) unfiled: Unfiled,
    folder: StoreFolder,
}

/// A place between two blocks. The unfiled blocks count as if they followed the file's.
#[derive(Clone, Copy, Message)]
pub(crate) struct Place {
    #[prost(uint64, tag = "1")]
    offset: u64,
    /// How many samples come before it, and how many of them could not be read.
    #[prost(uint64, tag = "2")]
    pub(super) samples: u64,
    #[prost(uint64, tag = "3")]
    pub(super) lost: u64,
}

/// The one frame of a timeline's file. It can always be made again from the samples.
#[derive(Message)]
struct SavedTimeline {
    #[prost(message, required, tag = "1")]
    timeline: v1::Timeline,
    #[prost(message, required, tag = "2")]
    up_to: Place,
}

/// Where each step's samples are in a bay.
#[derive(Debug)]
pub(crate) struct Survey {
    /// In the order of the rows: where each step's first block is, and how many samples it has.
    steps: BTreeMap<(u32, u32, u32), (Place, u64)>,
    pub lost: u64,
}

/// How far a follower has come in a bay.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Bookmark {
    end_of_file: Place,
    samples: u64,
}

impl Records {
    /// Those of the run's bays in this range that have any samples.
    pub fn bays(&self, id: RunId, range: std::ops::Range<u32>) -> Result<Vec<BayReader>> {
        self.read(|contents| {
            let mut bays = BTreeMap::new();
            let empty = |bay| BayReader {
                id,
                bay,
                file: BayFile::new(&bay_key(id, bay)),
                unfiled: Unfiled::default(),
                folder: self.folder.clone(),
            };
            for key in contents.database.keys(&bay_key(id, range.start), &bay_key(id, range.end)) {
                let key = key?;
                let bay = Table::bay_in(&key);
                let bytes = contents.database.get(&key)?.unwrap_or_default();
                bays.insert(bay, BayReader { file: BayFile::decode(&bytes[..])?, ..empty(bay) });
            }
            for ((_, bay), unfiled) in contents.unfiled.range((id, range.start)..(id, range.end)) {
                bays.entry(*bay).or_insert_with(|| empty(*bay)).unfiled = unfiled.clone();
            }
            Ok(bays.into_values().collect())
        })
    }
}

impl BayReader {
    pub(super) fn path(&self) -> PathBuf {
        self.folder.samples(self.id, self.bay)
    }

    pub(super) fn timeline_path(&self) -> PathBuf {
        self.folder.timeline(self.id, self.bay)
    }

    pub(super) fn frames(&self) -> Result<Frames> {
        Ok(Frames::open(&self.path(), self.file.seed)?)
    }

    /// What it means that `lost` samples could not be read, if any could not.
    pub fn damage(&self, lost: u64) -> Option<Damage> {
        if lost == 0 {
            return None;
        }
        let all = counted((self.file.samples + self.unfiled.samples) as usize, "sample");
        let what = format!(
            "the store has lost {lost} of the {all} of its bay {}, from the file {}",
            self.bay + 1,
            self.path().display()
        );
        Some(Damage { is_repaired: lost <= self.file.lost, ..Damage::new(Some(self.id), what) })
    }

    /// The next block that can be read from `place` on. `place` is then after it.
    pub(super) fn next_block(
        &self,
        frames: &Frames,
        place: &mut Place,
    ) -> Option<Vec<(Cell, Sample)>> {
        let take = |place: &mut Place, first: u64, block: &[u8]| {
            let samples = Vec::from_iter(unpack(block));
            place.lost += first.saturating_sub(place.samples);
            place.samples = first + samples.len() as u64;
            samples
        };
        while place.offset < self.file.bytes {
            if let Some(payload) = frames.read(place.offset) {
                place.offset += HEADER_BYTES + payload.len() as u64;
                let mut block = &payload[..];
                let first = take_number(&mut block)?;
                return Some(take(place, first, block));
            }
            place.offset =
                frames.next_sound(place.offset, self.file.bytes).unwrap_or(self.file.bytes);
        }
        take(place, place.samples.max(self.file.samples), &[]);
        let mut rest = self.unfiled.blocks.get((place.offset - self.file.bytes) as usize..)?;
        let before = rest.len();
        let length = take_number(&mut rest)? as usize;
        place.offset += (before - rest.len() + length) as u64;
        Some(take(place, place.samples, rest.get(..length)?))
    }

    pub(super) fn end_of_file(&self) -> Place {
        Place { offset: self.file.bytes, samples: self.file.samples, lost: 0 }
    }

    /// Reads all of it.
    pub fn survey(&self) -> Result<Survey> {
        let (frames, mut steps) = (self.frames()?, BTreeMap::new());
        let (mut place, mut before) = (Place::default(), Place::default());
        while let Some(block) = self.next_block(&frames, &mut place) {
            for (cell, _) in block {
                steps.entry(cell.row_order()).or_insert((before, 0)).1 += 1;
            }
            before = place;
        }
        Ok(Survey { steps, lost: place.lost })
    }

    /// The samples that `survey` found, by attempt and step.
    pub fn into_samples(
        self,
        survey: Survey,
    ) -> impl Iterator<Item = Result<(Cell, Sample)>> + Send {
        let mut steps = survey.steps.into_iter();
        let (mut frames, mut wanted, mut left) = (None, (0, 0, 0), 0);
        // Many short steps share a block, which is kept so that it is unpacked only once.
        let (mut block, mut block_offset, mut index) = (Vec::<(Cell, Sample)>::new(), None, 0);
        let mut place = Place::default();
        let mut next = move || {
            if left == 0 {
                let Some((step, (first, count))) = steps.next() else { return Ok(None) };
                (wanted, left, index) = (step, count, 0);
                if block_offset != Some(first.offset) {
                    (place, block) = (first, Vec::new());
                }
            }
            loop {
                while let Some(found) = block.get(index) {
                    index += 1;
                    if found.0.row_order() == wanted {
                        left -= 1;
                        return Ok(Some(*found));
                    }
                }
                if frames.is_none() {
                    frames = Some(self.frames()?);
                }
                (block_offset, index) = (Some(place.offset), 0);
                block = self
                    .next_block(frames.as_ref().expect("it is open"), &mut place)
                    .ok_or_else(|| {
                        StoreError::Damaged(format!(
                            "run {} lost samples while it was read",
                            self.id
                        ))
                    })?;
            }
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// A bookmark after all that it has.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            end_of_file: self.end_of_file(),
            samples: self.file.samples + self.unfiled.samples,
        }
    }

    /// Moves `bookmark` on by about `most` samples, and returns those with how many it could not read.
    pub fn read_on(
        &self,
        bookmark: &mut Bookmark,
        most: usize,
    ) -> Result<(Vec<(Cell, Sample)>, u64)> {
        let (mut place, mut samples) = (bookmark.end_of_file, Vec::new());
        if bookmark.samples == self.bookmark().samples {
            return Ok((samples, 0));
        }
        let frames = self.frames()?;
        while samples.len() < most
            && let Some(block) = self.next_block(&frames, &mut place)
        {
            let first = place.samples - block.len() as u64;
            samples.extend(block.into_iter().skip(bookmark.samples.saturating_sub(first) as usize));
            if place.offset <= self.file.bytes {
                bookmark.end_of_file = Place { lost: 0, ..place };
            }
        }
        bookmark.samples = bookmark.samples.max(place.samples);
        Ok((samples, place.lost))
    }

    /// Its timeline, and how many of its samples are missing from that.
    pub fn timeline(&self, detail: Detail) -> Result<(Timeline, u64)> {
        let (timeline, place) = self.roll_up(detail)?;
        // A saved timeline may still show samples that a repair has found lost.
        Ok((timeline, place.lost.max(self.file.lost)))
    }

    fn roll_up(&self, detail: Detail) -> Result<(Timeline, Place)> {
        let (mut timeline, mut place) = self.saved_timeline()?.unwrap_or_default();
        let frames = self.frames()?;
        while let Some(block) = self.next_block(&frames, &mut place) {
            for (cell, sample) in &block {
                timeline.push(*cell, sample, detail);
            }
        }
        Ok((timeline, place))
    }

    /// `None` if there is none, or it is damaged or newer than this reader.
    pub(super) fn saved_timeline(&self) -> Result<Option<(Timeline, Place)>> {
        if self.file.samples < SAMPLES_PER_TIMELINE {
            return Ok(None);
        }
        let Some(payload) = self.timeline_frames()?.read(0) else { return Ok(None) };
        let SavedTimeline { timeline, up_to } = SavedTimeline::decode(&payload[..])?;
        if up_to.offset > self.file.bytes {
            return Ok(None);
        }
        Ok(Some((timeline.try_into()?, up_to)))
    }

    pub(super) fn timeline_frames(&self) -> Result<Frames> {
        Ok(Frames::open(&self.timeline_path(), !self.file.seed)?)
    }

    /// Saves the timeline of the samples in its file.
    pub(super) fn save_timeline(mut self, detail: Detail) -> Result<()> {
        self.unfiled = Unfiled::default();
        let (timeline, up_to) = self.roll_up(detail)?;
        let saved = SavedTimeline { timeline: v1::Timeline::of(self.bay, &timeline), up_to };
        let draft = self.folder.draft()?;
        let path = draft.path().join("timeline");
        let mut file = std::fs::File::create(&path)?;
        file.write_all(&frame::encode(!self.file.seed, 0, &saved.encode_to_vec()))?;
        file.sync_data()?;
        Ok(std::fs::rename(path, self.timeline_path())?)
    }
}
