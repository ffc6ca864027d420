//! A [`ReadClaim`] is a drive that one run may read, and do nothing else to. It is either enrolled
//! with `--read-only`, or was named by its path in `ssdrig bench`.
//!
//! Its descriptor cannot write, but that alone would not protect the drive: root can send an erase
//! through such a descriptor. So the type has no way to send any command but the health query, and
//! gives out neither a [`WritableFile`](crate::hardware::WritableFile) nor a path for a hook.

use std::fs::File;
use std::sync::Arc;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::Halt;
use ssdrig_model::ids::RunKey;

use super::read_only::ReadOnlyDrive;
use super::records::DriveRecords;
use super::{Enrolment, refused};

/// A drive that is open for one run to read. Other programs may use it meanwhile, but no other run
/// that uses the same home may.
#[derive(Debug)]
pub(crate) struct ReadClaim {
    pub(super) drive: ReadOnlyDrive,
    /// The drive's enrolled name, or else one that was made from its path.
    pub(super) name: String,
    /// The drive's enrolment and records. A drive that is not enrolled has none, and so nothing
    /// about it can be recorded, not even a quarantine.
    pub(super) enrolled: Option<(Enrolment, DriveRecords)>,
    /// The lock file of each enrolled drive that has the same data.
    _locks: Vec<File>,
    /// The holder of the shared `flock` on the drive itself.
    _shared_lock: Arc<File>,
}

impl ReadClaim {
    /// Opens a drive that is enrolled read-only, under whatever name it has now.
    pub(super) fn take_enrolled(
        enrolment: Enrolment,
        records: DriveRecords,
        holder: Option<RunKey>,
    ) -> Result<Self, Halt> {
        let lock = records.lock_unless_quarantined(holder).map_err(refused)?;
        let drive = ReadOnlyDrive::open(&enrolment.identity.locate().map_err(refused)?)?;
        // The path could have passed to another drive since it was looked up, so the identity that
        // counts is the one that was read from the open descriptor.
        if drive.identity.as_ref() != Ok(&enrolment.identity) {
            let path = drive.path.display();
            return Err(refused(format!(
                "{path} is not the one that was enrolled; enroll it again"
            )));
        }
        let name = enrolment.name.clone();
        Self::take_path(drive, name, Some((enrolment, records)), vec![lock])
    }

    /// Claims an open `drive`, whose `locks` the caller has taken. It gets this `name` unless it is
    /// `enrolled`.
    pub(super) fn take_path(
        drive: ReadOnlyDrive,
        mut name: String,
        mut enrolled: Option<(Enrolment, DriveRecords)>,
        locks: Vec<File>,
    ) -> Result<Self, Halt> {
        drive.check_size()?;
        let shared_lock = drive.lock_shared()?;
        if let Some((enrolment, _)) = &mut enrolled {
            name.clone_from(&enrolment.name);
            enrolment.facts = drive.facts.clone();
        }
        Ok(Self { drive, name, enrolled, _locks: locks, _shared_lock: shared_lock })
    }

    pub(super) fn describe(&self, host: &str) -> Drive {
        let drive = match &self.enrolled {
            Some((enrolment, _)) => enrolment.drive(host),
            None => self.drive.describe(host, &self.name),
        };
        Drive { is_read_only: true, ..drive }
    }

    /// Says why the drive is only read, and how the user can let a plan change it.
    pub(super) fn explain_limit(&self) -> String {
        let name = &self.name;
        let path = self.drive.path.to_string_lossy();
        let quoted_path = shlex::try_quote(&path).unwrap_or_default();
        match &self.enrolled {
            Some((enrolment, _)) if enrolment.is_read_only => format!(
                "the drive is enrolled read-only. To let ssdrig destroy its data, run \
                 `ssdrig unenroll {name}` on its machine, and then `{}`",
                enrolment.command_to_enroll_again(&self.drive.path)
            ),
            Some(_) => format!(
                "`ssdrig bench` only reads a device or an existing file. This one has been through \
                 `ssdrig enroll`, so to destroy its data, use `ssdrig run PLAN --drive {name}`"
            ),
            None => {
                let enroll = match self.drive.identity {
                    Ok(_) => format!("enroll it with `ssdrig enroll {quoted_path} --name NAME`"),
                    Err(why) => format!("use `ssdrig enroll` on another path, because {why}"),
                };
                format!(
                    "`ssdrig bench` only reads a device or an existing file. To test writes \
                     safely, give it a folder. To let ssdrig destroy the data, {enroll}, and then \
                     use `ssdrig run PLAN --drive NAME`"
                )
            }
        }
    }
}
