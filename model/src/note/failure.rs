//! The notes (warnings on a row of results) which say how a drive failed a command. Each of these
//! notes makes its row invalid.

use std::time::Duration;

use super::Note;
use crate::self_test::SelfTestResult;
use crate::units::rough_duration;

impl Note {
    /// An I/O failed. `cause` is a sentence with no full stop.
    pub fn io_error(cause: &str) -> Self {
        let text = format!("{cause}. Check the drive's health and the kernel's log.");
        Self::invalid("io-error", text)
    }

    /// The drive is no longer there. `cause` is worded to follow "The drive was lost: ".
    pub fn drive_lost(cause: &str) -> Self {
        let text = format!(
            "The drive was lost: {cause}. Reconnect it, and then end its quarantine with `ssdrig \
             release`."
        );
        Self::invalid("drive-lost", text)
    }

    /// An I/O did not complete in time. `io` describes it, and begins the note's first sentence.
    pub fn drive_hung(io: &str, wait: Duration) -> Self {
        let text = format!(
            "{io} had no answer for {}, so ssdrig stopped using the drive. Reset it, and then end \
             its quarantine with `ssdrig release`.",
            rough_duration(wait)
        );
        Self::invalid("drive-hung", text)
    }

    pub fn self_test_failed(drive_name: &str, result: &SelfTestResult) -> Self {
        let text = format!("Drive {drive_name}'s {result}. Replace the drive.");
        Self::invalid("self-test-failed", text)
    }

    /// An erase began, but did not succeed. `cause` is worded to follow "The erase failed: ".
    pub fn erase_failed(cause: &str) -> Self {
        Self::invalid("erase-failed", format!("The erase failed: {cause}."))
    }
}
