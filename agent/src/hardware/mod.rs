//! Everything that ssdrig asks of the hardware other than reading and writing: a drive's
//! capabilities, health, write cache, erase and self-tests, its attributes in sysfs, and the host's
//! CPU use.
//!
//! There are two entry points for commands. [`DriveQueries`] has those that change nothing, and
//! takes any descriptor. [`DriveControls`] has those that change the drive, and needs a
//! [`WritableFile`]. The kernel does not draw that line: root can format a drive through a
//! read-only descriptor. Both choose among the [`nvme`], [`ata`] and [`scsi`] modules by the drive's
//! bus, and those send their commands through [`passthrough`], which is private to this module.
//!
//! Any command may block for ever if the drive hangs, so callers send it from a thread that they
//! can abandon after a timeout. Errors are worded to fit inside a longer message that names the
//! drive, such as "it ignored the command".

mod ata;
pub(crate) mod cpu;
pub(crate) mod cpu_list;
mod erase;
#[cfg(test)]
mod fake_drive;
mod fields;
#[cfg(test)]
mod log_tests;
mod loop_device;
pub(crate) mod memory;
mod nvme;
mod passthrough;
mod scsi;
mod self_test;
pub(crate) mod smartctl;
pub(crate) mod sysfs;
#[cfg(test)]
mod tests;
mod writable_file;

use std::fs::{self, File};
use std::io::Write;
use std::sync::{Arc, LazyLock};

pub(crate) use erase::{EraseError, EraseProgress, PreparedErase};
pub(crate) use loop_device::FileId;
pub(crate) use nvme::health::WriteCounters;
#[cfg(test)]
pub(crate) use self_test::LoggedSelfTest;
pub(crate) use self_test::SelfTestLog;
use ssdrig_model::drive::{EraseMethod, EraseSupport, WriteCacheSupport};
use ssdrig_model::health::Health;
use ssdrig_model::self_test::SelfTestLength;
pub(crate) use writable_file::WritableFile;

use self::ata::AtaDrive;
use self::nvme::NvmeDrive;
use self::sysfs::{BlockDevice, Bus};

/// A handle for asking an open drive about itself. Commands go through the descriptor and not the
/// drive's name, so they cannot reach another drive. Only smartctl, which just reads, is given the
/// drive's path.
#[derive(Debug, Clone)]
pub(crate) struct DriveQueries {
    pub file: Arc<File>,
    /// The drive's entry in sysfs, or `None` if the drive is a regular file.
    pub block: Option<BlockDevice>,
}

/// A handle for the commands that change a drive, which must be open for writing.
#[derive(Debug, Clone)]
pub(crate) struct DriveControls {
    pub file: WritableFile,
    /// The drive's entry in sysfs, or `None` if the drive is a regular file.
    pub block: Option<BlockDevice>,
}

impl DriveQueries {
    fn bus(&self) -> Option<Bus> {
        self.block.as_ref()?.bus()
    }

    fn nvme(&self) -> Result<NvmeDrive<'_>, String> {
        NvmeDrive::new(&*self.file)
    }

    fn ata(&self) -> AtaDrive<'_> {
        AtaDrive::new(&*self.file)
    }

    /// Returns the erase methods that can be used on the drive now, and why any other method cannot
    /// be used.
    pub fn erase_support(&self) -> EraseSupport {
        let support = match self.bus() {
            Some(Bus::Nvme) => self.nvme().and_then(|nvme| nvme.erase_support()),
            Some(Bus::Sata) => self.ata().erase_support(),
            Some(Bus::Usb) => {
                Err("a USB bridge may break off an erase, and leave the drive locked".to_owned())
            }
            _ => Ok(EraseSupport::default()),
        };
        support.unwrap_or_else(|why| EraseSupport { methods: Vec::new(), obstacle: Some(why) })
    }

    /// Returns whether the drive has a volatile write cache that ssdrig can switch.
    pub fn write_cache_support(&self) -> WriteCacheSupport {
        if self.bus() == Some(Bus::Nvme) {
            if self.nvme().is_ok_and(|nvme| !nvme.has_write_cache()) {
                return WriteCacheSupport::Absent;
            }
            // The cache is not switched if there may be other namespaces. The setting belongs to
            // the controller, so it would change for them too.
            let is_only_namespace = self.nvme().and_then(|nvme| nvme.other_namespace()) == Ok(None);
            if !is_only_namespace {
                return WriteCacheSupport::Unknown;
            }
        }
        if self.is_write_cache_on().is_some() {
            WriteCacheSupport::Switchable
        } else {
            WriteCacheSupport::Unknown
        }
    }

    /// Returns whether the volatile write cache is on, or `None` if that cannot be known.
    pub fn is_write_cache_on(&self) -> Option<bool> {
        match self.bus()? {
            Bus::Nvme => self.nvme().ok()?.is_write_cache_on().ok(),
            Bus::Sata | Bus::Sas | Bus::Scsi => {
                let cache_type =
                    fs::read_to_string(self.block.as_ref()?.cache_type_path()?).ok()?;
                Some(cache_type.starts_with("write back"))
            }
            // For a drive behind USB, the kernel's `cache_type` is only a guess.
            Bus::Usb | Bus::Virtio | Bus::Loop => None,
        }
    }

    /// Returns whether the drive has self-tests, or `None` if it does not answer.
    pub fn can_self_test(&self) -> Option<bool> {
        match self.bus() {
            Some(Bus::Nvme) => Some(self.nvme().ok()?.can_self_test()),
            Some(Bus::Sata) => Some(self.ata().can_self_test()),
            _ => Some(false),
        }
    }

    pub fn self_test_log(&self) -> Result<SelfTestLog, String> {
        let block = self.block.as_ref().ok_or("a file has no self-test")?;
        let sector_bytes =
            block.read_number("queue/logical_block_size").ok_or("it is gone")? as u32;
        match self.bus() {
            Some(Bus::Nvme) => self.nvme()?.self_test_log(sector_bytes),
            Some(Bus::Sata) => self.ata().self_test_log(sector_bytes),
            _ => Err("it has no self-test".to_owned()),
        }
    }

    /// Reads an NVMe drive's counts of its writes, or returns `None` if it does not count its writes
    /// to flash.
    pub fn write_counters(&self) -> Result<Option<WriteCounters>, String> {
        self.nvme()?.write_counters()
    }

    /// Reads the drive's health: from the log pages of an NVMe drive, and otherwise with smartctl.
    pub fn health(&self) -> Result<Health, String> {
        match (&self.block, self.bus()) {
            (None, _) | (_, Some(Bus::Loop)) => Err("a file has no health".to_owned()),
            (_, Some(Bus::Nvme)) => self.nvme()?.health(),
            (Some(block), _) => smartctl::read_health(&block.dev_path()),
        }
    }
}

impl DriveControls {
    pub fn queries(&self) -> DriveQueries {
        DriveQueries { file: Arc::clone(&self.file), block: self.block.clone() }
    }

    /// Checks that the drive can be erased by `method` now, and works out a deadline. Nothing on
    /// the drive is changed. The [`erase`] module says what the caller must do next.
    pub fn prepare_erase(&self, method: EraseMethod) -> Result<PreparedErase, String> {
        // The drive is asked again, because since the run began its ATA security may have been
        // frozen, or it may have been given another NVMe namespace.
        let EraseSupport { methods, obstacle } = self.queries().erase_support();
        if !methods.contains(&method) {
            return Err(obstacle.unwrap_or_else(|| format!("it has no {}", method.name())));
        }
        let estimate = match method {
            EraseMethod::Format => None,
            EraseMethod::Sanitize => self.queries().nvme()?.sanitize_estimate()?,
            EraseMethod::SecureErase => self.queries().ata().erase_estimate()?,
        };
        Ok(PreparedErase::new(method, estimate))
    }

    /// Starts a self-test, which the drive goes on with by itself.
    pub fn start_self_test(&self, length: SelfTestLength) -> Result<(), String> {
        let queries = self.queries();
        match queries.bus() {
            Some(Bus::Nvme) => queries.nvme()?.start_self_test(length),
            Some(Bus::Sata) => queries.ata().start_self_test(length),
            _ => Err("it has no self-test".to_owned()),
        }
    }

    pub fn abort_self_test(&self) -> Result<(), String> {
        let queries = self.queries();
        match queries.bus() {
            Some(Bus::Nvme) => queries.nvme()?.abort_self_test(),
            Some(Bus::Sata) => queries.ata().abort_self_test(),
            _ => Err("it has no self-test".to_owned()),
        }
    }

    /// Turns the volatile write cache on or off, and checks that the drive obeyed. The drive is not
    /// asked to save the setting, so a power cycle undoes it.
    pub fn set_write_cache(&self, on: bool) -> Result<(), String> {
        if self.queries().is_write_cache_on() == Some(on) {
            return Ok(());
        }
        match &self.block {
            Some(block) if block.cache_type_path().is_some() => {
                self.set_scsi_write_cache(block, on)?;
            }
            _ => self.queries().nvme()?.set_write_cache(on)?,
        }
        if self.queries().is_write_cache_on() != Some(on) {
            return Err("it ignored the command".to_owned());
        }
        Ok(())
    }

    /// Sets the write cache of a drive that Linux treats as a SCSI disk, as it does SATA drives.
    /// The kernel must then read the setting again, to know whether to send flushes.
    fn set_scsi_write_cache(&self, block: &BlockDevice, on: bool) -> Result<(), String> {
        let cannot_rescan = |error| format!("the kernel cannot be told of the change: {error}");

        // `rescan` is opened before the drive is changed, so that a user who lacks permission to
        // write to it cannot leave the drive and the kernel in disagreement.
        let rescan_path = block.folder.join("device/rescan");
        let mut rescan = File::options().write(true).open(rescan_path).map_err(cannot_rescan)?;
        scsi::set_write_cache(&**self.file, on)?;
        rescan.write_all(b"1").map_err(cannot_rescan)
    }
}

/// Returns this machine's kernel release and processor model, as one line for reports.
pub(crate) fn machine_description() -> &'static str {
    static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
        let uname = rustix::system::uname();
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model_name = cpuinfo.lines().find_map(|line| {
            let (_, value) = line.strip_prefix("model name")?.split_once(':')?;
            Some(value.trim())
        });
        let architecture = uname.machine().to_string_lossy();
        let processor = model_name.unwrap_or(&architecture);
        format!("Linux {}, {processor}", uname.release().to_string_lossy())
    });
    &DESCRIPTION
}
