//! All of a part's simulated bays, on one thread: those that share a link must share a clock.

use std::time::Duration;

use ssdrig_model::event::Halt;
use ssdrig_model::health::{Checkup, Health, Moment};
use ssdrig_sim_core::Simulation;

use super::barrier::Ticket;
use super::bay::Bay;
use super::crew::{Crew, Seat};
use super::{Turn, cannot};
use crate::device::{Simulated, SimulatedLane, Striped};
use crate::engine::{self, Job, JobResult, Observer, Window, WorkerSample};
use crate::inventory::{Inventory, SimulatedBay};
use crate::ledger::Ledger;

#[derive(Debug)]
pub(super) struct SimulatedBench {
    pub bays: Vec<Bay>,
    /// For each bay, its drive or its volume's members; and its ledger.
    drives: Vec<Vec<SimulatedLane>>,
    ledgers: Vec<Ledger>,
    simulation: Simulation,
    speed: Option<f64>,
}

impl SimulatedBench {
    /// A new simulation of just the models that have one of the places.
    pub fn new(inventory: &Inventory, bays: Vec<(Bay, Vec<SimulatedBay>)>) -> Result<Self, Halt> {
        let (bays, places): (Vec<_>, Vec<_>) = bays.into_iter().unzip();
        let used_before = |end: usize| {
            let is_used = |index: usize| places.iter().flatten().any(|it| it.model == index);
            inventory.models[..end]
                .iter()
                .enumerate()
                .filter(move |(index, _)| is_used(*index))
                .map(|(_, model)| model)
        };
        let models: Vec<_> = used_before(inventory.models.len()).cloned().collect();
        let is_checked = bays.iter().flat_map(|bay| &bay.tasks).any(|task| task.remembered);
        let simulation =
            if is_checked { Simulation::with_stamps(&models) } else { Simulation::new(&models) };
        let lane = |place: &SimulatedBay| SimulatedLane {
            bay: used_before(place.model).map(|model| model.bays().len()).sum::<usize>()
                + place.bay,
            has_flash: inventory.models[place.model].bays()[place.bay].has_flash(),
        };
        Ok(Self {
            drives: places.iter().map(|members| members.iter().map(lane).collect()).collect(),
            ledgers: bays.iter().map(|_| Ledger::default()).collect(),
            bays,
            simulation: simulation.map_err(|error| cannot("simulate the drive", error))?,
            speed: inventory.sim_speed,
        })
    }

    /// Does the step that its bays have begun. It waits on `ticket` when it is ready to send.
    pub fn work(&mut self, turn: Turn, ticket: Ticket, window: Option<&Window>) {
        let members = turn.stripe.map_or(1, |stripe| stripe.members.len());
        for (bay, ledger) in self.bays.iter().zip(&mut self.ledgers) {
            bay.current().for_each(|(step, task)| ledger.begin(step, task, members, false));
        }
        let mut jobs = Vec::new();
        let mut lanes = Vec::new();
        let mut owners = Vec::new();
        for (index, (bay, ledger)) in self.bays.iter().zip(&self.ledgers).enumerate() {
            let first_lane = jobs.len();
            for (seat, job) in bay.jobs(turn, ledger, window, |number| first_lane + number) {
                owners.push((index, seat));
                lanes.extend(&self.drives[index][..members]);
                jobs.push(Some(job));
            }
        }
        let crews = self.bays.iter().map(|bay| Crew::new(bay.current())).collect();
        let depth = jobs.iter().flatten().map(Job::depth).max().unwrap_or(0);
        let mut device = Simulated::new(&mut self.simulation, &lanes, depth, self.speed, turn.stop);
        let mut listener = Listener { bays: &mut self.bays, crews, owners, turn };
        ticket.wait();
        match turn.stripe {
            Some(stripe) => engine::drive(
                &mut Striped::new(device, stripe, jobs.len(), depth),
                jobs,
                &mut listener,
            ),
            None => engine::drive(&mut device, jobs, &mut listener),
        }
    }

    pub fn examine(&mut self, moment: Moment) -> Vec<Checkup> {
        let (simulation, mut checkups) = (&mut self.simulation, Vec::new());
        let elapsed = Duration::from_nanos(simulation.now_ns());
        for (first, members) in self.bays.iter().map(|bay| bay.number).zip(&self.drives) {
            for (bay, SimulatedLane { bay: place, has_flash }) in
                (first..).zip(members.iter().copied())
            {
                let counters = simulation.counters(place);
                let health = Health {
                    passed: Some(true),
                    host_bytes_written: Some(counters.host_bytes_written),
                    host_bytes_read: Some(counters.host_bytes_read),
                    media_errors: Some(counters.media_errors),
                    wear_ppm: has_flash.then_some(counters.wear_ppm),
                    flash_and_host_writes: has_flash
                        .then_some((counters.flash_bytes_written, counters.host_bytes_written)),
                    ..Health::default()
                };
                let health =
                    if simulation.is_lost(place) { Health::unknown("it is gone") } else { health };
                checkups.push(Checkup { bay, moment, elapsed, health });
            }
        }
        checkups
    }
}

struct Listener<'a> {
    bays: &'a mut [Bay],
    crews: Vec<Crew>,
    /// For each lane, its bay's index and its seat.
    owners: Vec<(usize, Seat)>,
    turn: Turn<'a>,
}

impl Observer for Listener<'_> {
    fn sampled(&mut self, lane: usize, sample: WorkerSample) {
        let (index, seat) = self.owners[lane];
        self.crews[index].sampled(seat, sample, |whole| {
            self.bays[index].sampled(seat.step, whole, self.turn.emit)
        });
    }

    fn finished(&mut self, lane: usize, report: JobResult) {
        let ((index, seat), emit) = (self.owners[lane], self.turn.emit);
        let bay = &mut self.bays[index];
        if let Some(mut report) =
            self.crews[index].finished(seat, report, |whole| bay.sampled(seat.step, whole, emit))
        {
            report.measurement.engine =
                (bay.transferring() > 0).then(|| Simulated::NAME.to_owned());
            bay.finished(seat.step, report, Vec::new(), emit);
        }
    }

    fn halt(&mut self, lane: usize) -> Option<Halt> {
        self.turn.stop.requested().cloned().or_else(|| self.crews[self.owners[lane].0].halt.clone())
    }
}
