//! Keeps the temporary file of `ssdrig bench` full of data, so that no step reads a hole. A file
//! system answers such a read from memory.
//!
//! These writes belong to no step, and are not measured.

use ssdrig_model::event::Halt;
use ssdrig_model::note::Note;
use ssdrig_model::task::Task;
use ssdrig_model::units::Share;

use super::drive::RealDrive;
use crate::guard::Claim;
use crate::runner::bay::BayRunner;
use crate::stop::Stop;

/// Whether a bay has begun any step before its current one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StepOrder {
    First,
    Later,
}

/// If the bay's drive is a temporary file, writes whatever of it the current step needs.
pub(super) fn fill_for_step(
    bay: &mut BayRunner<RealDrive>,
    order: StepOrder,
    stop: &Stop,
) -> Result<(), Halt> {
    let Claim::Scratch(file) = &bay.drives.all()[0].control.claim else { return Ok(()) };
    let stop_reason = || stop.requested().cloned();
    let progress = &mut bay.progress;
    let (steps, tasks): (Vec<u32>, Vec<&Task>) = progress.current().unzip();

    if order == StepOrder::First {
        if !matches!(tasks[..], [only] if replaces_all_data(only)) {
            file.fill(stop_reason)?;
            progress.record_unmeasured_fill();
        }
        return Ok(());
    }

    // A step that verifies must find what the plan's own steps left, even where that is a hole. Its
    // reads of holes get the note `read-unwritten`.
    if !tasks.iter().any(|task| reads(task)) || tasks.iter().any(|task| task.is_checked_in_run) {
        return Ok(());
    }
    let refilled_bytes = file.fill_holes(stop_reason)?;
    if refilled_bytes > 0 {
        progress.record_unmeasured_fill();
        for step in steps {
            progress.tasks[step as usize].notes.push(Note::refilled(refilled_bytes));
        }
    }
    Ok(())
}

/// Returns whether it makes no difference to anything later what the file held before `task`.
fn replaces_all_data(task: &Task) -> bool {
    let fills_all = task.load().is_some_and(|load| {
        load.is_fill() && load.range == (0..task.capacity_bytes) && load.duration.is_none()
    });
    task.is_purge || fills_all
}

fn reads(task: &Task) -> bool {
    task.load().is_some_and(|load| load.reads != Share::NONE)
}
