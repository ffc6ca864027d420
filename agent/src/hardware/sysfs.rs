//! What sysfs says of a block device.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::{Dev, major, makedev, minor};
use ssdrig_model::drive::{PcieLink, PcieMode, Setup};

/// A block device's folder in sysfs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Block(pub PathBuf);

impl Block {
    pub fn of(device: Dev) -> Option<Self> {
        let link = format!("/sys/dev/block/{}:{}", major(device), minor(device));
        fs::canonicalize(link).ok().map(Self)
    }

    /// Every whole device.
    pub fn all() -> Vec<Self> {
        children(Path::new("/sys/block")).flat_map(fs::canonicalize).map(Self).collect()
    }

    /// An attribute, unless it is missing or blank.
    pub fn text(&self, attribute: &str) -> Option<String> {
        plain(&fs::read(self.0.join(attribute)).ok()?)
    }

    pub fn number(&self, attribute: &str) -> Option<u64> {
        self.text(attribute)?.parse().ok()
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn node(&self) -> PathBuf {
        Path::new("/dev").join(self.name())
    }

    pub fn device(&self) -> Option<Dev> {
        parse_device(&self.text("dev")?)
    }

    /// The kernel's running counts of its reads and writes.
    pub fn traffic(&self) -> Option<Traffic> {
        let text = self.text("stat")?;
        let field = |index| text.split_whitespace().nth(index)?.parse::<u64>().ok();
        Some(Traffic {
            commands: field(0)? + field(4)?,
            merges: field(1)? + field(5)?,
            bytes: (field(2)? + field(6)?) * 512,
        })
    }

    /// Why the kernel would refuse ssdrig's writes, if it would, as a clause.
    pub fn write_obstacle(&self) -> Option<&'static str> {
        if self.number("size") == Some(0) {
            return Some(
                "Linux gives it a size of 0, as it does for sectors of 520 or 528 bytes, or for a \
                 format with metadata that it cannot use (`sg_format --format --size=512` or \
                 `nvme format` changes that)",
            );
        }
        if self.text("queue/zoned").as_deref() == Some("host-managed") {
            return Some("it is a zoned drive, which takes writes only in order within each zone");
        }
        if self.number("ro") == Some(1) {
            return Some("it is read-only");
        }
        None
    }

    pub fn setup(&self) -> Setup {
        // The file lists every scheduler, with the active one in brackets. A device with no choice has one word.
        let schedulers = self.text("queue/scheduler");
        let active =
            schedulers.as_deref().and_then(|all| all.split('[').next_back()?.split(']').next());
        Setup {
            scheduler: active.map(str::to_owned),
            nomerges: self.number("queue/nomerges"),
            max_sectors_kb: self.number("queue/max_sectors_kb"),
            pcie: self.pcie_link(),
        }
    }

    /// The link of the nearest PCIe device above it: its own controller, or its adapter.
    fn pcie_link(&self) -> Option<PcieLink> {
        let paths = self.paths_to_host();
        let mut above = paths.iter().flat_map(|path| path.ancestors());
        let device = Self(above.find(|it| it.join("current_link_speed").exists())?.to_owned());
        let mode = |which: &str| {
            // A speed reads like `8.0 GT/s PCIe`, or is `Unknown`.
            let speed = device.text(&format!("{which}_link_speed"))?;
            let gt_per_s: f64 = speed.split(' ').next()?.parse().ok()?;
            let lanes = device.number(&format!("{which}_link_width")).filter(|lanes| *lanes > 0)?;
            Some(PcieMode { mt_per_s: (gt_per_s * 1000.0) as u32, lanes: lanes as u32 })
        };
        Some(PcieLink { current: mode("current")?, most: mode("max")? })
    }

    /// Its own folder, and then those of its controllers. A namespace that could have several paths
    /// hangs on its subsystem, which links to them.
    fn paths_to_host(&self) -> Vec<PathBuf> {
        let controllers = children(&self.0.join("device")).filter(|it| it.join("cntlid").exists());
        let mut controllers: Vec<_> = controllers.flat_map(fs::canonicalize).collect();
        controllers.sort();
        [vec![self.0.clone()], controllers].concat()
    }

    pub fn is_partition(&self) -> bool {
        self.0.join("partition").exists()
    }

    pub fn with_partitions(&self) -> Vec<Self> {
        let partitions = children(&self.0).map(Self).filter(Self::is_partition);
        std::iter::once(self.clone()).chain(partitions).collect()
    }

    /// The devices that are built on this one, by device mapper or md.
    pub fn holders(&self) -> Vec<Self> {
        children(&self.0.join("holders")).map(Self).collect()
    }

    /// The file behind it, if it is an attached loop device.
    pub fn backing_file(&self) -> Option<PathBuf> {
        self.text("loop/backing_file").map(PathBuf::from)
    }

    /// NVMe has it on the controller, virtio on the disk, and SCSI after a four-byte header.
    pub fn serial(&self) -> Option<String> {
        let from_scsi = || plain(fs::read(self.0.join("device/vpd_pg80")).ok()?.get(4..)?);
        self.text("device/serial").or_else(|| self.text("serial")).or_else(from_scsi)
    }

    pub fn firmware(&self) -> Option<String> {
        self.text("device/firmware_rev")
            .or_else(|| self.ata_text(23..27))
            .or_else(|| self.text("device/rev"))
    }

    /// Whether it is a drive, or a loop device that stands in for one. Device mapper, md, memory
    /// disks, empty card readers and the single paths of an NVMe namespace are not.
    pub fn is_drive(&self) -> bool {
        // A fixed disk with no size is one whose sectors Linux cannot use.
        let has_medium = self.number("size") > Some(0) || self.number("removable") == Some(0);
        (self.0.join("device").exists() || self.backing_file().is_some())
            && has_medium
            && self.number("hidden") != Some(1)
    }

    pub fn bus(&self) -> Option<Bus> {
        let is_under =
            |stem: &str| self.0.iter().any(|name| name.to_string_lossy().starts_with(stem));
        Some(match self.text("device/vendor").as_deref() {
            _ if self.backing_file().is_some() => Bus::Loop,
            _ if self.0.join("nsid").exists() => Bus::Nvme,
            _ if is_under("usb") => Bus::Usb,
            Some("ATA") => Bus::Sata,
            _ if self.0.join("device/sas_address").exists() => Bus::Sas,
            _ if self.0.join("device/scsi_disk").exists() => Bus::Scsi,
            _ if is_under("virtio") => Bus::Virtio,
            _ => return None,
        })
    }

    /// SCSI has room for 16 characters, so an ATA drive's whole name is in its translator's page.
    pub fn model(&self) -> Option<String> {
        self.ata_text(27..47).or_else(|| self.text("device/model"))
    }

    /// The drive's own, whatever a bridge says of itself.
    pub fn ata_serial(&self) -> Option<String> {
        self.ata_text(10..20)
    }

    /// Some words of the IDENTIFY DEVICE data in the ATA Information page, whose bytes are swapped.
    fn ata_text(&self, words: Range<usize>) -> Option<String> {
        let page = fs::read(self.0.join("device/vpd_pg89")).ok()?;
        let pairs = page.get(60 + 2 * words.start..60 + 2 * words.end)?.as_chunks().0;
        plain(&pairs.iter().flat_map(|[low, high]| [*high, *low]).collect::<Vec<_>>())
    }

    /// The PCI function through which it reaches the host: a root port, or a controller that is part
    /// of the chipset. All that is below one shares it, be that a switch, an adapter or a hub.
    pub fn pci_root(&self) -> Option<String> {
        let root_of = |path: &Path| {
            let names: Vec<_> = path.iter().filter_map(|name| name.to_str()).collect();
            let domain =
                names.iter().rposition(|name| name.starts_with("pci") && name.contains(':'))?;
            names.get(domain + 1).map(|name| (*name).to_owned())
        };
        self.paths_to_host().iter().find_map(|path| root_of(path))
    }

    /// The file in which the SCSI disk driver tells how the write cache is set.
    pub fn cache_type(&self) -> Option<PathBuf> {
        children(&self.0.join("device/scsi_disk")).next().map(|folder| folder.join("cache_type"))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    /// The reads and writes that the drive was sent. The kernel counts each flush as a write too.
    pub commands: u64,
    /// The I/Os that the kernel joined to another before it sent that.
    pub merges: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bus {
    Nvme,
    Sata,
    Sas,
    Usb,
    Scsi,
    Virtio,
    Loop,
}

impl Bus {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Reads `MAJOR:MINOR`.
pub(crate) fn parse_device(text: &str) -> Option<Dev> {
    let (major, minor) = text.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// The paths in a folder. One that cannot be read has none.
pub(crate) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn plain(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    (!text.is_empty()).then(|| text.to_owned())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn block(root: &Path, path: &str, attributes: &[(&str, &str)]) -> Block {
        let folder = root.join(path);
        fs::create_dir_all(folder.join("device")).unwrap();
        fs::create_dir_all(folder.join("queue")).unwrap();
        attributes.iter().for_each(|(key, value)| fs::write(folder.join(key), value).unwrap());
        Block(folder)
    }

    #[test]
    fn a_drive_with_520_byte_sectors_is_a_drive_and_an_empty_card_reader_is_not() {
        let root = tempfile::tempdir().unwrap();
        let sas = block(root.path(), "sda", &[("size", "0"), ("removable", "0")]);
        assert!(sas.is_drive());
        assert!(sas.write_obstacle().unwrap().contains("520"));
        assert!(!block(root.path(), "sdb", &[("size", "0"), ("removable", "1")]).is_drive());
    }

    #[test]
    fn only_a_host_managed_zoned_drive_refuses_random_writes() {
        let root = tempfile::tempdir().unwrap();
        let obstacle =
            |zoned| block(root.path(), zoned, &[("queue/zoned", zoned)]).write_obstacle();
        assert!(obstacle("host-managed").unwrap().contains("zoned"));
        assert_eq!([obstacle("host-aware"), obstacle("none")], [None, None]);
    }

    #[test]
    fn the_setup_has_the_active_scheduler_and_the_drives_own_link_not_its_root_ports() {
        let root = tempfile::tempdir().unwrap();
        let link = |path, speed, width| {
            let most = [("max_link_speed", "16.0 GT/s PCIe"), ("max_link_width", "4")];
            let current = [("current_link_speed", speed), ("current_link_width", width)];
            block(root.path(), path, &[most, current].concat())
        };
        link("port", "16.0 GT/s PCIe", "4");
        link("port/drive", "2.5 GT/s PCIe", "2");
        let queue = [
            ("queue/scheduler", "none [mq-deadline] kyber\n"),
            ("queue/nomerges", "2"),
            ("queue/max_sectors_kb", "128"),
        ];
        let pcie = PcieLink {
            current: PcieMode { mt_per_s: 2500, lanes: 2 },
            most: PcieMode { mt_per_s: 16_000, lanes: 4 },
        };
        assert_eq!(
            block(root.path(), "port/drive/nvme/nvme0/nvme0n1", &queue).setup(),
            Setup {
                scheduler: Some("mq-deadline".into()),
                nomerges: Some(2),
                max_sectors_kb: Some(128),
                pcie: Some(pcie),
            }
        );
    }

    #[test]
    fn drives_share_the_root_port_above_their_adapter_or_switch() {
        let root = tempfile::tempdir().unwrap();
        for (path, attribute, bus, link) in [
            (
                "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:08.0/0000:05:00.0/nvme/nvme3/nvme3n1",
                ("nsid", "1"),
                Bus::Nvme,
                "0000:00:01.0",
            ),
            (
                "pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0/10000:e1:00.0/nvme/nvme0/nvme0n1",
                ("nsid", "1"),
                Bus::Nvme,
                "10000:e0:06.0",
            ),
            (
                "pci0000:00/0000:00:17.0/ata3/host2/target2:0:0/2:0:0:0/block/sda",
                ("device/vendor", "ATA     "),
                Bus::Sata,
                "0000:00:17.0",
            ),
            (
                "pci0000:00/0000:00:03.0/0000:04:00.0/host6/port-6:0/end_device-6:0/block/sdb",
                ("device/sas_address", "0x5"),
                Bus::Sas,
                "0000:00:03.0",
            ),
            (
                "pci0000:00/0000:00:14.0/usb2/2-1/2-1:1.0/host7/block/sdc",
                ("device/vendor", "ATA"),
                Bus::Usb,
                "0000:00:14.0",
            ),
        ] {
            let block = block(root.path(), path, &[attribute]);
            assert_eq!(
                (block.bus(), block.pci_root().as_deref()),
                (Some(bus), Some(link)),
                "{path}"
            );
        }
    }
}
