//! Lists the drives that this machine can give to a run, and hands them to the runner (the code
//! that carries out a plan's steps). A drive is either simulated, or real and *enrolled*, which
//! means that the user has permitted ssdrig to overwrite it.

use std::path::{Path, PathBuf};

use ssdrig_model::drive::{Drive, EraseMethod, EraseSupport, Medium, WriteCacheSupport};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::RunKey;
use ssdrig_sim_core::Model;

use crate::config::AgentConfig;
use crate::guard::{Claim, Enrolments, ScratchFile};

/// The drives of one host.
#[derive(Debug, Clone)]
pub struct Inventory {
    pub host: String,
    /// The home (ssdrig's state folder) in which real drives are enrolled. Without a home, there
    /// are only simulated drives.
    home: Option<PathBuf>,
    /// The simulator models that `--sim` named. Each describes one drive, or a rig of several
    /// drives that share buses.
    pub(crate) models: Vec<Model>,
    /// The description of each simulated drive, with the model and the bay that it is in.
    simulated: Vec<(Drive, ModelBay)>,
    /// How many times as fast as real time a simulation may run. `None` means no limit.
    pub(crate) sim_speed: Option<f64>,
}

/// One simulated drive, given by its simulator model and its bay (its position among that model's
/// drives).
#[derive(Debug, Clone)]
pub(crate) struct ModelBay {
    /// The drive's name on its host.
    pub name: String,
    /// The index of the model in the inventory.
    pub model: usize,
    /// The index of the bay in that model.
    pub bay: usize,
}

/// What `ssdrig bench` tests. Only a command on this machine can give a path: a plan and a
/// coordinator can do no more than name an enrolled drive.
#[derive(Debug, Clone)]
pub enum BenchTarget {
    /// A new file of this size is made in the folder, and may be written.
    Folder { path: PathBuf, size_bytes: u64 },
    /// A device or an existing file is only read, even if it is enrolled for writing.
    Existing(PathBuf),
}

/// A handle on a drive that a run has to itself.
#[derive(Debug)]
pub(crate) enum TakenDrive {
    Real(Claim),
    Simulated(ModelBay),
}

/// The drives that one part (one agent's share of a run) has taken.
#[derive(Debug)]
pub(crate) struct TakenDrives {
    /// The description of each drive, as it is now.
    pub drives: Vec<Drive>,
    /// The handle on each drive, in the same order.
    pub handles: Vec<TakenDrive>,
    /// The settings that the part runs with. A part with no real drive has the defaults.
    pub config: AgentConfig,
}

impl Inventory {
    /// Makes an inventory that has the simulated drives of `models`, and no real ones.
    pub fn new(host: String, models: Vec<Model>, sim_speed: Option<f64>) -> Self {
        let simulated = list_simulated_drives(&host, &models);
        Self { host, home: None, models, simulated, sim_speed }
    }

    /// Adds the drives that are enrolled in `home`.
    pub fn with_home(self, home: &Path) -> Self {
        Self { home: Some(home.to_owned()), ..self }
    }

    /// Records which file each model came from, so that a report names the right one. `arguments`
    /// has what `--sim` was given for each model.
    pub fn with_model_files(mut self, arguments: &[String]) -> Self {
        for (drive, place) in &mut self.simulated {
            if !self.models[place.model].is_builtin() {
                // A report is shared with others, so it does not show the file's folder.
                let file = arguments[place.model].rsplit('/').next().unwrap_or_default();
                let is_plainly_a_file = file.ends_with(".toml");
                drive.machine =
                    Some(if is_plainly_a_file { file.into() } else { format!("./{file}") });
            }
        }
        self
    }

    /// Returns the simulated drives of the model at `index`, in the order of their bays.
    pub fn drives_of_model(&self, index: usize) -> impl Iterator<Item = &Drive> {
        self.simulated.iter().filter(move |(_, place)| place.model == index).map(|(drive, _)| drive)
    }

    /// Returns the drives that a run can be given now, and an error for each enrolled drive that
    /// had to be left out.
    pub fn drives(&self) -> (Vec<Drive>, Vec<Halt>) {
        let mut drives = Vec::new();
        let mut problems = Vec::new();
        if let Some(home) = &self.home {
            for listed in Enrolments::in_home(home).list() {
                let offered = listed.and_then(|enrolment| {
                    self.check_name_is_not_simulated(&enrolment.name)?;
                    Ok(enrolment.drive(&self.host))
                });
                match offered {
                    Ok(drive) => drives.push(drive),
                    Err(problem) => problems.push(problem),
                }
            }
        }

        drives.extend(self.simulated.iter().map(|(drive, _)| drive.clone()));
        (drives, problems)
    }

    /// Returns the enrolled drive called `name` as it was last seen, without opening it.
    pub fn enrolled(&self, name: &str) -> Result<Drive, Halt> {
        self.check_name_is_not_simulated(name)?;
        Ok(self.enrolments()?.get(name)?.drive(&self.host))
    }

    /// Takes the `wanted` drives for a run's exclusive use. Each is described as it was when this
    /// host offered it, and that description says whether the drive is real or simulated.
    ///
    /// No drive is ever swapped for another that has its name: neither a simulated drive for a
    /// real one, nor one real drive for another. A drive that a verifiable run holds is refused,
    /// unless that run has the key `holder`.
    pub(crate) fn take(
        &self,
        wanted: &[Drive],
        holder: Option<RunKey>,
    ) -> Result<TakenDrives, Halt> {
        let mut drives = Vec::new();
        let mut handles = Vec::new();
        let mut config = None;
        for offered in wanted {
            let (drive, handle) = if offered.is_simulated() {
                self.take_simulated(offered)?
            } else {
                if config.is_none() {
                    config = Some(self.read_config()?);
                }
                self.take_real(offered, holder)?
            };
            drives.push(drive);
            handles.push(handle);
        }
        Ok(TakenDrives { drives, handles, config: config.unwrap_or_default() })
    }

    /// Takes the one drive of an `ssdrig bench`.
    pub(crate) fn take_bench_target(&self, target: &BenchTarget) -> Result<TakenDrives, Halt> {
        let config = self.read_config()?;
        let enrolments = self.enrolments()?;
        let claim = match target {
            BenchTarget::Folder { path, size_bytes } => {
                Claim::Scratch(Box::new(ScratchFile::create(path, *size_bytes, &enrolments)?))
            }
            BenchTarget::Existing(path) => enrolments.claim_path(path)?,
        };
        let drives = vec![claim.describe(&self.host)];
        Ok(TakenDrives { drives, handles: vec![TakenDrive::Real(claim)], config })
    }

    fn take_simulated(&self, offered: &Drive) -> Result<(Drive, TakenDrive), Halt> {
        let without_outage = Drive { outage: None, ..offered.clone() };
        match self.simulated.iter().find(|(drive, _)| *drive == without_outage) {
            Some((drive, place)) => Ok((drive.clone(), TakenDrive::Simulated(place.clone()))),
            None => Err(refuse_changed_drive(offered)),
        }
    }

    fn take_real(
        &self,
        offered: &Drive,
        holder: Option<RunKey>,
    ) -> Result<(Drive, TakenDrive), Halt> {
        let claim = self.enrolments()?.claim(&offered.name, holder)?;
        let drive = claim.describe(&self.host);
        if !drive.is_same_drive(offered) {
            return Err(refuse_changed_drive(offered));
        }
        Ok((drive, TakenDrive::Real(claim)))
    }

    /// Reads `agent.toml`. The file is read again for each run, so that a change needs no restart.
    fn read_config(&self) -> Result<AgentConfig, Halt> {
        match &self.home {
            Some(home) => AgentConfig::in_home(home),
            None => Ok(AgentConfig::default()),
        }
    }

    pub(crate) fn enrolments(&self) -> Result<Enrolments, Halt> {
        let Some(home) = &self.home else {
            let reason = format!("{} offers no real drives", self.host);
            return Err(Halt::new(Outcome::Refused, reason));
        };
        Ok(Enrolments::in_home(home))
    }

    /// Checks that the `name` of an enrolled drive is not also that of a simulated drive.
    fn check_name_is_not_simulated(&self, name: &str) -> Result<(), Halt> {
        if self.simulated.iter().any(|(drive, _)| drive.name == name) {
            let reason =
                format!("the drive enrolled as {name} has a simulated drive's name; rename it");
            return Err(Halt::new(Outcome::BadPlan, reason));
        }
        Ok(())
    }
}

impl TakenDrive {
    /// Returns the handle on the drive, if it is real.
    pub fn claim(&self) -> Option<&Claim> {
        if let Self::Real(claim) = self { Some(claim) } else { None }
    }

    /// Returns the exclusive handle on a drive that the caller knows to be real.
    pub fn expect_real(self) -> Claim {
        match self {
            Self::Real(claim) => claim,
            Self::Simulated(place) => panic!("drive {} is simulated", place.name),
        }
    }

    /// Returns the model and the bay of a drive that the caller knows to be simulated.
    pub fn expect_simulated(self) -> ModelBay {
        match self {
            Self::Simulated(place) => place,
            Self::Real(claim) => panic!("drive {} is real", claim.name()),
        }
    }
}

fn refuse_changed_drive(offered: &Drive) -> Halt {
    let reason = format!("{} is not the drive that the run was given", offered.address());
    Halt::new(Outcome::Refused, reason)
}

/// Names and describes each bay of each of `models`.
///
/// A drive on its own is named after its model, with a number if that model is used more than
/// once. The drives of a rig are named `bay1`, `bay2` and so on.
fn list_simulated_drives(host: &str, models: &[Model]) -> Vec<(Drive, ModelBay)> {
    let mut drives: Vec<(Drive, ModelBay)> = Vec::new();
    for (model_index, model) in models.iter().enumerate() {
        let use_count = models.iter().filter(|other| other.name() == model.name()).count();
        for (bay_index, bay) in model.bays().iter().enumerate() {
            let is_free = |name: &str| drives.iter().all(|(drive, _)| drive.name != name);
            let is_in_rig = bay.bus().is_some();
            let name = if is_in_rig {
                first_free_name("bay", is_free)
            } else if use_count == 1 && is_free(model.name()) {
                model.name().to_owned()
            } else {
                first_free_name(&format!("{}-", model.name()), is_free)
            };

            let place = ModelBay { name, model: model_index, bay: bay_index };
            drives.push((describe_simulated_drive(host, model, &place), place));
        }
    }
    drives
}

/// Returns `prefix` with the lowest number, from 1, that makes a free name.
fn first_free_name(prefix: &str, is_free: impl Fn(&str) -> bool) -> String {
    let mut names = (1..).map(|number| format!("{prefix}{number}"));
    names.find(|name| is_free(name)).expect("the numbers do not run out")
}

fn describe_simulated_drive(host: &str, model: &Model, place: &ModelBay) -> Drive {
    let bay = &model.bays()[place.bay];
    // The simulator has one erase, which stands in for whichever method a plan asks for.
    let mut erase_methods = Vec::new();
    if bay.can_erase() {
        erase_methods.extend(EraseMethod::NAMES.map(|(_, method)| method));
    }

    Drive {
        host: host.to_owned(),
        name: place.name.clone(),
        identity: format!("simulated/{}", bay.model_name()),
        medium: Medium::Simulated,
        bus: None,
        machine: Some(model.name().to_owned()),
        model: bay.model_name().to_owned(),
        serial: None,
        firmware: None,
        labels: Default::default(),
        link: format!("sim-{}.{}", place.model + 1, bay.bus().unwrap_or(0) + 1),
        capacity_bytes: bay.capacity_bytes(),
        sector_bytes: bay.sector_bytes(),
        is_read_only: false,
        can_trim: bay.can_trim(),
        can_self_test: Some(true),
        erase_support: EraseSupport { methods: erase_methods, obstacle: None },
        cache: WriteCacheSupport::Unknown,
        outage: None,
        setup: None,
        look: None,
    }
}
