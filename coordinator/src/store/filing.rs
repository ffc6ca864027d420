//! Writing samples to their bays' files.
//!
//! A lab's samples come one at a time for each of thousands of bays, and to sync so many files each
//! second would be far too slow. So they are committed to the log and kept in memory, and filed later.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ssdrig_model::event::Cell;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::measurement::Sample;
use ssdrig_model::run::Header;
use ssdrig_model::timeline::Detail;
use ssdrig_proto::v1;

use super::bays::{BayReader, SAMPLES_PER_TIMELINE};
use super::block::{Block, push_number};
use super::folder::{StoreFolder, remove_if_there, sync_path};
use super::frame::{self, Frames};
use super::layout::{BayFile, Table, bay_key};
use super::{Batch, Result, Shared, Store};

/// A frame has at most this many samples, which is also the most that a flipped bit costs.
const SAMPLES_PER_FRAME: u64 = 256;

/// How many bays are filed in one commit.
const BAYS_AT_ONCE: usize = 250;

/// More files than this are synced with their whole file system, in one go.
const MAX_SYNCED_SINGLY: usize = 32;

/// Adds samples to the end of a bay's file. It holds no descriptor, because a run may have 10,000 bays.
#[derive(Debug)]
pub(super) struct BayWriter {
    pub path: PathBuf,
    file: BayFile,
    block: Block,
}

impl BayWriter {
    pub fn new(path: PathBuf, file: BayFile) -> Self {
        Self { path, file, block: Block::default() }
    }

    pub fn push(&mut self, cell: Cell, sample: &Sample) -> io::Result<()> {
        self.block.push(cell, sample);
        if self.block.samples() == SAMPLES_PER_FRAME { self.write_frame() } else { Ok(()) }
    }

    /// Has the next sample be the one of this `number`. Any that it passes over count as lost.
    pub fn skip_to(&mut self, number: u64) -> io::Result<()> {
        if number > self.file.samples + self.block.samples() {
            self.write_frame()?;
            self.file.samples = number;
        }
        Ok(())
    }

    /// Returns the record of the file, which is not synced yet.
    pub fn finish(&mut self) -> io::Result<BayFile> {
        self.write_frame()?;
        Ok(self.file)
    }

    fn write_frame(&mut self) -> io::Result<()> {
        let block = std::mem::take(&mut self.block);
        if block.samples() == 0 {
            return Ok(());
        }
        let mut payload = Vec::new();
        push_number(&mut payload, self.file.samples);
        self.file.samples += block.samples();
        payload.extend(block.into_bytes());
        let frame = frame::encode(self.file.seed, self.file.bytes, &payload);
        let is_first = self.file.bytes == 0;
        let open = || File::options().write(true).create(true).truncate(is_first).open(&self.path);
        let file =
            open().or_else(|_| fs::create_dir_all(folder_of(&self.path)).and_then(|()| open()))?;
        file.write_all_at(&frame, self.file.bytes)?;
        self.file.bytes += frame.len() as u64;
        Ok(())
    }
}

/// The new files of a whole run's samples, in a folder of drafts until the run has its number.
#[derive(Debug)]
pub(super) struct RunFiles {
    draft: tempfile::TempDir,
    key: RunKey,
    bays: BTreeMap<u32, BayWriter>,
}

impl RunFiles {
    pub fn new(folder: &StoreFolder, key: RunKey) -> io::Result<Self> {
        Ok(Self { draft: folder.draft()?, key, bays: BTreeMap::new() })
    }

    pub fn bay(&mut self, bay: u32) -> &mut BayWriter {
        self.bays.entry(bay).or_insert_with(|| {
            let file = BayFile::new(&[&self.key.0[..], &bay.to_be_bytes()].concat());
            BayWriter::new(self.draft.path().join(bay.to_string()), file)
        })
    }

    /// Makes them the files of run `id`, unsynced. Returns each bay's record.
    pub fn put_in_place(
        self,
        folder: &StoreFolder,
        id: RunId,
    ) -> io::Result<BTreeMap<u32, BayFile>> {
        let mut files = BTreeMap::new();
        for (bay, mut writer) in self.bays {
            let (file, path) = (writer.finish()?, folder.samples(id, bay));
            if file.bytes > 0 {
                fs::create_dir_all(folder_of(&path))?;
                remove_if_there(&folder.timeline(id, bay))?;
                fs::rename(&writer.path, path)?;
            }
            files.insert(bay, file);
        }
        Ok(files)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().expect("a bay's file is in a folder")
}

/// Makes these files of bays durable, with their names.
pub(super) fn sync_files(folder: &StoreFolder, paths: &[PathBuf]) -> io::Result<()> {
    if paths.len() > MAX_SYNCED_SINGLY {
        return Ok(rustix::fs::syncfs(File::open(&folder.0)?)?);
    }
    let folders =
        BTreeSet::from_iter(paths.iter().flat_map(|path| path.ancestors().skip(1).take(3)));
    paths.iter().map(PathBuf::as_path).chain(folders).try_for_each(sync_path)
}

impl Store {
    /// Files the samples of each bay that has at least `least` unfiled. If that fails, so does the store:
    /// Linux may have dropped what it could not write, so a second try would prove nothing. The log
    /// still has the samples, and the next process files them afresh.
    pub fn file_samples(&self, least: u64) -> Result<()> {
        self.0.file_samples(least)
    }

    pub(crate) fn unfiled_bytes(&self) -> Result<usize> {
        self.0.records.read(|contents| Ok(contents.unfiled_bytes))
    }
}

impl Shared {
    pub(super) fn file_samples(&self, least: u64) -> Result<()> {
        let due = self.records.read(|contents| {
            let due = contents.unfiled.iter().filter(|(_, unfiled)| unfiled.samples >= least);
            Ok(Vec::from_iter(due.map(|(key, _)| *key)))
        })?;
        for bays in due.chunks(BAYS_AT_ONCE) {
            let _upkeep = self.upkeep()?;
            let grown = self.file_bays(bays).inspect_err(|error| self.records.fail(error))?;
            for (id, bay) in grown {
                self.save_timelines(id, bay..bay + 1)?;
            }
        }
        Ok(())
    }

    /// Returns the bays whose timelines are due to be saved.
    fn file_bays(&self, bays: &[(RunId, u32)]) -> Result<Vec<(RunId, u32)>> {
        let (mut batch, mut paths, mut grown) = (Batch::default(), Vec::new(), Vec::new());
        for &(id, bay) in bays {
            // The run may have been pruned meanwhile.
            let Some(reader) = self.records.bays(id, bay..bay + 1)?.pop() else { continue };
            let file = append_unfiled(&reader)?;
            if file.samples / SAMPLES_PER_TIMELINE > reader.file.samples / SAMPLES_PER_TIMELINE {
                grown.push((id, bay));
            }
            batch.set(bay_key(id, bay), &file);
            batch.commit.filed.push(reader.unfiled.all_filed());
            paths.push(reader.path());
        }
        sync_files(&self.records.folder, &paths)?;
        self.records.commit(batch.commit)?;
        Ok(grown)
    }

    /// Saves the timeline of each of these bays that is long enough to need that.
    pub(super) fn save_timelines(&self, id: RunId, bays: std::ops::Range<u32>) -> Result<()> {
        let mut readers = self.records.bays(id, bays)?;
        readers.retain(|reader| reader.file.samples >= SAMPLES_PER_TIMELINE);
        if !readers.is_empty()
            && let Some(header) = self.records.get::<v1::RunHeader>(&Table::Headers.run(id))?
        {
            let detail = Detail::for_one_bay(&Header::try_from(header)?);
            readers.into_iter().try_for_each(|reader| reader.save_timeline(detail))?;
        }
        Ok(())
    }
}

fn append_unfiled(reader: &BayReader) -> Result<BayFile> {
    let file = BayFile { place: reader.file.place.max(reader.unfiled.place), ..reader.file };
    let (mut writer, mut place) = (BayWriter::new(reader.path(), file), reader.end_of_file());
    while let Some(block) = reader.next_block(&Frames::NONE, &mut place) {
        for (cell, sample) in &block {
            writer.push(*cell, sample)?;
        }
    }
    Ok(writer.finish()?)
}
