//! Checks a plan before the first write, for the mistakes that only the test machine can find:
//! unreadable traces, unknown hooks and meters, unwritable drives, and too little memory.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::drive::{Drive, DriveChange};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::plan::{Plan, PowerCut, Step, StepAction, TraceFacts};
use ssdrig_model::task::{Load, Task, TaskAction};
use ssdrig_model::units::rough_size;

use super::progress::BayProgress;
use super::volume::BayDrives;
use super::{Precedent, PreparedBay, host_failure};
use crate::config::{AgentConfig, HookEffect};
use crate::device::STAMP_UNIT_BYTES;
use crate::guard::Claim;
use crate::hardware::memory;
use crate::inventory::TakenDrive;
use crate::ledger::{Ledger, LedgerSetup};

/// Checks one plan against each bay (one drive or striped volume) that a runner has taken.
pub(super) struct Preflight<'a> {
    plan: &'a Plan,
    config: &'a AgentConfig,
    /// What each of the plan's traces holds, by the trace's key.
    traces: HashMap<String, TraceFacts>,
}

impl<'a> Preflight<'a> {
    /// Reads each of the plan's traces to its end, so that a bad trace is found now.
    pub fn new(
        plan: &'a Plan,
        config: &'a AgentConfig,
        library: &TraceLibrary,
    ) -> Result<Self, Halt> {
        let mut traces = HashMap::new();
        for trace in plan.traces() {
            let facts = library.read_facts(trace).map_err(|error| {
                let reason = format!("the trace {} cannot be read: {error}", trace.name);
                Halt::new(Outcome::RigFailed, reason)
            })?;
            traces.insert(trace.key(), facts);
        }
        Ok(Self { plan, config, traces })
    }

    /// Refuses the plan if any of its steps would do something that one of `drives` does not permit,
    /// such as writing to a drive that is read-only.
    pub fn check_permissions(&self, drives: &[TakenDrive]) -> Result<(), Halt> {
        for drive in drives {
            let TakenDrive::Real(claim) = drive else { continue };
            for step in &self.plan.steps {
                for change in self.changes(step) {
                    if let Some(why) = claim.why_not_permitted(change) {
                        let reason = format!("it {}, and {why}", change.describe());
                        let refusal = Halt::new(Outcome::Refused, reason);
                        return Err(step.cannot_run_on(claim.name(), refusal));
                    }
                }
            }
        }
        Ok(())
    }

    /// Lists the ways in which `step` changes a drive, including what its trace does.
    fn changes(&self, step: &Step) -> Vec<DriveChange> {
        let mut changes = step.changes();
        if let StepAction::Transfer(transfer) = &step.action
            && let Some(replay) = &transfer.options.replay
        {
            changes.extend(self.traces[&replay.trace.key()].changes());
        }
        changes
    }

    /// Checks that a bay's `drives` can do its tasks, and gives the bay an empty ledger (the record
    /// of what each address should hold). A *task* is a step as fitted to this bay. `members`
    /// describes the `drives`, in the same order.
    pub fn check_bay(
        &self,
        mut progress: BayProgress,
        drives: BayDrives<TakenDrive>,
        members: &[Drive],
        precedent: Precedent,
    ) -> Result<PreparedBay<TakenDrive>, Halt> {
        self.fit_traces(&mut progress)?;
        self.check_writable(&progress.tasks, drives.all())?;
        self.check_steps(&progress, &drives.all()[0], members)?;

        let ledger = self.new_ledger(&progress.tasks, drives.all(), members)?;
        let setup = ledger.setup();
        let mut ledger_bytes = setup.peak_bytes(&progress.tasks);
        // Data that this machine could never check must not be written, and then kept for a month.
        if self.plan.target.is_verifiable && !setup.is_simulated {
            let last_step = progress.tasks.len() as u32 - 1;
            ledger_bytes =
                ledger_bytes.max(setup.bytes_to_check_afterwards(&progress.tasks, last_step));
        }

        let mut bay = PreparedBay { progress, ledger, earlier: None, ledger_bytes, drives };
        precedent.apply_to(&mut bay, members)?;
        if let Some(earlier) = &bay.earlier {
            bay.ledger_bytes = ledger_bytes.max(earlier.table_bytes());
        }
        Ok(bay)
    }

    fn new_ledger(
        &self,
        tasks: &[Task],
        drives: &[TakenDrive],
        members: &[Drive],
    ) -> Result<Ledger, Halt> {
        let cuts_power = |task: &Task| {
            task.power_cut().is_some() || self.hook_effect(task) == HookEffect::PowerCycle
        };
        let is_ata_or_scsi =
            |drive: &Drive| matches!(drive.bus.as_deref(), Some("sata" | "sas" | "usb"));
        let setup = LedgerSetup {
            sector_bytes: members[0].sector_bytes.into(),
            is_simulated: drives[0].claim().is_none(),
            trim_may_leave_garbage: members.iter().any(is_ata_or_scsi),
            cuts_power: tasks.iter().any(cuts_power),
            spare_memory_bytes: spare_memory_bytes(),
        };
        let nonce = getrandom::u64().map_err(|error| host_failure("make test data", error))?;

        let mut ledger = Ledger::new(setup, nonce, tasks.len());
        let writer_logs = drives.iter().filter_map(TakenDrive::claim).flat_map(Claim::writers);
        ledger.change_head(|head| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            head.began_unix_ms = now.as_millis() as u64;
            head.earlier_data = writer_logs.flat_map(|writers| writers.marks()).collect();
        });
        Ok(ledger)
    }

    /// Tells each replay what its trace holds. Fails if the drive cannot replay that trace.
    fn fit_traces(&self, bay: &mut BayProgress) -> Result<(), Halt> {
        for (step, task) in self.plan.steps.iter().zip(&mut bay.tasks) {
            let Some(replay) = task.load().and_then(|load| load.options.replay.as_ref()) else {
                continue;
            };
            let facts = self.traces[&replay.trace.key()];
            task.fit_trace(facts, &bay.drive, step.skip_if_unsupported)
                .map_err(|halt| step.cannot_run_on(&bay.drive.name, halt))?;
        }
        Ok(())
    }

    /// Refuses a plan that would change a drive which the kernel will not let anyone write to.
    fn check_writable(&self, tasks: &[Task], drives: &[TakenDrive]) -> Result<(), Halt> {
        let Some(first_change) = tasks.iter().position(Task::changes_data) else { return Ok(()) };
        for drive in drives {
            if let TakenDrive::Real(Claim::Writable(claim)) = drive
                && let Some(obstacle) = claim.write_obstacle()
            {
                let refusal = Halt::new(Outcome::Refused, obstacle);
                return Err(
                    self.plan.steps[first_change].cannot_run_on(&claim.enrolment().name, refusal)
                );
            }
        }
        Ok(())
    }

    /// Checks each step's hook and power meter (external programs from `agent.toml`), and that
    /// whatever the plan verifies can be verified.
    fn check_steps(
        &self,
        bay: &BayProgress,
        first_drive: &TakenDrive,
        members: &[Drive],
    ) -> Result<(), Halt> {
        // A step can verify only data that this run wrote, and that no hook with the effect `Uses`
        // has had the chance to overwrite.
        let mut holds_own_data = self.plan.checks_earlier_run;
        for (step, task) in self.plan.steps.iter().zip(&bay.tasks) {
            let bad_plan =
                |why: &str| step.cannot_run_on(&bay.drive.name, Halt::new(Outcome::BadPlan, why));
            self.check_programs(task, members).map_err(|why| bad_plan(&why))?;
            check_verifiable(task, first_drive).map_err(|why| bad_plan(&why))?;

            if task.load().is_some_and(Load::writes) {
                holds_own_data = true;
            } else if self.hook_effect(task) == HookEffect::Uses {
                holds_own_data = false;
            }
            if !holds_own_data && task.load().is_some_and(|load| load.options.verifies) {
                return Err(bad_plan(
                    "a hook has used the drive since it was last written, so there is nothing to \
                     check",
                ));
            }
        }
        Ok(())
    }

    /// Checks that the task's hook and meter are configured, and can be run for each of `members`.
    fn check_programs(&self, task: &Task, members: &[Drive]) -> Result<(), String> {
        let mut templates = Vec::new();
        let mut hook_name = None;
        if let TaskAction::Hook(name) = &task.action {
            hook_name = Some(name.as_str());
        } else if let Some(cut) = task.power_cut()
            && !members[0].is_simulated()
        {
            if members.len() > 1 {
                let why = "the I/O of a striped volume fails when its first member loses power, \
                           so the others would not be tested; use `together = true` and no `stripe`";
                return Err(why.to_owned());
            }
            hook_name = Some(self.check_power_hook(cut)?);
        }
        if let Some(name) = hook_name {
            let hook = self.config.hook(name)?;
            if members.len() > 1 && hook.score.is_some() {
                let why =
                    "a hook runs once for each member of a volume, so it can have no score there";
                return Err(why.to_owned());
            }
            if hook.effect == HookEffect::PowerCycle && members.iter().any(is_anonymous_usb_drive) {
                let why = "the drive shows no serial number behind its USB bridge, so it could \
                           not be recognised after a power cycle";
                return Err(why.to_owned());
            }
            templates.push(&hook.command);
        }
        if let Some(name) = &task.meter {
            templates.push(&self.config.meter(name)?.command);
        }

        // The command is built and thrown away, only to find any placeholder that a drive has no
        // value for. So an empty path will do.
        for template in templates {
            for drive in members {
                let command = template.command(drive, Path::new(""))?;
                // A test of power loss first fills the drive, which takes hours.
                let program = Path::new(command.get_program());
                if task.power_cut().is_some() && program.is_absolute() && !program.exists() {
                    return Err(format!("the program {} does not exist", program.display()));
                }
            }
        }
        Ok(())
    }

    /// Returns the name of the hook that makes `cut` on a real drive.
    fn check_power_hook<'c>(&self, cut: &'c PowerCut) -> Result<&'c str, String> {
        let Some(name) = &cut.hook else {
            let why = "only a simulated drive can have its power cut without a hook; name one from \
                       agent.toml in `power_hook`";
            return Err(why.to_owned());
        };
        if self.config.hook(name)?.effect != HookEffect::PowerCycle {
            return Err(format!(
                "its power_hook `{name}` is not declared to cycle the power; if it does, give it \
                 `effect = \"power-cycle\"` in agent.toml"
            ));
        }
        Ok(name)
    }

    /// Returns what the task's hook does to the drive, or `HookEffect::None` if it has no hook.
    fn hook_effect(&self, task: &Task) -> HookEffect {
        if let TaskAction::Hook(name) = &task.action
            && let Ok(hook) = self.config.hook(name)
        {
            return hook.effect;
        }
        HookEffect::None
    }
}

fn is_anonymous_usb_drive(drive: &Drive) -> bool {
    drive.bus.as_deref() == Some("usb") && drive.serial.is_none()
}

/// Checks that the task's writes can be verified, if the plan verifies them. Fitting the plan has
/// checked all that does not depend on a trace or on the simulator.
fn check_verifiable(task: &Task, drive: &TakenDrive) -> Result<(), String> {
    let Some(load) = task.load() else { return Ok(()) };
    if !task.is_verified() || !task.changes_data() {
        return Ok(());
    }

    if task.needs_ledger
        && let Some(obstacle) = load.obstacle_to_ledger()
    {
        return Err(obstacle);
    }
    let reads_back = load.options.order.read_back.is_some();
    if reads_back && drive.claim().is_none() && !writes_whole_stamp_units(task, load) {
        return Err("a simulated drive can only read back whole blocks of 4KiB".to_owned());
    }
    Ok(())
}

/// Returns whether every write of `load` covers whole units of [`STAMP_UNIT_BYTES`]. The simulator
/// remembers only one write for each unit. The last unit of the drive may be a partial one.
fn writes_whole_stamp_units(task: &Task, load: &Load) -> bool {
    let is_whole = |bytes: u64| bytes.is_multiple_of(STAMP_UNIT_BYTES);
    let varied_sizes = load.options.varied_sizes.iter().flat_map(|varied| varied.by_key());
    let mut sizes = varied_sizes.flat_map(|(_, sizes)| sizes.weighted());
    sizes.all(|(bytes, _)| is_whole(bytes.into()))
        && is_whole(load.block_bytes.into())
        && is_whole(load.stride_bytes())
        && is_whole(load.range.start)
        && (is_whole(load.range.end) || load.range.end == task.capacity_bytes)
}

/// Returns how much memory the ledgers of a run may take, which is half of what is free.
fn spare_memory_bytes() -> u64 {
    memory::free_bytes().map_or(u64::MAX, |free_bytes| free_bytes / 2)
}

/// Refuses a run whose ledgers would need more memory than the machine can spare.
pub(crate) fn check_memory(needed_bytes: u64) -> Result<(), Halt> {
    let spare_bytes = spare_memory_bytes();
    if needed_bytes <= spare_bytes {
        return Ok(());
    }

    let reason = format!(
        "verifying these random writes takes {} of memory, at 4 bytes for each block, or 8 if the \
         power is cut, and this machine can spare {}; narrow their span, or raise their block_size",
        rough_size(needed_bytes),
        rough_size(spare_bytes)
    );
    Err(Halt::new(Outcome::Refused, reason))
}
