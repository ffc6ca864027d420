//! [`Enrolments`] is the set of drives that ssdrig may overwrite on this machine. An *enrolment* is
//! the user's permission to overwrite one drive, or only to read it. Each is a TOML file in the
//! folder `drives` of the home (ssdrig's state folder).

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::RunKey;
use ssdrig_model::text::{Complaint, check_name};

use super::contents::DriveContents;
use super::enrolment::{
    ENROLMENT_EXTENSION, ENROLMENT_MARKER_EXTENSION, Enrolment, READ_ONLY_MARKER,
};
use super::exclusive::ExclusiveDrive;
use super::identity::{AttachedDevice, Identity};
use super::read_claim::ReadClaim;
use super::read_only::ReadOnlyDrive;
use super::records::{DriveRecords, QUARANTINE_EXTENSION};
use super::requests::Released;
use super::{
    Claim, MIN_DRIVE_BYTES, WriteClaim, path_error, refused, rig_failed, usage_error, users,
};
use crate::files;
use crate::hardware::sysfs::BlockDevice;
use crate::hardware::{DriveControls, FileId};

/// The enrolled drives of one home. Nothing is cached: each method reads the files again.
///
/// Enrolling takes two calls. [`examine`](Self::examine) opens the drive and reports what it holds,
/// and once the user has agreed to lose that, [`add`](Self::add) saves the enrolment. For a
/// read-only enrolment, the first call is [`examine_read_only`](Self::examine_read_only).
#[derive(Debug, Clone)]
pub struct Enrolments {
    folder: PathBuf,
}

/// A drive that has passed the checks for enrolment, and awaits the user's decision.
#[derive(Debug)]
pub struct Candidate {
    /// The enrolment that [`Enrolments::add`] will save. The caller may set its labels, and the
    /// name of the shared link (such as a PCIe root port) that the drive is on.
    pub enrolment: Enrolment,
    /// What the user would lose. It is `None` for a read-only enrolment, which risks nothing.
    pub contents: Option<DriveContents>,
    /// Why the kernel would refuse writes to the drive, or `None` if it would accept them.
    pub write_obstacle: Option<&'static str>,
    /// A drive that is to be written stays open exclusively, so that nothing mounts it while the
    /// user decides.
    _held_open: Option<DriveControls>,
}

impl Enrolments {
    pub fn in_home(home: &Path) -> Self {
        Self { folder: home.join("drives") }
    }

    /// Returns each enrolment with its current outage (why the drive is unavailable, if it is), and
    /// an error for each one that is damaged or lost.
    pub fn list(&self) -> Vec<Result<Enrolment, Halt>> {
        let paths = match files::list(&self.folder, ENROLMENT_EXTENSION) {
            Ok(paths) => paths,
            Err(error) => return vec![Err(self.folder_error(error))],
        };
        // An agent lists its drives twice a second, so sysfs is read only if there are any.
        let attached = if paths.is_empty() { Vec::new() } else { AttachedDevice::all() };
        let lost = self.find_lost_enrolments();

        let mut listed = Vec::new();
        for path in &paths {
            let mut result = Enrolment::read(path);
            if let Ok(enrolment) = &mut result {
                enrolment.refresh(&attached, &self.records(&enrolment.name));
            }
            listed.push(result);
        }
        listed.extend(lost.into_iter().map(Err));
        listed
    }

    /// Returns the enrolments that can be read, and leaves out the others.
    pub(super) fn list_readable(&self) -> Vec<Enrolment> {
        self.list().into_iter().filter_map(Result::ok).collect()
    }

    /// Returns the names of the read-only enrolments, including those that are damaged or lost.
    pub(super) fn read_only_names(&self) -> Result<Vec<String>, Halt> {
        let markers = files::list(&self.folder, ENROLMENT_MARKER_EXTENSION);
        let mut names = Vec::new();
        for marker in markers.map_err(|error| self.folder_error(error))? {
            if fs::read(&marker).is_ok_and(|contents| contents == READ_ONLY_MARKER) {
                names.push(marker.file_stem().unwrap_or_default().to_string_lossy().into_owned());
            }
        }
        Ok(names)
    }

    /// Returns an error for each enrolment whose file is gone, though it was never unenrolled.
    fn find_lost_enrolments(&self) -> Vec<Halt> {
        let mut lost = Vec::new();
        for marker in files::list(&self.folder, ENROLMENT_MARKER_EXTENSION).unwrap_or_default() {
            // Each enrolment has a marker file beside it. The marker is tested again after
            // the enrolment, so that a removal in progress never looks like a loss: `remove`
            // deletes the marker first.
            let path = marker.with_extension(ENROLMENT_EXTENSION);
            if !path.exists() && marker.exists() {
                let advice = "enroll the drive again, or unenroll it";
                lost.push(refused(format!("{} is missing; {advice}", path.display())));
            }
        }
        lost
    }

    /// Returns the enrolment of this `name` as it is stored, without looking for the drive.
    pub fn get(&self, name: &str) -> Result<Enrolment, Halt> {
        // The name is validated first because it becomes part of a path, and it may have come from
        // a coordinator.
        if check_name(name).is_ok() && self.enrolment_path(name).exists() {
            return Enrolment::read(&self.enrolment_path(name));
        }

        let enrolments = self.list_readable();
        let names = enrolments.iter().map(|enrolment| enrolment.name.as_str());
        let help = Complaint::unknown("drive", name, names).help;
        let help = help.unwrap_or_else(|| "enroll it first: ssdrig enroll PATH --name NAME".into());
        Err(refused(format!("`{name}` is not the name of a drive enrolled here; {help}")))
    }

    /// Opens the drive of this `name` for a run, if it is still the enrolled drive and is free.
    /// The drive counts as free if only the verifiable run with the key `holder` holds it.
    pub(crate) fn claim(&self, name: &str, holder: Option<RunKey>) -> Result<Claim, Halt> {
        let enrolment = self.get(name)?;
        let claimed = if enrolment.is_read_only {
            ReadClaim::take_enrolled(enrolment, self.records(name), holder).map(Claim::from)
        } else {
            self.claim_for_writing(enrolment, holder).map(Claim::Writable)
        };
        claimed.map_err(|halt| refused(format!("drive {name} is refused: {halt}")))
    }

    fn claim_for_writing(
        &self,
        enrolment: Enrolment,
        holder: Option<RunKey>,
    ) -> Result<WriteClaim, Halt> {
        // Enrolling makes the same check, but the first release knows a file only by its path, and
        // may have enrolled another hard link to it.
        if let Ok(located) = enrolment.find_among(&AttachedDevice::all()) {
            self.refuse_if_read_only(&located.path)?;
            self.refuse_if_held_under_another_name(&enrolment.name, &located.path, holder)?;
        }
        let records = self.records(&enrolment.name);
        WriteClaim::take(enrolment, records, holder)
    }

    /// Refuses the drive `name`, at `path`, if a verifiable run other than `holder` holds any of its
    /// data through another enrolment: a hard link, a file that was moved, or a loop device.
    fn refuse_if_held_under_another_name(
        &self,
        name: &str,
        path: &Path,
        holder: Option<RunKey>,
    ) -> Result<(), Halt> {
        // Most homes have no hold or quarantine, and need no search.
        if files::list(&self.folder, QUARANTINE_EXTENSION).is_ok_and(|records| records.is_empty()) {
            return Ok(());
        }
        for other in self.sharing_data_with(path).iter().filter(|other| other.name != name) {
            if let Some(hold) = self.records(&other.name).quarantine()
                && hold.holder().is_some_and(|key| Some(key) != holder)
            {
                return Err(refused(format!(
                    "it is also enrolled as {0}, and {1}. To give that data up, run \
                     `ssdrig release {0}`",
                    other.name, hold.reason
                )));
            }
        }
        Ok(())
    }

    /// Returns the name of the enrolled drive that is the file with this `metadata`, or is a loop
    /// device backed by that file. Inodes are compared, because a file can have many paths.
    pub fn name_of_file(&self, metadata: &Metadata) -> Option<String> {
        let attached = AttachedDevice::all();
        for enrolment in self.list_readable() {
            if enrolment.identity.is_same_file(metadata) {
                return Some(enrolment.name);
            }
            if let Ok(located) = enrolment.find_among(&attached)
                && let Some(block) = located.block
                && block.backing_file_id() == Some(FileId::from(metadata))
            {
                return Some(enrolment.name);
            }
        }
        None
    }

    /// Whether the existing file at `path` is an enrolment, or another record of a drive.
    pub fn is_own_file(&self, path: &Path) -> bool {
        let (Ok(path), Ok(folder)) = (path.canonicalize(), self.folder.canonicalize()) else {
            return false;
        };
        path.starts_with(folder)
    }

    /// Checks that `name` is valid, and may be given to the drive at `path`. A drive that is
    /// enrolled again at the same path may keep its name.
    pub fn check_name(&self, name: &str, path: &Path) -> Result<(), Halt> {
        check_name(name).map_err(usage_error)?;

        // With `--create` the path does not exist yet, and so cannot be made canonical.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        for other in self.list_readable() {
            let is_enrolled_again = other.name == name && Some(&other.path) == path.as_ref();
            if other.name.eq_ignore_ascii_case(name) && !is_enrolled_again {
                return Err(usage_error(format!(
                    "the name {0} is taken by {1}; choose another, or run `ssdrig unenroll {0}`",
                    other.name,
                    other.path.display()
                )));
            }
        }

        // A run can still hold a name that was unenrolled. Whatever that run records about its
        // drive, such as a quarantine, would then apply to the new drive.
        if let Some(pid) = self.records(name).holder_pid() {
            return Err(refused(format!(
                "the name {name} is in use: {} has it; let its run end first",
                users::describe_process(pid)
            )));
        }
        Ok(())
    }

    /// Checks that the drive at `path` can be enrolled as `name`, and finds out what it holds.
    /// Nothing is changed or saved.
    pub fn examine(&self, path: &Path, name: &str) -> Result<Candidate, Halt> {
        // This comes first, so that a read-only drive is not even opened for writing.
        self.check_may_be_writable(name, path)?;
        self.check_name(name, path)?;
        let drive = ExclusiveDrive::open(path)?;
        let shown = drive.path.display();

        self.check_identity(&drive.identity, &drive.path, name)?;

        // A read-only or zoned drive can be enrolled for plans that only read. A drive to which
        // Linux gives a size of 0 cannot even be read.
        let write_obstacle = drive.controls.block.as_ref().and_then(BlockDevice::write_obstacle);
        if drive.size_bytes == 0
            && let Some(obstacle) = write_obstacle
        {
            return Err(refused(format!("{shown} cannot be tested: {obstacle}")));
        }

        let contents = DriveContents::read(&drive.controls.file, drive.size_bytes)
            .map_err(|error| refused(format!("{shown} cannot be read: {error}")))?;
        if drive.size_bytes < MIN_DRIVE_BYTES {
            let outcome = if contents.holds_data { Outcome::Refused } else { Outcome::BadPlan };
            let reason =
                format!("{shown} is smaller than 1MiB; make a test file with --create SIZE");
            return Err(Halt::new(outcome, reason));
        }

        let enrolment = Enrolment::new(name, &drive, contents.signatures.clone());
        let contents = Some(contents);
        Ok(Candidate { enrolment, contents, write_obstacle, _held_open: Some(drive.controls) })
    }

    /// Checks that the drive at `path` can be enrolled as `name`, for reading only. The drive may
    /// be in use, and none of its data is read. Nothing is changed or saved.
    pub fn examine_read_only(&self, path: &Path, name: &str) -> Result<Candidate, Halt> {
        self.check_name(name, path)?;
        let drive = ReadOnlyDrive::open(path)?;
        let identity = drive.identity.clone();
        let identity = identity.map_err(|why| refused(format!("{}: {why}", path.display())))?;
        drive.check_size()?;

        let facts = drive.facts.clone();
        let enrolment = Enrolment::new_read_only(name, drive.path.clone(), identity, facts);
        self.refuse_mixed_permissions(&enrolment)?;
        self.check_identity(&enrolment.identity, &enrolment.path, name)?;
        Ok(Candidate { enrolment, contents: None, write_obstacle: None, _held_open: None })
    }

    /// Checks that the drive at `path` is the only one with its `identity`, and is enrolled under no
    /// other name than `name`.
    fn check_identity(&self, identity: &Identity, path: &Path, name: &str) -> Result<(), Halt> {
        // Runs find the drive by its identity, so the drive is refused now if another drive has the
        // same identity.
        identity.locate().map_err(refused)?;

        // A drive's lock file and quarantine record are named after the drive, so a drive with two
        // names could be run while it is locked or quarantined.
        for other in self.list_readable() {
            if other.identity == *identity && other.name != name {
                let shown = path.display();
                return Err(usage_error(format!("{shown} is enrolled already, as {}", other.name)));
            }
        }
        Ok(())
    }

    /// Saves the candidate's enrolment. Enrolling the same drive again does not end its quarantine,
    /// and keeps its link and each of its labels, unless the candidate replaces them.
    pub fn add(&self, candidate: Candidate) -> Result<Enrolment, Halt> {
        let mut enrolment = candidate.enrolment;
        let records = self.records(&enrolment.name);
        let _edit_lock = records.lock_for_edit().map_err(rig_failed)?;
        // The check is made again, because the user may have taken a long time to decide.
        self.refuse_mixed_permissions(&enrolment)?;
        match Enrolment::read(&self.enrolment_path(&enrolment.name)) {
            // The old identity is kept, because the drive's history is stored under its fingerprint
            // (the identity as one line of text). Two equal NVMe identities can differ in their
            // WWN, and so in their fingerprint.
            Ok(old) if old.identity == enrolment.identity => {
                enrolment.identity = old.identity;
                enrolment.link = enrolment.link.or(old.link);
                enrolment.labels = old.labels.into_iter().chain(enrolment.labels).collect();
            }
            // The name passes to another drive, which must not inherit the old one's records.
            _ => records.clear().map_err(rig_failed)?,
        }
        enrolment.save(&records).map_err(rig_failed)?;
        enrolment.refresh(&AttachedDevice::all(), &records);
        Ok(enrolment)
    }

    /// Unenrolls a drive, which also stops any run on it. The drive itself is not touched. Returns
    /// its quarantine or its hold, if it had one.
    pub fn remove(&self, name: &str) -> Result<Option<Released>, Halt> {
        let records = self.records(name);
        let _edit_lock = records.lock_for_edit().map_err(rig_failed)?;
        let path = self.enrolment_path(name);
        let marker = records.path(ENROLMENT_MARKER_EXTENSION);

        // The file is not read, so that a damaged or lost enrolment can be removed too.
        let is_enrolled = check_name(name).is_ok() && (path.exists() || marker.exists());
        if !is_enrolled {
            // `get` is called only for its error, which says that the name is unknown.
            self.get(name).map_err(usage_error)?;
            return Ok(None);
        }
        if records.is_being_erased() {
            return Err(refused(format!(
                "drive {name} is being erased, which cannot be stopped; cancel its run"
            )));
        }

        // The marker goes first, because a marker without its enrolment is reported as a loss.
        files::remove(&marker).map_err(|error| self.folder_error(error))?;
        files::remove(&path).map_err(|error| self.folder_error(error))?;

        let quarantine = records.quarantine();
        records.clear().map_err(rig_failed)?;
        Ok(quarantine.map(Released::from))
    }

    /// Creates a new, sparse file to enroll. Fails if anything exists at `path` already.
    pub fn create_file(path: &Path, size_bytes: u64) -> Result<(), Halt> {
        let shown = path.display();
        if size_bytes < MIN_DRIVE_BYTES {
            return Err(usage_error("a test file must be at least 1MiB"));
        }
        if is_in_device_folder(path) {
            return Err(refused(format!(
                "{shown} would be a regular file in /dev, not a device; drop --create"
            )));
        }

        let created = File::options().write(true).create_new(true).mode(0o600).open(path);
        let file = created.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                refused(format!("{shown} exists already; drop --create"))
            }
            _ => usage_error(format!("{shown} cannot be made: {error}")),
        })?;
        if let Err(error) = file.set_len(size_bytes).and_then(|()| file.sync_all()) {
            let _ = fs::remove_file(path);
            return Err(usage_error(format!("{shown} cannot be made that large: {error}")));
        }
        Ok(())
    }

    pub(super) fn home(&self) -> &Path {
        self.folder.parent().expect("the folder of enrolments is in the home")
    }

    pub(super) fn enrolment_path(&self, name: &str) -> PathBuf {
        self.records(name).path(ENROLMENT_EXTENSION)
    }

    pub(super) fn records(&self, name: &str) -> DriveRecords {
        DriveRecords { folder: self.folder.clone(), name: name.to_owned() }
    }

    fn folder_error(&self, error: io::Error) -> Halt {
        rig_failed(path_error(&self.folder, error))
    }
}

/// Returns whether a new file at `path` would be under `/dev`, where it could be mistaken for a
/// device. `/dev/shm` does not count, because it is a place for regular files.
fn is_in_device_folder(path: &Path) -> bool {
    let Ok(path) = std::path::absolute(path) else { return false };
    let Some(parent) = path.parent() else { return false };
    let Ok(folder) = parent.canonicalize() else { return false };
    folder.starts_with("/dev") && !folder.starts_with("/dev/shm")
}
