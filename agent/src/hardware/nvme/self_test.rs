//! NVMe's Device Self-test command, and its log page.

use std::time::Duration;

use ssdrig_model::self_test::{FailingAddress, SelfTestLength, SelfTestResult};

use super::{ADMIN_TIMEOUT, DEVICE_SELF_TEST, NSID_ALL, NvmeDrive, OACS, read_le};
use crate::hardware::passthrough::NvmeCommand;
use crate::hardware::self_test::{LoggedSelfTest, SelfTestLog};

const OACS_DEVICE_SELF_TEST: u8 = 1 << 4;

/// The offset of Extended Device Self-test Time, which is in minutes, in Identify Controller.
const EDSTT: usize = 316;

/// The specification gives a short test this long.
const SHORT_TEST_TIME: Duration = Duration::from_secs(120);

// These are the values of Self-test Code, in the command and in the log.
const STC_SHORT: u8 = 0x1;
const STC_EXTENDED: u8 = 0x2;
const STC_ABORT: u8 = 0xf;

/// The identifier of the Device Self-test log page.
const SELF_TEST_LOG: u32 = 0x06;

// The log has a header, and then its entries, with the newest first.
const CURRENT_OPERATION: usize = 0;
const CURRENT_COMPLETION: usize = 1;
const HEADER_BYTES: usize = 4;
const ENTRY_BYTES: usize = 28;
const ENTRY_COUNT: usize = 20;

// These are the byte offsets of an entry's fields. The status has the Self-test Code in its upper
// half, and the result in its lower half.
const STATUS: usize = 0;
const SEGMENT_NUMBER: usize = 1;
const VALID_FIELDS: usize = 2;
const NAMESPACE_ID: usize = 12;
const FAILING_LBA: usize = 16;
const STATUS_CODE_TYPE: usize = 24;
const STATUS_CODE: usize = 25;

// These bits of Valid Diagnostic Information say which of an entry's fields mean anything.
const NAMESPACE_ID_VALID: u8 = 1 << 0;
const FAILING_LBA_VALID: u8 = 1 << 1;
const STATUS_CODE_AND_TYPE_VALID: u8 = 0b11 << 2;

const RESULT_KNOWN_SEGMENT_FAILED: u8 = 0x7;
const RESULT_UNUSED_ENTRY: u8 = 0xf;

impl NvmeDrive<'_> {
    pub fn can_self_test(&self) -> bool {
        self.controller[OACS] & OACS_DEVICE_SELF_TEST != 0
    }

    pub fn start_self_test(&self, length: SelfTestLength) -> Result<(), String> {
        self.send_self_test(match length {
            SelfTestLength::Short => STC_SHORT,
            SelfTestLength::Extended => STC_EXTENDED,
        })
    }

    pub fn abort_self_test(&self) -> Result<(), String> {
        self.send_self_test(STC_ABORT)
    }

    fn send_self_test(&self, code: u8) -> Result<(), String> {
        // Some drives with one namespace accept only the id that stands for all of them.
        let is_only_namespace = self.other_namespace() == Ok(None);
        let namespace_id = if is_only_namespace { NSID_ALL } else { self.namespace_id };
        let command =
            NvmeCommand { opcode: DEVICE_SELF_TEST, namespace_id, cdw10: code.into(), cdw11: 0 };
        self.send("Device Self-test", command, &mut [], ADMIN_TIMEOUT)?;
        Ok(())
    }

    pub fn self_test_log(&self, sector_bytes: u32) -> Result<SelfTestLog, String> {
        let page = self.get_log_page(SELF_TEST_LOG, HEADER_BYTES + ENTRY_COUNT * ENTRY_BYTES)?;
        let mut log = SelfTestLog { short_estimate: SHORT_TEST_TIME, ..SelfTestLog::default() };
        if page[CURRENT_OPERATION] & 0xf != 0 {
            log.share_done = Some(f64::from((page[CURRENT_COMPLETION] & 0x7f).min(100)) / 100.0);
        }
        let extended_minutes = read_le::<2>(&self.controller, EDSTT) as u64;
        if extended_minutes != 0 {
            log.extended_estimate = Some(Duration::from_secs(60 * extended_minutes));
        }

        for entry in page[HEADER_BYTES..].chunks(ENTRY_BYTES) {
            // Some drives leave an unused entry as zeros.
            if entry[STATUS] & 0xf != RESULT_UNUSED_ENTRY && entry[STATUS] != 0 {
                let results = Vec::from_iter(self.self_test_result(entry, sector_bytes));
                log.entries.push(LoggedSelfTest { bytes: entry.to_vec(), results });
            }
        }
        log.is_full = log.entries.len() == ENTRY_COUNT;
        Ok(log)
    }

    /// Decodes one entry of the log. Returns `None` for a vendor's own kind of test.
    fn self_test_result(&self, entry: &[u8], sector_bytes: u32) -> Option<SelfTestResult> {
        let length = match entry[STATUS] >> 4 {
            STC_SHORT => SelfTestLength::Short,
            STC_EXTENDED => SelfTestLength::Extended,
            _ => return None,
        };
        let unfinished = |cause: &str| Some(SelfTestResult::unfinished(length, cause));
        let code = entry[STATUS] & 0xf;
        let mut cause = match code {
            0x0 => return Some(SelfTestResult::passed(length)),
            0x1 => return unfinished("another program aborted it"),
            0x2 => return unfinished("a controller reset aborted it"),
            0x3 => return unfinished("the removal of a namespace aborted it"),
            0x4 => return unfinished("a format aborted it"),
            0x5 => "it met a fatal or unknown error",
            0x6 => "the drive does not know which segment failed",
            RESULT_KNOWN_SEGMENT_FAILED => "the drive found a fault",
            0x9 => return unfinished("a sanitize aborted it"),
            _ => return unfinished("the drive aborted it, and does not say why"),
        }
        .to_owned();

        let has = |bits: u8| entry[VALID_FIELDS] & bits == bits;
        if has(STATUS_CODE_AND_TYPE_VALID) {
            let status = u16::from_be_bytes([entry[STATUS_CODE_TYPE] & 0b111, entry[STATUS_CODE]]);
            cause += &format!(" (NVMe status {status:#05x})");
        }
        let mut result = SelfTestResult::failed(length, cause);
        if code == RESULT_KNOWN_SEGMENT_FAILED {
            result.failing_segment = Some(entry[SEGMENT_NUMBER].into());
        }

        let namespace_id = read_le::<4>(entry, NAMESPACE_ID) as u32;
        let is_elsewhere =
            has(NAMESPACE_ID_VALID) && ![self.namespace_id, NSID_ALL].contains(&namespace_id);
        if has(FAILING_LBA_VALID) && !is_elsewhere {
            let lba = read_le::<8>(entry, FAILING_LBA) as u64;
            result.failing_address = FailingAddress::from_lba(lba, sector_bytes);
        }
        Some(result)
    }
}
