//! Models: a drive, or a rig of several, read from TOML and checked.

use crate::spec::{BusSpec, DriveSpec, Keys, MediumSpec, RigSpec};

macro_rules! embed {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("../models/", $name, ".toml")))),+]
    };
}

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

/// Why a text is not a model: the key or the line, and the reason.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub(crate) String);

/// A drive, or a rig of drives on shared links. It holds only parameters, and is cheap to keep.
#[derive(Debug, Clone)]
pub struct Model {
    name: String,
    description: String,
    pub(crate) buses: Vec<BusSpec>,
    bays: Vec<Bay>,
}

/// One drive of a [`Model`].
#[derive(Debug, Clone)]
pub struct Bay {
    pub(crate) drive: DriveSpec,
    bus: Option<usize>,
}

impl Model {
    /// The names of the models that come with this crate.
    pub fn builtin_names() -> impl Iterator<Item = &'static str> {
        BUILTIN.iter().map(|(name, _)| *name)
    }

    /// The file of a built-in model, to copy and edit.
    pub fn builtin_text(name: &str) -> Option<&'static str> {
        BUILTIN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
    }

    /// Whether it is the built-in model of its name, with nothing changed.
    pub fn is_builtin(&self) -> bool {
        Self::builtin(&self.name)
            .is_some_and(|builtin| format!("{builtin:?}") == format!("{self:?}"))
    }

    /// A built-in model.
    pub fn builtin(name: &str) -> Option<Self> {
        Self::builtin_text(name).map(|text| Self::parse(text).expect("built-in models are tested"))
    }

    /// Reads and checks a model file. It takes none of the memory that the drives will need.
    pub fn parse(text: &str) -> Result<Self, ModelError> {
        let unreadable =
            |error: toml::de::Error| ModelError(error.to_string().trim_end().to_owned());
        let keys = Keys(String::new());
        if text.parse::<toml::Table>().map_err(unreadable)?.contains_key("bus") {
            let rig: RigSpec = toml::from_str(text).map_err(unreadable)?;
            rig.check(&keys)?;
            return Self::of_rig(rig, &keys);
        }
        let drive: DriveSpec = toml::from_str(text).map_err(unreadable)?;
        drive.check(&keys)?;
        Ok(Self {
            name: drive.name.clone(),
            description: drive.description.clone(),
            buses: Vec::new(),
            bays: vec![Bay { drive, bus: None }],
        })
    }

    fn of_rig(rig: RigSpec, keys: &Keys) -> Result<Self, ModelError> {
        let find = |name: &String| {
            let builtin =
                || Some(Self::builtin(name).filter(|it| it.buses.is_empty())?.bays.pop()?.drive);
            rig.drive.get(name).cloned().or_else(builtin).ok_or_else(|| {
                let reason = format!(
                    "names {name:?}, which is neither a built-in drive nor a [drive.NAME] here"
                );
                keys.error("bus.bays", reason)
            })
        };
        let mut bays = Vec::new();
        for (index, bus) in rig.bus.iter().enumerate() {
            for name in &bus.bays {
                bays.push(Bay { drive: find(name)?, bus: Some(index) });
            }
        }
        keys.total_size("bus.bays", bays.iter().map(|bay| &bay.drive))?;
        Ok(Self { name: rig.name, description: rig.description, buses: rig.bus, bays })
    }

    /// The name in its file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it stands for, in a line.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Its drives, in order.
    pub fn bays(&self) -> &[Bay] {
        &self.bays
    }
}

impl Bay {
    /// The name of the drive's own model.
    pub fn model_name(&self) -> &str {
        &self.drive.name
    }

    /// The bytes that the host can address.
    pub fn capacity_bytes(&self) -> u64 {
        self.drive.capacity_bytes
    }

    /// The size of the smallest transfer.
    pub fn sector_bytes(&self) -> u32 {
        self.drive.sector_bytes
    }

    /// Whether [`Command::trim`](crate::Command::trim) reaches the flash.
    pub fn can_trim(&self) -> bool {
        matches!(self.drive.medium(), MediumSpec::Ssd(ssd) if ssd.controller.trim)
            && self.drive.bridge.as_ref().is_none_or(|bridge| bridge.passes_trim)
    }

    /// Whether [`Command::erase`](crate::Command::erase) reaches the flash.
    pub fn can_erase(&self) -> bool {
        matches!(self.drive.medium(), MediumSpec::Ssd(ssd) if ssd.controller.erase)
            && self.drive.bridge.as_ref().is_none_or(|bridge| bridge.passes_erase)
    }

    /// Whether it stores its data in flash, and not on a disk.
    pub fn has_flash(&self) -> bool {
        matches!(self.drive.medium(), MediumSpec::Ssd(_))
    }

    /// Which of its rig's shared links it is on, if any.
    pub fn bus(&self) -> Option<usize> {
        self.bus
    }
}
