//! A claim: an enrolled drive, proved and held for writing. It is the only source of a descriptor
//! that the engine writes through.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustix::fs::{SeekFrom, fstatfs, seek};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Halt;

use super::sysfs::Block;
use super::target::Target;
use super::{Enrolment, contents, refused};

/// ZFS counts a file's blocks after compression, so there they can fall by our own writes.
const ZFS_MAGIC: u64 = 0x2fc1_2fc1;

const MAX_HOLES: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Claim {
    file: Arc<File>,
    /// With the facts as they are now.
    enrolment: Box<Enrolment>,
    pub direct: bool,
}

impl Claim {
    pub(super) fn take(mut enrolment: Enrolment) -> Result<Self, Halt> {
        let path = enrolment.identity.locate(&Block::all()).map_err(refused)?;
        let target = Target::open(&path)?;
        let changed = |what: String| {
            refused(format!(
                "{} {what}; to destroy it all the same, enroll it again",
                path.display()
            ))
        };
        if target.identity != enrolment.identity {
            return Err(changed("is not the one that was enrolled".to_owned()));
        }
        if target.size_bytes != enrolment.facts.size_bytes {
            let (now, then) = (target.size_bytes, enrolment.facts.size_bytes);
            return Err(changed(format!("has {now} bytes, and had {then} when it was enrolled")));
        }
        let found = contents::signatures(&target.file)
            .map_err(|error| refused(format!("{} cannot be read: {error}", path.display())))?;
        if let Some(new) = found.iter().find(|it| !enrolment.signatures.contains(it)) {
            return Err(changed(format!("holds {}, made or used since it was enrolled", new.name)));
        }
        enrolment.facts = target.facts();
        Ok(Self {
            file: Arc::new(target.file),
            enrolment: Box::new(enrolment),
            direct: target.direct,
        })
    }

    pub fn drive(&self, host: &str) -> Drive {
        self.enrolment.drive(host)
    }

    /// The first of a file's holes. A device shows none.
    pub fn holes(&self) -> Vec<Range<u64>> {
        let (size_bytes, mut offset) = (self.enrolment.facts.size_bytes, 0);
        let next = || {
            let start =
                seek(&self.file, SeekFrom::Hole(offset)).ok().filter(|it| *it < size_bytes)?;
            offset = seek(&self.file, SeekFrom::Data(start)).unwrap_or(size_bytes);
            Some(start..offset)
        };
        std::iter::from_fn(next).take(MAX_HOLES).collect()
    }

    /// A watch for one step. A step that `trims` frees a file's blocks itself.
    pub fn watch(&self, trims: bool) -> Watch<'_> {
        let on_zfs = fstatfs(&self.file).is_ok_and(|it| it.f_type as u64 == ZFS_MAGIC);
        let blocks = self.file.metadata().map(|metadata| metadata.blocks());
        Watch { claim: self, most_blocks: blocks.ok().filter(|_| !trims && !on_zfs) }
    }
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
        &self.claim.file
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
