//! Reads NVMe's Error Information log page.

use ssdrig_model::health::LoggedError;

use super::status::{self, STATUS_TYPE_AND_CODE_MASK, STATUS_TYPE_MEDIA_ERROR};
use super::{NSID_ALL, NSID_NONE, NvmeDrive, read_le};

/// The identifier of the Error Information log page.
const ERROR_LOG: u32 = 0x01;

/// The offset of Error Log Page Entries, which is their number less one, in Identify Controller.
const ELPE: usize = 262;

const ENTRY_BYTES: usize = 64;

/// Only this many entries are read, because some drives mishandle a log of over 4 KiB.
const MAX_ENTRIES: usize = 64;

// These are the byte offsets of an entry's fields.
const ERROR_COUNT: usize = 0;
const SUBMISSION_QUEUE_ID: usize = 8;
const STATUS: usize = 12;
const LBA: usize = 16;
const NAMESPACE_ID: usize = 24;

/// The queue id of an error that is not about any one command.
const NO_QUEUE: u32 = 0xffff;

impl NvmeDrive<'_> {
    /// Returns the newest entries of the log, with the newest first.
    pub fn logged_errors(&self) -> Result<Vec<LoggedError>, String> {
        let entry_count = MAX_ENTRIES.min(usize::from(self.controller[ELPE]) + 1);
        let page = self.get_log_page(ERROR_LOG, entry_count * ENTRY_BYTES)?;
        Ok(parse_error_log(&page))
    }
}

fn parse_error_log(page: &[u8]) -> Vec<LoggedError> {
    let mut errors: Vec<_> = page.chunks_exact(ENTRY_BYTES).filter_map(parse_entry).collect();
    // The specification asks for this order, but some drives keep the log as a ring.
    errors.sort_by_key(|error| std::cmp::Reverse(error.number));
    errors
}

/// Returns `None` for an entry that is not in use.
fn parse_entry(entry: &[u8]) -> Option<LoggedError> {
    let number = read_le::<8>(entry, ERROR_COUNT) as u64;
    if number == 0 {
        return None;
    }
    // The lowest bit of the field is the completion's phase tag.
    let status = (read_le::<2>(entry, STATUS) as u16 >> 1) & STATUS_TYPE_AND_CODE_MASK;
    let queue = read_le::<2>(entry, SUBMISSION_QUEUE_ID) as u32;
    let namespace = read_le::<4>(entry, NAMESPACE_ID) as u32;
    let lba = read_le::<8>(entry, LBA) as u64;
    // Other errors leave a zero in this field, which would read as the first sector.
    let has_lba = status >> 8 == STATUS_TYPE_MEDIA_ERROR && lba != u64::MAX;

    Some(LoggedError {
        number,
        status: status.into(),
        meaning: status::describe(status).to_owned(),
        is_refusal: status::refusal_name(status).is_some(),
        queue: if queue == NO_QUEUE { None } else { Some(queue) },
        namespace: if [NSID_NONE, NSID_ALL].contains(&namespace) { None } else { Some(namespace) },
        lba: if has_lba { Some(lba) } else { None },
    })
}
