//! The steady-state rule, and the tracker that applies it to one drive's rounds. A *round* is one
//! pass through the steps that are nested in a `rounds` step.
//!
//! A figure is steady if, over the last five rounds, its range is within 20% of its mean and its
//! least-squares line rises or falls by no more than 10% of its mean. A plan can change both limits.

use std::ops::Range;
use std::time::Duration;

use crate::measurement::{Measurement, RoundsSummary};
use crate::metric::Metric;
use crate::note::Note;
use crate::plan::{Access, Plan, Rounds, SteadyLimits, StepAction};

/// The number of rounds that the steady-state rule looks back over.
pub const WINDOW_ROUNDS: usize = 5;

/// Random writes have usually had their sudden drop in speed (the cliff) once they have written
/// this many times the drive's capacity. A steady state that comes earlier may be only the fresh
/// drive's speed before the cliff.
const DRIVE_WRITES_PAST_CLIFF: f64 = 1.0;

/// This is added to each limit, so that a figure exactly on the limit passes despite rounding.
const ROUNDING_ALLOWANCE: f64 = 1e-9;

/// The statistics of one figure over its last five rounds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SteadyStateWindow {
    pub mean: f64,
    /// The highest value minus the lowest, as a share of the mean.
    pub range: f64,
    /// How far the least-squares line rises from the first round to the last, as a share of the
    /// mean. This is negative if the line falls.
    pub drift: f64,
}

impl SteadyStateWindow {
    /// Computes the statistics of the last five `values`. Returns `None` if there are fewer than
    /// five, or if their mean is zero because the drive did nothing.
    pub fn from_last_rounds(values: &[f64]) -> Option<Self> {
        let window: &[f64; WINDOW_ROUNDS] = values.last_chunk()?;
        let mean = window.iter().sum::<f64>() / WINDOW_ROUNDS as f64;
        if mean.is_nan() || mean <= 0.0 {
            return None;
        }

        let min = window.iter().copied().fold(f64::MAX, f64::min);
        let max = window.iter().copied().fold(f64::MIN, f64::max);

        let first_to_last = (WINDOW_ROUNDS - 1) as f64;
        let mut covariance = 0.0;
        let mut variance = 0.0;
        for (round, value) in window.iter().enumerate() {
            let from_middle = round as f64 - first_to_last / 2.0;
            covariance += from_middle * value;
            variance += from_middle * from_middle;
        }
        let slope = covariance / variance;

        Some(Self { mean, range: (max - min) / mean, drift: slope * first_to_last / mean })
    }

    pub fn is_steady(self, limits: SteadyLimits) -> bool {
        self.range <= limits.max_range.fraction() + ROUNDING_ALLOWANCE
            && self.drift.abs() <= limits.max_drift.fraction() + ROUNDING_ALLOWANCE
    }
}

/// Decides, for one drive, when each `rounds` step of a plan has run enough rounds.
///
/// The code that runs the plan goes through the expanded steps in order. For each step, it:
///
/// 1. asks `needs_step`, and skips the step if none of the drives that run together needs it;
/// 2. calls `begin_step` if the step runs, whether or not this drive needed it;
/// 3. calls `record` with what the step measured, or `rounds_summary` if it is a `rounds` step.
///
/// A round that has begun is always needed to its end.
#[derive(Debug)]
pub struct SteadyStateTracker {
    /// The `rounds` steps that have not ended yet, in the order of the plan.
    remaining: Vec<RoundsProgress>,
}

/// What one drive has done so far in the rounds of one `rounds` step.
#[derive(Debug)]
struct RoundsProgress {
    /// The steps of all the rounds. The `rounds` step itself comes just after them, at the index
    /// `nested_steps.end`.
    nested_steps: Range<u32>,
    steps_per_round: u32,
    /// The drive does not count as steady until the rounds have written this many times its
    /// capacity.
    min_drive_writes: f64,
    /// How much the rounds have written so far, in multiples of the drive's capacity.
    drive_writes: f64,
    tracked: Vec<FigureHistory>,
    limits: SteadyLimits,
    tracks_random_writes: bool,
    rounds_begun: u32,
    /// The drive needs no round after this one, even if it is not steady.
    last_wanted_round: u32,
    /// Whether an earlier attempt did some of the rounds, which the time and the writes leave out.
    is_resumed: bool,
    /// The time on the drive's clock from the start of the first step to the end of the latest.
    period_ns: Option<Range<u64>>,
}

/// The values so far of one figure that must become steady.
#[derive(Debug)]
struct FigureHistory {
    /// The index, within a round, of the step that measures the figure.
    step_in_round: u32,
    metric: Metric,
    /// The figure's value in each round. A value that was not measured is 0, which is never steady.
    values: Vec<f64>,
}

impl SteadyStateTracker {
    pub fn new(plan: &Plan) -> Self {
        let mut remaining = Vec::new();
        for (index, step) in (0..).zip(&plan.steps) {
            if let StepAction::Rounds { rounds, min_drive_writes } = &step.action {
                let min_drive_writes = min_drive_writes.unwrap_or(0.0);
                remaining.push(RoundsProgress::new(plan, index, rounds, min_drive_writes));
            }
        }
        Self { remaining }
    }

    /// Whether this drive needs to run `step`, which must be the next one. The only steps that it
    /// does not need are those of a new round, once the drive is steady or has given the round up.
    pub fn needs_step(&self, step: u32) -> bool {
        let progress = self.remaining.iter().find(|progress| progress.nested_steps.contains(&step));
        let Some(progress) = progress else { return true };

        let round = progress.round_of(step);
        let is_next_round = round == progress.rounds_begun + 1;
        let is_wanted = is_next_round && round <= progress.last_wanted_round;
        round == progress.rounds_begun || (is_wanted && !progress.is_steady())
    }

    /// Gives up the round that `step` is in, if it is in one, and the rounds after it. A first
    /// round is never given up, so that its rows can say why there were no more.
    pub fn give_up_rounds_from(&mut self, step: u32) {
        for progress in &mut self.remaining {
            if progress.nested_steps.contains(&step) {
                let round_before = (progress.round_of(step) - 1).max(1);
                progress.last_wanted_round = progress.last_wanted_round.min(round_before);
            }
        }
    }

    /// Records that `step` begins, whether or not this drive needed it.
    pub fn begin_step(&mut self, step: u32) {
        self.remaining.retain(|progress| progress.nested_steps.end >= step);
        if let Some(progress) = self.progress_containing(step) {
            progress.rounds_begun = progress.round_of(step);
        }
    }

    /// Records that an attempt begins with `step`, and that earlier attempts did those before it.
    pub fn resume_at(&mut self, step: u32) {
        self.begin_step(step);
        if let Some(progress) = self.progress_containing(step) {
            progress.is_resumed = step > progress.nested_steps.start;
        }
    }

    /// Records what `step` measured. `period_ns` is when it ran, on the drive's clock.
    pub fn record(
        &mut self,
        step: u32,
        measurement: &Measurement,
        period_ns: Range<u64>,
        capacity_bytes: u64,
    ) {
        let Some(progress) = self.progress_containing(step) else { return };
        progress.drive_writes += measurement.tallies.write.bytes as f64 / capacity_bytes as f64;

        let so_far_ns = progress.period_ns.get_or_insert(period_ns.clone());
        so_far_ns.end = so_far_ns.end.max(period_ns.end);

        let step_in_round = (step - progress.nested_steps.start) % progress.steps_per_round;
        for figure in &mut progress.tracked {
            if figure.step_in_round == step_in_round {
                let value = figure.metric.value_from(measurement).unwrap_or(0.0);
                figure.values[progress.rounds_begun as usize - 1] = value;
            }
        }
    }

    /// Returns the measurement and the notes (warnings) of the `rounds` step that has just begun.
    /// `random_drive_writes` is how much has been written at random since the drive was last erased
    /// or trimmed, in multiples of its capacity.
    pub fn rounds_summary(&self, random_drive_writes: f64) -> (Measurement, Vec<Note>) {
        let progress = self.remaining.first().expect("a `rounds` step has just begun");
        let steady = if progress.tracked.is_empty() { None } else { Some(progress.is_steady()) };

        let mut notes = Vec::new();
        if steady == Some(true)
            && progress.tracks_random_writes
            && random_drive_writes < DRIVE_WRITES_PAST_CLIFF
        {
            notes.push(Note::early_plateau(random_drive_writes));
        }
        if steady == Some(false) {
            notes.push(Note::not_steady(progress.rounds_begun));
        }
        if progress.is_resumed {
            notes.push(Note::rounds_resumed());
        }
        if progress.drive_writes < progress.min_drive_writes {
            notes.push(Note::too_few_writes(progress.drive_writes, progress.min_drive_writes));
        }

        let period_ns = progress.period_ns.clone().unwrap_or_default();
        let measurement = Measurement {
            elapsed: Duration::from_nanos(period_ns.end - period_ns.start),
            rounds: Some(RoundsSummary { count: progress.rounds_begun, steady }),
            ..Measurement::default()
        };
        (measurement, notes)
    }

    /// The progress of the current `rounds` step, if `step` is in one of its rounds.
    fn progress_containing(&mut self, step: u32) -> Option<&mut RoundsProgress> {
        self.remaining.first_mut().filter(|progress| progress.nested_steps.contains(&step))
    }
}

impl RoundsProgress {
    /// Starts the progress of the `rounds` step that has the index `rounds_step` in `plan`.
    fn new(plan: &Plan, rounds_step: u32, rounds: &Rounds, min_drive_writes: f64) -> Self {
        let nested_steps = rounds.nested_steps(rounds_step);

        let mut tracked = Vec::new();
        let mut tracks_random_writes = false;
        for &(step_in_round, metric) in &rounds.tracked {
            let values = vec![0.0; rounds.max_rounds as usize];
            tracked.push(FigureHistory { step_in_round, metric, values });

            let step = &plan.steps[(nested_steps.start + step_in_round) as usize];
            if let StepAction::Transfer(transfer) = &step.action
                && transfer.access == Access::Random
                && transfer.writes()
            {
                tracks_random_writes = true;
            }
        }

        Self {
            nested_steps,
            steps_per_round: rounds.steps_per_round,
            min_drive_writes,
            drive_writes: 0.0,
            tracked,
            limits: rounds.limits,
            tracks_random_writes,
            rounds_begun: 0,
            last_wanted_round: rounds.max_rounds,
            is_resumed: false,
            period_ns: None,
        }
    }

    /// The number of the round that `step` is in, from 1.
    fn round_of(&self, step: u32) -> u32 {
        (step - self.nested_steps.start) / self.steps_per_round + 1
    }

    /// Whether every tracked figure is steady. Rounds that track nothing are never steady, so all
    /// of them run.
    fn is_steady(&self) -> bool {
        let is_figure_steady = |figure: &FigureHistory| {
            SteadyStateWindow::from_last_rounds(&figure.values[..self.rounds_begun as usize])
                .is_some_and(|window| window.is_steady(self.limits))
        };
        !self.tracked.is_empty()
            && self.drive_writes >= self.min_drive_writes
            && self.tracked.iter().all(is_figure_steady)
    }
}
