//! The runner: takes one part of a run through its steps, on all of its bays at once. It is the
//! same for a local run and for an agent.

#[cfg(test)]
mod arithmetic;
mod barrier;
mod bay;
mod crew;
mod doctor;
mod real;
mod rendezvous;
mod simulated;
mod vetting;

use std::ops::Range;
use std::sync::mpsc;
use std::time::{Instant, SystemTime};

pub use rendezvous::Release;
pub(crate) use rendezvous::Rendezvous;
use ssdrig_import::trace::Library;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Ending, Event, Halt, Outcome};
use ssdrig_model::health::Moment;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::Plan;
use ssdrig_model::run::Header;
use ssdrig_model::task::{Task, fit, fit_volume};
pub(crate) use vetting::check_memory;

use self::barrier::Ticket;
use self::bay::Bay;
use self::doctor::Doctor;
use self::real::RealBench;
use self::simulated::SimulatedBench;
use self::vetting::{check_writable, learn_traces, survey, vet};
use crate::config::Config;
use crate::device::Stripe;
use crate::engine::Window;
use crate::hardware::sysfs::Block;
use crate::inventory::{Inventory, Taken};
use crate::ledger::Ledger;
use crate::stop::{Stop, halt_on_panic};

/// Where a part's events go.
pub(crate) type Emit<'a> = &'a (dyn Fn(Event) + Sync);

/// A part whose drives are held, and whose every step is known to be possible on them.
#[derive(Debug)]
pub(crate) struct Runner<'a> {
    inventory: &'a Inventory,
    library: &'a Library,
    config: Config,
    /// As they were found.
    drives: Vec<Drive>,
    /// Each with its drive, or with all the members of its volume.
    bays: Vec<(Bay, Ledger, Vec<Taken>)>,
}

/// One go at a part.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub number: u32,
    pub first_step: u32,
    pub rendezvous: Rendezvous,
}

impl Attempt {
    pub fn first() -> Self {
        Self { number: 1, first_step: 0, rendezvous: Rendezvous::default() }
    }
}

/// What all bays share in one step.
#[derive(Clone, Copy)]
struct Turn<'a> {
    run: RunId,
    seed: u64,
    stripe: Option<Stripe<'a>>,
    config: &'a Config,
    library: &'a Library,
    /// The part's real drives, which are no strangers to each other.
    company: &'a [Block],
    doctor: &'a Doctor,
    stop: &'a Stop,
    emit: Emit<'a>,
}

/// A part's bays, as threads take them.
struct Benches {
    real: Vec<RealBench>,
    simulated: SimulatedBench,
}

impl<'a> Runner<'a> {
    /// Takes the `wanted` drives, which are the run's bays from `first_bay`, of `bays` in all. It
    /// writes nothing.
    pub fn prepare(
        inventory: &'a Inventory,
        library: &'a Library,
        plan: &Plan,
        wanted: &[Drive],
        first_bay: u32,
        bays: u32,
    ) -> Result<Self, Halt> {
        let config = if wanted.iter().all(Drive::is_simulated) {
            Config::default()
        } else {
            inventory.config()?
        };
        let (drives, taken): (Vec<_>, Vec<_>) =
            wanted.iter().map(|it| inventory.take(it)).collect::<Result<_, _>>()?;
        let traces = survey(plan, library)?;
        let seat = |mut bay: Bay, members: &[Drive], taken: Vec<Taken>| {
            learn_traces(plan, &mut bay, &traces)?;
            check_writable(plan, &bay, &taken)?;
            vet(plan, &bay, members, &config).map(|ledger| (bay, ledger, taken))
        };
        let bays = if let Some(stripe_bytes) = plan.target.stripe_bytes {
            let tasks = fit_volume(plan, &drives, stripe_bytes)?;
            vec![seat(
                Bay::new(0, Drive::volume(&drives, stripe_bytes), plan, tasks),
                &drives,
                taken,
            )?]
        } else {
            let bay = |(number, (drive, taken)): (u32, (&Drive, Taken))| {
                seat(
                    Bay::new(number, drive.clone(), plan, fit(plan, drive, number, bays)?),
                    std::slice::from_ref(drive),
                    vec![taken],
                )
            };
            (first_bay..).zip(drives.iter().zip(taken)).map(bay).collect::<Result<_, _>>()?
        };
        let runner = Self { inventory, library, config, drives, bays };
        check_memory(runner.ledger_bytes()).map(|()| runner)
    }

    pub fn drives(&self) -> Vec<Drive> {
        self.drives.clone()
    }

    pub fn tasks(&self) -> impl Iterator<Item = (Drive, Vec<Task>)> {
        self.bays.iter().map(|(bay, ..)| (bay.drive.clone(), bay.tasks.clone()))
    }

    /// The most memory that it may need to remember what it wrote.
    pub fn ledger_bytes(&self) -> u64 {
        self.bays.iter().map(|(bay, ledger, _)| ledger.peak_bytes(&bay.tasks)).sum()
    }

    /// Runs every step. The drives are free again by the time that it emits the part's ending.
    pub fn run(mut self, header: &Header, attempt: &Attempt, stop: &Stop, emit: Emit) {
        let span = tracing::info_span!(
            "part",
            run = header.id.0,
            host = self.inventory.host,
            trace_id = header.trace_id()
        );
        ssdrig_telemetry::adopt_parent(&span, header.trace_parent.as_deref());
        let _entered = span.enter();
        emit(Event::Placed(self.drives()));
        self.bays.iter_mut().for_each(|(bay, ..)| bay.attempt = attempt.number);
        let result = halt_on_panic(|| self.steps(header, attempt, stop, emit));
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

    fn steps(
        self,
        header: &Header,
        attempt: &Attempt,
        stop: &Stop,
        emit: Emit,
    ) -> Result<(), Halt> {
        let (config, epoch) = (&self.config, Instant::now());
        let names: Vec<_> = self.drives.into_iter().map(|drive| drive.name).collect();
        let mut benches = Benches::arrange(self.inventory, self.bays, epoch)?;
        let claims = benches.real.iter().flat_map(RealBench::claims);
        let doctor = Doctor::admit(
            claims.map(|(bay, claim)| (bay, claim.enrolment().clone())).collect(),
            epoch,
            emit,
        );
        let turn = Turn {
            run: header.id,
            seed: header.seed,
            stripe: None,
            config,
            library: self.library,
            company: &[],
            doctor: &doctor,
            stop,
            emit,
        };
        benches.examine_simulated(Moment::Before, emit);
        std::thread::scope(|scope| {
            let (_running, run) = mpsc::channel();
            scope.spawn(|| doctor.make_rounds(config.health_interval, run, emit));
            let mut are_rounds_over = false;
            for steps in header.outline.turns().filter(|steps| steps.start >= attempt.first_step) {
                let step = steps.start;
                let outline = &header.outline.steps[steps.start as usize];
                let in_round = outline.place.round.is_some();
                are_rounds_over &= in_round;
                let is_needed = benches.bays().any(|bay| {
                    if in_round { bay.needs_round_of(step) } else { bay.takes_part_in(step) }
                });
                // A host whose own drives are steady still does the rounds that another host needs.
                let may_be_needed_elsewhere =
                    in_round && !are_rounds_over && benches.bays().any(|bay| bay.halt.is_none());
                if header.spans_hosts() && (is_needed || may_be_needed_elsewhere) {
                    are_rounds_over = !attempt.rendezvous.meet(step, is_needed, header, stop, emit);
                    if are_rounds_over {
                        continue;
                    }
                } else if !is_needed {
                    continue;
                }
                let _entered = tracing::info_span!("step", name = outline.label()).entered();
                let stripe = |bytes| Stripe { bytes, members: &names[..header.working_bays(step)] };
                benches.step(
                    steps,
                    header.target.together,
                    Turn { stripe: header.target.stripe_bytes.map(stripe), ..turn },
                );
            }
        });
        benches.examine_simulated(Moment::After, emit);
        benches.real.iter_mut().for_each(|bench| bench.discharge(turn));
        let halts = benches.bays().filter_map(Bay::take_verdict);
        halts.max_by_key(|halt| halt.outcome).map_or(Ok(()), Err)
    }
}

impl Benches {
    fn arrange(
        inventory: &Inventory,
        bays: Vec<(Bay, Ledger, Vec<Taken>)>,
        epoch: Instant,
    ) -> Result<Self, Halt> {
        let (mut real, mut simulated) = (Vec::new(), Vec::new());
        for (bay, ledger, drives) in bays {
            let (mut claims, mut places) = (Vec::new(), Vec::new());
            for taken in drives {
                match taken {
                    Taken::Simulated(place) => places.push(place),
                    Taken::Real(claim) => claims.push(claim),
                }
            }
            if claims.is_empty() {
                simulated.push((bay, places));
            } else {
                real.push(RealBench::new(bay, claims, ledger, epoch)?);
            }
        }
        Ok(Self { real, simulated: SimulatedBench::new(inventory, simulated)? })
    }

    fn bays(&mut self) -> impl Iterator<Item = &mut Bay> {
        self.real.iter_mut().map(|bench| &mut bench.bay).chain(&mut self.simulated.bays)
    }

    fn examine_simulated(&mut self, moment: Moment, emit: Emit) {
        self.simulated
            .examine(moment)
            .into_iter()
            .for_each(|checkup| emit(Event::Examined(Box::new(checkup))));
    }

    fn step(&mut self, steps: Range<u32>, together: bool, turn: Turn) {
        let company: Vec<_> = self
            .real
            .iter()
            .flat_map(RealBench::claims)
            .filter_map(|(_, claim)| claim.block())
            .collect();
        let turn = Turn { company: &company, ..turn };
        self.bays().for_each(|bay| bay.begin(steps.clone(), turn.stop, turn.emit));
        // Real and simulated drives have different clocks, so each kind has its own window.
        let [real, simulated] = [false, true].map(|is_simulated| {
            let bays = self.bays().filter(|bay| bay.drive.is_simulated() == is_simulated);
            together.then(|| Window::new(bays.map(|bay| bay.transferring()).sum()))
        });
        std::thread::scope(|scope| {
            let ticket = Ticket::new();
            for bench in self.real.iter_mut().filter(|bench| bench.bay.current().next().is_some()) {
                let (ticket, window) = (ticket.clone(), real.as_ref());
                let span = tracing::Span::current();
                scope.spawn(move || span.in_scope(|| bench.work(turn, ticket, window)));
            }
            self.simulated.work(turn, ticket, simulated.as_ref());
        });
    }
}

fn cannot(what: &str, error: impl std::fmt::Display) -> Halt {
    Halt::new(Outcome::RigFailed, format!("the host could not {what}: {error}"))
}
