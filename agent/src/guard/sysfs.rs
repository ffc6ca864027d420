//! What sysfs says of a block device.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Dev, major, makedev, minor};

/// A block device's folder in sysfs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Block(pub PathBuf);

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
        self.text("device/firmware_rev").or_else(|| self.text("device/rev"))
    }

    /// The nearest PCI function above it: its own controller, or the adapter that it hangs on.
    pub fn pci_address(&self) -> Option<String> {
        let is_address =
            |name: &&str| matches!(name.as_bytes(), [.., b':', _, _, b':', _, _, b'.', _]);
        self.0.iter().rev().filter_map(|name| name.to_str()).find(is_address).map(str::to_owned)
    }
}

/// Reads `MAJOR:MINOR`.
pub(super) fn parse_device(text: &str) -> Option<Dev> {
    let (major, minor) = text.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}

/// The paths in a folder. One that cannot be read has none.
pub(super) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn plain(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    (!text.is_empty()).then(|| text.to_owned())
}
