//! Simulator models, including the built-in ones. A model describes one drive, or a *rig* of
//! several drives that share links. Each drive sits in a numbered *bay*.

use crate::spec::{BusSpec, DriveSpec, MediumSpec, RigSpec, TableChecker};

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
    "hdd-7200",
    "mac-pro-2009",
    "mac-pro-esata",
    "mac-pro-dual-esata"
];

/// The reason why [`Model::parse`] rejected a model file. The message names the key or the line at
/// fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub(crate) String);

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
    /// Fails at the first mistake: invalid TOML, an unknown or missing key, a value out of range,
    /// or a drive that could not work, such as an SSD with no over-provisioning.
    pub fn parse(text: &str) -> Result<Self, ModelError> {
        let toml_error =
            |error: toml::de::Error| ModelError(error.to_string().trim_end().to_owned());
        let checker = TableChecker::top_level();

        let is_rig = text.parse::<toml::Table>().map_err(toml_error)?.contains_key("bus");
        if is_rig {
            let rig: RigSpec = toml::from_str(text).map_err(toml_error)?;
            rig.check(&checker)?;
            return Self::from_rig(rig, &checker);
        }

        let drive: DriveSpec = toml::from_str(text).map_err(toml_error)?;
        drive.check(&checker)?;
        Ok(Self {
            name: drive.name.clone(),
            description: drive.description.clone(),
            buses: Vec::new(),
            bays: vec![Bay { drive, bus: None }],
        })
    }

    /// Looks up the drive that each bay of `rig` names, and checks the drives' total size.
    fn from_rig(rig: RigSpec, checker: &TableChecker) -> Result<Self, ModelError> {
        let mut bays = Vec::new();
        for (bus_index, bus) in rig.bus.iter().enumerate() {
            for name in &bus.bays {
                let drive = rig.drive.get(name).cloned().or_else(|| Self::builtin_drive(name));
                let Some(drive) = drive else {
                    let reason = format!(
                        "names {name:?}, which is neither a built-in drive nor a [drive.NAME] \
                         table in this file"
                    );
                    return Err(checker.error("bus.bays", reason));
                };
                bays.push(Bay { drive, bus: Some(bus_index) });
            }
        }
        checker.require_size_within_limits("bus.bays", bays.iter().map(|bay| &bay.drive))?;
        Ok(Self { name: rig.name, description: rig.description, buses: rig.bus, bays })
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
}

impl Bay {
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
