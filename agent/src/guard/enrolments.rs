//! The drives that this machine's user has given up to ssdrig: a TOML file for each.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::health::Health;
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_model::units::MIB;

use super::contents::Contents;
use super::enrolment::{EXTENSION, Enrolment, MARKER, read};
use super::identity::Identity;
use super::records::Records;
use super::target::Target;
use super::{Claim, mistaken, refused, rig_failed, users};
use crate::files;
use crate::hardware::Controls;
use crate::hardware::sysfs::Block;

const MIN_BYTES: u64 = MIB;

#[derive(Debug, Clone)]
pub struct Enrolments {
    folder: PathBuf,
}

/// A drive that could be enrolled. It stays held while the user decides.
#[derive(Debug)]
pub struct Candidate {
    pub enrolment: Enrolment,
    pub contents: Contents,
    /// Why the kernel would refuse writes to it, if it would, as a clause.
    pub write_obstacle: Option<&'static str>,
    _held: Controls,
}

impl Enrolments {
    pub fn in_home(home: &Path) -> Self {
        Self { folder: home.join("drives") }
    }

    /// Each enrolment, or why it cannot be read.
    pub fn list(&self) -> Vec<Result<Enrolment, Halt>> {
        match files::list(&self.folder, EXTENSION) {
            Ok(paths) => {
                let attached =
                    Identity::of_each(if paths.is_empty() { Vec::new() } else { Block::all() });
                let refreshed = |it: Enrolment| {
                    let records = self.records(&it.name);
                    it.refreshed(&attached, &records)
                };
                let lost = self.lost().into_iter().map(Err);
                paths.iter().map(|path| read(path).map(refreshed)).chain(lost).collect()
            }
            Err(error) => vec![Err(self.failed(error))],
        }
    }

    /// What to say of each enrolment whose file has gone, though it was not withdrawn.
    fn lost(&self) -> Vec<Halt> {
        let mut lost = Vec::new();
        for marker in files::list(&self.folder, MARKER).unwrap_or_default() {
            // A marker is removed first, so this order cannot be fooled by a withdrawal.
            let path = marker.with_extension(EXTENSION);
            if !path.exists() && marker.exists() {
                let advice = "enroll the drive again, or unenroll it";
                lost.push(refused(format!("{} is missing; {advice}", path.display())));
            }
        }
        lost
    }

    pub fn get(&self, name: &str) -> Result<Enrolment, Halt> {
        if check_name(name).is_ok() && self.path_of(name).exists() {
            return read(&self.path_of(name));
        }
        let names: Vec<_> = self.list().into_iter().flatten().map(|it| it.name).collect();
        let help = Complaint::unknown("drive", name, names.iter().map(String::as_str)).help;
        let help = help.unwrap_or_else(|| "enroll it first: ssdrig enroll PATH --name NAME".into());
        Err(refused(format!("`{name}` is not the name of a drive enrolled here; {help}")))
    }

    /// Takes the drive of this name for writing, if it is still that drive and is free.
    pub(crate) fn claim(&self, name: &str) -> Result<Claim, Halt> {
        Claim::take(self.get(name)?, self.records(name))
            .map_err(|halt| refused(format!("drive {name} is refused: {halt}")))
    }

    pub fn health(&self, name: &str) -> Result<Health, Halt> {
        let enrolment = self.get(name).map_err(mistaken)?;
        let records = self.records(name);
        Ok(if records.is_being_erased() {
            Health::unknown("it is being erased")
        } else {
            enrolment.health()
        })
    }

    /// Ends a drive's quarantine, and says what it was for.
    pub fn release(&self, name: &str) -> Result<Option<String>, Halt> {
        let records = self.get(name).map(|_| self.records(name)).map_err(mistaken)?;
        let Some(quarantine) = records.quarantine() else { return Ok(None) };
        if records.is_being_erased() {
            return Err(refused(format!("drive {name} is being erased")));
        }
        records.set_quarantine(None).map(|()| Some(quarantine.reason)).map_err(rig_failed)
    }

    /// The name under which the file with this `metadata` is enrolled, or is behind an enrolled loop
    /// device. It goes by what the file is, because a file can have many paths.
    pub fn name_of_file(&self, metadata: &Metadata) -> Option<String> {
        let attached = Identity::of_each(Block::all());
        let is_backed_by_it = |enrolment: &Enrolment| {
            let (_, _, block) = enrolment.find_among(&attached).ok()?;
            Some(block?.backing_inode()? == (metadata.dev(), metadata.ino()))
        };
        let mut enrolments = self.list().into_iter().flatten();
        let found = enrolments
            .find(|it| it.identity.is_file(metadata) || is_backed_by_it(it) == Some(true));
        found.map(|enrolment| enrolment.name)
    }

    /// Checks that `name` is free for whatever is at `path`.
    pub fn check_name(&self, name: &str, path: &Path) -> Result<(), Halt> {
        check_name(name).map_err(mistaken)?;
        let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        for other in self.list().into_iter().flatten() {
            let renews = other.name == name && Some(&other.path) == path.as_ref();
            if other.name.eq_ignore_ascii_case(name) && !renews {
                return Err(mistaken(format!(
                    "the name {0} is taken by {1}; choose another, or run `ssdrig unenroll {0}`",
                    other.name,
                    other.path.display()
                )));
            }
        }
        // What that run records of its drive would pass to the new one.
        match self.records(name).holder() {
            Some(process) => Err(refused(format!(
                "the name {name} is in use: {} has it; let its run end first",
                users::describe(process)
            ))),
            None => Ok(()),
        }
    }

    /// Looks at what is at `path`, and changes nothing.
    pub fn consider(&self, path: &Path, name: &str) -> Result<Candidate, Halt> {
        self.check_name(name, path)?;
        let target = Target::open(path)?;
        let shown = target.path.display();
        target.identity.locate().map_err(refused)?;
        let mut others = self.list().into_iter().flatten();
        if let Some(other) = others.find(|it| it.identity == target.identity && it.name != name) {
            return Err(mistaken(format!("{shown} is enrolled already, as {}", other.name)));
        }
        let write_obstacle = target.controls.block.as_ref().and_then(Block::write_obstacle);
        if let Some(obstacle) = write_obstacle.filter(|_| target.size_bytes == 0) {
            return Err(refused(format!("{shown} cannot be tested: {obstacle}")));
        }
        let contents = Contents::of(&target.controls.file, target.size_bytes)
            .map_err(|error| refused(format!("{shown} cannot be read: {error}")))?;
        if target.size_bytes < MIN_BYTES {
            let outcome = if contents.holds_data { Outcome::Refused } else { Outcome::BadPlan };
            let reason =
                format!("{shown} is smaller than 1MiB; make a test file with --create SIZE");
            return Err(Halt::new(outcome, reason));
        }
        let enrolment = Enrolment::new(name, &target, contents.signatures.clone());
        Ok(Candidate { enrolment, contents, write_obstacle, _held: target.controls })
    }

    /// Enrolling the same drive again does not end its quarantine.
    pub fn add(&self, candidate: Candidate) -> Result<Enrolment, Halt> {
        let records = self.records(&candidate.enrolment.name);
        let mut enrolment = candidate.enrolment;
        match read(&self.path_of(&enrolment.name)) {
            // The drive's history is kept under its identity as that was first spelt.
            Ok(old) if old.identity == enrolment.identity => enrolment.identity = old.identity,
            _ => records.clear().map_err(rig_failed)?,
        }
        enrolment.save(&records).map_err(rig_failed)?;
        Ok(enrolment.refreshed(&Identity::of_each(Block::all()), &records))
    }

    /// Withdraws the permission. The drive itself is not touched. Says what it was quarantined for.
    pub fn remove(&self, name: &str) -> Result<Option<String>, Halt> {
        let marker = self.records(name).path(MARKER);
        if check_name(name).is_err() || !(self.path_of(name).exists() || marker.exists()) {
            return self.get(name).map(|_| None).map_err(mistaken);
        }
        if self.records(name).is_being_erased() {
            return Err(refused(format!(
                "drive {name} is being erased, which cannot be stopped; cancel its run"
            )));
        }
        for path in [marker, self.path_of(name)] {
            files::remove(&path).map_err(|it| self.failed(it))?;
        }
        let quarantine = self.records(name).quarantine();
        self.records(name).clear().map(|()| quarantine.map(|it| it.reason)).map_err(rig_failed)
    }

    /// Makes a new, sparse file to enroll. Whatever is at `path` already is left alone.
    pub fn create_file(path: &Path, size_bytes: u64) -> Result<(), Halt> {
        let shown = path.display();
        let folder = std::path::absolute(path).ok().and_then(|it| it.parent()?.canonicalize().ok());
        if size_bytes < MIN_BYTES {
            return Err(mistaken("a test file is at least 1MiB"));
        }
        if folder
            .is_some_and(|folder| folder.starts_with("/dev") && !folder.starts_with("/dev/shm"))
        {
            return Err(refused(format!(
                "{shown} would be a file posing as a device; drop --create"
            )));
        }
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let file = file.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                refused(format!("{shown} exists already; drop --create"))
            }
            _ => mistaken(format!("{shown} cannot be made: {error}")),
        })?;
        file.set_len(size_bytes).and_then(|()| file.sync_all()).map_err(|error| {
            let _ = fs::remove_file(path);
            mistaken(format!("{shown} cannot be made that large: {error}"))
        })
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.records(name).path(EXTENSION)
    }

    fn records(&self, name: &str) -> Records {
        Records { folder: self.folder.clone(), name: name.to_owned() }
    }

    fn failed(&self, error: io::Error) -> Halt {
        rig_failed(format!("{}: {error}", self.folder.display()))
    }
}
