//! Lists this machine's drives, enrolled or not, for `ssdrig scan`. A scan changes nothing.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use ssdrig_model::drive::Drive;

use super::facts::DriveFacts;
use super::identity::{AttachedDevice, Identity};
use super::users::other_users;
use super::{Enrolment, Enrolments};
use crate::hardware::DriveQueries;
use crate::hardware::sysfs::{BlockDevice, Bus};

/// One drive that a scan found.
#[derive(Debug)]
pub struct ScannedDrive {
    /// The drive's node in `/dev`.
    pub path: PathBuf,
    /// The drive's description, under the name that `ssdrig enroll` gave it, or else under the
    /// kernel's name for it.
    pub drive: Drive,
    pub is_enrolled: bool,
    /// A description of each mount, volume or process that is using the drive, such as "/dev/sda1
    /// is mounted on /mnt".
    pub users: Vec<String>,
    /// Why the drive cannot be told from another one, and so cannot be enrolled.
    pub identity_problem: Option<String>,
    /// Why the kernel would refuse writes to the drive, or `None` if it would accept them.
    pub write_obstacle: Option<&'static str>,
}

impl Enrolments {
    /// Returns every drive and attached loop device on this machine, as drives of `host`.
    pub fn scan(&self, host: &str) -> Vec<ScannedDrive> {
        let mut blocks: Vec<_> =
            BlockDevice::all().into_iter().filter(BlockDevice::is_drive).collect();
        // Shorter names come first, so that `sdz` is before `sdaa`, and `loop2` before `loop10`.
        blocks.sort_by_key(|block| {
            let name = block.name();
            let stem_length = name.trim_end_matches(char::is_numeric).len();
            (stem_length, name.len(), name)
        });

        let attached = AttachedDevice::identify(&blocks);
        let enrolments = self.list_readable();
        blocks.iter().map(|block| scan_drive(block, host, &attached, &enrolments)).collect()
    }
}

fn scan_drive(
    block: &BlockDevice,
    host: &str,
    attached: &[AttachedDevice],
    enrolments: &[Enrolment],
) -> ScannedDrive {
    let path = block.dev_path();
    let identity = Identity::from_sysfs(block);
    let mut drive = read_facts(block).to_drive(host, &block.name(), identity.as_ref().ok());

    let enrolment =
        enrolments.iter().find(|enrolment| identity.as_ref() == Ok(&enrolment.identity));
    if let Some(enrolment) = enrolment {
        let Drive { name, labels, link, is_read_only, outage, .. } = enrolment.drive(host);
        drive = Drive { name, labels, link, is_read_only, outage, ..drive };
    }

    let write_obstacle = block.write_obstacle();
    let users = match path.metadata() {
        Ok(metadata) => other_users(&metadata, Some(block)),
        Err(_) => Vec::new(),
    };
    let identity_problem = match identity {
        Ok(identity) => identity.locate_among(attached).err(),
        Err(why) => Some(why.to_owned()),
    };
    ScannedDrive {
        path,
        drive,
        is_enrolled: enrolment.is_some(),
        users,
        identity_problem,
        write_obstacle,
    }
}

/// Reads a drive's facts (its model, size and so on) from sysfs, and asks the drive for its
/// capabilities where that is safe.
fn read_facts(block: &BlockDevice) -> DriveFacts {
    let facts = DriveFacts::from_sysfs(block);
    // These devices take no NVMe, ATA or SCSI commands.
    if matches!(block.bus(), None | Some(Bus::Loop | Bus::Virtio)) {
        return facts;
    }

    let file = match File::open(block.dev_path()) {
        Ok(file) => file,
        Err(error) => {
            return facts.with_unknown_capabilities(format!("it could not be queried: {error}"));
        }
    };
    // A drive that a run has locked gets no commands, because a command could interrupt an erase.
    if file.try_lock_shared().is_err() {
        return facts.with_unknown_capabilities("it is in a run, and was not queried".to_owned());
    }
    facts.with_capabilities(DriveQueries { file: Arc::new(file), block: Some(block.clone()) })
}
