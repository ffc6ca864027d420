//! The guard keeps ssdrig from writing to the wrong disk. No drive is written unless it was
//! enrolled on this machine, is held exclusively, and has proved its identity on the very
//! descriptor that is written through. The only other thing that is ever written is a file with no
//! name, which the run has just made for itself.
//!
//! - [`Enrolments`] is the entry point. It enrolls drives, lists them, and claims one for a run.
//! - An [`Enrolment`] is the user's permission to overwrite one drive. It records the drive's
//!   [`identity`], and the [`signatures`] (the marks of file systems, volumes and partition tables)
//!   of the data that the user agreed to lose. A read-only enrolment permits only reading.
//! - A [`Claim`] is a drive that has passed every check and is open for one run. Its three kinds
//!   are three types, and each has only the methods that its permission allows.
//!
//! Here a "drive" is a block device or a regular file. Most errors are worded to fit inside a
//! longer message: the caller puts the drive's name before a text such as "it is in use".
//! `docs/safety.md` describes the checks for users.

mod blkid;
mod by_path;
mod claim;
mod contents;
mod enrolment;
mod enrolments;
mod exclusive;
mod facts;
mod footprint;
mod holes;
mod identity;
mod meanwhile;
mod mixed_permissions;
mod read_claim;
mod read_only;
mod records;
mod requests;
mod scan;
mod scratch;
mod signatures;
#[cfg(test)]
pub(crate) mod tests;
mod users;
mod watch;
mod write_claim;
mod writers;

use std::fmt::Display;
use std::io;
use std::path::Path;

pub(crate) use claim::Claim;
pub use contents::DriveContents;
pub use enrolment::Enrolment;
pub use enrolments::{Candidate, Enrolments};
pub(crate) use meanwhile::{attachment, was_written_since, write_mark};
pub(crate) use records::Quarantine;
pub use requests::{Origin, Released};
pub use scan::ScannedDrive;
pub(crate) use scratch::ScratchFile;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::units::MIB;
pub(crate) use watch::{DriveWatch, FreedBlocks};
pub(crate) use write_claim::WriteClaim;

/// The size of the smallest drive that can be tested.
const MIN_DRIVE_BYTES: u64 = MIB;

/// Returns the error for a drive that the guard does not allow ssdrig to use.
fn refused(reason: impl Display) -> Halt {
    Halt::new(Outcome::Refused, reason)
}

/// Returns the error for a mistake in the user's request, such as a path that does not exist.
fn usage_error(reason: impl Display) -> Halt {
    Halt::new(Outcome::BadPlan, reason)
}

/// Returns the error for a failure of the rig (this machine, as opposed to the drive), such as a
/// file that cannot be saved.
fn rig_failed(reason: impl Display) -> Halt {
    Halt::new(Outcome::RigFailed, reason)
}

/// Formats an I/O error with the path that it concerns.
fn path_error(path: &Path, error: io::Error) -> String {
    format!("{}: {error}", path.display())
}
