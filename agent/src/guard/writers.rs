//! Remembers which runs have last written to each drive of this machine, so that a check of an
//! earlier run's data never blames the drive for what a later run did.
//!
//! The list is in `drives/writers`, in a file that is named after the drive's identity. It
//! therefore survives a new name, and a new enrolment.

use serde::{Deserialize, Serialize};
use ssdrig_model::header::Header;
use ssdrig_model::ledger::{DataMark, LedgerHead};

use super::identity::Identity;
use super::records::DriveRecords;

const FOLDER: &str = "writers";
const EXTENSION: &str = "runs";

/// How many runs the list keeps. The newest one is enough to show that an older run's data is gone.
/// The others only help to recognise their data.
const MAX_WRITERS: usize = 16;

/// A file's name has at most 255 bytes.
const MAX_NAME_CHARS: usize = 200;

/// The list of the runs that have written to one drive.
#[derive(Debug)]
pub(crate) struct WriterLog(DriveRecords);

#[derive(Debug, Default, Serialize, Deserialize)]
struct StoredWriters {
    /// The writers, oldest first.
    writer: Vec<Writer>,
}

/// One run's writes. TOML has only signed integers, so two of these hold the bits of unsigned ones.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Writer {
    run: u64,
    /// Whether the number is that of a local run. A lab numbers its runs apart from this home.
    is_local: bool,
    began_unix_ms: u64,
    nonce: i64,
    serial_limit: i64,
}

impl WriterLog {
    pub(super) fn of(identity: &Identity, records: &DriveRecords) -> Self {
        let fingerprint = identity.fingerprint();
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let name = fingerprint.chars().map(plain).take(MAX_NAME_CHARS).collect();
        Self(DriveRecords { folder: records.folder.join(FOLDER), name })
    }

    fn read(&self) -> Result<Vec<Writer>, String> {
        match self.0.read::<StoredWriters>(EXTENSION) {
            Ok(stored) => Ok(stored.unwrap_or_default().writer),
            Err(why) => Err(format!("{} is damaged ({why})", self.0.path(EXTENSION).display())),
        }
    }

    /// Records durably that the run of `header` is about to write the data that has this `mark` and
    /// ledger `head`.
    pub fn add(&self, header: &Header, head: &LedgerHead, mark: DataMark) -> Result<(), String> {
        // A damaged list can be replaced, because this run is later than every run that was in it.
        let mut writers = self.read().unwrap_or_default();
        let nonce = mark.nonce.cast_signed();
        writers.retain(|writer| writer.nonce != nonce);
        let serial_limit = mark.serial_limit.cast_signed();
        writers.push(Writer {
            run: header.id.0,
            is_local: header.queue_options.submitter.is_none(),
            began_unix_ms: head.began_unix_ms,
            nonce,
            serial_limit,
        });
        writers.drain(..writers.len().saturating_sub(MAX_WRITERS));
        self.0.write(EXTENSION, &StoredWriters { writer: writers })
    }

    /// Names the first run that has written to the drive since the one whose ledger has `head`.
    pub fn first_after(&self, head: &LedgerHead) -> Result<Option<String>, String> {
        let writers = self.read()?;
        let own = writers.iter().position(|writer| writer.nonce == head.nonce.cast_signed());
        // Clocks can be wrong, so they decide only if the earlier run was on another machine.
        let later = match own {
            // A store that was restored from a backup may lack the run's own later attempts.
            Some(index) if writers[index].began_unix_ms > head.began_unix_ms => {
                Some(&writers[index])
            }
            Some(index) => writers.get(index + 1),
            None => writers.iter().find(|writer| writer.began_unix_ms > head.began_unix_ms),
        };
        Ok(later.map(|Writer { run, is_local, .. }| {
            if *is_local { format!("its machine's local run {run}") } else { format!("run {run}") }
        }))
    }

    /// Returns the marks of the data that the listed runs wrote.
    pub fn marks(&self) -> Vec<DataMark> {
        let to_mark = |writer: Writer| DataMark {
            nonce: writer.nonce.cast_unsigned(),
            serial_limit: writer.serial_limit.cast_unsigned(),
        };
        self.read().unwrap_or_default().into_iter().map(to_mark).collect()
    }
}
