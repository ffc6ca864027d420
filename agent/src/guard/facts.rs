//! What is known of a drive, beside its identity.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{self, AtFlags, FallocateFlags, StatxFlags};
use serde::{Deserialize, Serialize};
use ssdrig_model::drive::{Cache, Drive, EraseMethod, Erasing, Medium};

use super::identity::Identity;
use crate::errand;
use crate::hardware::Controls;
use crate::hardware::sysfs::{Block, Bus};

/// The sector of a file whose file system does not say: a size that every one of them takes.
const SAFE_SECTOR_BYTES: u32 = 4096;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Facts {
    bus: Option<String>,
    model: String,
    pub firmware: Option<String>,
    pub link: String,
    pub size_bytes: u64,
    pub sector_bytes: u32,
    can_trim: bool,
    /// By their names.
    erase_methods: Vec<String>,
    erase_obstacle: Option<String>,
    cache: Option<String>,
}

impl Facts {
    /// All that sysfs tells, without opening the drive.
    pub fn of_block(block: &Block) -> Self {
        let model =
            block.backing_file().map(|_| "loop device".to_owned()).or_else(|| block.model());
        Self {
            bus: block.bus().map(Bus::name),
            model: model.unwrap_or_else(|| "unknown".to_owned()),
            firmware: block.firmware(),
            link: link_of_block(block),
            size_bytes: block.number("size").unwrap_or(0) * 512,
            sector_bytes: block
                .number("queue/logical_block_size")
                .map_or(SAFE_SECTOR_BYTES, |it| it as u32),
            can_trim: block.number("queue/discard_max_bytes") > Some(0),
            ..Self::default()
        }
    }

    /// Of a drive that is open for writing.
    pub fn of(controls: &Controls, metadata: &Metadata, size_bytes: u64) -> Self {
        if let Some(block) = &controls.block {
            return Self { size_bytes, ..Self::of_block(block) }.with_answers(controls);
        }
        // A hole past the end changes nothing, and shows whether holes can be made.
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let past_the_end = size_bytes.next_multiple_of(1 << 20);
        let statx = fs::statx(&controls.file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN);
        let alignment = statx.ok().map(|statx| statx.stx_dio_offset_align);
        Self {
            model: "file".to_owned(),
            link: link_of_file(metadata),
            size_bytes,
            sector_bytes: alignment.filter(|bytes| *bytes >= 512).unwrap_or(SAFE_SECTOR_BYTES),
            can_trim: fs::fallocate(&controls.file, hole, past_the_end, 4096).is_ok(),
            ..Self::default()
        }
    }

    /// Adds what only the drive itself can tell.
    pub fn with_answers(self, controls: &Controls) -> Self {
        let controls = controls.clone();
        match errand::ask(move || Ok((controls.erasing(), controls.cache()))) {
            Ok((Erasing { methods, obstacle }, cache)) => Self {
                erase_methods: methods.iter().map(|it| it.name().to_owned()).collect(),
                erase_obstacle: obstacle,
                cache: Some(cache.name().to_owned()),
                ..self
            },
            Err(why) => self.without_answers(why),
        }
    }

    pub fn without_answers(self, why: String) -> Self {
        Self { erase_obstacle: Some(why), ..self }
    }

    pub fn drive(&self, host: &str, name: &str, identity: Option<&Identity>) -> Drive {
        fn named<T: Copy>(names: &[(&str, T)], name: &str) -> Option<T> {
            names.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
        }
        let (medium, serial) = match identity {
            Some(Identity::Disk { serial, .. }) => (Medium::Device, serial.clone()),
            Some(Identity::File { .. } | Identity::Loop { .. }) => (Medium::File, None),
            Some(Identity::Usb { .. }) | None => (Medium::Device, None),
        };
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
            capacity_bytes: self.size_bytes - self.size_bytes % u64::from(self.sector_bytes),
            sector_bytes: self.sector_bytes,
            can_trim: self.can_trim,
            erasing: Erasing {
                methods: self
                    .erase_methods
                    .iter()
                    .filter_map(|it| named(&EraseMethod::NAMES, it))
                    .collect(),
                obstacle: self.erase_obstacle.clone(),
            },
            cache: self.cache.as_ref().and_then(|it| named(&Cache::NAMES, it)).unwrap_or_default(),
            machine: Some(crate::hardware::machine().to_owned()),
            outage: None,
            setup: None,
        }
    }
}

/// Files on one file system share whatever is under that.
pub(super) fn link_of_file(metadata: &Metadata) -> String {
    format!("fs-{}:{}", fs::major(metadata.dev()), fs::minor(metadata.dev()))
}

pub(super) fn link_of_block(block: &Block) -> String {
    let backing = block.backing_file().and_then(|file| file.metadata().ok());
    backing.as_ref().map(link_of_file).or_else(|| block.pci_root()).unwrap_or_else(|| block.name())
}
