//! Reads what sysfs says about a block device. Nothing here opens the device or sends it a command.

#[cfg(test)]
pub(crate) mod tests;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::{Dev, major, makedev, minor};
use ssdrig_model::drive::{HostSetup, PcieLink, PcieMode};

use super::cpu_list::CpuList;

/// sysfs counts sizes and transfers in this unit, whatever the drive's own sector size.
pub(crate) const KERNEL_SECTOR_BYTES: u64 = 512;

// These are the positions of the fields in a device's `stat`.
const READ_IOS: usize = 0;
const READ_MERGES: usize = 1;
const READ_SECTORS: usize = 2;
const WRITE_IOS: usize = 4;
const WRITE_MERGES: usize = 5;
const WRITE_SECTORS: usize = 6;
const DISCARD_SECTORS: usize = 13;

/// The length of the header of a SCSI vital product data (VPD) page.
const VPD_HEADER_BYTES: usize = 4;

/// The offset of the IDENTIFY DEVICE data in the ATA Information VPD page, 0x89.
const VPD_IDENTIFY_DEVICE_OFFSET: usize = 60;

// These are the 16-bit words of IDENTIFY DEVICE that hold text.
const ATA_SERIAL_WORDS: Range<usize> = 10..20;
const ATA_FIRMWARE_WORDS: Range<usize> = 23..27;
const ATA_MODEL_WORDS: Range<usize> = 27..47;

/// A block device or a partition, as sysfs shows it. Each method reads sysfs afresh.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BlockDevice {
    /// The device's folder in sysfs, such as `/sys/devices/pci0000:00/.../nvme0n1`.
    pub folder: PathBuf,
}

impl BlockDevice {
    /// Returns the device with this major and minor number, if it is attached.
    pub fn from_device_number(number: Dev) -> Option<Self> {
        let link = format!("/sys/dev/block/{}:{}", major(number), minor(number));
        let folder = fs::canonicalize(link).ok()?;
        Some(Self { folder })
    }

    /// Returns every block device on this machine, except partitions.
    pub fn all() -> Vec<Self> {
        list_folder(Path::new("/sys/block"))
            .filter_map(|link| fs::canonicalize(link).ok())
            .map(|folder| Self { folder })
            .collect()
    }

    /// Reads an attribute, or returns `None` if it is missing or blank.
    pub fn read_text(&self, attribute: &str) -> Option<String> {
        read_attribute(&self.folder, attribute)
    }

    /// Reads an attribute that is a decimal number.
    pub fn read_number(&self, attribute: &str) -> Option<u64> {
        self.read_text(attribute)?.parse().ok()
    }

    /// Returns the kernel's name for the device, such as `nvme0n1`.
    pub fn name(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Returns the path of the device's node, such as `/dev/nvme0n1`.
    pub fn dev_path(&self) -> PathBuf {
        Path::new("/dev").join(self.name())
    }

    /// Returns the device's major and minor number.
    pub fn device_number(&self) -> Option<Dev> {
        parse_device_number(&self.read_text("dev")?)
    }

    /// Returns the kernel's running counts of the device's reads and writes.
    pub fn io_counters(&self) -> Option<IoCounters> {
        let stat = self.read_text("stat")?;
        let field = |index| stat.split_whitespace().nth(index)?.parse::<u64>().ok();
        Some(IoCounters {
            commands: field(READ_IOS)? + field(WRITE_IOS)?,
            merges: field(READ_MERGES)? + field(WRITE_MERGES)?,
            bytes: (field(READ_SECTORS)? + field(WRITE_SECTORS)?) * KERNEL_SECTOR_BYTES,
        })
    }

    /// Returns how many sectors the kernel has written or trimmed since the device was attached.
    pub fn changed_sectors(&self) -> Option<u64> {
        Some(self.stat_field(WRITE_SECTORS)? + self.stat_field(DISCARD_SECTORS)?)
    }

    fn stat_field(&self, index: usize) -> Option<u64> {
        self.read_text("stat")?.split_whitespace().nth(index)?.parse().ok()
    }

    /// Returns why the kernel would refuse ssdrig's writes, or `None` if it would accept them.
    pub fn write_obstacle(&self) -> Option<&'static str> {
        if self.read_number("size") == Some(0) {
            return Some(
                "Linux gives it a size of 0, as it does for sectors of 520 or 528 bytes, or for a \
                 format with metadata that it cannot use (`sg_format --format --size=512` or \
                 `nvme format` changes that)",
            );
        }
        if self.read_text("queue/zoned").as_deref() == Some("host-managed") {
            return Some("it is a zoned drive, which takes writes only in order within each zone");
        }
        if self.read_number("ro") == Some(1) {
            return Some("it is read-only");
        }
        None
    }

    /// Returns the block layer's settings and the PCIe link, which a run records with its results.
    pub fn setup(&self) -> HostSetup {
        HostSetup {
            scheduler: self.active_scheduler(),
            nomerges: self.read_number("queue/nomerges"),
            max_sectors_kb: self.read_number("queue/max_sectors_kb"),
            pcie: self.pcie_link(),
        }
    }

    fn active_scheduler(&self) -> Option<String> {
        // The attribute lists every scheduler, with the active one in brackets, as in
        // `none [mq-deadline] kyber`. A device with no choice has one word and no brackets.
        let schedulers = self.read_text("queue/scheduler")?;
        let after_bracket = schedulers.rsplit('[').next()?;
        after_bracket.split(']').next().map(str::to_owned)
    }

    /// Returns the link of the nearest PCIe device above the drive: its own controller, or its host
    /// bus adapter.
    fn pcie_link(&self) -> Option<PcieLink> {
        let paths = self.pci_search_folders();
        let mut ancestors = paths.iter().flat_map(|path| path.ancestors());
        let pcie_device = ancestors.find(|folder| folder.join("current_link_speed").exists())?;
        Some(PcieLink {
            current: read_pcie_mode(pcie_device, "current_link_speed", "current_link_width")?,
            max: read_pcie_mode(pcie_device, "max_link_speed", "max_link_width")?,
        })
    }

    /// Returns the CPUs on the NUMA node of the nearest PCI device above the drive.
    pub fn local_cpus(&self) -> Option<CpuList> {
        let paths = self.pci_search_folders();
        let mut ancestors = paths.iter().flat_map(|path| path.ancestors());
        let list = ancestors.find_map(|folder| read_attribute(folder, "local_cpulist"))?;
        CpuList::parse(&list).ok()
    }

    /// Returns the sysfs folders above which to look for the drive's PCI devices: the drive's own
    /// folder, and then the folder of each of its NVMe controllers. A multipath namespace is not
    /// under a PCI device itself. It is under its subsystem, which has a symbolic link to each
    /// controller.
    fn pci_search_folders(&self) -> Vec<PathBuf> {
        let mut controllers: Vec<_> = list_folder(&self.folder.join("device"))
            .filter(|entry| entry.join("cntlid").exists())
            .filter_map(|link| fs::canonicalize(link).ok())
            .collect();
        controllers.sort();

        let mut paths = vec![self.folder.clone()];
        paths.extend(controllers);
        paths
    }

    pub fn is_partition(&self) -> bool {
        self.folder.join("partition").exists()
    }

    /// Returns whether the device is one path of a multipath NVMe namespace, which Linux hides.
    pub fn is_hidden(&self) -> bool {
        self.read_number("hidden") == Some(1)
    }

    /// Returns this device, followed by its partitions.
    pub fn with_partitions(&self) -> Vec<Self> {
        let children = list_folder(&self.folder).map(|folder| Self { folder });
        let mut devices = vec![self.clone()];
        devices.extend(children.filter(Self::is_partition));
        devices
    }

    /// Returns the device mapper and md devices that are built on this one.
    pub fn holders(&self) -> Vec<Self> {
        list_folder(&self.folder.join("holders")).map(|folder| Self { folder }).collect()
    }

    /// Returns the devices on which this device mapper or md device is built.
    pub fn members(&self) -> Vec<Self> {
        let links = list_folder(&self.folder.join("slaves"));
        links.filter_map(|link| fs::canonicalize(link).ok()).map(|folder| Self { folder }).collect()
    }

    /// Returns the disk that this partition is on, or else the device itself.
    pub fn whole_disk(&self) -> Self {
        match self.folder.parent() {
            Some(parent) if self.is_partition() => Self { folder: parent.to_owned() },
            _ => self.clone(),
        }
    }

    /// Returns the path of the backing file, if this is an attached loop device.
    pub fn backing_file(&self) -> Option<PathBuf> {
        self.read_text("loop/backing_file").map(PathBuf::from)
    }

    /// Returns the serial number. NVMe has it on the controller, virtio on the disk, and SCSI in
    /// the Unit Serial Number VPD page.
    pub fn serial(&self) -> Option<String> {
        self.read_text("device/serial")
            .or_else(|| self.read_text("serial"))
            .or_else(|| self.scsi_serial())
    }

    fn scsi_serial(&self) -> Option<String> {
        let page = fs::read(self.folder.join("device/vpd_pg80")).ok()?;
        trimmed_text(page.get(VPD_HEADER_BYTES..)?)
    }

    /// Returns the firmware revision of an NVMe, ATA or SCSI drive.
    pub fn firmware(&self) -> Option<String> {
        self.read_text("device/firmware_rev")
            .or_else(|| self.ata_identify_text(ATA_FIRMWARE_WORDS))
            .or_else(|| self.read_text("device/rev"))
    }

    /// Returns whether this is a drive, or a loop device that stands in for one. Device mapper and
    /// md devices, RAM disks, empty card readers and single paths of an NVMe namespace are not.
    pub fn is_drive(&self) -> bool {
        let is_hardware_or_loop =
            self.folder.join("device").exists() || self.backing_file().is_some();
        let has_size = self.read_number("size").is_some_and(|sectors| sectors > 0);
        // A fixed disk with a size of 0 still counts. Linux gives that size to a disk whose sector
        // format it cannot use.
        let has_medium = has_size || self.read_number("removable") == Some(0);
        is_hardware_or_loop && has_medium && !self.is_hidden()
    }

    /// Returns how the device is attached, or `None` if that is not recognised.
    pub fn bus(&self) -> Option<Bus> {
        let has = |attribute: &str| self.folder.join(attribute).exists();
        let is_under = |prefix: &str| {
            self.folder.iter().any(|component| component.to_string_lossy().starts_with(prefix))
        };

        // The order of these tests matters. A drive behind USB may have the vendor `ATA`, and Linux
        // shows every USB, SATA and SAS drive as a SCSI disk.
        if self.backing_file().is_some() {
            Some(Bus::Loop)
        } else if has("nsid") {
            Some(Bus::Nvme)
        } else if is_under("usb") {
            Some(Bus::Usb)
        } else if self.read_text("device/vendor").as_deref() == Some("ATA") {
            Some(Bus::Sata)
        } else if has("device/sas_address") {
            Some(Bus::Sas)
        } else if has("device/scsi_disk") {
            Some(Bus::Scsi)
        } else if is_under("virtio") {
            Some(Bus::Virtio)
        } else {
            None
        }
    }

    /// Returns the model name. An ATA drive's name comes from IDENTIFY DEVICE, because SCSI cuts it
    /// to 16 characters.
    pub fn model(&self) -> Option<String> {
        self.ata_identify_text(ATA_MODEL_WORDS).or_else(|| self.read_text("device/model"))
    }

    /// Returns the serial number from IDENTIFY DEVICE, which is the drive's own and never a USB
    /// bridge's.
    pub fn ata_serial(&self) -> Option<String> {
        self.ata_identify_text(ATA_SERIAL_WORDS)
    }

    /// Returns the text in some `words` of the kernel's copy of the IDENTIFY DEVICE data.
    fn ata_identify_text(&self, words: Range<usize>) -> Option<String> {
        let page = fs::read(self.folder.join("device/vpd_pg89")).ok()?;
        let identify_data = page.get(VPD_IDENTIFY_DEVICE_OFFSET..)?;
        let (byte_pairs, _) = identify_data.get(2 * words.start..2 * words.end)?.as_chunks();
        // ATA puts the first character of each pair in the word's high byte.
        let text: Vec<_> = byte_pairs.iter().flat_map(|[low, high]| [*high, *low]).collect();
        trimmed_text(&text)
    }

    /// Returns the address of the PCI function through which the drive reaches the host: a root
    /// port, or a controller in the chipset. Every drive below that function shares its bandwidth,
    /// whether through a switch, an adapter or a hub.
    pub fn pci_root(&self) -> Option<String> {
        self.pci_search_folders().iter().find_map(|path| pci_root_in_path(path))
    }

    /// Returns the path of the attribute in which the SCSI disk driver shows the write cache's
    /// setting, or `None` if the device is not a SCSI disk.
    pub fn cache_type_path(&self) -> Option<PathBuf> {
        let scsi_disk = list_folder(&self.folder.join("device/scsi_disk")).next()?;
        Some(scsi_disk.join("cache_type"))
    }
}

/// The kernel's counts for one block device. Each is the sum for reads and writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct IoCounters {
    /// The number of commands that the drive was sent. The kernel counts each flush as a write.
    pub commands: u64,
    /// The number of I/Os that the kernel merged into another before sending it.
    pub merges: u64,
    pub bytes: u64,
}

/// How a block device is attached, which decides the commands that it can be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bus {
    Nvme,
    Sata,
    Sas,
    Usb,
    /// The device is a SCSI disk that is not SATA, SAS or USB.
    Scsi,
    Virtio,
    Loop,
}

impl Bus {
    /// Returns the name that ssdrig's files and reports use for the bus.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvme => "nvme",
            Self::Sata => "sata",
            Self::Sas => "sas",
            Self::Usb => "usb",
            Self::Scsi => "scsi",
            Self::Virtio => "virtio",
            Self::Loop => "loop",
        }
    }
}

/// Returns the component of a sysfs path that follows its root bus, such as `pci0000:00`. Intel VMD
/// nests a second root bus inside the first, and then the inner one is used.
fn pci_root_in_path(path: &Path) -> Option<String> {
    let components: Vec<_> = path.iter().filter_map(|component| component.to_str()).collect();
    let root_bus =
        components.iter().rposition(|name| name.starts_with("pci") && name.contains(':'))?;
    components.get(root_bus + 1).map(|address| (*address).to_owned())
}

/// Reads the speed and the width of a PCIe link from two attributes of `pcie_device`.
fn read_pcie_mode(
    pcie_device: &Path,
    speed_attribute: &str,
    width_attribute: &str,
) -> Option<PcieMode> {
    // A speed is written like `8.0 GT/s PCIe`, or is `Unknown`.
    let speed = read_attribute(pcie_device, speed_attribute)?;
    let gt_per_s: f64 = speed.split(' ').next()?.parse().ok()?;
    let lanes: u32 = read_attribute(pcie_device, width_attribute)?.parse().ok()?;
    if lanes == 0 {
        return None;
    }
    Some(PcieMode { mt_per_s: (gt_per_s * 1000.0) as u32, lanes })
}

/// Parses a device number that is written as `MAJOR:MINOR`.
pub(crate) fn parse_device_number(text: &str) -> Option<Dev> {
    let (major, minor) = text.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// Returns the paths in `folder`, and ignores errors. In `/sys` and `/proc`, folders and entries
/// can vanish at any moment.
pub(crate) fn list_folder(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(Result::ok).map(|entry| entry.path())
}

fn read_attribute(folder: &Path, attribute: &str) -> Option<String> {
    trimmed_text(&fs::read(folder.join(attribute)).ok()?)
}

/// Returns `bytes` as text without its padding of spaces or NULs, or `None` if nothing is left.
fn trimmed_text(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    if text.is_empty() { None } else { Some(text.to_owned()) }
}
