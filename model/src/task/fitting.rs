//! Turns each step of a plan into a task for one drive, and refuses a plan that the drive cannot
//! run to its end.
//!
//! To *fit* a step is to resolve its settings for one drive, and the result is a *task*. A *bay* is
//! a drive's position in a run, counted from 0. A *point* is one combination of the values that a
//! plan's matrices sweep. A *chain* is the steps from one purge (a step that erases the drive) to
//! the next. A *note* is a warning on a row of results.

use super::chain::ChainNotes;
use super::load::{MAPPING_UNIT_BYTES, locate};
use super::purge::fit_purge;
use super::resuming::can_resume;
use super::verifiable::plan_verification;
use super::{Load, Task, TaskAction};
use crate::drive::{Drive, Medium, StripeSet};
use crate::event::{Halt, Outcome};
use crate::metric::MetricKind;
use crate::note::Note;
use crate::plan::{BlockSizes, Plan, ReportKind, Rounds, Step, StepAction, Transfer};
use crate::self_test::SelfTest;
use crate::units::Share;

/// Fits `plan` to the `drive` in `bay`, in a run that has `bay_count` bays. Returns a task for each
/// step.
pub fn fit(plan: &Plan, drive: &Drive, bay: u32, bay_count: u32) -> Result<Vec<Task>, Halt> {
    fit_steps(plan, bay, bay_count, |_| drive)
}

/// Fits `plan` to a striped volume. If a step's point has `bays = N`, the step is fitted to a
/// volume of only the first N members.
pub fn fit_stripe_set(plan: &Plan, stripe_set: StripeSet) -> Result<Vec<Task>, Halt> {
    stripe_set.check().map_err(|error| Halt::new(Outcome::BadPlan, error))?;

    let volumes = stripe_set.volumes_by_member_count();
    let bay_count = stripe_set.members.len() as u32;
    fit_steps(plan, 0, bay_count, |step| {
        let member_count = step.point.bays().unwrap_or(bay_count).min(bay_count);
        &volumes[member_count as usize - 1]
    })
}

/// Fits each step to the drive that `drive_for` gives for it, and then checks the steps together.
fn fit_steps<'a>(
    plan: &Plan,
    bay: u32,
    bay_count: u32,
    drive_for: impl Fn(&Step) -> &'a Drive,
) -> Result<Vec<Task>, Halt> {
    let at_step = |step: &Step, halt: Halt| step.cannot_run_on(&drive_for(step).name, halt);

    let mut chain_notes = ChainNotes::default();
    let mut tasks = Vec::new();
    for step in &plan.steps {
        let drive = drive_for(step);
        let mut task = match step.point.bays() {
            Some(wanted) if bay >= wanted => Task::new(TaskAction::NotForThisBay),
            Some(wanted) if wanted > bay_count => Task::skip(Note::too_few_bays(wanted, bay_count)),
            _ => fit_action(step, drive).map_err(|halt| at_step(step, halt))?,
        };
        task.capacity_bytes = drive.capacity_bytes;
        task.needs_profile = is_in_cliff_report(plan, step);
        task.runs_with_previous = step.position.runs_with_previous;
        task.can_resume = can_resume(plan, step, &task);
        if !drive.has_built_in_meter() {
            task.meter.clone_from(&step.meter);
        }
        add_notes(step, drive, &mut chain_notes, &mut task);
        tasks.push(task);
    }

    // No later run can check a drive that ends with this one.
    let drive = drive_for(&plan.steps[0]);
    let outlives_run = !drive.is_simulated() && !drive.is_temporary_file();
    if let Err(error) = plan_verification(plan, &mut tasks, outlives_run) {
        let halt = Halt::new(Outcome::BadPlan, error.reason);
        return Err(at_step(&plan.steps[error.step_index], halt));
    }

    for (index, step) in plan.steps.iter().enumerate() {
        if let Some(rounds) = step.rounds()
            && tasks[index].action == TaskAction::Rounds
        {
            let first_nested = rounds.nested_steps(index as u32).start as usize;
            check_tracked_figures(rounds, &tasks[first_nested..], drive_for(step))
                .map_err(|halt| at_step(step, halt))?;

            let round_length = rounds.steps_per_round as usize;
            for later in first_nested + round_length..index {
                tasks[later - round_length].next_round = Some(later);
            }
        }
    }

    check_that_something_runs(&tasks)?;
    Ok(tasks)
}

fn is_in_cliff_report(plan: &Plan, step: &Step) -> bool {
    let mut cliff_reports = plan.reports.iter().filter(|report| report.kind == ReportKind::Cliff);
    cliff_reports.any(|report| report.steps.contains(&step.name))
}

/// Gives `task` the notes that follow from its chain, its point and the kind of drive.
fn add_notes(step: &Step, drive: &Drive, chain_notes: &mut ChainNotes, task: &mut Task) {
    if let Some(divisor) = step.shortened_by {
        chain_notes.add(Note::shortened(divisor));
    }
    chain_notes.apply_to(step, task);

    for key in &step.overridden_keys {
        task.notes.push(Note::point_overridden(key));
    }
    if drive.medium == Medium::File && task.action.runs() {
        task.notes.push(Note::file_backed());
    }
}

fn fit_action(step: &Step, drive: &Drive) -> Result<Task, Halt> {
    match &step.action {
        StepAction::Transfer(transfer) => fit_transfer(step, transfer, drive),
        StepAction::Trim(region) if drive.can_trim => {
            let (range, notes) = locate(region, drive, MAPPING_UNIT_BYTES)?;
            Ok(Task { notes, ..Task::new(TaskAction::Trim(range)) })
        }
        StepAction::Trim(_) => fit_without_trim(step),
        StepAction::Purge { method, timeout, fallback } => {
            fit_purge(*method, *timeout, fallback, drive)
        }
        StepAction::SelfTest { length, timeout } if drive.can_self_test != Some(false) => {
            let test = SelfTest::new(*length, *timeout, drive);
            Ok(Task::new(TaskAction::SelfTest(test)))
        }
        StepAction::SelfTest { .. } => skip_or_refuse(step, "self-test", Note::self_test_skipped()),
        StepAction::Hook(name) if drive.runs_hooks() => {
            Ok(Task::new(TaskAction::Hook(name.clone())))
        }
        StepAction::Hook(_) => Ok(Task::skip(Note::hook_skipped())),
        StepAction::Rounds { .. } => Ok(Task::new(TaskAction::Rounds)),
        StepAction::Flush => Ok(Task::new(TaskAction::Flush)),
        StepAction::Idle(duration) => Ok(Task::new(TaskAction::Idle(*duration))),
    }
}

/// Skips or refuses a `step` that sends TRIMs, on a drive that has none.
fn fit_without_trim(step: &Step) -> Result<Task, Halt> {
    skip_or_refuse(step, "TRIM", Note::trim_skipped())
}

/// Skips `step` with this `note`, or refuses it, because the drive lacks a `command` that it needs.
fn skip_or_refuse(step: &Step, command: &str, note: Note) -> Result<Task, Halt> {
    if step.skip_if_unsupported {
        return Ok(Task::skip(note));
    }
    let reason =
        format!("the drive has no {command}; to go on without it, add if_unsupported = \"skip\"");
    Err(Halt::new(Outcome::Refused, reason))
}

fn fit_transfer(step: &Step, transfer: &Transfer, drive: &Drive) -> Result<Task, Halt> {
    let options = &transfer.options;
    if (options.trims != Share::NONE || options.order.trims_first) && !drive.can_trim {
        return fit_without_trim(step);
    }
    let sector_bytes = drive.sector_bytes;
    for (key, sizes) in sizes_by_key(transfer) {
        let Some(bytes) = sizes.size_with_partial_sector(sector_bytes) else { continue };
        // If a matrix sweeps the size, the step's other points can still run.
        if step.point.has(key) {
            return Ok(Task::skip(Note::block_size_skipped(bytes, sector_bytes)));
        }
        let reason = format!("its {key} must be a multiple of the {sector_bytes}-byte sector");
        return Err(Halt::new(Outcome::BadPlan, reason));
    }

    let (load, mut notes) = Load::fit(transfer, drive)?;
    let depth = load.queue_depth * load.options.workers;
    if load.options.trims != Share::NONE && depth > 1 && drive.medium != Medium::Simulated {
        notes.push(Note::trims_serialised(depth));
    }
    let mut task = Task { notes, ..Task::new(TaskAction::Transfer(load)) };

    match step.write_cache {
        None => {}
        Some(on) if drive.cache.can_be_set_to(on) => task.write_cache = Some(on),
        Some(_) if step.skip_if_unsupported => task.notes.push(Note::write_cache_unset()),
        Some(on) => {
            let setting = if on { "on" } else { "off" };
            let reason = format!(
                "the drive's write cache cannot be turned {setting}; to go on with it as it is, \
                 add if_unsupported = \"skip\""
            );
            return Err(Halt::new(Outcome::Refused, reason));
        }
    }
    Ok(task)
}

/// Lists the sizes of `transfer` that must be whole sectors, each with the plan key that sets it.
fn sizes_by_key(transfer: &Transfer) -> Vec<(&'static str, BlockSizes)> {
    let options = &transfer.options;
    let mut sizes = Vec::new();
    if let Some(varied) = &options.varied_sizes {
        for (key, sizes_of_key) in varied.by_key() {
            sizes.push((key, sizes_of_key.clone()));
        }
    } else if options.replay.is_none() {
        // A replay takes its block sizes from the trace.
        sizes.push(("block_size", BlockSizes::One(transfer.block_bytes)));
    }
    if let Some(align_bytes) = options.align_bytes {
        sizes.push(("align", BlockSizes::One(align_bytes)));
    }
    if let Some(stride_bytes) = options.order.stride_bytes {
        sizes.push(("stride", BlockSizes::One(stride_bytes)));
    }
    sizes
}

/// Refuses `rounds` that track a figure which the drive could never give, and so would never be
/// steady. `nested_tasks` begins with the tasks of the first round.
fn check_tracked_figures(
    rounds: &Rounds,
    nested_tasks: &[Task],
    drive: &Drive,
) -> Result<(), Halt> {
    for (step_in_round, metric) in &rounds.tracked {
        let task = &nested_tasks[*step_in_round as usize];
        let measures_power = task.meter.is_some() || drive.has_built_in_meter();

        let reason = if task.action == TaskAction::Skip {
            "it tracks a point that this drive must skip"
        } else if metric.needs_power() && !measures_power {
            "it tracks power, so its steps need a `meter`"
        } else if metric.kind == MetricKind::Score {
            "it tracks a score, which reads and writes do not have"
        } else {
            continue;
        };
        return Err(Halt::new(Outcome::BadPlan, reason));
    }
    Ok(())
}

/// Refuses the plan if every step is skipped, and the first step's reason for that makes it
/// invalid. A run that measured nothing must not pass.
fn check_that_something_runs(tasks: &[Task]) -> Result<(), Halt> {
    let nothing_runs =
        tasks.iter().all(|task| matches!(task.action, TaskAction::Skip | TaskAction::Rounds));
    if nothing_runs
        && let Some(note) = tasks[0].notes.first()
        && note.invalidates
    {
        let reason = format!("no step of the plan can run. {}", note.text);
        return Err(Halt::new(Outcome::BadPlan, reason));
    }
    Ok(())
}
