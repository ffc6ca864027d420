//! An [`Enrolment`] is the user's permission for ssdrig to overwrite one drive. It is stored as
//! `drives/NAME.toml` in the home (ssdrig's state folder). A *read-only* enrolment permits only
//! reading.
//!
//! # How a read-only enrolment is stored
//!
//! It has no key and no format version of its own, on purpose. The first release passes over a file
//! that it cannot parse, so it would take the drive for one that is not enrolled, and enroll it for
//! writing. The file therefore has format 1, with two marks that make that release stop:
//!
//! - The size has [`READ_ONLY_SIZE_MARK`] added. It matches no drive, so every run is refused.
//! - The path starts with [`READ_ONLY_PATH_MARK`]. It matches no path, so the name cannot be
//!   enrolled again. Any other name is refused because the identity is enrolled already.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use ssdrig_model::drive::{Drive, Outage, OutageKind};
use ssdrig_model::event::Halt;
use ssdrig_model::health::Health;

use super::exclusive::ExclusiveDrive;
use super::facts::{DriveFacts, link_of_block_device, link_of_file};
use super::identity::{AttachedDevice, Identity};
use super::records::DriveRecords;
use super::signatures::Signature;
use super::{path_error, refused, users};
use crate::hardware::DriveQueries;
use crate::hardware::sysfs::BlockDevice;
use crate::{files, timeout};

/// The version of the enrolment file's format. The same number covers the format of the drive's
/// other files, its [records](super::records).
const FORMAT: u32 = 1;

/// The bit that is set in the stored size of a read-only drive. No drive holds 4 EiB.
const READ_ONLY_SIZE_MARK: u64 = 1 << 62;

/// The text before the stored path of a read-only drive. A real path starts with `/`.
const READ_ONLY_PATH_MARK: &str = "read-only:";

pub(super) const ENROLMENT_EXTENSION: &str = "toml";

/// The extension of a small file beside each enrolment. A marker without its enrolment shows that
/// the enrolment was lost, and not removed by `ssdrig unenroll`.
pub(super) const ENROLMENT_MARKER_EXTENSION: &str = "enrolled";

/// What the marker of a read-only enrolment holds, so that the enrolment is known to have been
/// read-only even when it is damaged. Any other marker is empty.
pub(super) const READ_ONLY_MARKER: &[u8] = b"read-only\n";

/// The user's permission for ssdrig to overwrite one drive, or only to read it. The field names are
/// the file's keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    format: u32,
    /// The name by which plans and coordinators refer to the drive.
    pub name: String,
    /// The drive's path when it was enrolled. A device is never looked for at this path, because
    /// the path may since have passed to another device.
    pub path: PathBuf,
    /// The name of the link (a connection that several drives share, such as a PCIe root port) that
    /// the user gave with `--link`. It overrides the name derived from sysfs.
    pub link: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub(super) identity: Identity,
    pub(super) facts: DriveFacts,
    /// The partition tables, file systems and volumes that the user agreed to lose.
    pub(super) signatures: Vec<Signature>,
    /// Whether the drive may only be read. The [module](self) says how this is stored.
    #[serde(skip)]
    pub(super) is_read_only: bool,
    /// Why the drive is unavailable now. Only [`refresh`](Self::refresh) sets this.
    #[serde(skip)]
    outage: Option<Outage>,
}

/// An enrolled drive that was found attached, and whose identity has been confirmed.
#[derive(Debug)]
pub(super) struct LocatedDrive {
    pub path: PathBuf,
    pub metadata: Metadata,
    /// The drive's entry in sysfs. A file has none.
    pub block: Option<BlockDevice>,
}

impl Enrolment {
    pub(super) fn new(name: &str, drive: &ExclusiveDrive, signatures: Vec<Signature>) -> Self {
        Self {
            format: FORMAT,
            name: name.to_owned(),
            path: drive.path.clone(),
            link: None,
            labels: BTreeMap::new(),
            identity: drive.identity.clone(),
            facts: drive.read_facts(),
            signatures,
            is_read_only: false,
            outage: None,
        }
    }

    pub(super) fn new_read_only(
        name: &str,
        path: PathBuf,
        identity: Identity,
        facts: DriveFacts,
    ) -> Self {
        Self {
            format: FORMAT,
            name: name.to_owned(),
            path,
            link: None,
            labels: BTreeMap::new(),
            identity,
            facts,
            signatures: Vec::new(),
            is_read_only: true,
            outage: None,
        }
    }

    /// Returns whether both enrolments allow the same things to be done to the same drive.
    pub(super) fn is_same_permission(&self, other: &Self) -> bool {
        self.identity == other.identity && self.is_read_only == other.is_read_only
    }

    /// Returns whether this enrolment has been removed or replaced since it was read.
    pub(super) fn is_withdrawn(&self, records: &DriveRecords) -> bool {
        let path = records.path(ENROLMENT_EXTENSION);
        match Self::read(&path) {
            Ok(stored) => !stored.is_same_permission(self),
            // A file that is damaged or unreadable does not stop a run. One that is gone does.
            Err(_) => matches!(path.try_exists(), Ok(false)),
        }
    }

    /// Returns the enrolment as its file has it, with the marks of a read-only one.
    fn with_read_only_marks(&self) -> Self {
        let mut stored = self.clone();
        if self.is_read_only {
            stored.facts.size_bytes |= READ_ONLY_SIZE_MARK;
            let mut path = OsString::from(READ_ONLY_PATH_MARK);
            path.push(&self.path);
            stored.path = path.into();
        }
        stored
    }

    /// Undoes [`with_read_only_marks`](Self::with_read_only_marks). Either mark is enough, so that
    /// damage to one of them never makes the drive writable.
    fn without_read_only_marks(mut self) -> Self {
        if self.facts.size_bytes & READ_ONLY_SIZE_MARK != 0 {
            self.facts.size_bytes &= !READ_ONLY_SIZE_MARK;
            self.is_read_only = true;
        }
        if let Some(path) = self.path.to_string_lossy().strip_prefix(READ_ONLY_PATH_MARK) {
            self.path = path.into();
            self.is_read_only = true;
        }
        self
    }

    /// Reads the enrolment file at `path`. A file that is damaged, or of another format, is
    /// refused.
    pub(super) fn read(path: &Path) -> Result<Self, Halt> {
        #[derive(Deserialize)]
        struct FormatOnly {
            format: u32,
        }

        let damaged = |why: &str| {
            refused(format!("{} is damaged ({why}); enroll the drive again", path.display()))
        };
        let text = fs::read_to_string(path).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => damaged("it is not text"),
            _ => refused(path_error(path, error)),
        })?;

        // The format is read first, so that a newer release's file is not reported as damaged.
        let FormatOnly { format } =
            toml::from_str(&text).map_err(|error| damaged(error.message()))?;
        if format != FORMAT {
            return Err(refused(format!(
                "{} has format {format}, and this ssdrig reads {FORMAT}; \
                 upgrade it, unless the file is damaged",
                path.display()
            )));
        }
        files::check_checksum(&text).map_err(damaged)?;
        let enrolment: Self = toml::from_str(&text).map_err(|error| damaged(error.message()))?;

        // The checksum does not cover the file's name, and a file that was edited by hand has no
        // checksum. So two fields are checked here: the name, because the drive's lock file and
        // records are named after it, and the sector size, because it is used as a divisor.
        let name_matches_file = path.file_stem() == Some(enrolment.name.as_ref());
        if !name_matches_file || !enrolment.facts.sector_bytes.is_power_of_two() {
            return Err(damaged("it was renamed or edited"));
        }
        Ok(enrolment.without_read_only_marks())
    }

    /// Writes the enrolment file durably, and then its marker. In the other order, a crash between
    /// the two would look like a lost enrolment.
    pub(super) fn save(&self, records: &DriveRecords) -> Result<(), String> {
        let path = records.path(ENROLMENT_EXTENSION);
        let failed = |error| path_error(&path, error);
        let text =
            toml::to_string(&self.with_read_only_marks()).map_err(|error| error.to_string())?;
        let _locked_file = files::write_atomically(&path, files::with_checksum(&text).as_bytes())
            .map_err(failed)?;
        let marker = if self.is_read_only { READ_ONLY_MARKER } else { &[] };
        files::write_atomically(&records.path(ENROLMENT_MARKER_EXTENSION), marker)
            .map_err(failed)?;
        Ok(())
    }

    /// Updates the drive's outage (why it is unavailable, if it is), and also its link and firmware
    /// if it is attached. The stored link may be stale, because a reboot can change the PCI
    /// addresses and device numbers that links are named after.
    pub(super) fn refresh(&mut self, attached: &[AttachedDevice], records: &DriveRecords) {
        let located = self.find_among(attached);
        if let Ok(LocatedDrive { metadata, block, .. }) = &located {
            self.facts.link = match block {
                Some(block) => link_of_block_device(block),
                None => link_of_file(metadata),
            };
            self.facts.firmware = block.as_ref().and_then(BlockDevice::firmware);
        }
        self.outage = current_outage(records, located.err());
    }

    /// Finds this drive among the `attached` devices, or at its path if it is a file. The drive is
    /// not opened.
    pub(super) fn find_among(&self, attached: &[AttachedDevice]) -> Result<LocatedDrive, String> {
        let path = self.identity.locate_among(attached)?;
        let metadata = path.metadata().map_err(|error| path_error(&path, error))?;
        let block = self.confirm_identity(&path, &metadata)?;
        Ok(LocatedDrive { path, metadata, block })
    }

    /// Checks that `metadata` belongs to this drive. Returns the drive's entry in sysfs, unless the
    /// drive is a file.
    pub(super) fn confirm_identity(
        &self,
        path: &Path,
        metadata: &Metadata,
    ) -> Result<Option<BlockDevice>, String> {
        let (identity, block) = Identity::from_metadata(path, metadata)?;
        if identity != self.identity {
            return Err(format!("{} is not the one that was enrolled", path.display()));
        }
        Ok(block)
    }

    /// Returns the shell command that enrolls whatever is at `path` now, with this enrolment's
    /// name, link and labels.
    pub(super) fn command_to_enroll_again(&self, path: &Path) -> String {
        let path = path.to_string_lossy();
        let labels: Vec<_> =
            self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();

        let mut words = vec!["ssdrig", "enroll", &path, "--name", &self.name, "--overwrite"];
        if let Some(link) = &self.link {
            words.extend(["--link", link]);
        }
        for label in &labels {
            words.extend(["--label", label]);
        }
        shlex::try_join(words).unwrap_or_default()
    }

    /// Describes the drive for inventories and reports, as a drive of `host`.
    pub fn drive(&self, host: &str) -> Drive {
        let drive = self.facts.to_drive(host, &self.name, Some(&self.identity));
        let link = self.link.clone().unwrap_or(drive.link);
        Drive {
            labels: self.labels.clone(),
            link,
            is_read_only: self.is_read_only,
            outage: self.outage.clone(),
            ..drive
        }
    }

    /// Reads the drive's health under a timeout. This does not need exclusive use of the drive,
    /// because the drive is opened read-only.
    pub(crate) fn health(&self) -> Health {
        let enrolment = self.clone();
        timeout::run_drive_command(move || enrolment.read_health()).unwrap_or_else(Health::unknown)
    }

    fn read_health(&self) -> Result<Health, String> {
        let path = self.find_among(&AttachedDevice::all())?.path;
        let failed = |error| path_error(&path, error);
        let file = File::open(&path).map_err(failed)?;
        let block = self.confirm_identity(&path, &file.metadata().map_err(failed)?)?;
        let health = DriveQueries { file: file.into(), block }.health()?;

        // smartctl opens the drive by its path, so the reading counts only if that path still leads
        // to this drive.
        self.confirm_identity(&path, &path.metadata().map_err(failed)?)?;
        Ok(health)
    }
}

/// Returns why a drive cannot be given to a run now, or `None` if it can. `why_missing` is present
/// if the drive is not attached.
fn current_outage(records: &DriveRecords, why_missing: Option<String>) -> Option<Outage> {
    let holder_pid = records.holder_pid();
    if let Some(quarantine) = records.quarantine() {
        if let Some(key) = quarantine.holder() {
            // The lab must know that a drive is missing here, to look for it on another machine.
            return Some(match why_missing {
                Some(reason) if holder_pid.is_none() => {
                    Outage { kind: OutageKind::Missing, reason }
                }
                _ => Outage { kind: OutageKind::Holding(key), reason: quarantine.reason },
            });
        }
        // A quarantine keeps runs off a drive until `ssdrig release`. Every erase has one on record
        // while it runs, in case of a crash. An erase's quarantine is reported only if the process
        // that began the erase is gone.
        let is_being_erased = quarantine.erasing && holder_pid.is_some();
        if !is_being_erased {
            return Some(Outage { kind: OutageKind::Quarantined, reason: quarantine.reason });
        }
    }

    match holder_pid {
        Some(pid) if pid == std::process::id() => None,
        Some(pid) => {
            let reason = format!("{} has it", users::describe_process(pid));
            Some(Outage { kind: OutageKind::Held, reason })
        }
        None => why_missing.map(|reason| Outage { kind: OutageKind::Missing, reason }),
    }
}
