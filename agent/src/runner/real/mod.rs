//! Runs the steps of a part's real bays, each bay on a thread of its own, in wall-clock time. A
//! *part* is one agent's share of a run, and a *bay* is one drive or striped volume of that run.

mod drive;
mod flash_writes;
mod interference;
mod placement;
mod scratch;
mod workers;

use std::sync::Arc;
use std::thread::Scope;
use std::time::Instant;

use ssdrig_model::drive::PcieLink;
use ssdrig_model::event::Halt;
use ssdrig_model::note::Note;

use self::drive::RealDrive;
pub(super) use self::placement::check_configured_cpus;
use self::scratch::StepOrder;
use super::PreparedBay;
use super::bay::{BayRunner, GroupSync, StepContext};
use super::progress::BayProgress;
use crate::guard::Claim;
use crate::hardware::sysfs::{BlockDevice, Bus};
use crate::ledger::Ledger;

/// All the real bays of a part.
#[derive(Default)]
pub(super) struct RealBays(Vec<RealBay>);

struct RealBay {
    runner: BayRunner<RealDrive>,
    ledger: Ledger,
    next_step_order: StepOrder,
}

impl RealBays {
    /// Readies the drives for their first step, without writing to them. A [`Claim`] is a drive
    /// that is open for this run. Their times are counted from `epoch`.
    pub fn open(bays: Vec<PreparedBay<Claim>>, epoch: Instant) -> Result<Self, Halt> {
        let mut opened = Vec::new();
        for PreparedBay { mut progress, ledger, drives } in bays {
            note_host_setup(&mut progress, drives.all());
            let drives = drives.try_map(|claim| RealDrive::new(claim, epoch))?;
            opened.push(RealBay {
                runner: BayRunner::new(progress, drives)?,
                ledger,
                next_step_order: StepOrder::First,
            });
        }
        Ok(Self(opened))
    }

    pub fn runners(&mut self) -> impl Iterator<Item = &mut BayRunner<RealDrive>> {
        self.0.iter_mut().map(|bay| &mut bay.runner)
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

        for bay in &mut self.0 {
            if bay.runner.progress.current().next().is_none() {
                continue;
            }
            let sync = sync.clone();
            let devices_under_test = Arc::clone(&devices_under_test);
            let span = tracing::Span::current();
            scope.spawn(move || span.in_scope(|| bay.run_step(sync, &devices_under_test, context)));
        }
    }
}

impl RealBay {
    /// Runs the step that the bay has begun. `devices_under_test` are the block devices of the
    /// whole part.
    fn run_step(
        &mut self,
        sync: GroupSync,
        devices_under_test: &[BlockDevice],
        context: StepContext,
    ) {
        let Self { runner, ledger, next_step_order } = self;
        let Some((io_step, sync)) = runner.start_step(ledger, sync, context) else { return };
        let order = std::mem::replace(next_step_order, StepOrder::Later);
        if let Err(halt) = scratch::fill_for_step(runner, order, context.part.stop) {
            return runner.abort_io(&io_step, halt, context);
        }

        let run = |runner: &mut BayRunner<RealDrive>, sync: GroupSync| match workers::run_io(
            runner,
            ledger,
            sync,
            devices_under_test,
            context.part,
        ) {
            Ok(streams) => runner.finish_streams(&io_step, streams, context),
            Err(halt) => runner.abort_io(&io_step, halt, context),
        };

        // Each bay searches for its rate at its own pace, and then waits for the others.
        while runner.progress.is_in_trial() {
            run(runner, GroupSync::alone());
        }
        if runner.progress.halt.is_none() {
            run(runner, sync);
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
