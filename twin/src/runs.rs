//! Turns stored runs into points and experiments.
//!
//! A step's rate depends on all that was written before it. So wherever a run shows what happened to
//! the drive since it was erased, that *history* becomes one experiment, which the simulator goes
//! through step by step. A step whose past is not known becomes a point of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ssdrig_model::drive::Drive;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::measurement::profile::ProfilePoint;
use ssdrig_model::metric::{Metric, MetricKind};
use ssdrig_model::plan::{Access, StepKind, Workload, WriteData};
use ssdrig_model::results::{Results, Row};
use ssdrig_model::task::{self, Load, Task, TaskAction};
use ssdrig_model::text::{Complaint, counted, printable};
use ssdrig_model::units::{KIB, MIB, Share};
use ssdrig_sim_core::TwinLoad;

use crate::dataset::{DEFAULT_CAPACITY_BYTES, Dataset, Figures, Point, State, Traffic};
use crate::experiment::{Experiment, Region, Stage, Transfer};

const MAX_POINTS: usize = 2000;

/// A step with fewer I/Os than this gives no point.
const MIN_IOS: u64 = 30;

/// A write buffer can absorb a short step, if less than this was written just before it.
const BUFFER_BYTES: u64 = 16 * MIB;
const SHORT_STEP_BYTES: u64 = 512 * MIB;

/// A drive that has had random writes of this many times its capacity is in a steady state.
const STEADY_DRIVE_WRITES: f64 = 3.0;

/// A history is followed for at most this many stages, and this many drive writes in each.
const MAX_STAGES: usize = 150;
const MAX_STAGE_SHARE: f64 = 3.0;

/// A step whose rate was recorded over time is cut into points of at least this share of the drive.
const MIN_PIECE_SHARE: f64 = 0.05;

/// The notes that say that a row's figures are not those of its load alone on the drive.
const DISQUALIFYING_NOTES: [&str; 6] = [
    "buffered",
    "concurrent-jobs",
    "staggered-copies",
    "unlisted-jobs",
    "read-unwritten",
    "depth-not-reached",
];

/// The notes that a twin inherits without showing them.
const TAINTING_NOTES: [&str; 5] =
    ["ran-hot", "noisy-neighbour", "link-degraded", "stall", "io-resized"];

/// One drive of one run.
#[derive(Debug, Clone, Copy)]
pub struct RunDrive<'a> {
    pub results: &'a Results<'a>,
    pub bay: u32,
    pub drive: &'a Drive,
}

/// Reads the steps of several runs of one drive, in order.
struct Reader {
    dataset: Dataset,
    /// The state of a step that writes, if its past is not known.
    write_state: Option<State>,
    past: Past,
    /// How many steps were left out for each reason.
    left_out: BTreeMap<&'static str, usize>,
    tainting_notes: BTreeSet<String>,
}

/// What is known of what has been done to the drive.
#[derive(Debug, Default)]
struct Past {
    /// The stages since the drive was erased, if they are known and still being followed.
    history: Option<Vec<Stage>>,
    /// How many times its capacity the drive has been written, in all and at random.
    drive_writes: f64,
    random_drive_writes: f64,
    /// The bytes that have been written with no pause in which a write buffer could drain.
    recent_bytes: u64,
}

impl Dataset {
    /// Gathers the points of one drive from `drives`, which has it once for each run. `write_state`
    /// is the state of each step that writes, where the run does not show what came before.
    pub fn from_runs(drives: &[RunDrive], write_state: Option<State>) -> Result<Self, Complaint> {
        let capacity_bytes = drives.iter().map(|it| it.drive.capacity_bytes).max().unwrap_or(0);
        let dataset = Self {
            capacity_bytes: if capacity_bytes == 0 {
                DEFAULT_CAPACITY_BYTES
            } else {
                capacity_bytes
            },
            is_capacity_assumed: capacity_bytes == 0,
            ..Self::default()
        };
        let mut reader = Reader {
            dataset,
            write_state,
            past: Past::default(),
            left_out: BTreeMap::new(),
            tainting_notes: BTreeSet::new(),
        };
        for drive in drives {
            reader.read_run(drive)?;
        }

        let Reader { mut dataset, left_out, tainting_notes, .. } = reader;
        for (reason, count) in left_out {
            dataset.warnings.push(format!("Left out {}: {reason}.", counted(count, "step")));
        }
        if !tainting_notes.is_empty() {
            let codes = Vec::from_iter(tainting_notes).join(", ");
            dataset.warnings.push(format!(
                "Some steps have notes, and may not show the drive at its best: {codes}."
            ));
        }
        Ok(dataset)
    }
}

impl Reader {
    fn read_run(&mut self, source: &RunDrive) -> Result<(), Complaint> {
        let RunDrive { results, bay, drive } = *source;
        let header = &results.run.header;
        if header.is_striped() {
            return Err(Complaint::new(format!(
                "run {} measured a striped volume, and not one drive",
                header.id
            )));
        }
        // The outline lacks the steps' addresses. An imported run has no plan, and so has no tasks.
        let plan = ssdrig_plan_compiler::compile_for(&header.source, header.bays).ok();
        let tasks = plan.and_then(|plan| task::fit(&plan, drive, bay, header.bays).ok());
        let tasks = tasks.filter(|tasks| tasks.len() == header.outline.steps.len());

        self.end_history();
        self.past = if drive.starts_empty() { Past::erased() } else { Past::default() };
        for rows in Row::by_step(&results.rows) {
            let row = &rows[0];
            if row.id.bay != bay || !row.is_current {
                continue;
            }
            let origin = format!("run {}, {}", header.id, printable(&row.step.label()));
            match &tasks {
                Some(tasks) => {
                    for row in rows {
                        self.read_own_step(row, &tasks[row.id.step as usize], &origin);
                    }
                }
                None => self.read_foreign_step(rows, origin),
            }
        }
        self.end_history();
        Ok(())
    }

    /// Reads a step of which only the load is known. Several `rows` are the copies of one fio job.
    fn read_foreign_step(&mut self, rows: &[Row], origin: String) {
        if rows.iter().all(|row| row.measurement.is_none_or(|it| it.headline().ios == 0)) {
            return;
        }
        let workload = rows[0].step.workload.or_else(|| workload_of_copies(rows));
        let mut copies = Vec::new();
        for row in rows {
            let Some(figures) = self.usable_figures(row, workload.is_some()) else { return };
            copies.push(figures);
        }
        let total = match copies[..] {
            [figures] => figures,
            _ => Figures {
                iops: copies.iter().map(|figures| figures.iops).sum(),
                ..Figures::default()
            },
        };
        let Some(Workload { kind, block_bytes, queue_depth, workers, reads, sync, .. }) = workload
        else {
            return;
        };
        let traffic = Traffic {
            is_sequential: kind.access() == Some(Access::Sequential),
            reads,
            block_bytes: u64::from(block_bytes).next_multiple_of(512),
            queue_depth,
            workers,
            sync,
            hot_zone: None,
        };
        let state = self.state_without_history(&traffic);
        self.dataset.add_lone_point(Point {
            origin,
            traffic,
            region: Region::WHOLE,
            state,
            measured: total,
        });
    }

    fn read_own_step(&mut self, row: &Row, task: &Task, origin: &str) {
        let Some(measurement) = row.measurement else { return };
        let region_of = |range: &std::ops::Range<u64>| Region {
            start: range.start as f64 / task.capacity_bytes as f64,
            end: range.end as f64 / task.capacity_bytes as f64,
        };
        if task.is_purge {
            self.end_history();
            self.past = Past::erased();
            // A purge that could not erase the drive has overwritten it.
            if measurement.tallies.write.bytes > 0 {
                self.past.drive_writes = 1.0;
                self.follow(Stage::filling(Region::WHOLE));
            }
            return;
        }
        match &task.action {
            TaskAction::Transfer(load) => {
                let step =
                    LoadStep { row, task, load, measurement, region: region_of(&load.range) };
                self.read_load(&step, origin);
            }
            TaskAction::Trim(range) => {
                self.follow(Stage::Trim(region_of(range)));
                self.past.recent_bytes = 0;
            }
            TaskAction::Idle(duration) => {
                self.follow(Stage::Idle(*duration));
                self.past.recent_bytes = 0;
            }
            _ => {}
        }
    }

    fn read_load(&mut self, step: &LoadStep, origin: &str) {
        let LoadStep { row, task, measurement, region, .. } = *step;
        let traffic = step.traffic();
        let measured = self.measured_figures(step, &traffic);

        let warmup_bytes = measurement.warmup.map_or(0, |warmup| warmup.write_bytes);
        let written_bytes = measurement.tallies.write.bytes + warmup_bytes;
        let written_share = written_bytes as f64 / task.capacity_bytes as f64;
        let earlier_drive_writes = self.past.drive_writes;
        self.past.drive_writes += written_share;
        self.past.recent_bytes =
            if traffic.has_reads() { 0 } else { self.past.recent_bytes + written_bytes };

        if row.step.is(StepKind::Precondition) {
            self.follow(Stage::filling(region));
            self.follow(Stage::steadying(&traffic, region));
            self.past.drive_writes += STEADY_DRIVE_WRITES;
            self.past.random_drive_writes += STEADY_DRIVE_WRITES;
            return;
        }

        // A mix sends more I/Os than it writes, and reads alone change nothing.
        let write_fraction = 1.0 - traffic.reads.fraction();
        let share = if traffic.has_writes() {
            written_share.min(MAX_STAGE_SHARE) / write_fraction
        } else {
            0.0
        };
        let transfer = Transfer { traffic, region, share, carries_on: false, point: None };
        let point = measured.map(|measured| Point {
            origin: origin.to_owned(),
            traffic,
            region,
            state: State::Fresh,
            measured,
        });

        match (point, self.lone_state(&traffic)) {
            (Some(point), None) => {
                self.add_to_history(point, transfer, measurement, earlier_drive_writes)
            }
            (point, state) => {
                if let Some((point, state)) = point.zip(state) {
                    self.dataset.add_lone_point(Point { state, ..point });
                }
                self.follow(Stage::preparing(
                    Traffic { reads: Share::NONE, ..traffic },
                    region,
                    written_share.min(MAX_STAGE_SHARE),
                ));
            }
        }
        if !traffic.is_sequential {
            self.past.random_drive_writes += written_share;
        }
        if self.past.random_drive_writes >= STEADY_DRIVE_WRITES
            && !traffic.is_sequential
            && row.step.position.round.is_some()
        {
            // Further rounds would only repeat this state, at a cost in every trial of a fit.
            self.end_history();
        }
    }

    /// Returns the state of a step that has just been read, unless only its history describes that.
    fn lone_state(&self, traffic: &Traffic) -> Option<State> {
        if self.past.history.is_none() {
            return Some(self.state_without_history(traffic));
        }
        if !traffic.has_writes() {
            // Random writes scatter the data, which slows large reads down.
            let is_in_order = self.past.random_drive_writes <= TwinLoad::FRESH_DRIVE_WRITES;
            return if is_in_order { Some(State::Filled) } else { None };
        }
        let is_fresh =
            !traffic.has_reads() && self.past.drive_writes <= TwinLoad::FRESH_DRIVE_WRITES;
        if is_fresh { Some(State::Fresh) } else { None }
    }

    fn state_without_history(&self, traffic: &Traffic) -> State {
        if !traffic.has_writes() {
            State::Filled
        } else if self.past.random_drive_writes >= STEADY_DRIVE_WRITES {
            State::Steady
        } else if self.past.drive_writes > 0.9 && self.write_state.is_none() {
            State::Filled
        } else {
            self.write_state.unwrap_or(State::default_for(traffic))
        }
    }

    /// Returns the figures of a step of our own, if a twin can be fitted to them.
    fn measured_figures(&mut self, step: &LoadStep, traffic: &Traffic) -> Option<Figures> {
        let LoadStep { row, task, load, measurement, .. } = *step;
        if row.step.is(StepKind::Precondition) {
            return None;
        }
        let is_plain_fill = row.step.is(StepKind::Fill) && load.options.rate.is_none();
        let is_simple = (row.step.workload.is_some() || is_plain_fill)
            && load.options.align_bytes.is_none()
            && task.write_cache != Some(false);
        let figures = self.usable_figures(row, is_simple)?;

        if traffic.has_writes() && load.data != WriteData::INCOMPRESSIBLE {
            return self.leave_out("a twin is fitted only to incompressible data");
        }
        let warmup_bytes = measurement.warmup.map_or(0, |warmup| warmup.write_bytes);
        let may_be_buffered = !traffic.has_reads()
            && !traffic.sync
            && traffic.outstanding() * traffic.block_bytes > 8 * KIB
            && self.past.recent_bytes + warmup_bytes < BUFFER_BYTES
            && measurement.tallies.write.bytes < SHORT_STEP_BYTES;
        if may_be_buffered {
            return self.leave_out(
                "so little was written that the drive's buffer may have taken much of it",
            );
        }
        Some(figures)
    }

    /// Returns the figures of `row`, unless there is a reason to leave it out.
    fn usable_figures(&mut self, row: &Row, is_simple: bool) -> Option<Figures> {
        let is_plain = |load: Workload| load.flush_every.is_none() && !load.kind.is_trim_workload();
        if !is_simple || !row.step.workload.is_none_or(is_plain) {
            return self.leave_out(
                "a twin is fitted only to even loads of one block size that run alone and flat out",
            );
        }
        let Some(measurement) = row.usable_measurement() else {
            return self.leave_out("the figures are invalid");
        };
        if row.notes.iter().any(|note| DISQUALIFYING_NOTES.contains(&note.code.as_str())) {
            return self.leave_out(
                "a note says that the figures are not those of the drive under that load",
            );
        }
        if measurement.headline().ios < MIN_IOS {
            return self.leave_out("there were too few I/Os");
        }
        if self.dataset.points.len() >= MAX_POINTS {
            return self.leave_out("there are 2,000 points already");
        }
        for note in &row.notes {
            if TAINTING_NOTES.contains(&note.code.as_str()) {
                self.tainting_notes.insert(note.code.clone());
            }
        }

        let figure = |kind| {
            Metric { kind, direction: None }.value_from(measurement).filter(|value| *value > 0.0)
        };
        Some(Figures {
            iops: figure(MetricKind::Iops),
            mb_per_s: figure(MetricKind::MbPerS),
            mean_latency_us: figure(MetricKind::MeanLatency),
            p99_latency_us: figure(MetricKind::P99Latency),
            write_amplification: figure(MetricKind::WriteAmplification),
        })
    }

    fn leave_out(&mut self, reason: &'static str) -> Option<Figures> {
        *self.left_out.entry(reason).or_default() += 1;
        None
    }

    /// Adds a step to the history, as one point or, if its rate was recorded over time, as several.
    fn add_to_history(
        &mut self,
        point: Point,
        transfer: Transfer,
        measurement: &Measurement,
        mut drive_writes: f64,
    ) {
        let pieces = cut_into_pieces(measurement, transfer.share);
        let written_share = self.past.drive_writes - drive_writes;
        for (index, piece) in pieces.iter().enumerate() {
            drive_writes += written_share * piece.fraction;
            let mut point = Point { state: State::AsRun { drive_writes }, ..point.clone() };
            if pieces.len() > 1 {
                point.origin += &format!(", part {}", index + 1);
                point.measured = Figures { iops: Some(piece.iops), ..Figures::default() };
            }
            let stage = Transfer {
                share: transfer.share * piece.fraction,
                carries_on: index > 0,
                point: Some(self.dataset.points.len()),
                ..transfer.clone()
            };
            self.dataset.points.push(point);
            self.past.history.get_or_insert_default().push(Stage::Transfer(stage));
        }
        self.end_history_if_long();
    }

    /// Adds a stage that is not measured to the history, if that is being followed.
    fn follow(&mut self, stage: Stage) {
        let does_nothing = matches!(&stage, Stage::Transfer(transfer) if transfer.share == 0.0);
        if let Some(history) = &mut self.past.history
            && !does_nothing
        {
            history.push(stage);
        }
        self.end_history_if_long();
    }

    fn end_history_if_long(&mut self) {
        if self.past.history.as_ref().is_some_and(|history| history.len() >= MAX_STAGES) {
            self.end_history();
        }
    }

    /// Makes the history an experiment, without the stages after its last point.
    fn end_history(&mut self) {
        let Some(mut stages) = self.past.history.take() else { return };
        let is_measured =
            |stage: &Stage| matches!(stage, Stage::Transfer(Transfer { point: Some(_), .. }));
        if let Some(last) = stages.iter().rposition(is_measured) {
            stages.truncate(last + 1);
            self.dataset.experiments.push(Experiment { is_scaled: true, stages });
        }
    }
}

/// Returns the load that the copies of a fio job sent together, if it is a simple one. No one copy
/// has a workload, because it shared the drive, but each has the settings as its point.
fn workload_of_copies(rows: &[Row]) -> Option<Workload> {
    let step = rows[0].step;
    let number = |key| step.point.get(key)?.number;
    let kind = step.kind()?;
    let workload = Workload {
        kind,
        block_bytes: number("block_size")?,
        queue_depth: number("queue_depth")?,
        workers: number("workers")?,
        reads: kind
            .fixed_read_share()
            .or_else(|| Share::parse(&step.point.get("reads")?.text).ok())?,
        sync: step.point.has("sync"),
        flush_every: None,
    };
    let is_simple = workload.point() == step.point.without("do") && !kind.is_trim_workload();
    if is_simple && workload.workers as usize == rows.len() { Some(workload) } else { None }
}

impl Past {
    fn erased() -> Self {
        Self { history: Some(Vec::new()), ..Self::default() }
    }
}

/// A step of our own that read or wrote.
#[derive(Clone, Copy)]
struct LoadStep<'a> {
    row: &'a Row<'a>,
    task: &'a Task,
    load: &'a Load,
    measurement: &'a Measurement,
    region: Region,
}

impl LoadStep<'_> {
    /// Returns the step's load. For a trace or a mix of sizes, that is the simple load nearest to it.
    fn traffic(&self) -> Traffic {
        let load = self.load;
        let mut block_bytes = u64::from(load.block_bytes);
        if load.options.varied_sizes.is_some() || load.access == Access::Trace {
            let writes = self.measurement.tallies.write;
            block_bytes = (writes.bytes / writes.ios.max(1)).max(1).next_multiple_of(4 * KIB);
        }
        Traffic {
            is_sequential: matches!(load.access, Access::Sequential | Access::SinglePass),
            reads: load.reads,
            block_bytes,
            queue_depth: load.queue_depth,
            workers: load.options.workers,
            sync: load.options.syncs_writes && load.writes(),
            hot_zone: None,
        }
    }
}

/// A stretch of a step.
struct Piece {
    /// The stretch's share of the step's bytes.
    fraction: f64,
    iops: f64,
}

/// Cuts a step that moved this `share` of the capacity at the points of its profile. A step that has
/// no profile is one piece.
fn cut_into_pieces(measurement: &Measurement, share: f64) -> Vec<Piece> {
    let whole = vec![Piece { fraction: 1.0, iops: 0.0 }];
    let Some(profile) = &measurement.profile else { return whole };
    let Some(end) = profile.0.last() else { return whole };
    let min_bytes = end.bytes as f64 * MIN_PIECE_SHARE / share;

    let mut pieces = Vec::new();
    let mut start = ProfilePoint::default();
    for point in &profile.0 {
        let bytes = (point.bytes - start.bytes) as f64;
        let leaves_enough = (end.bytes - point.bytes) as f64 >= min_bytes;
        let elapsed = point.elapsed - start.elapsed;
        if (point == end || (bytes >= min_bytes && leaves_enough))
            && bytes > 0.0
            && elapsed > Duration::ZERO
        {
            pieces.push(Piece {
                fraction: bytes / end.bytes as f64,
                iops: (point.ios - start.ios) as f64 / elapsed.as_secs_f64(),
            });
            start = *point;
        }
    }
    if pieces.is_empty() { whole } else { pieces }
}
