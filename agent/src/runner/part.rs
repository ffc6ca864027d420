//! Takes the bays of one part through the plan in lockstep: each step ends on every bay before the
//! next step begins on any. A *part* is one agent's share of a run, and a *bay* is one drive or
//! striped volume of that run.

use std::ops::Range;
use std::sync::mpsc;
use std::time::Instant;

use ssdrig_model::event::Halt;

use super::barrier::BarrierTicket;
use super::bay::{GroupSync, StepContext};
use super::control::DriveControl;
use super::health::HealthMonitor;
use super::host_barrier::{AfterBarrier, StepNeed};
use super::progress::BayProgress;
use super::real::RealBays;
use super::simulated::{SimulatedBays, SimulatedDrive};
use super::{Attempt, PartContext, PreparedBay};
use crate::engine::OverlapWindow;
use crate::inventory::{Inventory, TakenDrive};

/// The bays of a part, with their drives open. A part may have both real and simulated bays.
///
/// Dropping it restores each drive's write cache, and then frees the drive. `S` is always
/// [`SimulatedDrive`], except in tests, which wrap that type to inject faults.
pub(super) struct OpenPart<S: DriveControl> {
    pub real: RealBays,
    pub simulated: SimulatedBays<S>,
    /// The instant from which the part's wall-clock times are counted.
    pub epoch: Instant,
}

impl OpenPart<SimulatedDrive> {
    /// Sorts the bays into real and simulated ones, and opens their drives. From here on, only
    /// the type of a drive says which kind it is.
    pub fn open(inventory: &Inventory, bays: Vec<PreparedBay<TakenDrive>>) -> Result<Self, Halt> {
        let epoch = Instant::now();
        let mut real = Vec::new();
        let mut simulated = Vec::new();
        for bay in bays {
            // A volume's members are all of one kind, because `fit_stripe_set` refuses a mixture.
            match bay.drives.all()[0] {
                TakenDrive::Real(_) => real.push(bay.map_drives(TakenDrive::expect_real)),
                TakenDrive::Simulated(_) => {
                    simulated.push(bay.map_drives(TakenDrive::expect_simulated));
                }
            }
        }

        Ok(Self {
            real: RealBays::open(real, epoch)?,
            simulated: SimulatedBays::open(inventory, simulated, |drive| drive)?,
            epoch,
        })
    }
}

impl<S: DriveControl> OpenPart<S> {
    /// Runs the steps of `attempt`, and reads each drive's health before, during and after them. If
    /// some bays did not pass, the error is the worst of their reasons.
    pub fn run(mut self, attempt: &Attempt, part: &PartContext) -> Result<(), Halt> {
        for bay in self.bays() {
            bay.attempt = attempt.number;
        }

        let mut health = HealthMonitor::new(self.epoch);
        for runner in self.real.runners() {
            runner.check_health_before(&mut health, part.emit);
        }
        for runner in self.simulated.runners() {
            runner.check_health_before(&mut health, part.emit);
        }

        let context = StepContext { part, health: &health };
        std::thread::scope(|scope| {
            // The polling ends when this closure drops the sender, even by a panic.
            let (_keep_polling, stop_polling) = mpsc::channel();
            scope.spawn(|| health.poll(part.config.health_interval, stop_polling, part.emit));
            self.real.begin_attempt(attempt.first_step, context);
            self.run_steps(attempt, context);
        });

        for runner in self.simulated.runners() {
            runner.check_health_after(context);
        }
        for runner in self.real.runners() {
            runner.check_health_after(context);
        }
        self.real.end_attempt(part);

        let halts = self.bays().filter_map(BayProgress::take_verdict);
        match halts.max_by_key(|halt| halt.outcome) {
            Some(worst) => Err(worst),
            None => Ok(()),
        }
    }

    fn bays(&mut self) -> impl Iterator<Item = &mut BayProgress> {
        let real = self.real.runners().map(|runner| &mut runner.progress);
        let simulated = self.simulated.runners().map(|runner| &mut runner.progress);
        real.chain(simulated)
    }

    /// Runs the plan's steps in order, and passes over those that no bay needs.
    fn run_steps(&mut self, attempt: &Attempt, context: StepContext) {
        let header = context.part.header;
        // A *round* is one repeat of the steps that a plan runs until a steady state. The flag is
        // set once the coordinator has said that no host needs another.
        let mut are_rounds_over = false;

        for streams in header.outline.stream_groups() {
            let step = streams.start;
            if step < attempt.first_step {
                continue;
            }
            let outline = &header.outline.steps[step as usize];
            let is_in_round = outline.position.round.is_some();
            if !is_in_round {
                are_rounds_over = false;
            }

            let is_needed_here = if is_in_round {
                self.bays().any(|bay| bay.needs_round_of(step))
            } else {
                self.bays().any(|bay| bay.takes_part_in(step))
            };
            // A host whose own drives have reached a steady state still does the rounds that
            // another host needs.
            let may_be_needed_elsewhere =
                is_in_round && !are_rounds_over && self.bays().any(|bay| bay.halt.is_none());

            if header.spans_hosts() && (is_needed_here || may_be_needed_elsewhere) {
                let need = if is_needed_here { StepNeed::Here } else { StepNeed::OnlyElsewhere };
                let next = attempt.host_barrier.wait(step, need, context.part);
                are_rounds_over = next == AfterBarrier::SkipRounds;
                if are_rounds_over {
                    continue;
                }
            } else if !is_needed_here {
                continue;
            }

            let _entered = tracing::info_span!("step", name = outline.label()).entered();
            self.run_step(streams, context);
        }
    }

    /// Runs one step on every bay, and returns when all have ended it. `streams` has the step's
    /// number, or one number for each of its streams (workloads that run at the same time).
    fn run_step(&mut self, streams: Range<u32>, context: StepContext) {
        let part = context.part;
        for bay in self.bays() {
            bay.begin_step(streams.clone(), part.stop, part.emit);
        }

        // Real and simulated drives have different clocks, so each kind has its own overlap window
        // (the time in which all its drives are working).
        let mut real_window = None;
        let mut simulated_window = None;
        if part.header.target.together {
            let real = self.real.runners().map(|runner| runner.progress.io_worker_count());
            real_window = Some(OverlapWindow::new(real.sum()));
            let simulated =
                self.simulated.runners().map(|runner| runner.progress.io_worker_count());
            simulated_window = Some(OverlapWindow::new(simulated.sum()));
        }

        std::thread::scope(|scope| {
            let ticket = BarrierTicket::new();
            let real_sync = GroupSync { ticket: ticket.clone(), window: real_window.as_ref() };
            self.real.spawn_step(scope, real_sync, context);

            let simulated_sync = GroupSync { ticket, window: simulated_window.as_ref() };
            self.simulated.run_step(simulated_sync, context);
        });
    }
}
