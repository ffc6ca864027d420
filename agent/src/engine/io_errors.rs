//! Decides whether an I/O that went wrong is a failure of the drive or of the host. A drive fails a
//! run only for what the drive itself did.
//!
//! The answer is how the job (one worker in one step) ends. [`JobEnd::DriveFailed`] blames the
//! drive, and [`JobEnd::Stopped`] does not. A stop with [`Outcome::RigFailed`] blames the *rig*,
//! which is the host and its equipment.

use std::io::{self, ErrorKind};
use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::note::Note;

use super::JobEnd;
use crate::operation::{Io, Op};

/// Returns whether the kernel refused an I/O only for now, so that it should be sent again. Linux
/// 5.11 to 6.1 refuse large direct I/Os in this way.
pub(crate) fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Returns how a job ends after `io` has failed or transferred too few bytes, on a drive that is
/// still attached. `write_obstacle` is whatever on the host now prevents writes to the drive, such
/// as a file system that has become read-only.
pub(super) fn classify_failure(
    io: Io,
    result: &io::Result<u32>,
    write_obstacle: Option<String>,
) -> JobEnd {
    let what_happened = match result {
        Ok(moved_bytes) => format!("{} moved only {moved_bytes} bytes", describe(io)),
        Err(error) => format!("{} failed: {error}", describe(io)),
    };
    let stopped = |outcome: Outcome, cause: &str| {
        JobEnd::Stopped(Halt::new(outcome, format!("{cause} ({what_happened})")))
    };

    if let Some(obstacle) = write_obstacle
        && io.op != Op::Read
    {
        return stopped(Outcome::RigFailed, &obstacle);
    }
    if let Err(error) = result {
        if error.kind() == ErrorKind::Unsupported {
            let cause = "the drive or its driver does not support this command";
            return stopped(Outcome::Refused, cause);
        }
        if let Some(cause) = host_cause(error.kind()) {
            return stopped(Outcome::RigFailed, cause);
        }
    }
    JobEnd::DriveFailed(Note::io_error(&capitalise(what_happened)))
}

/// Returns how a job ends after `io` has been outstanding for longer than its timeout.
pub(super) fn classify_timeout(io: Io, waited: Duration) -> JobEnd {
    JobEnd::DriveFailed(Note::drive_hung(&capitalise(describe(io)), waited))
}

/// Explains an error that the host raises by itself, and returns `None` for any other.
///
/// A drive's own errors arrive as EIO, ENODATA, ETIMEDOUT, EILSEQ or EREMOTEIO. They get `None`,
/// and so does any other error that this function does not know. The caller blames all of those on
/// the drive.
fn host_cause(kind: ErrorKind) -> Option<&'static str> {
    let cause = match kind {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "the file system under the drive is full"
        }
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            "the host has made the drive read-only, or forbids the I/O"
        }
        ErrorKind::WouldBlock | ErrorKind::Interrupted => {
            "the kernel refused an I/O on every retry"
        }
        ErrorKind::FileTooLarge => "the host limits the size of the drive's file",
        ErrorKind::OutOfMemory => "the host ran out of memory",
        ErrorKind::InvalidInput => "the kernel does not accept an I/O of this size or alignment",
        ErrorKind::ResourceBusy => "something else on the host is holding the drive",
        ErrorKind::StaleNetworkFileHandle | ErrorKind::NotConnected => {
            "the file system under the drive has lost its server"
        }
        _ => return None,
    };
    Some(cause)
}

/// Names an I/O for a message, in lower case.
fn describe(io: Io) -> String {
    let Io { op, offset, bytes } = io;
    match op {
        Op::Read => format!("a read of {bytes} bytes at byte {offset}"),
        Op::Write { .. } => format!("a write of {bytes} bytes at byte {offset}"),
        Op::Trim => format!("a TRIM of {bytes} bytes at byte {offset}"),
        Op::Flush => "a flush".to_owned(),
        Op::Erase => "the erase".to_owned(),
    }
}

/// Capitalises `text`, which must begin with an ASCII letter, so that it can start a sentence.
fn capitalise(mut text: String) -> String {
    text[..1].make_ascii_uppercase();
    text
}
