//! Sends a drive one raw command, through Linux's `NVME_IOCTL_ADMIN_CMD` or `SG_IO` ioctl.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

/// A way to send raw commands to one drive. An open [`File`] is the real implementation, and tests
/// have a fake one.
///
/// Each method blocks until its command ends. `Err` means that the command could not be sent or got
/// no answer. An error that the drive itself reports is inside `Ok`.
pub(super) trait Passthrough: Sync {
    /// Returns the id of the NVMe namespace that is open.
    fn nvme_namespace_id(&self) -> io::Result<u32>;

    /// Sends an NVMe admin command. The drive fills `data`.
    fn send_nvme(
        &self,
        command: NvmeCommand,
        data: &mut [u8],
        timeout: Duration,
    ) -> io::Result<NvmeCompletion>;

    /// Sends a SCSI command descriptor block. Returns `None` if the status is GOOD, and the sense
    /// data if it is CHECK CONDITION.
    fn send_scsi(
        &self,
        cdb: &[u8],
        data: ScsiData,
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>>;
}

/// The fields of an NVMe admin command that ssdrig uses. All its other fields are zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct NvmeCommand {
    pub opcode: u8,
    pub namespace_id: u32,
    /// Command Dword 10, whose meaning depends on the opcode.
    pub cdw10: u32,
    /// Command Dword 11, whose meaning depends on the opcode.
    pub cdw11: u32,
}

/// The drive's answer to an NVMe command.
#[derive(Debug, Clone, Copy)]
pub(super) struct NvmeCompletion {
    /// The completion's Status field, which is 0 for success.
    pub status: u16,
    /// The command's result, whose meaning depends on the opcode.
    pub dword0: u32,
}

/// The data buffer of a SCSI command, with the direction of the transfer.
#[derive(Debug)]
pub(super) enum ScsiData<'a> {
    None,
    FromDrive(&'a mut [u8]),
    ToDrive(&'a [u8]),
}

/// This mirrors `struct nvme_passthru_cmd` in `linux/nvme_ioctl.h`.
#[repr(C)]
#[derive(Default)]
struct NvmePassthruCmd {
    opcode: u8,
    flags: u8,
    rsvd1: u16,
    nsid: u32,
    cdw2_and_3: [u32; 2],
    metadata: u64,
    addr: u64,
    metadata_len: u32,
    data_len: u32,
    cdw10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

/// This mirrors `struct sg_io_hdr` in `scsi/sg.h`, with each pointer held as an address.
#[repr(C)]
#[derive(Default)]
struct SgIoHdr {
    interface_id: i32,
    dxfer_direction: i32,
    cmd_len: u8,
    mx_sb_len: u8,
    iovec_count: u16,
    dxfer_len: u32,
    dxferp: usize,
    cmdp: usize,
    sbp: usize,
    timeout_ms: u32,
    flags: u32,
    pack_id: i32,
    usr_ptr: usize,
    status: u8,
    masked_status: u8,
    msg_status: u8,
    sb_len_wr: u8,
    host_status: u16,
    driver_status: u16,
    resid: i32,
    duration_ms: u32,
    info: u32,
}

const NVME_IOCTL_ID: Opcode = opcode::none(b'N', 0x40);
const NVME_IOCTL_ADMIN_CMD: Opcode = opcode::read_write::<NvmePassthruCmd>(b'N', 0x41);
const SG_IO: Opcode = 0x2285;

// These are values of `dxfer_direction`.
const SG_DXFER_NONE: i32 = -1;
const SG_DXFER_TO_DEV: i32 = -2;
const SG_DXFER_FROM_DEV: i32 = -3;

// These are values of the SCSI `status`.
const GOOD: u8 = 0;
const CHECK_CONDITION: u8 = 2;

// These are values of `host_status`, which comes from the adapter's driver.
const DID_OK: u16 = 0;
const DID_TIME_OUT: u16 = 3;

impl Passthrough for File {
    fn nvme_namespace_id(&self) -> io::Result<u32> {
        // SAFETY: this ioctl takes no argument.
        ioctl_result(unsafe { libc::ioctl(self.as_raw_fd(), NVME_IOCTL_ID as _) })
    }

    fn send_nvme(
        &self,
        command: NvmeCommand,
        data: &mut [u8],
        timeout: Duration,
    ) -> io::Result<NvmeCompletion> {
        let mut passthru = NvmePassthruCmd {
            opcode: command.opcode,
            nsid: command.namespace_id,
            addr: if data.is_empty() { 0 } else { data.as_mut_ptr().expose_provenance() as u64 },
            data_len: data.len() as u32,
            cdw10_to_15: [command.cdw10, command.cdw11, 0, 0, 0, 0],
            timeout_ms: to_timeout_ms(timeout),
            ..NvmePassthruCmd::default()
        };
        // SAFETY: the structure has the kernel's layout, and it and `data` outlive the call, which
        // returns only once the command has ended.
        let status = ioctl_result(unsafe {
            libc::ioctl(self.as_raw_fd(), NVME_IOCTL_ADMIN_CMD as _, &raw mut passthru)
        })?;
        Ok(NvmeCompletion { status: status as u16, dword0: passthru.result })
    }

    fn send_scsi(
        &self,
        cdb: &[u8],
        data: ScsiData,
        timeout: Duration,
    ) -> io::Result<Option<Vec<u8>>> {
        let (direction, data_address, data_bytes) = match data {
            ScsiData::None => (SG_DXFER_NONE, 0, 0),
            ScsiData::ToDrive(data) => {
                (SG_DXFER_TO_DEV, data.as_ptr().expose_provenance(), data.len())
            }
            ScsiData::FromDrive(data) => {
                (SG_DXFER_FROM_DEV, data.as_mut_ptr().expose_provenance(), data.len())
            }
        };
        let mut sense = [0u8; 32];
        let mut header = SgIoHdr {
            interface_id: b'S'.into(),
            dxfer_direction: direction,
            cmd_len: cdb.len() as u8,
            mx_sb_len: sense.len() as u8,
            dxfer_len: data_bytes as u32,
            dxferp: data_address,
            cmdp: cdb.as_ptr().expose_provenance(),
            sbp: sense.as_mut_ptr().expose_provenance(),
            timeout_ms: to_timeout_ms(timeout),
            ..SgIoHdr::default()
        };
        // SAFETY: the structure has the kernel's layout, and it and all that it points to outlive
        // the call, which returns only once the command has ended.
        unsafe { ioctl(self, Updater::<SG_IO, _>::new(&mut header))? };

        match (header.host_status, header.status) {
            (DID_OK, GOOD) => Ok(None),
            (DID_OK, CHECK_CONDITION) => {
                Ok(Some(sense.into_iter().take(header.sb_len_wr.into()).collect()))
            }
            (DID_TIME_OUT, _) => Err(io::ErrorKind::TimedOut.into()),
            (host_status, status) => Err(io::Error::other(format!(
                "host status {host_status:#x}, SCSI status {status:#x}"
            ))),
        }
    }
}

/// Converts an ioctl's return value, which is negative if `errno` has been set.
fn ioctl_result(value: libc::c_int) -> io::Result<u32> {
    u32::try_from(value).map_err(|_| io::Error::last_os_error())
}

/// Converts a timeout for the kernel. The result is never 0, which would mean the kernel's default.
fn to_timeout_ms(timeout: Duration) -> u32 {
    timeout.as_millis().clamp(1, i32::MAX as u128) as u32
}
