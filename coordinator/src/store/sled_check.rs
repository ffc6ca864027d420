//! Checking sled's files while the store is open, and rebuilding them.

use super::database::{Database, Seal};
use super::folder::copy_files;
use super::log::LogReader;
use super::opening::replay;
use super::{Purpose, Result, Store, StoreError};

/// Commits wait while sled's files are copied, so a larger store is read only through sled. Most of that is
/// not in its cache.
const MAX_COPIED_BYTES: u64 = 16 << 20;

impl Store {
    /// What is wrong with sled's files, if anything is.
    pub(super) fn find_fault_in_sled(&self) -> Result<Option<String>> {
        let records = &self.0.records;
        if records.writer()?.is_in_memory {
            if let Some(seal) = Seal::read(&records.folder)?
                && !seal.matches(&records.folder)
            {
                return Ok(Some("they are not as they were sealed".to_owned()));
            }
            return Ok(None);
        }
        let (sum, read) = records.read(|it| Ok((it.database.sum, it.database.read_all())))?;
        if let Err(error) = read() {
            return Ok(Some(error.cause()));
        }
        let may_hide = self.0.purpose == Purpose::Coordinator && sum.bytes <= MAX_COPIED_BYTES;
        // sled tidies its files at any time, which can spoil a copy, but hardly three.
        if may_hide
            && self.room()?.takes_results()
            && (0..3).all(|_| matches!(self.copy_of_sled_is_whole(), Ok(false)))
        {
            return Ok(Some("they lack some of what was written".to_owned()));
        }
        Ok(None)
    }

    /// sled has no way to read past its cache, so this opens a copy of its files.
    fn copy_of_sled_is_whole(&self) -> Result<bool> {
        let records = &self.0.records;
        let copy = records.folder.draft()?;
        let sum = records.read(|contents| {
            contents.database.flush()?;
            copy_files(&records.folder.sled(), copy.path())?;
            Ok(contents.database.sum)
        })?;
        match Database::open(copy.path()).and_then(|database| database.read_all()()) {
            Err(StoreError::Damaged(_)) => Ok(false),
            found => Ok(found? == sum),
        }
    }

    /// Replaces sled while the store is open. Commits wait meanwhile.
    pub(super) fn rebuild_sled(&self) -> Result<()> {
        let records = &self.0.records;
        let writer = records.writer()?;
        let reader = LogReader::open(&records.folder, writer.log.generation)?;
        if reader.walk(0, Some(writer.log.bytes), |_| Ok(()))?.has_gap {
            return Err(StoreError::Damaged("so is its log; stop the coordinator first".into()));
        }
        let mut contents = records.contents.write().map_err(|_| StoreError::Closed)?;
        *contents = None;
        records.folder.move_aside(&records.folder.sled())?;
        let database = Database::open(&records.folder.sled())?;
        *contents = Some(replay(&reader, Some(writer.log.bytes), database)?.contents);
        Ok(())
    }
}
