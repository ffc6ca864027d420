//! The properties of a drive other than its identity: its model, size, capabilities and link (the
//! connection that it shares with other drives).

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{self, AtFlags, FallocateFlags, StatxFlags};
use serde::{Deserialize, Serialize};
use ssdrig_model::drive::{Drive, EraseMethod, EraseSupport, Medium, WriteCacheSupport};

use super::identity::Identity;
use crate::hardware::sysfs::{BlockDevice, KERNEL_SECTOR_BYTES};
use crate::hardware::{DriveControls, DriveQueries, WritableFile};
use crate::timeout;

/// The sector size that is assumed where Linux reports none. Every file system accepts direct I/O
/// that is aligned to it.
const DEFAULT_SECTOR_BYTES: u32 = 4096;

/// The properties of a drive that its enrolment (the user's saved permission to overwrite it)
/// stores, so that the drive can be described without opening it. The field names are keys of the
/// enrolment file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DriveFacts {
    bus: Option<String>,
    model: String,
    pub firmware: Option<String>,
    /// The name of the connection that the drive shares with others, such as a PCIe root port.
    pub link: String,
    pub size_bytes: u64,
    pub sector_bytes: u32,
    pub can_trim: bool,
    /// The name of each [`EraseMethod`] that the drive offers.
    erase_methods: Vec<String>,
    /// Why an erase method cannot be used, or why the drive could not be asked for its methods.
    erase_obstacle: Option<String>,
    /// Whether the write cache can be switched, as the name of a [`WriteCacheSupport`] variant.
    cache: Option<String>,
    /// Whether the drive has self-tests, if it has been asked. This is not stored, because the
    /// first release would pass over an enrolment with a key that it does not know.
    #[serde(skip)]
    can_self_test: Option<bool>,
}

impl DriveFacts {
    /// Returns the facts that sysfs has. The drive is not opened.
    pub fn from_sysfs(block: &BlockDevice) -> Self {
        let model = if block.backing_file().is_some() {
            "loop device".to_owned()
        } else {
            block.model().unwrap_or_else(|| "unknown".to_owned())
        };
        let logical_block_bytes = block.read_number("queue/logical_block_size");
        Self {
            bus: block.bus().map(|bus| bus.name().to_owned()),
            model,
            firmware: block.firmware(),
            link: link_of_block_device(block),
            size_bytes: block.read_number("size").unwrap_or(0) * KERNEL_SECTOR_BYTES,
            sector_bytes: logical_block_bytes.map_or(DEFAULT_SECTOR_BYTES, |bytes| bytes as u32),
            can_trim: block.read_number("queue/discard_max_bytes").is_some_and(|bytes| bytes > 0),
            ..Self::default()
        }
    }

    /// Returns all the facts of a device or file that is open for writing.
    pub fn from_open_drive(controls: &DriveControls, metadata: &Metadata, size_bytes: u64) -> Self {
        match &controls.block {
            Some(block) => {
                Self { size_bytes, ..Self::from_sysfs(block) }.with_capabilities(controls.queries())
            }
            None => Self::from_writable_file(&controls.file, metadata, size_bytes),
        }
    }

    /// Returns the facts of a regular file that can be had without changing it.
    pub fn from_file(file: &File, metadata: &Metadata, size_bytes: u64) -> Self {
        // A file's sector size is the alignment that its file system needs for direct I/O.
        let sector_bytes = match fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
            Ok(statx) if statx.stx_dio_offset_align >= 512 => statx.stx_dio_offset_align,
            _ => DEFAULT_SECTOR_BYTES,
        };
        Self {
            model: "file".to_owned(),
            link: link_of_file(metadata),
            size_bytes,
            sector_bytes,
            can_self_test: Some(false),
            ..Self::default()
        }
    }

    /// Returns all the facts of a regular file that is open for writing.
    pub fn from_writable_file(file: &WritableFile, metadata: &Metadata, size_bytes: u64) -> Self {
        // A file is trimmed by punching holes. Punching one past the end of the file shows whether
        // the file system can do that, and changes no data.
        let punch_hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let past_the_end = size_bytes.next_multiple_of(1 << 20);
        let can_trim = fs::fallocate(&**file, punch_hole, past_the_end, 4096).is_ok();
        // The file's time of modification must go on saying when its data last changed.
        if let Ok(modified) = metadata.modified() {
            let _ = file.set_modified(modified);
        }
        Self { can_trim, ..Self::from_file(file, metadata, size_bytes) }
    }

    /// Adds the drive's erase methods, and its support for the write cache and self-tests. Finding
    /// them out takes commands to the drive, which are sent under a timeout.
    pub fn with_capabilities(self, queries: DriveQueries) -> Self {
        let query = move || {
            Ok((queries.erase_support(), queries.write_cache_support(), queries.can_self_test()))
        };
        match timeout::run_drive_command(query) {
            Ok((EraseSupport { methods, obstacle }, cache, can_self_test)) => Self {
                can_self_test,
                erase_methods: methods.iter().map(|method| method.name().to_owned()).collect(),
                erase_obstacle: obstacle,
                cache: Some(cache.name().to_owned()),
                ..self
            },
            Err(why) => self.with_unknown_capabilities(why),
        }
    }

    /// Records `why` the drive's erase methods and write-cache support could not be read.
    pub fn with_unknown_capabilities(self, why: String) -> Self {
        Self { erase_obstacle: Some(why), ..self }
    }

    /// Describes the drive for inventories and reports. The fields that are not facts (`labels`,
    /// `is_read_only`, `outage` and `setup`) are left empty. `identity` is `None` for a drive that
    /// cannot be identified.
    pub fn to_drive(&self, host: &str, name: &str, identity: Option<&Identity>) -> Drive {
        let (medium, serial) = match identity {
            Some(Identity::Disk { serial, .. }) => (Medium::Device, serial.clone()),
            Some(Identity::File { .. } | Identity::Loop { .. }) => (Medium::File, None),
            Some(Identity::Usb { .. }) | None => (Medium::Device, None),
        };
        let methods = self
            .erase_methods
            .iter()
            .filter_map(|method| find_by_name(&EraseMethod::NAMES, method))
            .collect();
        let cache =
            self.cache.as_ref().and_then(|cache| find_by_name(&WriteCacheSupport::NAMES, cache));
        let partial_sector_bytes = self.size_bytes % u64::from(self.sector_bytes);

        Drive {
            host: host.to_owned(),
            name: name.to_owned(),
            identity: identity.map(Identity::fingerprint).unwrap_or_default(),
            medium,
            bus: self.bus.clone(),
            model: self.model.clone(),
            serial,
            firmware: self.firmware.clone(),
            labels: Default::default(),
            link: self.link.clone(),
            capacity_bytes: self.size_bytes - partial_sector_bytes,
            sector_bytes: self.sector_bytes,
            is_read_only: false,
            can_trim: self.can_trim,
            can_self_test: if medium == Medium::File { Some(false) } else { self.can_self_test },
            erase_support: EraseSupport { methods, obstacle: self.erase_obstacle.clone() },
            cache: cache.unwrap_or_default(),
            machine: Some(crate::hardware::machine_description().to_owned()),
            outage: None,
            setup: None,
            look: None,
        }
    }
}

fn find_by_name<T: Copy>(table: &[(&str, T)], wanted: &str) -> Option<T> {
    table.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
}

/// Names a file's link after its file system, because all the files on a file system share the
/// drives under it.
pub(super) fn link_of_file(metadata: &Metadata) -> String {
    format!("fs-{}:{}", fs::major(metadata.dev()), fs::minor(metadata.dev()))
}

/// Names a device's link. A loop device has its backing file's link, and the link of a device on
/// PCI is the topmost PCI function above it, such as a root port. Any other device shares nothing,
/// so its link is its own name.
pub(super) fn link_of_block_device(block: &BlockDevice) -> String {
    if let Some(backing_file) = block.backing_file()
        && let Ok(metadata) = backing_file.metadata()
    {
        return link_of_file(&metadata);
    }
    block.pci_root().unwrap_or_else(|| block.name())
}
