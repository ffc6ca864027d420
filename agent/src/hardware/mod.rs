//! All that a drive is asked beyond reading and writing: what it can do, its health, its write
//! cache, and its erase. Any of it may hang with the drive, so it is done as an [errand](crate::errand).

mod ata;
pub(crate) mod cpu;
mod erase;
mod loop_device;
mod nvme;
mod passthrough;
mod scsi;
pub(crate) mod smartctl;
pub(crate) mod sysfs;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::Write;
use std::sync::{Arc, LazyLock};

pub(crate) use erase::{Erase, EraseError, Progress};
use ssdrig_model::drive::{Cache, EraseMethod, Erasing};
use ssdrig_model::health::Health;

use self::ata::Ata;
use self::nvme::Nvme;
use self::sysfs::{Block, Bus};

/// An open drive. Commands go through its own descriptor, and never through a name.
#[derive(Debug, Clone)]
pub(crate) struct Controls {
    pub file: Arc<File>,
    /// `None` for a file.
    pub block: Option<Block>,
}

impl Controls {
    fn bus(&self) -> Option<Bus> {
        self.block.as_ref()?.bus()
    }

    fn nvme(&self) -> Result<Nvme<'_>, String> {
        Nvme::new(&*self.file)
    }

    pub fn erasing(&self) -> Erasing {
        let found = match self.bus() {
            Some(Bus::Nvme) => self.nvme().and_then(|it| it.erasing()),
            Some(Bus::Sata) => Ata(&*self.file).erasing(),
            Some(Bus::Usb) => {
                Err("a USB bridge may break off an erase, and leave the drive locked".to_owned())
            }
            _ => Ok(Erasing::default()),
        };
        found.unwrap_or_else(|why| Erasing { methods: Vec::new(), obstacle: Some(why) })
    }

    /// Checks that the drive can be erased now, and changes nothing.
    pub fn prepare_erase(&self, method: EraseMethod) -> Result<Erase, String> {
        let Erasing { methods, obstacle } = self.erasing();
        if !methods.contains(&method) {
            return Err(obstacle.unwrap_or_else(|| format!("it has no {}", method.name())));
        }
        let estimate = match method {
            EraseMethod::Format => None,
            EraseMethod::Sanitize => self.nvme()?.sanitize_estimate()?,
            EraseMethod::SecureErase => Ata(&*self.file).erase_estimate()?,
        };
        Ok(Erase::new(method, estimate))
    }

    pub fn cache(&self) -> Cache {
        match self.bus() {
            Some(Bus::Nvme) if self.nvme().is_ok_and(|it| !it.has_write_cache()) => Cache::Absent,
            // The setting is the controller's, so it would change for the other namespaces too.
            Some(Bus::Nvme) if self.nvme().and_then(|it| it.other_namespace()) != Ok(None) => {
                Cache::Unknown
            }
            _ if self.write_cache().is_some() => Cache::Switchable,
            _ => Cache::Unknown,
        }
    }

    /// Whether the volatile write cache is on. Of a drive behind USB, the kernel only guesses.
    pub fn write_cache(&self) -> Option<bool> {
        match self.bus()? {
            Bus::Nvme => self.nvme().and_then(|it| it.write_cache()).ok(),
            Bus::Sata | Bus::Sas | Bus::Scsi => {
                let kind = fs::read_to_string(self.block.as_ref()?.cache_type()?).ok()?;
                Some(kind.starts_with("write back"))
            }
            Bus::Usb | Bus::Virtio | Bus::Loop => None,
        }
    }

    /// No drive saves the setting, so a power cycle undoes it.
    pub fn set_write_cache(&self, on: bool) -> Result<(), String> {
        if self.write_cache() == Some(on) {
            return Ok(());
        }
        match self.block.as_ref().filter(|block| block.cache_type().is_some()) {
            Some(block) => {
                // The kernel must read the setting again, to know whether to send flushes. Opening
                // this first keeps a user who may not do that from changing the drive behind its back.
                let cannot = |error| format!("the kernel cannot be told of the change: {error}");
                let rescan = File::options().write(true).open(block.0.join("device/rescan"));
                let mut rescan = rescan.map_err(cannot)?;
                scsi::set_write_cache(&*self.file, on)?;
                rescan.write_all(b"1").map_err(cannot)?;
            }
            None => self.nvme()?.set_write_cache(on)?,
        }
        if self.write_cache() == Some(on) {
            Ok(())
        } else {
            Err("it ignored the command".to_owned())
        }
    }

    pub fn health(&self) -> Result<Health, String> {
        match (&self.block, self.bus()) {
            (None, _) | (_, Some(Bus::Loop)) => Err("a file has no health".to_owned()),
            (_, Some(Bus::Nvme)) => self.nvme()?.health(),
            (Some(block), _) => smartctl::read(&block.node()),
        }
    }
}

/// This machine's kernel and processor.
pub(crate) fn machine() -> &'static str {
    static MACHINE: LazyLock<String> = LazyLock::new(|| {
        let system = rustix::system::uname();
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let named = processors
            .lines()
            .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
        format!(
            "Linux {}, {}",
            system.release().to_string_lossy(),
            named.unwrap_or(&system.machine().to_string_lossy())
        )
    });
    &MACHINE
}
