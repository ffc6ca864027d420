//! Changes to the store, and the files in which they are durable until sled and the samples' files are.
//!
//! A commit is one frame and one sync here, however many runs it touches. Every change can be applied
//! twice, so after a crash the journals are simply applied again.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use prost::Message;
use ssdrig_proto::frames;

use super::{Result, StoreError};

#[derive(Message)]
pub(super) struct Changes {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Change>,
}

/// Sets or removes a record, or else writes to or removes a run's samples.
#[derive(Message)]
pub(super) struct Change {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(uint64, optional, tag = "2")]
    pub samples_of: Option<u64>,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    /// Absent to remove.
    #[prost(bytes, optional, tag = "4")]
    pub bytes: Option<Vec<u8>>,
}

/// A folder of numbered files, of which only the last is written.
#[derive(Debug)]
pub(super) struct Journal {
    folder: PathBuf,
    number: u64,
    file: Option<File>,
    pub bytes: u64,
}

impl Journal {
    /// Hands `apply` all that is in the folder, in order.
    pub fn open(folder: PathBuf, mut apply: impl FnMut(&Changes) -> Result<()>) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        let numbers = numbers(&folder)?;
        for number in &numbers {
            let path = folder.join(number.to_string());
            let mut file = BufReader::new(File::open(&path)?);
            while let Some(payload) = frames::read(&mut file)? {
                apply(&Changes::decode(&payload[..])?)?;
            }
            // A crash spoils only a file's last frame, which was never acknowledged.
            if frames::read(&mut file)?.is_some() {
                let cause =
                    format!("{} has a bad commit amid good ones; restore a backup", path.display());
                return Err(StoreError::Damaged(cause));
            }
        }
        Ok(Self { folder, number: numbers.last().map_or(0, |last| last + 1), file: None, bytes: 0 })
    }

    pub fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => {
                // After a failure, this leaves half a frame at the end of its own file.
                self.number += 1;
                let file = File::create_new(self.folder.join(self.number.to_string()))?;
                File::open(&self.folder)?.sync_all().map(|()| file)?
            }
        };
        file.write_all(frame).and_then(|()| file.sync_data())?;
        (self.file, self.bytes) = (Some(file), self.bytes + frame.len() as u64);
        Ok(())
    }

    /// Begins a new file. What it returns removes the earlier ones.
    pub fn rotate(&mut self) -> impl FnOnce() -> io::Result<()> + use<> {
        let (folder, last) = (self.folder.clone(), self.number);
        (self.file, self.bytes) = (None, 0);
        // Oldest first, so that no change is ever applied again without those that came after it.
        move || {
            let mut old = numbers(&folder)?.into_iter().filter(|number| *number <= last);
            old.try_for_each(|number| {
                fs::remove_file(folder.join(number.to_string()))
                    .and_then(|()| File::open(&folder)?.sync_all())
            })
        }
    }

    pub fn is_empty(&self) -> bool {
        numbers(&self.folder).is_ok_and(|it| it.is_empty())
    }
}

fn numbers(folder: &Path) -> io::Result<Vec<u64>> {
    let names = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    let mut numbers: Vec<u64> =
        names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spoilt_last_commit_is_dropped_and_an_earlier_one_is_damage() {
        let mut bytes = Vec::new();
        for key in [b"a", b"b", b"c"] {
            let change = Change { key: key.to_vec(), ..Change::default() };
            frames::push(&mut bytes, &Changes { all: vec![change] });
        }
        let applied_with_a_flip_in = |commit: usize| {
            let (folder, mut spoilt, mut count) = (tempfile::tempdir().unwrap(), bytes.clone(), 0);
            spoilt[bytes.len() / 3 * commit - 1] ^= 1;
            fs::write(folder.path().join("1"), spoilt).unwrap();
            let apply = |_: &Changes| {
                count += 1;
                Ok(())
            };
            Journal::open(folder.path().into(), apply).map(|_| count)
        };
        assert_eq!(applied_with_a_flip_in(3).unwrap(), 2);
        assert!(matches!(applied_with_a_flip_in(2), Err(StoreError::Damaged(_))));
    }
}
