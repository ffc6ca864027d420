//! The write-ahead log, which makes commits durable and from which sled, the embedded database, is
//! rebuilt.
//!
//! The log is two files that are the same byte for byte, with one [frame](super::frame) for each
//! commit. A commit is fsynced in the first copy before it is written to the second. So a crash
//! leaves at most one copy with a torn end, and the other copy then ends exactly at a commit. Any
//! other difference is damage, and the other copy supplies what is missing.
//!
//! When most of the log is outdated, a new *generation* [replaces it](super::log_rewrite). Each
//! generation has its own folder, and its number is the checksum seed (the starting value) of its
//! frames, so they are invalid in any other generation.

use std::fmt;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Result;
use super::folder::{StoreFolder, remove_if_exists, sync_path};
use super::frame::{self, FrameReader, frame_bytes};

/// The file names of the two copies, in the order in which they are written.
const COPIES: [&str; 2] = ["a", "b"];

/// One generation of the log, open for writing.
///
/// The store's current log comes from [`Log::open`], and grows by [`Log::commit`]. Its replacement
/// comes from [`Log::draft`], is filled by [`Log::append_unsynced`], and becomes the current log
/// at [`Log::publish`].
#[derive(Debug)]
pub(super) struct Log {
    pub generation: u32,
    /// The length of each copy, and so the offset of the next commit.
    pub bytes: u64,
    /// The length up to which both copies have been synced.
    synced_bytes: u64,
    folder: PathBuf,
    files: [File; 2],
}

impl Log {
    /// Lists the store's generations, oldest first. There are several only if a rewrite was
    /// interrupted. A generation that has no bytes is deleted, because a real log is never empty.
    pub fn generations(store: &StoreFolder) -> io::Result<Vec<u32>> {
        fs::create_dir_all(store.logs())?;
        let mut generations = Vec::new();
        for entry in fs::read_dir(store.logs())? {
            let name = entry?.file_name();
            let Ok(generation) = name.to_string_lossy().parse() else { continue };
            if LogReader::open(store, generation)?.is_empty() {
                remove_if_exists(&store.log(generation))?;
            } else {
                generations.push(generation);
            }
        }
        generations.sort_unstable();
        Ok(generations)
    }

    /// Deletes a generation that a newer one has replaced, and returns any damage that it had.
    ///
    /// `end` is the generation's length, if that is known. A generation that is damaged, or has
    /// bytes after `end`, is moved to the `damaged` folder instead of being deleted.
    pub fn retire(
        store: &StoreFolder,
        generation: u32,
        end: Option<u64>,
    ) -> Result<Option<LogDamage>> {
        let reader = LogReader::open(store, generation)?;
        let folder = store.log(generation);
        let damage = reader.verify(end)?.damage(&folder);
        let has_extra_bytes = end.is_some_and(|end| reader.max_length() > end);

        if damage.is_some() || has_extra_bytes {
            store.move_to_damaged(&folder)?;
        } else {
            remove_if_exists(&folder)?;
        }
        Ok(damage)
    }

    /// Opens a generation, to append after its first `bytes`. A missing copy is created empty, so
    /// it will lack the commits before that offset.
    pub fn open(store: &StoreFolder, generation: u32, bytes: u64) -> io::Result<Self> {
        Self::open_in(store.log(generation), generation, bytes)
    }

    /// Creates an empty generation, which recovery ignores until it is [published](Self::publish).
    pub fn draft(store: &StoreFolder, generation: u32) -> io::Result<Self> {
        Self::open_in(store.new_draft()?.keep(), generation, 0)
    }

    fn open_in(folder: PathBuf, generation: u32, bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let open =
            |name| File::options().write(true).create(true).truncate(false).open(folder.join(name));
        let files = [open(COPIES[0])?, open(COPIES[1])?];
        Ok(Self { generation, bytes, synced_bytes: bytes, folder, files })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Appends `payload`, and returns once it would survive a power cut in both copies.
    pub fn commit(&mut self, payload: &[u8]) -> io::Result<()> {
        assert_eq!(self.synced_bytes, self.bytes, "a draft is published before it takes commits");
        self.write_and_sync(self.bytes, payload)?;
        self.bytes += frame_bytes(payload);
        self.synced_bytes = self.bytes;
        Ok(())
    }

    /// Returns the length up to which both copies have been synced.
    pub fn synced_bytes(&self) -> u64 {
        self.synced_bytes
    }

    fn write_and_sync(&self, offset: u64, payload: &[u8]) -> io::Result<()> {
        let frame = frame::encode(self.generation, offset, payload);
        // Each copy is synced before the next is touched, so that a crash can tear only one. That
        // is how a reader tells a crash from damage.
        for file in &self.files {
            file.write_all_at(&frame, offset)?;
            file.sync_data()?;
        }
        Ok(())
    }

    /// Appends `payload` to a draft. No sync is needed yet, because a crash discards drafts.
    pub fn append_unsynced(&mut self, payload: &[u8]) -> io::Result<()> {
        let frame = frame::encode(self.generation, self.bytes, payload);
        for file in &self.files {
            file.write_all_at(&frame, self.bytes)?;
        }
        self.bytes += frame.len() as u64;
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        for file in &self.files {
            file.sync_data()?;
        }
        self.synced_bytes = self.bytes;
        Ok(())
    }

    /// Makes a draft the store's current log.
    pub fn publish(&mut self, store: &StoreFolder) -> io::Result<()> {
        assert!(self.bytes > 0, "the next opening would delete an empty log");

        // Recovery uses the newest generation that it finds. So the files' contents and names must
        // be durable before the rename makes this generation visible.
        self.sync()?;
        sync_path(&self.folder)?;
        fs::rename(&self.folder, store.log(self.generation))?;
        self.folder = store.log(self.generation);

        // The rename must be durable before any new commit is written to this generation, and
        // before the old generation is deleted.
        sync_path(&store.logs())
    }

    /// Repairs the log's end after a crash: writes `last_commit` again, and cuts off any torn frame
    /// after it.
    ///
    /// The last commit may have reached only one copy. Or its sync may have failed. Linux then
    /// still serves the data from the page cache, although the data never reached the disk.
    pub fn repair_end(&mut self, last_commit: &[u8]) -> io::Result<()> {
        self.write_and_sync(self.bytes - frame_bytes(last_commit), last_commit)?;
        for file in &self.files {
            file.set_len(self.bytes)?;
        }
        Ok(())
    }
}

/// Which copies of a log are damaged. Its text is worded to fit inside a longer message, as in "the
/// copy FILE of the store's log is damaged, so the log was rewritten".
#[derive(Debug)]
pub(super) enum LogDamage {
    OneCopy { file: PathBuf },
    BothCopies { folder: PathBuf },
}

impl LogDamage {
    /// Describes the damage to a log that has since been rewritten.
    pub fn describe_rewrite(&self) -> String {
        format!("{self}, so the log was rewritten")
    }
}

impl fmt::Display for LogDamage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OneCopy { file } => {
                write!(f, "the copy {} of the store's log is damaged", file.display())
            }
            Self::BothCopies { folder } => {
                write!(f, "both copies of the store's log in {} are damaged", folder.display())
            }
        }
    }
}

/// What a reader finds at one position in the log.
#[derive(Debug)]
pub(super) enum LogItem {
    /// The payload of a commit that at least one copy has intact.
    Commit(Vec<u8>),
    /// A range that is damaged in both copies. One or more commits are lost.
    Gap,
}

/// The condition of a log, as found by reading it through.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct LogScan {
    /// The offset at which the last intact commit ends.
    pub end_offset: u64,
    /// For each copy, whether it lacks anything that it should have.
    pub is_damaged: [bool; 2],
    /// Whether any commit is lost from both copies.
    pub has_gap: bool,
}

impl LogScan {
    pub fn is_intact(&self) -> bool {
        self.is_damaged == [false, false]
    }

    /// Returns the damage that was found, if any. `folder` is where the log is.
    pub fn damage(&self, folder: &Path) -> Option<LogDamage> {
        match self.is_damaged {
            [false, false] => None,
            [true, false] => Some(LogDamage::OneCopy { file: folder.join(COPIES[0]) }),
            [false, true] => Some(LogDamage::OneCopy { file: folder.join(COPIES[1]) }),
            [true, true] => Some(LogDamage::BothCopies { folder: folder.to_owned() }),
        }
    }
}

/// Reads one generation of the log, taking each commit from whichever copy has it intact.
#[derive(Debug)]
pub(super) struct LogReader {
    first: FrameReader,
    second: FrameReader,
}

impl LogReader {
    pub fn open(store: &StoreFolder, generation: u32) -> io::Result<Self> {
        let folder = store.log(generation);
        Ok(Self {
            first: FrameReader::open(&folder.join(COPIES[0]), generation)?,
            second: FrameReader::open(&folder.join(COPIES[1]), generation)?,
        })
    }

    /// Returns the length of the longer copy.
    pub fn max_length(&self) -> u64 {
        self.first.file_bytes.max(self.second.file_bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.max_length() == 0
    }

    pub fn both_copies_end_at(&self, offset: u64) -> bool {
        self.first.file_bytes == offset && self.second.file_bytes == offset
    }

    fn either_copy_ends_at(&self, offset: u64) -> bool {
        self.first.file_bytes == offset || self.second.file_bytes == offset
    }

    pub fn evict_from_page_cache(&self) {
        self.first.evict_from_page_cache();
        self.second.evict_from_page_cache();
    }

    /// Reads the whole log, only to find out its condition. `end` is as for [`Self::scan`].
    pub fn verify(&self, end: Option<u64>) -> Result<LogScan> {
        self.scan(0, end, |_| Ok(()))
    }

    /// Calls `visit` with each commit and each gap, starting at `offset`.
    ///
    /// `end` is the log's true length. It is `None` after a crash, when the length is unknown and a
    /// torn last frame does not count as damage.
    pub fn scan(
        &self,
        mut offset: u64,
        end: Option<u64>,
        mut visit: impl FnMut(LogItem) -> Result<()>,
    ) -> Result<LogScan> {
        let mut scan = LogScan { end_offset: offset, ..LogScan::default() };
        let is_after_crash = end.is_none();
        // A log is never empty, so the limit of at least 1 makes an empty one show up as a gap.
        let limit = end.unwrap_or(self.max_length().max(1));

        while offset < limit {
            let in_first = self.first.read(offset);
            let in_second = self.second.read(offset);
            let first_is_intact = in_first.is_some();
            let second_is_intact = in_second.is_some();

            let Some(payload) = in_first.or(in_second) else {
                let next_commit = self.next_intact(offset, limit);
                let is_torn_end = is_after_crash
                    && next_commit.is_none()
                    && offset > 0
                    && self.either_copy_ends_at(offset);
                if is_torn_end {
                    // The second copy is written last, so a crash cannot make it longer than the
                    // first. If the second copy goes on past `offset`, it is therefore damaged.
                    scan.is_damaged[1] |= self.second.file_bytes > offset;
                    break;
                }

                scan.is_damaged = [true, true];
                scan.has_gap = true;
                visit(LogItem::Gap)?;
                offset = next_commit.unwrap_or(limit);
                continue;
            };

            let commit_end = offset + frame_bytes(&payload);
            // A crash can leave the last commit whole in the first copy, and torn in the second.
            let second_may_be_torn = is_after_crash
                && commit_end == self.first.file_bytes
                && self.second.file_bytes >= offset;
            scan.is_damaged[0] |= !first_is_intact;
            scan.is_damaged[1] |= !second_is_intact && !second_may_be_torn;
            scan.end_offset = commit_end;
            offset = commit_end;
            visit(LogItem::Commit(payload))?;
        }
        Ok(scan)
    }

    /// Returns the offset of the first commit after `offset` that either copy has intact.
    fn next_intact(&self, offset: u64, limit: u64) -> Option<u64> {
        [&self.first, &self.second].iter().filter_map(|copy| copy.next_intact(offset, limit)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of these commits takes 20 bytes in the file, so the log has 60.
    const COMMITS: [&[u8]; 3] = [b"commit 1", b"commit 2", b"commit 3"];

    /// Writes a log of `COMMITS`, lets `corrupt` change its copies, and reads it as after a crash.
    fn read_back(corrupt: impl FnOnce(&mut [Vec<u8>; 2])) -> (Vec<Vec<u8>>, LogScan) {
        let home = tempfile::tempdir().unwrap();
        let store = StoreFolder::in_home(home.path());
        let mut log = Log::open(&store, 1, 0).unwrap();
        for payload in COMMITS {
            log.append_unsynced(payload).unwrap();
        }

        let first_path = store.log(1).join(COPIES[0]);
        let second_path = store.log(1).join(COPIES[1]);
        let mut copies = [fs::read(&first_path).unwrap(), fs::read(&second_path).unwrap()];
        corrupt(&mut copies);
        fs::write(first_path, &copies[0]).unwrap();
        fs::write(second_path, &copies[1]).unwrap();

        let mut commits = Vec::new();
        let collect = |item| {
            if let LogItem::Commit(payload) = item {
                commits.push(payload);
            }
            Ok(())
        };
        let scan = LogReader::open(&store, 1).unwrap().scan(0, None, collect).unwrap();
        (commits, scan)
    }

    #[test]
    fn no_flipped_bit_or_truncation_of_one_copy_loses_a_commit() {
        for copy in 0..2 {
            for offset in 0..60 {
                let flipped = read_back(|copies| copies[copy][offset] ^= 1 << (offset % 8));
                let truncated = read_back(|copies| copies[copy].truncate(offset));
                for (commits, scan) in [flipped, truncated] {
                    assert_eq!(commits, COMMITS);
                    // A crash may have torn the second copy's last commit, so that is not damage.
                    assert_eq!(scan.is_damaged[copy], copy == 0 || offset < 40);
                }
            }
        }
    }

    #[test]
    fn a_torn_end_is_not_damage() {
        for length in 40..60 {
            let (commits, scan) = read_back(|[first, second]| {
                first.truncate(length);
                second.truncate(40);
            });
            assert_eq!(commits, COMMITS[..2]);
            assert_eq!(scan, LogScan { end_offset: 40, ..LogScan::default() });
        }
    }

    #[test]
    fn a_commit_that_both_copies_have_lost_is_a_gap_even_if_it_is_the_last() {
        for lost_commit in 0..3 {
            let (commits, scan) = read_back(|[first, second]| {
                first[20 * lost_commit] ^= 64;
                second[20 * lost_commit] ^= 64;
            });
            assert!(scan.has_gap);
            assert_eq!(commits.len(), 2);
        }
    }
}
