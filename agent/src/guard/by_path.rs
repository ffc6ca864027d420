//! What [`Enrolments`] does with a drive that is given by its path, and not by an enrolled name. Such
//! a drive may be enrolled all the same, under that path or under [another](super::footprint).

use std::path::Path;

use ssdrig_model::event::Halt;
use ssdrig_model::health::Health;

use super::footprint::Footprint;
use super::identity::AttachedDevice;
use super::read_claim::ReadClaim;
use super::read_only::ReadOnlyDrive;
use super::{Claim, Enrolment, Enrolments, refused, rig_failed};

impl Enrolments {
    /// Opens the device or file at `path` for a run that only reads. It need not be enrolled. Each
    /// enrolled drive that has the same data is locked, so that the run disturbs no other.
    pub(crate) fn claim_path(&self, path: &Path) -> Result<Claim, Halt> {
        let mut locks = Vec::new();
        let sharing = self.sharing_data_with(path);
        for Enrolment { name, .. } in &sharing {
            locks.push(self.records(name).lock_unless_quarantined(None).map_err(|why| {
                refused(format!("{} is refused, because of drive {name}: {why}", path.display()))
            })?);
        }

        let drive = ReadOnlyDrive::open(path)?;
        let own = sharing.into_iter().find(|other| drive.identity.as_ref() == Ok(&other.identity));
        let enrolled = own.map(|enrolment| {
            let records = self.records(&enrolment.name);
            (enrolment, records)
        });
        let name = self.unused_name(&drive.path);
        Ok(ReadClaim::take_path(drive, name, enrolled, locks)?.into())
    }

    /// Reads the health of the device at `path`, which need not be enrolled.
    pub fn health_at(&self, path: &Path) -> Result<Health, Halt> {
        // The health is not read during an erase, because the command could interrupt the erase.
        let sharing = self.sharing_data_with(path);
        let mut erase_delays = Vec::new();
        for enrolment in &sharing {
            let records = self.records(&enrolment.name);
            erase_delays.push(records.delay_erases().map_err(rig_failed)?);
            if records.is_being_erased() {
                return Ok(Health::unknown("it is being erased"));
            }
        }

        let drive = ReadOnlyDrive::open(path)?;
        // Only this home's records say whether a run is erasing the drive.
        if sharing.is_empty() && drive.lock_shared().is_err() {
            return Ok(Health::unknown("another program has locked it, and may be erasing it"));
        }
        Ok(drive.health())
    }

    /// Makes a name for something that is not enrolled, from the last part of its `path`. The name
    /// is never that of an enrolled drive, so that a report cannot be taken for that drive's.
    pub(super) fn unused_name(&self, path: &Path) -> String {
        const MAX_CHARS: usize = 48;

        let last_part = path.file_name().unwrap_or_default().to_string_lossy();
        let plain =
            last_part.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c), "-");
        let plain = plain.trim_matches(|c: char| !c.is_ascii_alphanumeric());
        let stem = if plain.is_empty() { "bench" } else { &plain[..plain.len().min(MAX_CHARS)] };

        let mut name = stem.to_owned();
        let mut number = 1;
        while self.enrolment_path(&name).exists() {
            number += 1;
            name = format!("{stem}-{number}");
        }
        name
    }

    /// Returns the enrolments through which any of the data at `path` can be reached.
    pub(super) fn sharing_data_with(&self, path: &Path) -> Vec<Enrolment> {
        let mut enrolments = self.list_readable();
        let Ok(metadata) = path.metadata() else { return Vec::new() };
        if !enrolments.is_empty() {
            let footprint = Footprint::find(&metadata);
            let attached = AttachedDevice::all();
            enrolments.retain(|enrolment| footprint.overlaps_enrolled(enrolment, &attached));
        }
        enrolments
    }
}
