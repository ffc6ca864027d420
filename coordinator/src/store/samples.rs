//! Each run's samples, in a file of length-delimited `Entry`s.
//!
//! They are nearly all of a lab's data. In sled they would take several times the room, and deleting
//! them would give little of it back.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ssdrig_model::ids::RunId;

const RUNS_PER_FOLDER: u64 = 1000;

#[derive(Debug, Clone)]
pub(super) struct Samples(pub PathBuf);

impl Samples {
    fn folder(&self, id: RunId) -> PathBuf {
        self.0.join((id.0 / RUNS_PER_FOLDER).to_string())
    }

    fn path(&self, id: RunId) -> PathBuf {
        self.folder(id).join(id.to_string())
    }

    pub fn length(&self, id: RunId) -> io::Result<u64> {
        Ok(if_there(self.path(id).metadata())?.map_or(0, |it| it.len()))
    }

    pub fn read(&self, id: RunId, offset: u64, most_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some(mut file) = if_there(File::open(self.path(id)))? {
            file.seek(SeekFrom::Start(offset))?;
            file.take(most_bytes as u64).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    pub fn write(&self, id: RunId, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let open = || File::options().write(true).create(true).truncate(false).open(self.path(id));
        open()
            .or_else(|_| fs::create_dir_all(self.folder(id)).and_then(|()| open()))?
            .write_all_at(bytes, offset)
    }

    pub fn remove(&self, id: RunId) -> io::Result<()> {
        if_there(fs::remove_file(self.path(id))).map(drop)
    }

    pub fn sync(&self, runs: &BTreeSet<RunId>) -> io::Result<()> {
        let folders: BTreeSet<_> = runs.iter().map(|id| self.folder(*id)).collect();
        let mut paths = runs.iter().map(|id| self.path(*id)).chain(folders).chain([self.0.clone()]);
        paths
            .try_for_each(|path| if_there(File::open(path))?.map_or(Ok(()), |file| file.sync_all()))
    }
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
