//! The drives that this machine can give to a run: its enrolled ones, and simulated ones.

use std::path::{Path, PathBuf};

use ssdrig_model::drive::{Cache, Drive, EraseMethod, Erasing, Medium};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_sim_core::Model;

use crate::config::Config;
use crate::guard::{Claim, Enrolments};

#[derive(Debug, Clone)]
pub struct Inventory {
    pub host: String,
    /// The home whose enrolled drives it has.
    home: Option<PathBuf>,
    pub(crate) models: Vec<Model>,
    simulated: Vec<(Drive, SimulatedBay)>,
    /// How many times as fast as real time simulations may run. `None` is flat out.
    pub(crate) sim_speed: Option<f64>,
}

/// A bay of one of an inventory's models.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SimulatedBay {
    pub model: usize,
    pub bay: usize,
}

/// A drive that a run has to itself.
#[derive(Debug)]
pub(crate) enum Taken {
    Real(Claim),
    Simulated(SimulatedBay),
}

impl Inventory {
    pub fn new(host: String, models: Vec<Model>, sim_speed: Option<f64>) -> Self {
        let simulated = describe(&host, &models);
        Self { host, home: None, models, simulated, sim_speed }
    }

    pub fn with_home(self, home: &Path) -> Self {
        Self { home: Some(home.to_owned()), ..self }
    }

    /// It is read for each run, so that a change needs no restart.
    pub(crate) fn config(&self) -> Result<Config, Halt> {
        self.home.as_deref().map_or_else(|| Ok(Config::default()), Config::in_home)
    }

    /// The bays of the model at `index`, in order.
    pub fn bays_of(&self, index: usize) -> impl Iterator<Item = &Drive> {
        self.simulated.iter().filter(move |(_, it)| it.model == index).map(|(it, _)| it)
    }

    /// What is on offer now, and why any enrolled drive is not.
    pub fn drives(&self) -> (Vec<Drive>, Vec<Halt>) {
        let (mut drives, mut problems) = (Vec::new(), Vec::new());
        for enrolment in self.enrolments().iter().flat_map(Enrolments::list) {
            match enrolment.and_then(|it| self.check_unshadowed(&it.name).map(|()| it)) {
                Ok(enrolment) => drives.push(enrolment.drive(&self.host)),
                Err(problem) => problems.push(problem),
            }
        }
        drives.extend(self.simulated.iter().map(|(drive, _)| drive.clone()));
        (drives, problems)
    }

    /// An enrolled drive as it was last seen, without opening it.
    pub fn enrolled(&self, name: &str) -> Result<Drive, Halt> {
        self.check_unshadowed(name)?;
        Ok(self.enrolments()?.get(name)?.drive(&self.host))
    }

    fn simulated(&self, name: &str) -> Option<&Drive> {
        self.simulated.iter().map(|(drive, _)| drive).find(|drive| drive.name == name)
    }

    /// Takes the drive that was offered as `wanted`, and describes it as it is now. A simulated
    /// drive is never swapped for a real one of its name, nor a real one for another.
    pub(crate) fn take(&self, wanted: &Drive) -> Result<(Drive, Taken), Halt> {
        let gone = || {
            let reason = format!("{} is not the drive that the run was given", wanted.address());
            Halt::new(Outcome::Refused, reason)
        };
        if wanted.is_simulated() {
            let (drive, bay) = self
                .simulated
                .iter()
                .find(|(it, _)| *it == Drive { outage: None, ..wanted.clone() })
                .ok_or_else(gone)?;
            return Ok((drive.clone(), Taken::Simulated(*bay)));
        }
        let claim = self.enrolments()?.claim(&wanted.name)?;
        let setup = claim.block().map(|block| block.setup());
        let drive = Drive { setup, ..claim.enrolment().drive(&self.host) };
        drive.is(wanted).then_some((drive, Taken::Real(claim))).ok_or_else(gone)
    }

    fn enrolments(&self) -> Result<Enrolments, Halt> {
        let none = || Halt::new(Outcome::Refused, format!("{} offers no real drives", self.host));
        self.home.as_deref().map(Enrolments::in_home).ok_or_else(none)
    }

    fn check_unshadowed(&self, name: &str) -> Result<(), Halt> {
        let reason =
            format!("the drive enrolled as {name} has a simulated drive's name; rename it");
        self.simulated(name).map_or(Ok(()), |_| Err(Halt::new(Outcome::BadPlan, reason)))
    }
}

/// A lone drive is named after its model, and numbered where that repeats. A rig's are `bay1`,
/// `bay2` and so on.
fn describe(host: &str, models: &[Model]) -> Vec<(Drive, SimulatedBay)> {
    let mut drives: Vec<(Drive, SimulatedBay)> = Vec::new();
    for (index, model) in models.iter().enumerate() {
        let repeats = models.iter().filter(|other| other.name() == model.name()).count() > 1;
        for (number, bay) in model.bays().iter().enumerate() {
            let stem =
                if bay.bus().is_some() { "bay".to_owned() } else { format!("{}-", model.name()) };
            let plain = (bay.bus().is_none() && !repeats).then(|| model.name().to_owned());
            let name = (plain.into_iter().chain((1..).map(|count| format!("{stem}{count}"))))
                .find(|name| drives.iter().all(|(other, _)| other.name != *name))
                .expect("numbers do not run out");
            let drive = Drive {
                host: host.to_owned(),
                name,
                identity: format!("simulated/{}", bay.model_name()),
                medium: Medium::Simulated,
                bus: None,
                machine: Some(if model.is_builtin() {
                    model.name().to_owned()
                } else {
                    format!("{}.toml", model.name())
                }),
                model: bay.model_name().to_owned(),
                serial: None,
                firmware: None,
                labels: Default::default(),
                link: format!("sim-{}.{}", index + 1, bay.bus().unwrap_or(0) + 1),
                capacity_bytes: bay.capacity_bytes(),
                sector_bytes: bay.sector_bytes(),
                can_trim: bay.can_trim(),
                // Its one erase stands in for whichever a plan asks for.
                erasing: Erasing {
                    methods: EraseMethod::NAMES
                        .map(|it| it.1)
                        .into_iter()
                        .filter(|_| bay.can_erase())
                        .collect(),
                    obstacle: None,
                },
                cache: Cache::Unknown,
                outage: None,
                setup: None,
            };
            drives.push((drive, SimulatedBay { model: index, bay: number }));
        }
    }
    drives
}
