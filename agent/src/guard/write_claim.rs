//! A [`WriteClaim`] is a drive that has passed the safety checks and is open for one run's
//! exclusive use. It is the only source of a descriptor through which a user's drive or file can be
//! changed.
//!
//! Only an *enrolled* drive can be claimed in this way: one whose *enrolment* records the user's
//! permission to overwrite it.
//! A *signature* is the on-disk mark of a partition table, file system or volume. A
//! *hook* is an external program that a plan runs as a step. The *runner* carries out a plan's
//! steps, and the *engine* does a step's I/O. A *quarantine* keeps runs off a drive until
//! `ssdrig release`. The drive's *lock* is a lock file that the claim holds, and that keeps other
//! runs away even while the drive is closed.
//!
//! # Calling contract
//!
//! 1. The runner gets a claim from [`Enrolments::claim`](super::Enrolments::claim) before the first
//!    step. The drive is then open exclusively, is not quarantined, has the enrolled identity and
//!    size, and holds no signature that the user has not agreed to lose.
//! 2. Before each step, the runner calls [`WriteClaim::confirm_identity`]. If the step changes the
//!    drive, it also calls [`WriteClaim::confirm_writable`].
//! 3. During a step, the engine gets the descriptor from [`Claim::watch`](super::Claim::watch), and polls that watch for
//!    the loss of the drive. The runner polls [`Claim::is_unenrolled`](super::Claim::is_unenrolled), and
//!    stops if that is true.
//! 4. After a step that changed the drive without a fault, the runner calls
//!    [`WriteClaim::forget_lost_signatures`].
//! 5. Around a hook that uses the drive or cycles its power, the runner calls
//!    [`WriteClaim::close_for_hook`], and then [`WriteClaim::reopen_after_hook`] until that succeeds. After a
//!    power cycle it also calls [`WriteClaim::refuse_new_signatures`]. While the drive is closed, the
//!    methods that need its descriptor or its path panic, so no more steps may run on a drive that
//!    cannot be reopened.
//! 6. Dropping the claim closes the drive, and then releases its lock for the next run.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, Mode, OFlags, fadvise};
use rustix::process::{Resource, getrlimit};
use ssdrig_model::event::Halt;
use ssdrig_model::ids::RunKey;

use super::blkid::Copies;
use super::enrolment::ENROLMENT_EXTENSION;
use super::exclusive::ExclusiveDrive;
use super::identity::AttachedDevice;
use super::records::DriveRecords;
use super::signatures::{self, Signature};
use super::{Enrolment, path_error, refused, rig_failed, users};
use crate::config::HookEffect;
use crate::hardware::sysfs::BlockDevice;
use crate::hardware::{DriveControls, WritableFile};
use crate::timeout;

/// An enrolled drive that one run holds exclusively. The [module](self) has the calling contract.
#[derive(Debug)]
pub(crate) struct WriteClaim {
    /// The open drive. It is `None` while a hook has the drive, or if the drive did not come back.
    drive: Option<Box<ExclusiveDrive>>,
    /// The drive's enrolment, with the drive's properties as they were when the claim was taken.
    enrolment: Box<Enrolment>,
    /// The drive's quarantine and write-cache records.
    pub records: DriveRecords,
    /// The drive's lock file. No other run can claim the drive while any clone of this lives, so a
    /// thread that may outlive the run, such as an erase's, keeps a clone.
    pub lock: Arc<File>,
}

impl WriteClaim {
    /// Makes every check that must come before the first write, and opens the drive.
    pub(super) fn take(
        mut enrolment: Enrolment,
        records: DriveRecords,
        holder: Option<RunKey>,
    ) -> Result<Self, Halt> {
        assert!(!enrolment.is_read_only, "a read-only drive is never opened for writing");
        let lock = records.lock_unless_quarantined(holder).map_err(refused)?;
        let drive = open_enrolled_drive(&enrolment)?;
        enrolment.facts = drive.renew_facts(&enrolment.facts);
        let mut claim = Self {
            drive: Some(Box::new(drive)),
            enrolment: Box::new(enrolment),
            records,
            lock: Arc::new(lock),
        };

        // Signatures are read after the exclusive open, so that nothing can mount or format the
        // drive between this check and the first write. The enrolment is updated only once the
        // drive has passed.
        claim.refuse_new_signatures()?;
        claim.forget_lost_signatures();
        Ok(claim)
    }

    /// Refuses the drive if it holds a signature that its user has not agreed to lose.
    pub fn refuse_new_signatures(&self) -> Result<(), Halt> {
        let found = find_signatures(self.open_drive(), Copies::First)?;
        let enrolled = &self.enrolment.signatures;
        let Some(new) = found.iter().find(|signature| !signature.is_among(enrolled)) else {
            return Ok(());
        };
        let change = format!(
            "holds {}, made or used since it was enrolled, or missing from its enrolment",
            new.name
        );
        Err(refuse_changed_drive(&self.enrolment, self.open_drive(), &change))
    }

    /// Removes from the enrolment the signatures that are no longer on the drive. If they stayed, a
    /// volume that was later restored from a backup would pass for the volume that the user agreed
    /// to lose.
    pub fn forget_lost_signatures(&mut self) {
        let Some(drive) = &self.drive else { return };
        if self.enrolment.signatures.is_empty() {
            return;
        }
        // A read could interrupt an erase that was left running.
        if self.records.has_unfinished_erase() {
            return;
        }

        let Ok(found) = find_signatures(drive, Copies::All) else { return };
        let remaining = signatures::still_enrolled(&self.enrolment.signatures, found);
        if let Err(why) = self.save_signatures(remaining) {
            tracing::warn!(
                drive = self.enrolment.name,
                why,
                "the drive's enrolment could not be updated"
            );
        }
    }

    /// Replaces the enrolment's signatures, in memory and in its file.
    fn save_signatures(&mut self, signatures: Vec<Signature>) -> Result<(), String> {
        if signatures == self.enrolment.signatures {
            return Ok(());
        }
        self.enrolment.signatures = signatures.clone();

        // The file is read again, because it may have been edited or removed since the run began.
        let _edit_lock = self.records.lock_for_edit()?;
        match Enrolment::read(&self.records.path(ENROLMENT_EXTENSION)) {
            Ok(mut stored) if stored.is_same_permission(&self.enrolment) => {
                stored.signatures = signatures;
                stored.save(&self.records)
            }
            _ => Ok(()),
        }
    }

    /// Returns the open drive, and panics if it was closed for a hook and has not been reopened.
    fn open_drive(&self) -> &ExclusiveDrive {
        self.drive.as_ref().expect("a drive that did not come back does no more steps")
    }

    pub fn enrolment(&self) -> &Enrolment {
        &self.enrolment
    }

    /// Returns the handle for erase, health and write-cache commands, or `None` if the drive was
    /// closed for a hook and has not come back.
    pub fn controls(&self) -> Option<&DriveControls> {
        self.drive.as_ref().map(|drive| &drive.controls)
    }

    /// Returns the canonical path at which the drive was opened.
    pub fn path(&self) -> &Path {
        &self.open_drive().path
    }

    /// Looks the drive up in sysfs. Returns `None` for a file, or a drive that did not come back.
    pub fn block_device(&self) -> Option<BlockDevice> {
        let metadata = self.controls()?.file.metadata().ok()?;
        if metadata.is_file() {
            return None;
        }
        BlockDevice::from_device_number(metadata.rdev())
    }

    /// Returns whether the drive is open with `O_DIRECT`, so that its I/O bypasses the page cache.
    pub fn is_direct(&self) -> bool {
        self.open_drive().is_direct
    }

    pub(super) fn file(&self) -> &WritableFile {
        &self.open_drive().controls.file
    }

    /// Proves again that the descriptor is the enrolled drive, and that the drive's path still
    /// leads to it. The path matters too, because hooks and power meters are given the path.
    pub(super) fn confirm_identity(&self) -> Result<(), String> {
        let through_descriptor = self.file().metadata();
        let through_path = self.path().metadata();
        for metadata in [through_descriptor, through_path] {
            let metadata = metadata.map_err(|error| path_error(self.path(), error))?;
            self.enrolment.confirm_identity(self.path(), &metadata)?;
        }
        Ok(())
    }

    /// Makes every completed write durable. Gives up if the drive hangs.
    pub fn flush(&self) -> Result<(), String> {
        let file = Arc::clone(self.file());
        timeout::run_drive_command(move || file.sync_data().map_err(|error| error.to_string()))
    }

    /// Opens the drive again if it has been detached since it was claimed. That happens if it shares
    /// an outlet with a drive that had its turn first.
    pub fn reopen_if_detached(&mut self) -> Result<(), Halt> {
        if self.confirm_identity().is_ok() {
            return Ok(());
        }
        self.close_for_hook();
        self.reopen_after_hook(HookEffect::PowerCycle)?;
        self.refuse_new_signatures()
    }

    /// Closes the drive so that a hook can open it. The claim keeps its lock file, so no other run
    /// can take the drive meanwhile.
    pub fn close_for_hook(&mut self) {
        self.drive = None;
    }

    /// Opens the drive again after a hook, under whatever name it now has in `/dev`, and checks its
    /// identity and size. After a hook whose `effect` is [`HookEffect::Uses`], whatever is on the
    /// drive is ssdrig's own to destroy, so the signatures now on the drive are saved in the
    /// enrolment.
    pub fn reopen_after_hook(&mut self, effect: HookEffect) -> Result<(), Halt> {
        let drive = open_enrolled_drive(&self.enrolment)?;
        if effect == HookEffect::Uses {
            let found = find_signatures(&drive, Copies::All)?;
            self.save_signatures(found).map_err(rig_failed)?;
        } else {
            drop_cache_under_loop_device(&drive);
            // The signatures are not used here. The read only tests the drive, which does not count
            // as back until it can be read.
            find_signatures(&drive, Copies::First)?;
        }
        self.drive = Some(Box::new(drive));
        Ok(())
    }

    /// Returns whether the drive is attached, and something else on the host is using it.
    pub fn is_used_by_another(&self) -> bool {
        let Ok(located) = self.enrolment.find_among(&AttachedDevice::all()) else { return false };
        !users::other_users(&located.metadata, located.block.as_ref()).is_empty()
    }

    /// Returns why the kernel would refuse writes to the drive, or `None` if it would accept them.
    pub fn write_obstacle(&self) -> Option<&'static str> {
        if let Some(block) = &self.controls()?.block {
            return block.write_obstacle();
        }
        // The kernel would cut a write short at the limit, and kill the process at the next one.
        if let Some(limit_bytes) = getrlimit(Resource::Fsize).current
            && limit_bytes < self.enrolment.facts.size_bytes
        {
            return Some("its file is larger than `ulimit -f` lets this process write");
        }
        None
    }

    /// Checks, during a run, that the kernel would still accept writes to the drive.
    pub fn confirm_writable(&self) -> Result<(), String> {
        let Some(obstacle) = self.write_obstacle() else { return Ok(()) };
        Err(format!("drive {} can no longer be written: {obstacle}", self.enrolment.name))
    }
}

/// Finds the enrolled drive under whatever name it has now, and opens it exclusively.
fn open_enrolled_drive(enrolment: &Enrolment) -> Result<ExclusiveDrive, Halt> {
    let path = enrolment.identity.locate().map_err(refused)?;
    let drive = ExclusiveDrive::open(&path)?;

    // The path could have passed to another drive since it was looked up, so the identity that
    // counts is the one that was read from the open descriptor.
    if drive.identity != enrolment.identity {
        return Err(refuse_changed_drive(enrolment, &drive, "is not the one that was enrolled"));
    }
    if drive.size_bytes != enrolment.facts.size_bytes {
        let change = format!(
            "has {} bytes, and had {} when it was enrolled",
            drive.size_bytes, enrolment.facts.size_bytes
        );
        return Err(refuse_changed_drive(enrolment, &drive, &change));
    }
    Ok(drive)
}

/// Empties the host's page cache of the file under a loop device. That cache outlives a power cycle
/// of whatever holds the file, and would go on showing data that has been lost.
fn drop_cache_under_loop_device(drive: &ExclusiveDrive) {
    let Some(path) = drive.controls.block.as_ref().and_then(BlockDevice::backing_file) else {
        return;
    };
    let dropped = timeout::run_drive_command(move || {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::empty())
            .and_then(|file| fadvise(file, 0, None, Advice::DontNeed))
            .map_err(|errno| errno.to_string())
    });
    if let Err(why) = dropped {
        tracing::warn!(why, "the page cache under the loop device could not be emptied");
    }
}

/// Reads the drive's signatures under a timeout, because a failing drive can hang a read.
fn find_signatures(drive: &ExclusiveDrive, copies: Copies) -> Result<Vec<Signature>, Halt> {
    let file = Arc::clone(&drive.controls.file);
    let size_bytes = drive.size_bytes;
    let found = timeout::run_drive_command(move || {
        signatures::find(&file, size_bytes, copies).map_err(|error| error.to_string())
    });
    found.map_err(|why| refused(format!("{} cannot be read: {why}", drive.path.display())))
}

/// Returns the refusal of a drive that differs from its enrolment. `change` says how it differs,
/// and follows the drive's path in the message.
fn refuse_changed_drive(enrolment: &Enrolment, drive: &ExclusiveDrive, change: &str) -> Halt {
    refused(format!(
        "{} {change}; to overwrite it anyway, enroll it again: {}",
        drive.path.display(),
        enrolment.command_to_enroll_again(&drive.path)
    ))
}
