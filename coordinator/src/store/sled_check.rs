//! Checking the files of sled (the embedded database) for damage, and rebuilding them, while the
//! store is open.

use super::database::{Database, Seal};
use super::folder::copy_files;
use super::log::LogReader;
use super::records::SledLocation;
use super::recovery::replay;
use super::{OpenedFor, Result, Store, StoreError};

/// A database up to this size is also checked by opening a copy of its files. Commits wait during
/// the copy, so a larger database is only read through sled. sled's cache can hold only part of a
/// larger database, so those reads do reach the files.
const MAX_COPIED_BYTES: u64 = 16 << 20;

/// sled reorganises its files at any time, which can spoil a copy of intact files. So the files
/// count as damaged only if this many copies in a row are bad.
const COPY_ATTEMPTS: usize = 3;

impl Store {
    /// Checks sled's files. If they are damaged, returns the cause, worded to fit inside a longer
    /// message, such as "they have changed since the store was closed".
    pub(super) fn find_sled_damage(&self) -> Result<Option<String>> {
        if self.records().sled_location()? == SledLocation::InMemory {
            // The files on the disk are not open, so their seal (the checksum from when they were
            // closed) should still describe them.
            if let Some(seal) = Seal::read(self.folder())?
                && !seal.matches_files(self.folder())
            {
                return Ok(Some("they have changed since the store was closed".to_owned()));
            }
            return Ok(None);
        }

        // Commits can change the data during this scan, so its checksum cannot be compared with
        // `digest`. Only a failure to read counts as damage.
        let (digest, scanner) =
            self.records().read(|state| Ok((state.database.digest, state.database.scanner())))?;
        if let Err(error) = scanner.compute_digest() {
            return Ok(Some(error.cause()));
        }

        // Only a coordinator needs to check a copy, because sled's cache may be hiding damage that
        // has happened since the store was opened. A short-lived command has only just checked the
        // seal.
        let should_check_a_copy =
            self.inner.opened_for == OpenedFor::Coordinator && digest.bytes <= MAX_COPIED_BYTES;
        if should_check_a_copy
            && self.disk_space()?.has_room_for_results()
            && self.every_sled_copy_is_bad()
        {
            return Ok(Some("they lack some of the data that was written".to_owned()));
        }
        Ok(None)
    }

    fn every_sled_copy_is_bad(&self) -> bool {
        // A failure to make the copy says nothing about the original.
        (0..COPY_ATTEMPTS).all(|_| matches!(self.sled_copy_is_complete(), Ok(false)))
    }

    /// Opens a copy of sled's files, and returns whether it has everything that was written. sled
    /// offers no other way to bypass its cache.
    fn sled_copy_is_complete(&self) -> Result<bool> {
        let copy = self.folder().new_draft()?;
        let expected_digest = self.records().read(|state| {
            state.database.flush()?;
            copy_files(&self.folder().sled(), copy.path())?;
            Ok(state.database.digest)
        })?;

        let scanned =
            Database::open(copy.path()).and_then(|database| database.scanner().compute_digest());
        match scanned {
            Ok(digest) => Ok(digest == expected_digest),
            Err(StoreError::Damaged(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Moves sled's files to the `damaged` folder, and rebuilds them from the log. Commits and
    /// reads wait meanwhile.
    pub(super) fn rebuild_sled(&self) -> Result<()> {
        let writer = self.records().lock_writer()?;
        let log_end = Some(writer.log.bytes);
        let reader = LogReader::open(self.folder(), writer.log.generation)?;
        if reader.verify(log_end)?.has_gap {
            // A loss of commits can be accepted only while the store is being opened.
            let cause =
                "both sled's files and the log have lost data, so stop the coordinator first";
            return Err(StoreError::Damaged(cause.into()));
        }

        let mut state = self.records().lock_state()?;
        // Dropping the old state closes sled before its files are moved.
        *state = None;
        self.folder().move_to_damaged(&self.folder().sled())?;
        let database = Database::open(&self.folder().sled())?;
        *state = Some(replay(&reader, log_end, database)?.state);
        Ok(())
    }
}
