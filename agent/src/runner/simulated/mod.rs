//! Runs the steps of all of a part's simulated bays on one thread, in virtual time. The bays share
//! one simulation, because drives that share a bus must share a clock.
//!
//! A *part* is one agent's share of a run, and a *bay* is one drive or striped volume of that run.
//! A *lane* is the index by which the engine addresses one worker's drive.

mod drive;
mod twin_notes;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ssdrig_model::event::Halt;
use ssdrig_model::health::HealthPhase;
use ssdrig_model::measurement::PowerCutResult;
use ssdrig_model::note::Note;
use ssdrig_sim_core::Simulation;

pub(super) use self::drive::SimulatedDrive;
use self::drive::health_from;
use self::twin_notes::TwinNotes;
use super::barrier::BarrierTicket;
use super::bay::{BayRunner, GroupSync, IoStep, StepContext, StreamResult};
use super::control::DriveControl;
use super::health::emit_reading;
use super::merge::{WorkerId, WorkerMerger};
use super::{PreparedBay, host_failure};
use crate::device::{
    CounterPoller, EngineKind, SimulatedDevice, SimulatedLane, StripedDevice, WriteSettings,
};
use crate::engine::{
    self, Job, JobEnd, JobResult, Observer, OverlapWindow, PowerCut, WorkerSample,
};
use crate::inventory::{Inventory, ModelBay};
use crate::ledger::{Ledger, StepEnd};

/// How often the temperature of a drive that has one is read, in virtual time.
const HEALTH_INTERVAL: Duration = Duration::from_secs(10);

/// All the simulated bays of a part. `D` is [`SimulatedDrive`], or a wrapper around that.
pub(super) struct SimulatedBays<D: DriveControl> {
    bays: Vec<SimulatedBay<D>>,
    simulation: Rc<RefCell<Simulation>>,
    /// How many times as fast as real time the simulation may run. `None` means no limit.
    max_speed: Option<f64>,
    poller: CounterPoller,
}

struct SimulatedBay<D: DriveControl> {
    runner: BayRunner<D>,
    ledger: Ledger,
    /// Where each of the bay's drives is in the simulation.
    lanes: Vec<SimulatedLane>,
    twin_notes: TwinNotes,
}

/// Passes what the engine measures in each lane to the bay that the lane belongs to.
struct LaneRouter<'a, D: DriveControl> {
    bays: Vec<WorkingBay<'a, D>>,
    /// For each lane of the engine, the index of its bay in `bays`, and its worker.
    lane_owners: Vec<(usize, WorkerId)>,
    context: StepContext<'a>,
}

/// A bay whose drives are ready for the I/O of the current step.
struct ReadyBay<'a, D: DriveControl> {
    bay: &'a mut SimulatedBay<D>,
    io_step: IoStep,
    /// The period in which all the bays are working, if they run together.
    window: Option<&'a OverlapWindow>,
    power_cut: Option<PowerCut>,
    /// The results that wait until the engine has stopped. A step that cuts the power waits until
    /// the drive is back, and one on a drive that has a temperature waits until that can be read.
    held_results: Vec<StreamResult>,
}

/// A bay that has jobs in the engine.
struct WorkingBay<'a, D: DriveControl> {
    runner: &'a mut BayRunner<D>,
    io_step: &'a IoStep,
    merger: WorkerMerger,
    twin_notes: &'a mut TwinNotes,
    /// Where the results wait, if they must.
    held_results: Option<&'a mut Vec<StreamResult>>,
}

impl<D: DriveControl> SimulatedBays<D> {
    /// Starts a new simulation of just those models of `inventory` that `bays` use. A *model* is
    /// the simulator's description of one drive, or of a rig with several. Each simulated drive is
    /// passed through `wrap`, with which a test can add faults to it.
    pub fn open(
        inventory: &Inventory,
        bays: Vec<PreparedBay<ModelBay>>,
        mut wrap: impl FnMut(SimulatedDrive) -> D,
    ) -> Result<Self, Halt> {
        let mut used_models = Vec::new();
        // The simulation numbers its drives from 0, across all the models that it is given.
        let mut first_drive_of_model = Vec::new();
        let mut drive_count = 0;
        for (index, model) in inventory.models.iter().enumerate() {
            first_drive_of_model.push(drive_count);
            if bays.iter().flat_map(|bay| bay.drives.all()).any(|place| place.model == index) {
                used_models.push(model.clone());
                drive_count += model.bays().len();
            }
        }
        let bay_of = |place: &ModelBay| &inventory.models[place.model].bays()[place.bay];
        let lane_of = |place: &ModelBay| SimulatedLane {
            bay: first_drive_of_model[place.model] + place.bay,
            has_flash: bay_of(place).has_flash(),
            syncs_writes: false,
            worker: 0,
        };

        // Stamps (the simulator's record of which write filled each block) cost memory, and only a
        // plan that verifies its data needs them.
        let tasks = || bays.iter().flat_map(|bay| &bay.progress.tasks);
        let simulation = if tasks().any(|task| task.power_cut().is_some()) {
            Simulation::with_power_cuts(&used_models)
        } else if tasks().any(|task| task.is_verified()) {
            Simulation::with_stamps(&used_models)
        } else {
            Simulation::new(&used_models)
        };
        let simulation = simulation.map_err(|error| host_failure("simulate the drive", error))?;
        let simulation = Rc::new(RefCell::new(simulation));

        let mut opened = Vec::new();
        let mut polled_bays = Vec::new();
        for PreparedBay { progress, ledger, drives, .. } in bays {
            let lanes = drives.all().iter().map(lane_of).collect();
            let mut twins = Vec::new();
            for place in drives.all() {
                twins.extend(bay_of(place).twin().cloned());
                if bay_of(place).has_temperature() {
                    polled_bays.push(lane_of(place).bay);
                }
            }
            let twin_notes = TwinNotes::new(twins);
            let drives = drives.map(|place| {
                let lane = lane_of(&place);
                wrap(SimulatedDrive::new(place.name, lane, Rc::clone(&simulation)))
            });
            opened.push(SimulatedBay {
                runner: BayRunner::new(progress, drives)?,
                ledger,
                lanes,
                twin_notes,
            });
        }
        let poller = CounterPoller::new(polled_bays, HEALTH_INTERVAL);
        Ok(Self { bays: opened, simulation, max_speed: inventory.sim_speed, poller })
    }

    pub fn runners(&mut self) -> impl Iterator<Item = &mut BayRunner<D>> {
        self.bays.iter_mut().map(|bay| &mut bay.runner)
    }

    /// Runs the step that the bays have begun.
    pub fn run_step(&mut self, sync: GroupSync, context: StepContext) {
        let mut ready = Vec::new();
        for bay in &mut self.bays {
            // Bays on one thread cannot wait for each other. So each gets a barrier of its own, and
            // the thread waits once below, on behalf of them all.
            let bay_sync = GroupSync { ticket: BarrierTicket::new(), window: sync.window };
            if let Some((io_step, bay_sync)) =
                bay.runner.start_step(&mut bay.ledger, bay_sync, context)
            {
                let planned_cut = bay.runner.progress.power_cut();
                let power_cut = planned_cut.map(|cut| PowerCut::new(cut.after, Arc::default()));
                let window = bay_sync.window;
                ready.push(ReadyBay { bay, io_step, window, power_cut, held_results: Vec::new() });
            }
        }

        let mut simulation = self.simulation.borrow_mut();
        let is_in_trial = |ready: &ReadyBay<D>| ready.bay.runner.progress.is_in_trial();
        while ready.iter().any(is_in_trial) {
            let in_trial = ready.iter_mut().filter(|ready| is_in_trial(ready));
            run_engine(&mut simulation, in_trial, self.max_speed, &mut self.poller, context);
        }

        ready.retain(|ready| ready.bay.runner.progress.halt.is_none());
        sync.ticket.wait();
        run_engine(&mut simulation, ready.iter_mut(), self.max_speed, &mut self.poller, context);
        for bay in &mut ready {
            bay.restore_power(&mut simulation);
        }

        // Finishing a step may read the drives' health, which borrows the simulation.
        drop(simulation);
        for ReadyBay { bay, io_step, held_results, .. } in ready {
            if !held_results.is_empty() {
                bay.runner.finish_streams(&io_step, held_results, context);
            }
        }
        self.emit_polled_health(context);
        for SimulatedBay { runner, ledger, .. } in &mut self.bays {
            ledger.end_step(StepEnd {
                is_done: runner.progress.halt.is_none(),
                ..StepEnd::default()
            });
        }
    }

    /// Emits the readings that were taken during a step, of the drives that have a temperature.
    fn emit_polled_health(&mut self, context: StepContext) {
        let readings = std::mem::take(&mut self.poller.readings);
        for bay in &self.bays {
            for (lane, drive) in bay.lanes.iter().zip(bay.runner.drives.all()) {
                for reading in readings.iter().filter(|reading| reading.bay == lane.bay) {
                    let health = health_from(&reading.counters, lane.has_flash);
                    emit_reading(
                        drive.drive_number,
                        HealthPhase::During,
                        reading.at,
                        health,
                        context.part.emit,
                    );
                }
            }
        }
    }
}

impl<D: DriveControl> ReadyBay<'_, D> {
    /// Gives the bay its power back, if its step was to cut that.
    fn restore_power(&mut self, simulation: &mut Simulation) {
        let Some(cut) = &self.power_cut else { return };
        let SimulatedBay { runner, ledger, lanes, .. } = self.bay;
        let streams = &mut self.held_results;

        let mut outcome = None;
        if cut.has_begun() {
            let mut lost_members = Vec::new();
            for (member, lane) in lanes[..runner.drives.working().len()].iter().enumerate() {
                simulation.restore_power(lane.bay);
                if simulation.is_lost(lane.bay) {
                    lost_members.push(member);
                }
            }
            let came_back = lost_members.is_empty();
            outcome = Some(PowerCutResult { happened: true, came_back, back_after: None });
            if !came_back {
                for StreamResult { result, .. } in streams.iter_mut() {
                    result.end = JobEnd::DriveFailed(Note::not_back(
                        "its simulator model has a `lost` fault",
                    ));
                    result.failed_members.clone_from(&lost_members);
                }
            }
        }
        runner.conclude_power_cut(ledger, streams, outcome);
    }
}

/// Runs the jobs of all the `bays` in one call to the engine.
fn run_engine<'a, 'b: 'a, D: DriveControl + 'b>(
    simulation: &mut Simulation,
    bays: impl Iterator<Item = &'a mut ReadyBay<'b, D>>,
    max_speed: Option<f64>,
    poller: &mut CounterPoller,
    context: StepContext<'a>,
) {
    let mut router = LaneRouter { bays: Vec::new(), lane_owners: Vec::new(), context };
    let mut jobs = Vec::new();
    let mut device_lanes = Vec::new();
    for ReadyBay { bay, io_step, window, power_cut, held_results } in bays {
        let SimulatedBay { runner, ledger, lanes, twin_notes } = &mut **bay;
        let window = if runner.progress.is_in_trial() { None } else { *window };
        let first_lane = jobs.len();
        let lane_of = |index| first_lane + index;

        let power_cut = power_cut.as_ref();
        for (worker, job) in runner.progress.jobs(ledger, window, power_cut, context.part, lane_of)
        {
            let task = &runner.progress.tasks[worker.step as usize];
            let syncs_writes = WriteSettings::for_task(task).are_synced;
            for lane in &lanes[..runner.drives.working().len()] {
                device_lanes.push(SimulatedLane {
                    syncs_writes,
                    worker: jobs.len() as u16,
                    ..*lane
                });
            }
            router.lane_owners.push((router.bays.len(), worker));
            jobs.push(Some(job));
        }
        let merger = WorkerMerger::new(runner.progress.current());
        let reads_heat =
            lanes.iter().any(|lane| poller.polls(lane.bay)) && !runner.progress.is_in_trial();
        let held_results =
            if power_cut.is_some() || reads_heat { Some(held_results) } else { None };
        router.bays.push(WorkingBay { runner, io_step, merger, twin_notes, held_results });
    }

    let depth = jobs.iter().flatten().map(Job::depth).max().unwrap_or(0);
    let stop = context.part.stop;
    let mut device =
        SimulatedDevice::new(simulation, &device_lanes, depth, max_speed, stop, poller);
    // A volume is the only bay of its part, so its stripe map applies to every job.
    let stripe_map = router.bays.iter().find_map(|bay| bay.runner.drives.stripe_map());
    if let Some(stripe_map) = stripe_map {
        let mut volume = StripedDevice::new(device, stripe_map, jobs.len(), depth);
        engine::run(&mut volume, jobs, &mut router);
    } else {
        engine::run(&mut device, jobs, &mut router);
    }
}

impl<D: DriveControl> Observer for LaneRouter<'_, D> {
    fn sampled(&mut self, lane: usize, sample: WorkerSample) {
        let (bay, worker) = self.lane_owners[lane];
        let WorkingBay { runner, merger, .. } = &mut self.bays[bay];
        let emit = self.context.part.emit;

        let on_sample = |merged| runner.progress.emit_sample(worker.step, merged, emit);
        merger.add_sample(worker, sample, on_sample);
    }

    fn finished(&mut self, lane: usize, result: JobResult) {
        let (bay, worker) = self.lane_owners[lane];
        let WorkingBay { runner, io_step, merger, twin_notes, held_results } = &mut self.bays[bay];
        let step = worker.step;
        let emit = self.context.part.emit;

        let on_sample = |merged| runner.progress.emit_sample(step, merged, emit);
        if let Some(result) = merger.add_result(worker, result, on_sample) {
            let engine = EngineKind::Simulator;
            let task = &runner.progress.tasks[step as usize];
            let notes =
                twin_notes.after(task, &result.measurement, &self.context.part.header.outline);
            let stream = StreamResult { step, result, engine, notes };
            match held_results {
                Some(held) => held.push(stream),
                None => runner.finish_streams(io_step, vec![stream], self.context),
            }
        }
    }

    fn requested_halt(&mut self, lane: usize) -> Option<Halt> {
        let (bay, _) = self.lane_owners[lane];
        let WorkingBay { runner, merger, .. } = &self.bays[bay];
        runner.stop_reason(self.context.part.stop).or_else(|| merger.halt.clone())
    }
}
