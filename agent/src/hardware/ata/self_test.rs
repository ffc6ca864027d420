//! ATA's SMART self-tests, which run in off-line mode: the command returns at once, and the drive
//! goes on testing.

use std::time::Duration;

use ssdrig_model::self_test::{FailingAddress, SelfTestLength, SelfTestResult};

use super::{AtaCommand, AtaDrive, COMMAND_TIMEOUT, IDENTIFY_DEVICE};
use crate::hardware::fields::read_le;
use crate::hardware::passthrough::ScsiData;
use crate::hardware::self_test::{LoggedSelfTest, SelfTestLog};

// These are the subcommands of SMART EXECUTE OFF-LINE IMMEDIATE. A log entry starts with its own.
const SHORT_TEST: u8 = 0x01;
const EXTENDED_TEST: u8 = 0x02;
const ABORT_TEST: u8 = 0x7f;

const SMART_READ_DATA: AtaCommand = smart("SMART READ DATA", 0xd0, 0);
const READ_SELF_TEST_LOG: AtaCommand = smart("SMART READ LOG", 0xd5, 0x06);

// These are byte offsets in the data of SMART READ DATA. The times are in minutes.
const EXECUTION_STATUS: usize = 363;
const OFF_LINE_CAPABILITY: usize = 367;
const SHORT_TEST_TIME: usize = 372;
const EXTENDED_TEST_TIME: usize = 373;
/// This word has the extended test's time if the byte for it is all ones.
const LONG_EXTENDED_TEST_TIME: usize = 375;

/// These bits of the capability say that the command exists, and that it can run self-tests.
const CAN_SELF_TEST: u8 = 1 << 0 | 1 << 4;

/// While a test runs, the upper half of a status is this, and the lower half has the tenths of the
/// test that remain.
const STATUS_IN_PROGRESS: u8 = 0xf;
const STATUS_READ_FAILED: u8 = 0x7;

// The SMART self-test log is a ring of entries, with the number of the newest, counted from 1.
const FIRST_ENTRY: usize = 2;
const ENTRY_BYTES: usize = 24;
const ENTRY_COUNT: usize = 21;
const NEWEST_ENTRY_NUMBER: usize = 508;

// These are byte offsets in an entry, of this log and of the extended one.
const ENTRY_SUBCOMMAND: usize = 0;
const ENTRY_STATUS: usize = 1;
const ENTRY_FAILING_LBA: usize = 5;

/// The SMART self-test log has only 28 bits of an address.
const MAX_28_BIT_LBA: u64 = (1 << 28) - 1;
const MAX_48_BIT_LBA: u64 = (1 << 48) - 1;

/// The first of the four words of IDENTIFY DEVICE that have the number of sectors.
const SECTOR_COUNT_WORD: usize = 100;

// The extended self-test log has 48-bit addresses. Its ring may cover several pages.
const EXTENDED_LOG: u32 = 0x07;
const EXTENDED_NEWEST_ENTRY_NUMBER: usize = 2;
const EXTENDED_FIRST_ENTRY: usize = 4;
const EXTENDED_ENTRY_BYTES: usize = 26;
const EXTENDED_ENTRIES_PER_PAGE: usize = 19;

/// Builds a SMART command. All of them share one code, and must have C24Fh in bits 23:8 of the LBA.
const fn smart(name: &'static str, feature: u8, lba_low: u8) -> AtaCommand {
    AtaCommand { feature, lba: 0xc2_4f00 | lba_low as u32, ..AtaCommand::new(0xb0, name) }
}

impl AtaDrive<'_> {
    /// A drive whose SMART is turned off refuses the query, and would refuse a self-test too.
    pub fn can_self_test(&self) -> bool {
        let data = self.read_block(SMART_READ_DATA);
        data.is_ok_and(|data| data[OFF_LINE_CAPABILITY] & CAN_SELF_TEST == CAN_SELF_TEST)
    }

    pub fn start_self_test(&self, length: SelfTestLength) -> Result<(), String> {
        self.execute_off_line(match length {
            SelfTestLength::Short => SHORT_TEST,
            SelfTestLength::Extended => EXTENDED_TEST,
        })
    }

    pub fn abort_self_test(&self) -> Result<(), String> {
        self.execute_off_line(ABORT_TEST)
    }

    fn execute_off_line(&self, subcommand: u8) -> Result<(), String> {
        let command = smart("SMART EXECUTE OFF-LINE IMMEDIATE", 0xd4, subcommand);
        Ok(self.send(command, ScsiData::None, COMMAND_TIMEOUT)?)
    }

    pub fn self_test_log(&self, sector_bytes: u32) -> Result<SelfTestLog, String> {
        let data = self.read_block(SMART_READ_DATA)?;
        let minutes = |count: u64| Duration::from_secs(60 * count);
        let extended_minutes = match data[EXTENDED_TEST_TIME] {
            u8::MAX => read_le::<2>(&data, LONG_EXTENDED_TEST_TIME) as u64,
            count => count.into(),
        };
        let mut log = SelfTestLog {
            short_estimate: minutes(data[SHORT_TEST_TIME].into()),
            ..SelfTestLog::default()
        };
        if extended_minutes != 0 && extended_minutes != u64::from(u16::MAX) {
            log.extended_estimate = Some(minutes(extended_minutes));
        }

        // The entries are not read during a test, when some drives have a provisional one.
        let status = data[EXECUTION_STATUS];
        if status >> 4 == STATUS_IN_PROGRESS {
            log.share_done = Some(1.0 - f64::from((status & 0xf).min(10)) / 10.0);
        } else if self.has_self_test_log(&data)? {
            log.entries = self.self_test_entries(sector_bytes)?;
        } else {
            // The status of the latest test serves as a log with room for one entry.
            let results = SelfTestLength::NAMES.map(|(_, length)| decode_status(length, status));
            log.entries = vec![LoggedSelfTest { bytes: vec![status], results: results.into() }];
            log.is_full = true;
        }
        Ok(log)
    }

    /// A drive declares its log in IDENTIFY DEVICE or, if it is older, in its `smart_data`.
    fn has_self_test_log(&self, smart_data: &[u8]) -> Result<bool, String> {
        const FEATURES_WORD: usize = 84;
        const SMART_SELF_TEST: u16 = 1 << 1;
        const ERROR_LOGGING_CAPABILITY: usize = 370;

        Ok(smart_data[ERROR_LOGGING_CAPABILITY] & 1 != 0
            || self.identify_word(FEATURES_WORD)? & SMART_SELF_TEST != 0)
    }

    /// Reads the log's entries, with the newest first. Only the newest gets its failing address.
    fn self_test_entries(&self, sector_bytes: u32) -> Result<Vec<LoggedSelfTest>, String> {
        let page = self.read_block(READ_SELF_TEST_LOG)?;
        let newest_number = usize::from(page[NEWEST_ENTRY_NUMBER]);
        let mut entries = Vec::new();
        if !(1..=ENTRY_COUNT).contains(&newest_number) {
            return Ok(entries);
        }

        for age in 0..ENTRY_COUNT {
            let slot = (newest_number - 1 + ENTRY_COUNT - age) % ENTRY_COUNT;
            let entry = &page[FIRST_ENTRY + slot * ENTRY_BYTES..][..ENTRY_BYTES];
            let status = entry[ENTRY_STATUS];
            if entry == [0; ENTRY_BYTES] || status >> 4 == STATUS_IN_PROGRESS {
                continue;
            }
            let mut result = match entry[ENTRY_SUBCOMMAND] {
                SHORT_TEST => Some(decode_status(SelfTestLength::Short, status)),
                EXTENDED_TEST => Some(decode_status(SelfTestLength::Extended, status)),
                _ => None,
            };
            if let Some(result) = &mut result
                && age == 0
                && status >> 4 == STATUS_READ_FAILED
                && let Some(lba) = self.failing_lba(entry)
            {
                result.failing_address = FailingAddress::from_lba(lba, sector_bytes);
            }
            // The slot tells a new entry from an equal one of the same hour.
            let bytes = [&[slot as u8], entry].concat();
            entries.push(LoggedSelfTest { bytes, results: Vec::from_iter(result) });
        }
        Ok(entries)
    }

    /// Returns the address at which the test of the newest `entry` failed, if that can be known. An
    /// address of all ones means that the drive gives none.
    fn failing_lba(&self, entry: &[u8]) -> Option<u64> {
        let identity = self.read_block(IDENTIFY_DEVICE).ok()?;
        if read_le::<8>(&identity, 2 * SECTOR_COUNT_WORD) <= u128::from(MAX_28_BIT_LBA) {
            let lba = read_le::<4>(entry, ENTRY_FAILING_LBA) as u64;
            return if lba < MAX_28_BIT_LBA { Some(lba) } else { None };
        }

        let read_page = |page: usize| {
            let lba = u32::from(u8::try_from(page).ok()?) << 8 | EXTENDED_LOG;
            let command = AtaCommand::new(0x2f, "READ LOG EXT");
            self.read_block(AtaCommand { lba, is_48_bit: true, ..command }).ok()
        };
        let newest_number = read_le::<2>(&read_page(0)?, EXTENDED_NEWEST_ENTRY_NUMBER) as usize;
        let index = newest_number.checked_sub(1)?;
        let page = read_page(index / EXTENDED_ENTRIES_PER_PAGE)?;
        let slot = index % EXTENDED_ENTRIES_PER_PAGE;
        let extended = &page[EXTENDED_FIRST_ENTRY + slot * EXTENDED_ENTRY_BYTES..];

        let lba = read_le::<6>(extended, ENTRY_FAILING_LBA) as u64;
        let is_same_test = extended[..=ENTRY_STATUS] == entry[..=ENTRY_STATUS];
        if is_same_test && lba < MAX_48_BIT_LBA { Some(lba) } else { None }
    }
}

/// Decodes the Self-test Execution Status of a test that has ended.
fn decode_status(length: SelfTestLength, status: u8) -> SelfTestResult {
    let failed = |cause| SelfTestResult::failed(length, cause);
    match status >> 4 {
        0x0 => SelfTestResult::passed(length),
        0x1 => SelfTestResult::unfinished(length, "another program aborted it"),
        0x2 => SelfTestResult::unfinished(length, "a reset interrupted it"),
        0x3 => failed("it met a fatal or unknown error"),
        0x4 => failed("the drive does not know which element failed"),
        0x5 => failed("its electrical element failed"),
        0x6 => failed("its servo or seek element failed"),
        STATUS_READ_FAILED => failed("its read element failed"),
        0x8 => failed("the drive suspects damage from handling"),
        _ => SelfTestResult::unfinished(length, format!("it ended with status {status:#04x}")),
    }
}
