//! Setting a SCSI or SATA drive's write cache until its next power cycle. The commands and fields
//! are those of SPC and SBC.
//!
//! Neither form of Linux's `cache_type` will do. The plain one has a SAS drive save the setting for
//! good. The "temporary" one never tells the drive, and only stops the kernel from sending flushes.

use std::time::Duration;

use super::passthrough::{Port, Transfer};

const MODE_SELECT_10: u8 = 0x55;
const MODE_SENSE_10: u8 = 0x5a;
const CACHING_PAGE: u8 = 0x08;

/// This bit of MODE SENSE leaves out the block descriptors.
const DISABLE_DESCRIPTORS: u8 = 0x08;

/// This is MODE SELECT's byte of flags with the standard page format, and without Save Pages.
const PAGE_FORMAT: u8 = 0x10;

/// The bit of the page's first byte by which the drive says that it could save the page.
const SAVEABLE: u8 = 0x80;

/// The bit of the page's third byte that enables the write cache.
const WRITE_CACHE_ENABLE: u8 = 0x04;

const HEADER_BYTES: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) fn set_write_cache(port: &dyn Port, on: bool) -> Result<(), String> {
    let mut page = caching_page(port)?;
    page[0] &= !SAVEABLE;
    page[2] &= !WRITE_CACHE_ENABLE;
    if on {
        page[2] |= WRITE_CACHE_ENABLE;
    }
    let data = [&[0; HEADER_BYTES][..], &page].concat();
    let [high, low] = (data.len() as u16).to_be_bytes();
    let cdb = [MODE_SELECT_10, PAGE_FORMAT, 0, 0, 0, 0, 0, high, low, 0];
    send(port, "MODE SELECT", &cdb, Transfer::ToDrive(&data))
}

/// The current values of the caching mode page, which has at least three bytes.
fn caching_page(port: &dyn Port) -> Result<Vec<u8>, String> {
    let mut data = [0; 128];
    let cdb =
        [MODE_SENSE_10, DISABLE_DESCRIPTORS, CACHING_PAGE, 0, 0, 0, 0, 0, data.len() as u8, 0];
    send(port, "MODE SENSE", &cdb, Transfer::FromDrive(&mut data))?;
    // Some drives send the descriptors all the same.
    let start = HEADER_BYTES + usize::from(u16::from_be_bytes([data[6], data[7]]));
    let page = match data.get(start..) {
        Some(rest @ [code, length @ (1..), ..]) if code & !SAVEABLE == CACHING_PAGE => {
            rest.get(..2 + usize::from(*length))
        }
        _ => None,
    };
    page.map(Vec::from).ok_or_else(|| "it has no caching mode page".to_owned())
}

fn send(port: &dyn Port, name: &str, cdb: &[u8], data: Transfer) -> Result<(), String> {
    match port.scsi(cdb, data, TIMEOUT) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => Err(format!("it refused {name}")),
        Err(error) => Err(format!("{name} could not be sent, or had no answer: {error}")),
    }
}
