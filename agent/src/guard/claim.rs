//! A claim: an enrolled drive, proved and held for writing. It is the only source of a descriptor
//! that the engine writes through.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{SeekFrom, StatVfsMountFlags, fstatfs, seek, statvfs};
use rustix::process::{Resource, getrlimit};
use ssdrig_model::event::Halt;

use super::blkid::Copies;
use super::enrolment::{self, EXTENSION};
use super::identity::Identity;
use super::records::{Quarantine, Records};
use super::signatures::{self, Signature};
use super::target::Target;
use super::{Enrolment, refused, rig_failed, users};
use crate::errand;
use crate::hardware::Controls;
use crate::hardware::sysfs::Block;

/// ZFS counts a file's blocks after compression, so there they can fall by our own writes.
const ZFS_MAGIC: u64 = 0x2fc1_2fc1;

const MAX_HOLES: usize = 10_000;

/// A file system with less than this left may cut a write short.
const LEAST_FREE_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Claim {
    /// `None` while a hook has the drive.
    target: Option<Box<Target>>,
    /// With the facts as they are now.
    enrolment: Box<Enrolment>,
    pub records: Records,
    /// While any clone of it lives, the drive has a holder.
    pub lock: Arc<File>,
}

impl Claim {
    pub(super) fn take(mut enrolment: Enrolment, records: Records) -> Result<Self, Halt> {
        let lock = records.hold().map_err(refused)?;
        if let Some(Quarantine { reason, .. }) = records.quarantine() {
            let name = &enrolment.name;
            return Err(refused(format!(
                "it is quarantined: {reason}. When it has been seen to, run `ssdrig release {name}` on its machine"
            )));
        }
        let target = open(&enrolment)?;
        enrolment.facts = target.facts();
        let mut claim = Self {
            target: Some(Box::new(target)),
            enrolment: Box::new(enrolment),
            records,
            lock: Arc::new(lock),
        };
        claim.refuse_new_signatures()?;
        claim.forget_lost_signatures();
        Ok(claim)
    }

    /// Refuses the drive if it holds anything that its user has not given up.
    pub fn refuse_new_signatures(&self) -> Result<(), Halt> {
        let found = find_signatures(self.target(), Copies::First)?;
        let Some(new) = found.iter().find(|it| !it.is_among(&self.enrolment.signatures)) else {
            return Ok(());
        };
        let how =
            format!("holds {}, made or used since it was enrolled, or not recorded then", new.name);
        Err(changed(&self.enrolment, self.target(), &how))
    }

    /// Takes out of the enrolment the signatures that are no longer on the drive. Otherwise a volume
    /// that was restored from a backup would pass for the one that the user gave up.
    pub fn forget_lost_signatures(&mut self) {
        let Some(target) = &self.target else { return };
        // A read could break into an erase that was left running.
        if self.enrolment.signatures.is_empty() || self.records.has_unfinished_erase() {
            return;
        }
        let Ok(found) = find_signatures(target, Copies::All) else { return };
        let remaining = signatures::remaining(&self.enrolment.signatures, found);
        if let Err(why) = self.record_signatures(remaining) {
            tracing::warn!(drive = self.enrolment.name, why, "its enrolment could not be updated");
        }
    }

    fn record_signatures(&mut self, signatures: Vec<Signature>) -> Result<(), String> {
        if signatures == self.enrolment.signatures {
            return Ok(());
        }
        self.enrolment.signatures = signatures.clone();
        // The file is read again, because it may have been edited or removed since the run began.
        match enrolment::read(&self.records.path(EXTENSION)) {
            Ok(mut stored) if stored.identity == self.enrolment.identity => {
                stored.signatures = signatures;
                stored.save(&self.records)
            }
            _ => Ok(()),
        }
    }

    fn target(&self) -> &Target {
        self.target.as_ref().expect("a drive that did not come back does no more steps")
    }

    pub fn enrolment(&self) -> &Enrolment {
        &self.enrolment
    }

    /// `None` if it was lent, and did not come back.
    pub fn controls(&self) -> Option<&Controls> {
        self.target.as_ref().map(|target| &target.controls)
    }

    pub fn path(&self) -> &Path {
        &self.target().path
    }

    /// `None` for a file, or a drive that did not come back.
    pub fn block(&self) -> Option<Block> {
        Block::of(self.controls()?.file.metadata().ok().filter(|it| !it.is_file())?.rdev())
    }

    /// Whether its I/O bypasses the page cache.
    pub fn is_direct(&self) -> bool {
        self.target().direct
    }

    fn file(&self) -> &Arc<File> {
        &self.target().controls.file
    }

    /// Whether its name is no longer enrolled, or is now another drive's.
    pub fn is_withdrawn(&self) -> bool {
        let path = self.records.path(EXTENSION);
        match enrolment::read(&path) {
            Ok(now) => now.identity != self.enrolment.identity,
            Err(_) => matches!(path.try_exists(), Ok(false)),
        }
    }

    /// Proves again that its descriptor is the enrolled drive, and that its path still leads there.
    pub fn confirm(&self) -> Result<(), String> {
        self.watch(true).check()?;
        [self.file().metadata(), self.path().metadata()].into_iter().try_for_each(|metadata| {
            let metadata =
                metadata.map_err(|error| format!("{}: {error}", self.path().display()))?;
            self.enrolment.confirm(self.path(), &metadata).map(drop)
        })
    }

    /// Closes the drive for a hook. No other run can take it meanwhile.
    pub fn lend(&mut self) {
        self.target = None;
    }

    /// Opens the drive again, under whatever name it now has. If it `was_used`, whatever the hook
    /// put on it is ssdrig's own to destroy.
    pub fn take_back(&mut self, was_used: bool) -> Result<(), Halt> {
        let target = open(&self.enrolment)?;
        // A drive that cannot be read yet is not back yet.
        let copies = if was_used { Copies::All } else { Copies::First };
        let found = find_signatures(&target, copies)?;
        if was_used {
            self.record_signatures(found).map_err(rig_failed)?;
        }
        self.target = Some(Box::new(target));
        Ok(())
    }

    /// Whether the drive is attached, and something else on the host has taken it.
    pub fn is_used_by_another(&self) -> bool {
        let found = self.enrolment.find_among(&Identity::of_each(Block::all()));
        found.is_ok_and(|(_, metadata, block)| {
            !users::users_of(&metadata, block.as_ref()).is_empty()
        })
    }

    /// Why the kernel would refuse writes to the drive, if it would, as a clause.
    pub fn write_obstacle(&self) -> Option<&'static str> {
        if let Some(block) = &self.controls()?.block {
            return block.write_obstacle();
        }
        // The kernel would cut a write short at the limit, and kill the process at the next one.
        if getrlimit(Resource::Fsize).current? < self.enrolment.facts.size_bytes {
            return Some("its file is larger than `ulimit -f` lets this process write");
        }
        None
    }

    /// Checks, in a run, that the drive can still be written.
    pub fn confirm_writable(&self) -> Result<(), String> {
        let Some(obstacle) = self.write_obstacle() else { return Ok(()) };
        Err(format!("drive {} can no longer be written: {obstacle}", self.enrolment.name))
    }

    /// The first of a file's holes. A device shows none.
    pub fn holes(&self) -> Vec<Range<u64>> {
        let (size_bytes, mut offset) = (self.enrolment.facts.size_bytes, 0);
        let next = || {
            let start =
                seek(self.file(), SeekFrom::Hole(offset)).ok().filter(|it| *it < size_bytes)?;
            offset = seek(self.file(), SeekFrom::Data(start)).unwrap_or(size_bytes);
            Some(start..offset)
        };
        std::iter::from_fn(next).take(MAX_HOLES).collect()
    }

    /// A watch for one step. A step that `trims` frees a file's blocks itself.
    pub fn watch(&self, trims: bool) -> Watch<'_> {
        let on_zfs = fstatfs(self.file()).is_ok_and(|it| it.f_type as u64 == ZFS_MAGIC);
        let blocks = self.file().metadata().map(|metadata| metadata.blocks());
        Watch { claim: self, most_blocks: blocks.ok().filter(|_| !trims && !on_zfs) }
    }
}

/// Opens the drive wherever it is.
fn open(enrolment: &Enrolment) -> Result<Target, Halt> {
    let target = Target::open(&enrolment.identity.locate().map_err(refused)?)?;
    if target.identity != enrolment.identity {
        return Err(changed(enrolment, &target, "is not the one that was enrolled"));
    }
    let (now, then) = (target.size_bytes, enrolment.facts.size_bytes);
    if now != then {
        return Err(changed(
            enrolment,
            &target,
            &format!("has {now} bytes, and had {then} when it was enrolled"),
        ));
    }
    Ok(target)
}

fn find_signatures(target: &Target, copies: Copies) -> Result<Vec<Signature>, Halt> {
    let (file, size_bytes) = (Arc::clone(&target.controls.file), target.size_bytes);
    let find = move || signatures::find(&file, size_bytes, copies).map_err(|it| it.to_string());
    errand::ask(find)
        .map_err(|why| refused(format!("{} cannot be read: {why}", target.path.display())))
}

fn changed(enrolment: &Enrolment, target: &Target, how: &str) -> Halt {
    refused(format!(
        "{} {how}; to destroy it all the same, enroll it again: {}",
        target.path.display(),
        enrolment.command_to_renew(&target.path)
    ))
}

/// Notices that a drive is gone. Writes to a deleted or truncated file succeed, and soon grow it
/// back, so errors alone do not tell.
#[derive(Debug)]
pub(crate) struct Watch<'a> {
    claim: &'a Claim,
    /// The most 512-byte blocks that the file has had, if they should never fall.
    most_blocks: Option<u64>,
}

impl Watch<'_> {
    pub fn file(&self) -> &Arc<File> {
        self.claim.file()
    }

    /// What on the host explains a write that has just failed, if anything does, as a clause.
    pub fn write_obstacle(&self) -> Option<String> {
        if let Err(why) = self.claim.confirm_writable() {
            return Some(why);
        }
        // A loop device turns most errors of its file into a plain EIO, so the file system is asked.
        let file = match self.claim.block() {
            Some(block) => block.backing_file()?,
            None => self.claim.path().to_owned(),
        };
        let file_system = statvfs(&file).ok().filter(|_| file.is_file())?;
        if file_system.f_flag.contains(StatVfsMountFlags::RDONLY) {
            return Some("the file system under the drive is read-only".to_owned());
        }
        // A tmpfs with no limit counts no blocks at all.
        let free_bytes = file_system.f_bavail.saturating_mul(file_system.f_frsize);
        if file_system.f_blocks > 0 && free_bytes < LEAST_FREE_BYTES {
            return Some("the file system under the drive is full".to_owned());
        }
        None
    }

    pub fn check(&mut self) -> Result<(), String> {
        let size_bytes = seek(self.file(), SeekFrom::End(0)).map_err(|error| error.to_string())?;
        let expected = self.claim.enrolment.facts.size_bytes;
        if size_bytes != expected {
            return Err(format!("its size went from {expected} to {size_bytes} bytes"));
        }
        let metadata = self.file().metadata().map_err(|error| error.to_string())?;
        if metadata.is_file() && metadata.nlink() == 0 {
            return Err("its file was deleted or replaced".to_owned());
        }
        if let Some(most) = &mut self.most_blocks {
            *most = metadata.blocks().max(*most);
            // A file system gives back a few blocks of its own as it tidies its records.
            if *most - metadata.blocks() > (*most / 8).max(512) {
                return Err("its file was truncated, and lost what had been written".to_owned());
            }
        }
        Ok(())
    }
}
