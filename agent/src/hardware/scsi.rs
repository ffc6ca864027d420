//! Sets the write cache of a SCSI, SAS or SATA drive until its next power cycle. The commands and
//! fields are those of SCSI Primary Commands (SPC) and SCSI Block Commands (SBC).
//!
//! Writing to `cache_type` in sysfs would not do. A plain value such as "write through" makes a SAS
//! drive save the setting permanently. A value with the prefix "temporary" never reaches the drive,
//! and only stops the kernel from sending flushes.

use std::time::Duration;

use super::passthrough::{Passthrough, ScsiData};

const MODE_SELECT_10: u8 = 0x55;
const MODE_SENSE_10: u8 = 0x5a;

/// The page code of the Caching mode page.
const CACHING_PAGE: u8 = 0x08;

/// The DBD bit of MODE SENSE, which asks the drive to leave out the block descriptors.
const DISABLE_BLOCK_DESCRIPTORS: u8 = 0x08;

/// The PF bit of MODE SELECT, which says that the page has the standard format. The Save Pages bit
/// of the same byte stays clear.
const PAGE_FORMAT: u8 = 0x10;

/// The PS bit of a mode page's byte 0, by which the drive says that it could save the page.
const PARAMETERS_SAVEABLE: u8 = 0x80;

/// The WCE bit of the Caching mode page's byte 2.
const WRITE_CACHE_ENABLE: u8 = 0x04;

/// The length of the mode parameter header, which comes before the descriptors and the page.
const MODE_HEADER_BYTES: usize = 8;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(15);

/// Turns the write cache on or off, and leaves the rest of the Caching mode page as it is.
pub(super) fn set_write_cache(passthrough: &dyn Passthrough, on: bool) -> Result<(), String> {
    let mut page = read_caching_page(passthrough)?;
    // The PS bit is reserved in MODE SELECT.
    page[0] &= !PARAMETERS_SAVEABLE;
    if on {
        page[2] |= WRITE_CACHE_ENABLE;
    } else {
        page[2] &= !WRITE_CACHE_ENABLE;
    }

    // A header of zeros says that no block descriptors follow.
    let mut parameters = vec![0; MODE_HEADER_BYTES];
    parameters.extend(page);
    let [length_high, length_low] = (parameters.len() as u16).to_be_bytes();
    let cdb = [MODE_SELECT_10, PAGE_FORMAT, 0, 0, 0, 0, 0, length_high, length_low, 0];
    send(passthrough, "MODE SELECT", &cdb, ScsiData::ToDrive(&parameters))
}

/// Returns the current values of the Caching mode page. The result has at least three bytes.
fn read_caching_page(passthrough: &dyn Passthrough) -> Result<Vec<u8>, String> {
    let mut response = [0; 128];
    let length = response.len() as u8;
    let cdb = [MODE_SENSE_10, DISABLE_BLOCK_DESCRIPTORS, CACHING_PAGE, 0, 0, 0, 0, 0, length, 0];
    send(passthrough, "MODE SENSE", &cdb, ScsiData::FromDrive(&mut response))?;

    match find_caching_page(&response) {
        Some(page) => Ok(page.to_vec()),
        None => Err("it has no caching mode page".to_owned()),
    }
}

/// Returns the Caching mode page in a MODE SENSE (10) response, if all of it is there.
fn find_caching_page(response: &[u8]) -> Option<&[u8]> {
    // Some drives send block descriptors even though they were asked not to.
    let descriptor_bytes = usize::from(u16::from_be_bytes([response[6], response[7]]));
    let page = response.get(MODE_HEADER_BYTES + descriptor_bytes..)?;

    // A page begins with its code, and then the number of bytes after those two.
    let &[page_code, page_length, ..] = page else { return None };
    if page_code & !PARAMETERS_SAVEABLE != CACHING_PAGE || page_length == 0 {
        return None;
    }
    page.get(..2 + usize::from(page_length))
}

/// Sends a SCSI command. `name` is used in errors.
fn send(
    passthrough: &dyn Passthrough,
    name: &str,
    cdb: &[u8],
    data: ScsiData,
) -> Result<(), String> {
    match passthrough.send_scsi(cdb, data, COMMAND_TIMEOUT) {
        Ok(None) => Ok(()),
        Ok(Some(_sense)) => Err(format!("it refused {name}")),
        Err(error) => Err(format!("{name} could not be sent, or had no answer: {error}")),
    }
}
