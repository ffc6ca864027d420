//! The ATA secure erase. The commands and words are those of ACS, and they travel in SAT's ATA
//! PASS-THROUGH (16).

use std::time::Duration;

use ssdrig_model::drive::{EraseMethod, Erasing};

use super::EraseError;
use super::passthrough::{Port, Transfer};

/// A drive can only be erased under a password, which the erase then removes.
const PASSWORD: &str = "ssdrig";

pub(super) const UNLOCK_ADVICE: &str = "It may still have the ATA password `ssdrig`, which locks it at its next power cycle. \
    To clear that, run `hdparm --security-unlock ssdrig DEVICE` and then `hdparm --security-disable ssdrig DEVICE`";

const IDENTIFY_DEVICE: (u8, &str) = (0xec, "IDENTIFY DEVICE");
const SET_PASSWORD: (u8, &str) = (0xf1, "SECURITY SET PASSWORD");
const UNLOCK: (u8, &str) = (0xf2, "SECURITY UNLOCK");
const ERASE_PREPARE: (u8, &str) = (0xf3, "SECURITY ERASE PREPARE");
const ERASE_UNIT: (u8, &str) = (0xf4, "SECURITY ERASE UNIT");
const DISABLE_PASSWORD: (u8, &str) = (0xf6, "SECURITY DISABLE PASSWORD");

/// Words of the drive's identity, and the bits of the second.
const ERASE_TIME: usize = 89;
const SECURITY: usize = 128;
const SUPPORTED: u16 = 1 << 0;
const ENABLED: u16 = 1 << 1;
const LOCKED: u16 = 1 << 2;
const FROZEN: u16 = 1 << 3;
const COUNT_EXPIRED: u16 = 1 << 4;

const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Ata<'a>(pub &'a dyn Port);

impl Ata<'_> {
    fn send(
        &self,
        (code, name): (u8, &str),
        data: Transfer,
        timeout: Duration,
    ) -> Result<(), EraseError> {
        // The protocol; then the direction, and that the count is the data's length in sectors.
        let (protocol, flags, count) = match data {
            Transfer::None => (3, 0, 0),
            Transfer::FromDrive(_) => (4, 0b1110, 1),
            Transfer::ToDrive(_) => (5, 0b0110, 1),
        };
        let cdb = [0x85, protocol << 1, flags, 0, 0, 0, count, 0, 0, 0, 0, 0, 0, 0x40, code, 0];
        match self.0.scsi(&cdb, data, timeout) {
            Ok(Some(sense)) if !is_success(&sense) => {
                Err(EraseError::Refused(format!("it refused {name}")))
            }
            Ok(_) => Ok(()),
            Err(error) => Err(EraseError::unanswered(name, &error)),
        }
    }

    /// Sends a command with the user password, for a normal erase at the high security level.
    fn send_password(&self, command: (u8, &str), timeout: Duration) -> Result<(), EraseError> {
        let mut data = [0; 512];
        data[2..][..PASSWORD.len()].copy_from_slice(PASSWORD.as_bytes());
        self.send(command, Transfer::ToDrive(&data), timeout)
    }

    fn word(&self, index: usize) -> Result<u16, String> {
        let mut data = [0; 512];
        self.send(IDENTIFY_DEVICE, Transfer::FromDrive(&mut data), TIMEOUT)?;
        if data == [0; 512] {
            return Err("its adapter does not pass ATA commands on".to_owned());
        }
        Ok(u16::from_le_bytes([data[2 * index], data[2 * index + 1]]))
    }

    pub fn erasing(&self) -> Result<Erasing, String> {
        match self.word(SECURITY)? {
            bits if bits & SUPPORTED == 0 => Ok(Erasing::default()),
            bits if bits & FROZEN != 0 => {
                Err("its security is frozen (plug it in again, or suspend and wake the machine)"
                    .to_owned())
            }
            bits if bits & COUNT_EXPIRED != 0 => {
                Err("it has had too many wrong passwords (cycle its power)".to_owned())
            }
            bits if bits & ENABLED != 0 => Err(format!(
                "it has an ATA password (if an erase was cut short, `hdparm \
                 --security-disable {PASSWORD} DEVICE` clears that)"
            )),
            _ => Ok(Erasing { methods: vec![EraseMethod::SecureErase], obstacle: None }),
        }
    }

    /// The drive gives it in twos of minutes. The largest value only means "more than that".
    pub fn erase_estimate(&self) -> Result<Option<Duration>, String> {
        let word = self.word(ERASE_TIME)?;
        let most = if word & 0x8000 == 0 { 0xff } else { 0x7fff };
        Ok(Some(word & most)
            .filter(|twos| (1..most).contains(twos))
            .map(|twos| Duration::from_secs(120 * u64::from(twos))))
    }

    /// However it ends, the password is gone again, or the error says how to remove it.
    pub fn erase(&self, timeout: Duration) -> Result<(), EraseError> {
        let has_password = || self.word(SECURITY).map(|bits| bits & (ENABLED | LOCKED) != 0);
        let erased = self.send_password(SET_PASSWORD, TIMEOUT).and_then(|()| {
            self.send(ERASE_PREPARE, Transfer::None, TIMEOUT)?;
            self.send_password(ERASE_UNIT, timeout)?;
            if has_password().map_err(EraseError::Failed)? {
                Err(EraseError::Failed(
                    "it reported success, and still has its password".to_owned(),
                ))
            } else {
                Ok(())
            }
        });
        erased.map_err(|why| {
            for command in [UNLOCK, DISABLE_PASSWORD] {
                let _ = self.send_password(command, TIMEOUT);
            }
            match (has_password(), &why) {
                (Ok(false), EraseError::Refused(_)) => {
                    EraseError::Refused(format!("{why}. It is not locked"))
                }
                (Ok(false), EraseError::Failed(_)) => {
                    EraseError::Failed(format!("{why}. It is not locked"))
                }
                // A drive that may lock itself needs an operator, whatever went wrong.
                _ => EraseError::Failed(format!("{why}. {UNLOCK_ADVICE}")),
            }
        })
    }
}

/// Some translators hand back the drive's registers as sense data even when all went well.
fn is_success(sense: &[u8]) -> bool {
    const FAULT_OR_ERROR: u8 = 0x21;
    let (key, code, status) = match sense {
        [0x72, key, asc, ascq, _, _, _, _, 0x09, ..] => (key, [*asc, *ascq], sense.get(21)),
        [0x70 | 0xf0, _, key, _, status, _, _, _, _, _, _, _, asc, ascq, ..] => {
            (key, [*asc, *ascq], Some(status))
        }
        _ => return false,
    };
    key & 0xf <= 1
        && code == [0x00, 0x1d]
        && status.is_some_and(|status| status & FAULT_OR_ERROR == 0)
}
