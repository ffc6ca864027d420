//! Fitting a plan to one drive: shares become addresses, a purge gets its method, and whatever the
//! drive cannot do is found before the first write.

mod chain;
mod cost;
mod load;
mod replay;

use std::ops::Range;
use std::time::Duration;

pub use cost::{Cost, Guess, Pace};
pub use load::Load;
pub use replay::Placer;

use self::chain::Chain;
use self::load::{MAPPING_UNIT_BYTES, locate};
use crate::drive::{Drive, EraseMethod, Medium};
use crate::event::{Halt, Outcome};
use crate::note::Note;
use crate::plan::{Action, Fallback, Kind, Metric, Plan, ReportKind, Step, Transfer};

/// One step, as one drive will do it.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub work: Work,
    /// Whether the step is a purge, which begins a new chain.
    pub purges: bool,
    /// Of the drive that does it. A volume's changes with its number of bays.
    pub capacity_bytes: u64,
    /// What the drive's write cache is set to for it.
    pub write_cache: Option<bool>,
    pub meter: Option<String>,
    /// Whether it or a later task checks the data, so that what it changes must be remembered.
    pub remembered: bool,
    /// Whether a report wants the course of its rate.
    pub profiled: bool,
    /// The doubts that are known before it runs.
    pub notes: Vec<Note>,
    /// For an erase, the purges to try in turn if the drive refuses it.
    pub stand_ins: Vec<Purge>,
}

/// One way to purge a drive.
#[derive(Debug, Clone, PartialEq)]
pub struct Purge {
    pub work: Work,
    /// What a purge that is weaker than an erase means for its whole chain.
    pub caveat: Option<Note>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Work {
    Transfer(Load),
    Trim(Range<u64>),
    Erase {
        method: EraseMethod,
        timeout: Option<Duration>,
    },
    Flush,
    Idle(Duration),
    Hook(String),
    /// It only says how the rounds before it went.
    Rounds,
    /// Left out, for the reason in the task's notes.
    Skip,
    /// The step is for other bays, and has no row for this one.
    SitOut,
}

/// Fits `plan` to the `drive` in `bay`, one of the run's `bays`: a task for each step.
pub fn fit(plan: &Plan, drive: &Drive, bay: u32, bays: u32) -> Result<Vec<Task>, Halt> {
    fit_steps(plan, bay, bays, |_| drive)
}

/// Fits `plan` to the volume that `members` make: at a point with `bays`, that of the first few.
pub fn fit_volume(plan: &Plan, members: &[Drive], stripe_bytes: u64) -> Result<Vec<Task>, Halt> {
    let mistake = |reason| Err(Halt::new(Outcome::BadPlan, reason));
    if members.iter().any(|member| member.is_simulated() != members[0].is_simulated()) {
        return mistake("real and simulated drives have no common clock, and cannot be striped");
    }
    if members.iter().any(|it| {
        it.capacity_bytes < stripe_bytes || !stripe_bytes.is_multiple_of(it.sector_bytes.into())
    }) {
        return mistake("the stripe must be whole sectors of each drive, and no larger than any");
    }
    let volumes: Vec<_> =
        (1..=members.len()).map(|count| Drive::volume(&members[..count], stripe_bytes)).collect();
    let bays = members.len() as u32;
    fit_steps(plan, 0, bays, |step| {
        &volumes[step.point.bays().unwrap_or(bays).min(bays) as usize - 1]
    })
}

fn fit_steps<'a>(
    plan: &Plan,
    bay: u32,
    bays: u32,
    drive_for: impl Fn(&Step) -> &'a Drive,
) -> Result<Vec<Task>, Halt> {
    let mut chain = Chain::default();
    let mut fit_step = |step: &Step| {
        let drive = drive_for(step);
        let mut task = match step.point.bays() {
            Some(wanted) if bay >= wanted => Task::new(Work::SitOut),
            Some(wanted) if wanted > bays => Task::skip(Note::too_few_bays(wanted, bays)),
            _ => Task::of(step, drive)?,
        };
        task.capacity_bytes = drive.capacity_bytes;
        task.profiled = plan
            .reports
            .iter()
            .any(|it| it.kind == ReportKind::Cliff && it.steps.contains(&step.name));
        task.meter = step.meter.clone().filter(|_| !drive.is_simulated());
        if let Some(by) = step.shortened_by {
            chain.remember(Note::shortened(by));
        }
        chain.pass(step, &mut task);
        task.notes.extend(step.pinned.iter().map(|key| Note::point_overridden(key)));
        if drive.medium == Medium::File && task.work.runs() {
            task.notes.push(Note::file_backed());
        }
        Ok(task)
    };
    let name = |step: &Step, halt: Halt| step.blame(&drive_for(step).name, halt);
    let tasks = plan.steps.iter().map(|step| fit_step(step).map_err(|halt| name(step, halt)));
    let mut tasks = tasks.collect::<Result<Vec<_>, _>>()?;
    mark_remembered(&mut tasks).map_err(|index| {
        let mut chain = plan.steps[..index].iter().rev().take_while(|it| it.kind != Kind::Purge);
        let reason = if chain.any(|it| it.kind == Kind::Replay) {
            "the writes of a trace cannot be verified; put a purge and a fill between the replay and this step"
        } else {
            "no step since the last purge writes its span, and only this run's data can be \
             checked; add a fill before it"
        };
        name(&plan.steps[index], Halt::new(Outcome::BadPlan, reason))
    })?;
    for (index, step) in
        plan.steps.iter().enumerate().filter(|(index, _)| tasks[*index].work == Work::Rounds)
    {
        check_tracked(step, index, &tasks, drive_for(step)).map_err(|halt| name(step, halt))?;
    }
    // A run that measured nothing must not pass.
    match tasks[0].notes.first() {
        Some(why)
            if why.invalidates
                && tasks.iter().all(|task| matches!(task.work, Work::Skip | Work::Rounds)) =>
        {
            Err(Halt::new(Outcome::BadPlan, format!("no step of the plan can run. {}", why.text)))
        }
        _ => Ok(tasks),
    }
}

/// Refuses the `rounds` step at `index` if a figure that it waits for could never come.
fn check_tracked(step: &Step, index: usize, tasks: &[Task], drive: &Drive) -> Result<(), Halt> {
    let Some(rounds) = step.rounds() else { return Ok(()) };
    for (place, metric) in &rounds.tracked {
        let task = &tasks[(rounds.steps_before(index as u32).start + place) as usize];
        let reason = match metric {
            _ if task.work == Work::Skip => "it tracks a point that this drive must skip",
            Metric::Watts | Metric::JoulesPerGb
                if task.meter.is_none() && !drive.is_simulated() =>
            {
                "it tracks power, so its steps need a `meter`"
            }
            Metric::Score => "it tracks a score, which reads and writes do not have",
            _ => continue,
        };
        return Err(Halt::new(Outcome::BadPlan, reason));
    }
    Ok(())
}

/// Marks the tasks that a check depends on, or gives the index of one that would have nothing to check.
fn mark_remembered(tasks: &mut [Task]) -> Result<(), usize> {
    let mut chain_start = 0;
    for index in 0..tasks.len() {
        chain_start = if tasks[index].purges { index } else { chain_start };
        let Some(checked) = tasks[index].load().filter(|it| it.options.verifies) else { continue };
        let feeds = |load: &Load| {
            load.writes()
                && load.range.start < checked.range.end
                && checked.range.start < load.range.end
        };
        if !tasks[chain_start..=index].iter().filter_map(Task::load).any(feeds) {
            return Err(index);
        }
        tasks[chain_start..=index].iter_mut().for_each(|task| task.remembered = true);
    }
    Ok(())
}

impl Work {
    pub fn runs(&self) -> bool {
        !matches!(self, Self::Skip | Self::SitOut | Self::Rounds)
    }
}

impl Task {
    pub fn load(&self) -> Option<&Load> {
        if let Work::Transfer(load) = &self.work { Some(load) } else { None }
    }

    /// Whether it sends the drive a write, a TRIM or an erase.
    pub fn changes_drive(&self) -> bool {
        matches!(self.work, Work::Trim(_) | Work::Erase { .. })
            || self.load().is_some_and(Load::writes)
    }

    pub fn workers(&self) -> usize {
        self.load().map_or(1, |load| load.options.workers as usize)
    }

    fn new(work: Work) -> Self {
        Self {
            work,
            purges: false,
            capacity_bytes: 0,
            write_cache: None,
            meter: None,
            remembered: false,
            profiled: false,
            notes: Vec::new(),
            stand_ins: Vec::new(),
        }
    }

    fn skip(reason: Note) -> Self {
        Self { notes: vec![reason], ..Self::new(Work::Skip) }
    }

    fn of(step: &Step, drive: &Drive) -> Result<Self, Halt> {
        match &step.action {
            Action::Transfer(transfer) => Self::transfer(step, transfer, drive),
            Action::Trim(region) if drive.can_trim => {
                let (range, notes) = locate(region, drive, MAPPING_UNIT_BYTES)?;
                Ok(Self { notes, ..Self::new(Work::Trim(range)) })
            }
            Action::Trim(_) if step.optional => Ok(Self::skip(Note::trim_skipped())),
            Action::Trim(_) => Err(Halt::new(
                Outcome::Refused,
                "the drive has no TRIM; to go on without it, add if_unsupported = \"skip\"",
            )),
            Action::Purge { method, timeout, fallback } => {
                Self::purge(*method, *timeout, fallback, drive)
            }
            Action::Hook(_) if drive.is_simulated() => Ok(Self::skip(Note::hook_skipped())),
            Action::Hook(name) => Ok(Self::new(Work::Hook(name.clone()))),
            Action::Rounds { .. } => Ok(Self::new(Work::Rounds)),
            Action::Flush => Ok(Self::new(Work::Flush)),
            Action::Idle(duration) => Ok(Self::new(Work::Idle(*duration))),
        }
    }

    fn transfer(step: &Step, transfer: &Transfer, drive: &Drive) -> Result<Self, Halt> {
        let sector_bytes = drive.sector_bytes;
        let blocks = transfer
            .options
            .mix
            .iter()
            .map(|(bytes, _)| *bytes)
            .chain(transfer.options.replay.is_none().then_some(transfer.block_bytes));
        let mut sizes = blocks
            .map(|it| ("block_size", it))
            .chain(transfer.options.align_bytes.map(|it| ("align", it)));
        if let Some((key, bytes)) = sizes.find(|(_, bytes)| !bytes.is_multiple_of(sector_bytes)) {
            if step.point.has(key) {
                return Ok(Self::skip(Note::block_size_skipped(bytes, sector_bytes)));
            }
            let reason = format!("its {key} must be a multiple of the {sector_bytes}-byte sector");
            return Err(Halt::new(Outcome::BadPlan, reason));
        }
        let (load, mut notes) = Load::fit(transfer, drive)?;
        let write_cache = step.write_cache.filter(|on| drive.cache.can_be(*on));
        if write_cache != step.write_cache {
            if !step.optional {
                let reason = "the drive's write cache cannot be set so; to go on with it as it \
                              is, add if_unsupported = \"skip\"";
                return Err(Halt::new(Outcome::Refused, reason));
            }
            notes.push(Note::write_cache_unset());
        }
        Ok(Self { write_cache, notes, ..Self::new(Work::Transfer(load)) })
    }

    fn purge(
        wanted: Option<EraseMethod>,
        timeout: Option<Duration>,
        fallback: &[Fallback],
        drive: &Drive,
    ) -> Result<Self, Halt> {
        let (everything, erasing) = (0..drive.capacity_bytes, &drive.erasing);
        let mut purges = Vec::new();
        for &method in &erasing.methods {
            if wanted.is_none_or(|wanted| wanted == method) {
                purges.push(Purge { work: Work::Erase { method, timeout }, caveat: None });
            }
        }
        let possible = |method: &&Fallback| **method == Fallback::Overwrite || drive.can_trim;
        purges.extend(fallback.iter().find(possible).map(|method| match method {
            Fallback::Discard => {
                Purge { work: Work::Trim(everything), caveat: Some(Note::purged_by_discard()) }
            }
            Fallback::Overwrite => Purge {
                work: Work::Transfer(Load::zeros(everything)),
                caveat: Some(Note::purged_by_overwrite()),
            },
        }));
        if purges.is_empty() {
            return Err(Purge::impossible(wanted, erasing.obstacle.as_deref()));
        }
        let Purge { work, caveat } = purges.remove(0);
        let mut notes = Vec::new();
        if let Some(caveat) = caveat {
            notes.push(caveat);
            notes.extend(erasing.obstacle.as_deref().map(Note::erase_refused));
        }
        Ok(Self { purges: true, notes, stand_ins: purges, ..Self::new(work) })
    }
}

impl Purge {
    /// The refusal of a plan that allows no purge which the drive will do. `obstacle` is a clause.
    pub fn impossible(method: Option<EraseMethod>, obstacle: Option<&str>) -> Halt {
        let how = method.map(|it| format!(" by {}", it.name())).unwrap_or_default();
        let why = obstacle.map(|it| format!(", because {it}")).unwrap_or_default();
        let reason = format!(
            "the drive cannot be erased{how}{why}; to allow a weaker purge, add \
             fallback = [\"discard\", \"overwrite\"]"
        );
        Halt::new(Outcome::Refused, reason)
    }
}

/// Turns the first of `tasks`, an erase that the drive has refused, into the next purge that its plan
/// allows. The rest of `tasks` are the steps that follow it. `refusal` is a clause.
pub fn replace_refused_erase(tasks: &mut [Task], refusal: &str) -> Result<(), Halt> {
    let (task, later) = tasks.split_first_mut().expect("the erase is among the tasks");
    if task.stand_ins.is_empty() {
        return Err(Purge::impossible(None, Some(refusal)));
    }
    let Purge { work, caveat } = task.stand_ins.remove(0);
    task.work = work;
    task.notes.push(Note::erase_refused(refusal));
    if let Some(caveat) = caveat {
        let chain = later.iter_mut().take_while(|task| !task.purges);
        for task in chain.filter(|task| task.work.runs()).chain([task]) {
            task.notes.insert(0, caveat.clone());
        }
    }
    Ok(())
}
