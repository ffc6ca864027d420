//! One drive that was given up to ssdrig, as its TOML file has it.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use ssdrig_model::drive::{Drive, Outage, OutageKind};
use ssdrig_model::event::Halt;
use ssdrig_model::health::Health;

use super::facts::{Facts, link_of_block, link_of_file};
use super::identity::Identity;
use super::records::{Quarantine, Records};
use super::signatures::Signature;
use super::target::Target;
use super::{refused, users};
use crate::hardware::Controls;
use crate::hardware::sysfs::Block;
use crate::{errand, files};

const FORMAT: u32 = 1;
pub(super) const EXTENSION: &str = "toml";

/// The extension of an empty file beside each enrolment, by which one that has been lost is missed.
pub(super) const MARKER: &str = "enrolled";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    format: u32,
    pub name: String,
    /// Where it was when it was enrolled. A device is never looked for there.
    pub path: PathBuf,
    /// The operator's word for its link, in place of what sysfs suggests.
    pub link: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub(super) identity: Identity,
    pub(super) facts: Facts,
    /// What the user agreed to lose.
    pub(super) signatures: Vec<Signature>,
    #[serde(skip)]
    outage: Option<Outage>,
}

impl Enrolment {
    pub(super) fn new(name: &str, target: &Target, signatures: Vec<Signature>) -> Self {
        let path = target.path.clone();
        let identity = target.identity.clone();
        let facts = target.facts();
        Self {
            format: FORMAT,
            name: name.to_owned(),
            path,
            link: None,
            labels: BTreeMap::new(),
            identity,
            facts,
            signatures,
            outage: None,
        }
    }

    /// With its link and firmware as they are now, if it is attached: a reboot can renumber links.
    pub(super) fn refreshed(mut self, attached: &[(Identity, Block)], records: &Records) -> Self {
        let found = self.find_among(attached).map(|(_, metadata, block)| {
            self.facts.link = block.as_ref().map_or_else(|| link_of_file(&metadata), link_of_block);
            self.facts.firmware = block.and_then(|block| block.firmware());
        });
        let outage = |kind, reason| Some(Outage { kind, reason });
        self.outage = match (records.holder(), records.quarantine(), found) {
            (_, Some(Quarantine { reason, erasing: false }), _)
            | (None, Some(Quarantine { reason, .. }), _) => outage(OutageKind::Quarantined, reason),
            (Some(pid), ..) if pid == std::process::id() => None,
            (Some(pid), ..) => outage(OutageKind::Held, format!("{} has it", users::describe(pid))),
            (None, None, Err(reason)) => outage(OutageKind::Missing, reason),
            (None, None, Ok(())) => None,
        };
        self
    }

    pub(super) fn find_among(
        &self,
        attached: &[(Identity, Block)],
    ) -> Result<(PathBuf, Metadata, Option<Block>), String> {
        let path = self.identity.locate_among(attached)?;
        let metadata = path.metadata().map_err(|error| format!("{}: {error}", path.display()))?;
        self.confirm(&path, &metadata).map(|block| (path, metadata, block))
    }

    /// Checks that `metadata` is that of this drive.
    pub(super) fn confirm(
        &self,
        path: &Path,
        metadata: &Metadata,
    ) -> Result<Option<Block>, String> {
        match Identity::of(path, metadata)? {
            (identity, block) if identity == self.identity => Ok(block),
            _ => Err(format!("{} is not the one that was enrolled", path.display())),
        }
    }

    /// The command that gives up whatever is at `path` now, and keeps this name, link and labels.
    pub(super) fn command_to_renew(&self, path: &Path) -> String {
        let path = path.to_string_lossy();
        let labels =
            Vec::from_iter(self.labels.iter().map(|(key, value)| format!("{key}={value}")));
        let mut words = vec!["ssdrig", "enroll", &path, "--name", &self.name, "--overwrite"];
        if let Some(link) = &self.link {
            words.extend(["--link", link]);
        }
        for label in &labels {
            words.extend(["--label", label]);
        }
        shlex::try_join(words).unwrap_or_default()
    }

    pub fn drive(&self, host: &str) -> Drive {
        let drive = self.facts.drive(host, &self.name, Some(&self.identity));
        let link = self.link.clone().unwrap_or(drive.link);
        Drive { labels: self.labels.clone(), link, outage: self.outage.clone(), ..drive }
    }

    /// It needs no claim, because it opens the drive only to read.
    pub(crate) fn health(&self) -> Health {
        let this = self.clone();
        let read = move || {
            let (path, ..) = this.find_among(&Identity::of_each(Block::all()))?;
            let cannot = |error: io::Error| format!("{}: {error}", path.display());
            let file = File::open(&path).map_err(cannot)?;
            let block = this.confirm(&path, &file.metadata().map_err(cannot)?)?;
            let health = Controls { file: file.into(), block }.health()?;
            // smartctl goes by the name, which must still be this drive's.
            this.confirm(&path, &path.metadata().map_err(cannot)?).map(|_| health)
        };
        errand::ask(read).unwrap_or_else(Health::unknown)
    }

    pub(super) fn save(&self, records: &Records) -> Result<(), String> {
        let path = records.path(EXTENSION);
        let text = toml::to_string(self).map_err(|it| it.to_string())?;
        files::write_whole(&path, files::with_checksum(&text).as_bytes())
            .and_then(|_| files::write_whole(&records.path(MARKER), &[]))
            .map(drop)
            .map_err(|error| format!("{}: {error}", path.display()))
    }
}

pub(super) fn read(path: &Path) -> Result<Enrolment, Halt> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let shown = path.display();
    let damaged =
        |error: &str| refused(format!("{shown} is damaged ({error}); enroll the drive again"));
    let text = fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => damaged("it is not text"),
        _ => refused(format!("{shown}: {error}")),
    })?;
    let Versioned { format } = toml::from_str(&text).map_err(|error| damaged(error.message()))?;
    if format != FORMAT {
        return Err(refused(format!(
            "{shown} has format {format}, and this ssdrig reads {FORMAT}; \
             upgrade it, unless the file is damaged"
        )));
    }
    files::check_checksum(&text).map_err(damaged)?;
    let enrolment: Enrolment = toml::from_str(&text).map_err(|error| damaged(error.message()))?;
    let sound = path.file_stem() == Some(enrolment.name.as_ref())
        && enrolment.facts.sector_bytes.is_power_of_two();
    sound.then_some(enrolment).ok_or_else(|| damaged("it was renamed or edited"))
}
