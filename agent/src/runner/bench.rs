//! A bench is the bays that one thread drives: one real drive, or all of a part's simulated ones.

use std::time::Instant;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::Sample;
use ssdrig_model::task::Work;
use ssdrig_sim_core::Simulation;

use super::Emit;
use super::barrier::Ticket;
use super::bay::Bay;
use crate::device::{Real, Simulated, Threads, Uring};
use crate::engine::{self, Device, Job, Observer, Report, Window, Workload};
use crate::guard::Claim;
use crate::inventory::{Inventory, SimulatedBay, Taken};
use crate::pattern::Pattern;
use crate::stop::Stop;

#[derive(Debug)]
pub(super) struct Bench {
    pub bays: Vec<Bay>,
    hardware: Hardware,
}

#[derive(Debug)]
enum Hardware {
    Real {
        claim: Claim,
        pattern: Pattern,
        epoch: Instant,
    },
    /// `bays` is the simulation's bay for each of the bench's.
    Simulated {
        simulation: Simulation,
        bays: Vec<usize>,
        speed: Option<f64>,
    },
}

/// What all benches share in one step.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub step: u32,
    pub seed: u64,
    pub stop: &'a Stop,
    pub emit: Emit<'a>,
}

impl Bench {
    pub fn arrange(
        inventory: &Inventory,
        bays: Vec<(Bay, Taken)>,
        epoch: Instant,
    ) -> Result<Vec<Self>, Halt> {
        let (mut benches, mut simulated) = (Vec::new(), Vec::new());
        for (mut bay, taken) in bays {
            match taken {
                Taken::Simulated(place) => simulated.push((bay, place)),
                Taken::Real(claim) => {
                    bay.learn(&claim);
                    let pattern = Pattern::random().map_err(|it| cannot("make test data", it))?;
                    benches.push(Self {
                        bays: vec![bay],
                        hardware: Hardware::Real { claim, pattern, epoch },
                    });
                }
            }
        }
        if !simulated.is_empty() {
            benches.push(Self::simulate(inventory, simulated)?);
        }
        Ok(benches)
    }

    /// A new simulation of just the models that have one of `bays`.
    fn simulate(inventory: &Inventory, bays: Vec<(Bay, SimulatedBay)>) -> Result<Self, Halt> {
        let (bays, places): (Vec<_>, Vec<_>) = bays.into_iter().unzip();
        let used = |before: usize| {
            let models = inventory.models[..before].iter().enumerate();
            models.filter(|(index, _)| places.iter().any(|it| it.model == *index)).map(|(_, it)| it)
        };
        let models: Vec<_> = used(inventory.models.len()).cloned().collect();
        let simulation = Simulation::new(&models).map_err(|it| cannot("simulate the drive", it))?;
        let number =
            |it: &SimulatedBay| it.bay + used(it.model).map(|it| it.bays().len()).sum::<usize>();
        let numbers = places.iter().map(number).collect();
        let speed = inventory.sim_speed;
        Ok(Self { bays, hardware: Hardware::Simulated { simulation, bays: numbers, speed } })
    }

    pub fn is_simulated(&self) -> bool {
        matches!(self.hardware, Hardware::Simulated { .. })
    }

    pub fn has_work(&self) -> bool {
        self.bays.iter().any(|bay| bay.work().is_some())
    }

    /// Does the step that its bays have begun. It waits on `ticket` when it is ready to send.
    pub fn work(&mut self, turn: Turn, ticket: Ticket, window: Option<&Window>) {
        let workload =
            |bay: &Bay| Some(Workload::new(bay.work()?, turn.seed, bay.cell.bay, turn.step));
        let workloads: Vec<_> = self.bays.iter().map(workload).collect();
        let depth = workloads.iter().flatten().map(|it| it.depth).max().unwrap_or(0);
        let buffer_bytes =
            workloads.iter().flatten().map(Workload::buffer_bytes).max().unwrap_or(0);
        let trims = matches!(self.bays[0].work(), Some(Work::Trim(_)));
        let job = |(lane, workload): (usize, Option<Workload>)| {
            let window = window.filter(|_| workload.as_ref().is_some_and(|it| it.transfers));
            Some(Job::new(lane, workload?, window))
        };
        let jobs = workloads.into_iter().enumerate().map(job).collect();
        let mut listener =
            Listener { bays: &mut self.bays, turn, ticket: Some(ticket), engine: "" };
        match &mut self.hardware {
            Hardware::Simulated { simulation, bays, speed } => {
                let device = Simulated::new(simulation, bays, depth, *speed, turn.stop);
                listener.drive(device, Simulated::NAME, jobs);
            }
            Hardware::Real { claim, pattern, epoch } => {
                let real = Real { watch: claim.watch(trims), pattern, epoch: *epoch };
                listener.drive_real(real, depth, buffer_bytes, jobs);
            }
        }
    }
}

struct Listener<'a> {
    bays: &'a mut [Bay],
    turn: Turn<'a>,
    ticket: Option<Ticket>,
    engine: &'static str,
}

impl Listener<'_> {
    fn drive_real(
        &mut self,
        mut real: Real,
        depth: usize,
        buffer_bytes: usize,
        jobs: Vec<Option<Job>>,
    ) {
        if buffer_bytes > 0 {
            match Uring::new(real, depth, buffer_bytes) {
                Ok(ring) => {
                    let name = ring.name();
                    return self.drive(ring, name, jobs);
                }
                Err((unused, error)) => {
                    tracing::info!(%error, "io_uring is not available, so threads stand in");
                    real = unused;
                }
            }
        }
        match Threads::new(real, depth, buffer_bytes) {
            Ok(threads) => self.drive(threads, Threads::NAME, jobs),
            Err(error) => self.bays[0].halt = Some(cannot("start its I/O threads", error)),
        }
    }

    fn drive(&mut self, mut device: impl Device, engine: &'static str, jobs: Vec<Option<Job>>) {
        self.engine = engine;
        self.ticket.take().into_iter().for_each(Ticket::wait);
        engine::drive(&mut device, jobs, self.turn.stop, self);
    }
}

impl Observer for Listener<'_> {
    fn sampled(&mut self, lane: usize, sample: Sample) {
        self.bays[lane].sampled(sample, self.turn.emit);
    }

    fn finished(&mut self, lane: usize, report: Report) {
        self.bays[lane].finished(report, self.engine, self.turn.emit);
    }
}

fn cannot(what: &str, error: impl std::fmt::Display) -> Halt {
    Halt::new(Outcome::RigFailed, format!("the host could not {what}: {error}"))
}
