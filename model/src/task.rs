//! Fitting a plan to one drive: shares become addresses, a purge gets its method, and whatever the
//! drive cannot do is found before the first write.

use std::ops::Range;
use std::time::Duration;

use crate::drive::{Drive, Medium};
use crate::event::{Halt, Outcome};
use crate::note::Note;
use crate::plan::{Access, Action, Data, Fallback, Plan, Region, Step, Transfer};
use crate::units::{KIB, Share, rough_size};

/// Drives map addresses in units of this size, so a span that starts inside one would measure
/// read-modify-write by accident.
const MAPPING_UNIT_BYTES: u64 = 4 * KIB;

/// One step, as one drive will do it.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub work: Work,
    /// Whether the step is a purge, which begins a new chain.
    pub purges: bool,
    /// Of the drive that does it. A volume's changes with its number of bays.
    pub capacity_bytes: u64,
    /// The doubts that are known before it runs.
    pub notes: Vec<Note>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Work {
    Transfer(Load),
    Trim(Range<u64>),
    Erase,
    Flush,
    Idle(Duration),
    /// Left out, for the reason in the task's notes.
    Skip,
    /// The step is for other bays, and has no row for this one.
    SitOut,
}

/// Reads and writes over a range of addresses.
#[derive(Debug, Clone, PartialEq)]
pub struct Load {
    pub access: Access,
    pub reads: Share,
    /// Whole blocks, except under [`Access::Sweep`].
    pub range: Range<u64>,
    pub block_bytes: u32,
    pub queue_depth: u32,
    pub duration: Option<Duration>,
    pub bytes: Option<u64>,
    pub data: Data,
    pub min_drive_writes: Option<f64>,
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
    let name = |step: &Step, halt: Halt| Halt {
        reason: format!(
            "step `{}` cannot run on {}: {}",
            step.name,
            drive_for(step).name,
            halt.reason
        ),
        ..halt
    };
    let tasks = plan.steps.iter().map(|step| fit_step(step).map_err(|halt| name(step, halt)));
    let tasks = tasks.collect::<Result<Vec<_>, _>>()?;
    // A run that measured nothing must not pass.
    match tasks[0].notes.first() {
        Some(why) if why.invalidates && tasks.iter().all(|task| task.work == Work::Skip) => {
            Err(Halt::new(Outcome::BadPlan, format!("no step of the plan can run. {}", why.text)))
        }
        _ => Ok(tasks),
    }
}

/// What a drive's tasks will cost it, as far as the plan says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    /// Whether any of the drive's data is overwritten or dropped.
    pub destroys: bool,
    /// What the steps that end by their bytes alone will write.
    pub sized_bytes: u64,
    /// How long the other steps may take, and whether any of those writes.
    pub timed: Duration,
    pub writes_while_timed: bool,
}

impl Cost {
    pub fn of(tasks: &[Task]) -> Self {
        let mut cost = Self::default();
        for task in tasks {
            match &task.work {
                Work::Transfer(load) => {
                    let (writes, bytes) =
                        (load.reads != Share::ALL, load.byte_limit().unwrap_or(0));
                    cost.destroys |= writes;
                    if let Some(duration) = load.duration {
                        cost.timed += duration;
                        cost.writes_while_timed |= writes;
                    } else {
                        cost.sized_bytes =
                            cost.sized_bytes.saturating_add(bytes - load.reads.of(bytes));
                    }
                }
                Work::Trim(_) | Work::Erase => cost.destroys = true,
                Work::Idle(duration) => cost.timed += *duration,
                Work::Flush | Work::Skip | Work::SitOut => {}
            }
        }
        cost
    }
}

impl Work {
    pub fn runs(&self) -> bool {
        !matches!(self, Self::Skip | Self::SitOut)
    }
}

impl Task {
    fn new(work: Work) -> Self {
        Self { work, purges: false, capacity_bytes: 0, notes: Vec::new() }
    }

    fn skip(reason: Note) -> Self {
        Self { notes: vec![reason], ..Self::new(Work::Skip) }
    }

    fn of(step: &Step, drive: &Drive) -> Result<Self, Halt> {
        match &step.action {
            Action::Transfer(transfer) => Self::transfer(step, transfer, drive),
            Action::Trim { region, .. } if drive.can_trim => {
                let (range, notes) = locate(region, drive, MAPPING_UNIT_BYTES)?;
                Ok(Self { notes, ..Self::new(Work::Trim(range)) })
            }
            Action::Trim { optional: true, .. } => Ok(Self::skip(Note::trim_skipped())),
            Action::Trim { .. } => Err(Halt::new(
                Outcome::Refused,
                "the drive has no TRIM; to go on without it, add if_unsupported = \"skip\"",
            )),
            Action::Purge { fallback } => Self::purge(fallback, drive),
            Action::Flush => Ok(Self::new(Work::Flush)),
            Action::Idle(duration) => Ok(Self::new(Work::Idle(*duration))),
        }
    }

    fn transfer(step: &Step, transfer: &Transfer, drive: &Drive) -> Result<Self, Halt> {
        let (block_bytes, sector_bytes) = (transfer.block_bytes, drive.sector_bytes);
        if !block_bytes.is_multiple_of(sector_bytes) {
            if step.point.has("block_size") {
                return Ok(Self::skip(Note::block_size_skipped(block_bytes, sector_bytes)));
            }
            return Err(Halt::new(
                Outcome::BadPlan,
                format!("its block_size must be a multiple of the {sector_bytes}-byte sector"),
            ));
        }
        let block = u64::from(block_bytes);
        let alignment = MAPPING_UNIT_BYTES.min(1 << block.trailing_zeros());
        let (mut range, notes) = locate(&transfer.region, drive, alignment)?;
        if transfer.access != Access::Sweep {
            let span_bytes = range.end - range.start;
            range.end -= span_bytes % block;
            if range.is_empty() {
                let span = rough_size(span_bytes);
                return Err(Halt::new(
                    Outcome::BadPlan,
                    format!("its span of {span} holds no block"),
                ));
            }
        }
        let load = Load {
            access: transfer.access,
            reads: transfer.reads,
            block_bytes,
            queue_depth: transfer.queue_depth,
            duration: transfer.duration,
            bytes: transfer.bytes.map(|amount| amount.of(range.end - range.start).max(1)),
            range,
            data: transfer.data,
            min_drive_writes: transfer.min_drive_writes,
        };
        Ok(Self { notes, ..Self::new(Work::Transfer(load)) })
    }

    fn purge(fallback: &[Fallback], drive: &Drive) -> Result<Self, Halt> {
        let everything = 0..drive.capacity_bytes;
        let possible = |method: &&Fallback| **method == Fallback::Overwrite || drive.can_trim;
        let (work, note) = match fallback.iter().find(possible) {
            _ if drive.can_erase => (Work::Erase, None),
            Some(Fallback::Discard) => (Work::Trim(everything), Some(Note::purged_by_discard())),
            Some(Fallback::Overwrite) => {
                (Work::Transfer(Load::zeros(everything)), Some(Note::purged_by_overwrite()))
            }
            None => {
                return Err(Halt::new(
                    Outcome::Refused,
                    "the drive cannot be erased; to allow a weaker purge, add \
                     fallback = [\"discard\", \"overwrite\"]",
                ));
            }
        };
        Ok(Self { purges: true, notes: note.into_iter().collect(), ..Self::new(work) })
    }
}

impl Load {
    fn zeros(range: Range<u64>) -> Self {
        Self {
            access: Access::Sweep,
            reads: Share::NONE,
            range,
            block_bytes: 128 * KIB as u32,
            queue_depth: 32,
            duration: None,
            bytes: None,
            data: Data::Zeros,
            min_drive_writes: None,
        }
    }

    pub fn span_bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// How many bytes end the load, unless its duration does so first.
    pub fn byte_limit(&self) -> Option<u64> {
        if self.access == Access::Sweep { Some(self.span_bytes()) } else { self.bytes }
    }
}

/// The addresses of `region`. They are rounded inwards, so nothing outside it is ever touched.
fn locate(region: &Region, drive: &Drive, alignment: u64) -> Result<(Range<u64>, Vec<Note>), Halt> {
    let (capacity, sector) = (drive.capacity_bytes, u64::from(drive.sector_bytes));
    let offset = region.offset.of(capacity);
    let room = capacity.saturating_sub(offset);
    let asked = region.span.map_or(room, |span| span.of(capacity));
    let end = offset + asked.min(room);
    let range = offset.min(capacity).next_multiple_of(alignment.max(sector))..end - end % sector;
    if room == 0 {
        let capacity = rough_size(capacity);
        return Err(Halt::new(
            Outcome::BadPlan,
            format!("its offset is past the drive's {capacity}"),
        ));
    }
    if range.is_empty() {
        return Err(Halt::new(Outcome::BadPlan, "its span holds no whole sector"));
    }
    Ok((range, (asked > room).then(|| Note::span_cut(asked, room)).into_iter().collect()))
}

/// The doubts that earlier steps cast on the later steps of their chain.
#[derive(Default)]
struct Chain {
    notes: Vec<Note>,
    /// A TRIM was skipped, and nothing has been measured since.
    awaits_trim: bool,
}

impl Chain {
    fn remember(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn pass(&mut self, step: &Step, task: &mut Task) {
        if task.purges {
            *self = Self { notes: task.notes.clone(), awaits_trim: false };
        } else if task.work == Work::Skip && task.notes == [Note::trim_skipped()] {
            self.remember(Note::trim_skipped());
            self.awaits_trim = true;
        } else if task.work.runs() {
            // The first measurement after a TRIM is there to measure that TRIM.
            let measures_trim = step.kind.is_workload() && std::mem::take(&mut self.awaits_trim);
            task.notes.extend(self.notes.iter().cloned().map(|note| {
                if measures_trim && note == Note::trim_skipped() {
                    note.invalidating()
                } else {
                    note
                }
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{drive, plan};
    use crate::plan::builtin;
    use crate::units::{GIB, MIB};

    fn torture_on(drive: &Drive) -> Vec<Task> {
        fit(&builtin::find("torture").unwrap().compile().unwrap(), drive, 0, 1).unwrap()
    }

    fn step_on(drive: &Drive, keys: &str) -> Result<Vec<Task>, Halt> {
        fit(&plan(&format!("step = [{{ {keys} }}]")), drive, 0, 1)
    }

    fn load(keys: &str) -> Load {
        match step_on(&drive("a"), keys).unwrap().remove(0).work {
            Work::Transfer(load) => load,
            other => panic!("{other:?}"),
        }
    }

    fn codes(task: &Task) -> Vec<&str> {
        task.notes.iter().map(|note| note.code.as_str()).collect()
    }

    #[test]
    fn a_capable_drive_is_erased_and_earns_no_notes() {
        let tasks = torture_on(&drive("a"));
        assert_eq!(tasks[0].work, Work::Erase);
        assert!(tasks.iter().all(|task| task.notes.is_empty()));
    }

    #[test]
    fn the_cost_adds_up_sized_writes_and_timed_steps() {
        let cost = Cost::of(&torture_on(&drive("a")));
        assert_eq!((cost.sized_bytes, cost.timed.as_secs()), (3_000_000_000 + GIB, 3600));
        assert!(cost.destroys && cost.writes_while_timed);
        assert!(
            !Cost::of(&step_on(&drive("a"), "do = 'random-read', bytes = '1x'").unwrap()).destroys
        );
    }

    #[test]
    fn a_weaker_purge_is_noted_on_its_whole_chain() {
        let tasks = torture_on(&Drive { can_erase: false, ..drive("a") });
        assert_eq!(tasks[0].work, Work::Trim(0..GIB));
        assert!(tasks.iter().all(|task| codes(task) == ["purged-by-discard"]));
    }

    #[test]
    fn the_probe_after_a_skipped_trim_is_invalid() {
        let tasks = torture_on(&Drive { can_erase: false, can_trim: false, ..drive("a") });
        assert_eq!(codes(&tasks[4]), ["purged-by-overwrite"]);
        assert_eq!(tasks[5].work, Work::Skip);
        assert_eq!(codes(&tasks[6]), ["purged-by-overwrite", "trim-skipped"]);
        assert!(tasks[6].notes[1].invalidates);
    }

    #[test]
    fn what_the_drive_lacks_is_refused_unless_the_plan_allows_for_it() {
        let weak = Drive { can_erase: false, can_trim: false, ..drive("a") };
        for keys in ["do = 'purge'", "do = 'purge', fallback = ['discard']", "do = 'trim'"] {
            assert_eq!(step_on(&weak, keys).unwrap_err().outcome, Outcome::Refused, "{keys}");
        }
    }

    #[test]
    fn shares_and_multiples_become_addresses_and_bytes() {
        let load = load("do = 'random-read', offset = '25%', span = '50%', bytes = '2x'");
        assert_eq!((load.range, load.bytes), (256 * MIB..768 * MIB, Some(GIB)));
    }

    #[test]
    fn a_region_is_rounded_inwards_to_aligned_blocks() {
        let load = load("do = 'random-write', offset = '1MB', span = '1MB', bytes = '1x'");
        assert_eq!(load.range, 245 * 4096..488 * 4096);
    }

    #[test]
    fn a_span_larger_than_the_drive_is_cut_and_noted() {
        let tasks = step_on(&drive("a"), "do = 'fill', span = '8GB'").unwrap();
        assert_eq!(codes(&tasks[0]), ["shortened"]);
        assert_eq!(load("do = 'fill', span = '8GB'").range, 0..GIB);
        let past_the_end = step_on(&drive("a"), "do = 'fill', offset = '2GB'").unwrap_err();
        assert_eq!(past_the_end.outcome, Outcome::BadPlan);
    }

    #[test]
    fn blocks_smaller_than_a_sector_are_skipped_in_a_matrix_and_refused_alone() {
        let drive = Drive { sector_bytes: 4096, ..drive("a") };
        let read = "do = 'random-read', duration = '1s'";
        let swept = step_on(&drive, &format!("{read}, matrix.block_size = [512, 4096]")).unwrap();
        assert_eq!((codes(&swept[0]), swept[1].work.runs()), (vec!["block-size-skipped"], true));
        assert!(step_on(&drive, &format!("{read}, block_size = 512")).is_err());
    }

    #[test]
    fn a_step_that_keeps_its_own_value_says_that_its_point_is_not_what_it_ran_at() {
        let plan = plan(
            "matrix.queue_depth = [8]\nstep = [{ do = 'fill' }, { do = 'fill', queue_depth = 1 }]",
        );
        let tasks = fit(&plan, &drive("a"), 0, 1).unwrap();
        assert_eq!([codes(&tasks[0]), codes(&tasks[1])], [vec![], vec!["point-overridden"]]);
    }

    #[test]
    fn a_volume_has_the_first_bays_and_as_many_whole_stripes_of_each_as_its_smallest() {
        let plan =
            plan("target.stripe = '1MiB'\nstep = [{ do = 'trim', matrix.bays = [1, 2, 3] }]");
        let small = Drive { capacity_bytes: 5 * MIB + 512, ..drive("b") };
        let tasks = fit_volume(&plan, &[drive("a"), small], MIB).unwrap();
        let work: Vec<_> = tasks.into_iter().map(|task| task.work).collect();
        assert_eq!(work, [Work::Trim(0..GIB), Work::Trim(0..10 * MIB), Work::Skip]);
        let simulated = Drive { medium: Medium::Simulated, ..drive("b") };
        assert!(fit_volume(&plan, &[drive("a"), simulated], MIB).is_err());
    }

    #[test]
    fn only_the_first_bays_work_and_a_point_with_too_many_is_skipped() {
        let plan =
            plan("target.together = true\nstep = [{ do = 'flush', matrix.bays = [1, 2, 3] }]");
        let work: Vec<_> =
            fit(&plan, &drive("b"), 1, 2).unwrap().into_iter().map(|task| task.work).collect();
        assert_eq!(work, [Work::SitOut, Work::Flush, Work::Skip]);
    }
}
