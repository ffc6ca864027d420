//! What makes a drive that drive. Never its name: names swap at a reboot, and pass to strangers.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::hardware::sysfs::{Block, Bus};

/// Two are equal if they are of the same drive.
#[derive(Debug, Clone, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub(super) enum Identity {
    /// A new file often gets the inode of a deleted one, but not its time of birth.
    File { path: PathBuf, inode: u64, born_unix_ns: Option<u64> },
    /// One attachment: within a boot, the kernel never gives a `diskseq` twice.
    Loop { boot_id: String, diskseq: u64 },
    /// Likewise, for a drive behind USB. The serial number that shows may be its enclosure's, and
    /// would then pass to the next drive that is put in there.
    Usb { boot_id: String, diskseq: u64 },
    Disk {
        model: Option<String>,
        serial: Option<String>,
        wwn: Option<String>,
        namespace: Option<u64>,
    },
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        use Identity::{Disk, File, Loop, Usb};
        match (self, other) {
            (File { path, .. }, File { path: other_path, .. }) if path != other_path => false,
            // Linux makes up an NVMe namespace's WWN when it distrusts the drive's own, and it may do
            // so in one boot and not in the next. The model, the serial and the namespace id remain.
            (
                Disk { model, serial: Some(serial), namespace: Some(id), .. },
                Disk {
                    model: other_model,
                    serial: Some(other_serial),
                    namespace: Some(other_id),
                    ..
                },
            ) => (model, serial, id) == (other_model, other_serial, other_id),
            (File { .. }, File { .. })
            | (Loop { .. }, Loop { .. })
            | (Usb { .. }, Usb { .. })
            | (Disk { .. }, Disk { .. }) => self.fingerprint() == other.fingerprint(),
            _ => false,
        }
    }
}

impl Identity {
    /// Whether the file with this `metadata` is this one, under whichever of its names.
    pub fn is_file(&self, metadata: &Metadata) -> bool {
        let Self::File { path, born_unix_ns, .. } = self else { return false };
        // An inode and a time of birth are unique enough. Without the time, the file system must agree too.
        *self == Self::of_file(path, metadata)
            && (born_unix_ns.is_some()
                || path.metadata().is_ok_and(|it| it.dev() == metadata.dev()))
    }

    /// `path` is the file's canonical path.
    fn of_file(path: &Path, metadata: &Metadata) -> Self {
        let born =
            metadata.created().ok().and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
        let born_unix_ns = born.map(|since| since.as_nanos() as u64);
        Self::File { path: path.to_owned(), inode: metadata.ino(), born_unix_ns }
    }

    /// The identity of a whole device, or why it has none.
    pub fn of_block(block: &Block) -> Result<Self, &'static str> {
        if block.is_partition() {
            return Err("it is a partition; enroll the whole drive, and use `span` and `offset`");
        }
        if block.number("hidden") == Some(1) {
            return Err("it is only one path to a drive");
        }
        let attachment = || {
            let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .ok()
                .map(|it| it.trim().to_owned());
            boot_id
                .zip(block.number("diskseq"))
                .ok_or("a kernel before 5.15 cannot tell it from the next device of its name")
        };
        match (block.bus(), block.ata_serial()) {
            (Some(Bus::Loop), _) => {
                return attachment().map(|(boot_id, diskseq)| Self::Loop { boot_id, diskseq });
            }
            (Some(Bus::Usb), None) => {
                return attachment().map(|(boot_id, diskseq)| Self::Usb { boot_id, diskseq });
            }
            (Some(Bus::Usb), serial) => {
                return Ok(Self::Disk { model: block.model(), serial, wwn: None, namespace: None });
            }
            _ => {}
        }
        let serial = block.serial();
        let wwn = block.text("wwid").or_else(|| block.text("device/wwid"));
        if serial.is_none() && wwn.is_none() {
            return Err(
                "it has no serial number and no WWN, so it cannot be told from another drive",
            );
        }
        Ok(Self::Disk {
            model: block.text("device/model"),
            serial,
            wwn,
            namespace: block.number("nsid"),
        })
    }

    /// One line that differs for any other drive.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::File { inode, born_unix_ns, .. } => {
                format!("file/{inode}/{}", born_unix_ns.unwrap_or(0))
            }
            Self::Loop { boot_id, diskseq } | Self::Usb { boot_id, diskseq } => {
                format!("attached/{boot_id}/{diskseq}")
            }
            Self::Disk { model, serial, wwn, namespace } => {
                let [model, serial, wwn] =
                    [model, serial, wwn].map(|it| it.as_deref().unwrap_or(""));
                format!("disk/{model}/{serial}/{wwn}/{}", namespace.unwrap_or(0))
            }
        }
    }

    /// Each of `blocks` that has an identity.
    pub fn of_each(blocks: Vec<Block>) -> Vec<(Self, Block)> {
        blocks.into_iter().filter_map(|block| Some((Self::of_block(&block).ok()?, block))).collect()
    }

    /// The identity of what is open, or would be, at its canonical `path`.
    pub fn of(path: &Path, metadata: &Metadata) -> Result<(Self, Option<Block>), &'static str> {
        if !metadata.file_type().is_block_device() {
            return Ok((Self::of_file(path, metadata), None));
        }
        let block = Block::of(metadata.rdev()).ok_or("it is no longer attached")?;
        Ok((Self::of_block(&block)?, Some(block)))
    }

    /// The path at which the drive is now.
    pub fn locate(&self) -> Result<PathBuf, String> {
        self.locate_among(&Self::of_each(Block::all()))
    }

    pub fn locate_among(&self, attached: &[(Self, Block)]) -> Result<PathBuf, String> {
        if let Self::File { path, .. } = self {
            return Ok(path.clone());
        }
        let same = attached.iter().filter(|(identity, _)| identity == self).map(|(_, block)| block);
        match &same.collect::<Vec<_>>()[..] {
            [block] => Ok(block.node()),
            [] if matches!(self, Self::Loop { .. }) => {
                Err("its loop device was detached; attach it and enroll it again".to_owned())
            }
            [] if matches!(self, Self::Usb { .. }) => {
                Err("it was unplugged, and its USB bridge cannot show that it is the same drive; \
                     enroll it again"
                    .to_owned())
            }
            [] => Err("no drive with its serial number is attached".to_owned()),
            [one, other, ..] => Err(format!(
                "{} and {} have the same identity; detach one",
                one.node().display(),
                other.node().display()
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::sysfs::tests::block;

    fn nvme(root: &Path, name: &str, serial: &str, namespace: &str) -> Block {
        block(
            root,
            name,
            &[("device/model", "Fast  \n"), ("device/serial", serial), ("nsid", namespace)],
        )
    }

    #[test]
    fn a_drive_is_followed_when_names_swap_and_a_stranger_is_not() {
        let before = tempfile::tempdir().unwrap();
        let after = tempfile::tempdir().unwrap();
        let ours = Identity::of_block(&nvme(before.path(), "nvme0n1", "A", "1")).unwrap();
        let mut blocks =
            vec![nvme(after.path(), "nvme0n1", "B", "1"), nvme(after.path(), "nvme1n1", "A", "2")];
        assert!(
            ours.locate_among(&Identity::of_each(blocks.clone())).unwrap_err().contains("no drive")
        );
        blocks.push(nvme(after.path(), "nvme1n2", "A", "1"));
        assert_eq!(
            ours.locate_among(&Identity::of_each(blocks.clone())).unwrap(),
            Path::new("/dev/nvme1n2")
        );
        blocks.push(nvme(after.path(), "nvme2n1", "A", "1"));
        assert!(
            ours.locate_among(&Identity::of_each(blocks.clone()))
                .unwrap_err()
                .contains("same identity")
        );
    }

    fn with_wwid(root: &Path, name: &str, wwid: &str) -> Block {
        let drive = nvme(root, name, "A", "1");
        fs::write(drive.0.join("wwid"), wwid).unwrap();
        drive
    }

    #[test]
    fn an_nvme_drive_is_found_again_when_its_wwid_has_changed() {
        let root = tempfile::tempdir().unwrap();
        let ours = Identity::of_block(&with_wwid(root.path(), "nvme0n1", "eui.0100")).unwrap();
        let attached = Identity::of_each(vec![with_wwid(root.path(), "nvme1n1", "nvme.1e4b-41")]);
        assert_eq!(ours.locate_among(&attached).unwrap(), Path::new("/dev/nvme1n1"));
    }

    #[test]
    fn nvme_twins_are_refused_though_the_kernel_gave_them_different_wwids() {
        let root = tempfile::tempdir().unwrap();
        let twins = [("nvme0n1", "eui.0100"), ("nvme1n1", "nvme.1e4b-41")];
        let attached = Identity::of_each(twins.map(|it| with_wwid(root.path(), it.0, it.1)).into());
        assert!(attached[0].0.locate_among(&attached).unwrap_err().contains("same identity"));
    }

    #[test]
    fn scsi_volumes_that_share_a_serial_are_told_apart_by_their_wwns() {
        let root = tempfile::tempdir().unwrap();
        let volume = |name, wwid| {
            let attributes = [("device/serial", "controller"), ("device/wwid", wwid)];
            Identity::of_block(&block(root.path(), name, &attributes)).unwrap()
        };
        assert_ne!(volume("sda", "naa.1"), volume("sdb", "naa.2"));
    }

    #[test]
    fn a_drive_with_no_serial_and_a_partition_have_no_identity() {
        let root = tempfile::tempdir().unwrap();
        let sata = block(root.path(), "sda", &[("device/vpd_pg80", "\0\x7f\0\x08  S3Z9  ")]);
        assert_eq!(sata.serial().as_deref(), Some("S3Z9"));
        assert!(
            Identity::of_block(&block(root.path(), "sdb", &[("device/serial", " \n")])).is_err()
        );
        assert!(Identity::of_block(&block(root.path(), "sda1", &[("partition", "1")])).is_err());
    }
}
