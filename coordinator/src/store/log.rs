//! The log: every commit, in two files that are the same byte for byte.
//!
//! It is what makes a commit durable, and what sled is rebuilt from. A commit is synced in the first
//! copy before it is written to the second. So a crash leaves at most one copy with a torn end, and the
//! other then ends exactly where that begins. Anything else is damage, which the other copy makes good.
//!
//! When most of a log is outdated, a new generation takes its place, in a folder of its own.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Result;
use super::folder::{StoreFolder, remove_if_there, sync_path};
use super::frame::{self, Frames, HEADER_BYTES};

const COPIES: [&str; 2] = ["a", "b"];

#[derive(Debug)]
pub(super) struct Log {
    pub generation: u32,
    pub bytes: u64,
    folder: PathBuf,
    files: [File; 2],
}

impl Log {
    /// The store's generations, oldest first. There are several only if a rewrite was cut short.
    /// A log is never empty, so a folder that has no bytes is cleared away.
    pub fn generations(store: &StoreFolder) -> io::Result<Vec<u32>> {
        let mut generations = Vec::new();
        fs::create_dir_all(store.logs())?;
        for entry in fs::read_dir(store.logs())? {
            let Some(generation) = entry?.file_name().to_str().and_then(|it| it.parse().ok())
            else {
                continue;
            };
            if LogReader::open(store, generation)?.lengths() == [0; 2] {
                remove_if_there(&store.log(generation))?;
            } else {
                generations.push(generation);
            }
        }
        generations.sort_unstable();
        Ok(generations)
    }

    /// Deletes a generation that a newer one has replaced, and that ends at `end` if that is known. If it
    /// is damaged, it is kept aside instead, and a clause on that is returned.
    pub fn retire(
        store: &StoreFolder,
        generation: u32,
        end: Option<u64>,
    ) -> Result<Option<String>> {
        let (reader, folder) = (LogReader::open(store, generation)?, store.log(generation));
        let fault = reader.walk(0, end, |_| Ok(()))?.fault(&folder);
        let is_longer = end.is_some_and(|end| reader.lengths().iter().any(|length| *length > end));
        if fault.is_some() || is_longer {
            store.move_aside(&folder)?;
        } else {
            remove_if_there(&folder)?;
        }
        Ok(fault)
    }

    /// Goes on with a log that has `bytes`. A copy that is missing starts again from there.
    pub fn open(store: &StoreFolder, generation: u32, bytes: u64) -> io::Result<Self> {
        Self::in_folder(store.log(generation), generation, bytes)
    }

    /// An empty log, which counts for nothing until it is [published](Self::publish).
    pub fn draft(store: &StoreFolder, generation: u32) -> io::Result<Self> {
        Self::in_folder(store.draft()?.keep(), generation, 0)
    }

    fn in_folder(folder: PathBuf, generation: u32, bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let open =
            |name| File::options().write(true).create(true).truncate(false).open(folder.join(name));
        Ok(Self { generation, bytes, files: [open(COPIES[0])?, open(COPIES[1])?], folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns once `payload` would survive a power cut, in both copies.
    pub fn commit(&mut self, payload: &[u8]) -> io::Result<()> {
        let frame = frame::encode(self.generation, self.bytes, payload);
        for file in &self.files {
            file.write_all_at(&frame, self.bytes)?;
            file.sync_data()?;
        }
        self.bytes += frame.len() as u64;
        Ok(())
    }

    /// Adds to a draft.
    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        let frame = frame::encode(self.generation, self.bytes, payload);
        for file in &self.files {
            file.write_all_at(&frame, self.bytes)?;
        }
        self.bytes += frame.len() as u64;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.files.iter().try_for_each(File::sync_data)
    }

    /// Makes a draft the store's log.
    pub fn publish(&mut self, store: &StoreFolder) -> io::Result<()> {
        self.sync()?;
        sync_path(&self.folder)?;
        fs::rename(&self.folder, store.log(self.generation))?;
        self.folder = store.log(self.generation);
        sync_path(&store.logs())
    }

    /// After a crash, drops a torn end and commits the `last` payload again. It may have reached only
    /// one copy. Or its sync may have failed, after which Linux still shows what it never wrote.
    pub fn mend_end(&mut self, last: &[u8]) -> io::Result<()> {
        let end = self.bytes;
        self.bytes -= HEADER_BYTES + last.len() as u64;
        let mended = self.commit(last);
        self.bytes = end;
        mended?;
        self.files.iter().try_for_each(|file| file.set_len(end))
    }
}

#[derive(Debug)]
pub(super) struct LogReader([Frames; 2]);

/// What a walk through a log came to.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct LogState {
    /// Where its last sound commit ends.
    pub bytes: u64,
    /// Whether each copy lacks anything that it should have.
    pub is_damaged: [bool; 2],
    /// Whether there is anything that neither has.
    pub has_gap: bool,
}

impl LogState {
    /// A clause on what is wrong with the log in `folder`, if anything is.
    pub fn fault(&self, folder: &Path) -> Option<String> {
        let damaged = COPIES.into_iter().zip(self.is_damaged).filter(|(_, is_damaged)| *is_damaged);
        match Vec::from_iter(damaged.map(|(name, _)| folder.join(name)))[..] {
            [] => None,
            [ref copy] => {
                Some(format!("the copy {} of the store's log is damaged", copy.display()))
            }
            _ => {
                Some(format!("both copies of the store's log in {} are damaged", folder.display()))
            }
        }
    }
}

impl LogReader {
    pub fn open(store: &StoreFolder, generation: u32) -> io::Result<Self> {
        let open = |name| Frames::open(&store.log(generation).join(name), generation);
        Ok(Self([open(COPIES[0])?, open(COPIES[1])?]))
    }

    pub fn lengths(&self) -> [u64; 2] {
        self.0.each_ref().map(|copy| copy.bytes)
    }

    pub fn bypass_cache(&self) {
        self.0.iter().for_each(Frames::bypass_cache);
    }

    /// Hands `visit` each commit from `offset` on, and `None` for each gap. The `end` is unknown only
    /// after a crash.
    pub fn walk(
        &self,
        mut offset: u64,
        end: Option<u64>,
        mut visit: impl FnMut(Option<Vec<u8>>) -> Result<()>,
    ) -> Result<LogState> {
        let mut state = LogState { bytes: offset, ..LogState::default() };
        let [first_bytes, second_bytes] = self.lengths();
        let limit = end.unwrap_or(first_bytes.max(second_bytes).max(1));
        while offset < limit {
            let [first, second] = self.0.each_ref().map(|copy| copy.read(offset));
            let is_sound = [first.is_some(), second.is_some()];
            let Some(payload) = first.or(second) else {
                let next = self.0.iter().filter_map(|copy| copy.next_sound(offset, limit)).min();
                if end.is_none() && next.is_none() && offset > 0 && self.lengths().contains(&offset)
                {
                    state.is_damaged[1] |= second_bytes > offset;
                    break;
                }
                (state.is_damaged, state.has_gap) = ([true; 2], true);
                visit(None)?;
                offset = next.unwrap_or(limit);
                continue;
            };
            let next = offset + HEADER_BYTES + payload.len() as u64;
            let may_be_torn = end.is_none() && next == first_bytes && second_bytes >= offset;
            state.is_damaged[0] |= !is_sound[0];
            state.is_damaged[1] |= !is_sound[1] && !may_be_torn;
            (state.bytes, offset) = (next, next);
            visit(Some(payload))?;
        }
        Ok(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each commit has 20 bytes in the file.
    const COMMITS: [&[u8]; 3] = [b"commit 1", b"commit 2", b"commit 3"];

    /// What is read after a crash, from a log of `COMMITS` whose copies were changed by `spoil`.
    fn read_back(spoil: impl FnOnce(&mut [Vec<u8>; 2])) -> (Vec<Vec<u8>>, LogState) {
        let home = tempfile::tempdir().unwrap();
        let store = StoreFolder::in_home(home.path());
        let mut log = Log::open(&store, 1, 0).unwrap();
        COMMITS.iter().for_each(|payload| log.append(payload).unwrap());
        let paths = COPIES.map(|name| store.log(1).join(name));
        let mut copies = paths.each_ref().map(|path| fs::read(path).unwrap());
        spoil(&mut copies);
        paths.iter().zip(copies).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        let mut found = Vec::new();
        let collect = |payload: Option<Vec<u8>>| {
            found.extend(payload);
            Ok(())
        };
        let state = LogReader::open(&store, 1).unwrap().walk(0, None, collect).unwrap();
        (found, state)
    }

    #[test]
    fn no_flipped_bit_or_cut_in_one_copy_loses_a_commit() {
        for (copy, offset) in [0, 1].into_iter().flat_map(|copy| (0..60).map(move |it| (copy, it)))
        {
            let flipped = read_back(|copies| copies[copy][offset] ^= 1 << (offset % 8));
            let cut = read_back(|copies| copies[copy].truncate(offset));
            for (found, state) in [flipped, cut] {
                assert_eq!(found, COMMITS);
                // The end of the second copy is what a crash may have torn.
                assert_eq!(state.is_damaged[copy], copy == 0 || offset < 40);
            }
        }
    }

    #[test]
    fn a_torn_end_is_not_damage() {
        for length in 40..60 {
            let (found, state) = read_back(|[first, second]| {
                first.truncate(length);
                second.truncate(40);
            });
            assert_eq!(found, COMMITS[..2]);
            assert_eq!(state, LogState { bytes: 40, ..LogState::default() });
        }
    }

    #[test]
    fn a_commit_that_both_copies_have_lost_is_a_gap_even_if_it_is_the_last() {
        for lost in 0..3 {
            let (found, state) =
                read_back(|copies| copies.iter_mut().for_each(|it| it[20 * lost] ^= 64));
            assert!(state.has_gap);
            assert_eq!(found.len(), 2);
        }
    }
}
