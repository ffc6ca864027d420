//! What only this machine can find wrong with a plan, before the first write.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use ssdrig_import::trace::Library;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::plan::{Plan, Step, Trace, TraceFacts};
use ssdrig_model::task::{Load, Task, Work};
use ssdrig_model::units::rough_size;

use super::bay::Bay;
use crate::config::{Config, Effect};
use crate::device::STAMPED_BYTES;
use crate::inventory::Taken;
use crate::ledger::Ledger;

/// Reads each of the plan's traces through, so that a bad one is found now.
pub(super) fn survey<'a>(
    plan: &'a Plan,
    library: &Library,
) -> Result<HashMap<&'a str, TraceFacts>, Halt> {
    let survey = |trace: &'a Trace| match library.survey(trace) {
        Ok(facts) => Ok((trace.name.as_str(), facts)),
        Err(error) => Err(Halt::new(
            Outcome::RigFailed,
            format!("the trace {} cannot be read: {error}", trace.name),
        )),
    };
    plan.traces().into_iter().map(survey).collect()
}

pub(super) fn learn_traces(
    plan: &Plan,
    bay: &mut Bay,
    traces: &HashMap<&str, TraceFacts>,
) -> Result<(), Halt> {
    for (step, task) in plan.steps.iter().zip(&mut bay.tasks) {
        let Some(replay) = task.load().and_then(|load| load.options.replay.as_ref()) else {
            continue;
        };
        task.learn_trace(traces[replay.trace.name.as_str()], &bay.drive, step.optional)
            .map_err(|halt| step.blame(&bay.drive.name, halt))?;
    }
    Ok(())
}

/// Refuses a plan that would change a drive which the kernel will not let anyone write to.
pub(super) fn check_writable(plan: &Plan, bay: &Bay, members: &[Taken]) -> Result<(), Halt> {
    let Some(index) = bay.tasks.iter().position(Task::changes_drive) else { return Ok(()) };
    for member in members {
        if let Taken::Real(claim) = member
            && let Some(obstacle) = claim.write_obstacle()
        {
            let refusal = Halt::new(Outcome::Refused, obstacle);
            return Err(plan.steps[index].blame(&claim.enrolment().name, refusal));
        }
    }
    Ok(())
}

/// Checks a `bay`'s tasks, which `members` will do. Returns its empty ledger.
pub(super) fn vet(
    plan: &Plan,
    bay: &Bay,
    members: &[Drive],
    config: &Config,
) -> Result<Ledger, Halt> {
    let effect = |task: &Task| match &task.work {
        Work::Hook(name) => config.hook(name).ok().map(|hook| hook.effect),
        _ => None,
    };
    let mut has_own_data = false;
    for (step, task) in plan.steps.iter().zip(&bay.tasks) {
        let mistake = |why: String| step.blame(&bay.drive.name, Halt::new(Outcome::BadPlan, why));
        check_names(task, members, config)
            .and_then(|()| check_remembering(step, task, &bay.drive))
            .map_err(mistake)?;
        has_own_data = task.load().is_some_and(Load::writes)
            || (has_own_data && effect(task) != Some(Effect::Uses));
        if !has_own_data && task.load().is_some_and(|load| load.options.verifies) {
            return Err(mistake(
                "a hook has used the drive since it was last written, so there is nothing to check"
                    .into(),
            ));
        }
    }
    Ok(Ledger::new(bay.tasks.iter().any(|task| effect(task) == Some(Effect::PowerCycle))))
}

fn check_names(task: &Task, members: &[Drive], config: &Config) -> Result<(), String> {
    let mut commands = Vec::new();
    if let Work::Hook(name) = &task.work {
        let hook = config.hook(name)?;
        if members.len() > 1 && hook.score.is_some() {
            return Err(
                "a hook runs once for each member of a volume, so it can have no score there"
                    .to_owned(),
            );
        }
        if hook.effect == Effect::PowerCycle
            && members.iter().any(|it| it.bus.as_deref() == Some("usb") && it.serial.is_none())
        {
            return Err(
                "behind its USB bridge, it could not be recognised after a power cycle".to_owned()
            );
        }
        commands.push(&hook.command);
    }
    if let Some(name) = &task.meter {
        commands.push(&config.meter(name)?.command);
    }
    commands.iter().try_for_each(|template| {
        members.iter().try_for_each(|drive| template.command(drive, Path::new("")).map(drop))
    })
}

fn check_remembering(step: &Step, task: &Task, drive: &Drive) -> Result<(), String> {
    let Some(load) = task.load().filter(|load| task.remembered && load.writes()) else {
        return Ok(());
    };
    if step.place.stream.is_some() || load.options.replay.is_some() || !load.options.mix.is_empty()
    {
        return Err(
            "the writes of a stream, a trace or a mix of block sizes cannot be verified; put a \
             purge between this step and the check"
                .to_owned(),
        );
    }
    if load.stride_bytes() < load.block_bytes.into() {
        return Err(
            "its writes are verified, which needs an `align` of at least its block size".to_owned()
        );
    }
    let end = if load.range.end == task.capacity_bytes { 0 } else { load.range.end };
    let sizes = [load.block_bytes.into(), load.stride_bytes(), load.range.start, end];
    if drive.is_simulated() && !sizes.iter().all(|bytes| bytes.is_multiple_of(STAMPED_BYTES)) {
        return Err("a simulated drive can only verify whole blocks of 4KiB".to_owned());
    }
    Ok(())
}

/// Refuses ledgers that would need over half of the memory that is free.
pub(crate) fn check_memory(needed_bytes: u64) -> Result<(), Halt> {
    match free_memory_bytes() {
        Some(free_bytes) if needed_bytes > free_bytes / 2 => Err(Halt::new(
            Outcome::Refused,
            format!(
                "verifying these random writes takes {} of memory, at 4 bytes for each block, and this machine can spare {}; \
                 narrow their span, or raise their block_size",
                rough_size(needed_bytes),
                rough_size(free_bytes / 2)
            ),
        )),
        _ => Ok(()),
    }
}

/// What the machine has free, or this process's control group may have, if that is less.
fn free_memory_bytes() -> Option<u64> {
    let machine = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = machine.lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?.trim_end_matches("kB").trim().parse::<u64>().ok()
    })?;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |group: &Path| {
        fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    Path::new(own).ancestors().filter_map(limit).chain([kib << 10]).min()
}
