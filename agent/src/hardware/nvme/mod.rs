//! NVMe admin commands. The names of opcodes, fields and bits are those of the NVMe Base
//! Specification.
//!
//! This file sends commands, identifies the controller and sets its write cache. [`erase`] has
//! Format NVM and Sanitize, and [`self_test`] has Device Self-test. [`health`] reads the SMART /
//! Health Information log, and adds what [`error_log`] and [`ocp`] read.

mod erase;
mod error_log;
pub(super) mod health;
mod ocp;
mod self_test;
mod status;

use std::time::Duration;

use super::EraseError;
use super::fields::read_le;
use super::passthrough::{NvmeCommand, NvmeCompletion, Passthrough};

// These are the opcodes of admin commands.
const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const SET_FEATURES: u8 = 0x09;
const GET_FEATURES: u8 = 0x0a;
const DEVICE_SELF_TEST: u8 = 0x14;
const FORMAT_NVM: u8 = 0x80;
const SANITIZE: u8 = 0x84;

// These values of Controller or Namespace Structure (CNS) choose what Identify returns.
const CNS_NAMESPACE: u32 = 0x00;
const CNS_CONTROLLER: u32 = 0x01;
const CNS_ACTIVE_NAMESPACES: u32 = 0x02;
const CNS_ALLOCATED_NAMESPACES: u32 = 0x10;

/// The offset of Controller Multi-Path I/O and Namespace Sharing Capabilities in Identify
/// Controller.
const CMIC: usize = 76;
const CMIC_MULTIPLE_CONTROLLERS: u8 = 1 << 1;

/// The offset of Optional Admin Command Support in Identify Controller.
const OACS: usize = 256;
const OACS_FORMAT_NVM: u8 = 1 << 1;
const OACS_NAMESPACE_MANAGEMENT: u8 = 1 << 3;

/// The offset of Number of Namespaces, the highest valid namespace id, in Identify Controller.
const NN: usize = 516;

/// The offset of Volatile Write Cache in Identify Controller.
const VWC: usize = 525;
const VWC_PRESENT: u8 = 1 << 0;

/// The identifier of the Volatile Write Cache feature.
const FEATURE_VOLATILE_WRITE_CACHE: u32 = 0x06;
const WRITE_CACHE_ENABLE: u32 = 1 << 0;

/// The namespace id of a command that concerns no namespace.
const NSID_NONE: u32 = 0;

/// The namespace id that stands for all of a controller's namespaces.
const NSID_ALL: u32 = u32::MAX;

const IDENTIFY_BYTES: usize = 4096;
const LOG_PAGE_BYTES: usize = 512;

/// The advice that follows a refused erase. A machine's firmware often locks a drive against
/// erasing at boot, and does not lock it again when the machine wakes from suspend.
const REFUSED_ERASE_ADVICE: &str = "suspending and waking the machine often cures that";

/// The timeout of an ordinary admin command, which is also Linux's default. When a command times
/// out, Linux resets the controller.
const ADMIN_TIMEOUT: Duration = Duration::from_secs(60);

/// One NVMe namespace and its controller.
pub(super) struct NvmeDrive<'a> {
    passthrough: &'a dyn Passthrough,
    namespace_id: u32,
    /// The Identify Controller data structure.
    controller: Vec<u8>,
}

impl<'a> NvmeDrive<'a> {
    /// Reads the namespace's id, and sends Identify Controller.
    pub fn new(passthrough: &'a dyn Passthrough) -> Result<Self, String> {
        let namespace_id = passthrough
            .nvme_namespace_id()
            .map_err(|error| format!("it has no namespace id: {error}"))?;
        let mut drive = Self { passthrough, namespace_id, controller: Vec::new() };
        drive.controller = drive.identify(CNS_CONTROLLER, NSID_NONE, ADMIN_TIMEOUT)?;
        Ok(drive)
    }

    /// Sends an admin command, and returns Dword 0 of its completion. `name` is used in errors.
    fn send(
        &self,
        name: &str,
        command: NvmeCommand,
        data: &mut [u8],
        timeout: Duration,
    ) -> Result<u32, EraseError> {
        match self.passthrough.send_nvme(command, data, timeout) {
            Ok(NvmeCompletion { status: 0, dword0 }) => Ok(dword0),
            Ok(NvmeCompletion { status, .. }) => Err(status_error(name, command.opcode, status)),
            Err(error) => Err(EraseError::from_ioctl_error(name, &error)),
        }
    }

    fn identify(&self, cns: u32, namespace_id: u32, timeout: Duration) -> Result<Vec<u8>, String> {
        let command = NvmeCommand { opcode: IDENTIFY, namespace_id, cdw10: cns, cdw11: 0 };
        let mut data = vec![0; IDENTIFY_BYTES];
        self.send("Identify", command, &mut data, timeout)?;
        Ok(data)
    }

    /// Reads the first `bytes` of a log page of the whole controller.
    fn get_log_page(&self, log_id: u32, bytes: usize) -> Result<Vec<u8>, String> {
        let command = get_log_page_command(log_id, bytes);
        let mut data = vec![0; bytes];
        self.send("Get Log Page", command, &mut data, ADMIN_TIMEOUT)?;
        Ok(data)
    }

    /// Names, for a message, another namespace that a controller-wide command would or might also
    /// affect. Returns `None` only if this namespace is certainly the only one.
    pub fn other_namespace(&self) -> Result<Option<String>, String> {
        let has_namespace_management = self.controller[OACS] & OACS_NAMESPACE_MANAGEMENT != 0;
        let may_have_other_controllers = self.controller[CMIC] & CMIC_MULTIPLE_CONTROLLERS != 0;

        // Without namespace management, the namespaces of other controllers cannot be listed.
        if may_have_other_controllers && !has_namespace_management {
            return Ok(Some("any namespaces of its other controllers".to_owned()));
        }
        if read_le::<4>(&self.controller, NN) == 1 {
            return Ok(None);
        }

        let mut other_id = self.other_namespace_id(CNS_ACTIVE_NAMESPACES)?;
        // With namespace management, a namespace may be attached to another controller, or to none.
        if other_id.is_none() && has_namespace_management {
            other_id = self.other_namespace_id(CNS_ALLOCATED_NAMESPACES)?;
        }
        Ok(other_id.map(|id| format!("namespace {id} of its controller")))
    }

    /// Returns the first id, other than this namespace's, in the list that `cns` chooses.
    fn other_namespace_id(&self, cns: u32) -> Result<Option<u32>, String> {
        let list = self.identify(cns, NSID_NONE, ADMIN_TIMEOUT)?;
        let (entries, _) = list.as_chunks();
        let mut ids = entries.iter().map(|entry| u32::from_le_bytes(*entry));
        // The list's unused entries are zero.
        Ok(ids.find(|id| *id != 0 && *id != self.namespace_id))
    }

    pub fn has_write_cache(&self) -> bool {
        self.controller[VWC] & VWC_PRESENT != 0
    }

    /// Returns whether the volatile write cache is on. A drive without one counts as off.
    pub fn is_write_cache_on(&self) -> Result<bool, String> {
        if !self.has_write_cache() {
            return Ok(false);
        }
        let command = NvmeCommand {
            opcode: GET_FEATURES,
            namespace_id: NSID_NONE,
            cdw10: FEATURE_VOLATILE_WRITE_CACHE,
            cdw11: 0,
        };
        let value = self.send("Get Features", command, &mut [], ADMIN_TIMEOUT)?;
        Ok(value & WRITE_CACHE_ENABLE != 0)
    }

    /// Turns the volatile write cache on or off. The Save bit is clear, so a power cycle undoes the
    /// change.
    pub fn set_write_cache(&self, on: bool) -> Result<(), String> {
        let command = NvmeCommand {
            opcode: SET_FEATURES,
            namespace_id: NSID_NONE,
            cdw10: FEATURE_VOLATILE_WRITE_CACHE,
            cdw11: if on { WRITE_CACHE_ENABLE } else { 0 },
        };
        self.send("Set Features", command, &mut [], ADMIN_TIMEOUT)?;
        Ok(())
    }
}

fn get_log_page_command(log_id: u32, bytes: usize) -> NvmeCommand {
    // The upper half of Dword 10 is the Number of Dwords to return, less one.
    let dwords_less_one = (bytes / 4 - 1) as u32;
    let cdw10 = (dwords_less_one << 16) | log_id;
    NvmeCommand { opcode: GET_LOG_PAGE, namespace_id: NSID_ALL, cdw10, cdw11: 0 }
}

/// Classifies the non-zero `status` with which the drive completed a command.
fn status_error(command_name: &str, opcode: u8, status: u16) -> EraseError {
    let status = status & status::STATUS_TYPE_AND_CODE_MASK;

    if let Some(status_name) = status::refusal_name(status) {
        let mut why =
            format!("it refused {command_name} with \"{status_name}\" (NVMe status {status:#05x})");
        if matches!(opcode, FORMAT_NVM | SANITIZE) {
            why = format!("{why}; {REFUSED_ERASE_ADVICE}");
        }
        return EraseError::Refused(why);
    }

    let kind = status::kind_of_error(status);
    EraseError::Failed(format!(
        "it answered {command_name} with {kind} (NVMe status {status:#05x})"
    ))
}
