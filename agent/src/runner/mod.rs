//! The runner takes one part of a run through its steps, on all of the part's bays at once. A local
//! run and an agent use the same runner.
//!
//! A *part* is one agent's share of a run: a single drive, or all of the host's drives that run
//! together. A *bay* is one drive or striped volume of the run.
//!
//! The layers, from the top:
//!
//! - [`Runner`] takes the drives, and checks the plan against them ([`preflight`]). It also finds
//!   out what an [`earlier`] attempt or run has left on them.
//! - [`part`] decides which step comes next, and starts it on every bay.
//! - [`bay`] does one bay's step, and [`progress`] turns the outcome into a result with notes
//!   (warnings about its figures). For a latency target, [`rate_search`] first finds the rate.
//! - [`volume`] applies a step to the bay's one drive, or to each member of its striped volume.
//! - [`erase`], [`health`], [`write_cache`], [`self_test`], [`hook`], [`power_cut`] and
//!   [`power_meter`] hold the logic of what a step does to a drive besides I/O. They reach the drive
//!   through the traits of [`control`].
//!
//! None of the layers below [`part`] knows whether a drive is real. [`real`] and [`simulated`]
//! each implement `DriveControl`, and each runs the engine in its own way: on threads in
//! wall-clock time, or in one simulation in virtual time.

mod barrier;
mod bay;
mod control;
mod earlier;
mod erase;
mod health;
mod hook;
mod host_barrier;
mod merge;
mod part;
mod power_cut;
mod power_meter;
mod preflight;
mod progress;
mod rate_search;
mod real;
mod self_test;
mod simulated;
#[cfg(test)]
mod tests;
mod timer;
mod volume;
mod write_cache;

use std::time::SystemTime;

pub(crate) use earlier::Precedent;
pub use host_barrier::BarrierRelease;
pub(crate) use host_barrier::HostBarrier;
pub(crate) use preflight::check_memory;
use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::drive::{Drive, StripeSet};
use ssdrig_model::event::{Ending, Event, Halt, Outcome};
use ssdrig_model::header::Header;
use ssdrig_model::plan::Plan;
use ssdrig_model::task::{Task, fit, fit_stripe_set};

use self::earlier::EarlierData;
use self::part::OpenPart;
use self::preflight::Preflight;
use self::progress::BayProgress;
use self::volume::{BayDrives, StripedVolume};
use crate::config::AgentConfig;
use crate::inventory::{Inventory, TakenDrive, TakenDrives};
use crate::ledger::Ledger;
use crate::stop::{Stop, halt_on_panic};

/// The function that receives a part's events. Any of the part's threads may call it.
pub(crate) type Emit<'a> = &'a (dyn Fn(Event) + Sync);

/// A part whose drives are held, and whose steps are all known to be possible on those drives.
///
/// Call [`prepare`](Self::prepare), which writes nothing to any drive, and then
/// [`run`](Self::run). Dropping the runner instead frees the drives untouched.
#[derive(Debug)]
pub(crate) struct Runner<'a> {
    inventory: &'a Inventory,
    library: &'a TraceLibrary,
    config: AgentConfig,
    /// The part's drives, as they were when the runner took them.
    drives: Vec<Drive>,
    bays: Vec<PreparedBay<TakenDrive>>,
}

/// A bay that has passed its checks, and has not begun. `M` is a handle on one of its drives.
#[derive(Debug)]
struct PreparedBay<M> {
    progress: BayProgress,
    ledger: Ledger,
    earlier: Option<EarlierData>,
    /// The most memory that the bay's ledger, or the earlier one, takes at any one time.
    ledger_bytes: u64,
    drives: BayDrives<M>,
}

/// What a part is given to run with. It is the same for every bay and every step.
struct PartContext<'a> {
    header: &'a Header,
    config: &'a AgentConfig,
    library: &'a TraceLibrary,
    stop: &'a Stop,
    emit: Emit<'a>,
}

/// One try at running a part.
#[derive(Debug)]
pub(crate) struct Attempt {
    /// The attempt's number, from 1.
    pub number: u32,
    /// The step to start from. A retry leaves out the chains that are already done. A *chain* is
    /// the steps from one purge (a step that resets the drive) to the next.
    pub first_step: u32,
    /// The barrier at which the part waits for the other hosts, if it runs together with drives on
    /// other hosts.
    pub host_barrier: HostBarrier,
}

impl Attempt {
    /// Returns attempt 1, which starts from the plan's first step.
    pub fn first() -> Self {
        Self { number: 1, first_step: 0, host_barrier: HostBarrier::default() }
    }
}

impl<'a> Runner<'a> {
    /// Takes the `wanted` drives and fits `plan` to them, without writing to any. Fitting turns
    /// each step into a *task*, with the addresses and sizes for one drive. The drives are the
    /// run's bays from number `first_bay` on, and the whole run has `bay_count` bays.
    pub fn prepare(
        inventory: &'a Inventory,
        library: &'a TraceLibrary,
        plan: &Plan,
        wanted: &[Drive],
        first_bay: u32,
        bay_count: u32,
        precedent: Precedent,
    ) -> Result<Self, Halt> {
        let taken = inventory.take(wanted, precedent.holder())?;
        Self::with_drives(inventory, library, plan, taken, first_bay, bay_count, precedent)
    }

    /// Does the same as [`prepare`](Self::prepare), with drives that have been `taken` already.
    pub fn with_drives(
        inventory: &'a Inventory,
        library: &'a TraceLibrary,
        plan: &Plan,
        taken: TakenDrives,
        first_bay: u32,
        bay_count: u32,
        precedent: Precedent,
    ) -> Result<Self, Halt> {
        let TakenDrives { config, drives, handles } = taken;
        let preflight = Preflight::new(plan, &config, library)?;
        // This comes before the fitting, which may skip a step or find fault with another.
        preflight.check_permissions(&handles)?;
        for drive in drives.iter().filter(|drive| !drive.is_simulated()) {
            real::check_configured_cpus(&drive.name, &config)?;
        }

        let mut bays = Vec::new();
        if let Some(stripe_bytes) = plan.target.stripe_bytes {
            let stripe_set = StripeSet { members: &drives, stripe_bytes };
            let tasks = fit_stripe_set(plan, stripe_set)?;
            let progress = BayProgress::new(0, stripe_set.to_drive(), plan, tasks);
            let volume = BayDrives::Striped(StripedVolume::new(handles, stripe_bytes));
            bays.push(preflight.check_bay(progress, volume, &drives, precedent)?);
        } else {
            for (bay_number, (drive, handle)) in (first_bay..).zip(drives.iter().zip(handles)) {
                let tasks = fit(plan, drive, bay_number, bay_count)?;
                let progress = BayProgress::new(bay_number, drive.clone(), plan, tasks);
                let single = BayDrives::Single(handle);
                bays.push(preflight.check_bay(
                    progress,
                    single,
                    std::slice::from_ref(drive),
                    precedent,
                )?);
            }
        }

        let runner = Self { inventory, library, config, drives, bays };
        check_memory(runner.ledger_bytes())?;
        Ok(runner)
    }

    /// Returns the part's drives, as they were when the runner took them.
    pub fn drives(&self) -> Vec<Drive> {
        self.drives.clone()
    }

    /// Returns whether the data of any of the part's real drives is in RAM.
    pub fn is_in_memory(&self) -> bool {
        let mut drives = self.bays.iter().flat_map(|bay| bay.drives.all());
        drives.any(|drive| matches!(drive, TakenDrive::Real(claim) if claim.is_in_memory()))
    }

    /// Returns each bay's drive or volume, with the tasks that it will do.
    pub fn tasks(&self) -> impl Iterator<Item = (Drive, Vec<Task>)> {
        self.bays.iter().map(|bay| (bay.progress.drive.clone(), bay.progress.tasks.clone()))
    }

    /// Returns the peak memory that the part's ledgers (its records of what was written) may need.
    pub fn ledger_bytes(&self) -> u64 {
        self.bays.iter().map(|bay| bay.ledger_bytes).sum()
    }

    /// Runs every step, and emits the part's events. The last event is always [`Event::Ended`],
    /// even after a panic, and the drives are free again by then.
    pub fn run(self, header: &Header, attempt: &Attempt, stop: &Stop, emit: Emit) {
        let span = tracing::info_span!(
            "part",
            run = header.id.0,
            host = self.inventory.host,
            trace_id = header.trace_id()
        );
        ssdrig_telemetry::adopt_parent(&span, header.trace_parent.as_deref());
        let _entered = span.enter();

        emit(Event::Placed(self.drives()));
        let Self { inventory, library, config, bays, .. } = self;
        let context = PartContext { header, config: &config, library, stop, emit };
        let result = halt_on_panic(|| OpenPart::open(inventory, bays)?.run(attempt, &context));

        let at = SystemTime::now();
        let ending = match result {
            Ok(()) => Ending { at, outcome: Outcome::Passed, reason: None },
            Err(halt) => halt.into_ending(at),
        };
        tracing::info!(
            verdict = ending.outcome.verdict(),
            reason = ending.reason,
            "work on the assigned drives ended"
        );
        emit(Event::Ended(ending));
    }
}

impl<M> PreparedBay<M> {
    /// Replaces the handle on each of the bay's drives with what `convert` makes of it.
    fn map_drives<N>(self, convert: impl FnMut(M) -> N) -> PreparedBay<N> {
        let Self { progress, ledger, earlier, ledger_bytes, drives } = self;
        PreparedBay { progress, ledger, earlier, ledger_bytes, drives: drives.map(convert) }
    }
}

/// Returns the halt (the reason to stop early) for an `action` that the host failed at, through no
/// fault of the drive.
fn host_failure(action: &str, error: impl std::fmt::Display) -> Halt {
    Halt::new(Outcome::RigFailed, format!("the host could not {action}: {error}"))
}
