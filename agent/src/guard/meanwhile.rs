//! Finds out what may have happened to a drive while no run had it: whether it may have lost its
//! power, and whether another program has written to it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use ssdrig_model::ledger::LedgerRecord;

use super::Claim;
use super::identity::{boot_id, boot_id_and_diskseq};

/// A run that crashes may have written for this long after its last sign of life.
const CRASH_SLACK: Duration = Duration::from_secs(2);

/// If the whole machine went down, the latest signs of life had yet to reach its disk.
const REBOOT_SLACK: Duration = Duration::from_secs(60);

/// Returns a text that stays the same only for as long as none of `claims` can have lost power. It
/// is empty if that cannot be known.
pub(crate) fn attachment(claims: &[&Claim]) -> String {
    let of_one = |claim: &&Claim| {
        let Some(block) = claim.block_device() else { return boot_id() };
        let (boot_id, diskseq) = boot_id_and_diskseq(&block).ok()?;
        // A drive can lose its power so briefly that it stays attached.
        let shutdowns = claim.health_reader()().unsafe_shutdowns.unwrap_or(0);
        Some(format!("{boot_id}/{diskseq}/{shutdowns}"))
    };
    claims.iter().map(of_one).collect::<Option<Vec<_>>>().unwrap_or_default().join(" ")
}

/// Returns a text that changes whenever anything writes to one of `claims`, if there is one. For
/// each drive it has a counter's name, `=`, and the counter's value.
pub(crate) fn write_mark(claims: &[&Claim]) -> Option<String> {
    let of_one = |claim: &&Claim| {
        if let Some(file) = file_metadata(claim) {
            return Some(format!("file/{}={}.{}", file.ino(), file.mtime(), file.mtime_nsec()));
        }
        let block = claim.block_device()?;
        let (boot_id, diskseq) = boot_id_and_diskseq(&block).ok()?;
        Some(format!("{boot_id}/{diskseq}={}", block.changed_sectors()?))
    };
    Some(claims.iter().map(of_one).collect::<Option<Vec<_>>>()?.join(" "))
}

/// Returns whether something is known to have written to one of `claims` since the attempt that
/// made `record` ended. A device shows that only if the attempt did not crash, and the device has
/// stayed attached.
pub(crate) fn was_written_since(claims: &[&Claim], record: &LedgerRecord) -> bool {
    if let Some(then) = &record.head.write_mark {
        let now = write_mark(claims).unwrap_or_default();
        let counter_of = |mark: &str| mark.split_once('=').map(|(counter, _)| counter.to_owned());
        let mut pairs = then.split(' ').zip(now.split(' '));
        return pairs.any(|(then, now)| then != now && counter_of(then) == counter_of(now));
    }

    let Some(ended) = record.ended else { return false };
    let is_same_boot = boot_id().is_some_and(|id| record.head.attachment.starts_with(&id));
    let slack = if is_same_boot { CRASH_SLACK } else { REBOOT_SLACK };
    let is_later = |modified: SystemTime| modified > ended + slack;
    let mut files = claims.iter().filter_map(|claim| file_metadata(claim));
    files.any(|file| file.modified().is_ok_and(is_later))
}

/// Returns the metadata of the file that holds the drive's data, if the drive is a file or a loop
/// device on one.
fn file_metadata(claim: &Claim) -> Option<Metadata> {
    let metadata = match claim.block_device() {
        Some(block) => block.backing_file()?.metadata(),
        None => claim.file().metadata(),
    };
    metadata.ok().filter(Metadata::is_file)
}
