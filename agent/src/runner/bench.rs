//! A bench is the bays that one thread drives: one real drive or volume, or all of a part's simulated ones.

use std::time::Instant;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::Sample;
use ssdrig_model::task::Work;
use ssdrig_sim_core::Simulation;

use super::Emit;
use super::barrier::Ticket;
use super::bay::Bay;
use crate::device::{Real, Simulated, SimulatedLane, Stripe, Striped, Threads, Uring};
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
    Real { claims: Vec<Claim>, patterns: Vec<Pattern>, epoch: Instant },
    Simulated { simulation: Simulation, lanes: Vec<SimulatedLane>, speed: Option<f64> },
}

/// What all benches share in one step.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub step: u32,
    pub seed: u64,
    pub stripe: Option<Stripe<'a>>,
    pub stop: &'a Stop,
    pub emit: Emit<'a>,
}

impl Bench {
    pub fn arrange(
        inventory: &Inventory,
        bays: Vec<(Bay, Vec<Taken>)>,
        epoch: Instant,
    ) -> Result<Vec<Self>, Halt> {
        let (mut benches, mut simulated, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (mut bay, drives) in bays {
            let mut claims = Vec::new();
            for taken in drives {
                match taken {
                    Taken::Simulated(place) => places.push(place),
                    Taken::Real(claim) => claims.push(claim),
                }
            }
            if claims.is_empty() {
                simulated.push(bay);
                continue;
            }
            bay.learn(&claims);
            let patterns: Result<_, _> = claims.iter().map(|_| Pattern::random()).collect();
            let patterns = patterns.map_err(|error| cannot("make test data", error))?;
            benches.push(Self {
                bays: vec![bay],
                hardware: Hardware::Real { claims, patterns, epoch },
            });
        }
        if !simulated.is_empty() {
            benches.push(Self { bays: simulated, hardware: simulate(inventory, &places)? });
        }
        Ok(benches)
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
            Listener { bays: &mut self.bays, turn, ticket: Some(ticket), depth, engine: "" };
        match &mut self.hardware {
            Hardware::Simulated { simulation, lanes, speed } => {
                let device = Simulated::new(simulation, lanes, depth, *speed, turn.stop);
                listener.drive(device, Simulated::NAME, jobs);
            }
            Hardware::Real { claims, patterns, epoch } => {
                let lanes = claims.iter().map(|claim| claim.watch(trims)).zip(patterns).collect();
                let buffer_bytes =
                    turn.stripe.map_or(buffer_bytes, |it| it.largest_share(buffer_bytes));
                listener.drive_real(Real { lanes, epoch: *epoch }, buffer_bytes, jobs);
            }
        }
    }
}

/// A new simulation of just the models that have one of `places`, with a lane for each of those.
fn simulate(inventory: &Inventory, places: &[SimulatedBay]) -> Result<Hardware, Halt> {
    let used_before = |end: usize| {
        let models = inventory.models[..end].iter().enumerate();
        models
            .filter(|(index, _)| places.iter().any(|it| it.model == *index))
            .map(|(_, model)| model)
    };
    let models: Vec<_> = used_before(inventory.models.len()).cloned().collect();
    let simulation =
        Simulation::new(&models).map_err(|error| cannot("simulate the drive", error))?;
    let lane = |place: &SimulatedBay| SimulatedLane {
        bay: used_before(place.model).map(|model| model.bays().len()).sum::<usize>() + place.bay,
        has_flash: inventory.models[place.model].bays()[place.bay].has_flash(),
    };
    Ok(Hardware::Simulated {
        simulation,
        lanes: places.iter().map(lane).collect(),
        speed: inventory.sim_speed,
    })
}

struct Listener<'a> {
    bays: &'a mut [Bay],
    turn: Turn<'a>,
    ticket: Option<Ticket>,
    depth: usize,
    engine: &'static str,
}

impl Listener<'_> {
    fn drive_real(&mut self, mut real: Real, buffer_bytes: usize, jobs: Vec<Option<Job>>) {
        if buffer_bytes > 0 {
            match Uring::new(real, self.depth, buffer_bytes) {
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
        match Threads::new(real, self.depth, buffer_bytes) {
            Ok(threads) => self.drive(threads, Threads::NAME, jobs),
            Err(error) => self.bays[0].halt = Some(cannot("start its I/O threads", error)),
        }
    }

    fn drive(&mut self, mut device: impl Device, engine: &'static str, jobs: Vec<Option<Job>>) {
        self.engine = engine;
        self.ticket.take().into_iter().for_each(Ticket::wait);
        let stop = self.turn.stop;
        match self.turn.stripe {
            Some(stripe) => {
                engine::drive(&mut Striped::new(device, stripe, self.depth), jobs, stop, self)
            }
            None => engine::drive(&mut device, jobs, stop, self),
        }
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
