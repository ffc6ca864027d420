//! Reads the extended SMART log of the Open Compute Project's Datacenter NVMe SSD Specification.
//!
//! The log has an identifier from the range that is left to vendors. Another drive may refuse it,
//! or answer with a page of another layout, so the page counts only if it ends with the OCP's GUID.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use ssdrig_model::health::OcpHealth;

use super::status::{SANITIZE_IN_PROGRESS, STATUS_TYPE_AND_CODE_MASK};
use super::{ADMIN_TIMEOUT, LOG_PAGE_BYTES, NvmeDrive, get_log_page_command, read_le};

const EXTENDED_SMART_LOG: u32 = 0xc0;

const GUID_OFFSET: usize = 496;
const GUID: u128 = 0xafd5_14c9_7c6f_4f9c_a4f2_bfea_2810_afc5;

/// The serial number, model and firmware revision in Identify Controller.
const SERIAL_MODEL_AND_FIRMWARE: Range<usize> = 4..72;

/// The offset of the major version of NVMe in Identify Controller.
const MAJOR_VERSION: usize = 82;

/// From NVMe 2.0, this log has four bytes for each log identifier, whose lowest bit says whether
/// the drive has that log.
const SUPPORTED_LOG_PAGES: u32 = 0x00;
const SUPPORTED_LOG_PAGES_BYTES: usize = 1024;

/// Whether each drive that this process has asked has the log. A drive records each refusal in its
/// error log, for which smartd alerts its owner, so one that lacks the log is asked only once.
static HAS_LOG: Mutex<BTreeMap<Vec<u8>, bool>> = Mutex::new(BTreeMap::new());

fn known_drives() -> MutexGuard<'static, BTreeMap<Vec<u8>, bool>> {
    HAS_LOG.lock().expect("nothing panics while it holds the list of drives")
}

impl NvmeDrive<'_> {
    /// Returns `None` if the drive does not have the log. Fails if it has, but cannot give it now.
    pub(super) fn ocp_health(&self) -> Result<Option<OcpHealth>, String> {
        let key = self.controller[SERIAL_MODEL_AND_FIRMWARE].to_vec();
        let has_log = known_drives().get(&key).copied();
        match has_log {
            Some(false) => return Ok(None),
            Some(true) => {
                return Ok(parse_ocp_log(&self.get_log_page(EXTENDED_SMART_LOG, LOG_PAGE_BYTES)?));
            }
            None => {}
        }

        let mut health = None;
        if !self.denies_having_log(EXTENDED_SMART_LOG) {
            let mut page = [0; LOG_PAGE_BYTES];
            let command = get_log_page_command(EXTENDED_SMART_LOG, LOG_PAGE_BYTES);
            let answer = self.passthrough.send_nvme(command, &mut page, ADMIN_TIMEOUT);
            match answer.map(|completion| completion.status & STATUS_TYPE_AND_CODE_MASK) {
                Ok(0) => health = parse_ocp_log(&page),
                // This answer says nothing about the log, so the drive is asked again later.
                Ok(SANITIZE_IN_PROGRESS) => return Ok(None),
                Ok(_) | Err(_) => {}
            }
        }
        known_drives().insert(key, health.is_some());
        Ok(health)
    }

    fn denies_having_log(&self, log_id: u32) -> bool {
        if read_le::<2>(&self.controller, MAJOR_VERSION) < 2 {
            return false;
        }
        let list = self.get_log_page(SUPPORTED_LOG_PAGES, SUPPORTED_LOG_PAGES_BYTES);
        list.is_ok_and(|list| list[4 * log_id as usize] & 1 == 0)
    }
}

/// Returns `None` if the `page`, of 512 bytes, is some other log.
fn parse_ocp_log(page: &[u8]) -> Option<OcpHealth> {
    if read_le::<16>(page, GUID_OFFSET) != GUID {
        return None;
    }
    Some(OcpHealth {
        flash_bytes_written: counter::<16>(page, 0),
        flash_bytes_read: counter::<16>(page, 16),
        bad_user_blocks: bad_blocks(page, 32),
        bad_system_blocks: bad_blocks(page, 40),
        parity_recoveries: counter::<8>(page, 48),
        uncorrectable_reads: counter::<8>(page, 56),
        max_erase_count: counter::<4>(page, 88),
        min_erase_count: counter::<4>(page, 92),
        // This count stops at its highest value, so all ones is a real count.
        throttling_events: Some(page[96].into()),
        throttling_level: counter::<1>(page, 97),
        correctable_pcie_errors: counter::<8>(page, 104),
        incomplete_shutdowns: counter::<4>(page, 112),
        free_blocks_percent: counter::<1>(page, 120),
        capacitor_health_percent: counter::<2>(page, 128),
    })
}

/// Reads a field, unless it is all ones, which a drive gives for what it does not keep.
fn counter<const BYTES: usize>(page: &[u8], offset: usize) -> Option<u64> {
    if page[offset..offset + BYTES] == [u8::MAX; BYTES] {
        return None;
    }
    u64::try_from(read_le::<BYTES>(page, offset)).ok()
}

/// Reads a count of six bytes. The normalised value after it is all ones if the count is not kept.
fn bad_blocks(page: &[u8], offset: usize) -> Option<u64> {
    counter::<2>(page, offset + 6)?;
    counter::<6>(page, offset)
}
