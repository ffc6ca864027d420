//! How much a plan will write to a drive, and how long it will take. The plan fixes some of that,
//! and the rest is estimated from the typical speed of such a drive.

use std::time::Duration;

use super::{Load, Task, TaskAction};
use crate::drive::{Drive, Medium};
use crate::plan::{Access, Outline, Replay, ReplayTiming};
use crate::steady::WINDOW_ROUNDS;
use crate::units::Share;

/// The queue depth from which a drive is assumed to reach its full IOPS.
const SATURATING_DEPTH: f64 = 4.0;

/// Sequential I/O is assumed to reach this many times the IOPS of random I/O.
const SEQUENTIAL_SPEEDUP: f64 = 2.0;

/// The search for a latency target's rate is assumed to take this many times the step's duration.
const SEARCH_DURATIONS: f64 = 1.5;

/// What a plan will cost one drive.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PlanCost {
    /// Whether any of the drive's data may be overwritten or discarded.
    pub destroys_data: bool,
    /// The bytes that will be written by the steps which have no duration. That amount does not
    /// depend on the drive's speed.
    pub fixed_write_bytes: u64,
    /// The sum of the steps' durations and warm-ups.
    pub fixed_duration: Duration,
    /// The estimate for the whole plan, if every `rounds` step is steady as early as it can be.
    pub min: CostEstimate,
    /// The estimate for the whole plan, if no `rounds` step ever becomes steady.
    pub max: CostEstimate,
}

/// An estimate of how much some steps will write, and how long they will take.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CostEstimate {
    pub write_bytes: f64,
    pub seconds: f64,
}

impl CostEstimate {
    /// Adds a step that runs after these.
    fn add(&mut self, other: Self) {
        self.write_bytes += other.write_bytes;
        self.seconds += other.seconds;
    }

    /// Adds a stream that runs at the same time as these.
    fn add_concurrent(&mut self, other: Self) {
        self.write_bytes += other.write_bytes;
        self.seconds = self.seconds.max(other.seconds);
    }
}

/// The speed that a drive of some kind typically sustains.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TypicalSpeed {
    pub mb_per_s: f64,
    /// The IOPS of random I/O with a deep queue. A queue depth of 1 is taken to give a quarter of
    /// this figure.
    pub iops: f64,
}

impl TypicalSpeed {
    pub fn for_drive(drive: &Drive) -> Self {
        match (drive.medium, drive.bus.as_deref()) {
            (Medium::Device, Some("nvme")) => Self { mb_per_s: 1500.0, iops: 100_000.0 },
            (Medium::Device, Some("usb")) => Self { mb_per_s: 200.0, iops: 10_000.0 },
            (Medium::Simulated, _) => Self { mb_per_s: 300.0, iops: 15_000.0 },
            _ => Self { mb_per_s: 400.0, iops: 30_000.0 },
        }
    }

    fn estimate_task(self, task: &Task) -> CostEstimate {
        match &task.action {
            TaskAction::Transfer(load) => match &load.options.replay {
                Some(replay) => self.estimate_replay(replay, load.duration),
                None => self.estimate_load(load),
            },
            TaskAction::SelfTest(test) => {
                CostEstimate { write_bytes: 0.0, seconds: test.expected_duration().as_secs_f64() }
            }
            TaskAction::Idle(duration) => {
                CostEstimate { write_bytes: 0.0, seconds: duration.as_secs_f64() }
            }
            TaskAction::Trim(_)
            | TaskAction::Erase { .. }
            | TaskAction::Flush
            | TaskAction::Hook(_)
            | TaskAction::Rounds
            | TaskAction::Skip
            | TaskAction::NotForThisBay => CostEstimate::default(),
        }
    }

    fn estimate_replay(self, replay: &Replay, time_limit: Option<Duration>) -> CostEstimate {
        let facts = replay.facts;
        let transfer_s = (facts.read_bytes + facts.write_bytes) as f64 / 1e6 / self.mb_per_s;
        let mut whole_trace_s = transfer_s + facts.requests as f64 / self.iops;
        if replay.timing == ReplayTiming::Recorded {
            whole_trace_s = whole_trace_s.max(facts.duration.as_secs_f64());
        }

        let mut seconds = whole_trace_s;
        if let Some(time_limit) = time_limit {
            seconds = seconds.min(time_limit.as_secs_f64());
        }
        CostEstimate { write_bytes: facts.write_bytes as f64 * seconds / whole_trace_s, seconds }
    }

    fn estimate_load(self, load: &Load) -> CostEstimate {
        let block_bytes = load.mean_block_bytes();
        let depth = f64::from(load.queue_depth * load.options.workers);
        let mut iops = self.iops * (depth / SATURATING_DEPTH).min(1.0);
        if load.access != Access::Random {
            iops *= SEQUENTIAL_SPEEDUP;
        }
        if let Some(rate) = load.options.rate {
            iops = iops.min(rate.iops(block_bytes));
        }
        let mut bytes_per_s = (iops * block_bytes).min(self.mb_per_s * 1e6);
        let order = &load.options.order;
        if let Some(think_time) = order.think_time {
            let burst_ios = f64::from(order.think_every.unwrap_or(1));
            let burst_bytes = burst_ios * f64::from(load.options.workers) * block_bytes;
            bytes_per_s = burst_bytes / (burst_bytes / bytes_per_s + think_time.as_secs_f64());
        }

        // The step ends at whichever of its limits comes first.
        let mut seconds = load.duration.map_or(f64::MAX, |duration| duration.as_secs_f64());
        if let Some(byte_limit) = load.byte_limit() {
            seconds = seconds.min(byte_limit as f64 / bytes_per_s);
        }
        if load.options.latency_target.is_some() {
            seconds += seconds * SEARCH_DURATIONS;
        }
        seconds += load.options.warmup.unwrap_or_default().as_secs_f64();

        let write_bytes = seconds * bytes_per_s * load.written_fraction();
        seconds += order.start_delay.unwrap_or_default().as_secs_f64();
        CostEstimate { write_bytes, seconds }
    }
}

impl PlanCost {
    /// Works out the cost of `tasks`, which are the steps of `outline` as one drive will run them.
    pub fn estimate(outline: &Outline, tasks: &[Task], speed: TypicalSpeed) -> Self {
        let mut cost = Self::default();
        let mut rounds_may_end_early = false;

        // A `rounds` step comes after its rounds, so going backwards meets it before them.
        let stream_groups: Vec<_> = outline.stream_groups().collect();
        for steps in stream_groups.into_iter().rev() {
            let step = &outline.steps[steps.start as usize];
            let streams = &tasks[steps.start as usize..steps.end as usize];
            if let Some(rounds) = &step.rounds {
                rounds_may_end_early = !rounds.tracked.is_empty();
            }

            let mut estimate = CostEstimate::default();
            for task in streams {
                cost.destroys_data |= may_destroy_data(task);
                cost.fixed_write_bytes =
                    cost.fixed_write_bytes.saturating_add(fixed_write_bytes(task));
                estimate.add_concurrent(speed.estimate_task(task));
            }
            cost.fixed_duration += streams.iter().map(fixed_duration).max().unwrap_or_default();

            cost.max.add(estimate);
            // A drive cannot be steady until it has run enough rounds to fill the steady-state
            // window.
            let is_after_window =
                step.position.round.is_some_and(|round| round > WINDOW_ROUNDS as u32);
            let may_be_skipped = rounds_may_end_early && is_after_window;
            if !may_be_skipped {
                cost.min.add(estimate);
            }
        }
        cost
    }
}

/// Whether `task` may change the drive's data. A hook is an external program, and may do anything
/// to the drive.
fn may_destroy_data(task: &Task) -> bool {
    task.changes_data() || matches!(task.action, TaskAction::Hook(_))
}

/// The bytes that `task` will write. This is 0 for a task with a duration, because its bytes depend
/// on the drive's speed.
fn fixed_write_bytes(task: &Task) -> u64 {
    let Some(load) = task.load() else { return 0 };
    if load.duration.is_some() {
        return 0;
    }
    if let Some(replay) = &load.options.replay {
        return replay.facts.write_bytes;
    }
    let bytes = load.byte_limit().unwrap_or(0);
    bytes - Share::from_fraction(1.0 - load.written_fraction()).of(bytes)
}

/// The time that the plan fixes for `task`: its duration and its warm-up, where it has those.
fn fixed_duration(task: &Task) -> Duration {
    match &task.action {
        TaskAction::Transfer(load) => {
            load.options.warmup.unwrap_or_default() + load.duration.unwrap_or_default()
        }
        TaskAction::Idle(duration) => *duration,
        TaskAction::Trim(_)
        | TaskAction::SelfTest(_)
        | TaskAction::Erase { .. }
        | TaskAction::Flush
        | TaskAction::Hook(_)
        | TaskAction::Rounds
        | TaskAction::Skip
        | TaskAction::NotForThisBay => Duration::ZERO,
    }
}
