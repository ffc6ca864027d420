//! Sending a drive one raw command: `NVME_IOCTL_ADMIN_CMD` and `SG_IO`.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

/// Where commands go. In tests it is a script.
pub(super) trait Port: Sync {
    /// The id of the NVMe namespace that is open.
    fn namespace(&self) -> io::Result<u32>;

    /// Returns the status field, which is 0 for success, and the first word of the completion. The
    /// drive fills `data`.
    fn nvme(
        &self,
        command: NvmeCommand,
        data: &mut [u8],
        timeout: Duration,
    ) -> io::Result<(u16, u32)>;

    /// Returns the sense data, if the status is CHECK CONDITION.
    fn scsi(&self, cdb: &[u8], data: Transfer, timeout: Duration) -> io::Result<Option<Vec<u8>>>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct NvmeCommand {
    pub opcode: u8,
    pub namespace: u32,
    pub cdw10: u32,
    pub cdw11: u32,
}

#[derive(Debug)]
pub(super) enum Transfer<'a> {
    None,
    FromDrive(&'a mut [u8]),
    ToDrive(&'a [u8]),
}

/// `struct nvme_passthru_cmd`, from `linux/nvme_ioctl.h`.
#[repr(C)]
#[derive(Default)]
struct NvmePassthru {
    opcode: u8,
    flags: u8,
    reserved: u16,
    nsid: u32,
    cdw2_and_3: [u32; 2],
    metadata: u64,
    address: u64,
    metadata_len: u32,
    data_len: u32,
    cdw10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

/// `struct sg_io_hdr`, from `scsi/sg.h`. Its pointers are held as addresses.
#[repr(C)]
#[derive(Default)]
struct SgIo {
    interface_id: i32,
    direction: i32,
    cdb_len: u8,
    most_sense_len: u8,
    iovec_count: u16,
    data_len: u32,
    data: usize,
    cdb: usize,
    sense: usize,
    timeout_ms: u32,
    flags: u32,
    pack_id: i32,
    user: usize,
    status: u8,
    masked_status: u8,
    message_status: u8,
    sense_len: u8,
    host_status: u16,
    driver_status: u16,
    residue: i32,
    duration_ms: u32,
    info: u32,
}

const NVME_IOCTL_ID: Opcode = opcode::none(b'N', 0x40);
const NVME_IOCTL_ADMIN_CMD: Opcode = opcode::read_write::<NvmePassthru>(b'N', 0x41);
const SG_IO: Opcode = 0x2285;
const CHECK_CONDITION: u8 = 2;
const DID_TIME_OUT: u16 = 3;

impl Port for File {
    fn namespace(&self) -> io::Result<u32> {
        // SAFETY: it takes no argument.
        returned(unsafe { libc::ioctl(self.as_raw_fd(), NVME_IOCTL_ID as _) })
    }

    fn nvme(
        &self,
        command: NvmeCommand,
        data: &mut [u8],
        timeout: Duration,
    ) -> io::Result<(u16, u32)> {
        let mut passthru = NvmePassthru {
            opcode: command.opcode,
            nsid: command.namespace,
            address: if data.is_empty() { 0 } else { data.as_mut_ptr().expose_provenance() as u64 },
            data_len: data.len() as u32,
            cdw10_to_15: [command.cdw10, command.cdw11, 0, 0, 0, 0],
            timeout_ms: milliseconds(timeout),
            ..NvmePassthru::default()
        };
        // SAFETY: the structure is the kernel's, and it and `data` outlive the call, which returns
        // only once the command has ended.
        let status = returned(unsafe {
            libc::ioctl(self.as_raw_fd(), NVME_IOCTL_ADMIN_CMD as _, &raw mut passthru)
        })?;
        Ok((status as u16, passthru.result))
    }

    fn scsi(&self, cdb: &[u8], data: Transfer, timeout: Duration) -> io::Result<Option<Vec<u8>>> {
        let (direction, data, data_len) = match data {
            Transfer::None => (-1, 0, 0),
            Transfer::ToDrive(data) => (-2, data.as_ptr().expose_provenance(), data.len()),
            Transfer::FromDrive(data) => (-3, data.as_mut_ptr().expose_provenance(), data.len()),
        };
        let mut sense = [0u8; 32];
        let mut header = SgIo {
            interface_id: b'S'.into(),
            direction,
            cdb_len: cdb.len() as u8,
            most_sense_len: sense.len() as u8,
            data_len: data_len as u32,
            data,
            cdb: cdb.as_ptr().expose_provenance(),
            sense: sense.as_mut_ptr().expose_provenance(),
            timeout_ms: milliseconds(timeout),
            ..SgIo::default()
        };
        // SAFETY: the structure is the kernel's, and it and all that it points to outlive the call,
        // which returns only once the command has ended.
        unsafe { ioctl(self, Updater::<SG_IO, _>::new(&mut header))? };
        match (header.host_status, header.status) {
            (0, 0) => Ok(None),
            (0, CHECK_CONDITION) => {
                Ok(Some(sense.into_iter().take(header.sense_len.into()).collect()))
            }
            (DID_TIME_OUT, _) => Err(io::ErrorKind::TimedOut.into()),
            (host, status) => {
                Err(io::Error::other(format!("host status {host:#x}, SCSI status {status:#x}")))
            }
        }
    }
}

fn returned(value: libc::c_int) -> io::Result<u32> {
    value.try_into().map_err(|_| io::Error::last_os_error())
}

fn milliseconds(timeout: Duration) -> u32 {
    timeout.as_millis().clamp(1, i32::MAX as u128) as u32
}
