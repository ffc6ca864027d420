//! A [`Claim`] is a drive that has passed the safety checks and is open for one run. It is the only
//! source of a descriptor for the engine, which does a step's I/O.
//!
//! | kind | what it is | what it offers besides reads and health |
//! |---|---|---|
//! | [`WriteClaim`] | a drive that is enrolled for writing | writes, TRIM, flushes, erasing, the write cache and hooks |
//! | [`ScratchFile`] | a file with no name that the run has made | writes, TRIM and flushes |
//! | [`ReadClaim`] | any other device or file | nothing |
//!
//! This file has what all three have in common. Anything else needs the kind's own type.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use ssdrig_model::drive::{Drive, DriveChange};
use ssdrig_model::health::Health;

use super::holes::holes;
use super::identity::Identity;
use super::read_claim::ReadClaim;
use super::records::DriveRecords;
use super::watch::{DriveWatch, FreedBlocks};
use super::writers::WriterLog;
use super::{Enrolment, ScratchFile, WriteClaim};
use crate::hardware::WritableFile;
use crate::hardware::sysfs::BlockDevice;

/// [`Claim::holes`] lists at most this many holes of a sparse file.
const MAX_HOLES: usize = 10_000;

/// A drive that one run holds. Dropping the claim frees the drive.
#[derive(Debug)]
pub(crate) enum Claim {
    Writable(WriteClaim),
    Scratch(Box<ScratchFile>),
    ReadOnly(Box<ReadClaim>),
}

impl From<ReadClaim> for Claim {
    fn from(claim: ReadClaim) -> Self {
        Self::ReadOnly(Box::new(claim))
    }
}

impl Claim {
    /// Returns the drive's name on its host.
    pub fn name(&self) -> &str {
        match self {
            Self::Writable(claim) => &claim.enrolment().name,
            Self::Scratch(scratch) => &scratch.name,
            Self::ReadOnly(claim) => &claim.name,
        }
    }

    /// Describes the drive as it is now, as a drive of `host`.
    pub fn describe(&self, host: &str) -> Drive {
        let drive = match self {
            Self::Writable(claim) => claim.enrolment().drive(host),
            Self::Scratch(scratch) => scratch.describe(host),
            Self::ReadOnly(claim) => claim.describe(host),
        };
        Drive { setup: self.block_device().map(|block| block.setup()), ..drive }
    }

    /// Returns the drive's enrolment and its records, or `None` if it is not enrolled.
    fn enrolled(&self) -> Option<(&Enrolment, &DriveRecords)> {
        match self {
            Self::Writable(claim) => Some((claim.enrolment(), &claim.records)),
            Self::Scratch(_) => None,
            Self::ReadOnly(claim) => {
                claim.enrolled.as_ref().map(|(enrolment, records)| (enrolment, records))
            }
        }
    }

    /// Returns the records that outlive the run, or `None` if the drive is not enrolled.
    pub fn records(&self) -> Option<&DriveRecords> {
        self.enrolled().map(|(_, records)| records)
    }

    /// Returns the list of the runs that have written to the drive, if the drive is enrolled. For a
    /// loop device, also returns that of the file under it, which may be enrolled too.
    pub fn writers(&self) -> Vec<WriterLog> {
        let Some((enrolment, records)) = self.enrolled() else { return Vec::new() };
        let mut logs = vec![WriterLog::of(&enrolment.identity, records)];
        if let Some(path) = self.block_device().and_then(|block| block.backing_file())
            && let Ok(metadata) = path.metadata()
            && let Ok((identity, _)) = Identity::from_metadata(&path, &metadata)
        {
            logs.push(WriterLog::of(&identity, records));
        }
        logs
    }

    /// Returns `false` if the drive was closed for a hook, and has not come back.
    pub fn is_open(&self) -> bool {
        !matches!(self, Self::Writable(claim) if claim.controls().is_none())
    }

    /// Returns whether the enrolment under which the drive was claimed has been withdrawn.
    pub fn is_unenrolled(&self) -> bool {
        self.enrolled().is_some_and(|(enrolment, records)| enrolment.is_withdrawn(records))
    }

    /// Looks the drive up in sysfs. Returns `None` for a file, or a drive that did not come back.
    pub fn block_device(&self) -> Option<BlockDevice> {
        match self {
            Self::Writable(claim) => claim.block_device(),
            Self::Scratch(_) => None,
            Self::ReadOnly(claim) => claim.drive.disk.clone(),
        }
    }

    /// Returns whether the drive is open with `O_DIRECT`, so that its I/O bypasses the page cache.
    pub fn is_direct(&self) -> bool {
        match self {
            Self::Writable(claim) => claim.is_direct(),
            Self::Scratch(scratch) => scratch.is_direct,
            Self::ReadOnly(claim) => claim.drive.is_direct,
        }
    }

    /// Returns whether the drive's data is in the host's RAM, as it is on a tmpfs.
    pub fn is_in_memory(&self) -> bool {
        crate::hardware::memory::is_in_memory(self.file())
    }

    pub(super) fn file(&self) -> &Arc<File> {
        match self {
            Self::Writable(claim) => claim.file(),
            Self::Scratch(scratch) => &scratch.file,
            Self::ReadOnly(claim) => &claim.drive.file,
        }
    }

    pub(super) fn writable_file(&self) -> Option<&WritableFile> {
        match self {
            Self::Writable(claim) => Some(claim.file()),
            Self::Scratch(scratch) => Some(&scratch.file),
            Self::ReadOnly(_) => None,
        }
    }

    /// Returns the size that the drive had when it was claimed.
    pub(super) fn size_bytes(&self) -> u64 {
        match self {
            Self::Writable(claim) => claim.enrolment().facts.size_bytes,
            Self::Scratch(scratch) => scratch.facts.size_bytes,
            Self::ReadOnly(claim) => claim.drive.facts.size_bytes,
        }
    }

    /// Returns a function that reads the drive's health. It does not borrow the claim, so another
    /// thread can call it during a step.
    pub fn health_reader(&self) -> Box<dyn Fn() -> Health + Send + Sync> {
        match self {
            Self::Writable(claim) => {
                let enrolment = claim.enrolment().clone();
                Box::new(move || enrolment.health())
            }
            Self::Scratch(_) => Box::new(|| Health::unknown("a file has no health")),
            Self::ReadOnly(claim) => {
                let drive = claim.drive.clone();
                Box::new(move || drive.health())
            }
        }
    }

    /// Proves again that the drive is there, and is the one that was claimed.
    pub fn confirm_identity(&self) -> Result<(), String> {
        DriveWatch::ignoring_allocation(self).check()?;
        match self {
            Self::Writable(claim) => claim.confirm_identity(),
            // These are never closed, and their paths are given to no hook.
            Self::Scratch(_) | Self::ReadOnly(_) => Ok(()),
        }
    }

    /// Checks, during a run, that the drive may still be written. The error names the drive.
    pub fn confirm_writable(&self) -> Result<(), String> {
        match self {
            Self::Writable(claim) => claim.confirm_writable(),
            Self::Scratch(_) => Ok(()),
            Self::ReadOnly(claim) => {
                Err(format!("drive {} cannot be written: {}", claim.name, claim.explain_limit()))
            }
        }
    }

    /// Returns why the drive does not permit `change`, with what the user can do about that, or
    /// `None` if it does.
    pub fn why_not_permitted(&self, change: DriveChange) -> Option<String> {
        match self {
            Self::Writable(_) => None,
            Self::Scratch(_) if !change.is_external() => None,
            Self::Scratch(_) => Some(
                "only an enrolled drive is handed to another program. Use `ssdrig enroll FILE \
                 --name NAME --create SIZE`, and then `ssdrig run PLAN --drive NAME`"
                    .to_owned(),
            ),
            Self::ReadOnly(claim) => Some(claim.explain_limit()),
        }
    }

    /// Returns the byte ranges of a sparse file's first [`MAX_HOLES`] holes. A device has none.
    pub fn holes(&self) -> Vec<Range<u64>> {
        holes(self.file(), self.size_bytes()).take(MAX_HOLES).collect()
    }

    /// Starts watching, for one step, for the loss of the drive. `freed_blocks` says whether the
    /// step's TRIMs will free blocks of a file.
    pub fn watch(&self, freed_blocks: FreedBlocks) -> DriveWatch<'_> {
        // Other programs may go on using a file that is only read, and so may free its blocks.
        if freed_blocks == FreedBlocks::Expected || matches!(self, Self::ReadOnly(_)) {
            DriveWatch::ignoring_allocation(self)
        } else {
            DriveWatch::new(self)
        }
    }
}
