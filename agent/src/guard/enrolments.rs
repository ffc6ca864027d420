//! The drives that this machine's user has given up to ssdrig: a TOML file for each.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::text::{Complaint, check_name};
use ssdrig_model::units::MIB;

use super::contents::{Contents, Signature};
use super::identity::Identity;
use super::sysfs::Block;
use super::target::{Facts, Target, link};
use super::{Claim, mistaken, refused};
use crate::files;

const FORMAT: u32 = 1;
const MIN_BYTES: u64 = MIB;

#[derive(Debug, Clone)]
pub struct Enrolments {
    folder: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    format: u32,
    pub name: String,
    /// Where it was when it was enrolled. A device is never looked for there.
    pub path: PathBuf,
    labels: BTreeMap<String, String>,
    pub(super) identity: Identity,
    pub(super) facts: Facts,
    /// What the user agreed to lose.
    pub(super) signatures: Vec<Signature>,
}

/// A drive that could be enrolled. It stays held while the user decides.
#[derive(Debug)]
pub struct Candidate {
    pub enrolment: Enrolment,
    pub contents: Contents,
    _held: File,
}

impl Enrolment {
    /// With its link and firmware as they are now, if it is attached. A reboot can renumber links.
    fn refreshed(mut self, blocks: &[Block]) -> Self {
        let found = self.identity.locate(blocks).ok().and_then(|path| path.metadata().ok());
        if let Some(metadata) = found {
            let block = Block::of(metadata.rdev()).filter(|_| !metadata.is_file());
            self.facts.link = link(&metadata, block.as_ref());
            self.facts.firmware = block.and_then(|block| block.firmware());
        }
        self
    }

    pub fn drive(&self, host: &str) -> Drive {
        let Facts { model, firmware, link, size_bytes, sector_bytes, can_trim } =
            self.facts.clone();
        let (medium, serial) = match &self.identity {
            Identity::Disk { serial, .. } => (Medium::Device, serial.clone()),
            Identity::File { .. } | Identity::Loop { .. } => (Medium::File, None),
        };
        Drive {
            host: host.to_owned(),
            name: self.name.clone(),
            identity: self.identity.fingerprint(),
            medium,
            model,
            serial,
            firmware,
            labels: self.labels.clone(),
            link,
            capacity_bytes: size_bytes - size_bytes % u64::from(sector_bytes),
            sector_bytes,
            can_trim,
            can_erase: false,
        }
    }
}

impl Enrolments {
    pub fn in_home(home: &Path) -> Self {
        Self { folder: home.join("drives") }
    }

    /// Each enrolment, or why it cannot be read.
    pub fn list(&self) -> Vec<Result<Enrolment, Halt>> {
        match files::list(&self.folder, "toml") {
            Ok(paths) => {
                let blocks = if paths.is_empty() { Vec::new() } else { Block::all() };
                paths.iter().map(|path| read(path).map(|it| it.refreshed(&blocks))).collect()
            }
            Err(error) => vec![Err(self.failed(error))],
        }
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
        Claim::take(self.get(name)?)
            .map_err(|halt| refused(format!("drive {name} is refused: {halt}")))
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
        Ok(())
    }

    /// Looks at what is at `path`, and changes nothing.
    pub fn consider(
        &self,
        path: &Path,
        name: &str,
        labels: BTreeMap<String, String>,
    ) -> Result<Candidate, Halt> {
        self.check_name(name, path)?;
        let target = Target::open(path)?;
        let shown = target.path.display();
        target.identity.locate(&Block::all()).map_err(refused)?;
        let mut others = self.list().into_iter().flatten();
        if let Some(other) = others.find(|it| it.identity == target.identity && it.name != name) {
            return Err(mistaken(format!("{shown} is enrolled already, as {}", other.name)));
        }
        let contents = Contents::of(&target.file, target.size_bytes)
            .map_err(|error| refused(format!("{shown} cannot be read: {error}")))?;
        if target.size_bytes < MIN_BYTES {
            let outcome = if contents.holds_data { Outcome::Refused } else { Outcome::BadPlan };
            let reason =
                format!("{shown} is smaller than 1MiB; make a test file with --create SIZE");
            return Err(Halt::new(outcome, reason));
        }
        let (facts, signatures) = (target.facts(), contents.signatures.clone());
        let Target { file, path, identity, .. } = target;
        let enrolment = Enrolment {
            format: FORMAT,
            name: name.to_owned(),
            path,
            labels,
            identity,
            facts,
            signatures,
        };
        Ok(Candidate { enrolment, contents, _held: file })
    }

    pub fn add(&self, candidate: Candidate) -> Result<Enrolment, Halt> {
        let enrolment = candidate.enrolment;
        let text = toml::to_string(&enrolment).map_err(mistaken)?;
        files::write_whole(&self.path_of(&enrolment.name), text.as_bytes())
            .map_err(|error| self.failed(error))?;
        Ok(enrolment)
    }

    /// Withdraws the permission. The drive itself is not touched.
    pub fn remove(&self, name: &str) -> Result<(), Halt> {
        if check_name(name).is_err() || !self.path_of(name).exists() {
            return self.get(name).map(drop).map_err(mistaken);
        }
        let removed = fs::remove_file(self.path_of(name));
        removed.and_then(|()| File::open(&self.folder)?.sync_all()).map_err(|it| self.failed(it))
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
        self.folder.join(format!("{name}.toml"))
    }

    fn failed(&self, error: io::Error) -> Halt {
        Halt::new(Outcome::RigFailed, format!("{}: {error}", self.folder.display()))
    }
}

fn read(path: &Path) -> Result<Enrolment, Halt> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let shown = path.display();
    let damaged =
        |error: &str| refused(format!("{shown} is damaged ({error}); enroll the drive again"));
    let text = fs::read_to_string(path).map_err(|error| refused(format!("{shown}: {error}")))?;
    let Versioned { format } = toml::from_str(&text).map_err(|error| damaged(error.message()))?;
    if format != FORMAT {
        return Err(refused(format!(
            "{shown} has format {format}, and this ssdrig reads {FORMAT}; upgrade it"
        )));
    }
    let enrolment: Enrolment = toml::from_str(&text).map_err(|error| damaged(error.message()))?;
    let sound = path.file_stem() == Some(enrolment.name.as_ref())
        && enrolment.facts.sector_bytes.is_power_of_two();
    sound.then_some(enrolment).ok_or_else(|| damaged("it was renamed or edited"))
}
