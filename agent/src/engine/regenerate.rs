//! Generates again the changes (writes and TRIMs) that one worker made in an earlier attempt or run,
//! so that its ledger can be restored. They follow from the seed, as they did the first time.

use ssdrig_model::event::Halt;
use ssdrig_model::task::Task;

use super::{Phase, WorkerSeed, Workload};
use crate::ledger::{Ledger, Rebuilder};
use crate::operation::{Io, Op};
use crate::stop::Stop;

/// A request to stop is noticed after at most this many I/Os, which take a fraction of a second.
const IOS_PER_STOP_CHECK: u64 = 1 << 20;

/// Passes `rebuilder` the changes of its worker, which ran `task` with this `seed`.
pub(crate) fn regenerate_changes(
    task: &Task,
    seed: WorkerSeed,
    rebuilder: &mut Rebuilder,
    stop: &Stop,
) -> Result<(), Halt> {
    let trims_first = task.load().is_some_and(|load| load.options.order.trims_first);
    let mut workload = Workload::new(&task.action, seed, &Ledger::default());
    let mut sequencer = workload.sequencer.take();
    let mut warmup_end = rebuilder.layer().workers[rebuilder.worker].warmup_end;
    workload.begin_phase(workload.first_phase(), 0);

    for ios in 0.. {
        if rebuilder.is_complete() {
            break;
        }
        if ios % IOS_PER_STOP_CHECK == 0
            && let Some(halt) = stop.requested()
        {
            return Err(halt.clone());
        }
        if let Some(end) = warmup_end
            && workload.drawn_ios() + u64::from(end.is_last_unsent) >= end.drawn_ios
        {
            if end.is_last_unsent {
                workload.peek();
            }
            workload.begin_phase(Phase::Measured, 0);
            warmup_end = None;
        }

        // Time does not choose which I/O comes next, so every I/O is due at once.
        let Some((mut io, _)) = workload.propose(u64::MAX, 0) else { break };
        if let Some(sequencer) = &mut sequencer
            && io.op != Op::Flush
        {
            sequencer.choose_address(&mut io);
        }
        workload.count_sent(io);

        let is_write = matches!(io.op, Op::Write { .. });
        if io.op == Op::Trim || (is_write && trims_first) {
            rebuilder.enter(Io { op: Op::Trim, ..io });
        }
        if is_write && !rebuilder.is_complete() {
            rebuilder.enter(io);
        }
    }
    Ok(())
}
