//! The runner: takes one part of a run through its steps, on all of its bays at once. It is the
//! same for a local run and for an agent.

mod barrier;
mod bay;
mod bench;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Instant, SystemTime};

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Ending, Event, Halt, Outcome};
use ssdrig_model::plan::Plan;
use ssdrig_model::run::Header;
use ssdrig_model::task::{Task, Work, fit, fit_volume};

use self::barrier::Ticket;
use self::bay::Bay;
use self::bench::{Bench, Turn};
use crate::device::Stripe;
use crate::engine::Window;
use crate::inventory::{Inventory, Taken};
use crate::stop::Stop;

/// Where a part's events go.
pub(crate) type Emit<'a> = &'a (dyn Fn(Event) + Sync);

/// A part whose drives are held, and whose every step is known to be possible on them.
#[derive(Debug)]
pub(crate) struct Runner<'a> {
    inventory: &'a Inventory,
    /// As they were found.
    drives: Vec<Drive>,
    /// Each with its drive, or with all the members of its volume.
    bays: Vec<(Bay, Vec<Taken>)>,
}

impl<'a> Runner<'a> {
    /// Takes the `wanted` drives, which are the run's bays from `first_bay`, of `bays` in all. It
    /// writes nothing.
    pub fn prepare(
        inventory: &'a Inventory,
        plan: &Plan,
        wanted: &[Drive],
        first_bay: u32,
        bays: u32,
    ) -> Result<Self, Halt> {
        let (drives, taken): (Vec<_>, Vec<_>) =
            wanted.iter().map(|it| inventory.take(it)).collect::<Result<_, _>>()?;
        let bays = if let Some(stripe_bytes) = plan.target.stripe_bytes {
            let tasks = fit_volume(plan, &drives, stripe_bytes)?;
            vec![(Bay::new(0, Drive::volume(&drives, stripe_bytes), tasks), taken)]
        } else {
            let bay = |(number, (drive, taken)): (u32, (&Drive, Taken))| {
                Ok((Bay::new(number, drive.clone(), fit(plan, drive, number, bays)?), vec![taken]))
            };
            (first_bay..).zip(drives.iter().zip(taken)).map(bay).collect::<Result<_, _>>()?
        };
        Ok(Self { inventory, drives, bays })
    }

    pub fn drives(&self) -> Vec<Drive> {
        self.drives.clone()
    }

    pub fn tasks(&self) -> impl Iterator<Item = (Drive, Vec<Task>)> {
        self.bays.iter().map(|(bay, _)| (bay.drive.clone(), bay.tasks.clone()))
    }

    /// Runs every step. The drives are free again by the time that it emits the part's ending.
    pub fn run(self, header: &Header, stop: &Stop, emit: Emit) {
        let span = tracing::info_span!("part", run = header.id.0, host = self.inventory.host);
        ssdrig_telemetry::adopt_parent(&span, header.trace_parent.as_deref());
        let _entered = span.enter();
        emit(Event::Placed(self.drives()));
        let result = catch_unwind(AssertUnwindSafe(|| self.steps(header, stop, emit)))
            .unwrap_or_else(|_| Err(Halt::new(Outcome::RigFailed, "ssdrig hit a bug of its own")));
        let at = SystemTime::now();
        let ending = match result {
            Ok(()) => Ending { at, outcome: Outcome::Passed, reason: None },
            Err(halt) => halt.ending(at),
        };
        tracing::info!(
            verdict = ending.outcome.verdict(),
            reason = ending.reason,
            "the part ended"
        );
        emit(Event::Ended(ending));
    }

    fn steps(self, header: &Header, stop: &Stop, emit: Emit) -> Result<(), Halt> {
        let names: Vec<_> = self.drives.into_iter().map(|drive| drive.name).collect();
        let mut benches = Bench::arrange(self.inventory, self.bays, Instant::now())?;
        for (step, outline) in (0..).zip(&header.outline.steps) {
            let bays = benches.iter_mut().flat_map(|bench| &mut bench.bays);
            let _entered = tracing::info_span!("step", name = outline.label()).entered();
            let mut working = Vec::new();
            for bay in bays {
                working.extend(bay.begin(step, stop, emit).map(|(drive, work)| {
                    (drive.is_simulated(), matches!(work, Work::Transfer(_)))
                }));
            }
            // Real and simulated drives have different clocks, so each kind has its own window.
            let [real, simulated] = [false, true].map(|simulated| {
                let transferring = working.iter().filter(|it| **it == (simulated, true)).count();
                header.target.together.then(|| Window::new(transferring))
            });
            let busy: Vec<_> = benches.iter_mut().filter(|bench| bench.has_work()).collect();
            let stripe = |bytes| Stripe { bytes, members: &names[..header.working_bays(step)] };
            let turn = Turn {
                step,
                seed: header.seed,
                stripe: header.target.stripe_bytes.map(stripe),
                stop,
                emit,
            };
            let work = |(ticket, bench): (Ticket, &mut Bench)| {
                let window = if bench.is_simulated() { &simulated } else { &real };
                bench.work(turn, ticket, window.as_ref());
            };
            std::thread::scope(|scope| {
                let mut shares = Ticket::issue(busy.len()).into_iter().zip(busy);
                let here = shares.next();
                shares.for_each(|share| drop(scope.spawn(|| work(share))));
                here.into_iter().for_each(work);
            });
        }
        let halts = benches.into_iter().flat_map(|bench| bench.bays).filter_map(|bay| bay.halt);
        halts.max_by_key(|halt| halt.outcome).map_or(Ok(()), Err)
    }
}
