//! The test drive's log pages.

use super::controller::{Controller, OcpLog, SelfTestEnding};
use super::put;

const OCP_GUID: [u8; 16] = [
    0xc5, 0xaf, 0x10, 0x28, 0xea, 0xbf, 0xf2, 0xa4, 0x9c, 0x4f, 0x6f, 0x7c, 0xc9, 0x14, 0xd5, 0xaf,
];

impl Controller {
    /// Returns `None` for a log that the drive does not have.
    pub(super) fn log_page(&self, log_id: u64) -> Option<Vec<u8>> {
        let mut page = vec![0; 1024];
        match log_id {
            0x01 => self.error_log(&mut page),
            0x02 => self.health_log(&mut page),
            0x06 => self.self_test_log(&mut page),
            0x81 => self.sanitize_log(&mut page),
            0xc0 if self.ocp_log != OcpLog::Refused => self.ocp_log(&mut page),
            _ => return None,
        }
        Some(page)
    }

    fn error_log(&self, page: &mut [u8]) {
        for (entry, (index, error)) in page.chunks_mut(64).zip(self.errors.iter().enumerate().rev())
        {
            put(entry, 0, 8, index as u64 + 1);
            put(entry, 8, 2, error.queue);
            put(entry, 12, 2, u64::from(error.status) << 1 | 1);
            put(entry, 16, 8, error.lba);
            put(entry, 24, 4, error.namespace);
        }
    }

    fn health_log(&self, page: &mut [u8]) {
        for (offset, bytes, value) in [
            (0, 1, u64::from(self.is_hot) << 1),         // Critical Warning
            (1, 2, if self.is_hot { 353 } else { 311 }), // Composite Temperature
            (3, 1, 97),                                  // Available Spare
            (4, 1, 10),                                  // its threshold
            (5, 1, 4),                                   // Percentage Used
            (32, 16, 5000),                              // Data Units Read
            (48, 16, self.host_bytes_written.div_ceil(512_000)), // Data Units Written
            (128, 16, 1234),                             // Power On Hours
            (144, 16, self.unsafe_shutdowns),            // Unsafe Shutdowns
            (176, 16, self.errors.len() as u64),         // Error Information Log Entries
        ] {
            put(page, offset, bytes, value);
        }
    }

    fn self_test_log(&self, page: &mut [u8]) {
        page[0] = self.running_self_test;
        page[1] = self.percent_done as u8;
        for (index, entry) in page[4..564].chunks_mut(28).enumerate() {
            let Some(&(code, ending)) = self.self_tests.get(index) else {
                entry[0] = 0xf;
                continue;
            };
            let result = match ending {
                SelfTestEnding::Passed => 0,
                SelfTestEnding::AbortedByCommand => 1,
                SelfTestEnding::AbortedByReset => 2,
                SelfTestEnding::Failed { segment, lba } => {
                    entry[1] = segment;
                    entry[2] = 0b11; // The namespace and the LBA are valid.
                    put(entry, 12, 4, 1);
                    put(entry, 16, 8, lba);
                    7
                }
            };
            entry[0] = code << 4 | result;
            put(entry, 4, 8, 1234);
        }
    }

    fn sanitize_log(&self, page: &mut [u8]) {
        let is_running = self.sanitize_state == 2;
        put(page, 0, 2, if is_running { self.percent_done * 65_536 / 100 } else { 0xffff });
        put(page, 2, 2, self.sanitize_state.into());
        put(page, 4, 4, self.sanitize_dword);
        put(page, 12, 4, 30); // Estimated Time For Block Erase
    }

    /// Every byte of the counters differs from its neighbours, so that a field which is read at the
    /// wrong offset or with the wrong size has the wrong value.
    fn ocp_log(&self, page: &mut [u8]) {
        for (offset, byte) in page[..192].iter_mut().enumerate() {
            *byte = offset as u8 % 100 + 1;
        }
        let rounding = self.flash_bytes_written % self.flash_counter_step_bytes;
        put(page, 0, 16, self.flash_bytes_written - rounding);
        put(page, 16, 16, 9_876_543_210);
        put(page, 494, 2, 3); // Log Page Version
        page[496..512].copy_from_slice(&OCP_GUID);
        if self.ocp_log == OcpLog::OtherGuid {
            page[511] ^= 1;
        }
    }
}
