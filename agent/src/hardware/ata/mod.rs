//! ATA commands: the secure erase is in this file, and the self-tests are in [`self_test`]. The
//! commands and the words of IDENTIFY DEVICE are those of the ATA Command Set (ACS). Each command is
//! wrapped in ATA PASS-THROUGH (16), from SCSI / ATA Translation (SAT).
//!
//! A drive can be erased only while it has a password, and a successful erase removes the password.
//! If the password were left behind, the drive would lock itself at its next power cycle.

mod self_test;

use std::time::Duration;

use ssdrig_model::drive::{EraseMethod, EraseSupport};

use super::EraseError;
use super::passthrough::{Passthrough, ScsiData};

/// The password that is set for the duration of an erase.
const PASSWORD: &str = "ssdrig";

/// The advice for a drive that may have been left with [`PASSWORD`].
pub(super) const UNLOCK_ADVICE: &str = "It may still have the ATA password `ssdrig`, which locks \
    it at its next power cycle. To clear that, run `hdparm --security-unlock ssdrig DEVICE` and \
    then `hdparm --security-disable ssdrig DEVICE`";

/// An ATA command's code and fields, and its name for error messages.
#[derive(Clone, Copy)]
struct AtaCommand {
    code: u8,
    name: &'static str,
    feature: u8,
    /// The lower 24 bits of the LBA field, which many commands use for other things.
    lba: u32,
    is_48_bit: bool,
}

impl AtaCommand {
    const fn new(code: u8, name: &'static str) -> Self {
        Self { code, name, feature: 0, lba: 0, is_48_bit: false }
    }
}

const IDENTIFY_DEVICE: AtaCommand = AtaCommand::new(0xec, "IDENTIFY DEVICE");
const SET_PASSWORD: AtaCommand = AtaCommand::new(0xf1, "SECURITY SET PASSWORD");
const UNLOCK: AtaCommand = AtaCommand::new(0xf2, "SECURITY UNLOCK");
const ERASE_PREPARE: AtaCommand = AtaCommand::new(0xf3, "SECURITY ERASE PREPARE");
const ERASE_UNIT: AtaCommand = AtaCommand::new(0xf4, "SECURITY ERASE UNIT");
const DISABLE_PASSWORD: AtaCommand = AtaCommand::new(0xf6, "SECURITY DISABLE PASSWORD");

/// The word of IDENTIFY DEVICE that has the time for a normal secure erase, in units of 2 minutes.
const ERASE_TIME_WORD: usize = 89;

/// If this bit of the erase time is set, the time has 15 bits. Otherwise it has 8.
const ERASE_TIME_EXTENDED_FORMAT: u16 = 1 << 15;

/// The word of IDENTIFY DEVICE that has the security status.
const SECURITY_STATUS_WORD: usize = 128;
const SECURITY_SUPPORTED: u16 = 1 << 0;
const SECURITY_ENABLED: u16 = 1 << 1;
const SECURITY_LOCKED: u16 = 1 << 2;
const SECURITY_FROZEN: u16 = 1 << 3;
const SECURITY_COUNT_EXPIRED: u16 = 1 << 4;

/// Each command here that transfers data transfers one block of this size.
const BLOCK_BYTES: usize = 512;

/// The timeout of every command except the erase itself.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(15);

/// A drive that takes ATA commands.
pub(super) struct AtaDrive<'a> {
    passthrough: &'a dyn Passthrough,
}

impl<'a> AtaDrive<'a> {
    pub fn new(passthrough: &'a dyn Passthrough) -> Self {
        Self { passthrough }
    }

    fn send(
        &self,
        command: AtaCommand,
        data: ScsiData,
        timeout: Duration,
    ) -> Result<(), EraseError> {
        let cdb = pass_through_cdb(command, &data);
        match self.passthrough.send_scsi(&cdb, data, timeout) {
            Ok(None) => Ok(()),
            Ok(Some(sense)) if sense_shows_success(&sense) => Ok(()),
            Ok(Some(_)) => Err(EraseError::Refused(format!("it refused {}", command.name))),
            Err(error) => Err(EraseError::from_ioctl_error(command.name, &error)),
        }
    }

    /// Sends a security command whose data is [`PASSWORD`].
    fn send_with_password(&self, command: AtaCommand, timeout: Duration) -> Result<(), EraseError> {
        // Word 0 stays zero, which chooses the user password, the high security level and a normal
        // erase. The password begins at word 1.
        let mut data = [0; BLOCK_BYTES];
        data[2..2 + PASSWORD.len()].copy_from_slice(PASSWORD.as_bytes());
        self.send(command, ScsiData::ToDrive(&data), timeout)
    }

    /// Sends a command to which the drive answers with one block of data.
    fn read_block(&self, command: AtaCommand) -> Result<[u8; BLOCK_BYTES], String> {
        let mut data = [0; BLOCK_BYTES];
        self.send(command, ScsiData::FromDrive(&mut data), COMMAND_TIMEOUT)?;
        Ok(data)
    }

    /// Sends IDENTIFY DEVICE, and returns one 16-bit word of its data.
    fn identify_word(&self, index: usize) -> Result<u16, String> {
        let data = self.read_block(IDENTIFY_DEVICE)?;
        if data == [0; BLOCK_BYTES] {
            return Err("its adapter does not pass ATA commands on".to_owned());
        }
        Ok(u16::from_le_bytes([data[2 * index], data[2 * index + 1]]))
    }

    fn has_password(&self) -> Result<bool, String> {
        let status = self.identify_word(SECURITY_STATUS_WORD)?;
        Ok(status & (SECURITY_ENABLED | SECURITY_LOCKED) != 0)
    }

    /// Returns whether the drive offers a secure erase. Fails with the reason if the drive supports
    /// one but cannot do it now.
    pub fn erase_support(&self) -> Result<EraseSupport, String> {
        let status = self.identify_word(SECURITY_STATUS_WORD)?;
        if status & SECURITY_SUPPORTED == 0 {
            return Ok(EraseSupport::default());
        }
        if status & SECURITY_FROZEN != 0 {
            let advice = "plug it in again, or suspend and wake the machine";
            return Err(format!("its security is frozen ({advice})"));
        }
        if status & SECURITY_COUNT_EXPIRED != 0 {
            return Err("it has had too many wrong passwords (cycle its power)".to_owned());
        }
        if status & SECURITY_ENABLED != 0 {
            return Err(format!(
                "it has an ATA password (if an erase was cut short, `hdparm \
                 --security-disable {PASSWORD} DEVICE` clears that)"
            ));
        }
        Ok(EraseSupport { methods: vec![EraseMethod::SecureErase], obstacle: None })
    }

    /// Returns the drive's estimate of the time for a secure erase, if it gives one.
    pub fn erase_estimate(&self) -> Result<Option<Duration>, String> {
        let word = self.identify_word(ERASE_TIME_WORD)?;
        let max_units = if word & ERASE_TIME_EXTENDED_FORMAT == 0 { 0xff } else { 0x7fff };
        let two_minute_units = word & max_units;
        // Zero means "not specified", and the largest value means "too long for this field".
        if two_minute_units == 0 || two_minute_units == max_units {
            return Ok(None);
        }
        Ok(Some(Duration::from_secs(120 * u64::from(two_minute_units))))
    }

    /// Erases the drive. However the erase ends, either the drive has no password afterwards, or
    /// the error says how to remove it.
    pub fn secure_erase(&self, timeout: Duration) -> Result<(), EraseError> {
        let Err(error) = self.set_password_and_erase(timeout) else { return Ok(()) };

        // UNLOCK and DISABLE PASSWORD each fail if there is nothing to undo, so their results are
        // ignored and the drive is asked for its state. UNLOCK comes first, because a locked drive
        // refuses DISABLE PASSWORD.
        let _ = self.send_with_password(UNLOCK, COMMAND_TIMEOUT);
        let _ = self.send_with_password(DISABLE_PASSWORD, COMMAND_TIMEOUT);

        // A drive that may still have the password needs an operator, so this counts as a failure
        // even if the drive only refused the erase.
        if self.has_password() != Ok(false) {
            return Err(EraseError::Failed(format!("{error}. {UNLOCK_ADVICE}")));
        }
        let why = format!("{error}. It is not locked");
        match error {
            EraseError::Refused(_) => Err(EraseError::Refused(why)),
            EraseError::Failed(_) => Err(EraseError::Failed(why)),
        }
    }

    fn set_password_and_erase(&self, timeout: Duration) -> Result<(), EraseError> {
        self.send_with_password(SET_PASSWORD, COMMAND_TIMEOUT)?;

        // ACS requires ERASE PREPARE immediately before ERASE UNIT, with no command in between.
        self.send(ERASE_PREPARE, ScsiData::None, COMMAND_TIMEOUT)?;
        self.send_with_password(ERASE_UNIT, timeout)?;

        if self.has_password().map_err(EraseError::Failed)? {
            let why = "it reported success, but still has its password";
            return Err(EraseError::Failed(why.to_owned()));
        }
        Ok(())
    }
}

/// Builds the ATA PASS-THROUGH (16) command descriptor block that carries `command`.
fn pass_through_cdb(command: AtaCommand, data: &ScsiData) -> [u8; 16] {
    const ATA_PASS_THROUGH_16: u8 = 0x85;
    const PROTOCOL_NON_DATA: u8 = 3;
    const PROTOCOL_PIO_DATA_IN: u8 = 4;
    const PROTOCOL_PIO_DATA_OUT: u8 = 5;
    const T_DIR_FROM_DEVICE: u8 = 1 << 3;
    /// BYTE_BLOCK and T_LENGTH say that the COUNT field is the length of the data in blocks.
    const LENGTH_IS_BLOCK_COUNT: u8 = 0b110;
    const DEVICE_LBA_MODE: u8 = 0x40;

    let (protocol, transfer_flags, block_count) = match data {
        ScsiData::None => (PROTOCOL_NON_DATA, 0, 0),
        ScsiData::FromDrive(_) => {
            (PROTOCOL_PIO_DATA_IN, T_DIR_FROM_DEVICE | LENGTH_IS_BLOCK_COUNT, 1)
        }
        ScsiData::ToDrive(_) => (PROTOCOL_PIO_DATA_OUT, LENGTH_IS_BLOCK_COUNT, 1),
    };
    let mut cdb = [0; 16];
    cdb[0] = ATA_PASS_THROUGH_16;
    cdb[1] = protocol << 1 | u8::from(command.is_48_bit);
    cdb[2] = transfer_flags;
    cdb[4] = command.feature;
    cdb[6] = block_count;
    // Each of these bytes of the LBA follows one of the upper 24 bits, which stay zero.
    [cdb[8], cdb[10], cdb[12], _] = command.lba.to_le_bytes();
    cdb[13] = DEVICE_LBA_MODE;
    cdb[14] = command.code;
    cdb
}

/// Returns whether `sense` only carries the ATA registers of a command that succeeded. Some SCSI /
/// ATA translators return the registers as sense data even when nothing went wrong.
fn sense_shows_success(sense: &[u8]) -> bool {
    const DESCRIPTOR_FORMAT: u8 = 0x72;
    const FIXED_FORMAT: u8 = 0x70;
    const FIXED_FORMAT_WITH_VALID_BIT: u8 = 0xf0;
    const ATA_STATUS_RETURN_DESCRIPTOR: u8 = 0x09;
    const KEY_NO_SENSE: u8 = 0;
    const KEY_RECOVERED_ERROR: u8 = 1;
    /// This ASC and ASCQ mean "ATA pass through information available".
    const ATA_INFORMATION_AVAILABLE: [u8; 2] = [0x00, 0x1d];
    const STATUS_ERROR: u8 = 1 << 0;
    const STATUS_DEVICE_FAULT: u8 = 1 << 5;

    // The two formats of sense data have the same fields at different offsets.
    let (sense_key, asc_and_ascq, ata_status) = match sense.first() {
        Some(&DESCRIPTOR_FORMAT)
            if sense.len() > 21 && sense[8] == ATA_STATUS_RETURN_DESCRIPTOR =>
        {
            (sense[1], [sense[2], sense[3]], sense[21])
        }
        Some(&(FIXED_FORMAT | FIXED_FORMAT_WITH_VALID_BIT)) if sense.len() > 13 => {
            (sense[2], [sense[12], sense[13]], sense[4])
        }
        _ => return false,
    };
    matches!(sense_key & 0xf, KEY_NO_SENSE | KEY_RECOVERED_ERROR)
        && asc_and_ascq == ATA_INFORMATION_AVAILABLE
        && ata_status & (STATUS_ERROR | STATUS_DEVICE_FAULT) == 0
}
