//! Decides which steps can go on from where they were interrupted, and what is then left of them.
//!
//! A step that prepares or wears a drive can go on, because only its total matters. A timed
//! measurement cannot, because its two halves would be of a drive in two different states.

use std::time::Duration;

use super::{Load, Task, TaskAction};
use crate::ledger::Resumption;
use crate::plan::{Plan, ReportKind, Step};

/// A step that writes for at least this long counts as wearing the drive, and not as measuring it.
const MIN_WEARING_DURATION: Duration = Duration::from_secs(3600);

/// A timed step that had all but ended when it was interrupted goes on for this long.
const MIN_REMAINING_DURATION: Duration = Duration::from_millis(1);

/// Returns whether `task`, which is `step` of `plan`, can go on from where it was interrupted.
pub(super) fn can_resume(plan: &Plan, step: &Step, task: &Task) -> bool {
    let Some(load) = task.load() else { return false };
    let options = &load.options;
    let is_plain_load = options.replay.is_none()
        && options.latency_target.is_none()
        && options.power_cut.is_none()
        && options.unmeasured_time().is_none();
    // Rounds that must become steady start again from their first, which must then be whole.
    if !task.changes_data() || !is_plain_load || step.position.round == Some(1) {
        return false;
    }

    // A report covers a `fill` or a `precondition` only if it names that step, which makes the
    // step a measurement.
    let is_reported = plan.reports.iter().any(|report| {
        !matches!(report.kind, ReportKind::Endurance | ReportKind::Batch)
            && report.steps.contains(&step.name)
    });
    let has_gate = plan.gates.iter().any(|gate| gate.covers(&step.name, &step.point));
    let unshortened =
        load.duration.map(|duration| duration.saturating_mul(step.shortened_by.unwrap_or(1)));
    unshortened.is_none_or(|duration| duration >= MIN_WEARING_DURATION) && !is_reported && !has_gate
}

impl Task {
    /// Leaves only what the earlier attempts at the task have not done.
    pub fn resume_after(&mut self, resumption: Resumption) {
        let TaskAction::Transfer(load) = &mut self.action else { return };
        let done: u64 = resumption.done.iter().sum();
        let mut done_bytes = done;
        if load.options.varied_sizes.is_some() {
            load.bytes = load.bytes.map(|bytes| bytes.saturating_sub(done_bytes).max(1));
            load.earlier_bytes += done_bytes;
        } else {
            done_bytes = done.saturating_mul(load.block_bytes.into());
        }

        if let Some(duration) = &mut load.duration {
            *duration = duration.saturating_sub(resumption.elapsed).max(MIN_REMAINING_DURATION);
        }
        let drive_writes = done_bytes as f64 * load.written_fraction() / self.capacity_bytes as f64;
        load.min_drive_writes = load.min_drive_writes.map(|wanted| wanted - drive_writes);
        load.resumption = Some(resumption);
    }
}

impl Load {
    /// How many of its I/Os a `worker` did in the step's earlier attempts, and must now pass over.
    /// This is 0 for a mix of sizes, which has fewer `bytes` left instead.
    pub fn ios_done_earlier(&self, worker: u32) -> u64 {
        match &self.resumption {
            Some(resumption) if self.options.varied_sizes.is_none() => {
                resumption.done.get(worker as usize).copied().unwrap_or(0)
            }
            _ => 0,
        }
    }
}
