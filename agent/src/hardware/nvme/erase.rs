//! NVMe's two erase commands, Format NVM and Sanitize.
//!
//! The user permits ssdrig to overwrite one namespace, but either command can erase all the
//! namespaces of a drive. So a command is offered only if it cannot reach another namespace.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ssdrig_model::drive::{EraseMethod, EraseSupport};

use super::{
    ADMIN_TIMEOUT, CNS_NAMESPACE, FORMAT_NVM, LOG_PAGE_BYTES, NSID_NONE, NvmeDrive, OACS,
    OACS_FORMAT_NVM, SANITIZE, read_le,
};
use crate::hardware::passthrough::NvmeCommand;
use crate::hardware::{EraseError, EraseProgress};
use crate::pause::Stopwatch;

/// The offset of Sanitize Capabilities in Identify Controller.
const SANICAP: usize = 328;
const SANICAP_BLOCK_ERASE: u8 = 1 << 1;

/// The offset of Format NVM Attributes in Identify Controller.
const FNA: usize = 524;
const FNA_FORMATS_ALL_NAMESPACES: u8 = 1 << 0;
const FNA_ERASES_ALL_NAMESPACES: u8 = 1 << 1;

/// The offset of Formatted LBA Size in Identify Namespace.
const FLBAS: usize = 26;

/// The offset of End-to-end Data Protection Type Settings in Identify Namespace.
const DPS: usize = 29;

/// The offset of Format Progress Indicator in Identify Namespace.
const FPI: usize = 32;
const FPI_SUPPORTED: u8 = 1 << 7;
const FPI_PERCENT_REMAINING_MASK: u8 = 0x7f;

/// The Secure Erase Settings of Format NVM that ask for a User Data Erase.
const SES_USER_DATA_ERASE: u32 = 0b001;

/// The Sanitize Action that starts a Block Erase.
const SANACT_BLOCK_ERASE: u32 = 0b010;

/// This bit of Sanitize lets a drive whose sanitize failed be recovered without another sanitize.
const ALLOW_UNRESTRICTED_SANITIZE_EXIT: u32 = 1 << 3;

/// The identifier of the Sanitize Status log page.
const SANITIZE_STATUS_LOG: u32 = 0x81;

/// The offset of Sanitize Progress, which is in 65,536ths, in the Sanitize Status log.
const SPROG: usize = 0;

/// The offset of Sanitize Status in the Sanitize Status log.
const SSTAT: usize = 2;
const SSTAT_STATE_MASK: u8 = 0b111;
const SSTAT_COMPLETED: u8 = 1;
const SSTAT_IN_PROGRESS: u8 = 2;
const SSTAT_FAILED: u8 = 3;
const SSTAT_COMPLETED_AND_DEALLOCATED: u8 = 4;

/// The offset of Estimated Time For Block Erase, which is in seconds, in the Sanitize Status log.
const BLOCK_ERASE_ESTIMATE: usize = 12;
const NO_ESTIMATE: u32 = u32::MAX;

/// How often a drive is asked for the progress of its erase.
const POLL_INTERVAL: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 500 });

impl NvmeDrive<'_> {
    /// Returns the erase commands that the drive supports and that would erase only this namespace.
    pub fn erase_support(&self) -> Result<EraseSupport, String> {
        let mut support = EraseSupport::default();
        if self.controller[OACS] & OACS_FORMAT_NVM != 0 {
            let all_namespaces = FNA_FORMATS_ALL_NAMESPACES | FNA_ERASES_ALL_NAMESPACES;
            if self.controller[FNA] & all_namespaces == 0 {
                support.methods.push(EraseMethod::Format);
            } else {
                self.offer_if_only_namespace(EraseMethod::Format, &mut support)?;
            }
        }
        // A sanitize always erases every namespace.
        if self.controller[SANICAP] & SANICAP_BLOCK_ERASE != 0 {
            self.offer_if_only_namespace(EraseMethod::Sanitize, &mut support)?;
        }
        Ok(support)
    }

    /// Handles a `method` that erases every namespace. Adds the method to `support` if the drive
    /// has no other namespace, and otherwise adds the reason why the method is unsafe.
    fn offer_if_only_namespace(
        &self,
        method: EraseMethod,
        support: &mut EraseSupport,
    ) -> Result<(), String> {
        let Some(other) = self.other_namespace()? else {
            support.methods.push(method);
            return Ok(());
        };
        if support.obstacle.is_none() {
            support.obstacle = Some(format!("its {} would also erase {other}", method.name()));
        }
        Ok(())
    }

    /// Sends Format NVM with a user data erase, and waits for it. The namespace keeps its LBA
    /// format and its protection settings.
    pub fn format(&self, timeout: Duration, progress: &EraseProgress) -> Result<(), EraseError> {
        // No erase has been sent yet, so a failed Identify counts as a refusal, and not as a failed
        // erase.
        let namespace = self
            .identify(CNS_NAMESPACE, self.namespace_id, ADMIN_TIMEOUT)
            .map_err(EraseError::Refused)?;
        let reports_progress = namespace[FPI] & FPI_SUPPORTED != 0;
        let command = NvmeCommand {
            opcode: FORMAT_NVM,
            namespace_id: self.namespace_id,
            cdw10: format_cdw10(&namespace),
            cdw11: 0,
        };

        // The command blocks until the format ends, so another thread sends it while this one
        // polls. Nothing is ever sent on the channel. The channel's closing is the signal that the
        // command has ended.
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let format_thread = scope.spawn(move || {
                let result = self.send("Format NVM", command, &mut [], timeout);
                drop(running);
                result
            });
            while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if reports_progress {
                    self.poll_format_progress(timeout, progress);
                }
            }
            format_thread.join().expect("sending a command does not panic")?;
            Ok(())
        })
    }

    /// Updates `progress` from the namespace's Format Progress Indicator.
    ///
    /// A drive may hold the Identify command until its format is done. The command therefore gets
    /// the whole `format_timeout`, because Linux would reset the controller if the command timed
    /// out.
    fn poll_format_progress(&self, format_timeout: Duration, progress: &EraseProgress) {
        let Ok(namespace) = self.identify(CNS_NAMESPACE, self.namespace_id, format_timeout) else {
            return;
        };
        let percent_remaining = namespace[FPI] & FPI_PERCENT_REMAINING_MASK;
        if (1..=100).contains(&percent_remaining) {
            progress.set(1.0 - f64::from(percent_remaining) / 100.0);
        }
    }

    /// Returns the drive's estimate of the time for a block erase, if it gives one.
    pub fn sanitize_estimate(&self) -> Result<Option<Duration>, String> {
        let log = self.get_log_page(SANITIZE_STATUS_LOG, LOG_PAGE_BYTES)?;
        match read_le::<4>(&log, BLOCK_ERASE_ESTIMATE) as u32 {
            NO_ESTIMATE => Ok(None),
            seconds => Ok(Some(Duration::from_secs(seconds.into()))),
        }
    }

    /// Sends Sanitize with a block erase, and waits for it. The command only starts the operation,
    /// so this polls the Sanitize Status log for its end.
    pub fn sanitize(&self, timeout: Duration, progress: &EraseProgress) -> Result<(), EraseError> {
        let failed = |why: &str| Err(EraseError::Failed(why.to_owned()));
        let command = NvmeCommand {
            opcode: SANITIZE,
            namespace_id: NSID_NONE,
            cdw10: SANACT_BLOCK_ERASE | ALLOW_UNRESTRICTED_SANITIZE_EXIT,
            cdw11: 0,
        };
        let stopwatch = Stopwatch::start();
        self.send("Sanitize", command, &mut [], ADMIN_TIMEOUT)?;

        while stopwatch.elapsed() < timeout {
            std::thread::sleep(POLL_INTERVAL);
            // A controller reset can fail one poll, but the sanitize continues through the reset.
            let Ok(log) = self.get_log_page(SANITIZE_STATUS_LOG, LOG_PAGE_BYTES) else { continue };
            match log[SSTAT] & SSTAT_STATE_MASK {
                SSTAT_COMPLETED | SSTAT_COMPLETED_AND_DEALLOCATED => return Ok(()),
                SSTAT_IN_PROGRESS => progress.set(read_le::<2>(&log, SPROG) as f64 / 65_536.0),
                SSTAT_FAILED => return failed("the drive says that its sanitize failed"),
                _ => return failed("the drive accepted the sanitize, but its log shows none"),
            }
        }
        failed("the sanitize was not done at its deadline, and cannot be stopped")
    }
}

/// Builds Dword 10 of a Format NVM command that erases the user data, and keeps the settings in the
/// Identify Namespace data `namespace`.
fn format_cdw10(namespace: &[u8]) -> u32 {
    let flbas = u32::from(namespace[FLBAS]);
    let lba_format_lower = flbas & 0xf;
    let metadata_settings = (flbas >> 4) & 1;
    let lba_format_upper = (flbas >> 5) & 0b11;

    let dps = u32::from(namespace[DPS]);
    let protection_type = dps & 0b111;
    let protection_location = (dps >> 3) & 1;

    lba_format_lower
        | (metadata_settings << 4)
        | (protection_type << 5)
        | (protection_location << 8)
        | (SES_USER_DATA_ERASE << 9)
        | (lba_format_upper << 12)
}
