//! Tells one drive from every other. A name in `/dev` cannot do that, because names swap at a
//! reboot and pass to other drives at a hot plug.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use ssdrig_model::drive::ATTACHMENT_IDENTITY_PREFIX;

use crate::hardware::sysfs::{BlockDevice, Bus};

/// What identifies a drive. Two identities are equal if they belong to the same drive, and that is
/// possible even if some of their fields differ. The variant and field names are keys of the file
/// that enrolls the drive (permits ssdrig to overwrite it).
#[derive(Debug, Clone, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub(super) enum Identity {
    /// A regular file. A new file often reuses the inode of a deleted one, so the birth time counts
    /// too, where the file system records it.
    File { path: PathBuf, inode: u64, born_unix_ns: Option<u64> },
    /// One attachment of a loop device. `diskseq` is the kernel's number for one attachment of a
    /// disk, and is never reused within a boot.
    Loop { boot_id: String, diskseq: u64 },
    /// One attachment of a USB drive whose own serial number is hidden. The serial number that
    /// shows may be the enclosure's, and would pass to the next drive that is put in the enclosure.
    Usb { boot_id: String, diskseq: u64 },
    /// A drive with a serial number or a World Wide Name, which is recognised after a reboot too.
    Disk {
        model: Option<String>,
        serial: Option<String>,
        wwn: Option<String>,
        /// The namespace id. Only an NVMe drive has one.
        namespace: Option<u64>,
    },
}

/// A block device that is attached now, with its identity.
#[derive(Debug)]
pub(super) struct AttachedDevice {
    pub identity: Identity,
    pub block: BlockDevice,
}

impl AttachedDevice {
    /// Returns every block device on this machine that has an identity.
    pub fn all() -> Vec<Self> {
        Self::identify(&BlockDevice::all())
    }

    /// Reads the identity of each of `blocks`, and leaves out the devices that have none.
    pub fn identify(blocks: &[BlockDevice]) -> Vec<Self> {
        let mut attached = Vec::new();
        for block in blocks {
            if let Ok(identity) = Identity::from_sysfs(block) {
                attached.push(Self { identity, block: block.clone() });
            }
        }
        attached
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        use Identity::{Disk, File, Loop, Usb};
        match (self, other) {
            // A file's fingerprint (its identity as one line of text) leaves out its path, so the
            // paths are compared as well.
            (File { path, .. }, File { path: other_path, .. }) => {
                path == other_path && self.fingerprint() == other.fingerprint()
            }
            // An NVMe namespace's WWN is ignored. Linux makes one up when it distrusts the drive's
            // own, and may do so in one boot and not in the next.
            (
                Disk { model, serial: Some(serial), namespace: Some(namespace), .. },
                Disk {
                    model: other_model,
                    serial: Some(other_serial),
                    namespace: Some(other_namespace),
                    ..
                },
            ) => model == other_model && serial == other_serial && namespace == other_namespace,
            (Loop { .. }, Loop { .. }) | (Usb { .. }, Usb { .. }) | (Disk { .. }, Disk { .. }) => {
                self.fingerprint() == other.fingerprint()
            }
            _ => false,
        }
    }
}

impl Identity {
    /// Returns the identity of the file or device that has this `metadata` and canonical `path`.
    /// For a device, it also returns the entry in sysfs that the identity was read from.
    pub fn from_metadata(
        path: &Path,
        metadata: &Metadata,
    ) -> Result<(Self, Option<BlockDevice>), &'static str> {
        if !metadata.file_type().is_block_device() {
            return Ok((Self::from_file(path, metadata), None));
        }
        let block =
            BlockDevice::from_device_number(metadata.rdev()).ok_or("it is no longer attached")?;
        Ok((Self::from_sysfs(&block)?, Some(block)))
    }

    fn from_file(canonical_path: &Path, metadata: &Metadata) -> Self {
        Self::File {
            path: canonical_path.to_owned(),
            inode: metadata.ino(),
            born_unix_ns: birth_time_unix_ns(metadata),
        }
    }

    /// Returns the identity of a whole block device, or the reason why it has none.
    pub fn from_sysfs(block: &BlockDevice) -> Result<Self, &'static str> {
        if block.is_partition() {
            return Err("it is a partition; enroll the whole drive, and use `span` and `offset`");
        }
        if block.is_hidden() {
            return Err("it is only one path to a multipath drive");
        }

        match block.bus() {
            Some(Bus::Loop) => {
                let (boot_id, diskseq) = boot_id_and_diskseq(block)?;
                Ok(Self::Loop { boot_id, diskseq })
            }
            Some(Bus::Usb) => Self::from_usb_drive(block),
            _ => Self::from_serial_and_wwn(block),
        }
    }

    /// Identifies a drive behind USB by the serial number in its ATA IDENTIFY DEVICE data, because
    /// any other serial number may be the enclosure's.
    fn from_usb_drive(block: &BlockDevice) -> Result<Self, &'static str> {
        let Some(serial) = block.ata_serial() else {
            let (boot_id, diskseq) = boot_id_and_diskseq(block)?;
            return Ok(Self::Usb { boot_id, diskseq });
        };
        Ok(Self::Disk { model: block.model(), serial: Some(serial), wwn: None, namespace: None })
    }

    fn from_serial_and_wwn(block: &BlockDevice) -> Result<Self, &'static str> {
        let serial = block.serial();
        let wwn = block.read_text("wwid").or_else(|| block.read_text("device/wwid"));
        if serial.is_none() && wwn.is_none() {
            return Err(
                "it has no serial number and no WWN, so it cannot be told from another drive",
            );
        }
        Ok(Self::Disk {
            model: block.read_text("device/model"),
            serial,
            wwn,
            namespace: block.read_number("nsid"),
        })
    }

    /// Returns whether this is the identity of the file with `metadata`, whichever of the file's
    /// paths that metadata came from.
    pub fn is_same_file(&self, metadata: &Metadata) -> bool {
        let Self::File { path, born_unix_ns, .. } = self else { return false };
        if *self != Self::from_file(path, metadata) {
            return false;
        }
        // An inode number and a birth time together are unique enough. Without a birth time, the
        // file systems must match too, because an inode number is unique only within its file
        // system.
        born_unix_ns.is_some()
            || path.metadata().is_ok_and(|enrolled| enrolled.dev() == metadata.dev())
    }

    /// Returns the identity as one line of text, under which the drive's history is stored.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::File { inode, born_unix_ns, .. } => {
                format!("file/{inode}/{}", born_unix_ns.unwrap_or(0))
            }
            Self::Loop { boot_id, diskseq } | Self::Usb { boot_id, diskseq } => {
                format!("{ATTACHMENT_IDENTITY_PREFIX}{boot_id}/{diskseq}")
            }
            Self::Disk { model, serial, wwn, namespace } => format!(
                "disk/{}/{}/{}/{}",
                model.as_deref().unwrap_or(""),
                serial.as_deref().unwrap_or(""),
                wwn.as_deref().unwrap_or(""),
                namespace.unwrap_or(0)
            ),
        }
    }

    /// Returns the path that the drive has now.
    pub fn locate(&self) -> Result<PathBuf, String> {
        self.locate_among(&AttachedDevice::all())
    }

    /// Returns the path of the one `attached` device with this identity. If two devices have it,
    /// either could be the wrong one, so that is an error. A file's path is returned unchecked.
    pub fn locate_among(&self, attached: &[AttachedDevice]) -> Result<PathBuf, String> {
        if let Self::File { path, .. } = self {
            return Ok(path.clone());
        }
        let matching: Vec<_> = attached.iter().filter(|device| device.identity == *self).collect();
        match matching[..] {
            [] => Err(self.why_not_attached().to_owned()),
            [only] => Ok(only.block.dev_path()),
            [first, second, ..] => Err(format!(
                "{} and {} have the same identity; detach one",
                first.block.dev_path().display(),
                second.block.dev_path().display()
            )),
        }
    }

    fn why_not_attached(&self) -> &'static str {
        match self {
            Self::Loop { .. } => {
                "its loop device was detached; attach it and enroll it again, or enroll the file \
                 under it, because each attachment counts as another drive"
            }
            Self::Usb { .. } => {
                "it was unplugged, and its USB bridge cannot show that it is the same drive; \
                 enroll it again"
            }
            Self::Disk { .. } | Self::File { .. } => "no drive with its serial number is attached",
        }
    }
}

fn birth_time_unix_ns(metadata: &Metadata) -> Option<u64> {
    let since_epoch = metadata.created().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(since_epoch.as_nanos() as u64)
}

pub(super) fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

/// Returns the id of this boot and the device's disk sequence number, which together identify one
/// attachment of a device.
pub(super) fn boot_id_and_diskseq(block: &BlockDevice) -> Result<(String, u64), &'static str> {
    match (boot_id(), block.read_number("diskseq")) {
        (Some(boot_id), Some(diskseq)) => Ok((boot_id, diskseq)),
        _ => Err("Linux before 5.15 cannot tell it from a later device with the same name"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::sysfs::tests::fake_block_device;

    fn fake_nvme(root: &Path, name: &str, serial: &str, namespace: &str) -> BlockDevice {
        let attributes =
            [("device/model", "Fast  \n"), ("device/serial", serial), ("nsid", namespace)];
        fake_block_device(root, name, &attributes)
    }

    /// Makes namespace 1 of the drive with serial number `A`, under this `name` and `wwid`.
    fn fake_nvme_with_wwid(root: &Path, name: &str, wwid: &str) -> BlockDevice {
        let drive = fake_nvme(root, name, "A", "1");
        fs::write(drive.folder.join("wwid"), wwid).unwrap();
        drive
    }

    #[test]
    fn a_drive_is_found_under_a_new_name_and_not_confused_with_the_drive_under_its_old_one() {
        let before = tempfile::tempdir().unwrap();
        let after = tempfile::tempdir().unwrap();
        let enrolled = fake_nvme(before.path(), "nvme0n1", "A", "1");
        let enrolled = Identity::from_sysfs(&enrolled).unwrap();
        let locate =
            |blocks: &[BlockDevice]| enrolled.locate_among(&AttachedDevice::identify(blocks));

        let other_drive = fake_nvme(after.path(), "nvme0n1", "B", "1");
        let other_namespace = fake_nvme(after.path(), "nvme1n1", "A", "2");
        let mut blocks = vec![other_drive, other_namespace];
        assert!(locate(&blocks).unwrap_err().contains("no drive"));

        blocks.push(fake_nvme(after.path(), "nvme1n2", "A", "1"));
        assert_eq!(locate(&blocks).unwrap(), Path::new("/dev/nvme1n2"));

        blocks.push(fake_nvme(after.path(), "nvme2n1", "A", "1"));
        assert!(locate(&blocks).unwrap_err().contains("same identity"));
    }

    #[test]
    fn an_nvme_drive_is_found_again_when_its_wwid_has_changed() {
        let root = tempfile::tempdir().unwrap();
        let before = fake_nvme_with_wwid(root.path(), "nvme0n1", "eui.0100");
        let after = fake_nvme_with_wwid(root.path(), "nvme1n1", "nvme.1e4b-41");
        let enrolled = Identity::from_sysfs(&before).unwrap();
        let attached = AttachedDevice::identify(&[after]);
        assert_eq!(enrolled.locate_among(&attached).unwrap(), Path::new("/dev/nvme1n1"));
    }

    #[test]
    fn nvme_drives_with_one_serial_are_refused_though_the_kernel_gave_them_different_wwids() {
        let root = tempfile::tempdir().unwrap();
        let attached = AttachedDevice::identify(&[
            fake_nvme_with_wwid(root.path(), "nvme0n1", "eui.0100"),
            fake_nvme_with_wwid(root.path(), "nvme1n1", "nvme.1e4b-41"),
        ]);
        let error = attached[0].identity.locate_among(&attached).unwrap_err();
        assert!(error.contains("same identity"));
    }

    #[test]
    fn scsi_volumes_that_share_a_serial_are_told_apart_by_their_wwns() {
        let root = tempfile::tempdir().unwrap();
        let volume = |name, wwid| {
            let attributes = [("device/serial", "controller"), ("device/wwid", wwid)];
            Identity::from_sysfs(&fake_block_device(root.path(), name, &attributes)).unwrap()
        };
        assert_ne!(volume("sda", "naa.1"), volume("sdb", "naa.2"));
    }

    #[test]
    fn a_scsi_serial_is_read_from_its_vpd_page_without_the_header_or_padding() {
        let root = tempfile::tempdir().unwrap();
        let sata =
            fake_block_device(root.path(), "sda", &[("device/vpd_pg80", "\0\x7f\0\x08  S3Z9  ")]);
        assert_eq!(sata.serial().as_deref(), Some("S3Z9"));
    }

    #[test]
    fn a_drive_with_a_blank_serial_and_a_partition_have_no_identity() {
        let root = tempfile::tempdir().unwrap();
        let blank_serial = fake_block_device(root.path(), "sdb", &[("device/serial", " \n")]);
        let partition = fake_block_device(root.path(), "sda1", &[("partition", "1")]);
        assert!(Identity::from_sysfs(&blank_serial).is_err());
        assert!(Identity::from_sysfs(&partition).is_err());
    }
}
