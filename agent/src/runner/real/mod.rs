//! Runs the steps of a part's real bays, each bay on a thread of its own, in wall-clock time. A
//! *part* is one agent's share of a run, and a *bay* is one drive or striped volume of that run.

mod drive;
mod flash_writes;
mod interference;
mod placement;
mod power_cut;
mod scratch;
mod takeover;
mod workers;

use std::sync::Arc;
use std::thread::Scope;
use std::time::{Duration, Instant};

use ssdrig_model::drive::PcieLink;
use ssdrig_model::event::Halt;
use ssdrig_model::ledger::Occasion;
use ssdrig_model::note::Note;
use ssdrig_model::task::Load;

use self::drive::RealDrive;
pub(super) use self::placement::check_configured_cpus;
use self::power_cut::SharedOutlet;
use self::scratch::StepOrder;
use super::bay::{BayRunner, GroupSync, IoStep, StepContext, StreamResult};
use super::earlier::EarlierData;
use super::progress::BayProgress;
use super::{PartContext, PreparedBay};
use crate::engine::JobEnd;
use crate::guard::Claim;
use crate::hardware::sysfs::{BlockDevice, Bus};
use crate::ledger::{Ledger, StepEnd};

/// All the real bays of a part.
#[derive(Default)]
pub(super) struct RealBays(Vec<RealBay>);

struct RealBay {
    runner: BayRunner<RealDrive>,
    ledger: Ledger,
    /// What was left on the drives, until the attempt has taken it over.
    earlier: Option<EarlierData>,
    /// Whether the run checks the data of an earlier one on drives that have other identities.
    is_on_other_drives: bool,
    /// Whether the drives' lists of their writers have this attempt yet.
    is_listed_as_writer: bool,
    next_step_order: StepOrder,
}

impl RealBays {
    /// Readies the drives for their first step, without writing to them. A [`Claim`] is a drive
    /// that is open for this run. Their times are counted from `epoch`.
    pub fn open(bays: Vec<PreparedBay<Claim>>, epoch: Instant) -> Result<Self, Halt> {
        let mut opened = Vec::new();
        for PreparedBay { mut progress, ledger, earlier, mut drives, .. } in bays {
            for claim in drives.all_mut() {
                if let Claim::Writable(claim) = claim
                    && ledger.setup().cuts_power
                {
                    claim.reopen_if_detached()?;
                }
            }
            note_host_setup(&mut progress, drives.all());
            opened.push(RealBay {
                runner: BayRunner::new(progress, drives.map(|claim| RealDrive::new(claim, epoch)))?,
                ledger,
                earlier,
                is_on_other_drives: false,
                is_listed_as_writer: false,
                next_step_order: StepOrder::First,
            });
        }
        Ok(Self(opened))
    }

    pub fn runners(&mut self) -> impl Iterator<Item = &mut BayRunner<RealDrive>> {
        self.0.iter_mut().map(|bay| &mut bay.runner)
    }

    /// Readies every bay for an attempt that starts from `first_step`. That may take hours, because
    /// each first checks the data that an earlier attempt left.
    pub fn begin_attempt(&mut self, first_step: u32, context: StepContext) {
        let span = &tracing::Span::current();
        std::thread::scope(|scope| {
            for bay in &mut self.0 {
                scope.spawn(move || span.in_scope(|| bay.begin_attempt(first_step, context)));
            }
        });
    }

    pub fn end_attempt(&mut self, part: &PartContext) {
        for bay in &mut self.0 {
            bay.end_attempt(part);
        }
    }

    /// Starts a thread in `scope` for each bay that has work in the step that it has begun.
    pub fn spawn_step<'scope>(
        &'scope mut self,
        scope: &'scope Scope<'scope, '_>,
        sync: GroupSync<'scope>,
        context: StepContext<'scope>,
    ) {
        let drives = self.0.iter().flat_map(|bay| bay.runner.drives.all());
        let devices_under_test: Arc<[BlockDevice]> =
            drives.filter_map(|drive| drive.control.block()).collect();

        let outlet = SharedOutlet::new();
        for bay in &mut self.0 {
            if bay.runner.progress.current().next().is_none() {
                continue;
            }
            let sync = sync.clone();
            let outlet = bay.runner.progress.power_cut().map(|_| outlet.clone());
            let devices_under_test = Arc::clone(&devices_under_test);
            let span = tracing::Span::current();
            scope.spawn(move || {
                span.in_scope(|| bay.run_step(sync, outlet, &devices_under_test, context))
            });
        }
    }
}

impl RealBay {
    /// Runs the step that the bay has begun, which has an `outlet` if it cuts the power.
    /// `devices_under_test` are the block devices of the whole part.
    fn run_step(
        &mut self,
        sync: GroupSync,
        outlet: Option<SharedOutlet>,
        devices_under_test: &[BlockDevice],
        context: StepContext,
    ) {
        if let Err(halt) = self.record_use(context.part) {
            return self.runner.abort_step(halt, context);
        }
        let mut elapsed = Duration::ZERO;
        if let Some((io_step, sync)) = self.runner.start_step(&mut self.ledger, sync, context) {
            match self.run_io(&io_step, sync, outlet, devices_under_test, context) {
                Ok(mut streams) => {
                    for StreamResult { result, .. } in &mut streams {
                        elapsed = elapsed.max(result.measurement.elapsed);
                        if self
                            .runner
                            .progress
                            .current_task()
                            .load()
                            .is_some_and(Load::is_verify_pass)
                        {
                            self.doubt_trimmed_data(result);
                        }
                        self.excuse_foreign_data(result, context.part);
                    }
                    self.runner.finish_streams(&io_step, streams, context);
                }
                Err(halt) => self.runner.abort_io(&io_step, halt, context),
            }
        }

        let progress = &self.runner.progress;
        self.ledger.end_step(StepEnd { is_done: progress.halt.is_none(), elapsed });
        let carried_bytes = progress.carried_bytes();
        let has_carried_on = carried_bytes != self.ledger.head().carried_bytes;
        if has_carried_on {
            self.ledger.change_head(|head| head.carried_bytes = carried_bytes);
        }
        if has_carried_on
            || progress.current().any(|(_, task)| task.needs_ledger || task.can_resume)
        {
            self.publish(Occasion::Progress, context.part);
        }
    }

    /// Does the I/O of the current step, and returns the result of each of its streams.
    fn run_io(
        &mut self,
        io_step: &IoStep,
        sync: GroupSync,
        outlet: Option<SharedOutlet>,
        devices_under_test: &[BlockDevice],
        context: StepContext,
    ) -> Result<Vec<StreamResult>, Halt> {
        let Self { runner, ledger, next_step_order, .. } = self;
        let part = context.part;
        let order = std::mem::replace(next_step_order, StepOrder::Later);
        scratch::fill_for_step(runner, order, part.stop)?;

        // Each bay searches for its rate at its own pace, and then waits for the others.
        while runner.progress.is_in_trial() {
            let streams = workers::run_io(
                runner,
                ledger,
                GroupSync::alone(),
                None,
                devices_under_test,
                part,
            )?;
            if streams[0].result.end != JobEnd::Done {
                return Ok(streams);
            }
            runner.finish_streams(io_step, streams, context);
        }
        match outlet {
            Some(outlet) => self.run_io_until_power_cut(sync, outlet, context),
            None => workers::run_io(runner, ledger, sync, None, devices_under_test, part),
        }
    }
}

/// Tells `bay` what the host knows about its drives: where a file has holes, whether I/O goes
/// through the page cache or to RAM, and whether a PCIe link is slower than it could be.
fn note_host_setup(bay: &mut BayProgress, claims: &[Claim]) {
    if let [claim] = claims {
        bay.set_empty_ranges(claim.holes());
    }
    if !claims.iter().all(Claim::is_direct) {
        bay.add_note_to_io_steps(&Note::page_cache());
    }
    if claims.iter().any(Claim::is_in_memory) {
        bay.add_note_to_io_steps(&Note::in_ram());
    }
    if let Some(link) = claims.iter().filter_map(own_pcie_link).find(PcieLink::is_degraded) {
        bay.add_note_to_io_steps(&Note::link_degraded(&link));
    }
}

/// Returns the PCIe link of an NVMe drive. Any other drive has only its adapter's link, which is
/// of no interest, because an adapter often has more lanes than its drives need.
fn own_pcie_link(claim: &Claim) -> Option<PcieLink> {
    let block = claim.block_device()?;
    if block.bus() != Some(Bus::Nvme) {
        return None;
    }
    block.setup().pcie
}
