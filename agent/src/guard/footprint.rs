//! Finds everything in which a drive's data lies, so that one drive is recognised under its other
//! names: a hard link, a partition, a loop device on top of it, or a volume that is built on it.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::Enrolment;
use super::identity::AttachedDevice;
use super::users::backing_device;
use crate::hardware::FileId;
use crate::hardware::sysfs::BlockDevice;

/// A device or file, and all that is under it. The search stops at a regular file: a file does not
/// count as a name of the disk that its file system is on.
#[derive(Debug, Default)]
pub(super) struct Footprint {
    /// The whole disks. A partition counts as the disk that it is on.
    disks: Vec<BlockDevice>,
    file_ids: Vec<FileId>,
    /// The metadata of those files that could be reached by a path.
    files: Vec<Metadata>,
}

impl Footprint {
    /// Returns the footprint of the device or file that has this `metadata`.
    pub fn find(metadata: &Metadata) -> Self {
        let mut footprint = Self::default();
        if !metadata.file_type().is_block_device() {
            footprint.file_ids.push(metadata.into());
            footprint.files.push(metadata.clone());
        } else if let Some(block) = BlockDevice::from_device_number(metadata.rdev()) {
            footprint.add_device(&block);
        }
        footprint
    }

    fn add_device(&mut self, block: &BlockDevice) {
        let disk = block.whole_disk();
        if self.disks.contains(&disk) {
            return;
        }
        self.disks.push(disk.clone());

        for member in disk.members() {
            self.add_device(&member);
        }
        if let Some(backing_device) = backing_device(&disk) {
            self.add_device(&backing_device);
        } else if let Some(path) = disk.backing_file() {
            self.file_ids.extend(disk.backing_file_id());
            self.files.extend(path.metadata());
        }
    }

    /// Returns whether any of this data is also that of an enrolled drive.
    pub fn overlaps_enrolled(&self, enrolment: &Enrolment, attached: &[AttachedDevice]) -> bool {
        // A file is recognised even if it has lost the path at which it was enrolled, and a disk
        // even if another disk has the same identity.
        if self.files.iter().any(|file| enrolment.identity.is_same_file(file)) {
            return true;
        }
        let mut enrolled = Self::default();
        for device in attached.iter().filter(|device| device.identity == enrolment.identity) {
            enrolled.add_device(&device.block);
        }
        self.disks.iter().any(|disk| enrolled.disks.contains(disk))
            || self.file_ids.iter().any(|file| enrolled.file_ids.contains(file))
    }
}
