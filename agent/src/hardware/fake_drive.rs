//! A fake drive that answers NVMe, ATA and SCSI commands, for the tests of the hardware module.
//!
//! Opcodes and offsets are written here as the specifications' numbers. They are not imported from
//! the code under test, so that a wrong constant there fails a test.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use ssdrig_model::drive::EraseMethod;

use super::passthrough::{NvmeCommand, NvmeCompletion, Passthrough, ScsiData};
use super::{EraseError, EraseProgress, PreparedErase};

const CAPACITY_BYTES: u64 = 8 << 20;

/// The bit of ATA's security status that says that a password is set.
const SECURITY_ENABLED: u16 = 0b10;

/// The non-zero bytes of a data structure, as pairs of an offset and a byte.
pub type SparseBytes = Vec<(usize, u8)>;

/// A SCSI command that the fake drive received.
#[derive(Debug, PartialEq, Eq)]
pub struct ScsiCommand {
    pub cdb: Vec<u8>,
    /// The data that was sent to the drive with the command.
    pub data: Vec<u8>,
}

/// A drive that is NVMe namespace 2 and also an ATA drive. A test sets the fields that it needs.
pub struct FakeDrive {
    /// The drive's data, which an erase turns to zeros.
    pub file: File,
    /// Whether an erase reports success and leaves the data alone.
    pub ignores_erase: bool,

    pub identify_controller: SparseBytes,
    pub identify_namespace: SparseBytes,
    pub active_namespaces: Vec<u32>,
    pub allocated_namespaces: Vec<u32>,
    /// The Sanitize Status for each read of the log, in reverse order. Once these are used up, the
    /// sanitize is in progress for ever.
    pub sanitize_statuses: Mutex<Vec<u8>>,
    /// The status of Format NVM and Sanitize. Unless it is 0, they erase nothing.
    pub nvme_erase_status: u16,
    pub critical_warning: u8,
    /// Log pages by their identifiers. These come before the drive's own.
    pub nvme_logs: BTreeMap<u8, SparseBytes>,
    pub nvme_commands: Mutex<Vec<NvmeCommand>>,

    /// Word 128 of IDENTIFY DEVICE.
    pub security_status: Mutex<u16>,
    /// Word 89 of IDENTIFY DEVICE.
    pub erase_time: u16,
    /// The codes of the ATA commands that the drive aborts.
    pub aborted_ata_commands: Vec<u8>,
    /// The data of ATA commands, by their code, their feature and the log and page that they name.
    pub ata_blocks: BTreeMap<(u8, u8, u16), SparseBytes>,
    pub scsi_commands: Mutex<Vec<ScsiCommand>>,
}

impl FakeDrive {
    /// Returns a drive that supports every erase method.
    pub fn new() -> Self {
        let file = tempfile::tempfile().unwrap();
        file.set_len(CAPACITY_BYTES).unwrap();
        Self {
            file,
            ignores_erase: false,
            identify_controller: vec![
                (256, 0b1010), // OACS: Format NVM and namespace management
                (328, 0b10),   // SANICAP: block erase
                (516, 4),      // NN: up to four namespaces
            ],
            identify_namespace: vec![],
            active_namespaces: vec![2],
            allocated_namespaces: vec![2],
            // The sanitize is in progress for two polls, and then complete.
            sanitize_statuses: vec![1, 2, 2].into(),
            nvme_erase_status: 0,
            critical_warning: 0,
            nvme_logs: BTreeMap::new(),
            nvme_commands: Mutex::default(),
            // Security is supported, and no password is set.
            security_status: 1.into(),
            erase_time: 0,
            aborted_ata_commands: vec![],
            ata_blocks: BTreeMap::new(),
            scsi_commands: Mutex::default(),
        }
    }

    /// Runs ssdrig's whole erase sequence against this drive.
    pub fn erase(&self, method: EraseMethod) -> Result<(), EraseError> {
        PreparedErase::new(method, None).perform_through(
            self,
            &self.file,
            &EraseProgress::default(),
        )
    }

    /// Returns the namespace id and Dword 10 of each NVMe command received with this `opcode`.
    pub fn nvme_commands_with(&self, opcode: u8) -> Vec<(u32, u32)> {
        let commands = self.nvme_commands.lock().unwrap();
        commands
            .iter()
            .filter(|command| command.opcode == opcode)
            .map(|command| (command.namespace_id, command.cdw10))
            .collect()
    }

    fn wipe(&self) {
        if !self.ignores_erase {
            self.file.set_len(0).unwrap();
            self.file.set_len(CAPACITY_BYTES).unwrap();
        }
    }

    fn sanitize_status_log(&self) -> SparseBytes {
        let status = self.sanitize_statuses.lock().unwrap().pop().unwrap_or(2);
        // Sanitize Progress is 0x4000, which is a quarter.
        vec![(1, 0x40), (2, status)]
    }

    fn health_log(&self) -> SparseBytes {
        vec![
            (0, self.critical_warning),
            (1, 0x34), // Composite Temperature: 0x134 is 308 K
            (2, 0x01),
            (3, 99),   // Available Spare
            (5, 3),    // Percentage Used
            (48, 2),   // Data Units Written
            (129, 1),  // Power On Hours: 256
            (144, 10), // Unsafe Shutdowns
            (160, 7),  // Media and Data Integrity Errors
            (216, 3),  // Thermal Management Temperature 1 Transition Count
            (224, 40), // Total Time For Thermal Management Temperature 1
        ]
    }

    /// Carries out an ATA command, and returns its sense data if it has any.
    fn answer_ata(&self, code: u8, data: ScsiData) -> Option<Vec<u8>> {
        if self.aborted_ata_commands.contains(&code) {
            // This is fixed-format sense data with the key ABORTED COMMAND.
            return Some(vec![0x70, 0, 0x0b, 0x04, 0x51, 0, 0, 10, 0, 0, 0, 0, 0, 0]);
        }
        let mut security_status = self.security_status.lock().unwrap();
        match (code, data) {
            // IDENTIFY DEVICE
            (0xec, ScsiData::FromDrive(data)) => {
                data[256..258].copy_from_slice(&security_status.to_le_bytes());
                data[178..180].copy_from_slice(&self.erase_time.to_le_bytes());
                data[0] = 0x40;
            }
            // SECURITY SET PASSWORD
            (0xf1, _) => *security_status |= SECURITY_ENABLED,
            // SECURITY ERASE UNIT
            (0xf4, _) => {
                *security_status &= !SECURITY_ENABLED;
                self.wipe();
            }
            // SECURITY DISABLE PASSWORD
            (0xf6, _) => *security_status &= !SECURITY_ENABLED,
            // Other commands succeed, through a translator that returns the registers even so.
            _ => {
                let header = [0x72, 1, 0, 0x1d, 0, 0, 0, 14];
                let ata_status_return = [9, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x50];
                return Some([&header[..], &ata_status_return].concat());
            }
        }
        None
    }
}

/// Writes as much of `response` as fits in `data`.
fn fill(data: &mut [u8], response: &SparseBytes) {
    for &(offset, byte) in response {
        if let Some(place) = data.get_mut(offset) {
            *place = byte;
        }
    }
}

fn namespace_list(ids: &[u32]) -> SparseBytes {
    ids.iter().flat_map(|id| id.to_le_bytes()).enumerate().collect()
}

impl Passthrough for FakeDrive {
    fn nvme_namespace_id(&self) -> io::Result<u32> {
        Ok(2)
    }

    fn send_nvme(
        &self,
        command: NvmeCommand,
        data: &mut [u8],
        _timeout: Duration,
    ) -> io::Result<NvmeCompletion> {
        self.nvme_commands.lock().unwrap().push(command);
        let complete_with = |status| Ok(NvmeCompletion { status, dword0: 0 });

        let response = match (command.opcode, command.cdw10) {
            // Identify
            (0x06, 0x00) => self.identify_namespace.clone(),
            (0x06, 0x01) => self.identify_controller.clone(),
            (0x06, 0x02) => namespace_list(&self.active_namespaces),
            (0x06, 0x10) => namespace_list(&self.allocated_namespaces),
            // Get Log Page
            (0x02, cdw10) if self.nvme_logs.contains_key(&(cdw10 as u8)) => {
                assert_eq!((cdw10 as usize >> 16) + 1, data.len() / 4);
                self.nvme_logs[&(cdw10 as u8)].clone()
            }
            // Device Self-test
            (0x14, _) => Vec::new(),
            // Get Log Page, for 512 bytes
            (0x02, 0x007f_0081) => self.sanitize_status_log(),
            (0x02, 0x007f_0002) => self.health_log(),
            // Format NVM or Sanitize
            (0x80 | 0x84, _) => {
                if self.nvme_erase_status == 0 {
                    self.wipe();
                }
                return complete_with(self.nvme_erase_status);
            }
            // Any other command gets Invalid Command Opcode, with Do Not Retry.
            _ => return complete_with(0x4001),
        };
        fill(data, &response);
        complete_with(0)
    }

    fn send_scsi(
        &self,
        cdb: &[u8],
        data: ScsiData,
        _timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        let received = if let ScsiData::ToDrive(data) = &data { data.to_vec() } else { vec![] };
        self.scsi_commands.lock().unwrap().push(ScsiCommand { cdb: cdb.to_vec(), data: received });

        let is_ata_pass_through = cdb[0] == 0x85;
        if is_ata_pass_through {
            // Only READ LOG EXT has a page number in the middle of its LBA.
            let page = if cdb[14] == 0x2f { cdb[10] } else { 0 };
            let key = (cdb[14], cdb[4], u16::from_le_bytes([cdb[8], page]));
            if let Some(block) = self.ata_blocks.get(&key)
                && let ScsiData::FromDrive(data) = data
            {
                fill(data, block);
                return Ok(None);
            }
            return Ok(self.answer_ata(cdb[14], data));
        }
        // The only other command that reads is MODE SENSE. After the header comes a Caching mode
        // page that can be saved, with the write cache on and the read cache off.
        if let ScsiData::FromDrive(data) = data {
            data[..8].copy_from_slice(&[0, 26, 0, 0x10, 0, 0, 0, 0]);
            data[8..12].copy_from_slice(&[0x88, 18, 0b101, 9]);
        }
        Ok(None)
    }
}
