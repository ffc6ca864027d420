//! The test drive's state, and the commands that it carries out.

use std::time::Duration;

use super::{get, put};

pub const SECTOR_BYTES: u64 = 4096;
const NAMESPACE_BYTES: usize = 8 << 20;

// These are statuses, each with its Status Code Type.
const INVALID_OPCODE: u16 = 0x001;
const INVALID_FIELD: u16 = 0x002;
const SANITIZE_FAILED: u16 = 0x01c;
const SANITIZE_IN_PROGRESS: u16 = 0x01d;
const INVALID_LOG_PAGE: u16 = 0x109;
const SELF_TEST_IN_PROGRESS: u16 = 0x11d;
const DO_NOT_RETRY: u16 = 0x4000;

/// How long each of the [`Controller::slow_writes`] takes.
const SLOW_WRITE_TIME: Duration = Duration::from_millis(300);

/// A drive with namespaces of 8 MiB, which offers Format NVM, Sanitize and self-tests.
///
/// A test sets the public fields at any time. A sanitize or a self-test runs until the test ends it.
#[derive(Debug, Default)]
pub struct Controller {
    pub(super) serial: &'static str,
    pub(super) namespace_count: u64,
    /// The data of all the namespaces, one after another.
    media: Vec<u8>,
    /// The Controller Configuration property.
    configuration: u64,

    /// The status with which Format NVM is refused, or 0 if it works.
    pub format_status: u16,
    /// The state in the Sanitize Status log: 0 for never, 1 for done, 2 for running, 3 for failed.
    pub sanitize_state: u8,
    /// Dword 10 of the latest Sanitize command.
    pub(super) sanitize_dword: u64,

    /// The Self-test Code of the test that is running, or 0 if none is.
    pub running_self_test: u8,
    /// The tests that have ended, each with its Self-test Code, and with the newest first.
    pub(super) self_tests: Vec<(u8, SelfTestEnding)>,
    /// How much of a running sanitize or self-test the drive says is done.
    pub percent_done: u64,

    pub is_hot: bool,
    pub unsafe_shutdowns: u64,
    pub ocp_log: OcpLog,
    /// The bytes that the drive writes to flash for each byte from the host.
    pub write_amplification: u64,
    /// The OCP log rounds its count of writes to flash down to a multiple of this.
    pub flash_counter_step_bytes: u64,
    /// This many of the next writes are slow, so that even a slow host sees the counters move.
    pub slow_writes: u32,
    pub(super) host_bytes_written: u64,
    pub(super) flash_bytes_written: u64,
    /// The error log, with the oldest entry first.
    pub(super) errors: Vec<ErrorEntry>,
}

/// How the drive answers a request for log page C0h.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OcpLog {
    #[default]
    Refused,
    Present,
    /// The page has figures in the same places, but another GUID.
    OtherGuid,
}

/// How a self-test ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SelfTestEnding {
    Passed,
    AbortedByCommand,
    AbortedByReset,
    Failed { segment: u8, lba: u64 },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct ErrorEntry {
    pub queue: u64,
    pub status: u16,
    pub namespace: u64,
    pub lba: u64,
}

/// A submission queue entry, with the data that came with it.
#[derive(Clone, Copy)]
pub(super) struct Command<'a> {
    pub queue: u64,
    pub entry: &'a [u8],
    pub data: &'a [u8],
}

#[derive(Default)]
pub(super) struct Answer {
    pub status: u16,
    pub result: u64,
    pub data: Option<Vec<u8>>,
    pub delay: Duration,
}

impl Command<'_> {
    fn namespace(self) -> u64 {
        get(self.entry, 4, 4)
    }

    fn dword(self, number: usize) -> u64 {
        get(self.entry, 4 * number, 4)
    }
}

impl Answer {
    fn with_data(data: Vec<u8>) -> Self {
        Self { data: Some(data), ..Self::default() }
    }
}

impl Controller {
    /// Makes a drive that has already been used a little.
    pub fn new(serial: &'static str, namespace_count: u64) -> Self {
        Self {
            serial,
            namespace_count,
            media: vec![0; namespace_count as usize * NAMESPACE_BYTES],
            unsafe_shutdowns: 21,
            write_amplification: 1,
            flash_counter_step_bytes: 1,
            host_bytes_written: 4_096_000_000,
            flash_bytes_written: 6_144_000_000,
            ..Self::default()
        }
    }

    pub(super) fn subsystem_name(&self) -> String {
        format!("nqn.2026-01.invalid.ssdrig:{}", self.serial)
    }

    pub fn is_blank(&self) -> bool {
        self.media == vec![0; self.media.len()]
    }

    /// Ends the sanitize that is running. One that fails erases nothing.
    pub fn end_sanitize(&mut self, succeeds: bool) {
        assert_eq!(self.sanitize_state, 2);
        self.sanitize_state = if succeeds { 1 } else { 3 };
        if succeeds {
            self.media = vec![0; self.media.len()];
        }
    }

    pub fn end_self_test(&mut self, ending: SelfTestEnding) {
        assert_ne!(self.running_self_test, 0);
        self.self_tests.insert(0, (self.running_self_test, ending));
        self.running_self_test = 0;
    }

    /// Logs an Unrecovered Read Error in namespace 1.
    pub fn log_read_error(&mut self, lba: u64) {
        self.errors.push(ErrorEntry { queue: 1, status: 0x281, namespace: 1, lba });
    }

    /// Carries out a command, and logs it if it fails. Returns `None` for one that never completes.
    pub(super) fn execute(&mut self, command: Command) -> Option<Answer> {
        let outcome = match (command.entry[0], command.queue) {
            (0x7f, _) => Ok(self.fabrics_command(command)),
            // An Asynchronous Event Request waits for an event, and this drive has none.
            (0x0c, 0) => return None,
            (_, 0) => self.admin_command(command),
            _ => self.io_command(command),
        };
        Some(outcome.unwrap_or_else(|status| {
            let status = status | DO_NOT_RETRY;
            let namespace = command.namespace();
            self.errors.push(ErrorEntry { queue: command.queue, status, namespace, lba: 0 });
            Answer { status, ..Answer::default() }
        }))
    }

    fn fabrics_command(&mut self, command: Command) -> Answer {
        let is_enabled = self.configuration & 1;
        let is_shutting_down = self.configuration >> 14 & 0b11 != 0;
        let result = match (command.entry[4], command.dword(11)) {
            // Connect returns the controller's id.
            (0x01, _) => 1,
            // Property Set is used only for the Controller Configuration.
            (0x00, _) => {
                self.configuration = command.dword(12);
                0
            }
            // Property Get of the capabilities: 128 entries, a timeout of 15 s, the NVM command set.
            (_, 0x00) => 127 | 30 << 24 | 1 << 37,
            (_, 0x08) => 0x0001_0400,
            (_, 0x14) => self.configuration,
            (_, 0x1c) => is_enabled | u64::from(is_shutting_down) << 3,
            _ => 0,
        };
        Answer { result, ..Answer::default() }
    }

    fn admin_command(&mut self, command: Command) -> Result<Answer, u16> {
        let dword10 = command.dword(10);
        match (command.entry[0], dword10 & 0xff) {
            (0x02, log_id) => {
                return self.log_page(log_id).map(Answer::with_data).ok_or(INVALID_LOG_PAGE);
            }
            (0x06, cns) => return self.identify(cns).map(Answer::with_data).ok_or(INVALID_FIELD),
            // Set Features and Keep Alive succeed. A result of 0 grants the host one I/O queue.
            (0x09 | 0x18, _) => {}
            _ if self.sanitize_state == 2 => return Err(SANITIZE_IN_PROGRESS),

            // Device Self-test
            (0x14, 0xf) if self.running_self_test == 0 => {}
            (0x14, 0xf) => self.end_self_test(SelfTestEnding::AbortedByCommand),
            (0x14, _) if self.running_self_test != 0 => return Err(SELF_TEST_IN_PROGRESS),
            (0x14, code @ (1 | 2)) => self.running_self_test = code as u8,
            // Format NVM
            (0x80, _) if self.format_status != 0 => return Err(self.format_status),
            (0x80, _) => self.namespace_data(command).fill(0),
            // Sanitize, with a block erase
            (0x84, action) if action & 0b111 == 2 => {
                self.sanitize_state = 2;
                self.sanitize_dword = dword10;
            }
            (0x0a | 0x14 | 0x84, _) => return Err(INVALID_FIELD),
            _ => return Err(INVALID_OPCODE),
        }
        Ok(Answer::default())
    }

    fn io_command(&mut self, command: Command) -> Result<Answer, u16> {
        match self.sanitize_state {
            2 => return Err(SANITIZE_IN_PROGRESS),
            3 => return Err(SANITIZE_FAILED),
            _ => {}
        }
        let start = (command.dword(10) * SECTOR_BYTES) as usize;
        let bytes = ((command.dword(12) & 0xffff) + 1) * SECTOR_BYTES;
        let range = start..start + bytes as usize;

        let mut answer = Answer::default();
        match command.entry[0] {
            // Flush
            0x00 => {}
            // Write
            0x01 => {
                self.namespace_data(command)[range].copy_from_slice(command.data);
                self.host_bytes_written += bytes;
                self.flash_bytes_written += bytes * self.write_amplification;
                if self.slow_writes > 0 {
                    self.slow_writes -= 1;
                    answer.delay = SLOW_WRITE_TIME;
                }
            }
            // Read
            0x02 => answer.data = Some(self.namespace_data(command)[range].to_vec()),
            _ => return Err(INVALID_OPCODE),
        }
        Ok(answer)
    }

    fn namespace_data(&mut self, command: Command) -> &mut [u8] {
        let index = command.namespace() as usize - 1;
        &mut self.media[index * NAMESPACE_BYTES..][..NAMESPACE_BYTES]
    }

    fn identify(&self, cns: u64) -> Option<Vec<u8>> {
        let mut data = vec![0; 4096];
        match cns {
            0x00 => {
                let sectors = NAMESPACE_BYTES as u64 / SECTOR_BYTES;
                for offset in [0, 8, 16] {
                    put(&mut data, offset, 8, sectors); // NSZE, NCAP and NUSE
                }
                data[130] = SECTOR_BYTES.ilog2() as u8; // LBADS of the only LBA format
            }
            0x01 => self.identify_controller(&mut data),
            0x02 => {
                for index in 0..self.namespace_count {
                    put(&mut data, 4 * index as usize, 4, index + 1);
                }
            }
            // A namespace has no identifiers but its number.
            0x03 => {}
            _ => return None,
        }
        Some(data)
    }

    fn identify_controller(&self, data: &mut [u8]) {
        let names = format!("{:20}{:40}{:8}", self.serial, "ssdrig test drive", "1");
        data[4..72].copy_from_slice(names.as_bytes());
        let subsystem_name = self.subsystem_name();
        data[768..][..subsystem_name.len()].copy_from_slice(subsystem_name.as_bytes());

        for (offset, bytes, value) in [
            (77, 1, 5),                         // MDTS: 128 KiB
            (78, 2, 1),                         // CNTLID
            (80, 4, 0x0001_0400),               // VER: 1.4
            (256, 2, 0b1_0010),                 // OACS: Format NVM and Device Self-test
            (262, 1, 15),                       // ELPE: 16 entries
            (266, 2, 343),                      // WCTEMP: 70 °C
            (316, 2, 5),                        // EDSTT: 5 minutes
            (320, 2, 10),                       // KAS
            (328, 4, 0b10),                     // SANICAP: block erase
            (512, 2, 0x4466),                   // SQES and CQES
            (514, 2, 128),                      // MAXCMD
            (516, 4, self.namespace_count),     // NN
            (536, 4, 1 | 1 << 20),              // SGLS, with offsets
            (1792, 4, (64 + (128 << 10)) / 16), // IOCCSZ: any write fits in its capsule
            (1796, 4, 1),                       // IORCSZ
            (1803, 1, 1),                       // MSDBD
        ] {
            put(data, offset, bytes, value);
        }
    }
}
