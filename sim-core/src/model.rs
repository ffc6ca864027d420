//! Simulator models, including the built-in ones. A model describes one drive, or a *rig* of
//! several drives that share links. Each drive sits in a numbered *bay*.

use ssdrig_toml_reader::TomlFile;
use ssdrig_toml_reader::complaint::nearest;

use crate::spec::{BusSpec, DriveSpec, MAX_BAYS, MediumSpec, RigSpec, TableChecker};
use crate::twin::Twin;

/// Pairs each name with the text of `models/NAME.toml`.
macro_rules! embed {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("../models/", $name, ".toml")))),+]
    };
}

/// The name and the TOML text of each built-in model.
const BUILTIN: &[(&str, &str)] = embed![
    "textbook",
    "vertex3-120",
    "electra-max-960",
    "revodrive-x2",
    "revodrive",
    "vertex2-50",
    "vertex2-60",
    "mercury-pro",
    "nvme-slc-1tb",
    "datacenter-400",
    "samsung-pm883",
    "micron-7450",
    "samsung-980-pro",
    "hdd-7200",
    "mac-pro-2009",
    "mac-pro-esata",
    "mac-pro-dual-esata"
];

/// The reason why [`Model::parse`] rejected a model file. The message gives each mistake with
/// its line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(String);

/// The validated description of one drive, or of a rig of drives on shared links.
///
/// A model holds only parameters, so it is cheap to keep and to clone.
/// [`Simulation::new`](crate::Simulation::new) builds the drives that it describes.
///
/// The easiest way to write a model is to edit a built-in one:
///
/// ```
/// use ssdrig_sim_core::Model;
///
/// let text = Model::builtin_text("textbook").unwrap();
/// let model = Model::parse(&text.replace("trim = true", "trim = false"))?;
///
/// assert!(!model.bays()[0].can_trim());
/// assert!(!model.is_builtin());
/// # Ok::<(), ssdrig_sim_core::ModelError>(())
/// ```
///
/// `docs/simulator.md` in ssdrig's repository explains every key.
#[derive(Debug, Clone)]
pub struct Model {
    name: String,
    description: String,
    /// The shared links of a rig. A model of a single drive has none.
    pub(crate) buses: Vec<BusSpec>,
    bays: Vec<Bay>,
}

/// The description of one drive of a [`Model`], and of where that drive is attached.
#[derive(Debug, Clone)]
pub struct Bay {
    pub(crate) drive: DriveSpec,
    bus: Option<usize>,
}

impl Model {
    /// Returns the names of the models that come with this crate.
    pub fn builtin_names() -> impl Iterator<Item = &'static str> {
        BUILTIN.iter().map(|(name, _)| *name)
    }

    /// Returns the TOML text of a built-in model, to copy and edit, or `None` if there is no model
    /// called `name`. Names are not case-sensitive.
    pub fn builtin_text(name: &str) -> Option<&'static str> {
        BUILTIN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
    }

    /// Returns whether this model equals the built-in model of the same name. An edited copy counts
    /// as equal only if the edits were to comments or layout.
    pub fn is_builtin(&self) -> bool {
        let Some(Self { name, description, buses, bays }) = Self::builtin(&self.name) else {
            return false;
        };
        name == self.name
            && description == self.description
            && buses == self.buses
            && bays.len() == self.bays.len()
            && bays.iter().zip(&self.bays).all(|(builtin, own)| builtin.is_same_as(own))
    }

    /// Returns a built-in model, or `None` if there is no model called `name`. Names are not
    /// case-sensitive, and [`builtin_names`](Self::builtin_names) lists them.
    pub fn builtin(name: &str) -> Option<Self> {
        Self::builtin_text(name).map(|text| Self::parse(text).expect("built-in models are tested"))
    }

    /// Parses and validates the TOML text of a model. A text with `[[bus]]` tables describes a rig,
    /// and any other describes one drive.
    ///
    /// Parsing allocates none of the memory that the drives will need.
    ///
    /// # Errors
    ///
    /// Fails with all of the text's mistakes: invalid TOML, unknown or missing keys, values out of
    /// range, or a drive that could not work, such as an SSD with no over-provisioning.
    pub fn parse(text: &str) -> Result<Self, ModelError> {
        let file = TomlFile::parse(text, &[]);
        let checker = TableChecker::top_level(&file);
        let model = if file.has("bus") {
            file.read().map(|rig| Self::from_rig(rig, &checker))
        } else {
            file.read().map(|drive| Self::from_drive(drive, &checker))
        };
        file.finish(model).map_err(|mistakes| ModelError(mistakes.to_string()))
    }

    fn from_drive(drive: DriveSpec, checker: &TableChecker) -> Self {
        drive.check(checker);
        Self {
            name: drive.name.clone(),
            description: drive.description.clone(),
            buses: Vec::new(),
            bays: vec![Bay::new(drive, None)],
        }
    }

    /// Checks `rig`, looks up the drive that each of its bays names, and checks their total size.
    fn from_rig(rig: RigSpec, checker: &TableChecker) -> Self {
        rig.check(checker);

        let mut bays = Vec::new();
        let bay_names = rig.bus.iter().enumerate().flat_map(|(bus_index, bus)| {
            bus.bays.iter().map(move |name| (bus_index, name.trim().to_lowercase()))
        });
        for (bus_index, name) in bay_names.take(MAX_BAYS) {
            match rig.drive.get(&name).cloned().or_else(|| Self::builtin_drive(&name)) {
                Some(drive) => bays.push(Bay::new(drive, Some(bus_index))),
                None if checker.are_sound(&[&format!("drive.{name}")]) => {
                    let key = format!("bus[{}].bays", bus_index + 1);
                    checker.reject(&key, Self::explain_unknown_drive(&name, &rig));
                }
                None => {}
            }
        }
        if checker.are_sound(&["drive"]) {
            checker.require_size_within_limits("bus.bays", bays.iter().map(|bay| &bay.drive));
        }
        Self { name: rig.name, description: rig.description, buses: rig.bus, bays }
    }

    fn explain_unknown_drive(name: &str, rig: &RigSpec) -> String {
        let mut known: Vec<&str> = Self::builtin_names().collect();
        known.extend(rig.drive.keys().map(String::as_str));
        let reason = format!(
            "names {name:?}, which is neither a built-in drive nor a [drive.NAME] table in this \
             file"
        );
        match nearest(name, &known) {
            Some(near) if near != name => format!("{reason}; did you mean `{near}`?"),
            _ => reason,
        }
    }

    /// Returns the built-in drive called `name`. A built-in rig does not count as a drive.
    fn builtin_drive(name: &str) -> Option<DriveSpec> {
        let mut model = Self::builtin(name)?;
        if !model.buses.is_empty() {
            return None;
        }
        model.bays.pop().map(|bay| bay.drive)
    }

    /// Returns the model's name, from the `name` key.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the model's one-line description, which is empty if the file gives none.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Returns the model's drives, in the order in which a [`Simulation`](crate::Simulation)
    /// numbers them. There is always at least one.
    pub fn bays(&self) -> &[Bay] {
        &self.bays
    }

    /// Returns a smaller drive that behaves as this one does, so that it reaches a steady state in
    /// a fraction of the time. Its flash is about `superblocks` superblocks, each of about
    /// `units_per_superblock` map units.
    ///
    /// The speeds stay as they are, and so do the shares of the flash that are spare area and SLC
    /// cache. Rates and write amplification therefore carry over, to within a few percent with a
    /// thousand superblocks of a thousand units. Times to fill the drive and tail latencies do not.
    ///
    /// The result is an unchanged copy if the model is a rig or a hard disk, or is no larger than
    /// that already.
    pub fn scaled_down(&self, superblocks: u32, units_per_superblock: u32) -> Self {
        let mut scaled = self.clone();
        if self.buses.is_empty() {
            scaled.bays[0].drive.scale_down(superblocks, units_per_superblock);
        }
        scaled
    }
}

impl Bay {
    fn new(mut drive: DriveSpec, bus: Option<usize>) -> Self {
        if let Some(twin) = &mut drive.twin {
            twin.host = drive.host;
        }
        Self { drive, bus }
    }

    /// Returns the name of the drive's own model. In a rig, this differs from [`Model::name`].
    pub fn model_name(&self) -> &str {
        &self.drive.name
    }

    /// Returns the number of bytes that the host can address.
    pub fn capacity_bytes(&self) -> u64 {
        self.drive.capacity_bytes
    }

    /// Returns the logical sector size, 512 or 4096. Offsets and lengths must be multiples of it.
    pub fn sector_bytes(&self) -> u32 {
        self.drive.sector_bytes
    }

    /// Returns whether the drive accepts [`Command::trim`](crate::Command::trim): it is an SSD
    /// whose controller supports TRIM, and any bridge passes the command on.
    pub fn can_trim(&self) -> bool {
        matches!(self.drive.medium(), MediumSpec::Ssd(ssd) if ssd.controller.trim)
            && self.drive.bridge.as_ref().is_none_or(|bridge| bridge.passes_trim)
    }

    /// Returns whether the drive accepts [`Command::erase`](crate::Command::erase): it is an SSD
    /// whose controller supports erasing, and any bridge passes the command on.
    pub fn can_erase(&self) -> bool {
        matches!(self.drive.medium(), MediumSpec::Ssd(ssd) if ssd.controller.erase)
            && self.drive.bridge.as_ref().is_none_or(|bridge| bridge.passes_erase)
    }

    /// Returns `true` for an SSD, and `false` for a hard disk.
    pub fn has_flash(&self) -> bool {
        matches!(self.drive.medium(), MediumSpec::Ssd(_))
    }

    /// Returns whether the model schedules any faults for the drive.
    pub fn has_faults(&self) -> bool {
        !self.drive.faults.is_empty()
    }

    /// Returns whether the drive has a temperature, which its [`Counters`](crate::Counters) give.
    pub fn has_temperature(&self) -> bool {
        matches!(self.drive.medium(), MediumSpec::Ssd(ssd) if ssd.thermal.is_some())
    }

    /// Returns the size of an SSD's write buffer, or of a hard disk's cache. For a drive with a
    /// bridge, this is the total of its members.
    pub fn write_buffer_bytes(&self) -> u64 {
        let member_bytes = match self.drive.medium() {
            MediumSpec::Ssd(ssd) => ssd.controller.write_buffer_bytes,
            MediumSpec::Disk(disk) => disk.cache_bytes,
        };
        member_bytes * self.drive.member_count()
    }

    /// Returns what was measured of the real drive, if the model was fitted to one as its twin.
    pub fn twin(&self) -> Option<&Twin> {
        self.drive.twin.as_ref()
    }

    /// Returns the index of the rig's `[[bus]]` that the drive is on, counting from 0. Returns
    /// `None` if the model is a single drive.
    pub fn bus(&self) -> Option<usize> {
        self.bus
    }

    /// Returns whether both bays describe the same drive on the same bus.
    fn is_same_as(&self, other: &Self) -> bool {
        self.drive == other.drive && self.bus == other.bus
    }
}
