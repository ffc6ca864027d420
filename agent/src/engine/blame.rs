//! Whose fault it is when an I/O goes wrong. A drive is blamed only for what the drive did.

use std::io::{self, ErrorKind};
use std::time::Duration;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::note::Note;

use super::{End, Io, Op};

/// Whether the kernel turned the I/O away for now, so that it should be sent again. Linux 5.11 to 6.1
/// do that to large direct I/Os.
pub(crate) fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// How a step ends whose `io` failed or was short, on a drive that is still there. `obstacle` is
/// whatever on the host now keeps the drive from being written.
pub(super) fn for_failure(io: Io, result: &io::Result<u32>, obstacle: Option<String>) -> End {
    let what = match result {
        Ok(moved) => format!("{} moved only {moved} bytes", describe(io)),
        Err(error) => format!("{} failed: {error}", describe(io)),
    };
    let (outcome, cause) = match (obstacle, result.as_ref().map_err(io::Error::kind)) {
        (Some(obstacle), _) if io.op != Op::Read => (Outcome::RigFailed, obstacle),
        (_, Err(ErrorKind::Unsupported)) => {
            (Outcome::Refused, "the drive or its driver does not take this command".to_owned())
        }
        (_, Err(kind)) if let Some(cause) = host_cause(kind) => {
            (Outcome::RigFailed, cause.to_owned())
        }
        _ => return End::Failed(Note::io_error(&what)),
    };
    End::Stopped(Halt::new(outcome, format!("{cause} ({})", in_lower_case(&what))))
}

/// How a step ends whose `io` has had no answer for too long.
pub(super) fn for_silence(io: Io, waited: Duration) -> End {
    End::Failed(Note::drive_hung(&describe(io), waited))
}

/// The errors that the host raises by itself. A drive's own come as EIO, ENODATA, ETIMEDOUT, EILSEQ
/// or EREMOTEIO, and anything unknown is taken for one of those.
fn host_cause(kind: ErrorKind) -> Option<&'static str> {
    Some(match kind {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "the file system under the drive is full"
        }
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            "the host has made the drive read-only, or forbids the I/O"
        }
        ErrorKind::WouldBlock | ErrorKind::Interrupted => "the kernel kept turning an I/O away",
        ErrorKind::FileTooLarge => "the host limits the size of the drive's file",
        ErrorKind::OutOfMemory => "the host ran out of memory",
        ErrorKind::InvalidInput => "the kernel does not take an I/O of this size or alignment",
        ErrorKind::ResourceBusy => "something else on the host is holding the drive",
        ErrorKind::StaleNetworkFileHandle | ErrorKind::NotConnected => {
            "the file system under the drive has lost its server"
        }
        _ => return None,
    })
}

fn describe(Io { op, offset, bytes }: Io) -> String {
    match op {
        Op::Read => format!("A read of {bytes} bytes at byte {offset}"),
        Op::Write { .. } => format!("A write of {bytes} bytes at byte {offset}"),
        Op::Trim => format!("A TRIM of {bytes} bytes at byte {offset}"),
        Op::Flush => "A flush".to_owned(),
        Op::Erase => "The erase".to_owned(),
    }
}

/// Turns a sentence that [`describe`] began into a clause.
fn in_lower_case(sentence: &str) -> String {
    sentence[..1].to_lowercase() + &sentence[1..]
}
