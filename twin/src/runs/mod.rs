//! Turns stored runs into points and experiments.
//!
//! A step's rate depends on all that was written before it. So wherever a run shows what happened
//! to the drive since it was erased, that *history* becomes one experiment, which the simulator
//! goes through step by step. A step whose past is not known becomes a point of its own.

mod past;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use ssdrig_model::drive::Drive;
use ssdrig_model::measurement::Measurement;
use ssdrig_model::metric::{Metric, MetricKind};
use ssdrig_model::plan::{Access, StepKind, Workload, WriteData};
use ssdrig_model::results::{Results, Row};
use ssdrig_model::task::{self, Task, TaskAction};
use ssdrig_model::text::{Complaint, counted, printable};
use ssdrig_model::units::{KIB, MIB, Share};

use self::past::{Past, Placement};
use self::steps::{LoadStep, cut_into_pieces, workload_of_copies};
use crate::dataset::{DEFAULT_CAPACITY_BYTES, Dataset, Figures, Point, State, Traffic, name_a_few};
use crate::experiment::{Region, Stage, Transfer};

const MAX_POINTS: usize = 2000;

/// A step with fewer I/Os than this gives no point.
const MIN_IOS: u64 = 30;

/// A write buffer can absorb a short step, if less than this was written just before it.
const BUFFER_BYTES: u64 = 16 * MIB;
const SHORT_STEP_BYTES: u64 = 512 * MIB;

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
const TAINTING_NOTES: [&str; 7] =
    ["file-backed", "in-ram", "ran-hot", "noisy-neighbour", "link-degraded", "stall", "io-resized"];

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
    /// The bytes that have been written with no pause in which a write buffer could drain.
    recent_bytes: u64,
    /// The run and the label of the step that is being read.
    origin: String,
    /// The steps that were skipped, for each reason.
    skipped: BTreeMap<String, Vec<String>>,
    tainting_notes: BTreeSet<String>,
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
            recent_bytes: 0,
            origin: String::new(),
            skipped: BTreeMap::new(),
            tainting_notes: BTreeSet::new(),
        };
        for drive in drives {
            reader.read_run(drive)?;
        }

        let Reader { mut dataset, mut past, skipped, tainting_notes, .. } = reader;
        past.restart(false);
        dataset.experiments.append(&mut past.experiments);
        for (reason, origins) in skipped {
            let count = counted(origins.len(), "step");
            dataset
                .warnings
                .push(format!("Skipped {count}, because {reason}: {}.", name_a_few(&origins)));
        }
        if !tainting_notes.is_empty() {
            let codes = Vec::from_iter(tainting_notes).join(", ");
            dataset.warnings.push(format!(
                "Some steps have notes, and may show more than the drive itself: {codes}."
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

        self.past.restart(drive.starts_empty());
        self.recent_bytes = 0;
        for rows in Row::by_step(&results.rows) {
            let row = &rows[0];
            if row.id.bay != bay || !row.is_current {
                continue;
            }
            self.origin = format!("run {}, {}", header.id, printable(&row.step.label()));
            match &tasks {
                Some(tasks) => {
                    for row in rows {
                        self.read_own_step(row, &tasks[row.id.step as usize]);
                    }
                }
                None => self.read_foreign_step(rows),
            }
        }
        Ok(())
    }

    /// Reads a step of which only the load is known. Several `rows` are the copies of one fio job.
    fn read_foreign_step(&mut self, rows: &[Row]) {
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
        let stated = if traffic.has_writes() { self.write_state } else { None };
        let state = stated.unwrap_or(State::default_for(&traffic));
        self.dataset.add_lone_point(Point {
            origin: self.origin.clone(),
            traffic,
            region: Region::WHOLE,
            state,
            measured: total,
        });
    }

    fn read_own_step(&mut self, row: &Row, task: &Task) {
        let Some(measurement) = row.measurement else { return };
        let region_of = |range: &std::ops::Range<u64>| Region {
            start: range.start as f64 / task.capacity_bytes as f64,
            end: range.end as f64 / task.capacity_bytes as f64,
        };
        if task.is_purge {
            self.past.restart(true);
            self.recent_bytes = 0;
            // A purge that could not erase the drive has overwritten it.
            if measurement.tallies.write.bytes > 0 {
                self.past.follow(Stage::filling(Region::WHOLE));
            }
            return;
        }
        match &task.action {
            TaskAction::Transfer(load) => {
                let step =
                    LoadStep { row, task, load, measurement, region: region_of(&load.range) };
                self.read_load(&step);
            }
            TaskAction::Trim(range) => {
                self.past.follow(Stage::Trim(region_of(range)));
                self.recent_bytes = 0;
            }
            TaskAction::Idle(duration) => {
                self.past.follow(Stage::Idle(*duration));
                self.recent_bytes = 0;
            }
            _ => {}
        }
    }

    fn read_load(&mut self, step: &LoadStep) {
        let LoadStep { row, task, measurement, region, .. } = *step;
        let traffic = step.traffic();
        let measured = self.measured_figures(step, &traffic);
        let warmup_bytes = measurement.warmup.map_or(0, |warmup| warmup.write_bytes);
        let written_bytes = measurement.tallies.write.bytes;
        self.recent_bytes =
            if traffic.has_reads() { 0 } else { self.recent_bytes + warmup_bytes + written_bytes };

        if row.step.is(StepKind::Precondition) {
            self.past.follow(Stage::filling(region));
            return self.past.follow(Stage::steadying(&traffic, region));
        }
        let share_of = |bytes: u64| bytes as f64 / task.capacity_bytes as f64;
        let writing = |bytes| {
            Stage::preparing(Traffic { reads: Share::NONE, ..traffic }, region, share_of(bytes))
        };
        self.past.follow(writing(warmup_bytes));

        if let Some(measured) = measured {
            let point = Point {
                origin: self.origin.clone(),
                traffic,
                region,
                state: State::Fresh,
                measured,
            };
            match self.past.place(&traffic, region, share_of(written_bytes), self.write_state) {
                Placement::InHistory => {
                    return self.add_to_history(point, measurement, share_of(written_bytes));
                }
                Placement::Alone(state) => self.dataset.add_lone_point(Point { state, ..point }),
                Placement::Unknown => {
                    self.skip("the drive's state by then cannot be reproduced");
                }
            }
        }
        // Whatever the drive held before, a whole fill leaves it much as it would an erased one.
        if !self.past.is_followed() && row.step.is(StepKind::Fill) && region.share() > 0.99 {
            self.past.restart(true);
        }
        self.past.follow(writing(written_bytes));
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
            return self.skip("a twin is fitted only to incompressible data");
        }
        let warmup_bytes = measurement.warmup.map_or(0, |warmup| warmup.write_bytes);
        let may_be_buffered = !traffic.has_reads()
            && !traffic.sync
            && traffic.outstanding() * traffic.block_bytes > 8 * KIB
            && self.recent_bytes + warmup_bytes < BUFFER_BYTES
            && measurement.tallies.write.bytes < SHORT_STEP_BYTES;
        if may_be_buffered {
            return self
                .skip("so little was written that the drive's buffer may have taken much of it");
        }
        Some(figures)
    }

    /// Returns the figures of `row`, unless there is a reason to skip it.
    fn usable_figures(&mut self, row: &Row, is_simple: bool) -> Option<Figures> {
        let is_plain = |load: Workload| load.flush_every.is_none() && !load.kind.is_trim_workload();
        if !is_simple || !row.step.workload.is_none_or(is_plain) {
            return self.skip(
                "a twin is fitted only to even loads of one block size that run alone and flat out",
            );
        }
        let Some(measurement) = row.usable_measurement() else {
            return self.skip("the figures are invalid");
        };
        if let Some(note) =
            row.notes.iter().find(|note| DISQUALIFYING_NOTES.contains(&note.code.as_str()))
        {
            return self.skip(&format!("of the note `{}`", note.code));
        }
        if measurement.headline().ios < MIN_IOS {
            return self.skip("there were too few I/Os");
        }
        if self.dataset.points.len() >= MAX_POINTS {
            return self.skip("there are 2,000 points already");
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

    fn skip(&mut self, reason: &str) -> Option<Figures> {
        self.skipped.entry(reason.to_owned()).or_default().push(self.origin.clone());
        None
    }

    /// Adds a step that wrote this share of the capacity to the history. It gives one point or, if
    /// its rate was recorded over time, several.
    fn add_to_history(&mut self, point: Point, measurement: &Measurement, written_share: f64) {
        let Point { traffic, region, .. } = point;
        // A mix sends more I/Os than it writes.
        let share = if traffic.has_writes() {
            written_share / (1.0 - traffic.reads.fraction())
        } else {
            0.0
        };
        let pieces = cut_into_pieces(measurement, share);
        for (index, piece) in pieces.iter().enumerate() {
            let mut point = point.clone();
            if pieces.len() > 1 {
                point.origin += &format!(", part {}", index + 1);
                point.measured = Figures { iops: Some(piece.iops), ..Figures::default() };
            }
            let point_index =
                if self.past.is_followed() { Some(self.dataset.points.len()) } else { None };
            let share = share * piece.fraction;
            self.past.follow(Stage::Transfer(Transfer {
                traffic,
                region,
                share,
                carries_on: index > 0,
                point: point_index,
            }));
            if point_index.is_some() {
                point.state = State::AsRun { drive_writes: self.past.drive_writes };
                self.dataset.points.push(point);
            }
        }
    }
}
